//! Evaluates the times that a statement asks to read at.

use std::cell::Cell;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DateTimeField, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use upfuse_storage::ColumnType;
use upfuse_storage::transaction::Transaction;
use upfuse_storage::util::MICROS_PER_SECOND;

use crate::context::{Context, OpenFiles};
use crate::convert::Converter;
use crate::error::{Result, invalid};
use crate::plan::Planner;
use crate::reads::{Caller, Reads, Span, from_tso, literal_text};

const BOUNDED: &str = "tidb_bounded_staleness";

/// The one span that all `times` stand for. `now_us` is on the clock of the read.
pub(crate) fn evaluate_times(
    caller: &Caller,
    head: &Transaction,
    now_us: i64,
    times: &[Expr],
) -> Result<Span> {
    let context = Context {
        database: caller.database,
        transaction: head.clone(),
        settings: caller.settings,
        interrupt: caller.interrupt,
        admission: caller.admission,
        files: &OpenFiles::default(),
        given: &[],
        reads: &Reads::fresh(),
        sources: &Default::default(),
        insert_id: &Cell::default(),
        stored: None,
        tracks_reads: false,
        commits_next: false,
        started_us: now_us,
    };
    common_span(&context, times)
}

fn common_span(context: &Context, times: &[Expr]) -> Result<Span> {
    let mut spans = times.iter().map(|time| {
        let span = span_of(context, time).map_err(|failure| failure.at("AS OF TIMESTAMP"));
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

fn span_of(context: &Context, time: &Expr) -> Result<Span> {
    if let Expr::Nested(inner) = time {
        return span_of(context, inner);
    }
    let Some(arguments) = arguments_of(time, &[BOUNDED]) else {
        return instant(context, time).map(Span::at);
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
    Ok(Span {
        earliest_us,
        latest_us,
    })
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

/// The usual forms skip the planner, which would add a good part to the time of a small read.
pub(super) fn instant(context: &Context, time: &Expr) -> Result<i64> {
    if let Some(time_us) = from_now(context.started_us, time) {
        return Ok(time_us);
    }
    match literal_text(time) {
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
        (Some(DateTimeField::Second), None) => MICROS_PER_SECOND,
        (Some(DateTimeField::Minute), None) => 60 * MICROS_PER_SECOND,
        _ => return None,
    };
    let count: u32 = literal_text(&interval.value)?.parse().ok()?;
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
            Ok(tso) if let Some(time_us) = from_tso(tso) => return Ok(time_us),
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
