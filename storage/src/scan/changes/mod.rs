//! The rows that left a table and arrived in it between two of its states.
//!
//! The [`ledger`] picks the stored rows to read from metadata, [`columns`] reads them in the later
//! state's columns, and [`net`] strikes those that only moved.

mod columns;
mod conversion;
mod ledger;
mod net;
mod tally;

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};

pub use self::net::{ChangeBatches, NetChanges};

use self::columns::{Reader, reads_as};
use self::ledger::Piece;
use super::BlockRows;
use crate::format::schema::Column;
use crate::format::snapshot::Snapshot;
use crate::store::{Pin, TableFiles};
use crate::{ColumnDefinition, Error, Result};

/// What happened to a row. An update is one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Action {
    /// It left the table.
    Delete,
    /// It arrived in the table.
    Insert,
}

impl Action {
    /// `DELETE` or `INSERT`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delete => "DELETE",
            Self::Insert => "INSERT",
        }
    }
}

/// Some changed rows.
#[derive(Clone, Debug)]
pub struct ChangeBatch {
    /// What happened to all of them.
    pub action: Action,
    /// Their values.
    pub rows: RecordBatch,
    /// For each, whether its key is also among the rows of the other action.
    pub is_update: BooleanArray,
}

/// The change between two states of a table, of which no row has been read yet. While it or its
/// [net change](Self::net) lives, VACUUM in this process leaves its files.
#[derive(Clone)]
pub struct Changes(Arc<Plan>);

struct Plan {
    columns: Vec<Column>,
    schema: SchemaRef,
    /// The positions of the key among the columns; empty if rows are not to be paired.
    key: Vec<usize>,
    /// By action.
    pieces: Vec<Piece>,
    readers: [Reader; 2],
    _pins: Vec<Arc<Pin>>,
}

/// One of the two states.
pub(crate) struct Endpoint<'a> {
    pub files: TableFiles,
    pub snapshot: &'a Arc<Snapshot>,
    pub commit: u64,
    pub pin: Option<Arc<Pin>>,
}

impl Changes {
    /// Without a `start`, all rows of `end` have arrived. Without `positions`, all columns are read
    /// and rows are paired by their key.
    pub(crate) fn between(
        start: Option<Endpoint<'_>>,
        end: Endpoint<'_>,
        positions: Option<&[usize]>,
    ) -> Result<Self> {
        let later = &end.snapshot.schema;
        let (mut columns, key) = match positions {
            Some(positions) => {
                let chosen = positions.iter().map(|&at| later.columns.get(at).cloned());
                let chosen = chosen.collect::<Option<Vec<_>>>();
                let missing = || Error::invalid("the table has no column at that position");
                (chosen.ok_or_else(missing)?, Vec::new())
            }
            None => (later.columns.clone(), key_positions(start.as_ref(), &end)?),
        };
        let is_same_table = |start: &Endpoint| start.snapshot.table == end.snapshot.table;
        let plain = |files: &TableFiles, columns: &[Column]| Reader::plain(files.clone(), columns);
        let (mut pieces, readers) = match &start {
            Some(start)
                if is_same_table(start) && reads_as(&start.snapshot.schema, later, &columns) =>
            {
                // Erasure drops a default that only earlier blocks read.
                for column in columns.iter_mut().filter(|it| it.backfill.is_none()) {
                    let old = start.snapshot.schema.column(column.id).ok();
                    column.backfill = old.and_then(|old| old.backfill.clone());
                }
                let pieces = match start.snapshot.rows_version == end.snapshot.rows_version {
                    true => Vec::new(),
                    false => ledger::pieces_between(
                        &start.files,
                        (start.snapshot, start.commit),
                        end.snapshot,
                        |schema| reads_as(schema, later, &columns),
                    )?,
                };
                (pieces, [(); 2].map(|()| plain(&start.files, &columns)))
            }
            Some(start) => {
                let mut pieces = start.all_rows(Action::Delete)?;
                pieces.extend(end.all_rows(Action::Insert)?);
                let (old, later) = (
                    &start.snapshot.schema,
                    is_same_table(start).then_some(&**later),
                );
                let deleted = Reader::converting(start.files.clone(), old, later, &columns);
                (pieces, [deleted, plain(&end.files, &columns)])
            }
            None => (
                end.all_rows(Action::Insert)?,
                [(); 2].map(|()| plain(&end.files, &columns)),
            ),
        };
        pieces.sort_by_key(|piece| piece.action);
        let fields = columns.iter().map(|it| it.field().with_nullable(true));
        Ok(Self(Arc::new(Plan {
            schema: Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>())),
            columns,
            key,
            pieces,
            readers,
            _pins: (start.and_then(|it| it.pin).into_iter().chain(end.pin)).collect(),
        })))
    }

    /// The columns of the rows, all nullable.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    /// The same columns, with their types in SQL.
    pub fn columns(&self) -> Vec<ColumnDefinition> {
        let columns = self.0.columns.iter().map(|column| ColumnDefinition {
            limit: column.limit,
            comment: column.comment.clone(),
            ..ColumnDefinition::new(&column.name, column.column_type.clone())
        });
        columns.collect()
    }

    /// The rows that [`Self::net`] has to compare, and so the most that it gives.
    pub fn max_rows(&self) -> u64 {
        self.0.pieces.iter().map(|piece| piece.rows.len()).sum()
    }

    fn reader(&self, action: Action) -> &Reader {
        &self.0.readers[action as usize]
    }
}

/// The key of `end`. A table that was written anew has forgotten its last conflict key, so that of
/// `start` stands in, if its columns are still there.
fn key_positions(start: Option<&Endpoint<'_>>, end: &Endpoint<'_>) -> Result<Vec<usize>> {
    let (schema, key) = (&end.snapshot.schema, end.snapshot.index_key());
    let Some(start) = start.filter(|_| key.is_empty()) else {
        return schema.positions(key);
    };
    let names = start.snapshot.schema.names(start.snapshot.index_key());
    schema.positions(&schema.key(&names, "key").unwrap_or_default())
}

impl Endpoint<'_> {
    fn all_rows(&self, action: Action) -> Result<Vec<Piece>> {
        let blocks = self.files.blocks(self.snapshot)?.into_iter();
        let live = blocks.map(|placed| BlockRows::live(&self.files, placed));
        live.map(|rows| Ok(Piece::of(rows?, action))).collect()
    }
}

impl std::fmt::Debug for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Changes(up to {} rows)", self.max_rows())
    }
}
