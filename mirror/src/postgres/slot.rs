//! The mirror's replication slot, temporary copies of it, and the streams that read them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attachment::Attachment;
use super::codec::EPOCH_US;
use super::connection::{Connection, Purpose, Row, SILENCE};
use super::lsn::Lsn;
use super::{Server, malformed};
use crate::source::{Fault, Result, stop};
use crate::transport::TICK;

/// The first version whose standbys can keep a copy of a slot.
const FAILOVER_VERSION: u32 = 170_000;
/// How long a process may take to end after its connection was closed.
const CLOSING_TIME: Duration = Duration::from_millis(500);

pub(super) struct Slot {
    holder: Option<u32>,
    /// `None` while the slot is being made.
    confirmed: Option<Lsn>,
    is_lost: bool,
    fails_over: bool,
}

/// A temporary copy of a mirror's slot, which keeps the log from that slot's position on.
pub(super) struct BorrowedSlot {
    pub name: String,
    pub _holder: Connection,
}

/// A name for a slot that ends with its connection.
pub(super) fn temporary_name(server: &Server) -> String {
    let Attachment { name, is_owner, .. } = server.attachment();
    let purpose = if is_owner { "copy" } else { "verify" };
    let (run, unique) = (server.run_id, fastrand::u32(..));
    format!("{name}_{purpose}_{run:08x}_{unique:08x}")
}

