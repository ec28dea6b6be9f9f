//! MySQL's privileges, as sets.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

/// The name of each privilege. Its position is its bit in a stored grant, so new ones go last.
const NAMES: [&str; 27] = [
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "CREATE",
    "DROP",
    "ALTER",
    "INDEX",
    "CREATE VIEW",
    "SHOW VIEW",
    "REFERENCES",
    "TRIGGER",
    "GRANT OPTION",
    "CREATE TEMPORARY TABLES",
    "LOCK TABLES",
    "EVENT",
    "EXECUTE",
    "CREATE ROUTINE",
    "ALTER ROUTINE",
    "FILE",
    "PROCESS",
    "SUPER",
    "CREATE USER",
    "RELOAD",
    "SHOW DATABASES",
    "REPLICATION CLIENT",
    "REPLICATION SLAVE",
];

/// A set of privileges. Those without a constant here are kept and shown, and allow nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Privileges(pub u32);

#[allow(missing_docs, reason = "each is the privilege of its name")]
impl Privileges {
    pub const SELECT: Self = Self(1);
    pub const INSERT: Self = Self(1 << 1);
    pub const UPDATE: Self = Self(1 << 2);
    pub const DELETE: Self = Self(1 << 3);
    pub const CREATE: Self = Self(1 << 4);
    pub const DROP: Self = Self(1 << 5);
    pub const ALTER: Self = Self(1 << 6);
    pub const INDEX: Self = Self(1 << 7);
    pub const CREATE_VIEW: Self = Self(1 << 8);
    pub const SHOW_VIEW: Self = Self(1 << 9);
    pub const GRANT_OPTION: Self = Self(1 << 12);
    pub const CREATE_TEMPORARY_TABLES: Self = Self(1 << 13);
    pub const FILE: Self = Self(1 << 19);
    pub const PROCESS: Self = Self(1 << 20);
    pub const SUPER: Self = Self(1 << 21);
    pub const CREATE_USER: Self = Self(1 << 22);
}

impl Privileges {
    /// What MySQL calls USAGE.
    pub const NONE: Self = Self(0);
    /// Those that read or change a table or a view.
    pub const USING_A_TABLE: Self = Self((1 << 10) - 1);
    /// Those that can be granted on a table.
    pub const OF_A_TABLE: Self = Self((1 << 13) - 1);
    /// Those that can be granted on a database.
    pub const OF_A_DATABASE: Self = Self((1 << 19) - 1);
    /// Those that can be granted on `*.*`.
    pub const EVERY: Self = Self((1 << NAMES.len()) - 1);

    /// Each privilege with its name.
    pub(crate) fn each() -> impl Iterator<Item = (&'static str, Self)> {
        NAMES.into_iter().zip((0..).map(|bit| Self(1 << bit)))
    }

    /// The names of those in this set.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::each().filter_map(move |(name, one)| self.contains(one).then_some(name))
    }

    /// Whether it has all of `others`.
    pub fn contains(self, others: Self) -> bool {
        self & others == others
    }

    /// Whether it has any of `others`.
    pub fn intersects(self, others: Self) -> bool {
        self & others != Self::NONE
    }
}

impl BitOr for Privileges {
    type Output = Self;

    fn bitor(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }
}

impl BitAnd for Privileges {
    type Output = Self;

    fn bitand(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }
}

impl Sub for Privileges {
    type Output = Self;

    fn sub(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

/// As GRANT lists them.
impl fmt::Display for Privileges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.names().collect::<Vec<_>>()[..] {
            [] => f.write_str("USAGE"),
            ref names => f.write_str(&names.join(", ")),
        }
    }
}
