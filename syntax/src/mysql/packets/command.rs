//! The commands of a client that has logged in.

use bytes::Bytes;
use mysql_common::io::ParseBuf;

use super::{Credentials, PacketError, greeting};

/// One request of a client.
pub enum Command {
    /// COM_QUIT.
    Quit,
    /// COM_INIT_DB, with the database's name.
    UseDatabase(Bytes),
    /// COM_QUERY, with its text.
    Query(Bytes),
    /// COM_FIELD_LIST: asks for the columns of this table.
    ListFields(Vec<u8>),
    /// COM_STATISTICS.
    Statistics,
    /// COM_PROCESS_KILL, with a connection's number.
    Kill(u32),
    /// COM_PING.
    Ping,
    /// COM_CHANGE_USER.
    ChangeUser(Credentials),
    /// COM_STMT_PREPARE, with its text.
    Prepare(Bytes),
    /// COM_STMT_EXECUTE.
    Execute {
        /// The prepared statement's number.
        statement: u32,
        /// For [`super::parameters`], which needs to know the statement.
        parameters: Bytes,
    },
    /// COM_STMT_SEND_LONG_DATA: a piece of one parameter, ahead of `Execute`.
    LongData {
        /// The prepared statement's number.
        statement: u32,
        /// Which parameter, counted from 0.
        position: u16,
        /// Goes after the earlier pieces.
        data: Bytes,
    },
    /// COM_STMT_CLOSE.
    Close(u32),
    /// COM_STMT_RESET: forgets a statement's long data.
    Reset(u32),
    /// COM_SET_OPTION: whether a query may hold several statements.
    AllowManyStatements(bool),
    /// COM_RESET_CONNECTION.
    ResetConnection,
    /// Any other command, by its code.
    Unknown(u8),
}

impl Command {
    /// Reads a whole packet. The command shares its memory.
    pub fn decode(packet: &Bytes) -> Result<Self, PacketError> {
        Self::read(packet).ok_or(PacketError::Malformed)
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
            0x11 => Self::ChangeUser(greeting::change_user_credentials(bytes)?),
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
