//! Implicit conversions: they widen or refuse, and never round, cut or reinterpret.
//!
//! There is one exception, on which MySQL and DuckDB agree: a number that meets a float becomes the
//! nearest float.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::{Expr, Volatility, cast, lit};

use super::{Typing, json, time};
use crate::error::{Failure, Result, invalid};
use crate::functions::{self, Conversion, MAX_DIGITS, Rounding, digits_of, type_name};

/// Why values need one type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// Text is read as what it is compared with.
    Comparison,
    /// Any of them may be the result. Text makes the others text.
    Result,
}

/// The refusal for two types that have nothing in common.
fn mismatch(left: &DataType, right: &DataType) -> Failure {
    let has_number = left.is_numeric() || right.is_numeric();
    let advice = match has_number && (left.is_temporal() || right.is_temporal()) {
        true => "write a time in quotes, as in '2024-01-31'",
        false => "write a CAST",
    };
    invalid(format!(
        "{} and {} cannot be compared or mixed; {advice}",
        type_name(left),
        type_name(right)
    ))
}

/// `now()` must stay a call, which tells a default or a cluster expression that it varies.
fn reads_session(value: &Expr) -> bool {
    let varies = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarFunction(call)
            if call.func.signature().volatility == Volatility::Stable
                && !call.name().starts_with(['@', '$'])))
    };
    value.exists(varies).unwrap_or(true)
}

fn is_time_of_day(found: &DataType) -> bool {
    matches!(found, DataType::Time32(_) | DataType::Time64(_))
}

fn is_moment(found: &DataType) -> bool {
    matches!(
        found,
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
    )
}

/// The least type that holds every value of two integer or decimal types.
fn common_number(left: &DataType, right: &DataType, purpose: Purpose) -> DataType {
    use DataType::*;
    let holds = |wide: &DataType| functions::widens(left, wide) && functions::widens(right, wide);
    if left.is_integer() && right.is_integer() {
        let integers = [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64];
        return integers
            .into_iter()
            .find(holds)
            .unwrap_or(Decimal128(20, 0));
    }
    let [(left_whole, left_scale), (right_whole, right_scale)] = [left, right].map(digits_of);
    let scale = left_scale.max(right_scale);
    match left_whole.max(right_whole) + scale {
        digits if digits > MAX_DIGITS && purpose == Purpose::Comparison => {
            Decimal256(digits.min(2 * MAX_DIGITS), scale as i8)
        }
        digits => Decimal128(digits.clamp(1, MAX_DIGITS), scale as i8),
    }
}

