//! The columns that a file's path gives: one for each `name=value` folder, and the file's name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, Scalar, StringViewArray, UInt8Array,
    UInt32Array,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::take;
use arrow::datatypes::Schema;
use arrow::util::display::array_value_to_string;
use upfuse_storage::{ColumnType, Result};

use super::column::{Column, type_of_field};
use super::hints::WithOption;
use super::listing::{ListedFile, PartitionValue};
use super::names::name_key;
use super::values::{Cell, Cells, DecisionContext, Example, Inference, Kind, Notation, convert};
use super::{Arrays, InputOptions, MAX_COLUMNS, excerpt, internal, invalid, too_many_columns};

/// What SQL calls the column of [`Input::FILE_NAME`](super::Input::FILE_NAME).
pub const FILE_NAME_COLUMN: &str = "_file_name";
/// No column's key has a capital letter.
const FILE_NAME_KEY: &str = "File name";

pub(super) struct PathColumns {
    /// By their keys.
    folders: HashMap<String, FolderColumn>,
    pub file_name: Column,
}

struct FolderColumn {
    name: String,
    /// One for each file. An error is for whoever reads the column.
    values: Result<ArrayRef>,
    /// For each file, whether its path has the folder.
    is_given: Vec<bool>,
    /// The column as the files' contents have it, if any does.
    in_contents: Option<Column>,
}

/// The values of one name as text, a cell for each file.
struct Texts {
    name: String,
    cells: Cells,
    is_given: Vec<bool>,
}

impl PathColumns {
    /// Adds the folders of `listed` to `columns`, which are those of the files' contents.
    pub fn add_to(
        columns: &mut Vec<Column>,
        listed: &[ListedFile],
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let mut folders = HashMap::new();
        for texts in texts_of(listed, options)? {
            let key = name_key(&texts.name);
            let is_named = |name: &String| name_key(name) == key;
            let mut fields = target.iter().flat_map(|schema| schema.fields());
            let field = fields.find(|field| is_named(field.name()));
            let position = columns.iter().position(|column| column.key == key);
            let is_used = target.is_none() || field.is_some() || position.is_some();
            if options.skips_unused_partitions
                && !is_used
                && !options.extra_columns.iter().any(is_named)
            {
                let name = &texts.name;
                options.note(&format!(
                    "left out the folders {name}=…, as the table has no column {name}"
                ));
                continue;
            }
            let in_contents = position.map(|position| columns[position].clone());
            let known = match &in_contents {
                Some(column) => Some(column.column_type.clone()),
                None => {
                    let mut decided = options.partition_types.iter().flat_map(|it| it.fields());
                    let field = field.or_else(|| decided.find(|field| is_named(field.name())));
                    field.and_then(|field| type_of_field(field))
                }
            };
            let as_text = options
                .text_columns
                .iter()
                .any(is_named)
                .then_some(ColumnType::String);
            let (column_type, values) = texts.typed(known.or(as_text), listed, options)?;
            let column = match position {
                Some(position) => &mut columns[position],
                None => columns.push_mut(Column {
                    absent_from: (0..listed.len()).collect(),
                    is_sparse: true,
                    ..Column::new(&texts.name, column_type, Notation::default())
                }),
            };
            column.absent_from.retain(|&file| !texts.is_given[file]);
            column.is_sparse &= texts.is_given.contains(&false);
            let folder = FolderColumn {
                name: texts.name,
                values,
                is_given: texts.is_given,
                in_contents,
            };
            folders.insert(key, folder);
        }
        if columns.len() > MAX_COLUMNS {
            return Err(too_many_columns(&listed[0].name));
        }
        let file_name = Column {
            key: FILE_NAME_KEY.into(),
            ..Column::new(FILE_NAME_COLUMN, ColumnType::String, Notation::default())
        };
        Ok(Self { folders, file_name })
    }

