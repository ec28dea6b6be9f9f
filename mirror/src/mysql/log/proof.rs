//! Proves that the source's history still leads up to a stored position, and finds its place there.
//!
//! A source that was restored gives out the same file names, offsets and GTIDs again, so none of
//! them is proof. On the same server the position's file must be the same one and long enough, and
//! its last transaction must read as it did. A replica that takes over must have all its GTIDs,
//! and the last of them must still be that transaction.

use upfuse_storage::ErrorKind;

use super::stream::{FIRST_OFFSET, file_created, gone, restored};
use super::transactions::{PATIENTLY, Transactions};
use crate::mysql::client::Client;
use crate::mysql::gtids::{Gtid, Gtids};
use crate::mysql::position::{BinlogPosition, Mark, file_number};
use crate::mysql::server::{
    Server, Settings, ask_log_end, await_gtids, check_successor, gtids_in, with_resync_advice,
};
use crate::source::{Fault, Result, invalid};

/// Up to this offset, a file is read from its start to find a snapshot's last transaction. A file
/// that is longer did not begin in the same second as another of its name.
const MAX_SCANNED_BYTES: u64 = 256 << 10;

/// `position`, as the current server's log has it.
pub(in crate::mysql) fn locate(
    server: &Server,
    mut position: BinlogPosition,
) -> Result<BinlogPosition> {
    let mut client = server.connect_to_current()?;
    let (current, is_mariadb) = (server.current(), client.version.is_mariadb);
    if position.server != current {
        check_successor(
            &mut client,
            &current,
            &position.server,
            position.gtids.as_ref(),
        )?;
        check_logs_all(&mut client)?;
        return by_gtids(server, &mut client, position);
    }
    // Before the files are listed: if ours is still there, none of these is in the log after it.
    let purged = match is_mariadb {
        true => None,
        false => gtids_in(&client.query("SELECT @@global.gtid_purged")?)?,
    };
    let has_file = !position.file.is_empty() && check_file(server, &mut client, &position)?;
    let text = position.text();
    match &mut position.gtids {
        Some(gtids) if !(has_file && position.is_exact) => {
            if let Err(has) = await_gtids(&mut client, gtids)? {
                return Err(restored(&text, &format!("it has the GTIDs '{has}'")));
            }
            let was_purged = position.is_exact && !has_file;
            if was_purged && purged.is_some_and(|purged| !purged.includes(gtids)) {
                return Err(restored(&text, "a later file of its log has those GTIDs"));
            }
            return by_gtids(server, &mut client, position);
        }
        Some(gtids) => gtids.extend(&purged.unwrap_or_default()),
        None if !has_file => return Err(gone(&text, "Its file has been purged")),
        None if is_mariadb => position.gtids = mariadb_gtids_at(&mut client, &position)?,
        None => {}
    }
    position.is_exact = true;
    Ok(position)
}

/// Returns whether the position's file is still there. False if it was purged.
fn check_file(server: &Server, client: &mut Client, position: &BinlogPosition) -> Result<bool> {
    let (file, text) = (&position.file, position.text());
    let files: Vec<_> = client.query("SHOW BINARY LOGS")?.pairs().collect();
    let Some((_, size)) = files.iter().find(|(name, _)| name == file) else {
        let is_later = |(name, _): &(String, _)| file_number(name) > file_number(file);
        return match files.iter().all(is_later) {
            true => Ok(false),
            false => Err(restored(&text, &format!("it has no file {file}"))),
        };
    };
    if size.parse().is_ok_and(|size: u64| size < position.offset) {
        return Err(restored(&text, &format!("{file} ends at {size}")));
    }
    // Its start, since in another file of this name the offset may lie within an event.
    if file_created(server, &position.at_offset(FIRST_OFFSET.into()))? != position.created {
        return Err(restored(&text, &format!("{file} began at another time")));
    }
    let start = |mark: &Mark| position.offset_of(mark.start?);
    let Some((mark, offset)) = position.last.as_ref().and_then(|it| Some((it, start(it)?))) else {
        return Ok(true);
    };
    let mut log = Transactions::open(server, position.at_offset(offset))?;
    match log.next_mark(position.order()) {
        Ok(Some(found)) if found.digest == mark.digest => Ok(true),
        Err(Fault::Fatal(error)) if error.kind() != ErrorKind::Damaged => Err(error.into()),
        Err(fault @ Fault::Unreachable(_)) => Err(fault),
        _ => Err(restored(&text, "its last transaction there is another one")),
    }
}

