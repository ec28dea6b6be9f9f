//! Columns as plain slices, whatever their logical types.

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::error::Result;

/// The signed integer that holds a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Width {
    I32,
    I64,
    I128,
}

impl Width {
    /// For the types that compare as that integer does.
    pub(crate) fn of(data_type: &DataType) -> Option<Self> {
        use DataType::{Date32, Decimal128, Duration, Int32, Int64, Time64, Timestamp};
        match data_type {
            Int32 | Date32 => Some(Self::I32),
            Int64 | Timestamp(..) | Time64(_) | Duration(_) => Some(Self::I64),
            Decimal128(..) => Some(Self::I128),
            _ => None,
        }
    }
}

/// The values of a primitive array that is as wide as `T`. Those of NULLs are arbitrary.
pub(crate) fn natives<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

pub(crate) fn of_natives<T: ArrowNativeType>(
    values: ScalarBuffer<T>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let data = ArrayData::builder(data_type.clone()).len(values.len());
    let data = data.add_buffer(values.into_inner()).nulls(nulls);
    Ok(make_array(data.build()?))
}

/// A bit for each value. `test` should have no branches, so that it runs on several at once.
pub(super) fn bits<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // The baseline has no instruction that compares 64-bit integers.
        #[target_feature(enable = "avx2")]
        fn with_avx2<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
            packed(values, test)
        }
        // SAFETY: the processor has the feature.
        return unsafe { with_avx2(values, test) };
    }
    packed(values, test)
}

#[inline(always)]
fn packed<T: Copy>(values: &[T], test: impl Fn(T) -> bool) -> BooleanBuffer {
    /// Moves the lowest bit of each byte into the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut words = vec![0_u64; values.len().div_ceil(64)];
    for (word, chunk) in words.iter_mut().zip(values.chunks(64)) {
        let mut flags = [0_u8; 64];
        for (flag, value) in flags.iter_mut().zip(chunk) {
            *flag = test(*value).into();
        }
        let mut bytes = [0_u8; 8];
        for (byte, eight) in bytes.iter_mut().zip(flags.as_chunks().0) {
            *byte = (u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56) as u8;
        }
        *word = u64::from_ne_bytes(bytes);
    }
    BooleanBuffer::new(words.into(), 0, values.len())
}
