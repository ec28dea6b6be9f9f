//! What a mirror keeps on the server: a replication slot and a publication.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use upfuse_storage::util::lock;

use super::catalog::Catalog;
use super::connection::{Connection, Purpose, Row, SILENCE};
use super::lsn::Lsn;
use super::{Attachment, Server, malformed};
use crate::source::{Fault, Message, Position, Result, invalid};
use crate::transport::TICK;

/// What makes a position mean the same rows.
#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    system: u64,
    timeline: u32,
    database: u32,
    /// The id of the publication, which changes if it is dropped and made again.
    publication: Option<u32>,
}

/// A temporary copy of a mirror's slot, which keeps the log from that slot's position on.
pub(super) struct BorrowedSlot {
    name: String,
    _holder: Connection,
}

struct Slot {
    holder: Option<u32>,
    /// `None` while the slot is being made.
    confirmed: Option<Lsn>,
    is_lost: bool,
}

fn name_of(mirror_id: u64) -> String {
    format!("upfuse_{mirror_id:016x}")
}

/// A name for a slot that ends with its connection.
pub(super) fn temporary_name(server: &Server) -> String {
    let Attachment { name, is_owner } = server.attachment();
    let purpose = if is_owner { "copy" } else { "verify" };
    let (run, unique) = (server.run_id, fastrand::u32(..));
    format!("{name}_{purpose}_{run:08x}_{unique:08x}")
}

pub(super) fn attach(server: &Arc<Server>, mirror_id: u64, stored: Option<&str>) -> Result<String> {
    let name = name_of(mirror_id);
    let mut connection = Connection::open(server, Purpose::Replication)?;
    // A killed mirror's process may still be waiting to make a temporary slot.
    connection.query(&format!(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
         WHERE starts_with(slot_name, '{name}_copy_')
           AND NOT starts_with(slot_name, '{name}_copy_{:08x}')",
        server.run_id
    ))?;
    match stored {
        Some(stored) => check(server, &mut connection, &name, stored)?,
        None => create(server, &mut connection, &name)?,
    }
    let identity = identify(&mut connection, &name)?;
    let is_owner = true;
    *lock(&server.attachment) = Attachment { name, is_owner };
    Ok(serde_json::json!(identity).to_string())
}

fn create(server: &Arc<Server>, connection: &mut Connection, name: &str) -> Result<()> {
    let is_whole = |slot: Slot| slot.confirmed.is_some() && !slot.is_lost;
    let has_publication = identify(connection, name)?.publication.is_some();
    if has_publication && find(connection, name)?.is_some_and(is_whole) {
        return Ok(());
    }
    drop_slot(server, connection, name)?;
    // The log is read by the catalog of its time, so the publication must be the older of the two.
    if !has_publication {
        let version: u32 = connection.row("SHOW server_version_num")?.get(0)?;
        let options = match version {
            180_000.. => "WITH (publish_generated_columns = stored)",
            _ => "",
        };
        connection.query(&format!("CREATE PUBLICATION {name} {options}"))?;
    }
    let command = format!("{name} LOGICAL pgoutput (SNAPSHOT 'nothing')");
    create_slot(server, connection, &command).map(drop)
}

/// The server first waits for every open transaction that has written.
pub(super) fn create_slot(
    server: &Arc<Server>,
    connection: &mut Connection,
    arguments: &str,
) -> Result<Row> {
    connection.start(&format!("CREATE_REPLICATION_SLOT {arguments}"))?;
    let (mut looked_at, mut awaited) = (Instant::now(), String::new());
    while !connection.receive(TICK)? {
        if looked_at.elapsed() > Duration::from_secs(2) {
            let process = connection.process;
            let sql = format!("SELECT array_to_string(pg_blocking_pids({process}), ', ')");
            let blockers: String = server.connect()?.row(&sql)?.get(0)?;
            if !blockers.is_empty() && blockers != awaited {
                server.note(&format!(
                    "Waiting for an open transaction on the source to end (process {blockers}), \
                     which PostgreSQL needs for a snapshot."
                ));
            }
            (looked_at, awaited) = (Instant::now(), blockers);
        }
    }
    connection.rows()?.pop().ok_or_else(|| malformed("result"))
}

