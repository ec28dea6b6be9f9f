//! Arithmetic that reports overflow and rounds quotients. DataFusion's wraps around and cuts.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Datum, Decimal128Array, Float64Array,
    Scalar as Single, new_empty_array,
};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, i256};
use arrow::error::ArrowError;
use datafusion::logical_expr::{ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF};
use upfuse_storage::error::Detail;

use super::narrow;
use super::numbers::{MAX_DIGITS, digits_of, type_name};
use super::scalar::{Scalar, strict_cast};
use crate::error::{Failure, Result, invalid, overflowed};

/// Calls nest this deep. Further steps join the last call, because DataFusion takes cubic time to
/// plan nested calls. Nesting lets it find `a + b` in `a + b + 1` for GROUP BY.
const NESTED_STEPS: usize = 8;

/// One operation on two numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// On two integers of one type, or on any mix of decimals and integers.
    Exact(Operator),
    /// On two floats of one type, by IEEE 754.
    Float(Operator),
    /// On two doubles. It fails where finite operands have no finite result.
    Finite(Operator),
    /// The quotient of two integers, as a double.
    Ratio,
    /// The quotient of integers or decimals, rounded half away from zero.
    Quotient,
    /// The same, cut after more digits than a query shows.
    LongQuotient,
    CutQuotient,
    /// The product of decimals, cut to the result's scale.
    CutProduct,
}

impl Step {
    /// `left` and `right` under this step, which gives values of type `result`.
    pub(crate) fn of(self, left: Expr, right: Expr, result: DataType) -> Expr {
        let (mut steps, mut args) = match left {
            Expr::ScalarFunction(call) if nesting(&call.func, &call.args) >= NESTED_STEPS => {
                (steps_of(&call.func).to_vec(), call.args)
            }
            first => (Vec::new(), vec![first]),
        };
        steps.push((self, result.clone()));
        args.push(right);
        let names = steps.iter().map(|(step, result)| step.name(result));
        let (name, own) = (names.collect::<Vec<_>>().join("_"), steps.clone());
        let body = move |call: &ScalarFunctionArgs| {
            let mut total = call.args[0].clone();
            for ((step, result), operand) in own.iter().zip(&call.args[1..]) {
                total =
                    ColumnarValue::Array(step.apply(&total, operand, result, call.number_rows)?);
            }
            Ok(total)
        };
        let function = Scalar::new(&name, 2..=usize::MAX, move |_| result.clone(), body);
        function.strict().with_details(steps).shared().call(args)
    }

    pub(crate) fn divides(self) -> bool {
        use Operator::{Divide, IntegerDivide, Modulo};
        match self {
            Self::Exact(op) | Self::Finite(op) => matches!(op, Divide | IntegerDivide | Modulo),
            Self::Float(_) | Self::CutProduct => false,
            Self::Ratio | Self::Quotient | Self::LongQuotient | Self::CutQuotient => true,
        }
    }

    fn name(self, result: &DataType) -> String {
        let verb = |op| match op {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            Operator::Multiply => "multiply",
            Operator::Modulo => "remainder",
            _ => "divide",
        };
        match self {
            Self::Exact(op) | Self::Float(op) => verb(op).to_owned(),
            Self::Finite(op) => format!("finite_{}", verb(op)),
            Self::Ratio => "ratio".to_owned(),
            Self::Quotient => format!("quotient{}", digits_of(result).1),
            Self::LongQuotient => format!("long_quotient{}", digits_of(result).1),
            Self::CutProduct => "cut_product".to_owned(),
            Self::CutQuotient => format!("cut_quotient{}", digits_of(result).1),
        }
    }

