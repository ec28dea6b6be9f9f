//! The statements about users and grants, and where a password must not show.

use std::collections::BTreeSet;
use std::path::Path;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use upfuse_storage::testing::seeds;

use super::super::{refusal, rows};
use super::{DENIED, PASSWORD, code, log_in, outcome, run, shop};

async fn grants(connection: &mut Conn, user: &str) -> Vec<String> {
    let lines = rows(connection, &format!("SHOW GRANTS FOR {user}")).await;
    lines.iter().map(|line| line.replace('`', "")).collect()
}

#[tokio::test]
async fn statements_take_mysqls_forms_and_refuse_what_would_not_be_enforced() {
    let (server, mut root) = shop(&[]).await;
    let root = &mut root;
    let script = r#"
        CREATE USER IF NOT EXISTS 'bi'@'%' IDENTIFIED BY 'another',
            `a b`@`%` IDENTIFIED WITH mysql_native_password BY "x" REQUIRE NONE ACCOUNT UNLOCK;
        CREATE USER etl@'%' IDENTIFIED WITH 'caching_sha2_password' BY 'hunter2';
        DROP USER IF EXISTS nobody, 'a b';
        ALTER USER IF EXISTS nobody IDENTIFIED BY 'x';
        USE shop;
        GRANT READ, WRITE ON * TO etl@%;
        REVOKE DROP, CREATE TEMPORARY TABLES, INDEX ON SHOP.* FROM "etl";
        GRANT ALL PRIVILEGES ON TABLE orders TO etl WITH GRANT OPTION;
        GRANT select, lock tables, show view ON `my\_db`.* TO etl;
        GRANT PROCESS, USAGE ON *.* TO etl;
        REVOKE IF EXISTS SELECT ON nowhere.* FROM etl;
        FLUSH PRIVILEGES"#;
    run(root, script).await;
    let shown = [
        "GRANT PROCESS ON *.* TO etl@%",
        "GRANT SELECT, SHOW VIEW, LOCK TABLES ON my_db.* TO etl@%",
        "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, CREATE VIEW, SHOW VIEW ON shop.* TO etl@%",
        "GRANT ALL PRIVILEGES ON shop.orders TO etl@% WITH GRANT OPTION",
    ];
    assert_eq!(grants(root, "etl").await, shown);
    let again = rows(root, "SHOW GRANTS FOR etl").await.join(";");
    run(root, "REVOKE ALL PRIVILEGES, GRANT OPTION FROM etl").await;
    assert_eq!(grants(root, "etl").await, ["GRANT USAGE ON *.* TO etl@%"]);
    run(root, &again).await;
    assert_eq!(rows(root, "SHOW USERS").await, ["root", "bi", "etl"]);
    assert_eq!(
        grants(root, "CURRENT_USER()").await,
        ["GRANT ALL PRIVILEGES ON *.* TO root@% WITH GRANT OPTION"]
    );

    let refused = [
        ("CREATE USER u@localhost IDENTIFIED BY 'x'", 1235, "host"),
        ("CREATE USER 'u'@'10.%' IDENTIFIED BY 'x'", 1235, "host"),
        ("GRANT SELECT ON *.* TO 'etl'@localhost", 1235, "host"),
        (
            "CREATE USER u IDENTIFIED BY 'x' REQUIRE SSL",
            1235,
            "REQUIRE",
        ),
        ("ALTER USER etl ACCOUNT LOCK", 1235, "ACCOUNT LOCK"),
        ("CREATE USER u IDENTIFIED WITH auth_socket", 1235, "methods"),
        ("GRANT SELECT (id) ON vault.gold TO etl", 1235, "a view"),
        ("GRANT SELECT ON `v%`.* TO etl", 1235, "pattern"),
        (
            "GRANT ALL ON *.* TO u IDENTIFIED BY 'x'",
            1235,
            "CREATE USER",
        ),
        ("CREATE ROLE r", 1235, "each user"),
        ("GRANT FILE ON shop.* TO etl", 1105, "only be on *.*"),
        ("GRANT EVERYTHING ON *.* TO etl", 1064, "a privilege"),
        ("CREATE USER u", 1064, "IDENTIFIED BY"),
        ("CREATE USER u IDENTIFIED BY ''", 1105, "empty"),
        ("CREATE USER 'a:b' IDENTIFIED BY 'x'", 1105, "colon"),
        ("CREATE USER '' IDENTIFIED BY 'x'", 1105, "1 to 32"),
        ("CREATE USER root IDENTIFIED BY 'x'", 1396, "exists"),
        ("ALTER USER root IDENTIFIED BY 'x'", 1396, "started with"),
        ("DROP USER etl, ETL", 1396, "'ETL' does not exist"),
        ("GRANT SELECT ON *.* TO etl, u", 1396, "'u' does not exist"),
        ("SHOW GRANTS FOR u", 1141, "does not exist"),
        ("REVOKE SELECT ON shop.t FROM etl", 1141, "is on shop.*"),
        ("REVOKE SELECT ON *.* FROM etl", 1141, "its grant is on"),
        ("REVOKE SELECT ON vault.* FROM etl", 1141, "no such grant"),
    ];
    for (sql, code, words) in refused {
        let error = refusal(root, sql).await;
        assert!(
            error.0 == code && error.2.contains(words),
            "{sql}: {error:?}"
        );
    }
    assert_eq!(grants(root, "etl").await, shown);
    let bi = &mut log_in(&server, "bi").await;
    assert_eq!(rows(bi, "SELECT current_user()").await, ["bi@%"]);
}

