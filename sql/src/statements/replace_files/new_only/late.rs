//! Files that arrive after those that follow them, at a table with no versions to tell which is newer.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::row::{RowConverter, SortField};
use upfuse_formats::input::{Input, InputOptions, ListedFile};
use upfuse_storage::transaction::TableState;
use upfuse_storage::{ColumnDefinition, TableDefinition};

use super::super::request::ReplaceFiles;
use super::super::table;
use super::Candidate;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid};
use crate::write::{column_position, find_column, table_schema};

/// Fails if a new file has a key that an applied file after it in its series has too.
pub(super) fn check(
    context: &Context,
    stored: &TableState,
    request: &ReplaceFiles,
    options: &InputOptions,
    files: &[Candidate],
) -> Result<()> {
    let definition = stored.definition();
    if definition.version_column.is_some() {
        return Ok(());
    }
    let key = table::conflict_key(stored.name(), Some(&definition), request)?;
    let key = key.iter().map(|name| column_position(&definition, name));
    let keys = KeyReader {
        key: key.collect::<Result<_>>()?,
        converter: Converter::of(context),
        definition: &definition,
        options,
    };
    for series in series(files, options) {
        let first_new = series.iter().position(|file| file.applied.is_none());
        let last_applied = series.iter().rposition(|file| file.applied.is_some());
        let Some(mixed) = first_new
            .zip(last_applied)
            .and_then(|(a, b)| series.get(a..=b))
        else {
            continue;
        };
        // The keys of the late files so far, each with the first that has it.
        let mut late: Vec<(&ListedFile, HashSet<Box<[u8]>>)> = Vec::new();
        let mut all = HashSet::new();
        for Candidate { file, applied } in mixed {
            let own = keys.of(file)?;
            if applied.is_none() {
                all.extend(own.iter().cloned());
                late.push((file, own));
            } else if let Some(shared) = own.iter().find(|key| all.contains(*key))
                && let Some((late, _)) = late.iter().find(|(_, keys)| keys.contains(shared))
            {
                return Err(invalid(format!(
                    "{} would undo changes of {}, which follows it and was applied first. Give \
                     the table a version column, or apply both in order with ",
                    late.name, file.name
                ))
                .with_option("last_wins")
                .with_text(" and then move the first away; ")
                .with_option("allow_late")
                .with_text(" lets the file that arrives last win"));
            }
        }
    }
    Ok(())
}

/// Names that differ only in their digits, such as numbers and times, have an order that means
/// something. Those with random parts have none, except by the dates of their folders. Files of
/// changes are all one series.
fn series<'a>(files: &'a [Candidate], options: &InputOptions) -> Vec<Vec<&'a Candidate>> {
    if options.reads_changes() {
        let mut all = Vec::from_iter(files);
        all.sort_by(|one, other| options.change_order(&one.file, &other.file));
        return vec![all];
    }
    let mut series = BTreeMap::<String, Vec<_>>::new();
    for candidate in files {
        let name = candidate.file.identity.replace(char::is_numeric, "");
        series.entry(name).or_default().push(candidate);
    }
    let mut dated = BTreeMap::<_, Vec<_>>::new();
    for candidate in files {
        if let Some(name) = without_date(folder(candidate)) {
            dated.entry(name).or_default().push(candidate);
        }
    }
    for files in dated.values_mut() {
        // Only the folders are in order here, so within one a new file follows the others.
        for folder in files.chunk_by_mut(|one, other| folder(one) == folder(other)) {
            folder.sort_by_key(|file| file.applied.is_none());
        }
    }
    series.into_values().chain(dated.into_values()).collect()
}

fn folder(candidate: &Candidate) -> &str {
    let path = candidate.file.identity.rsplit_once('/');
    path.map_or("", |(folder, _)| folder)
}

/// A folder's path without the digits from its last year on; `None` if it names no year.
fn without_date(folder: &str) -> Option<String> {
    let is_year = |&at: &usize| {
        let digits = folder[at..].bytes().take_while(u8::is_ascii_digit);
        digits.count() >= 4 && !folder[..at].ends_with(|it: char| it.is_ascii_digit())
    };
    let year = folder
        .rmatch_indices("20")
        .map(|(at, _)| at)
        .find(is_year)?;
    let (before, date) = folder.split_at(year);
    Some(format!("{before}{}", date.replace(char::is_numeric, "")))
}

struct KeyReader<'a> {
    definition: &'a TableDefinition,
    key: Vec<usize>,
    options: &'a InputOptions,
    converter: Converter,
}

impl KeyReader<'_> {
    /// The keys in a file, as bytes that are equal if they are. A file without the key has none,
    /// and is refused when it is applied.
    fn of(&self, file: &ListedFile) -> Result<HashSet<Box<[u8]>>> {
        let target = table_schema(self.definition);
        let input = Input::open_listed(std::slice::from_ref(file), self.options, Some(&target))?;
        let (input, mut keys) = (Arc::new(input), HashSet::new());
        let schema = input.schema();
        let position = |&column: &usize| {
            let mut fields = schema.fields().iter();
            fields.position(|field| find_column(self.definition, field.name()) == Some(column))
        };
        let Some(positions) = self.key.iter().map(position).collect::<Option<Vec<_>>>() else {
            return Ok(keys);
        };
        let columns = || self.key.iter().map(|&key| &self.definition.columns[key]);
        let field = |column: &ColumnDefinition| SortField::new(column.column_type.to_arrow());
        let rows = RowConverter::new(columns().map(field).collect())?;
        for part in 0..input.parts() {
            for batch in input.read(part, Some(&positions))? {
                self.options.cancel.check()?;
                let batch = batch?;
                let values = batch.columns().iter().zip(columns());
                let values = values.map(|(values, key)| self.converter.to_column(values, key));
                let rows = rows.convert_columns(&values.collect::<Result<Vec<_>>>()?)?;
                keys.extend(rows.iter().map(|row| Box::from(row.as_ref())));
            }
        }
        Ok(keys)
    }
}
