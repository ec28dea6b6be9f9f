//! The columns of tables and views.

use arrow::array::RecordBatch;
use upfuse_storage::{ColumnDefinition, ColumnType, Limit, Scope, TableName};
use upfuse_syntax::Privileges;

use super::{CHARSET, COLLATION, comment, is_client, qualified};
use crate::context::Context;
use crate::error::Result;
use crate::system::listing::yes_or_no;
use crate::system::objects::{Column, Object, all_columns};
use crate::system::{DdlFormatter, Describer, Listing};

pub(super) fn columns(
    context: &Context,
    describer: &dyn Describer,
    objects: &[Object],
) -> Result<RecordBatch> {
    let (columns, formatter) = (
        all_columns(context, describer, objects)?,
        DdlFormatter(context),
    );
    let of_text =
        |name| move |it: &Column| (it.definition.column_type == ColumnType::String).then_some(name);
    qualified(context, Listing::of(&columns), |column| &column.table)
        .text("column_name", |it| &it.definition.name)
        .count("ordinal_position", |it| it.position)
        .optional_text("column_default", |it| {
            formatter.listed_default(&it.definition)
        })
        .text("is_nullable", |it| yes_or_no(it.definition.nullable))
        .text("data_type", |it| {
            let mut name = formatter.listed_type(&it.definition);
            let is_end = |next| next == '(' || next == ' ' && is_client(context);
            name.truncate(name.find(is_end).unwrap_or(name.len()));
            match is_client(context) {
                true => name.to_lowercase(),
                false => name,
            }
        })
        .optional_count("character_maximum_length", |it| {
            Some(lengths(context, &it.definition)?.0)
        })
        .optional_count("character_octet_length", |it| {
            Some(lengths(context, &it.definition)?.1)
        })
        .optional_count("numeric_precision", |it| {
            Some(digits(context, &it.definition)?.0.into())
        })
        .optional_count("numeric_scale", |it| {
            Some(digits(context, &it.definition)?.1?.into())
        })
        .optional_count("datetime_precision", |it| second_digits(&it.definition))
        .optional_text("character_set_name", of_text(CHARSET))
        .optional_text("collation_name", of_text(COLLATION))
        .text("column_type", |it| formatter.listed_type(&it.definition))
        .text("column_key", |it| if it.is_key { "PRI" } else { "" })
        .text("extra", |it| extra(context, &it.definition))
        .text("privileges", |it| privileges(context, &it.table))
        .optional_text("column_comment", |it| {
            comment(context, it.definition.comment.as_ref())
        })
        .text("generation_expression", |_| "")
        .nulls("srs_id:count")
        .finish()
}

/// The most characters and bytes in a value. A client is told those of `longtext` and `longblob`.
fn lengths(context: &Context, column: &ColumnDefinition) -> Option<(u64, u64)> {
    let is_long = matches!(column.column_type, ColumnType::String | ColumnType::Binary);
    let (most, bytes_each) = match column.limit {
        Some(Limit::Chars(most) | Limit::FixedChars(most)) => (most, 4),
        Some(Limit::Bytes(most) | Limit::FixedBytes(most)) => (most, 1),
        None if is_long && is_client(context) => (u32::MAX, 1),
        _ => return None,
    };
    Some((most.into(), u64::from(most) * bytes_each))
}

/// The precision and the scale. A client is also told those of integers and floats.
fn digits(context: &Context, column: &ColumnDefinition) -> Option<(u8, Option<u8>)> {
    use ColumnType::*;
    Some(match (&column.column_type, column.limit) {
        (&Decimal { precision, scale }, _) => (precision, Some(scale)),
        _ if !is_client(context) => return None,
        (_, Some(Limit::Bits(bits))) => (bits, None),
        (_, Some(Limit::Medium)) => (7, Some(0)),
        (Boolean | Int8 | UInt8, _) => (3, Some(0)),
        (Int16 | UInt16, _) => (5, Some(0)),
        (Int32 | UInt32, _) => (10, Some(0)),
        (Int64, _) => (19, Some(0)),
        (UInt64, _) => (20, Some(0)),
        (Float32, _) => (12, None),
        (Float64, _) => (22, None),
        _ => return None,
    })
}

fn second_digits(column: &ColumnDefinition) -> Option<u64> {
    match (&column.column_type, column.limit) {
        (_, Some(Limit::SecondDigits(digits))) => Some(digits.into()),
        (ColumnType::Timestamp | ColumnType::Time, _) => Some(6),
        _ => None,
    }
}

/// How a column gets values that no statement gives it.
pub(crate) fn extra(context: &Context, column: &ColumnDefinition) -> String {
    let is_computed = column.default_sql.is_some() && column.default_value.is_none();
    let mut words = Vec::new();
    words.extend(column.auto_increment.then(|| "auto_increment".to_owned()));
    words.extend((is_computed && is_client(context)).then(|| "DEFAULT_GENERATED".to_owned()));
    let now = DdlFormatter(context).on_update(column);
    words.extend(now.map(|now| format!("on update {now}")));
    words.join(" ")
}

/// What the user may do with the columns of a table.
pub(crate) fn privileges(context: &Context, table: &TableName) -> String {
    let held = context.settings.rights.within(&Scope::Table(table.clone()));
    let of_columns = Privileges::SELECT | Privileges::INSERT | Privileges::UPDATE;
    let names: Vec<_> = Privileges(held.0 & of_columns.0).names().collect();
    names.join(",").to_lowercase()
}
