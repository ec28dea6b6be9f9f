//! Checks that the server logs all changes, keeps its log, and lets the user read it.

use super::{Inspector, general};
use crate::mysql::client::Failure;
use crate::mysql::log::file_created;
use crate::mysql::server::{Settings, log_end, status_statement};
use crate::source::{Inspection, Result};

const SHORT_RETENTION_SECONDS: u64 = 6 * 3600;
const RDS_PROCEDURE: &str = "mysql.rds_show_configuration";
const RDS_RETENTION: &str = "binlog retention hours";

impl Inspector<'_> {
    /// Returns whether the server keeps a log.
    pub(super) fn check_settings(&mut self) -> Result<bool> {
        let names = [
            "basedir",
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
        problems.extend(
            self.server
                .version_problem(version)
                .map(|(what, fix)| general(what, fix)),
        );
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
            // MariaDB shows that only with a privilege of its own, and this to anybody.
            let running = self
                .client
                .query("SHOW GLOBAL STATUS LIKE 'Slaves_running'")?
                .text(0, 1);
            if replica.is_some_and(|status| !status.rows.is_empty())
                || !matches!(&*running, "" | "0")
            {
                let what = "the server is a replica that does not log what it replicates";
                let fix = "restart it with --log-slave-updates, or mirror its source";
                self.inspection.problems.push(general(what, fix));
            }
        }
        self.check_rds_retention(settings.get("basedir").starts_with("/rdsdbbin"))?;
        Ok(has_log)
    }

    /// RDS and Aurora ignore the server's own setting, and by default purge the log at once.
    fn check_rds_retention(&mut self, is_rds: bool) -> Result<()> {
        let shown = match self.client.query_all(&format!("CALL {RDS_PROCEDURE}")) {
            // Any server says this, whether it has the procedure or not.
            Err(failure) if failure.lacks_privilege() && is_rds => {
                let what =
                    format!("the user may not see whether RDS keeps its log ({RDS_RETENTION})");
                let fix = format!(
                    "GRANT EXECUTE ON PROCEDURE {RDS_PROCEDURE} TO {};",
                    self.account
                );
                self.inspection.warnings.push(general(what, fix));
                return Ok(());
            }
            Err(Failure::Refused { .. }) => return Ok(()),
            shown => shown?,
        };
        let mut rows = shown.iter().flat_map(|answer| answer.pairs());
        let Some((_, hours)) = rows.find(|(name, _)| name == RDS_RETENTION) else {
            return Ok(());
        };
        let fix = format!("CALL mysql.rds_set_configuration('{RDS_RETENTION}', 168);");
        let Inspection {
            problems, warnings, ..
        } = &mut self.inspection;
        match hours.parse::<u64>().unwrap_or(0) {
            0 => {
                let what = format!(
                    "RDS purges its log as soon as it can, since '{RDS_RETENTION}' is not set"
                );
                // A mirror that waited for the fix would lose the log that it still has.
                let list = if self.is_mirrored { warnings } else { problems };
                list.push(general(what, fix));
            }
            hours if hours < SHORT_RETENTION_SECONDS / 3600 => {
                let what = format!(
                    "RDS keeps its log for {hours} hours, which a copy or pause may outlast"
                );
                warnings.push(general(what, fix));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check_log(&mut self, has_log: bool) -> Result<()> {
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
        let end = status.as_ref().and_then(|status| log_end(status).ok());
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
        let is_filtered = |database: &&str| {
            let lists = |list: &str| list.split(',').any(|name| scope.is_same(name, database));
            if only.is_empty() {
                lists(ignored)
            } else {
                !lists(only)
            }
        };
        let fix = "restart the server without --binlog-do-db and --binlog-ignore-db";
        if let Some(database) = scope.databases().find(is_filtered) {
            let what = format!("the server does not log database {database}");
            self.inspection.problems.push(general(what, fix));
        } else if !only.is_empty() || !ignored.is_empty() {
            let what =
                "the server does not log DDL that is run from a database that it filters out";
            self.inspection.warnings.push(general(what, fix));
        }
    }
}
