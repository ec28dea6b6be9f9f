//! The values of `sql_mode`.

use crate::error::{Result, invalid, unsupported};

pub(super) const DEFAULT: &str =
    "ONLY_FULL_GROUP_BY,STRICT_ALL_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO";

const HONOURED: &[&str] = &[
    "ANSI_QUOTES",
    "NO_AUTO_VALUE_ON_ZERO",
    "NO_BACKSLASH_ESCAPES",
    "REAL_AS_FLOAT",
];

/// With these or without, a statement gives MySQL's result or an error.
const IGNORED: &[&str] = &[
    "ALLOW_INVALID_DATES",
    "ERROR_FOR_DIVISION_BY_ZERO",
    "IGNORE_SPACE",
    "NO_AUTO_CREATE_USER",
    "NO_DIR_IN_CREATE",
    "NO_ENGINE_SUBSTITUTION",
    "NO_UNSIGNED_SUBTRACTION",
    "NO_ZERO_DATE",
    "NO_ZERO_IN_DATE",
    "ONLY_FULL_GROUP_BY",
    "PIPES_AS_CONCAT",
    "STRICT_ALL_TABLES",
    "STRICT_TRANS_TABLES",
    "TRADITIONAL",
];

const UNSUPPORTED: &[&str] = &[
    "HIGH_NOT_PRECEDENCE",
    "PAD_CHAR_TO_FULL_LENGTH",
    "TIME_TRUNCATE_FRACTIONAL",
];

const ANSI: &[&str] = &[
    "REAL_AS_FLOAT",
    "PIPES_AS_CONCAT",
    "ANSI_QUOTES",
    "IGNORE_SPACE",
    "ONLY_FULL_GROUP_BY",
    "ANSI",
];

/// The modes of `value` in upper case, each once, with those that ANSI stands for.
pub(super) fn checked(value: &str) -> Result<String> {
    let value = value.to_uppercase();
    let mut modes = Vec::new();
    for word in value.split(',').map(str::trim) {
        let meant = match word {
            "" => &[],
            "ANSI" => ANSI,
            _ if HONOURED.contains(&word) || IGNORED.contains(&word) => &[word][..],
            _ if UNSUPPORTED.contains(&word) => {
                let message = format!("the sql_mode {word} is not supported; leave it out");
                return Err(unsupported(message));
            }
            _ => return Err(invalid(format!("there is no sql_mode {word:.80}"))),
        };
        for mode in meant {
            if !modes.contains(mode) {
                modes.push(*mode);
            }
        }
    }
    Ok(modes.join(","))
}
