"""PyMySQL, SQLAlchemy and pandas against a running server. Usage: clients.py PORT CLIENT"""

import datetime
import decimal
import os
import sys
import warnings

import pandas
import pymysql
import sqlalchemy as sa

PORT = int(sys.argv[1])
PASSWORD = os.environ["UPFUSE_PASSWORD"]
AWKWARD = "a\\b 'c' \"d\" \0\n\r\x1a %s \\% é 🦀'); DROP TABLE t; --\\"
MOMENT = datetime.datetime.fromisoformat("2024-02-29 23:59:59.000001")


def connect() -> "pymysql.Connection[pymysql.cursors.Cursor]":
    return pymysql.connect(host="127.0.0.1", port=PORT, user="root", password=PASSWORD)


def fetch(
    connection: "pymysql.Connection[pymysql.cursors.Cursor]", sql: str, *arguments: object
) -> object:
    with connection.cursor() as cursor:
        cursor.execute(sql, arguments or None)
        return cursor.fetchall()


def with_pymysql() -> None:
    writer, reader = connect(), connect()
    reader.autocommit(True)
    assert not writer.get_autocommit()
    fetch(
        writer,
        "CREATE TABLE t (id BIGINT PRIMARY KEY, s TEXT, b BLOB, f DOUBLE, d DECIMAL(12, 3),"
        " ok BOOL, day DATE, at DATETIME, clock TIME)",
    )
    clock = datetime.timedelta(hours=1, microseconds=5)
    price = decimal.Decimal("-1.250")
    full = (1, AWKWARD, bytes(range(256)), 0.1, price, True, MOMENT.date(), MOMENT, clock)
    rows = (full, (2, *[None] * 8))
    insert = f"INSERT INTO t VALUES ({', '.join(['%s'] * len(full))})"
    assert writer.cursor().executemany(insert, rows) == len(rows)
    assert fetch(reader, "SELECT * FROM t") == ()
    writer.commit()
    assert fetch(reader, "SELECT * FROM t ORDER BY id") == rows
    matching = "SELECT id FROM t WHERE (s = %s AND b = %s AND f = %s AND d = %s AND ok = %s)"
    assert fetch(reader, matching, *full[1:6]) == ((1,),)

    try:
        fetch(writer, insert, *full)
    except pymysql.IntegrityError:
        assert writer.cursor().execute("DELETE FROM t WHERE id IN %s", ([1, 2],)) == len(rows)
    else:
        raise AssertionError("a key went in twice")
    writer.rollback()
    assert fetch(writer, "SELECT count(*) FROM t") == ((len(rows),),)

    fetch(reader, "SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
    assert fetch(reader, "SELECT %s AS s", AWKWARD) == ((AWKWARD,),)
    with reader.cursor(pymysql.cursors.SSCursor) as cursor:
        cursor.execute("SELECT * FROM numbers(20000)")
        assert [number for (number,) in cursor] == list(range(20000))
    reader.ping()


def with_sqlalchemy() -> None:
    warnings.simplefilter("error", sa.exc.SAWarning)
    url = sa.URL.create("mysql+pymysql", "root", PASSWORD, "127.0.0.1", PORT, "default")
    engine = sa.create_engine(url, pool_pre_ping=True, connect_args={"ssl": {"ca": "cert.pem"}})
    metadata = sa.MetaData()
    sa.Table(
        "Orders",
        metadata,
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("user", sa.String(80), nullable=False, index=True, comment="who's \\ it"),
        sa.Column("price", sa.Numeric(10, 2), server_default="1.50"),
        sa.Column("paid", sa.Boolean),
        sa.Column("at", sa.DateTime, server_default=sa.func.now()),
        sa.Column("extra", sa.JSON),
        sa.Column("scan", sa.LargeBinary),
        comment="sales",
        mysql_engine="InnoDB",
    )
    metadata.create_all(engine)
    metadata.create_all(engine)

    orders = sa.Table("Orders", sa.MetaData(), autoload_with=engine)
    types = [int, str, decimal.Decimal, bool, datetime.datetime, dict, bytes]
    kinds = [
        sa.Integer,
        sa.String,
        sa.Numeric,
        sa.Boolean,
        sa.DateTime,
        sa.JSON,
        sa.types.TypeEngine,
    ]
    assert all(isinstance(c.type, kind) for c, kind in zip(orders.c, kinds, strict=True))
    assert [column.name for column in orders.primary_key] == ["id"]
    assert not orders.c.user.nullable
    assert (orders.comment, orders.c.user.comment) == ("sales", "who's \\ it")
    row = (1, AWKWARD, decimal.Decimal("9.99"), True, MOMENT, {"a": ["\n"]}, b"\xff\0")
    with engine.begin() as connection:
        connection.execute(orders.insert().values(row))
        added = [connection.execute(orders.insert().values(user="u")) for _ in range(2)]
        assert [result.inserted_primary_key for result in added] == [(2,), (3,)]
        changed = orders.update().where(orders.c.id > 1).values(paid=False)
        assert connection.execute(changed).rowcount == len((2, 3))
        connection.execute(sa.text("CREATE VIEW paid AS SELECT id, price FROM Orders WHERE paid"))
    with engine.connect() as connection:
        found = connection.execute(orders.select().where(orders.c.paid)).one()
        assert (tuple(found), [type(value) for value in found]) == (row, types)
        unpaid = sa.select(orders.c.price).where(~orders.c.paid).order_by(orders.c.id).offset(1)
        assert connection.execute(unpaid).all() == [(decimal.Decimal("1.50"),)]
        assert connection.scalar(sa.select(sa.exists().where(orders.c.paid.is_(True))))

    inspector = sa.inspect(engine)
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["Orders"], ["paid"])
    assert [column["name"] for column in inspector.get_columns("paid")] == ["id", "price"]
    assert "default" in inspector.get_schema_names()
    assert not inspector.has_table("nothing") and not inspector.has_table("t", schema="nowhere")

    frame = pandas.DataFrame(
        {
            "n": [1, 2],
            "x": [0.1, None],
            "s": [AWKWARD, None],
            "ok": [True, False],
            "at": pandas.to_datetime([MOMENT, None]),
        }
    )
    for _ in range(2):
        frame.to_sql("frame", engine, if_exists="replace")
    whole = pandas.read_sql("frame", engine, index_col="index").sort_index()
    pandas.testing.assert_frame_equal(whole.rename_axis(None), frame, check_index_type=False)
    queried = pandas.read_sql("SELECT n, x, s, `at` FROM frame ORDER BY n", engine)
    pandas.testing.assert_frame_equal(queried, frame.drop(columns="ok"))
    metadata.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == ["frame"]


{"pymysql": with_pymysql, "sqlalchemy": with_sqlalchemy}[sys.argv[2]]()
print("done")
