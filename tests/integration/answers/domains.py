"""The values that expressions are tried on: a domain is a type with its edge values."""

from collections.abc import Mapping
from dataclasses import dataclass, field

UTC = "UTC"
SUMMER_TIME = "Europe/Berlin"
SUMMER_TIME_EDGES = (
    "2024-03-31 01:30:00",
    "2024-03-31 03:00:00",
    "2024-10-27 00:30:00",
    "2024-07-01 00:30:00",
)


@dataclass(frozen=True)
class Domain:
    name: str
    type: str
    # Each domain also has NULL. The first three stand for the type where it meets a foreign one,
    # so they are values that every engine prints alike.
    values: tuple[str, ...]
    # How a value is written, if the literal then has this type or one like it.
    literal: str | None = "{}"
    # Another engine's name for the type, or None if it cannot hold the values.
    types: Mapping[str, str | None] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.name)

    def type_in(self, engine: str, zone: str) -> str | None:
        # Ours is an instant. In UTC the plain type is one too, and prints as MySQL's does.
        if engine == "duckdb" and self.type == "TIMESTAMP" and zone != UTC:
            return "TIMESTAMPTZ"
        return self.types.get(engine, self.type)

    def values_in(self, zone: str) -> tuple[str, ...]:
        if zone == UTC or self.type not in ("DATE", "TIMESTAMP"):
            return self.values
        # MySQL knows a zone's rules for these years only.
        return tuple(value for value in self.values if "1971" < value < "2038")

    def written(self, value: str | None, engine: str, zone: str) -> str:
        if value is None:
            return "NULL"
        if self.type == "BINARY" and engine == "duckdb":
            return f"unhex('{value}')"
        if self.type == "STRING":
            value = value.replace("'", "''")
            value = value.replace("\\", "\\\\") if engine in ("mysql", "wire") else value
        literal = (self.literal or "{}").format(value)
        if self.type_in(engine, zone) == "TIMESTAMPTZ":
            return literal.replace("TIMESTAMP", "TIMESTAMPTZ")
        return literal


def numbers(name: str, type_: str, values: str, *, literal: bool = True, **types: str) -> Domain:
    return Domain(name, type_, tuple(values.split()), "{}" if literal else None, types)


def texts(name: str, *values: str) -> Domain:
    return Domain(name, "STRING", values, "'{}'", {"mysql": "VARCHAR(200)"})


def nested(name: str, type_: str, duckdb: str, *values: str) -> Domain:
    return Domain(name, type_, values, "{}", {"mysql": None, "duckdb": duckdb})


# One domain for each type that a column can have, and text that reads as another type.
TYPES = [
    Domain("boolean", "BOOLEAN", ("true", "false")),
    numbers("tinyint", "TINYINT", "2 -128 0 127 -1", literal=False),
    numbers("smallint", "SMALLINT", "2 -32768 0 32767", literal=False),
    numbers("int", "INT", "2 0 -7 20240131 1 -1 2147483647 -2147483648"),
    numbers("bigint", "BIGINT", f"7 {2**53 + 1} -1 0 {2**63 - 1} {-(2**63)}"),
    numbers("utinyint", "TINYINT UNSIGNED", "2 255 0", literal=False, duckdb="UTINYINT"),
    numbers("usmallint", "SMALLINT UNSIGNED", "2 65535 0", literal=False, duckdb="USMALLINT"),
    numbers("uint", "INT UNSIGNED", f"2 {2**32 - 1} 0", literal=False, duckdb="UINTEGER"),
    numbers("ubigint", "BIGINT UNSIGNED", f"2 {2**64 - 1} 0 {2**63}", duckdb="UBIGINT"),
    numbers("float", "FLOAT", "2.5e0 -1.5e0 0.25e0 0e0 0.1e0 16777216e0", literal=False),
    numbers("double", "DOUBLE", f"2.5e0 -1.5e0 0.1e0 0e0 2e0 -0e0 {2**53}e0 1e308 1e-300"),
    numbers("decimal", "DECIMAL(9, 2)", "0.99 2.00 -2.50 0.00 20.50 0.10 9999999.99"),
    numbers("wide", "DECIMAL(38, 10)", f"1.5 -0.0000000001 {2**53 + 1}.0 0.0 {'9' * 28}.5"),
    texts("text", "hello", "", "héllo wörld", "l", "Hello", " a b ", "a,b,,c", "日本😀", "a\\b'%"),
    texts("numeral", "2", "0.994", "-7", "2.0", "1e2", " 2", "2x", str(2**53 + 1)),
    texts("datetext", "2024-01-31", "2024-01-31 10:00:00", "2024-02-30", "2024-1-5", "10:00:00"),
    Domain(
        "binary",
        "BINARY",
        ("68656c6c6f", "", "32", "00ff", "c3a9"),
        "x'{}'",
        {"mysql": "VARBINARY(200)", "duckdb": "BLOB"},
    ),
    Domain(
        "date",
        "DATE",
        (
            *("2024-01-31", "2024-02-29", "1969-12-31", "2023-01-01", "2024-12-30"),
            *("2024-03-31", "2021-01-03", "1000-01-01", "9999-12-31"),
        ),
        "DATE '{}'",
    ),
    Domain(
        "time",
        "TIME",
        ("10:00:00.123456", "00:00:00.000001", "23:59:59.999999", "10:00:00", "12:34:56.5"),
        "TIME '{}'",
        {"mysql": "TIME(6)"},
    ),
    Domain(
        "timestamp",
        "TIMESTAMP",
        (
            *("2024-01-31 10:00:00.123456", "2023-12-31 23:59:59.999999"),
            *("2024-02-29 00:00:00.000001", "2024-01-31 10:00:00", "2024-01-31 00:00:00"),
            *("1969-12-31 23:59:59.5", *SUMMER_TIME_EDGES, "9999-12-31 23:59:59"),
        ),
        "TIMESTAMP '{}'",
        {"mysql": "DATETIME(6)"},
    ),
    Domain(
        "json",
        "JSON",
        ("2", '"hello"', "null", '{"a":1}', "10", "true", "[1,2]", "2.5"),
        "CAST('{}' AS JSON)",
    ),
]

