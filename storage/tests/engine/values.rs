//! Ascending values of every key type, edges included, for tests to pick from by number.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, take};
use upfuse_storage::ColumnType;

pub const KEY_TYPES: [ColumnType; 18] = [
    ColumnType::Boolean,
    ColumnType::Int8,
    ColumnType::Int16,
    ColumnType::Int32,
    ColumnType::Int64,
    ColumnType::UInt8,
    ColumnType::UInt16,
    ColumnType::UInt32,
    ColumnType::UInt64,
    ColumnType::Float32,
    ColumnType::Float64,
    ColumnType::Decimal {
        precision: 12,
        scale: 2,
    },
    ColumnType::Decimal {
        precision: 38,
        scale: 4,
    },
    ColumnType::String,
    ColumnType::Binary,
    ColumnType::Date,
    ColumnType::Timestamp,
    ColumnType::Time,
];

pub struct Values {
    array: ArrayRef,
    /// Equal for values that are equal as keys, and otherwise in their order.
    ranks: Vec<u32>,
}

impl Values {
    /// About `count` values; fewer if the type has no more.
    pub fn new(column_type: &ColumnType, count: usize, random: &mut fastrand::Rng) -> Self {
        let shape = random.u8(0..3);
        let mut between = |low: i128, high: i128| {
            let start = random.i128(low..=(high - count as i128).max(low));
            let mut next = |index: usize| match shape {
                0 => (start + index as i128).min(high),
                1 => (start + index as i128 * 3 / 2).min(high),
                _ => random.i128(low..=high),
            };
            let mut values: Vec<_> = (0..count)
                .map(&mut next)
                .chain([low, high].into_iter().filter(|_| shape == 2))
                .collect();
            values.sort_unstable();
            values.dedup();
            values
        };
        let decimals = |values: Vec<i128>, precision, scale| -> ArrayRef {
            Arc::new(
                Decimal128Array::from(values)
                    .with_precision_and_scale(precision, scale)
                    .unwrap(),
            )
        };
        let mut integers = |low: i128, high: i128, through: ColumnType| {
            let exact = cast(&decimals(between(low, high), 38, 0), &through.to_arrow()).unwrap();
            cast(&exact, &column_type.to_arrow()).unwrap()
        };
        let day = 86_400_000_000;
        let array = match column_type {
            ColumnType::Boolean => Arc::new(BooleanArray::from(vec![false, true])),
            ColumnType::Int8 => integers(-128, 127, ColumnType::Int64),
            ColumnType::Int16 => integers(-32_768, 32_767, ColumnType::Int64),
            ColumnType::Int32 => integers(i32::MIN.into(), i32::MAX.into(), ColumnType::Int64),
            ColumnType::Int64 => integers(i64::MIN.into(), i64::MAX.into(), ColumnType::Int64),
            ColumnType::UInt8 => integers(0, 255, ColumnType::Int64),
            ColumnType::UInt16 => integers(0, 65_535, ColumnType::Int64),
            ColumnType::UInt32 => integers(0, u32::MAX.into(), ColumnType::Int64),
            ColumnType::UInt64 => integers(0, u64::MAX.into(), ColumnType::UInt64),
            ColumnType::Date => integers(-719_162, 2_932_896, ColumnType::Int32),
            ColumnType::Timestamp => {
                integers(-719_162 * day, 2_932_897 * day - 1, ColumnType::Int64)
            }
            ColumnType::Time => integers(0, day - 1, ColumnType::Int64),
            ColumnType::Decimal { precision, scale } => {
                let largest = 10i128.pow((*precision).into()) - 1;
                decimals(between(-largest, largest), *precision, *scale as i8)
            }
            ColumnType::Float32 | ColumnType::Float64 => return Self::floats(column_type, count),
            _ => {
                let prefix =
                    ["", "é-", &"long shared prefix ".repeat(4)][random.usize(0..3)].to_string();
                let mut texts: Vec<_> = (0..count)
                    .map(|_| format!("{prefix}{:x}", random.u64(..) >> random.u32(0..64)))
                    .collect();
                texts.extend(["".into(), "\0".into(), "\u{10ffff}".repeat(20)]);
                texts.sort_unstable();
                texts.dedup();
                cast(&StringViewArray::from(texts), &column_type.to_arrow()).unwrap()
            }
        };
        let ranks = (0..array.len() as u32).collect();
        Self { array, ranks }
    }

    fn floats(column_type: &ColumnType, count: usize) -> Self {
        let mut values = vec![f64::NEG_INFINITY, -1.5, -0.0, 0.0];
        values.extend((1..count.saturating_sub(6)).map(|step| step as f64 / 4.0));
        values.extend([f64::INFINITY, f64::NAN, -f64::NAN]);
        let mut ranks: Vec<_> = (0..values.len() as u32).collect();
        ranks[3] = ranks[2];
        ranks[values.len() - 1] = ranks[values.len() - 2];
        let array = cast(&Float64Array::from(values), &column_type.to_arrow()).unwrap();
        Self { array, ranks }
    }

    pub fn len(&self) -> u32 {
        self.ranks.len() as u32
    }

    pub fn rank(&self, number: u32) -> u32 {
        self.ranks[number as usize]
    }

    pub fn pick(&self, numbers: impl Iterator<Item = Option<u32>>) -> ArrayRef {
        take(&self.array, &UInt32Array::from_iter(numbers), None).unwrap()
    }
}
