//! `upfuse demo`: a shop's orders, loaded and then upserted as `upfuse replace` would.

mod orders;

use std::path::Path;

use clap::Args;
use upfuse_formats::output::{OutputOptions, write_file};
use upfuse_sql::frontend::ReplaceFiles;

use self::orders::{Change, Shop};
use super::console::say;
use super::replace;
use super::report::{counted, size};
use super::runner::Runner;
use upfuse::{Error, ErrorKind, Result};

const TABLE: &str = "demo_orders";
const KEY: &str = "order_id";
const QUERY: &str = "SELECT status, count(*) AS orders, round(avg(total), 2) AS average FROM \
    demo_orders GROUP BY status ORDER BY orders DESC";

const VIEW: &str = "demo_revenue";
const VIEW_STEP: [&str; 3] = [
    "CREATE MATERIALIZED VIEW demo_revenue AS SELECT city, count(*) AS orders, sum(total) AS \
     revenue, max(total) AS largest FROM demo_orders WHERE status = 'delivered' GROUP BY city",
    "UPDATE demo_orders SET status = 'refunded' WHERE order_id BETWEEN 501 AND 600",
    "SELECT * FROM demo_revenue ORDER BY revenue DESC LIMIT 3",
];

#[derive(Args)]
pub(super) struct DemoArguments {
    /// Where to keep the table demo_orders and its view, replacing earlier ones [default: a temporary folder]
    #[arg(value_name = "DB")]
    pub database: Option<String>,
    /// How many orders to start with
    #[arg(long, default_value_t = 3_000_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1000..=1_000_000_000))]
    pub rows: u32,
    /// The same seed gives the same orders
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

struct Step {
    description: &'static str,
    file: &'static str,
    change: Change,
    delete_when: Option<&'static str>,
}

const STEPS: [Step; 4] = [
    Step {
        description: "Load a year of orders",
        file: "orders.parquet",
        change: Change::Load,
        delete_when: None,
    },
    Step {
        description: "The latest export: open orders have moved on, and new ones came in. Old blocks \
            are never read",
        file: "latest.csv",
        change: Change::Latest,
        delete_when: None,
    },
    Step {
        description: "Refunds from all over the year. The old rows are masked, so their blocks are not \
            rewritten",
        file: "refunds.jsonl",
        change: Change::Refunds,
        delete_when: None,
    },
    Step {
        description: "Fraudulent orders are removed by the same path",
        file: "fraud.csv.gz",
        change: Change::Fraud,
        delete_when: Some("status = 'fraud'"),
    },
];

pub(super) fn run(arguments: &DemoArguments, open: &dyn Fn(&str) -> Result<Runner>) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("upfuse-demo-").tempdir();
    let scratch = scratch.map_err(|error| {
        Error::new(
            ErrorKind::Io,
            format!("cannot make a temporary folder: {error}"),
        )
    })?;
    let location = arguments
        .database
        .clone()
        .unwrap_or_else(|| scratch.path().join("db").display().to_string());
    let mut runner = open(&location)?;
    let shop = Shop {
        seed: arguments.seed,
        orders: arguments.rows.into(),
    };
    let shown = arguments.database.as_deref().unwrap_or("DB");
    // All of it counts as running, so that Ctrl-C unwinds and the temporary folder is removed.
    runner
        .interrupts
        .clone()
        .during(|| run_steps(&mut runner, &shop, scratch.path(), shown))
        .0?;
    say(&match &arguments.database {
        Some(location) => format!("\nThe table is yours to try: upfuse sql {location}"),
        None => {
            "\nTo keep the table and try it, name a folder: upfuse demo ./shop && upfuse sql ./shop"
                .to_owned()
        }
    });
    Ok(())
}

fn run_steps(runner: &mut Runner, shop: &Shop, scratch: &Path, location: &str) -> Result<()> {
    runner.run(&format!("DROP MATERIALIZED VIEW IF EXISTS {VIEW}"))?;
    runner.run(&format!("DROP TABLE IF EXISTS {TABLE}"))?;
    for (number, step) in STEPS.iter().enumerate() {
        say(&format!(
            "{}{}. {}.",
            if number == 0 { "" } else { "\n" },
            number + 1,
            step.description
        ));
        let path = scratch.join(step.file).display().to_string();
        let mut batches = shop
            .batches(step.change)
            .map(|batch| runner.interrupts.check().and(batch));
        let rows = write_file(
            &path,
            &OutputOptions::default(),
            orders::schema(),
            &mut batches,
        )?;
        drop(batches);
        let bytes = std::fs::metadata(&path).map_or(0, |facts| facts.len());
        let flag = step
            .delete_when
            .map(|condition| format!(" --delete-when \"{condition}\""))
            .unwrap_or_default();
        say(&format!(
            "$ upfuse replace {location} {TABLE} {} --on {KEY}{flag}   # {}, {}",
            step.file,
            counted(rows, "row"),
            size(bytes)
        ));
        let request = ReplaceFiles {
            table: TABLE.to_owned(),
            files: vec![path],
            on: vec![KEY.to_owned()],
            delete_when: step.delete_when.map(str::to_owned),
            ..ReplaceFiles::default()
        };
        replace::run(runner, request)?;
    }
    say(&format!(
        "\n{}. Queries see one row per order at once.\n$ upfuse sql {location} -c \"{QUERY}\"",
        STEPS.len() + 1
    ));
    runner.timing = true;
    runner.run(QUERY)?;
    say(&format!(
        "\n{}. A materialized view always equals its query. Reading it folds in only what has changed.",
        STEPS.len() + 2
    ));
    for statement in VIEW_STEP {
        say(&format!("$ upfuse sql {location} -c \"{statement}\""));
        runner.run(statement)?;
    }
    Ok(())
}
