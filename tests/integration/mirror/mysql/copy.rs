//! The copy: its ranges, and DDL that runs meanwhile.

use super::super::servers::proxy::Proxy;
use super::super::servers::wait_until;
use super::{Brand, MySqlServer, Pair, numbers, on_both};

on_both!(
    keys_of_every_kind_split_into_even_range_scans,
    small_and_odd_tables_give_each_row_once,
    the_copy_yields_to_ddl_and_notices_swapped_names,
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
    pair.run("CREATE TABLE `odd name` (id INT)");
    pair.replica
        .mirror(&["--chunks-per-table", "5", "--workers", "6"])
        .succeeds(&[]);
    pair.assert_equal();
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
