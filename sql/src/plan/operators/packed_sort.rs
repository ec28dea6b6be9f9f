//! Sorts rows in memory by packing all of a row's keys, and its position, into one integer.
//!
//! Numbers take the bits that their range needs. Text with few distinct values takes those of its rank.

use std::ops::{BitOr, Shl};

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, cast, interleave_record_batch, sort_to_indices};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::physical_expr::LexOrdering;

use super::keys::Keys;
use crate::error::check_cancel;
use crate::vectorized::{Width, natives};

/// The most that it takes for each row, besides the rows.
pub(super) const BYTES_PER_ROW: usize = 32;
const MAX_TEXTS: usize = 1 << 16;
/// More rows are split first, so that the sort can be cancelled between the parts.
const MAX_UNCHECKED_ROWS: usize = 1 << 20;

type Sorted = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// `None` if the keys do not fit. Rows with equal keys keep their order.
pub(super) fn sort(
    batches: &[RecordBatch],
    keys: &LexOrdering,
    batch_rows: usize,
) -> Result<Option<Sorted>> {
    let largest = batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
    let row_bits = bits_for(largest.saturating_sub(1) as u64);
    let place_bits = row_bits + bits_for(batches.len().saturating_sub(1) as u64);
    let (mut words, mut bits) = (Words::Narrow(Vec::new()), 0);
    for key in keys.iter() {
        let column = |batch: &RecordBatch| key.expr.evaluate(batch)?.into_array(batch.num_rows());
        let columns = batches.iter().map(column).collect::<Result<Vec<_>>>()?;
        let Some((ranks, more)) = ranks(&columns, key.options)? else {
            return Ok(None);
        };
        bits += more;
        if bits + place_bits > u128::BITS {
            return Ok(None);
        }
        words.append(ranks, more, bits + place_bits);
    }
    let places = batches.iter().enumerate().flat_map(|(number, batch)| {
        (0..batch.num_rows()).map(move |row| (number as u64) << row_bits | row as u64)
    });
    words.append(places.collect(), place_bits, bits + place_bits);
    let words = match words {
        Words::Narrow(mut words) => sort_words(&mut words).map(|()| words)?,
        Words::Wide(mut words) => {
            sort_words(&mut words)?;
            words.iter().map(|word| *word as u64).collect()
        }
    };

    let (batches, rows) = (batches.to_vec(), words.len());
    let gather = move |start: usize| {
        let place = |word: &u64| {
            let place = (word & ((1 << place_bits) - 1)) as usize;
            (place >> row_bits, place & ((1 << row_bits) - 1))
        };
        let places: Vec<_> = words[start..].iter().take(batch_rows).map(place).collect();
        Ok(interleave_record_batch(&Vec::from_iter(&batches), &places)?)
    };
    Ok(Some(Box::new((0..rows).step_by(batch_rows).map(gather))))
}

fn bits_for(highest: u64) -> u32 {
    u64::BITS - highest.leading_zeros()
}

enum Words {
    Narrow(Vec<u64>),
    Wide(Vec<u128>),
}

impl Words {
    /// Puts `bits` more at the low end of each word, which must hold `needed_bits`.
    fn append(&mut self, values: Vec<u64>, bits: u32, needed_bits: u32) {
        fn append<T>(words: &mut Vec<T>, values: Vec<u64>, bits: u32)
        where
            T: Copy + From<u64> + Shl<u32, Output = T> + BitOr<Output = T>,
        {
            words.resize(values.len(), 0.into());
            (words.iter_mut().zip(values))
                .for_each(|(word, value)| *word = *word << bits | value.into());
        }
        if let Self::Narrow(words) = self
            && needed_bits >= u64::BITS
        {
            *self = Self::Wide(words.iter().map(|word| u128::from(*word)).collect());
        }
        match self {
            Self::Narrow(words) => append(words, values, bits),
            Self::Wide(words) => append(words, values, bits),
        }
    }
}

fn sort_words<T: Ord>(words: &mut [T]) -> Result<()> {
    check_cancel()?;
    if words.len() <= MAX_UNCHECKED_ROWS || words.is_sorted() {
        words.sort_unstable();
        return Ok(());
    }
    let (low, _, high) = words.select_nth_unstable(words.len() / 2);
    sort_words(low)?;
    sort_words(high)
}

