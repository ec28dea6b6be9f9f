//! Remembers the numbers of keys in an array that their values index, with no hashing.
//!
//! Each column has some bits of the index, for its values less a base. This is only a cache, so when
//! a batch does not fit, the bits are laid out anew and everything is forgotten.

use arrow::buffer::NullBuffer;

use super::columns::{Data, Values};
use super::views::ViewCodes;

const UNKNOWN: u32 = u32::MAX;
const ASKED_FOR: u32 = u32::MAX - 1;
/// Fewer rows are not worth it.
const MIN_ROWS: usize = 64;
/// An array of this size stays in the cache. A larger one must be justified by its keys.
const SMALL_SLOTS: usize = 1 << 16;
const SLOTS_PER_KEY: usize = 16;
const MAX_BITS: u32 = 24;
/// Each row pays for clearing this many slots, so that new layouts cannot cost much.
const CREDIT_PER_ROW: usize = 4;
/// After batches that it could not take, it does not look at up to this many.
const MAX_PAUSE: u32 = 32;

#[derive(Default)]
pub(super) struct Direct {
    texts: Vec<ViewCodes>,
    /// Empty while there is no layout.
    axes: Vec<Axis>,
    slots: Vec<u32>,
    /// The slot of each row of the batch.
    places: Vec<u32>,
    credit: usize,
    failures: u32,
    pause: u32,
}

/// The values of a column that a layout was made for.
#[derive(Clone, Copy)]
struct Axis {
    low: i64,
    high: i64,
    has_nulls: bool,
}

impl Axis {
    fn of(values: &Values) -> Self {
        fn bounds<T: Copy>(all: &[T], values: &Values, wide: impl Fn(T) -> i64) -> (i64, i64) {
            let add =
                |(low, high): (i64, i64), value| (low.min(wide(value)), high.max(wide(value)));
            let none = (i64::MAX, i64::MIN);
            match &values.nulls {
                None => all.iter().copied().fold(none, add),
                Some(nulls) => nulls.valid_indices().map(|row| all[row]).fold(none, add),
            }
        }
        let (low, high) = match &values.data {
            Data::I32(all) => bounds(all, values, i64::from),
            Data::I64(all) => bounds(all, values, |value| value),
            Data::I128(all) => bounds(all, values, |value| value as i64),
            Data::Text(_) => (i64::MIN, i64::MAX),
        };
        let has_nulls = values.nulls.is_some();
        Self {
            low,
            high,
            has_nulls,
        }
    }

    fn union(&self, other: &Self) -> Self {
        Self {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            has_nulls: self.has_nulls || other.has_nulls,
        }
    }

    fn span(&self) -> u64 {
        self.high.max(self.low).abs_diff(self.low)
    }

    fn value_bits(&self) -> u32 {
        64 - self.span().leading_zeros()
    }

    fn bits(&self) -> u32 {
        self.value_bits() + u32::from(self.has_nulls)
    }

    /// The room to spare lies on both sides.
    fn base(&self) -> i64 {
        let spare = (1_u64 << self.value_bits()) - 1 - self.span();
        self.low.wrapping_sub((spare / 2) as i64)
    }

    /// Puts the column's bits into `places`, from `shift` on. False if a value does not fit.
    fn place(&self, values: &Values, shift: u32, places: &mut [u32]) -> bool {
        let base = self.base();
        // Any value that is far off gets high bits.
        let narrow = |offset: u64| offset as u32 | u32::from(offset >> 32 != 0) << 31;
        let mut offsets: Vec<u32> = match &values.data {
            Data::I32(all) => (all
                .iter()
                .map(|value| value.wrapping_sub(base as i32) as u32))
            .collect(),
            Data::I64(all) => (all
                .iter()
                .map(|value| narrow(value.wrapping_sub(base) as u64)))
            .collect(),
            Data::I128(all) => (all.iter())
                .map(|value| match i64::try_from(*value) {
                    Ok(value) => narrow(value.wrapping_sub(base) as u64),
                    Err(_) => u32::MAX,
                })
                .collect(),
            Data::Text(_) => return false,
        };
        if let Some(nulls) = values.nulls.as_ref().map(NullBuffer::inner) {
            if !self.has_nulls {
                return false;
            }
            for row in (!nulls).set_indices() {
                offsets[row] = 0;
                places[row] |= 1 << (shift + self.value_bits());
            }
        }
        let mut any = 0;
        for (place, offset) in places.iter_mut().zip(offsets) {
            *place |= offset << shift;
            any |= offset;
        }
        any >> self.value_bits() == 0
    }
}

