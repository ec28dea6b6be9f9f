//! Slots for the values of a column, and for those of several together.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;

use super::MISSING;
use super::bytes::{ByteSet, is_bytes};
use super::integers::{IntegerSet, integers_of, is_integer};

enum Values {
    Integers(IntegerSet),
    Bytes(ByteSet),
}

/// The distinct values of one column.
pub(crate) struct KeySet {
    values: Values,
    /// [`MISSING`], unless NULL is among the values and equals NULL.
    null_slot: u32,
}

impl KeySet {
    /// Floats and nested values have rules of equality that bits do not show.
    pub(crate) fn supports(data_type: &DataType) -> bool {
        is_integer(data_type) || is_bytes(data_type)
    }

    /// Also gives the slot of each value.
    pub(crate) fn new(array: &dyn Array, nulls_match: bool) -> (Self, Vec<u32>) {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let (values, slots) = if is_integer(array.data_type()) {
            let (set, slots) = IntegerSet::new(&integers_of(array), nulls);
            (Values::Integers(set), slots)
        } else {
            let (set, slots) = ByteSet::new(array);
            (Values::Bytes(set), slots)
        };
        let null_slot = MISSING;
        let mut set = Self { values, null_slot };
        if nulls_match && nulls.is_some() {
            set.null_slot = set.len() as u32;
        }
        let slots = with_nulls(slots, nulls, set.null_slot);
        (set, slots)
    }

    pub(crate) fn len(&self) -> usize {
        usize::from(self.has_null())
            + match &self.values {
                Values::Integers(set) => set.len(),
                Values::Bytes(set) => set.len(),
            }
    }

    pub(super) fn has_null(&self) -> bool {
        self.null_slot != MISSING
    }

    fn bytes(&self) -> usize {
        match &self.values {
            Values::Integers(set) => set.bytes(),
            Values::Bytes(set) => set.bytes(),
        }
    }

    /// `array` must have the type of the keys.
    pub(super) fn find(&self, array: &dyn Array) -> Vec<u32> {
        let slots = match &self.values {
            Values::Integers(set) => set.find(&integers_of(array)),
            Values::Bytes(set) => set.find(array),
        };
        with_nulls(slots, array.nulls(), self.null_slot)
    }

    /// True for each key, and for few other values.
    pub(super) fn may_contain(&self, array: &dyn Array) -> BooleanBuffer {
        let Values::Integers(set) = &self.values else {
            let slots = self.find(array);
            return BooleanBuffer::collect_bool(slots.len(), |row| slots[row] != MISSING);
        };
        let found = set.may_contain(&integers_of(array));
        match array.nulls() {
            None => found,
            Some(nulls) if self.has_null() => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
        }
    }
}

fn with_nulls(mut slots: Vec<u32>, nulls: Option<&NullBuffer>, slot: u32) -> Vec<u32> {
    if let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) {
        (!nulls.inner())
            .set_indices()
            .for_each(|row| slots[row] = slot);
    }
    slots
}

/// The distinct rows of one or more columns.
pub(crate) struct Keys {
    pub columns: Vec<Arc<KeySet>>,
    /// For each column after the first: pairs of a slot for those before it, and one for it.
    pairs: Vec<IntegerSet>,
}

impl Keys {
    /// Also gives the slot of each row.
    pub(crate) fn new(arrays: &[ArrayRef], nulls_match: bool) -> (Self, Vec<u32>) {
        let (first, mut slots) = KeySet::new(&arrays[0], nulls_match);
        let (mut columns, mut pairs) = (vec![Arc::new(first)], Vec::new());
        for array in &arrays[1..] {
            let (column, own) = KeySet::new(array, nulls_match);
            let codes = paired(&slots, &own, column.len());
            let known = BooleanBuffer::collect_bool(codes.len(), |row| codes[row] != NO_PAIR);
            let nulls = Some(NullBuffer::new(known)).filter(|nulls| nulls.null_count() > 0);
            let (set, found) = IntegerSet::new(&codes, nulls.as_ref());
            slots = with_nulls(found, nulls.as_ref(), MISSING);
            columns.push(Arc::new(column));
            pairs.push(set);
        }
        (Self { columns, pairs }, slots)
    }

