//! The dashboard in headless Chromium. The scenarios are in `browser/`, and start their own servers.

use std::process::Command;

#[track_caller]
pub fn run_scenarios(arguments: &[&str]) {
    let python = std::env::var_os("UPFUSE_TEST_PYTHON");
    let scenarios = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/integration/server/http/browser"
    );
    let output = Command::new(
        python.expect("UPFUSE_TEST_PYTHON is not set; run this test with scripts/test"),
    )
    .args(["-B", scenarios, env!("CARGO_BIN_EXE_upfuse")])
    .args(arguments)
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
fn a_write_shows_with_its_funnel_advice_and_map() {
    run_scenarios(&["funnel"]);
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_tells_what_is_so_now_or_says_that_it_cannot() {
    run_scenarios(&["freshness"]);
}

#[test]
#[ignore = "needs Chromium"]
fn running_and_logged_queries_show_as_they_were() {
    run_scenarios(&["statements"]);
}
