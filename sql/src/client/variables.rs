//! MySQL's system variables, as far as clients read and set them.

use std::num::NonZeroU16;
use std::time::Duration;

use upfuse_storage::error::Detail;
use upfuse_storage::transaction::Series;
use upfuse_syntax::{
    Checks, NEXT_TRANSACTION_ISOLATION, NEXT_TRANSACTION_READ_ONLY, check_charset, check_collation,
};

use super::{Client, SERVER_VERSION, modes};
use crate::error::{Result, invalid, unsupported};

/// What a variable can be set to.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Only the value that it has.
    Fixed,
    Flag,
    Count,
    /// A count of 64 bits.
    Rows,
    /// 1 to 65,535.
    Step,
    /// UTF-8, by any of its names.
    Charset,
    Collation,
    /// An engine that stores its rows, all of which mean FUSE.
    Engine,
    Isolation,
    Modes,
    Text,
}

use Kind::{Charset, Collation, Count, Engine, Fixed, Flag, Isolation, Modes, Rows, Step, Text};

const CHARSET: &str = "utf8mb4";
const COLLATION: &str = "utf8mb4_bin";
const ISOLATION_LEVELS: [&str; 4] = [
    "READ-UNCOMMITTED",
    "READ-COMMITTED",
    "REPEATABLE-READ",
    "SERIALIZABLE",
];

/// Name, default and kind. Those that [`Client`] does not read cannot change a result.
const VARIABLES: &[(&str, &str, Kind)] = &[
    ("auto_increment_increment", "1", Step),
    ("auto_increment_offset", "1", Step),
    ("autocommit", "1", Flag),
    ("character_set_client", "utf8mb4", Charset),
    ("character_set_connection", "utf8mb4", Charset),
    ("character_set_database", "utf8mb4", Charset),
    ("character_set_results", "utf8mb4", Charset),
    ("character_set_server", "utf8mb4", Charset),
    ("character_set_system", "utf8mb4", Fixed),
    ("collation_connection", COLLATION, Collation),
    ("collation_database", COLLATION, Fixed),
    ("collation_server", COLLATION, Fixed),
    ("default_storage_engine", "FUSE", Engine),
    ("foreign_key_checks", "1", Flag),
    ("information_schema_stats_expiry", "0", Count),
    ("init_connect", "", Fixed),
    ("innodb_lock_wait_timeout", "50", Count),
    ("innodb_stats_auto_recalc", "0", Flag),
    ("interactive_timeout", "28800", Count),
    ("license", "Apache-2.0", Fixed),
    ("local_infile", "1", Fixed),
    ("lock_wait_timeout", "31536000", Count),
    ("lower_case_table_names", "2", Fixed),
    ("max_allowed_packet", "", Fixed),
    ("max_connections", "", Fixed),
    ("max_execution_time", "0", Count),
    ("net_buffer_length", "16384", Fixed),
    ("net_read_timeout", "60", Count),
    ("net_write_timeout", "60", Count),
    ("optimizer_switch", "", Text),
    ("performance_schema", "0", Fixed),
    ("read_only", "0", Fixed),
    ("session_track_schema", "0", Flag),
    ("session_track_system_variables", "", Text),
    ("socket", "", Fixed),
    ("sql_auto_is_null", "0", Fixed),
    ("sql_log_bin", "0", Flag),
    ("sql_mode", modes::DEFAULT, Modes),
    ("sql_notes", "1", Flag),
    ("sql_quote_show_create", "1", Fixed),
    ("sql_safe_updates", "0", Fixed),
    ("sql_select_limit", "18446744073709551615", Rows),
    ("sql_warnings", "0", Flag),
    ("system_time_zone", "UTC", Fixed),
    ("terminology_use_previous", "NONE", Text),
    ("transaction_isolation", "REPEATABLE-READ", Isolation),
    ("transaction_read_only", "0", Flag),
    ("unique_checks", "1", Flag),
    ("version", SERVER_VERSION, Fixed),
    ("version_comment", "upfuse", Fixed),
    ("version_compile_machine", std::env::consts::ARCH, Fixed),
    ("version_compile_os", std::env::consts::OS, Fixed),
    ("wait_timeout", "28800", Count),
];

