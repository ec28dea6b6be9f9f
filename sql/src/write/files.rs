//! Files that a write reads directly, without planning a query.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, SetExpr, TableFactor};
use upfuse_formats::input::{FILE_NAME_COLUMN, Input};
use upfuse_storage::ColumnType;
use upfuse_syntax::FileRead;

use crate::batches::as_json;

/// `SELECT * FROM 'file'` or `SELECT a, b FROM 'file'`, with nothing else.
pub(crate) fn file_read(query: &Query) -> Option<FileRead> {
    let mut body = query.body.as_ref();
    while let SetExpr::Query(inner) = body {
        body = &inner.body;
    }
    let select = body.as_select()?;
    let TableFactor::Table { name, .. } = &select.from.first()?.relation else {
        return None;
    };
    let file = name
        .0
        .first()?
        .as_ident()
        .filter(|file| name.0.len() == 1 && file.quote_style == Some('\''))?;
    let column = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(Expr::Identifier(column))
            if !column.value.starts_with('@')
                && !column.value.eq_ignore_ascii_case(FILE_NAME_COLUMN) =>
        {
            Some(column.value.clone())
        }
        _ => None,
    };
    let (list, columns) = match &select.projection[..] {
        [SelectItem::Wildcard(_)] => ("*".to_owned(), None),
        items => {
            let columns = items.iter().map(column).collect::<Option<_>>()?;
            (
                items
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(", "),
                Some(columns),
            )
        }
    };
    // Any further clause would show in the text, whichever clauses the parser knows.
    let is_plain =
        query.to_string().trim_matches(['(', ')']) == format!("SELECT {list} FROM {file}");
    (is_plain && Input::is_file_name(&file.value)).then(|| FileRead {
        pattern: file.value.clone(),
        columns,
        options: Vec::new(),
    })
}

/// The schema by which a text file is read as these columns.
pub(crate) fn file_schema<'a>(columns: impl Iterator<Item = (&'a str, &'a ColumnType)>) -> Schema {
    let field = |(name, column_type): (&str, &ColumnType)| {
        let field = Field::new(name, column_type.to_arrow(), true);
        Arc::new(if *column_type == ColumnType::Json {
            as_json(field)
        } else {
            field
        })
    };
    Schema::new(columns.map(field).collect::<Vec<_>>())
}
