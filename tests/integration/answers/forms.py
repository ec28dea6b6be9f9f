"""Turns the expressions under `forms` into probes: each on every type, as column and literal.

In an expression, `$name` is an argument from that domain or group of domains, `$a/b` one from
either, and `$1` the first argument again. Those are its own types; all others are foreign to it.
"""

import hashlib
import itertools
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, get_args

from .domains import DOMAINS, GROUPS, SUMMER_TIME, TYPES, UTC, Domain
from .sources import Entry, entries

FOLDER = Path(__file__).parent / "forms"
ARGUMENT = re.compile(r"\$([a-z][a-z0-9]*(?:/[a-z]+)*)")
COLUMNS = "abcde"
MOST_ROWS = 100
# An expression with no more combinations of its own types is always tried on all of them.
MOST_OWN_COMBINATIONS = 12
# How many values of each domain are tried with a foreign type.
FOREIGN_VALUES = 3

# Where an expression stands. All topics but those named here have it in a select list.
Shape = Literal["scalar", "aggregates", "windows", "filters", "relations"]
Values = tuple[str | None, ...]


@dataclass(frozen=True)
class Effort:
    # The share that is tried of the combinations of two different types, both its own.
    mixed: float
    # The share that is tried of all combinations with a foreign type.
    foreign: float
    # How often a combination of types is also tried with literals, on average.
    literals: float
    # Where inputs fail together that MySQL or DuckDB also fails on, how many are tried alone.
    failing: int


@dataclass(frozen=True)
class Table:
    """What an expression runs on. An input is a row, or a group of rows for an aggregate."""

    domains: tuple[Domain, ...]
    zone: str
    shape: Shape
    foreign: bool

    @property
    def is_void(self) -> bool:
        return self.shape == "scalar" and not self.domains

    @cached_property
    def inputs(self) -> list[tuple[Values, ...]]:
        limit = FOREIGN_VALUES if self.foreign else None
        columns = [(*domain.values_in(self.zone)[:limit], None) for domain in self.domains]
        rows: list[Values] = list(itertools.product(*columns))
        chance = random.Random(0)
        if self.shape == "relations":
            return [tuple(itertools.zip_longest(*columns)) * 2]
        if self.shape in ("scalar", "filters"):
            return [(row,) for row in chance.sample(rows, min(len(rows), MOST_ROWS))]
        usual = list(itertools.product(*((*column[:3], None) for column in columns)))
        groups = [[rows[-1]], [rows[0]], [rows[0], rows[-1], rows[0]]]
        groups += [chance.choices(usual, k=size) for size in (2, 4, 5, 6)]
        groups += [chance.choices(rows, k=size) for size in (2, 3, 4, 6)]
        return [tuple(group) for group in groups]


@dataclass(frozen=True)
class Probe:
    topic: str
    form: Entry
    domains: tuple[Domain, ...]
    table: Table
    # The arguments that are literals, by position. The others are the table's columns.
    literals: tuple[tuple[int, str | None], ...] = ()

    def sql(self, engine: str) -> str | None:
        if any(domain.type_in(engine, UTC) is None for domain in self.domains):
            return None
        return self.filled(engine, self.operands(engine))

    def operands(self, engine: str) -> list[str]:
        columns, literals = iter(COLUMNS), dict(self.literals)
        return [
            self.written(i, literals[i], engine) if i in literals else next(columns)
            for i in range(len(self.domains))
        ]

    def written(self, position: int, value: str | None, engine: str) -> str:
        text = self.domains[position].written(value, engine, self.table.zone)
        return f"({text})" if text.startswith("-") else text

    def filled(self, engine: str, arguments: list[str]) -> str | None:
        if (sql := self.form.spelled(engine)) is None:
            return None
        numbers = itertools.count(1)
        sql = ARGUMENT.sub(lambda _: f"${next(numbers)}", sql)
        return re.sub(r"\$(\d)", lambda match: arguments[int(match[1]) - 1], sql)

    def arguments(self, rows: tuple[Values, ...]) -> list[Values]:
        """The values of each argument, for one input."""
        columns, literals = zip(*rows, strict=True), dict(self.literals)
        return [
            (literals[i],) if i in literals else next(columns) for i in range(len(self.domains))
        ]

    def shown(self, rows: tuple[Values, ...]) -> str:
        """The expression with its values, where those of a column are in angle brackets."""
        if self.table.shape == "relations":
            return self.filled("embedded", [f"<{each.name}>" for each in self.domains]) or ""
        arguments = []
        for i, values in enumerate(self.arguments(rows)):
            text = ", ".join(self.written(i, value, "embedded") for value in values)
            is_literal = i in dict(self.literals)
            arguments.append(text if is_literal else f"<{self.domains[i].type} {text}>")
        return self.filled("embedded", arguments) or self.filled("wire", arguments) or ""


