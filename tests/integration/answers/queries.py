"""Seeded random queries with joins, subqueries, windows and set operations over small tables."""

import random
from collections.abc import Callable

from .scripts import Script
from .sources import Entry

TABLES = ("r", "s", "t")
QUERIES_PER_SEED = 40
COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=")
FRAMES = (
    "",
    " ROWS 1 PRECEDING",
    " ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    " ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
    " ROWS BETWEEN 2 FOLLOWING AND 3 FOLLOWING",
)

Scope = list[str]


class Generator:
    """Every table and derived table has the integers `id`, `x` and `y`. Only `id` has no NULL."""

    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        self.aliases = 0
        # Subqueries left for this query, which keeps a failing one short enough to read.
        self.budget = 0
        self.features: set[str] = set()

    def pick(self, *choices: str) -> str:
        return self.chance.choice(choices)

    def one_of(self, *makers: Callable[[], str]) -> str:
        return self.chance.choice(makers)()

    def happens(self, probability: float) -> bool:
        return self.chance.random() < probability

    def spend(self, probability: float, feature: str) -> bool:
        if self.budget == 0 or not self.happens(probability):
            return False
        self.budget -= 1
        self.features.add(feature)
        return True

    def alias(self) -> str:
        self.aliases += 1
        return chr(ord("a") + self.aliases - 1)

    def setup(self) -> list[str]:
        statements = []
        for table in TABLES:
            statements.append(f"CREATE TABLE {table} (id INT NOT NULL, x INT, y INT)")
            values = ("NULL", "0", "1", "1", "2", "3")
            count = self.chance.randint(3, 7)
            rows = (f"({i}, {self.pick(*values)}, {self.pick(*values)})" for i in range(count))
            statements.append(f"INSERT INTO {table} VALUES {', '.join(rows)}")
        return statements

    def column(self, scope: Scope) -> str:
        return f"{self.pick(*scope)}.{self.pick('x', 'x', 'y', 'y', 'id')}"

    def value(self, scope: Scope, clause: str) -> str:
        if self.spend(0.25, f"scalar subquery in {clause}"):
            return self.scalar_subquery(scope)
        if self.happens(0.7):
            return self.column(scope)
        return self.one_of(
            lambda: f"{self.column(scope)} {self.pick('+', '-', '*')} {self.column(scope)}",
            lambda: f"{self.column(scope)} + {self.pick('0', '1')}",
            lambda: f"coalesce({self.value(scope, clause)}, 0)",
            lambda: f"nullif({self.column(scope)}, 1)",
            lambda: (
                f"CASE WHEN {self.condition(scope, clause)} THEN {self.value(scope, clause)}"
                f"{self.pick('', ' ELSE 9')} END"
            ),
        )

    def condition(self, scope: Scope, clause: str) -> str:
        negation = self.pick("", "NOT ")
        if self.spend(0.2, f"EXISTS in {clause}"):
            return f"{negation}EXISTS (SELECT 1 {self.source(scope)[0]})"
        if self.spend(0.25, f"IN in {clause}"):
            return f"{self.value(scope, clause)} {negation}IN {self.list_subquery(scope)}"
        if self.spend(0.08, f"ANY or ALL in {clause}"):
            operator = f"{self.pick(*COMPARISONS)} {self.pick('ANY', 'ALL')}"
            return f"{self.column(scope)} {operator} {self.list_subquery(scope)}"
        if self.happens(0.25):
            left, right = self.condition(scope, clause), self.condition(scope, clause)
            return f"{self.pick('', '', 'NOT ')}({left} {self.pick('AND', 'OR')} {right})"
        value = self.value(scope, clause)
        return self.one_of(
            lambda: f"{value} {self.pick(*COMPARISONS)} {self.column(scope)}",
            lambda: f"{value} {self.pick(*COMPARISONS)} {self.pick('0', '1', '2')}",
            lambda: f"({value}) IS {negation}NULL",
            lambda: f"{value} {negation}IN (1, {self.pick('2', 'NULL', self.column(scope))})",
            lambda: f"{value} {negation}BETWEEN 1 AND {self.column(scope)}",
        )

    def source(self, outer: Scope) -> tuple[str, str]:
        """The FROM and WHERE of a subquery, and its table's alias."""
        alias, conditions = self.alias(), []
        if self.happens(0.8):
            conditions.append(
                f"{self.column([alias])} {self.pick(*COMPARISONS)} {self.column(outer)}"
            )
        if self.happens(0.4):
            conditions.append(self.condition([alias, alias, *outer], "a subquery"))
        where = self.pick(" AND ", " AND ", " OR ").join(conditions)
        return f"FROM {self.pick(*TABLES)} {alias}{' WHERE ' if where else ''}{where}", alias

    def aggregate(self, argument: str) -> str:
        name = self.pick("count", "sum", "min", "max")
        distinct = "DISTINCT " if self.happens(0.15) else ""
        return "count(*)" if self.happens(0.2) else f"{name}({distinct}{argument})"

    def scalar_subquery(self, outer: Scope) -> str:
        source, alias = self.source(outer)
        column = self.column([alias])
        if self.happens(0.25):
            return f"(SELECT {column} {source} ORDER BY {alias}.id{self.pick('', ' DESC')} LIMIT 1)"
        addend = self.pick("", "", "", " + 1", f" + {self.column(outer)}")
        having = self.pick("", "", "", "", " HAVING count(*) < 2")
        return f"(SELECT {self.aggregate(column)}{addend} {source}{having})"

    def list_subquery(self, outer: Scope) -> str:
        source, alias = self.source(outer)
        column = self.column([alias])
        if self.happens(0.25):
            grouping = self.pick("", f" GROUP BY {alias}.x")
            return f"(SELECT {self.aggregate(column)} {source}{grouping})"
        return f"(SELECT {column} {source})"

    def relation(self, before: Scope) -> tuple[str, str]:
        if before and self.spend(0.15, "LATERAL"):
            source, inner = self.source(before)
            select = self.pick(
                f"{inner}.id, {inner}.x, {inner}.y {source}",
                f"{inner}.id, {inner}.x, {inner}.y {source} ORDER BY {inner}.id DESC LIMIT 2",
                f"count(*) AS id, sum({inner}.x) AS x, max({inner}.y) AS y {source}",
            )
            text = f"LATERAL (SELECT {select})"
        elif self.spend(0.1, "derived table"):
            text = self.pick(
                "(SELECT min(id) AS id, x, count(y) AS y FROM {} GROUP BY x)",
                "(SELECT id, coalesce(x, 1) AS x, 2 AS y FROM {} WHERE y > 0)",
                "(SELECT id, x, y FROM {} ORDER BY id DESC LIMIT 3 OFFSET 1)",
                "(SELECT id, x, sum(y) OVER (PARTITION BY x) AS y FROM {})",
                "(SELECT id, x, y FROM {} WHERE id < 0)",
            ).format(self.pick(*TABLES))
        else:
            text = self.pick(*TABLES)
        alias = self.alias()
        return f"{text} {alias}", alias

    def tables(self) -> tuple[str, Scope]:
        text, first = self.relation([])
        scope = [first]
        for _ in range(self.chance.choice([0, 0, 1, 1, 2])):
            relation, alias = self.relation(scope)
            kinds = ["JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
            kind = self.pick(*kinds[: 2 if relation.startswith("LATERAL") else None])
            on = f"{self.column(scope)} {self.pick('=', *COMPARISONS)} {self.column([alias])}"
            scope.append(alias)
            if self.happens(0.4):
                on += f" {self.pick('AND', 'AND', 'OR')} {self.condition(scope, f'ON of {kind}')}"
            text += f" {kind} {relation} ON {on}"
        if self.happens(0.6):
            text += f" WHERE {self.condition(scope, 'WHERE')}"
        return f"FROM {text}", scope

    def window(self, scope: Scope) -> str:
        self.features.add("window")
        partition = self.pick("", f"PARTITION BY {self.column(scope)} ")
        column, key = self.column(scope), f"coalesce({self.column(scope)}, -1)"
        order = f"{partition}ORDER BY {key}{self.pick('', ' DESC')}"
        # Only an order without ties gives one answer for functions that count rows.
        total = order + "".join(f", coalesce({alias}.id, -1)" for alias in scope)
        total += "".join(f", coalesce({alias}.x, -1)" for alias in scope)
        total += "".join(f", coalesce({alias}.y, -1)" for alias in scope)
        name = self.pick("sum", "count", "min", "max")
        end = self.pick("first_value", "last_value")
        return self.pick(
            f"{self.pick('rank', 'dense_rank')}() OVER ({order})",
            f"{name}({column}) OVER ({partition.strip()})",
            f"{name}({column}) OVER ({order}{self.pick('', ' RANGE 1 PRECEDING')})",
            f"{name}({column}) OVER ({total}{self.pick(*FRAMES)})",
            f"{self.pick('lag', 'lead')}({column}) OVER ({total})",
            f"{end}({column}) OVER ({total}{self.pick(*FRAMES)})",
        )

    def select(self) -> str:
        """A query of two columns."""
        tables, scope = self.tables()
        key = self.column(scope)
        if self.happens(0.25):
            self.features.add("GROUP BY")
            having = self.pick("", "", " HAVING count(*) > 1")
            if self.spend(0.3, "subquery in HAVING"):
                inner = f"SELECT count(*) FROM {self.pick(*TABLES)} z WHERE z.x <= {key}"
                having = f" HAVING count(*) {self.pick(*COMPARISONS)} ({inner})"
            total = self.aggregate(self.value(scope, "an aggregate"))
            return f"SELECT {key}, {total} {tables} GROUP BY {key}{having}"
        if self.happens(0.2):
            item = self.window(scope)
        elif self.happens(0.25):
            item = f"CASE WHEN {self.condition(scope, 'SELECT')} THEN 1 ELSE 0 END"
        else:
            item = self.value(scope, "SELECT")
        return f"SELECT {self.pick('', '', '', 'DISTINCT ')}{key}, {item} {tables}"

    def query(self) -> str:
        self.aliases, self.budget, self.features = 0, self.chance.choice([1, 1, 2, 3]), set()
        if self.spend(0.06, "subquery in ORDER BY"):
            alias = self.alias()
            key = f"coalesce({self.scalar_subquery([alias])}, -1){self.pick('', ' DESC')}"
            return f"SELECT {alias}.id FROM r {alias} ORDER BY {key}, {alias}.id LIMIT 4"
        sql = self.select()
        while self.happens(0.2) and self.aliases < 6:
            operator = self.pick("UNION", "EXCEPT", "INTERSECT") + self.pick("", " ALL")
            self.features.add(operator)
            sql += f" {operator} {self.select()}"
        if self.happens(0.15):
            self.features.add("ORDER BY")
            # MySQL has no FULL JOIN, so it cannot say where the wire puts NULL then.
            nulls = " NULLS LAST" if "FULL JOIN" in sql else ""
            first, second = self.pick("1", "1 DESC") + nulls, self.pick("2", "2 DESC") + nulls
            sql += f" ORDER BY {first}, {second}{self.pick('', ' LIMIT 3', ' LIMIT 2 OFFSET 1')}"
        return sql


def script(seed: int) -> Script:
    generator = Generator(seed)
    steps = [Entry(sql, {}) for sql in generator.setup()]
    for _ in range(QUERIES_PER_SEED):
        sql = generator.query()
        title = ", ".join(sorted(generator.features)) or "joins"
        steps.append(Entry(sql, {"title": title, "origin": f"  -- seed {seed}"}))
    return Script("queries", f"seed {seed}", tuple(steps))
