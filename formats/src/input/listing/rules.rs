//! What a file's name says of it, and the order of names.

use std::cmp::Ordering;

use super::partitions::is_partition;
use crate::input::has_data_extension;

/// The endings of files that are being written or downloaded, and of checksums.
const CLUTTER_ENDINGS: &[&str] = &[
    "._copying_",
    ".crc",
    ".crdownload",
    ".filepart",
    ".inprogress",
    ".md5",
    ".part",
    ".partial",
    ".sha256",
    ".tmp",
    "_$folder$",
    "~",
];
/// What people and programs put beside data.
const CLUTTER_NAMES: &[&str] = &[
    "desktop.ini",
    "license",
    "license.txt",
    "manifest",
    "readme",
    "readme.md",
    "readme.txt",
    "thumbs.db",
];

/// What a file in a folder is.
pub(super) enum Role {
    Data,
    /// Its extension is not one of ours, or it has none, as Hive's parts.
    Unknown,
    /// It is named like data but starts with `_`, which hides it from Spark and Hive too.
    SetAside,
    Clutter,
}

pub(super) fn role(name: &str) -> Role {
    let lower = name.to_lowercase();
    if is_private(name)
        || is_marker(name)
        || CLUTTER_ENDINGS.iter().any(|ending| lower.ends_with(ending))
        || CLUTTER_NAMES.contains(&lower.as_str())
    {
        return Role::Clutter;
    }
    match (name.starts_with('_'), has_data_extension(name)) {
        (true, true) => Role::SetAside,
        (true, false) => Role::Clutter,
        (false, true) => Role::Data,
        (false, false) => Role::Unknown,
    }
}

/// A dot file, or the lock file of an open workbook.
fn is_private(name: &str) -> bool {
    name.starts_with('.') || name.starts_with("~$")
}

/// Whether Hadoop, Spark or Databricks writes a file of this name to say how a job went.
pub(super) fn is_marker(name: &str) -> bool {
    matches!(name, "_SUCCESS" | "_metadata" | "_common_metadata")
        || ["_started_", "_committed_"]
            .iter()
            .any(|start| name.starts_with(start) && !name.contains('.'))
}

/// Such as `_temporary` and `.spark-staging-1`, but not `_day=1`.
pub(super) fn is_working_folder(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !is_partition(name))
}

/// Whether `name` is left out although the glob `part` fits it. As in a shell, a pattern matches
/// hidden names only if it starts as they do.
pub(super) fn escapes_wildcard(part: &str, name: &str, is_folder: bool) -> bool {
    if name.starts_with(['.', '_', '~']) && part.as_bytes().first() == name.as_bytes().first() {
        return false;
    }
    match is_folder {
        true => is_working_folder(name),
        // `*.part` asks for what `*` passes over.
        false if part.ends_with('*') => matches!(role(name), Role::Clutter),
        false => is_private(name) || is_marker(name),
    }
}

/// Orders paths folder by folder, and the numbers in them by value: `part-2` before `part-10`.
/// Only equal names compare equal.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    tokens(a).cmp(tokens(b)).then_with(|| a.cmp(b))
}

/// Each byte of a name, or run of digits, as a key: its rank, a number's length and its digits.
fn tokens(name: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let runs = (name.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| match run[0] {
        b'/' => (0, 0, &run[..0]),
        b'0'..=b'9' => {
            let zeros = run.iter().take_while(|&&digit| digit == b'0').count();
            (b'0', run.len() - zeros, &run[zeros..])
        }
        other => (other, 0, &run[..0]),
    })
}
