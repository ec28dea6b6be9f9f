//! Checks the server's settings, the user's privileges and the tables, and finds all problems.

mod settings;

use std::collections::{HashMap, HashSet};

use super::catalog::{Catalog, complete_labels, list_tables, read_definitions};
use super::client::{Answer, Client, Failure, NO_SUCH_DATABASE, NO_SUCH_TABLE, literal, quoted};
use super::schema::{Scope, is_same_name, problem};
use super::server::Server;
use crate::source::{Inspection, Message, Problem, Result, SourceTable};

/// A name for trying privileges on a database without touching any table in it.
const NO_TABLE: &str = "upfuse: no such table";

/// A virtual column whose value depends on the session.
pub(super) struct VaryingColumn {
    table: String,
    column: String,
}

impl VaryingColumn {
    /// Stops following its table, if that has the column and an older definition let it pass.
    pub fn teach(&self, catalog: &mut Catalog, scope: &Scope) {
        let name = scope.locate(&self.table);
        let has_it = catalog.get(&name).is_some_and(|followed| {
            let column = followed.definition.column(&self.column);
            column.is_some_and(|it| it.is_generated && !it.is_virtual)
                && (followed.table.columns.iter()).any(|it| is_same_name(&it.name, &self.column))
        });
        if has_it {
            catalog.invalidate(
                &name,
                &format!("its virtual column {} has no one value", self.column),
            );
        }
    }
}

pub(super) fn inspect(
    server: &Server,
    is_mirrored: bool,
) -> Result<(Inspection, Vec<VaryingColumn>)> {
    let mut client = server.connect()?;
    let account = client.query("SELECT CURRENT_USER()")?.text(0, 0);
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    let mut inspector = Inspector {
        server,
        client,
        account: format!("{}@{}", quoted(user), quoted(host)),
        is_mirrored,
        inspection: Inspection::default(),
        varying: Vec::new(),
    };
    let has_log = inspector.check_settings()?;
    inspector.check_log(has_log)?;
    for database in server.scope.databases() {
        inspector.check_tables(database)?;
    }
    inspector.refuse_orphans();
    Ok((inspector.inspection, inspector.varying))
}

struct Inspector<'a> {
    server: &'a Server,
    client: Client,
    /// As SQL.
    account: String,
    is_mirrored: bool,
    inspection: Inspection,
    varying: Vec<VaryingColumn>,
}

fn general(what: impl Into<String>, fix: impl Into<Message>) -> Problem {
    Problem {
        table: None,
        what: what.into(),
        fix: fix.into(),
    }
}

