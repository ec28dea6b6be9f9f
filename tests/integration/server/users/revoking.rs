//! A change of rights holds at once: on every server, in every session, and at any read point.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::super::{code_of, refusal, rows};
use super::{code, log_in, options, run, shop, start_in};

const READ: &str = "SELECT count(*) FROM shop.orders";

#[tokio::test]
async fn a_revoke_reaches_transactions_prepared_statements_and_the_past_on_another_server() {
    let (first, mut root) = shop(&[]).await;
    let (second, root) = (start_in(first.folder(), &[]), &mut root);
    run(root, "GRANT INSERT ON shop.orders TO bi").await;
    let then = rows(root, "SELECT @@tidb_current_ts").await.concat();
    let snapshots = "SELECT snapshot_id FROM fuse_snapshot('shop', 'orders')";
    let snapshot = rows(root, snapshots).await.remove(0);
    let mut sessions = Vec::new();
    for start in [
        "SELECT 1",
        "BEGIN",
        "SET autocommit = 0",
        &format!("START TRANSACTION READ ONLY AS OF TIMESTAMP {then}"),
        "SET @@tidb_read_staleness = -5",
    ] {
        let mut bi = log_in(&second, "bi").await;
        run(&mut bi, start).await;
        assert_eq!(rows(&mut bi, READ).await, ["2"]);
        let prepared = bi.prep(READ).await.unwrap();
        sessions.push((bi, prepared));
    }
    let mut writers = Vec::new();
    for commit in ["COMMIT", "BEGIN", "SET autocommit = 1"] {
        let mut bi = log_in(&second, "bi").await;
        run(
            &mut bi,
            "SET autocommit = 0; INSERT INTO shop.orders VALUES (3, '')",
        )
        .await;
        writers.push((bi, commit));
    }

    run(root, "REVOKE ALL FROM bi").await;
    run(
        root,
        &format!("ALTER TABLE shop.orders FLASHBACK TO (SNAPSHOT => '{snapshot}')"),
    )
    .await;
    for (bi, prepared) in &mut sessions {
        assert_eq!(code(bi, READ).await, 1142);
        assert_eq!(
            code_of(bi.exec_drop(&*prepared, ()).await.unwrap_err()).0,
            1142
        );
        assert_eq!(rows(bi, "SHOW GRANTS").await.len(), 1);
        assert_eq!(rows(bi, "SHOW DATABASES").await.len(), 2);
    }
    for past in [
        format!("{READ} AS OF TIMESTAMP {then}"),
        format!("{READ} AT (SNAPSHOT => '{snapshot}')"),
    ] {
        assert_eq!(code(&mut sessions[0].0, &past).await, 1142);
    }
    for (bi, commit) in &mut writers {
        let error = refusal(bi, commit).await;
        assert!(
            error.0 == 1142 && error.2.contains("rolled back"),
            "{error:?}"
        );
        run(bi, "COMMIT").await;
    }
    assert_eq!(rows(root, READ).await, ["2"]);
}

#[tokio::test]
async fn a_drop_or_a_new_password_ends_the_users_other_connections() {
    let (first, mut root) = shop(&[]).await;
    let (second, root) = (start_in(first.folder(), &[]), &mut root);
    let (mut own, mut other) = (log_in(&first, "bi").await, log_in(&second, "bi").await);
    run(root, "ALTER USER bi IDENTIFIED BY 'hunter2'").await;
    run(&mut other, READ).await;

    run(
        &mut own,
        "ALTER USER USER() IDENTIFIED BY 'new'; SET PASSWORD = 'newer'",
    )
    .await;
    own.reset().await.unwrap();
    run(&mut own, READ).await;
    assert_eq!(code(&mut other, "SELECT 1").await, 1045);
    assert!(other.ping().await.is_err());
    let old = Conn::new(options(&second, "bi")).await;
    assert_eq!(code_of(old.unwrap_err()).0, 1045);
    Conn::new(options(&second, "bi").pass(Some("newer")))
        .await
        .unwrap();

    run(root, "DROP USER bi; CREATE USER bi IDENTIFIED BY 'newer'").await;
    assert_eq!(rows(root, "SHOW GRANTS FOR bi").await.len(), 1);
    assert_eq!(code(&mut own, "SELECT 1").await, 1045);
}

#[tokio::test]
async fn grants_stay_with_a_name() {
    let (server, mut root) = shop(&[]).await;
    let (root, bi) = (&mut root, &mut log_in(&server, "bi").await);
    run(
        root,
        "REVOKE ALL FROM bi; GRANT SELECT ON shop.orders TO bi",
    )
    .await;
    run(root, "RENAME TABLE shop.orders TO shop.old").await;
    assert_eq!(code(bi, "SELECT * FROM shop.old").await, 1142);
    assert_eq!(code(bi, READ).await, 1146);
    run(root, "CREATE TABLE shop.orders AS SELECT 1 AS id").await;
    assert_eq!(rows(bi, READ).await, ["1"]);
    run(root, "DROP DATABASE shop; UNDROP DATABASE shop").await;
    assert_eq!(rows(bi, "SHOW TABLES FROM shop").await, ["orders"]);
}

#[tokio::test]
async fn users_outlast_layers_erasure_and_a_backup() {
    let (server, mut root) = shop(&[]).await;
    // So many that the commits soon move them to a layer.
    for table in 0..150 {
        let grant = format!("GRANT SELECT ON shop.{}{table} TO bi", "t".repeat(60));
        run(&mut root, &grant).await;
    }
    let folder = std::sync::Arc::new(tempfile::TempDir::new().unwrap());
    let stored = upfuse_storage::Database::open(server.path("db").to_str().unwrap()).unwrap();
    stored
        .backup(folder.path().join("db").to_str().unwrap())
        .unwrap();
    run(&mut root, "VACUUM RETAIN 0 HOURS").await;
    for folder in [server.folder(), folder] {
        let server = start_in(folder, &[]);
        let bi = &mut log_in(&server, "bi").await;
        assert_eq!(rows(bi, "SHOW GRANTS").await.len(), 152);
    }
}
