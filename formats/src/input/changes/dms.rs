//! The operation and the time that AWS DMS puts in front of each row, in CSV or Parquet.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::{Schema, TimestampMicrosecondType};
use upfuse_storage::{ColumnType, Result};

use super::{has_column, text_column};
use crate::input::column::Column;
use crate::input::findings::{OP_COLUMN, POSITION_COLUMN};
use crate::input::hints::WithOption;
use crate::input::log_span::{Log, LogSpan, Mark};
use crate::input::names::name_key;
use crate::input::text::{DMS_OP, DMS_TIME, base_name, is_dms_time, is_full_load};
use crate::input::values::Notation;
use crate::input::{Arrays, InputFile, InputOptions, excerpt, gaps, invalid};

/// What one file says of its changes.
#[derive(Clone)]
pub(in crate::input) struct DmsFile {
    name: String,
    pub is_full_load: bool,
    op: Option<Column>,
    time: Option<Column>,
}

/// Takes DMS's own columns out of `columns`. Also says whether the changes have positions.
pub(super) fn describe(
    files: &[InputFile],
    columns: &mut Vec<Column>,
    options: &InputOptions,
    target: Option<&Schema>,
) -> Result<(Vec<DmsFile>, bool)> {
    let described = files.iter().map(|file| DmsFile::of(file, options, target));
    let described = described.collect::<Result<Vec<_>>>()?;
    let with_rows = || {
        let pairs = files.iter().zip(&described);
        pairs.filter_map(|(file, dms)| first_part(file).map(|_| dms))
    };
    let timed = with_rows().find(|file| file.time.is_some());
    let untimed = with_rows().find(|file| file.time.is_none() && !file.is_full_load);
    if let (Some(timed), Some(untimed)) = (timed, untimed) {
        let message = format!(
            "{} has a time column and {} has none; order all by their names with ",
            timed.name, untimed.name
        );
        return Err(invalid(message).with_option("time_column", &["none"]));
    }
    let time = timed.and_then(|file| file.time.as_ref());
    let is_guess = options.changes.time_column.is_none();
    if let Some(time) = time.filter(|time| is_guess && target.is_none() && time.key != DMS_TIME) {
        let note = format!("took the column {} for DMS's time", time.name);
        options.note_guess(&note, "time_column");
    }
    // A new table keeps the time as a column.
    let is_unwanted = |time: &&Column| target.is_some() && !has_column(target, &time.key);
    for file in &described {
        for own in file.op.iter().chain(file.time.iter().filter(is_unwanted)) {
            columns.retain(|column| column.key != own.key);
        }
    }
    let has_positions = timed.is_some() || untimed.is_none() && has_column(target, POSITION_COLUMN);
    Ok((described, has_positions))
}

fn first_part(file: &InputFile) -> Option<usize> {
    file.part_rows().iter().position(|&rows| rows > 0)
}

/// The first value of a column, if the file has it as text.
fn first_text(file: &InputFile, name: &str) -> Option<String> {
    if let InputFile::Parquet(parquet) = file
        && !parquet
            .columns()
            .any(|it| it == (name, Some(&ColumnType::String)))
    {
        return None;
    }
    let mut batches = file.read(first_part(file)?, &[&text_column(name)]).ok()?;
    let (arrays, _) = batches.next()?.ok()?;
    Some(arrays[0].as_string_view().iter().next()??.to_owned())
}

impl DmsFile {
    fn of(file: &InputFile, options: &InputOptions, target: Option<&Schema>) -> Result<Self> {
        let Some(names) = file.column_names() else {
            let name = file.name();
            return Err(invalid(format!(
                "{name} is JSON, and DMS writes CSV or Parquet"
            )));
        };
        let op = names
            .iter()
            .find(|&&name| name == DMS_OP || name == OP_COLUMN);
        let time = match options.changes.time_column.as_deref().map(name_key) {
            Some(key) if key == "none" => None,
            Some(key) => {
                let found = names
                    .iter()
                    .find(|name| name_key(name) == key || **name == DMS_TIME);
                if found.is_none() && op.is_some() {
                    let message =
                        format!("{} has no column {key}, which is named by ", file.name());
                    return Err(invalid(message).with_option("time_column", &[]));
                }
                found
            }
            None => names
                .iter()
                .find(|&name| Some(name) != op)
                .filter(|&&name| {
                    // A column that the table has is the source's, unless the table keeps positions.
                    let key = name_key(name);
                    let is_source_column = options.key.iter().any(|it| name_key(it) == key)
                        || has_column(target, &key) && !has_column(target, POSITION_COLUMN);
                    !is_source_column
                        && first_text(file, name).is_some_and(|text| is_dms_time(&text))
                }),
        };
        Ok(Self {
            name: file.name().to_owned(),
            is_full_load: is_full_load(file.name()) || op.is_none(),
            op: op.map(|name| text_column(name)),
            time: time.map(|name| Column::new(name, ColumnType::Timestamp, Notation::default())),
        })
    }

