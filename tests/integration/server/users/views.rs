//! A view lends its definer's rights, for its own rows and no others.

use mysql_async::Row;
use mysql_async::prelude::Queryable;

use super::super::{refusal, rows};
use super::{DENIED, assert_keeps_secrets, code, log_in, outcome, run, shop};

#[tokio::test]
async fn a_view_shows_its_rows_and_nothing_of_what_it_hides() {
    let (server, mut root) = shop(&[]).await;
    let (root, bi) = (&mut root, &mut log_in(&server, "bi").await);
    let script = "USE shop;
        CREATE TABLE allowed AS SELECT 1 AS id;
        CREATE VIEW filtered AS SELECT id, karat AS k FROM vault.gold WHERE id * 2 = 2;
        CREATE VIEW joined AS SELECT g.id, karat AS k FROM vault.gold g JOIN allowed USING (id);
        CREATE VIEW tested AS SELECT id, karat AS k FROM vault.gold
            WHERE id IN (SELECT id * 1 FROM allowed);
        CREATE VIEW computed AS SELECT g.id, CAST(karat AS SIGNED) AS k
            FROM vault.gold g JOIN allowed a ON a.id = g.id;
        CREATE VIEW unnested AS SELECT id, k FROM (SELECT id, karat AS k,
            unnest(CASE WHEN id = 1 THEN [1] ELSE [] END) FROM vault.gold) g;
        CREATE VIEW nested AS SELECT * FROM joined;
        REVOKE ALL FROM bi";
    run(root, script).await;
    let mut fail_unshielded = 0;
    for view in ["filtered", "joined", "tested", "unnested", "nested"] {
        run(root, &format!("GRANT SELECT ON {view} TO bi")).await;
        run(bi, "USE shop").await;
        // The cast fails on the hidden row, and its error would show the value.
        for query in [
            "SELECT k FROM {}",
            "SELECT k FROM {} WHERE id < 5 AND k <> ''",
            "SELECT k FROM {} WHERE CAST(k AS SIGNED) > 0 AND id < 5",
            "SELECT k FROM {} WHERE CAST(k AS SIGNED) = id * 24",
            "SELECT k FROM {} WHERE CASE WHEN k <> '' THEN CAST(k AS SIGNED) END > 0",
            "SELECT k FROM {} ORDER BY CAST(k AS SIGNED) LIMIT 1",
            "SELECT k FROM {} JOIN numbers(30) ON CAST(k AS SIGNED) = number",
            "SELECT k FROM {} GROUP BY k HAVING CAST(k AS SIGNED) > 0",
            "SELECT k FROM (SELECT k FROM {} UNION ALL SELECT '0') u WHERE CAST(k AS SIGNED) > 0",
            "SELECT (SELECT max(k) FROM {} WHERE CAST(k AS SIGNED) > 0)",
            "SELECT number FROM numbers(30) WHERE EXISTS \
             (SELECT 1 FROM {} WHERE CAST(k AS SIGNED) = number)",
        ] {
            let sql = query.replace("{}", view);
            assert_eq!(rows(bi, &sql).await, ["24"], "{sql}");
            fail_unshielded += usize::from(outcome(root, &sql).await.is_some());
        }
        assert_eq!(rows(bi, &format!("DESCRIBE {view}")).await.len(), 2);
        for sql in ["EXPLAIN ANALYZE SELECT * FROM {}", "SHOW CREATE VIEW {}"] {
            let error = refusal(bi, &sql.replace("{}", view)).await;
            assert_eq!(error.0, 1142);
            assert_keeps_secrets(sql, &error.2);
        }
    }
    run(root, "GRANT SELECT ON computed TO bi").await;
    for sql in [
        "SELECT k FROM computed WHERE k > 0",
        "SELECT k FROM numbers(30) JOIN computed ON k = number",
    ] {
        assert_eq!(rows(bi, sql).await, ["24"], "{sql}");
    }
    assert!(fail_unshielded > 0, "no query would reach a hidden row");
    for sql in [
        "SELECT * FROM system.last_read",
        "SELECT * FROM information_schema.views",
        "SELECT * FROM information_schema.columns",
        "SELECT plan FROM system.query_log",
    ] {
        assert_keeps_secrets(sql, &rows(bi, sql).await.concat());
    }
    run(root, "GRANT SHOW VIEW ON joined TO bi").await;
    assert!(rows(bi, "SHOW CREATE VIEW joined").await[0].contains("gold"));

    // A condition that cannot fail still prunes the table under the view.
    run(bi, "SELECT k FROM joined WHERE id = 77").await;
    let blocks = "SELECT blocks_read FROM system.query_log WHERE query LIKE '%id = 77'";
    assert_eq!(rows(root, blocks).await, ["0"]);

    let then = rows(root, "SELECT @@tidb_current_ts").await.concat();
    run(
        root,
        "CREATE OR REPLACE VIEW filtered AS SELECT id FROM vault.gold",
    )
    .await;
    let earlier = format!("SELECT * FROM filtered AS OF TIMESTAMP {then}");
    assert_eq!(code(bi, &earlier).await, 1356);
    run(root, "ALTER TABLE vault.gold DROP COLUMN karat").await;
    let broken = refusal(bi, "SELECT * FROM joined").await;
    assert_eq!(broken.0, 1356);
    assert_keeps_secrets("", &broken.2);
}

