//! Read times: from expressions, and to and from TiDB's timestamps (TSOs).

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DateTimeField, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
};
use upfuse_storage::ColumnType;

use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid};
use crate::plan::Planner;

/// A TSO is milliseconds since 1970, followed by a counter of this many bits.
const COUNTER_BITS: u32 = 18;
/// A smaller number, which would lie before 1982, is more likely another kind of time.
const LEAST_TSO: u64 = 100_000_000_000_000_000;
const BOUNDED: &str = "tidb_bounded_staleness";

/// The times that a read accepts, in microseconds since 1970.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span {
    pub earliest_us: i64,
    pub latest_us: i64,
}

impl Span {
    pub(super) fn at(time_us: i64) -> Self {
        Self {
            earliest_us: time_us,
            latest_us: time_us,
        }
    }

    /// With no end, so that a read that has to wait may use all that arrives meanwhile.
    pub(super) fn since(earliest_us: i64) -> Self {
        Self {
            earliest_us,
            latest_us: i64::MAX,
        }
    }

    pub(super) fn of_all(context: &Context, times: &[Expr]) -> Result<Self> {
        let mut spans = times.iter().map(|time| {
            let span = Self::of(context, time).map_err(|failure| failure.at("AS OF TIMESTAMP"));
            span.map(|span| (time, span))
        });
        let missing = || Err(invalid("AS OF TIMESTAMP needs a time"));
        let (first, span) = spans.next().unwrap_or_else(missing)?;
        for other in spans {
            let (other, other_span) = other?;
            if other_span != span {
                return Err(invalid(format!(
                    "a statement reads all its tables at one point, and cannot have different AS \
                     OF times: {first} and {other}"
                )));
            }
        }
        Ok(span)
    }

    fn of(context: &Context, time: &Expr) -> Result<Self> {
        if let Expr::Nested(inner) = time {
            return Self::of(context, inner);
        }
        let Some(arguments) = arguments_of(time, &[BOUNDED]) else {
            return instant(context, time).map(Self::at);
        };
        let [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(earliest)),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(latest)),
        ] = arguments
        else {
            return Err(invalid("TIDB_BOUNDED_STALENESS takes two times"));
        };
        let (earliest_us, latest_us) = (instant(context, earliest)?, instant(context, latest)?);
        if earliest_us > latest_us {
            return Err(invalid(
                "the first time of TIDB_BOUNDED_STALENESS is after the second",
            ));
        }
        Ok(Self {
            earliest_us,
            latest_us,
        })
    }
}

fn arguments_of<'a>(expr: &'a Expr, names: &[&str]) -> Option<&'a [FunctionArg]> {
    let Expr::Function(call) = expr else {
        return None;
    };
    let [name] = &call.name.0[..] else {
        return None;
    };
    let name = &name.as_ident()?.value;
    if !names.iter().any(|known| name.eq_ignore_ascii_case(known)) {
        return None;
    }
    match &call.args {
        FunctionArguments::List(list) => Some(&list.args),
        FunctionArguments::None => Some(&[]),
        FunctionArguments::Subquery(_) => None,
    }
}

fn text_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) | Value::Number(text, _) => Some(text),
            _ => None,
        },
        _ => None,
    }
}

pub(super) fn is_empty(time: &Expr) -> bool {
    text_of(time) == Some("")
}

/// The usual forms skip the planner, which would add a good part to the time of a small read.
pub(super) fn instant(context: &Context, time: &Expr) -> Result<i64> {
    if let Some(time_us) = from_now(context.started_us, time) {
        return Ok(time_us);
    }
    match text_of(time) {
        Some(text) => of_text(context, text),
        None => of_value(context, &Planner::new(context).constant(time)?),
    }
}

/// `now()`, perhaps minus a whole number of seconds or minutes.
fn from_now(now_us: i64, time: &Expr) -> Option<i64> {
    let Expr::BinaryOp { left, op, right } = time else {
        return match arguments_of(time, &["now", "current_timestamp"])? {
            [] => Some(now_us),
            [digits] => matches!(digits.to_string().parse(), Ok(0..=6_u8)).then_some(now_us),
            _ => None,
        };
    };
    let (BinaryOperator::Minus, Expr::Interval(interval)) = (op, right.as_ref()) else {
        return None;
    };
    let unit_us = match (&interval.leading_field, &interval.last_field) {
        (Some(DateTimeField::Second), None) => 1_000_000,
        (Some(DateTimeField::Minute), None) => 60_000_000,
        _ => return None,
    };
    let count: u32 = text_of(&interval.value)?.parse().ok()?;
    from_now(now_us, left)?
        .checked_sub(i64::from(count) * unit_us)
        .filter(|time_us| *time_us > 0)
}

/// A datetime in the session's zone, or a TSO.
pub(super) fn of_text(context: &Context, text: &str) -> Result<i64> {
    of_value(context, &ScalarValue::Utf8View(Some(text.to_owned())))
}

fn of_value(context: &Context, value: &ScalarValue) -> Result<i64> {
    let data_type = value.data_type();
    let refusal = || invalid(format!("expected a datetime or a TSO, not {value}"));
    if data_type.is_numeric() || data_type.is_string() {
        let text = value.to_string();
        match text.parse::<u64>() {
            Ok(tso) if tso >= LEAST_TSO => return Ok((tso >> COUNTER_BITS) as i64 * 1000),
            _ if text.is_empty() || text.parse::<f64>().is_ok() => return Err(refusal()),
            _ => {}
        }
    }
    if value.is_null() || !(data_type.is_string() || data_type.is_temporal()) {
        return Err(refusal());
    }
    let (values, zone) = (value.to_array()?, &context.settings.zone);
    let times = Converter::of(context).to_type(&values, "TIMESTAMP", &ColumnType::Timestamp);
    let times = times.map_err(|failure| match zone {
        Some(_) => failure,
        None => refusal(),
    })?;
    Ok(times.as_primitive::<TimestampMicrosecondType>().value(0))
}

/// The TSO of the millisecond that holds a time.
pub(super) fn to_tso(time_us: i64) -> i64 {
    (time_us / 1000).saturating_mul(1 << COUNTER_BITS)
}

pub(crate) fn now_us() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

/// A time as messages show it.
pub(super) fn shown(time_us: i64) -> String {
    match chrono::DateTime::from_timestamp_micros(time_us) {
        Some(time) => time.to_string(),
        None => format!("{time_us} microseconds after 1970"),
    }
}
