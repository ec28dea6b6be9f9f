//! Summaries of rows that can be merged, and so need no subtraction when a row leaves a frame.

use std::fmt::Debug;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use datafusion::common::ScalarValue;

/// An aggregate function that is computed from a summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Summarized {
    /// Of DOUBLE.
    Sum,
    /// Of DOUBLE.
    Average,
    /// Of one or two DOUBLEs, `y` first.
    Statistic(Statistic),
    /// Of BIGINT, signed or not, or of BOOLEAN.
    Bitwise(Bitwise),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Statistic {
    /// Of a single column, it is the variance.
    Covariance {
        of_sample: bool,
    },
    Deviation {
        of_sample: bool,
    },
    Correlation,
    Slope,
    Intercept,
    Determination,
    MeanX,
    MeanY,
    SquaresX,
    SquaresY,
    Products,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bitwise {
    And,
    Or,
    Xor,
}

/// The default value summarizes no row.
pub(super) trait Summary: Copy + Debug + Default + Send + Sync + 'static {
    /// Calls `each` with the summary of every row, NULL or not.
    fn of_rows(columns: &[ArrayRef], each: impl FnMut(Self));

    fn merge(self, later: Self) -> Self;

    fn result(self, function: Summarized, data_type: &DataType) -> ScalarValue;
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Total {
    count: f64,
    sum: f64,
}

impl Summary for Total {
    fn of_rows(columns: &[ArrayRef], each: impl FnMut(Self)) {
        let one = |sum| Self { count: 1.0, sum };
        let values = columns[0].as_primitive::<Float64Type>().iter();
        (values.map(|value| value.map(one).unwrap_or_default())).for_each(each);
    }

    fn merge(self, later: Self) -> Self {
        Self {
            count: self.count + later.count,
            sum: self.sum + later.sum,
        }
    }

    fn result(self, function: Summarized, _: &DataType) -> ScalarValue {
        let value = match function {
            Summarized::Average => self.sum / self.count,
            _ => self.sum,
        };
        (self.count > 0.0).then_some(value).into()
    }
}

/// Means, and sums of products of the distances from them. Unlike sums of squares, these keep
/// their digits when the values are large and close together.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

impl Summary for Moments {
    fn of_rows(columns: &[ArrayRef], each: impl FnMut(Self)) {
        let ys = columns[0].as_primitive::<Float64Type>();
        let xs = columns[columns.len() - 1].as_primitive::<Float64Type>();
        let spread = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        let one = |(x, y)| Self {
            count: 1.0,
            x,
            y,
            xx: spread(x),
            yy: spread(y),
            xy: spread(x) + spread(y),
        };
        let pairs = xs.iter().zip(ys).map(|(x, y)| x.zip(y));
        (pairs.map(|pair| pair.map(one).unwrap_or_default())).for_each(each);
    }

    fn merge(self, later: Self) -> Self {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let count = self.count + later.count;
        let (dx, dy) = (later.x - self.x, later.y - self.y);
        let weight = self.count * later.count / count;
        Self {
            count,
            x: self.x + dx * later.count / count,
            y: self.y + dy * later.count / count,
            xx: self.xx + later.xx + dx * dx * weight,
            yy: self.yy + later.yy + dy * dy * weight,
            xy: self.xy + later.xy + dx * dy * weight,
        }
    }

    fn result(self, function: Summarized, _: &DataType) -> ScalarValue {
        match function {
            Summarized::Statistic(statistic) if self.count > 0.0 => self.get(statistic).into(),
            _ => ScalarValue::Float64(None),
        }
    }
}

impl Moments {
    fn get(self, statistic: Statistic) -> Option<f64> {
        let covariance = |of_sample: bool| {
            let freedom = self.count - f64::from(of_sample);
            (freedom > 0.0).then(|| self.xy / freedom)
        };
        let slope = (self.xx != 0.0).then(|| self.xy / self.xx);
        let both_vary = self.xx != 0.0 && self.yy != 0.0;
        match statistic {
            Statistic::Covariance { of_sample } => covariance(of_sample),
            Statistic::Deviation { of_sample } => covariance(of_sample).map(f64::sqrt),
            Statistic::Correlation => {
                both_vary.then(|| (self.xy / self.xx.sqrt() / self.yy.sqrt()).clamp(-1.0, 1.0))
            }
            Statistic::Slope => slope,
            Statistic::Intercept => slope.map(|slope| self.y - slope * self.x),
            // A horizontal line fits constant values perfectly.
            Statistic::Determination if self.yy == 0.0 => slope.map(|_| 1.0),
            Statistic::Determination => slope.map(|slope| slope * self.xy / self.yy),
            Statistic::MeanX => Some(self.x),
            Statistic::MeanY => Some(self.y),
            Statistic::SquaresX => Some(self.xx),
            Statistic::SquaresY => Some(self.yy),
            Statistic::Products => Some(self.xy),
        }
    }
}

/// The bits that some row has set, that some row has clear, and that an odd number has set.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bits {
    set: u64,
    clear: u64,
    odd: u64,
}

impl Summary for Bits {
    fn of_rows(columns: &[ArrayRef], mut each: impl FnMut(Self)) {
        let one = |set: u64| Self {
            set,
            clear: !set,
            odd: set,
        };
        let each = |bits: Option<u64>| each(bits.map(one).unwrap_or_default());
        let column = &columns[0];
        match column.data_type() {
            DataType::Boolean => (column.as_boolean().iter())
                .map(|value| value.map(u64::from))
                .for_each(each),
            DataType::Int64 => (column.as_primitive::<Int64Type>().iter())
                .map(|value| value.map(i64::cast_unsigned))
                .for_each(each),
            _ => column.as_primitive::<UInt64Type>().iter().for_each(each),
        }
    }

    fn merge(self, later: Self) -> Self {
        Self {
            set: self.set | later.set,
            clear: self.clear | later.clear,
            odd: self.odd ^ later.odd,
        }
    }

    fn result(self, function: Summarized, data_type: &DataType) -> ScalarValue {
        let bits = (self.set | self.clear != 0).then_some(match function {
            Summarized::Bitwise(Bitwise::And) => !self.clear,
            Summarized::Bitwise(Bitwise::Or) => self.set,
            _ => self.odd,
        });
        match data_type {
            DataType::Boolean => bits.map(|bits| bits != 0).into(),
            DataType::Int64 => bits.map(u64::cast_signed).into(),
            _ => bits.into(),
        }
    }
}
