//! Python's values as columns and as parameters. `upfuse._values` has chosen their types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewBuilder, BooleanArray, Float64Array, Int64Array, ListArray, NullArray,
    RecordBatch, RecordBatchOptions, StringViewBuilder, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, Schema};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use upfuse_syntax::{Literal, Parameters};

use crate::error::{Result, invalid};
use crate::rows::Rows;

/// See `Column` in `upfuse._values`.
#[derive(FromPyObject)]
pub(crate) struct Column<'py> {
    name: String,
    kind: String,
    values: Bound<'py, PyList>,
    cast_to: Option<String>,
    children: Vec<Bound<'py, PyAny>>,
    marks: HashMap<String, String>,
}

/// A batch of these columns.
#[pyfunction]
pub(crate) fn batch(columns: Vec<Bound<PyAny>>, rows: usize) -> Result<Rows> {
    let (fields, arrays) = arrays(&columns)?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options);
    Ok(Rows::of_batch(batch?))
}

fn arrays(columns: &[Bound<PyAny>]) -> Result<(Vec<Field>, Vec<ArrayRef>)> {
    let made = |column: &Bound<PyAny>| {
        let column: Column = column.extract()?;
        let array = column.array()?;
        let field = Field::new(column.name, array.data_type().clone(), true);
        Ok((field.with_metadata(column.marks), array))
    };
    columns.iter().map(made).collect()
}

impl Column<'_> {
    fn array(&self) -> Result<ArrayRef> {
        let values = &self.values;
        let array: ArrayRef = match self.kind.as_str() {
            "bool" => Arc::new(BooleanArray::from(values.extract::<Vec<Option<bool>>>()?)),
            "int" => Arc::new(Int64Array::from(values.extract::<Vec<Option<i64>>>()?)),
            "float" => Arc::new(Float64Array::from(values.extract::<Vec<Option<f64>>>()?)),
            "str" => {
                let mut texts = StringViewBuilder::with_capacity(values.len());
                for value in values {
                    texts.append_option(value.extract::<Option<&str>>()?);
                }
                Arc::new(texts.finish())
            }
            "bytes" => {
                let mut bytes = BinaryViewBuilder::with_capacity(values.len());
                for value in values {
                    bytes.append_option(value.extract::<Option<&[u8]>>().map_err(PyErr::from)?);
                }
                Arc::new(bytes.finish())
            }
            "list" => {
                let lengths: Vec<Option<usize>> = values.extract()?;
                let nulls = NullBuffer::from_iter(lengths.iter().map(Option::is_some));
                let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|it| it.unwrap_or(0)));
                let (mut fields, mut items) = arrays(&self.children)?;
                let (field, items) = (fields.remove(0).into(), items.remove(0));
                Arc::new(ListArray::try_new(field, offsets, items, Some(nulls))?)
            }
            "dict" => {
                let nulls = NullBuffer::from(values.extract::<Vec<bool>>()?);
                let (fields, arrays) = arrays(&self.children)?;
                Arc::new(StructArray::try_new(fields.into(), arrays, Some(nulls))?)
            }
            _ => Arc::new(NullArray::new(values.len())),
        };
        let Some(name) = &self.cast_to else {
            return Ok(array);
        };
        let to = upfuse_syntax::column_type(name).map_err(upfuse::Error::from)?;
        let strict = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        Ok(cast_with_options(&array, &to.to_arrow(), &strict)?)
    }
}

/// A list or a dictionary of what `literal` in `upfuse._parameters` makes.
pub(crate) fn parameters(given: &Bound<PyAny>) -> Result<Parameters> {
    Ok(match given.is_instance_of::<PyDict>() {
        true => Parameters::Named(named(given)?),
        false => Parameters::Positional(listed(given)?),
    })
}

fn listed(values: &Bound<PyAny>) -> Result<Vec<Literal>> {
    values.try_iter()?.map(|value| literal(&value?)).collect()
}

fn named(values: &Bound<PyAny>) -> Result<Vec<(String, Literal)>> {
    let entries = values.cast::<PyDict>().map_err(PyErr::from)?.iter();
    let entries = entries.map(|(name, value)| Ok((name.extract()?, literal(&value)?)));
    entries.collect()
}

fn literal(tagged: &Bound<PyAny>) -> Result<Literal> {
    let (kind, value): (String, Bound<PyAny>) = tagged.extract()?;
    Ok(match kind.as_str() {
        "null" => Literal::Null,
        "bool" => Literal::Boolean(value.extract()?),
        "number" => Literal::Number(value.extract()?),
        "str" => Literal::Text(value.extract()?),
        "bytes" => Literal::Bytes(value.extract()?),
        "microseconds" => Literal::Microseconds(value.extract()?),
        "list" => Literal::Array(listed(&value)?),
        "dict" => Literal::Record(named(&value)?),
        "DATE" | "DOUBLE" | "TIME" | "TIMESTAMP" => Literal::Cast(value.extract()?, kind),
        _ => return Err(invalid(format!("a parameter cannot be a {kind}")).into()),
    })
}
