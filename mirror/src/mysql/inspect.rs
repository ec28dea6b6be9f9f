//! Checks the server's settings, the user's privileges and the tables, and finds all problems.

use std::collections::{HashMap, HashSet};

use super::catalog::{complete_labels, list_tables, read_definitions};
use super::client::{Answer, Client, Failure, NO_SUCH_DATABASE, NO_SUCH_TABLE, literal, quoted};
use super::log::file_created;
use super::schema::problem;
use super::server::{Server, Settings, log_end, status_statement};
use crate::source::{Inspection, Message, Problem, Result, SourceTable};

/// A name for trying privileges on a database without touching any table in it.
const NO_TABLE: &str = "upfuse: no such table";
const SHORT_RETENTION_SECONDS: u64 = 6 * 3600;

pub(super) fn inspect(server: &Server) -> Result<Inspection> {
    let mut client = server.connect()?;
    let account = client.query("SELECT CURRENT_USER()")?.text(0, 0);
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    let mut inspector = Inspector {
        server,
        client,
        account: format!("{}@{}", quoted(user), quoted(host)),
        inspection: Inspection::default(),
    };
    let has_log = inspector.check_settings()?;
    inspector.check_log(has_log)?;
    inspector.check_tables()?;
    inspector.refuse_orphans();
    Ok(inspector.inspection)
}

struct Inspector<'a> {
    server: &'a Server,
    client: Client,
    /// As SQL.
    account: String,
    inspection: Inspection,
}

fn general(what: impl Into<String>, fix: impl Into<Message>) -> Problem {
    Problem {
        table: None,
        what: what.into(),
        fix: fix.into(),
    }
}

