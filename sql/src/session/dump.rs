//! What `mysqldump` is sent, so that its dump loads back equal.
//!
//! It writes NULL for a number that starts with a letter, as NaN and inf do, and reads every table
//! to its end. No option changes that, so it is known by the way it spells its first SET.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::sql::sqlparser::ast::{GroupByExpr, SetExpr};
use futures::StreamExt;
use upfuse_storage::TableName;
use upfuse_syntax::Statement;

use super::state::State;
use crate::error::Result;
use crate::outcome::RowStream;
use crate::{resolve, scan};

pub(super) fn is_greeting(statement: &[u8]) -> bool {
    statement.starts_with(b"/*!40100 SET @@SQL_MODE=")
}

/// Its query of tablespaces selects a column that it does not group by, which only MySQL takes.
/// That table has no rows, so it has no groups either.
pub(super) fn ungroup_files(statement: &mut Statement) {
    if let Statement::Query(query) = statement
        && let SetExpr::Select(select) = &mut *query.body
        && let [from] = &select.from[..]
        && from.to_string() == "INFORMATION_SCHEMA.FILES"
    {
        select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
    }
}

/// Floats become text, which gets quotes. JSON becomes text too, and so keeps the order of its keys.
pub(super) fn exact(rows: RowStream) -> RowStream {
    let plain = |field: &FieldRef| {
        let data_type = match field.data_type() {
            float if float.is_floating() => DataType::Utf8View,
            other => other.clone(),
        };
        Field::new(field.name(), data_type, true)
    };
    let fields: Vec<_> = rows.schema().fields().iter().map(plain).collect();
    let schema = Arc::new(Schema::new(fields));
    let convert = {
        let schema = schema.clone();
        move |batch: RecordBatch| -> Result<RecordBatch> {
            let columns = batch.columns().iter().zip(schema.fields());
            let columns = columns.map(|(values, field)| cast(values, field.data_type()));
            let columns = columns.collect::<Result<_, _>>()?;
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        }
    };
    RowStream::new(schema, rows.map(move |batch| Ok(convert(batch?)?)))
}

impl State {
    /// Whether it is a query of a table that stores nothing, and has rows without end.
    pub(super) fn reads_random_table(&self, statement: &Statement) -> Result<bool> {
        let Statement::Query(query) = statement else {
            return Ok(false);
        };
        let catalog = match &self.transaction {
            Some(transaction) => transaction.clone(),
            None => self.database.storage.begin()?,
        };
        let is_random = |name: &TableName| {
            (catalog.table(name)).is_ok_and(|table| scan::is_random(&table.definition()))
        };
        let names = resolve::named_tables(query, &self.settings.database, &catalog);
        Ok(names.iter().any(is_random))
    }
}
