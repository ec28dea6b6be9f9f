//! The `name=value` folders of a path, as Hive, Spark, Arrow and DuckDB write them.

use percent_encoding::percent_decode_str;

const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// What one `name=value` folder says of every row under it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionValue {
    /// The column.
    pub name: String,
    /// Its value as text; `None` is NULL.
    pub value: Option<String>,
}

pub(super) fn is_partition(folder: &str) -> bool {
    folder.find('=').is_some_and(|equals| equals > 0)
}

/// The values in the path of a file, of which the user wrote out the first `named_bytes`.
///
/// All folders below that point count. Those above it count up to the first that is neither
/// `name=value` nor a number, which is where the data set starts: in `run=7/out/day=1/`, only `day`.
pub(super) fn of_path(path: &str, named_bytes: usize) -> Vec<PartitionValue> {
    if !path.contains('=') {
        return Vec::new();
    }
    let (named, rest) = path.split_at(named_bytes);
    let mut folders = Vec::new();
    enter(&mut folders, named);
    let is_level =
        |folder: &&&str| is_partition(folder) || folder.bytes().all(|byte| byte.is_ascii_digit());
    let levels = folders.iter().rev().take_while(is_level).count();
    folders.drain(..folders.len() - levels);
    enter(
        &mut folders,
        rest.rsplit_once('/').map_or("", |(rest, _)| rest),
    );
    folders.into_iter().filter_map(parse).collect()
}

fn enter<'a>(folders: &mut Vec<&'a str>, path: &'a str) {
    for folder in path.split('/') {
        match folder {
            "" | "." => {}
            ".." => _ = folders.pop(),
            _ => folders.push(folder),
        }
    }
}

fn parse(folder: &str) -> Option<PartitionValue> {
    let decoded = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => decoded.into_owned(),
        // Then the `%` was not an escape.
        Err(_) => text.to_owned(),
    };
    let (name, value) = folder.split_once('=').filter(|_| is_partition(folder))?;
    Some(PartitionValue {
        name: decoded(name),
        value: (value != NULL_VALUE).then(|| decoded(value)),
    })
}
