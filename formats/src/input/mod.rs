//! Parquet, Arrow, CSV, JSON and Excel files as people save them, read as Arrow batches.
//!
//! [`Input::open`] does everything that decides the schema:
//!
//! 1. `listing` finds the files. `source` makes each readable at any offset, decompressing it if
//!    need be.
//! 2. `parquet` reads a footer, and `ipc` the headers of Arrow's batches. `text` finds the
//!    encoding, the delimiter and the header, and cuts the file into chunks of whole records.
//!    `frame` stands in for both steps where a program hands over batches.
//! 3. `values` looks at every value of the text files, and decides each column's type and notation.
//! 4. `schema` matches the files' columns to each other and to the target, by name.
//!    `path_columns` adds those that their folders give.
//!
//! After that, the parts (row groups or chunks) can be read in any order, on any thread.

mod change_options;
mod changes;
mod column;
mod durations;
mod file;
mod findings;
mod frame;
mod gaps;
mod guard;
mod hints;
mod ipc;
mod listing;
mod log_span;
mod names;
mod options;
mod ordered;
mod parquet;
mod path_columns;
mod schema;
mod source;
mod stored;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use upfuse_storage::error::Detail;
use upfuse_storage::types::MAX_COLUMNS;
use upfuse_storage::{ColumnType, Error, ErrorKind, Result};

pub use self::changes::Changes;
use self::column::Column;
pub use self::column::is_json_field;
pub use self::durations::with_leaves;
use self::file::InputFile;
pub use self::findings::{OP_COLUMN, POSITION_COLUMN, Truncation, UNCHANGED_COLUMN};
pub use self::frame::Frames;
pub use self::guard::panic_is_handled;
pub use self::listing::{
    Confinement, ListedFile, PartitionValue, Unconfined, find_files, list_files, natural_order,
};
pub use self::log_span::{Disorder, LogSpan};
pub(crate) use self::names::distinct_names;
pub use self::options::{DELIMITER_CHOICES, InputOptions, parse_delimiter, parse_switch};
use self::path_columns::PathColumns;
pub use self::path_columns::{FILE_NAME_COLUMN, partition_values};

/// How deep a value may nest.
const MAX_NESTING: usize = 64;
/// The longest record of a text file, and so its longest field.
const MAX_RECORD_BYTES: u64 = 64 << 20;

/// In a projection, the numbers from here on are those of [`Input::gaps`].
const FIRST_GAPS: usize = 1 << 20;

const EXTENSIONS: &[&str] = &[
    "arrow", "arrows", "csv", "feather", "ipc", "json", "jsonl", "ndjson", "parq", "parquet", "pq",
    "psv", "tab", "tsv", "txt", "xlsm", "xlsx",
];
const COMPRESSED_EXTENSIONS: &[&str] = &["gz", "gzip", "zst", "zstd"];

/// The batches of a part, or of a whole input.
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// The same as arrays, each time with their length.
type Arrays = Box<dyn Iterator<Item = Result<(Vec<ArrayRef>, usize)>> + Send>;

/// One or more files with one schema.
pub struct Input {
    listed: Vec<ListedFile>,
    /// One for each of `listed`.
    files: Vec<InputFile>,
    columns: Vec<Column>,
    /// For each column that some row gives no value for: its number, and how to read its gaps.
    gaps: Vec<(usize, Column)>,
    paths: PathColumns,
    changes: Option<Changes>,
    schema: SchemaRef,
    parts: Vec<Part>,
    reword: fn(Error) -> Error,
}

struct Part {
    file: usize,
    /// The part's number within its file.
    index: usize,
    rows: u64,
}

impl Input {
    /// In a projection, the column that holds the name of each row's file.
    pub const FILE_NAME: usize = FIRST_GAPS - 1;

    /// Opens files, globs or folders; `-` is standard input. Columns named in `target` (ignoring
    /// case) are read as its types; the rest are inferred from all their values.
    pub fn open(
        patterns: &[String],
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let listed = find_files(patterns, options, &Unconfined)?;
        Self::open_listed(&listed, options, target)
    }

    /// Opens these files, in this order. Opening or reading fails if one is no longer as it was
    /// listed.
    pub fn open_listed(
        listed: &[ListedFile],
        options: &InputOptions,
        target: Option<&Schema>,
    ) -> Result<Self> {
        let reword = options.reword.unwrap_or(std::convert::identity);
        Self::from_files(listed, options, target, reword).map_err(reword)
    }

