//! `(a, b) IN ((1, 2), ...)` for a long list of constant rows.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Scalar as Single};
use arrow::compute::and_kleene;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::logical_expr::ScalarUDF;

use super::rows::complete_row_keys;
use super::scalar::Scalar;
use crate::error::Result;

/// True if a listed row equals the arguments; else NULL if one might, but for a NULL on either side.
pub(crate) fn row_in(columns: Vec<Vec<ScalarValue>>) -> Result<Arc<ScalarUDF>> {
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&columns);
    let listed = columns.into_iter().map(ScalarValue::iter_to_array);
    let listed = listed.map(|column| Ok(normalize_floats(&column?)));
    let listed = listed.collect::<Result<Vec<_>>>()?;
    let keys = complete_row_keys(&listed)?;
    let has_nulls = keys.null_count() > 0;
    let keys: HashSet<Vec<u8>> = keys.iter().flatten().map(<[u8]>::to_vec).collect();
    let body = move |args: &[ArrayRef]| {
        let args: Vec<_> = args.iter().map(normalize_floats).collect();
        let answer = |(row, key): (usize, Option<&[u8]>)| match key {
            Some(key) if keys.contains(key) => Ok(Some(true)),
            Some(_) if !has_nulls => Ok(Some(false)),
            _ => {
                let mut equal = BooleanArray::from(vec![true; listed[0].len()]);
                for (column, arg) in listed.iter().zip(&args) {
                    equal = and_kleene(&equal, &eq(column, &Single::new(arg.slice(row, 1)))?)?;
                }
                Ok((equal.null_count() == 0).then_some(false))
            }
        };
        let own = complete_row_keys(&args)?;
        let answers: Result<BooleanArray> = own.iter().enumerate().map(answer).collect();
        Ok(Arc::new(answers?) as ArrayRef)
    };
    let name = format!("in_rows_{hash:016x}");
    Ok(Scalar::of_arrays(&name, 1..=usize::MAX, |_| DataType::Boolean, body).shared())
}
