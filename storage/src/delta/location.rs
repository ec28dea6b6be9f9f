//! The paths under which Delta readers go wrong, whatever the log says.
//!
//! `deltalake` spells a folder's path plainly for its blocks, and as a URL for its deletion
//! vectors. Polars pairs the two by their text, and reads a block that finds no pair unmasked.

use std::path::{Component, Path};

use crate::format::schema::Schema;
use crate::store::Store;
use crate::{Error, Result};

/// The option of a table whose owner has checked their readers.
pub(super) const ANY_PATH: &str = "publish_any_path";

/// Besides ASCII letters and digits. These two lists are from trials of each character.
const READ_BY_ALL: &str = "/!$&'()+,-.:;=@_";
/// Besides all that is not ASCII.
const UNMASKED_BY_POLARS: &str = " \"#%<>?^`{}";

/// Refuses to publish where a reader would give wrong rows, or none.
pub(crate) fn check_location(store: &Store, schema: &Schema) -> Result<()> {
    if !needs_safe_path(schema) {
        return Ok(());
    }
    let fault = wrong_rows(store, schema).or_else(|| unreadable(store));
    fault.map_or(Ok(()), |fault| {
        Err(Error::invalid(format!("cannot publish a table: {fault}")))
    })
}

/// Why Polars would show rows that a published table no longer has, and the remedy.
pub(super) fn wrong_rows(store: &Store, schema: &Schema) -> Option<String> {
    let path = real_folder(store).filter(|_| needs_safe_path(schema))?;
    let is_bad = |letter: &char| !letter.is_ascii() || UNMASKED_BY_POLARS.contains(*letter);
    let effect = "Polars returns replaced and deleted rows, with no error";
    Some(describe(&path, path.chars().find(is_bad)?, effect))
}

fn unreadable(store: &Store) -> Option<String> {
    let given = match store.is_remote() {
        true => store.location.clone(),
        false => with_slashes(Path::new(&store.location)),
    };
    let is_bad = |letter: &char| !letter.is_ascii_alphanumeric() && !READ_BY_ALL.contains(*letter);
    let effect = "some Delta readers, such as Sail, find no table";
    let mut paths = std::iter::once(given).chain(real_folder(store));
    paths.find_map(|path| Some(describe(&path, path.chars().find(is_bad)?, effect)))
}

fn needs_safe_path(schema: &Schema) -> bool {
    schema.is_published() && schema.options.get(ANY_PATH).is_none_or(|on| on != "true")
}

/// Readers follow links before they spell a path.
fn real_folder(store: &Store) -> Option<String> {
    let folder = (!store.is_remote()).then_some(&store.location)?;
    Some(with_slashes(&std::fs::canonicalize(folder).ok()?))
}

/// Leaves out the drive and the backslashes of a path on Windows.
fn with_slashes(path: &Path) -> String {
    let name = |part| match part {
        Component::Normal(name) => Some(format!("/{}", name.to_string_lossy())),
        _ => None,
    };
    path.components().filter_map(name).collect()
}

fn describe(path: &str, letter: char, effect: &str) -> String {
    let letter = match letter {
        ' ' => "a space".to_owned(),
        other => format!("{other:?}"),
    };
    format!(
        "the database's path {path} holds {letter}, and under such a path {effect}. Move the \
         database to a path of ASCII letters, digits and /._- or, if your readers are right \
         there, give the table the option {ANY_PATH} = true"
    )
}
