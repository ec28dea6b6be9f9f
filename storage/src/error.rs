//! The one error type, with kinds defined by what the caller should do next.

use std::fmt;

use arrow::error::ArrowError;

/// Ends the message about a missing file.
pub(crate) const RESTORE_IT: &str = ": restore it from a backup";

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

/// An error whose message says what is wrong and where.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    duplicate_rows: Option<(u64, u64)>,
    input_row: Option<u64>,
}

impl Error {
    /// Makes an error, for instance to end an input early.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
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
        let message =
            format!("another writer changed table {table} meanwhile: run the statement again");
        Self::new(ErrorKind::Conflict, message)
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
