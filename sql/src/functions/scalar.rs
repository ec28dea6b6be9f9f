//! A scalar function made from a closure.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use upfuse_storage::Cancel;

use crate::error::{Result, check_cancel, invalid};

type Returns = dyn Fn(&[DataType]) -> DataType + Send + Sync;
type Body = dyn Fn(&ScalarFunctionArgs) -> Result<ColumnarValue> + Send + Sync;
type Preimage = dyn Fn(&ScalarValue, &DataType) -> Option<(ScalarValue, ScalarValue)> + Send + Sync;

/// Two are equal if their names are: within a statement, a name means one thing.
pub(super) struct Scalar {
    name: String,
    arguments: RangeInclusive<usize>,
    signature: Signature,
    returns: Box<Returns>,
    body: Box<Body>,
    is_strict: bool,
    gives_json: bool,
    preimage: Option<Box<Preimage>>,
    /// What the rule that made the call may want to know of it later.
    details: Option<Box<dyn Any + Send + Sync>>,
}

impl Scalar {
    /// Arguments of any type are let through; the body casts them.
    pub(super) fn new(
        name: &str,
        arguments: RangeInclusive<usize>,
        returns: impl Fn(&[DataType]) -> DataType + Send + Sync + 'static,
        body: impl Fn(&ScalarFunctionArgs) -> Result<ColumnarValue> + Send + Sync + 'static,
    ) -> Self {
        let any = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        Self {
            name: name.to_owned(),
            arguments,
            signature: Signature::one_of(any, Volatility::Immutable),
            returns: Box::new(returns),
            body: Box::new(body),
            is_strict: false,
            gives_json: false,
            preimage: None,
            details: None,
        }
    }

    /// A function of whole arrays of equal length.
    pub(super) fn of_arrays(
        name: &str,
        arguments: RangeInclusive<usize>,
        returns: impl Fn(&[DataType]) -> DataType + Send + Sync + 'static,
        body: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let place = name.to_owned();
        Self::new(name, arguments, returns, move |call| {
            let arrays = call.args.iter().map(|arg| arg.to_array(call.number_rows));
            let values = body(&arrays.collect::<Result<Vec<_>, _>>()?);
            Ok(ColumnarValue::Array(
                values.map_err(|failure| failure.at(&place))?,
            ))
        })
    }

    fn with_volatility(mut self, volatility: Volatility) -> Self {
        self.signature.volatility = volatility;
        self
    }

    /// Says that any NULL argument gives NULL, so that a filter on the result can rule out the
    /// unmatched rows of an outer join.
    pub(super) fn strict(mut self) -> Self {
        self.is_strict = true;
        self
    }

    pub(super) fn with_details(mut self, details: impl Any + Send + Sync) -> Self {
        self.details = Some(Box::new(details));
        self
    }

    pub(super) fn details<T: Any>(function: &ScalarUDF) -> Option<&T> {
        let own = function.inner().downcast_ref::<Self>()?;
        own.details.as_ref()?.downcast_ref()
    }

    pub(super) fn giving_json(mut self) -> Self {
        self.gives_json = true;
        self
    }

    /// For a function of one argument. Given a result and the argument's type, `range` finds the
    /// least argument with that result or more, and the least with more.
    pub(super) fn with_preimage(
        mut self,
        range: impl Fn(&ScalarValue, &DataType) -> Option<(ScalarValue, ScalarValue)>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.preimage = Some(Box::new(range));
        self
    }

