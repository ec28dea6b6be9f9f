//! Statements about users and their grants.

use super::Name;
use crate::privileges::Privileges;

/// A statement that changes users or their grants.
pub enum AccountChange {
    /// CREATE USER.
    Create {
        /// The new users.
        users: Vec<(Account, Password)>,
        /// IF NOT EXISTS.
        if_missing: bool,
    },
    /// ALTER USER or SET PASSWORD.
    SetPassword {
        /// The users and their new passwords.
        users: Vec<(Account, Password)>,
        /// A missing user is no error.
        if_exists: bool,
    },
    /// DROP USER.
    Drop {
        /// The users to drop.
        users: Vec<Account>,
        /// A missing user is no error.
        if_exists: bool,
    },
    /// GRANT.
    Grant(GrantList),
    /// REVOKE.
    Revoke {
        /// What to take, and from whom.
        list: GrantList,
        /// A missing grant is no error.
        if_exists: bool,
    },
    /// REVOKE ALL, with no ON or with `ON *.*`: every grant of these users.
    RevokeAll(Vec<Account>),
}

/// A user, as a statement names one.
pub enum Account {
    /// CURRENT_USER.
    Current,
    /// Without quotes and host.
    Named(String),
}

impl Account {
    /// The user's name, as a session of the user `current` means it.
    pub fn name<'a>(&'a self, current: &'a str) -> &'a str {
        match self {
            Self::Current => current,
            Self::Named(name) => name,
        }
    }
}

/// It has no `Debug` or `Display`, so that it cannot reach a log.
pub struct Password(pub String);

/// What GRANT gives or REVOKE takes.
pub struct GrantList {
    /// Only such as can be granted at `level`.
    pub privileges: Privileges,
    /// What follows ON.
    pub level: Level,
    /// What follows TO or FROM.
    pub users: Vec<Account>,
}

/// What privileges are for.
pub enum Level {
    /// `*.*`.
    All,
    /// `db.*`. `None` is `*`, the current database.
    Database(Option<String>),
    /// A table or a view.
    Table(Name),
}
