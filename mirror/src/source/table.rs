//! A source's tables as the mirror sees them, and how they change.

use std::sync::Arc;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use upfuse_storage::ColumnType;

use super::{Block, Region};

/// A table at one position. It is stored with the mirrored table, in the same commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceTable {
    /// As [`Schemas`](super::Schemas) names it, like every name of a table here.
    pub name: String,
    /// The mirrored columns, in the order of every batch. Excluded ones are not among them.
    pub columns: Vec<SourceColumn>,
    /// Positions in `columns` of a key that is unique after every row change and never NULL.
    /// Empty if there is none; deletes and updates then carry the whole old row.
    pub key: Vec<usize>,
    /// Those with an action that changes this table's rows and is not logged.
    pub foreign_keys: Vec<ForeignKey>,
    /// Whatever else the source must remember to read this table's log.
    pub detail: serde_json::Value,
    /// One for each of `columns`. Without them no foreign-key action from or on it is carried out.
    #[serde(rename = "forms", default, skip_serializing_if = "Option::is_none")]
    pub traits: Option<Vec<ColumnTraits>>,
}

/// What foreign-key actions depend on, and a column's mirrored type does not tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnTraits {
    /// The same for columns in which the source stores each value alike.
    pub layout: String,
    /// The source computes it from the row's other columns.
    pub is_computed: bool,
    /// Some values are mirrored as NULL.
    pub has_false_nulls: bool,
    /// Outside the key, different values can be mirrored as the same one.
    pub merges_values: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceColumn {
    pub name: String,
    pub column_type: ColumnType,
    /// Also true where some source value, such as a zero date, is mirrored as NULL.
    pub nullable: bool,
}

/// A reference to a mirrored table, which may be the same one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
    /// False if the source may call values equal whose bytes differ, as most collations do.
    pub compares_bytes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    Nothing,
    Cascade,
    SetNull,
}

/// A change to the followed tables other than to single rows.
#[derive(Clone, Debug)]
pub(crate) enum SchemaChange {
    /// A new table, known to be empty.
    Create(Arc<SourceTable>),
    Drop(String),
    Truncate(String),
    /// Rows leave the table without being logged, as those of a partition do.
    DeleteRows {
        table: String,
        region: Region,
    },
    /// The table `from` becomes `to`, with the same rows and key. Its name may differ, and a column
    /// may be renamed, moved, widened, made nullable, added or left out.
    Alter {
        from: String,
        to: Arc<SourceTable>,
        /// One for each column of `to`.
        origins: Vec<ColumnOrigin>,
    },
    /// The log no longer gives this table's changes, or never did: it must be copied. The name
    /// may be out of date by the time of the copy.
    Invalidated {
        table: String,
        reason: String,
    },
    /// As `Invalidated`, and a new copy would not help yet.
    Block(Block),
}

/// Where the values of a column come from after a [`SchemaChange::Alter`].
#[derive(Clone, Debug)]
pub(crate) enum ColumnOrigin {
    /// The column that had this position.
    Kept(usize),
    /// Every older row reads this array's one value.
    Added(ArrayRef),
}

/// Appends a string that is the same for any texts that a collation calls equal. False if `text` is
/// not printable ASCII, for which that is not known.
pub(crate) fn fold_ascii(text: &[u8], out: &mut Vec<u8>) -> bool {
    // The Latin, Lithuanian and some Nordic collations take these letters for one.
    let letter = |byte: &u8| match byte.to_ascii_lowercase() {
        b'j' | b'y' => b'i',
        b'v' | b'w' => b'u',
        other => other,
    };
    out.extend(text.trim_ascii_end().iter().map(letter));
    text.iter().all(|byte| (b' '..=b'~').contains(byte))
}

pub(crate) fn is_same_name(left: &str, right: &str) -> bool {
    left == right || left.to_lowercase() == right.to_lowercase()
}
