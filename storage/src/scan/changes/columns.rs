//! Reading rows of an earlier snapshot in the columns of a later one.

use arrow::array::ArrayRef;

use super::conversion::{converted, steps_between};
use super::ledger::Piece;
use crate::Result;
use crate::format::schema::{Column, ColumnId, Retype, Schema};
use crate::scan::difference::row_bits;
use crate::scan::rows::read_listed_rows;
use crate::store::TableFiles;

/// Whether blocks that were written under `schema` read as `columns` with no loss: each of those was
/// there, perhaps narrower, or has been added since without a rewrite.
pub(super) fn reads_as(schema: &Schema, later: &Schema, columns: &[Column]) -> bool {
    let is_kept = |column: &Column| match schema.column(column.id) {
        Ok(old) => old.column_type.widens_to(&column.column_type),
        Err(_) => column.id.0 > schema.last_column_id && column.origin.is_none(),
    };
    let is_shared = |column: &Column| schema.column(column.id).is_ok();
    schema.replaced_in == later.replaced_in
        && columns.iter().all(is_kept)
        && later.columns.iter().any(is_shared)
}

/// How the rows of one action are read.
#[derive(Clone)]
pub(super) struct Reader {
    files: TableFiles,
    columns: Vec<Source>,
}

/// How one column is made.
#[derive(Clone)]
struct Source {
    column: Column,
    /// What to read from blocks. One that they lack reads as its backfill.
    stored: Column,
    steps: Vec<Retype>,
}

impl Reader {
    pub fn plain(files: TableFiles, columns: &[Column]) -> Self {
        let source = |column: &Column| Source {
            column: column.clone(),
            stored: column.clone(),
            steps: Vec::new(),
        };
        let columns = columns.iter().map(source).collect();
        Self { files, columns }
    }

    /// For the rows of `old`, which an ALTER has since written again, or another table replaced.
    /// `later` is the schema of `columns`, if it is of the same table.
    pub fn converting(
        files: TableFiles,
        old: &Schema,
        later: Option<&Schema>,
        columns: &[Column],
    ) -> Self {
        let ancestor =
            |column: &Column| (old.columns.iter()).find(|it| it.first_id() == column.first_id());
        let later = later.filter(|later| later.replaced_in == old.replaced_in);
        // Format 1 recorded no origins.
        let descends = later.is_some_and(|it| it.columns.iter().any(|it| ancestor(it).is_some()));
        let source = |column: &Column| {
            let found = match descends {
                true => ancestor(column),
                false => old.find(&column.name),
            };
            let stored = found.cloned().unwrap_or_else(|| as_added(column, descends));
            Source {
                steps: steps_between(&stored, column, descends),
                column: column.clone(),
                stored,
            }
        };
        let columns = columns.iter().map(source).collect();
        Self { files, columns }
    }

    pub fn files(&self) -> &TableFiles {
        &self.files
    }

    /// Whether rows that it gives as equal were so in the stored columns.
    pub fn is_exact(&self) -> bool {
        self.columns.iter().all(|source| source.steps.is_empty())
    }

    /// The number of rows and the columns at `positions`, a batch at a time.
    pub fn read(
        &self,
        piece: &Piece,
        positions: &[usize],
    ) -> Result<impl Iterator<Item = Result<(usize, Vec<ArrayRef>)>> + Send + use<>> {
        let sources: Vec<_> = (positions.iter().map(|&at| self.columns[at].clone())).collect();
        let stored: Vec<_> = sources.iter().map(|it| it.stored.clone()).collect();
        let chosen = || row_bits(&piece.block, &piece.rows);
        let batches = read_listed_rows(&self.files, &piece.block, &stored, &piece.rows, chosen)?;
        let store = self.files.store().clone();
        Ok(batches.map(move |batch| {
            let (rows, stored) = batch?;
            let columns = sources.iter().zip(stored);
            let columns =
                columns.map(|(it, values)| converted(&store, values, &it.steps, &it.column));
            Ok((rows, columns.collect::<Result<_>>()?))
        }))
    }
}

/// `column` as it was when it was added, for rows that are older. Those of another table read NULL.
fn as_added(column: &Column, descends: bool) -> Column {
    let first = column.retypes().first().filter(|_| descends);
    let backfill = (column.origin.as_ref()).map_or(&column.backfill, |origin| &origin.backfill);
    Column {
        // No block has a column of this id.
        id: ColumnId(0),
        column_type: first.map_or(&column.column_type, |it| &it.from).clone(),
        backfill: backfill.clone().filter(|_| descends),
        origin: None,
        ..column.clone()
    }
}
