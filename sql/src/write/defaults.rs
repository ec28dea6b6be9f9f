//! Column defaults.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array, new_null_array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Schema, TimeUnit, TimestampMicrosecondType};
use upfuse_storage::{ColumnDefinition, ColumnType, Limit};
use upfuse_syntax::{Dialect, Stored};

use crate::batches::with_zone;
use crate::context::Context;
use crate::error::Result;
use crate::plan::{Compiled, Planner};

/// What a column holds when a write leaves it out.
pub(crate) enum DefaultValue {
    Null,
    Constant(ArrayRef),
    Computed(Compiled),
    /// A time such as `now()`, truncated to a multiple of so many microseconds.
    Truncated(Compiled, i64),
    /// The day of a time.
    Day(Compiled),
}

impl DefaultValue {
    pub(crate) fn of(context: &Context, column: &ColumnDefinition) -> Result<Self> {
        Ok(match (&column.default_value, &column.default_sql) {
            (Some(value), _) => Self::Constant(value.clone()),
            (None, Some(sql)) => {
                let default = Stored::read(sql).expression()?;
                let planner = Planner::new(context).in_dialect(default.dialect);
                let expr = planner.compile(&default.expr, &Schema::empty())?;
                Self::computed(expr, default.dialect, column)
            }
            (None, None) => Self::Null,
        })
    }

    pub(crate) fn computed(expr: Compiled, dialect: Dialect, column: &ColumnDefinition) -> Self {
        match (&expr.data_type, &column.column_type, column.limit) {
            // The current time gets the column's precision.
            (DataType::Timestamp(..), _, Some(Limit::SecondDigits(digits)))
                if !expr.is_deterministic =>
            {
                Self::Truncated(expr, 10_i64.pow(6_u32.saturating_sub(digits.into())))
            }
            // In format 1, a DATE plus some hours was a DATE.
            (DataType::Timestamp(..), ColumnType::Date, _) if dialect == Dialect::Format1 => {
                Self::Day(expr)
            }
            _ => Self::Computed(expr),
        }
    }

    pub(crate) fn repeat(&self, rows: usize) -> Result<ArrayRef> {
        match self {
            Self::Null => Ok(new_null_array(&DataType::Null, rows)),
            Self::Constant(value) => Ok(take(value, &UInt32Array::from(vec![0; rows]), None)?),
            Self::Computed(expr) => expr.evaluate_times(rows),
            Self::Truncated(expr, unit_us) => {
                let instants = DataType::Timestamp(TimeUnit::Microsecond, None);
                let times = with_zone(&expr.evaluate_times(rows)?, &None);
                let times = cast(&times, &instants)?;
                let times = times.as_primitive::<TimestampMicrosecondType>();
                let truncate = |micros: i64| micros - micros.rem_euclid(*unit_us);
                Ok(Arc::new(
                    times.unary::<_, TimestampMicrosecondType>(truncate),
                ))
            }
            Self::Day(expr) => Ok(cast(&expr.evaluate_times(rows)?, &DataType::Date32)?),
        }
    }
}
