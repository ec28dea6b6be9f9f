"""ibis, which makes a temporary table of each frame."""

import datetime as dt
from decimal import Decimal

import ibis
import pandas as pd
from common import PORT, rows, same
from ibis import _

rows("CREATE DATABASE frames")
backend = ibis.mysql.connect(host="127.0.0.1", port=PORT, user="root", database="frames")


def result(expression: ibis.Table) -> list[tuple[object, ...]]:
    return [tuple(row.values()) for row in expression.to_pyarrow().to_pylist()]


at = dt.datetime(2024, 2, 29, 12, 30, 1)
frame = pd.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "city": ["Oslo", "Rome", "Oslo", "Pisa"],
        "amount": [1.5, 2.0, 4.0, None],
        "price": [Decimal("1.10"), Decimal("2.25"), Decimal("0.05"), Decimal("7.00")],
        "paid": [True, False, True, True],
        "at": [at + dt.timedelta(days=30 * n) for n in range(4)],
        "day": [at.date()] * 4,
    }
)
backend.create_table("sales", frame)
same(
    rows("SELECT * FROM frames.sales WHERE id = 1"),
    [(1, "Oslo", 1.5, Decimal("1.10"), 1, at, at.date())],
)
sales = backend.table("sales")
same(tuple(sales.columns), tuple(frame.columns))

lands = ibis.memtable({"city": ["Oslo", "Rome"], "land": ["NO", "IT"]})
joined = sales.join(lands, "city").group_by("land").agg(total=_.amount.sum(), n=_.count())
same(result(joined.order_by("land")), [("IT", 2.0, 1), ("NO", 5.5, 2)])

third = sales.filter(_.id == 3)
running = ibis.cumulative_window(order_by="id")
same(
    result(
        sales.select(
            "id", run=_.price.sum().over(running), before=_.id.lag().over(order_by="id")
        ).order_by("id")
    ),
    [
        (1, Decimal("1.10"), None),
        (2, Decimal("3.35"), 1),
        (3, Decimal("3.40"), 2),
        (4, Decimal("10.40"), 3),
    ],
)
for expression, expected in [
    (_.city.upper() + "!", "OSLO!"),
    (_.city.substr(1, 2), "sl"),
    (_.city.length(), 4),
    (_.city.contains("sl"), True),
    (_.city.startswith("Os"), True),
    (_.city.endswith("lo"), True),
    (_.city.like("O%"), True),
    (_.city.re_search("^O.l"), True),
    (_.city.replace("O", "0").strip(), "0slo"),
    (_.city.find("l"), 2),
    (_.city.isin(["Oslo", "Bern"]), True),
    (_.city.cases(("Rome", 1), ("Oslo", 2), else_=0), 2),
    (_.amount.fill_null(0) / _.id, 4 / 3),
    (_.id // 2 + _.id % 2, 2),
    (_.amount.sqrt().round(1), 2.0),
    (_.id.cast("string"), "3"),
    (_.amount.cast("int64"), 4),
    (_.id.between(1, 3).ifelse("in", "out"), "in"),
    (_.at.year() * 100 + _.at.month(), 202404),
    (_.at.date(), dt.date(2024, 4, 29)),
    (_.at.truncate("M"), dt.datetime(2024, 4, 1)),
    (_.at.strftime("%Y/%m"), "2024/04"),
    (_.at.day_of_week.index(), 0),
    (_.at.epoch_seconds(), 1714393801),
    (_.at + ibis.interval(days=1), dt.datetime(2024, 4, 30, 12, 30, 1)),
    (_.at.date().delta(_.day, unit="day"), 60),
    (_.at > at, True),
    (_.day == at.date(), True),
]:
    same(result(third.select(value=expression)), [(expected,)])
same(
    result(
        sales.agg(
            a=_.city.nunique(),
            b=_.amount.mean(),
            c=_.id.sum(where=_.amount > 1.5),
            d=_.amount.std().round(2),
        )
    ),
    [(3, 2.5, 5, 1.32)],
)
same(result(sales.city.value_counts().order_by("city")), [("Oslo", 2), ("Pisa", 1), ("Rome", 1)])
same(result(sales.drop_null().select("city").difference(third.select("city"))), [("Rome",)])
same(result(sales.anti_join(lands, "city").select("id")), [(4,)])

query = backend.sql("SELECT id, city, amount, price, at, day FROM sales WHERE id = 1")
same(result(query), [(1, "Oslo", 1.5, Decimal("1.10"), at, at.date())])

backend.insert("sales", frame.head(1).assign(id=5))
backend.create_view("paid", sales.filter(_.paid == 1))
same(backend.table("paid").count().execute(), 4)
backend.create_table("mine", sales.filter(_.id > 3), temp=True)
backend.create_table("mine", frame.head(1), temp=True, overwrite=True)
same(result(backend.table("mine").select("id")), [(1,)])
same(sorted(backend.list_tables()), ["paid", "sales"])
backend.drop_view("paid")
backend.create_table("sales", frame.tail(1), overwrite=True)
same(rows("SELECT id FROM frames.sales"), [(4,)])
backend.drop_table("sales")
try:
    backend.table("sales")
except ibis.common.exceptions.TableNotFound:
    print("done")
