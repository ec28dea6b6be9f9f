//! The engine's errors as Python's exceptions.

use pyo3::prelude::*;
use upfuse::report::option_for_setting;
use upfuse::{Error, ErrorKind};
use upfuse_storage::error::Mention;

/// The options that are on or off.
const SWITCHES: &[&str] = &[
    "add_columns",
    "allow_changed",
    "allow_late",
    "dry_run",
    "last_wins",
    "new_only",
    "prepare",
    "reset_missing",
    "source_is_gone",
    "update_only_given",
];

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Why a call failed.
pub(crate) enum Failure {
    Engine(Error),
    /// Python raised it, perhaps in a signal handler.
    Python(PyErr),
}

impl Failure {
    /// For a call that takes its options as keywords, and not from SET.
    pub fn with_keywords(self) -> Self {
        match self {
            Self::Engine(error) => Self::Engine(with_keywords(error)),
            other => other,
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Engine(error.into())
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Engine(error) => error,
            Failure::Python(raised) => return raised,
        };
        let is_about_rows = error.input_row().is_some();
        let detail = error.detail().map(|detail| format!("{detail:?}"));
        let kind = format!("{:?}", error.kind());
        let facts = (error.to_string(), kind, detail, is_about_rows);
        Python::attach(|py| {
            let errors = py.import("upfuse._errors");
            let made = errors.and_then(|errors| errors.call_method1("from_engine", facts));
            made.map_or_else(|other| other, PyErr::from_value)
        })
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Spells the options that an error mentions as keyword arguments.
pub(crate) fn with_keywords(error: Error) -> Error {
    error.reworded(|mention, _| match (option_for_setting(mention), mention) {
        (Some(name), _) => Some(keyword(name, &[])),
        (None, Mention::Option { name, values }) => Some(keyword(name, values)),
        _ => None,
    })
}

pub(crate) fn keyword(name: &str, values: &[String]) -> String {
    let with_value = |value: &String| match value.as_str() {
        "yes" => format!("{name}=True"),
        "no" => format!("{name}=False"),
        value => format!("{name}={value:?}"),
    };
    match values {
        _ if name == "detach" => "detach_mirror()".to_owned(),
        [] if SWITCHES.contains(&name) => format!("{name}=True"),
        [] => format!("{name}="),
        _ => Vec::from_iter(values.iter().map(with_value)).join(" or "),
    }
}
