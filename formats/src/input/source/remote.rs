//! A file in a bucket. A request takes long whatever its size, so few are made, and side by side.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use upfuse_storage::objects::{Object, Objects};
use upfuse_storage::{Cancel, Result};

use super::handle::{Copies, Handle};

const REQUEST_BYTES: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 8;
/// Fetching this much that is not wanted costs less than another request.
const GAP_BYTES: u64 = 256 << 10;
/// A Parquet file of up to this size is fetched whole.
const SMALL_BYTES: u64 = 1 << 20;
/// Enough for most footers.
const TAIL_BYTES: u64 = 64 << 10;
/// The pieces of one part go to a temporary file if they are larger than this together.
const PART_MEMORY_BYTES: u64 = 32 << 20;

#[derive(Clone, Debug)]
pub(super) struct Remote {
    pub name: String,
    pub bucket: Arc<dyn Objects>,
    pub object: Object,
    pub cancel: Cancel,
}

/// What a first look at a file has fetched.
pub(super) enum Preview {
    Whole(Handle),
    /// The first bytes and the footer of a Parquet file.
    Footer(Handle),
    /// It is large, and has to be read from start to end.
    Nothing,
}

impl Remote {
    /// Takes about one request's time and memory.
    pub fn preview(&self, may_be_parquet: bool, copies: &Copies) -> Result<Preview> {
        let size = self.object.bytes;
        if size <= SMALL_BYTES || (size <= REQUEST_BYTES && !may_be_parquet) {
            return self.download(copies).map(Preview::Whole);
        }
        if !may_be_parquet {
            return Ok(Preview::Nothing);
        }
        let ends = self.fetch(vec![0..16, size - TAIL_BYTES..size])?;
        let last = ends.read(size - 8..size).unwrap_or_default();
        let [a, b, c, d, b'P', b'A', b'R', _] = last[..] else {
            return Ok(Preview::Nothing);
        };
        let footer_bytes = u64::from(u32::from_le_bytes([a, b, c, d])) + 8;
        Ok(Preview::Footer(match size.checked_sub(footer_bytes) {
            Some(start) if footer_bytes > TAIL_BYTES => self.fetch(vec![0..16, start..size])?,
            _ => ends,
        }))
    }

    pub fn download(&self, copies: &Copies) -> Result<Handle> {
        let requests: Vec<_> = split(0..self.object.bytes).collect();
        copies.of_pieces(&self.name, &mut self.pieces(&requests))
    }

    /// A handle that can read `ranges`, which may come from a damaged file.
    pub fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Handle> {
        let requests = requests_for(ranges, self.object.bytes);
        let bytes: u64 = requests.iter().map(|range| range.end - range.start).sum();
        let copies = Copies::new(if bytes > PART_MEMORY_BYTES { 0 } else { bytes });
        let keep = |(range, piece): (&Range<u64>, Result<Bytes>)| {
            let copy = copies.of_pieces(&self.name, &mut std::iter::once(piece))?;
            Ok((range.start, copy))
        };
        let pieces = requests.iter().zip(self.pieces(&requests)).map(keep);
        Ok(Handle::Pieces(
            pieces.collect::<Result<_>>()?,
            self.object.bytes,
        ))
    }

    fn pieces(&self, requests: &[Range<u64>]) -> impl Iterator<Item = Result<Bytes>> {
        requests.chunks(REQUESTS_AT_ONCE).flat_map(|round| {
            match self.bucket.read(&self.object, round, &self.cancel) {
                Ok(pieces) => pieces.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        })
    }
}

/// Requests in order that cover as much of `ranges` as lies in a file of `size` bytes.
fn requests_for(mut ranges: Vec<Range<u64>>, size: u64) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    let mut joined: Vec<Range<u64>> = Vec::new();
    for range in ranges {
        let end = range.end.min(size);
        match joined.last_mut() {
            _ if range.start >= end => {}
            Some(last) if range.start <= last.end + GAP_BYTES => last.end = last.end.max(end),
            _ => joined.push(range.start..end),
        }
    }
    joined.into_iter().flat_map(split).collect()
}

fn split(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = range.clone().step_by(REQUEST_BYTES as usize);
    starts.map(move |start| start..range.end.min(start + REQUEST_BYTES))
}
