//! Functions that rewritten queries use on whole rows and subquery results.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

use super::scalar::Scalar;
use crate::error::{Result, invalid};

/// Like [`row_key`], but NULL if any value is: what `count(DISTINCT a, b)` counts.
const COMPLETE_ROW_KEY: &str = "complete_row_key";

/// Bytes that are equal where all the arguments are equal or both NULL.
pub(crate) fn row_key() -> Arc<ScalarUDF> {
    Scalar::of_arrays(
        "row_key",
        1..=usize::MAX,
        |_| DataType::Binary,
        |args| Ok(Arc::new(row_keys(args)?)),
    )
    .shared()
}

pub(crate) fn complete_row_key() -> Arc<ScalarUDF> {
    let body = |args: &[ArrayRef]| Ok(Arc::new(complete_row_keys(args)?) as ArrayRef);
    Scalar::of_arrays(COMPLETE_ROW_KEY, 1..=usize::MAX, |_| DataType::Binary, body).shared()
}

pub(crate) fn complete_row_keys(columns: &[ArrayRef]) -> Result<BinaryArray> {
    let nulls = columns.iter().fold(None, |nulls, column| {
        NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
    });
    let (offsets, bytes, _) = row_keys(columns)?.into_parts();
    Ok(BinaryArray::try_new(offsets, bytes, nulls)?)
}

fn row_keys(columns: &[ArrayRef]) -> Result<BinaryArray> {
    let fields = columns
        .iter()
        .map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?
        .convert_columns(columns)?
        .try_into_binary()?)
}

/// The one item of the list that a subquery gathered, or NULL if it found no row.
pub(crate) fn only_item() -> Arc<ScalarUDF> {
    let returns = |types: &[DataType]| match &types[0] {
        DataType::List(item) => item.data_type().clone(),
        other => other.clone(),
    };
    let items = |lists: &ArrayRef| -> Result<ArrayRef> {
        let Some(lists) = lists.as_list_opt::<i32>() else {
            return Ok(lists.clone());
        };
        let first = |row| match lists.is_valid(row).then(|| lists.value_length(row)) {
            None | Some(0) => Ok(None),
            Some(1) => Ok(Some(lists.value_offsets()[row] as u32)),
            Some(_) => Err(invalid(
                "subquery: more than one row was found where one value is needed",
            )),
        };
        Ok(take(
            lists.values(),
            &(0..lists.len())
                .map(first)
                .collect::<Result<UInt32Array>>()?,
            None,
        )?)
    };
    let body = move |call: &ScalarFunctionArgs| {
        Ok(match &call.args[0] {
            ColumnarValue::Scalar(list) if call.number_rows > 0 => {
                ColumnarValue::Scalar(ScalarValue::try_from_array(&items(&list.to_array()?)?, 0)?)
            }
            lists => ColumnarValue::Array(items(&lists.to_array(call.number_rows)?)?),
        })
    };
    Scalar::new("subquery", 1..=1, returns, body).shared()
}
