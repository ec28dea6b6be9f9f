//! Small helpers that every crate of upfuse needs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use crate::Result;

/// Microseconds in a second.
pub const MICROS_PER_SECOND: i64 = 1_000_000;
/// Microseconds in a day.
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// The system's time, in microseconds since 1970.
pub fn now_us() -> i64 {
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_1970.as_micros() as i64
}

/// Locks `mutex`, poisoned or not. What our locks guard is consistent between statements, so
/// another thread's panic does not break it.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `array` with only the bytes that it uses: string views otherwise keep whole pages alive.
pub fn compacted(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View | DataType::BinaryView if is_compact(array) => array.clone(),
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = array.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(compacted(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array.clone(),
    })
}

fn is_compact(views: &ArrayRef) -> bool {
    let buffers: usize = views.to_data().buffers()[1..].iter().map(Buffer::len).sum();
    buffers + views.len() * 16 <= value_bytes(views)
}

/// What the values of an array take in memory, leaving out what only shares their buffers.
pub fn value_bytes(array: &ArrayRef) -> usize {
    let within = |offsets: &[i32], values: &ArrayRef| {
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        offsets.len() * 4 + value_bytes(&values.slice(start, end - start))
    };
    match array.data_type() {
        DataType::Utf8View if array.as_string_view().data_buffers().is_empty() => array.len() * 16,
        DataType::Utf8View => array.len() * 16 + array.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => array.len() * 16 + array.as_binary_view().total_buffer_bytes_used(),
        DataType::Utf8 | DataType::Binary | DataType::LargeUtf8 | DataType::LargeBinary => {
            array.to_data().get_slice_memory_size().unwrap_or_default()
        }
        DataType::List(_) => within(
            array.as_list::<i32>().offsets(),
            array.as_list::<i32>().values(),
        ),
        DataType::Map(..) => {
            let map = array.as_map();
            within(map.offsets(), map.keys()) + within(map.offsets(), map.values())
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(value_bytes).sum(),
        other => array.len() * other.primitive_width().unwrap_or(1),
    }
}
