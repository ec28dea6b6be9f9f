//! Options for what cannot be told from a file itself.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use encoding_rs::Encoding;
use upfuse_storage::{Cancel, Error, Result};

use super::change_options::ChangeOptions;
use super::{extension_of, invalid};

/// How a file is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileFormat {
    Arrow,
    Csv,
    Json,
    Parquet,
    Xlsx,
}

impl FileFormat {
    pub fn of_name(name: &str) -> Option<Self> {
        match extension_of(name)?.as_str() {
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            "csv" | "tsv" | "tab" | "psv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "xlsx" | "xlsm" => Some(Self::Xlsx),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum DecimalMark {
    #[default]
    Point,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// How a delimited file writes a character that would otherwise end a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Escape {
    /// A quote inside quotes is doubled.
    #[default]
    Quote,
    /// Inside quotes, a backslash comes before a quote or a backslash, as Spark writes.
    Backslash,
    /// So it does outside quotes, and before delimiters and line breaks, as Python can write.
    BackslashAnywhere,
}

/// Which cells of a merged range get its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MergedCells {
    All,
    First,
}

/// Receives a note, and the name of the option that overrides what it tells of, if one does.
type NoteSink = Arc<dyn Fn(&str, Option<&'static str>) + Send + Sync>;

/// How to read files. Whatever is left unset is worked out from their contents.
#[derive(Clone, Default)]
pub struct InputOptions {
    pub(super) format: Option<FileFormat>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) delimiter: Option<u8>,
    pub(super) no_quotes: bool,
    pub(super) escape: Escape,
    pub(super) header: Option<bool>,
    pub(super) skip_rows: Option<usize>,
    pub(super) keep_blank_rows: Option<bool>,
    pub(super) sheet: Option<String>,
    pub(super) merged_cells: Option<MergedCells>,
    pub(super) null: Option<String>,
    pub(super) text_columns: Vec<String>,
    pub(super) ignore_columns: Vec<String>,
    pub(super) index_column: Option<String>,
    pub(super) decimal_mark: Option<DecimalMark>,
    pub(super) date_order: Option<DateOrder>,
    pub(super) base_year: Option<i32>,
    pub(super) drop_nanoseconds: bool,
    pub(super) no_partitions: bool,
    /// Whether to leave out the `name=value` folders that neither the target nor the caller reads.
    pub skips_unused_partitions: bool,
    /// The types of folders' values, where more files than those being read have decided them.
    pub partition_types: Option<SchemaRef>,
    /// Names that the caller reads besides the target's. In a file with no header, a column that
    /// is named here by its position, as `column1`, takes the place of none of the target's.
    pub extra_columns: Vec<String>,
    pub(super) changes: ChangeOptions,
    /// The key of the table that changes are read for. An update of it is a delete and an insert.
    pub key: Vec<String>,
    /// Stops the pass over a text file that decides its types.
    pub cancel: Cancel,
    /// Is told of decisions that a person may want to check, such as a skipped title.
    pub notes: Option<NoteSink>,
    /// Puts the options that an error names in the words of whoever sets them.
    pub reword: Option<fn(Error) -> Error>,
}

impl InputOptions {
    /// Every name that [`Self::set`] takes.
    pub const NAMES: &[&str] = &[
        "allow_late",
        "base_year",
        "blank_rows",
        "changes",
        "date_order",
        "decimal_mark",
        "delimiter",
        "encoded",
        "encoding",
        "escape",
        "format",
        "header",
        "ignore_columns",
        "index_column",
        "merged_cells",
        "nanoseconds",
        "null",
        "partitions",
        "placeholder",
        "quotes",
        "sheet",
        "skip_rows",
        "source_table",
        "text_columns",
        "time_column",
    ];

