//! One column of a block in memory, in a form that is quick to test and to take rows from.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, DictionaryArray, Int32Array, UInt32Array, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, Int32Type};

use super::codes::{Codes, Word};
use super::row_set::{Picked, RowSet, ZONE};
use crate::keys::Value;
use crate::prune::IntegerRange;
use crate::{Error, Result};

pub(super) enum Decoded {
    Coded(Coded),
    /// By zone; `None` where it has not been read.
    Plain(Vec<Option<ArrayRef>>),
}

pub(super) struct Coded {
    data_type: DataType,
    codes: Codes,
    greatest: u64,
    meaning: Meaning,
    /// The rows that are not NULL, unless that is all.
    valid: Option<(RowSet, NullBuffer)>,
}

enum Meaning {
    /// An integer, decimal, date or time is this plus its code.
    Above(i128),
    Dictionary(ArrayRef),
}

/// Calls a function that is generic over the [`Word`] of a type's width.
macro_rules! by_width {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {
        match $data_type.primitive_width() {
            Some(1) => $function::<u8>($($argument),*),
            Some(2) => $function::<u16>($($argument),*),
            Some(4) => $function::<u32>($($argument),*),
            Some(8) => $function::<u64>($($argument),*),
            _ => $function::<i128>($($argument),*),
        }
    };
}

impl Decoded {
    /// The smallest form of a column of a block of `rows` rows. Text is coded if it comes with a
    /// dictionary.
    pub fn compact(zones: Vec<Option<ArrayRef>>, rows: usize) -> Result<Self> {
        let read = || {
            (0..)
                .step_by(ZONE)
                .zip(&zones)
                .filter_map(|(row, zone)| Some((row, zone.as_ref()?)))
        };
        let mut data_type = read()
            .next()
            .map_or(DataType::Null, |(_, zone)| zone.data_type().clone());
        let coded = match &data_type {
            DataType::Dictionary(..) => {
                data_type = DataType::Utf8View;
                in_dictionary(read(), rows)?
            }
            found if found.is_primitive() && !found.is_floating() => above_least(read(), rows),
            _ => None,
        };
        let Some((codes, greatest, meaning)) = coded else {
            let plain = |zone: &Option<_>| {
                zone.as_ref()
                    .map(|zone: &ArrayRef| cast(zone, &data_type))
                    .transpose()
            };
            return Ok(Self::Plain(
                zones.iter().map(plain).collect::<Result<_, _>>()?,
            ));
        };
        let valid = read().any(|(_, zone)| zone.null_count() > 0).then(|| {
            let mut valid = RowSet::all(rows);
            for (first, zone) in read() {
                if let Some(nulls) = zone.nulls() {
                    valid.keep_of_run(first, nulls.inner());
                }
            }
            let nulls = NullBuffer::new(valid.to_bits());
            (valid, nulls)
        });
        Ok(Self::Coded(Coded {
            data_type,
            codes,
            greatest,
            meaning,
            valid,
        }))
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Coded(coded) => {
                let valid = coded.valid.iter().map(|(valid, _)| valid.words.len() * 16);
                let values = match &coded.meaning {
                    Meaning::Dictionary(values) => values.get_array_memory_size(),
                    Meaning::Above(_) => 0,
                };
                coded.codes.memory_bytes() + valid.sum::<usize>() + values
            }
            Self::Plain(zones) => (zones.iter().flatten().map(Array::get_array_memory_size)).sum(),
        }
    }

    pub fn take(&self, rows: &Picked) -> Result<ArrayRef> {
        let zones = match self {
            Self::Coded(coded) => return coded.take(rows),
            Self::Plain(zones) => zones,
        };
        let zone = |zone: usize| {
            let found = zones.get(zone).and_then(Option::as_ref);
            found.ok_or_else(|| Error::internal("a zone was not read"))
        };
        let pieces: Result<Vec<_>> = match rows {
            Picked::Run(rows) => (rows.start / ZONE..rows.end.div_ceil(ZONE))
                .map(|at| zone(at).cloned())
                .collect(),
            Picked::Listed(rows) => {
                let (mut left, mut pieces) = (&rows[..], Vec::new());
                while let Some(at) = left.first().map(|&row| row as usize / ZONE) {
                    let end = left.partition_point(|&row| row as usize / ZONE == at);
                    let within = left[..end].iter().map(|row| row % ZONE as u32);
                    let taken = take(zone(at)?, &UInt32Array::from_iter_values(within), None)?;
                    pieces.push(without_unused_text(taken, ZONE));
                    left = &left[end..];
                }
                Ok(pieces)
            }
        };
        joined(pieces?)
    }
}

