//! The copy: `split` cuts tables into ranges, and `snapshot` opens readers at one position.

mod keys;
mod lock;
mod reader;
mod split;
mod watchdog;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::lock::Locks;
use self::reader::{Reader, START_READING};
pub(super) use self::split::split;
use self::watchdog::DdlWatchdog;
use super::bytes::Malformed;
use super::catalog::{complete_labels, list_tables, read_definitions};
use super::client::{Client, Failure, NO_SUCH_DATABASE, NO_SUCH_TABLE, literal};
use super::log::{DdlTracker, file_created};
use super::position::{BinlogPosition, Bookmark};
use super::schema::Definition;
use super::server::{Attachment, CLOCK, Server, identity, log_end, status_statement, time_us};
use crate::source::{Fault, Problem, RangeReader, Result, Snapshot};

const QUIET_WAIT: Duration = Duration::from_secs(1);
/// After this the tables are listed anew, and the mirror says what it waits for.
const LOCKING_TIME: Duration = Duration::from_secs(8);
/// How long a caller that takes no notes waits.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);
const TABLE_CHANGED: u16 = 1412;

/// What was read while no mirrored table could be written.
struct Window {
    position: BinlogPosition,
    between_us: (i64, i64),
    charset: String,
    tables: Vec<(String, Result<Definition, Problem>)>,
    locked_for: Option<Duration>,
}

pub(super) fn snapshot(
    server: &Arc<Server>,
    attachment: &Attachment,
    tables: &[String],
    workers: usize,
) -> Result<Snapshot> {
    let mut control = server.connect()?;
    attachment.check(&mut control)?;
    let own_identity = identity(&mut control)?;
    let open = |_| Reader::connect(server, &own_identity);
    let (mut clients, ids): (Vec<_>, Vec<_>) =
        (0..workers.max(1)).map(open).collect::<Result<_>>()?;

    let mut last_noted = String::new();
    let (began, mut expired_locks) = (Instant::now(), 0);
    let mut window = loop {
        let obstacle = match open_window(
            server,
            attachment,
            tables,
            &mut control,
            &mut clients,
            &mut expired_locks,
        ) {
            Ok(Ok(window)) => break window,
            Ok(Err(obstacle)) => obstacle,
            Err(gone) if gone.is_any_of(&[NO_SUCH_TABLE, NO_SUCH_DATABASE, TABLE_CHANGED]) => {
                "the source's tables keep changing".into()
            }
            Err(failure) => return Err(failure.into()),
        };
        match server.notes.get() {
            Some(note) if last_noted != obstacle && began.elapsed() > QUIET_WAIT => {
                note(&format!("Waiting for a snapshot: {obstacle}."));
                last_noted = obstacle;
            }
            None if began.elapsed() > SNAPSHOT_TIMEOUT => {
                return Err(Fault::Unreachable(format!(
                    "cannot take a snapshot: {obstacle}"
                )));
            }
            _ => {}
        }
        std::thread::sleep(PAUSE);
    };
    window.position.server = own_identity;
    window.position.created = file_created(server, &window.position)?;

    let mut described = Vec::new();
    for (name, definition) in window.tables {
        let described_as = |it: Definition| it.describe(&name, &server.scope);
        match definition
            .map_err(|problem| vec![problem])
            .and_then(described_as)
        {
            Ok(table) => described.push(Arc::new(table)),
            Err(problems) => {
                // The inspection before the next round gives the fixes.
                let problems = problems.into_iter().map(|it| it.what);
                let reason = problems.collect::<Vec<_>>().join("; ");
                return Err(Fault::CopyAgain {
                    table: name,
                    reason,
                });
            }
        }
    }
    let tracker = Arc::new(Mutex::new(DdlTracker::new(
        server.clone(),
        window.position.clone(),
    )));
    let watchdog = DdlWatchdog::start(server.clone(), control)?;
    let reader = |(client, id)| -> Box<dyn RangeReader> {
        Box::new(Reader {
            server: server.clone(),
            client,
            id,
            uses_gtids: attachment.uses_gtids(),
            tracker: tracker.clone(),
            watchdog: watchdog.clone(),
        })
    };
    let bookmark = Bookmark {
        position: window.position,
        charset: window.charset,
        pending_xa: Vec::new(),
    };
    Ok(Snapshot {
        position: bookmark.to_position(),
        between_us: window.between_us,
        tables: described,
        readers: clients.into_iter().zip(ids).map(reader).collect(),
        locked_for: window.locked_for,
    })
}

