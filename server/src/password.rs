//! The password of root, which the server is started with.

use std::path::Path;

use upfuse_sql::frontend::{Method, Verifier};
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
        let answer = Method::Sha2.answer(given, &[]);
        self.verifier(Method::Sha2).accepts(&[], &answer)
    }

    pub(super) fn verifier(&self, method: Method) -> Verifier {
        Verifier::of(method, &self.0)
    }
}
