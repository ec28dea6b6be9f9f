//! Running and logged statements, as the dashboard lists them.

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::{Value, json};
use upfuse_sql::frontend::{Ending, ProcessInfo, SeenQuery};
use upfuse_storage::util::{MICROS_PER_SECOND, now_us};

use super::writes::milliseconds;

const MAX_LISTED: usize = 50;
const RUNNING_SQL_CHARS: usize = 2000;
/// The list has one line for each.
const LISTED_SQL_CHARS: usize = 300;
const HOUR_US: i64 = 3600 * MICROS_PER_SECOND;

/// Which of the logged statements are listed.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum LogOrder {
    /// The slowest of the last hour, but for the writes that succeeded, which have their own list.
    #[default]
    Hour,
    /// The same of the last day.
    Day,
    Newest,
    Failed,
}

/// The longest running first.
pub(super) fn running(mut processes: Vec<ProcessInfo>) -> Vec<Value> {
    processes.sort_by_key(|process| Reverse(process.elapsed));
    let running = processes.into_iter().filter_map(|process| {
        Some(json!({
            "id": process.query_id,
            "connection": process.id,
            "user": process.user,
            "database": process.database,
            "state": process.state,
            "elapsed_ms": milliseconds(process.elapsed),
            "sql": start_of(&process.statement?, RUNNING_SQL_CHARS),
        }))
    });
    running.collect()
}

/// `log` has the earliest first.
pub(super) fn logged(mut log: Vec<SeenQuery>, order: LogOrder) -> Vec<Value> {
    log.reverse();
    let mut keep_slowest = |hours: i64| {
        let since_us = now_us() - hours * HOUR_US;
        log.retain(|(query, _)| query.rows_written.is_none() && query.ended_us() >= since_us);
        log.sort_by_key(|(query, _)| Reverse(query.elapsed));
    };
    match order {
        LogOrder::Hour => keep_slowest(1),
        LogOrder::Day => keep_slowest(24),
        LogOrder::Newest => {}
        LogOrder::Failed => log.retain(|(query, _)| query.ending != Ending::Finished),
    }
    log.iter().take(MAX_LISTED).map(summary).collect()
}

fn summary((query, measured): &SeenQuery) -> Value {
    let blocks = measured.blocks;
    json!({
        "id": query.id,
        "time_ms": query.started_us / 1000,
        "status": query.ending.name(),
        "elapsed_ms": milliseconds(query.elapsed),
        "queued_ms": milliseconds(measured.queued),
        "rows_returned": query.rows_returned,
        "rows_written": query.rows_written,
        "blocks": blocks.map(|it| json!({"all": it.all, "read": it.read, "skipped": it.skipped})),
        "has_plan": measured.plan.is_some(),
        "sql": start_of(&query.sql, LISTED_SQL_CHARS),
    })
}

pub(super) fn in_full(seen: &SeenQuery) -> Value {
    let ((query, measured), mut all) = (seen, summary(seen));
    all["connection"] = json!(query.connection);
    all["user"] = json!(query.user);
    all["database"] = json!(query.database);
    all["sql"] = json!(query.sql);
    all["error"] = json!(query.error);
    all["plan"] = json!(measured.plan.as_deref());
    all
}

fn start_of(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.to_owned(),
    }
}