/// The server first waits for every open transaction that has written.
pub(super) fn create(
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

fn find(connection: &mut Connection, name: &str) -> Result<Option<Slot>> {
    let rows = connection.query(&format!(
        "SELECT active_pid, confirmed_flush_lsn, wal_status = 'lost'
             OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
             to_jsonb(s) ->> 'failover' = 'true'
         FROM pg_replication_slots s WHERE slot_name = '{name}'"
    ))?;
    Ok(rows.first().map(|row| Slot {
        holder: row.get(0).ok(),
        confirmed: row.get(1).ok(),
        is_lost: row.is_true(2),
        fails_over: row.is_true(3),
    }))
}

pub(super) fn is_whole(connection: &mut Connection, name: &str) -> Result<bool> {
    Ok(find(connection, name)?.is_some_and(|slot| slot.confirmed.is_some() && !slot.is_lost))
}

/// `timelines` are given after a failover.
pub(super) fn usable(
    connection: &mut Connection,
    name: &str,
    timelines: Option<(u32, u32)>,
) -> Result<Slot> {
    let cause = match find(connection, name)? {
        Some(slot) if !slot.is_lost => return Ok(slot),
        Some(_) => "was invalidated, as happens past max_slot_wal_keep_size",
        None if timelines.is_some() => {
            "no longer exists after a failover, which it outlasts only on version 17 and later, \
             with sync_replication_slots on the standby"
        }
        None => "no longer exists",
    };
    Err(stop(format!(
        "the log that the mirror needs is gone, because the replication slot {name} {cause}"
    )))
}

/// Ends the process that holds a slot, unless it ends by itself within `patience`. It may not
/// notice for minutes that its client was killed.
fn release(
    server: &Server,
    connection: &mut Connection,
    name: &str,
    patience: Duration,
) -> Result<Option<Slot>> {
    let start = Instant::now();
    loop {
        let slot = find(connection, name)?;
        let Some(holder) = slot.as_ref().and_then(|slot| slot.holder) else {
            return Ok(slot);
        };
        if start.elapsed() >= patience {
            let ended = connection.query(&format!("SELECT pg_terminate_backend({holder})"));
            if connection.failed_with(&["42501"]) || start.elapsed() > SILENCE {
                return Err(Fault::Unreachable(format!(
                    "process {holder} on the source holds the replication slot {name}"
                )));
            }
            ended?;
        }
        server.cancel.check()?;
        std::thread::sleep((start.elapsed() / 4).min(Duration::from_millis(5)));
    }
}

/// Returns whether there was such a slot.
pub(super) fn remove(server: &Server, connection: &mut Connection, name: &str) -> Result<bool> {
    let exists = release(server, connection, name, Duration::ZERO)?.is_some();
    if exists {
        connection.query(&format!("SELECT pg_drop_replication_slot('{name}')"))?;
    }
    Ok(exists)
}

pub(super) fn copy(server: &Server, connection: &mut Connection, original: &str) -> Result<String> {
    let name = temporary_name(server);
    connection.query(&format!(
        "SELECT pg_copy_logical_replication_slot('{original}', '{name}', true)"
    ))?;
    Ok(name)
}

/// How much WAL the mirror's slot keeps. `None` if it is gone.
pub(super) fn retained_bytes(server: &Arc<Server>) -> Result<Option<u64>> {
    let rows = server.connect()?.query(&format!(
        "SELECT pg_current_wal_insert_lsn() - restart_lsn FROM pg_replication_slots
         WHERE slot_name = '{}'",
        server.attachment().name
    ))?;
    Ok(rows.first().and_then(|row| row.get(0).ok()))
}

/// Which slot a stream reads.
#[derive(Clone, Copy)]
pub(super) enum Access<'a> {
    /// The mirror's, which is taken from whoever holds it.
    Own,
    /// A temporary copy of this one.
    CopyOf(&'a str),
}

/// A connection that sends the log.
pub(super) struct Stream {
    pub connection: Connection,
    slot: String,
}

impl<'a> Access<'a> {
    pub fn of(borrowed: Option<&'a BorrowedSlot>) -> Self {
        borrowed.map_or(Self::Own, |slot| Self::CopyOf(&slot.name))
    }

    /// Where the slot stands. Asked to start before that, the server would skip what lies between.
    pub fn confirmed(self, server: &Server, control: &mut Connection, from: Lsn) -> Result<Lsn> {
        let Attachment {
            name, timelines, ..
        } = server.attachment();
        let slot = match self {
            Self::Own => &name,
            Self::CopyOf(original) => original,
        };
        let confirmed = usable(control, slot, timelines)?.confirmed;
        match confirmed.unwrap_or(from) {
            confirmed if confirmed > from => Err(stop(format!(
                "the replication slot {name} is at {confirmed}, ahead of the mirror at {from}, so \
                 the log between is gone. Unless another mirror is running on this database, its \
                 folder was restored or copied"
            ))),
            confirmed => Ok(confirmed),
        }
    }
}

impl Stream {
    /// Gives the transactions whose commit starts at `from` or later.
    pub fn open(
        server: &Arc<Server>,
        control: &mut Connection,
        access: Access,
        from: Lsn,
    ) -> Result<Self> {
        let attachment = server.attachment();
        let mut connection = Connection::open(server, Purpose::Replication)?;
        let slot = match access {
            Access::CopyOf(original) => copy(server, &mut connection, original)?,
            Access::Own => {
                let name = &attachment.name;
                // A mirror that has been overtaken must not disturb the one that runs.
                access.confirmed(server, control, from)?;
                let slot = release(server, control, name, Duration::ZERO)?;
                if control.version >= FAILOVER_VERSION && slot.is_some_and(|it| !it.fails_over) {
                    connection.query(&format!("ALTER_REPLICATION_SLOT {name} (FAILOVER true)"))?;
                }
                name.clone()
            }
        };
        connection.start(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from}
             (proto_version '1', messages 'true', publication_names '{}')",
            attachment.publication_list().replace('\'', "''")
        ))?;
        let started = connection.next_message();
        // Now that the slot is held, nobody else can move it.
        Access::CopyOf(&slot).confirmed(server, control, from)?;
        match started? {
            b'W' => Ok(Self { connection, slot }),
            _ => Err(malformed("start of the log")),
        }
    }

    /// Claims to have received no more than is confirmed. That makes the server report its own
    /// position whenever it has read all its log.
    pub fn send_status(&mut self, confirmed: u64, wants_answer: bool) -> Result<()> {
        let mut message = b"d\0\0\0\x26r".to_vec();
        let now = chrono::Utc::now().timestamp_micros() - EPOCH_US;
        for field in [confirmed, confirmed, confirmed, now as u64] {
            message.extend(field.to_be_bytes());
        }
        message.push(wants_answer.into());
        self.connection.messages.send(&message)
    }

    /// Returns once the slot is free again, or gone if it was a copy.
    pub fn close(self, server: &Server, control: &mut Connection) -> Result<()> {
        drop(self.connection);
        release(server, control, &self.slot, CLOSING_TIME).map(drop)
    }
}
