//! An event's place in its source's log, as text that sorts in the order of one row's changes.
//!
//! Tables store these as versions, so their form must stay as it is.

use std::borrow::Cow;

use super::event::{Event, Op, member, scalar};
use crate::input::log_span::{Log, LogSpan, Mark};

/// Rows of a snapshot that has no certain place in the log come before all changes.
const BEFORE_LOG: &str = "0";
const IN_LOG: &str = "1";

/// The position without its last byte, which [`rank`] gives. `offset` is the event's place in its
/// file, which decides where the source's position may be that of several changes.
pub(super) fn position(event: &Event<'_>, offset: u64) -> Option<String> {
    let has = |name| member(&event.source, name).is_some();
    let field = |name| {
        let value = member(&event.source, name).and_then(scalar);
        value.filter(|value| !value.is_empty() && value != "NULL")
    };
    let snapshot = field("snapshot").filter(|kind| kind != "false");
    let is_snapshot = event.op == Op::Read || snapshot.is_some();
    let in_file = || (!is_snapshot).then(|| Cow::from(offset.to_string()));
    let (is_in_log, parts) = if has("lsn") {
        // PostgreSQL. A change has its place in the log before it commits, and so may seem older
        // than a snapshot that does not hold it. The commit before it bounds that from below.
        let lsn = field("lsn").and_then(|lsn| lsn.parse::<u64>().ok());
        let sequence = field("sequence").and_then(|list| highest_number(&list));
        let is_incremental = snapshot.as_deref() == Some("incremental") && sequence.is_some();
        let parts = [sequence.max(lsn), lsn].map(|part| Some(part?.to_string().into()));
        (!is_snapshot || is_incremental, parts.to_vec())
    } else if has("file") && has("pos") {
        // MySQL and MariaDB.
        let number = field("file").and_then(|name| Some(name.rsplit('.').next()?.to_owned()));
        (
            true,
            vec![number.map(Cow::from), field("pos"), field("row")],
        )
    } else if has("scn") {
        // Oracle.
        let commit = field("commit_scn").or_else(|| field("scn"));
        let change = field("scn").filter(|_| !is_snapshot);
        let parts = vec![
            commit,
            change,
            field("rs_id").or_else(in_file),
            field("ssn"),
        ];
        (!is_snapshot || has("commit_scn"), parts)
    } else if has("commit_lsn") {
        // SQL Server, Db2 and Informix.
        let change = field("change_lsn").or_else(in_file);
        let parts = vec![field("commit_lsn"), change, field("event_serial_no")];
        (true, parts)
    } else {
        return None;
    };
    let tier = match (&parts[0], is_snapshot) {
        (None, false) => return None,
        (Some(_), _) if is_in_log => IN_LOG,
        _ => BEFORE_LOG,
    };
    let padded = |part: &Option<Cow<'_, str>>| format!(" {:0>20}", part.as_deref().unwrap_or(""));
    Some(format!(
        "{tier}{} ",
        parts.iter().map(padded).collect::<String>()
    ))
}

/// Adds an event that has this position to `span`.
pub(super) fn add_to(span: &mut LogSpan, event: &Event<'_>, position: &str) {
    let field = |name| member(&event.source, name).and_then(scalar);
    let snapshot = field("snapshot").filter(|kind| !matches!(&**kind, "" | "false"));
    // Its rows come between the changes, each at a position of its own or at none.
    if snapshot.as_deref() == Some("incremental") {
        return;
    }
    let server = || field("server_id")?.parse().ok().filter(|&id: &u64| id != 0);
    let mark = Mark {
        time_ms: field("ts_ms").and_then(|time| time.parse().ok()),
        position: position.to_owned(),
        log: match field("pos") {
            Some(_) => Log::Binlog(server()),
            None => Log::Lasting,
        },
    };
    span.add_position(position);
    match event.op == Op::Read || snapshot.is_some() {
        true => span.add_snapshot(&mark),
        false => span.add_change(&mark),
    }
}

/// At one position a snapshot comes first, and a changed key is deleted before the new one is added.
pub(super) fn rank(op: Op) -> char {
    match op {
        Op::Read => '0',
        Op::Delete | Op::Truncate => '1',
        Op::Create | Op::Update => '2',
    }
}

/// Of a list such as `[null,"24023128"]`.
fn highest_number(list: &str) -> Option<u64> {
    let numbers = list.split(|character: char| !character.is_ascii_digit());
    numbers.filter_map(|number| number.parse().ok()).max()
}
