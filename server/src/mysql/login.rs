//! The handshake: TLS, and the proof that a client knows the password.

use bytes::BufMut;
use mysql_common::collations::{Collation, CollationId};
use mysql_common::constants::{CapabilityFlags as Flags, StatusFlags};
use mysql_common::packets::{AuthSwitchRequest, HandshakePacket};
use mysql_common::proto::MySerialize;
use upfuse_sql::frontend::SERVER_VERSION;
use upfuse_syntax::mysql::packets::{Credentials, Greeting, PacketError};

use super::columns::TEXT_COLLATION;
use super::errors::{ACCESS_DENIED, NEEDS_TLS, UNKNOWN_CHARSET};
use super::transport::{Disconnect, Transport};
use crate::{Shared, USER};

const SHA2: &[u8] = b"caching_sha2_password";
const NATIVE: &[u8] = b"mysql_native_password";
/// Leaves room for connection attributes.
const MAX_LOGIN_BYTES: usize = 128 << 10;
/// Big5, Shift JIS, GBK, cp932 and GB18030, in which a backslash or a backtick can be the second
/// byte of a character. Their clients would escape strings differently from how we read them.
const UNSAFE_COLLATIONS: &[u16] = &[1, 84, 13, 88, 28, 87, 95, 96, 248, 249, 250];
const OFFERED: Flags = Flags::CLIENT_LONG_PASSWORD
    .union(Flags::CLIENT_FOUND_ROWS)
    .union(Flags::CLIENT_LONG_FLAG)
    .union(Flags::CLIENT_CONNECT_WITH_DB)
    .union(Flags::CLIENT_PROTOCOL_41)
    .union(Flags::CLIENT_INTERACTIVE)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_MULTI_STATEMENTS)
    .union(Flags::CLIENT_MULTI_RESULTS)
    .union(Flags::CLIENT_PS_MULTI_RESULTS)
    .union(Flags::CLIENT_PLUGIN_AUTH)
    .union(Flags::CLIENT_CONNECT_ATTRS)
    .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(Flags::CLIENT_DEPRECATE_EOF);

/// With the zero that ends it on the wire.
type Salt = [u8; 21];

pub(super) struct Login {
    /// What both sides can do.
    pub capabilities: Flags,
    pub database: Vec<u8>,
    pub collation: String,
}

/// The OK is not sent.
pub(super) async fn log_in(
    transport: &mut Transport,
    shared: &Shared,
    id: u32,
) -> Result<Login, Disconnect> {
    let mut offered = OFFERED;
    offered.set(Flags::CLIENT_SSL, shared.tls.is_some());
    let salt = fresh_salt()?;
    let (head, tail) = salt.split_first_chunk().ok_or(Disconnect::Silent)?;
    let handshake = HandshakePacket::new(
        10,
        SERVER_VERSION.as_bytes(),
        id,
        *head,
        Some(tail),
        offered,
        TEXT_COLLATION,
        StatusFlags::SERVER_STATUS_AUTOCOMMIT,
        // Every client has this one built in or asks for the other; some of MariaDB's give up when
        // they are offered a method that they lack.
        Some(NATIVE),
    );
    transport.send(|packet| handshake.serialize(packet));
    transport.flush().await?;
    let mut greeting = Greeting::decode(&transport.receive(MAX_LOGIN_BYTES).await?)?;
    match (&shared.tls, &greeting.credentials) {
        (Some(acceptor), None) => {
            transport.start_tls(acceptor).await?;
            greeting = Greeting::decode(&transport.receive(MAX_LOGIN_BYTES).await?)?;
        }
        (Some(_), Some(_)) => {
            let message = "the server has a certificate and requires TLS; turn it on in the client";
            return Err(NEEDS_TLS.with_message(message).into());
        }
        (None, _) => {}
    }
    let capabilities = greeting.capabilities & offered;
    let credentials = greeting.credentials.ok_or(PacketError::Malformed)?;
    let collation = Collation::from(CollationId::from(credentials.collation));
    Ok(Login {
        capabilities,
        collation: collation.collation().to_owned(),
        database: authenticate(transport, shared, credentials, Some(salt)).await?,
    })
}

/// Checks the user and the password, and returns the database asked for. `salt` is the one that
/// the proof in `credentials` answers; without one the client is asked again.
pub(super) async fn authenticate(
    transport: &mut Transport,
    shared: &Shared,
    credentials: Credentials,
    salt: Option<Salt>,
) -> Result<Vec<u8>, Disconnect> {
    let method = match &credentials.method[..] {
        b"" | NATIVE => NATIVE,
        _ => SHA2,
    };
    // A client that prefers another method than ours sends no proof, and waits to be asked.
    let has_answered = match &credentials.method[..] {
        b"" | NATIVE => true,
        SHA2 => credentials.proof.len() > 1,
        _ => false,
    };
    let (salt, proof) = match salt {
        Some(salt) if has_answered => (salt, credentials.proof.into()),
        _ => {
            let salt = fresh_salt()?;
            transport.send(|packet| AuthSwitchRequest::new(method, &salt[..]).serialize(packet));
            transport.flush().await?;
            (salt, transport.receive(MAX_LOGIN_BYTES).await?)
        }
    };
    let has_password = !matches!(proof[..], [] | [0]);
    let knows_password = match &shared.password {
        Some(password) if method == SHA2 => password.made_sha2_proof(&salt[..20], &proof),
        Some(password) => password.made_native_proof(&salt[..20], &proof),
        None => !has_password,
    };
    if !knows_password || credentials.user != USER.as_bytes() {
        shared.processes.count_failed_login();
        let message = format!(
            "Access denied for user '{:.64}' (using password: {})",
            String::from_utf8_lossy(&credentials.user),
            if has_password { "YES" } else { "NO" }
        );
        return Err(ACCESS_DENIED.with_message(message).into());
    }
    if UNSAFE_COLLATIONS.contains(&credentials.collation) {
        let message = "all text is UTF-8; connect with the character set utf8mb4";
        return Err(UNKNOWN_CHARSET.with_message(message).into());
    }
    if method == SHA2 && has_password {
        // "The fast check passed": we hold the password itself, so it never has to be sent.
        transport.send(|packet| packet.put_slice(&[1, 3]));
    }
    Ok(credentials.database)
}

/// Some clients read the salt as text, so it is printable ASCII.
fn fresh_salt() -> Result<Salt, Disconnect> {
    let mut salt = Salt::default();
    getrandom::fill(&mut salt).map_err(|_| Disconnect::Silent)?;
    salt = salt.map(|byte| b'0' + byte % 64);
    salt[20] = 0;
    Ok(salt)
}
