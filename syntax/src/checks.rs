//! The checks that a MySQL client can switch off, as every dump does.
//!
//! What upfuse cannot enforce is refused. With its check off it is left out instead, with a note.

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
