//! What a statement decided, as about its files, that a person may want to check. SHOW WARNINGS lists it.

use std::sync::{Arc, Mutex};

use upfuse_storage::util::lock;

/// A folder may have a note for each of its files.
const MAX_NOTES: usize = 64;

/// The notes of a session's last statement. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<List>>);

#[derive(Default)]
struct List {
    texts: Vec<String>,
    /// They are of an earlier statement, which SHOW WARNINGS has asked about.
    are_earlier: bool,
}

impl Notes {
    /// Starts a statement, which forgets the notes unless it `shows` them.
    pub(crate) fn begin(&self, shows: bool) {
        let mut list = lock(&self.0);
        list.are_earlier = shows;
        if !shows {
            list.texts.clear();
        }
    }

    /// A statement may open a file twice, or run again, so a repeat is dropped.
    pub(crate) fn add(&self, text: String) {
        let texts = &mut lock(&self.0).texts;
        if texts.len() <= MAX_NOTES && !texts.contains(&text) {
            texts.push(match texts.len() {
                MAX_NOTES => "further notes are not listed".to_owned(),
                _ => text,
            });
        }
    }

    pub(crate) fn shown(&self) -> Vec<String> {
        lock(&self.0).texts.clone()
    }

    /// Those that the last statement made itself.
    pub(crate) fn made(&self) -> Vec<String> {
        let list = lock(&self.0);
        if list.are_earlier {
            Vec::new()
        } else {
            list.texts.clone()
        }
    }
}
