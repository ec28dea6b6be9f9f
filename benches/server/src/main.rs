//! `upfuse serve` under many connections. `benches/serve` builds and runs it, and
//! `benches/README.md` describes the method.

mod client;
mod server;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Parser;
use futures::future::try_join_all;
use mysql_async::prelude::Queryable;

use self::client::{Client, Operation};
use self::server::Server;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TARGET_GAIN: f64 = 5.0;
/// Memory is level if the last quarter of the run has at most this multiple of the second's.
const LEVEL_MEMORY: f64 = 1.25;
const MEMORY_SAMPLES: u32 = 60;
/// Of 20 operations.
const MIX: [(Operation, usize); 4] = [
    (Operation::UpsertOne, 9),
    (Operation::UpsertBatch, 1),
    (Operation::ReadOne, 9),
    (Operation::ReadRange, 1),
];

#[derive(Parser)]
#[command(args_override_self = true)]
struct Arguments {
    /// The binary to measure
    #[arg(long)]
    upfuse: PathBuf,
    /// Where to keep the database during the run
    #[arg(long, default_value = "target/bench")]
    work: PathBuf,
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u64).range(1..=250))]
    connections: u64,
    /// The length of the mixed run; each run of single-row upserts takes a sixth of it
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// Rows in the table at the start
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    rows: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// One thread leaves the other cores to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    measure(&Arguments::parse()).await
}

async fn measure(arguments: &Arguments) -> Result<()> {
    let (connections, rows) = (arguments.connections, arguments.rows);
    std::fs::create_dir_all(&arguments.work)?;
    let folder = tempfile::tempdir_in(&arguments.work)?;
    let server = Server::start(&arguments.upfuse, folder.path())?;
    let load = format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, cents BIGINT, note STRING);
        INSERT INTO t SELECT number, number, left(md5(number::STRING), 16) FROM numbers({rows})"
    );
    server.connect().await?.query_drop(load).await?;
    let mut clients = Vec::new();
    for first in 0..connections {
        let connection = server.connect().await?;
        clients.push(Client::new(
            connection,
            first,
            connections,
            rows,
            arguments.seed,
        ));
    }

    let (length, single) = (
        Duration::from_secs(arguments.seconds),
        [Operation::UpsertOne],
    );
    println!("Single-row upserts into {rows} rows, 1 connection");
    let alone = run(&mut clients[..1], &single, length / 6).await?;
    println!("Single-row upserts, {connections} connections");
    let gain = run(&mut clients, &single, length / 6).await? / alone;
    let met = verdict(gain >= TARGET_GAIN);
    println!("  {gain:.1} times the rows per second; at least {TARGET_GAIN}: {met}");

    println!("Upserts and reads for {length:?}, {connections} connections");
    let mix = MIX
        .map(|(operation, share)| vec![operation; share])
        .concat();
    let (_, memory) = tokio::try_join!(run(&mut clients, &mix, length), sample(&server, length))?;
    let quarters = memory.chunks(memory.len() / 4);
    let means: Vec<f64> = quarters
        .map(|part| part.iter().sum::<f64>() / part.len() as f64)
        .collect();
    let peak = memory.iter().copied().fold(0.0, f64::max);
    let met = verdict(means[3] <= LEVEL_MEMORY * means[1]);
    println!("  resident MB by quarter {means:.0?}, peak {peak:.0}; level: {met}");

    drop(server);
    let server = Server::start(&arguments.upfuse, folder.path())?;
    let everything = "SELECT id, cents FROM t ORDER BY id";
    let stored: Vec<(u64, u64)> = server.connect().await?.exec(everything, ()).await?;
    let mut acknowledged: Vec<_> = clients.iter().flat_map(Client::rows).collect();
    acknowledged.sort_unstable();
    if stored != acknowledged {
        return Err("the table differs from the acknowledged upserts".into());
    }
    println!(
        "No error. After a kill and a restart, all {} rows are as acknowledged.",
        stored.len()
    );
    Ok(())
}

/// Prints the times of each operation, and returns the operations per second.
async fn run(clients: &mut [Client], mix: &[Operation], length: Duration) -> Result<f64> {
    let started = Instant::now();
    let runs = clients
        .iter_mut()
        .map(|client| client.run(mix, started + length));
    let all = try_join_all(runs).await?.concat();
    let seconds = started.elapsed().as_secs_f64();
    let mut by_operation: BTreeMap<Operation, Vec<Duration>> = BTreeMap::new();
    for &(operation, time) in &all {
        by_operation.entry(operation).or_default().push(time);
    }
    for (operation, mut times) in by_operation {
        times.sort_unstable();
        let percentile = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
        println!(
            "  {:<12}{:>8.0} per second   p50 {:>7.2} ms   p99 {:>7.2} ms",
            format!("{operation:?}"),
            times.len() as f64 / seconds,
            percentile(50),
            percentile(99),
        );
    }
    Ok(all.len() as f64 / seconds)
}

async fn sample(server: &Server, length: Duration) -> Result<Vec<f64>> {
    let (mut ticks, mut megabytes) = (tokio::time::interval(length / MEMORY_SAMPLES), Vec::new());
    for _ in 0..MEMORY_SAMPLES {
        ticks.tick().await;
        megabytes.push(server.resident_megabytes()?);
    }
    Ok(megabytes)
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}
