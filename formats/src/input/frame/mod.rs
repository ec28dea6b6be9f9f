//! Arrow batches that a program hands over, such as a data frame. They are read as Arrow files are.

mod adapt;
mod collect;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt8Array};
use arrow::datatypes::DataType;
use upfuse_storage::{ColumnType, Gap, Result};

pub(super) use self::collect::Frame;
pub use self::collect::Frames;
use self::collect::{PART_ROWS, trimmed};
use super::column::Column;
use super::names::{name_key, trim_name};
use super::stored::{self, Fit, StoredColumn, with_shared_texts};
use super::{Arrays, InputOptions, internal};

pub(super) struct FrameFile {
    frame: Arc<Frame>,
    name: String,
    columns: Vec<StoredColumn>,
    /// The fields that say where a column has no value, by the column's key.
    gaps: HashMap<String, usize>,
    /// The slices of each part, and the positions of its rows.
    parts: Vec<(Range<usize>, Range<u64>)>,
    drop_nanoseconds: bool,
}

enum Values {
    /// The field with this number.
    Stored(usize, Fit),
    Gaps(Option<usize>),
}

impl FrameFile {
    pub fn open(frame: &Arc<Frame>, options: &InputOptions) -> Result<Self> {
        let name = match frame.first_row {
            0 => frame.name.clone(),
            row => format!("{} from row {}", frame.name, row + 1),
        };
        let (mut parts, mut rows) = (Vec::<(Range<usize>, Range<u64>)>::new(), 0);
        for (number, slice) in frame.slices.iter().enumerate() {
            let start = rows;
            rows += slice.rows() as u64;
            match parts.last_mut() {
                Some((slices, part)) if rows - part.start <= PART_ROWS as u64 => {
                    (slices.end, part.end) = (number + 1, rows);
                }
                _ => parts.push((number..number + 1, start..rows)),
            }
        }
        let (mut columns, mut gaps) = (Vec::new(), HashMap::new());
        for (number, field) in frame.schema.fields().iter().enumerate() {
            match field.metadata().get(Frames::GAPS_KEY) {
                Some(column) if *field.data_type() == DataType::Boolean => {
                    gaps.insert(name_key(trim_name(column)), number);
                }
                _ => {
                    let extension = field.extension_type_name();
                    columns.push(StoredColumn::new(
                        &name,
                        field,
                        extension,
                        number..number + 1,
                    ));
                }
            }
        }
        Ok(Self {
            // The range of a pandas index stays in a table's metadata even after its rows are sorted.
            columns: stored::settle(&name, columns, None, rows as i64, options)?,
            frame: frame.clone(),
            name,
            gaps,
            parts,
            drop_nanoseconds: options.drop_nanoseconds,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Each column's name and type. A column that can only hold NULL has no type.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Option<&ColumnType>)> {
        (self.columns.iter()).map(|column| (column.name.as_str(), column.column_type.as_ref()))
    }

    /// Whether some row gives no value for a column that the frame has.
    pub fn has_gaps(&self, key: &str) -> bool {
        self.gaps.contains_key(key)
    }

    pub fn part_rows(&self) -> Vec<u64> {
        let parts = self.parts.iter();
        parts.map(|(_, rows)| rows.end - rows.start).collect()
    }

    pub fn locate(&self, part: usize, row: u64) -> String {
        self.locate_row(self.parts[part].1.start + row)
    }

    fn locate_row(&self, row: u64) -> String {
        let Frame {
            name, first_row, ..
        } = &*self.frame;
        format!("{name}, row {}", first_row + row + 1)
    }

    pub fn read(self: &Arc<Self>, part: usize, columns: &[&Column]) -> Result<Arrays> {
        let values = |column: &&Column| {
            let stored = self.columns.iter().find(|stored| stored.key == column.key);
            let stored = stored
                .ok_or_else(|| internal(format!("{} lacks a column of its input", self.name)))?;
            Ok(match column.reads_gaps {
                true => Values::Gaps(self.gaps.get(&column.key).copied()),
                false => {
                    let fit = Fit::new(stored, column, self.drop_nanoseconds)?;
                    Values::Stored(stored.leaves.start, fit)
                }
            })
        };
        let values = columns.iter().map(values).collect::<Result<Vec<_>>>()?;
        let (file, (slices, mut rows)) = (self.clone(), self.parts[part].clone());
        Ok(Box::new(slices.map(move |slice| {
            let (batch, first) = (file.frame.slices[slice].batch()?, rows.start);
            rows.start += batch.num_rows() as u64;
            let arrays = values.iter().map(|it| file.array(&batch, first, it));
            Ok((arrays.collect::<Result<_>>()?, batch.num_rows()))
        })))
    }

    /// One column of a slice, whose `first` row has this position.
    fn array(&self, batch: &RecordBatch, first: u64, values: &Values) -> Result<ArrayRef> {
        let (rows, locate) = (batch.num_rows(), |row| self.locate_row(first + row as u64));
        match values {
            Values::Stored(field, fit) => {
                let array = with_shared_texts(trimmed(batch.column(*field))?)?;
                let array = adapt::to_column(array, &fit.name, &fit.column_type, &locate)?;
                fit.apply(array, locate)
            }
            Values::Gaps(None) => Ok(Arc::new(UInt8Array::from_value(0, rows))),
            Values::Gaps(Some(field)) => {
                let flags = batch.column(*field).as_boolean().values().iter();
                let gaps = flags.map(|is_missing| if is_missing { Gap::Missing as u8 } else { 0 });
                Ok(Arc::new(UInt8Array::from_iter_values(gaps)))
            }
        }
    }
}
