//! A disk in memory that tells what was written from what was synced.
//!
//! It promises no more than POSIX. A loss of power keeps or drops each unsynced name on its own,
//! whatever their order, and leaves a file's unsynced bytes old, new, cut short or zeroed.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use upfuse_storage::testing::Listed;

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Folder,
    File(usize),
}

#[derive(Clone, Default)]
struct Content {
    written: Bytes,
    synced: Bytes,
}

#[derive(Clone, Default)]
pub struct Disk {
    contents: Vec<Content>,
    /// What each path has named since its folder was last synced, the present last.
    names: BTreeMap<String, Vec<Option<Node>>>,
}

impl Disk {
    fn node(&self, path: &str) -> Option<Node> {
        *self.names.get(path)?.last()?
    }

    fn content(&self, path: &str) -> Option<usize> {
        match self.node(path)? {
            Node::File(content) => Some(content),
            Node::Folder => None,
        }
    }

    fn name(&mut self, path: &str, node: Option<Node>) {
        let named = self.names.entry(path.into());
        named.or_insert_with(|| vec![None]).push(node);
    }

    pub fn exists(&self, path: &str) -> bool {
        path.is_empty() || self.node(path).is_some()
    }

    pub fn read(&self, path: &str) -> Option<Bytes> {
        Some(self.contents[self.content(path)?].written.clone())
    }

    pub fn write(&mut self, path: &str, bytes: Bytes) {
        let mut folder = parent(path);
        while !self.exists(folder) {
            self.name(folder, Some(Node::Folder));
            folder = parent(folder);
        }
        let content = self.content(path).unwrap_or_else(|| {
            self.name(path, Some(Node::File(self.contents.len())));
            self.contents.push(Content::default());
            self.contents.len() - 1
        });
        self.contents[content].written = bytes;
    }

    pub fn link(&mut self, existing: &str, path: &str) -> Option<()> {
        self.name(path, Some(self.node(existing)?));
        Some(())
    }

    pub fn delete(&mut self, path: &str) {
        if self.exists(path) && self.list(path).is_empty() {
            self.name(path, None);
        }
    }

    pub fn list(&self, folder: &str) -> Vec<Listed> {
        let prefix = format!("{folder}/");
        let below = self.names.range(prefix.clone()..);
        below
            .map_while(|(path, _)| Some((path, path.strip_prefix(&prefix)?)))
            .filter(|(path, name)| !name.contains('/') && self.exists(path))
            .map(|(path, name)| Listed {
                name: name.into(),
                bytes: self.read(path).map_or(0, |bytes| bytes.len() as u64),
            })
            .collect()
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        let paths = self.names.keys();
        paths.filter(|path| self.content(path).is_some())
    }

    pub fn sync_file(&mut self, path: &str) -> Option<()> {
        let content = self.content(path)?;
        self.contents[content].synced = self.contents[content].written.clone();
        Some(())
    }

    pub fn sync_folder(&mut self, folder: &str) -> Option<()> {
        for (path, named) in &mut self.names {
            if named.len() > 1 && parent(path) == folder {
                named.drain(..named.len() - 1);
            }
        }
        self.exists(folder).then_some(())
    }

    pub fn sync_all(&mut self) {
        for named in self.names.values_mut() {
            named.drain(..named.len() - 1);
        }
        for content in &mut self.contents {
            content.synced = content.written.clone();
        }
    }

    pub fn lose_power(&mut self, random: &mut Rng) {
        for content in &mut self.contents {
            let Content { written, synced } = content;
            if written != synced {
                *written = match random.u8(..4) {
                    0 => synced.clone(),
                    1 => written.clone(),
                    2 => written.slice(..random.usize(..=written.len())),
                    _ => vec![0; written.len()].into(),
                };
            }
        }
        // A folder sorts before what it holds.
        for (path, named) in std::mem::take(&mut self.names) {
            let survivor = named[random.usize(..named.len())];
            if survivor.is_some() && self.exists(parent(&path)) {
                self.names.insert(path, vec![survivor]);
            }
        }
        self.sync_all();
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}
