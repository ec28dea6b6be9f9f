"""Changes tables with upfuse, and checks that other engines read the same rows.

Each line of input names a scenario and a database, and is answered with `passed` or the failure.
"""

import math
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import deltalake
import pyarrow as pa
from readers import (
    OPERATORS,
    DuckDb,
    Filter,
    Sail,
    Upfuse,
    literal,
    open_table,
    read_deltalake,
    read_polars,
    rows_of,
)


class Lake:
    def __init__(self, upfuse: Upfuse, sail: Sail, duckdb: DuckDb) -> None:
        self.upfuse = upfuse
        self.readers = {
            "deltalake": read_deltalake,
            "duckdb": duckdb.read,
            "polars": read_polars,
            "sail": sail.read,
        }

    def check(self, sql: str, table: str = "t", filters: Sequence[Filter] = ()) -> str:
        """Runs `sql`, compares what each engine then reads, and gives the table's location."""
        self.upfuse.run(sql)
        location, wheres = self.upfuse.location(table), [None, *filters]
        readers = dict(self.readers)
        if "columnMapping" in open_table(location).protocol().reader_features:
            del readers["polars"]
        faults = []
        for where, expected in zip(wheres, self.upfuse.read(table, wheres), strict=True):
            for name, read in readers.items():
                try:
                    found = read(location, where)
                except Exception as error:
                    faults.append(f"{name}, {where}: {str(error)[:500]}")
                    continue
                ours, theirs = rows_of(expected), rows_of(found)
                if ours != theirs or found.column_names != expected.column_names:
                    lacks, adds = set(ours) - set(theirs), set(theirs) - set(ours)
                    faults.append(f"{name}, {where}: lacks {[*lacks][:2]}, adds {[*adds][:2]}")
        assert not faults, "\n".join([f"after {sql[-200:]}:", *faults])
        return location


def load(options: str) -> str:
    return f"""
        CREATE TABLE t (id INT PRIMARY KEY, n INT, s STRING) row_per_block = 2000 {options};
        INSERT INTO t SELECT number, number % 7, concat('row ', number) FROM numbers(5000);
        SET replace_strategy = 'mask';
        REPLACE INTO t SELECT number * 97, -1, 'masked' FROM numbers(60);
    """


def writes(lake: Lake) -> None:
    location = lake.check(load("publish = 'delta'"), filters=[Filter("id", "=", 97)])
    assert open_table(location).deletion_vectors().read_all().num_rows == 3
    masked = rows_of(lake.upfuse.read("t", [None])[0])
    version = open_table(location).version()
    lake.check("SET replace_strategy = 'rewrite'; REPLACE INTO t VALUES (5, 5, 'rewritten')")
    assert rows_of(read_deltalake(location, None, version)) == masked
    lake.check("DELETE FROM t WHERE id % 5 = 0; UPDATE t SET s = NULL WHERE n = 3")
    lake.check("OPTIMIZE TABLE t COMPACT")
    # Enough for a checkpoint, and for upkeep.
    trickle = (f"REPLACE INTO t VALUES ({row * 61}, {row}, 'trickle');" for row in range(64))
    lake.check("SET replace_strategy = 'mask';" + "".join(trickle))
    lake.check("VACUUM TABLE t RETAIN 0 HOURS")
    assert len(list(open_table(location).history())) == 1
    lake.check("BEGIN; DELETE FROM t WHERE id < 9; INSERT INTO t VALUES (1, 1, ''); COMMIT")
    lake.check("ALTER TABLE t RENAME TO u; DROP TABLE u; UNDROP TABLE u; TRUNCATE u", "u")
    lake.check("INSERT OVERWRITE u VALUES (1, 2, 'overwritten')", "u")
    lake.upfuse.run("ALTER TABLE u UNSET OPTIONS (publish); INSERT INTO u VALUES (2, 3, 'off')")
    expect_error("No table version", lambda: open_table(location))
    assert lake.check("ALTER TABLE u SET OPTIONS (publish = 'delta')", "u") == location


def replaced(lake: Lake) -> None:
    def is_gone(location: str) -> None:
        for read in lake.readers.values():
            expect_error("(?i)version|log|table", partial(read, location, None))

    location = lake.check(load("publish = 'delta'"))
    kept_open = open_table(location)
    again = "CREATE OR REPLACE TABLE t publish = 'delta' AS SELECT s AS id, n FROM t WHERE n < 0"
    assert lake.check(again, filters=[Filter("id", "=", "masked")]) == location
    assert "columnMapping" not in open_table(location).protocol().reader_features
    kept_open.update_incremental()
    assert kept_open.version() == open_table(location).version()

    lake.upfuse.run("DROP TABLE t")
    is_gone(location)
    expect_error("upfuseTableWasDroppedOrReplaced", kept_open.update_incremental)
    assert lake.check("UNDROP TABLE t") == location
    swapped = lake.check(
        "CREATE TABLE u publish = 'delta' AS SELECT 1 AS id; RENAME TABLE t TO old, u TO t"
    )
    is_gone(location)
    lake.upfuse.run("CREATE OR REPLACE TABLE t AS SELECT 2 AS id")
    is_gone(swapped)


