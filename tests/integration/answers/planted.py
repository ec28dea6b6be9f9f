"""Proves that the suite can fail: each fault planted in upfuse's statements must be reported."""

import argparse
import re
import sys
from pathlib import Path
from typing import NamedTuple

from .engines import Engine, Engines, started
from .judge import Fault
from .selection import EFFORTS, Selection, compare
from .values import Answer


class Plant(NamedTuple):
    fault: Fault
    topic: str
    match: str
    # upfuse runs each statement with this regex replaced.
    right: str
    wrong: str


PLANTS = [
    Plant(Fault.WRONG, "operators", r"^\$tinyint / ", " / ", " DIV "),
    Plant(Fault.WRONG, "math", r"^ceil\(", r"ceil\(a\)", "CAST(ceil(a) AS DOUBLE)"),
    # Only on one row of an expression that overflows on others.
    Plant(Fault.WRONG, "operators", r"^-\$number", r"-a\b", "-nullif(a, 7)"),
    Plant(Fault.WRONG, "text", r"^upper\(", r"upper\(a\)", "coalesce(upper(a), '')"),
    Plant(Fault.WRONG, "time", r"^unix_timestamp\(\$", "'Europe/Berlin'", "'+01:00'"),
    Plant(Fault.WRONG, "windows", r"^rank\(\) .* NULLS FIRST", "NULLS FIRST", "NULLS LAST"),
    Plant(Fault.WRONG, "statements", "Set operations", "EXCEPT ALL", "EXCEPT"),
    Plant(Fault.WRONG, "queries", "LEFT JOIN", "LEFT JOIN", "JOIN"),
    Plant(Fault.REFUSED, "aggregates", r"^var_pop\(", "var_pop", "no_such_function"),
    Plant(Fault.UNFOUNDED, "statements", "The length of text$", r"VARCHAR\(2\)", "TEXT"),
    Plant(Fault.MESSAGE, "text", r"^lower\(", r"lower\(a\)", "CAST('Some(1)' AS INT)"),
]


class Faulty(Engine):
    def __init__(self, engine: Engine, plant: Plant) -> None:
        self.engine, self.plant, self.name = engine, plant, engine.name

    def run(self, sql: str) -> Answer:
        return self.engine.run(re.sub(self.plant.right, self.plant.wrong, sql))

    def reset(self, zone: str) -> None:
        self.zone = zone
        self.engine.reset(zone)

    def enter(self) -> None:
        self.require(f"SET time_zone = '{self.zone}'")

    def close(self) -> None:
        """The engine is not ours to close."""


def count(engines: Engines, plant: Plant) -> int:
    selection = Selection([plant.topic], plant.match, EFFORTS["quick"], range(1))
    groups = compare(engines, selection.jobs(), selection.effort).groups
    return sum(group.count for (_, fault, _), group in groups.items() if fault == plant.fault.value)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--mysql", required=True)
    arguments = parser.parse_args()
    missed = 0
    with started(arguments.binary, arguments.mysql) as engines:
        for plant in PLANTS:
            before = count(engines, plant)
            for mode in ("embedded", "wire"):
                faulty = Faulty(getattr(engines, mode), plant)
                if count(engines._replace(**{mode: faulty}), plant) <= before:
                    print(f"{mode}: not found: {plant}")
                    missed += 1
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