impl Coded {
    fn nulls_of(&self, rows: &Picked) -> Option<NullBuffer> {
        let nulls = self.valid.as_ref().map(|(valid, nulls)| match rows {
            Picked::Run(rows) => nulls.slice(rows.start, rows.len()),
            Picked::Listed(rows) => {
                NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| {
                    valid.words[rows[at] as usize / 64] >> (rows[at] % 64) & 1 == 1
                }))
            }
        });
        nulls.filter(|nulls| nulls.null_count() > 0)
    }

    /// `None` unless the column is text, with no more values than `limit`.
    pub fn dictionary(&self, limit: usize) -> Option<&ArrayRef> {
        match &self.meaning {
            Meaning::Dictionary(values) if values.len() <= limit => Some(values),
            _ => None,
        }
    }

    /// The rows as keys into the [dictionary](Self::dictionary).
    pub fn take_keys(&self, rows: &Picked, dictionary: &ArrayRef) -> ArrayRef {
        let keys = Int32Array::new(self.codes.added_to(0_u32, rows).into(), self.nulls_of(rows));
        // SAFETY: no code is above `greatest`, which is the dictionary's last position.
        Arc::new(unsafe { DictionaryArray::new_unchecked(keys, dictionary.clone()) })
    }

    fn take(&self, rows: &Picked) -> Result<ArrayRef> {
        let nulls = self.nulls_of(rows);
        match &self.meaning {
            Meaning::Above(base) => {
                fn values<W: Word>(codes: &Codes, base: i128, rows: &Picked) -> Buffer {
                    codes.added_to(W::of(base), rows)
                }
                let values = by_width!(self.data_type, values(&self.codes, *base, rows));
                self.integers(values, rows.len(), nulls)
            }
            Meaning::Dictionary(values) => {
                let codes = ScalarBuffer::from(self.codes.added_to(0_u32, rows));
                Ok(take(values, &UInt32Array::new(codes, nulls), None)?)
            }
        }
    }

    fn integers(&self, values: Buffer, rows: usize, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let data = ArrayData::builder(self.data_type.clone()).len(rows);
        Ok(make_array(data.add_buffer(values).nulls(nulls).build()?))
    }

    /// The value of each code and then a NULL, if those are no more than `limit`.
    pub fn domain(&self, limit: usize) -> Result<Option<ArrayRef>> {
        if self.greatest.saturating_add(2) > limit as u64 {
            return Ok(None);
        }
        let count = self.greatest as usize + 2;
        let is_valid = |code| code + 1 < count;
        let nulls = self.valid.as_ref();
        let nulls = nulls.map(|_| NullBuffer::new(BooleanBuffer::collect_bool(count, is_valid)));
        let codes = (0..count as u64).map(|code| code.min(self.greatest));
        Ok(Some(match &self.meaning {
            Meaning::Above(base) => {
                fn values<W: Word>(base: i128, codes: impl Iterator<Item = u64>) -> Buffer {
                    Buffer::from_vec(codes.map(|code| W::of(base).plus(code)).collect())
                }
                self.integers(
                    by_width!(self.data_type, values(*base, codes)),
                    count,
                    nulls,
                )?
            }
            Meaning::Dictionary(values) => {
                let codes = codes.map(|code| code as u32).collect();
                take(values, &UInt32Array::new(codes, nulls), None)?
            }
        }))
    }

    /// `passing` has a bit for each value of the [domain](Self::domain).
    pub fn keep_of_domain(&self, passing: &BooleanBuffer, rows: &mut RowSet) {
        let mut passes: Vec<_> = passing.iter().collect();
        let null_passes = passes.pop().unwrap_or_default();
        self.keep(null_passes, rows, |words| {
            self.codes.keep_listed(&passes, words);
        });
    }

    /// Returns false, and keeps all rows, unless the column holds integers.
    pub fn keep_within(&self, range: &IntegerRange, rows: &mut RowSet) -> bool {
        let Meaning::Above(base) = self.meaning else {
            return false;
        };
        let low = range.low.saturating_sub(base).max(0);
        let high = range.high.saturating_sub(base).min(self.greatest.into());
        self.keep(range.has_null, rows, |words| match low <= high {
            true => self.codes.keep_between(low as u64..=high as u64, words),
            false => words.fill(0),
        });
        true
    }

    fn keep(&self, null_passes: bool, rows: &mut RowSet, of_values: impl FnOnce(&mut [u64])) {
        let Some((valid, _)) = &self.valid else {
            return of_values(&mut rows.words);
        };
        let before = null_passes.then(|| rows.words.clone());
        rows.intersect(valid);
        of_values(&mut rows.words);
        for ((word, before), valid) in (rows.words.iter_mut())
            .zip(before.iter().flatten())
            .zip(&valid.words)
        {
            *word |= before & !valid;
        }
    }
}

