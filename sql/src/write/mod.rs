//! The steps that every writing statement shares.
//!
//! 1. A statement opens its input as [`InputRows`].
//! 2. [`ColumnMatcher`] finds the table column that each input column fills.
//! 3. [`RowBuilder`] turns input batches into rows of the table.
//! 4. [`store()`] hands those to storage. A [`Replacement`] does so for a REPLACE from files.

mod auto_increment;
mod change_order;
mod changes;
mod columns;
mod defaults;
mod files;
mod input_rows;
pub(crate) mod literals;
mod matcher;
mod positions;
mod replacement;
mod row_builder;
mod store;
mod untyped;

pub(crate) use auto_increment::AutoIncrement;
pub(crate) use changes::{is_change_marker, ready_for_changes, targets_by_name};
pub(crate) use columns::{ColumnIndex, column_position, find_column};
pub(crate) use defaults::DefaultValue;
pub(crate) use files::{file_read, file_schema};
pub(crate) use input_rows::InputRows;
pub(crate) use matcher::{ColumnMatcher, Targets};
pub(crate) use positions::{check_positions, check_query_positions};
pub(crate) use replacement::{Replacement, Scope};
pub(crate) use row_builder::RowBuilder;
pub(crate) use store::{RunMode, feed, store, store_literals, writable};
pub(crate) use untyped::{
    mark_untyped, reading_schema, refuse_typed_values, settle_types, table_schema,
};
