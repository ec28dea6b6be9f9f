"""Decides whether one answer of upfuse is right, given those of MySQL and DuckDB."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from .forms import Probe, Values
from .values import LACKING, Answer, same, same_or_longer

# A panic, DataFusion's word for its own bugs, and what `Debug` prints of types and values.
UNFIT_MESSAGE = re.compile(
    r"panicked|[Ii]nternal error|bug in DataFusion"
    r"|\b(Utf8(View)?|U?Int(8|16|32|64)|Float(32|64)|Date32|Time64|Decimal(128|256))\b"
    r"|\b(Some|Timestamp|Interval|Duration|List|Literal|Column|Ident)\(|\b[A-Z]\w+ \{ \w+:"
)


class Fault(Enum):
    WRONG = "wrong answer"
    REFUSED = "refused"
    UNFOUNDED = "answers where neither engine does"
    MESSAGE = "unfit message"


@dataclass(frozen=True, slots=True)
class Case:
    topic: str
    # What cases are grouped by: an expression with its placeholders, or the name of a script.
    title: str
    zone: str
    mysql: Answer
    duckdb: Answer
    ours: dict[str, Answer]
    # The engine whose meaning embedded SQL has. If none is named, either will do.
    follows: str | None = None
    # The statement must run even if only one of the engines can run it.
    required: bool = False
    statement: str = ""
    probe: Probe | None = None
    rows: tuple[Values, ...] = ()
    # upfuse's answers with the foreign arguments converted, where they were asked for.
    converted: dict[str, Answer] = field(default_factory=dict)

    @property
    def is_judged(self) -> bool:
        """Some functions have no counterpart, and some random queries run in neither engine."""
        if self.topic == "queries":
            return not (self.mysql.lacks and self.duckdb.lacks)
        return self.mysql is not LACKING or self.duckdb is not LACKING

    def binds_to_mysql(self, mode: str) -> bool:
        """The wire has MySQL's meaning for the texts that MySQL runs, not for other spellings."""
        is_same_text = self.probe is None or self.probe.sql("mysql") == self.probe.sql("wire")
        return mode == "wire" and not self.mysql.lacks and is_same_text

    @property
    def sql(self) -> str:
        return self.probe.shown(self.rows) if self.probe else self.statement

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(domain.name for domain in self.probe.domains) if self.probe else ()

    @property
    def arguments(self) -> list[str | None]:
        columns = self.probe.arguments(self.rows) if self.probe else []
        return [value for column in columns for value in column]


@dataclass(frozen=True, slots=True)
class Difference:
    case: Case
    mode: str
    fault: Fault

    @property
    def answer(self) -> Answer:
        return self.case.ours[self.mode]


def differences(case: Case) -> Iterator[Difference]:
    for mode, answer in case.ours.items():
        if answer is LACKING:
            continue
        if answer.error and UNFIT_MESSAGE.search(answer.error):
            yield Difference(case, mode, Fault.MESSAGE)
        if case.is_judged and (fault := judge(case, mode)):
            yield Difference(case, mode, fault)


def judge(case: Case, mode: str) -> Fault | None:
    answer, mysql, duckdb = case.ours[mode], case.mysql, case.duckdb
    if answer.error:
        return Fault.REFUSED if must_answer(case, mode) else None
    if same(answer, mysql) and same(answer, duckdb):
        return None
    is_bound = case.binds_to_mysql(mode)
    if mysql.clean and (is_bound or case.follows == "mysql"):
        right = [mysql]
    elif mode == "embedded" and case.follows == "duckdb" and duckdb.clean:
        right = [duckdb, mysql] if agree(case) else [duckdb]
    else:
        # A value that MySQL warns of is cut or made up, so it is never right by itself.
        right = [mysql] if mysql.clean or mysql.is_null else []
        if duckdb.clean and (not is_bound or mysql.error or same(duckdb, mysql)):
            right.append(duckdb)
    if any(same(answer, each) for each in right):
        return None
    if right or mysql.warned:
        return Fault.WRONG
    # NULL for NULL claims nothing about the values that both engines refuse.
    return None if answer.is_null and None in case.arguments else Fault.UNFOUNDED


def agree(case: Case) -> bool:
    mysql, duckdb = case.mysql, case.duckdb
    return mysql.clean and (same(duckdb, mysql, same_or_longer) or same(mysql, duckdb))


def must_answer(case: Case, mode: str) -> bool:
    mysql, duckdb = case.mysql, case.duckdb
    if agree(case):
        return True
    if not case.required:
        return False
    if (mysql.lacks and duckdb.clean) or (duckdb.lacks and mysql.clean):
        return True
    followed = {"mysql": mysql, "duckdb": duckdb}.get(case.follows or "")
    return mode == "embedded" and followed is not None and followed.clean
