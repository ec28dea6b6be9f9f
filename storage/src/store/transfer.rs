//! Copying a table's files from one store to another, checked on the way.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::{Store, TableFiles};
use crate::cancel::Cancel;
use crate::format::envelope;
use crate::format::mask::MaskRef;
use crate::format::paths::{TableFile, TableId};
use crate::format::segment::{BlockMeta, Segment};
use crate::format::snapshot::Snapshot;
use crate::util::lock;
use crate::{Error, ErrorKind, Result};

/// What the metadata says of a file.
#[derive(Default)]
struct Expected {
    block: Option<Arc<BlockMeta>>,
    masks: Vec<MaskRef>,
}

impl Expected {
    /// `None` unless it is a block.
    fn bytes(&self) -> Option<u64> {
        self.block.as_ref().map(|block| block.file_bytes())
    }

    fn check(&self, file: TableFile, path: &str, bytes: &Bytes) -> Result<()> {
        if let Some(block) = &self.block {
            let verified = block.checksums.verify(&(0..block.file_bytes()), bytes);
            verified.map_err(|cause| Error::damaged(path, cause))?;
        }
        for mask in &self.masks {
            let range = mask.range();
            let part = bytes.get(range.start as usize..range.end as usize);
            let decoded = mask.decode(part.unwrap_or_default());
            decoded.map_err(|cause| Error::damaged(path, cause))?;
        }
        if matches!(file, TableFile::Segment(_))
            && envelope::decode::<Segment>(path, bytes)?.id != file.id()
        {
            return Err(Error::damaged(path, "it holds another segment"));
        }
        Ok(())
    }
}

/// The files that a snapshot needs once it is stored whole.
fn expected(files: &TableFiles, snapshot: &Snapshot) -> Result<BTreeMap<TableFile, Expected>> {
    let mut expected = BTreeMap::<_, Expected>::new();
    files.visit_files(
        snapshot,
        |_| true,
        |file| _ = expected.entry(file).or_default(),
    )?;
    expected.retain(|file, _| !matches!(file, TableFile::Base(_)));
    for snapshot in snapshot.with_nested() {
        for block in files.blocks(snapshot)?.into_iter().map(|it| it.block) {
            if let Some(mask) = block.mask
                && let Some(file) = mask.table_file().and_then(|it| expected.get_mut(&it))
            {
                file.masks.push(mask);
            }
            for layer in block.meta.layers() {
                if let Some(file) = expected.get_mut(&TableFile::Block(layer.id)) {
                    file.block = Some(layer);
                }
            }
        }
    }
    Ok(expected)
}

/// The files of one backup, on their way.
pub(crate) struct Transfer<'a> {
    to: &'a Store,
    cancel: &'a Cancel,
    /// Files that are known to be whole and durable at the destination, if they are there.
    pub sound: HashSet<(TableId, TableFile)>,
    pub files_copied: u64,
    pub bytes_copied: u64,
}

impl<'a> Transfer<'a> {
    pub fn new(to: &'a Store, cancel: &'a Cancel) -> Self {
        Self {
            to,
            cancel,
            sound: HashSet::new(),
            files_copied: 0,
            bytes_copied: 0,
        }
    }

    /// Durably gives the destination the files of `snapshot` that it lacks. If VACUUM has taken
    /// some, it copies the rest before it fails, as a newer snapshot will need most of them.
    pub fn copy(&mut self, files: &TableFiles, snapshot: &Snapshot) -> Result<()> {
        let (table, to) = (files.table, self.to);
        let listed = to.list(&table.folder())?.into_iter();
        let listed = listed.filter_map(|file| Some((TableFile::parse(&file.name)?, file.bytes)));
        let there: HashMap<_, _> = listed.collect();
        let mut wanted: Vec<_> = expected(files, snapshot)?.into_iter().collect();
        wanted.retain(|(file, expected)| {
            let fits = |bytes: &u64| expected.bytes().is_none_or(|size| size == *bytes);
            !(self.sound.contains(&(table, *file)) && there.get(file).is_some_and(fits))
        });
        // The newest files are the first that writers replace, and they come last.
        wanted.sort_by_key(|(file, _)| file.id());
        let expired = Mutex::new(None);
        let pool = if to.is_remote() {
            &to.pool
        } else {
            &files.store().pool
        };
        while !wanted.is_empty() {
            self.cancel.check()?;
            let wave = wanted.split_off(wanted.len() - wave_length(&wanted, to.memory_limit / 4));
            let copied = pool.map(&wave, |(file, expected)| {
                self.cancel.check()?;
                match self.copy_file(files, *file, expected, there.contains_key(file)) {
                    Err(error) if error.kind() == ErrorKind::Expired => {
                        *lock(&expired) = Some(error);
                        Ok(None)
                    }
                    copied => copied.map(|bytes| Some((*file, bytes))),
                }
            })?;
            let copied: Vec<_> = copied.into_iter().flatten().collect();
            to.sync_files(&copied.iter().map(|it| it.0.path(table)).collect::<Vec<_>>())?;
            for (file, bytes) in copied {
                self.sound.insert((table, file));
                self.files_copied += u64::from(bytes > 0);
                self.bytes_copied += bytes;
            }
        }
        lock(&expired).take().map_or(Ok(()), Err)
    }

    /// Gives the bytes that it wrote: none if a backup that was cut off had left the file whole.
    fn copy_file(
        &self,
        files: &TableFiles,
        file: TableFile,
        expected: &Expected,
        is_there: bool,
    ) -> Result<u64> {
        let path = file.path(files.table);
        let left = is_there
            .then(|| self.to.read(&path, None))
            .transpose()?
            .flatten();
        // Only some masks of a file are known, so a sound one may still be cut short.
        let is_whole =
            |left: &Bytes| expected.masks.is_empty() && expected.check(file, &path, left).is_ok();
        if left.as_ref().is_some_and(is_whole) {
            return Ok(0);
        }
        let bytes = files.read(file, None)?;
        expected.check(file, &files.full_path(file), &bytes)?;
        match left {
            Some(left) if left == bytes => return Ok(0),
            // A write does not shorten a file.
            Some(left) if left.len() > bytes.len() => self.to.delete(&path)?,
            _ => {}
        }
        self.to.write(&path, bytes.clone())?;
        Ok(bytes.len() as u64)
    }
}

/// How many of the last files to copy side by side, within `memory` bytes.
fn wave_length(files: &[(TableFile, Expected)], memory: u64) -> usize {
    const MAX_FILES: usize = 64;
    let mut bytes = 0;
    let fitting = files.iter().rev().take(MAX_FILES).take_while(|(_, file)| {
        bytes += file.bytes().unwrap_or(0);
        bytes <= memory
    });
    fitting.count().max(1)
}
