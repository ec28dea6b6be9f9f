//! Formats names, types and definitions in the session's dialect, so that it can parse them again.

use upfuse_storage::{ColumnDefinition, ColumnType, Limit};
use upfuse_syntax::mysql::Quoting;
use upfuse_syntax::{Cell, Security, Stored, quote_name, quote_string, type_to_sql};

use crate::context::Context;

#[derive(Clone, Copy)]
pub(crate) struct DdlFormatter<'a>(pub &'a Context<'a>);

impl DdlFormatter<'_> {
    fn mysql(self) -> Option<Quoting> {
        Some(self.0.settings.client.as_ref()?.quoting)
    }

    pub(crate) fn name(self, name: &str) -> String {
        self.mysql()
            .map_or_else(|| quote_name(name), |mysql| mysql.name(name))
    }

    pub(crate) fn string(self, text: &str) -> String {
        self.mysql()
            .map_or_else(|| quote_string(text), |mysql| mysql.string(text))
    }

    /// SQL that means the same in any dialect.
    pub(crate) fn sql(self, stored: &str) -> String {
        self.mysql()
            .map_or_else(|| stored.to_owned(), |mysql| mysql.sql(stored))
    }

    /// A view or a cluster expression, which names its dialect unless that is the session's.
    pub(crate) fn stored(self, stored: &str) -> String {
        self.sql(&self.listed(stored))
    }

    /// What comes before VIEW to give a view the same rights again. Root's own needs nothing.
    pub(crate) fn security(self, stored: &str) -> String {
        match Security::split(stored).0 {
            Some(Security::Definer(user)) => {
                let (user, host) = (self.name(&user), self.name("%"));
                format!("DEFINER={user}@{host} SQL SECURITY DEFINER ")
            }
            Some(Security::Invoker) => "SQL SECURITY INVOKER ".to_owned(),
            None => String::new(),
        }
    }

    /// The same as [`Self::stored`] with its quotes as stored, for a system table.
    pub(crate) fn listed(self, stored: &str) -> String {
        let stored = Stored::read(stored);
        stored.marker_for(self.0.settings.dialect()).to_owned() + stored.text
    }

    /// MySQL lists a string without its quotes.
    pub(crate) fn listed_default(self, column: &ColumnDefinition) -> Option<String> {
        let stored = column.default_sql.as_ref()?;
        let default = Stored::read(stored).expression();
        Some(match default.map(|default| default.expr.into()) {
            Ok(Cell::Text(text)) if self.mysql().is_some() => text,
            Ok(Cell::Boolean(value)) if self.mysql().is_some() => u8::from(value).to_string(),
            _ => self.listed(stored),
        })
    }

    /// MySQL puts a default in parentheses unless it is one word or literal.
    pub(crate) fn default(self, stored: &str) -> String {
        let stored = Stored::read(stored);
        let (marker, text) = (
            self.sql(stored.marker_for(self.0.settings.dialect())),
            self.sql(stored.text),
        );
        let is_word = |part: char| part.is_alphanumeric() || "-._".contains(part);
        let is_string = text.starts_with('\'') && text.ends_with('\'');
        let is_plain = marker.is_empty() && (is_string || text.chars().all(is_word));
        match text.strip_prefix('(').filter(|_| text.ends_with(')')) {
            Some(rest) => format!("({marker}{rest}"),
            None if is_plain || self.mysql().is_none() => format!("{marker}{text}"),
            None => format!("({marker}{text})"),
        }
    }

    /// The time that an update gives a column, if any.
    pub(crate) fn on_update(self, column: &ColumnDefinition) -> Option<String> {
        Some(match column.on_update? {
            0 if self.mysql().is_some() => "CURRENT_TIMESTAMP".to_owned(),
            digits => format!("CURRENT_TIMESTAMP({digits})"),
        })
    }

    /// A column's type in a listing, where tools know a boolean only by MySQL's name for it.
    pub(crate) fn listed_type(self, column: &ColumnDefinition) -> String {
        match (&column.column_type, column.limit) {
            (ColumnType::Boolean, None) if self.mysql().is_some() => "tinyint(1)".to_owned(),
            _ => self.column_type(column),
        }
    }

    /// A client sees MySQL's name for a type, where there is one.
    pub(crate) fn column_type(self, column: &ColumnDefinition) -> String {
        let column_type = &column.column_type;
        match (column_type, column.limit) {
            (ColumnType::Timestamp, Some(Limit::SecondDigits(digits)))
                if self.mysql().is_some() =>
            {
                format!("datetime({digits})")
            }
            (_, Some(limit)) if let Some(name) = limit.type_name(column_type) => match self.mysql()
            {
                Some(_) => name.to_lowercase(),
                None => name,
            },
            _ => self.unlimited_type(column_type),
        }
    }

    fn unlimited_type(self, column_type: &ColumnType) -> String {
        match column_type {
            _ if self.mysql().is_none() => type_to_sql(column_type),
            ColumnType::String => "longtext".to_owned(),
            ColumnType::Binary => "longblob".to_owned(),
            ColumnType::Timestamp => "datetime(6)".to_owned(),
            ColumnType::Time => "time(6)".to_owned(),
            ColumnType::Json => "json".to_owned(),
            ColumnType::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
            nested if nested.to_arrow().is_nested() => self.sql(&type_to_sql(nested)),
            plain => type_to_sql(plain).to_lowercase(),
        }
    }
}
