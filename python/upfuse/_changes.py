"""One batch of a stream's changes."""

from __future__ import annotations

from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING

from upfuse._result import Result
from upfuse._waits import Waits

if TYPE_CHECKING:
    from upfuse._native import Rows, StreamBatch


class Changes(Result):
    """All changes that a stream had when it was read: the deleted rows, then the inserted ones.

    They have the table's columns, `change$action` and `change$is_update`. `rowcount` is their
    number. As a context manager, it acknowledges them unless the block raises an exception.
    """

    def __init__(
        self,
        rows: Rows,
        batch: StreamBatch,
        acknowledge: Callable[[StreamBatch], None],
        waits: Waits,
    ) -> None:
        super().__init__(rows, waits)
        self.rowcount = batch.row_count()
        self._stream_batch = batch
        self._acknowledge = acknowledge

    def acknowledge(self) -> None:
        """Moves the stream past these changes, and closes them.

        In a transaction, that is part of its commit. It is a `ConflictError` if another consumer
        has moved the stream meanwhile.
        """
        self._check()
        self._acknowledge(self._stream_batch)
        self.close()

    def close(self) -> None:
        """Lets go of the changes. Unless they were acknowledged, the stream gives them again."""
        count = self.rowcount
        super().close()
        self._stream_batch.close()
        self.rowcount = count

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None and not self._is_closed:
                self.acknowledge()
        finally:
            self.close()
