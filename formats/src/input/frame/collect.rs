//! Takes in the batches that a program hands over.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, MutableArrayData, RecordBatch, make_array};
use arrow::datatypes::{Schema, SchemaRef};
use rayon::prelude::*;
use upfuse_storage::error::Detail;
use upfuse_storage::{Database, Result, SpillFile, Spilled};

use crate::input::invalid;

/// Larger batches are cut into slices of this size, and smaller ones are read together.
pub(super) const PART_ROWS: usize = 64 * 1024;

/// Batches that a program hands over, collected so that they can be read like files.
///
/// Each run of batches with one schema counts as a file. So their columns unite by name, and may
/// differ.
pub struct Frames {
    name: String,
    storage: Database,
    frames: Vec<Frame>,
    rows: u64,
    /// Of the streamed batches that stay in memory.
    kept_bytes: u64,
    spill: Option<Arc<SpillFile>>,
}

/// A run of batches with one schema.
pub(in crate::input) struct Frame {
    /// Of the whole input.
    pub name: String,
    pub schema: SchemaRef,
    /// Its place in the whole input.
    pub first_row: u64,
    pub(super) slices: Vec<Slice>,
}

pub(super) enum Slice {
    Memory(RecordBatch),
    /// With the number of its rows.
    Spilled(Arc<SpillFile>, Spilled, usize),
}

impl Frames {
    /// Marks a BOOLEAN field that holds no data, but says which rows give no value for the field
    /// whose name is the mark's value.
    pub const GAPS_KEY: &str = "upfuse:gaps_of";

    /// Messages call the batches `name`. What does not fit in memory spills where `storage` does.
    pub fn new(name: &str, storage: &Database) -> Self {
        Self {
            name: name.to_owned(),
            storage: storage.clone(),
            frames: Vec::new(),
            rows: 0,
            kept_bytes: 0,
            spill: None,
        }
    }

    /// Checks a batch, and adds it. Only batches that are `streamed` are copied, since their source
    /// may fill the same buffers again. Beyond an eighth of the memory limit, they go to disk.
    pub fn push(&mut self, batch: &RecordBatch, streamed: bool) -> Result<()> {
        self.validate(batch)?;
        let bytes = |column: &ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0);
        if streamed {
            self.kept_bytes += batch.columns().iter().map(bytes).sum::<usize>() as u64;
        }
        let spills = streamed && self.kept_bytes > self.storage.memory_limit() / 8;
        let mut slices = Vec::new();
        for start in (0..batch.num_rows()).step_by(PART_ROWS) {
            let slice = batch.slice(start, PART_ROWS.min(batch.num_rows() - start));
            slices.push(match (streamed && batch.num_columns() > 0, spills) {
                (true, true) => self.spilled(&slice)?,
                (true, false) => Slice::Memory(with_columns(&slice, copied)?),
                (false, _) => Slice::Memory(slice),
            });
        }
        match self.frames.last_mut() {
            Some(last) if last.schema.fields() == batch.schema_ref().fields() => {
                last.slices.append(&mut slices);
            }
            _ => self.frames.push(Frame {
                name: self.name.clone(),
                schema: batch.schema(),
                first_row: self.rows,
                slices,
            }),
        }
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    /// Arrays of another library arrive unchecked, and a wrong offset would read any memory.
    fn validate(&self, batch: &RecordBatch) -> Result<()> {
        let check = |column: usize| {
            let checked = batch.column(column).to_data().validate_full();
            checked.map_err(|cause| {
                let (name, column) = (&self.name, batch.schema_ref().field(column).name());
                let cause = cause.to_string();
                invalid(format!(
                    "{name}: the column {column} is not valid Arrow data: {cause:.300}"
                ))
                .with_detail(Detail::BadValue)
            })
        };
        match batch.num_rows() < PART_ROWS {
            true => (0..batch.num_columns()).try_for_each(check),
            false => (0..batch.num_columns()).into_par_iter().try_for_each(check),
        }
    }

    fn spilled(&mut self, slice: &RecordBatch) -> Result<Slice> {
        let file = match &self.spill {
            Some(file) => file,
            None => self.spill.insert(Arc::new(self.storage.spill_file()?)),
        };
        let place = file.write(&with_columns(slice, trimmed)?)?;
        Ok(Slice::Spilled(file.clone(), place, slice.num_rows()))
    }

    /// Without any batch there is one frame, which has no columns.
    pub(in crate::input) fn into_frames(mut self) -> Vec<Frame> {
        if self.frames.is_empty() {
            self.frames.push(Frame {
                name: self.name,
                schema: Arc::new(Schema::empty()),
                first_row: 0,
                slices: Vec::new(),
            });
        }
        self.frames
    }
}

impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Slice {
    pub fn rows(&self) -> usize {
        match self {
            Self::Memory(batch) => batch.num_rows(),
            Self::Spilled(_, _, rows) => *rows,
        }
    }

    pub fn batch(&self) -> Result<RecordBatch> {
        match self {
            Self::Memory(batch) => Ok(batch.clone()),
            Self::Spilled(file, place, _) => file.read(*place),
        }
    }
}

/// A slice of lists keeps the items of all rows, and each conversion would go through them all.
pub(super) fn trimmed(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type().is_nested() {
        true => copied(array),
        false => Ok(array.clone()),
    }
}

fn with_columns(
    batch: &RecordBatch,
    map: fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(map).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

fn copied(array: &ArrayRef) -> Result<ArrayRef> {
    let data = array.to_data();
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len())?;
    Ok(make_array(copy.freeze()))
}