def tombstones(lake: Lake) -> None:
    lake.check(
        load("publish = 'delta' version_column = 'n'")
        + "REPLACE INTO t (id, n) DELETE WHEN true SELECT number * 3, 3 FROM numbers(3000)"
    )
    lake.check("REPLACE INTO t (id, n) DELETE WHEN true VALUES (-1, 1); VACUUM RETAIN 0 HOURS")


def columns(lake: Lake) -> None:
    lake.upfuse.run(load("") + "ALTER TABLE t ADD COLUMN early INT DEFAULT 7, MODIFY n BIGINT")
    before = lake.upfuse.run("SELECT snapshot_id FROM fuse_snapshot('default', 't') LIMIT 1")
    lake.check("ALTER TABLE t SET OPTIONS (publish = 'delta')", filters=[Filter("early", "=", 7)])
    lake.check(
        "ALTER TABLE t ADD COLUMN empty DATE FIRST; REPLACE INTO t (id, empty) VALUES (3, today())",
        filters=[Filter("empty", "IS NULL"), Filter("empty", "IS NOT NULL")],
    )
    lake.check("ALTER TABLE t ADD COLUMN late FLOAT NOT NULL, MODIFY early BIGINT")
    location = lake.check(f"ALTER TABLE t FLASHBACK TO (SNAPSHOT => '{before.split()[1]}')")
    lake.check(
        "ALTER TABLE t RENAME COLUMN n TO m, RENAME COLUMN early TO n; DELETE FROM t WHERE m = 2",
        filters=[Filter("n", "=", 7), Filter("m", "<", 0)],
    )
    assert open_table(location).metadata().configuration["delta.columnMapping.mode"] == "name"
    lake.check(
        "ALTER TABLE t DROP COLUMN s, ADD COLUMN s INT; REPLACE INTO t VALUES (8, 8, 8, 8)",
        filters=[Filter("s", "IS NULL"), Filter("s", "=", 8)],
    )
    lake.check("ALTER TABLE t MODIFY m STRING, ADD COLUMN `a, (b) = c.é` INT DEFAULT 1")
    lake.check("VACUUM TABLE t RETAIN 0 HOURS")


TYPES = {
    "BOOLEAN": ("false", "true"),
    "TINYINT": ("-128", "127"),
    "SMALLINT": ("-32768", "32767"),
    "INT": ("-2147483648", "2147483647"),
    "BIGINT": ("-9223372036854775808", "9223372036854775807"),
    "TINYINT UNSIGNED": ("0", "255"),
    "SMALLINT UNSIGNED": ("0", "65535"),
    "INT UNSIGNED": ("0", "4294967295"),
    "BIGINT UNSIGNED": ("0", "18446744073709551615"),
    "FLOAT": ("-0.1", "3.4e38"),
    "DOUBLE": ("5e-324", "1.7976931348623157e308"),
    "DECIMAL(1, 0)": ("-9", "9"),
    "DECIMAL(18, 18)": ("-0.999999999999999999", "0.000000000000000001"),
    "DECIMAL(38, 0)": ("-" + "9" * 38, "9" * 38),
    "STRING": ("''", "'\"é😀'"),
    "BINARY": ("x''", "x'00ff'"),
    "DATE": ("'0001-01-01'", "'9999-12-31'"),
    "TIMESTAMP": ("'0001-01-01 00:00:00'", "'9999-12-31 23:59:59.999999'"),
    "VARIANT": ("'null'", "'{\"a\": [1]}'"),
    "ARRAY(INT)": ("[]", "[1, NULL]"),
    "MAP(BIGINT UNSIGNED, ARRAY(INT UNSIGNED))": ("{}", "{18446744073709551615: [4294967295]}"),
    "TUPLE(u BIGINT UNSIGNED, b BINARY)": ("(0, NULL)", "(18446744073709551615, x'ff')"),
    "ARRAY(TIMESTAMP)": ("[]", "['2024-01-02 03:04:05.678901']"),
    "MAP(STRING, DATE)": ("{}", "{'k': '2024-01-02'}"),
    "TUPLE(x INT, y ARRAY(TUPLE(z STRING, w INT)))": ("(NULL, [])", "(1, [('a', 2)])"),
}


