"""What the scripts of this folder share. Each takes a server's port, and prints `done` last."""

import sys

import pymysql

PORT = int(sys.argv[1])


def rows(sql: str, database: str | None = None) -> list[tuple[object, ...]]:
    """Runs one statement on a connection of its own."""
    options = {"host": "127.0.0.1", "port": PORT, "user": "root", "database": database}
    with pymysql.connect(**options, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


def same(actual: object, expected: object) -> None:
    assert actual == expected, f"\n  actual: {actual}\nexpected: {expected}"
