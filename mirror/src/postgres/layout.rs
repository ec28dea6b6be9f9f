//! What is stored of a table in order to read its log, and to notice that it changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use upfuse_storage::{Error, ErrorKind};

use super::bounds::Bound;
use super::codec::Codec;
use crate::source::{Block, Fault, Message, Result, SourceColumn, SourceTable};

/// The `detail` of a [`SourceTable`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub id: u32,
    /// No column, present or dropped, has a higher number.
    pub highest: i16,
    /// Those that the log carries, by rising number.
    pub columns: Vec<Column>,
    /// Column numbers. Empty if rows are known by all their values.
    pub key: Vec<i16>,
    /// Of the constraint or index that has kept the key unique.
    pub key_id: u32,
    pub is_partitioned: bool,
    /// What holds rows: the table itself, or its partitions.
    pub parts: BTreeMap<u32, Part>,
    /// For the table, or else for each partition, a number for how the publication covers it.
    /// Covering it anew gives another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub entries: BTreeMap<u32, u64>,
    /// The publication's id, and the transaction that last changed its options.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publication: Option<(u32, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    /// `attnum`, which a rename keeps and no later column gets.
    pub number: i16,
    pub name: String,
    pub type_id: u32,
    pub modifier: i32,
    /// The type under any domains.
    pub base_id: u32,
    pub collation: u32,
    /// The transaction that last changed the column's definition.
    pub version: u32,
    /// `None` if the column is excluded.
    pub codec: Option<Codec>,
    /// For a type of an extension: the schema of its operators.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    /// For an enum: each label, with the transaction that named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, u32>>,
    /// A digest of the labels and fields nested in the type, on which the text of a value depends.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub shape: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    /// `relfilenode`, which changes when the rows are truncated or written anew.
    pub file: u32,
    /// Changes when a partition is detached and attached again.
    pub link: u64,
    /// The table's column numbers in the order of this partition's columns, unless that is rising.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<i16>,
    /// Those of a partition and of the ones above it, from the top down.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<Bound>,
}

impl Layout {
    pub fn of(table: &SourceTable) -> Result<Self> {
        Self::deserialize(&table.detail).map_err(|error| {
            let name = &table.name;
            let message = format!("what is stored of table {name} is not PostgreSQL's: {error}");
            Error::new(ErrorKind::Damaged, message).into()
        })
    }

    pub fn column(&self, number: i16) -> Option<&Column> {
        let index = self.columns.binary_search_by_key(&number, |c| c.number);
        self.columns.get(index.ok()?)
    }

    /// The columns of the mirrored table.
    pub fn mirrored(&self) -> impl Iterator<Item = (&Column, Codec)> {
        (self.columns.iter()).filter_map(|column| Some((column, column.codec?)))
    }

    pub fn position(&self, number: i16) -> Option<usize> {
        self.mirrored()
            .position(|(column, _)| column.number == number)
    }

    /// Puts column numbers in the order in which the log gives the columns of `part`.
    pub fn sort_as_logged(&self, part: u32, numbers: &mut [i16]) {
        if let Some(Part { order, .. }) = self.parts.get(&part) {
            // Newer columns come last in every partition.
            numbers.sort_by_key(|n| order.iter().position(|m| m == n).unwrap_or(usize::MAX));
        }
    }

    pub fn to_table(&self, name: &str) -> SourceTable {
        let column = |(column, codec): (&Column, Codec)| SourceColumn {
            name: column.name.clone(),
            column_type: codec.column_type(),
            // NOT NULL can be dropped and set again between two reads of the catalog.
            nullable: !self.key.contains(&column.number),
        };
        SourceTable {
            name: name.into(),
            columns: self.mirrored().map(column).collect(),
            key: self.key.iter().filter_map(|&n| self.position(n)).collect(),
            foreign_keys: Vec::new(),
            detail: serde_json::json!(self),
            traits: None,
        }
    }
}

/// For a value that the column's type here does not have.
#[cold]
pub(super) fn unrepresentable(table: &SourceTable, position: usize, codec: Codec) -> Fault {
    let column = table.columns.get(position).map_or("", |c| &c.name);
    let path = format!("{}.{column}", table.name);
    let (what, fix) = match codec {
        Codec::Text | Codec::Json => (
            format!("column {path} holds text that is not UTF-8"),
            Message::from("correct that value"),
        ),
        _ => (
            format!(
                "column {path} holds {}, which a {} cannot",
                codec.missing_values(),
                codec.column_type()
            ),
            Message::from("mirror it as text with ").with_option("as_text", &path),
        ),
    };
    Fault::Block(Block {
        table: table.name.clone(),
        what,
        fix: fix
            .then(", or leave it out with ")
            .then(Message::exclude(&path)),
        needs_resync: false,
    })
}
