//! The names that Databend, MySQL and DuckDB have for what DataFusion can already do.

/// The same function under another name.
pub(super) const RENAMES: &[(&str, &str)] = &[
    ("ceiling", "ceil"),
    ("gen_random_uuid", "uuid"),
    ("is_nan", "isnan"),
    ("lcase", "lower"),
    ("len", "character_length"),
    ("mid", "substr"),
    ("rand", "random"),
    ("regexp_matches", "regexp_like"),
    ("split", "string_to_array"),
    ("string_split", "string_to_array"),
    ("strlen", "octet_length"),
    ("truncate", "trunc"),
    ("tuple", "struct"),
    ("typeof", "arrow_typeof"),
    ("ucase", "upper"),
];

/// Names, the number of arguments, and what a call means. Each argument appears once, so that
/// nested calls cannot multiply.
pub(super) const TEMPLATES: &[(&[&str], usize, &str)] = &[
    (&["if", "iff"], 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    (&["is_not_null"], 1, "$1 IS NOT NULL"),
    (&["isnull", "is_null"], 1, "$1 IS NULL"),
    (&["mod"], 2, "$1 % $2"),
    (&["space"], 1, "repeat(' ', $1)"),
    (&["to_boolean"], 1, "CAST($1 AS BOOLEAN)"),
    (&["to_float64"], 1, "CAST($1 AS DOUBLE)"),
    (&["to_int32"], 1, "CAST($1 AS INT)"),
    (&["to_int64"], 1, "CAST($1 AS BIGINT)"),
    (
        &["tidb_parse_tso"],
        1,
        "to_timestamp_millis(nullif(greatest(CAST($1 AS BIGINT), 0), 0) >> 18)",
    ),
    (&["to_string", "to_varchar"], 1, "CAST($1 AS STRING)"),
    (&["to_uint64"], 1, "CAST($1 AS BIGINT UNSIGNED)"),
    (&["plus"], 2, "$1 + $2"),
    (&["multiply"], 2, "$1 * $2"),
    (&["modulo"], 2, "$1 % $2"),
    (&["intdiv"], 2, "$1 DIV $2"),
    (&["map_size"], 1, "cardinality($1)"),
    // Every value may be NULL to a query, whatever its type.
    (&["to_nullable"], 1, "($1)"),
    (&["to_binary"], 1, "CAST($1 AS BINARY)"),
    (&["to_float32"], 1, "CAST($1 AS FLOAT)"),
    (&["to_int8"], 1, "CAST($1 AS TINYINT)"),
    (&["to_int16"], 1, "CAST($1 AS SMALLINT)"),
    (&["to_uint8"], 1, "CAST($1 AS TINYINT UNSIGNED)"),
    (&["to_uint16"], 1, "CAST($1 AS SMALLINT UNSIGNED)"),
    (&["to_uint32"], 1, "CAST($1 AS INT UNSIGNED)"),
];
