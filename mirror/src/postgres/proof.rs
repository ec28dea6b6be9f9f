//! Proves that the source's history is still the one that a position lies in.
//!
//! A server that is restored from a disk snapshot, or a standby that is promoted too early, writes
//! other transactions at the same places in its log. So each position names a *witness*, which
//! only the true history has. The slot vouches for the log before its own position, because it
//! goes back in time with the server, and is only ever moved along a proven history.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::cursor::Cursor;
use super::lsn::Lsn;
use super::pgoutput::{Begin, STREAM_HEADER_BYTES};
use super::slot::{Access, Stream};
use super::{Server, standby};
use crate::source::{Fault, Position, Result, stop};

/// How often a server that sends nothing is asked how far it has read.
const ASK_EVERY: Duration = Duration::from_millis(20);

/// The `resume` of a [`Position`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Witness {
    /// The [`Prover::session`] in which it was seen.
    pub session: u64,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Evidence {
    /// The last transaction that the log gives before the position.
    Transaction(Begin),
    /// A message that was committed between two places, after a snapshot at the position.
    Marker { after: u64, before: u64, token: u64 },
}

/// Checks positions against the server that one connection leads to.
pub(super) struct Prover<'a> {
    server: &'a Arc<Server>,
    pub control: Connection,
    /// The same for as long as the server keeps running and no connection to it has failed.
    pub session: u64,
    end_of_log: Lsn,
}

impl Witness {
    /// Earlier releases stored none.
    pub fn of(position: &Position) -> Option<Self> {
        serde_json::from_str(&position.resume).ok()
    }

    pub fn at(&self, order: u64) -> Position {
        Position {
            resume: serde_json::json!(self).to_string(),
            ..Lsn(order).position()
        }
    }
}

impl<'a> Prover<'a> {
    pub fn open(server: &'a Arc<Server>) -> Result<Self> {
        let mut control = server.connect()?;
        control.refuse_standby()?;
        let row = control.row(
            "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
                 pg_current_wal_flush_lsn(), current_setting('synchronous_standby_names')",
        )?;
        standby::note_setting(server, row.optional(2).unwrap_or_default());
        Ok(Self {
            server,
            control,
            session: server.attachment().epoch ^ row.get::<u64>(0)?,
            end_of_log: row.get(1)?,
        })
    }

    /// Commits a witness for all that was read from the source so far.
    pub fn mark(&mut self) -> Result<Witness> {
        let token = fastrand::u64(..);
        let emit = format!("SELECT pg_logical_emit_message(true, 'upfuse', '{token}')");
        let Lsn(after) = self.control.row(&emit)?.get(0)?;
        let flushed = self.control.row("SELECT pg_current_wal_flush_lsn()")?;
        let Lsn(before) = flushed.get(0)?;
        Ok(Witness {
            session: self.session,
            evidence: Evidence::Marker {
                after,
                before,
                token,
            },
        })
    }

    pub fn prove(&mut self, access: Access, position: &Position) -> Result<()> {
        let (server, place) = (self.server, Lsn(position.order));
        let confirmed = access.confirmed(server, &mut self.control, place)?;
        let witness = Witness::of(position);
        if witness
            .as_ref()
            .is_some_and(|it| it.session == self.session)
        {
            return Ok(());
        }
        let evidence = witness.map(|witness| witness.evidence);
        let (start, end) = match evidence {
            Some(Evidence::Marker { after, before, .. }) => (Lsn(after), Lsn(before)),
            Some(Evidence::Transaction(begin)) => (Lsn(begin.commit), place),
            None => (place, place),
        };
        if self.end_of_log < end {
            let cause = format!("its log ends at {}", self.end_of_log);
            return Err(self.diverged(place, &cause));
        }
        let Some(evidence) = evidence else {
            return match server.attachment().timelines {
                Some(_) => Err(self.diverged(place, "nothing that is stored proves otherwise")),
                None => Ok(()),
            };
        };
        if confirmed >= end {
            return Ok(());
        }
        let is_vouched_for = start < confirmed && matches!(evidence, Evidence::Transaction(_));
        let start = Lsn(start.0.max(confirmed.0));
        let mut stream = Stream::open(server, &mut self.control, access, start)?;
        let holds = evidence.is_in(&mut stream, end, is_vouched_for)?;
        stream.close(server, &mut self.control)?;
        match holds {
            true => Ok(()),
            false => Err(self.diverged(place, "its log has other transactions there")),
        }
    }

    fn diverged(&self, place: Lsn, cause: &str) -> Fault {
        let event = match self.server.attachment().timelines {
            Some((then, now)) => {
                format!("went from timeline {then} to {now} in a failover or restore")
            }
            None => "was restored".into(),
        };
        stop(format!(
            "the source {event}, and may lack what was mirrored up to {place} ({cause})"
        ))
    }
}

impl Evidence {
    /// Reads `stream` up to `end`. With `is_passed`, it starts after the witness.
    fn is_in(&self, stream: &mut Stream, end: Lsn, mut is_passed: bool) -> Result<bool> {
        let mut is_inside_transaction = false;
        loop {
            if stream.connection.buffered_message()?.is_none() {
                if !stream.connection.receive(ASK_EVERY)? {
                    stream.send_status(0, true)?;
                }
                continue;
            }
            let mut cursor = Cursor(stream.connection.messages.body());
            if cursor.u8()? == b'k' {
                if !is_inside_transaction && cursor.u64()? >= end.0 {
                    return Ok(is_passed);
                }
                continue;
            }
            cursor.take(STREAM_HEADER_BYTES - 1)?;
            match (cursor.u8()?, self) {
                (b'B', _) => {
                    let begin = Begin::read(cursor)?;
                    match self {
                        _ if begin.commit >= end.0 => return Ok(is_passed),
                        Self::Transaction(last) if *last != begin => return Ok(false),
                        Self::Transaction(_) => is_passed = true,
                        Self::Marker { .. } => {}
                    }
                    is_inside_transaction = true;
                }
                (b'C', _) => {
                    let (_flags, _commit, commit_end) =
                        (cursor.u8()?, cursor.u64()?, cursor.u64()?);
                    if commit_end >= end.0 {
                        return Ok(is_passed);
                    }
                    is_inside_transaction = false;
                }
                (b'M', Self::Marker { token, .. }) => {
                    let (_flags, _place, _prefix) = (cursor.u8()?, cursor.u64()?, cursor.text()?);
                    if cursor.value()? == Some(token.to_string().as_bytes()) {
                        return Ok(true);
                    }
                }
                _ => {}
            }
        }
    }
}