    fn apply(
        self,
        left: &ColumnarValue,
        right: &ColumnarValue,
        result: &DataType,
        rows: usize,
    ) -> Result<ArrayRef> {
        if let Self::Exact(op) = self
            && let Some(values) = narrow::apply(op, left, right, result)
        {
            return Ok(values);
        }
        let whole = |value: &ColumnarValue| as_decimal(&value.to_array(rows)?);
        let outcome = match self {
            Self::Exact(op) | Self::Float(op) | Self::Finite(op) => {
                // Arrow gives one row for two constants.
                let (left_rows, is_decimal) = (
                    matches!(right, ColumnarValue::Scalar(_)).then_some(rows),
                    result.is_decimal(),
                );
                let left = datum(left, left_rows, is_decimal)?;
                kernel(op)(left.as_ref(), datum(right, None, is_decimal)?.as_ref())
            }
            Self::Ratio => ratio(&whole(left)?, &whole(right)?),
            Self::CutProduct => cut_product(&whole(left)?, &whole(right)?, result),
            _ => quotient(
                &whole(left)?,
                &whole(right)?,
                result,
                self == Self::Quotient,
            ),
        };
        let values = outcome.map_err(|error| match error {
            ArrowError::DivideByZero => division_by_zero(),
            _ => overflow(result),
        })?;
        match (self, result) {
            (Self::Finite(op), _) => require_finite(values, [left, right], op),
            (_, DataType::Float64) => Ok(with_one_nan::<Float64Type>(values, f64::NAN)),
            (_, DataType::Float32) => Ok(with_one_nan::<Float32Type>(values, f32::NAN)),
            (_, DataType::Decimal128(MAX_DIGITS, _)) => {
                let decimals = values.as_primitive::<Decimal128Type>();
                match decimals.validate_decimal_precision(MAX_DIGITS) {
                    Ok(()) => Ok(values),
                    Err(_) => Err(overflow(result)),
                }
            }
            _ => Ok(values),
        }
    }
}

/// The steps of a call that [`Step::of`] made; none for any other function.
pub(crate) fn steps_of(function: &ScalarUDF) -> &[(Step, DataType)] {
    Scalar::details::<Vec<(Step, DataType)>>(function).map_or(&[], Vec::as_slice)
}

fn nesting(function: &ScalarUDF, args: &[Expr]) -> usize {
    match (steps_of(function), args) {
        ([], _) => 0,
        (_, [Expr::ScalarFunction(inner), ..]) => 1 + nesting(&inner.func, &inner.args),
        _ => 1,
    }
}

/// The type of `+`, `-`, `*` or `%` on decimals and integers.
pub(crate) fn decimal_result(left: &DataType, op: Operator, right: &DataType) -> Result<DataType> {
    let empty = |found| as_decimal(&new_empty_array(found));
    match kernel(op)(&empty(left)?, &empty(right)?) {
        Ok(values) => Ok(values.data_type().clone()),
        Err(_) => Err(overflowed(format!(
            "{} {op} {} overflows {MAX_DIGITS} digits after the point; cast one to fewer, or to DOUBLE",
            type_name(left),
            type_name(right)
        ))),
    }
}

fn kernel(op: Operator) -> fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> {
    match op {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Modulo => numeric::rem,
        _ => numeric::div,
    }
}

fn as_decimal(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        found if found.is_integer() => {
            strict_cast(values, &DataType::Decimal128(digits_of(found).0, 0))
        }
        _ => Ok(values.clone()),
    }
}

fn datum(value: &ColumnarValue, rows: Option<usize>, is_decimal: bool) -> Result<Box<dyn Datum>> {
    let mut values = value.to_array(rows.unwrap_or(1))?;
    if is_decimal {
        values = as_decimal(&values)?;
    }
    Ok(match (value, rows) {
        (ColumnarValue::Scalar(_), None) => Box::new(Single::new(values)),
        _ => Box::new(values),
    })
}

pub(super) fn division_by_zero() -> Failure {
    invalid("division by zero; for NULL instead, divide by nullif(x, 0)")
        .with_detail(Detail::DivisionByZero)
}

fn overflow(result: &DataType) -> Failure {
    let wider = match result {
        found if found.is_integer() => "; cast an operand to DECIMAL(38, 0)",
        found if found.is_decimal() => "; cast an operand to DOUBLE",
        _ => "",
    };
    overflowed(format!("the result overflows {}{wider}", type_name(result)))
}

/// The processor's NaN has its sign set, and would sort below every number.
fn with_one_nan<T: ArrowPrimitiveType>(values: ArrayRef, nan: T::Native) -> ArrayRef {
    let floats = values.as_primitive::<T>();
    let is_nan = |value: T::Native| value.partial_cmp(&value).is_none();
    match (floats.values().iter()).fold(false, |found, &value| found | is_nan(value)) {
        true => Arc::new(floats.unary::<_, T>(|value| if is_nan(value) { nan } else { value })),
        false => values,
    }
}

