//! Matches the columns of the files to each other and to the target, and gives each its type.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::{DataType, Schema};
use upfuse_storage::error::Detail;
use upfuse_storage::{ColumnType, Result};

use super::column::{Column, type_of_field};
use super::findings::{OP_COLUMN, POSITION_COLUMN};
use super::hints::WithOption;
use super::names::name_key;
use super::values::{DecisionContext, Evidence, Example, Inference, Notation};
use super::{InputFile, InputOptions, MAX_COLUMNS, invalid, too_many_columns};

/// The columns of all files in order of appearance, with what is known of each so far.
#[derive(Default)]
struct Candidates {
    list: Vec<Candidate>,
    by_key: HashMap<String, usize>,
}

struct Candidate {
    name: String,
    /// The types that files store or declare for it, each with its file.
    stored: Vec<(usize, ColumnType)>,
    evidence: Evidence,
}

impl Candidates {
    fn entry(&mut self, name: &str) -> &mut Candidate {
        let index = *self.by_key.entry(name_key(name)).or_insert(self.list.len());
        if index == self.list.len() {
            self.list.push(Candidate {
                name: name.to_owned(),
                stored: Vec::new(),
                evidence: Evidence::default(),
            });
        }
        &mut self.list[index]
    }

    fn declare(&mut self, file: usize, name: &str, column_type: Option<&ColumnType>) {
        let stored = &mut self.entry(name).stored;
        stored.extend(column_type.map(|column_type| (file, column_type.clone())));
    }
}

/// Decides the columns of an input. This reads all of every text file.
pub(super) fn decide(
    files: &mut [InputFile],
    options: &InputOptions,
    target: Option<&Schema>,
) -> Result<Vec<Column>> {
    let mut wanted = wanted_types(options, target);
    let mut candidates = Candidates::default();
    for (number, file) in files.iter_mut().enumerate() {
        match file {
            InputFile::Arrow(arrow) => {
                for (name, stored) in arrow.columns() {
                    candidates.declare(number, name, stored);
                }
            }
            InputFile::Frame(frame) => {
                for (name, stored) in frame.columns() {
                    candidates.declare(number, name, stored);
                }
            }
            InputFile::Parquet(parquet) => {
                for (name, stored) in parquet.columns() {
                    candidates.declare(number, name, stored);
                }
            }
            InputFile::Text(text) => {
                let found = text.infer(&Inference {
                    file: number,
                    wanted: &wanted,
                    options,
                })?;
                for (name, declared) in &text.findings().declared {
                    candidates.declare(number, name, declared.as_ref());
                }
                for (name, evidence) in found {
                    candidates.entry(&name).evidence.merge(evidence);
                }
            }
        }
        if candidates.list.len() > MAX_COLUMNS {
            return Err(too_many_columns(file.name()));
        }
    }
    if candidates.list.is_empty() {
        // JSON with no records has no columns of its own, and is still an input without rows.
        for field in target.iter().flat_map(|schema| schema.fields()) {
            candidates.entry(field.name());
        }
    }
    check_columns(files, &candidates, options)?;

    let locate = |example: &Example| match &files[example.file] {
        InputFile::Text(text) => text.locate(example.chunk, example.row),
        other => other.name().to_owned(),
    };
    let semicolons = files
        .iter()
        .any(|file| matches!(file, InputFile::Text(text) if text.uses_semicolons()));
    let context = DecisionContext::new(
        options,
        semicolons,
        candidates.list.iter().map(|candidate| &candidate.evidence),
        &locate,
    );
    let decide_one = |candidate: &Candidate| {
        let empty_in = files_without_values(files, candidate)?;
        let known = match wanted.remove(&name_key(&candidate.name)) {
            None => common_type(files, candidate, &empty_in)?,
            wanted => wanted,
        };
        let (column_type, notation) =
            candidate
                .evidence
                .decide(&candidate.name, known, &context)?;
        Ok(Column {
            empty_in,
            ..Column::new(&candidate.name, column_type, notation)
        })
    };
    let columns = candidates.list.iter().map(decide_one);
    let mut columns = columns.collect::<Result<Vec<_>>>()?;
    note_gaps(files, &mut columns);
    Ok(columns)
}

fn wanted_types(options: &InputOptions, target: Option<&Schema>) -> HashMap<String, ColumnType> {
    let ours = options.changes.format.map(|_| [OP_COLUMN, POSITION_COLUMN]);
    let texts = options.text_columns.iter().map(String::as_str);
    let texts = texts.chain(ours.into_iter().flatten());
    let mut wanted: HashMap<_, _> = texts
        .map(|name| (name_key(name), ColumnType::String))
        .collect();
    for field in target.iter().flat_map(|schema| schema.fields()) {
        wanted.extend(type_of_field(field).map(|it| (name_key(field.name()), it)));
    }
    wanted
}

