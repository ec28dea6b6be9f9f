//! The privileges that each kind of statement needs. Every statement passes [`authorize`].
//!
//! No `match` here has a catch-all, so a new kind does not compile until it has its rule. What a
//! query reads is known only once its names are bound, so the binder asks for SELECT on each, and
//! [`Context::find_files`](crate::context::Context::find_files) for FILE.

use upfuse_storage::{Scope, TableName};
use upfuse_syntax::{
    Account, AccountChange, Action, CatalogChange, Control, CreateTable, Maintenance, Mutation,
    MutationKind, MySqlSubject, Name, OnExists, Privileges as P, Security, SessionChange,
    Statement, StreamStart, Subject, TableChange, Victim, Write, WriteKind,
};

use super::account::scope_of;
use super::catalog::is_imagined;
use crate::access::denied;
use crate::error::Result;
use crate::settings::Settings;
use crate::system;

/// Privileges that a statement has relied on.
pub(crate) type Needs = Vec<(P, Scope)>;

/// Fails unless the session's user may run `statement`.
pub(crate) fn authorize(settings: &Settings, statement: &Statement) -> Result<Needs> {
    let mut check = Check {
        settings,
        needs: Needs::new(),
    };
    if !settings.rights.is_root() {
        check.statement(statement)?;
    }
    Ok(check.needs)
}

struct Check<'a> {
    settings: &'a Settings,
    needs: Needs,
}

