//! Matches the columns of the files to each other and to the target, and gives each its type.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Schema};
use upfuse_storage::{ColumnType, Result};

use super::values::{Evidence, Example, Setting, Spelling, Survey};
use super::{InputFile, InputOptions, MAX_COLUMNS, invalid, too_many_columns};

const EXTENSION_KEY: &str = "ARROW:extension:name";
const JSON_EXTENSION: &str = "arrow.json";

/// One column of an input.
#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: String,
    /// The name as files are matched by it.
    pub key: String,
    pub column_type: ColumnType,
    /// How text files write its values.
    pub spelling: Spelling,
}

impl Column {
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.column_type.to_arrow(), true)
    }
}

/// Whether a field of text holds JSON, by Arrow's canonical extension type.
pub fn is_json_field(field: &Field) -> bool {
    field
        .metadata()
        .get(EXTENSION_KEY)
        .is_some_and(|name| name == JSON_EXTENSION)
}

/// Names match whatever their letter case.
pub(super) fn key_of(name: &str) -> String {
    name.to_lowercase()
}

/// A header cell as a column name: without the padding around it.
pub(super) fn tidy_name(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

/// Refuses a list of column names that is too long or has a name twice.
pub(super) fn check_names(file: &str, names: &[String]) -> Result<()> {
    if names.len() > MAX_COLUMNS {
        return Err(too_many_columns(file));
    }
    let mut seen = HashMap::with_capacity(names.len());
    for (position, name) in names.iter().enumerate() {
        if let Some(first) = seen.insert(key_of(name), position) {
            return Err(invalid(format!(
                "{file} has the column {} twice (columns {} and {}; letter case does not count); \
                 rename one",
                super::shown(name),
                first + 1,
                position + 1
            )));
        }
    }
    Ok(())
}

/// The columns of all files in order of appearance, with what is known of each so far.
#[derive(Default)]
struct Drafts {
    list: Vec<Draft>,
    by_key: HashMap<String, usize>,
}

struct Draft {
    name: String,
    first_file: usize,
    /// The type that Parquet files give it.
    stored: Option<ColumnType>,
    evidence: Evidence,
}

impl Drafts {
    fn entry(&mut self, name: &str, file: usize) -> &mut Draft {
        let index = *self.by_key.entry(key_of(name)).or_insert(self.list.len());
        if index == self.list.len() {
            self.list.push(Draft {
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
    let mut drafts = Drafts::default();
    let mut names_by_file = vec![None; files.len()];
    for (number, file) in files.iter_mut().enumerate() {
        let names = match file {
            InputFile::Parquet(parquet) => {
                for (name, stored) in parquet.columns() {
                    let draft = drafts.entry(name, number);
                    draft.stored = wider(draft.stored.take(), stored.cloned());
                }
                Some(parquet.columns().map(|(name, _)| key_of(name)).collect())
            }
            InputFile::Text(text) => {
                for (name, evidence) in text.survey(&Survey {
                    file: number,
                    wanted: &wanted,
                    options,
                })? {
                    drafts.entry(&name, number).evidence.merge(evidence);
                }
                text.header()
                    .map(|names| names.iter().map(|name| key_of(name)).collect::<Vec<_>>())
            }
        };
        names_by_file[number] = names;
        if drafts.list.len() > MAX_COLUMNS {
            return Err(too_many_columns(file.name()));
        }
    }
    if drafts.list.is_empty() {
        // JSON with no records has no columns of its own, and is still an input without rows.
        for field in target.iter().flat_map(|schema| schema.fields()) {
            drafts.entry(field.name(), 0);
        }
    }
    check_complete(files, &names_by_file, &drafts, options)?;

    let locate = |example: &Example| match &files[example.file] {
        InputFile::Text(text) => text.locate(example.chunk, example.row),
        other => other.name().to_owned(),
    };
    let semicolons = files
        .iter()
        .any(|file| matches!(file, InputFile::Text(text) if text.uses_semicolons()));
    let setting = Setting::new(
        options,
        semicolons,
        drafts.list.iter().map(|draft| &draft.evidence),
        &locate,
    );
    let decide_one = |draft: &Draft| {
        let key = key_of(&draft.name);
        let known = wanted.remove(&key).or_else(|| draft.stored.clone());
        let (column_type, spelling) = draft.evidence.decide(&draft.name, known, &setting)?;
        Ok(Column {
            name: draft.name.clone(),
            key,
            column_type,
            spelling,
        })
    };
    drafts.list.iter().map(decide_one).collect()
}

fn wanted_types(options: &InputOptions, target: Option<&Schema>) -> HashMap<String, ColumnType> {
    let mut wanted: HashMap<_, _> = options
        .text_columns
        .iter()
        .map(|name| (key_of(name), ColumnType::String))
        .collect();
    for field in target.iter().flat_map(|schema| schema.fields()) {
        let column_type = if is_json_field(field) {
            Some(ColumnType::Json)
        } else {
            ColumnType::from_arrow(field.data_type())
        };
        wanted.extend(column_type.map(|column_type| (key_of(field.name()), column_type)));
    }
    wanted
}

/// A file that lacks a column of the others would silently blank it in the rows that it replaces.
fn check_complete(
    files: &[InputFile],
    keys_by_file: &[Option<Vec<String>>],
    drafts: &Drafts,
    options: &InputOptions,
) -> Result<()> {
    let Some(first) = files.first() else {
        return Err(invalid("no file was named"));
    };
    if drafts.list.is_empty() {
        return Err(invalid(format!(
            "{} is empty: it has no columns",
            first.name()
        )));
    }
    if let Some(name) = options
        .text_columns
        .iter()
        .find(|name| !drafts.by_key.contains_key(&key_of(name)))
    {
        options.note(&format!(
            "{} has no column {name} to read as text",
            first.name()
        ));
    }
    for (file, keys) in files.iter().zip(keys_by_file) {
        let Some(keys) = keys.as_ref().filter(|keys| keys.len() < drafts.list.len()) else {
            continue;
        };
        if let Some(missing) = drafts
            .list
            .iter()
            .find(|draft| !keys.contains(&key_of(&draft.name)))
        {
            return Err(invalid(format!(
                "{} has no column {}, but {} has; files that are read together need the same \
                 columns",
                file.name(),
                missing.name,
                files[missing.first_file].name()
            )));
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
