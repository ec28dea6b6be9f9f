//! The one error type. Code never reads or edits a message's text. It uses these instead:
//!
//! - [`ErrorKind`] says what the caller should do next.
//! - [`Detail`] says which failure of that kind it is, for instance to choose a MySQL error code.
//! - A [`Mention`] marks words of the message that a front end may put its own way, such as the
//!   name of an option.
//!
//! ```
//! use upfuse_storage::error::{Detail, Error, ErrorKind, Mention};
//!
//! let error = Error::new(ErrorKind::Invalid, "the sort needs more memory; raise ")
//!     .with_mention(Mention::option("memory_limit", &[]), "the memory limit")
//!     .with_detail(Detail::OutOfMemory);
//! assert_eq!(error.to_string(), "the sort needs more memory; raise the memory limit");
//!
//! let error = error.reworded(|mention, _words| match mention {
//!     Mention::Option { name, .. } => Some(name.to_uppercase()),
//!     _ => None,
//! });
//! assert_eq!(error.to_string(), "the sort needs more memory; raise MEMORY_LIMIT");
//! assert_eq!(error.detail(), Some(Detail::OutOfMemory));
//! ```

use std::fmt;
use std::ops::Range;

use arrow::error::ArrowError;

/// The result of any call into upfuse.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, by what to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request or its data is wrong: correct it.
    Invalid,
    /// A database, table, column or snapshot does not exist.
    NotFound,
    /// A name is taken.
    AlreadyExists,
    /// A key is repeated in the input, or is already stored.
    DuplicateKey,
    /// Others changed what this statement read: run it again.
    Conflict,
    /// VACUUM removed the history that this reader needs: read a newer snapshot.
    Expired,
    /// A stored file is missing or fails its checksum: restore it.
    Damaged,
    /// This version of upfuse cannot do it.
    Unsupported,
    /// The disk or object store failed.
    Io,
    /// The caller cancelled the statement.
    Cancelled,
    /// A bug in upfuse.
    Internal,
}

/// Which failure an error is, where its [`ErrorKind`] is too coarse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Detail {
    /// A database does not exist, or its name is taken.
    Database,
    /// A table or view does not exist, or its name is taken.
    Table,
    /// A database to drop does not exist.
    DatabaseToDrop,
    /// A table or view to drop does not exist.
    TableToDrop,
    /// A view would read a temporary table.
    TemporaryInView,
    /// The client does not send its files.
    LocalFiles,
    /// A column does not exist, or its name is taken.
    Column,
    /// A function does not exist.
    Function,
    /// A setting does not exist.
    Setting,
    /// A connection or a running query does not exist.
    Connection,
    /// A character set is unknown.
    CharacterSet,
    /// A file to read does not exist.
    InputFile,
    /// A file to read is no longer as it was listed, or changed while it was read.
    InputChanged,
    /// A file cannot be created.
    OutputFile,
    /// An object store turned down every try to create a file, so the file was not created.
    Refused,
    /// A statement cannot be parsed.
    Syntax,
    /// A name fits more than one column.
    AmbiguousColumn,
    /// A row has more or fewer values than there are columns.
    ValueCount,
    /// A NOT NULL column was given NULL.
    NullValue,
    /// A value does not fit its column's type.
    BadValue,
    /// A value is longer than its column allows.
    ValueTooLong,
    /// A divisor is zero.
    DivisionByZero,
    /// A result is beyond the range of its type.
    Overflow,
    /// The work needs more memory than the limit allows.
    OutOfMemory,
    /// A wait ran out of time.
    Timeout,
    /// The server's options forbid it.
    Forbidden,
    /// The server takes no writes.
    ReadOnlyServer,
    /// The transaction takes no writes.
    ReadOnlyTransaction,
    /// The setting cannot be changed.
    ReadOnlySetting,
    /// A user does not exist, cannot be changed, or its name is taken.
    User,
    /// A user has no such grant.
    Grant,
    /// The user lacks a privilege on a table or a view.
    TableDenied,
    /// The user lacks a privilege on a database.
    DatabaseDenied,
    /// The user lacks a privilege on the whole server.
    ServerDenied,
    /// The user was dropped, or has another password than the connection gave.
    LoginEnded,
    /// A view names what does not exist, or what its definer may not read.
    BrokenView,
}

/// What some words of a message stand for. See [`Error::reworded`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mention {
    /// An option that the user can give, which each front end spells its own way.
    Option {
        /// Its name in snake case, such as `memory_limit`.
        name: &'static str,
        /// The values to suggest, if any.
        values: Vec<String>,
    },
    /// The clause that counts input rows, such as " in input row 3". The sentence is whole without
    /// it. [`Error::input_row`] and [`Error::duplicate_rows`] have the positions.
    InputRows,
    /// The clause that says what is missing, taken, repeated or NULL, with the names in it: a
    /// database, a database and a table, a column, or a table and the values of its key.
    Names(Vec<String>),
    /// The words that name a stream, other than one that the caller has asked about.
    Stream,
    /// The id of a prepared write.
    PreparedWrite,
    /// The clause that advises restoring a backup. The sentence is whole without it.
    RestoreAdvice,
    /// The clause that advises running the statement again. The sentence is whole without it.
    RetryAdvice,
}