/// The code of each row, the greatest code, and what codes mean.
type Coding = (Codes, u64, Meaning);

/// Each zone comes with its first row.
fn above_least<'a>(
    zones: impl Iterator<Item = (usize, &'a ArrayRef)> + Clone,
    rows: usize,
) -> Option<Coding> {
    fn set<W: Word>(codes: &mut Codes, first: usize, zone: &ArrayData, base: i128, greatest: u64) {
        let values = &zone.buffer::<W>(0)[..zone.len()];
        codes.set(first, values, W::of(base), greatest);
    }
    let ranges = zones.clone().filter_map(|(_, zone)| Value::range(zone));
    let (low, high) = ranges.reduce(|(a, b), (c, d)| (a.min(c), b.max(d)))?;
    let base = low.integer()?;
    let greatest = u64::try_from(high.integer()?.checked_sub(base)?).ok()?;
    let mut codes = Codes::new(rows, greatest);
    for (first, zone) in zones {
        by_width!(
            zone.data_type(),
            set(&mut codes, first, &zone.to_data(), base, greatest)
        );
    }
    Some((codes, greatest, Meaning::Above(base)))
}

/// `None` unless the zones that have any text share one dictionary.
fn in_dictionary<'a>(
    zones: impl Iterator<Item = (usize, &'a ArrayRef)> + Clone,
    rows: usize,
) -> Result<Option<Coding>> {
    let zones = zones.filter(|(_, zone)| zone.null_count() < zone.len());
    let zones = zones.map(|(first, zone)| (first, zone.as_dictionary::<Int32Type>()));
    let Some(values) = zones.clone().next().map(|(_, zone)| zone.values()) else {
        return Ok(None);
    };
    let (shared, greatest) = (values.to_data(), values.len().saturating_sub(1) as u64);
    if values.is_empty()
        || (zones.clone()).any(|(_, zone)| !zone.values().to_data().ptr_eq(&shared))
    {
        return Ok(None);
    }
    let mut codes = Codes::new(rows, greatest);
    for (first, zone) in zones {
        let keys: &[u32] = zone.keys().values().inner().typed_data();
        codes.set(first, keys, 0, greatest);
    }
    let values = cast(values, &DataType::Utf8View)?;
    Ok(Some((codes, greatest, Meaning::Dictionary(values))))
}

/// Views keep whole pages alive, so the text of a few among `all` rows is copied.
pub(super) fn without_unused_text(values: ArrayRef, all: usize) -> ArrayRef {
    match values.data_type() {
        _ if values.len() * 2 >= all => values,
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ => values,
    }
}

pub(super) fn joined(mut pieces: Vec<ArrayRef>) -> Result<ArrayRef> {
    if pieces.len() == 1 {
        return Ok(pieces.swap_remove(0));
    }
    let pieces: Vec<&dyn Array> = pieces.iter().map(AsRef::as_ref).collect();
    Ok(concat(&pieces)?)
}
