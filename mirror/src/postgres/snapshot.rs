//! Opens several connections at the snapshot that a new slot exports.

use std::sync::Arc;

use postgres_protocol::escape::escape_literal;
use upfuse_storage::util::lock;

use super::catalog::Catalog;
use super::connection::{Connection, Purpose};
use super::lsn::Lsn;
use super::proof::Prover;
use super::reader::Reader;
use super::watchdog::DdlWatchdog;
use super::{Server, copy_again, publication, slot};
use crate::source::{RangeReader, Result, Snapshot};

const CLOCK: &str = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint";

pub(super) fn take(server: &Arc<Server>, names: &[String], workers: usize) -> Result<Snapshot> {
    let mut prover = Prover::open(server)?;
    let control = &mut prover.control;
    let is_owner = server.attachment().is_owner;
    if is_owner {
        publish(server, control, names)?;
    }
    let connections = (0..workers).map(|_| Connection::open(server, Purpose::Rows));
    let mut connections = connections.collect::<Result<Vec<_>>>()?;

    // The slot only lends its snapshot and position. The mirror's own slot keeps the log.
    let mut exporter = Connection::open(server, Purpose::Replication)?;
    let name = slot::temporary_name(server);
    let before = control.row(CLOCK)?.get(0)?;
    let arguments = format!("{name} TEMPORARY LOGICAL pgoutput (SNAPSHOT 'export')");
    let exported = slot::create(server, &mut exporter, &arguments)?;
    let after = control.row(CLOCK)?.get(0)?;
    let position: Lsn = exported.get(1)?;
    let import = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}",
        escape_literal(&exported.get::<String>(2)?)
    );
    for connection in &mut connections {
        // A range is then read by itself, however large a share of its table it is.
        connection.start(&format!(
            "{import}; SET enable_seqscan = off; SAVEPOINT unlocked"
        ))?;
    }
    control.query(&import)?;
    for connection in &mut connections {
        connection.rows()?;
    }
    exporter.query(&format!("DROP_REPLICATION_SLOT {name}"))?;
    let catalog = Arc::new(Catalog::read(server, control)?);
    control.query("COMMIT")?;
    let place = match is_owner {
        true => prover.mark()?.at(position.0),
        false => position.position(),
    };

    let mut tables = Vec::new();
    for table in names.iter().filter_map(|name| catalog.named(name)) {
        if let Some(problem) = table.problems.first() {
            return Err(copy_again(&table.name, &problem.what));
        }
        if is_owner && !table.unpublished.is_empty() {
            return Err(copy_again(&table.name, "it changed as its copy began"));
        }
        tables.push(Arc::new(table.layout.to_table(&table.name)));
    }
    lock(&server.catalogs).of_snapshot = Some((position.0, catalog));
    let watchdog = DdlWatchdog::start(server, prover.control)?;
    let reader = |connection| -> Box<dyn RangeReader> {
        Box::new(Reader::new(server, connection, Some(watchdog.clone())))
    };
    Ok(Snapshot {
        position: place,
        between_us: (before, after),
        tables,
        readers: connections.into_iter().map(reader).collect(),
        locked_for: None,
    })
}

/// The log holds a table's changes only from when it is published.
fn publish(server: &Server, connection: &mut Connection, names: &[String]) -> Result<()> {
    let catalog = Catalog::read(server, connection)?;
    publication::drop_unwanted(server, connection, &catalog)?;
    let tables = names.iter().filter_map(|name| catalog.named(name));
    let mut valid = tables.filter(|table| table.problems.is_empty());
    valid.try_for_each(|table| publication::add(server, connection, table))
}
