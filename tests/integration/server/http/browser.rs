//! The dashboard in headless Chromium. The scenarios are in `browser.py`.

use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::HOSTILE_NAME;
use crate::server::Server;

#[track_caller]
pub fn run_scenario(server: &Server, scene: &str, argument: &str) {
    let python = std::env::var_os("UPFUSE_TEST_PYTHON");
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/integration/server/http/browser.py"
    );
    let ports = [server.http_port, server.mysql_port].map(|port| port.to_string());
    let output = Command::new(
        python.expect("UPFUSE_TEST_PYTHON is not set; run this test with scripts/test"),
    )
    .args([script, scene, argument])
    .args(ports)
    .output()
    .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
#[ignore = "needs Chromium"]
fn a_click_on_a_write_shows_its_funnel_and_map_with_the_numbers_of_system_metrics() {
    run_scenario(&Server::start(&[]), "funnel", "");
}

#[test]
#[ignore = "needs Chromium"]
fn names_values_and_sql_show_as_text_behind_a_password() {
    let folder = Arc::new(TempDir::new().unwrap());
    let server = Server::start_in(folder, &[], &[("UPFUSE_PASSWORD", "sesame")]);
    run_scenario(&server, "hostile", HOSTILE_NAME);
}

#[test]
#[ignore = "needs Chromium"]
fn the_map_finds_one_block_among_ten_thousand() {
    run_scenario(&Server::start(&[]), "large", "");
}
