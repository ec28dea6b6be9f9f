"""Asks an engine for many expressions on many rows at once, and splits only where that fails."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .conversions import explicit, is_exact
from .engines import Engine, Engines
from .forms import COLUMNS, Effort, Probe, Table
from .judge import Case, judge
from .scripts import run_query
from .values import LACKING, Answer, Row

EXPRESSIONS_PER_STATEMENT = 24
# A failing group is split in this many. Halving takes more statements when many members fail.
PARTS = 4

# By the number of the input.
Answers = dict[int, Answer]


def create(engine: Engine, table: Table) -> None:
    engine.use_zone(table.zone)
    types = [domain.type_in(engine.name, table.zone) for domain in table.domains]
    if None in types or table.is_void:
        return
    columns = "".join(f", {name} {type_}" for name, type_ in zip(COLUMNS, types, strict=False))
    rows = []
    for id_, group in enumerate(table.inputs):
        for n, row in enumerate(group):
            values = zip(table.domains, row, strict=True)
            written = (domain.written(value, engine.name, table.zone) for domain, value in values)
            rows.append(f"({', '.join([str(id_), str(id_), str(n), *written])})")
    engine.require("DROP TABLE IF EXISTS v")
    # A filter on a column that is not selected stays below the select list in every engine.
    is_pruned = table.shape == "filters" and engine.name in ("embedded", "wire")
    options = " row_per_block = 2" if is_pruned else ""
    engine.require(f"CREATE TABLE v (id INT, picked INT, n INT{columns}){options}")
    engine.require(f"INSERT INTO v VALUES {', '.join(rows)}")


def split(members: Sequence[int]) -> list[Sequence[int]]:
    step = min(-(-len(members) // PARTS), EXPRESSIONS_PER_STATEMENT)
    return [members[i : i + step] for i in range(0, len(members), step)]


class Asker:
    def __init__(self, engine: Engine, table: Table, effort: Effort) -> None:
        self.engine, self.table, self.effort = engine, table, effort
        self.ids = range(len(table.inputs))

    def ask(self, probes: list[Probe], earlier: list[list[Answers]]) -> list[Answers]:
        """What the `earlier` engines answered tells which expressions and inputs may fail."""
        results = [dict.fromkeys(self.ids, LACKING) for _ in probes]
        easy: dict[int, str] = {}
        for i, probe in enumerate(probes):
            if (sql := probe.sql(self.engine.name)) is None:
                continue
            known = [each[i] for each in earlier if not all(a.lacks for a in each[i].values())]
            if self.engine.name == "wire" and len(known) == len(earlier):
                # Embedded upfuse tells more of the wire than DuckDB does.
                del known[1]
            groups: dict[tuple[bool, ...], list[int]] = defaultdict(list)
            for id_ in self.ids:
                groups[tuple(not answers[id_].clean for answers in known)].append(id_)
            is_reference = self.engine.name in ("mysql", "duckdb")
            if known and not any(map(any, groups)):
                easy[i] = sql
            elif is_reference:
                results[i] = self.every_input(sql)
            else:
                results[i] |= self.by_groups(sql, groups)
        for i, answers in self.together(easy, list(easy)).items():
            results[i] = answers
        return results

    def select(self, expressions: Sequence[str], ids: Sequence[int]) -> Answer:
        if self.table.is_void:
            return self.engine.run(f"SELECT 0, {', '.join(expressions)}")
        if self.table.shape == "relations":
            return run_query(self.engine, expressions[0])
        items, conditions = ", ".join(expressions), []
        if len(ids) < len(self.ids):
            conditions.append(f"picked IN ({', '.join(map(str, ids or [-1]))})")
        if self.table.shape == "filters":
            items, conditions = "1", [*conditions, *expressions]
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        ending = {"aggregates": " GROUP BY id", "windows": " ORDER BY id, n"}
        return self.engine.run(
            f"SELECT id, {items} FROM v{where}{ending.get(self.table.shape, '')}"
        )

    def column(self, answer: Answer, position: int, ids: Sequence[int]) -> Answers:
        if answer.error or self.table.shape == "relations":
            return dict.fromkeys(ids, answer)
        rows: dict[int, list[Row]] = defaultdict(list)
        for row in answer.rows:
            rows[int(row[0].text) if row[0] else -1].append((row[position + 1],))
        return {id_: Answer(tuple(rows[id_]), warned=answer.warned) for id_ in ids}

    def together(self, expressions: dict[int, str], keys: Sequence[int]) -> dict[int, Answers]:
        """For expressions that are expected to work on every input."""
        if len(keys) <= 1 or self.table.shape in ("filters", "relations"):
            return {key: self.every_input(expressions[key]) for key in keys}
        if len(keys) <= EXPRESSIONS_PER_STATEMENT:
            answer = self.select([expressions[key] for key in keys], self.ids)
            if answer.clean:
                return {key: self.column(answer, i, self.ids) for i, key in enumerate(keys)}
        parts = (self.together(expressions, part) for part in split(keys))
        return {key: answers for part in parts for key, answers in part.items()}

    def every_input(self, expression: str) -> Answers:
        answer = self.select([expression], self.ids)
        if answer.clean or len(self.ids) == 1:
            return self.column(answer, 0, self.ids)
        if refusal := self.refusal(expression, answer):
            return refusal
        can_catch = self.engine.name == "duckdb" and self.table.shape == "scalar"
        if can_catch and (caught := self.caught(expression)):
            return caught
        return self.apart(expression, split(self.ids))

    def by_groups(self, expression: str, groups: dict[tuple[bool, ...], list[int]]) -> Answers:
        """The key of a group tells which of the earlier engines failed on its inputs."""
        answers: Answers = {}
        for failed, ids in sorted(groups.items()):
            # Each error costs a statement, so inputs that may well give one are sampled.
            sample = random.Random(expression).sample(ids, min(len(ids), self.effort.failing))
            is_hopeless = bool(answers) and all(failed)
            if not is_hopeless:
                answer = self.select([expression], ids)
                if answer.error and not answers and (refusal := self.refusal(expression, answer)):
                    return refusal
                if answer.clean or len(ids) == 1:
                    answers |= self.column(answer, 0, ids)
                    continue
            parts: Sequence[Sequence[int]] = (
                [[id_] for id_ in sample] if any(failed) else split(ids)
            )
            answers |= self.apart(expression, parts)
        return answers

    def refusal(self, expression: str, answer: Answer) -> Answers | None:
        """The error that comes without any input, if there is one."""
        if answer.error and not answer.by_type and len(self.ids) > 1:
            answer = self.select([expression], [])
        elif not answer.by_type:
            return None
        return dict.fromkeys(self.ids, replace(answer, by_type=True)) if answer.error else None

    def caught(self, expression: str) -> Answers | None:
        """DuckDB can tell in one statement which rows fail."""
        answer = self.select([f"TRY({expression})", f"TRY([{expression}]) IS NULL"], self.ids)
        if answer.error:
            return None
        values, fails = self.column(answer, 0, self.ids), self.column(answer, 1, self.ids)
        failure = Answer(error="on this value")
        return {i: failure if str(fails[i]) == "true" else values[i] for i in self.ids}

    def apart(self, expression: str, groups: Sequence[Sequence[int]]) -> Answers:
        answers: Answers = {}
        for ids in groups:
            answer = self.select([expression], ids)
            is_final = answer.clean or len(ids) == 1
            answers |= (
                self.column(answer, 0, ids) if is_final else self.apart(expression, split(ids))
            )
        return answers


def cases(engines: Engines, probes: list[Probe], effort: Effort) -> Iterator[Case]:
    """All the probes have one table."""
    table = probes[0].table
    answers: list[list[Answers]] = []
    for engine in engines:
        create(engine, table)
        answers.append(Asker(engine, table, effort).ask(probes, answers))
    for i, probe in enumerate(probes):
        found = []
        for id_, rows in enumerate(table.inputs):
            mysql, duckdb, embedded, wire = (each[i][id_] for each in answers)
            case = Case(
                topic=probe.topic,
                title=probe.form.sql,
                zone=table.zone,
                mysql=mysql,
                duckdb=duckdb,
                ours={"embedded": embedded, "wire": wire},
                follows=None if table.foreign else probe.form.notes.get("follows"),
                probe=probe,
                rows=rows,
            )
            found.append(case)
        if table.foreign:
            for engine in (engines.embedded, engines.wire):
                add_converted(Asker(engine, table, effort), probe, found)
        yield from found


def add_converted(asker: Asker, probe: Probe, found: list[Case]) -> None:
    """Asks again with explicit conversions, for the answers that the engines do not bear out."""
    mode = asker.engine.name
    ids = [
        id_
        for id_, case in enumerate(found)
        if case.ours[mode].clean and judge(case, mode) and is_exact(probe, case.rows)
    ]
    if ids and (sql := explicit(probe, mode)):
        for id_, answer in asker.apart(sql, [ids]).items():
            found[id_].converted[mode] = answer
