//! The binary log as a replica receives it: one checked event after the other.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::time::Duration;

use upfuse_storage::ErrorKind;

use super::event::{self, Event, HEADER_BYTES};
use crate::mysql::bytes::{Bytes, Malformed, little_endian, lossy};
use crate::mysql::client::{Client, Failure, refuse_error};
use crate::mysql::position::{BinlogPosition, file_number};
use crate::mysql::server::{Server, with_resync_advice};
use crate::source::{Fault, Result, stop};

const DUMP: u8 = 18;
const DUMP_BY_GTIDS: u8 = 30;
const WITH_ANNOTATIONS: u16 = 2;
const THROUGH_GTIDS: u16 = 4;
pub(super) const FIRST_OFFSET: u32 = 4;
const CRC_BYTES: usize = 4;
const CANNOT_READ_LOG: u16 = 1236;
/// The server sends a heartbeat each second in which it has nothing else.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

type Decompressor = BufReader<zstd::Decoder<'static, Cursor<Vec<u8>>>>;

pub(super) struct Stream {
    client: Client,
    /// The end of the last event. It may lie within a transaction, and has no GTIDs.
    pub reached: BinlogPosition,
    /// The last event's length in the file.
    event_bytes: u64,
    /// Where we asked to start, for people.
    start: String,
    next_file: String,
    has_checksums: bool,
    /// The rest of a compressed transaction.
    decompressor: Option<Decompressor>,
}

impl Stream {
    /// Asks for the log, and does not check that `from` means on this server what it did.
    pub fn request(mut client: Client, from: &BinlogPosition) -> Result<Self, Failure> {
        client.query(
            "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
             @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, \
             @mariadb_slave_capability = 4",
        )?;
        // The server ends any other reader with the same id, and a mirror can have several.
        let id = fastrand::u32(1 << 30..u32::MAX).to_le_bytes();
        let (code, body) = match (from.only_gtids(), u32::try_from(from.offset)) {
            (Some(gtids), _) if client.version.is_mariadb => {
                client.query(&format!("SET @slave_connect_state = '{gtids}'"))?;
                let (offset, flags) = (FIRST_OFFSET.to_le_bytes(), WITH_ANNOTATIONS.to_le_bytes());
                (DUMP, [&offset[..], &flags, &id].concat())
            }
            (Some(gtids), _) => {
                let (set, offset) = (gtids.encode(), u64::from(FIRST_OFFSET).to_le_bytes());
                let (flags, size) = (
                    THROUGH_GTIDS.to_le_bytes(),
                    (set.len() as u32).to_le_bytes(),
                );
                (
                    DUMP_BY_GTIDS,
                    [&flags[..], &id, &[0; 4], &offset, &size, &set].concat(),
                )
            }
            (None, offset) => {
                let (file, offset) = match offset {
                    Ok(offset) => (from.file.clone(), offset),
                    // No transaction starts beyond 4 GiB, so this is the end of its file.
                    Err(_) => (file_after(&from.file), FIRST_OFFSET),
                };
                let flags = match client.version.is_mariadb {
                    true => WITH_ANNOTATIONS.to_le_bytes(),
                    false => [0; 2],
                };
                (
                    DUMP,
                    [&offset.to_le_bytes()[..], &flags, &id, file.as_bytes()].concat(),
                )
            }
        };
        client.packets.command(code, &body)?;
        client.packets.timeout = READ_TIMEOUT;
        Ok(Self {
            client,
            reached: match from.only_gtids() {
                // The server chooses the file.
                Some(_) => BinlogPosition::default(),
                None => from.at_offset(from.offset),
            },
            event_bytes: 0,
            next_file: from.file.clone(),
            start: from.text(),
            has_checksums: false,
            decompressor: None,
        })
    }

