"""The workloads of the race, and upfuse's target in each."""

from dataclasses import dataclass

from harness import patterns, shapes
from harness.inputs import Batches, InputFile, Inputs
from harness.shapes import Shape

# The `days` workload needs whole days of an even number of rows.
ROWS_STEP = 2000


@dataclass(frozen=True)
class Workload:
    name: str
    shape: Shape
    rows: int
    plan: Batches
    target: float
    """How many times as fast as the fastest peer upfuse is to be."""

    def files(self, inputs: Inputs) -> "Files":
        table = inputs.table(self.shape, self.rows)
        return Files(table, inputs.batches(self.shape, self.rows, self.plan))


@dataclass(frozen=True)
class Files:
    table: InputFile
    batches: list[InputFile]


def all_workloads(rows: int) -> list[Workload]:
    """Workloads on the same rows are next to each other, so that they can share loaded tables."""
    percent = rows // 100
    two_columns = Batches(patterns.scatter, 5, percent // 10, only=("cents", "tenant"))
    return [
        Workload("recent", shapes.SERIAL, rows, Batches(patterns.recent, 5, percent), 4),
        Workload("days", shapes.DAYS, rows, Batches(patterns.four_days, 5, rows // 500), 5),
        Workload("scatter", shapes.SERIAL, rows, Batches(patterns.scatter, 5, percent), 8),
        Workload("trickle", shapes.SERIAL, rows, Batches(patterns.scatter, 20, 100), 5),
        Workload("skewed", shapes.SERIAL, rows, Batches(patterns.skewed, 5, percent), 5),
        Workload("uuid", shapes.UUID, rows, Batches(patterns.half_new, 5, percent), 5),
        Workload("composite", shapes.COMPOSITE, rows, Batches(patterns.half_new, 5, percent), 5),
        Workload("gaps", shapes.GAPS, rows, Batches(patterns.half_new, 5, percent), 2),
        Workload("wide", shapes.WIDE, rows // 10, Batches(patterns.scatter, 5, percent // 10), 2),
        Workload("two-columns", shapes.WIDE, rows // 10, two_columns, 1),
    ]