    pub(crate) fn len(&self) -> usize {
        (self.pairs.last()).map_or_else(|| self.columns[0].len(), IntegerSet::len)
    }

    pub(crate) fn bytes(&self) -> usize {
        let columns = self.columns.iter().map(|column| column.bytes());
        (columns.chain(self.pairs.iter().map(IntegerSet::bytes))).sum()
    }

    /// The slot of each row, or [`MISSING`].
    pub(crate) fn find(&self, arrays: &[ArrayRef]) -> Vec<u32> {
        let mut slots = self.columns[0].find(&arrays[0]);
        for ((column, array), set) in self.columns.iter().zip(arrays).skip(1).zip(&self.pairs) {
            slots = set.find(&paired(&slots, &column.find(array), column.len()));
        }
        slots
    }
}

/// No pair has this number, as slots are below `u32::MAX`.
const NO_PAIR: i64 = -1;

fn paired(first: &[u32], second: &[u32], second_count: usize) -> Vec<i64> {
    let pair = |(&first, &second): (&u32, &u32)| match first == MISSING || second == MISSING {
        true => NO_PAIR,
        false => (u64::from(first) * second_count as u64 + u64::from(second)) as i64,
    };
    first.iter().zip(second).map(pair).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use arrow::array::{Int64Array, RecordBatch};
    use arrow::compute::cast;
    use arrow::util::display::array_value_to_string;
    use fastrand::Rng;

    use super::*;

    fn column(rng: &mut Rng, rows: usize, scale: i64, data_type: &DataType) -> ArrayRef {
        let extremes = [i64::MIN, i64::MAX, -1];
        let value = |_| match rng.u8(..20) {
            0 => None,
            1 if scale > 1000 => rng.choice(extremes),
            _ => Some(rng.i64(-9..9) * scale),
        };
        let numbers: Int64Array = (0..rows + 3).map(value).collect();
        cast(&numbers, data_type).unwrap().slice(3, rows)
    }

    fn rows(columns: &[ArrayRef]) -> Vec<Vec<Option<String>>> {
        let named = columns.iter().map(|column| ("", column.clone()));
        let count = RecordBatch::try_from_iter(named).unwrap().num_rows();
        let cell = |column: &ArrayRef, row| {
            (column.is_valid(row)).then(|| array_value_to_string(column, row).unwrap())
        };
        let row = |row| columns.iter().map(|column| cell(column, row)).collect();
        (0..count).map(row).collect()
    }

    #[test]
    fn rows_have_the_same_slot_if_and_only_if_they_are_equal() {
        use DataType::*;
        let types = [
            Boolean,
            Int8,
            UInt16,
            Int32,
            Int64,
            UInt64,
            Decimal128(18, 2),
            Decimal128(38, 2),
            Utf8,
            Utf8View,
        ];
        for seed in upfuse_storage::testing::seeds(0..300) {
            let mut rng = Rng::with_seed(seed);
            let (nulls_match, count) = (rng.bool(), rng.usize(..200));
            let (mut built, mut probed) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(1..4) {
                let data_type = rng.choice(&types).unwrap();
                let scale = rng.choice([1, 64, 1 << 25, 1 << 50]).unwrap();
                built.push(column(&mut rng, count, scale, data_type));
                probed.push(column(&mut rng, 300, scale, data_type));
            }
            let (keys, slots) = Keys::new(&built, nulls_match);
            let mut model = HashMap::new();
            for (row, slot) in rows(&built).into_iter().zip(slots) {
                match nulls_match || row.iter().all(Option::is_some) {
                    true => assert_eq!(*model.entry(row).or_insert(slot), slot, "seed {seed}"),
                    false => assert_eq!(slot, MISSING, "seed {seed}"),
                }
            }
            let mut used: Vec<_> = model.values().copied().collect();
            used.sort_unstable();
            assert!(used.into_iter().eq(0..keys.len() as u32), "seed {seed}");
            let (found, passing) = (keys.find(&probed), keys.columns[0].may_contain(&probed[0]));
            for (at, row) in rows(&probed).iter().enumerate() {
                let expected = model.get(row).copied().unwrap_or(MISSING);
                assert_eq!(found[at], expected, "seed {seed}");
                assert!(expected == MISSING || passing.value(at), "seed {seed}");
            }
        }
    }
}
