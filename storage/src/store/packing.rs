//! Keeping commits small: what they would repeat goes to a snapshot's base or a catalog's layer.
//!
//! Such a file is written once the commits since the last one have spent as much on repeating
//! themselves as the file costs. That is never more than twice the best choice.

use std::collections::HashSet;
use std::sync::Arc;

use super::cache::Key;
use super::{Store, Workspace};
use crate::format::catalog::{Layer, LayerRef};
use crate::format::commit::Commit;
use crate::format::envelope;
use crate::format::packed::{BaseFile, Packed};
use crate::format::paths::{self, Id, TableFile, TableId};
use crate::format::schema::Schema;
use crate::format::snapshot::{Base, Snapshot};
use crate::{Error, Result};

/// When something gets a file of its own.
pub(crate) struct Thresholds {
    /// What a file costs beyond its bytes.
    file_bytes: u64,
    /// Commits may repeat this much of the catalog for ever, which saves readers a request.
    free_catalog_bytes: u64,
    /// A table of smaller blocks has asked for small files, and keeps nothing inline.
    min_block_rows: u32,
    /// The most that the values of an inline block take in memory.
    pub inline_value_bytes: u64,
    /// The most rows that one write masks inline.
    pub inline_masked_rows: u64,
    /// Comparing this many moved rows costs a reader of changes no more than a record of them would.
    pub few_moved_rows: u64,
}

impl Thresholds {
    pub(super) const USUAL: Self = Self {
        file_bytes: 12 << 10,
        free_catalog_bytes: 512,
        min_block_rows: 1000,
        inline_value_bytes: 2048,
        inline_masked_rows: 128,
        few_moved_rows: 4096,
    };

    /// So that a history of a few tiny writes has every kind of file, and inline data too.
    pub(super) const SIMULATED: Self = Self {
        file_bytes: 300,
        free_catalog_bytes: 0,
        min_block_rows: 0,
        inline_value_bytes: 24,
        inline_masked_rows: 1,
        few_moved_rows: 2,
    };

    /// Delta readers need every block and mask as a file.
    pub fn allow_inline(&self, schema: &Schema) -> bool {
        !schema.is_published() && schema.block_rows() >= self.min_block_rows
    }
}

impl Workspace {
    /// Packs the snapshots of `commit`, and adds the bases that it writes to `used`.
    pub(super) fn pack_snapshots(
        &self,
        commit: &mut Commit,
        used: &mut HashSet<(TableId, TableFile)>,
    ) -> Result<()> {
        let store = &self.store;
        for snapshot in std::mem::take(&mut commit.snapshots) {
            (snapshot.validate_in(commit.number)).map_err(Error::internal)?;
            let (table, mut snapshot) = (snapshot.table, Arc::unwrap_or_clone(snapshot));
            let encoded = Arc::new(rmp_serde::to_vec(&snapshot).map_err(Error::internal)?);
            let old = snapshot.base;
            let is_due =
                old.spent_bytes.saturating_sub(old.file_bytes) > store.thresholds.file_bytes;
            // A base that cannot be read is replaced as well.
            let kept = (!is_due).then(|| store.base(table, old.file, commit.number).ok());
            let base = match kept.flatten() {
                Some(base) => base,
                None => {
                    let id = store.new_id();
                    let file = envelope::encode(&BaseFile::new(id, &encoded)?)?;
                    snapshot.base = Base {
                        file: Some(id),
                        file_bytes: file.len() as u64,
                        spent_bytes: 0,
                    };
                    self.write(table, TableFile::Base(id), file.into())?;
                    used.insert((table, TableFile::Base(id)));
                    store.remember(Key::Base(table, id), &encoded, encoded.len());
                    encoded.clone()
                }
            };
            commit.packed.push(Packed::new(snapshot, &encoded, &base)?);
        }
        Ok(())
    }
}

impl Store {
    /// Seals the catalog's recent changes if that is due, and gives the layer's path and bytes.
    pub(super) fn pack_catalog(&self, commit: &mut Commit) -> Result<Option<(String, Vec<u8>)>> {
        let catalog = &mut commit.catalog;
        let bytes = catalog.recent_bytes()?;
        if bytes > self.thresholds.free_catalog_bytes {
            catalog.spent_bytes = catalog.spent_bytes.saturating_add(bytes);
        }
        // The layers that are merged into the new one cost about as much again.
        if catalog.spent_bytes <= 2 * self.thresholds.file_bytes {
            return Ok(None);
        }
        let file = catalog.seal(commit.number, self.new_id())?;
        Ok(catalog.layer_paths().next().map(|path| (path, file)))
    }