fn identify(connection: &mut Connection, name: &str) -> Result<Identity> {
    let system = connection.row("IDENTIFY_SYSTEM")?;
    let ids = connection.row(&format!(
        "SELECT oid, (
             SELECT oid FROM pg_publication WHERE pubname = '{name}' AND NOT pubviaroot
                 AND pubinsert AND pubupdate AND pubdelete AND pubtruncate)
         FROM pg_database WHERE datname = current_database()"
    ))?;
    Ok(Identity {
        system: system.get(0)?,
        timeline: system.get(1)?,
        database: ids.get(0)?,
        publication: ids.get(1).ok(),
    })
}

fn check(server: &Server, connection: &mut Connection, name: &str, stored: &str) -> Result<()> {
    let source = &server.endpoint;
    let now = identify(connection, name)?;
    let difference = match serde_json::from_str::<Identity>(stored) {
        Ok(then) if then == now => return usable(connection, name).map(drop),
        Ok(then) if (then.system, then.database) == (now.system, now.database) => {
            match (then.timeline, now.timeline) {
                (then, now) if then != now => format!(
                    "{source} went from timeline {then} to {now} in a failover or restore, \
                     so its log may not continue what was mirrored"
                ),
                _ => format!("the publication {name} was dropped or altered on the source"),
            }
        }
        _ => format!("{source} is not the server and database that this mirror was copied from"),
    };
    Err(needs_resync(difference))
}

fn find(connection: &mut Connection, name: &str) -> Result<Option<Slot>> {
    let rows = connection.query(&format!(
        "SELECT active_pid, confirmed_flush_lsn, wal_status = 'lost'
             OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
         FROM pg_replication_slots s WHERE slot_name = '{name}'"
    ))?;
    Ok(rows.first().map(|row| Slot {
        holder: row.get(0).ok(),
        confirmed: row.get(1).ok(),
        is_lost: row.is_true(2),
    }))
}

fn usable(connection: &mut Connection, name: &str) -> Result<Slot> {
    let cause = match find(connection, name)? {
        Some(slot) if !slot.is_lost => return Ok(slot),
        Some(_) => "was invalidated, as happens past max_slot_wal_keep_size",
        None => "no longer exists",
    };
    Err(needs_resync(format!(
        "the log that the mirror needs is gone, because the replication slot {name} {cause}"
    )))
}