# Arguments with a role. No other type is tried in place of a size, as it could fill the memory.
ROLES = [
    numbers("size", "INT", "2 0 -1 1 7"),
    numbers("count", "INT", "2 0 -1 1 -2 5 13 -40"),
    numbers("small", "DOUBLE", "0.5e0 0e0 -1e0 1e0 2e0 100e0 -0.25e0"),
    numbers("measure", "DOUBLE", "1.5e0 -2e0 4e0 0e0 10.25e0 7e0"),
    numbers("seconds", "BIGINT", "1706695200 0 -1 1711846800 1729989000 86399"),
    numbers("code", "INT", "65 97 233 128512 -1"),
    Domain(
        "nonfinite",
        "DOUBLE",
        ("NaN", "inf", "1", "-inf", "-0.0", "0"),
        "CAST('{}' AS DOUBLE)",
        {"mysql": None},
    ),
    texts("part", "l", "", "lo", ",", "ö", "he", " ", "L"),
    texts("pattern", "h%", "%", "", "_ello", "%l_o%", "h_llo%", "H%", "%\\%", "a\\\\b%", "%|%"),
    texts("regex", "l+", "^h", "(l)(o)", "[a-c]", "x*", "\\w+", "ö|,", "H", "(", "^.{3}$"),
    texts("replacement", "X", "", "[\\1]", "[$1]"),
    texts("hex", "68656C6C6F", "", "c3a9", "f", "zz"),
    texts("base64", "aGVsbG8=", "", "w6k=", "aGVsbG8", "!"),
    texts("zone", "UTC", "Europe/Berlin", "+05:30", "Nowhere"),
    texts("path", "$.a", "$", "$.b[1]", "$[0]", "$.s", "$.c.d", "$.x", "$.n", '$."a"', "$.b[*]"),
    texts("jsontext", '{"a": 1}', "[1, 2]", "2", '"x"', "null", "", "{a:1}", "[1,", "tru"),
    Domain(
        "document",
        "JSON",
        (
            '{"a":1,"b":[1,2,3],"s":"x","c":{"d":true},"n":null}',
            *('{"a":10,"s":"é y","b":[]}', '{"a":9.5,"s":"2"}', '[1,"two",[3],null]'),
            *('{"a":9007199254740993,"s":""}', "{}", '"x"'),
        ),
        "CAST('{}' AS JSON)",
    ),
    nested("ints", "ARRAY(INT)", "INT[]", "[1, 2, 3]", "[]", "[2, NULL, 2]", "[3, 1, 2, 1]", "[2]"),
    nested("words", "ARRAY(STRING)", "TEXT[]", "['l', 'a']", "[]", "['b', NULL, '']"),
    nested("vector", "ARRAY(DOUBLE)", "DOUBLE[]", "[1e0, 2e0]", "[-0.5e0, 4e0]", "[3e0]"),
    nested("lists", "ARRAY(ARRAY(INT))", "INT[][]", "[[1, 2], [3]]", "[[1], NULL]", "[[2, NULL]]"),
    nested("map", "MAP(STRING, INT)", "MAP(TEXT, INT)", "MAP {'l': 1, 'a': 2}", "MAP {'lo': 3}"),
]

DOMAINS = {domain.name: domain for domain in TYPES + ROLES}
GROUPS = {
    name: [DOMAINS[member] for member in members.split()]
    for name, members in {
        "integer": "tinyint int bigint ubigint",
        "number": "int bigint ubigint double decimal wide",
        "moment": "date timestamp",
        "list": "ints words",
        "any": "boolean int bigint double decimal text binary date time timestamp",
    }.items()
} | {name: [domain] for name, domain in DOMAINS.items()}