    /// The values of those `columns` that all of the `files` have in their paths.
    pub fn batch(&self, columns: &[Column], files: usize) -> Result<RecordBatch> {
        let given = |column: &Column| Some((column.field(), self.values(&column.key)?.clone()));
        let (fields, arrays): (Vec<_>, _) = columns.iter().filter_map(given).unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(files));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)
            .map_err(internal)
    }

    /// The value that each file has for the column `key`, if all paths give one.
    fn values(&self, key: &str) -> Option<&ArrayRef> {
        let folder = self.folders.get(key)?;
        let is_complete = !folder.is_given.contains(&false);
        folder.values.as_ref().ok().filter(|_| is_complete)
    }

    /// Reads `columns` from the input's file with this `number`, whose contents `read` gives.
    pub fn read(
        &self,
        file: &ListedFile,
        number: usize,
        columns: &[&Column],
        read: impl FnOnce(&[&Column]) -> Result<Arrays>,
    ) -> Result<Arrays> {
        let (mut fills, mut own) = (Vec::new(), Vec::new());
        for &column in columns {
            let folder = self.folders.get(&column.key);
            fills.push(match folder.filter(|folder| folder.is_given[number]) {
                None if column.key == FILE_NAME_KEY => {
                    Fill::Constant(Arc::new(StringViewArray::from(vec![file.name.as_str()])))
                }
                None => {
                    own.push(column);
                    Fill::Read
                }
                Some(_) if column.reads_gaps => Fill::Constant(Arc::new(UInt8Array::from(vec![0]))),
                Some(folder) => {
                    let value = detached(folder.values.clone()?.slice(number, 1));
                    own.extend(&folder.in_contents);
                    match folder.in_contents {
                        Some(_) => Fill::Checked(value, folder.name.clone()),
                        None => Fill::Constant(value),
                    }
                }
            });
        }
        let batches = read(&own)?;
        if fills.iter().all(|fill| matches!(fill, Fill::Read)) {
            return Ok(batches);
        }
        let file = file.name.clone();
        Ok(Box::new(batches.map(move |batch| {
            let (arrays, rows) = batch?;
            let mut arrays = arrays.into_iter();
            let mut next = || {
                arrays
                    .next()
                    .ok_or_else(|| internal("a column was not read"))
            };
            let repeated =
                |value| take(value, &UInt32Array::from_value(0, rows), None).map_err(internal);
            let filled = fills.iter().map(|fill| match fill {
                Fill::Read => next(),
                Fill::Constant(value) => repeated(value.as_ref()),
                Fill::Checked(value, column) => {
                    check_agreement(&next()?, value, &file, column)?;
                    repeated(value.as_ref())
                }
            });
            Ok((filled.collect::<Result<_>>()?, rows))
        })))
    }
}

/// Where the values of one column come from.
enum Fill {
    /// The next array that the file gives.
    Read,
    Constant(ArrayRef),
    /// The same, and the next array that the file gives has to agree with it.
    Checked(ArrayRef, String),
}

/// A value without the buffer that holds those of all other files.
fn detached(value: ArrayRef) -> ArrayRef {
    match value.as_string_view_opt() {
        Some(texts) => Arc::new(texts.gc()),
        None => value,
    }
}

/// Files are pruned by their paths, so a row that says otherwise would come and go with the filter.
fn check_agreement(stored: &ArrayRef, value: &ArrayRef, file: &str, column: &str) -> Result<()> {
    let differs = distinct(stored, &Scalar::new(value.clone())).map_err(internal)?;
    let mut others = differs
        .values()
        .set_indices()
        .filter(|&row| stored.is_valid(row));
    // Hive and Spark put the empty string in the folder for NULL.
    let is_other = |text: &String| !(text.is_empty() && value.is_null(0));
    let Some(other) = others.find_map(|row| value_text(stored, row).filter(is_other)) else {
        return Ok(());
    };
    let given = value_text(value, 0).map_or("NULL".into(), |text| excerpt(&text));
    Err(invalid(format!(
        "{file}: the column {column} is {} in the file and {given} in its path; to read only the \
         file's, use ",
        excerpt(&other)
    ))
    .with_option("partitions", &["no"]))
}

fn value_text(array: &ArrayRef, row: usize) -> Option<String> {
    let text = || array_value_to_string(array, row).unwrap_or_else(|_| "out of range".into());
    array.is_valid(row).then(text)
}

