"""The flags that all benchmarks take, and the folders that follow from them."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness import disk
from harness.inputs import Inputs
from harness.report import progress
from harness.upfuse import Database, build_package, build_release


def positive(text: str) -> int:
    value = int(text)
    if value < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return value


def fraction(text: str) -> float:
    value = float(text)
    if not 0 < value <= 100:
        raise argparse.ArgumentTypeError("must be above 0 and at most 100")
    return value


def program(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"no such file: {text}")
    return Path(text).resolve()


def package_folder(text: str) -> Path:
    if not Path(text, "upfuse", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} does not hold the package upfuse")
    return Path(text).resolve()


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--upfuse", type=program, metavar="PATH", help="the binary (default: a release build)")
    add("--package", type=package_folder, metavar="DIR", help="holds the Python package (likewise)")
    add("--work", type=Path, metavar="DIR", help="holds all files (default: target/bench)")
    add("--seed", type=positive, default=1, metavar="N", help="of all inputs (default: 1)")
    add("--repeat", type=positive, default=3, metavar="N", help="runs per median (default: 3)")
    add("--timeout", type=positive, default=900, metavar="S", help="per process (default: 900)")
    add("--keep", action="store_true", help="leave upfuse's databases and SQL files")
    add("--generate-only", action="store_true", help="write the inputs and measure nothing")
    return parser


@dataclass(frozen=True)
class Bench:
    work: Path
    given_binary: Path | None
    given_package: Path | None
    seed: int
    repeat: int
    timeout_s: float
    keep: bool

    @staticmethod
    def from_flags(flags: argparse.Namespace) -> "Bench":
        return Bench(
            flags.work,
            flags.upfuse,
            flags.package,
            flags.seed,
            flags.repeat,
            flags.timeout,
            flags.keep,
        )

    @cached_property
    def binary(self) -> Path:
        return self.given_binary or build_release()

    @cached_property
    def package(self) -> Path:
        """The folder that the Python package is imported from."""
        return self.given_package or build_package(self.work / "package")

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.work / "inputs", self.seed)

    @property
    def results(self) -> Path:
        return self.work / "results"

    def database(self, folder: Path) -> Database:
        """A database that does not exist yet."""
        disk.remove(folder)
        return Database(self.binary, folder, self.timeout_s)

    @contextmanager
    def scratch(self, name: str) -> Iterator[Path]:
        """An empty folder for tables, removed afterwards unless `--keep` is given."""
        folder = disk.empty_folder(self.work / "tables" / name)
        try:
            yield folder
        finally:
            if self.keep:
                progress(f"kept {folder}")
            else:
                disk.remove(folder)
