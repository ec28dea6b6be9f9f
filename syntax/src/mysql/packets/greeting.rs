//! What a client says when it logs in, or changes its user.

use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::io::ParseBuf;

use super::PacketError;

/// The answer to the server's handshake.
pub struct Greeting {
    /// The parts of the protocol that the client uses.
    pub capabilities: Flags,
    /// `None` asks for TLS, within which the client greets again.
    pub credentials: Option<Credentials>,
}

/// Who a client says it is, and the session that it asks for.
pub struct Credentials {
    /// The user's name, in the client's character set.
    pub user: Vec<u8>,
    /// The password, scrambled with the salt by `method`.
    pub proof: Vec<u8>,
    /// The name of the authentication plugin. Empty if the client gave none.
    pub method: Vec<u8>,
    /// Empty for the default.
    pub database: Vec<u8>,
    /// MySQL's number for the session's collation.
    pub collation: u16,
}

impl Greeting {
    /// Reads a whole packet.
    pub fn decode(packet: &[u8]) -> Result<Self, PacketError> {
        let mut bytes = ParseBuf(packet);
        let bits = bytes.checked_eat_u32_le().ok_or(PacketError::Malformed)?;
        let capabilities = Flags::from_bits_truncate(bits);
        if !capabilities.contains(Flags::CLIENT_PROTOCOL_41 | Flags::CLIENT_SECURE_CONNECTION) {
            return Err(PacketError::TooOld);
        }
        let Some([_, _, _, _, collation, ..]) = bytes.checked_eat(28) else {
            return Err(PacketError::Malformed);
        };
        let credentials = match bytes.is_empty() && capabilities.contains(Flags::CLIENT_SSL) {
            true => None,
            false => Some(
                login_credentials(bytes, capabilities, *collation).ok_or(PacketError::Malformed)?,
            ),
        };
        Ok(Self {
            capabilities,
            credentials,
        })
    }
}

fn login_credentials(
    mut bytes: ParseBuf<'_>,
    capabilities: Flags,
    collation: u8,
) -> Option<Credentials> {
    let user = terminated(&mut bytes)?;
    let proof = match capabilities.contains(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA) {
        true => bytes.checked_eat_lenenc_str()?,
        false => bytes.checked_eat_u8_str()?,
    };
    let mut optional = |flag| match capabilities.contains(flag) {
        true => terminated(&mut bytes).unwrap_or_default(),
        false => Vec::new(),
    };
    Some(Credentials {
        user,
        proof: proof.to_vec(),
        database: optional(Flags::CLIENT_CONNECT_WITH_DB),
        method: optional(Flags::CLIENT_PLUGIN_AUTH),
        collation: collation.into(),
    })
}

/// The body of COM_CHANGE_USER.
pub(super) fn change_user_credentials(mut bytes: ParseBuf<'_>) -> Option<Credentials> {
    Some(Credentials {
        user: terminated(&mut bytes)?,
        proof: bytes.checked_eat_u8_str()?.to_vec(),
        database: terminated(&mut bytes)?,
        collation: bytes.checked_eat_u16_le().unwrap_or_default(),
        method: terminated(&mut bytes).unwrap_or_default(),
    })
}

/// Bytes up to a zero.
pub(super) fn terminated(bytes: &mut ParseBuf<'_>) -> Option<Vec<u8>> {
    let length = bytes.0.iter().position(|&byte| byte == 0)?;
    Some(bytes.checked_eat(length + 1)?[..length].to_vec())
}
