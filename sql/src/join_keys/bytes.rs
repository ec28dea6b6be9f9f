//! Slots for keys that are compared as bytes: text, binary values and wide decimals.

use std::hash::{BuildHasher, Hasher};

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::hash_utils::RandomState;

use super::MISSING;
use super::hashed::Hashed;

pub(super) fn is_bytes(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Utf8View | BinaryView | Utf8 | Binary | Decimal128(..)
    )
}

/// `of` each value, and [`MISSING`] for NULL. The type must pass [`is_bytes`].
fn map_values(array: &dyn Array, mut of: impl FnMut(&[u8]) -> u32) -> Vec<u32> {
    let mut of = |value: Option<&[u8]>| value.map_or(MISSING, &mut of);
    match array.data_type() {
        DataType::Utf8View => (array.as_string_view().iter())
            .map(|text| of(text.map(str::as_bytes)))
            .collect(),
        DataType::Utf8 => (array.as_string::<i32>().iter())
            .map(|text| of(text.map(str::as_bytes)))
            .collect(),
        DataType::BinaryView => array.as_binary_view().iter().map(of).collect(),
        DataType::Binary => array.as_binary::<i32>().iter().map(of).collect(),
        _ => (array.as_primitive::<Decimal128Type>().iter())
            .map(|number| of(number.map(i128::to_le_bytes).as_ref().map(|own| &own[..])))
            .collect(),
    }
}

pub(super) struct ByteSet {
    table: Hashed,
    keys: Packed,
    hasher: RandomState,
}

/// The keys, end to end.
struct Packed {
    bytes: Vec<u8>,
    /// Where each starts, and where the last ends.
    starts: Vec<usize>,
}

impl Packed {
    #[inline]
    fn get(&self, slot: u32) -> &[u8] {
        &self.bytes[self.starts[slot as usize]..self.starts[slot as usize + 1]]
    }
}

impl ByteSet {
    /// Also gives the slot of each value.
    pub(super) fn new(array: &dyn Array) -> (Self, Vec<u32>) {
        let mut set = Self {
            table: Hashed::new(array.len()),
            keys: Packed {
                bytes: Vec::new(),
                starts: vec![0],
            },
            hasher: RandomState::default(),
        };
        let slots = map_values(array, |value| {
            let (hash, next) = (set.hash(value), set.len() as u32);
            let slot = (set.table).insert(hash, next, |slot| set.keys.get(slot) == value);
            if slot == next {
                set.keys.bytes.extend_from_slice(value);
                set.keys.starts.push(set.keys.bytes.len());
            }
            slot
        });
        set.keys.bytes.shrink_to_fit();
        (set, slots)
    }

    #[inline]
    fn hash(&self, value: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(value);
        hasher.finish()
    }

    pub(super) fn len(&self) -> usize {
        self.keys.starts.len() - 1
    }

    pub(super) fn bytes(&self) -> usize {
        self.table.bytes() + self.keys.bytes.len() + self.keys.starts.capacity() * 8
    }

    pub(super) fn find(&self, array: &dyn Array) -> Vec<u32> {
        map_values(array, |value| {
            (self.table).find(self.hash(value), |slot| self.keys.get(slot) == value)
        })
    }
}
