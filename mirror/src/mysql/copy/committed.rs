//! Finds a position before which every transaction is visible to a new snapshot.
//!
//! The end of the log will not do: a transaction is logged first, and becomes visible only after
//! the log is synced, and perhaps after a replica has acknowledged it.

use std::time::{Duration, Instant};

use crate::mysql::bytes::Malformed;
use crate::mysql::client::Client;
use crate::mysql::log::DdlTracker;
use crate::mysql::position::BinlogPosition;
use crate::mysql::server::{gtids_in, gtids_query, log_end, status_statement};
use crate::source::Result;

/// A transaction owns its GTID, or counts as anonymous, from just before it is logged until it is
/// visible.
const COMMITTING: &str = "SELECT @@global.gtid_owned, @@binlog_order_commits; \
                          SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'";

/// Its GTIDs may include some of later transactions. `None` if commits take longer than `patience`.
pub(super) fn committed_position(
    client: &mut Client,
    tracker: &mut DdlTracker,
    patience: Duration,
) -> Result<Option<BinlogPosition>> {
    let (status, gtids) = (
        status_statement(client.version),
        gtids_query(client.version),
    );
    if client.version.is_mariadb {
        let sql = format!("SHOW STATUS LIKE 'binlog_snapshot_%'; {gtids}");
        let [place, gtids] = &client.query_all(&sql)?[..] else {
            return Err(Malformed.into());
        };
        return Ok(Some(BinlogPosition {
            file: place.text(0, 1),
            offset: place.text(1, 1).parse().map_err(|_| Malformed)?,
            gtids: gtids_in(gtids)?,
            is_exact: true,
            ..BinlogPosition::default()
        }));
    }
    let (began, mut first) = (Instant::now(), None);
    while began.elapsed() < patience {
        let answers = client.query_all(&format!("{status}; {COMMITTING}; {gtids}"))?;
        let [status, owned, anonymous, gtids] = &answers[..] else {
            return Err(Malformed.into());
        };
        let (end, gtids) = (log_end(status)?, gtids_in(gtids)?);
        let anonymous: u64 = anonymous.text(0, 1).parse().map_err(|_| Malformed)?;
        let committing = anonymous + owned.text(0, 0).matches('#').count() as u64;
        if committing == 0 {
            return Ok(Some(BinlogPosition { gtids, ..end }));
        }
        // A busy server always has some. But they commit in the log's order, so once as many
        // have been logged after a position, none of them lies before it.
        if owned.text(0, 1) == "1" {
            tracker.read_until(end.order())?;
            let (first, count) = first.get_or_insert((end, tracker.transactions));
            if tracker.transactions - *count >= committing {
                return Ok(Some(BinlogPosition {
                    gtids,
                    ..first.clone()
                }));
            }
        }
        std::thread::sleep(began.elapsed() / 4);
    }
    Ok(None)
}
