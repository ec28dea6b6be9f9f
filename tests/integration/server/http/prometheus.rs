//! A real Prometheus, with the rules and Grafana dashboards that upfuse ships.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{HOSTILE_NAME, get, get_json, percent_encoded};
use crate::server::{Server, rows, tool, wait_until};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring");

/// Scrapes one server, and ends when it is dropped.
pub struct Prometheus {
    child: Child,
    port: u16,
    folder: TempDir,
}

impl Prometheus {
    pub async fn scraping(server: &Server) -> Self {
        let folder = TempDir::new().unwrap();
        let config = serde_json::json!({
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": [format!("{MONITORING}/alerts.yml")],
            "scrape_configs": [{
                "job_name": "upfuse",
                "static_configs": [{"targets": [format!("127.0.0.1:{}", server.http_port)]}],
            }],
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        let log = folder.path().join("log");
        let child = Command::new(tool("prometheus/bin/prometheus"))
            .args([
                "--config.file=config.yml",
                "--storage.tsdb.path=data",
                "--web.listen-address=127.0.0.1:0",
            ])
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut prometheus = Self {
            child,
            port: 0,
            folder,
        };
        wait_until("Prometheus is ready", async || {
            let log = fs::read_to_string(&log).unwrap();
            assert_eq!(prometheus.child.try_wait().unwrap(), None, "{log}");
            let listening = log
                .lines()
                .find(|line| line.contains(r#"msg="Listening on""#));
            let port = listening.and_then(|line| line.rsplit(':').next()?.parse().ok());
            prometheus.port = port.unwrap_or(0);
            port.is_some_and(|port| get(port, "/-/ready").status == 200)
        })
        .await;
        prometheus
    }

    fn query(&self, expression: &str) -> Vec<Value> {
        let path = format!("/api/v1/query?query={}", percent_encoded(expression));
        get_json(self.port, &path)["data"]["result"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Repeats `work` until every query of a Grafana dashboard has given a number.
    pub async fn fill(&self, dashboard: &str, mut work: impl AsyncFnMut()) {
        let text = fs::read_to_string(format!("{MONITORING}/{dashboard}")).unwrap();
        let dashboard: Value = serde_json::from_str(&text).unwrap();
        let panels = dashboard["panels"].as_array().unwrap().iter();
        let targets = panels
            .filter_map(|panel| panel["targets"].as_array())
            .flatten();
        let expressions = targets.map(|target| target["expr"].as_str().unwrap());
        let mut empty: Vec<_> = expressions
            .map(|text| {
                text.replace("$instance", ".*")
                    .replace("$__rate_interval", "5m")
            })
            .collect();
        assert_eq!(empty.len(), text.matches(r#""expr""#).count());
        let servers = dashboard["templating"]["list"][1]["query"]
            .as_str()
            .unwrap();
        let servers = servers
            .strip_prefix("label_values(")
            .unwrap()
            .strip_suffix(", instance)");
        empty.push(servers.unwrap().into());
        let is_number = |series: &Value| {
            series["value"][1]
                .as_str()
                .unwrap()
                .parse()
                .is_ok_and(f64::is_finite)
        };
        let mut reported = 0;
        wait_until("every query has data", async || {
            work().await;
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            empty.retain(|expression| !self.query(expression).iter().any(is_number));
            if std::mem::replace(&mut reported, empty.len()) != empty.len() {
                println!(
                    "{} queries have no data, such as {:?}",
                    empty.len(),
                    empty.first()
                );
            }
            empty.is_empty()
        })
        .await;
    }

    /// Checks that the metrics which the alert rules name, of those `wanted`, exist.
    pub fn assert_has_metrics_of_alerts(&self, wanted: impl Fn(&str) -> bool) {
        let rules = fs::read_to_string(format!("{MONITORING}/alerts.yml")).unwrap();
        let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let names: Vec<_> = words
            .filter(|word| word.starts_with("fuse_") && wanted(word))
            .collect();
        assert!(!names.is_empty());
        for name in names {
            assert!(
                !self
                    .query(&format!("last_over_time({name}[5m])"))
                    .is_empty(),
                "{name}"
            );
        }
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.folder.path().join("log"));
            eprintln!("Prometheus said:\n{}", log.unwrap_or_default());
        }
    }
}

#[track_caller]
fn promtool(arguments: &[&str], input: Stdio) {
    let mut command = Command::new(tool("prometheus/bin/promtool"));
    let output = command.args(arguments).stdin(input).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{said}");
}

#[track_caller]
pub fn assert_promtool_accepts_metrics(server: &Server) {
    let (scraped, response) = (
        server.path("metrics.txt"),
        get(server.http_port, "/metrics"),
    );
    assert!(response.body.contains("fuse_build_info"), "{response:?}");
    fs::write(&scraped, response.body).unwrap();
    promtool(&["check", "metrics"], File::open(scraped).unwrap().into());
}

#[test]
#[ignore = "needs Prometheus"]
fn each_alert_fires_on_its_trouble_and_none_on_a_healthy_server() {
    promtool(
        &["check", "rules", &format!("{MONITORING}/alerts.yml")],
        Stdio::null(),
    );
    let cases = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/integration/server/http/alerts.yml"
    );
    promtool(&["test", "rules", cases], Stdio::null());
}

#[tokio::test]
#[ignore = "needs Prometheus"]
async fn prometheus_scrapes_the_server_and_every_grafana_query_has_data() {
    let server = Server::start(&[]);
    assert_promtool_accepts_metrics(&server);
    let prometheus = Prometheus::scraping(&server).await;
    let mut connection = server.connect().await;
    let table = format!("`{HOSTILE_NAME}`");
    rows(
        &mut connection,
        &format!("CREATE TABLE {table} (id BIGINT PRIMARY KEY) row_per_block = 100"),
    )
    .await;
    rows(
        &mut connection,
        &format!("INSERT INTO {table} SELECT number FROM numbers(1000)"),
    )
    .await;
    rows(
        &mut connection,
        &format!("CREATE STREAM s ON TABLE {table}"),
    )
    .await;
    let work = async || {
        rows(&mut connection, &format!("REPLACE INTO {table} VALUES (7)")).await;
        rows(
            &mut connection,
            &format!("SELECT * FROM {table} WHERE id = 7"),
        )
        .await;
    };
    prometheus.fill("grafana.json", work).await;
    prometheus.assert_has_metrics_of_alerts(|name| !name.starts_with("fuse_mirror_"));
    let tables = prometheus.query("last_over_time(fuse_table_rows[5m])");
    assert_eq!(tables[0]["metric"]["table"], HOSTILE_NAME);
    assert_promtool_accepts_metrics(&server);
}
