//! A running mirror in the metrics, in Grafana and on the dashboard.

use super::browser::run_scenarios;
use super::prometheus::{Prometheus, assert_promtool_accepts_metrics};
use super::{get, sample};
use crate::mirror::servers::Server as _;
use crate::mirror::servers::postgres::Postgres;
use crate::server::{Server, wait_until};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, Prometheus and Chromium"]
async fn a_mirror_shows_in_prometheus_grafana_and_the_dashboard() {
    // The source's client runs a runtime of its own.
    let source = tokio::task::block_in_place(Postgres::shared);
    let run = |sql: &str| tokio::task::block_in_place(|| source.run(sql));
    run("CREATE TABLE t (id int PRIMARY KEY, v int)");
    run("INSERT INTO t SELECT n, 0 FROM generate_series(1, 50) n");
    let server = Server::start(&["--mirror", &source.url()]);
    let prometheus = Prometheus::scraping(&server).await;
    let database = source.database();
    let scrape = || get(server.http_port, "/metrics").body;
    let following = format!(r#"fuse_mirror_phase{{database="{database}",phase="following"}} 1"#);
    wait_until("the mirror follows", async || scrape().contains(&following)).await;

    let work = async || {
        run("DO $$ BEGIN FOR n IN 1..4 LOOP UPDATE t SET v = v + 1 WHERE id = 1; END LOOP; END $$");
    };
    prometheus.fill("grafana-mirror.json", work).await;
    prometheus.assert_has_metrics_of_alerts(|name| name.starts_with("fuse_mirror_"));
    assert_promtool_accepts_metrics(&server);
    let metrics = scrape();
    let of = |name| {
        sample(
            &metrics,
            &format!(r#"fuse_mirror_{name}_total{{database="{database}"}}"#),
        )
    };
    assert_eq!(of("rows_copied"), 50.0);
    assert!(of("changes_read") > of("changes_written") && of("changes_written") > 0.0);
    assert!(
        !metrics.contains("://") && !metrics.contains("127.0.0.1"),
        "{metrics}"
    );
    let (port, folder) = (server.http_port.to_string(), server.path("db"));
    run_scenarios(&["mirror", &port, folder.to_str().unwrap(), database]);
    drop(server);
    tokio::task::block_in_place(|| drop(source));
}
