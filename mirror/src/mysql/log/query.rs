//! Events that hold a statement, and the state of the session that ran it.

use std::borrow::Cow;
use std::collections::HashMap;

use super::event::{self, Event};
use super::stream::inflate;
use crate::mysql::bytes::{Bytes, Malformed, lossy};
use crate::mysql::charset::Charset;
use crate::mysql::client::Client;
use crate::mysql::ddl::{self, Access, Dialect, Statement};
use crate::mysql::schema::Scope;
use crate::source::Result;

const REAL_AS_FLOAT: u64 = 1;
const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
/// ORACLE, MAXDB and EMPTY_STRING_IS_NULL, under which MariaDB reads types and values differently.
const FOREIGN_MODES: u64 = 1 << 9 | 1 << 12 | 1 << 32;
const STRICT_MODES: u64 = 1 << 21 | 1 << 22;
const PAD_CHAR_TO_FULL_LENGTH: u64 = 1 << 31;

/// What the names and numbers in a session's state stand for on this server.
pub(super) struct Locale {
    /// By collation id.
    charsets: HashMap<u16, String>,
    system_zone: String,
}

impl Locale {
    pub fn read(client: &mut Client) -> Result<Self> {
        let table = match client.version.is_mariadb {
            true => "collation_character_set_applicability",
            false => "collations",
        };
        let sql = format!("SELECT id, character_set_name FROM information_schema.{table}");
        let answer = client.query(&sql)?;
        let by_id = |(id, name): (String, _)| Some((id.parse().ok()?, name));
        Ok(Self {
            charsets: answer.pairs().filter_map(by_id).collect(),
            system_zone: client.query("SELECT @@system_time_zone")?.text(0, 0),
        })
    }

    fn charset(&self, id: u16) -> &str {
        self.charsets.get(&id).map_or("unknown", String::as_str)
    }

    fn zone<'a>(&'a self, zone: &'a str) -> &'a str {
        if zone == "SYSTEM" {
            &self.system_zone
        } else {
            zone
        }
    }

    fn may_turn_clocks_back(&self, zone: &str) -> bool {
        let zone = self.zone(zone);
        // The system's zone goes by its present abbreviation, which can look like `+03`.
        let is_offset = zone.starts_with(['+', '-']) && zone.contains(':');
        !is_offset && !matches!(zone, "UTC" | "Etc/UTC")
    }
}

pub(super) struct Query<'a> {
    pub text: Cow<'a, [u8]>,
    database: &'a [u8],
    variables: &'a [u8],
    /// It failed part of the way, or a temporary table may have had its table's name.
    has_failed: bool,
    uses_temporary_table: bool,
}

#[derive(Default)]
struct Session {
    sql_mode: u64,
    client_collation: u16,
    connection_collation: u16,
    server_collation: u16,
    has_plain_timestamps: bool,
    /// Logged only if the statement used it.
    zone: Option<String>,
    /// All databases that it used, also through triggers and views, if the log tells.
    databases: Option<Vec<String>>,
    /// MariaDB can log an ALTER when it starts, and again when it commits or fails.
    is_without_effect: bool,
}

impl<'a> Query<'a> {
    pub fn is(event: &Event) -> bool {
        matches!(
            event.code(),
            event::QUERY | event::LOAD_QUERY | event::COMPRESSED_QUERY
        )
    }

    pub fn read(event: &'a Event) -> Result<Self, Malformed> {
        let mut body = Bytes(event.body());
        body.take(8)?;
        let (database_length, error) = (body.byte()?, body.integer(2)?);
        let variables_length = body.integer(2)? as usize;
        body.take(if event.code() == event::LOAD_QUERY {
            13
        } else {
            0
        })?;
        let (variables, database) = (
            body.take(variables_length)?,
            body.take(database_length.into())?,
        );
        body.byte()?;
        let mut text = Cow::Borrowed(body.0);
        if event.code() == event::COMPRESSED_QUERY {
            inflate(body.0, text.to_mut())?;
        }
        Ok(Self {
            text,
            database,
            variables,
            has_failed: error != 0,
            uses_temporary_table: event.uses_temporary_table(),
        })
    }

