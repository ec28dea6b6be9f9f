//! What a user's grants allow.

use std::sync::Arc;

use upfuse_storage::error::Detail;
use upfuse_storage::{Scope, TableName, User};
use upfuse_syntax::Privileges;

use crate::error::{Failure, Result, invalid};
use crate::query_log::{LoggedQuery, SeenQuery};

/// The user that every server has, with all rights. An embedded session counts as it.
pub const ROOT: &str = "root";

/// The grants of one user, as of one commit.
#[derive(Clone)]
pub struct Rights {
    /// `None` is root.
    user: Option<Arc<User>>,
    /// Whether a view is read with its definer's rights, in place of these.
    pub(crate) views_lend: bool,
    /// Privileges that do not hold, whatever the grants say.
    withheld: Privileges,
}

impl Rights {
    /// Those of root.
    pub const ALL: Self = Self {
        user: None,
        views_lend: false,
        withheld: Privileges::NONE,
    };

    /// Those of a stored user.
    pub fn of(user: User) -> Self {
        Self {
            user: Some(Arc::new(user)),
            views_lend: true,
            withheld: Privileges::NONE,
        }
    }

    /// The user's name.
    pub fn user(&self) -> &str {
        self.user.as_ref().map_or(ROOT, |user| &user.name)
    }

    /// Whether the user may read the rows of a table or a view.
    pub fn may_read(&self, table: &TableName) -> bool {
        self.is_root() || self.holds(Privileges::SELECT, &Scope::Table(table.clone()))
    }

    /// Whether the user may read all that a database holds.
    pub fn may_read_database(&self, database: &str) -> bool {
        self.holds(Privileges::SELECT, &Scope::Database(database.to_owned()))
    }

    /// Whether the user may see the server's metrics, and everybody's statements.
    pub fn sees_server(&self) -> bool {
        self.holds(Privileges::PROCESS, &Scope::All)
    }

    /// Whether the user may see the connections and statements of `user`.
    pub fn sees_work_of(&self, user: &str) -> bool {
        self.user() == user || self.sees_server()
    }

    /// What the user may see of the query log.
    pub(crate) fn within_log(&self, log: Vec<Arc<LoggedQuery>>) -> Vec<SeenQuery> {
        let (sees_all, hash) = (
            self.sees_server(),
            self.user.as_ref().map(|it| &it.password_hash),
        );
        let is_seen = |query: &Arc<LoggedQuery>| {
            sees_all || query.user == self.user() && query.password_hash.as_ref() == hash
        };
        let seen = log.into_iter().filter(is_seen).map(|query| {
            let mut measured = query.profile.measured();
            if !sees_all {
                // A plan names the tables under a view, and the blocks that a filter skips give
                // away the values in rows that the view hides.
                measured.plan = None;
                measured.blocks = measured.blocks.filter(|_| !measured.has_borrowed_rights);
            }
            (query, measured)
        });
        seen.collect()
    }

    /// What a definer with these rights lends to a `reader` of `view`.
    pub(crate) fn lent_to(self, reader: &Self, view: &TableName) -> Self {
        Self {
            // Root's rights do not reach into another user's view that root's view reads.
            views_lend: true,
            // DELETE is what advances a stream, which reading a view of it must not be enough for.
            withheld: Privileges::DELETE - reader.within(&Scope::Table(view.clone())),
            ..self
        }
    }

    pub(crate) fn is_root(&self) -> bool {
        self.user.is_none()
    }

    /// The privileges that hold in all of `scope`.
    pub(crate) fn within(&self, scope: &Scope) -> Privileges {
        let Some(user) = &self.user else {
            return Privileges::EVERY - self.withheld;
        };
        let grants = user.grants.iter().filter(|it| it.scope.contains(scope));
        Privileges(grants.fold(0, |all, grant| all | grant.privileges)) - self.withheld
    }

    pub(crate) fn holds(&self, privileges: Privileges, scope: &Scope) -> bool {
        self.within(scope).contains(privileges)
    }

    /// Whether this user may do all that `other` may.
    pub(crate) fn includes(&self, other: &User) -> bool {
        (other.grants.iter()).all(|grant| self.holds(Privileges(grant.privileges), &grant.scope))
    }

    /// Whether listings show a table or a view, with its columns.
    pub fn sees_table(&self, table: &TableName) -> bool {
        self.is_root()
            || (self.within(&Scope::Table(table.clone()))).intersects(Privileges::USING_A_TABLE)
    }

    /// Whether listings show a database.
    pub(crate) fn sees_database(&self, database: &str) -> bool {
        let scope = Scope::Database(database.to_owned());
        let useful = Privileges::USING_A_TABLE | Privileges::CREATE_TEMPORARY_TABLES;
        self.user.as_ref().is_none_or(|user| {
            user.grants.iter().any(|grant| {
                Privileges(grant.privileges).intersects(useful)
                    && (grant.scope.contains(&scope) || scope.contains(&grant.scope))
            })
        })
    }

    /// Whether the user may see a view's query, which may name what they cannot read.
    pub(crate) fn sees_query_of(&self, view: &TableName) -> bool {
        self.may_read_database(&view.database)
            || self.holds(Privileges::SHOW_VIEW, &Scope::Table(view.clone()))
    }

    /// The error is the same whether or not anything has that name.
    pub(crate) fn require(&self, privileges: Privileges, scope: &Scope) -> Result<()> {
        match privileges - self.within(scope) {
            Privileges::NONE => Ok(()),
            missing => Err(denied(self.user(), missing, scope)),
        }
    }

    pub(crate) fn require_read(&self, table: &TableName) -> Result<()> {
        match self.may_read(table) {
            true => Ok(()),
            false => self.require(Privileges::SELECT, &Scope::Table(table.clone())),
        }
    }
}

/// In MySQL's words, which clients match.
pub(crate) fn denied(user: &str, missing: Privileges, scope: &Scope) -> Failure {
    match scope {
        Scope::Table(table) => invalid(format!(
            "{missing} command denied to user '{user}'@'%' for table '{table}'"
        ))
        .with_detail(Detail::TableDenied),
        Scope::Database(database) => invalid(format!(
            "Access denied for user '{user}'@'%' to database '{database}': this needs {missing}"
        ))
        .with_detail(Detail::DatabaseDenied),
        Scope::All => invalid(format!(
            "Access denied for user '{user}'@'%': this needs {missing} on *.*"
        ))
        .with_detail(Detail::ServerDenied),
    }
}

/// As GRANT takes it, with names quoted by `quote`.
pub(crate) fn shown_scope(scope: &Scope, quote: impl Fn(&str) -> String) -> String {
    match scope {
        Scope::All => "*.*".to_owned(),
        Scope::Database(name) => format!("{}.*", quote(&name.replace('%', "\\%"))),
        Scope::Table(name) => format!("{}.{}", quote(&name.database), quote(&name.table)),
    }
}
