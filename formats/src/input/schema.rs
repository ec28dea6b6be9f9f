//! Matches the columns of the files to each other and to the target, and gives each its type.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Schema};
use upfuse_storage::error::Detail;
use upfuse_storage::{ColumnType, Result};

use super::column::{Column, is_json_field};
use super::names::name_key;
use super::values::{DecisionContext, Evidence, Example, Inference};
use super::{InputFile, InputOptions, MAX_COLUMNS, invalid, too_many_columns};

/// The columns of all files in order of appearance, with what is known of each so far.
#[derive(Default)]
struct Candidates {
    list: Vec<Candidate>,
    by_key: HashMap<String, usize>,
}

struct Candidate {
    name: String,
    first_file: usize,
    /// The type that Parquet files give it.
    stored: Option<ColumnType>,
    evidence: Evidence,
}

impl Candidates {
    fn entry(&mut self, name: &str, file: usize) -> &mut Candidate {
        let index = *self.by_key.entry(name_key(name)).or_insert(self.list.len());
        if index == self.list.len() {
            self.list.push(Candidate {
                name: name.to_owned(),
                first_file: file,
                stored: None,
                evidence: Evidence::default(),
            });
        }
        &mut self.list[index]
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
    let mut names_by_file = vec![None; files.len()];
    for (number, file) in files.iter_mut().enumerate() {
        let names = match file {
            InputFile::Parquet(parquet) => {
                for (name, stored) in parquet.columns() {
                    let candidate = candidates.entry(name, number);
                    candidate.stored = wider(candidate.stored.take(), stored.cloned());
                }
                Some(parquet.columns().map(|(name, _)| name_key(name)).collect())
            }
            InputFile::Text(text) => {
                for (name, evidence) in text.infer(&Inference {
                    file: number,
                    wanted: &wanted,
                    options,
                })? {
                    candidates.entry(&name, number).evidence.merge(evidence);
                }
                text.header()
                    .map(|names| names.iter().map(|name| name_key(name)).collect::<Vec<_>>())
            }
        };
        names_by_file[number] = names;
        if candidates.list.len() > MAX_COLUMNS {
            return Err(too_many_columns(file.name()));
        }
    }
    if candidates.list.is_empty() {
        // JSON with no records has no columns of its own, and is still an input without rows.
        for field in target.iter().flat_map(|schema| schema.fields()) {
            candidates.entry(field.name(), 0);
        }
    }
    check_complete(files, &names_by_file, &candidates, options)?;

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
        let key = name_key(&candidate.name);
        let known = wanted.remove(&key).or_else(|| candidate.stored.clone());
        let (column_type, notation) =
            candidate
                .evidence
                .decide(&candidate.name, known, &context)?;
        Ok(Column {
            name: candidate.name.clone(),
            key,
            column_type,
            notation,
        })
    };
    candidates.list.iter().map(decide_one).collect()
}

fn wanted_types(options: &InputOptions, target: Option<&Schema>) -> HashMap<String, ColumnType> {
    let mut wanted: HashMap<_, _> = options
        .text_columns
        .iter()
        .map(|name| (name_key(name), ColumnType::String))
        .collect();
    for field in target.iter().flat_map(|schema| schema.fields()) {
        let column_type = if is_json_field(field) {
            Some(ColumnType::Json)
        } else {
            ColumnType::from_arrow(field.data_type())
        };
        wanted.extend(column_type.map(|column_type| (name_key(field.name()), column_type)));
    }
    wanted
}

/// A file that lacks a column of the others would silently blank it in the rows that it replaces.
fn check_complete(
    files: &[InputFile],
    keys_by_file: &[Option<Vec<String>>],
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
    for (file, keys) in files.iter().zip(keys_by_file) {
        let Some(keys) = keys
            .as_ref()
            .filter(|keys| keys.len() < candidates.list.len())
        else {
            continue;
        };
        if let Some(missing) = candidates
            .list
            .iter()
            .find(|candidate| !keys.contains(&name_key(&candidate.name)))
        {
            return Err(invalid(format!(
                "{} has no column {}, but {} has; files that are read together need the same \
                 columns",
                file.name(),
                missing.name,
                files[missing.first_file].name()
            ))
            .with_detail(Detail::Column));
        }
    }
    Ok(())
}

/// The type for a column that two Parquet files store differently. Values are checked against it as
/// they are read.
fn wider(first: Option<ColumnType>, second: Option<ColumnType>) -> Option<ColumnType> {
    let (Some(first), Some(second)) = (&first, &second) else {
        return first.or(second);
    };
    Some(match (first.to_arrow(), second.to_arrow()) {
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
        (DataType::Date32, DataType::Timestamp(..)) => ColumnType::Timestamp,
        _ => first.clone(),
    })
}
