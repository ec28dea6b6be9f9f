//! An excluded value is never stored or printed, whatever a migration does with it.

use std::io::Read;
use std::path::Path;

use memchr::memmem::{find, find_iter};

use super::harness::Replica;
use super::servers::Server;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;

const ZSTD_FRAME: [u8; 4] = [0x28, 0xB5, 0x2F, 0xFD];
const SECRET: &str = "hushhush";
const USERS: &str = "
    CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), ssn VARCHAR(20));
    CREATE TABLE staff (id INT PRIMARY KEY, desk INT, ssn VARCHAR(20));
    INSERT INTO users VALUES (1, 'annabel', 'hushhush-1');
    INSERT INTO staff VALUES (1, 7, 'public')";

/// A frame may refer to an earlier one, which is searched on its own. Zeros stand in for that.
fn unpacked(frame: &[u8]) -> Vec<u8> {
    let (mut bytes, earlier) = (Vec::new(), vec![0; 1 << 16]);
    let decoder = zstd::Decoder::with_ref_prefix(frame, &earlier).unwrap();
    _ = decoder.single_frame().read_to_end(&mut bytes);
    bytes
}

fn holds(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(files) => files.flatten().any(|file| holds(&file.path(), text)),
        Err(_) => {
            let bytes = std::fs::read(path).unwrap_or_default();
            let has_text = |bytes: &[u8]| find(bytes, text.as_bytes()).is_some();
            has_text(&bytes)
                || find_iter(&bytes, &ZSTD_FRAME).any(|at| has_text(&unpacked(&bytes[at..])))
        }
    }
}

/// The folder also holds all that each command has printed.
#[track_caller]
fn assert_no_secret(replica: &Replica, after: &str) {
    let location = replica.location();
    let folder = Path::new(&location).parent().unwrap();
    assert!(
        holds(Path::new(&location), "annabel"),
        "the search is blind"
    );
    assert!(!holds(folder, SECRET), "it is stored after {after}");
}

/// Runs each step beside a mirror, and then again with the mirror stopped meanwhile. After each,
/// the table that it names holds the users without their `ssn`.
fn migrate(new_server: impl Fn() -> Box<dyn Server>, steps: &[(&str, &str)]) {
    for is_running in [true, false] {
        let server = new_server();
        server.run(USERS);
        let replica = Replica::of(&*server);
        replica.mirror(&["--exclude", "users.ssn"]).succeeds(&[]);
        let mut mirror = is_running.then(|| replica.start(&[]));
        for (number, (step, table)) in steps.iter().enumerate() {
            step.split(';').for_each(|sql| drop(server.run(sql)));
            server.run(&format!("UPDATE {table} SET id = {}", number + 2));
            let (query, row) = (format!("FROM {table}"), format!("{},annabel", number + 2));
            match &mut mirror {
                Some(mirror) => replica.wait_for(mirror, &query, &[&row]),
                None => drop(replica.catch_up()),
            }
            assert_eq!(replica.rows(&query), [row], "{step}");
            assert_no_secret(&replica, step);
        }
        drop(mirror);
        replica.catch_up();
        replica.verify(&[]).succeeds(&[]);
        assert_eq!(replica.rows("SELECT ssn FROM staff"), ["public"]);
        assert_no_secret(&replica, "all");
    }
}

fn migrations_on_mysql(brand: Brand) {
    let steps = [
        (
            "CREATE TABLE _users_gho LIKE users; INSERT INTO _users_gho SELECT * FROM users",
            "_users_gho",
        ),
        (
            "RENAME TABLE users TO _users_del, _users_gho TO users;
             CREATE TABLE _staff_gho LIKE staff; INSERT INTO _staff_gho SELECT * FROM staff;
             RENAME TABLE staff TO _staff_del, _staff_gho TO staff",
            "users",
        ),
        ("CREATE TABLE saved AS SELECT * FROM users", "saved"),
        (
            "CREATE TABLE _users_new (id INT PRIMARY KEY, name VARCHAR(20), ssn VARCHAR(20));
             ALTER TABLE _users_new CHANGE ssn tax VARCHAR(30);
             INSERT INTO _users_new SELECT * FROM users;
             RENAME TABLE users TO _users_old, _users_new TO users; DROP TABLE _users_old",
            "users",
        ),
        ("ALTER TABLE users RENAME COLUMN tax TO code", "users"),
        (
            "RENAME TABLE users TO people; ALTER TABLE people CHANGE code nr VARCHAR(30);
             ALTER TABLE people MODIFY id INT UNSIGNED",
            "people",
        ),
    ];
    migrate(|| Box::new(MySql::shared(brand)), &steps);
}

