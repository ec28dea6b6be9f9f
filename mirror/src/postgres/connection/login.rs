//! Logs in, and fixes every setting that could change how a value is printed or end a long read.

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::{Connection, Purpose};
use crate::postgres::cursor::Cursor;
use crate::postgres::malformed;
use crate::postgres::standby::APPLICATION_NAME;
use crate::source::{Endpoint, Result, invalid};

/// Sent at the start, where they outrank the settings of the server, the database and the role.
const SETTINGS: [(&str, &str); 22] = [
    ("application_name", APPLICATION_NAME),
    ("client_encoding", "UTF8"),
    ("client_min_messages", "error"),
    ("DateStyle", "ISO, MDY"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "GMT"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    ("quote_all_identifiers", "off"),
    ("standard_conforming_strings", "on"),
    // A policy then gives an error, and not fewer rows.
    ("row_security", "off"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "off"),
    ("synchronous_commit", "local"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
    // Not 0, which makes the sender poll its socket after every row.
    ("wal_sender_timeout", "10min"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
];

/// `money` is a count of the least unit of the currency that `lc_monetary` names, so its scale is
/// noted before that setting goes. `transaction_timeout` exists from version 17 on.
const FIRST_STATEMENTS: &str = "
    SELECT set_config('upfuse.money_scale', scale(0::money::numeric)::text, false);
    SET lc_monetary = 'C';
    SELECT set_config('transaction_timeout', '0', false)
    WHERE current_setting('transaction_timeout', true) IS NOT NULL;
    SELECT current_setting('server_version_num'), pg_is_in_recovery(),
        current_setting('server_encoding') = 'SQL_ASCII'";

pub(super) fn log_in(
    connection: &mut Connection,
    endpoint: &Endpoint,
    purpose: Purpose,
) -> Result<()> {
    let mut parameters = vec![("user", &*endpoint.user), ("database", &*endpoint.database)];
    parameters.extend(SETTINGS);
    if purpose == Purpose::Replication {
        parameters.push(("replication", "database"));
    }
    connection.send(|out| frontend::startup_message(parameters, out))?;
    authenticate(connection, endpoint)?;
    let process = loop {
        match connection.next_message()? {
            b'K' => break Cursor(connection.messages.body()).u32()?,
            b'Z' => break 0,
            _ => {}
        }
    };
    if process != 0 {
        connection.rows()?;
    }
    let facts = connection.row(FIRST_STATEMENTS)?;
    (connection.version, connection.is_standby) = (facts.get(0)?, facts.is_true(1));
    // The server would end the whole log at one bad value, even of a table that is not mirrored.
    if facts.is_true(2) && purpose != Purpose::Queries {
        connection.query("SET client_encoding = 'SQL_ASCII'")?;
        connection.is_text_unchecked = true;
    }
    connection.process = process;
    Ok(())
}

fn authenticate(connection: &mut Connection, endpoint: &Endpoint) -> Result<()> {
    let password = || {
        let password = endpoint.password.as_deref().map(str::as_bytes);
        password.ok_or_else(|| {
            invalid(format!(
                "{endpoint} asks for a password: put it in UPFUSE_SOURCE_PASSWORD"
            ))
        })
    };
    let scram_failed = |error| invalid(format!("cannot log in to {endpoint} by SCRAM: {error}"));
    let mut scram: Option<ScramSha256> = None;
    loop {
        if connection.next_message()? != b'R' {
            return Err(invalid(format!("{endpoint} is no PostgreSQL server")));
        }
        let mut request = Cursor(connection.messages.body());
        let mut out = BytesMut::new();
        let written = match (request.u32()?, &mut scram) {
            (0, None) => return Ok(()),
            (3, None) => frontend::password_message(password()?, &mut out),
            (5, None) => {
                let salt = request.u32()?.to_be_bytes();
                let hash = md5_hash(endpoint.user.as_bytes(), password()?, salt);
                frontend::password_message(hash.as_bytes(), &mut out)
            }
            (10, None) if offers_scram(request.0) => {
                let exchange = ScramSha256::new(password()?, ChannelBinding::unsupported());
                let message = scram.insert(exchange).message();
                frontend::sasl_initial_response(SCRAM_SHA_256, message, &mut out)
            }
            (11, Some(exchange)) => {
                exchange.update(request.0).map_err(scram_failed)?;
                frontend::sasl_response(exchange.message(), &mut out)
            }
            (12, Some(exchange)) => {
                exchange.finish(request.0).map_err(scram_failed)?;
                scram = None;
                continue;
            }
            (_, Some(_)) => return Err(malformed("SCRAM exchange")),
            _ => {
                return Err(invalid(format!(
                    "{endpoint} asks for a way of logging in that upfuse lacks: \
                     allow scram-sha-256 for this user in pg_hba.conf"
                )));
            }
        };
        written.map_err(|_| invalid("the password holds a zero byte"))?;
        connection.messages.send(&out)?;
    }
}

fn offers_scram(mechanisms: &[u8]) -> bool {
    let mut names = mechanisms.split(|&byte| byte == 0);
    names.any(|name| name == SCRAM_SHA_256.as_bytes())
}
