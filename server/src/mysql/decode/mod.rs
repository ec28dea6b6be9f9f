//! Reads what clients send. It does no I/O and trusts no length, and the fuzzer runs it as it is.
//!
//! `mysql_common` reads packets as a client would, and panics on some that a server must expect.
//! So only its checked primitives are used here.

mod command;
mod frames;
mod greeting;
mod parameters;

pub(super) use self::command::Command;
pub(super) use self::frames::Frames;
pub(super) use self::greeting::{Credentials, Greeting};
pub(super) use self::parameters::{ParameterType, parameters};
use super::Parameter;

/// Why bytes from a client are refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    OutOfOrder,
    TooLarge,
    Malformed,
    /// The protocol from before MySQL 4.1.
    TooOld,
}
