//! What it takes to read a stream, and to advance it.

use super::{DENIED, code, log_in, run, shop};
use crate::server::rows;

#[tokio::test]
async fn a_stream_needs_select_on_its_table_and_delete_to_be_advanced() {
    let (server, mut root) = shop(&[]).await;
    let setup = "CREATE STREAM shop.news ON TABLE shop.orders SHOW_INITIAL_ROWS = TRUE;
        CREATE STREAM shop.finds ON TABLE vault.gold SHOW_INITIAL_ROWS = TRUE;
        CREATE STREAM vault.own ON TABLE vault.gold;
        CREATE TABLE shop.log (id INT);
        GRANT INSERT, CREATE ON shop.* TO bi";
    run(&mut root, setup).await;
    let mut user = log_in(&server, "bi").await;
    let (count, consume) = (
        "SELECT count(*) FROM shop.news",
        "INSERT INTO shop.log SELECT id FROM shop.news",
    );
    for sql in [
        consume,
        "SELECT * FROM shop.finds",
        "DESCRIBE shop.finds",
        "SELECT * FROM vault.gold CHANGES AT (OFFSET => 0)",
        "CREATE STREAM shop.mine ON TABLE vault.gold",
        "DROP STREAM shop.news",
        "SHOW STREAMS FROM vault",
        "SHOW CREATE STREAM vault.own",
        "SHOW CREATE STREAM shop.finds",
    ] {
        assert!(DENIED.contains(&code(&mut user, sql).await), "{sql}");
    }
    assert_eq!(
        rows(&mut user, "SELECT name FROM system.streams").await,
        ["news"]
    );
    assert_eq!(rows(&mut user, count).await, ["2"]);
    run(&mut root, "GRANT DELETE ON shop.news TO bi").await;
    run(&mut user, consume).await;
    assert_eq!(rows(&mut user, count).await, ["0"]);
}
