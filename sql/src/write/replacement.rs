//! A REPLACE whose rows come straight from files, and so may leave values out or be changes.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt8Array};
use upfuse_formats::input::Input;
use upfuse_storage::replace::{Change, Completion, PartialChange, WriteRequest};
use upfuse_storage::{
    DuplicateKeys, Gap, MissingValues, PreparedWrite, TableDefinition, TableName, WriteReport,
};

use super::changes::ChangeReader;
use super::input_rows::InputRows;
use super::row_builder::RowBuilder;
use super::store::{RunMode, with_file_lines};
use crate::context::Context;
use crate::error::Result;

type Changes<'a> = &'a mut dyn Iterator<Item = upfuse_storage::Result<Change>>;

pub(crate) struct Replacement<'a> {
    pub context: &'a Context<'a>,
    pub name: &'a TableName,
    pub definition: &'a TableDefinition,
    pub targets: &'a [Option<usize>],
    pub builder: &'a RowBuilder,
    pub scope: Scope,
}

/// How much of the files the write takes as they are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// The columns that a statement chooses, which leaves the others out on purpose.
    Chosen,
    /// Whichever columns the files have.
    Columns,
    /// Those, and the operation and order of each row if the files are changes.
    Changes,
}

/// The table's columns that have gaps, each with the place of those in the input's batches. One
/// that the input lacks has no place.
type Gaps = Vec<(usize, Option<usize>)>;

impl Replacement<'_> {
    pub(crate) fn store(
        &self,
        request: WriteRequest,
        rows: InputRows,
        run: RunMode,
    ) -> Result<WriteReport> {
        let transaction = &self.context.transaction;
        self.feed(request, rows, |request, changes| match run {
            RunMode::Apply => transaction.write(self.name, request, changes),
            RunMode::Explain => transaction.explain_write(self.name, request, changes),
        })
    }

    pub(crate) fn prepare(&self, request: WriteRequest, rows: InputRows) -> Result<PreparedWrite> {
        self.feed(request, rows, |request, changes| {
            (self.context.transaction).prepare_write(self.name, request, changes)
        })
    }

    fn feed<T>(
        &self,
        request: WriteRequest,
        rows: InputRows,
        storage: impl FnOnce(&WriteRequest, Changes<'_>) -> upfuse_storage::Result<T>,
    ) -> Result<T> {
        let mut request = self.builder.auto_increment.attach_to(request);
        let (files, missing) = (rows.files.as_deref(), request.settings.missing_values);
        let reader = match files.filter(|_| self.scope == Scope::Changes) {
            Some(files) => ChangeReader::new(self.context, self.name, self.definition, files)?,
            None => None,
        };
        let ages = reader.as_ref().and_then(ChangeReader::ages);
        let gaps = self.gaps(&rows, missing, ages);
        let has_order = reader.as_ref().is_some_and(ChangeReader::needs_order);
        let has_unchanged = files.and_then(Input::changes);
        let has_unchanged = has_unchanged.is_some_and(|changes| changes.has_unchanged);
        request.depends_on_rows =
            !gaps.is_empty() && missing != MissingValues::Reset || has_unchanged || ages.is_some();
        if reader.is_some() {
            request.settings.duplicate_keys = DuplicateKeys::Last;
        }

        let reader = RefCell::new(reader);
        let partial = |batch: upfuse_storage::Result<RecordBatch>| {
            let (batch, deletes, order) = match &mut *reader.borrow_mut() {
                Some(reader) => reader.read(batch?)?,
                None => (batch?, None, None),
            };
            let mut change = self.builder.apply(&batch)?;
            change.delete_when = deletes.or(change.delete_when);
            Ok((batch, change, order))
        };
        let batches = rows.batches.map(partial);
        let result = if request.depends_on_rows || has_order {
            let completion = Completion {
                columns: gaps.iter().map(|(column, _)| *column).collect(),
                ages,
            };
            let mut changes = batches.map(|read: upfuse_storage::Result<_>| {
                let (batch, change, order) = read?;
                let gaps = gaps.iter().map(|(_, place)| gaps_in(&batch, *place));
                Ok(PartialChange {
                    change,
                    gaps: gaps.collect(),
                    order,
                })
            });
            let transaction = &self.context.transaction;
            let completed = transaction.complete(self.name, &request, &completion, &mut changes);
            completed.and_then(|rows| {
                let written = storage(&request, &mut rows.changes());
                written.map_err(|error| rows.with_input_positions(error))
            })
        } else {
            storage(&request, &mut batches.map(|read| Ok(read?.1)))
        };
        let reader = reader.into_inner();
        let in_files = |row| reader.as_ref().map_or(row, |reader| reader.input_row(row));
        result.map_err(|error| match files {
            Some(files) => with_file_lines(error, files, in_files).into(),
            None => error.into(),
        })
    }

    fn gaps(&self, rows: &InputRows, missing: MissingValues, ages: Option<usize>) -> Gaps {
        let counts_lacking = self.scope != Scope::Chosen || missing == MissingValues::Keep;
        let gaps = |column: usize| match self.targets.iter().position(|&it| it == Some(column)) {
            Some(source) => Some((column, Some(rows.gaps_of(source)?))),
            None => (counts_lacking && Some(column) != ages).then_some((column, None)),
        };
        (0..self.definition.columns.len())
            .filter_map(gaps)
            .collect()
    }
}

fn gaps_in(batch: &RecordBatch, place: Option<usize>) -> ArrayRef {
    match place {
        Some(place) => batch.column(place).clone(),
        None => Arc::new(UInt8Array::from_value(Gap::Missing as u8, batch.num_rows())),
    }
}