impl Typing<'_> {
    pub(crate) fn timestamp(&self) -> DataType {
        DataType::Timestamp(TimeUnit::Microsecond, self.zone.clone())
    }

    /// The type to which values of both types are converted.
    pub(super) fn common_type(
        &self,
        left: &DataType,
        right: &DataType,
        purpose: Purpose,
    ) -> Result<DataType> {
        let common = |left, right| self.common_type(left, right, purpose);
        match (left, right) {
            _ if left == right => Ok(left.clone()),
            (DataType::Null, other) | (other, DataType::Null) => Ok(other.clone()),
            (DataType::List(left), DataType::List(right)) => Ok(DataType::new_list(
                common(left.data_type(), right.data_type())?,
                true,
            )),
            (DataType::Struct(lefts), DataType::Struct(rights)) if lefts.len() == rights.len() => {
                let has_same_names = lefts.iter().all(|own| rights.find(own.name()).is_some());
                let field = |(own, other): (&Arc<Field>, &Arc<Field>)| {
                    let named = rights.find(own.name()).filter(|_| has_same_names);
                    let other = named.map_or(other, |(_, field)| field);
                    let both = self.common_type(own.data_type(), other.data_type(), purpose)?;
                    Ok(Field::new(own.name(), both, true))
                };
                let fields = lefts.iter().zip(rights).map(field);
                Ok(DataType::Struct(fields.collect::<Result<_>>()?))
            }
            _ => (self.absorbs(left, right, purpose))
                .or_else(|| self.absorbs(right, left, purpose))
                .ok_or_else(|| mismatch(left, right)),
        }
    }

    /// The common type of two plain types, tried in either order.
    fn absorbs(&self, left: &DataType, right: &DataType, purpose: Purpose) -> Option<DataType> {
        use DataType::*;
        let is_number = |found: &DataType| found.is_numeric() || *found == Boolean;
        Some(match (left, right) {
            (Map(..), Map(..)) => comparison_coercion(left, right)?,
            _ if left.is_nested() || right.is_nested() => return None,
            (_, Boolean) if left.is_numeric() => self.common_type(left, &Int8, purpose).ok()?,
            (Float32, Int8 | Int16 | UInt8 | UInt16) if !self.is_mysql() => Float32,
            _ if left.is_floating() && right.is_numeric() => Float64,
            _ if right.is_floating() && left.is_numeric() => Float64,
            _ if left.is_numeric() && right.is_numeric() => common_number(left, right, purpose),
            _ if left.is_binary() && (right.is_binary() || right.is_string()) => BinaryView,
            _ if is_moment(left) && is_moment(right) => self.timestamp(),
            _ if is_time_of_day(left) && is_time_of_day(right) => Time64(TimeUnit::Microsecond),
            (Interval(_) | Duration(_), Interval(_) | Duration(_)) => {
                Interval(arrow::datatypes::IntervalUnit::MonthDayNano)
            }
            _ if !right.is_string() => return None,
            _ if left.is_string() || purpose == Purpose::Result => Utf8View,
            (Boolean, _) if !self.is_mysql() => Boolean,
            _ if left.is_floating() => Float64,
            _ if is_number(left) => Decimal256(2 * MAX_DIGITS, MAX_DIGITS as i8),
            _ if is_moment(left) => self.timestamp(),
            _ => left.clone(),
        })
    }

    /// The value as `to`, exactly or with an error.
    pub(crate) fn convert(&self, value: Expr, to: &DataType) -> Result<Expr> {
        let from = self.type_of(&value)?;
        time::require_no_zone(self, &from, to)?;
        if from == *to {
            return Ok(value);
        }
        let is_literal = matches!(value, Expr::Literal(..));
        let is_number = |found: &DataType| found.is_numeric() || *found == DataType::Boolean;
        let converted = match (&from, to) {
            _ if functions::widens(&from, to) => cast(value, to.clone()),
            _ if from.is_temporal() && is_number(to) || is_number(&from) && to.is_temporal() => {
                return Err(mismatch(&from, to));
            }
            _ if from.is_temporal() || to.is_temporal() => time::convert(self, value, to)?,
            _ => {
                let conversion = Conversion {
                    rounding: Rounding::Exact,
                    is_try: false,
                    is_mysql: self.is_mysql(),
                };
                conversion.of(value, &from, to)?
            }
        };
        let folded = is_literal.then(|| self.constant(&converted)).flatten();
        Ok(folded.map_or(converted, lit))
    }

    /// The value of a constant that is the same in every statement.
    pub(super) fn fixed(&self, value: &Expr) -> Option<ScalarValue> {
        (!reads_session(value)).then(|| self.constant(value))?
    }

    /// The literal as `to`, if that has the same value.
    fn exactly(&self, value: &ScalarValue, to: &DataType) -> Option<ScalarValue> {
        let from = value.data_type();
        if from == *to {
            return Some(value.clone());
        }
        let there = self.constant(&self.convert(lit(value.clone()), to).ok()?)?;
        // A fraction that meets a FLOAT is the nearest one, as it was when it was stored.
        let is_spelled = from.is_string() || from.is_decimal() && *to == DataType::Float32;
        if (to.is_floating() || to.is_temporal()) && !is_spelled && !value.is_null() {
            let back = self.constant(&self.convert(lit(there.clone()), &from).ok()?)?;
            return (back == *value).then_some(there);
        }
        Some(there)
    }

    /// Reads a string literal as the kind of value that it meets, with all its digits.
    fn read_literal(&self, text: &str, meets: &DataType) -> Option<ScalarValue> {
        let as_type = |to: &DataType| self.exactly(&text.into(), to);
        match meets {
            DataType::Boolean if !self.is_mysql() => as_type(meets),
            _ if meets.is_numeric() || *meets == DataType::Boolean => functions::number_in(text),
            DataType::Date32 => {
                let moment = as_type(&self.timestamp())?;
                self.exactly(&moment, meets).or(Some(moment))
            }
            _ if meets.is_temporal() => as_type(meets),
            _ => None,
        }
    }

    /// Whether a literal may take the type of the other values, which then need no conversion.
    fn may_adopt(&self, literal: &DataType, others: &DataType, purpose: Purpose) -> bool {
        match (literal, others) {
            (DataType::Null, _) => true,
            // `f = 0.1` finds the FLOAT that was written as 0.1. MySQL compares doubles.
            (_, DataType::Float32) if literal.is_decimal() => !self.is_mysql(),
            (_, DataType::Float32 | DataType::UInt64) if literal.is_integer() => true,
            _ if purpose == Purpose::Result => false,
            (_, DataType::Date32) => is_moment(literal),
            _ if literal.is_floating() => others.is_integer() && others.primitive_width() < Some(8),
            _ => {
                let is_exact = others.is_numeric() && !others.is_floating();
                literal.is_numeric() && (is_exact || *others == DataType::Boolean)
            }
        }
    }

    /// Brings values to one type, and returns it.
    pub(super) fn unify_for(&self, values: &mut [Expr], purpose: Purpose) -> Result<DataType> {
        let types = self.types_of(values)?;
        if types.windows(2).all(|pair| pair[0] == pair[1]) {
            return Ok(types.into_iter().next().unwrap_or(DataType::Null));
        }
        let fold = |types: &mut dyn Iterator<Item = &DataType>| {
            let mut common = DataType::Null;
            for found in types {
                common = self.common_type(&common, found, purpose)?;
            }
            Ok::<_, Failure>(common)
        };
        let mut literals: Vec<Option<ScalarValue>> = (values.iter())
            .map(|value| match purpose {
                // With the constant in the column's type, a scan can prune by it.
                Purpose::Comparison => self.fixed(value),
                _ => value.as_literal().cloned(),
            })
            .collect();
        let typed = || types.iter().zip(&literals);
        let others =
            fold(&mut typed().filter_map(|(found, literal)| literal.is_none().then_some(found)))?;
        let meets = fold(&mut typed().filter_map(|(found, literal)| {
            (literal.is_none() || !found.is_string()).then_some(found)
        }))?;
        let stays_text = purpose == Purpose::Result && self.is_mysql() && !meets.is_temporal();
        for literal in literals.iter_mut().flatten().filter(|_| !stays_text) {
            let text = literal.try_as_str().flatten();
            if let Some(read) = text.and_then(|text| self.read_literal(text, &meets)) {
                *literal = read;
            }
        }
        let mut common = others.clone();
        for (value, literal) in values.iter_mut().zip(literals) {
            let Some(mut literal) = literal else { continue };
            if self.may_adopt(&literal.data_type(), &others, purpose) {
                literal = self.exactly(&literal, &others).unwrap_or(literal);
            }
            common = self.common_type(&common, &literal.data_type(), purpose)?;
            *value = lit(literal);
        }
        for value in values {
            *value = self.convert(std::mem::take(value), &common)?;
        }
        Ok(common)
    }

    /// Brings the possible results of one expression to one type, and returns it.
    pub(crate) fn unify(&self, values: &mut [Expr]) -> Result<DataType> {
        self.unify_for(values, Purpose::Result)
    }

    pub(crate) fn text(&self, value: Expr) -> Result<Expr> {
        self.convert(json::unmarked(self, value), &DataType::Utf8View)
    }

    /// The value as a BIGINT. A fraction is an error.
    pub(crate) fn integer(&self, value: Expr) -> Result<Expr> {
        self.convert(self.number(value)?, &DataType::Int64)
    }

    pub(crate) fn double(&self, value: Expr) -> Result<Expr> {
        self.convert(self.number(value)?, &DataType::Float64)
    }

    /// The value as some type of number. True is 1, and text must spell a number.
    pub(crate) fn number(&self, value: Expr) -> Result<Expr> {
        let value = json::number(self, value);
        let found = self.type_of(&value)?;
        let text = value.as_literal().and_then(|value| value.try_as_str()?);
        match (&found, text.and_then(functions::number_in)) {
            _ if found.is_numeric() => Ok(value),
            (DataType::Null | DataType::Boolean, _) => self.convert(value, &DataType::Int64),
            // MySQL computes with text as a double.
            (_, Some(number)) if !self.is_mysql() || number.data_type().is_integer() => {
                Ok(lit(number))
            }
            _ if found.is_string() => self.convert(value, &DataType::Float64),
            _ => Err(invalid(format!(
                "expected a number, not {}",
                type_name(&found)
            ))),
        }
    }

    /// The value as true or false. Any number but 0 is true.
    pub(crate) fn condition(&self, value: Expr) -> Result<Expr> {
        // Asking for the type of a long chain at each of its links would be slow.
        if matches!(&value, Expr::BinaryExpr(binary) if binary.op.is_logic_operator()) {
            return Ok(value);
        }
        let value = json::number(self, value);
        match self.type_of(&value)? {
            DataType::Boolean | DataType::Null => self.convert(value, &DataType::Boolean),
            found if found.is_string() && !self.is_mysql() => self.cast(value, &DataType::Boolean),
            found if found.is_numeric() || found.is_string() => {
                self.cast(self.number(value)?, &DataType::Boolean)
            }
            found => Err(invalid(format!(
                "a value of type {} is not a condition; compare it with something",
                type_name(&found)
            ))),
        }
    }

    /// The value in a form in which equal values sort together: with one zero and one NaN.
    pub(crate) fn comparable(&self, value: Expr) -> Result<Expr> {
        let mut values = [value];
        json::operands(self, &mut values)?;
        time::operands(self, &mut values)?;
        let [value] = values;
        Ok(match self.type_of(&value)?.is_floating() {
            true => functions::canonical_float().call(vec![value]),
            false => value,
        })
    }
}
