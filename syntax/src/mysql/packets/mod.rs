//! Decodes the packets that clients send. It does no I/O and trusts no length.
//!
//! `mysql_common` reads packets as a client would, and panics on some that a server must expect.
//! So only its checked primitives are used here.

mod command;
mod frames;
mod greeting;
mod parameters;

pub use self::command::Command;
pub use self::frames::Frames;
pub use self::greeting::{Credentials, Greeting};
pub use self::parameters::{ParameterType, parameters};
use super::Parameter;

/// Why bytes from a client are refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PacketError {
    /// A frame has the wrong sequence number.
    OutOfOrder,
    /// The packet is longer than the caller allows.
    TooLarge,
    /// The packet ends early, or holds what its format forbids.
    Malformed,
    /// The protocol from before MySQL 4.1.
    TooOld,
}
