//! Striking equal rows that both left and arrived, and pairing the rest by their keys.
//!
//! A first pass hashes the rows, and so decides which to give. A large change is then read again.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Float64Type, SchemaRef};
use roaring::RoaringBitmap;

use super::ledger::Piece;
use super::tally::{Row, Tally};
use super::{Action, ChangeBatch, Changes};
use crate::format::schema::Column;
use crate::scan::RowHasher;
use crate::util::{compacted, lock};
use crate::{Cancel, ColumnType, Result};

/// A change of up to this many rows, if they fit, is decoded once and kept.
const FEW_ROWS: u64 = 65_536;

/// The net change between two states of a table. Clones share it, and it can be read many times.
#[derive(Clone)]
pub struct NetChanges {
    changes: Changes,
    /// Those of deleted rows come first.
    parts: Arc<[Part]>,
}

enum Part {
    /// With the rows that are half of an update.
    Stored(Piece, RoaringBitmap),
    Decoded(ChangeBatch),
}

/// The rows of one part of [`NetChanges`].
pub type ChangeBatches = Box<dyn Iterator<Item = Result<ChangeBatch>> + Send>;

/// By piece, the rows that are no change, and those that are half of an update.
struct Verdict {
    struck: Vec<RoaringBitmap>,
    updates: Vec<RoaringBitmap>,
}

impl Changes {
    /// Reads the rows, as far as is needed to tell which of them changed. Beyond the memory limit it
    /// spills.
    pub fn net(&self, cancel: &Cancel) -> Result<NetChanges> {
        let (store, pieces) = (self.reader(Action::Insert).files().store(), &self.0.pieces);
        let bytes = |it: &Piece| it.block.memory_bytes * it.rows.len() / u64::from(it.block.rows);
        let is_small = self.max_rows() <= FEW_ROWS
            && pieces.iter().map(bytes).sum::<u64>() <= store.memory_limit / 32;
        let decode = |piece: &Piece| {
            cancel.check()?;
            let batches = self.read_piece(piece)?;
            let compact = |(rows, columns): (usize, Vec<ArrayRef>)| {
                Ok((rows, columns.iter().map(compacted).collect::<Result<_>>()?))
            };
            batches.map(|batch| compact(batch?)).collect()
        };
        let parts = match is_small {
            true => {
                let decoded: Vec<Vec<_>> = store.pool.map(pieces, decode)?;
                let again = |piece: usize| Ok(decoded[piece].iter().cloned().map(Ok));
                let verdict = self.judge(again, cancel)?;
                self.joined(decoded, &verdict)?
            }
            false => {
                let verdict = self.judge(|piece| self.read_piece(&pieces[piece]), cancel)?;
                let judged = pieces.iter().zip(verdict.struck).zip(verdict.updates);
                let parts = judged.filter_map(|((piece, struck), updates)| {
                    let mut piece = piece.clone();
                    piece.rows -= struck;
                    (!piece.rows.is_empty()).then_some(Part::Stored(piece, updates))
                });
                parts.collect()
            }
        };
        Ok(NetChanges {
            changes: self.clone(),
            parts: parts.into(),
        })
    }

    fn read_piece(
        &self,
        piece: &Piece,
    ) -> Result<impl Iterator<Item = Result<(usize, Vec<ArrayRef>)>> + use<>> {
        let all = Vec::from_iter(0..self.0.columns.len());
        self.reader(piece.action).read(piece, &all)
    }

    fn judge<B: Iterator<Item = Result<(usize, Vec<ArrayRef>)>>>(
        &self,
        batches_of: impl Fn(usize) -> Result<B> + Sync,
        cancel: &Cancel,
    ) -> Result<Verdict> {
        let (pieces, key) = (&self.0.pieces, &self.0.key);
        let none = || vec![RoaringBitmap::new(); pieces.len()];
        let (mut struck, mut updates) = (none(), none());
        let is_comparable = self.reader(Action::Delete).is_exact();
        if pieces.iter().all(|it| it.action == pieces[0].action) {
            return Ok(Verdict { struck, updates });
        }
        let files = self.reader(Action::Insert).files();
        let key_columns: Vec<_> = key.iter().map(|&at| as_key(&self.0.columns[at])).collect();
        let hasher = RowHasher::new(files, &self.0.columns)?;
        let key_hasher = RowHasher::new(files, &key_columns)?;
        let tally = || Mutex::new(Tally::new(files.store(), self.max_rows()));
        let (by_value, by_key) = (tally(), tally());
        let count = |piece: usize| {
            let mut numbers = pieces[piece].rows.iter();
            for batch in batches_of(piece)? {
                cancel.check()?;
                let (length, columns) = batch?;
                let rows = numbers.by_ref().take(length);
                let rows: Vec<_> = rows.map(|number| Row { piece, number }).collect();
                if is_comparable {
                    let hashes = match columns.is_empty() {
                        true => vec![0; length],
                        false => hasher.hashes(&columns)?,
                    };
                    lock(&by_value).add(hashes.into_iter().zip(rows.iter().copied()))?;
                }
                if !key.is_empty() {
                    let keys = key.iter().map(|&at| key_values(&columns[at]));
                    let keys = keys.collect::<Result<Vec<_>>>()?;
                    let entries = key_hasher.hashes(&keys)?.into_iter().zip(rows).enumerate();
                    // A key with a NULL matches no other.
                    let whole = entries.filter(|(at, _)| keys.iter().all(|it| it.is_valid(*at)));
                    lock(&by_key).add(whole.map(|(_, entry)| entry))?;
                }
            }
            Ok(())
        };
        let largest = pieces.iter().map(|it| it.block.memory_bytes).max();
        let at_once = files.store().memory_limit / 8 / largest.unwrap_or(0).max(1);
        for wave in Vec::from_iter(0..pieces.len()).chunks(at_once.max(1) as usize) {
            files.store().pool.map(wave, |piece| count(*piece))?;
        }

        let action_of = |row: Row| Some(pieces[row.piece].action);
        lock(&by_value).visit(cancel, action_of, |row, action, counts| {
            // The other action's count is of the rows that still lack a partner of this one.
            let partners = &mut counts[1 - action as usize];
            if *partners > 0 {
                *partners -= 1;
                struck[row.piece].insert(row.number);
            }
        })?;
        let if_left = |row: Row| action_of(row).filter(|_| !struck[row.piece].contains(row.number));
        lock(&by_key).visit(cancel, if_left, |row, _, counts| {
            if !counts.contains(&0) {
                updates[row.piece].insert(row.number);
            }
        })?;
        Ok(Verdict { struck, updates })
    }

