//! Read times, and TiDB's timestamps (TSOs) for them.

use datafusion::sql::sqlparser::ast::{Expr, Value};

/// A TSO is milliseconds since 1970, followed by a counter of this many bits.
const COUNTER_BITS: u32 = 18;
/// A smaller number, which would lie before 1982, is more likely another kind of time.
const LEAST_TSO: u64 = 100_000_000_000_000_000;

/// The times that a read accepts, in microseconds since 1970.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Span {
    pub earliest_us: i64,
    pub latest_us: i64,
}

impl Span {
    pub(crate) fn at(time_us: i64) -> Self {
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
}

/// The time of a TSO. `None` if the number is too small to be one.
pub(crate) fn from_tso(tso: u64) -> Option<i64> {
    (tso >= LEAST_TSO).then(|| (tso >> COUNTER_BITS) as i64 * 1000)
}

/// The TSO of the millisecond that holds a time.
pub(super) fn to_tso(time_us: i64) -> i64 {
    (time_us / 1000).saturating_mul(1 << COUNTER_BITS)
}

/// A time as messages show it.
pub(super) fn shown(time_us: i64) -> String {
    match chrono::DateTime::from_timestamp_micros(time_us) {
        Some(time) => time.to_string(),
        None => format!("{time_us} microseconds after 1970"),
    }
}

/// The text of a string or number literal.
pub(crate) fn literal_text(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) | Value::Number(text, _) => Some(text),
            _ => None,
        },
        _ => None,
    }
}
