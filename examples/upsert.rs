//! Loads a table, upserts a few days of it, and prints what each stage did.
//!
//! Run it with `cargo run --example upsert`.

use futures::TryStreamExt;
use upfuse::arrow::util::pretty::print_batches;
use upfuse::{Database, Outcome};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut session = Database::open(&folder.path().to_string_lossy())?.session();

    let create = "CREATE TABLE orders (id BIGINT, ts DATETIME, status STRING, PRIMARY KEY (ts, id))
                  CLUSTER BY (to_yyyymmdd(ts), id) row_per_block = 2000";
    session.execute(create).await?;
    let load = "INSERT INTO orders
                SELECT number, to_timestamp(1700000000 + number * 300), 'open' FROM numbers(100000)";
    session.execute(load).await?;

    let upsert = "REPLACE INTO orders
                  SELECT id, ts, 'shipped' FROM orders
                  WHERE to_yyyymmdd(ts) IN (20240101, 20240701) AND id % 2 = 0";
    if let Outcome::Written(report) = session.execute(upsert).await? {
        println!(
            "replaced {} rows, reading the keys of {} of {} blocks",
            report.rows_replaced, report.block_number_after_pruning, report.table_blocks
        );
        for (counter, value) in report.counters() {
            println!("  {counter:<40} {value}");
        }
    }

    let totals = "SELECT status, count() AS orders FROM orders GROUP BY status ORDER BY status";
    if let Outcome::Rows(rows) = session.execute(totals).await? {
        print_batches(&rows.try_collect::<Vec<_>>().await?)?;
    }
    Ok(())
}
