//! Bounds the memory of queries, and gives them files to spill to.

mod batch_file;
mod first_try;
mod pool;
mod sizes;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;
use upfuse_storage::util::lock;

pub(crate) use self::batch_file::{BatchFile, Extent};
pub(crate) use self::first_try::FirstTry;
use self::pool::QueryPool;
pub(crate) use self::sizes::{pieces, trimmed, trimmed_array, used_bytes};

const READ_BYTES: u64 = 128 << 10;

/// Queries get half of the limit: the write that one feeds, and the caches, need the rest.
pub(crate) fn query_bytes(memory_limit: u64) -> usize {
    usize::try_from(memory_limit / 2).unwrap_or(usize::MAX)
}

pub(crate) fn query_resources(memory_limit: u64) -> Result<Arc<RuntimeEnv>> {
    let spills = DiskManagerMode::Custom(Arc::new(AnonymousFiles));
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(QueryPool::new(query_bytes(memory_limit))))
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(spills))
        .build_arc()
}

/// Unlinked temporary files, which the system frees however the process ends.
struct AnonymousFiles;

impl TempFileFactory for AnonymousFiles {
    fn create_temp_file(&self, _description: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(AnonymousFile::new()?))
    }
}

fn spill_error(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let message = format!("cannot spill to {}: {error}; set TMPDIR", folder.display());
    io::Error::new(error.kind(), message)
}

/// Readers and the writer share one handle, so each seeks before it acts.
#[derive(Clone)]
struct AnonymousFile(Arc<Mutex<File>>);

impl AnonymousFile {
    fn new() -> io::Result<Self> {
        let file = tempfile::tempfile().map_err(spill_error)?;
        Ok(Self(Arc::new(Mutex::new(file))))
    }

    fn lock(&self) -> MutexGuard<'_, File> {
        lock(&self.0)
    }

    fn read_from(&self, offset: u64, max_bytes: u64) -> io::Result<Bytes> {
        let mut file = self.lock();
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::with_capacity(max_bytes as usize);
        (&*file).take(max_bytes).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl SpillFile for AnonymousFile {
    fn size(&self) -> Option<u64> {
        self.lock().metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (file, mut offset) = (self.clone(), 0);
        let chunks = std::iter::from_fn(move || match file.read_from(offset, READ_BYTES) {
            Ok(bytes) if bytes.is_empty() => None,
            Ok(bytes) => {
                offset += bytes.len() as u64;
                Some(Ok(bytes))
            }
            Err(error) => Some(Err(DataFusionError::from(error))),
        });
        Ok(Box::pin(futures::stream::iter(chunks)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for AnonymousFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.lock();
        file.seek(SeekFrom::End(0))?;
        file.write(bytes).map_err(spill_error)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for AnonymousFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
