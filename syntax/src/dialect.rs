//! The dialects of SQL that upfuse reads.

/// Decides what a text means. Stored SQL records its dialect, so that it means the same in any
/// session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// The SQL of the library and the command.
    #[default]
    Embedded,
    /// The SQL of a MySQL client.
    MySql,
    /// Stored in format 1, where `/` on integers and casts to integers cut the fraction off.
    Format1,
}
