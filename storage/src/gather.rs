//! Taking rows of several arrays in any order.
//!
//! The time goes to cache misses. So each loop asks for memory well before it needs it, and text
//! is copied into the new order here, and not fetched again by every pass that follows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{ArrowNativeType, DataType};

use crate::Result;

/// A view holds a value of up to this many bytes itself.
pub(crate) const INLINE_BYTES: usize = 12;
/// Values of up to this length are copied as that many bytes, which takes no call and no loop.
const STEP: usize = 48;
/// Longer text stays where it is: its copy would cost more than its one miss.
const MAX_MEAN_BYTES: usize = 256;
/// Up to this size, a source that is read in order first then stays in the cache.
const CACHED_BYTES: usize = 4 << 20;
const LINE_BYTES: usize = 64;
/// How many rows ahead memory is asked for.
const AHEAD: usize = 32;

/// An array, and a row of it.
pub(crate) type Place = (u32, u32);

/// The arrays must be of one type, and there must be one.
pub(crate) fn gather(arrays: &[&dyn Array], places: &[Place]) -> Result<ArrayRef> {
    let data_type = arrays[0].data_type();
    let nulls = || {
        let all: Vec<_> = arrays.iter().map(|array| array.nulls()).collect();
        let is_valid = |index: usize| {
            let (array, row) = places[index];
            all[array as usize].is_none_or(|nulls| nulls.is_valid(row as usize))
        };
        let has_nulls = arrays.iter().any(|array| array.null_count() > 0);
        has_nulls.then(|| NullBuffer::new(BooleanBuffer::collect_bool(places.len(), is_valid)))
    };
    let values = match (data_type, data_type.primitive_width()) {
        (_, Some(4)) => fixed::<u32>(arrays, places),
        (_, Some(8)) => fixed::<u64>(arrays, places),
        (DataType::Utf8View | DataType::BinaryView, _) => {
            let as_bytes = |array: &&dyn Array| match array.as_string_view_opt() {
                Some(text) => text.clone().to_binary_view(),
                None => array.as_binary_view().clone(),
            };
            let sources: Vec<_> = arrays.iter().map(as_bytes).collect();
            return match (bytes(&sources, places, nulls()), data_type) {
                // SAFETY: each value is a whole value of an array of text.
                (Some(text), DataType::Utf8View) => {
                    Ok(Arc::new(unsafe { text.to_string_view_unchecked() }))
                }
                (Some(bytes), _) => Ok(Arc::new(bytes)),
                (None, _) => interleaved(arrays, places),
            };
        }
        // Such as the flags of an input that deletes nothing.
        (DataType::Boolean, _)
            if arrays
                .iter()
                .all(|it| it.as_boolean().values().count_set_bits() == 0) =>
        {
            let values = BooleanBuffer::new_unset(places.len());
            return Ok(Arc::new(BooleanArray::new(values, nulls())));
        }
        _ => return interleaved(arrays, places),
    };
    let data = ArrayData::builder(data_type.clone()).len(places.len());
    Ok(make_array(data.add_buffer(values).nulls(nulls()).build()?))
}

fn interleaved(arrays: &[&dyn Array], places: &[Place]) -> Result<ArrayRef> {
    let places = places
        .iter()
        .map(|&(array, row)| (array as usize, row as usize));
    Ok(interleave(arrays, &places.collect::<Vec<_>>())?)
}

fn fixed<T: ArrowNativeType>(arrays: &[&dyn Array], places: &[Place]) -> Buffer {
    let data: Vec<_> = arrays.iter().map(|array| array.to_data()).collect();
    let sources: Vec<_> = data
        .iter()
        .map(|it| &it.buffer::<T>(0)[..it.len()])
        .collect();
    Buffer::from_vec(taken(&sources, places))
}

fn taken<T: Copy>(sources: &[&[T]], places: &[Place]) -> Vec<T> {
    warm(sources, places.len());
    let value = |(index, &(array, row)): (usize, &Place)| {
        if let Some(&(array, row)) = places.get(index + AHEAD) {
            prefetch(sources[array as usize], row as usize);
        }
        sources[array as usize][row as usize]
    };
    places.iter().enumerate().map(value).collect()
}

/// Starts to bring an item into the cache, on processors where that is a stable instruction.
#[inline]
fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

