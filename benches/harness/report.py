"""Prints figures against their targets, and saves them."""

import json
import os
import platform
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

STARTED = time.monotonic()


def progress(message: str) -> None:
    print(f"[{time.monotonic() - STARTED:5.0f} s] {message}", file=sys.stderr, flush=True)


def number(value: float) -> str:
    """About three significant digits, and never an exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    """Prints a Markdown table. The first row is its header."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print(f"\n{title}\n")
    for row in (rows[0], rule, *rows[1:]):
        cells = [row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)


@dataclass(frozen=True)
class Check:
    """A figure and its target."""

    name: str
    figure: float
    target: float
    detail: str
    at_least: bool = False
    unit: str = "x"

    @staticmethod
    def ratio(name: str, value: float, baseline: float, unit: str, target: float) -> "Check":
        """`value` may be at most `target` times `baseline`."""
        detail = f"{number(value)} against {number(baseline)} {unit}"
        return Check(name, value / baseline, target, detail)

    @property
    def met(self) -> bool:
        return self.figure >= self.target if self.at_least else self.figure <= self.target

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "met": self.met}


def print_checks(title: str, checks: Sequence[Check]) -> None:
    rows = [
        [
            check.name,
            check.detail,
            f"{number(check.figure)}{check.unit}",
            f"{'>=' if check.at_least else '<='} {check.target:g}{check.unit}",
            "met" if check.met else "MISSED",
        ]
        for check in checks
    ]
    if rows:
        print_table(title, [["Measure", "Measured", "Figure", "Target", "Result"], *rows])


def save_json(path: Path, results: Mapping[str, object]) -> None:
    machine = {
        "system": platform.system(),
        "architecture": platform.machine(),
        "cores": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    }
    now = datetime.now(UTC).isoformat(timespec="seconds")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"time": now, "machine": machine, **results}, indent=1) + "\n")
    progress(f"wrote {path}")
