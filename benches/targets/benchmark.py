"""What the benchmarks of this package have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

from harness.bench import Bench
from harness.report import Check

# The size of the race's table, so that its input file is shared.
TABLE_ROWS = 10_000_000


class Benchmark(ABC):
    """Making one generates its inputs. The first line of its docstring is its title."""

    def __init__(self, bench: Bench, scale: float) -> None:
        self.bench = bench
        self.scale = scale
        self.details: dict[str, object] = {}
        """Figures without a target, for the JSON file."""
        self.generate()

    def scaled(self, full_size: int, at_least: int = 1000) -> int:
        return max(at_least, round(full_size * self.scale))

    @abstractmethod
    def generate(self) -> None: ...

    @abstractmethod
    def measure(self, folder: Path) -> Iterator[Check]:
        """Runs upfuse in the empty `folder`, and raises `Failure` on a wrong answer."""
