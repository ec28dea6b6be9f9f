//! Arrow's arrays as lists of Python's values.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, TimeUnit, UInt64Type};
use pyo3::prelude::*;
use pyo3::types::PyList;
use upfuse_formats::output::value_text;

use crate::error::Result;

pub(crate) fn columns<'py>(
    py: Python<'py>,
    batch: &RecordBatch,
) -> Result<Vec<Bound<'py, PyList>>> {
    batch.columns().iter().map(|it| list(py, it)).collect()
}

/// Numbers, text and bytes are made here. `upfuse._rows` makes all other values out of those.
fn list<'py>(py: Python<'py>, array: &ArrayRef) -> Result<Bound<'py, PyList>> {
    let as_type = |data_type: DataType| list(py, &cast(array, &data_type)?);
    let counts = |unit: DataType| list(py, &cast(&cast(array, &unit)?, &DataType::Int64)?);
    let texts = || PyList::new(py, (0..array.len()).map(|row| value_text(array, row)));
    let valid = || Vec::from_iter((0..array.len()).map(|row| array.is_valid(row)));
    let finish = |function: &str| py.import("upfuse._rows")?.getattr(function);
    // The offsets of a slice start anywhere, and its children are whole.
    let spanned = |offsets: &[i32], children: &ArrayRef| {
        let (start, end) = (offsets[0] as usize, offsets[array.len()] as usize);
        list(py, &children.slice(start, end - start))
    };
    let micros = TimeUnit::Microsecond;
    let made = match array.data_type() {
        DataType::Null => return as_type(DataType::Boolean),
        DataType::Boolean => return Ok(PyList::new(py, array.as_boolean())?),
        DataType::Int64 => return Ok(PyList::new(py, array.as_primitive::<Int64Type>())?),
        DataType::UInt64 => return Ok(PyList::new(py, array.as_primitive::<UInt64Type>())?),
        DataType::Float64 => return Ok(PyList::new(py, array.as_primitive::<Float64Type>())?),
        DataType::Utf8View => return Ok(PyList::new(py, array.as_string_view())?),
        DataType::BinaryView => return Ok(PyList::new(py, array.as_binary_view())?),
        other if other.is_integer() => return as_type(DataType::Int64),
        other if other.is_floating() => return as_type(DataType::Float64),
        other if other.is_string() => return as_type(DataType::Utf8View),
        DataType::Binary | DataType::LargeBinary => return as_type(DataType::BinaryView),
        DataType::FixedSizeBinary(_) => return as_type(DataType::Binary),
        DataType::Dictionary(_, values) => return as_type(DataType::clone(values)),
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let item = Field::new_list_field(item.data_type().clone(), true);
            return as_type(DataType::List(item.into()));
        }
        other if other.is_decimal() => finish("decimals")?.call1((as_type(DataType::Utf8View)?,)),
        DataType::Date32 | DataType::Date64 => finish("dates")?.call1((counts(DataType::Date32)?,)),
        DataType::Time32(_) | DataType::Time64(_) => {
            finish("times")?.call1((counts(DataType::Time64(micros))?,))
        }
        DataType::Duration(_) => finish("durations")?.call1((counts(DataType::Duration(micros))?,)),
        DataType::Timestamp(_, zone) => {
            let counts = counts(DataType::Timestamp(micros, zone.clone()))?;
            finish("timestamps")?.call1((counts, zone.as_deref()))
        }
        DataType::List(_) => {
            let (offsets, items) = (
                array.as_list::<i32>().offsets(),
                array.as_list::<i32>().values(),
            );
            finish("lists")?.call1((valid(), offsets.to_vec(), spanned(offsets, items)?))
        }
        DataType::Map(..) => {
            let (map, offsets) = (array.as_map(), array.as_map().offsets());
            let (keys, values) = (
                spanned(offsets, map.keys())?,
                spanned(offsets, map.values())?,
            );
            finish("maps")?.call1((valid(), offsets.to_vec(), keys, values))
        }
        DataType::Struct(_) => {
            let tuples = array.as_struct();
            let fields = tuples.columns().iter().map(|field| list(py, field));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            finish("records")?.call1((valid(), tuples.column_names(), fields))
        }
        _ => return Ok(texts()?),
    };
    Ok(made?.cast_into().map_err(PyErr::from)?)
}
