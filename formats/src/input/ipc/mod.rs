//! Arrow IPC: the file format, which is also Feather 2, and the stream format.
//!
//! A part is a run of batches. Each is decoded whole, as it was written, and given out in slices.

mod layout;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow_ipc::reader::{read_dictionary, read_record_batch};
use arrow_ipc::root_as_message;
use upfuse_storage::{ColumnType, Error, Result};

pub(super) use self::layout::is_arrow;
use self::layout::{Layout, Message};
use super::column::Column;
use super::guard::catch_panics;
use super::source::{Handle, Source};
use super::stored::{self, Fit, Sequence, StoredColumn, with_shared_texts};
use super::{InputOptions, MAX_COLUMNS, internal, invalid, read_error, too_many_columns};

/// Batches smaller than this are read together, and larger ones given out in slices of this size.
const PART_ROWS: u64 = 64 * 1024;

type Dictionaries = HashMap<i64, ArrayRef>;

pub(super) struct IpcFile {
    source: Source,
    schema: SchemaRef,
    columns: Vec<StoredColumn>,
    messages: Vec<Message>,
    /// Those that come before the first batch.
    dictionaries: Dictionaries,
    parts: Vec<MessageRun>,
    drop_nanoseconds: bool,
}

#[derive(Clone)]
struct MessageRun {
    messages: Range<usize>,
    /// Their positions in the file.
    rows: Range<u64>,
}

impl IpcFile {
    pub fn open(source: Source, options: &InputOptions) -> Result<Self> {
        let name = source.name.clone();
        catch_panics(&name, || {
            let handle = &source.handle()?;
            let layout = Layout {
                source: &source,
                handle,
                options,
            };
            let (schema, messages) = layout.read()?;
            if schema.fields().len() > MAX_COLUMNS {
                return Err(too_many_columns(&name));
            }
            let parts = runs_of(&messages);
            let columns = schema.fields().iter().enumerate().map(|(index, field)| {
                StoredColumn::new(&name, field, field.extension_type_name(), index..index + 1)
            });
            let pandas = schema
                .metadata()
                .get(stored::PANDAS_KEY)
                .map(|it| it.as_str());
            let rows = parts.last().map_or(0, |run| run.rows.end as i64);
            let mut file = Self {
                columns: stored::settle(&name, columns.collect(), pandas, rows, options)?,
                source,
                schema: Arc::new(schema),
                messages,
                dictionaries: Dictionaries::new(),
                parts,
                drop_nanoseconds: options.drop_nanoseconds,
            };
            let mut dictionaries = Dictionaries::new();
            for message in file.messages.iter().take_while(|it| it.rows.is_none()) {
                file.decode(handle, message, &[], &mut dictionaries)?;
            }
            file.dictionaries = dictionaries;
            Ok(file)
        })
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// Each column's name and type. A column that can only hold NULL has no type.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Option<&ColumnType>)> {
        (self.columns.iter()).map(|column| (column.name.as_str(), column.column_type.as_ref()))
    }

    pub fn part_rows(&self) -> Vec<u64> {
        let runs = self.parts.iter();
        runs.map(|run| run.rows.end - run.rows.start).collect()
    }

    pub fn locate(&self, part: usize, row: u64) -> String {
        self.locate_row(self.parts[part].rows.start + row)
    }

    fn locate_row(&self, row: u64) -> String {
        format!("{}, row {}", self.name(), row + 1)
    }

    pub fn read(self: &Arc<Self>, part: usize, columns: &[&Column]) -> Result<PartReader> {
        let mut fields = Vec::new();
        let mut reader = |column: &&Column| {
            let stored = self.columns.iter().find(|stored| stored.key == column.key);
            let stored = stored
                .ok_or_else(|| internal(format!("{} lacks a column of its input", self.name())))?;
            let values = match stored.sequence {
                Some(sequence) => Values::Counted(sequence),
                None => Values::Stored(stored.leaves.start),
            };
            fields.extend(stored.leaves.clone());
            Ok((values, Fit::new(stored, column, self.drop_nanoseconds)?))
        };
        let columns = columns.iter().map(&mut reader).collect::<Result<_>>()?;
        fields.sort_unstable();
        fields.dedup();
        Ok(PartReader {
            file: self.clone(),
            handle: self.source.handle()?,
            dictionaries: self.dictionaries.clone(),
            columns,
            fields,
            left: self.parts[part].clone(),
            batch: None,
        })
    }

