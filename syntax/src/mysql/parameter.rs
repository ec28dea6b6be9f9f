//! The values of a prepared statement.

/// The value for one `?`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Parameter {
    Null,
    /// As a literal would spell it, perhaps with a minus sign.
    Number(String),
    /// A string, or bytes if it is not UTF-8.
    Text(Vec<u8>),
    Bytes(Vec<u8>),
}
