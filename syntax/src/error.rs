//! Why a text is refused.

use sqlparser::parser::ParserError;
use upfuse_storage::ErrorKind;
use upfuse_storage::error::{Detail, Mention};

/// The result of parsing.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Parentheses, brackets and CASE inside one another.
pub(crate) const MAX_NESTING: usize = 64;

/// `sqlparser` reads casts through our grammar, and its errors hold only text. This prefix carries
/// [`Error::Unsupported`] through it, and never leaves this file.
const UNSUPPORTED_PREFIX: &str = "not supported: ";

/// Why a text is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It does not follow the grammar.
    #[error("syntax error: {0}")]
    Syntax(String),
    /// It follows the grammar, but contradicts itself or passes a limit.
    #[error("{0}")]
    Invalid(String),
    /// It is valid in another database, and upfuse lacks the feature.
    #[error("{0}")]
    Unsupported(String),
    /// It gives a row more or fewer values than it has columns.
    #[error("{0}")]
    ValueCount(String),
    /// It names a character set other than UTF-8.
    #[error("unknown character set {0:.80}; all text is utf8mb4")]
    CharacterSet(String),
    /// It nests so deeply that planning it could overflow the stack.
    #[error("the statement is nested too deeply; the limit is {MAX_NESTING} levels")]
    TooDeep,
    /// It has more tokens than the caller's memory limit allows, which is this many.
    #[error(
        "the statement has more than {0} words and signs, which needs more memory than the limit \
         allows"
    )]
    TooManyTokens(usize),
    /// The thread's [`Cancel`](upfuse_storage::Cancel) was raised.
    #[error("the statement was cancelled, and changed nothing")]
    Cancelled,
}

pub(crate) fn check_cancel() -> Result<()> {
    match upfuse_storage::Cancel::current().is_cancelled() {
        true => Err(Error::Cancelled),
        false => Ok(()),
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::Invalid(message.into())
}

pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::Unsupported(message.into())
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::RecursionLimitExceeded => Self::TooDeep,
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                match message.strip_prefix(UNSUPPORTED_PREFIX) {
                    Some(refusal) => unsupported(refusal),
                    None => Self::Syntax(message),
                }
            }
        }
    }
}

impl From<Error> for ParserError {
    fn from(error: Error) -> Self {
        match error {
            Error::TooDeep => Self::RecursionLimitExceeded,
            Error::Syntax(message) => Self::ParserError(message),
            Error::Unsupported(message) => {
                Self::ParserError(UNSUPPORTED_PREFIX.to_owned() + &message)
            }
            other => Self::ParserError(other.to_string()),
        }
    }
}

impl From<Error> for upfuse_storage::Error {
    fn from(error: Error) -> Self {
        let of_kind = |kind| Self::new(kind, error.to_string());
        let invalid = || of_kind(ErrorKind::Invalid);
        match error {
            Error::Invalid(_) | Error::TooDeep => invalid(),
            Error::Syntax(_) => invalid().with_detail(Detail::Syntax),
            Error::ValueCount(_) => invalid().with_detail(Detail::ValueCount),
            Error::Cancelled => of_kind(ErrorKind::Cancelled),
            Error::Unsupported(_) => of_kind(ErrorKind::Unsupported),
            Error::CharacterSet(_) => {
                of_kind(ErrorKind::Unsupported).with_detail(Detail::CharacterSet)
            }
            Error::TooManyTokens(_) => invalid()
                .with_detail(Detail::OutOfMemory)
                .with_text("; split it, or raise ")
                .with_mention(Mention::option("memory_limit", &[]), "memory_limit"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Error;

    #[test]
    fn a_missing_type_is_unsupported_in_a_column_and_in_a_cast() {
        let expected = Error::Unsupported("the type YEAR is not supported; use SMALLINT".into());
        for text in [
            "CREATE TABLE t (a YEAR)",
            "CREATE TABLE t (a TUPLE(b YEAR))",
            "SELECT CAST(1 AS YEAR)",
        ] {
            assert_eq!(
                crate::statement(text).err(),
                Some(expected.clone()),
                "{text}"
            );
        }
    }
}
