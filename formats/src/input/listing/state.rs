//! What tells whether a listed file is finished, and whether it is the one that was seen before.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::time::UNIX_EPOCH;

use upfuse_storage::Result;
use xxhash_rust::xxh3::Xxh3;

use super::{ListedFile, Origin};
use crate::input::read_error;

const BUFFER_BYTES: u64 = 1 << 20;

impl ListedFile {
    /// Whether it lies on a disk, where a file has its name before it is complete.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.origin, Origin::File(_))
    }

    /// [`Self::modified`], in microseconds since 1970.
    pub fn modified_us(&self) -> Option<i64> {
        let since = self.modified?.duration_since(UNIX_EPOCH).ok()?;
        since.as_micros().try_into().ok()
    }

    /// Text that changes with the contents: an object's ETag, or a hash, for which a file is read.
    pub fn checksum(&self) -> Result<Option<String>> {
        let Origin::File(path) = &self.origin else {
            return Ok(self.etag.clone());
        };
        let mut hasher = Hasher(Xxh3::new());
        let buffer = self.bytes.clamp(1, BUFFER_BYTES) as usize;
        File::open(path)
            .and_then(|file| io::copy(&mut BufReader::with_capacity(buffer, file), &mut hasher))
            .map_err(|error| read_error(&self.name, &error))?;
        Ok(Some(format!("{:032x}", hasher.0.digest128())))
    }

    /// Whether a process is known to have it open for writing. Linux tells that of files on its own
    /// disks, to their owner and to root.
    pub fn is_open_for_writing(&self) -> bool {
        match &self.origin {
            Origin::File(path) => File::open(path).is_ok_and(|file| has_writer(&file)),
            _ => false,
        }
    }
}

struct Hasher(Xxh3);

impl Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A read lease is refused while the file is open for writing. It ends when `file` is closed.
#[cfg(target_os = "linux")]
fn has_writer(file: &File) -> bool {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    let file = file.as_raw_fd();
    // A writer that comes during the lease raises a signal. The usual one would end this process,
    // and SIGURG is ignored.
    // SAFETY: both calls take only integers, and the descriptor is open.
    let is_refused = unsafe {
        libc::fcntl(file, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file, libc::F_SETLEASE, libc::F_RDLCK) != 0
    };
    is_refused && io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
}

#[cfg(not(target_os = "linux"))]
fn has_writer(_: &File) -> bool {
    false
}