impl Inspector<'_> {
    /// Returns whether the server keeps a log.
    fn check_settings(&mut self) -> Result<bool> {
        let names = [
            "log_bin",
            "binlog_format",
            "binlog_row_image",
            "binlog_row_value_options",
            "binlog_expire_logs_seconds",
            "log_replica_updates",
            "log_slave_updates",
        ];
        let settings = Settings::read(&mut self.client, &names)?;
        let version = self.client.version;
        let set = |name: &str, value: &str| match version.is_mariadb {
            true => {
                format!("SET GLOBAL {name} = {value}; and the same in the server's option file")
            }
            false => format!("SET PERSIST {name} = {value};"),
        };
        let Inspection {
            problems, warnings, ..
        } = &mut self.inspection;
        if version.number < if version.is_mariadb { (10, 11) } else { (8, 0) } {
            let what = format!(
                "the server has version {}.{}",
                version.number.0, version.number.1
            );
            problems.push(general(
                what,
                "upgrade to MySQL 8.4, or MariaDB 10.11 or later",
            ));
        }
        let has_log = settings.get("log_bin") == "ON";
        if !has_log {
            let fix = "restart the server with --log-bin --server-id=1, and without --skip-log-bin";
            problems.push(general("log_bin is OFF, so changes are not logged", fix));
        }
        if let format @ ("MIXED" | "STATEMENT") = settings.get("binlog_format") {
            let what = format!("binlog_format is {format}, so not all changed rows are logged");
            problems.push(general(what, set("binlog_format", "'ROW'")));
        }
        if !settings.get("binlog_row_value_options").is_empty() {
            let what = "binlog_row_value_options logs only parts of JSON values";
            problems.push(general(what, set("binlog_row_value_options", "''")));
        }
        if let image @ ("MINIMAL" | "NOBLOB") = settings.get("binlog_row_image") {
            let what =
                format!("binlog_row_image is {image}: some writes will copy their table again");
            warnings.push(general(what, set("binlog_row_image", "'FULL'")));
        }
        if let Ok(seconds @ 1..SHORT_RETENTION_SECONDS) =
            settings.get("binlog_expire_logs_seconds").parse()
        {
            let what =
                format!("the log is kept for {seconds} seconds, which a copy or pause may outlast");
            warnings.push(general(what, set("binlog_expire_logs_seconds", "604800")));
        }
        if ["log_replica_updates", "log_slave_updates"]
            .iter()
            .any(|it| settings.get(it) == "OFF")
        {
            let replica = self.allowed("SHOW REPLICA STATUS")?;
            if replica.is_some_and(|status| !status.rows.is_empty()) {
                let what = "the server is a replica that does not log what it replicates";
                let fix = "restart it with --log-slave-updates, or mirror its source";
                self.inspection.problems.push(general(what, fix));
            }
        }
        Ok(has_log)
    }

    fn check_log(&mut self, has_log: bool) -> Result<()> {
        let version = self.client.version;
        let status = self.allowed(status_statement(version))?;
        if status.is_none() {
            let name = if version.is_mariadb {
                "BINLOG MONITOR"
            } else {
                "REPLICATION CLIENT"
            };
            self.require_privileges(name, "*.*", "ask for the log's position");
        }
        // The server checks the privilege before it looks for the file.
        let end = status
            .as_ref()
            .and_then(|status| log_end(status, false).ok());
        match file_created(self.server, &end.unwrap_or_default()) {
            Err(failure) if failure.lacks_privilege() => {
                self.require_privileges("REPLICATION SLAVE", "*.*", "read the log");
            }
            _ => {}
        }
        if let Some(status) = status.filter(|_| has_log) {
            self.check_filters(&status.text(0, 2), &status.text(0, 3));
        }
        Ok(())
    }

    fn check_filters(&mut self, only: &str, ignored: &str) {
        let scope = &self.server.scope;
        let lists_ours = |list: &str| list.split(',').any(|name| scope.is_ours(name));
        let fix = "restart the server without --binlog-do-db and --binlog-ignore-db";
        if (!only.is_empty() && !lists_ours(only)) || (only.is_empty() && lists_ours(ignored)) {
            let what = format!("the server does not log database {}", scope.database);
            self.inspection.problems.push(general(what, fix));
        } else if !only.is_empty() || !ignored.is_empty() {
            let what =
                "the server does not log DDL that is run from a database that it filters out";
            self.inspection.warnings.push(general(what, fix));
        }
    }

    fn check_tables(&mut self) -> Result<()> {
        let (server, scope) = (self.server, &self.server.scope);
        let (database, missing_table) = (
            format!("{}.*", quoted(&scope.database)),
            server.path(NO_TABLE),
        );
        if self
            .allowed(&format!("LOCK TABLES {missing_table} READ"))?
            .is_none()
        {
            self.require_privileges("SELECT, LOCK TABLES", &database, "read and lock the tables");
            return Ok(());
        }
        let name = literal(&scope.database);
        let found = self.client.query_all(&format!(
            "SELECT 1 FROM information_schema.schemata WHERE schema_name = {name}; \
             SELECT table_name, table_rows FROM information_schema.tables \
             WHERE table_schema = {name}"
        ))?;
        if found.first().is_none_or(|schemas| schemas.rows.is_empty()) {
            let what = format!("the server has no database {}", scope.database);
            self.inspection
                .problems
                .push(general(what, "name one that it has in the URL"));
            return Ok(());
        }
        let estimates: HashMap<_, _> = found.iter().skip(1).flat_map(Answer::pairs).collect();
        let mut names = list_tables(&mut self.client, server)?;
        names.retain(|name| scope.selection.has_table(name));
        for name in names {
            let rows = estimates.get(&name).and_then(|rows| rows.parse().ok());
            match self.describe(&name) {
                Ok(Ok(table)) => self.inspection.tables.push((table, rows.unwrap_or(0))),
                Ok(Err(problems)) => self.inspection.problems.extend(problems),
                Err(gone) if gone.is_any_of(&[NO_SUCH_TABLE, NO_SUCH_DATABASE]) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        Ok(())
    }

    fn describe(&mut self, name: &String) -> Result<Result<SourceTable, Vec<Problem>>, Failure> {
        let (client, server) = (&mut self.client, self.server);
        Ok(
            match read_definitions(client, server, std::slice::from_ref(name))?.pop() {
                Some(Ok(mut definition)) => {
                    complete_labels(client, server, name, &mut definition)?;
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
