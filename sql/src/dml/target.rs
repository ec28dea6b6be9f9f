//! The table that a statement changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use datafusion::sql::sqlparser::ast::With;
use upfuse_storage::replace::{Change, WriteMode, WriteRequest};
use upfuse_storage::transaction::{Redo, TableState};
use upfuse_storage::{ErrorKind, TableDefinition, WriteReport};
use upfuse_syntax::{Action, Assigned, Mutation, MutationKind};

use super::scope::{ColumnRefs, Scope};
use super::{on_update, small};
use crate::batches::table_schema;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, failure};
use crate::scan::{HIDDEN_COLUMNS, StoredTable};
use crate::write::{AutoIncrement, ColumnIndex, RunMode, find_column, writable};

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
    /// Set if the statement runs once more, on some rows.
    pub redo: Option<&'a Redo<'a>>,
    /// Set if the statement only updates the columns at these positions, and reads no others for
    /// that. Storage adds the others if it needs them.
    only_updated: Option<Vec<usize>>,
    statement: &'static str,
    is_merge: bool,
    run: RunMode,
}

impl<'a> Target<'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        mutation: &'a Mutation,
        run: RunMode,
        redo: Option<&'a Redo<'a>>,
    ) -> Result<Self> {
        let definition = writable(context, &context.resolve(&mutation.table))?;
        let state = match redo {
            Some(redo) => redo.rows.clone(),
            None if run == RunMode::Explain => context.table(&mutation.table)?,
            None => (context.transaction).tracking(context.table(&mutation.table)?),
        };
        // A conflict because rows have moved is harmless only where the statement runs again.
        let runs_alone = context.commits_next && run == RunMode::Apply && redo.is_none();
        let only_updated = updated_columns(&definition, mutation)
            .filter(|positions| runs_alone && state.can_update_columns(positions));
        Ok(Self {
            only_updated,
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
            is_merge: matches!(mutation.kind, MutationKind::Merge(_)),
            run,
            redo,
        })
    }

    /// Whether the rows that the statement writes have the column at `position`.
    pub(super) fn writes(&self, position: usize) -> bool {
        (self.only_updated.as_ref()).is_none_or(|positions| positions.contains(&position))
    }

    /// The version column, if the statement is an upsert that has to obey it.
    pub(super) fn obeyed_version(&self) -> Option<usize> {
        let name = self.definition.version_column.as_ref();
        find_column(&self.definition, name.filter(|_| self.is_merge)?)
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

    /// Makes a statement that is being redone in part run again as a whole, unless `is_right`.
    pub(super) fn redo_only_if(&self, is_right: bool) -> Result<()> {
        match self.redo.is_some() && !is_right {
            true => Err(failure(ErrorKind::Conflict, "the statement must run again")),
            false => Ok(()),
        }
    }

    pub(super) fn request(&self, mode: WriteMode) -> WriteRequest {
        self.auto_increment
            .attach_to(self.context.write_request(self.statement, mode))
    }

    /// A small write that commits next leaves its work, its errors and its counts to the commit.
    pub(super) fn write(
        &self,
        request: &WriteRequest,
        changes: impl Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        let (context, mut changes) = (self.context, changes.fuse());
        if self.run == RunMode::Explain || self.redo.is_some() {
            return self.write_now(request, changes);
        }
        let (mut first, is_all) = small::gather(&mut changes)?;
        if !is_all || first.len() != 1 {
            return self.write_now(request, first.into_iter().map(Ok).chain(changes));
        }
        let (name, mut change) = (self.state.name(), first.remove(0));
        if let Some(positions) = &self.only_updated {
            change = self.state.with_other_columns(positions, change)?;
        }
        context.insert_id.set(self.auto_increment.insert_id());
        Ok((context.transaction).write_in_group(name, request, change, context.commits_next)?)
    }

    pub(super) fn write_now(
        &self,
        request: &WriteRequest,
        changes: impl Iterator<Item = Result<Change>>,
    ) -> Result<WriteReport> {
        let mut changes = changes.map(|change| Ok(change?));
        let (transaction, name) = (&self.context.transaction, self.state.name());
        if self.run == RunMode::Explain {
            return Ok(transaction.explain_write(name, request, &mut changes)?);
        }
        if let Some(redo) = self.redo {
            return Ok(redo.write(request, &[], &mut changes)?);
        }
        let report = match &self.only_updated {
            Some(positions) => {
                transaction.update_columns(name, request, positions, &mut changes)?
            }
            None => transaction.write(name, request, &mut changes)?,
        };
        self.context.insert_id.set(self.auto_increment.insert_id());
        Ok(report)
    }
}

/// The ascending positions of the columns that a statement sets, if it does nothing else.
fn updated_columns(definition: &TableDefinition, mutation: &Mutation) -> Option<Vec<usize>> {
    let actions: Vec<_> = match &mutation.kind {
        MutationKind::Filtered(filtered) => vec![&filtered.action],
        MutationKind::Merge(merge) => merge.clauses.iter().map(|it| &it.action).collect(),
    };
    let mut positions = BTreeSet::new();
    for action in actions {
        let Action::Update(Assigned::Listed(pairs) | Assigned::InOrder(pairs)) = action else {
            return None;
        };
        let index = ColumnIndex::new(definition, pairs.len());
        for (column, _) in pairs {
            positions.insert(index.position(column).ok()?);
        }
    }
    positions.extend(on_update::stamped(definition));
    Some(positions.into_iter().collect())
}
