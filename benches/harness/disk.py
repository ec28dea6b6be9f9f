"""Puts files in the same state before each measurement."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

# No engine changes such a file once it is written, so copies of a table can share it.
IMMUTABLE_SUFFIXES = (".parquet", ".lance")


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def empty_folder(folder: Path) -> Path:
    remove(folder)
    folder.mkdir(parents=True)
    return folder


def copy_table(source: Path, target: Path) -> None:
    def link_or_copy(old: str, new: str) -> None:
        if old.endswith(IMMUTABLE_SUFFIXES):
            os.link(old, new)
        else:
            shutil.copy2(old, new)

    remove(target)
    shutil.copytree(source, target, copy_function=link_or_copy)


def size_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def settle(inputs: Iterable[Path]) -> None:
    """Puts `inputs` in the page cache, and flushes old writes so that no sync pays for them."""
    buffer = bytearray(1 << 20)
    for path in inputs:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    os.sync()