#[tokio::test]
async fn nobody_hands_out_or_takes_over_more_than_they_have() {
    let (server, mut root) = shop(&[]).await;
    let script = "CREATE USER lead IDENTIFIED BY 'hunter2', banker IDENTIFIED BY 'hunter2';
        GRANT CREATE USER ON *.* TO lead;
        GRANT SELECT ON shop.* TO lead WITH GRANT OPTION;
        GRANT SELECT ON vault.gold TO banker";
    run(&mut root, script).await;
    let lead = &mut log_in(&server, "lead").await;
    let allowed = "CREATE USER new IDENTIFIED BY 'x'; GRANT SELECT ON shop.orders TO new;
        ALTER USER new IDENTIFIED BY 'y'; DROP USER new";
    run(lead, allowed).await;
    for sql in [
        "GRANT INSERT ON shop.* TO lead",
        "GRANT SELECT ON *.* TO lead",
        "GRANT SELECT ON vault.gold TO lead",
        "GRANT CREATE USER ON *.* TO bi",
        "REVOKE SELECT ON vault.gold FROM banker",
        "REVOKE ALL FROM banker",
        "ALTER USER banker IDENTIFIED BY 'mine'",
        "SET PASSWORD FOR banker = 'mine'",
        "DROP USER banker",
    ] {
        assert!(DENIED.contains(&code(lead, sql).await), "{sql}");
    }
}

#[tokio::test]
async fn random_grants_allow_what_a_model_says() {
    const SCOPES: [&str; 5] = ["*.*", "shop.*", "Shop.Orders", "vault.*", "vault.gold"];
    const USES: [(&str, &str); 3] = [
        ("SELECT", "SELECT * FROM {} LIMIT 0"),
        ("INSERT", "EXPLAIN INSERT INTO {} VALUES (9, '')"),
        ("DELETE", "EXPLAIN DELETE FROM {}"),
    ];
    let (server, mut root) = shop(&[]).await;
    let bi = &mut log_in(&server, "bi").await;
    for seed in seeds(0..1) {
        println!("seed {seed}");
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), BTreeSet::new());
        run(&mut root, "REVOKE ALL ON *.* FROM bi").await;
        for _ in 0..40 {
            let held @ (privilege, scope) = (USES[random.usize(..3)].0, random.usize(..5));
            let clause = format!("{privilege} ON {}", SCOPES[scope]);
            let change = match random.u8(..3) {
                0 => (model.insert(held), format!("GRANT {clause} TO bi")),
                _ => (
                    model.remove(&held),
                    format!("REVOKE IF EXISTS {clause} FROM bi"),
                ),
            };
            run(&mut root, &change.1).await;
            for (table, scopes) in [("shop.orders", [0, 1, 2]), ("vault.gold", [0, 3, 4])] {
                for (privilege, sql) in USES {
                    let is_allowed = scopes.iter().any(|it| model.contains(&(privilege, *it)));
                    let sql = sql.replace("{}", table);
                    let expected = (!is_allowed).then_some(1142);
                    assert_eq!(outcome(bi, &sql).await, expected, "{sql} with {model:?}");
                }
            }
        }
    }
}

