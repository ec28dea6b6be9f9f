"""Asks an engine for many expressions on many rows at once, and splits only where that fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from .engines import Engine, Engines
from .forms import COLUMNS, Probe, Table
from .judge import Case
from .values import LACKING, Answer, Row

EXPRESSIONS_PER_STATEMENT = 24
# Halving a smaller group takes more statements than asking for each of its members.
SMALLEST_SPLIT = 6


def create(engine: Engine, table: Table) -> None:
    types = [domain.type_in(engine.name, table.zone) for domain in table.domains]
    if None in types:
        return
    columns = "".join(f", {name} {type_}" for name, type_ in zip(COLUMNS, types, strict=False))
    rows = []
    for id_, group in enumerate(table.inputs()):
        for n, row in enumerate(group):
            values = zip(table.domains, row, strict=True)
            written = (domain.written(value, engine.name, table.zone) for domain, value in values)
            rows.append(f"({', '.join([str(id_), str(id_), str(n), *written])})")
    engine.require(f"SET {'TimeZone' if engine.name == 'duckdb' else 'time_zone'} = '{table.zone}'")
    engine.require("DROP TABLE IF EXISTS v")
    engine.require(f"CREATE TABLE v (id INT, picked INT, n INT{columns})")
    engine.require(f"INSERT INTO v VALUES {', '.join(rows)}")


class Asker:
    def __init__(self, engine: Engine, table: Table) -> None:
        self.engine, self.table = engine, table
        self.ids = range(len(table.inputs()))

    def select(self, expressions: Sequence[str], ids: Sequence[int]) -> Answer:
        sql = f"SELECT id, {', '.join(expressions)} FROM v"
        if not self.table.domains and self.table.shape == "scalar":
            return self.engine.run(f"SELECT 0, {', '.join(expressions)}")
        if len(ids) < len(self.ids):
            sql += f" WHERE picked IN ({', '.join(map(str, ids or [-1]))})"
        ending = {"scalar": "", "aggregates": " GROUP BY id", "windows": " ORDER BY id, n"}
        return self.engine.run(sql + ending[self.table.shape])

    def column(self, answer: Answer, position: int, ids: Sequence[int]) -> dict[int, Answer]:
        if answer.error:
            return dict.fromkeys(ids, answer)
        rows: dict[int, list[Row]] = defaultdict(list)
        for row in answer.rows:
            rows[int(row[0].text) if row[0] else -1].append((row[position + 1],))
        return {id_: Answer(tuple(rows[id_]), warned=answer.warned) for id_ in ids}

    def together(self, expressions: list[str]) -> list[dict[int, Answer]]:
        """For expressions that are expected to work on every input."""
        if len(expressions) == 1:
            return [self.alone(expressions[0], [[*self.ids]])]
        if len(expressions) <= EXPRESSIONS_PER_STATEMENT:
            answer = self.select(expressions, self.ids)
            if answer.clean:
                return [self.column(answer, i, self.ids) for i in range(len(expressions))]
        step = min(len(expressions) // 2, EXPRESSIONS_PER_STATEMENT)
        step = step if len(expressions) > SMALLEST_SPLIT else 1
        parts = (expressions[i : i + step] for i in range(0, len(expressions), step))
        return [answers for part in parts for answers in self.together(part)]

    def alone(self, expression: str, groups: list[list[int]]) -> dict[int, Answer]:
        """The inputs of a group are expected to fare alike."""
        answer = self.select([expression], self.ids)
        if answer.clean or answer.by_type or len(self.ids) == 1:
            return self.column(answer, 0, self.ids)
        if answer.error and (refusal := self.select([expression], [])).error:
            return dict.fromkeys(self.ids, replace(refusal, by_type=True))
        answers: dict[int, Answer] = {}
        for group in groups if len(groups) > 1 else self.split(groups[0]):
            answers |= self.some(expression, group)
        return answers

    def some(self, expression: str, ids: list[int]) -> dict[int, Answer]:
        answer = self.select([expression], ids)
        if answer.clean or len(ids) == 1:
            return self.column(answer, 0, ids)
        return {k: v for part in self.split(ids) for k, v in self.some(expression, part).items()}

    @staticmethod
    def split(ids: list[int]) -> list[list[int]]:
        step = -(-len(ids) // SMALLEST_SPLIT)
        return [ids[i : i + step] for i in range(0, len(ids), step)]

    def ask(
        self, probes: list[Probe], earlier: list[list[dict[int, Answer]]]
    ) -> list[dict[int, Answer]]:
        """What the `earlier` engines answered tells which expressions and inputs may fail."""
        results = [dict.fromkeys(self.ids, LACKING) for _ in probes]
        easy: dict[int, str] = {}
        for i, probe in enumerate(probes):
            if (sql := probe.sql(self.engine.name)) is None:
                continue
            known = [answers[i] for answers in earlier if not answers[i][0].lacks]
            if self.engine.name == "wire":
                known = known[-1:]
            groups: dict[tuple[bool, ...], list[int]] = defaultdict(list)
            for id_ in self.ids:
                groups[tuple(answers[id_].clean for answers in known)].append(id_)
            if known and all(map(all, groups)):
                easy[i] = sql
            else:
                results[i] = self.alone(sql, list(groups.values()))
        if easy:
            for i, answers in zip(easy, self.together(list(easy.values())), strict=True):
                results[i] = answers
        return results


def cases(engines: Engines, probes: list[Probe]) -> Iterator[Case]:
    """All the probes have one table."""
    table = probes[0].table
    answers: list[list[dict[int, Answer]]] = []
    for engine in engines:
        create(engine, table)
        answers.append(Asker(engine, table).ask(probes, answers))
    for i, probe in enumerate(probes):
        for id_, rows in enumerate(table.inputs()):
            mysql, duckdb, embedded, wire = (each[i][id_] for each in answers)
            yield Case(
                topic=probe.topic,
                title=probe.form.sql,
                zone=table.zone,
                mysql=mysql,
                duckdb=duckdb,
                ours={"embedded": embedded, "wire": wire},
                follows=probe.form.notes.get("follows"),
                probe=probe,
                rows=rows,
            )
