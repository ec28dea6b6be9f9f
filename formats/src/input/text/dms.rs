//! CSV as AWS DMS writes it: most often with no header, and with fields of its own in front.

use arrow::datatypes::{DataType, Schema};
use upfuse_storage::Result;

use super::{Layout, TextFile};
use crate::input::findings::{OP_COLUMN, POSITION_COLUMN, UNCHANGED_COLUMN};
use crate::input::hints::WithOption;
use crate::input::names::name_key;
use crate::input::options::FileFormat;
use crate::input::source::Source;
use crate::input::{InputOptions, invalid};

/// What DMS calls the operation in a header.
pub(in crate::input) const DMS_OP: &str = "Op";
/// What we call its time in a file with no header.
pub(in crate::input) const DMS_TIME: &str = "_time";

/// The name of a file without its folders.
pub(in crate::input) fn base_name(name: &str) -> &str {
    name.rsplit(['/', '\\']).next().unwrap_or(name)
}

pub(in crate::input) fn is_full_load(name: &str) -> bool {
    let start = base_name(name).get(..4);
    start.is_some_and(|start| start.eq_ignore_ascii_case("load"))
}

/// Whether `text` has the form of DMS's time column: `2024-01-31 15:05:00.000000`.
pub(in crate::input) fn is_dms_time(text: &str) -> bool {
    let fits = |(byte, form): (u8, &u8)| match form {
        b'0' => byte.is_ascii_digit(),
        _ => byte == *form,
    };
    let form = b"0000-00-00 00:00:00.000000";
    (text.len() == 19 || (21..=form.len()).contains(&text.len()))
        && text.bytes().zip(form).all(fits)
}

impl TextFile {
    pub fn open_dms(source: Source, given: &InputOptions, target: Option<&Schema>) -> Result<Self> {
        let mut options = given.clone();
        options.delimiter.get_or_insert(b',');
        options.skip_rows.get_or_insert(0);
        options.null.get_or_insert_with(|| "NULL".to_owned());
        options.header = Some(false);
        let mut file = Self::open(source, Some(FileFormat::Csv), &options, None)?;
        let first = file.first_row()?;
        let has = |name: &str| first.iter().any(|cell| name_key(cell) == name_key(name));
        let has_header = given.header.unwrap_or_else(|| {
            first.first().is_some_and(|cell| cell == DMS_OP)
                || !given.key.is_empty()
                    && given.key.iter().all(|name| has(name))
                    && first.first().is_none_or(|cell| !is_op(cell))
        });
        if has_header {
            options.header = Some(true);
            // The text is UTF-8 by now.
            options.encoding = None;
            return Self::open(file.source, Some(FileFormat::Csv), &options, target);
        }
        let names = field_names(file.name(), &first, given, target)?;
        if let Layout::Delimited(table, _) = &mut file.layout {
            table.header.names = names;
            // DMS pads nothing, so a space is part of its value.
            table.spaced = false;
        }
        Ok(file)
    }

    fn first_row(&self) -> Result<Vec<String>> {
        if self.layout.chunks() == 0 {
            return Ok(Vec::new());
        }
        let (cells, _) = self.cells(0)?;
        let first = |index| {
            let column = cells.column(index);
            let cell = column.cells.first();
            cell.map_or("", |&cell| column.text(cell)).to_owned()
        };
        Ok((0..cells.names.len()).map(first).collect())
    }
}

fn is_op(text: &str) -> bool {
    matches!(text, "I" | "U" | "D")
}

/// Names the fields of a file with no header: DMS's own, then the table's columns in their order.
fn field_names(
    file: &str,
    first: &[String],
    options: &InputOptions,
    target: Option<&Schema>,
) -> Result<Vec<String>> {
    let fields = target.iter().flat_map(|schema| schema.fields());
    let is_ours = |name: &str| name == POSITION_COLUMN || name == UNCHANGED_COLUMN;
    let columns: Vec<_> = fields.filter(|field| !is_ours(field.name())).collect();
    if columns.is_empty() && !options.key.is_empty() {
        return Err(invalid(format!(
            "{file} has no header, so it does not name the columns; create the table first, with \
             the source's columns in their order"
        )));
    }
    let first_type = columns.first().map(|field| field.data_type());
    let may_be_text = first_type.is_some_and(DataType::is_string);
    let has_op = match first.first().map(String::as_str) {
        // A full load has an operation only if the task asks for one.
        Some("I") if is_full_load(file) => !may_be_text || first.len() > columns.len(),
        _ if is_full_load(file) => false,
        Some(op) if is_op(op) => true,
        _ => {
            return Err(invalid(format!(
                "{file} is not a file of DMS: its rows do not start with I, U or D, and its name \
                 does not start with LOAD"
            )));
        }
    };
    let values = &first[usize::from(has_op)..];
    let may_be_time = may_be_text || matches!(first_type, Some(DataType::Timestamp(..)));
    let looks_like_time = values.first().is_some_and(|value| is_dms_time(value));
    let has_time = match options.changes.time_column.as_deref().map(name_key) {
        Some(name) if name == "none" => false,
        Some(name) => columns.iter().all(|field| name_key(field.name()) != name),
        None if !looks_like_time => false,
        None if may_be_time && values.len() < columns.len() => {
            return Err(invalid(format!(
                "{file} has fewer fields than the table has columns, so the time in front may be \
                 DMS's or the table's; settle it with "
            ))
            .with_option("time_column", &[DMS_TIME, "none"]));
        }
        None => !may_be_time || values.len() > columns.len(),
    };
    let count = values.len().saturating_sub(usize::from(has_time));
    if count > columns.len() && !columns.is_empty() {
        return Err(invalid(format!(
            "{file} has {count} fields besides those of DMS, but the table has {} columns; add \
             the source's new columns to it",
            columns.len()
        )));
    }
    let own = [(has_op, OP_COLUMN), (has_time, DMS_TIME)];
    let own = own.into_iter().filter(|(is_there, _)| *is_there);
    let name = |index: usize| match columns.get(index) {
        Some(field) => field.name().clone(),
        None => format!("column{}", index + 1),
    };
    let names = own.map(|(_, name)| name.to_owned());
    Ok(names
        .chain((0..count).map(name))
        .take(first.len())
        .collect())
}
