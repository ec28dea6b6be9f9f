//! The copy: `split` cuts tables into ranges, and `snapshot` opens readers at one position.
//!
//! MySQL cannot share a snapshot between connections. So each reader opens its own, within a short
//! `window` of the log that starts at a `committed` position, and the rows that changed in it are
//! taken from the log. Only where that cannot be done does a table get a `lock`.

mod attempts;
mod committed;
mod keys;
mod lock;
mod reader;
mod rows;
mod sample;
mod split;
mod watchdog;
mod window;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use self::attempts::{Attempts, Opening, TABLES_CHANGE};
pub(super) use self::reader::Reader;
use self::reader::Shared;
pub(super) use self::sample::TableSampler;
pub(super) use self::split::split;
use self::watchdog::DdlWatchdog;
use super::client::{NO_SUCH_DATABASE, NO_SUCH_TABLE};
use super::log::add_evidence;
use super::server::Server;
use crate::source::{Fault, RangeReader, Result, Snapshot};

const QUIET_WAIT: Duration = Duration::from_secs(1);
/// How long a caller that takes no notes waits.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// After holding up writers in vain, the mirror leaves them alone for this many times as long.
const PAUSE_PER_LOCK: u32 = 50;
const TABLE_CHANGED: u16 = 1412;

pub(super) fn snapshot(
    server: &Arc<Server>,
    tables: &[String],
    workers: usize,
) -> Result<Snapshot> {
    let timeout = server.notes.get().is_none().then_some(SNAPSHOT_TIMEOUT);
    let opened = open(server, tables, workers, timeout)?;
    let (mut snapshot, readers) = opened
        .map_err(|obstacle| Fault::Unreachable(format!("cannot take a snapshot: {obstacle}")))?;
    let boxed = |reader| Box::new(reader) as Box<dyn RangeReader>;
    snapshot.readers.extend(readers.into_iter().map(boxed));
    Ok(snapshot)
}

/// A snapshot with its readers apart, or what still stood in the way after `timeout`.
pub(super) fn open(
    server: &Arc<Server>,
    tables: &[String],
    workers: usize,
    timeout: Option<Duration>,
) -> Result<Result<(Snapshot, Vec<Reader>), String>> {
    let moves = server.moves();
    let connect = |_| Reader::connect(server);
    let (mut clients, ids): (Vec<_>, Vec<_>) =
        (0..workers.max(1)).map(connect).collect::<Result<_>>()?;
    let mut attempts = Attempts::new(server, tables)?;
    let (began, mut pause, mut noted) = (Instant::now(), FIRST_PAUSE, Vec::new());
    let Opening {
        mut window,
        between_us,
        tables,
    } = loop {
        let obstacle = match attempts.attempt(&mut clients) {
            Ok(Ok(opening)) => break opening,
            Ok(Err(obstacle)) => obstacle,
            Err(gone) if gone.is_any_of(&[NO_SUCH_TABLE, NO_SUCH_DATABASE, TABLE_CHANGED]) => {
                TABLES_CHANGE.into()
            }
            Err(failure) => return Err(failure.into()),
        };
        if timeout.is_some_and(|timeout| began.elapsed() > timeout) {
            return Ok(Err(obstacle));
        }
        if began.elapsed() > QUIET_WAIT && !noted.contains(&obstacle) {
            server.note(&format!("Waiting for a snapshot: {obstacle}."));
            noted.push(obstacle);
        }
        let owed = attempts.locked_for.unwrap_or_default() * PAUSE_PER_LOCK;
        server.sleep(pause.max(owed))?;
        pause = LONGEST_PAUSE.min(pause * 2);
    };
    add_evidence(server, &mut window.end.position)?;
    server.check_moves(moves)?;
    let shared = Arc::new(Shared {
        server: server.clone(),
        order: window.end.position.order(),
        overlays: window.overlays,
        tracker: Mutex::new(attempts.tracker),
        watchdog: DdlWatchdog::start(server.clone(), attempts.control)?,
    });
    let reader = |(client, id)| Reader {
        shared: shared.clone(),
        client,
        id,
    };
    let snapshot = Snapshot {
        position: window.end.to_position(),
        between_us,
        tables,
        readers: Vec::new(),
        locked_for: attempts.locked_for,
    };
    Ok(Ok((
        snapshot,
        clients.into_iter().zip(ids).map(reader).collect(),
    )))
}
