//! The tree of names in a bucket. Folders are only the keys' prefixes, so a whole tree takes one
//! listing, however many folders it has.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use upfuse_storage::objects::{self, Depth, Object, ObjectUrl, Objects};
use upfuse_storage::{Cancel, Result};

use super::tree::{Entry, Node, Tree};
use super::{Confinement, ListedFile, Origin};
use crate::input::invalid;

/// A folder is its key, which is empty or ends with `/`.
pub(super) struct Bucket<'a> {
    url: ObjectUrl,
    objects: Arc<dyn Objects>,
    confinement: &'a dyn Confinement,
    cancel: &'a Cancel,
    /// The folders of which all entries are known.
    known: HashMap<String, Vec<Entry<String>>>,
}

impl<'a> Bucket<'a> {
    pub fn open(
        url: &ObjectUrl,
        confinement: &'a dyn Confinement,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        Ok(Self {
            url: url.clone(),
            objects: objects::open(url)?,
            confinement,
            cancel,
            known: HashMap::new(),
        })
    }

    fn url_of(&self, key: &str) -> String {
        format!("{}{key}", self.url.root())
    }

    fn file(&self, object: Object) -> Result<Node<String>> {
        let identity = self.url_of(&object.key);
        if !ObjectUrl::is_usable_key(&object.key) {
            return Err(invalid(format!(
                "cannot read '{identity}': its name has `//`, `.`, `..` or a space at an end; rename it"
            )));
        }
        Ok(Node::File(ListedFile {
            name: String::new(),
            identity,
            bytes: object.bytes,
            modified: object.modified,
            etag: object.etag.clone(),
            partitions: Vec::new(),
            origin: Origin::Object(self.objects.clone(), object),
        }))
    }

    /// Sorts a listing of `top` into its folders.
    fn folders(&self, top: &str, objects: Vec<Object>) -> HashMap<String, Vec<Entry<String>>> {
        let mut folders = HashMap::from([(top.to_owned(), Vec::new())]);
        let entry = |name: &str, node| Entry {
            name: name.to_owned(),
            is_link: false,
            node,
        };
        for object in objects {
            let key = object.key.clone();
            // A listing of the whole bucket calls its root `/`.
            let Some(rest) = key.strip_prefix(top).filter(|_| key != "/") else {
                continue;
            };
            if self.confinement.hides(Path::new(&self.url_of(&key))) {
                continue;
            }
            let mut folder = top;
            for (slash, _) in rest.match_indices('/') {
                let inner = &key[..top.len() + slash + 1];
                if !folders.contains_key(inner) {
                    let name = &inner[folder.len()..inner.len() - 1];
                    let entry = entry(name, Ok(Node::Folder(inner.to_owned())));
                    folders.entry(folder.to_owned()).or_default().push(entry);
                    folders.insert(inner.to_owned(), Vec::new());
                }
                folder = inner;
            }
            if key.len() > folder.len() {
                let entry = entry(&key[folder.len()..], self.file(object));
                folders.entry(folder.to_owned()).or_default().push(entry);
            }
        }
        folders
    }
}

impl Tree for Bucket<'_> {
    type Folder = String;

    fn find(&mut self, from: Option<&String>, path: &str) -> Result<Option<Node<String>>> {
        let from = from.map_or("", String::as_str);
        if let Some(entries) = self.known.get(from) {
            let mut named = entries
                .iter()
                .filter(|entry| entry.name == path.trim_end_matches('/'));
            return named
                .next_back()
                .map(|entry| entry.node.clone())
                .transpose();
        }
        let key = format!("{from}{path}");
        if key.is_empty() {
            return Ok(Some(Node::Folder(key)));
        }
        // Such a name is nearly always a glob, which will find the file too.
        if path.contains(['*', '?']) || self.confinement.hides(Path::new(&self.url_of(&key))) {
            return Ok(None);
        }
        let object = match key.ends_with('/') {
            true => None,
            false => self.objects.find(&key, self.cancel)?,
        };
        // Some programs mark a folder with an empty object of its name.
        if object.as_ref().is_none_or(|object| object.bytes == 0) {
            let folder = format!("{}/", key.trim_end_matches('/'));
            let first = self.objects.list(&folder, Depth::First, self.cancel)?;
            if !first.is_empty() {
                return Ok(Some(Node::Folder(folder)));
            }
        }
        object.map(|object| self.file(object)).transpose()
    }

    fn entries(
        &mut self,
        folder: &String,
        prefix: &str,
        is_deep: bool,
    ) -> Result<Vec<Entry<String>>> {
        if let Some(entries) = self.known.get(folder) {
            return Ok(entries.clone());
        }
        let depth = if is_deep { Depth::All } else { Depth::Folder };
        let prefixed = format!("{folder}{prefix}");
        let mut folders = self.folders(folder, self.objects.list(&prefixed, depth, self.cancel)?);
        let entries = match prefix {
            "" if is_deep => folders.get(folder).cloned(),
            _ => folders.remove(folder),
        };
        if is_deep {
            self.known.extend(folders);
        }
        Ok(entries.unwrap_or_default())
    }

    fn parent(&self, folder: &String) -> Option<(String, String)> {
        let path = folder.strip_suffix('/')?;
        let (parent, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        self.confinement.check(&self.url_of(parent)).ok()?;
        Some((parent.to_owned(), name.to_owned()))
    }
}
