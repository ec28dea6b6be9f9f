//! Kernels that read typed columns by row. A constant argument is never copied to every row.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryViewArray, BinaryViewBuilder,
    BooleanBuilder, Int64Array, PrimitiveArray, PrimitiveBuilder, StringViewArray,
    StringViewBuilder,
};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};

use super::scalar::{Scalar, strict_cast};
use crate::error::{Failure, Result, invalid};

/// The most that one text or binary value holds.
pub(crate) const MAX_VALUE_BYTES: usize = 64 << 20;
/// No memory limit counts a kernel's result, so it has a bound of its own.
const MAX_BATCH_BYTES: usize = 2 << 30;

/// Why a row has no value.
pub(super) enum NoValue {
    Null,
    Failed(Failure),
}

impl From<Failure> for NoValue {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// The result for one row. `?` passes on both NULL and an error.
pub(super) type Row<T> = Result<T, NoValue>;

pub(super) fn refuse<T>(message: impl Into<String>) -> Row<T> {
    Err(invalid(message).into())
}

pub(super) fn nullable<T>(row: Row<T>) -> Result<Option<T>> {
    match row {
        Ok(value) => Ok(Some(value)),
        Err(NoValue::Null) => Ok(None),
        Err(NoValue::Failed(failure)) => Err(failure),
    }
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    match bytes {
        ..=MAX_VALUE_BYTES => Ok(()),
        _ => Err(invalid(format!(
            "the result is too long; the limit is {} MiB",
            MAX_VALUE_BYTES >> 20
        ))),
    }
}

/// One argument: a value for each row, or one for all.
pub(super) struct Operand<A>(A);

impl<A: Array> Operand<A> {
    fn position(&self, row: usize) -> Row<usize> {
        let position = if self.0.len() == 1 { 0 } else { row };
        match self.0.is_valid(position) {
            true => Ok(position),
            false => Err(NoValue::Null),
        }
    }
}

impl Operand<StringViewArray> {
    pub(super) fn at(&self, row: usize) -> Row<&str> {
        Ok(self.0.value(self.position(row)?))
    }
}

impl Operand<BinaryViewArray> {
    pub(super) fn at(&self, row: usize) -> Row<&[u8]> {
        Ok(self.0.value(self.position(row)?))
    }
}

impl<T: ArrowPrimitiveType> Operand<PrimitiveArray<T>> {
    pub(super) fn at(&self, row: usize) -> Row<T::Native> {
        Ok(self.0.value(self.position(row)?))
    }
}

/// The arguments of a call, for one batch.
pub(super) struct Operands {
    pub arrays: Vec<ArrayRef>,
    pub rows: usize,
}

impl Operands {
    pub(super) fn text(&self, index: usize) -> Result<Operand<StringViewArray>> {
        let values = strict_cast(&self.arrays[index], &DataType::Utf8View)?;
        Ok(Operand(values.as_string_view().clone()))
    }

    pub(super) fn bytes(&self, index: usize) -> Result<Operand<BinaryViewArray>> {
        let mut values = self.arrays[index].clone();
        if values.data_type().is_string() {
            values = strict_cast(&values, &DataType::Utf8View)?;
        }
        let values = strict_cast(&values, &DataType::BinaryView)?;
        Ok(Operand(values.as_binary_view().clone()))
    }

    pub(super) fn integer(&self, index: usize) -> Result<Operand<Int64Array>> {
        self.number(index)
    }

    /// A decimal gives its digits, whatever its scale.
    pub(super) fn number<T: ArrowPrimitiveType>(
        &self,
        index: usize,
    ) -> Result<Operand<PrimitiveArray<T>>> {
        let values = &self.arrays[index];
        Ok(Operand(match values.as_primitive_opt() {
            Some(values) => values.clone(),
            None => strict_cast(values, &T::DATA_TYPE)?.as_primitive().clone(),
        }))
    }

    /// The column of what `write` puts into an empty string for each row.
    pub(super) fn to_texts(
        &self,
        mut write: impl FnMut(usize, &mut String) -> Row<()>,
    ) -> Result<ArrayRef> {
        let mut column = StringViewBuilder::with_capacity(self.rows);
        let (mut value, mut total) = (String::new(), 0);
        for row in 0..self.rows {
            value.clear();
            let written = nullable(write(row, &mut value))?;
            count(value.len(), &mut total)?;
            column.append_option(written.map(|()| &value));
        }
        Ok(Arc::new(column.finish()))
    }

    pub(super) fn to_bytes(
        &self,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Row<()>,
    ) -> Result<ArrayRef> {
        let mut column = BinaryViewBuilder::with_capacity(self.rows);
        let (mut value, mut total) = (Vec::new(), 0);
        for row in 0..self.rows {
            value.clear();
            let written = nullable(write(row, &mut value))?;
            count(value.len(), &mut total)?;
            column.append_option(written.map(|()| &value));
        }
        Ok(Arc::new(column.finish()))
    }

    pub(super) fn to_numbers<T: ArrowPrimitiveType>(
        &self,
        data_type: &DataType,
        mut compute: impl FnMut(usize) -> Row<T::Native>,
    ) -> Result<ArrayRef> {
        let mut column = PrimitiveBuilder::<T>::with_capacity(self.rows);
        for row in 0..self.rows {
            column.append_option(nullable(compute(row))?);
        }
        Ok(Arc::new(column.finish().with_data_type(data_type.clone())))
    }

    pub(super) fn to_integers(&self, compute: impl FnMut(usize) -> Row<i64>) -> Result<ArrayRef> {
        self.to_numbers::<arrow::datatypes::Int64Type>(&DataType::Int64, compute)
    }

    pub(super) fn to_booleans(&self, mut test: impl FnMut(usize) -> Row<bool>) -> Result<ArrayRef> {
        let mut column = BooleanBuilder::with_capacity(self.rows);
        for row in 0..self.rows {
            column.append_option(nullable(test(row))?);
        }
        Ok(Arc::new(column.finish()))
    }
}

fn count(bytes: usize, total: &mut usize) -> Result<()> {
    *total += bytes;
    if *total > MAX_BATCH_BYTES {
        return Err(invalid(
            "the results for one batch of rows pass 2 GiB; select fewer rows or shorter values",
        ));
    }
    check_size(bytes)
}

/// The first word of `name` stands before each error; the rest tells variants apart.
pub(super) fn kernel(
    name: &str,
    returns: DataType,
    body: impl Fn(&Operands) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Arc<ScalarUDF> {
    let place = name.split(' ').next().unwrap_or(name).to_owned();
    let run = move |call: &ScalarFunctionArgs| {
        let is_constant = (call.args.iter()).all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let arrays = call.args.iter().map(|arg| arg.to_array(1));
        let operands = Operands {
            arrays: arrays.collect::<Result<_, _>>()?,
            rows: if is_constant { 1 } else { call.number_rows },
        };
        let values = body(&operands).map_err(|failure| failure.at(&place))?;
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            false => ColumnarValue::Array(values),
        })
    };
    Scalar::new(name, 1..=usize::MAX, move |_| returns.clone(), run).shared()
}

/// The name of a kernel that has a variant for MySQL.
pub(super) fn variant(name: &str, is_mysql: bool) -> String {
    match is_mysql {
        true => format!("{name} as in MySQL"),
        false => name.to_owned(),
    }
}