impl Inspector<'_> {
    fn check_tables(&mut self, database: &str) -> Result<()> {
        let (server, scope) = (self.server, &self.server.scope);
        if !self.check_select(database)? {
            return Ok(());
        }
        let name = literal(database);
        let found = self.client.query_all(&format!(
            "SELECT 1 FROM information_schema.schemata WHERE schema_name = {name}; \
             SELECT table_name, table_rows FROM information_schema.tables \
             WHERE table_schema = {name}"
        ))?;
        if found.first().is_none_or(|schemas| schemas.rows.is_empty()) {
            let what = format!("the server has no database {database}");
            self.inspection
                .problems
                .push(general(what, "name one that it has in the URL"));
            return Ok(());
        }
        let estimates: HashMap<_, _> = found.iter().skip(1).flat_map(Answer::pairs).collect();
        let mut names = list_tables(&mut self.client, server, database)?;
        names.retain(|name| scope.selection.has_table(name));
        for name in names {
            let rows = estimates
                .get(&scope.locate(&name).table)
                .and_then(|rows| rows.parse().ok());
            match self.describe(&name) {
                Ok(Ok(table)) => self.inspection.tables.push((table, rows.unwrap_or(0))),
                Ok(Err(problems)) => self.inspection.problems.extend(problems),
                Err(gone) if gone.is_any_of(&[NO_SUCH_TABLE, NO_SUCH_DATABASE]) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(())
    }

    /// Returns whether the user may read all selected tables. A grant for each is enough if the
    /// selection names each, since a table that the user cannot see is then not missed.
    fn check_select(&mut self, database: &str) -> Result<bool> {
        let (server, selection) = (self.server, &self.server.scope.selection);
        let path = |table: &str| format!("{}.{}", quoted(database), quoted(table));
        let select = |table: &str| format!("SELECT * FROM {} LIMIT 0", path(table));
        if self.allowed(&select(NO_TABLE))?.is_some() {
            return Ok(true);
        }
        let is_plain = |name: &String| !name.contains(['*', '.']);
        if selection.tables.is_empty()
            || !selection.tables.iter().all(is_plain)
            || selection.schemas.all().len() > 1
        {
            self.require_privileges(
                "SELECT",
                &format!("{}.*", quoted(database)),
                &format!("read database {database}"),
            );
            return Ok(false);
        }
        let visible = match list_tables(&mut self.client, server, database) {
            Err(failure) if failure.lacks_privilege() => Vec::new(),
            listed => listed?,
        };
        let problems = self.inspection.problems.len();
        for listed in selection
            .tables
            .iter()
            .filter(|name| selection.has_table(name))
        {
            let table = visible
                .iter()
                .find(|it| is_same_name(it, listed))
                .unwrap_or(listed);
            if self.allowed(&select(table))?.is_none() {
                self.require_privileges("SELECT", &path(table), &format!("read table {table}"));
            }
        }
        Ok(self.inspection.problems.len() == problems)
    }

    fn describe(&mut self, name: &String) -> Result<Result<SourceTable, Vec<Problem>>, Failure> {
        let (client, server) = (&mut self.client, self.server);
        Ok(
            match read_definitions(client, server, std::slice::from_ref(name))?.pop() {
                Some(Ok(mut definition)) => {
                    complete_labels(client, server, name, &mut definition)?;
                    let columns = definition.columns.iter();
                    let varying = columns.filter(|it| it.is_virtual && it.depends_on.is_some());
                    self.varying.extend(varying.map(|it| VaryingColumn {
                        table: name.clone(),
                        column: it.name.clone(),
                    }));
                    definition.describe(name, &server.scope)
                }
                refusal => Err(refusal.into_iter().filter_map(Result::err).collect()),
            },
        )
    }

    /// A table's foreign-key actions can be followed only along with its parent.
    fn refuse_orphans(&mut self) {
        let Inspection {
            tables, problems, ..
        } = &mut self.inspection;
        loop {
            let refused: HashSet<_> = problems.iter().filter_map(|it| it.table.clone()).collect();
            let count = tables.len();
            tables.retain(|(table, _)| {
                let mut parents = table.foreign_keys.iter().map(|key| &key.parent);
                let Some(parent) = parents.find(|parent| refused.contains(*parent)) else {
                    return true;
                };
                let name = &table.name;
                let what = format!("table {name} has a foreign key with actions on table {parent}");
                problems.push(problem(
                    name,
                    what,
                    Message::from(format!("mirror {parent}, or ")).then(Message::exclude(name)),
                ));
                false
            });
            if tables.len() == count {
                return;
            }
        }
    }

    /// `None` if the user may not run `sql`. That its table is missing does not count.
    fn allowed(&mut self, sql: &str) -> Result<Option<Answer>> {
        match self.client.query(sql) {
            Err(failure) if failure.lacks_privilege() => Ok(None),
            Err(missing) if missing.is_any_of(&[NO_SUCH_TABLE, NO_SUCH_DATABASE]) => {
                Ok(Some(Answer::default()))
            }
            answer => Ok(Some(answer?)),
        }
    }

    fn require_privileges(&mut self, privileges: &str, objects: &str, purpose: &str) {
        let account = &self.account;
        self.inspection.problems.push(general(
            format!("the user {account} may not {purpose}"),
            format!("GRANT {privileges} ON {objects} TO {account};"),
        ));
    }
}