#[test]
#[ignore = "needs MySQL"]
fn an_excluded_column_survives_migrations_on_mysql() {
    migrations_on_mysql(Brand::MySql);
}

#[test]
#[ignore = "needs MariaDB"]
fn an_excluded_column_survives_migrations_on_mariadb() {
    migrations_on_mysql(Brand::MariaDb);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_excluded_column_survives_migrations_on_postgres() {
    let steps = [
        (
            "CREATE TABLE users_new (LIKE users INCLUDING ALL);
             INSERT INTO users_new SELECT * FROM users",
            "users_new",
        ),
        (
            "ALTER TABLE users RENAME TO users_old; ALTER TABLE users_new RENAME TO users",
            "users",
        ),
        (
            "CREATE TABLE saved AS SELECT * FROM users; ALTER TABLE saved ADD PRIMARY KEY (id)",
            "saved",
        ),
        (
            "CREATE TABLE users_2 AS SELECT id, name, ssn AS tax FROM users;
             ALTER TABLE users_2 ADD PRIMARY KEY (id); DROP TABLE users;
             ALTER TABLE users_2 RENAME TO users",
            "users",
        ),
        ("ALTER TABLE users RENAME tax TO code", "users"),
        (
            "ALTER TABLE users RENAME TO people; ALTER TABLE people RENAME code TO nr;
             ALTER TABLE people ALTER id TYPE bigint",
            "people",
        ),
    ];
    migrate(|| Box::new(Postgres::shared()), &steps);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_detached_partition_keeps_the_exclusions_of_its_table() {
    let server = Postgres::shared();
    server.run(
        "CREATE TABLE users (id int PRIMARY KEY, name text, ssn text) PARTITION BY RANGE (id);
         CREATE TABLE early PARTITION OF users FOR VALUES FROM (0) TO (10);
         CREATE TABLE late PARTITION OF users DEFAULT;
         INSERT INTO users VALUES (1, 'annabel', 'hushhush-1'), (11, 'bob', 'hushhush-2')",
    );
    let replica = Replica::of(&server);
    replica.mirror(&["--exclude", "users.ssn"]).succeeds(&[]);
    server.run("ALTER TABLE users DETACH PARTITION early; ALTER TABLE early RENAME ssn TO nr");
    replica.catch_up();
    assert_eq!(replica.rows("FROM early"), ["1,annabel"]);
    assert_eq!(replica.rows("FROM users"), ["11,bob"]);
    assert_no_secret(&replica, "detaching");
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn an_excluded_table_stays_out_until_its_new_name_is_included() {
    let servers: [&dyn Server; 2] = [&MySql::shared(Brand::MySql), &Postgres::shared()];
    for server in servers {
        server.run(
            "CREATE TABLE tokens (id INT PRIMARY KEY, token VARCHAR(20));
             CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20));
             INSERT INTO tokens VALUES (1, 'hushhush'); INSERT INTO users VALUES (1, 'annabel')",
        );
        let replica = Replica::of(server);
        replica.mirror(&["--exclude", "tokens"]).succeeds(&[]);
        server.run(
            "CREATE TABLE _tokens_new (id INT PRIMARY KEY, token VARCHAR(20), uses INT);
             INSERT INTO _tokens_new SELECT id, token, 0 FROM tokens;
             ALTER TABLE tokens RENAME TO vault",
        );
        replica
            .mirror(&[])
            .succeeds(&["table vault is left out", "--include vault"]);
        assert_eq!(replica.rows("SHOW TABLES"), ["users"]);
        replica.verify(&[]).succeeds(&[]);
        assert_no_secret(&replica, "renaming");
        replica.mirror(&["--include", "vault"]).succeeds(&[]);
        assert_eq!(replica.rows("FROM vault"), ["1,hushhush"]);
    }
}

#[test]
#[ignore = "needs MySQL"]
fn a_column_that_is_excluded_later_leaves_the_history_and_can_be_erased() {
    let (first, server) = (MySql::shared(Brand::MySql), MySql::shared(Brand::MySql));
    server.run(USERS);
    let url = format!("{},{}?into=a,b", first.url(), server.database());
    let replica = Replica::new(&url, "b");
    replica.catch_up();
    replica.mirror(&["--exclude", "users.ssn"]).succeeds(&[]);
    assert_eq!(
        replica.rows("SELECT count(*) FROM fuse_snapshot('users')"),
        ["1"]
    );
    assert!(holds(Path::new(&replica.location()), SECRET));
    replica.start(&["--detach"]).wait().succeeds(&[]);
    replica
        .sql("VACUUM TABLE users RETAIN 0 HOURS")
        .succeeds(&[]);
    assert_no_secret(&replica, "erasure");
}
