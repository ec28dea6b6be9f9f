//! Folders whose files are not loose parts: a log or a catalog says which of their rows still count.

use upfuse_storage::Error;

use super::partitions::is_partition;
use super::tree::{Entry, Node, Tree};
use crate::input::invalid;

#[derive(Clone, Copy)]
pub(super) enum Table {
    Delta,
    Hudi,
    Iceberg,
    Upfuse,
}

impl Table {
    const ALL: [Self; 4] = [Self::Delta, Self::Hudi, Self::Iceberg, Self::Upfuse];

    fn noun(self) -> &'static str {
        match self {
            Self::Delta => "a Delta table",
            Self::Hudi => "a Hudi table",
            Self::Iceberg => "an Iceberg table",
            Self::Upfuse => "an upfuse database",
        }
    }

    fn log_folder(self) -> &'static str {
        match self {
            Self::Delta => "_delta_log",
            Self::Hudi => ".hoodie",
            Self::Iceberg => "metadata",
            Self::Upfuse => "commits",
        }
    }

    /// `metadata` and `commits` are ordinary words, so what they hold has to tell.
    fn owns<T: Tree>(self, tree: &mut T, log: &T::Folder) -> bool {
        let is_log_file: fn(&str) -> bool = match self {
            Self::Delta | Self::Hudi => return true,
            Self::Iceberg => |name| name.contains(".metadata.json"),
            Self::Upfuse => |name| name.len() == 20 && name.bytes().all(|b| b.is_ascii_digit()),
        };
        let entries = tree.entries(log, "", false).unwrap_or_default();
        entries.iter().any(|entry| is_log_file(&entry.name))
    }

    pub fn refusal(self, folder: &str, relation: &str) -> Error {
        invalid(format!(
            "{folder} {relation} {}, whose files also hold rows that were deleted or replaced; \
             export its current rows first, or to read the files as they are, name them with a \
             glob such as '{folder}**/*.parquet'",
            self.noun()
        ))
    }

    pub fn caution(self, pattern: &str) -> String {
        format!(
            "{pattern} reaches into {}, whose files also hold rows that were deleted or replaced",
            self.noun()
        )
    }
}

/// The kind of table whose top folder has these entries.
pub(super) fn among<T: Tree>(tree: &mut T, entries: &[Entry<T::Folder>]) -> Option<Table> {
    entries.iter().find_map(|entry| {
        let Ok(Node::Folder(log)) = &entry.node else {
            return None;
        };
        let mut kinds = Table::ALL.into_iter();
        kinds.find(|kind| kind.log_folder() == entry.name && kind.owns(tree, log))
    })
}

/// The kind of table that `folder` is a partition or the data folder of. What cannot be looked at
/// is taken for no table, since access is often given to one folder only.
pub(super) fn above<T: Tree>(tree: &mut T, folder: &T::Folder) -> Option<Table> {
    let mut folder = folder.clone();
    loop {
        let (parent, name) = tree.parent(&folder)?;
        let is_table_id = name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let kinds: &[Table] = match name.as_str() {
            "data" => &[Table::Iceberg],
            "tables" => &[Table::Upfuse],
            _ if is_partition(&name) => &[Table::Delta, Table::Hudi],
            _ if is_table_id => &[],
            _ => return None,
        };
        for kind in kinds {
            let log = tree.find(Some(&parent), &format!("{}/", kind.log_folder()));
            if matches!(log, Ok(Some(Node::Folder(log))) if kind.owns(tree, &log)) {
                return Some(*kind);
            }
        }
        folder = parent;
    }
}
