"""Writes a benchmark's Parquet files once, with the totals that a table must show after each."""

import json
import multiprocessing
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from harness.failure import Failure
from harness.patterns import Pattern
from harness.report import progress
from harness.rows import Numbers, RowMaker
from harness.shapes import Shape

# Part of every cached folder's name. Raise it when a seed starts to give other rows.
GENERATOR_VERSION = 1
CHUNK_ROWS = 1 << 20


@dataclass(frozen=True)
class Totals:
    """`count(*)` and `sum(cents)`."""

    rows: int
    cents: int

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.rows + other.rows, self.cents + other.cents)

    def check(self, found: "Totals", what: str) -> None:
        if found != self:
            raise Failure(f"wrong answer from {what}: found {found}, expected {self}")


@dataclass(frozen=True)
class InputFile:
    path: Path
    own: Totals
    """The totals of the file's rows."""
    after: Totals
    """The totals of the table once this file and all before it are upserted."""


@dataclass(frozen=True)
class Batches:
    """`files` batches of `rows` rows each."""

    pattern: Pattern
    files: int
    rows: int
    only: tuple[str, ...] = ()
    """The columns that the files hold beside the key, if not all. `cents` must be one."""

    @property
    def name(self) -> str:
        return "-".join([f"{self.pattern.__name__}{self.files}x{self.rows}", *self.only])


@dataclass(frozen=True)
class Inputs:
    """The cache of generated files."""

    root: Path
    seed: int

    def table(self, shape: Shape, rows: int) -> InputFile:
        """The file that a table is loaded from, in the order of its row numbers."""
        write = partial(_write_table, RowMaker(shape, rows, self.seed))
        return _read_manifest(self.folder(f"table-{shape.source}-{rows}", write))[0]

    def batches(
        self, shape: Shape, rows: int, *plan: Batches, loaded: bool = True
    ) -> list[InputFile]:
        """Shuffled files to upsert in turn into `table(shape, rows)`, or into an empty table."""
        steps = "-".join(step.name for step in plan)
        name = f"{shape.source if loaded else 'empty'}-{rows}-{steps}"
        write = partial(_write_batches, RowMaker(shape, rows, self.seed), plan, loaded)
        return _read_manifest(self.folder(name, write))

    def folder(self, name: str, write: Callable[[Path], None]) -> Path:
        """A cached folder, which `write` fills if it is missing."""
        folder = self.root / f"v{GENERATOR_VERSION}-seed{self.seed}" / name
        if not folder.exists():
            progress(f"generating {name}")
            draft = folder.with_name(f"{name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            # Linux counts a parent's peak memory in that of a program it starts, so this process
            # has to stay small.
            writer = multiprocessing.get_context("spawn").Process(target=write, args=(draft,))
            writer.start()
            writer.join()
            if writer.exitcode != 0:
                raise Failure(f"could not generate {folder}")
            draft.rename(folder)
        return folder


def _write_table(maker: RowMaker, folder: Path) -> None:
    totals = _write_file(maker, _chunks(np.arange(maker.size)), 0, folder / "0.parquet")
    _write_manifest(folder, [(totals, totals)])


def _write_batches(maker: RowMaker, plan: tuple[Batches, ...], loaded: bool, folder: Path) -> None:
    steps = [step for step in plan for _ in range(step.files)]
    random = np.random.default_rng([maker.seed, zlib.crc32(folder.name.encode())])

    # The model of the table: the cents of each row, and zero for rows not yet added.
    cents = np.zeros(maker.size + sum(step.rows for step in steps), dtype=np.int32)
    rows = maker.size if loaded else 0
    for chunk in _chunks(np.arange(rows)):
        cents[chunk] = maker.cents(chunk, 0)
    total = int(cents.sum(dtype=np.int64))

    manifest = []
    for index, step in enumerate(steps):
        version = index + 1
        numbers = random.permutation(step.pattern(random, rows, step.rows))
        own = _write_file(maker, _chunks(numbers), version, folder / f"{index}.parquet", step.only)
        total += own.cents - int(cents[numbers].sum(dtype=np.int64))
        rows = max(rows, int(numbers.max()) + 1)
        cents[numbers] = maker.cents(numbers, version)
        manifest.append((own, Totals(rows, total)))
    _write_manifest(folder, manifest)


def _chunks(numbers: Numbers) -> Iterator[Numbers]:
    return (numbers[start : start + CHUNK_ROWS] for start in range(0, len(numbers), CHUNK_ROWS))


def _write_file(
    maker: RowMaker,
    chunks: Iterable[Numbers],
    version: int,
    path: Path,
    only: tuple[str, ...] = (),
) -> Totals:
    totals, sample = Totals(0, 0), maker.table(np.arange(1), version)
    names = [*maker.shape.key, *only] if only else sample.column_names
    with pq.ParquetWriter(path, sample.select(names).schema) as writer:
        for numbers in chunks:
            table = maker.table(numbers, version).select(names)
            writer.write_table(table)
            totals += Totals(len(table), int(table["cents"].to_numpy().sum()))
    return totals


def _write_manifest(folder: Path, files: list[tuple[Totals, Totals]]) -> None:
    entries = [(astuple(own), astuple(after)) for own, after in files]
    (folder / "totals.json").write_text(json.dumps(entries))


def _read_manifest(folder: Path) -> list[InputFile]:
    entries = json.loads((folder / "totals.json").read_text())
    return [
        InputFile(folder / f"{index}.parquet", Totals(*own), Totals(*after))
        for index, (own, after) in enumerate(entries)
    ]