#[tokio::test]
async fn a_view_gains_its_definer_nothing() {
    let (server, mut root) = shop(&["--files", "."]).await;
    std::fs::write(server.path("a.csv"), "a\n1\n").unwrap();
    let root = &mut root;
    let script = "CREATE USER dev IDENTIFIED BY 'hunter2'; GRANT ALL ON shop.* TO dev;
        CREATE VIEW shop.of_file AS SELECT * FROM 'a.csv'";
    run(root, script).await;
    let (dev, bi) = (
        &mut log_in(&server, "dev").await,
        &mut log_in(&server, "bi").await,
    );
    run(dev, "USE shop; SELECT * FROM of_file").await;
    for sql in [
        "CREATE VIEW v AS SELECT * FROM vault.gold",
        "CREATE VIEW v AS SELECT * FROM fuse_snapshot('vault', 'gold')",
        "CREATE VIEW v AS SELECT * FROM 'a.csv'",
        "CREATE VIEW v AS /* definer: 726f6f74 */ SELECT * FROM vault.gold",
        "CREATE DEFINER = root VIEW v AS SELECT 1",
        "SELECT * FROM of_file, 'a.csv'",
    ] {
        assert!(DENIED.contains(&code(dev, sql).await), "{sql}");
    }

    run(root, "GRANT SELECT ON vault.gold TO dev").await;
    let script = "CREATE VIEW v AS SELECT * FROM vault.gold;
        CREATE SQL SECURITY INVOKER VIEW own AS SELECT * FROM vault.gold;
        RENAME TABLE v TO w; SELECT * FROM own";
    run(dev, script).await;
    run(root, "USE shop; CREATE VIEW outside AS SELECT * FROM w").await;
    // What a dump has keeps its definer, whoever loads it.
    for view in ["w", "own"] {
        let shown = root.query_first(format!("SHOW CREATE VIEW {view}")).await;
        let shown: Row = shown.unwrap().unwrap();
        let create: String = shown.get(1).unwrap();
        run(root, &format!("DROP VIEW {view}; {create}")).await;
    }
    assert_eq!(code(bi, "SELECT * FROM shop.own").await, 1142);
    for (change, expected) in [
        ("SELECT 1", None),
        ("REVOKE SELECT ON vault.gold FROM dev", Some(1356)),
        ("GRANT SELECT ON vault.gold TO dev", None),
        ("DROP USER dev", Some(1356)),
    ] {
        run(root, change).await;
        for sql in ["SELECT * FROM shop.w", "SELECT * FROM shop.outside"] {
            assert_eq!(outcome(bi, sql).await, expected, "{sql} after {change}");
            assert_eq!(rows(root, sql).await.len(), 2);
        }
    }
}

