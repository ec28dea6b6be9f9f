"""The type objects and constructors of PEP 249."""

import datetime


class _Types:
    """Equal to the type of each column of its kind in `Cursor.description`."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other.partition("(")[0].removesuffix(" UNSIGNED") in self._names
        return self is other

    def __hash__(self) -> int:
        return hash(self._names)


STRING = _Types("STRING", "VARIANT")
BINARY = _Types("BINARY")
NUMBER = _Types("BOOLEAN", "TINYINT", "SMALLINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL")
DATETIME = _Types("DATE", "TIME", "TIMESTAMP")
ROWID = _Types()

Binary = bytes
Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime


def DateFromTicks(ticks: float) -> datetime.date:
    """The local date, `ticks` seconds after the start of 1970."""
    return TimestampFromTicks(ticks).date()


def TimeFromTicks(ticks: float) -> datetime.time:
    """The local time of day, `ticks` seconds after the start of 1970."""
    return TimestampFromTicks(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime.datetime:
    """The local date and time, `ticks` seconds after the start of 1970."""
    return datetime.datetime.fromtimestamp(ticks)
