"""Writes files with other programs, and checks ours with them. Usage: peer_files.py FUNCTION."""

import sys
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

TYPES = """
SELECT 1 AS id, 'a,"b"' || chr(10) AS note, 18446744073709551615::UBIGINT AS big,
    -127::TINYINT AS small,
    1.25::DECIMAL(4, 2) AS price, 1234567890123456789012345678.0123456789::DECIMAL(38, 10) AS wide,
    0.1::FLOAT AS single, DATE '0001-01-01' AS day, TIME '23:59:59.999999' AS clock,
    TIMESTAMP '9999-12-31 23:59:59.999999' AS moment, '\\xCA\\xFE'::BLOB AS bytes,
    'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::UUID AS uuid, 'ok'::ENUM('ok', 'bad') AS state,
    '{"a":1}'::JSON AS document, ['x', NULL] AS list, {'a': 1, 'b': ['y']} AS tuple,
    MAP {'k': 2} AS map
UNION ALL BY NAME SELECT 2 AS id, '' AS note
"""


def write() -> None:
    """Writes the same two rows in many ways."""
    Path("same").mkdir()
    times = pd.to_datetime(["2024-01-31 15:05:00.25", "1969-12-31 23:59:59.00"]).as_unit("ns")
    columns = {"id": [1, 2], "name": ["Zoë", None], "price": [1.5, None], "paid": [True, False]}
    frame = pd.DataFrame({**columns, "at": times})
    frame.set_axis(["x", "y"]).to_parquet("same/pandas-index.parquet")
    frame.astype({"name": "category"}).to_parquet("same/pandas-category.parquet")
    zoned = frame.assign(at=times.tz_localize("UTC").tz_convert("Asia/Kolkata"))
    zoned.to_parquet("same/pandas-zoned.parquet", compression="brotli")
    zoned.to_csv("same/pandas-zoned.csv.gz", index=False)
    frame.to_csv("same/pandas-german.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    indexed = frame.set_index(pd.RangeIndex(1, 3, name="id")).drop(columns="id")
    indexed.to_parquet("indexed.parquet")
    for unit in ["s", "ms", "us", "ns"]:
        hour = pd.to_timedelta(["1h"]).as_unit(unit)
        pd.DataFrame({"wait": hour}).to_parquet(f"hour-{unit}.parquet")
    pd.DataFrame({"id": [1], "twice": ["=A2*2"]}).to_excel("formula.xlsx", index=False)
    cities = pd.MultiIndex.from_tuples([("FR", "Lyon"), ("FR", "Nice")], names=["land", "city"])
    pd.DataFrame({"n": [1, 2]}, index=cities).to_excel("merged.xlsx")
    frame.to_json("same/pandas.json", orient="records", date_format="iso", indent=2)
    frame.to_excel("same/pandas.xlsx", index=False, startrow=2, startcol=1)
    table = pa.Table.from_pandas(frame)
    pq.write_table(table, "same/spark-int96.parquet", flavor="spark")
    pq.write_table(table, "same/v2.parquet", data_page_version="2.0", compression="lz4")
    duckdb.from_arrow(table).create_view("rows")
    duckdb.sql("COPY (FROM rows) TO 'same/duckdb.parquet'")
    duckdb.sql("COPY (FROM rows) TO 'same/duckdb-v2.parquet' (PARQUET_VERSION v2)")
    duckdb.sql("COPY (FROM rows) TO 'same/duckdb.csv.zst'")
    duckdb.sql("COPY (FROM rows) TO 'same/duckdb.jsonl'")
    frame.assign(at=times + pd.Timedelta(1, "ns")).to_parquet("nanoseconds.parquet")


def write_types() -> None:
    duckdb.sql(f"COPY ({TYPES}) TO 'types.parquet'")


def check_types() -> None:
    def texts(columns: str, source: str) -> list[tuple[object, ...]]:
        query = f"SELECT COLUMNS({columns})::VARCHAR FROM {source} ORDER BY 1"
        return duckdb.execute(query).fetchall()

    assert texts("*", "'back.parquet'") == texts("*", "'types.parquet'")
    csv = "read_csv('back.csv', allow_quoted_nulls = false)"
    assert texts("*", csv) == texts("['id', 'note']", "'types.parquet'")
    assert pq.read_schema("back.parquet").field("note").type == pa.string()
    stream = pa.ipc.open_stream("back.arrows").read_all()
    assert stream.equals(pa.ipc.open_file("back.arrow").read_all())
    assert stream.to_pylist() == pq.read_table("back.parquet").to_pylist()


if __name__ == "__main__":
    {"write": write, "write_types": write_types, "check_types": check_types}[sys.argv[1]]()
