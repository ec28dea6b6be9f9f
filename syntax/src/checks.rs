//! The checks that a MySQL client can switch off, as every dump does.
//!
//! What upfuse cannot enforce is refused. With its check off it is left out instead, with a note.

use crate::cursor::Cursor;
use crate::error::{Result, unsupported};

/// Which checks a session has switched off.
#[derive(Clone, Copy, Default)]
pub struct Checks {
    /// `unique_checks = 0`.
    pub skips_unique: bool,
    /// `foreign_key_checks = 0`.
    pub skips_foreign_keys: bool,
}

impl Checks {
    /// Whether all are off, as they are while a dump is loaded.
    pub fn are_off(self) -> bool {
        self.skips_unique && self.skips_foreign_keys
    }
}

/// What must be off for something to be left out.
#[derive(Clone, Copy)]
pub(crate) enum Check {
    Unique,
    ForeignKeys,
    /// For what has no switch of its own.
    All,
}

impl Cursor {
    /// Fails with `refusal` unless `check` is off.
    pub(crate) fn require_off(&self, check: Check, refusal: &str) -> Result<()> {
        let (is_off, variables) = match check {
            Check::Unique => (self.checks.skips_unique, "unique_checks"),
            Check::ForeignKeys => (self.checks.skips_foreign_keys, "foreign_key_checks"),
            Check::All => (
                self.checks.are_off(),
                "unique_checks = 0, foreign_key_checks",
            ),
        };
        match (is_off, self.is_mysql) {
            (true, _) => Ok(()),
            (false, false) => Err(unsupported(refusal)),
            (false, true) => Err(unsupported(format!(
                "{refusal}. To go on without it, as a dump does, SET {variables} = 0"
            ))),
        }
    }
}
