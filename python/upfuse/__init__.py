"""A columnar table engine whose upserts cost what the change costs.

    with upfuse.connect("shop") as db:
        db.upsert("orders", frame, on="order_id")
        db.sql("SELECT * FROM orders WHERE total > ?", [100]).df()

The module also follows PEP 249, Python's database API.
"""

from upfuse import _native
from upfuse._changes import Changes
from upfuse._connection import Connection, connect
from upfuse._cursor import Cursor
from upfuse._errors import (
    ConflictError,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)
from upfuse._mirror import Mirror
from upfuse._report import PreparedWrite, Report
from upfuse._result import Result
from upfuse._types import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)

__version__: str = _native.VERSION

apilevel = "2.0"
#: Threads may share the module and its connections, but not cursors.
threadsafety = 2
paramstyle = "qmark"

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Changes",
    "ConflictError",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "Mirror",
    "NotSupportedError",
    "OperationalError",
    "PreparedWrite",
    "ProgrammingError",
    "Report",
    "Result",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]

# Tracebacks and pickles then use the public names.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith("upfuse._"):
        globals()[_name].__module__ = __name__
