//! Reading rows of an earlier snapshot in the columns of a later one.

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::cast;

use super::ledger::Piece;
use crate::Result;
use crate::format::schema::{Column, ColumnId, Constant, Schema};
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
    /// Each column to give, and the stored one that it is made of.
    columns: Vec<(Column, Option<Column>)>,
}

impl Reader {
    pub fn plain(files: TableFiles, columns: &[Column]) -> Self {
        let columns = columns.iter().map(|it| (it.clone(), Some(it.clone())));
        let columns = columns.collect();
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
        let origin = |column: &Column| -> ColumnId { column.origin.unwrap_or(column.id) };
        let ancestor = |column: &Column| old.columns.iter().find(|it| origin(it) == origin(column));
        let later = later.filter(|later| later.replaced_in == old.replaced_in);
        // Format 1 recorded no origins.
        let has_origins =
            later.is_some_and(|it| it.columns.iter().any(|it| ancestor(it).is_some()));
        let source = |column: &Column| match has_origins {
            true => ancestor(column).cloned(),
            false => old.find(&column.name).cloned(),
        };
        let columns = columns.iter().map(|it| (it.clone(), source(it))).collect();
        Self { files, columns }
    }

    pub fn files(&self) -> &TableFiles {
        &self.files
    }

    /// Whether a row that it gives can be told from all that differed in the stored columns.
    pub fn is_exact(&self) -> bool {
        self.columns.iter().all(|(column, source)| {
            (source.as_ref()).is_some_and(|it| it.column_type.widens_to(&column.column_type))
        })
    }

    /// The number of rows and the columns at `positions`, a batch at a time.
    pub fn read(
        &self,
        piece: &Piece,
        positions: &[usize],
    ) -> Result<impl Iterator<Item = Result<(usize, Vec<ArrayRef>)>> + Send + use<>> {
        let columns: Vec<_> = (positions.iter().map(|&at| self.columns[at].clone())).collect();
        let stored: Vec<_> = columns.iter().filter_map(|it| it.1.clone()).collect();
        let chosen = || row_bits(&piece.block, &piece.rows);
        let batches = read_listed_rows(&self.files, &piece.block, &stored, &piece.rows, chosen)?;
        Ok(batches.map(move |batch| {
            let (rows, stored) = batch?;
            let mut stored = stored.into_iter();
            let arrays = columns.iter().map(|(column, source)| {
                match source.as_ref().and_then(|_| stored.next()) {
                    Some(values) => Ok(converted(values, column)),
                    None => Constant::repeat(column.default_value.as_ref(), column, rows),
                }
            });
            Ok((rows, arrays.collect::<Result<_>>()?))
        }))
    }
}

/// A row that was deleted before an ALTER need not fit the new type. Such a value becomes NULL.
fn converted(values: ArrayRef, column: &Column) -> ArrayRef {
    let wanted = column.column_type.to_arrow();
    if *values.data_type() == wanted {
        return values;
    }
    cast(&values, &wanted).unwrap_or_else(|_| new_null_array(&wanted, values.len()))
}