    /// Reads one part of `file`, which has this `number` in its input.
    pub fn read(
        &self,
        file: &InputFile,
        number: usize,
        part: usize,
        columns: &[&Column],
    ) -> Result<Arrays> {
        let is_ours = |column: &Column| column.key == OP_COLUMN || column.key == POSITION_COLUMN;
        let ours = columns.iter().enumerate().filter(|(_, it)| is_ours(it));
        let ours: Vec<_> = ours.map(|(at, it)| (at, it.key == OP_COLUMN)).collect();
        let stored = columns.iter().copied().filter(|it| !is_ours(it));
        let stored: Vec<_> = stored.chain(&self.op).chain(&self.time).collect();
        let (this, mut first) = (self.clone(), file.part_rows()[..part].iter().sum::<u64>());
        let batches = gaps::read(file, number, part, &stored)?;
        Ok(Box::new(batches.map(move |batch| {
            let (mut arrays, rows) = batch?;
            let times = this.time.as_ref().and_then(|_| arrays.pop());
            let ops = this.op.as_ref().and_then(|_| arrays.pop());
            let numbers = first..first + rows as u64;
            first = numbers.end;
            for &(at, is_op) in &ours {
                let values = match is_op {
                    true => this.operations(ops.as_ref(), numbers.clone()),
                    false => this.positions(times.as_ref(), numbers.clone()),
                };
                arrays.insert(at, Arc::new(values?));
            }
            Ok((arrays, rows))
        })))
    }

    /// DMS writes a file in the order of its commits, so its first and last rows tell its span.
    pub fn span(&self, file: &InputFile, number: usize) -> Result<LogSpan> {
        let last_part = file.part_rows().iter().rposition(|&rows| rows > 0);
        let mut parts = Vec::from_iter(first_part(file).into_iter().chain(last_part));
        parts.dedup();
        let (mut first, mut last) = (None, None);
        for part in parts {
            for batch in self.read(file, number, part, &[&text_column(POSITION_COLUMN)])? {
                let (arrays, _) = batch?;
                let positions = || arrays[0].as_string_view().iter().flatten();
                first = first.or_else(|| positions().next().map(String::from));
                last = positions().next_back().map(String::from).or(last);
            }
        }
        // The files of a full load have times of their own, so only its first identifies it.
        let name = sortable(base_name(&self.name));
        let starts_load = is_full_load(&name) && name[4..].trim_start_matches('0') == "1";
        let mut span = LogSpan::default();
        for (end, position) in [first, last].into_iter().flatten().enumerate() {
            span.add_position(&position);
            let micros = position.split(' ').nth(1).map(str::parse::<i64>);
            let mark = Mark {
                time_ms: micros.and_then(|micros| Some(micros.ok()? / 1_000)),
                position,
                log: Log::Times,
            };
            if !self.is_full_load {
                span.add_change(&mark);
            } else if starts_load && end == 0 {
                span.add_snapshot(&mark);
            }
        }
        Ok(span)
    }

    fn operations(
        &self,
        ops: Option<&ArrayRef>,
        rows: std::ops::Range<u64>,
    ) -> Result<StringViewArray> {
        let mut ops = ops.into_iter().flat_map(|ops| ops.as_string_view());
        let operation = |row: u64| match ops.next().flatten() {
            None | Some("I") if self.is_full_load => Ok(Some("r")),
            Some("I") => Ok(Some("c")),
            Some("U") => Ok(Some("u")),
            Some("D") => Ok(Some("d")),
            other => Err(invalid(format!(
                "{}, row {}: the operation {} is none of I, U and D",
                self.name,
                row + 1,
                excerpt(other.unwrap_or_default())
            ))),
        };
        rows.map(operation).collect()
    }

    /// The full load comes first, since its time is that of the copy and not of a commit. Changes
    /// of one time are in the order of their files and rows. Tables store these, so their form must
    /// stay as it is.
    fn positions(
        &self,
        times: Option<&ArrayRef>,
        rows: std::ops::Range<u64>,
    ) -> Result<StringViewArray> {
        let times = times.map(|times| times.as_primitive::<TimestampMicrosecondType>());
        let mut times = times.into_iter().flatten();
        let (tier, name) = (
            u8::from(!self.is_full_load),
            sortable(base_name(&self.name)),
        );
        let position = |row: u64| {
            let time = times.next().flatten().or(self.is_full_load.then_some(0));
            let time = time.filter(|&time| time >= 0).ok_or_else(|| {
                let (name, row) = (&self.name, row + 1);
                invalid(format!("{name}, row {row}: the change has no commit time"))
            })?;
            Ok(Some(format!("{tier} {time:018} {name} {row:012}")))
        };
        rows.map(position).collect()
    }
}

/// A file's name without its extensions, and with its numbers equally wide.
fn sortable(name: &str) -> String {
    let stem = name.split('.').next().unwrap_or(name);
    // The numbers of a full load are hexadecimal, and of one width already.
    let runs = stem
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padded = |run: &[u8]| match String::from_utf8_lossy(run) {
        digits if run[0].is_ascii_digit() && !is_full_load(name) => format!("{digits:0>10}"),
        text => text.into_owned(),
    };
    runs.map(padded).collect()
}
