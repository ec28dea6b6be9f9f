//! The handshake: TLS, and the proof that a client knows the password.

use bytes::BufMut;
use mysql_common::collations::{Collation, CollationId};
use mysql_common::constants::{CapabilityFlags as Flags, StatusFlags};
use mysql_common::packets::{AuthSwitchRequest, HandshakePacket};
use mysql_common::proto::MySerialize;
use upfuse_sql::frontend::{Login, Method, PasswordHash, ROOT, SERVER_VERSION, Verifier};
use upfuse_storage::Error;
use upfuse_syntax::mysql::packets::{Credentials, Greeting, PacketError};

use super::columns::TEXT_COLLATION;
use super::errors::{ACCESS_DENIED, ErrorPacket, NEEDS_TLS, UNKNOWN_CHARSET};
use super::transport::{Disconnect, Transport};
use crate::Shared;
use crate::accounts::Claim;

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
    .union(Flags::CLIENT_LOCAL_FILES)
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

/// What a client that has been let in asks for.
pub(super) struct Admitted {
    pub login: Login,
    pub database: Vec<u8>,
    pub collation: String,
}

/// Also returns what both sides can do. The OK is not sent.
pub(super) async fn log_in(
    transport: &mut Transport,
    shared: &Shared,
    id: u32,
) -> Result<(Admitted, Flags), Disconnect> {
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
    let admitted = authenticate(transport, shared, credentials, Some(salt)).await?;
    Ok((admitted, capabilities))
}

/// Checks the user and the password. `salt` is the one that the proof in `credentials` answers;
/// without one the client is asked again.
pub(super) async fn authenticate(
    transport: &mut Transport,
    shared: &Shared,
    credentials: Credentials,
    salt: Option<Salt>,
) -> Result<Admitted, Disconnect> {
    // A client that prefers another method than ours sends no proof, and waits to be asked.
    let (method, has_answered) = match &credentials.method[..] {
        b"" | NATIVE => (Method::Native, true),
        SHA2 => (Method::Sha2, credentials.proof.len() > 1),
        _ => (Method::Sha2, false),
    };
    let given = salt.filter(|_| has_answered);
    let given = given.map(|salt| (salt, credentials.proof));
    let mut exchange = Exchange {
        has_password: given.as_ref().is_some_and(|(_, proof)| is_given(proof)),
        transport,
        shared,
        method,
    };
    let login = match credentials.user == ROOT.as_bytes() {
        true => exchange.is_root(given).await?.then(Login::root),
        false => {
            let claim = shared.accounts.claim(&credentials.user).await;
            let claim = claim.map_err(cannot_check)?;
            let is_proved = exchange.is_user(&claim, given).await?;
            claim.user.as_ref().filter(|_| is_proved).map(Login::of)
        }
    };
    let has_password = exchange.has_password;
    let Some(login) = login else {
        shared.processes.count_failed_login();
        let message = format!(
            "Access denied for user '{:.64}' (using password: {})",
            String::from_utf8_lossy(&credentials.user),
            if has_password { "YES" } else { "NO" }
        );
        return Err(ACCESS_DENIED.with_message(message).into());
    };
    if UNSAFE_COLLATIONS.contains(&credentials.collation) {
        let message = "all text is UTF-8; connect with the character set utf8mb4";
        return Err(UNKNOWN_CHARSET.with_message(message).into());
    }
    if method == Method::Sha2 && has_password {
        // "The fast check passed": the password itself never has to be sent.
        transport.send(|packet| packet.put_slice(&[1, 3]));
    }
    let collation = Collation::from(CollationId::from(credentials.collation));
    Ok(Admitted {
        login,
        database: credentials.database,
        collation: collation.collation().to_owned(),
    })
}

/// A new salt, and the client's answer to it. Nobody can have recorded that answer before.
type FreshProof = (Salt, Vec<u8>);

/// The questions to one client.
struct Exchange<'a> {
    transport: &'a mut Transport,
    shared: &'a Shared,
    method: Method,
    /// Whether its last answer was made from a password.
    has_password: bool,
}

impl Exchange<'_> {
    async fn is_root(&mut self, given: Option<FreshProof>) -> Result<bool, Disconnect> {
        let (salt, proof) = match given {
            Some(given) => given,
            None => self.ask_afresh().await?,
        };
        Ok(match &self.shared.password {
            Some(password) => password.verifier(self.method).accepts(&salt[..20], &proof),
            None => !self.has_password,
        })
    }

    /// A fresh proof is checked by the user's verifier, which only the answer to the user's fixed
    /// challenge unmasks. That answer could be replayed, so it is enough by itself only where nobody
    /// can listen. That spares a second question, which MySQL's own client would not take.
    async fn is_user(
        &mut self,
        claim: &Claim,
        mut fresh: Option<FreshProof>,
    ) -> Result<bool, Disconnect> {
        let accounts = &self.shared.accounts;
        if fresh.is_none() && self.shared.is_exposed {
            fresh = Some(self.ask_afresh().await?);
        }
        let passes = |verifier: Verifier| {
            (fresh.as_ref()).is_none_or(|(salt, proof)| verifier.accepts(&salt[..20], proof))
        };
        if fresh.is_some() {
            let is_known = accounts.remembered(claim, self.method).is_some_and(passes);
            if is_known || !self.has_password {
                return Ok(is_known);
            }
        }
        let answer = self.ask(&PasswordHash::challenge(&claim.name)).await?;
        let verifier = accounts.unmask(claim, self.method, answer).await;
        Ok(verifier.map_err(cannot_check)?.is_some_and(passes))
    }

    async fn ask_afresh(&mut self) -> Result<FreshProof, Disconnect> {
        let salt = fresh_salt()?;
        Ok((salt, self.ask(&salt[..20]).await?))
    }

    async fn ask(&mut self, challenge: &[u8]) -> Result<Vec<u8>, Disconnect> {
        let method = match self.method {
            Method::Native => NATIVE,
            Method::Sha2 => SHA2,
        };
        let request = AuthSwitchRequest::new(method, [challenge, &[0]].concat());
        self.transport.send(|packet| request.serialize(packet));
        self.transport.flush().await?;
        let answer = self.transport.receive(MAX_LOGIN_BYTES).await?;
        self.has_password = is_given(&answer);
        Ok(answer.into())
    }
}

fn is_given(proof: &[u8]) -> bool {
    !matches!(proof, [] | [0])
}

/// The client has not logged in, so it does not learn the cause.
fn cannot_check(error: Error) -> ErrorPacket {
    Error::new(
        error.kind(),
        "the users cannot be read from the newest commit",
    )
    .into()
}

/// Some clients read the salt as text, so it is printable ASCII.
fn fresh_salt() -> Result<Salt, Disconnect> {
    let mut salt = Salt::default();
    getrandom::fill(&mut salt).map_err(|_| Disconnect::Silent)?;
    salt = salt.map(|byte| b'0' + byte % 64);
    salt[20] = 0;
    Ok(salt)
}
