//! A cancelled statement does little more work, wherever it is. Work is counted in allocations.

use std::time::Duration;

use futures::executor::block_on;
use upfuse::ErrorKind;

use super::allocations::{alone, await_rest, calls};
use super::{chain, client_with_two_threads};
use crate::support::{Client, temporary_database};

/// Cancels after about `work` allocations, and counts those that follow. `None` if it ended first.
fn work_after_cancel(client: &mut Client, sql: &str, work: usize) -> Option<usize> {
    let (canceller, start) = (client.0.canceller(), calls());
    std::thread::scope(|scope| {
        let running = scope.spawn(|| block_on(client.0.query(sql)).map(drop));
        while calls() < start + work && !running.is_finished() {
            std::thread::sleep(Duration::from_millis(1));
        }
        canceller.cancel();
        let cancelled_at = calls();
        let error = running.join().unwrap().err()?;
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{sql:.200}: {error}");
        // The caller does not wait for the query's tasks, but they must end too.
        Some(await_rest(cancelled_at + 10 * work) - cancelled_at)
    })
}

#[test]
fn endless_work_stops() {
    const WORK: usize = 30_000;
    alone(|| {
        let (database, _folder) = temporary_database();
        let mut client = client_with_two_threads(&database);
        for sql in [
            "SELECT median(number) OVER (ORDER BY number) FROM numbers(1000000)",
            "SELECT mode(number) OVER (ORDER BY number ROWS BETWEEN 500 PRECEDING AND 9 FOLLOWING) FROM numbers(8000)",
            "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT count(*) FROM r",
            "SELECT count(*) FROM numbers(1000000) a, numbers(1000000) b WHERE a.number < -b.number",
            "SELECT count(*) FROM numbers(100000) a JOIN numbers(100000) b ON a.number % 2 = b.number % 2 AND a.number < -b.number",
            "SELECT max(-value) FROM generate_series(1, 1000000000000)",
            "SELECT max(a.number - b.number) FROM numbers(1000000) a, numbers(1000000) b",
        ] {
            let work = work_after_cancel(&mut client, sql, WORK).expect(sql);
            println!("{work} after {sql}");
            assert!(work < WORK / 2);
        }
    });
}

#[test]
fn planning_stops_in_each_of_its_steps() {
    const STEPS: usize = 8;
    alone(|| {
        let (database, _folder) = temporary_database();
        let mut client = Client::of(&database);
        let select = |n| {
            let terms = chain(8, " AND ", |m| format!("abs(number + {m}) <> {n}"));
            format!("SELECT number FROM numbers(1) WHERE {terms}")
        };
        let sql = chain(30, " UNION ALL ", select);
        let start = calls();
        client.run(&sql);
        let whole = calls() - start;
        let after =
            (1..STEPS).map(|step| work_after_cancel(&mut client, &sql, whole * step / STEPS));
        let after: Vec<_> = after.flatten().collect();
        println!("{after:?} of {whole}");
        assert!(after.len() > STEPS / 2 && after.iter().all(|work| *work < whole / 6));
    });
}
