//! Puts each statement in the query log when it ends.

use std::borrow::Cow;
use std::sync::Arc;

use upfuse_sql::frontend::{DatabaseExt, Ending, LoggedQuery};
use upfuse_syntax::redact;

use super::connection::Connection;
use super::errors::{ErrorPacket, TIMED_OUT};
use super::transport::Failure;
use super::watchdog::Watchdog;

impl Connection {
    pub(super) fn log(&self, watchdog: &mut Watchdog, failure: Option<&Failure>) {
        let error = match failure {
            Some(Failure::Error(packet)) => Some(packet),
            _ => None,
        };
        let ending = match error {
            _ if failure.is_none() => Ending::Finished,
            Some(packet) if packet.code == TIMED_OUT => Ending::TimedOut,
            Some(_) if watchdog.stop.is_none() => Ending::Failed,
            _ => Ending::Cancelled,
        };
        // Its error or its plan may quote what was cut from its text.
        let is_redacted = matches!(redact(&watchdog.sql), Cow::Owned(_));
        let shown = |ErrorPacket { code, error }| match is_redacted {
            false => (code.0, self.shared.text_for_client(error)),
            true => (code.0, "left out, as it may quote a password".to_owned()),
        };
        let error = error.cloned().map(shown);
        self.shared.database.query_log().record(LoggedQuery {
            id: watchdog.id.to_string(),
            connection: self.process.id(),
            user: self.peer.login.user().to_owned(),
            password_hash: self.peer.login.password_hash(),
            database: self.status.database.clone(),
            started_us: watchdog.id.started_us,
            elapsed: watchdog.started.elapsed(),
            sql: std::mem::take(&mut watchdog.sql),
            ending,
            rows_returned: watchdog.rows_returned,
            rows_written: watchdog.rows_written,
            error,
            profile: match is_redacted {
                true => Arc::default(),
                false => watchdog.profile.clone(),
            },
        });
    }
}

/// A copy of the start of a statement: enough for the log to see that there is more.
pub(super) fn logged_text(text: &[u8]) -> String {
    let text = text.trim_ascii();
    let start = &text[..text.len().min(LoggedQuery::SQL_BYTES + 4)];
    redact(&String::from_utf8_lossy(start)).into_owned()
}
