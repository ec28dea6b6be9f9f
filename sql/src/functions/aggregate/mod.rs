//! Aggregate functions for the cases that DataFusion's get wrong or refuse.

mod collect;
mod filtered;
mod reduce;
mod sliding;
mod sum;
mod summary;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ScalarUDF, Signature, Volatility,
};

pub(crate) use collect::Collect;
pub(crate) use filtered::filtered;
pub(crate) use reduce::{Fraction, Reduction};
pub(crate) use sliding::sliding;
pub(crate) use sum::{Exact, exact_average, exact_sum, for_each as for_each_exact};
pub(crate) use summary::{Bitwise, Statistic, Summarized};

use super::scalar::Scalar;
use crate::error::invalid;

/// Arguments have their final types by the time that a kernel is chosen.
static ANY_ARGUMENTS: std::sync::LazyLock<Signature> =
    std::sync::LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));

/// What stands for an aggregate function until its arguments have types.
pub(crate) fn placeholder(name: &str) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Placeholder(name.to_owned())))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Placeholder(String);

impl AggregateUDFImpl for Placeholder {
    fn name(&self) -> &str {
        &self.0
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Err(invalid(format!("{} cannot be used here", self.0)).into())
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Err(invalid(format!("{} cannot be used here", self.0)).into())
    }
}

/// Clears the sign of NaN, which Arrow would sort below every number. -0.0 stays as it is.
pub(crate) fn positive_nan() -> Arc<ScalarUDF> {
    let body = |args: &[ArrayRef]| -> crate::error::Result<ArrayRef> {
        Ok(match args[0].as_primitive_opt::<Float32Type>() {
            Some(values) => {
                Arc::new(values.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x }))
            }
            None => Arc::new(
                (args[0].as_primitive::<Float64Type>())
                    .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x }),
            ),
        })
    };
    Scalar::of_arrays("positive_nan", 1..=1, |types| types[0].clone(), body).shared()
}
