"""What an engine is asked to do, and what it measures."""

from dataclasses import dataclass
from pathlib import Path

from harness.inputs import Totals
from harness.shapes import Shape
from peers.bucket import Bucket

HOPELESS_PER_BATCH = 3.0
HOPELESS_IN_TOTAL = 1.5


@dataclass(frozen=True)
class Job:
    """Load `table` into `folder` if it is given, then upsert `batches`."""

    engine: str
    folder: Path
    shape: Shape
    table: Path | None
    batches: tuple[Path, ...] = ()
    pace_s: float | None = None
    """The fastest peer's seconds per batch so far."""
    only: tuple[str, ...] = ()
    """The columns to update, if the batches hold no others."""
    url: str | None = None
    """Where the loaded table lies, if not in `folder`."""
    bucket: Bucket | None = None
    frames: str | None = None
    """The library whose frames hold the batches, if they are not read from files."""

    def is_hopeless(self, seconds: float, done: int) -> bool:
        """Whether a peer is far behind, and would lose even if its other batches took no time."""
        return (
            self.pace_s is not None
            and seconds > HOPELESS_PER_BATCH * self.pace_s * done
            and seconds > HOPELESS_IN_TOTAL * self.pace_s * len(self.batches)
        )


@dataclass(frozen=True)
class Load:
    seconds: float
    size_bytes: int
    added_sync_s: float = 0.0
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Upserts:
    seconds: float
    batches: int
    scan_s: float | None
    added_sync_s: float = 0.0
    answers: tuple[Totals, ...] = ()
    requests: int | None = None


@dataclass(frozen=True)
class Outcome:
    load: Load | None
    upserts: Upserts | None
