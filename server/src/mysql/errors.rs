//! Errors with MySQL's codes and SQLSTATEs, which drivers turn into their exception classes.

use upfuse_storage::error::Detail;
use upfuse_storage::{Error, ErrorKind};
use upfuse_syntax::mysql::packets::PacketError;

use super::wording::as_mysql;
use crate::hints::WithOption;

/// An error number and its SQLSTATE.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Code(pub u16, pub &'static [u8; 5]);

pub(super) const TOO_MANY_CONNECTIONS: Code = Code(1040, b"08004");
pub(super) const ACCESS_DENIED: Code = Code(1045, b"28000");
pub(super) const UNKNOWN_COMMAND: Code = Code(1047, b"08S01");
pub(super) const SHUTTING_DOWN: Code = Code(1053, b"08S01");
pub(super) const SYNTAX: Code = Code(1064, b"42000");
pub(super) const EMPTY_QUERY: Code = Code(1065, b"42000");
pub(super) const UNKNOWN_CHARSET: Code = Code(1115, b"42000");
pub(super) const TOO_MANY_COLUMNS: Code = Code(1117, b"HY000");
pub(super) const PACKET_TOO_LARGE: Code = Code(1153, b"08S01");
pub(super) const UNKNOWN_STATEMENT: Code = Code(1243, b"HY000");
pub(super) const INTERRUPTED: Code = Code(1317, b"70100");
pub(super) const TOO_MANY_PARAMETERS: Code = Code(1390, b"HY000");
pub(super) const TOO_MANY_STATEMENTS: Code = Code(1461, b"42000");
pub(super) const TIMED_OUT: Code = Code(3024, b"HY000");
pub(super) const NEEDS_TLS: Code = Code(3159, b"HY000");

/// What an ERR packet says.
#[derive(Clone)]
pub(super) struct ErrorPacket {
    pub code: Code,
    pub error: Error,
}

impl Code {
    pub(super) fn with_message(self, message: impl Into<String>) -> ErrorPacket {
        ErrorPacket {
            code: self,
            error: Error::new(ErrorKind::Invalid, message),
        }
    }

    fn of_kind(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::DuplicateKey => Code(1062, b"23000"),
            // As after a deadlock, the client should run the transaction again.
            ErrorKind::Conflict => Code(1213, b"40001"),
            ErrorKind::Unsupported => Code(1235, b"42000"),
            ErrorKind::Cancelled => INTERRUPTED,
            ErrorKind::Damaged | ErrorKind::Io => Code(1030, b"HY000"),
            ErrorKind::Internal => Code(1815, b"HY000"),
            _ => Code(1105, b"HY000"),
        }
    }

    fn of_detail(kind: ErrorKind, detail: Detail) -> Option<Self> {
        let is_taken = kind == ErrorKind::AlreadyExists;
        Some(match detail {
            Detail::Database if is_taken => Code(1007, b"HY000"),
            Detail::Database => Code(1049, b"42000"),
            Detail::Table if is_taken => Code(1050, b"42S01"),
            Detail::Table => Code(1146, b"42S02"),
            Detail::DatabaseToDrop => Code(1008, b"HY000"),
            Detail::TableToDrop => Code(1051, b"42S02"),
            Detail::TemporaryInView => Code(1352, b"HY000"),
            Detail::LocalFiles => Code(3948, b"42000"),
            Detail::Column if is_taken => Code(1060, b"42S21"),
            Detail::Column => Code(1054, b"42S22"),
            Detail::Function => Code(1305, b"42000"),
            Detail::Setting => Code(1193, b"HY000"),
            Detail::Connection => Code(1094, b"HY000"),
            Detail::CharacterSet => UNKNOWN_CHARSET,
            Detail::InputFile if kind == ErrorKind::NotFound => Code(1017, b"HY000"),
            Detail::OutputFile if kind == ErrorKind::NotFound => Code(1004, b"HY000"),
            Detail::Syntax => SYNTAX,
            Detail::AmbiguousColumn => Code(1052, b"23000"),
            Detail::ValueCount => Code(1136, b"21S01"),
            Detail::NullValue => Code(1048, b"23000"),
            Detail::BadValue => Code(1366, b"HY000"),
            Detail::ValueTooLong => Code(1406, b"22001"),
            Detail::DivisionByZero => Code(1365, b"22012"),
            Detail::Overflow => Code(1690, b"22003"),
            Detail::OutOfMemory => Code(1038, b"HY001"),
            Detail::Timeout => TIMED_OUT,
            Detail::Forbidden => Code(1290, b"HY000"),
            Detail::ReadOnlyServer => Code(1836, b"HY000"),
            Detail::ReadOnlyTransaction => Code(1792, b"25006"),
            Detail::ReadOnlySetting => Code(1238, b"HY000"),
            Detail::User => Code(1396, b"HY000"),
            Detail::Grant => Code(1141, b"42000"),
            Detail::TableDenied => Code(1142, b"42000"),
            Detail::DatabaseDenied => Code(1044, b"42000"),
            Detail::ServerDenied => Code(1227, b"42000"),
            Detail::LoginEnded => ACCESS_DENIED,
            Detail::BrokenView => Code(1356, b"HY000"),
            _ => return None,
        })
    }
}

impl WithOption for ErrorPacket {
    fn with_option(mut self, name: &'static str) -> Self {
        self.error = self.error.with_option(name);
        self
    }
}

impl From<Error> for ErrorPacket {
    fn from(error: Error) -> Self {
        let kind = error.kind();
        let code = error
            .detail()
            .and_then(|detail| Code::of_detail(kind, detail));
        let code = code.unwrap_or_else(|| Code::of_kind(kind));
        let error = as_mysql(code.0, error);
        Self { code, error }
    }
}

impl From<PacketError> for ErrorPacket {
    fn from(fault: PacketError) -> Self {
        match fault {
            PacketError::OutOfOrder => {
                Code(1156, b"08S01").with_message("got packets out of order")
            }
            PacketError::TooLarge => PACKET_TOO_LARGE
                .with_message("the packet is larger than max_allowed_packet; split it, or raise ")
                .with_option("max_packet"),
            PacketError::Malformed => {
                Code(1835, b"HY000").with_message("malformed communication packet")
            }
            PacketError::TooOld => Code(1251, b"08004").with_message(
                "the client speaks a protocol from before MySQL 4.1; use a newer one",
            ),
        }
    }
}