/// Blocks the tables' writers while all readers open their transactions. The inner error is an
/// obstacle that may pass.
fn open_window(
    server: &Server,
    attachment: &Attachment,
    wanted: &[String],
    control: &mut Client,
    readers: &mut [Client],
    expired_locks: &mut u32,
) -> Result<Result<Window, String>, Failure> {
    let deadline = Instant::now() + LOCKING_TIME;
    if let Some(obstacle) = pending_xa_transaction(control)? {
        return Ok(Err(obstacle));
    }
    let wanted: HashSet<_> = wanted.iter().map(|name| server.scope.fold(name)).collect();
    let existing = |control: &mut Client| {
        let mut names = list_tables(control, server)?;
        names.retain(|name| wanted.contains(&server.scope.fold(name)));
        Ok::<_, Failure>(names)
    };
    let names = existing(control)?;
    let mut locks = Locks::connect(server, control, &names, *expired_locks)?;
    let locked_at = match locks.acquire(control, deadline)? {
        Ok(locked_at) => locked_at,
        Err(obstacle) => return Ok(Err(obstacle)),
    };

    // One that was prepared meanwhile could commit between the first reader and the last.
    if let Some(obstacle) = pending_xa_transaction(control)? {
        return Ok(Err(obstacle));
    }
    // Each round trip blocks the writers, so these are all sent before any is awaited.
    control.send(&format!(
        "{CLOCK}; {}; {CLOCK}; SELECT default_character_set_name FROM information_schema.schemata \
         WHERE schema_name = {}",
        status_statement(control.version),
        literal(&server.scope.database),
    ))?;
    for reader in readers.iter_mut() {
        reader.send(START_READING)?;
    }
    let answers = control.receive()?;
    for reader in readers.iter_mut() {
        reader.receive()?;
    }
    let mut definitions = read_definitions(control, server, &names)?;
    let obstacle = pending_xa_transaction(control)?;
    match locks.release().map_err(Fault::from) {
        // Writers may have got in before the last reader opened its transaction.
        Err(Fault::Unreachable(_)) => {
            *expired_locks += 1;
            return Ok(Err("the source ended the lock before the mirror did".into()));
        }
        outcome => outcome?,
    }
    let locked_for = (!names.is_empty()).then(|| locked_at.elapsed());
    drop(locks);

    if let Some(obstacle) = obstacle {
        return Ok(Err(obstacle));
    }
    if !existing(control)?.iter().all(|name| names.contains(name)) {
        return Ok(Err("the source's tables keep changing".into()));
    }
    for (name, definition) in names.iter().zip(&mut definitions) {
        if let (Ok(definition), Some(reader)) = (definition, readers.first_mut()) {
            complete_labels(reader, server, name, definition)?;
        }
    }
    if let Some(reader) = readers.first_mut() {
        reader.query(reader::RELEASE_TABLES)?;
    }
    let [before, status, after, charset] = &answers[..] else {
        return Err(Malformed.into());
    };
    Ok(Ok(Window {
        position: log_end(status, attachment.uses_gtids())?,
        between_us: (time_us(before)?, time_us(after)?),
        charset: charset.text(0, 0),
        tables: names.into_iter().zip(definitions).collect(),
        locked_for,
    }))
}

/// The rows of a prepared XA transaction are neither in a snapshot nor in the log after it.
fn pending_xa_transaction(control: &mut Client) -> Result<Option<String>, Failure> {
    let listed = match control.query("XA RECOVER") {
        // Its commit then shows in the log as one that was never prepared, and all is copied again.
        Err(failure) if failure.lacks_privilege() || failure.is_any_of(&[1401]) => return Ok(None),
        listed => listed?,
    };
    Ok(listed.rows.first().map(|_| {
        let id = listed.text(0, 3);
        format!("the XA transaction {id:?} is prepared, and must be committed or rolled back first")
    }))
}
