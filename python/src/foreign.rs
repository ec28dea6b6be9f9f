//! Another library's stream, through Arrow's C interface.

use std::ffi::CStr;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use upfuse::{Error, ErrorKind, Result};
use upfuse_storage::error::Detail;

use crate::error::invalid;
use crate::rows::STREAM_CAPSULE;

/// More than a table takes, and few enough for Arrow's recursion to fit the stack.
const MAX_DEPTH: usize = 100;

/// Arrow's own reader refuses Polars' columns of the type Null, and takes a row that is NULL as a
/// whole for one with values.
pub(crate) struct ForeignStream(FFI_ArrowArrayStream);

/// The start of the interface's `ArrowArray`, whose fields Arrow keeps private.
#[repr(C)]
struct ArrayStart {
    length_nulls_and_offset: [i64; 3],
    buffer_count: i64,
    child_count: i64,
    buffers: *const (),
    children: *const *mut ArrayStart,
    dictionary: *mut ArrayStart,
}

impl ForeignStream {
    pub fn take_from(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(STREAM_CAPSULE))?;
        // SAFETY: by Arrow's protocol, a capsule of that name holds a stream for us to take.
        Ok(Self(unsafe {
            FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr())
        }))
    }

    pub fn schema(&mut self) -> Result<SchemaRef> {
        let mut schema = FFI_ArrowSchema::empty();
        self.call(self.0.get_schema(), &mut schema)?;
        if is_deeper_than(&schema, MAX_DEPTH) {
            return Err(unreadable("a column is nested too deeply"));
        }
        let field = Field::try_from(&schema).map_err(unreadable)?;
        let DataType::Struct(fields) = field.data_type() else {
            return Err(unreadable("it holds a single column"));
        };
        let schema = Schema::new(fields.clone()).with_metadata(field.metadata().clone());
        Ok(Arc::new(schema))
    }

    /// The next batch, whose values are not checked yet.
    pub fn next(&mut self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        let mut array = FFI_ArrowArray::empty();
        self.call(self.0.get_next(), &mut array)?;
        if array.is_released() {
            return Ok(None);
        }
        let data_type = DataType::Struct(schema.fields().clone());
        // SAFETY: the array is ours, and the producer says that it has the stream's type.
        let data = unsafe {
            drop_buffers_of_nulls((&raw mut array).cast(), &data_type);
            from_ffi_and_data_type(array, data_type)
        };
        let rows = StructArray::from(data.map_err(unreadable)?);
        if rows.null_count() > 0 {
            return Err(unreadable("a row is NULL as a whole"));
        }
        let batch = RecordBatch::from(rows).with_schema(schema.clone());
        batch.map(Some).map_err(unreadable)
    }

    fn call<T>(
        &mut self,
        callback: Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> i32>,
        out: &mut T,
    ) -> Result<()> {
        let callback = callback.filter(|_| self.0.release().is_some());
        let callback = callback.ok_or_else(|| unreadable("it has been read already"))?;
        // SAFETY: the callbacks are this stream's, which is live. A message lasts until its next call.
        let cause = unsafe {
            let code = match callback(&mut self.0, out) {
                0 => return Ok(()),
                code => code,
            };
            match self.0.get_last_error().map(|get| get(&mut self.0)) {
                Some(text) if !text.is_null() => {
                    CStr::from_ptr(text).to_string_lossy().into_owned()
                }
                _ => std::io::Error::from_raw_os_error(code).to_string(),
            }
        };
        let message = format!("the Arrow stream failed: {cause}");
        Err(Error::new(ErrorKind::Io, message))
    }
}

fn is_deeper_than(schema: &FFI_ArrowSchema, levels: usize) -> bool {
    let mut parts = schema.children().chain(schema.dictionary());
    parts.any(|part| levels == 0 || is_deeper_than(part, levels - 1))
}

/// The format gives an array of the type Null no buffer, but Polars counts one.
///
/// # Safety
///
/// `array` must be a live array of the C interface, that nothing else uses.
unsafe fn drop_buffers_of_nulls(array: *mut ArrayStart, data_type: &DataType) {
    // SAFETY: the caller's promise covers the array's children.
    unsafe {
        let Some(array) = array.as_mut() else { return };
        let children = match data_type {
            DataType::Null => return array.buffer_count = 0,
            DataType::Dictionary(_, values) => {
                return drop_buffers_of_nulls(array.dictionary, values);
            }
            DataType::Struct(fields) => fields,
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => std::slice::from_ref(item),
            _ => return,
        };
        for (number, field) in (0..array.child_count).zip(children) {
            drop_buffers_of_nulls(*array.children.offset(number as isize), field.data_type());
        }
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    let message = format!("the Arrow stream cannot be read as a table: {cause}");
    invalid(message).with_detail(Detail::BadValue)
}
