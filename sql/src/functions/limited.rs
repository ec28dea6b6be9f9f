//! Holds the result of a cast to what its type declares, such as the length of `VARCHAR(20)`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewBuilder};
use arrow::compute::nullif;
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};
use upfuse_formats::output::value_text;
use upfuse_storage::Limit;

use super::operands::check_size;
use super::scalar::{Scalar, strict_cast};
use crate::error::invalid;

/// Passes values on, unless they are beyond the limit. With `pads`, BINARY(n) is filled with zeros.
pub(crate) fn limited(declared: &str, limit: Limit, is_try: bool, pads: bool) -> Arc<ScalarUDF> {
    let name = format!("within_{declared}_{is_try}_{pads}");
    let declared = declared.to_owned();
    let body = move |call: &ScalarFunctionArgs| {
        let mut values = call.args[0].to_array(call.number_rows)?;
        let mut beyond = vec![false; values.len()];
        let mut start = 0;
        while let Some(row) = limit.first_beyond(&values.slice(start, values.len() - start)) {
            if !is_try {
                let value = value_text(&values, start + row).unwrap_or_default();
                return Err(invalid(format!(
                    "'{value:.80}' does not fit {declared}; to cut text, write left(s, n)"
                )));
            }
            beyond[start + row] = true;
            start += row + 1;
        }
        values = nullif(&values, &beyond.into())?;
        if let (Limit::FixedBytes(length), true) = (limit, pads) {
            check_size(length as usize * values.len())?;
            let bytes = strict_cast(&values, &DataType::BinaryView)?;
            let (mut padded, mut buffer) = (BinaryViewBuilder::new(), Vec::new());
            for value in bytes.as_binary_view() {
                buffer.clear();
                buffer.extend(value.unwrap_or_default());
                buffer.resize(length as usize, 0);
                padded.append_option(value.map(|_| &buffer));
            }
            values = Arc::new(padded.finish()) as ArrayRef;
        }
        Ok(values.into())
    };
    Scalar::new(&name, 1..=1, |types| types[0].clone(), body).shared()
}