fn check_columns(
    files: &[InputFile],
    candidates: &Candidates,
    options: &InputOptions,
) -> Result<()> {
    let Some(first) = files.first() else {
        return Err(invalid("no file was named"));
    };
    if candidates.list.is_empty() {
        return Err(invalid(format!(
            "{} is empty: it has no columns",
            first.name()
        )));
    }
    if let Some(name) = options
        .text_columns
        .iter()
        .find(|name| !candidates.by_key.contains_key(&name_key(name)))
    {
        options.note(&format!(
            "{} has no column {name} to read as text",
            first.name()
        ));
    }
    Ok(())
}

/// Notes which columns some rows give no value for.
fn note_gaps(files: &[InputFile], columns: &mut [Column]) {
    for (number, file) in files.iter().enumerate() {
        if let Some(names) = file.column_names()
            && names.len() < columns.len()
            && !file.part_rows().iter().all(|&rows| rows == 0)
        {
            let keys: HashSet<_> = names.into_iter().map(name_key).collect();
            for column in columns.iter_mut().filter(|it| !keys.contains(&it.key)) {
                column.absent_from.push(number);
                column.is_sparse = true;
            }
        }
        for column in columns.iter_mut() {
            column.is_sparse |= file.has_gaps(&column.key);
        }
    }
}

/// A writer has to give some type to a column of nothing but NULL. Where files disagree, such a
/// type does not count.
fn files_without_values(files: &[InputFile], candidate: &Candidate) -> Result<Vec<usize>> {
    let stored = &candidate.stored;
    let agree = stored.iter().all(|(_, other)| *other == stored[0].1);
    let mut empty = Vec::new();
    if agree && !candidate.evidence.has_text() {
        return Ok(empty);
    }
    'files: for (number, column_type) in stored {
        let file = &files[*number];
        if matches!(file, InputFile::Text(_)) {
            continue;
        }
        let column = Column::new(&candidate.name, column_type.clone(), Notation::default());
        for part in 0..file.part_rows().len() {
            for batch in file.read(part, &[&column])? {
                // An error is for the statement that reads the column to report.
                if !batch.is_ok_and(|(arrays, rows)| arrays[0].logical_null_count() == rows) {
                    continue 'files;
                }
            }
        }
        empty.push(*number);
    }
    Ok(empty)
}

/// The type for a column that files store differently. Values are checked against it as they are
/// read.
fn common_type(
    files: &[InputFile],
    candidate: &Candidate,
    empty_in: &[usize],
) -> Result<Option<ColumnType>> {
    let stored = candidate.stored.iter();
    let mut telling = stored.filter(|(file, _)| empty_in.binary_search(file).is_err());
    let Some((first_file, first)) = telling.next() else {
        let any = candidate.stored.first().map(|(_, it)| it.clone());
        return Ok(any.filter(|_| !candidate.evidence.has_text()));
    };
    let mut common = first.clone();
    for (file, other) in telling {
        let is_text = |column_type: &ColumnType| *column_type == ColumnType::String;
        let is_number = |column_type: &ColumnType| column_type.to_arrow().is_numeric();
        if is_text(&common) && is_number(other) || is_number(&common) && is_text(other) {
            let (name, [one, another]) = (
                &candidate.name,
                [first_file, file].map(|&it| files[it].name()),
            );
            let message = format!(
                "the column {name} is {first} in {one} and {other} in {another}; read the files \
                 into a table that has the column, or read it as text with "
            );
            let error = invalid(message).with_option("text_columns", &[name]);
            return Err(error.with_detail(Detail::Column));
        }
        common = wider(&common, other);
    }
    Ok(Some(common))
}

fn wider(first: &ColumnType, second: &ColumnType) -> ColumnType {
    match (first.to_arrow(), second.to_arrow()) {
        (a, b) if a == b => first.clone(),
        (DataType::UInt64, b) | (b, DataType::UInt64) if b.is_unsigned_integer() => {
            ColumnType::UInt64
        }
        (a, b) if a.is_integer() && b.is_integer() => ColumnType::Int64,
        (a, b) if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) => {
            ColumnType::Float64
        }
        (DataType::Decimal128(_, a), DataType::Decimal128(_, b)) => ColumnType::Decimal {
            precision: 38,
            scale: a.max(b) as u8,
        },
        (DataType::Decimal128(_, scale), other) | (other, DataType::Decimal128(_, scale))
            if other.is_integer() =>
        {
            ColumnType::Decimal {
                precision: 38,
                scale: scale as u8,
            }
        }
        (DataType::Date32, DataType::Timestamp(..)) => ColumnType::Timestamp,
        _ => first.clone(),
    }
}
