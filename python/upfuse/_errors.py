"""The exceptions of PEP 249, and which of them an error of the engine becomes."""

import sys
import warnings
from collections.abc import Iterable
from types import FrameType


class Warning(UserWarning):
    """A decision that you may want to check, such as a column that was left out."""


class Error(Exception):
    """The base of all errors of upfuse."""

    #: The engine's kind of error, such as "NotFound", if the engine raised it.
    kind: str | None = None
    #: Which failure of that kind it is, such as "Table", where that is known.
    detail: str | None = None


class InterfaceError(Error):
    """A connection or cursor is closed, or belongs to another process."""


class DatabaseError(Error):
    """The base of all errors that have to do with the database."""


class DataError(DatabaseError):
    """A value does not fit its column, or a result cannot be computed."""


class OperationalError(DatabaseError):
    """Storage failed or is damaged, memory or time ran out, or the work was cancelled."""


class ConflictError(OperationalError):
    """Others changed what a transaction read. It was rolled back: run it again."""


class IntegrityError(DatabaseError):
    """A key is repeated, or a NOT NULL column was given NULL."""


class InternalError(DatabaseError):
    """A bug in upfuse."""


class ProgrammingError(DatabaseError):
    """The statement or call is wrong: its syntax, a name in it, or its parameters."""


class NotSupportedError(DatabaseError):
    """upfuse cannot do it."""


_BY_DETAIL: dict[str | None, type[Error]] = {
    "BadValue": DataError,
    "DivisionByZero": DataError,
    "NullValue": IntegrityError,
    "OutOfMemory": OperationalError,
    "Overflow": DataError,
    "Timeout": OperationalError,
    "ValueTooLong": DataError,
}
_BY_KIND: dict[str, type[Error]] = {
    "AlreadyExists": ProgrammingError,
    "Conflict": ConflictError,
    "DuplicateKey": IntegrityError,
    "Internal": InternalError,
    "Invalid": ProgrammingError,
    "NotFound": ProgrammingError,
    "Unsupported": NotSupportedError,
}


def from_engine(message: str, kind: str, detail: str | None, is_about_a_row: bool) -> Error:
    """Called by the native module."""
    by_kind = _BY_KIND.get(kind, OperationalError)
    if is_about_a_row and kind == "Invalid":
        by_kind = DataError
    error = _BY_DETAIL.get(detail, by_kind)(message)
    error.kind, error.detail = kind, detail
    return error


def warn(notes: Iterable[str]) -> None:
    """Gives each note as a warning, at the line that called the package."""
    for note in notes:
        level = 1
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__package__") == __package__:
            level, frame = level + 1, frame.f_back
        warnings.warn(note, Warning, stacklevel=level)
