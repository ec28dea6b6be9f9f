//! Column types and table definitions, as users state them.

mod column_type;
mod conform;
mod definition;
mod limit;
mod plain_text;

pub use column_type::ColumnType;
pub use conform::conform;
pub(crate) use conform::describe_value;
pub use definition::{ClusterTerm, ColumnDefinition, TableDefinition, TableName};
pub use limit::Limit;

/// The most columns that a table may have.
pub const MAX_COLUMNS: usize = 4096;
