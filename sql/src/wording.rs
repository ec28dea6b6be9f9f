//! Rewords DataFusion's and Arrow's messages as one sentence in SQL's terms. Their errors have no
//! fields, so this is the one place that reads an error's text.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use upfuse_storage::error::Detail;

const TYPES: &[(&str, &str)] = &[
    ("Int8", "TINYINT"),
    ("Int16", "SMALLINT"),
    ("Int32", "INT"),
    ("Int64", "BIGINT"),
    ("UInt8", "TINYINT UNSIGNED"),
    ("UInt16", "SMALLINT UNSIGNED"),
    ("UInt32", "INT UNSIGNED"),
    ("UInt64", "BIGINT UNSIGNED"),
    ("Float32", "FLOAT"),
    ("Float64", "DOUBLE"),
    ("Decimal128", "DECIMAL"),
    ("Decimal256", "DECIMAL"),
    ("Utf8", "STRING"),
    ("Utf8View", "STRING"),
    ("BinaryView", "BINARY"),
    ("Date32", "DATE"),
    ("Null", "NULL"),
    ("Time64", "TIME"),
    ("Timestamp", "TIMESTAMP"),
];

const MISPLACED_AGGREGATE: &str =
    "an aggregate function cannot stand here; compute it in a subquery";

/// The starts of messages that speak of DataFusion's own workings.
const SENTENCES: &[(&str, &str)] = &[
    (
        "Unnest should be rewritten",
        "unnest can stand only in FROM or in the select list",
    ),
    (
        "Unexpected empty work table",
        "a recursive query can read itself only once, and only in its FROM",
    ),
];

const DETAILS: &[(&str, Detail)] = &[
    ("Invalid function ", Detail::Function),
    ("Ambiguous reference", Detail::AmbiguousColumn),
    ("division by zero", Detail::DivisionByZero),
    ("overflow", Detail::Overflow),
];

/// The phrase that comes first decides, because what follows it may quote the user.
pub(super) fn detail_of(message: &str) -> Option<Detail> {
    let found = DETAILS
        .iter()
        .filter_map(|(words, detail)| Some((message.find(words)?, *detail)));
    found
        .min_by_key(|(position, _)| *position)
        .map(|(_, detail)| detail)
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

pub(super) fn plain(message: &str) -> String {
    // A struct or a variant with a payload, as Rust prints them.
    static DUMP: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"\b[A-Z][a-z]\w*( \{ \w+: |\((?:[A-Z][a-z]+|\[|"|\d+\)))|\x1f|\bNative\("#)
    });
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"'[^']*'|\b[A-Z]\w+"));
    static UNIT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\([µnm]?s(, "[^"]*")?\)"#));
    static UNGROUPED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"column "([^"]*)" must appear in the GROUP BY"#));
    if let Some(found) = UNGROUPED.captures(message) {
        return match found[1].rsplit('.').next().unwrap_or_default() {
            internal if internal.contains('\u{1f}') => MISPLACED_AGGREGATE.to_owned(),
            column => {
                format!("column {column} must be in GROUP BY, or inside an aggregate function")
            }
        };
    }
    if let Some((_, ours)) = SENTENCES
        .iter()
        .find(|(theirs, _)| message.starts_with(theirs))
    {
        return (*ours).to_owned();
    }
    let joined = message.replace("\nDid you", " Did you");
    let line = joined.lines().next().unwrap_or_default();
    let mut sentence = match DUMP.find(line) {
        None => line,
        Some(dump) => line[..dump.start()]
            .rsplit_once([':', '.'])
            .map_or("", |(before, _)| before),
    };
    if sentence.trim().is_empty() {
        sentence = "this form of SQL is not supported; write it another way";
    }
    let sentence = UNIT.replace_all(sentence, "");
    let renamed = WORD.replace_all(&sentence, |word: &Captures| {
        let ours = TYPES.iter().find(|(theirs, _)| *theirs == &word[0]);
        ours.map_or(&word[0], |(_, ours)| ours).to_owned()
    });
    renamed.into_owned()
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn a_message_loses_its_dump_and_names_types_as_sql_does() {
        let dump = r#"Unsupported join: Asof { left: Column(Column { name: "a" }) }"#;
        assert_eq!(plain(dump), "Unsupported join");
        assert_eq!(
            plain("Cannot read 'Int64' as Decimal128(2, 1) or Utf8\nCandidates: ..."),
            "Cannot read 'Int64' as DECIMAL(2, 1) or STRING"
        );
    }
}