    /// What it does to the mirrored databases.
    pub fn statement(&self, scope: &Scope, locale: &Locale) -> (Statement, Dialect) {
        let mut session = Session::default();
        // An unknown variable hides those after it, which are newer than any that we read.
        session.read(Bytes(self.variables), scope.is_mariadb).ok();
        let has_mode = |mode: u64| session.sql_mode & mode != 0;
        let dialect = Dialect {
            has_ansi_quotes: has_mode(ANSI_QUOTES),
            has_escapes: !has_mode(NO_BACKSLASH_ESCAPES),
            is_real_float: has_mode(REAL_AS_FLOAT),
            has_plain_timestamps: session.has_plain_timestamps,
            is_strict: has_mode(STRICT_MODES),
            may_shift_timestamps: !scope.is_mariadb
                && (session.zone.as_ref()).is_some_and(|zone| locale.may_turn_clocks_back(zone)),
            is_in_utc: (session.zone.as_ref())
                .is_some_and(|zone| matches!(locale.zone(zone), "UTC" | "Etc/UTC" | "+00:00")),
            server_charset: locale.charset(session.server_collation).into(),
            ..Dialect::plain(scope, &lossy(self.database))
        };
        let [client, connection] = [session.client_collation, session.connection_collation]
            .map(|id| Charset::named(locale.charset(id)));
        let sql = client.unwrap_or(Charset::UTF8MB4).to_text(&self.text);
        let is_read_right = sql.is_ascii() || (client.is_some() && client == connection);
        let is_doubtful = self.has_failed
            || !is_read_right
            || has_mode(PAD_CHAR_TO_FULL_LENGTH)
            || (scope.is_mariadb && has_mode(FOREIGN_MODES));
        let may_be_ours = (session.databases.as_ref())
            .is_none_or(|names| names.iter().any(|name| scope.is_ours(name)));
        let statement = match ddl::parse(&sql, &dialect) {
            _ if session.is_without_effect => Statement::Harmless,
            Statement::Write(_) if !may_be_ours => Statement::Harmless,
            Statement::Write(_)
                if client.is_none() || (scope.is_mariadb && has_mode(FOREIGN_MODES)) =>
            {
                Statement::Write(Access::opaque())
            }
            // The server writes this one itself, and apart from the temporary tables.
            drop @ Statement::Drop(_) if !self.has_failed => drop,
            statement if is_doubtful || self.uses_temporary_table => statement.into_unclear(),
            statement => statement,
        };
        (statement, dialect)
    }
}

impl Session {
    fn read(&mut self, mut rest: Bytes, is_mariadb: bool) -> Result<(), Malformed> {
        while !rest.0.is_empty() {
            match rest.byte()? {
                0 => {
                    let options = rest.integer(4)?;
                    self.has_plain_timestamps = is_mariadb && options & 1 << 24 != 0;
                }
                1 => self.sql_mode = rest.integer(8)?,
                4 => {
                    self.client_collation = rest.integer(2)? as u16;
                    self.connection_collation = rest.integer(2)? as u16;
                    self.server_collation = rest.integer(2)? as u16;
                }
                5 => self.zone = Some(lossy(rest.prefixed(1)?)),
                12 => match rest.byte()? {
                    254 => {}
                    count => {
                        let names = (0..count).map(|_| lossy(rest.terminated()));
                        self.databases = Some(names.collect());
                    }
                },
                16 => self.has_plain_timestamps = rest.byte()? != 0,
                130 => {
                    let phase = rest.byte()?;
                    self.is_without_effect = phase & (2 | 8) != 0;
                    rest.take(if phase & (4 | 8) != 0 { 8 } else { 0 })?;
                }
                code => drop(match code {
                    19 | 20 => rest.take(1),
                    7 | 8 | 18 => rest.take(2),
                    13 | 128 => rest.take(3),
                    3 | 10 => rest.take(4),
                    9 | 17 | 129 => rest.take(8),
                    6 => rest.prefixed(1),
                    11 => rest.prefixed(1).and_then(|_| rest.prefixed(1)),
                    131 => rest
                        .byte()
                        .and_then(|pairs| rest.take(4 * usize::from(pairs))),
                    _ => Err(Malformed),
                }?),
            }
        }
        Ok(())
    }
}