    /// Puts the next event in `event`, if one comes within `wait`.
    pub fn next(&mut self, event: &mut Event, wait: Duration) -> Result<bool, Failure> {
        loop {
            if let Some(decompressor) = &mut self.decompressor {
                if !decompressor.fill_buf().map_err(|_| Malformed)?.is_empty() {
                    event.read_from(decompressor).map_err(|_| Malformed)?;
                    return Ok(true);
                }
                self.decompressor = None;
            }
            if !self.client.packets.has_packet_within(wait)? {
                return Ok(false);
            }
            self.receive(event)?;
            match event.code() {
                // A position moves to the next file only together with that file's first event.
                event::ROTATE => {}
                event::COMPRESSED_TRANSACTION => self.decompressor = Some(unpack(event.body())?),
                _ => return Ok(true),
            }
        }
    }

    fn receive(&mut self, event: &mut Event) -> Result<(), Failure> {
        let bytes = match refuse_error(self.client.packets.read()?) {
            Ok([0, bytes @ ..]) if bytes.len() >= HEADER_BYTES => bytes,
            Ok([0xFE, ..]) => {
                return Err(Fault::Unreachable("the source ended its log".into()).into());
            }
            Ok(_) => return Err(Malformed.into()),
            Err(Failure::Refused {
                code: CANNOT_READ_LOG,
                message,
            }) => return Err(unreadable(&self.start, &message).into()),
            Err(failure) => return Err(failure),
        };
        let is_first_of_file = bytes[4] == event::FORMAT;
        if is_first_of_file {
            self.has_checksums = bytes[bytes.len() - CRC_BYTES - 1] == 1;
        }
        let crc_bytes = if self.has_checksums { CRC_BYTES } else { 0 };
        let (content, crc) = bytes.split_at(bytes.len() - crc_bytes);
        // The server changes a file's first event after it has computed the checksum.
        let is_checked = self.has_checksums && !is_first_of_file;
        if is_checked && u64::from(crc32fast::hash(content)) != little_endian(crc) {
            let BinlogPosition { file, offset, .. } = &self.reached;
            let message = format!(
                "the source's log is damaged: the event after {file}:{offset} fails its checksum. \
                 If it does so again, "
            );
            return Err(
                Fault::Fatal(with_resync_advice(message).into_error(ErrorKind::Damaged)).into(),
            );
        }
        self.event_bytes = bytes.len() as u64;
        event.set(content)?;
        Ok(self.advance(event)?)
    }

    /// The order at which the last event began.
    pub fn event_start(&self) -> u64 {
        self.reached.order().saturating_sub(self.event_bytes)
    }

    fn advance(&mut self, event: &Event) -> Result<()> {
        let reached = &mut self.reached;
        match event.code() {
            event::ROTATE => {
                let mut body = Bytes(event.body());
                body.take(8)?;
                self.next_file = lossy(body.0);
                return Ok(());
            }
            event::FORMAT => {
                if reached.file != self.next_file {
                    reached.offset = FIRST_OFFSET.into();
                    reached.file.clone_from(&self.next_file);
                }
                reached.created = event.time();
            }
            event::HEARTBEAT if event.body() != reached.file.as_bytes() => return Ok(()),
            event::LONG_HEARTBEAT => return Ok(()),
            _ => {}
        }
        // Only the low 32 bits are logged. MariaDB 11.4 logs 0 for the events inside a transaction.
        let low = event.end_offset();
        let ahead = low.wrapping_sub(reached.offset as u32);
        if low != 0
            && (u64::from(low) > reached.offset || ahead < 1 << 31 || event.code() == event::COMMIT)
        {
            reached.offset += u64::from(ahead);
        }
        Ok(())
    }
}

/// The second at which the file of `position` began.
pub(in crate::mysql) fn file_created(
    server: &Server,
    position: &BinlogPosition,
) -> Result<u32, Failure> {
    let start = position.at_offset(position.offset.min(u32::MAX.into()));
    let mut stream = Stream::request(server.connect()?, &start)?;
    let mut event = Event::default();
    while !stream.next(&mut event, READ_TIMEOUT)? || event.code() != event::FORMAT {}
    Ok(event.time())
}

