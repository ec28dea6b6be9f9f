//! One connection's share of the work. It owns every n-th key, so it knows what each must hold.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Value};

use super::Result;

const BATCH_ROWS: usize = 100;
const RANGE_ROWS: u64 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    UpsertOne,
    UpsertBatch,
    ReadOne,
    ReadRange,
}

pub struct Client {
    connection: Conn,
    random: fastrand::Rng,
    /// The keys `first`, `first + step`, and so on.
    first: u64,
    step: u64,
    /// The acknowledged `cents` of each of those keys.
    cents: Vec<u64>,
    loaded_rows: u64,
}

impl Client {
    /// A loaded row has its id as its `cents`.
    pub fn new(connection: Conn, first: u64, step: u64, loaded_rows: u64, seed: u64) -> Self {
        Self {
            connection,
            random: fastrand::Rng::with_seed(seed << 16 | first),
            first,
            step,
            cents: (first..loaded_rows).step_by(step as usize).collect(),
            loaded_rows,
        }
    }

    /// Runs operations drawn from `mix`, each as soon as the last was answered.
    pub async fn run(
        &mut self,
        mix: &[Operation],
        until: Instant,
    ) -> Result<Vec<(Operation, Duration)>> {
        let mut times = Vec::new();
        while Instant::now() < until {
            let (operation, started) = (mix[self.random.usize(..mix.len())], Instant::now());
            match operation {
                Operation::UpsertOne => self.upsert(1).await?,
                Operation::UpsertBatch => self.upsert(BATCH_ROWS).await?,
                Operation::ReadOne => self.read_one().await?,
                Operation::ReadRange => self.read_range().await?,
            }
            times.push((operation, started.elapsed()));
        }
        Ok(times)
    }

    fn id(&self, position: usize) -> u64 {
        self.first + position as u64 * self.step
    }

    /// Half of the rows are new, and half replace one from anywhere in the table.
    async fn upsert(&mut self, count: usize) -> Result<()> {
        let (stored, mut rows) = (self.cents.len(), BTreeMap::new());
        while rows.len() < count {
            let position = match self.random.bool() {
                true => self.random.usize(..stored),
                false => stored + rows.range(stored..).count(),
            };
            rows.insert(position, self.random.u64(..1_000_000));
        }
        let values = rows.iter().flat_map(|(&position, &cents)| {
            let note = format!("{:016x}", cents.wrapping_mul(0x9e37_79b9_7f4a_7c15));
            [self.id(position).into(), cents.into(), note.into()]
        });
        let values: Vec<Value> = values.collect();
        let sql = format!(
            "REPLACE INTO t VALUES {}",
            vec!["(?, ?, ?)"; count].join(", ")
        );
        self.connection.exec_drop(sql, values).await?;
        let expected = count + rows.range(..stored).count();
        let affected = self.connection.affected_rows();
        if affected != expected as u64 {
            return Err(format!("an upsert affected {affected} rows, not {expected}").into());
        }
        for (position, cents) in rows {
            self.cents.resize(self.cents.len().max(position + 1), 0);
            self.cents[position] = cents;
        }
        Ok(())
    }

    /// Every other read is of the newest key, which an upsert has just acknowledged.
    async fn read_one(&mut self) -> Result<()> {
        let position = match self.random.bool() {
            true => self.random.usize(..self.cents.len()),
            false => self.cents.len() - 1,
        };
        let (id, sql) = (self.id(position), "SELECT cents FROM t WHERE id = ?");
        let found: Vec<u64> = self.connection.exec(sql, (id,)).await?;
        match found == [self.cents[position]] {
            true => Ok(()),
            false => Err(format!("key {id} has {found:?}, not {}", self.cents[position]).into()),
        }
    }

    async fn read_range(&mut self) -> Result<()> {
        let low = self.random.u64(..=self.loaded_rows - RANGE_ROWS);
        let sql = "SELECT count(*), max(cents) FROM t WHERE id >= ? AND id < ?";
        let found: Option<(u64, u64)> = self
            .connection
            .exec_first(sql, (low, low + RANGE_ROWS))
            .await?;
        match found {
            Some((RANGE_ROWS, _)) => Ok(()),
            _ => Err(format!("the {RANGE_ROWS} keys from {low} gave {found:?}").into()),
        }
    }

    /// Every row that must be there, as id and `cents`.
    pub fn rows(&self) -> impl Iterator<Item = (u64, u64)> {
        let positions = self.cents.iter().enumerate();
        positions.map(|(position, &cents)| (self.id(position), cents))
    }
}