/// Ends the process that holds a slot. It may not notice for minutes that its client was killed.
fn release(server: &Server, connection: &mut Connection, name: &str) -> Result<Option<Slot>> {
    let start = Instant::now();
    loop {
        let slot = find(connection, name)?;
        let Some(holder) = slot.as_ref().and_then(|slot| slot.holder) else {
            return Ok(slot);
        };
        let ended = connection.query(&format!("SELECT pg_terminate_backend({holder})"));
        if connection.failed_with(&["42501"]) || start.elapsed() > SILENCE {
            return Err(Fault::Unreachable(format!(
                "process {holder} on the source holds the replication slot {name}"
            )));
        }
        ended?;
        server.cancel.check()?;
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn drop_slot(server: &Server, connection: &mut Connection, name: &str) -> Result<bool> {
    let exists = release(server, connection, name)?.is_some();
    if exists {
        connection.query(&format!("SELECT pg_drop_replication_slot('{name}')"))?;
    }
    Ok(exists)
}

pub(super) fn detach(server: &Arc<Server>, mirror_id: u64) -> Result<Vec<String>> {
    let name = name_of(mirror_id);
    let mut connection = server.connect()?;
    let mut removed = Vec::new();
    if drop_slot(server, &mut connection, &name)? {
        removed.push(format!("replication slot {name}"));
    }
    let sql = format!("SELECT FROM pg_publication WHERE pubname = '{name}'");
    if !connection.query(&sql)?.is_empty() {
        connection.query(&format!("DROP PUBLICATION {name}"))?;
        removed.push(format!("publication {name}"));
    }
    *lock(&server.attachment) = Attachment::default();
    Ok(removed)
}

pub(super) fn borrow(server: &Arc<Server>, mirror_id: u64, stored: &str) -> Result<BorrowedSlot> {
    let original = name_of(mirror_id);
    let mut connection = Connection::open(server, Purpose::Replication)?;
    check(server, &mut connection, &original, stored)?;
    *lock(&server.attachment) = Attachment {
        name: original.clone(),
        is_owner: false,
    };
    Ok(BorrowedSlot {
        name: copy(server, &mut connection, &original)?,
        _holder: connection,
    })
}

pub(super) fn copy(server: &Server, connection: &mut Connection, original: &str) -> Result<String> {
    let name = temporary_name(server);
    connection.query(&format!(
        "SELECT pg_copy_logical_replication_slot('{original}', '{name}', true)"
    ))?;
    Ok(name)
}

/// A connection that sends the log from `from` on.
pub(super) fn stream(
    server: &Arc<Server>,
    borrowed: Option<&BorrowedSlot>,
    from: &Position,
) -> Result<Connection> {
    let (name, from) = (server.attachment().name, Lsn(from.order));
    let mut control = server.connect()?;
    let mut stream = Connection::open(server, Purpose::Replication)?;
    let slot = match borrowed {
        Some(borrowed) => {
            let own = copy(server, &mut stream, &borrowed.name)?;
            check_start(&mut control, &own, from)?;
            own
        }
        None => {
            // A mirror that has been overtaken must not disturb the one that runs.
            check_start(&mut control, &name, from)?;
            release(server, &mut control, &name)?;
            name.clone()
        }
    };
    stream.start(&format!(
        "START_REPLICATION SLOT {slot} LOGICAL {from} (proto_version '1', publication_names '{name}')"
    ))?;
    let started = stream.next_message();
    // Now that the mirror's slot is held, nobody else can move it.
    if borrowed.is_none() {
        check_start(&mut control, &slot, from)?;
    }
    match started? {
        b'W' => Ok(stream),
        _ => Err(malformed("start of the log")),
    }
}

/// Asked to start before the slot's position, the server would skip what lies between.
fn check_start(connection: &mut Connection, slot: &str, from: Lsn) -> Result<()> {
    let confirmed = usable(connection, slot)?.confirmed;
    if let Some(confirmed) = confirmed.filter(|&confirmed| confirmed > from) {
        return Err(needs_resync(format!(
            "the replication slot {slot} is at {confirmed}, ahead of the mirror at {from}, so the \
             log between is gone. Unless another mirror is running on this database, its folder \
             was restored or copied"
        )));
    }
    let end: Lsn = connection
        .row("SELECT pg_current_wal_flush_lsn()")?
        .get(0)?;
    if end < from {
        return Err(needs_resync(format!(
            "the source's log ends at {end}, behind the mirror at {from}, so the source was \
             restored"
        )));
    }
    Ok(())
}

/// Stops publishing what has lost its replica identity, whose updates fail until then. A table
/// that is locked is left for the next call.
pub(super) fn unpublish_unwanted(
    server: &Server,
    connection: &mut Connection,
    catalog: &Catalog,
) -> Result<()> {
    let Attachment { name, is_owner } = server.attachment();
    for path in catalog.unwanted.iter().filter(|_| is_owner) {
        let dropped = connection.query(&format!("ALTER PUBLICATION {name} DROP TABLE ONLY {path}"));
        if !connection.failed_with(&["3F", "40", "42", "55P03", "XX"]) {
            dropped?;
        }
    }
    Ok(())
}

fn needs_resync(what: String) -> Fault {
    invalid(
        Message::from(what)
            .then(": copy everything again with ")
            .with_option("resync", "*"),
    )
}
