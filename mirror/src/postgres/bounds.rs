//! The bounds of partitions, by which the mirror finds a partition's rows among its table's.

use serde::{Deserialize, Serialize};

/// Which rows of its parent a partition takes. Values are as the server prints them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Bound {
    Range {
        columns: Vec<i16>,
        from: Vec<End>,
        to: Vec<End>,
    },
    List {
        column: i16,
        values: Vec<Option<String>>,
    },
    Default,
    /// By hash, or by something that the mirror lacks or cannot compare as the server does.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum End {
    Lowest,
    Value(String),
    Highest,
}

/// One item of a list in parentheses.
enum Item {
    Word(String),
    Quoted(String),
}

impl Bound {
    /// Reads what `pg_get_expr` prints. `columns` are those of the parent's partition key, if the
    /// mirror can compare them.
    pub fn parse(text: &str, columns: Option<Vec<i16>>) -> Self {
        match (text, columns) {
            ("DEFAULT", _) => Self::Default,
            (_, Some(columns)) => Self::parse_values(text, columns).unwrap_or(Self::Unknown),
            (_, None) => Self::Unknown,
        }
    }

    fn parse_values(text: &str, columns: Vec<i16>) -> Option<Self> {
        if let Some(list) = text.strip_prefix("FOR VALUES IN ") {
            let value = |item| match item {
                Item::Word(word) if word == "NULL" => None,
                Item::Word(text) | Item::Quoted(text) => Some(text),
            };
            let values = items(list)?.0.into_iter().map(value).collect();
            let column = *columns.first()?;
            return Some(Self::List { column, values });
        }
        let (from, rest) = items(text.strip_prefix("FOR VALUES FROM ")?)?;
        let (to, _) = items(rest.strip_prefix(" TO ")?)?;
        let end = |item| match item {
            Item::Word(word) if word == "MINVALUE" => End::Lowest,
            Item::Word(word) if word == "MAXVALUE" => End::Highest,
            Item::Word(text) | Item::Quoted(text) => End::Value(text),
        };
        let [from, to] = [from, to].map(|items| Vec::from_iter(items.into_iter().map(end)));
        (from.len() == columns.len() && to.len() == columns.len()).then_some(Self::Range {
            columns,
            from,
            to,
        })
    }
}

/// The items of the list that `text` starts with, and what follows it.
fn items(text: &str) -> Option<(Vec<Item>, &str)> {
    let (mut items, mut rest) = (Vec::new(), text.strip_prefix('(')?);
    loop {
        let mut pieces = Vec::new();
        while let Some(inside) = rest.strip_prefix('\'') {
            let piece;
            (piece, rest) = inside.split_once('\'')?;
            pieces.push(piece);
        }
        items.push(match pieces.is_empty() {
            true => {
                let word;
                (word, rest) = rest.split_at(rest.find([',', ')'])?);
                Item::Word(word.into())
            }
            false => Item::Quoted(pieces.join("'")),
        });
        match rest.strip_prefix(", ") {
            Some(more) => rest = more,
            None => return Some((items, rest.strip_prefix(')')?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_values_are_never_taken_for_keywords_or_punctuation() {
        let list = Bound::parse(
            "FOR VALUES IN (NULL, 'NULL', '', 'a''), ''b', 7)",
            Some(vec![2]),
        );
        let values = [None, Some("NULL"), Some(""), Some("a'), 'b"), Some("7")];
        let values = values.map(|value| value.map(String::from)).to_vec();
        assert_eq!(list, Bound::List { column: 2, values });

        let text = "FOR VALUES FROM ('-1', MINVALUE) TO ('MAXVALUE', MAXVALUE)";
        let expected = Bound::Range {
            columns: vec![1, 2],
            from: vec![End::Value("-1".into()), End::Lowest],
            to: vec![End::Value("MAXVALUE".into()), End::Highest],
        };
        assert_eq!(Bound::parse(text, Some(vec![1, 2])), expected);
        for length in 0..text.len() {
            assert_eq!(
                Bound::parse(&text[..length], Some(vec![1, 2])),
                Bound::Unknown
            );
        }
    }
}
