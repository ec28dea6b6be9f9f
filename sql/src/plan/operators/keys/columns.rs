//! One column of keys: those of a batch, and those that are stored.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, ByteView, Int32DictionaryArray, NullBufferBuilder,
};
use arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::hash_utils::RandomState;
use datafusion::common::internal_err;
use datafusion::error::Result;

use crate::vectorized::is_inline;

use crate::vectorized::{natives, of_natives};

/// Each block of long texts is twice as large as the last, within these bounds.
const BLOCK_BYTES: [usize; 2] = [4 << 10, 256 << 10];

/// The type that keys are cast to: text as views, and all else as 32, 64 or 128 bits.
pub(super) fn stored_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    match data_type {
        Boolean | Int8 | Int16 | UInt8 | UInt16 => Some(Int32),
        Utf8 | LargeUtf8 => Some(Utf8View),
        Binary | LargeBinary => Some(BinaryView),
        Int32 | UInt32 | Int64 | UInt64 | Decimal128(..) | Date32 | Timestamp(..) | Time64(_)
        | Duration(_) | Float32 | Float64 | Utf8View | BinaryView => Some(data_type.clone()),
        _ => None,
    }
}

pub(super) struct Values {
    pub data: Data,
    /// For a dictionary, which only the direct index takes: where each row's text is in `data`.
    pub positions: Option<ScalarBuffer<i32>>,
    pub nulls: Option<NullBuffer>,
    pub rows: usize,
}

pub(super) enum Data {
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    I128(ScalarBuffer<i128>),
    Text(BinaryViewArray),
}

/// Each bit of `hash` and `word` changes the high bits of the result.
#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

#[inline]
fn mix_wide(hash: u64, words: u128) -> u64 {
    mix(mix(hash, words as u64), (words >> 64) as u64)
}

fn unsigned_zeros<T: ArrowNativeType>(floats: &ArrayRef, sign: T) -> ScalarBuffer<T> {
    let plain = |bits: &T| if *bits == sign { T::default() } else { *bits };
    natives::<T>(floats).iter().map(plain).collect()
}

impl Values {
    /// `array` has a [`stored_type`].
    pub(super) fn of(array: &ArrayRef) -> Self {
        let is_float = array.data_type().is_floating();
        let data = match (
            array.data_type().primitive_width(),
            array.as_string_view_opt(),
        ) {
            // -0.0, which has only its sign set, is 0.0.
            (Some(4), _) if is_float => Data::I32(unsigned_zeros(array, i32::MIN)),
            (Some(8), _) if is_float => Data::I64(unsigned_zeros(array, i64::MIN)),
            (Some(4), _) => Data::I32(natives(array)),
            (Some(8), _) => Data::I64(natives(array)),
            (Some(_), _) => Data::I128(natives(array)),
            (None, Some(texts)) => Data::Text(texts.clone().to_binary_view()),
            (None, None) => Data::Text(array.as_binary_view().clone()),
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        Self {
            data,
            positions: None,
            nulls: nulls.cloned(),
            rows: array.len(),
        }
    }

    pub(super) fn of_dictionary(array: &Int32DictionaryArray) -> Self {
        Self {
            positions: Some(array.keys().values().clone()),
            nulls: array.nulls().cloned(),
            rows: array.len(),
            ..Self::of(array.values())
        }
    }

    #[inline]
    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// Mixes each row's value into its hash.
    pub(super) fn hash(&self, hashes: &mut [u64]) {
        match &self.data {
            Data::I32(values) => self.hash_with(hashes, |hash, row| mix(hash, values[row] as u64)),
            Data::I64(values) => self.hash_with(hashes, |hash, row| mix(hash, values[row] as u64)),
            Data::I128(values) => {
                self.hash_with(hashes, |hash, row| mix_wide(hash, values[row] as u128));
            }
            Data::Text(texts) => {
                let (views, state) = (texts.views(), RandomState::default());
                self.hash_with(hashes, |hash, row| match is_inline(views[row]) {
                    true => mix_wide(hash, views[row]),
                    false => {
                        let mut hasher = state.build_hasher();
                        hasher.write(texts.value(row));
                        mix(hash, hasher.finish())
                    }
                });
            }
        }
    }

    #[inline]
    fn hash_with(&self, hashes: &mut [u64], mixed: impl Fn(u64, usize) -> u64) {
        const NULL: u64 = 0xA076_1D64_78BD_642F;
        for (row, hash) in hashes.iter_mut().enumerate() {
            *hash = match self.is_valid(row) {
                true => mixed(*hash, row),
                false => mix(*hash, NULL),
            };
        }
    }
}

pub(super) struct Column {
    data_type: DataType,
    pub stored_type: DataType,
    stored: Stored,
    nulls: NullBufferBuilder,
}

enum Stored {
    I32(Vec<i32>),
    I64(Vec<i64>),
    I128(Vec<i128>),
    Text(Texts),
}

#[derive(Default)]
struct Texts {
    views: Vec<u128>,
    blocks: Vec<Vec<u8>>,
    block_bytes: usize,
}

impl Texts {
    fn push_long(&mut self, view: u128, text: &[u8]) {
        let last = self.blocks.last();
        if last.is_none_or(|block| block.capacity() - block.len() < text.len()) {
            let bytes = self.block_bytes.clamp(BLOCK_BYTES[0], BLOCK_BYTES[1]);
            self.blocks.push(Vec::with_capacity(bytes.max(text.len())));
            self.block_bytes += bytes.max(text.len());
        }
        let last = self.blocks.len() - 1;
        let view = ByteView::from(view).with_buffer_index(last as u32);
        (self.views).push(view.with_offset(self.blocks[last].len() as u32).as_u128());
        self.blocks[last].extend_from_slice(text);
    }