/// Error 1236 has many causes, and only the server's words tell them apart.
fn unreadable(from: &str, cause: &str) -> Fault {
    const PURGED: [&str; 4] = [
        "purged",
        "too old",
        "not find first log",
        "not find next log",
    ];
    const AHEAD: [&str; 5] = [
        "position > file size",
        "impossible position",
        "more gtids than",
        "not in the master's binlog",
        "diverged",
    ];
    let lowercase = cause.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|it| lowercase.contains(it));
    if says(&["same server_"]) {
        Fault::Unreachable(format!("the source says: {cause}"))
    } else if says(&AHEAD) {
        restored(from, &format!("it says: {cause}"))
    } else if says(&PURGED) {
        gone(from, &format!("It says: {cause}"))
    } else {
        let what = format!(
            "the source cannot read its log from {from} on. It says: {cause}\nIf that lasts, "
        );
        with_resync_advice(what)
            .into_error(ErrorKind::Damaged)
            .into()
    }
}

/// The source's history has another end than the mirror's.
pub(super) fn restored(position: &str, evidence: &str) -> Fault {
    stop(format!(
        "the source was reset or restored, and no longer has what the mirror read up to {position} \
         ({evidence})"
    ))
}

pub(super) fn gone(position: &str, evidence: &str) -> Fault {
    let what =
        format!("the log that the mirror needs, from {position} on, is gone from the source: ");
    let rest = format!(", and raise binlog_expire_logs_seconds. {evidence}");
    with_resync_advice(what)
        .then(rest)
        .into_error(ErrorKind::NotFound)
        .into()
}

fn file_after(file: &str) -> String {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    format!("{stem}.{:06}", file_number(file).saturating_add(1))
}

/// A compressed transaction has typed fields, the last of type zero, and then its events.
fn unpack(body: &[u8]) -> Result<Decompressor, Malformed> {
    const COMPRESSION: u64 = 2;
    const ZSTD: &[u8] = &[0];
    let mut rest = Bytes(body);
    while let field @ 1.. = rest.packed()? {
        if rest.string()? != ZSTD && field == COMPRESSION {
            return Err(Malformed);
        }
    }
    let decoder = zstd::Decoder::with_buffer(Cursor::new(rest.0.to_vec()));
    Ok(BufReader::new(decoder.map_err(|_| Malformed)?))
}

/// MariaDB's compression of an event or a value: a header byte, the length, and zlib's output.
pub(super) fn inflate(bytes: &[u8], plain: &mut Vec<u8>) -> Result<(), Malformed> {
    const IS_RAW: u8 = 8;
    let mut rest = Bytes(bytes);
    let header = rest.byte()?;
    let length = crate::mysql::bytes::big_endian(rest.take((header & 7).min(4).into())?);
    plain.clear();
    let read = match header & IS_RAW {
        0 => flate2::bufread::ZlibDecoder::new(rest.0)
            .take(length + 1)
            .read_to_end(plain),
        _ => flate2::bufread::DeflateDecoder::new(rest.0)
            .take(length + 1)
            .read_to_end(plain),
    };
    read.ok()
        .filter(|&read| read as u64 == length)
        .map(drop)
        .ok_or(Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_causes_of_error_1236_are_told_apart() {
        let kind = |cause| match unreadable("binlog.000001:4", cause) {
            Fault::Unreachable(_) => "again",
            Fault::Stop(_) => "stop",
            Fault::Fatal(error) if error.kind() == ErrorKind::NotFound => "gone",
            _ => "damaged",
        };
        let cases = [
            (
                "Could not find first log file name in binary log index file",
                "gone",
            ),
            (
                "Cannot replicate because the source purged required binary logs",
                "gone",
            ),
            (
                "Client requested source to start replication from position > file size",
                "stop",
            ),
            ("Replica has more GTIDs than the source has", "stop"),
            (
                "A replica with the same server_uuid/server_id as this replica",
                "again",
            ),
            ("log event entry exceeded max_allowed_packet", "damaged"),
        ];
        for (cause, expected) in cases {
            assert_eq!(kind(cause), expected, "{cause}");
        }
    }
}