@cache
def table_of(domains: tuple[Domain, ...], zone: str, shape: Shape, foreign: bool) -> Table:
    return Table(domains, zone, shape, foreign)


def topics() -> list[str]:
    return sorted(path.stem for path in FOLDER.iterdir())


def forms(topic: str) -> list[Entry]:
    return list(entries((FOLDER / f"{topic}.sql").read_text()))


def own_domains(form: Entry) -> list[list[Domain]]:
    return [
        [domain for name in names.split("/") for domain in GROUPS[name]]
        for names in ARGUMENT.findall(form.sql)
    ]


@cache
def overloads() -> dict[str, set[tuple[Domain, ...]]]:
    """The own types of each expression, which may stand in several entries."""
    found: dict[str, set[tuple[Domain, ...]]] = defaultdict(set)
    for form in itertools.chain(*map(forms, topics())):
        found[ARGUMENT.sub("$", form.sql)].update(itertools.product(*own_domains(form)))
    return found


def is_drawn(form: Entry, domains: tuple[Domain, ...], share: float) -> bool:
    key = f"{form.sql} {[domain.name for domain in domains]}"
    return int.from_bytes(hashlib.sha1(key.encode()).digest()[:4]) < 2**32 * share


def signatures(form: Entry, effort: Effort) -> Iterator[tuple[tuple[Domain, ...], bool]]:
    """Its own types, and then every pair of types in its first two places and each in the rest."""
    own = own_domains(form)
    natural = list(itertools.product(*own))
    for domains in natural:
        is_mixed = len(natural) > MOST_OWN_COMBINATIONS and len(set(domains)) > 1
        if not is_mixed or is_drawn(form, domains, effort.mixed):
            yield domains, False
    if "foreign" in form.notes:
        return
    tried = [group if group == [DOMAINS["size"]] else group + TYPES for group in own]
    first = [group[:1] for group in own]
    others = list(itertools.product(*tried[:2], *first[2:]))
    for place in range(2, len(own)):
        others += itertools.product(*first[:place], tried[place], *first[place + 1 :])
    for domains in dict.fromkeys(others):
        if domains in overloads()[ARGUMENT.sub("$", form.sql)]:
            continue
        # One foreign argument is the likelier mistake, and there are far fewer of those.
        foreigners = sum(domain not in group for domain, group in zip(domains, own, strict=True))
        if is_drawn(form, domains, effort.foreign**foreigners):
            yield domains, True


def probes(topic: str, form: Entry, effort: Effort) -> Iterator[Probe]:
    shape: Shape = next((each for each in get_args(Shape) if each == topic), "scalar")
    for domains, foreign in signatures(form, effort):
        has_zone = topic == "time" or any(domain.type == "TIMESTAMP" for domain in domains)
        for zone in [UTC, SUMMER_TIME] if has_zone else [UTC]:
            table = table_of(domains, zone, shape, foreign)
            probe = Probe(topic, form, domains, table)
            if shape != "filters":
                yield probe
            if shape in ("scalar", "filters"):
                yield from with_literals(probe, effort)


def with_literals(probe: Probe, effort: Effort) -> Iterator[Probe]:
    """Constants are folded while planning, and a constant beside a column has its own path."""
    domains, table = probe.domains, probe.table
    chance = random.Random(f"{probe.form.sql} {table.zone} {[each.name for each in domains]}")
    count = int(effort.literals * (2 if table.shape == "filters" else 1) + chance.random())
    for (row,) in chance.sample(table.inputs, min(count, len(table.inputs))):
        # The argument that stays a column, if any.
        for column in (
            [0] if table.shape == "filters" else [-1, chance.choice([0, 0, len(row) - 1])]
        ):
            literals = tuple((i, value) for i, value in enumerate(row) if i != column)
            if literals and all(domains[i].literal for i, _ in literals):
                rest = table_of(
                    domains[column : column + 1], table.zone, table.shape, table.foreign
                )
                yield replace(probe, table=rest, literals=literals)


def unaccounted(functions: list[str]) -> list[str]:
    """The functions that no expression calls."""
    text = " ".join(form.sql for topic in topics() for form in forms(topic))
    called = set(re.findall(r"(\w+)\(", text.lower()))
    return sorted(set(functions) - called)
