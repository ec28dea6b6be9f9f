"""Makes rows from a seed.

A row is known by its number. Its key and `ts` depend on that number alone, and its other values
on the number and a version, so any row can be made again without keeping the table.
"""

import zlib
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from harness.shapes import COMMON_COLUMNS, COMPOSITE, GAPS, UUID, Shape

Numbers = NDArray[np.int64]

DAYS_SPANNED = 1000
DAY_US = 86_400_000_000
FIRST_DAY_US = 19_358 * DAY_US  # 2023-01-01
COMPOSITE_TENANTS = 8
STATUSES = ("new", "paid", "packed", "shipped", "delivered", "returned")


class RowMaker:
    """The rows of a table that starts with numbers `0..size`. Higher numbers are new rows."""

    def __init__(self, shape: Shape, size: int, seed: int) -> None:
        self.shape = shape
        self.size = size
        self.seed = seed

    def cents(self, numbers: Numbers, version: int) -> Numbers:
        return self._below(1_000_000, numbers, f"cents {version}")

    def table(self, numbers: Numbers, version: int) -> pa.Table:
        step_us = DAYS_SPANNED * DAY_US // self.size
        columns = {
            "id": numbers,
            "ts": pa.array(FIRST_DAY_US + numbers * step_us, pa.timestamp("us")),
            "tenant": self._random("INT", numbers, f"tenant {version}"),
            "cents": self.cents(numbers, version),
            "status": self._random("VARCHAR", numbers, f"status {version}"),
            "note": hex_text(self._bits(numbers, f"note {version}")),
        }
        columns.update(self._key_columns(numbers))
        for name, kind in self.shape.columns[len(COMMON_COLUMNS) :]:
            columns[name] = self._random(kind, numbers, f"{name} {version}")
        return pa.table(columns)

    def _key_columns(self, numbers: Numbers) -> dict[str, pa.Array]:
        if self.shape == UUID:
            halves = [self._bits(numbers, "high"), self._bits(numbers, "low")]
            return {"id": hex_text(np.column_stack(halves))}
        if self.shape == COMPOSITE:
            # Tenants take turns and each counts its own ids, so neither column is unique.
            ids = numbers // COMPOSITE_TENANTS
            tenants = (numbers + self._below(COMPOSITE_TENANTS, ids, "turn")) % COMPOSITE_TENANTS
            return {"id": pa.array(ids), "tenant": pa.array(tenants, pa.int32())}
        if self.shape == GAPS:
            return {"id": pa.array(self._gapped_ids[numbers])}
        return {}

    @cached_property
    def _gapped_ids(self) -> Numbers:
        """Rising ids with gaps of very uneven size, then an id inside each gap for new rows."""
        random = np.random.default_rng(self.seed)
        ids = np.cumsum(2 + random.lognormal(3, 2, self.size).astype(np.int64))
        return np.concatenate([ids, random.permutation(ids) + 1])

    def _random(self, kind: str, numbers: Numbers, stream: str) -> pa.Array:
        if kind == "VARCHAR":
            return pa.array(STATUSES).take(self._below(len(STATUSES), numbers, stream))
        if kind == "INT":
            return pa.array(self._below(1000, numbers, stream), pa.int32())
        values = self._below(1_000_000, numbers, stream)
        return pa.array(values / 100 if kind == "DOUBLE" else values)

    def _below(self, limit: int, numbers: Numbers, stream: str) -> Numbers:
        return (self._bits(numbers, stream) % np.uint64(limit)).astype(np.int64)

    def _bits(self, numbers: Numbers, stream: str) -> NDArray[np.uint64]:
        """SplitMix64 at the given positions. It is a bijection, so random keys never repeat."""
        start = np.random.SeedSequence([self.seed, zlib.crc32(stream.encode())])
        bits: NDArray[np.uint64] = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits += start.generate_state(1, np.uint64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(31)
        return bits


def hex_text(bits: NDArray[np.uint64]) -> pa.Array:
    """One string of hex digits for each row of `bits`."""
    digits = bits.tobytes().hex().encode()
    offsets = np.arange(len(bits) + 1, dtype=np.int32) * (len(digits) // len(bits))
    return pa.StringArray.from_buffers(len(bits), pa.py_buffer(offsets), pa.py_buffer(digits))
