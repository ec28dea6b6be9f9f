//! The copy: its ranges, its lock window, and DDL that runs meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};

use super::super::servers::proxy::Proxy;
use super::super::servers::wait_until;
use super::{Brand, MySqlServer, Pair, numbers, on_both};

on_both!(
    keys_of_every_kind_split_into_even_range_scans,
    small_and_odd_tables_give_each_row_once,
    the_lock_window_fails_no_writer_and_splits_no_transfer,
    the_copy_yields_to_ddl_and_notices_swapped_names,
    an_open_write_transaction_is_waited_for_or_locked_around,
    a_mirror_that_is_cut_off_in_the_lock_window_lets_writers_go_on,
);

fn keys_of_every_kind_split_into_even_range_scans(brand: Brand) {
    const ROWS: u64 = 10_000;
    let mut keys = vec![
        (
            "k BIGINT UNSIGNED",
            "IF(n < 9000, n, 18446744073709551615 - n * n * n)",
        ),
        (
            "k VARCHAR(40)",
            "CONCAT(ELT(1 + n % 3, 'user-', 'USER-', 'Éa'), MD5(n))",
        ),
        (
            "k VARCHAR(40) CHARSET latin1 COLLATE latin1_bin",
            "TO_BASE64(UNHEX(MD5(n)))",
        ),
        ("k BINARY(16)", "UNHEX(MD5(n))"),
        ("k DATETIME(3)", "'2020-01-01' + INTERVAL n * n SECOND"),
        ("j INT, k INT", "IF(n < 8000, 7, n), n"),
    ];
    keys.extend((brand == Brand::MariaDb).then_some(("k UUID", "UUID()")));
    let server = MySqlServer::start(brand, &["--log-output=TABLE"]);
    let mut pair = Pair::on(&server);
    for (at, (columns, values)) in keys.iter().enumerate() {
        let key = if columns.starts_with('j') {
            "j, k"
        } else {
            "k"
        };
        pair.run(&format!(
            "CREATE TABLE t{at} ({columns}, n INT, PRIMARY KEY ({key})) CHARSET utf8mb4;
             INSERT INTO t{at} SELECT {values}, n FROM {}; ANALYZE TABLE t{at}",
            numbers(4)
        ));
    }
    let rows_walked = |pair: &mut Pair| -> u64 {
        let counts =
            pair.run("SHOW GLOBAL STATUS WHERE Variable_name RLIKE 'Handler_read_(next|prev)'");
        let count = |line: &String| line.split(' ').nth(1).unwrap().parse::<u64>().unwrap();
        counts.iter().map(count).sum()
    };
    let before = rows_walked(&mut pair);
    pair.run("SET GLOBAL general_log = ON");
    pair.replica
        .mirror(&["--chunks-per-table", "8"])
        .succeeds(&[]);
    pair.run("SET GLOBAL general_log = OFF");
    let walked = rows_walked(&mut pair) - before;
    assert!(
        walked < keys.len() as u64 * ROWS * 5 / 4,
        "{walked} rows were walked"
    );

    let mut mirrored = pair.mirrored();
    for (at, key) in keys.iter().enumerate() {
        let totals = format!("SELECT count(*), count(DISTINCT n) FROM t{at}");
        assert_eq!(mirrored.run(&totals), ["10000 10000"]);
        let queries = pair.run(&format!(
            "SELECT argument FROM mysql.general_log WHERE command_type = 'Execute' \
             AND argument LIKE '%`t{at}`%'"
        ));
        let mut sizes = Vec::new();
        for query in &queries {
            let plan = pair.run(&format!("EXPLAIN {query}")).join("");
            assert!(plan.contains(" range PRIMARY "), "{query}: {plan}");
            sizes.push(pair.run(query).len() as u64);
        }
        println!("{}: {sizes:?}", key.0);
        assert_eq!(sizes.len(), 8, "{}: {sizes:?}", key.0);
        assert!(
            sizes.iter().all(|&size| size < ROWS / 5),
            "{}: {sizes:?}",
            key.0
        );
    }
}

