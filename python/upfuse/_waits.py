"""Lets one thread stop the queries that others are waiting for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from upfuse._errors import OperationalError, ProgrammingError

if TYPE_CHECKING:
    from upfuse._native import Rows


class Waits:
    """The work of a connection that goes on outside its session, and so beside other statements."""

    def __init__(self) -> None:
        self._rows: list[Rows] = []
        self._interrupts = 0

    def interrupt(self) -> None:
        """Stops what is under way now."""
        self._interrupts += 1
        for rows in list(self._rows):
            rows.close()

    def checker(self) -> Callable[[], None]:
        """A function that fails once there has been an interrupt since now."""
        before = self._interrupts

        def check() -> None:
            if self._interrupts != before:
                raise OperationalError("the statement was cancelled, and changed nothing") from None

        return check

    @contextmanager
    def of(self, rows: Rows) -> Iterator[Rows]:
        """A block that waits for `rows`."""
        check = self.checker()
        self._rows.append(rows)
        try:
            yield rows
        except ProgrammingError:
            check()
            raise
        finally:
            self._rows.remove(rows)
