//! The commands of a client that has logged in.

use bytes::Bytes;
use mysql_common::io::ParseBuf;

use super::{Credentials, Fault, greeting};

pub(crate) enum Command {
    Quit,
    UseDatabase(Bytes),
    Query(Bytes),
    /// The columns of a table.
    ListFields(Vec<u8>),
    Statistics,
    Kill(u32),
    Ping,
    ChangeUser(Credentials),
    Prepare(Bytes),
    Execute {
        statement: u32,
        /// For [`super::parameters`], which needs to know the statement.
        parameters: Bytes,
    },
    /// A piece of one parameter, ahead of `Execute`.
    LongData {
        statement: u32,
        position: u16,
        data: Bytes,
    },
    Close(u32),
    /// Forgets a statement's long data.
    Reset(u32),
    AllowManyStatements(bool),
    ResetConnection,
    Unknown(u8),
}

impl Command {
    pub(crate) fn decode(packet: &Bytes) -> Result<Self, Fault> {
        Self::read(packet).ok_or(Fault::Malformed)
    }

    fn read(packet: &Bytes) -> Option<Self> {
        let mut bytes = ParseBuf(packet);
        let rest = |bytes: ParseBuf<'_>| packet.slice(packet.len() - bytes.len()..);
        Some(match bytes.checked_eat_u8()? {
            0x01 => Self::Quit,
            0x02 => Self::UseDatabase(rest(bytes)),
            0x03 => Self::Query(rest(bytes)),
            0x04 => Self::ListFields(greeting::terminated(&mut bytes)?),
            0x09 => Self::Statistics,
            0x0c => Self::Kill(bytes.checked_eat_u32_le()?),
            0x0e => Self::Ping,
            0x11 => Self::ChangeUser(greeting::at_change(bytes)?),
            0x16 => Self::Prepare(rest(bytes)),
            0x17 => {
                let statement = bytes.checked_eat_u32_le()?;
                // A client that asked for a cursor copes with getting all rows at once.
                let _cursor_and_iterations = bytes.checked_eat(5)?;
                Self::Execute {
                    statement,
                    parameters: rest(bytes),
                }
            }
            0x18 => Self::LongData {
                statement: bytes.checked_eat_u32_le()?,
                position: bytes.checked_eat_u16_le()?,
                data: rest(bytes),
            },
            0x19 => Self::Close(bytes.checked_eat_u32_le()?),
            0x1a => Self::Reset(bytes.checked_eat_u32_le()?),
            0x1b => Self::AllowManyStatements(bytes.checked_eat_u16_le()? == 0),
            0x1f => Self::ResetConnection,
            code => Self::Unknown(code),
        })
    }
}
