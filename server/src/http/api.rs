//! The JSON that the dashboard reads. It is private to that page, and changes with it.
//!
//! Each answer holds only what its caller could also learn by SQL.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use upfuse_sql::frontend::{Connections, DatabaseExt, Rights};
use upfuse_storage::transaction::block_map::{Axis, BlockOutcome};
use upfuse_storage::transaction::{TableState, Transaction};
use upfuse_storage::{Error, ErrorKind, Result, TableName};

use super::queries::{self, LogOrder};
use super::tables::{Table, TableStats};
use super::{HttpState, error_response, followers, writes};

/// A map takes about 150 bytes a block to send, and several times that to build.
const MAX_MAPPED_BLOCKS: u64 = 200_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct OverviewRequest {
    /// How far back the charts go.
    seconds: u64,
    /// With `table`, the only one whose writes are listed.
    database: Option<String>,
    table: Option<String>,
    slowest: bool,
    log: LogOrder,
}

#[derive(Deserialize)]
pub(super) struct QueryRequest {
    id: String,
}

/// A table as one commit left it, or else as it is.
#[derive(Deserialize)]
pub(super) struct Selection {
    database: String,
    table: String,
    commit: Option<u64>,
    /// Of a write among the table's in that commit.
    #[serde(default)]
    position: usize,
    #[serde(default)]
    along_conflict_key: bool,
}

pub(super) async fn overview(
    State(http): State<Arc<HttpState>>,
    Extension(rights): Extension<Rights>,
    Query(request): Query<OverviewRequest>,
) -> Response {
    answer(http, move |http, transaction| {
        let database = &http.shared.database;
        let mut tables = http.tables.load_all(transaction)?;
        tables.retain(|table| rights.may_read(&table.name));
        let only = request.database.zip(request.table);
        let only = only.map(|(database, table)| TableName::new(database, table));
        let listed = tables
            .iter()
            .filter(|table| only.as_ref().is_none_or(|only| *only == table.name));
        let listed: Vec<_> = listed
            .filter_map(|table| Some(&table.found.as_ref().ok()?.0))
            .collect();
        let writes = match request.slowest {
            true => writes::slowest(transaction, database.trace(), &listed),
            false => writes::recent(transaction, database.trace(), &listed),
        };
        let mut running = http.shared.processes.list();
        running.retain(|process| rights.sees_work_of(&process.user));
        let log = database.logged_queries(transaction, &rights);
        let server = rights.sees_server().then(|| {
            json!({
                "location": database.location(),
                "connections": http.shared.processes.counts().open,
                "activity": http.activity.last(request.seconds),
            })
        });
        Ok(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "started_ms": http.activity.started_ms(),
            "user": rights.user(),
            "mysql_port": http.mysql_port,
            "has_password": http.shared.password.is_some(),
            "server": server,
            "writes": writes,
            "tables": tables.iter().map(describe_table).collect::<Value>(),
            "mirrors": followers::mirrors(http, transaction, &rights)?,
            "streams": followers::streams(transaction, &rights),
            "views": followers::views(transaction, &rights)?,
            "queries": queries::running(running),
            "log": queries::logged(log, request.log),
        }))
    })
    .await
}

fn describe_table(table: &Table) -> Value {
    let found = table.found.as_ref();
    let (cluster_key, leading_columns) = (found.ok())
        .map(|(state, _)| writes::cluster_key(state))
        .unzip();
    json!({
        "database": table.name.database,
        "table": table.name.table,
        "id": found.ok().map(|(state, _)| state.id().to_string()),
        "stats": found.ok().map(|(_, stats)| stats),
        "cluster_key": cluster_key,
        "leading_columns": leading_columns,
        "error": found.err().map(ToString::to_string),
    })
}

pub(super) async fn query(
    State(http): State<Arc<HttpState>>,
    Extension(rights): Extension<Rights>,
    Query(wanted): Query<QueryRequest>,
) -> Response {
    answer(http, move |http, transaction| {
        let log = http.shared.database.logged_queries(transaction, &rights);
        let found = log.iter().find(|(query, _)| query.id == wanted.id);
        let found = found.map(queries::in_full);
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, "the log holds no such query"))
    })
    .await
}

