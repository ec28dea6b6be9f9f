//! What outlasts a run: the state that an earlier release stored, and a stop.

use std::process::Command;

use serde_json::Value;

use super::harness::Replica;
use super::servers::Server;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;

/// Makes the first copy as the first release did. If `UPFUSE_EARLIER_RELEASE` names such a program,
/// that does it; otherwise the stored state is cut down to the fields that it wrote.
fn copy_as_released(replica: &Replica, flags: &[&str]) {
    if let Some(program) = std::env::var_os("UPFUSE_EARLIER_RELEASE") {
        let mut command = Command::new(program);
        command.args([
            "mirror",
            &replica.location(),
            &replica.url,
            "--until-caught-up",
        ]);
        replica.spawn(command.args(flags)).wait().succeeds(&[]);
        return;
    }
    // That release withheld nothing but what the exclusions name.
    let flags = [flags, &["--include", "*.*"]].concat();
    replica.mirror(&flags).succeeds(&[]);
    let database = upfuse_storage::Database::open(&replica.location()).unwrap();
    let transaction = database.begin().unwrap();
    let cut = |value: &Value, fields: &str| {
        Value::from_iter(fields.split(' ').map(|field| (field, value[field].clone())))
    };
    let rewrite = |kind: &str, change: &dyn Fn(Value) -> Value| {
        let key = format!("{kind}/{}", replica.database);
        let stored = serde_json::from_str(&transaction.property(&key).unwrap()).unwrap();
        transaction
            .set_property(&key, Some(&change(stored).to_string()))
            .unwrap();
    };
    rewrite("mirror-state", &|state| {
        let mut old = cut(&state, "mirror_id origin attachment position");
        old["selection"] = cut(&state["selection"], "tables excluded as_text");
        old
    });
    let times = "first_change_us last_change_us safe_us clock_offset_us";
    let fields = format!("database source position batch copying {times}");
    rewrite("mirror", &|record| cut(&record, &fields));
    transaction.commit().unwrap();
}

#[test]
#[ignore = "needs MySQL, MariaDB and PostgreSQL"]
fn a_released_mirror_goes_on_without_a_copy_and_withholds_from_then_on() {
    let servers: [&dyn Server; 3] = [
        &MySql::shared(Brand::MySql),
        &MySql::shared(Brand::MariaDb),
        &Postgres::shared(),
    ];
    for server in servers {
        let create = |table: &str| {
            server.run(&format!(
                "CREATE TABLE {table} (id INT PRIMARY KEY, v INT, ssn INT);
                 INSERT INTO {table} VALUES (1, 1, 9)"
            ))
        };
        create("users");
        create("users_abroad");
        let replica = Replica::of(server);
        copy_as_released(&replica, &["--exclude", "users.ssn"]);
        server.run("UPDATE users SET v = 2; ALTER TABLE users_abroad ADD w INT");
        replica.verify(&[]).succeeds(&[]);
        for _ in 0..2 {
            let resumed = replica.catch_up();
            assert!(!resumed.err.contains("Copying"), "{}", resumed.err);
        }
        assert_eq!(replica.rows("FROM users, users_abroad"), ["1,2,1,1,9,"]);
        create("_users_gho");
        replica.catch_up();
        assert_eq!(replica.rows("FROM _users_gho"), ["1,1"]);
        replica.verify(&[]).succeeds(&[]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stop_holds_without_asking_the_source_until_a_resync() {
    let server = Postgres::private();
    server.run("CREATE TABLE t (id int PRIMARY KEY)");
    let replica = Replica::of(&server);
    replica.catch_up();
    let disk = server.save_disk();
    server.run("INSERT INTO t VALUES (1)");
    replica.catch_up();
    server.restore_disk(disk);
    server.run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)");
    replica.mirror(&[]).fails(&["--resync '*'"]);
    server.freeze();
    replica.start(&[]).wait().fails(&["stays stopped"]);
    replica.verify(&[]).fails(&["stays stopped"]);
    server.thaw();
    replica.mirror(&["--resync", "t"]).fails(&["stays stopped"]);
    let has_error = "SELECT error IS NOT NULL FROM system.mirror";
    assert_eq!(replica.rows(has_error), ["true"]);
    replica.mirror(&["--resync", "*"]).succeeds(&[]);
    replica.catch_up();
    assert_eq!(replica.rows("FROM t ORDER BY id"), ["2", "3"]);
    assert_eq!(replica.rows(has_error), ["false"]);
}
