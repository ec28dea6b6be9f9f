//! Windows over partitions of several batches, against SQLite.

use super::{Twins, chain, client_with_two_threads, database_with_memory};
use crate::support::seeded_random;

const ROWS: usize = 18_000;

/// A partition that is longer than a batch, then many short ones, and one more that spans batches.
fn twins(memory_mib: u64) -> (Twins, tempfile::TempDir) {
    let mut random = seeded_random(1);
    let rows = chain(ROWS, ", ", |id| {
        let part = match id {
            ..9000 => "NULL".to_owned(),
            9000..9400 => (id / 3).to_string(),
            _ => "9999".to_owned(),
        };
        let value = random.i32(-20..99);
        let value = if value < 0 {
            "NULL".to_owned()
        } else {
            value.to_string()
        };
        let rank = random.i32(0..40) * random.i32(0..2);
        format!("({id}, {part}, {rank}, {value})")
    });
    let (database, folder) = database_with_memory(memory_mib);
    let create = "CREATE TABLE t (id INT, p INT, k INT, v INT)";
    let insert = format!("INSERT INTO t VALUES {rows}");
    (
        Twins::new(client_with_two_threads(&database), &[create, &insert]),
        folder,
    )
}

fn compare(twins: &mut Twins, window: &str, functions: &[&str]) {
    let items = chain(functions.len(), ", ", |at| {
        functions[at].replace('$', "OVER w")
    });
    twins.compare(&format!(
        "SELECT id, {items} FROM t WINDOW w AS (PARTITION BY p {window}) ORDER BY id"
    ));
}

const AGGREGATES: [&str; 3] = [
    "sum(v) $",
    "count(v) FILTER (WHERE id % 3 = 0) $",
    "min(v + id) $",
];
const VALUES: [&str; 3] = ["first_value(v) $", "last_value(v) $", "nth_value(v, 3) $"];

#[test]
fn frames_of_rows_and_of_peers_agree() {
    let (mut twins, _folder) = twins(256);
    for window in [
        "",
        "ORDER BY k",
        "ORDER BY k DESC RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
        "ORDER BY k GROUPS CURRENT ROW",
        "ORDER BY k RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
        "ORDER BY k GROUPS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
    ] {
        compare(&mut twins, window, &AGGREGATES);
    }
    for frame in [
        "3 PRECEDING AND 2 FOLLOWING",
        "2 FOLLOWING AND UNBOUNDED FOLLOWING",
        "UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    ] {
        let window = format!("ORDER BY k, id ROWS BETWEEN {frame}");
        compare(&mut twins, &window, &[AGGREGATES, VALUES].concat());
    }
}

#[test]
fn ranks_and_neighbours_agree_when_they_spill() {
    let (mut twins, _folder) = twins(1);
    let ranks = [
        "rank() $",
        "dense_rank() $",
        "CAST(round(percent_rank() $ * 100003) AS BIGINT)",
        "CAST(round(cume_dist() $ * 100003) AS BIGINT)",
        "last_value(k) $",
    ];
    compare(&mut twins, "ORDER BY k", &ranks);
    let neighbours = [
        "row_number() $",
        "lag(v) $",
        "lead(v, 5, -1) $",
        "ntile(7) $",
    ];
    compare(&mut twins, "ORDER BY k DESC, id", &neighbours);
    // DataFusion reverses the second window, so that one sort serves both.
    let reversed = "OVER (PARTITION BY p ORDER BY id DESC ROWS UNBOUNDED PRECEDING)";
    let [first, nth] =
        ["first_value(v)", "nth_value(v, 2)"].map(|call| format!("{call} {reversed}"));
    compare(&mut twins, "ORDER BY id", &["lag(v) $", &first, &nth]);
}