impl Check<'_> {
    fn statement(&mut self, statement: &Statement) -> Result<()> {
        if let Some(name) = self.settings.temporary_target(statement) {
            return self.temporary(&name, statement);
        }
        match statement {
            Statement::Query(_) | Statement::TransactionAsOf { .. } => Ok(()),
            Statement::Write(write) => self.write(write),
            Statement::Mutation(mutation) => self.mutation(mutation),
            Statement::Explain { statement, .. } | Statement::AsOf { statement, .. } => {
                self.statement(statement)
            }
            Statement::Copy { .. } => self.need(P::FILE, Scope::All),
            Statement::CreateTable(table) => self.create_table(table),
            Statement::Alter { table, changes, .. } => self.alter(table, changes),
            Statement::Catalog(change) => self.catalog(change),
            Statement::Maintain(maintenance) => self.maintenance(maintenance),
            Statement::Show { subject, .. } => self.show(subject),
            Statement::Kill { victim, .. } => self.kill(victim),
            Statement::Account(change) => self.account(change),
            Statement::Control(Control::Set(changes)) => {
                changes.iter().try_for_each(|change| self.set(change))
            }
            Statement::Control(
                Control::Begin { .. }
                | Control::Commit
                | Control::Rollback
                | Control::Savepoint(_)
                | Control::RollbackTo(_)
                | Control::Release(_)
                | Control::LockTables
                | Control::LockForWriting
                | Control::UnlockTables,
            ) => Ok(()),
        }
    }

    /// A temporary table is its session's own, so only its place is checked.
    fn temporary(&mut self, name: &TableName, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Explain { statement, .. } | Statement::AsOf { statement, .. } => {
                self.temporary(name, statement)
            }
            Statement::CreateTable(table) => {
                self.temporary_in(&name.database)?;
                self.unless_temporary(P::SELECT, &table.like)
            }
            Statement::Alter { changes, .. } => {
                changes.iter().try_for_each(|change| match change {
                    TableChange::Rename(Name {
                        database: Some(database),
                        ..
                    }) => self.temporary_in(database),
                    _ => Ok(()),
                })
            }
            _ => Ok(()),
        }
    }

    /// Any grant in the database will do, since tools such as ibis need these tables to read.
    fn temporary_in(&mut self, database: &str) -> Result<()> {
        match self.settings.rights.sees_database(database) {
            true => Ok(()),
            false => self.database(P::CREATE_TEMPORARY_TABLES, database),
        }
    }

    fn unless_temporary<'a>(
        &mut self,
        privileges: P,
        names: impl IntoIterator<Item = &'a Name>,
    ) -> Result<()> {
        for name in names {
            if !self.settings.temporary.has(&self.resolve(name)) {
                self.table(privileges, name)?;
            }
        }
        Ok(())
    }

    fn write(&mut self, write: &Write) -> Result<()> {
        let more = match &write.kind {
            WriteKind::Insert => P::NONE,
            WriteKind::Overwrite | WriteKind::Replace { .. } => P::DELETE,
            WriteKind::Upsert(conflict) => of_action(&conflict.clause.action),
        };
        self.table(P::INSERT | more, &write.table)
    }

    /// A condition tells of the stored rows, by how many it changes.
    fn mutation(&mut self, mutation: &Mutation) -> Result<()> {
        let needed = match &mutation.kind {
            MutationKind::Filtered(it) if it.condition.is_none() && it.others.is_empty() => {
                of_action(&it.action)
            }
            MutationKind::Filtered(it) => of_action(&it.action) | P::SELECT,
            MutationKind::Merge(merge) => {
                (merge.clauses.iter()).fold(P::SELECT, |all, it| all | of_action(&it.action))
            }
        };
        self.table(needed, &mutation.table)
    }

    fn create_table(&mut self, table: &CreateTable) -> Result<()> {
        self.unless_temporary(P::SELECT, &table.like)?;
        let fills = table.query.as_ref().map_or(P::NONE, |_| P::INSERT);
        self.table(P::CREATE | fills | to_replace(table.on_exists), &table.name)
    }

    fn alter(&mut self, table: &Name, changes: &[TableChange]) -> Result<()> {
        let mut name = self.resolve(table);
        self.need(P::ALTER, Scope::Table(name.clone()))?;
        for change in changes {
            let more = match change {
                TableChange::Rename(to) => {
                    let to = to.within(&name.database);
                    self.rename(std::mem::replace(&mut name, to.clone()), to)?;
                    continue;
                }
                TableChange::Flashback(_) => P::INSERT | P::DELETE,
                // Their errors show stored values.
                TableChange::ChangeColumn { .. }
                | TableChange::PrimaryKey(_)
                | TableChange::ClusterBy(_)
                | TableChange::Recluster => P::SELECT,
                TableChange::AddColumn { .. }
                | TableChange::DropColumn { .. }
                | TableChange::RenameColumn { .. }
                | TableChange::SetOptions(_)
                | TableChange::UnsetOptions(_)
                | TableChange::AutoIncrement(_)
                | TableChange::PurgeTombstones(_) => P::NONE,
            };
            self.need(P::ALTER | more, Scope::Table(name.clone()))?;
        }
        Ok(())
    }

    /// Grants stay with a name, so the rows come under those of the new one. A view that moves
    /// reads the tables of its new database, and still with its definer's rights.
    fn rename(&mut self, from: TableName, to: TableName) -> Result<()> {
        let database = Scope::Database(to.database.clone());
        let moves = !database.contains(&Scope::Table(from.clone()));
        self.need(P::SELECT | P::ALTER | P::DROP, Scope::Table(from))?;
        self.need(P::CREATE | P::INSERT, Scope::Table(to))?;
        match moves {
            true => self.need(P::SELECT, database),
            false => Ok(()),
        }
    }

    fn catalog(&mut self, change: &CatalogChange) -> Result<()> {
        match change {
            CatalogChange::CreateDatabase {
                name, on_exists, ..
            } => self.database(P::CREATE | to_replace(*on_exists), name),
            CatalogChange::AlterDatabase { name, .. } => self.database(P::ALTER, name),
            CatalogChange::DropDatabase { name, .. } => self.database(P::DROP, name),
            CatalogChange::UndropDatabase(name) => self.database(P::CREATE | P::INSERT, name),
            CatalogChange::CreateView {
                name,
                on_exists,
                sql,
                materialize: _,
            } => {
                self.table(P::CREATE_VIEW | to_replace(*on_exists), name)?;
                match Security::split(sql).0 {
                    Some(Security::Definer(user)) if user != self.settings.rights.user() => {
                        self.need(P::EVERY, Scope::All)
                    }
                    Some(Security::Definer(_) | Security::Invoker) | None => Ok(()),
                }
            }
            CatalogChange::CreateStream(stream) => {
                self.table(P::SELECT, &stream.table)?;
                if let StreamStart::Stream(other) = &stream.start {
                    self.table(P::SELECT, other)?;
                }
                self.table(P::CREATE | to_replace(stream.on_exists), &stream.name)
            }
            CatalogChange::DropViews { names, .. } | CatalogChange::DropStreams { names, .. } => {
                names.iter().try_for_each(|name| self.table(P::DROP, name))
            }
            CatalogChange::DropTables { names, .. } => self.unless_temporary(P::DROP, names),
            CatalogChange::DropTemporaryTables { .. } => Ok(()),
            CatalogChange::UndropTable(name) => self.table(P::CREATE | P::INSERT, name),
            CatalogChange::Rename(pairs) => (pairs.iter())
                .try_for_each(|(from, to)| self.rename(self.resolve(from), self.resolve(to))),
            CatalogChange::Truncate(name) if system::is_system(&self.resolve(name).database) => {
                self.need(P::SUPER, Scope::All)
            }
            CatalogChange::Truncate(name) => self.table(P::DROP, name),
        }
    }

    fn maintenance(&mut self, maintenance: &Maintenance) -> Result<()> {
        match maintenance {
            Maintenance::Check(name) => self.table(P::SELECT, name),
            Maintenance::Compact(name) | Maintenance::Analyze(name) => {
                self.any_on_table(P::INSERT | P::ALTER | P::INDEX, name)
            }
            Maintenance::Vacuum {
                table: Some(name), ..
            } => self.table(P::ALTER | P::DELETE, name),
            Maintenance::Vacuum { table: None, .. } => self.need(P::SUPER, Scope::All),
        }
    }

    /// A listing has only the rows that the user may see.
    fn show(&mut self, subject: &Subject) -> Result<()> {
        match subject {
            Subject::MySql(MySqlSubject::TableStatus(database))
            | Subject::Tables { database, .. }
            | Subject::Streams(database) => {
                self.sees_database(database.as_ref().unwrap_or(&self.settings.database))
            }
            Subject::CreateDatabase { name, .. } => self.sees_database(name),
            Subject::Columns { table, .. }
            | Subject::Create(table)
            | Subject::CreateStream(table)
            | Subject::MySql(MySqlSubject::Indexes(table)) => self.sees_table(table),
            Subject::Metrics => self.need(P::PROCESS, Scope::All),
            Subject::Grants(user) => self.own_or_any_account([user]),
            Subject::Users => self.need(P::CREATE_USER, Scope::All),
            Subject::Databases
            | Subject::QueryColumns(_)
            | Subject::Settings
            | Subject::Functions
            | Subject::MySql(
                MySqlSubject::Variables
                | MySqlSubject::Status
                | MySqlSubject::Warnings
                | MySqlSubject::Errors
                | MySqlSubject::Processes { .. }
                | MySqlSubject::Charsets
                | MySqlSubject::Collations
                | MySqlSubject::Engines
                | MySqlSubject::Privileges
                | MySqlSubject::Plugins
                | MySqlSubject::Triggers
                | MySqlSubject::Events
                | MySqlSubject::Routines,
            ) => Ok(()),
        }
    }

    fn kill(&mut self, victim: &Victim) -> Result<()> {
        let client = self.settings.client.iter();
        let mut processes = client.flat_map(|client| client.peer.connections.list());
        let process = processes.find(|process| match victim {
            Victim::Connection(id) => u64::from(process.id) == *id,
            Victim::Query(id) => process.query_id.as_ref() == Some(id),
        });
        match process.is_some_and(|process| process.user == self.settings.rights.user()) {
            true => Ok(()),
            false => self.need(P::SUPER, Scope::All),
        }
    }

    fn set(&mut self, change: &SessionChange) -> Result<()> {
        match change {
            SessionChange::Use(name) => self.sees_database(name),
            SessionChange::Global(..) => self.need(P::SUPER, Scope::All),
            SessionChange::Setting(..) | SessionChange::Variable(..) => Ok(()),
        }
    }

    /// Nobody may change a user who has more rights either, which takes that user's grants to tell.
    fn account(&mut self, change: &AccountChange) -> Result<()> {
        match change {
            AccountChange::SetPassword { users, .. } => {
                self.own_or_any_account(users.iter().map(|(user, _)| user))
            }
            AccountChange::Create { .. }
            | AccountChange::Drop { .. }
            | AccountChange::RevokeAll(_) => self.need(P::CREATE_USER, Scope::All),
            AccountChange::Grant(list) | AccountChange::Revoke { list, .. } => {
                let scope = scope_of(&list.level, &self.settings.database);
                self.need(list.privileges | P::GRANT_OPTION, scope)
            }
        }
    }

    fn own_or_any_account<'a>(
        &mut self,
        users: impl IntoIterator<Item = &'a Account>,
    ) -> Result<()> {
        let own = self.settings.rights.user();
        match users.into_iter().all(|user| user.name(own) == own) {
            true => Ok(()),
            false => self.need(P::CREATE_USER, Scope::All),
        }
    }

    fn sees_table(&mut self, name: &Name) -> Result<()> {
        match system::is_system(&self.resolve(name).database) {
            true => Ok(()),
            false => self.any_on_table(P::USING_A_TABLE, name),
        }
    }

    /// Every session starts in the default database.
    fn sees_database(&self, name: &str) -> Result<()> {
        let rights = &self.settings.rights;
        let is_common =
            system::is_system(name) || name.eq_ignore_ascii_case(TableName::DEFAULT_DATABASE);
        match is_common || rights.sees_database(name) || is_imagined(self.settings, name) {
            true => Ok(()),
            false => rights.require(P::SELECT, &Scope::Database(name.to_owned())),
        }
    }

    /// One of `choices` is enough. An error names the first.
    fn any_on_table(&mut self, choices: P, name: &Name) -> Result<()> {
        let (rights, scope) = (&self.settings.rights, Scope::Table(self.resolve(name)));
        match rights.within(&scope).intersects(choices) {
            true => Ok(()),
            false => Err(denied(
                rights.user(),
                P(1 << choices.0.trailing_zeros()),
                &scope,
            )),
        }
    }

    fn table(&mut self, privileges: P, name: &Name) -> Result<()> {
        self.need(privileges, Scope::Table(self.resolve(name)))
    }

    fn database(&mut self, privileges: P, name: &str) -> Result<()> {
        self.need(privileges, Scope::Database(name.to_owned()))
    }

    fn need(&mut self, privileges: P, scope: Scope) -> Result<()> {
        self.settings.rights.require(privileges, &scope)?;
        self.needs.push((privileges, scope));
        Ok(())
    }

    fn resolve(&self, name: &Name) -> TableName {
        name.within(&self.settings.database)
    }
}

/// An assignment can read the stored row, and an error can show what it read.
fn of_action(action: &Action) -> P {
    match action {
        Action::Nothing => P::NONE,
        Action::Delete => P::DELETE,
        Action::Update(_) => P::UPDATE | P::SELECT,
        Action::Insert(_) => P::INSERT,
    }
}

fn to_replace(on_exists: OnExists) -> P {
    match on_exists {
        OnExists::Replace => P::DROP,
        OnExists::Fail | OnExists::Keep => P::NONE,
    }
}
