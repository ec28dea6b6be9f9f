"""Runs lists of statements on an empty database, and compares what each query returns.

In the files under `statements`, a blank line ends a script, and its first line names it. A
statement that fails also fails the queries after it, as they would read other rows.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .domains import UTC
from .engines import Engine, Engines
from .judge import Case
from .sources import Entry, entries
from .values import LACKING, Answer, in_any_order

FOLDER = Path(__file__).parent / "statements"
QUERY = re.compile(r"SELECT|WITH|VALUES|\(")
# An ORDER BY outside all parentheses.
ORDERED = re.compile(r"ORDER BY (?:[^()]|\([^()]*\))*$")


@dataclass(frozen=True)
class Script:
    topic: str
    title: str
    steps: tuple[Entry, ...]
    zone: str = UTC

    def narrowed(self, wanted: re.Pattern[str]) -> "Script | None":
        """With only the queries that are wanted, by their text or by the script's name."""
        if wanted.search(self.title):
            return self
        steps = tuple(s for s in self.steps if wanted.search(s.sql) or not QUERY.match(s.sql))
        return replace(self, steps=steps) if any(QUERY.match(s.sql) for s in steps) else None


def scripts() -> Iterator[Script]:
    for path in sorted(FOLDER.iterdir()):
        for text in path.read_text().split("\n\n"):
            title, _, zone = text.partition("\n")[0].removeprefix("-- ").partition(", in zone ")
            yield Script("statements", title, tuple(entries(text)), zone or UTC)


def run_query(engine: Engine, sql: str) -> Answer:
    answer = engine.run(sql)
    return answer if ORDERED.search(sql) else replace(answer, rows=in_any_order(answer.rows))


def answers(engine: Engine, script: Script) -> Iterator[Answer]:
    engine.reset(script.zone)
    failure = None
    for step in script.steps:
        sql = step.spelled(engine.name)
        if QUERY.match(step.sql):
            yield failure or (run_query(engine, sql) if sql else LACKING)
        elif not failure:
            answer = engine.run(sql) if sql else LACKING
            failure = answer if answer.error else None


def cases(engines: Engines, script: Script) -> Iterator[Case]:
    columns = [list(answers(engine, script)) for engine in engines]
    write = ""
    for step in script.steps:
        if not QUERY.match(step.sql):
            write = step.sql + "; " if script.topic == "statements" else ""
            continue
        mysql, duckdb, embedded, wire = (column.pop(0) for column in columns)
        yield Case(
            topic=script.topic,
            title=step.notes.get("title", script.title),
            zone=script.zone,
            mysql=mysql,
            duckdb=duckdb,
            ours={"embedded": embedded, "wire": wire},
            follows=step.notes.get("follows"),
            required="refusable" not in step.notes,
            statement=write + step.sql + step.notes.get("origin", ""),
        )
        write = ""