fn require_finite(
    values: ArrayRef,
    operands: [&ColumnarValue; 2],
    op: Operator,
) -> Result<ArrayRef> {
    let results = values.as_primitive::<Float64Type>();
    if (results.values().iter()).fold(true, |all, value| all & value.is_finite()) {
        return Ok(values);
    }
    let (left, right) = (
        operands[0].to_array(values.len())?,
        operands[1].to_array(values.len())?,
    );
    let [left, right] = [&left, &right].map(|side| side.as_primitive::<Float64Type>().values());
    let is_new = |&row: &usize| {
        results.is_valid(row)
            && !results.value(row).is_finite()
            && left[row].is_finite()
            && right[row].is_finite()
    };
    match (0..values.len()).find(is_new) {
        Some(row) if right[row] == 0.0 && matches!(op, Operator::Divide | Operator::Modulo) => {
            Err(division_by_zero())
        }
        Some(_) => Err(overflow(&DataType::Float64)),
        None => Ok(with_one_nan::<Float64Type>(values, f64::NAN)),
    }
}

fn ratio(left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    const EXACT: u128 = 1 << f64::MANTISSA_DIGITS;
    let divide = |left: i128, right: i128| match right {
        0 => Err(ArrowError::DivideByZero),
        _ if left.unsigned_abs().max(right.unsigned_abs()) <= EXACT => {
            Ok(left as i64 as f64 / right as i64 as f64)
        }
        // Neither operand is rounded on its own: the quotient is found with bits to spare.
        _ => {
            let shift = left.unsigned_abs().leading_zeros().saturating_sub(2);
            let (whole, rest) = ((left << shift) / right, (left << shift) % right);
            let sticky = (whole.abs() | i128::from(rest != 0)) * whole.signum();
            Ok(sticky as f64 / 2_f64.powi(shift as i32))
        }
    };
    let (left, right) = (
        left.as_primitive::<Decimal128Type>(),
        right.as_primitive::<Decimal128Type>(),
    );
    let ratios: Float64Array = try_binary(left, right, divide)?;
    Ok(Arc::new(ratios))
}

fn cut_product(
    left: &ArrayRef,
    right: &ArrayRef,
    result: &DataType,
) -> Result<ArrayRef, ArrowError> {
    let scale = |found| u32::from(digits_of(found).1);
    let excess = scale(left.data_type()) + scale(right.data_type()) - scale(result);
    let down = i256::from(10).wrapping_pow(excess);
    let multiply = |left: i128, right: i128| {
        let product = i256::from_i128(left).wrapping_mul(i256::from_i128(right));
        let cut = product.wrapping_div(down).to_i128();
        cut.ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
    };
    let [left, right] = [left, right].map(|side| side.as_primitive::<Decimal128Type>());
    let products: Decimal128Array = try_binary(left, right, multiply)?;
    Ok(Arc::new(products.with_data_type(result.clone())))
}

fn quotient(
    left: &ArrayRef,
    right: &ArrayRef,
    result: &DataType,
    rounds: bool,
) -> Result<ArrayRef, ArrowError> {
    let scale = |found| i32::from(digits_of(found).1);
    let shift = scale(result) + scale(right.data_type()) - scale(left.data_type());
    let too_large = || ArrowError::ArithmeticOverflow(String::new());
    let power = |digits: i32| i256::from(10).checked_pow(digits.max(0) as u32);
    let (up, down) = power(shift).zip(power(-shift)).ok_or_else(too_large)?;
    let narrow_up = up.to_i128().filter(|_| shift >= 0);
    let divide = |left: i128, right: i128| {
        if right == 0 {
            return Err(ArrowError::DivideByZero);
        }
        let away = if (left < 0) == (right < 0) { 1 } else { -1 };
        if let Some(left) = narrow_up.and_then(|up| left.checked_mul(up)) {
            let whole = left / right;
            let rest = (left - whole * right).unsigned_abs();
            let is_nearer = rounds && rest >= right.unsigned_abs() - rest;
            return Ok(whole + away * i128::from(is_nearer));
        }
        let left = i256::from_i128(left)
            .checked_mul(up)
            .ok_or_else(too_large)?;
        let right = i256::from_i128(right).wrapping_mul(down);
        let rest = left.wrapping_rem(right).wrapping_abs();
        let is_nearer = rounds && rest >= right.wrapping_abs().wrapping_sub(rest);
        let whole = left.wrapping_div(right).to_i128();
        (whole.and_then(|whole| whole.checked_add(away * i128::from(is_nearer))))
            .ok_or_else(too_large)
    };
    let (left, right) = (
        left.as_primitive::<Decimal128Type>(),
        right.as_primitive::<Decimal128Type>(),
    );
    let quotients: Decimal128Array = try_binary(left, right, divide)?;
    Ok(Arc::new(quotients.with_data_type(result.clone())))
}