/// The position as its GTIDs alone, by which the server finds the place.
fn by_gtids(server: &Server, client: &mut Client, old: BinlogPosition) -> Result<BinlogPosition> {
    let is_same_server = old.server == server.current();
    let position = BinlogPosition {
        server: server.current(),
        gtids: old.gtids,
        last: old.last.map(|mark| Mark {
            start: None,
            ..mark
        }),
        ..BinlogPosition::default()
    };
    match has_last_transaction(server, client, &position) {
        Ok(true) => Ok(position),
        // It is purged there, and the GTIDs are all that is left to go by.
        Err(Fault::Fatal(error)) if error.kind() == ErrorKind::NotFound => Ok(position),
        Err(fault) => Err(fault),
        Ok(false) if is_same_server => Err(restored(
            &position.text(),
            "the last of those is another transaction",
        )),
        Ok(false) => Err(invalid(with_resync_advice(format!(
            "the source is another server ({}) than the one mirrored, and has another transaction \
             under the last of the mirror's GTIDs, '{}'. Name the right server, or ",
            position.server,
            position.text(),
        )))),
    }
}

/// True also if the position does not tell what its last transaction was.
fn has_last_transaction(
    server: &Server,
    client: &mut Client,
    position: &BinlogPosition,
) -> Result<bool> {
    let mut before = position.clone();
    let (Some(gtids), Some(mark)) = (&mut before.gtids, &position.last) else {
        return Ok(true);
    };
    match (&mark.gtid, &mark.follows) {
        (Some(gtid @ Gtid::MySql(..)), _) => gtids.remove(gtid),
        (Some(gtid), Some(follows)) if gtid != follows => drop(gtids.add(follows)),
        _ => return Ok(true),
    }
    let end = ask_log_end(client)?.order();
    let mut log = Transactions::open(server, before)?;
    // A replica may have logged transactions of its own first.
    while let Some(found) = log.next_mark(end)? {
        if found.gtid == mark.gtid {
            return Ok(found.stamp == mark.stamp);
        }
        log.skip_transaction()?;
    }
    Ok(false)
}

/// A replica that does not log what it replicates has the GTIDs, and would never send the rows.
fn check_logs_all(client: &mut Client) -> Result<()> {
    let names = ["log_replica_updates", "log_slave_updates"];
    let settings = Settings::read(client, &names)?;
    match names.iter().any(|name| settings.get(name) == "OFF") {
        true => Err(invalid(with_resync_advice(
            "the source is another server than the one mirrored, and does not log what it \
             replicates: name one that runs with --log-slave-updates, or ",
        ))),
        false => Ok(()),
    }
}

/// The server reads the file up to there, so this is only for positions of earlier releases.
fn mariadb_gtids_at(client: &mut Client, position: &BinlogPosition) -> Result<Option<Gtids>> {
    let (file, offset) = (hex::encode(&position.file), position.offset);
    gtids_in(&client.query(&format!("SELECT BINLOG_GTID_POS(X'{file}', {offset})"))?)
}

/// Gives a snapshot's position what `locate` will check.
pub(in crate::mysql) fn add_evidence(server: &Server, position: &mut BinlogPosition) -> Result<()> {
    let mut start = position.at_offset(FIRST_OFFSET.into());
    position.created = file_created(server, &start)?;
    if position.last.is_some() || position.offset > MAX_SCANNED_BYTES {
        return Ok(());
    }
    // Only so that each of MariaDB's transactions learns which one it follows.
    (start.gtids, start.is_exact) = (Some(Gtids::default()), true);
    let mut log = Transactions::open(server, start)?;
    while log.position.order() < position.order() {
        match log.next(PATIENTLY) {
            // A new copy is the way out of a damaged log.
            Err(Fault::Fatal(error)) if error.kind() == ErrorKind::Damaged => return Ok(()),
            outcome => _ = outcome?,
        }
    }
    position.last = log.position.last;
    Ok(())
}