#[tokio::test]
async fn a_materialized_view_reads_with_the_rights_that_its_definer_has_now() {
    let (server, mut root) = shop(&[]).await;
    let (root, bi) = (&mut root, &mut log_in(&server, "bi").await);
    let script = "CREATE MATERIALIZED VIEW shop.lent AS SELECT avg(id) AS mean FROM vault.gold;
        INSERT INTO vault.gold VALUES (4, '9');
        GRANT CREATE VIEW ON shop.* TO bi";
    run(root, script).await;
    assert_eq!(rows(bi, "SELECT * FROM shop.lent").await, ["2.3333"]);

    let create = "CREATE MATERIALIZED VIEW shop.own AS SELECT count(*) FROM";
    assert_eq!(code(bi, &format!("{create} vault.gold")).await, 1142);
    run(bi, &format!("{create} shop.orders")).await;
    assert_eq!(rows(bi, "SELECT * FROM shop.own").await, ["2"]);
    for sql in [
        "DROP MATERIALIZED VIEW shop.own",
        "OPTIMIZE TABLE shop.lent",
    ] {
        assert_eq!(code(bi, sql).await, 1142, "{sql}");
    }
    run(root, "REVOKE ALL FROM bi; GRANT SELECT ON shop.own TO bi").await;
    assert_eq!(code(bi, "SELECT * FROM shop.lent").await, 1142);
    assert_eq!(code(bi, "SELECT * FROM shop.own").await, 1356);
}

#[tokio::test]
async fn reading_a_view_does_not_advance_its_stream_or_tell_of_others_views() {
    let (server, mut root) = shop(&[]).await;
    let (root, bi) = (&mut root, &mut log_in(&server, "bi").await);
    let script = "CREATE STREAM vault.s ON TABLE vault.gold SHOW_INITIAL_ROWS = TRUE;
        CREATE VIEW shop.news AS SELECT id + 10 AS id, '' AS note FROM vault.s;
        CREATE MATERIALIZED VIEW vault.m AS SELECT max(note) FROM shop.orders;
        GRANT INSERT, ALTER ON shop.orders TO bi";
    run(root, script).await;
    let consume = "INSERT INTO shop.orders SELECT * FROM shop.news";
    assert_eq!(code(bi, consume).await, 1356);
    assert_eq!(rows(bi, "SELECT * FROM shop.news").await.len(), 2);
    run(root, "GRANT DELETE ON shop.news TO bi").await;
    run(bi, &format!("BEGIN; {consume}")).await;
    run(root, "REVOKE DELETE ON shop.news FROM bi").await;
    assert_eq!(code(bi, "COMMIT").await, 1142);
    run(root, "GRANT DELETE ON shop.news TO bi").await;
    run(bi, &format!("BEGIN; {consume}; COMMIT")).await;
    assert_eq!(rows(bi, "SELECT * FROM shop.news").await.len(), 0);

    let error = refusal(bi, "ALTER TABLE shop.orders DROP COLUMN note").await;
    assert!(error.2.contains("would break"), "{error:?}");
    assert_keeps_secrets("", &error.2);

    let script = "CREATE STREAM vault.o ON TABLE shop.orders; DELETE FROM shop.orders WHERE id = 1;
        CREATE MATERIALIZED VIEW shop.m AS SELECT count(*) FROM vault.gold;
        GRANT DELETE ON shop.orders TO bi";
    run(root, script).await;
    for (sql, words) in [
        (
            "VACUUM TABLE shop.orders RETAIN 0 HOURS",
            "a stream has yet",
        ),
        ("CHECK TABLE shop.m", "needs SELECT"),
        ("SELECT * FROM shop.m AT (SNAPSHOT => 'none')", "no history"),
    ] {
        let error = refusal(bi, sql).await;
        assert!(error.2.contains(words), "{sql}: {error:?}");
        assert_keeps_secrets(sql, &error.2);
    }
}