/// The folders of `file` that are columns.
fn folders_of<'a>(
    file: &'a ListedFile,
    options: &InputOptions,
) -> impl Iterator<Item = &'a PartitionValue> {
    // The folders of a change stream tell when it was delivered, and nothing of its rows.
    let are_columns = !options.no_partitions && options.changes.format.is_none();
    let folders = file.partitions.iter();
    folders.filter(move |folder| are_columns && !options.ignores(&folder.name))
}

/// The columns that the fields of `file` fill by position, if it has no header and its folders fill
/// some of those of `target`.
pub(super) fn without_folders(
    target: &Schema,
    file: &ListedFile,
    options: &InputOptions,
) -> Option<Schema> {
    (options.header == Some(false) && !file.partitions.is_empty()).then(|| {
        let keys: Vec<_> = folders_of(file, options)
            .map(|it| name_key(&it.name))
            .collect();
        let fields = target.fields().iter();
        let rest = fields.filter(|field| !keys.contains(&name_key(field.name())));
        Schema::new(rest.cloned().collect::<Vec<_>>())
    })
}

/// The names of all folders in order of appearance, each with its values.
fn texts_of(listed: &[ListedFile], options: &InputOptions) -> Result<Vec<Texts>> {
    let (mut all, mut by_key) = (Vec::<Texts>::new(), HashMap::new());
    for (number, file) in listed.iter().enumerate() {
        for PartitionValue { name, value } in folders_of(file, options) {
            let position = *by_key.entry(name_key(name)).or_insert(all.len());
            if position == MAX_COLUMNS {
                return Err(too_many_columns(&file.name));
            }
            if position == all.len() {
                all.push(Texts::new(name, listed.len()));
            }
            let Texts {
                cells, is_given, ..
            } = &mut all[position];
            let value = value
                .as_ref()
                .filter(|value| options.null.as_ref() != Some(value));
            let earlier = cells.columns[0][number];
            let earlier = (earlier.kind != Kind::Null).then(|| &cells.text[earlier.range()]);
            if is_given[number] && earlier != value.map(String::as_str) {
                let message = format!(
                    "{}: the path has two values for {name}; to read neither, use ",
                    file.name
                );
                return Err(invalid(message).with_option("partitions", &["no"]));
            }
            is_given[number] = true;
            if let Some(value) = value {
                cells.columns[0][number] = Cell::append(&mut cells.text, value, Kind::Quoted);
            }
        }
    }
    Ok(all)
}

impl Texts {
    fn new(name: &str, files: usize) -> Self {
        Self {
            name: name.to_owned(),
            cells: Cells {
                columns: vec![vec![Cell::NULL; files]],
                ..Cells::default()
            },
            is_given: vec![false; files],
        }
    }

    /// Reads the values as a CSV column would be read, as the type `known` if that is given.
    fn typed(
        &self,
        known: Option<ColumnType>,
        listed: &[ListedFile],
        options: &InputOptions,
    ) -> Result<(ColumnType, Result<ArrayRef>)> {
        let (key, texts) = (name_key(&self.name), self.cells.column(0));
        let wanted = HashMap::from_iter(known.clone().map(|known| (key.clone(), known)));
        let inference = Inference {
            file: 0,
            wanted: &wanted,
            options,
        };
        let evidence = inference.column(&key, 0, texts);
        let locate = |example: &Example| listed[example.row].name.clone();
        let context = DecisionContext::new(options, false, std::iter::once(&evidence), &locate);
        let (column_type, notation) = evidence.decide(&self.name, known, &context)?;
        let values = convert(texts, &column_type, &notation).map_err(|bad| {
            invalid(format!(
                "{}: {} in the path does not fit the column {} ({column_type}): ",
                listed[bad.row].name,
                excerpt(texts.text(texts.cells[bad.row])),
                self.name
            ))
            .with_cause(*bad.reason.0)
        });
        let values = notation.doubt.map_or(values, Err);
        Ok((column_type, values))
    }
}

/// What the paths of `listed` say of their rows: a row for each file, and a column for each name that
/// all of them have. No file is opened, so a file's own column of that name may have another type.
pub fn partition_values(listed: &[ListedFile], options: &InputOptions) -> Result<RecordBatch> {
    let (mut columns, mut quiet) = (Vec::new(), options.clone());
    quiet.notes = None;
    let paths = PathColumns::add_to(&mut columns, listed, &quiet, None)?;
    paths.batch(&columns, listed.len())
}
