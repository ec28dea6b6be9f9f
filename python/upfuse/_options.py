"""The keyword arguments of an upsert."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from upfuse._engine import native
from upfuse._errors import ProgrammingError

#: One name, names with commas between them, or a list of names.
Names = str | Iterable[str]
#: The value of an option for reading, such as `header=False` or `ignore_columns=["a", "b"]`.
Reading = str | int | bool | Iterable[str] | Mapping[str, str] | None

_CONFLICTS = [
    ("update_only_given", "reset_missing"),
    ("changes", "delete_when"),
]


class Request(NamedTuple):
    """What the native module needs for an upsert."""

    table: str
    on: list[str]
    files: list[str]
    reading: list[tuple[str, str]]
    cluster_by: str | None = None
    version_column: str | None = None
    delete_when: str | None = None
    dry_run: bool = False
    prepare: bool = False
    last_wins: bool = False
    add_columns: bool = False
    update_only_given: bool = False
    reset_missing: bool = False
    new_only: bool = False
    allow_changed: bool = False
    allow_late: bool = False

    def check(self) -> None:
        """Refuses options that contradict each other. Without `files`, the input is a frame."""
        given = {name for name, value in (*self._asdict().items(), *self.reading) if value}
        for one, other in _CONFLICTS:
            if {one, other} <= given:
                raise ProgrammingError(f"{one}= and {other}= cannot be used together")
        if not self.files and (for_files := given & {"new_only", "changes"}):
            raise ProgrammingError(f"{min(for_files)}= is for files, and the input is a frame")
        if self.allow_changed and not self.new_only:
            raise ProgrammingError("allow_changed= needs new_only=True")


def names(given: Names | None) -> list[str]:
    """The names in a list stay as they are, so they may have commas."""
    if isinstance(given, str):
        return [name.strip() for name in given.split(",") if name.strip()]
    if isinstance(given, Iterable):
        return list(map(str, given))
    return [] if given is None else [str(given)]


def reading(method: str, options: Mapping[str, Reading]) -> list[tuple[str, str]]:
    """The options for reading as the engine takes them, which is as text."""
    known = {name: name for name in native().INPUT_OPTIONS} | {"input_format": "format"}
    if unknown := options.keys() - known.keys():
        raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")
    return [(known[name], _text(value)) for name, value in options.items() if value is not None]


def _text(value: Reading) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={how}" for name, how in value.items())
    if isinstance(value, Iterable) and not isinstance(value, str):
        listed = list(map(str, value))
        if with_comma := [name for name in listed if "," in name]:
            raise ProgrammingError(f"an option cannot list {with_comma[0]!r}, as it has a comma")
        return ",".join(listed)
    return str(value)
