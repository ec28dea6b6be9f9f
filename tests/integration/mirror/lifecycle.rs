//! A mirror's lifecycle: starting, choosing tables, stopping, being replaced, and detaching.

use super::harness::Replica;
use super::servers::mysql::Brand;
use super::servers::mysql_database::MySql;
use super::servers::postgres::Postgres;
use super::servers::{Server, wait_until};

const SHOP: &str = "
    CREATE TABLE orders (id INT PRIMARY KEY, cents INT, note VARCHAR(20));
    CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(20), secret VARCHAR(20));
    CREATE TABLE unused (id INT PRIMARY KEY);
    INSERT INTO orders VALUES (1, 100, 'a'), (2, 200, NULL), (3, 300, 'c');
    INSERT INTO people VALUES (1, 'ann', 'hush')";

fn shops() -> [Box<dyn Server>; 2] {
    let servers: [Box<dyn Server>; 2] = [
        Box::new(MySql::shared(Brand::MySql)),
        Box::new(Postgres::shared()),
    ];
    servers.iter().for_each(|server| drop(server.run(SHOP)));
    servers
}

fn shop() -> MySql {
    let server = MySql::shared(Brand::MySql);
    server.run(SHOP);
    server
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_mirror_copies_follows_stops_on_sigterm_and_goes_on_later() {
    for server in shops() {
        let replica = Replica::of(&*server);
        let mut mirror = replica.start(&["--chunks-per-table", "8"]);
        let orders = "SELECT * FROM orders ORDER BY id";
        replica.wait_for(&mut mirror, orders, &["1,100,a", "2,200,", "3,300,c"]);
        assert_eq!(replica.rows("SELECT count(*) FROM unused"), ["0"]);
        server.run("UPDATE orders SET id = 4 WHERE id = 1; DELETE FROM orders WHERE id = 2");
        replica.wait_for(&mut mirror, orders, &["3,300,c", "4,100,a"]);
        mirror.stop().succeeds(&["Copied table orders", "Stopped."]);

        server.run("INSERT INTO orders VALUES (5, 500, 'e')");
        assert!(!replica.catch_up().err.contains("Copying"));
        assert_eq!(replica.rows(orders), ["3,300,c", "4,100,a", "5,500,e"]);
    }
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn a_source_without_tables_is_mirrored_and_its_first_table_appears() {
    let servers: [&dyn Server; 2] = [&MySql::shared(Brand::MySql), &Postgres::shared()];
    for server in servers {
        let replica = Replica::of(server);
        replica.catch_up();
        server.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (7)");
        replica.catch_up();
        assert_eq!(replica.rows("SELECT * FROM t"), ["7"]);
    }
}

#[test]
#[ignore = "needs MySQL"]
fn nothing_else_writes_a_mirrored_database_or_sees_its_staging() {
    let server = shop();
    let replica = Replica::of(&server);
    replica.catch_up();
    for statement in [
        "INSERT INTO orders VALUES (9, 9, 'x')",
        "DELETE FROM orders WHERE id = 1",
        "TRUNCATE TABLE orders",
        "DROP TABLE orders",
        "CREATE TABLE mine (id INT)",
        "ALTER TABLE orders DROP COLUMN note",
    ] {
        replica.sql(statement).fails(&["read-only", "mirror"]);
    }
    let databases = replica.rows("SHOW DATABASES").join(" ");
    assert!(!databases.contains('/'), "{databases}");
    let sizes = replica.rows("SELECT row_count FROM fuse_snapshot('orders')");
    assert_eq!(
        sizes,
        ["3"],
        "the table's history starts with its whole copy"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn all_problems_are_reported_at_once_and_nothing_is_left_behind() {
    let server = Postgres::shared();
    server.run(
        r#"CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE "T" (id INT PRIMARY KEY);
           CREATE TABLE twins (id INT PRIMARY KEY, a INT, "A" INT); CREATE TABLE keyless (a INT)"#,
    );
    let replica = Replica::of(&server);
    let own = "CREATE DATABASE public; CREATE TABLE public.mine (id INT)";
    let made = replica.spawn(&mut replica.command("sql", &["-c", own]));
    made.wait().succeeds(&[]);
    let refused = replica.mirror(&["--tables", "t,twins,keyless,typo"]);
    refused.fails(&[
        "differ only by case",
        "table twins cannot be stored",
        "REPLICA IDENTITY FULL",
        "--tables names typo",
        "already holds mine",
    ]);
    let slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()";
    assert_eq!(server.run(slots), ["0"]);
    replica.sql("INSERT INTO mine VALUES (1)").succeeds(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_source_of_the_same_name_is_refused_and_stops_nothing() {
    let (server, other) = (Postgres::shared(), Postgres::shared());
    server.run(SHOP);
    let replica = Replica::of(&server);
    let mut mirror = replica.start(&[]);
    mirror.says("Following");
    for flag in ["--until-caught-up", "--detach"] {
        let refused = replica.spawn(&mut replica.command("mirror", &[&other.url(), flag]));
        refused.wait().fails(&["already mirrors", server.name()]);
    }
    server.run("DELETE FROM orders");
    replica.wait_for(&mut mirror, "SELECT count(*) FROM orders", &["0"]);
}

#[test]
fn bad_flags_and_urls_are_refused_without_showing_a_password() {
    let replica = Replica::new("oracle://ann:hunter2@127.0.0.1/shop", "shop");
    let refused = replica.mirror(&[]).fails(&["mysql://USER@HOST"]);
    assert!(!refused.err.contains("hunter2"));
    for flags in [
        ["--workers", "0"],
        ["--chunks-per-table", "0"],
        ["--batch-size", "0"],
        ["--batch-age", "soon"],
        ["--detach", "--until-caught-up"],
    ] {
        replica.start(&flags).wait().ends(2, &[flags[0]]);
    }
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn the_selection_is_remembered_and_may_change() {
    for server in shops() {
        let replica = Replica::of(&*server);
        let tables = || replica.rows("SHOW TABLES");
        let flags = [
            "--tables",
            "people",
            "--exclude",
            "people.secret,people.typo*",
        ];
        let misspelt = replica.mirror(&["--exclude", "people.typo"]);
        misspelt.fails(&["--exclude people.typo names no"]);
        let first = replica.mirror(&flags).succeeds(&["--exclude people.typo"]);
        assert!(!first.err.contains("people.secret"), "{}", first.err);
        server.run("INSERT INTO people VALUES (2, 'bob', 'shh')");
        replica.catch_up();
        assert_eq!(tables(), ["people"]);
        let people = "SELECT * FROM people ORDER BY id";
        assert_eq!(replica.rows(people), ["1,ann", "2,bob"]);

        server.run("UPDATE orders SET cents = 1");
        let added = replica.mirror(&["--tables", "people,orders"]);
        assert!(!added.succeeds(&[]).err.contains("table people"));
        assert_eq!(replica.rows("SELECT sum(cents) FROM orders"), ["3"]);

        let flags = ["--tables", "*", "--exclude", "orders"];
        replica.mirror(&flags).succeeds(&["Dropped table orders"]);
        assert_eq!(tables(), ["people", "unused"]);
        assert_eq!(replica.rows(people), ["1,ann,hush", "2,bob,shh"]);
        replica.verify(&[]).succeeds(&[]);
    }
}

#[test]
#[ignore = "needs MySQL"]
fn resync_repairs_a_row_that_changed_without_being_logged() {
    let server = shop();
    let replica = Replica::of(&server);
    replica.catch_up();
    let layout = "ALTER TABLE orders CLUSTER BY (cents)";
    replica.sql(layout).succeeds(&[]);
    let cents = "SELECT cents FROM orders WHERE id = 2";
    for (value, table) in [("7", "ORDERS"), ("8", "*")] {
        server.run(&format!(
            "SET sql_log_bin = 0; UPDATE orders SET cents = {value} WHERE id = 2"
        ));
        replica.catch_up();
        replica.verify(&[]).fails(&[]);
        replica.mirror(&["--resync", table]).succeeds(&[]);
        assert_eq!(replica.rows(cents), [value]);
        replica.verify(&[]).succeeds(&[]);
    }
    let definition = replica.sql("SHOW CREATE TABLE orders").out;
    assert!(definition.contains("CLUSTER BY"), "{definition}");
    let refused = replica.mirror(&["--resync", "typo"]);
    refused.fails(&["--resync names typo"]);
}

#[test]
#[ignore = "needs MySQL and PostgreSQL"]
fn of_two_mirrors_the_earlier_stops_and_a_killed_one_restarts_at_once() {
    for server in shops() {
        let replica = Replica::of(&*server);
        let total = "SELECT sum(cents) FROM orders";
        let mut first = replica.start(&[]);
        replica.wait_for(&mut first, total, &["600"]);
        let mut second = replica.start(&[]);
        server.run("UPDATE orders SET cents = cents + 1");
        first.wait().fails(&["another mirror has taken over"]);
        replica.wait_for(&mut second, total, &["603"]);
        second.kill();
        server.run("UPDATE orders SET cents = cents + 1");
        replica.catch_up();
        assert_eq!(replica.rows(total), ["606"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn detaching_stops_the_mirror_frees_the_source_and_leaves_ordinary_tables() {
    let server = Postgres::shared();
    server.run(SHOP);
    let replica = Replica::of(&server);
    replica.start(&["--detach"]).wait().fails(&["no mirror"]);
    replica.catch_up().succeeds(&["--detach"]);
    let mut mirror = replica.start(&[]);
    mirror.says("Following");
    let detached = replica.start(&["--detach"]).wait();
    detached.succeeds(&["Removed from the source", "Detached public"]);
    mirror.wait().fails(&[]);
    let made = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
                UNION ALL SELECT pubname FROM pg_publication";
    wait_until("the source is clean", || server.run(made).is_empty());
    replica.sql("DELETE FROM orders WHERE id = 1").succeeds(&[]);
    replica.mirror(&[]).fails(&["already holds"]);
    replica.sql("DROP DATABASE public").succeeds(&[]);
    replica.catch_up();
    assert_eq!(replica.rows("SELECT count(*) FROM orders"), ["3"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_table_that_cannot_be_followed_is_named_and_holds_up_no_other() {
    let server = Postgres::shared();
    server.run(SHOP);
    let replica = Replica::of(&server);
    let mut mirror = replica.start(&[]);
    mirror.says("Following");
    server.run("CREATE TABLE keyless (a INT); INSERT INTO keyless VALUES (1), (1)");
    mirror.says("REPLICA IDENTITY FULL");
    server.run("DELETE FROM orders");
    replica.wait_for(&mut mirror, "SELECT count(*) FROM orders", &["0"]);
    server.run("ALTER TABLE keyless REPLICA IDENTITY FULL");
    replica.wait_for(&mut mirror, "SELECT * FROM keyless", &["1", "1"]);
}
