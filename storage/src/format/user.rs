//! The users of a database's servers. The layers above give passwords and privileges their meaning.

use serde::{Deserialize, Serialize};

use super::schema::same_name;
use crate::TableName;

/// Somebody who may log in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    /// Letter case counts.
    pub name: String,
    /// Never the password itself.
    pub password_hash: String,
    /// No two have the same scope.
    pub grants: Vec<Grant>,
}

/// What a user may do in one scope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Where they hold.
    pub scope: Scope,
    /// A bit for each.
    pub privileges: u32,
}

/// Names that a grant is for, whether or not anything has them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// The server, and every database.
    All,
    /// A database, and every name in it.
    Database(String),
    /// A table or a view.
    Table(TableName),
}

impl Scope {
    /// Whether all of `inner` lies in this scope. Names match as they do in the catalog.
    pub fn contains(&self, inner: &Self) -> bool {
        match (self, inner) {
            (Self::All, _) => true,
            (Self::Database(name), Self::Database(other)) => same_name(name, other),
            (Self::Database(name), Self::Table(other)) => same_name(name, &other.database),
            (Self::Table(name), Self::Table(other)) => {
                same_name(&name.database, &other.database) && same_name(&name.table, &other.table)
            }
            _ => false,
        }
    }

    /// Whether the two differ at most in letter case.
    pub fn is(&self, other: &Self) -> bool {
        self.contains(other) && other.contains(self)
    }
}
