//! Made-up orders. Each is a function of the seed and its id, so a change file needs no memory of
//! the load.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Int32Array, Int64Array, RecordBatch, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{Field, Schema, SchemaRef};
use fastrand::Rng;
use upfuse_storage::ColumnType;

use upfuse::{Error, ErrorKind, Result};

const BATCH_ROWS: u64 = 64 * 1024;
/// 2024-01-01, and the length of that year.
const OPENING_S: u64 = 1_704_067_200;
const YEAR_S: u64 = 366 * 86_400;
const MONEY: ColumnType = ColumnType::Decimal {
    precision: 10,
    scale: 2,
};
const CITIES: [&str; 12] = [
    "London", "Berlin", "Paris", "Madrid", "Warsaw", "Milan", "Vienna", "Zürich", "Lisbon",
    "Dublin", "Kraków", "Malmö",
];

/// Which file to make.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Load,
    /// The open orders a step further, and as many new ones.
    Latest,
    Refunds,
    Fraud,
}

pub(super) struct Shop {
    pub seed: u64,
    /// How many orders the load has.
    pub orders: u64,
}

struct Order {
    id: i64,
    placed_us: i64,
    customer: i64,
    city: &'static str,
    items: i32,
    cents: i128,
    status: &'static str,
}

pub(super) fn schema() -> SchemaRef {
    let columns = [
        ("order_id", ColumnType::Int64),
        ("placed_at", ColumnType::Timestamp),
        ("customer_id", ColumnType::Int64),
        ("city", ColumnType::String),
        ("items", ColumnType::Int32),
        ("total", MONEY),
        ("status", ColumnType::String),
    ];
    Arc::new(Schema::new(
        columns
            .map(|(name, column_type)| Field::new(name, column_type.to_arrow(), false))
            .to_vec(),
    ))
}

impl Shop {
    pub fn batches(&self, change: Change) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_> {
        let (mut random, open) = (Rng::with_seed(self.seed), self.open_orders());
        let mut ids: Vec<u64> = match change {
            Change::Load => {
                let starts = (1..=self.orders).step_by(BATCH_ROWS as usize);
                return Box::new(starts.map(move |start| {
                    self.batch(start..=self.orders.min(start + BATCH_ROWS - 1), change)
                }));
            }
            Change::Latest => (self.orders - open + 1..=self.orders + open).collect(),
            // One from each stretch of the settled orders, so that no id repeats.
            Change::Refunds => {
                let stretch = (self.orders - open) / 100;
                (0..100)
                    .map(|index| index * stretch + random.u64(1..=stretch))
                    .collect()
            }
            Change::Fraud => (self.orders / 3..).step_by(7).take(40).collect(),
        };
        random.shuffle(&mut ids);
        Box::new(std::iter::once(self.batch(ids.into_iter(), change)))
    }

    /// The newest orders of the load, which are not delivered yet.
    fn open_orders(&self) -> u64 {
        (self.orders / 60).min(50_000)
    }

    fn order(&self, id: u64, change: Change) -> Order {
        let mut random =
            Rng::with_seed(self.seed.rotate_left(32) ^ id.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        // The smaller of two draws favours big cities, regular customers and small baskets.
        let mut skewed = |limit: u64| random.u64(..limit).min(random.u64(..limit));
        let (customer, city, items) = (
            skewed(self.orders / 8) + 1,
            skewed(CITIES.len() as u64),
            skewed(6) + 1,
        );
        let cents = items * (499 + 100 * skewed(80));
        let is_early = random.bool();
        let status = match change {
            Change::Refunds => "refunded",
            Change::Fraud => "fraud",
            _ if id > self.orders => "placed",
            _ if id <= self.orders - self.open_orders() => {
                if random.u8(..40) == 0 {
                    "cancelled"
                } else {
                    "delivered"
                }
            }
            Change::Load => {
                if is_early {
                    "paid"
                } else {
                    "shipped"
                }
            }
            Change::Latest => {
                if is_early {
                    "shipped"
                } else {
                    "delivered"
                }
            }
        };
        Order {
            id: id as i64,
            placed_us: (OPENING_S + id * YEAR_S / self.orders) as i64 * 1_000_000,
            customer: customer as i64,
            city: CITIES[city as usize],
            items: items as i32,
            cents: cents.into(),
            status,
        }
    }

    fn batch(&self, ids: impl Iterator<Item = u64>, change: Change) -> Result<RecordBatch> {
        let orders: Vec<Order> = ids.map(|id| self.order(id, change)).collect();
        let each = || orders.iter();
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_iter_values(each().map(|order| order.id))),
            Arc::new(TimestampMicrosecondArray::from_iter_values(
                each().map(|order| order.placed_us),
            )),
            Arc::new(Int64Array::from_iter_values(
                each().map(|order| order.customer),
            )),
            Arc::new(StringViewArray::from_iter_values(
                each().map(|order| order.city),
            )),
            Arc::new(Int32Array::from_iter_values(
                each().map(|order| order.items),
            )),
            Arc::new(
                Decimal128Array::from_iter_values(each().map(|order| order.cents))
                    .with_data_type(MONEY.to_arrow()),
            ),
            Arc::new(StringViewArray::from_iter_values(
                each().map(|order| order.status),
            )),
        ];
        RecordBatch::try_new(schema(), columns)
            .map_err(|error| Error::new(ErrorKind::Internal, error.to_string()))
    }
}
