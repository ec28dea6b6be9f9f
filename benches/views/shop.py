"""Orders and customers, which both engines make by the same arithmetic, and upserts of orders."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

CUSTOMERS = 100_000
REGIONS = 25
BATCH_ROWS = 100
OPENING = datetime(2023, 1, 1)
OPENING_S = 1_672_531_200
SPAN_S = 1096 * 86_400
STATUSES = ("cancelled", "placed", "paid", "shipped", "delivered")

Order = tuple[int, datetime, int, str, Decimal]

# MONTH stands for what the engines spell differently.
ROLL_UPS = {
    "one table": "SELECT o.status, MONTH AS month, count(*) AS orders, sum(o.total) AS total,"
    " max(o.total) AS largest FROM orders o WHERE o.status <> 'cancelled' GROUP BY 1, 2",
    "left join": "SELECT c.region, MONTH AS month, count(*) AS orders, sum(o.total) AS total,"
    " max(o.total) AS largest FROM orders o LEFT JOIN customers c ON o.customer = c.id"
    " WHERE o.status <> 'cancelled' GROUP BY 1, 2",
}


@dataclass(frozen=True)
class Dialect:
    key: str
    numbers: str
    divided: str
    time: str
    month: str

    def load(self, rows: int) -> list[str]:
        """One order in a hundred has a customer that is not there."""
        seconds = f"{OPENING_S} + number * {SPAN_S} {self.divided} {rows}"
        mixed = "number * 2654435761 % 4294967291"
        status = " ".join(f"WHEN {at} THEN '{name}'" for at, name in enumerate(STATUSES[:-1]))
        return [
            f"CREATE TABLE customers (id BIGINT{self.key}, region TEXT)",
            f"INSERT INTO customers SELECT number, 'region ' || (number * 7 % {REGIONS})"
            f" FROM {self.numbers.format(CUSTOMERS)}",
            f"CREATE TABLE orders (id BIGINT{self.key}, ts TIMESTAMP, customer BIGINT, status TEXT,"
            " total DECIMAL(10, 2))",
            f"INSERT INTO orders SELECT number, {self.time.format(seconds)},"
            f" {mixed} % {CUSTOMERS + CUSTOMERS // 100},"
            f" CASE {mixed} % 19 {status} ELSE '{STATUSES[-1]}' END,"
            f" CAST({mixed} % 999983 AS DECIMAL(10, 0)) * 0.01 FROM {self.numbers.format(rows)}",
        ]

    def roll_up(self, name: str) -> str:
        return ROLL_UPS[name].replace("MONTH", self.month)


UPFUSE = Dialect(" PRIMARY KEY", "numbers({})", "DIV", "to_timestamp({})", "to_yyyymm(o.ts)")
DUCKDB = Dialect(
    "",
    "range({}) AS made(number)",
    "//",
    "make_timestamp(({}) * 1000000)",
    "year(o.ts) * 100 + month(o.ts)",
)


def batches(rows: int, count: int, generator: random.Random) -> list[list[Order]]:
    """Updates from all over the table, each of another order. All but the time changes."""
    orders = [
        (
            key,
            OPENING + timedelta(seconds=key * SPAN_S // rows),
            generator.randrange(CUSTOMERS),
            generator.choice(STATUSES),
            Decimal(generator.randrange(1_000_000)).scaleb(-2),
        )
        for key in generator.sample(range(rows), count * BATCH_ROWS)
    ]
    return [orders[start : start + BATCH_ROWS] for start in range(0, len(orders), BATCH_ROWS)]


def replace_statement(batch: list[Order]) -> str:
    rows = (f"({o[0]}, '{o[1]}', {o[2]}, '{o[3]}', {o[4]})" for o in batch)
    return f"REPLACE INTO orders VALUES {', '.join(rows)}"