    fn from_files(
        listed: &[ListedFile],
        options: &InputOptions,
        target: Option<&Schema>,
        reword: fn(Error) -> Error,
    ) -> Result<Self> {
        let listed = changes::in_order(listed, options);
        let mut files = InputFile::open_all(&listed, options, target)?;
        let mut columns = schema::decide(&mut files, options, target)?;
        let changes = changes::describe(&files, &mut columns, options, target)?;
        let paths = PathColumns::add_to(&mut columns, &listed, options, target)?;
        let sparse = columns.iter().enumerate().filter(|(_, it)| it.is_sparse);
        let gaps = sparse.map(|(number, it)| (number, it.gaps())).collect();
        let schema = Arc::new(Schema::new(
            columns.iter().map(Column::field).collect::<Vec<_>>(),
        ));
        let mut parts = Vec::new();
        for (file, input_file) in files.iter().enumerate() {
            let sizes = input_file.part_rows();
            parts.extend(sizes.into_iter().enumerate().map(|(index, rows)| Part {
                file,
                index,
                rows,
            }));
        }
        parts.retain(|part| part.rows > 0);
        if let Some(Changes { dms, .. }) = &changes {
            parts.sort_by_key(|part| !dms.get(part.file).is_some_and(|file| file.is_full_load));
        }
        Ok(Self {
            listed: listed.into_owned(),
            files,
            columns,
            gaps,
            paths,
            changes,
            schema,
            parts,
            reword,
        })
    }

    /// Whether `FROM 'name'` means a file rather than a table.
    pub fn is_file_name(name: &str) -> bool {
        name == "-" || name.contains(['/', '*']) || has_data_extension(name)
    }

    /// The files in input order, each with the number of its rows.
    pub fn files(&self) -> Vec<(&ListedFile, u64)> {
        let mut files: Vec<_> = self.listed.iter().map(|file| (file, 0u64)).collect();
        for part in &self.parts {
            files[part.file].1 = files[part.file].1.saturating_add(part.rows);
        }
        files
    }

    /// The columns of all files together. Every field is nullable.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The type of each column of the schema. Unlike Arrow's types, these tell JSON from text.
    pub fn column_types(&self) -> Vec<ColumnType> {
        self.columns
            .iter()
            .map(|column| column.column_type.clone())
            .collect()
    }

    /// The columns that some row gives no value for, and reads as NULL. Each comes with a number
    /// for projections, which reads why: an array of [`Gap`](upfuse_storage::Gap)s.
    pub fn gaps(&self) -> impl Iterator<Item = (usize, usize)> {
        let columns = self.gaps.iter().map(|(column, _)| *column);
        columns.zip(FIRST_GAPS..)
    }

    /// A file that lacks a column of the others, and that column.
    pub fn lacking_file(&self) -> Option<(&str, &str)> {
        self.columns.iter().find_map(|column| {
            let file = &self.files[*column.absent_from.first()?];
            Some((file.name(), column.name.as_str()))
        })
    }

    /// What else the files hold, if they were read as changes.
    pub fn changes(&self) -> Option<&Changes> {
        self.changes.as_ref()
    }

    /// The columns that are text only because they have no value to tell a type by.
    pub fn untyped_columns(&self) -> impl Iterator<Item = &str> {
        let untyped = self
            .columns
            .iter()
            .filter(|column| column.notation.is_untyped);
        untyped.map(|column| column.name.as_str())
    }

    /// A file whose first row was taken for its header, though it would do as a row of values.
    /// `refuses_words` says, by the name in that row, which columns cannot take a word.
    pub fn assumed_header(&self, refuses_words: impl Fn(&str) -> bool) -> Option<&str> {
        self.files.iter().find_map(|file| match file {
            InputFile::Text(text) if text.assumes_header(&refuses_words) => Some(text.name()),
            _ => None,
        })
    }

    /// How many parts there are. They are numbered in input order and can be read in parallel.
    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// The position of a part's file in [`Self::files`], and the part's rows.
    pub fn part(&self, part: usize) -> (usize, u64) {
        (self.parts[part].file, self.parts[part].rows)
    }

    /// A row for each of [`Self::files`], with the columns that all their paths give.
    pub fn partition_values(&self) -> Result<RecordBatch> {
        self.paths.batch(&self.columns, self.listed.len())
    }

    /// The rows of all parts, unless their sum overflows.
    pub fn row_count(&self) -> Option<u64> {
        self.parts
            .iter()
            .try_fold(0u64, |rows, part| rows.checked_add(part.rows))
    }