impl Direct {
    pub(super) fn new(columns: usize) -> Self {
        Self {
            texts: (0..columns).map(|_| ViewCodes::default()).collect(),
            ..Self::default()
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.texts.iter().map(ViewCodes::bytes).sum::<usize>()
    }

    /// Finds the slot of each row, if it can. `keys` is the number of distinct keys so far.
    pub(super) fn place(&mut self, columns: &[Values], keys: usize) -> bool {
        self.credit += CREDIT_PER_ROW * columns[0].rows;
        if self.pause > 0 || columns[0].rows < MIN_ROWS {
            self.pause = self.pause.saturating_sub(1);
            return false;
        }
        let is_placed = self.coded(columns).is_some_and(|coded| {
            let columns = coded.iter().zip(columns);
            let columns: Vec<_> =
                (columns.map(|(coded, plain)| coded.as_ref().unwrap_or(plain))).collect();
            self.fits(&columns) || self.lay_out(&columns, keys) && self.fits(&columns)
        });
        (self.pause, self.failures) = match is_placed {
            true => (0, 0),
            false => (self.failures, (2 * self.failures + 1).min(MAX_PAUSE)),
        };
        is_placed
    }

    /// The codes of each column of text.
    fn coded(&mut self, columns: &[Values]) -> Option<Vec<Option<Values>>> {
        let coded = |(codes, values): (&mut ViewCodes, &Values)| {
            let Data::Text(texts) = &values.data else {
                return Some(None);
            };
            if !codes.keep_for(texts) {
                self.axes.clear();
            }
            let mut codes = codes.of(texts)?;
            if let Some(positions) = &values.positions {
                codes = positions.iter().map(|&at| codes[at as usize]).collect();
            }
            Some(Some(Values {
                data: Data::I32(codes.into()),
                positions: None,
                nulls: values.nulls.clone(),
                rows: values.rows,
            }))
        };
        self.texts.iter_mut().zip(columns).map(coded).collect()
    }

    fn fits(&mut self, columns: &[&Values]) -> bool {
        self.places.clear();
        self.places.resize(columns[0].rows, 0);
        let mut shift = 0;
        !self.axes.is_empty()
            && self.axes.iter().zip(columns).all(|(axis, values)| {
                shift += axis.bits();
                axis.place(values, shift - axis.bits(), &mut self.places)
            })
    }

    fn lay_out(&mut self, columns: &[&Values], keys: usize) -> bool {
        let size = |axes: &[Axis]| match axes.iter().map(Axis::bits).sum() {
            bits @ ..=MAX_BITS => 1 << bits,
            _ => usize::MAX,
        };
        let mut axes: Vec<_> = columns.iter().map(|values| Axis::of(values)).collect();
        let all: Vec<_> = (self.axes.iter().zip(&axes).map(|(old, new)| old.union(new))).collect();
        // Sorted input does not come back to earlier keys.
        let has_moved = size(&all) > SMALL_SLOTS && size(&all) / 4 > size(&axes);
        if !all.is_empty() && !has_moved {
            axes = all;
        }
        let slots = size(&axes);
        if slots > self.credit.min(SMALL_SLOTS + SLOTS_PER_KEY * keys) {
            return false;
        }
        self.credit -= slots;
        (self.axes, self.slots) = (axes, vec![UNKNOWN; slots]);
        true
    }

    /// Sets `numbers` to those of the placed rows. Returns whether all are known.
    pub(super) fn look_up(&self, numbers: &mut Vec<usize>) -> bool {
        let (slots, mut any) = (&self.slots[..], 0);
        numbers.resize(self.places.len(), 0);
        for (number, place) in numbers.iter_mut().zip(&self.places) {
            *number = slots[*place as usize] as usize;
            any |= *number;
        }
        // No number has the highest bit.
        any < 1 << 31
    }

    /// The first placed row of each unknown key. Their numbers must be [learnt](Self::learn) next.
    pub(super) fn unknown_rows(&mut self) -> Vec<u32> {
        let (mut rows, mut count) = (vec![0; self.places.len()], 0);
        // Whether a key is new is hard to predict, so this has no branch.
        for (row, place) in self.places.iter().enumerate() {
            let slot = &mut self.slots[*place as usize];
            rows[count] = row as u32;
            count += usize::from(*slot == UNKNOWN);
            *slot = ASKED_FOR.min(*slot);
        }
        rows.truncate(count);
        rows
    }

    pub(super) fn learn(&mut self, rows: &[u32], numbers: &[usize]) {
        for (row, number) in rows.iter().zip(numbers) {
            self.slots[self.places[*row as usize] as usize] = *number as u32;
        }
    }
}