fn files_under(folder: &Path) -> Vec<Vec<u8>> {
    let paths = glob::glob(&format!("{}/**/*", folder.display())).unwrap();
    let files = paths.filter_map(|path| std::fs::read(path.unwrap()).ok());
    files.collect()
}

#[tokio::test]
async fn no_message_log_list_or_file_has_a_password() {
    let (server, mut root) = shop(&["--log-slow", "0.001"]).await;
    let root = &mut root;
    let mut seen = String::new();
    for sql in [
        "CREATE USER a IDENTIFIED BY 'hunter2', b IDENTIFIED BY 'hunter2'",
        "/* tool */ create/**/user a identified by 'hunter2'",
        "/*!80000 ALTER USER a IDENTIFIED BY \"hunter2\" */",
        "SET PASSWORD FOR a = 'hunter2'",
        "SET PASSWORD FOR a = PASSWORD('hunter2')",
        "SET PASSWORD FOR a 'hunter2'",
        "ALTER USER a IDENTIFIED BY hunter2",
        "ALTER USER a IDENTIFIED BY 'it'hunter2'",
        "ALTER USER a IDENTIFIED BY 'it'hunter2's'",
        "ALTER USER a IDENTIFIED BY 'new' REPLACE 'hunter2'",
        "ALTER USER a IDENTIFIED WITH 'hunter2'",
        "ALTER USER a IDENTIFED BY 'hunter2'",
        "CREATE USER c WITH PASSWORD 'hunter2'",
        "CREATE USER c 'hunter2'",
        "CREATE ROLE c LOGIN PASSWORD 'hunter2'",
        "CRATE USER c IDENTIFIED BY 'hunter2'",
        "CREATE OR REPLACE USER c IDENTIFIED BY 'hunter2'",
        "GRANT ALL ON *.* TO c IDENTIFIED BY 'hunter2'",
        "UPDATE mysql.user SET authentication_string = PASSWORD ('hunter2')",
        r#"PREPARE s FROM "CREATE USER c IDENTIFIED BY 'hunter2'""#,
        "SELECT 1 CREATE USER c IDENTIFIED BY 'hunter2'",
    ] {
        seen += &format!(
            "{:?}{:?}",
            root.query_drop(sql).await,
            root.prep(sql).await.err()
        );
    }
    let prepared = "CREATE USER ? IDENTIFIED BY ?";
    root.exec_drop(prepared, ("d", PASSWORD)).await.unwrap();
    log_in(&server, "d").await;
    // It lists itself, and has the words that come before a password.
    let own = "SELECT info FROM information_schema.processlist, (SELECT 1, 2) t (identified, via) \
        WHERE info LIKE 'SELECT%' OR info = 'hunter2'";
    let listed = rows(root, own).await.concat();
    assert!(listed.ends_with("via <redacted>"), "{listed}");
    let logged = rows(root, "SELECT * FROM system.query_log").await.concat();
    assert!(logged.contains("CREATE USER <redacted>"), "{logged}");
    for text in [seen, listed, logged, server.log()] {
        assert!(!text.contains(PASSWORD), "{text}");
    }

    let stored = upfuse_storage::Database::open(server.path("db").to_str().unwrap()).unwrap();
    let users = stored.begin().unwrap().users();
    let parts = users
        .iter()
        .flat_map(|it| it.password_hash.split('$').skip(2));
    let parts: BTreeSet<_> = parts.collect();
    assert_eq!(
        parts.len(),
        3 * users.len(),
        "equal passwords must not show"
    );
    for file in files_under(&server.path("db")) {
        assert_eq!(memchr::memmem::find(&file, PASSWORD.as_bytes()), None);
    }
}
