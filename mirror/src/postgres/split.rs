//! Cuts a table into ranges at the quantiles of a sample. Only the server compares keys.
//!
//! Rows that lie in the order of their keys are cut by key, which gives the mirror's blocks narrow
//! bounds. Others are cut by `ctid`, because each key range would read most of their pages.

use std::collections::HashMap;
use std::sync::Arc;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::Server;
use super::connection::Row;
use super::layout::{Column, Layout};
use crate::source::{KeyRange, Result, SourceTable, invalid};

/// Keys often lie in order, and then a page tells no more than one of its rows.
const PAGES_PER_RANGE: usize = 64;
const MAX_PAGES: usize = 8192;
const KEYS_PER_RANGE: usize = 256;
const MAX_KEYS: usize = 65_536;
/// Rows are out of order if more than one in this many is far from the others of its page.
const STRAY_SHARE: usize = 10;

/// The leading columns of the key that one schema's operators compare.
pub(super) struct Order {
    pub columns: Vec<String>,
    schema: String,
}

pub(super) fn split(
    server: &Arc<Server>,
    table: &SourceTable,
    ranges: usize,
) -> Result<Vec<KeyRange>> {
    let layout = Layout::of(table)?;
    if ranges <= 1 || layout.parts.is_empty() {
        return Ok(vec![KeyRange::default()]);
    }
    let (rows, order) = (rows_of(server, table, &layout), Order::of(&layout));
    let pages = ranges.saturating_mul(PAGES_PER_RANGE).min(MAX_PAGES);
    let keys = ranges.saturating_mul(KEYS_PER_RANGE).min(MAX_KEYS);
    let parts: Vec<_> = layout.parts.keys().map(u32::to_string).collect();
    let parts = parts.join(",");
    let ascending = |column| format!("{column} USING OPERATOR({}.<)", order.schema);
    let ascending = order.columns.iter().map(ascending).chain(["1".into()]);
    let ascending = ascending.collect::<Vec<_>>().join(", ");
    let columns: String = order.columns.iter().map(|it| format!(", {it}")).collect();
    let sample_of = |place: &str| {
        format!(
            "SELECT * FROM (
                 SELECT {place}{columns} FROM {rows} TABLESAMPLE SYSTEM ((
                     SELECT least(100, 100.0 * {pages} * current_setting('block_size')::int
                         / greatest(1, sum(pg_relation_size(id))))
                     FROM unnest('{{{parts}}}'::oid[]) id))
                 ORDER BY random() LIMIT {keys}
             ) sample ORDER BY {ascending}"
        )
    };
    let mut connection = server.connect()?;
    let mut sample = connection.query(&sample_of("ctid, tableoid"));
    // A role that may read only some columns may not read these.
    if connection.failed_with(&["42501"]) {
        sample = connection.query(&sample_of("NULL AS ctid, NULL AS tableoid"));
    }
    // The table has changed, which its snapshot will show, or its key has no such operator, or
    // holds text that its copy will refuse.
    if connection.failed_with(&["3F000", "42P01", "42703", "42883", "42809", "42725", "22"]) {
        return Ok(vec![KeyRange::default()]);
    }
    let sample = sample?;
    let mut places: Vec<_> = sample.iter().filter_map(place_of).collect();
    Ok(
        match order.columns.is_empty() || is_scattered(&places, ranges) {
            true => {
                places.sort_by_key(|place| (place.page, place.item));
                cut(&places, ranges, |it| format!("({},{})", it.page, it.item))
            }
            false => cut(&sample, ranges, |row| {
                serde_json::json!(row.0.get(2..)).to_string()
            }),
        },
    )
}

/// Where a row lies.
struct Place {
    part: u32,
    page: u32,
    item: u16,
}

fn place_of(row: &Row) -> Option<Place> {
    let ((page, item), part) = (parse_ctid(row.optional(0)?)?, row.get(1).ok()?);
    Some(Place { part, page, item })
}

fn parse_ctid(text: &str) -> Option<(u32, u16)> {
    let (page, item) = text.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
    Some((page.parse().ok()?, item.parse().ok()?))
}

/// Whether reading `places` in their order keeps coming back to pages that it left long before.
fn is_scattered(places: &[Place], ranges: usize) -> bool {
    let (mut last_seen, mut returns, mut late) = (HashMap::new(), 0, 0);
    for (rank, place) in places.iter().enumerate() {
        if let Some(last) = last_seen.insert((place.part, place.page), rank) {
            returns += 1;
            late += usize::from(rank - last > (places.len() / ranges / 2).max(1));
        }
    }
    late * STRAY_SHARE > returns
}

fn cut<T>(sorted: &[T], ranges: usize, text: impl Fn(&T) -> String) -> Vec<KeyRange> {
    let ranges = ranges.min(sorted.len());
    let boundary = |index: usize| Some(text(&sorted[index * sorted.len() / ranges]));
    let mut boundaries: Vec<_> = (1..ranges).map(boundary).collect();
    boundaries.dedup();
    let starts = [None].into_iter().chain(boundaries.clone());
    let ends = boundaries.into_iter().chain([None]);
    let range = |(start, end)| KeyRange { start, end };
    starts.zip(ends).map(range).collect()
}

/// What to select from. Tables that inherit from this one are mirrored apart.
pub(super) fn rows_of(server: &Server, table: &SourceTable, layout: &Layout) -> String {
    let only = if layout.is_partitioned { "" } else { "ONLY " };
    format!("{only}{}", server.path(&table.name))
}

/// Holds for the rows of a range.
pub(super) fn condition(layout: &Layout, range: &KeyRange) -> Result<String> {
    let order = Order::of(layout);
    let mut condition = "true".to_owned();
    for (operator, boundary) in [(">=", &range.start), ("<", &range.end)] {
        let Some(boundary) = boundary else { continue };
        if let Some((page, item)) = parse_ctid(boundary) {
            condition += &format!(" AND ctid {operator} '({page},{item})'");
            continue;
        }
        let values = serde_json::from_str::<Vec<String>>(boundary).ok();
        let values = values.filter(|values| values.len() == order.columns.len());
        let values = values.ok_or_else(|| invalid("a key range does not fit its table"))?;
        let values: Vec<_> = values.iter().map(|value| escape_literal(value)).collect();
        condition += &format!(" AND {}", order.compare(operator, &values));
    }
    Ok(condition)
}

impl Order {
    /// Compares the columns with a literal for each. PostgreSQL answers that from the key's index.
    pub fn compare(&self, operator: &str, values: &[String]) -> String {
        let (columns, values) = (self.columns.join(", "), values.join(", "));
        format!(
            "({columns}) OPERATOR({}.{operator}) ({values})",
            self.schema
        )
    }

    pub fn of(layout: &Layout) -> Self {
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
