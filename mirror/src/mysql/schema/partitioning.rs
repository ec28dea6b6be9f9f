//! A table's partitions, where their bounds tell which rows each one holds.

use arrow::array::ArrayRef;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use serde::{Deserialize, Serialize};
use upfuse_storage::ColumnType;

use super::{Definition, Kind, is_same_name};
use crate::source::{ColumnBuilder, Limit, Region, SourceTable};

const SECONDS_PER_DAY: i64 = 86_400;
/// `TO_DAYS('1970-01-01')`.
const DAYS_AT_EPOCH: i64 = 719_528;

/// By RANGE or LIST, of columns or of one function that rises with its column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) struct Partitioning {
    pub columns: Vec<String>,
    pub function: Option<Function>,
    pub is_range: bool,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) enum Function {
    Year,
    ToDays,
    ToSeconds,
    UnixTimestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) struct Partition {
    pub name: String,
    /// The one tuple that a range ends before, or those that a list holds.
    pub tuples: Vec<Vec<Value>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::mysql) enum Value {
    Null,
    Highest,
    /// An integer's digits, or a date.
    Written(String),
    /// An expression that we do not work out.
    Unknown,
}

impl Function {
    /// Its value for a time in UTC.
    pub fn of(self, time: NaiveDateTime) -> i64 {
        let seconds = time.and_utc().timestamp();
        match self {
            Self::Year => chrono::Datelike::year(&time).into(),
            Self::ToDays => seconds.div_euclid(SECONDS_PER_DAY) + DAYS_AT_EPOCH,
            Self::ToSeconds => seconds + DAYS_AT_EPOCH * SECONDS_PER_DAY,
            Self::UnixTimestamp => seconds,
        }
    }

    /// The first time for which it gives `value`.
    fn start_of(self, value: i64) -> Option<NaiveDateTime> {
        let seconds = match self {
            Self::Year => {
                let day = NaiveDate::from_ymd_opt(value.try_into().ok()?, 1, 1)?;
                return Some(day.and_time(NaiveTime::MIN));
            }
            Self::ToDays => (value.checked_sub(DAYS_AT_EPOCH)?).checked_mul(SECONDS_PER_DAY)?,
            Self::ToSeconds => value.checked_sub(DAYS_AT_EPOCH * SECONDS_PER_DAY)?,
            // The zero date counts as 0, and is mirrored as NULL, which is below every limit.
            Self::UnixTimestamp => Some(value).filter(|&value| value > 0)?,
        };
        Some(DateTime::from_timestamp(seconds, 0)?.naive_utc())
    }
}

/// A date in one of the two forms that the server prints.
pub(in crate::mysql) fn parse_time(text: &str) -> Option<NaiveDateTime> {
    let day = || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN));
    match text.len() {
        _ if text.find('-') != Some(4) => None,
        10 => day(),
        19 => NaiveDateTime::parse_from_str(text, "%F %T").ok(),
        _ => None,
    }
}

impl Partitioning {
    pub fn position(&self, name: &str) -> Option<usize> {
        (self.partitions.iter()).position(|it| is_same_name(&it.name, name))
    }

    /// The range before a partition, if any, and that partition.
    fn bounds(&self, name: &str) -> Option<(Option<&Partition>, &Partition)> {
        let at = self.position(name)?;
        let before = at.checked_sub(1).filter(|_| self.is_range);
        let before = before.map(|at| &self.partitions[at]);
        Some((before, &self.partitions[at]))
    }
}