    /// Reads one part: the columns of `projection` in that order, or all of them.
    pub fn read(&self, part: usize, projection: Option<&[usize]>) -> Result<Batches> {
        let Part { file, index, .. } = self.parts[part];
        let (schema, columns): (_, Vec<&Column>) = match projection {
            None => (self.schema(), self.columns.iter().collect()),
            Some(indices) => {
                let columns = indices.iter().map(|&index| self.column(index));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                let fields: Vec<_> = columns.iter().map(|column| column.field()).collect();
                (Arc::new(Schema::new(fields)), columns)
            }
        };
        let to_batch = move |(arrays, rows): (Vec<ArrayRef>, usize)| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options)
                .map_err(internal)
        };
        let reword = self.reword;
        let contents =
            |columns: &[&Column]| match self.changes.as_ref().and_then(|it| it.dms.get(file)) {
                Some(dms) => dms.read(&self.files[file], file, index, columns),
                None => gaps::read(&self.files[file], file, index, columns),
            };
        let arrays = self
            .paths
            .read(&self.listed[file], file, &columns, contents);
        let arrays = arrays.map_err(reword)?;
        Ok(Box::new(
            arrays.map(move |read| to_batch(read.map_err(reword)?)),
        ))
    }

    fn column(&self, number: usize) -> Result<&Column> {
        let column = match number.checked_sub(FIRST_GAPS) {
            Some(number) => self.gaps.get(number).map(|(_, gaps)| gaps),
            None if number == Self::FILE_NAME => Some(&self.paths.file_name),
            None => self.columns.get(number),
        };
        column.ok_or_else(|| internal(format!("the input has no column {number}")))
    }

    /// Reads everything in input order, decoding ahead on all cores with bounded memory.
    pub fn read_all(self: &Arc<Self>) -> Batches {
        self.read_columns(None)
    }

    /// Like [`Self::read_all`], for the columns of `projection` in that order.
    pub fn read_columns(self: &Arc<Self>, projection: Option<&[usize]>) -> Batches {
        match self.parts.as_slice() {
            // With one batch there is nothing to decode ahead, and a thread would only add delay.
            [only] if only.rows <= parquet::MAX_BATCH_ROWS as u64 => self
                .read(0, projection)
                .unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))),
            _ => Box::new(ordered::OrderedBatches::new(Arc::clone(self), projection)),
        }
    }

    /// Says where the row at a 0-based input position is: "file, line n" or "file, row n".
    pub fn locate(&self, row: u64) -> String {
        let mut rest = row;
        for part in &self.parts {
            if rest < part.rows {
                return self.files[part.file].locate(part.index, rest);
            }
            rest -= part.rows;
        }
        format!("input row {}", row + 1)
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.files.iter().map(InputFile::name))
            .finish()
    }
}

fn has_data_extension(name: &str) -> bool {
    let last = Path::new(name)
        .extension()
        .and_then(|extension| extension.to_str());
    last.is_some_and(|last| COMPRESSED_EXTENSIONS.contains(&last))
        || extension_of(name).is_some_and(|extension| EXTENSIONS.contains(&extension.as_str()))
}

/// The lower-case extension that tells a file's format: `csv` for `a.CSV.gz`.
fn extension_of(name: &str) -> Option<String> {
    let lower = name.to_lowercase();
    let mut extensions = lower
        .rsplit('/')
        .next()?
        .split('.')
        .skip(1)
        .collect::<Vec<_>>();
    extensions.pop_if(|last| COMPRESSED_EXTENSIONS.contains(last));
    extensions.pop().map(str::to_owned)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message.into())
}

fn internal(error: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, error.to_string())
}

fn read_error(name: &str, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => {
            Error::new(ErrorKind::NotFound, format!("there is no file {name}"))
                .with_detail(Detail::InputFile)
        }
        // Errors that the system did not raise come from a decoder.
        _ if error.raw_os_error().is_none() => {
            invalid(format!("{name} is damaged or cut short: {error}"))
        }
        _ => Error::new(ErrorKind::Io, format!("cannot read {name}: {error}")),
    }
}

fn too_many_columns(name: &str) -> Error {
    invalid(format!(
        "{name} has more than {MAX_COLUMNS} columns, which is the limit"
    ))
}

/// A value for a message: quoted, on one line and short.
fn excerpt(value: &str) -> String {
    const MAX_CHARACTERS: usize = 60;
    let mut characters = value.chars();
    let mut text = String::from("'");
    for character in characters.by_ref().take(MAX_CHARACTERS) {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text + if characters.next().is_some() {
        "…'"
    } else {
        "'"
    }
}
