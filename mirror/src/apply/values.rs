//! Values as byte strings that are equal exactly when the values are, and numbers for those.

use std::hash::{BuildHasher, Hasher, RandomState};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use upfuse_storage::{Error, ErrorKind, Result};

/// Whether `0.0` and `-0.0` are one value, as in a key, or two, as in a row's contents.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Zeros {
    Equal,
    Distinct,
}

/// One column, readable a cell at a time.
pub(crate) struct Values {
    nulls: Option<NullBuffer>,
    form: Form,
}

enum Form {
    Fixed { bytes: Buffer, width: usize },
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    Boolean(BooleanBuffer),
    Text(BinaryViewArray),
    Bytes(BinaryViewArray),
}

pub(super) const NULL: u8 = 0;
const NOT_NULL: u8 = 1;

impl Values {
    pub fn new(array: &ArrayRef) -> Result<Self> {
        let form = match (array.data_type(), array.data_type().primitive_width()) {
            (DataType::Float32, _) => {
                Form::Float32(array.as_primitive::<Float32Type>().values().clone())
            }
            (DataType::Float64, _) => {
                Form::Float64(array.as_primitive::<Float64Type>().values().clone())
            }
            (DataType::Boolean, _) => Form::Boolean(array.as_boolean().values().clone()),
            (DataType::Utf8View, _) => Form::Text(array.as_string_view().clone().to_binary_view()),
            (DataType::BinaryView, _) => Form::Bytes(array.as_binary_view().clone()),
            (_, Some(width)) => {
                let data = array.to_data();
                let bytes = data.buffers()[0].slice(data.offset() * width);
                Form::Fixed { bytes, width }
            }
            (other, None) => {
                let message = format!("a mirror has no columns of type {other}");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        let nulls = array.nulls().cloned();
        Ok(Self { nulls, form })
    }

    pub fn of_all(arrays: &[ArrayRef]) -> Result<Vec<Self>> {
        arrays.iter().map(Self::new).collect()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a cell, in a form that shows where it ends.
    #[inline]
    pub fn encode(&self, row: usize, zeros: Zeros, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.push(NULL);
        }
        out.push(NOT_NULL);
        let float = |value: f64| match zeros {
            _ if value.is_nan() => f64::NAN.to_le_bytes(),
            Zeros::Equal => (value + 0.0).to_le_bytes(),
            Zeros::Distinct => value.to_le_bytes(),
        };
        match &self.form {
            Form::Fixed { bytes, width } => out.extend_from_slice(&bytes[row * width..][..*width]),
            Form::Float32(values) => out.extend_from_slice(&float(values[row].into())),
            Form::Float64(values) => out.extend_from_slice(&float(values[row])),
            Form::Boolean(values) => out.push(values.value(row).into()),
            Form::Text(values) | Form::Bytes(values) => {
                let value = values.value(row);
                out.extend_from_slice(&(value.len() as u32).to_le_bytes());
                out.extend_from_slice(value);
            }
        }
    }

    /// The cell's bytes, if this is a column of text.
    #[inline]
    pub fn text(&self, row: usize) -> Option<&[u8]> {
        match &self.form {
            Form::Text(values) => Some(values.value(row)),
            _ => None,
        }
    }
}

/// Sets `out` to the cells of one row.
#[inline]
pub(crate) fn encode_row(columns: &[Values], row: usize, zeros: Zeros, out: &mut Vec<u8>) {
    out.clear();
    for column in columns {
        column.encode(row, zeros, out);
    }
}

/// Numbers byte strings from 0, in the order in which they first come, and keeps them in one
/// allocation.
#[derive(Default)]
pub(crate) struct Dictionary {
    hasher: RandomState,
    /// 32 bits of a string's hash and then its number plus one, or 0. At most half are taken.
    slots: Vec<u64>,
    ends: Vec<usize>,
    bytes: Vec<u8>,
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn get(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[number]]
    }

    #[inline]
    pub fn find(&self, string: &[u8]) -> Option<usize> {
        match self.slots.is_empty() {
            true => None,
            false => self.search(string, self.hash(string)).ok(),
        }
    }

    /// The string's number, which is the earlier [`Self::len`] if it is new.
    #[inline]
    pub fn add(&mut self, string: &[u8]) -> usize {
        if 2 * self.len() >= self.slots.len() {
            self.grow();
        }
        let hash = self.hash(string);
        self.search(string, hash).unwrap_or_else(|free| {
            self.bytes.extend_from_slice(string);
            self.ends.push(self.bytes.len());
            self.slots[free] = u64::from(hash) << 32 | self.len() as u64;
            self.len() - 1
        })
    }

    #[inline]
    fn hash(&self, string: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(string);
        hasher.finish() as u32
    }

    /// The string's number, or else the free slot where it belongs.
    #[inline]
    fn search(&self, string: &[u8], hash: u32) -> Result<usize, usize> {
        let mask = self.slots.len() - 1;
        let mut position = hash as usize & mask;
        loop {
            let slot = self.slots[position];
            let Some(number) = (slot as u32 as usize).checked_sub(1) else {
                return Err(position);
            };
            if (slot >> 32) as u32 == hash && self.get(number) == string {
                return Ok(number);
            }
            position = (position + 1) & mask;
        }
    }

    fn grow(&mut self) {
        let mut slots = vec![0; (2 * self.slots.len()).max(64)];
        let mask = slots.len() - 1;
        for &slot in self.slots.iter().filter(|&&slot| slot != 0) {
            let mut position = (slot >> 32) as usize & mask;
            while slots[position] != 0 {
                position = (position + 1) & mask;
            }
            slots[position] = slot;
        }
        self.slots = slots;
    }
}