fn find(name: &str) -> Option<(&'static str, &'static str, Kind)> {
    let name = match name {
        "tx_isolation" => "transaction_isolation",
        "tx_read_only" => "transaction_read_only",
        "names" => "character_set_client",
        name => name,
    };
    VARIABLES.iter().find(|(known, ..)| *known == name).copied()
}

impl Client {
    pub(crate) const MYSQL_DATABASE: &str = "mysql";

    pub(crate) fn variable(&self, name: &str) -> Option<String> {
        let (name, default, _) = find(name)?;
        Some(match name {
            "max_allowed_packet" => self.peer.max_packet_bytes.to_string(),
            "max_connections" => self.peer.max_connections.to_string(),
            _ => self.given.get(name).map_or(default, String::as_str).into(),
        })
    }

    /// Names and values, as SHOW VARIABLES spells them.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, String)> {
        VARIABLES.iter().filter_map(|&(name, _, kind)| {
            let value = match (kind, self.variable(name)?) {
                (Flag, value) if value == "1" => "ON".to_owned(),
                (Flag, _) => "OFF".to_owned(),
                (_, value) => value,
            };
            Some((name.to_owned(), value))
        })
    }

    /// `None` restores the default. Returns whether there is such a variable.
    pub(crate) fn set(&mut self, name: &str, value: Option<&str>) -> Result<bool> {
        if name == NEXT_TRANSACTION_READ_ONLY {
            self.next_is_read_only = value.map(|value| value == "1");
            return Ok(true);
        }
        if name == NEXT_TRANSACTION_ISOLATION {
            self.next_isolation = value.map(str::to_owned);
            return Ok(true);
        }
        let Some((name, _, kind)) = find(name) else {
            return Ok(false);
        };
        match value {
            Some(value) => _ = self.given.insert(name, self.checked(name, kind, value)?),
            None => _ = self.given.remove(name),
        }
        self.autocommit = self.count("autocommit") == Some(1);
        self.quoting.ansi_quotes = self.has_mode("ANSI_QUOTES");
        self.quoting.no_backslash_escapes = self.has_mode("NO_BACKSLASH_ESCAPES");
        self.quoting.real_as_float = self.has_mode("REAL_AS_FLOAT");
        Ok(true)
    }

    fn checked(&self, name: &str, kind: Kind, value: &str) -> Result<String> {
        const MAX_VALUE_BYTES: usize = 1024;
        let expected = |values| invalid(format!("{name} must be {values}, not '{value:.80}'"));
        let word = value.to_lowercase();
        let plain = match word.as_str() {
            "true" | "on" => "1",
            "false" | "off" => "0",
            other => other,
        };
        let current = self.variable(name).unwrap_or_default();
        match (kind, plain) {
            (Fixed, _) if current.eq_ignore_ascii_case(plain) => Ok(current),
            (Fixed, _) => Err(unsupported(format!("{name} is a read only variable"))
                .with_detail(Detail::ReadOnlySetting)),
            (Flag, "0" | "1") => Ok(plain.to_owned()),
            (Flag, _) => Err(expected("1 or 0")),
            (Count, _) if word.parse::<u32>().is_ok() => Ok(word),
            (Rows, _) if word.parse::<u64>().is_ok() => Ok(word),
            (Count | Rows, _) => Err(expected("a whole number")),
            (Step, _) if word.parse::<NonZeroU16>().is_ok() => Ok(word),
            (Step, _) => Err(expected("a number from 1 to 65535")),
            (Charset, "binary" | "null") if name == "character_set_results" => Ok(current),
            // A dump sets these around each view, to what they were when that was made.
            (Charset, "latin1" | "cp850")
                if name == "character_set_client" && self.loads_dump() =>
            {
                Ok(word)
            }
            (Charset | Collation, _) if name != "character_set_client" && self.loads_dump() => {
                Ok(current)
            }
            (Charset, _) => Ok(check_charset(value).map(|()| CHARSET.to_owned())?),
            // Some drivers cannot connect without repeating the collation of their login, which
            // is only a preference.
            (Collation, _) if !self.has_run_a_statement && word == self.peer.login_collation => {
                Ok(current)
            }
            (Collation, _) => Ok(check_collation(value).map(|()| current)?),
            (Engine, "fuse" | "innodb" | "myisam" | "memory") => Ok(value.to_owned()),
            (Engine, _) => Err(expected("FUSE")),
            (Isolation, _) if ISOLATION_LEVELS.contains(&&*value.to_uppercase()) => {
                Ok(value.to_uppercase())
            }
            (Isolation, _) => Err(expected("a level such as 'READ-COMMITTED'")),
            (Modes, _) => modes::checked(value),
            (Text, _) if value.len() > MAX_VALUE_BYTES => Err(expected("at most 1024 bytes")),
            (Text, _) => Ok(value.to_owned()),
        }
    }

    pub(crate) fn has_mode(&self, mode: &str) -> bool {
        let given = self.given.get("sql_mode").map(String::as_str);
        given
            .unwrap_or(modes::DEFAULT)
            .split(',')
            .any(|word| word == mode)
    }

    pub(crate) fn checks(&self) -> Checks {
        let is_off = |name| self.given.get(name).is_some_and(|value| value == "0");
        Checks {
            skips_unique: is_off("unique_checks"),
            skips_foreign_keys: is_off("foreign_key_checks"),
        }
    }

    /// Whether the variables are as the start of a dump sets them. MariaDB's leaves
    /// `unique_checks` on if it creates no tables.
    pub(crate) fn loads_dump(&self) -> bool {
        self.checks().skips_foreign_keys && self.has_mode("NO_AUTO_VALUE_ON_ZERO")
    }

    /// Whether `mysqldump`, or the dump that it made, takes this for a database without tables.
    ///
    /// With `--all-databases` it silently dumps nothing unless one is called `mysql`. MariaDB's
    /// program, which does not set this variable, would expect MySQL's logs in there.
    pub(crate) fn imagines_database(&self, name: &str) -> bool {
        let is_oracles = self.given.contains_key("information_schema_stats_expiry");
        name == Self::MYSQL_DATABASE && (self.makes_dump && is_oracles || self.loads_dump())
    }

    /// Under a character set that only a dump may set, a statement must be ASCII.
    pub(crate) fn check_encoding(&self, statement: &[u8]) -> Result<()> {
        match self.given.get("character_set_client") {
            Some(name) if name != CHARSET && !statement.is_ascii() => Ok(check_charset(name)?),
            _ => Ok(()),
        }
    }

    /// The variable `sql_select_limit`, if it is less than any query can give.
    pub(crate) fn select_limit(&self) -> Option<i64> {
        self.given.get("sql_select_limit")?.parse().ok()
    }

    /// The values that AUTO_INCREMENT may generate.
    pub(crate) fn series(&self) -> Series {
        let step = |name| {
            let given = self.given.get(name).and_then(|value| value.parse().ok());
            given.unwrap_or(NonZeroU16::MIN)
        };
        Series {
            increment: step("auto_increment_increment"),
            offset: step("auto_increment_offset"),
        }
    }

    /// Settles the isolation level of a transaction that may begin now.
    pub(crate) fn choose_isolation(&mut self) {
        let level = self
            .next_isolation
            .as_ref()
            .or(self.given.get("transaction_isolation"));
        self.reads_committed = level.is_some_and(|level| level.starts_with("READ-"));
    }

    /// A number that was set, or its default.
    fn count(&self, name: &str) -> Option<u64> {
        match self.given.get(name) {
            Some(value) => value.parse().ok(),
            None => find(name)?.1.parse().ok(),
        }
    }

    /// A session can shorten the server's timeout, but not lift it.
    pub(crate) fn statement_timeout(&self) -> Option<Duration> {
        let own = self.count("max_execution_time").filter(|&ms| ms > 0);
        let own = own.map(Duration::from_millis);
        own.into_iter().chain(self.peer.statement_timeout).min()
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        Duration::from_secs(self.count("wait_timeout").unwrap_or_default().max(1))
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.next_is_read_only
            .unwrap_or_else(|| self.count("transaction_read_only") == Some(1))
    }
}
