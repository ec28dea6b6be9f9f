//! A small blocking client. It lends out packets where they arrived, so that the copy and the log
//! decode rows without allocating for each.

mod login;
mod packets;

use upfuse_storage::Cancel;

pub(super) use self::packets::{MAX_PACKET_BYTES, PacketStream};
use super::bytes::{Bytes, Malformed, lossy};
use crate::source::{Endpoint, Fault, Result, invalid};

const QUERY: u8 = 3;
const PREPARE: u8 = 22;
const EXECUTE: u8 = 23;
const CLOSE: u8 = 25;
const MORE_RESULTS: u64 = 8;

pub(super) const LOCK_WAIT_TIMEOUT: u16 = 1205;
pub(super) const DEADLOCK: u16 = 1213;
pub(super) const INTERRUPTED: u16 = 1317;
pub(super) const NO_SUCH_TABLE: u16 = 1146;
pub(super) const NO_SUCH_DATABASE: u16 = 1049;

/// A statement that the server refused, or a connection that failed.
#[derive(Debug)]
pub(super) enum Failure {
    Refused { code: u16, message: String },
    Broken(Fault),
}

impl Failure {
    pub fn is_any_of(&self, codes: &[u16]) -> bool {
        matches!(self, Self::Refused { code, .. } if codes.contains(code))
    }

    pub fn lacks_privilege(&self) -> bool {
        self.is_any_of(&[1044, 1045, 1142, 1143, 1227, 1370])
    }

    pub fn lacks_connections(&self) -> bool {
        self.is_any_of(&[1040, 1203, 1226])
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Broken(fault)
    }
}

