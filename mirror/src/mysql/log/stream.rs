//! The binary log as a replica receives it: one checked event after the other.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::time::Duration;

use upfuse_storage::ErrorKind;

use super::event::{self, Event, HEADER_BYTES};
use crate::mysql::bytes::{Bytes, Malformed, little_endian, lossy};
use crate::mysql::client::{Client, Failure, refuse_error};
use crate::mysql::position::{BinlogPosition, file_number};
use crate::mysql::server::{Server, ask_log_end, check_identity, with_resync_advice};
use crate::source::{Fault, Result, invalid};

const DUMP: u8 = 18;
const DUMP_BY_GTIDS: u8 = 30;
const WITH_ANNOTATIONS: u16 = 2;
const THROUGH_GTIDS: u16 = 4;
const FIRST_OFFSET: u32 = 4;
const CRC_BYTES: usize = 4;
const CANNOT_READ_LOG: u16 = 1236;
/// The server sends a heartbeat each second in which it has nothing else.
const READ_TIMEOUT: Duration = Duration::from_secs(20);

type Decompressor = BufReader<zstd::Decoder<'static, Cursor<Vec<u8>>>>;

pub(super) struct Stream {
    client: Client,
    /// The end of the last event. It may lie within a transaction, and has no GTIDs.
    pub reached: BinlogPosition,
    /// Where we asked to start, and whether the first file has yet to prove that it is that one.
    start: BinlogPosition,
    must_check_file: bool,
    next_file: String,
    has_checksums: bool,
    /// The rest of a compressed transaction.
    decompressor: Option<Decompressor>,
}

impl Stream {
    pub fn open(server: &Server, from: &BinlogPosition) -> Result<Self> {
        let mut client = server.connect()?;
        let identity = check_identity(&mut client, &from.server, from.gtids.as_ref())?;
        if identity == from.server {
            check_not_reset(server, &mut client, from)?;
        }
        let mut stream = Self::request(client, from)?;
        stream.reached.server = identity;
        // No transaction starts beyond 4 GiB, so such a position is the end of its file.
        stream.must_check_file = from.gtids.is_none() && u32::try_from(from.offset).is_ok();
        Ok(stream)
    }

    fn request(mut client: Client, from: &BinlogPosition) -> Result<Self, Failure> {
        client.query(
            "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
             @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, \
             @mariadb_slave_capability = 4",
        )?;
        // The server ends any other reader with the same id, and a mirror can have several.
        let id = fastrand::u32(1 << 30..u32::MAX).to_le_bytes();
        let (code, body) = match (&from.gtids, u32::try_from(from.offset)) {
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
            reached: match from.gtids {
                // The server chooses the file.
                Some(_) => BinlogPosition::default(),
                None => from.clone(),
            },
            next_file: from.file.clone(),
            start: from.clone(),
            must_check_file: false,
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
            }) => return Err(gone(&self.start, &message).into()),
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
        event.set(content)?;
        Ok(self.advance(event)?)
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
                if std::mem::take(&mut self.must_check_file) && event.time() != reached.created {
                    return Err(reset(&self.start));
                }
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
    let start = BinlogPosition {
        offset: position.offset.min(u32::MAX.into()),
        gtids: None,
        ..position.clone()
    };
    let mut stream = Stream::request(server.connect()?, &start)?;
    let mut event = Event::default();
    while !stream.next(&mut event, READ_TIMEOUT)? || event.code() != event::FORMAT {}
    Ok(event.time())
}

/// After a reset, the same file names and GTIDs are given out again.
fn check_not_reset(server: &Server, client: &mut Client, from: &BinlogPosition) -> Result<()> {
    let end = ask_log_end(client, false)?;
    if (file_number(&end.file), end.offset) < (file_number(&from.file), from.offset) {
        return Err(reset(from));
    }
    if from.gtids.is_none() {
        return Ok(());
    }
    match file_created(server, from) {
        Ok(created) if created != from.created => Err(reset(from)),
        // With GTIDs the log may go on without this file.
        Err(Failure::Broken(Fault::Fatal(error))) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}

fn reset(position: &BinlogPosition) -> Fault {
    invalid(with_resync_advice(format!(
        "the source's log was reset or restored, so {}:{} no longer names what the mirror has \
         read: ",
        position.file, position.offset
    )))
}

fn gone(position: &BinlogPosition, cause: &str) -> Fault {
    let what = format!(
        "the log that the mirror needs, from {} on, is gone from the source: ",
        position.text()
    );
    let rest = format!(", and raise binlog_expire_logs_seconds. The source says: {cause}");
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