/// Reads small sources in order, if `reads` at random would touch about every line of them anyway.
fn warm<T: Copy>(sources: &[&[T]], reads: usize) {
    let bytes: usize = sources.iter().map(|&source| size_of_val(source)).sum();
    if bytes <= CACHED_BYTES.min(reads * LINE_BYTES) {
        for source in sources {
            for &value in source.iter().step_by(LINE_BYTES / size_of::<T>()) {
                std::hint::black_box(value);
            }
        }
    }
}

/// The values in one buffer, in their new order. `None` if they are long.
pub(crate) fn bytes(
    sources: &[BinaryViewArray],
    places: &[Place],
    nulls: Option<NullBuffer>,
) -> Option<BinaryViewArray> {
    let all_views: Vec<_> = sources.iter().map(|it| &it.views()[..]).collect();
    let mut views = taken(&all_views, places);
    let lengths = views.iter().map(|&view| view as u32 as usize);
    let total: usize = lengths.filter(|&length| length > INLINE_BYTES).sum();
    if total > (MAX_MEAN_BYTES * views.len()).min(i32::MAX as usize) {
        return None;
    }
    let mut buffers = Vec::new();
    if total > 0 {
        let (mut firsts, mut all_buffers) = (Vec::new(), Vec::<&[u8]>::new());
        for source in sources {
            firsts.push(all_buffers.len());
            all_buffers.extend(source.data_buffers().iter().map(Buffer::as_slice));
        }
        warm(&all_buffers, places.len());
        let mut text = Vec::with_capacity(total + STEP);
        // The buffer from the start of a value on, unless the view holds that.
        let from_value = |view: u128, (array, _): Place| {
            (view as u32 as usize > INLINE_BYTES).then(|| {
                let buffer = all_buffers[firsts[array as usize] + (view >> 64) as u32 as usize];
                &buffer[(view >> 96) as usize..]
            })
        };
        for (index, &place) in places.iter().enumerate() {
            let later = views.get(index + AHEAD).zip(places.get(index + AHEAD));
            if let Some(later) = later.and_then(|(&view, &place)| from_value(view, place)) {
                prefetch(later, 0);
                prefetch(later, STEP - 1);
            }
            let view = &mut views[index];
            let Some(rest) = from_value(*view, place) else {
                continue;
            };
            let (length, start) = (*view as u32 as usize, text.len());
            match rest.first_chunk::<STEP>().filter(|_| length <= STEP) {
                Some(step) => text.extend_from_slice(step),
                None => text.extend_from_slice(&rest[..length]),
            }
            text.truncate(start + length);
            *view = u128::from(*view as u64) | (start as u128) << 96;
        }
        buffers.push(Buffer::from_vec(text));
    }
    // SAFETY: a short view is as it was, and a long one names the copy of its value.
    Some(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers.into(), nulls) })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Int64Array, StringViewArray};
    use arrow::compute::cast;

    use super::*;

    #[test]
    fn rows_are_those_that_the_library_interleaves() {
        for seed in crate::testing::seeds(0..200) {
            let mut random = fastrand::Rng::with_seed(seed);
            let (kind, longest) = (random.usize(0..6), [5, 60, 900][random.usize(0..3)]);
            let mut array = || {
                let (has_nulls, limit) = (random.bool(), [1, longest][random.usize(0..2)]);
                let numbers = (0..random.usize(4..80))
                    .map(|_| Some(random.i64(0..limit)).filter(|_| !has_nulls || random.bool()));
                let numbers = Int64Array::from_iter(numbers);
                let text = numbers
                    .iter()
                    .map(|it| Some(format!("{}é", it?).repeat(it? as usize / 3)));
                let text = StringViewArray::from_iter(text);
                let array = match kind {
                    0 => cast(&numbers, &DataType::Int16),
                    1 => cast(&numbers, &DataType::Float32),
                    2 => cast(&numbers, &DataType::Int64),
                    3 => cast(&numbers, &DataType::Boolean),
                    4 => cast(&text, &DataType::BinaryView),
                    _ => cast(&text, &DataType::Utf8View),
                };
                array.unwrap().slice(3, numbers.len() - 3)
            };
            let arrays = [array(), array(), array()];
            let arrays: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
            let places = (0..100).map(|_| {
                let array = random.usize(0..3);
                (array as u32, random.usize(0..arrays[array].len()) as u32)
            });
            let places: Vec<_> = places.collect();
            let gathered = gather(&arrays, &places).unwrap();
            gathered.to_data().validate_full().unwrap();
            assert_eq!(
                &gathered,
                &interleaved(&arrays, &places).unwrap(),
                "seed {seed}"
            );
        }
    }
}
