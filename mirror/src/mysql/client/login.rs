//! The handshake: the server's greeting, TLS, and the password.

use mysql_common::constants::CapabilityFlags as Capability;
use mysql_common::scramble::{scramble_native, scramble_sha256};

use super::{Failure, PacketStream, Version, refuse_error};
use crate::mysql::bytes::{Bytes, Malformed, lossy};
use crate::source::{Endpoint, Fault, TlsMode, invalid};

const NATIVE: &str = "mysql_native_password";
const CACHING_SHA2: &str = "caching_sha2_password";
const SHA256: &str = "sha256_password";
const UTF8MB4: u8 = 45;
const NONCE_BYTES: usize = 20;
const MAX_ROUNDS: usize = 8;

struct Login<'a> {
    password: &'a [u8],
    method: String,
    nonce: Vec<u8>,
    is_protected: bool,
}

pub(super) fn log_in(packets: &mut PacketStream, endpoint: &Endpoint) -> Result<Version, Failure> {
    let mut greeting = Bytes(refuse_error(packets.read()?)?);
    if greeting.byte()? != 10 {
        return Err(invalid(format!("{endpoint} is not a MySQL or MariaDB server")).into());
    }
    let version = Version::parse(&lossy(greeting.terminated()));
    greeting.take(4)?;
    let mut nonce = greeting.take(8)?.to_vec();
    greeting.byte()?;
    let offered = Capability::from_bits_truncate(greeting.integer(2)? as u32);
    greeting.take(16)?;
    nonce.extend_from_slice(greeting.take(NONCE_BYTES - 8)?);
    greeting.terminated();
    let is_native = greeting.terminated() != CACHING_SHA2.as_bytes();

    let has_tls = offered.contains(Capability::CLIENT_SSL);
    if !has_tls && endpoint.tls >= TlsMode::Require {
        let message = format!("{endpoint} offers no TLS: {}", endpoint.no_tls_advice());
        return Err(invalid(message).into());
    }
    let mut login = Login {
        password: endpoint.password.as_deref().unwrap_or_default().as_bytes(),
        method: if is_native { NATIVE } else { CACHING_SHA2 }.into(),
        nonce,
        is_protected: has_tls && endpoint.tls != TlsMode::Disable,
    };
    let mut wanted = Capability::CLIENT_LONG_PASSWORD
        | Capability::CLIENT_PROTOCOL_41
        | Capability::CLIENT_TRANSACTIONS
        | Capability::CLIENT_SECURE_CONNECTION
        | Capability::CLIENT_MULTI_STATEMENTS
        | Capability::CLIENT_MULTI_RESULTS
        | Capability::CLIENT_PLUGIN_AUTH;
    wanted.set(Capability::CLIENT_SSL, login.is_protected);
    let mut response = [wanted.bits(), 1 << 30].map(u32::to_le_bytes).concat();
    response.push(UTF8MB4);
    response.resize(32, 0);
    if login.is_protected {
        packets.write(&response)?;
        packets.start_tls(endpoint)?;
    }
    let proof = login.first_proof()?;
    let (user, method) = (endpoint.user.as_bytes(), login.method.as_bytes());
    packets.write(
        &[
            &response,
            user,
            &[0, proof.len() as u8],
            &proof,
            method,
            &[0],
        ]
        .concat(),
    )?;

    for _ in 0..MAX_ROUNDS {
        let mut packet = Bytes(refuse_error(packets.read()?)?);
        let answer = match (packet.byte()?, packet.0) {
            (0, _) => return Ok(version),
            (0xFE, _) => {
                login.method = lossy(packet.terminated());
                login.nonce = packet.0.iter().copied().take(NONCE_BYTES).collect();
                login.first_proof()?
            }
            // The server's cache knows the password, or it does not.
            (1, [3]) => continue,
            (1, [4]) => login.password_or_key_request(2),
            (1, key) => login.encrypted_password(key)?,
            _ => break,
        };
        packets.write(&answer)?;
    }
    Err(Malformed.into())
}

impl Login<'_> {
    fn first_proof(&self) -> Result<Vec<u8>, Fault> {
        let (nonce, password) = (&self.nonce, self.password);
        Ok(match &*self.method {
            NATIVE => scramble_native(nonce, password).map_or(Vec::new(), Vec::from),
            CACHING_SHA2 => scramble_sha256(nonce, password).map_or(Vec::new(), Vec::from),
            SHA256 if password.is_empty() => vec![0],
            SHA256 => self.password_or_key_request(1),
            other => {
                return Err(invalid(format!(
                    "the source wants the login method {other}: give the mirror a user with \
                     {CACHING_SHA2} or {NATIVE}"
                )));
            }
        })
    }

    fn password_or_key_request(&self, request: u8) -> Vec<u8> {
        match self.is_protected {
            true => [self.password, &[0]].concat(),
            false => vec![request],
        }
    }

    fn encrypted_password(&self, key: &[u8]) -> Result<Vec<u8>, Fault> {
        let password = self.password.iter().chain(&[0]);
        let mixed = password.zip(self.nonce.iter().cycle()).map(|(a, b)| a ^ b);
        let mixed: Vec<u8> = mixed.collect();
        // The library panics on a key that it cannot read, and on a password too long for the key.
        std::panic::catch_unwind(|| mysql_common::crypto::encrypt(&mixed, key)).map_err(|_| {
            invalid("cannot encrypt the password with the source's key: use ?sslmode=require")
        })
    }
}