impl Definition {
    /// The rows of a partition, if mirrored values tell exactly which they are.
    pub fn region_of(&self, table: &SourceTable, partition: &str) -> Option<Region> {
        let partitioning = self.partitioning.as_ref()?;
        let (before, own) = partitioning.bounds(partition)?;
        let axis = |name: &String| Axis::new(self, table, name, partitioning.function);
        let axes: Vec<_> = partitioning
            .columns
            .iter()
            .map(axis)
            .collect::<Option<_>>()?;
        let is_whole = |tuple: &&Vec<Value>| tuple.len() == axes.len();
        if !partitioning.is_range {
            let equals = |tuple| {
                let pairs = axes.iter().zip(Some(tuple).filter(is_whole)?);
                let parts = pairs.map(|(axis, value)| axis.equals(value));
                parts.collect::<Option<_>>().map(Region::All)
            };
            return own
                .tuples
                .iter()
                .map(equals)
                .collect::<Option<_>>()
                .map(Region::Any);
        }
        let below = |partition: &Partition| {
            let pairs = axes.iter().zip(partition.tuples.first().filter(is_whole)?);
            let limits = pairs.map(|(axis, value)| Some((axis.position, axis.limit(value)?)));
            Some(Region::below(&limits.collect::<Option<Vec<_>>>()?))
        };
        Some(match before {
            Some(before) => Region::All(vec![below(before)?.negated(), below(own)?]),
            None => below(own)?,
        })
    }
}

/// One mirrored column that a table is partitioned by.
struct Axis<'a> {
    position: usize,
    column_type: &'a ColumnType,
    kind: &'a Kind,
    function: Option<Function>,
}

impl<'a> Axis<'a> {
    fn new(
        definition: &'a Definition,
        table: &'a SourceTable,
        name: &str,
        function: Option<Function>,
    ) -> Option<Self> {
        let position = (table.columns.iter()).position(|it| is_same_name(&it.name, name))?;
        let (column_type, kind) = (
            &table.columns[position].column_type,
            &definition.column(name)?.kind,
        );
        let is_exact = match (kind, function) {
            (Kind::Integer { .. } | Kind::Year, None) => true,
            (Kind::Timestamp(_), Some(Function::UnixTimestamp)) => true,
            (_, Some(Function::UnixTimestamp)) => false,
            // Outside the key, a date such as 2020-00-15 is NULL here, and in any partition there.
            (Kind::Date | Kind::DateTime(_), _) => table.key.contains(&position),
            _ => false,
        };
        (is_exact && *column_type != ColumnType::String).then_some(Self {
            position,
            column_type,
            kind,
            function,
        })
    }

    fn equals(&self, value: &Value) -> Option<Region> {
        match (value, self.function) {
            (_, Some(Function::UnixTimestamp)) => None,
            (Value::Null, _) => Some(Region::IsNull(self.position)),
            (Value::Written(text), function) => {
                let below =
                    |value: &Value| Some(Region::below(&[(self.position, self.limit(value)?)]));
                if function.is_none() {
                    return match self.limit(value)? {
                        Limit::Value(array) => Some(Region::Equals(self.position, array)),
                        Limit::Lowest | Limit::Highest => Some(Region::Any(Vec::new())),
                    };
                }
                let next = Value::Written(text.parse::<i64>().ok()?.checked_add(1)?.to_string());
                Some(Region::All(vec![below(value)?.negated(), below(&next)?]))
            }
            _ => None,
        }
    }

    /// The least value of the column that is not below `value`.
    fn limit(&self, value: &Value) -> Option<Limit> {
        let text = match value {
            Value::Highest => return Some(Limit::Highest),
            Value::Written(text) => text,
            Value::Null | Value::Unknown => return None,
        };
        let time = || match self.function {
            Some(function) => function.start_of(text.parse().ok()?),
            None => parse_time(text),
        };
        let number = match *self.kind {
            Kind::Integer { bytes, is_unsigned } => {
                let (number, bits) = (text.parse::<i128>().ok()?, 8 * u32::from(bytes));
                let lowest = if is_unsigned { 0 } else { -1 << (bits - 1) };
                if number >= lowest + (1 << bits) {
                    return Some(Limit::Highest);
                }
                Some(number).filter(|&number| number >= lowest)? as i64
            }
            Kind::Year => text.parse::<u16>().ok()?.into(),
            Kind::Date => {
                let seconds = time()?.and_utc().timestamp();
                (seconds % SECONDS_PER_DAY == 0).then_some(seconds / SECONDS_PER_DAY)?
            }
            _ => time()?.and_utc().timestamp_micros(),
        };
        self.array(number).map(Limit::Value)
    }

    fn array(&self, number: i64) -> Option<ArrayRef> {
        let mut builder = ColumnBuilder::new(self.column_type).ok()?;
        builder.append_integer(number);
        builder.finish().ok()
    }
}
