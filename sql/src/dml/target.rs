//! The table that a statement changes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::ast::With;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::transaction::TableState;
use upfuse_storage::{TableDefinition, WriteReport};
use upfuse_syntax::{Action, Mutation, MutationKind};

use super::scope::{ColumnRefs, Scope};
use crate::batches::table_schema;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::Result;
use crate::scan::{HIDDEN_COLUMNS, StoredTable};
use crate::write::{AutoIncrement, RunMode, find_column, writable};

/// The column of row addresses. No column of a table can have this name.
pub(super) const ADDRESS: &str = "address\u{1f}";

pub(super) struct Target<'a> {
    pub context: &'a Context<'a>,
    pub state: TableState,
    pub definition: TableDefinition,
    pub qualifier: &'a str,
    pub with: Option<&'a With>,
    pub converter: Converter,
    pub auto_increment: AutoIncrement,
    statement: &'static str,
    run: RunMode,
}

impl<'a> Target<'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        mutation: &'a Mutation,
        run: RunMode,
    ) -> Result<Self> {
        let definition = writable(context, &context.resolve(&mutation.table))?;
        let state = context.table(&mutation.table)?;
        Ok(Self {
            context,
            definition,
            converter: Converter::of(context),
            auto_increment: AutoIncrement::new(context, state.clone()),
            state,
            qualifier: &mutation.qualifier,
            with: mutation.with.as_ref(),
            statement: match &mutation.kind {
                MutationKind::Merge(_) => "MERGE",
                MutationKind::Filtered(filtered) => match filtered.action {
                    Action::Delete => "DELETE",
                    _ => "UPDATE",
                },
            },
            run,
        })
    }

    /// The positions of the columns that `refs` includes.
    pub(super) fn positions(&self, refs: &ColumnRefs) -> Vec<usize> {
        let columns = self.definition.columns.iter().enumerate();
        columns
            .filter(|(_, column)| refs.includes(self.qualifier, &column.name.to_lowercase()))
            .map(|(position, _)| position)
            .collect()
    }

    /// The address, then the columns at `positions`.
    pub(super) fn scope(&self, positions: &[usize]) -> Scope {
        let schema = table_schema(&self.state);
        let address = Field::new(ADDRESS, DataType::UInt64, true);
        let columns = positions.iter().map(|&position| schema.field(position));
        let columns = std::iter::once(&address).chain(columns);
        let zone = &self.context.settings.zone;
        Scope::new(columns.map(|field| (self.qualifier, field)), zone)
    }

    /// The table, with its addresses and hidden columns. With `keys`, only the rows that equal one
    /// of them are read.
    pub(super) fn provider(&self, keys: Option<RecordBatch>) -> Arc<StoredTable> {
        let mut table = StoredTable::new(self.state.clone(), &self.context.settings.zone)
            .with_hidden("_row_id", ADDRESS);
        for hidden in HIDDEN_COLUMNS {
            if find_column(&self.definition, hidden).is_none() {
                table = table.with_hidden(hidden, hidden);
            }
        }
        table.keys = keys;
        Arc::new(table)
    }

    /// Makes the statement run again if another writer changes the table's rows first.
    pub(super) fn note_read(&self) {
        self.context.transaction.note_read(&self.state);
    }

    pub(super) fn request(&self, mode: WriteMode) -> WriteRequest {
        self.auto_increment
            .attach_to(self.context.write_request(self.statement, mode))
    }

    pub(super) fn write(
        &self,
        request: &WriteRequest,
        changes: impl Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        let mut changes = changes.map(|change| Ok(change?));
        let (transaction, name) = (&self.context.transaction, self.state.name());
        if self.run == RunMode::Explain {
            return Ok(transaction.explain_write(name, request, &mut changes)?);
        }
        let report = transaction.write(name, request, &mut changes)?;
        self.context.insert_id.set(self.auto_increment.insert_id());
        Ok(report)
    }
}
