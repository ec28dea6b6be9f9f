//! What follows a source or a table, as the dashboard lists it: mirrors, streams and materialized views.

use serde_json::{Value, json};
use upfuse_sql::frontend::{DatabaseExt, Rights};
use upfuse_storage::mirrors::MirrorRecord;
use upfuse_storage::transaction::{StoredView, Transaction};
use upfuse_storage::{Result, TableName};

use super::HttpState;
use super::writes::milliseconds;

/// Those that run here, with their status, and those that are only stored.
pub(super) fn mirrors(
    http: &HttpState,
    transaction: &Transaction,
    rights: &Rights,
) -> Result<Vec<Value>> {
    let mut stored = MirrorRecord::all(transaction)?;
    let mut mirrors = Vec::new();
    for live in http.shared.database.live_mirrors().all().iter() {
        let name = live.database().to_lowercase();
        let is_its = |record: &mut MirrorRecord| record.database.to_lowercase() == name;
        let record = stored.extract_if(.., is_its).next();
        let record = record.unwrap_or_else(|| MirrorRecord {
            database: live.database().to_owned(),
            ..MirrorRecord::default()
        });
        mirrors.push((record, Some(live.status())));
    }
    mirrors.extend(stored.into_iter().map(|record| (record, None)));
    mirrors.retain(|(record, _)| {
        rights.sees_server() || record.databases().all(|it| rights.may_read_database(it))
    });
    let describe = |(record, status): (MirrorRecord, _)| {
        json!({
            "database": record.database,
            "source": record.source,
            "position": record.position,
            "waiting": record.copying,
            "differences": record.differences,
            "stopped": record.stopped,
            "status": status,
        })
    };
    Ok(mirrors.into_iter().map(describe).collect())
}

/// One that cannot be read hides no other.
pub(super) fn streams(transaction: &Transaction, rights: &Rights) -> Vec<Value> {
    let streams = transaction.streams().into_iter();
    let streams =
        streams.filter(|stream| rights.may_read(&stream.name) && rights.sees_table(&stream.table));
    let described = streams.map(|stream| {
        let mut described = named(&stream.name);
        described["follows"] = named(&stream.table);
        match transaction.stream_lag(&stream.name) {
            Ok(lag) => {
                described["lag_ms"] = json!(milliseconds(lag.time));
                described["lag_commits"] = json!(lag.commits);
                described["held_bytes"] = json!(lag.held_bytes);
                described["error"] = json!(lag.fault);
            }
            Err(error) => described["error"] = json!(error.to_string()),
        }
        described
    });
    described.collect()
}

pub(super) fn views(transaction: &Transaction, rights: &Rights) -> Result<Vec<Value>> {
    let mut views = Vec::new();
    for database in transaction.databases() {
        let entries = transaction.entries(&database)?.into_iter();
        let names = entries.filter(|entry| entry.materialized.is_some());
        let names = names.map(|entry| TableName::new(&database, entry.name));
        let names = names.filter(|name| rights.may_read(name));
        views.extend(names.map(|name| view(transaction, &name, rights)));
    }
    Ok(views)
}

fn view(transaction: &Transaction, name: &TableName, rights: &Rights) -> Value {
    let mut described = named(name);
    // Its size and its times tell of its tables, and of rows that it hides.
    let sees_inside = |stored: &StoredView| {
        (stored.reflects.iter().flat_map(|it| &it.tables)).all(|(table, _)| rights.may_read(table))
    };
    match transaction.stored_view(name) {
        Ok(stored) if sees_inside(&stored) => {
            let info = stored.table.info();
            described["bytes"] = json!(info.bytes);
            described["stored_ms"] = json!(stored.reflects.as_ref().map(|_| info.time_us / 1000));
            let tables = stored.reflects.iter().flat_map(|it| &it.tables);
            described["follows"] = tables.map(|(table, _)| named(table)).collect();
        }
        Err(error) if rights.sees_server() => described["error"] = json!(error.to_string()),
        _ => {}
    }
    described
}

fn named(name: &TableName) -> Value {
    json!({"database": name.database, "table": name.table})
}
