//! Where the messages of an Arrow file or stream lie. Every length is checked before it is used.

use std::ops::Range;

use arrow::datatypes::Schema;
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::{self as ipc, Block, MessageHeader};
use bytes::Bytes;
use upfuse_storage::{Error, Result};

use super::damaged;
use crate::input::source::{Handle, Source};
use crate::input::{InputOptions, invalid, read_error};

const MAGIC: &[u8] = b"ARROW1";
/// What every message starts with, except in streams from before Arrow 0.15.
const CONTINUATION: [u8; 4] = [0xff; 4];
/// A column of NULLs or of runs takes no bytes for a value. It may have this many in one batch, or
/// as many as the batch has bits.
const FREE_VALUES: u64 = 16 << 20;

pub(super) struct Message {
    pub header: Range<u64>,
    pub body: Range<u64>,
    /// `None` for a dictionary.
    pub rows: Option<u64>,
}

pub(in crate::input) fn is_arrow(start: &[u8]) -> bool {
    start.starts_with(MAGIC) || start.starts_with(&CONTINUATION) || start.starts_with(b"FEA1\0")
}

pub(super) struct Layout<'a> {
    pub source: &'a Source,
    pub handle: &'a Handle,
    pub options: &'a InputOptions,
}

impl Layout<'_> {
    /// The schema, and the dictionaries and batches in the order in which they apply.
    pub fn read(&self) -> Result<(Schema, Vec<Message>)> {
        match self.bytes(0, self.handle.size().min(6))? {
            start if start == MAGIC => self.of_file(),
            start if start.starts_with(b"FEA1") => Err(invalid(format!(
                "{} is in version 1 of Feather; save it again as version 2, which is the default",
                self.source.name
            ))),
            _ => self.of_stream(),
        }
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damaged(&self.source.name, cause)
    }

    fn range(&self, start: u64, length: impl TryInto<u64>) -> Result<Range<u64>> {
        let end = length.try_into().ok().and_then(|it| start.checked_add(it));
        let end = end.filter(|&end| end <= self.handle.size());
        Ok(start..end.ok_or_else(|| self.damaged("it is cut short"))?)
    }

    fn bytes(&self, start: u64, length: u64) -> Result<Bytes> {
        let bytes = self.handle.read(self.range(start, length)?);
        bytes.map_err(|error| read_error(&self.source.name, &error))
    }

    fn word<const N: usize>(&self, start: u64) -> Result<[u8; N]> {
        let mut word = [0; N];
        word.copy_from_slice(&self.bytes(start, N as u64)?);
        Ok(word)
    }

    fn schema(&self, schema: Option<ipc::Schema<'_>>) -> Result<Schema> {
        let schema = schema.ok_or_else(|| self.damaged("it has no schema"))?;
        if !schema.endianness().equals_to_target_endianness() {
            return Err(self.damaged("it was written with another order of bytes"));
        }
        try_fb_to_schema(schema).map_err(|error| self.damaged(error))
    }

    fn of_file(&self) -> Result<(Schema, Vec<Message>)> {
        let end = self.handle.size().saturating_sub(10);
        let length = ipc::reader::read_footer_length(self.word(end)?);
        let length = length.map_err(|_| self.damaged("it is cut short"))? as u64;
        let bytes = self.bytes(end.saturating_sub(length), length)?;
        let footer = ipc::root_as_footer(&bytes).map_err(|error| self.damaged(error))?;
        let blocks = [footer.dictionaries(), footer.recordBatches()];
        let message = |block: &Block| {
            let start = self.range(0, block.offset())?.end;
            let header = self.header_at(start)?;
            let body_start = self.range(start, block.metaDataLength())?.end;
            self.message(header, body_start)
        };
        let messages = blocks.into_iter().flatten().flatten().map(message);
        Ok((
            self.schema(footer.schema())?,
            messages.collect::<Result<_>>()?,
        ))
    }

    fn of_stream(&self) -> Result<(Schema, Vec<Message>)> {
        let first = self.header_at(0)?;
        let bytes = self.bytes(first.start, first.end - first.start)?;
        let message = ipc::root_as_message(&bytes).map_err(|error| self.damaged(error))?;
        let schema = self.schema(message.header_as_schema())?;
        let (mut messages, mut offset) = (Vec::new(), first.end);
        while offset < self.handle.size() {
            let header = self.header_at(offset)?;
            if header.is_empty() {
                return match header.end == self.handle.size() {
                    true => Ok((schema, messages)),
                    false => Err(self.damaged("more follows the end of its stream")),
                };
            }
            let message = self.message(header.clone(), header.end)?;
            offset = message.body.end;
            messages.push(message);
        }
        // The format allows this, but it is also what a writer that was killed leaves.
        self.options.note(&format!(
            "{}: the stream has no end mark, so its writer may have stopped early",
            self.source.name
        ));
        Ok((schema, messages))
    }

    /// The header of the message at `start`; empty at the end of a stream.
    fn header_at(&self, mut start: u64) -> Result<Range<u64>> {
        if self.word(start)? == CONTINUATION {
            start += 4;
        }
        self.range(start + 4, i32::from_le_bytes(self.word(start)?))
    }

    fn message(&self, header: Range<u64>, body_start: u64) -> Result<Message> {
        self.options.cancel.check()?;
        let bytes = self.bytes(header.start, header.end - header.start)?;
        let message = ipc::root_as_message(&bytes).map_err(|error| self.damaged(error))?;
        let body = self.range(body_start, message.bodyLength())?;
        let dictionary = message.header_as_dictionary_batch();
        let batch = (message.header_as_record_batch()).or_else(|| dictionary?.data());
        let batch = batch.ok_or_else(|| self.damaged("a message is no batch of rows"))?;
        let mut unpacked = 0u64;
        for buffer in batch.buffers().into_iter().flatten() {
            let place = self.range(
                self.range(body.start, buffer.offset())?.end,
                buffer.length(),
            )?;
            let mut bytes = place.end - place.start;
            if batch.compression().is_some() && bytes > 0 {
                // It starts with its size when unpacked, or with -1 if it is not packed.
                bytes = bytes.max(i64::from_le_bytes(self.word(place.start)?).max(0) as u64);
            }
            unpacked = unpacked.saturating_add(bytes);
        }
        self.source.check_decompressed_size(unpacked)?;
        let most = FREE_VALUES.max(unpacked.saturating_mul(8));
        let lengths = batch
            .nodes()
            .into_iter()
            .flatten()
            .map(|node| node.length());
        let mut lengths = lengths.chain([batch.length()]);
        if lengths.any(|length| !u64::try_from(length).is_ok_and(|length| length <= most)) {
            return Err(self.damaged("a batch claims more values than it holds"));
        }
        let has_rows = message.header_type() == MessageHeader::RecordBatch;
        Ok(Message {
            header,
            body,
            rows: has_rows.then_some(batch.length() as u64),
        })
    }
}
