//! The frame around every metadata file: magic, format version, kind, body and checksum.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result};

/// The newest format that this build reads, and the one that it writes.
pub const FORMAT_VERSION: u16 = 2;
const MAGIC: &[u8; 4] = b"UPFS";
const HEADER_BYTES: usize = 7;
/// Above what the deepest column type needs, and far below what would overflow a stack.
const MAX_DEPTH: usize = 96;

/// The body of a metadata file.
pub(crate) trait Stored: Serialize + DeserializeOwned {
    const KIND: u8;

    /// Checks what the rest of the engine takes for granted.
    fn validate(&self) -> Result<(), &'static str>;

    /// Brings a body that was written in format `version` up to date.
    fn migrate(&mut self, _version: u16) {}
}

pub(crate) fn encode<T: Stored>(body: &T) -> Result<Vec<u8>> {
    body.validate().map_err(Error::internal)?;
    let body = rmp_serde::to_vec(body).map_err(Error::internal)?;
    Ok(wrap(T::KIND, &body))
}

pub(crate) fn wrap(kind: u8, body: &[u8]) -> Vec<u8> {
    let mut bytes = [MAGIC, &FORMAT_VERSION.to_le_bytes()[..], &[kind], body].concat();
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    bytes
}

pub(crate) fn decode<T: Stored>(path: &str, bytes: &[u8]) -> Result<T> {
    let damaged = |cause: &dyn std::fmt::Display| Error::damaged(path, cause);
    let (framed, checksum) = match bytes.split_last_chunk::<4>() {
        Some((framed, checksum)) if framed.len() >= HEADER_BYTES => (framed, checksum),
        _ => return Err(damaged(&"it is too short")),
    };
    if crc32c::crc32c(framed) != u32::from_le_bytes(*checksum) {
        return Err(damaged(&"its checksum does not match"));
    }
    let (header, body) = framed.split_at(HEADER_BYTES);
    if !header.starts_with(MAGIC) {
        return Err(damaged(&"upfuse did not write it"));
    }
    let version = u16::from_le_bytes([header[4], header[5]]);
    if version > FORMAT_VERSION {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "the file {path} has format version {version}, and this upfuse reads versions up \
                 to {FORMAT_VERSION}: use a newer upfuse"
            ),
        ));
    }
    if header[6] != T::KIND {
        return Err(damaged(&"it is another kind of file"));
    }
    let mut decoded: T = decode_body(path, body)?;
    decoded.validate().map_err(|cause| damaged(&cause))?;
    decoded.migrate(version);
    Ok(decoded)
}

pub(crate) fn decode_body<T: DeserializeOwned>(path: &str, body: &[u8]) -> Result<T> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(body);
    deserializer.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut deserializer).map_err(|error| Error::damaged(path, error))
}

/// Turns a broken rule into the error that [`Stored::validate`] returns.
pub(super) fn require(rule: bool, otherwise: &'static str) -> Result<(), &'static str> {
    if rule { Ok(()) } else { Err(otherwise) }
}
