//! The primary key, which is a table's only index and its only constraint.

use arrow::array::RecordBatch;

use super::{catalog, qualified};
use crate::context::Context;
use crate::error::Result;
use crate::system::objects::Object;
use crate::system::{Describer, Listing};

const NAME: &str = "PRIMARY";

/// One column of a key.
struct Part<'a> {
    object: &'a Object,
    position: u64,
    column: &'a str,
    /// How many values the key has up to this column, which is known only for the last.
    distinct: Option<u64>,
}

fn parts(objects: &[Object]) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    for (object, table) in objects
        .iter()
        .filter_map(|it| Some((it, it.table.as_ref()?)))
    {
        let key = &table.definition.primary_key;
        parts.extend((1..).zip(key).map(|(position, column)| Part {
            object,
            position,
            column,
            distinct: (position == key.len() as u64).then_some(table.info.rows),
        }));
    }
    parts
}

fn named<'a, 'b>(context: &Context, parts: &'a [Part<'b>]) -> Listing<'a, Part<'b>> {
    Listing::of(parts)
        .text("constraint_catalog", |_| catalog(context))
        .text("constraint_schema", |part| &part.object.name.database)
        .text("constraint_name", |_| NAME)
}

pub(super) fn key_columns(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let parts = parts(objects);
    qualified(context, named(context, &parts), |part| &part.object.name)
        .text("column_name", |part| part.column)
        .count("ordinal_position", |part| part.position)
        .nulls("position_in_unique_constraint:count, referenced_table_schema")
        .nulls("referenced_table_name, referenced_column_name")
        .finish()
}

pub(super) fn constraints(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let mut keys = parts(objects);
    keys.retain(|part| part.position == 1);
    named(context, &keys)
        .text("table_schema", |key| &key.object.name.database)
        .text("table_name", |key| &key.object.name.table)
        .text("constraint_type", |_| "PRIMARY KEY")
        .text("enforced", |_| "YES")
        .finish()
}

pub(super) fn statistics(
    context: &Context,
    _: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let parts = parts(objects);
    qualified(context, Listing::of(&parts), |part| &part.object.name)
        .count("non_unique", |_| 0)
        .text("index_schema", |part| &part.object.name.database)
        .text("index_name", |_| NAME)
        .count("seq_in_index", |part| part.position)
        .text("column_name", |part| part.column)
        .text("collation", |_| "A")
        .optional_count("cardinality", |part| part.distinct)
        .nulls("sub_part:count, packed")
        .text("nullable", |_| "")
        .text("index_type", |_| "BTREE")
        .text("comment", |_| "")
        .text("index_comment", |_| "")
        .text("is_visible", |_| "YES")
        .nulls("expression")
        .finish()
}