    /// Sets one option. `auto`, or no text at all, restores its default.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let lower = value.to_ascii_lowercase();
        let given = Some(lower.as_str()).filter(|word| !matches!(*word, "" | "auto"));
        let setting = Setting { name, value, given };
        let verbatim = given.map(|_| value.to_owned());
        match name {
            "allow_late" => {
                self.changes.allow_late = setting.parse("yes or no", parse_switch)? == Some(true);
            }
            "base_year" => {
                let year = |word: &str| word.parse().ok().filter(|year| (1..=9900).contains(year));
                self.base_year = setting.parse("a year such as 1950", year)?;
            }
            "blank_rows" => {
                self.keep_blank_rows = setting.parse("keep or skip", |word| match word {
                    "keep" => Some(true),
                    "skip" => Some(false),
                    _ => None,
                })?;
            }
            "changes" | "encoded" | "placeholder" | "source_table" | "time_column" => {
                self.changes.set(name, verbatim)?;
            }
            "date_order" => {
                self.date_order = setting.parse("dmy or mdy", |word| match word {
                    "dmy" => Some(DateOrder::DayFirst),
                    "mdy" => Some(DateOrder::MonthFirst),
                    _ => None,
                })?;
            }
            "decimal_mark" => {
                self.decimal_mark = setting.parse("point or comma", |word| match word {
                    "point" | "." => Some(DecimalMark::Point),
                    "comma" | "," => Some(DecimalMark::Comma),
                    _ => None,
                })?;
            }
            "delimiter" => self.delimiter = setting.parse(DELIMITER_CHOICES, parse_delimiter)?,
            "encoding" => {
                let encoding = |word: &str| Encoding::for_label_no_replacement(word.as_bytes());
                self.encoding = setting.parse("a name such as utf-8 or shift_jis", encoding)?;
            }
            "escape" => {
                let choices = "quote, backslash or backslash-anywhere";
                let escape = setting.parse(choices, |word| match word {
                    "quote" | "\"" => Some(Escape::Quote),
                    "backslash" | "\\" => Some(Escape::Backslash),
                    "backslash-anywhere" => Some(Escape::BackslashAnywhere),
                    _ => None,
                })?;
                self.escape = escape.unwrap_or_default();
            }
            "format" => {
                self.format =
                    setting.parse("arrow, csv, json, parquet or xlsx", |word| match word {
                        "arrow" | "feather" | "ipc" => Some(FileFormat::Arrow),
                        "csv" | "tsv" => Some(FileFormat::Csv),
                        "json" | "jsonl" | "ndjson" => Some(FileFormat::Json),
                        "parquet" => Some(FileFormat::Parquet),
                        "xlsx" => Some(FileFormat::Xlsx),
                        _ => None,
                    })?;
            }
            "header" => self.header = setting.parse("yes or no", parse_switch)?,
            "ignore_columns" => self.ignore_columns = setting.names(),
            "index_column" => self.index_column = verbatim,
            "merged_cells" => {
                self.merged_cells = setting.parse("all or first", |word| match word {
                    "all" => Some(MergedCells::All),
                    "first" => Some(MergedCells::First),
                    _ => None,
                })?;
            }
            "nanoseconds" => {
                let drop = setting.parse("refuse or drop", |word| match word {
                    "refuse" => Some(false),
                    "drop" => Some(true),
                    _ => None,
                })?;
                self.drop_nanoseconds = drop == Some(true);
            }
            "null" => self.null = verbatim,
            "partitions" => {
                self.no_partitions = setting.parse("yes or no", parse_switch)? == Some(false);
            }
            "quotes" => self.no_quotes = setting.parse("yes or no", parse_switch)? == Some(false),
            "sheet" => self.sheet = verbatim,
            "skip_rows" => self.skip_rows = setting.parse("a number", |word| word.parse().ok())?,
            "text_columns" => self.text_columns = setting.names(),
            _ => {
                return Err(invalid(format!(
                    "there is no input option {name}; there are {}",
                    Self::NAMES.join(", ")
                )));
            }
        }
        Ok(())
    }

    pub(super) fn ignores(&self, column: &str) -> bool {
        let mut ignored = self.ignore_columns.iter();
        ignored.any(|name| name.to_lowercase() == column.to_lowercase())
    }

    pub(super) fn note(&self, text: &str) {
        if let Some(notes) = &self.notes {
            notes(text, None);
        }
    }

    /// Notes a guess that `option` overrides.
    pub(super) fn note_guess(&self, text: &str, option: &'static str) {
        if let Some(notes) = &self.notes {
            notes(text, Some(option));
        }
    }
}

impl fmt::Debug for InputOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputOptions").finish_non_exhaustive()
    }
}

struct Setting<'a> {
    name: &'a str,
    value: &'a str,
    /// The value in lower case, unless it asks for the default.
    given: Option<&'a str>,
}

impl Setting<'_> {
    fn names(&self) -> Vec<String> {
        let names = self.given.iter().flat_map(|_| self.value.split(','));
        names.map(|name| name.trim().to_owned()).collect()
    }

    fn parse<T>(&self, choices: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Self { name, value, given } = self;
        let refusal = || {
            invalid(format!(
                "the input option {name} takes {choices}, not '{value}'"
            ))
        };
        given
            .map(|word| parse(word).ok_or_else(refusal))
            .transpose()
    }
}

/// What [`parse_delimiter`] takes, for messages.
pub const DELIMITER_CHOICES: &str = "tab, or one punctuation character such as ; or |";

/// Reads a delimiter, given as itself or by name.
pub fn parse_delimiter(word: &str) -> Option<u8> {
    match word.as_bytes() {
        b"tab" | b"\\t" => Some(b'\t'),
        b"comma" => Some(b','),
        b"semicolon" => Some(b';'),
        b"bar" | b"pipe" => Some(b'|'),
        b"space" => Some(b' '),
        [b'"' | b'\n' | b'\r'] => None,
        &[byte] if !byte.is_ascii_alphanumeric() => Some(byte),
        _ => None,
    }
}

/// Reads the lower-case value of an option that is on or off.
pub fn parse_switch(word: &str) -> Option<bool> {
    match word {
        "yes" | "true" | "on" | "1" => Some(true),
        "no" | "false" | "off" | "0" => Some(false),
        _ => None,
    }
}
