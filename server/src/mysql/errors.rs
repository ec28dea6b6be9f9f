//! Errors with MySQL's codes and SQLSTATEs, which drivers turn into their exception classes.

use upfuse_storage::{Error, ErrorKind};

use super::decode::Fault;

/// An error number and its SQLSTATE.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Code(pub u16, pub &'static [u8; 5]);

pub(super) const TOO_MANY_CONNECTIONS: Code = Code(1040, b"08004");
pub(super) const ACCESS_DENIED: Code = Code(1045, b"28000");
pub(super) const UNKNOWN_COMMAND: Code = Code(1047, b"08S01");
pub(super) const SHUTTING_DOWN: Code = Code(1053, b"08S01");
pub(super) const SYNTAX: Code = Code(1064, b"42000");
pub(super) const EMPTY_QUERY: Code = Code(1065, b"42000");
pub(super) const UNKNOWN_CONNECTION: Code = Code(1094, b"HY000");
const UNKNOWN: Code = Code(1105, b"HY000");
pub(super) const UNKNOWN_CHARSET: Code = Code(1115, b"42000");
pub(super) const TOO_MANY_COLUMNS: Code = Code(1117, b"HY000");
pub(super) const PACKET_TOO_LARGE: Code = Code(1153, b"08S01");
pub(super) const UNKNOWN_STATEMENT: Code = Code(1243, b"HY000");
pub(super) const INTERRUPTED: Code = Code(1317, b"70100");
const BAD_VALUE: Code = Code(1366, b"HY000");
pub(super) const TOO_MANY_PARAMETERS: Code = Code(1390, b"HY000");
pub(super) const TOO_MANY_STATEMENTS: Code = Code(1461, b"42000");
pub(super) const TIMED_OUT: Code = Code(3024, b"HY000");
pub(super) const NEEDS_TLS: Code = Code(3159, b"HY000");

/// MySQL's codes are finer than our kinds, so the words of a message tell them apart. Of those of
/// its kind, the words that come first in the message decide: what follows may quote a user.
const BY_WORDS: &[(ErrorKind, &str, Code)] = {
    use ErrorKind::{AlreadyExists, Invalid, Io, NotFound, Unsupported};
    const NO_COLUMN: Code = Code(1054, b"42S22");
    const NO_DATABASE: Code = Code(1049, b"42000");
    const NO_FILE: Code = Code(1017, b"HY000");
    const NO_FUNCTION: Code = Code(1305, b"42000");
    const NO_TABLE: Code = Code(1146, b"42S02");
    const VALUE_COUNT: Code = Code(1136, b"21S01");
    &[
        (AlreadyExists, "database ", Code(1007, b"HY000")),
        (AlreadyExists, "column ", Code(1060, b"42S21")),
        (AlreadyExists, "table ", Code(1050, b"42S01")),
        (AlreadyExists, "view ", Code(1050, b"42S01")),
        (NotFound, "no table ", NO_TABLE),
        (NotFound, " does not exist; there are", NO_TABLE),
        (NotFound, "no view ", NO_TABLE),
        (NotFound, "no database ", NO_DATABASE),
        (NotFound, "database ", NO_DATABASE),
        (NotFound, "no column ", NO_COLUMN),
        (NotFound, "unknown column ", NO_COLUMN),
        (NotFound, "no file ", NO_FILE),
        (NotFound, "cannot write ", Code(1004, b"HY000")),
        (NotFound, "no connection ", UNKNOWN_CONNECTION),
        (NotFound, "no query ", UNKNOWN_CONNECTION),
        (NotFound, "unknown setting ", Code(1193, b"HY000")),
        (NotFound, "unknown table function ", NO_FUNCTION),
        (Invalid, "syntax error: ", SYNTAX),
        (Invalid, "Invalid function ", NO_FUNCTION),
        (Invalid, "no column ", NO_COLUMN),
        (Invalid, "Ambiguous reference", Code(1052, b"23000")),
        (Invalid, " is NOT NULL, but", Code(1048, b"23000")),
        (Invalid, " does not fit column ", BAD_VALUE),
        (Invalid, " cannot hold values of type ", BAD_VALUE),
        (Invalid, " of VALUES has ", VALUE_COUNT),
        (Invalid, " columns, but ", VALUE_COUNT),
        (Invalid, "division by zero", Code(1365, b"22012")),
        (Invalid, "overflow", Code(1690, b"22003")),
        (Invalid, "the server refuses ", Code(1290, b"HY000")),
        (Invalid, "in read-only mode", Code(1836, b"HY000")),
        (Io, "(fresh_read_timeout)", TIMED_OUT),
        (Invalid, "READ ONLY", Code(1792, b"25006")),
        (Invalid, "needs more memory than", Code(1038, b"HY001")),
        (Unsupported, "unknown character set ", UNKNOWN_CHARSET),
        (Unsupported, "read only variable", Code(1238, b"HY000")),
    ]
};

/// What an ERR packet says.
#[derive(Clone)]
pub(super) struct ErrorPacket {
    pub code: Code,
    pub message: String,
}

impl Code {
    pub(super) fn with_message(self, message: impl Into<String>) -> ErrorPacket {
        ErrorPacket {
            code: self,
            message: message.into(),
        }
    }
}

impl From<Error> for ErrorPacket {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let fitting = BY_WORDS.iter().filter(|(kind, ..)| *kind == error.kind());
        let found = fitting.filter_map(|(_, words, code)| Some((message.find(words)?, *code)));
        let by_words = found.min_by_key(|(position, _)| *position);
        let by_kind = match error.kind() {
            ErrorKind::DuplicateKey => Code(1062, b"23000"),
            // As for a deadlock, the cure is to run the transaction again.
            ErrorKind::Conflict => Code(1213, b"40001"),
            ErrorKind::Unsupported => Code(1235, b"42000"),
            ErrorKind::Cancelled => INTERRUPTED,
            ErrorKind::Damaged | ErrorKind::Io => Code(1030, b"HY000"),
            ErrorKind::Internal => Code(1815, b"HY000"),
            _ => UNKNOWN,
        };
        match by_words.map_or(by_kind, |(_, code)| code) {
            BAD_VALUE if message.ends_with(": it is too long") => Code(1406, b"22001"),
            code => code,
        }
        .with_message(message)
    }
}

impl From<Fault> for ErrorPacket {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::OutOfOrder => Code(1156, b"08S01").with_message("got packets out of order"),
            Fault::TooLarge => PACKET_TOO_LARGE.with_message(
                "the packet is larger than max_allowed_packet; split it, or raise --max-packet",
            ),
            Fault::Malformed => Code(1835, b"HY000").with_message("malformed communication packet"),
            Fault::TooOld => Code(1251, b"08004").with_message(
                "the client speaks a protocol from before MySQL 4.1; use a newer one",
            ),
        }
    }
}
