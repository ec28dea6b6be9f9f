//! Materialized views: that they equal their queries, what that costs, and their upkeep.
//! `sqllogictests/views/` has their SQL.

mod cost;
#[cfg(feature = "mirror")]
mod mirror;
mod proof;
mod shop;
mod upkeep;

use crate::support::Client;

/// One of the counters of this client's process, by its name after `fuse_`.
fn counter(client: &mut Client, name: &str) -> u64 {
    let sql = format!("SELECT sum(value::BIGINT) FROM system.metrics WHERE metric = 'fuse_{name}'");
    client.run(&sql)[0].parse().unwrap_or(0)
}

/// How much each counter rises during `work`.
fn counted<const N: usize>(
    client: &mut Client,
    names: [&str; N],
    work: impl FnOnce(&mut Client),
) -> [u64; N] {
    let before = names.map(|name| counter(client, name));
    work(client);
    std::array::from_fn(|at| counter(client, names[at]) - before[at])
}

fn sorted(client: &mut Client, sql: &str) -> Vec<String> {
    let mut rows = client.run(sql);
    rows.sort_unstable();
    rows
}

#[track_caller]
fn assert_equals_query(client: &mut Client, view: &str, query: &str) {
    let found = sorted(client, &format!("SELECT * FROM {view}"));
    assert_eq!(found, sorted(client, query), "{view}");
}