impl Mention {
    /// The option `name`, with values to suggest.
    pub fn option(name: &'static str, values: &[&str]) -> Self {
        let values = values.iter().map(|&value| value.into()).collect();
        Self::Option { name, values }
    }
}

/// An error whose message says what is wrong and where.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    detail: Option<Detail>,
    message: String,
    /// Ranges of `message`, in order.
    mentions: Vec<(Range<usize>, Mention)>,
    duplicate_rows: Option<(u64, u64)>,
    input_row: Option<u64>,
}

impl Error {
    /// Makes an error, for instance to end an input early.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            detail: None,
            message: message.into(),
            mentions: Vec::new(),
            duplicate_rows: None,
            input_row: None,
        }
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// For a key repeated in one input: the positions of its two rows, counted from 0.
    pub fn duplicate_rows(&self) -> Option<(u64, u64)> {
        self.duplicate_rows
    }

    /// For a row that a table refused: its position in the input, counted from 0.
    pub fn input_row(&self) -> Option<u64> {
        self.input_row
    }

    /// Which failure of its kind this is, if that is known.
    pub fn detail(&self) -> Option<Detail> {
        self.detail
    }

    /// The same error with this detail.
    pub fn with_detail(mut self, detail: Detail) -> Self {
        self.detail = Some(detail);
        self
    }

    /// Appends `text` to the message.
    pub fn with_text(mut self, text: impl fmt::Display) -> Self {
        self.message += &text.to_string();
        self
    }

    /// Appends `words` to the message, and notes that they stand for `mention`.
    pub fn with_mention(mut self, mention: Mention, words: impl fmt::Display) -> Self {
        let start = self.message.len();
        self = self.with_text(words);
        self.mentions.push((start..self.message.len(), mention));
        self
    }

    /// Notes that the whole message so far is about `names`. See [`Mention::Names`].
    pub fn naming(mut self, names: &[&str]) -> Self {
        let names = Mention::Names(names.iter().map(|&name| name.into()).collect());
        self.mentions = vec![(0..self.message.len(), names)];
        self
    }

    /// Appends the message of `cause`, with its mentions.
    pub fn with_cause(mut self, cause: Self) -> Self {
        let start = self.message.len();
        let moved =
            |(words, mention): (Range<usize>, _)| (start + words.start..start + words.end, mention);
        self.mentions.extend(cause.mentions.into_iter().map(moved));
        self.message += &cause.message;
        self
    }

    /// Puts `place` and a colon before the message, and keeps all else.
    pub fn at(self, place: impl fmt::Display) -> Self {
        let start = Self {
            message: format!("{place}: "),
            mentions: Vec::new(),
            ..self
        };
        start.with_cause(self)
    }

    /// Calls `reword` with each mention and its words. What it returns takes their place, as plain
    /// text; `None` leaves the mention for another caller.
    pub fn reworded(self, mut reword: impl FnMut(&Mention, &str) -> Option<String>) -> Self {
        let mut error = Self {
            message: String::new(),
            mentions: Vec::new(),
            ..self
        };
        let mut end = 0;
        for (range, mention) in self.mentions {
            error = error.with_text(&self.message[end..range.start]);
            end = range.end;
            let words = &self.message[range];
            error = match reword(&mention, words) {
                Some(text) => error.with_text(text),
                None => error.with_mention(mention, words),
            };
        }
        error.with_text(&self.message[end..])
    }

    /// Drops the words that stand for `unwanted`.
    pub fn without(self, unwanted: &Mention) -> Self {
        self.reworded(|mention, _| (mention == unwanted).then(String::new))
    }

    pub(crate) fn with_input_row(mut self, row: Option<u64>) -> Self {
        self.input_row = row;
        self
    }

    pub(crate) fn with_duplicate_rows(mut self, first: u64, second: u64) -> Self {
        self.duplicate_rows = Some((first, second));
        self
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn internal(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {message}"))
    }

    pub(crate) fn conflict(table: impl fmt::Display) -> Self {
        Self::conflict_because(format!("another writer changed table {table} meanwhile"))
    }

    pub(crate) fn conflict_because(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, cause)
            .with_mention(Mention::RetryAdvice, ": run the statement again")
    }

    pub(crate) fn damaged(path: &str, cause: impl fmt::Display) -> Self {
        Self::new(
            ErrorKind::Damaged,
            format!("the file {path} is damaged: {cause}"),
        )
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::invalid(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mentions_survive_a_prefix_and_the_rewording_of_others() {
        let error = Error::invalid("é is bad")
            .with_mention(Mention::InputRows, " in input row 3")
            .with_text(" in input row 3; see ")
            .with_mention(Mention::option("header", &["no"]), "header")
            .with_text(".")
            .with_input_row(Some(2))
            .with_detail(Detail::BadValue)
            .at("a.csv")
            .without(&Mention::InputRows)
            .reworded(|_, words| Some(words.to_uppercase()));
        assert_eq!(
            error.to_string(),
            "a.csv: é is bad in input row 3; see HEADER."
        );
        assert_eq!(error.input_row(), Some(2));
        assert_eq!(error.detail(), Some(Detail::BadValue));
    }
}