pub(super) async fn write(
    State(http): State<Arc<HttpState>>,
    Extension(rights): Extension<Rights>,
    Query(selection): Query<Selection>,
) -> Response {
    answer(http, move |http, transaction| {
        let (state, trace) = (
            selection.find(transaction, &rights)?,
            http.shared.database.trace(),
        );
        let write = writes::of_snapshot(&state, trace).nth(selection.position);
        write.ok_or_else(|| Error::new(ErrorKind::NotFound, "that commit holds no such write"))
    })
    .await
}

#[derive(Serialize)]
struct Map {
    stats: TableStats,
    cluster_key: Vec<String>,
    conflict_key: Vec<String>,
    /// Whether the blocks' outcomes are known; VACUUM may have removed the snapshot before.
    shows_changes: bool,
    ends: Vec<String>,
    /// Id, first and last end, live and masked rows, bytes, and outcome.
    blocks: Vec<(String, usize, usize, u32, u32, u64, &'static str)>,
}

pub(super) async fn map(
    State(http): State<Arc<HttpState>>,
    Extension(rights): Extension<Rights>,
    Query(selection): Query<Selection>,
) -> Response {
    answer(http, move |_, transaction| {
        let state = selection.find(transaction, &rights)?;
        let before = match selection.commit.and(state.previous_commit()) {
            Some(commit) => transaction.table_changed_by(state.name(), commit)?,
            None => None,
        };
        if before
            .iter()
            .chain([&state])
            .any(|state| state.info().blocks > MAX_MAPPED_BLOCKS)
        {
            let message = format!("the map shows tables of up to {MAX_MAPPED_BLOCKS} blocks");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let axis = match selection.along_conflict_key {
            true => Axis::ConflictKey,
            false => Axis::ClusterKey,
        };
        let map = state.block_map(axis, before.as_ref())?;
        let blocks = map.blocks.into_iter().map(|block| {
            let ((first, last), outcome) = (block.range, outcome_name(block.outcome));
            (
                block.id,
                first,
                last,
                block.rows,
                block.masked_rows,
                block.bytes,
                outcome,
            )
        });
        Ok(Map {
            stats: TableStats::of(&state)?,
            cluster_key: writes::cluster_key(&state).0,
            conflict_key: state.conflict_key(),
            shows_changes: before.is_some(),
            ends: map.ends,
            blocks: blocks.collect(),
        })
    })
    .await
}

fn outcome_name(outcome: BlockOutcome) -> &'static str {
    match outcome {
        BlockOutcome::Kept => "kept",
        BlockOutcome::Masked => "masked",
        BlockOutcome::Rewritten => "rewritten",
        BlockOutcome::Dropped => "dropped",
        BlockOutcome::Survivors => "survivors",
        BlockOutcome::Appended => "appended",
    }
}

impl Selection {
    fn find(&self, transaction: &Transaction, rights: &Rights) -> Result<TableState> {
        let name = TableName::new(&self.database, &self.table);
        if !rights.may_read(&name) {
            let message = format!("there is no table {name} that {} may read", rights.user());
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let Some(commit) = self.commit else {
            return transaction.table(&name);
        };
        transaction.table_changed_by(&name, commit)?.ok_or_else(|| {
            let message = format!(
                "table {name} has no snapshot in commit {commit}: it never had, or VACUUM has removed it"
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }
}

async fn answer<T: Serialize>(
    http: Arc<HttpState>,
    work: impl FnOnce(&HttpState, &Transaction) -> Result<T> + Send + 'static,
) -> Response {
    let state = http.clone();
    let respond = move || {
        let newest = state.shared.database.snapshot();
        match newest.and_then(|newest| work(&state, &newest)) {
            Ok(body) => Json(body).into_response(),
            Err(error) => error_response(
                status(error.kind()),
                &(state.shared.reword)(error).to_string(),
            ),
        }
    };
    http.pages.run(respond).await
}

fn status(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::NotFound | ErrorKind::Expired => StatusCode::NOT_FOUND,
        ErrorKind::Invalid | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
