//! Snapshots as commits store them: compressed, with an earlier snapshot as the dictionary.
//!
//! What a snapshot shares with that *base* takes a few bytes, so a commit costs what has changed
//! since. The base is a file of the table, and no commit depends on another.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use super::envelope::{self, Stored};
use super::paths::{Id, TableId};
use super::snapshot::{Base, Publication, Snapshot};
use crate::{Error, Result};

/// Beyond this, zstd's usual search no longer reaches all of the base.
const LONG_BYTES: usize = 512 << 10;
/// A damaged length must not make us reserve more.
const MAX_BYTES: u64 = 1 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Packed {
    pub table: TableId,
    pub id: Id,
    pub publication: Option<Publication>,
    pub base: Base,
    patch: ByteBuf,
    #[serde(skip)]
    pub unpacked: OnceLock<Arc<Snapshot>>,
}

impl Packed {
    /// `encoded` is the snapshot's body, and `base` that of its base.
    pub fn new(mut snapshot: Snapshot, encoded: &[u8], base: &[u8]) -> Result<Self> {
        let patch = compress(encoded, base)?;
        let spent_bytes = &mut snapshot.base.spent_bytes;
        *spent_bytes = spent_bytes.saturating_add(patch.len() as u64);
        Ok(Self {
            table: snapshot.table,
            id: snapshot.id,
            publication: snapshot.publication,
            base: snapshot.base,
            patch,
            unpacked: Arc::new(snapshot).into(),
        })
    }

    /// The size of the snapshot's body.
    pub fn encoded_bytes(&self) -> usize {
        content_bytes(&self.patch).unwrap_or(0)
    }

    pub fn encoded(&self, base: &[u8]) -> Result<Vec<u8>, &'static str> {
        decompress(&self.patch, base)
    }

    /// The snapshot, from the commit of this `number` at `path`.
    pub fn unpack(&self, path: &str, number: u64, base: &[u8]) -> Result<Snapshot> {
        let damaged = |cause| Error::damaged(path, cause);
        let encoded = self.encoded(base).map_err(damaged)?;
        let mut snapshot: Snapshot = envelope::decode_body(path, &encoded)?;
        snapshot.validate_in(number).map_err(damaged)?;
        if (snapshot.table, snapshot.id) != (self.table, self.id) {
            return Err(damaged("it holds another snapshot"));
        }
        snapshot.base = self.base;
        Ok(snapshot)
    }
}

/// The body of a snapshot, which later ones are compressed against.
#[derive(Serialize, Deserialize)]
pub(crate) struct BaseFile {
    pub id: Id,
    compressed: ByteBuf,
}

impl BaseFile {
    pub fn new(id: Id, encoded: &[u8]) -> Result<Self> {
        let compressed = compress(encoded, &[])?;
        Ok(Self { id, compressed })
    }

    pub fn encoded(&self) -> Result<Vec<u8>, &'static str> {
        decompress(&self.compressed, &[])
    }
}

impl Stored for BaseFile {
    const KIND: u8 = b'B';

    fn validate(&self) -> Result<(), &'static str> {
        Ok(())
    }
}

fn compress(bytes: &[u8], base: &[u8]) -> Result<ByteBuf> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::internal("a snapshot is over the limit of 1 GiB"));
    }
    let failed = |code| Error::internal(zstd_safe::get_error_name(code));
    let mut context = CCtx::create();
    let is_long = base.len() > LONG_BYTES;
    if is_long {
        let long = CParameter::EnableLongDistanceMatching(true);
        context.set_parameter(long).map_err(failed)?;
    }
    context.ref_prefix(base).map_err(failed)?;
    let mut compressed = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    context.compress2(&mut compressed, bytes).map_err(failed)?;
    compressed.shrink_to_fit();
    Ok(compressed.into())
}

fn content_bytes(compressed: &[u8]) -> Option<usize> {
    let bytes = zstd_safe::get_frame_content_size(compressed).ok()??;
    (bytes <= MAX_BYTES).then_some(bytes as usize)
}

fn decompress(compressed: &[u8], base: &[u8]) -> Result<Vec<u8>, &'static str> {
    let length = content_bytes(compressed).ok_or("a snapshot has an impossible size")?;
    let (mut context, mut bytes) = (DCtx::create(), Vec::with_capacity(length));
    context
        .ref_prefix(base)
        .and_then(|_| context.decompress(&mut bytes, compressed))
        .map_err(zstd_safe::get_error_name)?;
    Ok(bytes)
}
