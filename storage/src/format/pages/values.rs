//! The values of a column without its NULLs, and their bytes in each encoding.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryViewArray, BooleanArray};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::compute::filter;
use arrow::datatypes::{self as types, DataType, TimeUnit};
use parquet::basic::{Encoding, Type};
use xxhash_rust::xxh3::xxh3_64;

use super::bits::{put_deltas, put_short_deltas};
use crate::Result;
use crate::gather::INLINE_BYTES;
use crate::keys::Value;

const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) enum Values {
    Int32(ScalarBuffer<i64>),
    Int64(ScalarBuffer<i64>),
    Bytes(BinaryViewArray),
}

/// The distinct values of a column.
pub(super) struct Dictionary {
    /// Where each first occurs.
    pub firsts: Vec<u32>,
    /// For each value, its place among those.
    pub codes: Vec<u32>,
}

impl Values {
    /// `None` for the types that are left to the library's writer.
    pub fn new(array: &ArrayRef, stored: Type) -> Result<Option<Self>> {
        fn widened<T: ArrowPrimitiveType<Native: Into<i128>>>(array: &ArrayRef) -> Vec<i64> {
            let values = array.as_primitive::<T>().values().iter();
            values.map(|&value| value.into() as i64).collect()
        }
        fn shared<T: ArrowPrimitiveType<Native = i64>>(array: &ArrayRef) -> ScalarBuffer<i64> {
            array.as_primitive::<T>().values().clone()
        }
        let integers: fn(&ArrayRef) -> ScalarBuffer<i64> = match (array.data_type(), stored) {
            (DataType::Utf8View | DataType::BinaryView, _) => {
                let array = without_nulls(array)?;
                return Ok(Some(Self::Bytes(match array.as_string_view_opt() {
                    Some(text) => text.clone().to_binary_view(),
                    None => array.as_binary_view().clone(),
                })));
            }
            (DataType::Int8, _) => |array| widened::<types::Int8Type>(array).into(),
            (DataType::Int16, _) => |array| widened::<types::Int16Type>(array).into(),
            (DataType::Int32, _) => |array| widened::<types::Int32Type>(array).into(),
            (DataType::UInt8, _) => |array| widened::<types::UInt8Type>(array).into(),
            (DataType::UInt16, _) => |array| widened::<types::UInt16Type>(array).into(),
            (DataType::Date32, _) => |array| widened::<types::Date32Type>(array).into(),
            (DataType::Decimal128(..), Type::INT32 | Type::INT64) => {
                |array| widened::<types::Decimal128Type>(array).into()
            }
            (DataType::Int64, _) => shared::<types::Int64Type>,
            (DataType::Timestamp(TimeUnit::Microsecond, _), _) => {
                shared::<types::TimestampMicrosecondType>
            }
            (DataType::Time64(TimeUnit::Microsecond), _) => shared::<types::Time64MicrosecondType>,
            _ => return Ok(None),
        };
        let integers = integers(&without_nulls(array)?);
        Ok(Some(match stored {
            Type::INT32 => Self::Int32(integers),
            _ => Self::Int64(integers),
        }))
    }

    /// The length of the longest of these values, and of all together.
    pub fn lengths(&self, range: Range<usize>) -> (usize, usize) {
        let Self::Bytes(bytes) = self else {
            return (8, 8 * range.len());
        };
        let lengths = bytes.views()[range]
            .iter()
            .map(|&view| view as u32 as usize);
        lengths.fold((0, 0), |(most, sum), length| {
            (most.max(length), sum + length)
        })
    }

    /// `None` if there are more than `limit` distinct values.
    pub fn dictionary(&self, limit: usize) -> Option<Dictionary> {
        match self {
            Self::Int32(values) | Self::Int64(values) => {
                let hash = |_, value: i64| (value as u64).wrapping_mul(MIX);
                Dictionary::new(values, limit, hash, |_, _, _| false)
            }
            Self::Bytes(bytes) => {
                let hash = |row, view: u128| match view as u32 as usize <= INLINE_BYTES {
                    true => {
                        ((view as u64).wrapping_mul(MIX) ^ (view >> 64) as u64).wrapping_mul(MIX)
                    }
                    false => xxh3_64(bytes.value(row)),
                };
                let views = bytes.views();
                let is_copy = |row, view: u128, first: usize| {
                    view as u64 == views[first] as u64 && bytes.value(row) == bytes.value(first)
                };
                Dictionary::new(views, limit, hash, is_copy)
            }
        }
    }

    /// The least and greatest of the bytes at `positions`.
    pub fn extremes(&self, positions: &[u32]) -> Option<(Value, Value)> {
        let Self::Bytes(bytes) = self else {
            return None;
        };
        let values = || positions.iter().map(|&row| bytes.value(row as usize));
        let owned = |value: &[u8]| Value::Bytes(value.into());
        values().min().map(owned).zip(values().max().map(owned))
    }

    /// PLAIN, as in a dictionary's page.
    pub fn put_plain(&self, positions: &[u32], out: &mut Vec<u8>) {
        for &position in positions {
            let position = position as usize;
            match self {
                Self::Int32(values) => out.extend((values[position] as i32).to_le_bytes()),
                Self::Int64(values) => out.extend(values[position].to_le_bytes()),
                Self::Bytes(bytes) => {
                    let value = bytes.value(position);
                    out.extend((value.len() as u32).to_le_bytes());
                    out.extend_from_slice(value);
                }
            }
        }
    }

