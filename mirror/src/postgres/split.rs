//! Cuts a table into key ranges at the quantiles of a sample. Only the server compares keys.

use std::sync::Arc;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Server;
use super::layout::{Column, Layout};
use crate::source::{KeyRange, Result, SourceTable, invalid};

/// Keys often lie in order, and then a page tells no more than one of its rows.
const PAGES_PER_RANGE: usize = 64;
const MAX_PAGES: usize = 8192;
const KEYS_PER_RANGE: usize = 256;
const MAX_KEYS: usize = 65_536;

/// The leading columns of the key that one schema's operators compare.
struct Order {
    columns: Vec<String>,
    schema: String,
}

pub(super) fn split(
    server: &Arc<Server>,
    table: &SourceTable,
    ranges: usize,
) -> Result<Vec<KeyRange>> {
    let layout = Layout::of(table)?;
    let order = Order::of(&layout);
    if ranges <= 1 || order.columns.is_empty() || layout.parts.is_empty() {
        return Ok(vec![KeyRange::default()]);
    }
    let (rows, columns) = (rows_of(server, table, &layout), order.columns.join(", "));
    let pages = ranges.saturating_mul(PAGES_PER_RANGE).min(MAX_PAGES);
    let keys = ranges.saturating_mul(KEYS_PER_RANGE).min(MAX_KEYS);
    let parts: Vec<_> = layout.parts.keys().map(u32::to_string).collect();
    let parts = parts.join(",");
    let ascending = |column| format!("{column} USING OPERATOR({}.<)", order.schema);
    let ascending: Vec<_> = order.columns.iter().map(ascending).collect();
    let ascending = ascending.join(", ");
    let mut connection = server.connect()?;
    let sample = connection.query(&format!(
        "SELECT {columns} FROM (
             SELECT {columns} FROM {rows} TABLESAMPLE SYSTEM ((
                 SELECT least(100, 100.0 * {pages} * current_setting('block_size')::int
                     / greatest(1, sum(pg_relation_size(id))))
                 FROM unnest('{{{parts}}}'::oid[]) id))
             ORDER BY random() LIMIT {keys}
         ) sample ORDER BY {ascending}"
    ));
    // The table has changed, which its snapshot will show, or its key has no such operator.
    if connection.failed_with(&["3F000", "42P01", "42703", "42883", "42809", "42725"]) {
        return Ok(vec![KeyRange::default()]);
    }
    let sample = sample?;
    let ranges = ranges.min(sample.len());
    let boundary =
        |index: usize| serde_json::json!(sample[index * sample.len() / ranges].0).to_string();
    let mut boundaries: Vec<_> = (1..ranges).map(boundary).map(Some).collect();
    boundaries.dedup();
    let starts = [None].into_iter().chain(boundaries.clone());
    let ends = boundaries.into_iter().chain([None]);
    let range = |(start, end)| KeyRange { start, end };
    Ok(starts.zip(ends).map(range).collect())
}

/// What to select from. Tables that inherit from this one are mirrored apart.
pub(super) fn rows_of(server: &Server, table: &SourceTable, layout: &Layout) -> String {
    let only = if layout.is_partitioned { "" } else { "ONLY " };
    format!("{only}{}", server.path(&table.name))
}

/// Holds for the rows of a range. PostgreSQL answers a row comparison from the key's index.
pub(super) fn condition(layout: &Layout, range: &KeyRange) -> Result<String> {
    let Order { columns, schema } = Order::of(layout);
    let mut condition = "true".to_owned();
    for (operator, boundary) in [(">=", &range.start), ("<", &range.end)] {
        let Some(boundary) = boundary else { continue };
        let values = serde_json::from_str::<Vec<String>>(boundary).ok();
        let values = values.filter(|values| values.len() == columns.len());
        let values = values.ok_or_else(|| invalid("a key range does not fit its table"))?;
        let values: Vec<_> = values.iter().map(|value| escape_literal(value)).collect();
        let (columns, values) = (columns.join(", "), values.join(", "));
        condition += &format!(" AND ({columns}) OPERATOR({schema}.{operator}) ({values})");
    }
    Ok(condition)
}

impl Order {
    fn of(layout: &Layout) -> Self {
        let key: Vec<_> = layout
            .key
            .iter()
            .filter_map(|&n| layout.column(n))
            .collect();
        let schema = key.first().and_then(|first| first.extension.as_deref());
        // A literal's type cannot be told from a composite, an array of one, or an enum's domain.
        let is_plain = |column: &Column| {
            column.shape.is_empty() && (column.labels.is_none() || column.type_id == column.base_id)
        };
        let leading = (key.iter()).take_while(|c| c.extension.as_deref() == schema && is_plain(c));
        Self {
            columns: leading.map(|c| escape_identifier(&c.name)).collect(),
            schema: escape_identifier(schema.unwrap_or("pg_catalog")),
        }
    }
}
