//! The values of a prepared statement.

/// The value for one `?`.
#[derive(Clone, Debug, PartialEq)]
pub enum Parameter {
    /// SQL's NULL.
    Null,
    /// Written as a literal, perhaps with a minus sign.
    Number(String),
    /// A string, or bytes if it is not UTF-8.
    Text(Vec<u8>),
    /// Bytes, even if they are valid UTF-8.
    Bytes(Vec<u8>),
}
