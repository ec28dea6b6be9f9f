//! Character sets and collations. All text is UTF-8, and compares by bytes.

use crate::error::{Error, Result, unsupported};

const UTF_8: [&str; 4] = ["utf8", "utf8mb3", "utf8mb4", "ascii"];

/// Refuses a character set that is not UTF-8 or a subset of it.
pub fn check_charset(name: &str) -> Result<()> {
    match UTF_8.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        true => Ok(()),
        false => Err(Error::CharacterSet(name.to_owned())),
    }
}

/// Refuses a collation that does not compare bytes.
pub fn check_collation(name: &str) -> Result<()> {
    let name = name.to_lowercase();
    let charset = name.split('_').next().unwrap_or_default();
    match name == "binary" || name.ends_with("_bin") && UTF_8.contains(&charset) {
        true => Ok(()),
        false => Err(unsupported(format!(
            "text compares by bytes, so COLLATE {name:.80} cannot be honoured; use utf8mb4_bin"
        ))),
    }
}
