//! AT and FLASHBACK: a point in the history of one table.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, TableVersion,
};
use upfuse_storage::ColumnType;
use upfuse_storage::transaction::At;
use upfuse_storage::util::MICROS_PER_SECOND;
use upfuse_syntax::Point;

use super::Planner;
use super::constants::constant_text;
use crate::context::Context;
use crate::convert::Converter;
use crate::error::{Result, invalid, unsupported};

pub(super) fn point_of(version: TableVersion) -> Result<Point> {
    let refusal = || {
        unsupported("write AT (SNAPSHOT => id), AT (TIMESTAMP => time) or AT (OFFSET => -seconds)")
    };
    match version {
        TableVersion::ForSystemTimeAsOf(value) | TableVersion::TimestampAsOf(value) => Ok(Point {
            kind: "timestamp".to_owned(),
            value,
        }),
        TableVersion::Function(call) => named_argument(call, "AT").ok_or_else(refusal),
        _ => Err(refusal()),
    }
}

/// The argument of `function (kind => value)`, if `call` is that.
pub(super) fn named_argument(call: Expr, function: &str) -> Option<Point> {
    let Expr::Function(call) = call else {
        return None;
    };
    let FunctionArguments::List(list) = call.args else {
        return None;
    };
    match <[_; 1]>::try_from(list.args) {
        Ok(
            [
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(value),
                    ..
                },
            ],
        ) if call.name.to_string().eq_ignore_ascii_case(function) => Some(Point {
            kind: name.value,
            value,
        }),
        _ => None,
    }
}

/// Evaluates the point of AT or FLASHBACK.
pub(crate) fn history_point(context: &Context, point: &Point) -> Result<At> {
    let text = || constant_text(context, &point.value);
    let time_us = match point.kind.to_lowercase().as_str() {
        "snapshot" => return Ok(At::Snapshot(text()?)),
        "offset" => match text()?.parse::<f64>() {
            Ok(seconds) if seconds <= 0.0 => context
                .started_us
                .saturating_add((seconds * MICROS_PER_SECOND as f64) as i64),
            _ => {
                return Err(invalid(
                    "OFFSET is a number of seconds before now, such as -60",
                ));
            }
        },
        "timestamp" => {
            let value = Planner::new(context).constant(&point.value)?;
            if value.is_null() || value.data_type().is_numeric() {
                return Err(invalid(format!("TIMESTAMP needs a time, not {value}")));
            }
            let value = ScalarValue::to_array(&value)?;
            let converter = Converter::of(context);
            let time = converter.to_type(&value, "TIMESTAMP", &ColumnType::Timestamp)?;
            time.as_primitive::<TimestampMicrosecondType>().value(0)
        }
        other => {
            return Err(invalid(format!(
                "expected SNAPSHOT, TIMESTAMP or OFFSET, found {other}"
            )));
        }
    };
    if time_us > chrono::Utc::now().timestamp_micros() {
        return Err(invalid(format!("{} is in the future", point.value)));
    }
    Ok(At::Time(time_us))
}