    /// Gives the `fields` of a batch, or adds a dictionary to `dictionaries`.
    fn decode(
        &self,
        handle: &Handle,
        message: &Message,
        fields: &[usize],
        dictionaries: &mut Dictionaries,
    ) -> Result<Option<RecordBatch>> {
        let name = self.name();
        let read = |range: &Range<u64>| {
            handle
                .read(range.clone())
                .map_err(|it| read_error(name, &it))
        };
        let (header, body) = (read(&message.header)?, Buffer::from(read(&message.body)?));
        let header = root_as_message(&header).map_err(|error| damaged(name, error))?;
        let (schema, version) = (self.schema.clone(), &header.version());
        let decoded = match (
            header.header_as_record_batch(),
            header.header_as_dictionary_batch(),
        ) {
            (Some(batch), _) => {
                read_record_batch(&body, batch, schema, dictionaries, Some(fields), version)
                    .map(Some)
            }
            (_, Some(values)) => {
                read_dictionary(&body, values, &schema, dictionaries, version).map(|()| None)
            }
            _ => Ok(None),
        };
        let batch = decoded.map_err(|error| damaged(name, error))?;
        match batch.as_ref().map(|batch| batch.num_rows() as u64) == message.rows {
            true => Ok(batch),
            false => Err(damaged(name, "a batch has too few or too many rows")),
        }
    }
}

fn runs_of(messages: &[Message]) -> Vec<MessageRun> {
    let first_batch = messages.iter().take_while(|it| it.rows.is_none()).count();
    // A stream whose dictionaries change has to be read in order.
    let can_split = messages[first_batch..].iter().all(|it| it.rows.is_some());
    let (mut runs, mut end) = (Vec::<MessageRun>::new(), 0u64);
    for (index, message) in messages.iter().enumerate().skip(first_batch) {
        let start = end;
        end = start.saturating_add(message.rows.unwrap_or(0));
        match runs.last_mut() {
            Some(run) if !can_split || start - run.rows.start < PART_ROWS => {
                (run.messages.end, run.rows.end) = (index + 1, end);
            }
            _ => runs.push(MessageRun {
                messages: index..index + 1,
                rows: start..end,
            }),
        }
    }
    runs
}

enum Values {
    /// The field with this number.
    Stored(usize),
    Counted(Sequence),
}

/// Yields the arrays of one part a batch at a time, each time with their length.
pub(super) struct PartReader {
    file: Arc<IpcFile>,
    handle: Handle,
    dictionaries: Dictionaries,
    columns: Vec<(Values, Fit)>,
    /// The numbers of the fields to decode, in order.
    fields: Vec<usize>,
    /// What is still to come.
    left: MessageRun,
    /// The rest of the last batch that was decoded.
    batch: Option<RecordBatch>,
}

impl PartReader {
    fn next_slice(&mut self) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        let file = &self.file;
        let batch = loop {
            if let Some(batch) = self.batch.take().filter(|batch| batch.num_rows() > 0) {
                break batch;
            }
            let Some(next) = self.left.messages.next() else {
                return Ok(None);
            };
            let message = &file.messages[next];
            self.batch =
                file.decode(&self.handle, message, &self.fields, &mut self.dictionaries)?;
        };
        let rows = batch.num_rows().min(PART_ROWS as usize);
        self.batch = Some(batch.slice(rows, batch.num_rows() - rows));
        let first = self.left.rows.start;
        self.left.rows.start += rows as u64;
        let array = |(values, fit): &(Values, Fit)| {
            let array = match values {
                Values::Counted(sequence) => sequence.labels(first..first + rows as u64),
                Values::Stored(field) => {
                    let position = self.fields.partition_point(|other| other < field);
                    with_shared_texts(batch.column(position).slice(0, rows))?
                }
            };
            fit.apply(array, |row| file.locate_row(first + row as u64))
        };
        let arrays = self.columns.iter().map(array).collect::<Result<_>>()?;
        Ok(Some((arrays, rows)))
    }
}

impl Iterator for PartReader {
    type Item = Result<(Vec<ArrayRef>, usize)>;

    fn next(&mut self) -> Option<Self::Item> {
        let file = self.file.clone();
        let next = catch_panics(file.name(), || self.next_slice());
        if next.is_err() {
            (self.left.messages, self.batch) = (0..0, None);
        }
        next.transpose()
    }
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    let cause = cause.lines().next().unwrap_or_default();
    invalid(format!(
        "{name} is damaged or is not an Arrow file: {cause:.300}"
    ))
}