    /// One batch for each action that has rows.
    fn joined(
        &self,
        decoded: Vec<Vec<(usize, Vec<ArrayRef>)>>,
        verdict: &Verdict,
    ) -> Result<Vec<Part>> {
        let (schema, mut parts) = (&self.0.schema, Vec::new());
        for action in [Action::Delete, Action::Insert] {
            let (mut batches, mut is_kept, mut is_update) = (Vec::new(), Vec::new(), Vec::new());
            let pieces = self.0.pieces.iter().enumerate();
            for (at, piece) in pieces.filter(|it| it.1.action == action) {
                for (rows, columns) in &decoded[at] {
                    batches.push(batch_of(schema, *rows, columns.clone())?);
                }
                for row in &piece.rows {
                    let is_struck = verdict.struck[at].contains(row);
                    is_kept.push(!is_struck);
                    is_update.extend((!is_struck).then(|| verdict.updates[at].contains(row)));
                }
            }
            if !is_update.is_empty() {
                let all = concat_batches(schema, &batches)?;
                parts.push(Part::Decoded(ChangeBatch {
                    action,
                    rows: filter_record_batch(&all, &is_kept.into())?,
                    is_update: is_update.into(),
                }));
            }
        }
        Ok(parts)
    }
}

impl NetChanges {
    /// The columns of the rows, all nullable.
    pub fn schema(&self) -> SchemaRef {
        self.changes.schema()
    }

    /// The exact number of rows that left, or that arrived.
    pub fn rows(&self, action: Action) -> u64 {
        let rows = self.parts.iter().map(|part| match part {
            Part::Stored(piece, _) => (piece.action, piece.rows.len()),
            Part::Decoded(batch) => (batch.action, batch.rows.num_rows() as u64),
        });
        rows.filter(|it| it.0 == action).map(|it| it.1).sum()
    }

    /// How many parts there are to [read](Self::read), on any threads.
    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// The rows of one part, with the columns at these positions of the [schema](Self::schema).
    pub fn read(&self, part: usize, columns: &[usize]) -> Result<ChangeBatches> {
        let schema = Arc::new(self.schema().project(columns)?);
        let (piece, updates) = match &self.parts[part] {
            Part::Stored(piece, updates) => (piece, updates.clone()),
            Part::Decoded(batch) => {
                let (rows, batch) = (batch.rows.project(columns)?, batch.clone());
                return Ok(Box::new([Ok(ChangeBatch { rows, ..batch })].into_iter()));
            }
        };
        let (action, mut numbers) = (piece.action, piece.rows.clone().into_iter());
        let batches = self.changes.reader(action).read(piece, columns)?;
        Ok(Box::new(batches.map(move |batch| {
            let (rows, columns) = batch?;
            let flags = numbers.by_ref().take(rows).map(|row| updates.contains(row));
            Ok(ChangeBatch {
                action,
                is_update: BooleanArray::from(flags.collect::<Vec<_>>()),
                rows: batch_of(&schema, rows, columns)?,
            })
        })))
    }

    /// All rows: first those that left, and then those that arrived.
    pub fn batches(&self) -> ChangeBatches {
        let (net, all) = (
            self.clone(),
            Vec::from_iter(0..self.changes.0.columns.len()),
        );
        Box::new((0..self.parts()).flat_map(move |part| {
            (net.read(part, &all)).unwrap_or_else(|error| Box::new([Err(error)].into_iter()))
        }))
    }
}

impl std::fmt::Debug for NetChanges {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [left, arrived] = [Action::Delete, Action::Insert].map(|action| self.rows(action));
        write!(f, "NetChanges({left} deleted, {arrived} inserted)")
    }
}

fn batch_of(schema: &SchemaRef, rows: usize, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options);
    Ok(batch?)
}

/// The column of [`key_values`].
fn as_key(column: &Column) -> Column {
    let mut column = column.clone();
    if column.column_type == ColumnType::Float32 {
        column.column_type = ColumnType::Float64;
    }
    column
}

/// As keys, floats have one zero and one NaN.
fn key_values(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_floating() {
        return Ok(values.clone());
    }
    let wide = cast(values, &DataType::Float64)?;
    let plain = |value: f64| {
        if value.is_nan() {
            f64::NAN
        } else {
            value + 0.0
        }
    };
    let wide = wide.as_primitive::<Float64Type>();
    Ok(Arc::new(wide.unary::<_, Float64Type>(plain)))
}
