//! Batches spilled to disk. The file has no name, so it goes with the process, however that ends.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use super::Store;
use super::local::failed;
use crate::util::{compacted, lock, value_bytes};
use crate::{Error, Result};

/// The system lets one thread at a time write to a file, so threads that meet use several.
const LANES: usize = 4;

/// Batches on disk, which threads can write and read at once.
pub struct SpillFile {
    store: Arc<Store>,
    lanes: [Lane; LANES],
}

#[derive(Default)]
struct Lane {
    /// Made at first use.
    file: OnceLock<File>,
    /// Locked while it is written.
    length: Mutex<u64>,
}

/// Where one batch lies in a [`SpillFile`].
#[derive(Clone, Copy)]
pub struct Spilled {
    lane: usize,
    offset: u64,
    bytes: usize,
    checksum: u32,
}

impl SpillFile {
    pub(crate) fn new(store: &Arc<Store>) -> Result<Self> {
        let spill = Self {
            store: store.clone(),
            lanes: Default::default(),
        };
        spill.file(0)?;
        Ok(spill)
    }

    fn file(&self, lane: usize) -> Result<&File> {
        if let Some(file) = self.lanes[lane].file.get() {
            return Ok(file);
        }
        let file = tempfile::tempfile_in(self.store.spill_folder());
        let file = file.map_err(|error| spill_failed(&self.store, &error))?;
        Ok(self.lanes[lane].file.get_or_init(|| file))
    }

    /// Adds a batch, and says where it lies.
    pub fn write(&self, batch: &RecordBatch) -> Result<Spilled> {
        let columns = batch
            .columns()
            .iter()
            .map(compacted)
            .collect::<Result<_>>()?;
        let batch = RecordBatch::try_new(batch.schema(), columns)?;
        let buffer = Vec::with_capacity(
            batch.columns().iter().map(value_bytes).sum::<usize>() * 9 / 8 + 4096,
        );
        let mut writer = StreamWriter::try_new(buffer, batch.schema_ref())?;
        writer.write(&batch)?;
        let bytes = writer.into_inner()?;
        let free = |lane: usize| Some((lane, self.lanes[lane].length.try_lock().ok()?));
        let first = || (0, lock(&self.lanes[0].length));
        let (lane, mut length) = (0..LANES).find_map(free).unwrap_or_else(first);
        let written = self.file(lane)?.write_all_at(&bytes, *length);
        written.map_err(|error| spill_failed(&self.store, &error))?;
        let offset = *length;
        *length += bytes.len() as u64;
        drop(length);
        self.store
            .metrics
            .storage()
            .bytes_spilled
            .inc_by(bytes.len() as u64);
        Ok(Spilled {
            lane,
            offset,
            bytes: bytes.len(),
            checksum: crc32c::crc32c(&bytes),
        })
    }

    /// Reads a batch back.
    pub fn read(&self, spilled: Spilled) -> Result<RecordBatch> {
        let mut bytes = MutableBuffer::from_len_zeroed(spilled.bytes);
        let read = self
            .file(spilled.lane)?
            .read_exact_at(&mut bytes, spilled.offset);
        read.map_err(|error| spill_failed(&self.store, &error))?;
        if crc32c::crc32c(&bytes) != spilled.checksum {
            return Err(spill_failed(
                &self.store,
                &io::Error::other("it changed on the disk"),
            ));
        }
        // SAFETY: these are the bytes that `write` made from valid arrays, as the checksum shows.
        let mut decoder = unsafe { StreamDecoder::new().with_skip_validation(true) };
        let batch = decoder.decode(&mut Buffer::from(bytes))?;
        batch.ok_or_else(|| Error::internal("a spilled batch is empty"))
    }
}

fn spill_failed(store: &Store, error: &io::Error) -> Error {
    failed("spill to a file in", &store.spill_folder(), error)
}
