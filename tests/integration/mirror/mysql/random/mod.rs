//! Random DDL and DML on each server, with `verify` after every round.

mod workload;

use upfuse_storage::testing::seeds;

use self::workload::Workload;
use super::super::harness::Replica;
use super::{Brand, GTIDS, MySqlServer, on_all, recopied};

on_all!(random_statements_leave_the_mirror_exact);

const ROUNDS: usize = 8;
const STATEMENTS_PER_ROUND: usize = 50;

fn random_statements_leave_the_mirror_exact(brand: Brand) {
    // Logged statements can concern every mirror of a server.
    let server = MySqlServer::start(brand, if brand == Brand::MySql9 { &GTIDS } else { &[] });
    let (mut followed, mut copied, mut accepted, mut all) = (0, 0, 0, 0);
    for seed in seeds(1..2) {
        println!("UPFUSE_TEST_SEED={seed}");
        let name = format!("shop{seed}");
        let replica = Replica::new(&server.url(&name), &name);
        let mut workload = Workload::new(server.create_database(&name), brand, &name, seed);
        replica.catch_up();
        for _ in 0..ROUNDS {
            accepted += (0..STATEMENTS_PER_ROUND)
                .filter(|_| workload.step())
                .count();
            all += STATEMENTS_PER_ROUND;
            let again = recopied(&replica.catch_up());
            replica.verify(&[]).succeeds(&[]);
            for table in workload.tables() {
                *(if again.contains(&table) {
                    &mut copied
                } else {
                    &mut followed
                }) += 1;
            }
        }
        workload.end();
    }
    println!(
        "{accepted} of {all} statements ran; tables were followed {followed} times, and copied {copied}"
    );
    // A mirror that copied everything again would be exact too.
    assert!(
        followed > copied,
        "followed {followed} times, copied {copied}"
    );
    assert!(
        accepted * 2 > all,
        "the server took only {accepted} of {all} statements"
    );
}