    /// Integers as deltas, and bytes in `encoding`.
    pub fn put(&self, range: Range<usize>, encoding: Encoding, out: &mut Vec<u8>) {
        match self {
            Self::Int32(values) => put_short_deltas(&values[range], out),
            Self::Int64(values) => put_deltas(&values[range], out),
            Self::Bytes(bytes) if encoding == Encoding::DELTA_BYTE_ARRAY => {
                let (mut before, mut suffixes) = (&[][..], Vec::new());
                let lengths = range.map(|row| {
                    let value = bytes.value(row);
                    let shared = shared_bytes(std::mem::replace(&mut before, value), value);
                    suffixes.extend_from_slice(&value[shared..]);
                    (shared as i64, (value.len() - shared) as i64)
                });
                let (shared, own): (Vec<_>, Vec<_>) = lengths.unzip();
                put_short_deltas(&shared, out);
                put_short_deltas(&own, out);
                out.extend(suffixes);
            }
            Self::Bytes(bytes) => {
                let views = &bytes.views()[range];
                let lengths: Vec<_> = views.iter().map(|&view| i64::from(view as u32)).collect();
                put_short_deltas(&lengths, out);
                put_values(views, bytes.data_buffers(), out);
            }
        }
    }
}

/// Values that follow each other in a buffer, as gathered ones do, are copied at once.
fn put_values(views: &[u128], buffers: &[Buffer], out: &mut Vec<u8>) {
    let (length, offset) = (
        |view: u128| view as u32 as usize,
        |view: u128| (view >> 96) as usize,
    );
    let buffer = |view: u128| (view >> 64) as u32 as usize;
    let follows = |&before: &u128, &view: &u128| {
        length(before).min(length(view)) > INLINE_BYTES
            && (buffer(before), offset(before) + length(before)) == (buffer(view), offset(view))
    };
    for run in views.chunk_by(follows) {
        let (first, last) = (run[0], run[run.len() - 1]);
        if length(first) <= INLINE_BYTES {
            let end = out.len() + length(first);
            out.extend_from_slice(&first.to_le_bytes()[4..]);
            out.truncate(end);
        } else {
            out.extend_from_slice(
                &buffers[buffer(first)][offset(first)..offset(last) + length(last)],
            );
        }
    }
}

fn without_nulls(array: &ArrayRef) -> Result<ArrayRef> {
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Ok(filter(
            array,
            &BooleanArray::new(nulls.inner().clone(), None),
        )?),
        None => Ok(array.clone()),
    }
}

/// The length of the prefix that two values share.
fn shared_bytes(left: &[u8], right: &[u8]) -> usize {
    let mut shared = 0;
    for (&left, &right) in left.as_chunks().0.iter().zip(right.as_chunks().0) {
        match u64::from_le_bytes(left) ^ u64::from_le_bytes(right) {
            0 => shared += 8,
            bits => return shared + bits.trailing_zeros() as usize / 8,
        }
    }
    let rest = left[shared..].iter().zip(&right[shared..]);
    shared + rest.take_while(|(left, right)| left == right).count()
}

impl Dictionary {
    /// Two values are one if they are equal, or if `is_copy` says so of a row, its value, and an
    /// earlier row. The high bits of `hash` must be good.
    fn new<T: Copy + PartialEq>(
        values: &[T],
        limit: usize,
        hash: impl Fn(usize, T) -> u64,
        is_copy: impl Fn(usize, T, usize) -> bool,
    ) -> Option<Self> {
        const FREE: u32 = u32::MAX;
        /// Values that were made to collide get no dictionary, and cost no more than others.
        const PROBES_PER_VALUE: usize = 8;
        let (mut firsts, mut entries) = (Vec::<u32>::new(), Vec::<T>::new());
        let (mut codes, mut slots) = (Vec::with_capacity(values.len()), vec![FREE; 1024]);
        let home = |slots: &[u32], hash: u64| (hash >> (64 - slots.len().ilog2())) as usize;
        let mut probes_left = PROBES_PER_VALUE * values.len();
        for (row, &value) in values.iter().enumerate() {
            let mut slot = home(&slots, hash(row, value));
            let is_value = |code: u32| {
                entries[code as usize] == value || is_copy(row, value, firsts[code as usize] as _)
            };
            while slots[slot] != FREE && !is_value(slots[slot]) {
                probes_left = probes_left.checked_sub(1)?;
                slot = (slot + 1) & (slots.len() - 1);
            }
            if slots[slot] != FREE {
                codes.push(slots[slot]);
                continue;
            }
            if firsts.len() == limit {
                return None;
            }
            slots[slot] = firsts.len() as u32;
            codes.push(slots[slot]);
            firsts.push(row as u32);
            entries.push(value);
            if firsts.len() * 4 > slots.len() {
                slots = vec![FREE; slots.len() * 4];
                for (code, (&first, &entry)) in (0..).zip(firsts.iter().zip(&entries)) {
                    let mut slot = home(&slots, hash(first as usize, entry));
                    while slots[slot] != FREE {
                        slot = (slot + 1) & (slots.len() - 1);
                    }
                    slots[slot] = code;
                }
            }
        }
        Some(Self { firsts, codes })
    }
}