impl From<Malformed> for Failure {
    fn from(malformed: Malformed) -> Self {
        Self::Broken(malformed.into())
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        // Shutdown, network trouble, a lost lock, KILL, offline mode and idle timeouts.
        let is_transient = failure.lacks_connections()
            || failure.is_any_of(&[LOCK_WAIT_TIMEOUT, DEADLOCK, INTERRUPTED])
            || failure.is_any_of(&[1043, 1047, 1053, 1135, 1152, 1158, 1159, 1160, 1161, 1184])
            || failure.is_any_of(&[1927, 3032, 3168, 3169, 4031]);
        match failure {
            Failure::Broken(fault) => fault,
            Failure::Refused { code, message } => {
                let hint = match code {
                    1045 => ". The password is read from UPFUSE_SOURCE_PASSWORD",
                    _ => "",
                };
                let message = format!("the source says: {message} (error {code}){hint}");
                match is_transient {
                    true => Self::Unreachable(message),
                    false => invalid(message),
                }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Version {
    pub is_mariadb: bool,
    pub number: (u32, u32),
}

impl Version {
    fn parse(text: &str) -> Self {
        let is_mariadb = text.contains("MariaDB");
        // MariaDB 10 puts this first, for the sake of old replicas.
        let text = text.strip_prefix("5.5.5-").unwrap_or(text);
        let mut parts = text.split('.').map(|part| part.parse().unwrap_or(0));
        let number = (parts.next().unwrap_or(0), parts.next().unwrap_or(0));
        Self { is_mariadb, number }
    }

    /// Why this version is refused, and the fix. A newer one may log the same change in another
    /// way without any error, as MySQL 9.6 began to do with foreign keys.
    pub fn problem(self, allows_untested: bool) -> Option<(String, String)> {
        let (name, oldest, newest) = match self.is_mariadb {
            true => ("MariaDB", (10, 11), (10, 11)),
            false => ("MySQL", (8, 0), (9, 6)),
        };
        let print = |(major, minor)| format!("{name} {major}.{minor}");
        let (found, tested) = (print(self.number), print(newest));
        if self.number < oldest {
            let what = format!("the server is {found}, which is too old");
            return Some((what, "upgrade to MySQL 8.4 or MariaDB 10.11".into()));
        }
        (self.number > newest && !allows_untested).then(|| {
            let what = format!("the server is {found}, and upfuse is tested only up to {tested}");
            let fix = "upgrade upfuse, or add untested=allow to the URL and run `upfuse verify` \
                       regularly";
            (what, fix.into())
        })
    }
}

/// What one statement returned. Text is in its column's own character set.
#[derive(Debug, Default)]
pub(super) struct Answer {
    names: Vec<String>,
    pub rows: Vec<Vec<Option<Vec<u8>>>>,
}

impl Answer {
    /// Empty for NULL, and for a cell that is not there.
    pub fn text(&self, row: usize, column: usize) -> String {
        let cell = self.rows.get(row).and_then(|row| row.get(column)?.as_ref());
        cell.map_or(String::new(), |bytes| lossy(bytes))
    }

    /// A cell of the first row.
    pub fn named(&self, name: &str) -> String {
        let column = self.names.iter().position(|other| other == name);
        column.map_or(String::new(), |column| self.text(0, column))
    }

    pub fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        (0..self.rows.len()).map(|row| (self.text(row, 0), self.text(row, 1)))
    }
}

pub(super) struct Client {
    pub packets: PacketStream,
    pub version: Version,
}

impl Client {
    /// Connects, and undoes whatever global setting would change what we read.
    pub fn connect(endpoint: &Endpoint, cancel: &Cancel) -> Result<Self, Failure> {
        let mut packets = PacketStream::connect(endpoint, cancel)?;
        let version = login::log_in(&mut packets, endpoint)?;
        let mut client = Self { packets, version };
        let own = match version.is_mariadb {
            true => {
                "max_statement_time = 0, idle_transaction_timeout = 0, \
                     idle_readonly_transaction_timeout = 0, query_cache_type = OFF"
            }
            false => {
                "max_execution_time = 0 /*!80003 , information_schema_stats_expiry = 0 */ \
                      /*!80030 , show_gipk_in_create_table_and_information_schema = ON */"
            }
        };
        client.query(&format!(
            "SET NAMES utf8mb4; SET SESSION character_set_results = NULL, sql_mode = '', \
             time_zone = '+00:00', autocommit = 1, sql_quote_show_create = 1, sql_big_selects = 1, \
             sql_select_limit = 18446744073709551615, lock_wait_timeout = 20, \
             net_write_timeout = 3600, wait_timeout = 604800, {own}"
        ))?;
        Ok(client)
    }

    /// Runs statements in one round trip, and gives what the last one returned.
    pub fn query(&mut self, sql: &str) -> Result<Answer, Failure> {
        Ok(self.query_all(sql)?.pop().unwrap_or_default())
    }

    pub fn query_all(&mut self, sql: &str) -> Result<Vec<Answer>, Failure> {
        self.send(sql)?;
        self.receive()
    }

    pub fn send(&mut self, sql: &str) -> Result<()> {
        self.packets.command(QUERY, sql.as_bytes())
    }

    /// One answer for each statement that was sent.
    pub fn receive(&mut self) -> Result<Vec<Answer>, Failure> {
        let mut answers = Vec::new();
        loop {
            let mut answer = Answer::default();
            let mut first = Bytes(refuse_error(self.packets.read()?)?);
            let status = match first.packed()? {
                0 => {
                    first.packed()?;
                    first.packed()?;
                    first.integer(2)?
                }
                _ => self.receive_rows(&mut answer)?,
            };
            answers.push(answer);
            if status & MORE_RESULTS == 0 {
                return Ok(answers);
            }
        }
    }

    /// Gives the server's status after the last row.
    fn receive_rows(&mut self, answer: &mut Answer) -> Result<u64, Failure> {
        answer.names = self.columns()?.into_iter().map(|(name, _)| name).collect();
        loop {
            let mut packet = Bytes(refuse_error(self.packets.read()?)?);
            if is_end(packet.0) {
                packet.take(3)?;
                return Ok(packet.integer(2)?);
            }
            let cell = |_| match packet.0.first() {
                Some(251) => packet.byte().map(|_| None),
                _ => packet.string().map(|bytes| Some(bytes.to_vec())),
            };
            let row = (0..answer.names.len()).map(cell);
            answer.rows.push(row.collect::<Result<_, _>>()?);
        }
    }

    /// The name and type code of each column of a result.
    fn columns(&mut self) -> Result<Vec<(String, u8)>, Failure> {
        let mut columns = Vec::new();
        loop {
            let mut packet = Bytes(refuse_error(self.packets.read()?)?);
            if is_end(packet.0) {
                return Ok(columns);
            }
            for _ in 0..4 {
                packet.string()?;
            }
            let name = lossy(packet.string()?);
            packet.string()?;
            packet.take(7)?;
            columns.push((name, packet.byte()?));
        }
    }

    /// Starts a query whose rows come in binary, which is exact for floats and spares the server
    /// from printing. Gives the columns' type codes; `next_row` then gives the rows.
    pub fn start_rows(&mut self, sql: &str) -> Result<Vec<u8>, Failure> {
        self.packets.command(PREPARE, sql.as_bytes())?;
        let mut statement = Bytes(refuse_error(self.packets.read()?)?);
        statement.byte()?;
        let id: [u8; 4] = statement.array()?;
        self.columns()?;
        self.packets
            .command(EXECUTE, &[&id[..], &[0, 1, 0, 0, 0]].concat())?;
        // The server reads this, which has no answer, after it has sent the last row.
        self.packets.command(CLOSE, &id)?;
        refuse_error(self.packets.read()?)?;
        Ok(self.columns()?.into_iter().map(|(_, code)| code).collect())
    }

    #[inline]
    pub fn next_row(&mut self) -> Result<Option<&[u8]>, Failure> {
        match refuse_error(self.packets.read()?)? {
            [0, row @ ..] => Ok(Some(row)),
            packet if is_end(packet) => Ok(None),
            _ => Err(Malformed.into()),
        }
    }
}

#[inline]
pub(super) fn refuse_error(packet: &[u8]) -> Result<&[u8], Failure> {
    match packet {
        [0xFF, low, high, b'#', _, _, _, _, _, message @ ..] | [0xFF, low, high, message @ ..] => {
            Err(Failure::Refused {
                code: u16::from_le_bytes([*low, *high]),
                message: lossy(message),
            })
        }
        _ => Ok(packet),
    }
}

fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&0xFE) && packet.len() < 9
}

/// A name as SQL.
pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A text as SQL, in a form that no setting reads differently.
pub(super) fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tested_versions_are_taken_unasked() {
        let is_taken = |text, allows| Version::parse(text).problem(allows).is_none();
        for tested in ["8.4.2", "9.6.0-commercial", "5.5.5-10.11.19-MariaDB-log"] {
            assert!(is_taken(tested, false), "{tested}");
        }
        for newer in ["9.7.0", "10.0.1", "11.4.2-MariaDB"] {
            assert!(!is_taken(newer, false) && is_taken(newer, true), "{newer}");
        }
        assert!(!is_taken("5.7.44", true) && !is_taken("5.5.5-10.6.1-MariaDB", true));
    }
}
