//! Holds the events of a transaction that a savepoint or XA may yet take back.
//!
//! Events have the excluded columns too, so each is encrypted with a key that stays in memory.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SystemRandom, generate};
use tempfile::SpooledTempFile;
use upfuse_storage::{Error, ErrorKind};

use super::event::Event;
use crate::source::{Fault, Result};

/// What a transaction buffers beyond this goes to a temporary file.
const MEMORY_BUFFER_BYTES: usize = 1 << 20;
const HEAD_BYTES: usize = 16;

pub(super) struct Buffered {
    file: SpooledTempFile,
    bytes: u64,
    /// Made for the first event.
    key: Option<LessSafeKey>,
    /// How many events were ever pushed, which gives each its own nonce.
    pushed: u64,
    /// Whether it may change a mirrored table.
    pub is_relevant: bool,
}

/// Buffered events that are being passed on.
pub(super) struct Released {
    reader: BufReader<SpooledTempFile>,
    bytes_left: u64,
    key: Option<LessSafeKey>,
}

impl Default for Buffered {
    fn default() -> Self {
        Self {
            file: SpooledTempFile::new(MEMORY_BUFFER_BYTES),
            bytes: 0,
            key: None,
            pushed: 0,
            is_relevant: false,
        }
    }
}

impl Buffered {
    pub fn len(&self) -> u64 {
        self.bytes
    }

    pub fn push(&mut self, event: &Event) -> Result<()> {
        let record = self.seal(event.bytes()).map_err(cipher_failed);
        let record = record.map_err(cannot_buffer)?;
        self.bytes += record.len() as u64;
        self.file.write_all(&record).map_err(cannot_buffer)
    }

    /// The event's number, its encrypted length, and itself.
    fn seal(&mut self, event: &[u8]) -> Result<Vec<u8>, ring::error::Unspecified> {
        let key = match &self.key {
            Some(key) => key,
            None => {
                let secret: [u8; 16] = generate(&SystemRandom::new())?.expose();
                let key = UnboundKey::new(&AES_128_GCM, &secret)?;
                self.key.insert(LessSafeKey::new(key))
            }
        };
        self.pushed += 1;
        let length = (event.len() + AES_128_GCM.tag_len()) as u64;
        let mut record = [&self.pushed.to_le_bytes(), &length.to_le_bytes(), event].concat();
        let (nonce, body) = (nonce(self.pushed), &mut record[HEAD_BYTES..]);
        let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), body)?;
        record.extend_from_slice(tag.as_ref());
        Ok(record)
    }

    pub fn truncate(&mut self, bytes: u64) -> Result<()> {
        self.bytes = bytes;
        let sought = self.file.seek(SeekFrom::Start(bytes));
        sought.map(drop).map_err(cannot_buffer)
    }

    pub fn release(mut self) -> Result<Released> {
        self.file.rewind().map_err(cannot_buffer)?;
        Ok(Released {
            reader: BufReader::new(self.file),
            bytes_left: self.bytes,
            key: self.key,
        })
    }
}

impl Released {
    /// Puts the next event in `event`, if one is left.
    pub fn next(&mut self, event: &mut Event) -> Result<bool> {
        let Some(key) = self.key.as_ref().filter(|_| self.bytes_left > 0) else {
            return Ok(false);
        };
        let mut read = || -> io::Result<u64> {
            let mut head = [[0; 8]; 2];
            self.reader.read_exact(head.as_flattened_mut())?;
            let ([number, length], mut body) = (head.map(u64::from_le_bytes), Vec::new());
            (&mut self.reader).take(length).read_to_end(&mut body)?;
            let plain = key.open_in_place(nonce(number), Aad::empty(), &mut body);
            event.read_from(&mut &*plain.map_err(cipher_failed)?)?;
            Ok(HEAD_BYTES as u64 + length)
        };
        self.bytes_left = (self.bytes_left).saturating_sub(read().map_err(cannot_buffer)?);
        Ok(true)
    }
}

fn nonce(number: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..8].copy_from_slice(&number.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

fn cipher_failed(_: ring::error::Unspecified) -> io::Error {
    io::Error::other("an event could not be encrypted or decrypted")
}

fn cannot_buffer(error: io::Error) -> Fault {
    let message = format!("cannot hold a transaction in a temporary file: {error}. Set TMPDIR");
    Error::new(ErrorKind::Io, message).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(body: &[u8]) -> Event {
        let mut bytes = [&[0; 19], body].concat();
        let length = bytes.len() as u32;
        bytes[9..13].copy_from_slice(&length.to_le_bytes());
        let mut event = Event::default();
        event.read_from(&mut &bytes[..]).unwrap();
        event
    }

    #[test]
    fn the_file_shows_no_value_and_gives_back_what_was_not_rolled_back() {
        let large = b"123-45-6789".repeat(100_000);
        let mut buffered = Buffered::default();
        buffered.push(&event(&large)).unwrap();
        let savepoint = buffered.len();
        buffered.push(&event(b"rolled back, and longer")).unwrap();
        buffered.truncate(savepoint).unwrap();
        buffered.push(&event(b"kept")).unwrap();

        let mut stored = Vec::new();
        buffered.file.rewind().unwrap();
        buffered.file.read_to_end(&mut stored).unwrap();
        assert!(buffered.file.is_rolled() && stored.len() > large.len());
        assert!(memchr::memmem::find(&stored, b"123-45-6789").is_none());

        let (mut released, mut found) = (buffered.release().unwrap(), Event::default());
        for body in [&large[..], b"kept"] {
            assert!(released.next(&mut found).unwrap());
            assert!(found.bytes() == event(body).bytes());
        }
        assert!(!released.next(&mut found).unwrap());
    }
}
