//! Writes definitions so that the session that asked for them reads them back the same.

use upfuse_storage::ColumnType;

use crate::sql::context::Context;
use crate::sql::parse::mysql::Quoting;
use crate::sql::parse::{quote_name, quote_string, spell_type};

#[derive(Clone, Copy)]
pub(crate) struct Spelling<'a>(pub &'a Context<'a>);

impl Spelling<'_> {
    fn mysql(self) -> Option<Quoting> {
        Some(self.0.settings.client.as_ref()?.quoting)
    }

    pub(super) fn name(self, name: &str) -> String {
        self.mysql()
            .map_or_else(|| quote_name(name), |mysql| mysql.name(name))
    }

    pub(super) fn string(self, text: &str) -> String {
        self.mysql()
            .map_or_else(|| quote_string(text), |mysql| mysql.string(text))
    }

    /// Stored SQL, such as a view.
    pub(super) fn sql(self, stored: &str) -> String {
        self.mysql()
            .map_or_else(|| stored.to_owned(), |mysql| mysql.sql(stored))
    }

    /// MySQL puts a default in parentheses unless it is one word or literal.
    pub(super) fn default(self, stored: &str) -> String {
        let is_word = |part: char| part.is_alphanumeric() || "-._".contains(part);
        let is_enclosed = [('\'', '\''), ('(', ')')]
            .iter()
            .any(|&(open, close)| stored.starts_with(open) && stored.ends_with(close));
        match self.mysql() {
            Some(mysql) if !is_enclosed && !stored.chars().all(is_word) => {
                format!("({})", mysql.sql(stored))
            }
            _ => self.sql(stored),
        }
    }

    /// A client sees MySQL's name for a type, where there is one.
    pub(crate) fn column_type(self, column_type: &ColumnType) -> String {
        match column_type {
            _ if self.mysql().is_none() => spell_type(column_type),
            ColumnType::String => "longtext".to_owned(),
            ColumnType::Binary => "longblob".to_owned(),
            ColumnType::Timestamp => "datetime(6)".to_owned(),
            ColumnType::Time => "time(6)".to_owned(),
            ColumnType::Json => "json".to_owned(),
            ColumnType::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            nested if nested.to_arrow().is_nested() => self.sql(&spell_type(nested)),
            plain => spell_type(plain).to_lowercase(),
        }
    }
}
