//! One event of the binary log, and the small ones that frame transactions.

use std::io::{self, Read};

use crate::mysql::bytes::{Bytes, Malformed, little_endian, lossy};
use crate::mysql::client::MAX_PACKET_BYTES;
use crate::mysql::gtids::{Gtid, Origin};

pub(super) const HEADER_BYTES: usize = 19;

pub(super) const QUERY: u8 = 2;
pub(super) const ROTATE: u8 = 4;
pub(super) const FORMAT: u8 = 15;
pub(super) const COMMIT: u8 = 16;
pub(super) const LOAD_QUERY: u8 = 18;
pub(super) const TABLE_MAP: u8 = 19;
pub(super) const INCIDENT: u8 = 26;
pub(super) const HEARTBEAT: u8 = 27;
pub(super) const GTID: u8 = 33;
pub(super) const ANONYMOUS_GTID: u8 = 34;
pub(super) const XA_PREPARE: u8 = 38;
pub(super) const COMPRESSED_TRANSACTION: u8 = 40;
pub(super) const LONG_HEARTBEAT: u8 = 41;
pub(super) const TAGGED_GTID: u8 = 42;
pub(super) const ANNOTATION: u8 = 160;
pub(super) const MARIADB_GTID: u8 = 162;
pub(super) const COMPRESSED_QUERY: u8 = 165;

/// An event without its checksum. The buffer is kept from one event to the next.
#[derive(Clone)]
pub(super) struct Event(Vec<u8>);

impl Default for Event {
    fn default() -> Self {
        Self(vec![0; HEADER_BYTES])
    }
}

/// What a transaction's first event tells.
#[derive(Default)]
pub(super) struct TransactionStart {
    pub gtid: Option<Gtid>,
    /// On this server, and on the one that first ran it. MariaDB logs neither.
    pub committed_us: Option<i64>,
    pub first_committed_us: Option<i64>,
}

impl Event {
    pub fn set(&mut self, bytes: &[u8]) -> Result<(), Malformed> {
        let length = u32::try_from(bytes.len()).map_err(|_| Malformed)?;
        Bytes(bytes).take(HEADER_BYTES)?;
        self.0.clear();
        self.0.extend_from_slice(bytes);
        self.0[9..13].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }

    /// Reads what `bytes` gave, or an event of a compressed transaction.
    pub fn read_from(&mut self, reader: &mut impl Read) -> io::Result<()> {
        self.0.truncate(HEADER_BYTES);
        reader.read_exact(&mut self.0)?;
        let length = self.field(9, 4).min(MAX_PACKET_BYTES as u64);
        let body = length.saturating_sub(HEADER_BYTES as u64);
        reader.take(body).read_to_end(&mut self.0)?;
        match self.0.len() as u64 == self.field(9, 4) {
            true => Ok(()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    fn field(&self, start: usize, width: usize) -> u64 {
        little_endian(&self.0[start..start + width])
    }

    /// The second at which its statement began.
    pub fn time(&self) -> u32 {
        self.field(0, 4) as u32
    }

    pub fn code(&self) -> u8 {
        self.0[4]
    }

    pub fn end_offset(&self) -> u32 {
        self.field(13, 4) as u32
    }

    pub fn body(&self) -> &[u8] {
        &self.0[HEADER_BYTES..]
    }

    pub fn uses_temporary_table(&self) -> bool {
        self.field(17, 2) & 0x04 != 0
    }

    /// Whether it changes nothing: it describes a file, serves a logged statement, or is a note.
    pub fn is_no_op(&self) -> bool {
        let is_ignorable = self.field(17, 2) & 0x80 != 0;
        is_ignorable
            || matches!(self.code(), FORMAT | HEARTBEAT | LONG_HEARTBEAT)
            || matches!(
                self.code(),
                3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 35..=37
            )
            || matches!(self.code(), 161 | 163 | 164)
    }

    pub fn start(&self) -> Result<TransactionStart, Malformed> {
        let mut body = Bytes(self.body());
        if self.code() == TAGGED_GTID {
            return tagged_start(body);
        }
        if self.code() == MARIADB_GTID {
            let (number, domain) = (body.integer(8)?, body.integer(4)? as u32);
            let server = self.field(5, 4) as u32;
            return Ok(TransactionStart {
                gtid: Some(Gtid::MariaDb {
                    domain,
                    server,
                    number,
                }),
                ..TransactionStart::default()
            });
        }
        body.byte()?;
        let gtid = Gtid::MySql((body.array()?, String::new()), body.integer(8)?);
        // The header's time is the statement's start, which can be long before this.
        let logged = body.take(17).and_then(|_| body.integer(7)).unwrap_or(0) as i64;
        let committed = logged & ((1 << 55) - 1);
        // The top bit says that the transaction came from another server, whose time follows.
        let first = if logged == committed {
            committed
        } else {
            body.integer(7)? as i64
        };
        Ok(TransactionStart {
            gtid: (self.code() == GTID).then_some(gtid),
            committed_us: Some(committed).filter(|&time| time > 0),
            first_committed_us: Some(first),
        })
    }

    /// Of MariaDB's start event: whether one statement follows with no COMMIT, and whether XA does.
    pub fn is_single_and_is_xa(&self) -> Result<(bool, bool), Malformed> {
        let flags = self.body().get(12).ok_or(Malformed)?;
        Ok((flags & 1 != 0, flags & 64 != 0))
    }

    /// The id that this event prepares, as XA COMMIT will write it. `None` if it commits at once.
    pub fn xa_id(&self) -> Result<Option<String>, Malformed> {
        let mut body = Bytes(self.body());
        let (is_one_phase, format) = (body.byte()? != 0, body.integer(4)?);
        let (global, branch) = (body.integer(4)? as usize, body.integer(4)? as usize);
        let (global, branch) = (
            hex::encode(body.take(global)?),
            hex::encode(body.take(branch)?),
        );
        Ok((!is_one_phase).then(|| format!("x'{global}',x'{branch}',{format}")))
    }
}

/// Its fields are numbered, and each integer's low one-bits count its further bytes.
fn tagged_start(mut body: Bytes) -> Result<TransactionStart, Malformed> {
    fn number(body: &mut Bytes) -> Result<u64, Malformed> {
        match body.0.first().ok_or(Malformed)?.trailing_ones() as usize + 1 {
            9 => body.byte().and_then(|_| body.integer(8)),
            width => Ok(body.integer(width)? >> width),
        }
    }
    for _ in ["version", "size", "last needed field"] {
        number(&mut body)?;
    }
    let (mut origin, mut sequence) = (Origin::default(), 0);
    loop {
        match number(&mut body)? {
            1 => {
                for byte in &mut origin.0 {
                    *byte = number(&mut body)? as u8;
                }
            }
            2 => sequence = number(&mut body)? >> 1,
            3 => {
                let length = number(&mut body)?;
                origin.1 = lossy(body.take(length as usize)?);
            }
            6 => break,
            _ => drop(number(&mut body)?),
        }
    }
    let committed = number(&mut body)? as i64;
    let first = match number(&mut body) {
        Ok(7) => number(&mut body)? as i64,
        _ => committed,
    };
    Ok(TransactionStart {
        gtid: Some(Gtid::MySql(origin, sequence)),
        committed_us: Some(committed),
        first_committed_us: Some(first),
    })
}
