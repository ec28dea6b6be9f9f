"""A mirror that runs in this process."""

from __future__ import annotations

import threading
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
        self._lock = threading.RLock()

    @property
    def status(self) -> dict[str, Any]:
        """Its progress at this moment: `phase`, `lag_seconds`, `rows_copied`, `error` and more."""
        import json

        with self._lock:
            if self._running:
                return dict(json.loads(self._running.status()))
            return dict(json.loads(self._status), phase="stopped")

    @property
    def notes(self) -> list[str]:
        """Its latest messages, which the command would have printed."""
        with self._lock:
            return self._running.notes() if self._running else self._notes

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for its end, and raises its failure if it had one. False if time ran out first."""
        started = time.monotonic()
        while not self._has_ended():
            if timeout is not None and time.monotonic() - started >= timeout:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _has_ended(self) -> bool:
        with self._lock:
            return not self._running or self._running.poll()

    def stop(self) -> None:
        """Stops it, and raises its failure if it had one. A new mirror goes on from here."""
        if running := self._running:
            running.cancel()
            try:
                self.wait()
            finally:
                self._close()

    def _close(self) -> None:
        with self._lock:
            if running := self._running:
                self._notes, self._status = running.notes(), running.status()
                self._running = None
                running.close()

    def __enter__(self) -> Mirror:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<upfuse.Mirror {self.name}: {self.status['phase']}>"
