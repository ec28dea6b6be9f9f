//! Writes names and strings as SQL.

use sqlparser::keywords::{
    ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_IDENTIFIER,
};

/// A string as an SQL literal.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// A name as SQL, in double quotes.
pub fn quote_always(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A name as SQL, in quotes only if it needs them.
pub fn quote_name(name: &str) -> String {
    const ALSO_RESERVED: &[&str] = &[
        "CASE",
        "CHECK",
        "CONSTRAINT",
        "CURRENT_DATE",
        "CURRENT_TIME",
        "CURRENT_TIMESTAMP",
        "DEFAULT",
        "FALSE",
        "NOT",
        "NULL",
        "PRIMARY",
        "TABLE",
        "TRUE",
        "UNSIGNED",
    ];
    let upper = name.to_ascii_uppercase();
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name
            .chars()
            .all(|part| part.is_ascii_alphanumeric() || part == '_');
    let is_reserved = ALSO_RESERVED.contains(&upper.as_str())
        || ALL_KEYWORDS
            .binary_search(&upper.as_str())
            .is_ok_and(|index| {
                let keyword = &ALL_KEYWORDS_INDEX[index];
                RESERVED_FOR_COLUMN_ALIAS.contains(keyword)
                    || RESERVED_FOR_IDENTIFIER.contains(keyword)
            });
    if is_plain && !is_reserved {
        name.to_owned()
    } else {
        quote_always(name)
    }
}