    /// The snapshot of `table` that `commit` carries, if it changed that table.
    pub fn carried(&self, commit: &Commit, table: TableId) -> Result<Option<Arc<Snapshot>>> {
        let Some(packed) = commit.packed.iter().find(|packed| packed.table == table) else {
            let mut plain = commit.snapshots.iter();
            return Ok(plain.find(|snapshot| snapshot.table == table).cloned());
        };
        if let Some(snapshot) = packed.unpacked.get() {
            return Ok(Some(snapshot.clone()));
        }
        let base = self.base(table, packed.base.file, commit.number)?;
        let path = self.full_path(&paths::commit(commit.number));
        let snapshot = Arc::new(packed.unpack(&path, commit.number, &base)?);
        Ok(Some(packed.unpacked.get_or_init(|| snapshot).clone()))
    }

    /// What the snapshot in `commit` is compressed against.
    fn base(&self, table: TableId, id: Option<Id>, commit: u64) -> Result<Arc<Vec<u8>>> {
        let Some(id) = id else {
            return Ok(Arc::default());
        };
        self.cached_or(Key::Base(table, id), || {
            let bytes = self.read_table_file(table, TableFile::Base(id), None, commit)?;
            let path = self.full_path(&TableFile::Base(id).path(table));
            let file: BaseFile = envelope::decode(&path, &bytes)?;
            let encoded = match file.id == id {
                true => file.encoded(),
                false => Err("it holds another base"),
            };
            let encoded = encoded.map_err(|cause| Error::damaged(&path, cause))?;
            let length = encoded.len();
            Ok((encoded, length))
        })
    }

    /// Makes the catalog of `commit` whole.
    pub(super) fn attach_layers(&self, commit: &Commit) -> Result<()> {
        let catalog = &commit.catalog;
        if catalog.attached().is_some() {
            return Ok(());
        }
        let head = self.known_head();
        let held = head.as_ref().and_then(|head| head.catalog.attached());
        let layer = |layer: &LayerRef| {
            let mut held = held.unwrap_or_default().iter();
            match held.find(|held| held.id == layer.id) {
                Some(held) => Ok(held.clone()),
                None => self.layer(layer, commit.number),
            }
        };
        // Starting threads would take longer than reading from a disk does.
        let layers = match self.is_remote() {
            true => self.pool.map(&catalog.layers, layer)?,
            false => catalog.layers.iter().map(layer).collect::<Result<_>>()?,
        };
        catalog.attach(layers);
        Ok(())
    }

    /// A layer of the catalog of `commit`.
    pub fn layer(&self, layer: &LayerRef, commit: u64) -> Result<Arc<Layer>> {
        self.cached_or(Key::Layer(layer.id), || {
            let Some(bytes) = self.read(&layer.path(), None)? else {
                return Err(match commit < self.floor()? {
                    true => self.expired(),
                    false => self.missing(&layer.path()),
                });
            };
            let path = self.full_path(&layer.path());
            let decoded: Layer = envelope::decode(&path, &bytes)?;
            match decoded.id == layer.id {
                true => Ok((decoded, 2 * bytes.len())),
                false => Err(Error::damaged(&path, "it holds another layer")),
            }
        })
    }

    /// The layer files, and their sizes, that no commit from `oldest` on needs. A catalog never
    /// takes a layer back, and a writer that brings one for a number up to `oldest` has lost.
    pub fn unused_layers(&self, oldest: &Commit) -> Result<Vec<(String, u64)>> {
        // Below the floor it could be a stray commit.
        if self.floor()? > oldest.number {
            return Err(self.expired());
        }
        let needed: Vec<_> = oldest.catalog.layer_paths().collect();
        let listed = self.list(paths::CATALOG)?.into_iter();
        let old = listed.filter_map(|file| {
            let (commit, id) = paths::parse_layer(&file.name)?;
            (commit <= oldest.number).then(|| (paths::layer(commit, id), file.bytes))
        });
        Ok(old.filter(|(path, _)| !needed.contains(path)).collect())
    }
}
