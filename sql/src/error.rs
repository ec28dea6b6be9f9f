//! Turns the errors of DataFusion, Arrow and the parser into ours, and back.

use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use upfuse_storage::error::{Detail, Mention};
use upfuse_storage::{Cancel, Error, ErrorKind};

use crate::internal_names::is_internal_name;
use crate::wording::{detail_of, plain};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// An [`Error`] that `?` can make from the errors of other crates.
#[derive(Debug)]
pub(crate) struct Failure(pub Error);

pub(crate) fn failure(kind: ErrorKind, message: impl Into<String>) -> Failure {
    Failure(Error::new(kind, message.into()))
}

pub(crate) fn invalid(message: impl Into<String>) -> Failure {
    failure(ErrorKind::Invalid, message)
}

pub(crate) fn unsupported(message: impl Into<String>) -> Failure {
    failure(ErrorKind::Unsupported, message)
}

pub(crate) fn not_found(message: impl Into<String>) -> Failure {
    failure(ErrorKind::NotFound, message)
}

pub(crate) fn no_column(message: impl Into<String>) -> Failure {
    not_found(message).with_detail(Detail::Column)
}

pub(crate) fn unknown_column(name: impl Display) -> Failure {
    no_column(format!("unknown column {name}")).naming(&[&name.to_string()])
}

pub(crate) fn overflowed(message: impl Into<String>) -> Failure {
    invalid(message).with_detail(Detail::Overflow)
}

/// Fails once the statement that this thread is working for has been cancelled.
pub(crate) fn check_cancel() -> Result<()> {
    Ok(Cancel::current().check()?)
}

impl Failure {
    /// Puts `place` in front of the message.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self(self.0.at(place))
    }

    pub(crate) fn with_detail(self, detail: Detail) -> Self {
        Self(self.0.with_detail(detail))
    }

    /// Notes that the message so far is about `names`, which a server words its own way.
    pub(crate) fn naming(self, names: &[&str]) -> Self {
        Self(self.0.naming(names))
    }

    /// Appends `text` to the message.
    pub(crate) fn with_text(self, text: impl Display) -> Self {
        Self(self.0.with_text(text))
    }

    /// Appends the name of an option, which a front end may spell its own way.
    pub(crate) fn with_option(self, name: &'static str) -> Self {
        Self(self.0.with_mention(Mention::option(name, &[]), name))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        Self::External(Box::new(failure.0))
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParserError> for Failure {
    fn from(error: ParserError) -> Self {
        upfuse_syntax::Error::from(error).into()
    }
}

impl From<upfuse_syntax::Error> for Failure {
    fn from(error: upfuse_syntax::Error) -> Self {
        Self(error.into())
    }
}

impl From<tokio::task::JoinError> for Failure {
    fn from(error: tokio::task::JoinError) -> Self {
        failure(ErrorKind::Internal, format!("internal error: {error}"))
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(&error);
        while let Some(current) = cause {
            if let Some(ours) = current.downcast_ref::<Error>() {
                return Self(ours.clone());
            }
            cause = current.source();
        }
        match error.find_root() {
            DataFusionError::SQL(error, _) => error.as_ref().clone().into(),
            DataFusionError::SchemaError(error, _) => schema_error(error),
            DataFusionError::NotImplemented(message) => unsupported(plain(message)),
            DataFusionError::Plan(message) | DataFusionError::Execution(message) => {
                foreign(message)
            }
            DataFusionError::ArrowError(error, _) => foreign(&error.to_string()),
            DataFusionError::ResourcesExhausted(message) => {
                invalid("the query needs more memory than the limit allows; raise ")
                    .with_option("memory_limit")
                    .with_text(format_args!(" ({message})"))
                    .with_detail(Detail::OutOfMemory)
            }
            DataFusionError::IoError(error) => failure(ErrorKind::Io, error.to_string()),
            DataFusionError::Internal(message) => failure(ErrorKind::Internal, plain(message)),
            other => foreign(&other.strip_backtrace()),
        }
    }
}

/// An error of DataFusion or Arrow that is only text.
fn foreign(message: &str) -> Failure {
    let message = plain(message);
    match detail_of(&message) {
        Some(detail) => invalid(message).with_detail(detail),
        None => invalid(message),
    }
}

fn schema_error(error: &SchemaError) -> Failure {
    const LISTED: usize = 30;
    let SchemaError::FieldNotFound {
        field,
        valid_fields,
    } = error
    else {
        return match error {
            SchemaError::AmbiguousReference { .. } => {
                invalid(error.to_string()).with_detail(Detail::AmbiguousColumn)
            }
            _ => invalid(error.to_string()),
        };
    };
    let mut names: Vec<&str> = Vec::new();
    for column in valid_fields {
        if !is_internal_name(&column.name) && !names.contains(&column.name.as_str()) {
            names.push(&column.name);
        }
    }
    let known = match names.len() {
        0 => String::new(),
        1..=LISTED => format!("; the columns are {}", names.join(", ")),
        _ => format!("; the columns are {}, ...", names[..LISTED].join(", ")),
    };
    unknown_column(field.flat_name()).with_text(known)
}