    pub(super) fn shared(self) -> Arc<ScalarUDF> {
        Arc::new(ScalarUDF::new_from_impl(self))
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_strict(&self) -> bool {
        self.is_strict
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> datafusion::error::Result<DataType> {
        if !self.arguments.contains(&types.len()) {
            return Err(invalid(format!(
                "{} does not take {} arguments",
                self.name,
                types.len()
            ))
            .into());
        }
        Ok((self.returns)(types))
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> datafusion::error::Result<FieldRef> {
        // The analyzer is one long step, in which nothing else of ours is called.
        check_cancel()?;
        let types = args.arg_fields.iter().map(|arg| arg.data_type().clone());
        let field = Field::new(
            &self.name,
            self.return_type(&types.collect::<Vec<_>>())?,
            true,
        );
        Ok(Arc::new(match self.gives_json {
            true => crate::batches::as_json(field),
            false => field,
        }))
    }

    fn preimage(
        &self,
        args: &[Expr],
        result: &Expr,
        context: &SimplifyContext,
    ) -> datafusion::error::Result<PreimageResult> {
        if let (Some(range), [arg], Some(result)) = (&self.preimage, args, result.as_literal())
            && let Some((start, end)) = range(result, &context.get_data_type(arg)?)
        {
            return Ok(PreimageResult::Range {
                expr: arg.clone(),
                interval: Box::new(Interval::try_new(start, end)?),
            });
        }
        Ok(PreimageResult::None)
    }

    fn invoke_with_args(
        &self,
        call: ScalarFunctionArgs,
    ) -> datafusion::error::Result<ColumnarValue> {
        check_cancel()?;
        Ok((self.body)(&call)?)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// A cast that fails where Arrow's would give NULL.
pub(super) fn strict_cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )?)
}

/// A value that is fixed for one statement.
pub(super) fn constant(name: &str, value: ScalarValue) -> Arc<ScalarUDF> {
    let data_type = value.data_type();
    let body = move |_: &ScalarFunctionArgs| Ok(ColumnarValue::Scalar(value.clone()));
    Scalar::new(name, 0..=0, move |_| data_type.clone(), body)
        .with_volatility(Volatility::Stable)
        .shared()
}

/// `sleep(seconds)` waits once for each row, and returns 0.
pub(super) fn sleep(cancel: Cancel) -> Arc<ScalarUDF> {
    const STEP: Duration = Duration::from_millis(10);
    let body = move |args: &[ArrayRef]| {
        let seconds = strict_cast(&args[0], &DataType::Float64)?;
        let total = seconds.as_primitive::<Float64Type>().iter().flatten().sum();
        let total =
            Duration::try_from_secs_f64(total).map_err(|_| invalid("the time is out of range"))?;
        let start = Instant::now();
        // Other queries move to another thread meanwhile.
        tokio::task::block_in_place(|| {
            while let Some(left) = total.checked_sub(start.elapsed()) {
                cancel.check()?;
                std::thread::sleep(left.min(STEP));
            }
            Ok(Arc::new(Int64Array::from(vec![0; seconds.len()])) as ArrayRef)
        })
    };
    Scalar::of_arrays("sleep", 1..=1, |_| DataType::Int64, body)
        .with_volatility(Volatility::Volatile)
        .shared()
}

/// Stands for a function until a rule replaces the call.
pub(crate) fn placeholder(name: &str) -> Arc<ScalarUDF> {
    let body = |_: &[ArrayRef]| Err(invalid("the function cannot be used here"));
    Scalar::of_arrays(name, 0..=usize::MAX, |_| DataType::Null, body).shared()
}

/// A function of any number of columns. It is given the number of rows, and is called for each batch.
pub(crate) fn of_rows(
    name: &str,
    returns: DataType,
    body: impl Fn(Vec<ArrayRef>, usize) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Arc<ScalarUDF> {
    let body = move |call: &ScalarFunctionArgs| {
        let arrays = call.args.iter().map(|arg| arg.to_array(call.number_rows));
        let arrays = arrays.collect::<Result<_, _>>()?;
        Ok(ColumnarValue::Array(body(arrays, call.number_rows)?))
    };
    Scalar::new(name, 0..=usize::MAX, move |_| returns.clone(), body)
        .with_volatility(Volatility::Volatile)
        .shared()
}

/// `function`, whose result has the type of its arguments, but NULL where any of them is.
pub(crate) fn null_if_any(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    let name = format!("strict_{}", function.name());
    let body = move |call: &ScalarFunctionArgs| {
        let rows = call.number_rows;
        let mut values = function.invoke_with_args(call.clone())?.into_array(rows)?;
        for arg in &call.args {
            let is_null = arrow::compute::is_null(&arg.to_array(rows)?)?;
            values = arrow::compute::nullif(&values, &is_null)?;
        }
        Ok(ColumnarValue::Array(values))
    };
    Scalar::new(&name, 1..=usize::MAX, |types| types[0].clone(), body).shared()
}

/// Floats with one zero and one NaN, which then sorts above every number.
pub(crate) fn canonical_float() -> Arc<ScalarUDF> {
    let body = |args: &[ArrayRef]| {
        Ok(match args[0].as_primitive_opt::<Float32Type>() {
            Some(floats) => Arc::new(
                floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }),
            ) as ArrayRef,
            None => Arc::new(
                (args[0].as_primitive::<Float64Type>())
                    .unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }),
            ),
        })
    };
    Scalar::of_arrays("canonical", 1..=1, |types| types[0].clone(), body).shared()
}

/// BETWEEN for a value that must be computed only once. All three arguments have one type.
pub(crate) fn between() -> Arc<ScalarUDF> {
    use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
    let body = |args: &[ArrayRef]| {
        let (above, below) = (gt_eq(&args[0], &args[1])?, lt_eq(&args[0], &args[2])?);
        Ok(Arc::new(arrow::compute::and_kleene(&above, &below)?) as ArrayRef)
    };
    Scalar::of_arrays("between", 3..=3, |_| DataType::Boolean, body).shared()
}
