"""A mirror that runs in this process."""

from __future__ import annotations

import time
from types import TracebackType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from upfuse import _native

_POLL_SECONDS = 0.01


class Mirror:
    """Keeps tables equal to a MySQL or PostgreSQL source, on threads of its own.

    It runs until it is stopped, or its connection is closed. As a context manager, it stops at the
    end of the block.
    """

    def __init__(self, running: _native.Mirror) -> None:
        self._running: _native.Mirror | None = running
        #: The database that holds the tables; the first, if there are several.
        self.name = running.name()
        self._notes: list[str] = []
        self._status = "{}"

    @property
    def status(self) -> dict[str, Any]:
        """Its progress at this moment: `phase`, `lag_seconds`, `rows_copied`, `error` and more."""
        import json

        return dict(json.loads(self._running.status() if self._running else self._status))

    @property
    def notes(self) -> list[str]:
        """Its latest messages, which the command would have printed."""
        return self._running.notes() if self._running else self._notes

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for its end, and raises its failure if it had one. False if time ran out first."""
        started = time.monotonic()
        while self._running and not self._running.poll():
            if timeout is not None and time.monotonic() - started >= timeout:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def stop(self) -> None:
        """Stops it, and raises its failure if it had one. A new mirror goes on from here."""
        if running := self._running:
            running.cancel()
            try:
                self.wait()
            finally:
                self._notes, self._status = running.notes(), running.status()
                self._close()

    def _close(self) -> None:
        running, self._running = self._running, None
        if running:
            running.close()

    def __enter__(self) -> Mirror:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<upfuse.Mirror {self.name}: {self.status.get('phase', 'stopped')}>"