    #[inline]
    fn long(&self, view: u128) -> &[u8] {
        let view = ByteView::from(view);
        &self.blocks[view.buffer_index as usize][view.offset as usize..][..view.length as usize]
    }
}

impl Column {
    pub(super) fn new(data_type: &DataType) -> Result<Self> {
        let Some(stored_type) = stored_type(data_type) else {
            return internal_err!("a key cannot be of type {data_type}");
        };
        let stored = match stored_type.primitive_width() {
            Some(4) => Stored::I32(Vec::new()),
            Some(8) => Stored::I64(Vec::new()),
            Some(_) => Stored::I128(Vec::new()),
            None => Stored::Text(Texts::default()),
        };
        Ok(Self {
            data_type: data_type.clone(),
            stored_type,
            stored,
            nulls: NullBufferBuilder::new(0),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.nulls.allocated_size()
            + match &self.stored {
                Stored::I32(values) => 4 * values.capacity(),
                Stored::I64(values) => 8 * values.capacity(),
                Stored::I128(values) => 16 * values.capacity(),
                Stored::Text(texts) => 16 * texts.views.capacity() + texts.block_bytes,
            }
    }

    pub(super) fn append(&mut self, values: &Values, rows: &[u32]) {
        let rows = || rows.iter().map(|row| *row as usize);
        match &values.nulls {
            None => self.nulls.append_n_non_nulls(rows().len()),
            Some(nulls) => rows().for_each(|row| self.nulls.append(nulls.is_valid(row))),
        }
        match (&mut self.stored, &values.data) {
            (Stored::I32(own), Data::I32(given)) => own.extend(rows().map(|row| given[row])),
            (Stored::I64(own), Data::I64(given)) => own.extend(rows().map(|row| given[row])),
            (Stored::I128(own), Data::I128(given)) => own.extend(rows().map(|row| given[row])),
            (Stored::Text(own), Data::Text(given)) => {
                for row in rows() {
                    match given.views()[row] {
                        _ if !values.is_valid(row) => own.views.push(0),
                        view if is_inline(view) => own.views.push(view),
                        view => own.push_long(view, given.value(row)),
                    }
                }
            }
            _ => unreachable!("keys are cast to the stored type"),
        }
    }

    /// Adds to `found` each of `rows` whose value is not the stored one of its number.
    pub(super) fn differing(
        &self,
        values: &Values,
        rows: &[u32],
        numbers: &[usize],
        found: &mut Vec<u32>,
    ) {
        let check = Check {
            nulls: &self.nulls,
            values,
            rows,
            numbers,
        };
        match (&self.stored, &values.data) {
            (Stored::I32(own), Data::I32(given)) => {
                check.run(found, |at, row| own[at] == given[row])
            }
            (Stored::I64(own), Data::I64(given)) => {
                check.run(found, |at, row| own[at] == given[row])
            }
            (Stored::I128(own), Data::I128(given)) => {
                check.run(found, |at, row| own[at] == given[row]);
            }
            (Stored::Text(own), Data::Text(given)) => check.run(found, |at, row| {
                let (stored, view) = (own.views[at], given.views()[row]);
                match is_inline(view) || is_inline(stored) {
                    true => stored == view,
                    false => own.long(stored) == given.value(row),
                }
            }),
            _ => unreachable!("keys are cast to the stored type"),
        }
    }

    pub(super) fn finish(mut self) -> Finished {
        let (values, blocks) = match self.stored {
            Stored::I32(values) => (Buffer::from_vec(values), Vec::new()),
            Stored::I64(values) => (Buffer::from_vec(values), Vec::new()),
            Stored::I128(values) => (Buffer::from_vec(values), Vec::new()),
            Stored::Text(texts) => (Buffer::from_vec(texts.views), texts.blocks),
        };
        Finished {
            values,
            blocks: blocks.into_iter().map(Buffer::from_vec).collect(),
            nulls: self.nulls.finish(),
            stored_type: self.stored_type,
            data_type: self.data_type,
        }
    }
}

struct Check<'a> {
    nulls: &'a NullBufferBuilder,
    values: &'a Values,
    rows: &'a [u32],
    numbers: &'a [usize],
}

impl Check<'_> {
    #[inline]
    fn run(&self, found: &mut Vec<u32>, is_same: impl Fn(usize, usize) -> bool) {
        let has_nulls = self.values.nulls.is_some() || self.nulls.as_slice().is_some();
        for row in self.rows.iter().map(|row| *row as usize) {
            let at = self.numbers[row];
            let differs = match has_nulls && !(self.nulls.is_valid(at) && self.values.is_valid(row))
            {
                true => self.nulls.is_valid(at) || self.values.is_valid(row),
                false => !is_same(at, row),
            };
            if differs {
                found.push(row as u32);
            }
        }
    }
}

/// A column that takes no more keys.
pub(in crate::plan::operators) struct Finished {
    values: Buffer,
    blocks: Vec<Buffer>,
    nulls: Option<NullBuffer>,
    stored_type: DataType,
    data_type: DataType,
}

impl Finished {
    pub(in crate::plan::operators) fn slice(&self, keys: Range<usize>) -> Result<ArrayRef> {
        let nulls = self.nulls.as_ref();
        let nulls = nulls.map(|nulls| nulls.slice(keys.start, keys.len()));
        let stored = match self.stored_type.primitive_width() {
            Some(4) => of_natives(self.natives::<i32>(keys), nulls, &self.stored_type)?,
            Some(8) => of_natives(self.natives::<i64>(keys), nulls, &self.stored_type)?,
            Some(_) => of_natives(self.natives::<i128>(keys), nulls, &self.stored_type)?,
            None => self.texts(&self.natives(keys), nulls),
        };
        Ok(cast(&stored, &self.data_type)?)
    }

    fn natives<T: ArrowNativeType>(&self, keys: Range<usize>) -> ScalarBuffer<T> {
        ScalarBuffer::new(self.values.clone(), keys.start, keys.len())
    }

    /// Holds only the blocks that it needs, as operators count all that a batch holds.
    fn texts(&self, views: &[u128], nulls: Option<NullBuffer>) -> ArrayRef {
        let long = views.iter().filter(|view| !is_inline(**view));
        let mut used = long.map(|view| ByteView::from(*view).buffer_index as usize);
        let used = (used.next()).map_or(0..0, |first| first..used.next_back().unwrap_or(first) + 1);
        let moved = |view: &u128| match is_inline(*view) {
            true => *view,
            false => view - ((used.start as u128) << 64),
        };
        let views = views.iter().map(moved).collect();
        // SAFETY: each view is a copy of a whole value of the stored type, and blocks fill in the
        // order of the views.
        unsafe {
            let bytes = BinaryViewArray::new_unchecked(views, self.blocks[used].into(), nulls);
            match self.stored_type {
                DataType::Utf8View => Arc::new(bytes.to_string_view_unchecked()),
                _ => Arc::new(bytes),
            }
        }
    }
}