def types(lake: Lake) -> None:
    declared = ", ".join(f"c{index} {name}" for index, name in enumerate(TYPES))
    rows = zip(*((*values, "NULL", values[0]) for values in TYPES.values()), strict=True)
    inserts = "".join(
        f"INSERT INTO t VALUES ({i}, {', '.join(row)});" for i, row in enumerate(rows)
    )
    lake.check(
        f"""CREATE TABLE t (id INT, {declared}); {inserts}
        ALTER TABLE t SET OPTIONS (publish = 'delta'); {inserts}
        INSERT INTO t SELECT * FROM t; SET replace_strategy = 'mask'; DELETE FROM t WHERE id = 3"""
    )
    largest = [Filter("c7", ">", 2**31), Filter("c8", ">", 2**63 - 1), Filter("c5", "=", 255)]
    lake.check("ALTER TABLE t RENAME COLUMN id TO renamed", filters=largest)
    assert lake.upfuse.run("SELECT max(c8) FROM t").split()[1] == str(2**64 - 1)


EDGES: dict[str, list[tuple[Any, Any]]] = {
    "STRING": [
        ("a" * 100, "a" * 100 + "b"),
        ("b" + "é" * 40, "b" + "é" * 40 + "😀"),
        ("c" * 63 + "\x7f" + "x", "c" * 63 + "\x7f" + "y"),
        ("\U0010ffff" * 17, "\U0010ffff" * 18),
    ],
    "DOUBLE": [(1.0, math.nan), (math.nan, math.nan), (-math.inf, 0.1), (2.5, math.inf)],
    "TIMESTAMP": [
        (datetime(2024, 1, 1, 0, 0, 0, 1), datetime(2024, 1, 1, 0, 0, 0, 999)),
        (datetime(1969, 12, 31, 23, 59, 59, 998999), datetime(1969, 12, 31, 23, 59, 59, 999999)),
        (datetime(2025, 1, 1), datetime(2025, 12, 31, 23, 59, 59, 999999)),
    ],
    "DECIMAL(38, 10)": [
        (Decimal("1234567890123456789012345678.0000000001"),) * 2,
        (Decimal("-9007199254740993.0000000001"), Decimal("-0.0000000001")),
    ],
    "BIGINT": [(2**53 + 1, 2**53 + 3), (2**63 - 2, 2**63 - 1)],
    "BIGINT UNSIGNED": [(1, 2**63 - 1), (2**63, 2**64 - 1)],
    "DATE": [(date(1, 1, 1), date(1582, 10, 10)), (date(9999, 12, 31), None)],
}


def edges(lake: Lake) -> None:
    """Each pair of values is a block, and each is looked up from the side where it is a bound."""
    faults = []
    for index, (name, blocks) in enumerate(EDGES.items()):
        table = f"t{index}"
        rows = [value for block in blocks for value in block]
        values = ", ".join(f"({row}, {literal(value)})" for row, value in enumerate(rows))
        filters = [Filter("v", "IS NULL")]
        filters += [Filter("v", comparison, blocks[0][0]) for comparison in OPERATORS]
        for low, high in blocks:
            filters.append(Filter("v", "<=", low))
            filters += [Filter("v", sign, high) for sign in ("=", ">=") if high is not None]
        create = f"CREATE TABLE {table} (id INT PRIMARY KEY, v {name}) row_per_block = 2"
        try:
            lake.check(
                f"{create} publish = 'delta'; INSERT INTO {table} VALUES {values}", table, filters
            )
        except AssertionError as fault:
            faults.append(str(fault))
    assert not faults, "\n".join(faults)


def foreign_writer(lake: Lake) -> None:
    location = lake.check(load("publish = 'delta'") + "OPTIMIZE TABLE t COMPACT")
    table = open_table(location)
    row = pa.table({"id": pa.array([-1], pa.int32()), "n": pa.array([0], pa.int32()), "s": ["x"]})
    attempts: list[Callable[[], object]] = [
        lambda: deltalake.write_deltalake(location, row, mode="append"),
        lambda: table.delete("id = 1"),
        lambda: table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True),
    ]
    for attempt in attempts:
        expect_error("upfuseManaged|nsupported", attempt)
    assert open_table(location).version() == table.version()
    lake.check("CHECK TABLE t; REPLACE INTO t VALUES (1, 1, 'after')")


def masks(lake: Lake) -> None:
    lake.check(load("publish = 'delta'"))


def expect_error(pattern: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except Exception as error:
        assert re.search(pattern, str(error)), str(error)
    else:
        raise AssertionError(f"no error with {pattern}")


def main() -> None:
    known = (writes, replaced, tombstones, columns, types, edges, masks, foreign_writer)
    scenarios = {each.__name__: each for each in known}
    sail, duckdb = Sail(), DuckDb()
    for line in sys.stdin:
        name, database = line.rstrip("\n").split(" ", 1)
        try:
            scenarios[name](Lake(Upfuse(sys.argv[1], database), sail, duckdb))
            print("passed", flush=True)
        except Exception:
            print(traceback.format_exc().replace("\n", "\r"), flush=True)
    sail.stop()


if __name__ == "__main__":
    main()
