//! Dumps of an ordinary schema in MySQL or MariaDB load with the same rows, or say why they do not.

use super::{MARIADB, MYSQL, Programs};
use crate::mirror::servers::mysql::{Brand, MySqlClient, MySqlServer};
use crate::server::Server;

/// What each table and view must give. MySQL prints bits as bytes, and floats in another form.
const QUERIES: &[&str] = &[
    "SELECT id, email, name, code, tier, topics, is_active, flags + 0, is_known + 0, born, notes,
        hex(photo), hex(token), json_length(settings), date_format(created, '%Y-%m-%d %T.%f'),
        date_format(changed, '%Y-%m-%d %T.%f') FROM customers ORDER BY id",
    "SELECT id, customer, price, quantity + 0, weight IN (1.7976931348623157e308, 0.1e0, 5e-324),
        ratio * 8 IN (9, -20), day, time_to_sec(slot) = 86399 FROM orders ORDER BY id",
    "SELECT * FROM visits ORDER BY day",
    "SELECT * FROM log ORDER BY line",
    "SELECT * FROM spending ORDER BY id",
    "SELECT * FROM big",
    "SELECT * FROM idle ORDER BY id",
    "SELECT * FROM pages",
];

/// Statements that must then leave the same rows in both.
const WRITES: &str = "
    INSERT INTO customers (email, created, changed) VALUES ('new@example.com', '2024-01-01', NULL);
    UPDATE customers SET name = 'Zoë' WHERE id = 1";

fn assert_same_rows(ours: &mut MySqlClient, theirs: &mut MySqlClient) {
    for query in QUERIES {
        let expected = theirs.run(query);
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(ours.run(query), expected, "{query}");
    }
}

fn loads(brand: Brand, options: &[&str], cases: &[(Programs, &str)]) {
    let mysql = MySqlServer::start(brand, options);
    let mut theirs = mysql.connect();
    theirs.run("CREATE DATABASE shop CHARACTER SET utf8mb4; USE shop");
    theirs.run(include_str!("ordinary.sql"));
    let upfuse = Server::start(&[]);
    let mut ours = MySqlClient::connect(upfuse.mysql_port).unwrap();
    for (programs, options) in cases {
        let dump = programs.dump(mysql.port, &format!("{options} --databases shop"));
        programs.load(upfuse.mysql_port, "", &dump);
        ours.run("USE shop");
        assert_same_rows(&mut ours, &mut theirs);
    }
    ours.run(WRITES);
    theirs.run(WRITES);
    assert_same_rows(&mut ours, &mut theirs);
    let touched = "UPDATE customers SET name = 'Zoe' WHERE id = 1;
        SELECT id FROM customers WHERE changed BETWEEN now() - INTERVAL 1 HOUR AND now(6)";
    assert_eq!(ours.run(touched), ["1"]);

    for (statement, cause) in [
        (
            "CREATE TRIGGER t BEFORE INSERT ON log FOR EACH ROW BEGIN SET new.line = 'a'; END",
            "CREATE TRIGGER is not supported; there are no stored programs; make a dump with --skip-triggers",
        ),
        (
            "ALTER TABLE log ADD size INT AS (length(line))",
            "GENERATED is not supported; make size a plain column",
        ),
    ] {
        theirs.run(statement);
        let programs = cases[0].0;
        let dump = programs.dump(mysql.port, "--single-transaction shop log");
        let errors = programs.try_load(upfuse.mysql_port, "shop", &dump).stderr;
        let errors = String::from_utf8(errors).unwrap();
        assert!(errors.contains(cause), "{errors}");
    }
}

#[test]
#[ignore = "needs MySQL, mysqldump and mariadb-dump"]
fn a_dump_of_mysql_loads() {
    let with_gtids = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];
    let cases = [(MYSQL, ""), (MYSQL, "--hex-blob"), (MARIADB, "")];
    loads(Brand::MySql, &with_gtids, &cases);
}

#[test]
#[ignore = "needs MariaDB and mariadb-dump"]
fn a_dump_of_mariadb_loads() {
    loads(Brand::MariaDb, &[], &[(MARIADB, "")]);
}