fn small_and_odd_tables_give_each_row_once(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.run(&format!(
        r"CREATE TABLE empty_one (id INT KEY); CREATE TABLE single (id INT KEY); INSERT INTO single VALUES (1);
          CREATE TABLE cased (k VARCHAR(9) KEY);
          INSERT INTO cased VALUES ('0000'), ('aaaa'), ('ZZZZ'), ('_'), ('é'), ('''\\'), (''), ('😀');
          CREATE TABLE wide (k VARCHAR(9) CHARSET utf16 KEY); INSERT INTO wide SELECT * FROM cased;
          CREATE TABLE japanese (k CHAR(2) CHARSET sjis KEY); INSERT INTO japanese VALUES ('表'), ('あ'), ('a');
          CREATE TABLE huge (k BIGINT UNSIGNED KEY); INSERT INTO huge SELECT 18446744073709551615 - n FROM {0};
          CREATE TABLE exact (k DECIMAL(50, 30) KEY); INSERT INTO exact SELECT n * 0.000000000000000000000000001 FROM {0};
          CREATE TABLE falling (a INT, b INT, PRIMARY KEY (a DESC, b)); INSERT INTO falling SELECT n % 7, n FROM {0};
          CREATE TABLE prefixed (k TEXT, PRIMARY KEY (k(4))); INSERT INTO prefixed SELECT CONCAT(n, 'long') FROM {0};
          CREATE TABLE labelled (e ENUM('z', 'a'), n INT, PRIMARY KEY (e, n)); INSERT INTO labelled SELECT 1 + n % 2, n FROM {0};
          CREATE TABLE only_unique (k INT NOT NULL UNIQUE); INSERT INTO only_unique SELECT n FROM {0};
          CREATE TABLE keyless (k INT); INSERT INTO keyless SELECT n % 3 FROM {0}",
        numbers(2)
    ));
    // More tables than get a connection of their own for the lock.
    (0..8).for_each(|at| drop(pair.run(&format!("CREATE TABLE `odd name {at}` (id INT)"))));
    pair.replica
        .mirror(&["--chunks-per-table", "5", "--workers", "6"])
        .succeeds(&[]);
    pair.assert_equal();
}

fn the_lock_window_fails_no_writer_and_splits_no_transfer(brand: Brand) {
    let mut pair = Pair::shared(brand);
    let fill = |name| {
        format!(
            "CREATE TABLE {name} (id INT KEY, v INT); INSERT INTO {name} SELECT n, 0 FROM {}",
            numbers(2)
        )
    };
    pair.run(&format!("{}; {}", fill("a"), fill("b")));
    let (is_done, name) = (AtomicBool::new(false), pair.replica.database.clone());
    let transfer = |id: usize| {
        let mut client = MySqlServer::shared(brand).connect();
        let (from, to) = [("a", "b"), ("b", "a")][id % 2];
        while !is_done.load(Ordering::Relaxed) {
            client.run(&format!(
                "BEGIN; UPDATE {name}.{from} SET v = v - 1 WHERE id = {id}; DO SLEEP(0.002);
                 UPDATE {name}.{to} SET v = v + 1 WHERE id = {id}; COMMIT; DO SLEEP(0.03 * RAND())"
            ));
        }
    };
    let flags = ["--resync", "*", "--chunks-per-table", "4"];
    std::thread::scope(|scope| {
        for id in [0, 33, 66, 99] {
            scope.spawn(move || transfer(id));
        }
        let copying = scope.spawn(|| {
            for _ in 0..3 {
                pair.replica.mirror(&flags).succeeds(&["locked for"]);
                let total = "SELECT (SELECT sum(v) FROM a) + (SELECT sum(v) FROM b)";
                assert_eq!(pair.replica.rows(total), ["0"]);
            }
        });
        let outcome = copying.join();
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    pair.expect(&[]);
}

fn the_copy_yields_to_ddl_and_notices_swapped_names(brand: Brand) {
    let server = MySqlServer::start(brand, &[]);
    let mut pair = Pair::on(&server);
    // The largest table is read first, and holds more than the sockets can.
    pair.run(&format!(
        "CREATE TABLE big (id INT KEY, v LONGTEXT); INSERT INTO big SELECT n, REPEAT('x', 250000) FROM {};
         CREATE TABLE x (id INT KEY, a INT, b INT); CREATE TABLE y LIKE x; CREATE TABLE z LIKE x;
         INSERT INTO x VALUES (1, 1, 1); INSERT INTO y VALUES (2, 2, 2); INSERT INTO z VALUES (3, 4, 5);
         ANALYZE TABLE big",
        numbers(2)
    ));
    let proxy = Proxy::to(server.port);
    proxy.throttle(50_000);
    pair.replica.url = format!("mysql://root@127.0.0.1:{}/shop", proxy.port());
    let start = |pair: &mut Pair| {
        let flags = ["--until-caught-up", "--workers", "1", "--resync", "*"];
        let mirror = pair.replica.start(&flags);
        let reading =
            "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'SELECT `id`, `v`%'";
        wait_until("the large table is being read", || {
            !pair.run(reading).is_empty()
        });
        mirror
    };
    let mirror = start(&mut pair);
    pair.run(
        "RENAME TABLE x TO spare, y TO x, spare TO y;
         ALTER TABLE z RENAME COLUMN a TO c; ALTER TABLE z RENAME COLUMN b TO a;
         ALTER TABLE z RENAME COLUMN c TO b",
    );
    proxy.throttle(0);
    mirror.wait().succeeds(&[]);
    pair.assert_equal();

    // At this rate the copy would hold the table for eight minutes.
    proxy.throttle(50_000);
    let mirror = start(&mut pair);
    pair.run("SET lock_wait_timeout = 100; ALTER TABLE big DROP v");
    proxy.throttle(0);
    mirror.wait().succeeds(&[]);
    pair.assert_equal();
}

fn an_open_write_transaction_is_waited_for_or_locked_around(brand: Brand) {
    let server = MySqlServer::start(brand, &[]);
    let mut pair = Pair::on(&server);
    pair.run(
        "CREATE TABLE t (id INT KEY); CREATE TABLE u LIKE t; INSERT INTO t VALUES (1);
         CREATE USER reader@localhost; GRANT SELECT, LOCK TABLES ON shop.* TO reader@localhost;
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader@localhost",
    );
    let mut writer = server.connect();
    writer.run("USE shop; BEGIN; INSERT INTO t VALUES (2)");
    pair.replica.catch_up();
    assert_eq!(pair.replica.rows("SELECT * FROM t"), ["1"]);

    pair.replica.url = pair.replica.url.replace("root@", "reader@");
    let mut mirror = pair
        .replica
        .start(&["--until-caught-up", "--resync", "t,u"]);
    mirror.says("`shop`.`t` always has an open write transaction");
    // Other writers get through meanwhile.
    pair.run("INSERT INTO t VALUES (3); INSERT INTO u VALUES (3)");
    writer.run("COMMIT");
    mirror.wait().succeeds(&[]);
    pair.assert_equal();
}

fn a_mirror_that_is_cut_off_in_the_lock_window_lets_writers_go_on(brand: Brand) {
    let mut pair = Pair::shared(brand);
    pair.run("CREATE TABLE t (id INT KEY); INSERT INTO t VALUES (1)");
    let proxy = Proxy::to(MySqlServer::shared(brand).port);
    proxy.freeze_at("WITH CONSISTENT SNAPSHOT");
    let name = &pair.replica.database;
    pair.replica.url = format!(
        "mysql://root@127.0.0.1:{}/{name}?sslmode=disable",
        proxy.port()
    );
    let mut mirror = pair.replica.start(&[]);
    wait_until("the lock window is open", || proxy.is_frozen());
    pair.run("SET lock_wait_timeout = 150; INSERT INTO t VALUES (2)");
    proxy.thaw();
    mirror.says("locked for");
    // Which of the two it says depends on how long the writer took.
    let said = mirror.errors();
    assert!(
        said.contains("ended the lock") || said.contains("was silent"),
        "{said}"
    );
    (pair.replica).wait_for(&mut mirror, "SELECT id FROM t ORDER BY id", &["1", "2"]);
}