/// A number for each row that orders as its value does, and the bits that those numbers have.
fn ranks(columns: &[ArrayRef], options: SortOptions) -> Result<Option<(Vec<u64>, u32)>> {
    let Some(values) = ordered_integers(columns)? else {
        return Ok(None);
    };
    let has_nulls = columns.iter().any(|column| column.null_count() > 0);
    let (mut low, mut high, mut start) = (i64::MAX, i64::MIN, 0);
    for column in columns {
        let own = &values[start..start + column.len()];
        let mut add = |value: i64| (low, high) = (low.min(value), high.max(value));
        match column.nulls() {
            None => own.iter().copied().for_each(add),
            Some(nulls) => nulls.valid_indices().for_each(|row| add(own[row])),
        }
        start += column.len();
    }
    let Some(highest) = high.max(low).abs_diff(low).checked_add(has_nulls.into()) else {
        return Ok(None);
    };
    let first = u64::from(has_nulls && options.nulls_first);
    let rank = |value: i64| match options.descending {
        true => (high.wrapping_sub(value) as u64).wrapping_add(first),
        false => (value.wrapping_sub(low) as u64).wrapping_add(first),
    };
    let (mut ranks, mut start): (Vec<_>, _) = (values.into_iter().map(rank).collect(), 0);
    for column in columns {
        if let Some(nulls) = column.nulls() {
            let of_null = if options.nulls_first { 0 } else { highest };
            ((!nulls.inner()).set_indices()).for_each(|row| ranks[start + row] = of_null);
        }
        start += column.len();
    }
    Ok(Some((ranks, bits_for(highest))))
}

/// What stands for NULL is arbitrary.
fn ordered_integers(columns: &[ArrayRef]) -> Result<Option<Vec<i64>>> {
    use DataType::*;
    let data_type = columns[0].data_type();
    if matches!(data_type, Utf8View | Utf8 | BinaryView | Binary) {
        return text_ranks(columns);
    }
    let mut all = Vec::with_capacity(columns.iter().map(|column| column.len()).sum());
    for column in columns {
        check_cancel()?;
        match (Width::of(data_type), data_type) {
            (Some(Width::I32), _) => {
                all.extend(natives::<i32>(column).iter().map(|n| i64::from(*n)))
            }
            (Some(Width::I64), _) => all.extend_from_slice(&natives(column)),
            (Some(Width::I128), _) => {
                let wide = natives::<i128>(column);
                if wide.iter().any(|value| i64::try_from(*value).is_err()) {
                    return Ok(None);
                }
                all.extend(wide.iter().map(|value| *value as i64));
            }
            (_, Boolean | Int8 | Int16 | UInt8 | UInt16 | UInt32) => {
                all.extend_from_slice(&natives(&cast(column, &Int64)?));
            }
            (_, UInt64) => all.extend(natives::<i64>(column).iter().map(|value| value ^ i64::MIN)),
            // IEEE 754's total order, which is Arrow's: negative numbers descend with their bits.
            (_, Float32 | Float64) => {
                let bits = natives::<i64>(&cast(column, &Float64)?);
                all.extend(bits.iter().map(|bits| bits ^ (bits >> 63 & i64::MAX)));
            }
            _ => return Ok(None),
        }
    }
    Ok(Some(all))
}

fn text_ranks(columns: &[ArrayRef]) -> Result<Option<Vec<i64>>> {
    let rows: usize = columns.iter().map(|column| column.len()).sum();
    let (mut keys, mut numbers) = (Keys::new([columns[0].data_type()])?, Vec::new());
    let mut all = Vec::with_capacity(rows);
    for column in columns {
        check_cancel()?;
        keys.number(std::slice::from_ref(column), &mut numbers)?;
        if keys.len() > MAX_TEXTS {
            return Ok(None);
        }
        all.extend(numbers.iter().map(|number| *number as i64));
    }
    let mut ranks = vec![0; keys.len()];
    let order = sort_to_indices(&keys.finish()[0].slice(0..ranks.len())?, None, None)?;
    for (rank, number) in order.values().iter().enumerate() {
        ranks[*number as usize] = rank as i64;
    }
    all.iter_mut()
        .for_each(|value| *value = ranks[*value as usize]);
    Ok(Some(all))
}
