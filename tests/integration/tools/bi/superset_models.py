"""Superset's own models read MySQL and upfuse, and must find the same.

The arguments are the ports of the two servers, and the database that holds shop.sql in each.
"""

import os
import sys
import tempfile
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Superset's models can be imported only once its app exists.
if TYPE_CHECKING:
    from superset.models.core import Database

MYSQL, UPFUSE, SHOP = sys.argv[1:]
CONFIG = """
import pymysql
pymysql.install_as_MySQLdb()
SECRET_KEY = "only for this test"
SQLALCHEMY_DATABASE_URI = "sqlite://"
TALISMAN_ENABLED = False
RATELIMIT_ENABLED = False
FAB_ADD_SECURITY_VIEWS = False
"""


def introspect(database: "Database") -> dict[Any, Any]:
    from superset.sql.parse import Table

    found: dict[Any, Any] = {
        "is listed": SHOP in database.get_all_schema_names(),
        "tables": sorted(database.get_all_table_names_in_schema(None, SHOP)),
        "views": sorted(database.get_all_view_names_in_schema(None, SHOP)),
    }
    spec = database.db_engine_spec
    for name in ["kinds", "events", "loose", "days"]:
        table = Table(name, SHOP)
        for column in database.get_columns(table):
            kind = spec.get_column_spec(
                spec.column_datatype_to_string(column["type"], database.get_dialect())
            )
            # upfuse says BOOLEAN, where MySQL has only TINYINT(1).
            generic = None if column["name"] == "flag" else kind and kind.generic_type
            found[name, column["name"]] = (generic, column["nullable"], column.get("comment"))
        found[name, "key"] = database.get_pk_constraint(table).get("constrained_columns")
        found[name, "foreign keys"] = database.get_foreign_keys(table)
        found[name, "indexes"] = database.get_indexes(table)
        found[name, "comment"] = database.get_table_comment(table)
        preview = database.select_star(table, limit=5, show_cols=True, latest_partition=False)
        found[name, "preview"] = database.get_df(preview, schema=SHOP).shape
    return found


def charts(database: "Database") -> dict[Any, Any]:
    """A time series for each grain, of a DATETIME, a DATE and seconds since 1970."""
    from superset.connectors.sqla.models import SqlaTable, SqlMetric, TableColumn

    columns = [
        TableColumn(column_name="at", type="DATETIME", is_dttm=True),
        TableColumn(column_name="day", type="DATE", is_dttm=True),
        TableColumn(
            column_name="seconds", type="BIGINT", is_dttm=True, python_date_format="epoch_s"
        ),
    ]
    metrics = [
        SqlMetric(metric_name="n", expression="COUNT(*)"),
        SqlMetric(metric_name="total", expression="SUM(price)"),
    ]
    dataset = SqlaTable(
        table_name="events", schema=SHOP, database=database, columns=columns, metrics=metrics
    )
    found = {}
    for grain in database.grains():
        for column in columns:
            query = dataset.get_sqla_query(
                granularity=column.column_name,
                is_timeseries=True,
                metrics=["n", "total"],
                from_dttm=datetime(2017, 1, 1),
                to_dttm=datetime(2028, 6, 1, 12),
                extras={"time_grain_sqla": grain.duration},
                row_limit=10_000,
                filter=[],
            )
            sql = database.compile_sqla_query(query.sqla_query, schema=SHOP)
            rows = database.get_df(sql, schema=SHOP).sort_values("__timestamp").values.tolist()
            assert rows, sql
            found[grain.name, column.column_name] = rows
    return found


def main(folder: str) -> None:
    config = Path(folder, "config.py")
    config.write_text(CONFIG)
    os.environ.update(
        SUPERSET_HOME=folder, SUPERSET_CONFIG_PATH=str(config), SCARF_ANALYTICS="false"
    )
    from superset.app import create_app

    with create_app().test_request_context():
        from superset import db
        from superset.models.core import Database

        Database.metadata.create_all(db.engine)
        answers = []
        for port in [MYSQL, UPFUSE]:
            database = Database(
                database_name=port,
                sqlalchemy_uri=f"mysql+pymysql://bi:word@127.0.0.1:{port}/{SHOP}",
            )
            answers.append(introspect(database) | charts(database))
    theirs, ours = answers
    assert theirs.keys() == ours.keys()
    for key, expected in theirs.items():
        assert ours[key] == expected, f"{key}: {ours[key]!r:.500} is not {expected!r:.500}"
    print(f"{len(ours)} answers are equal")


with tempfile.TemporaryDirectory() as home:
    main(home)
