//! The server's password, and the checks of a client's proof of it.

use std::path::Path;

use mysql_common::scramble::{scramble_native, scramble_sha256};
use subtle::ConstantTimeEq;
use upfuse_storage::{Error, ErrorKind, Result};

const VARIABLE: &str = "UPFUSE_PASSWORD";

/// It has no `Debug` or `Display`, so that it cannot reach a log.
pub struct Password(Vec<u8>);

impl Password {
    /// From `file` if one is given, or else from the environment.
    pub fn load(file: Option<&Path>) -> Result<Option<Self>> {
        let (mut bytes, place) = match (file, std::env::var_os(VARIABLE)) {
            (Some(path), _) => {
                let place = format!("the password file {}", path.display());
                let bytes = std::fs::read(path).map_err(|error| {
                    Error::new(ErrorKind::Io, format!("cannot read {place}: {error}"))
                })?;
                (bytes, place)
            }
            (None, Some(value)) => (value.into_encoded_bytes(), VARIABLE.to_owned()),
            (None, None) => return Ok(None),
        };
        while file.is_some() && matches!(bytes.last(), Some(b'\n' | b'\r')) {
            bytes.pop();
        }
        // An empty secret is more often a failed deployment than a wish for no password.
        if bytes.is_empty() {
            let message = format!("{place} is empty; put a password in it, or do without it");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Some(Self(bytes)))
    }

    /// Whether `given` is the password. The time taken reveals nothing of it, not even its length.
    pub(super) fn is(&self, given: &[u8]) -> bool {
        scramble_sha256(&[], given).is_some_and(|digest| self.made_sha2_proof(&[], &digest))
    }

    /// Checks the answer of `caching_sha2_password` to `salt`.
    pub(super) fn made_sha2_proof(&self, salt: &[u8], proof: &[u8]) -> bool {
        scramble_sha256(salt, &self.0).is_some_and(|right| right[..].ct_eq(proof).into())
    }

    /// Checks the answer of `mysql_native_password` to `salt`.
    pub(super) fn made_native_proof(&self, salt: &[u8], proof: &[u8]) -> bool {
        scramble_native(salt, &self.0).is_some_and(|right| right[..].ct_eq(proof).into())
    }
}
