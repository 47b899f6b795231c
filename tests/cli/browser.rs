//! The pages in a real browser. The tests themselves are in `tests/browser/`.

use std::process::Command;

#[test]
#[ignore = "needs Chromium, oidc-provider and slapd: run tests/services.sh"]
fn logins_go_through_each_provider_in_chromium() {
    run(&["login"]);
}

#[test]
#[ignore = "needs Chromium and Node.js: run tests/services.sh"]
fn the_pages_work_in_chromium() {
    run(&["night", "authoring", "access"]);
}

#[test]
#[ignore = "needs Chromium and Node.js: run tests/services.sh"]
fn drafts_are_checked_tested_and_merged_in_chromium() {
    run(&["editing"]);
}

#[test]
#[ignore = "needs Chromium and Node.js: run tests/services.sh"]
fn runs_are_operated_in_chromium() {
    run(&["operating", "reading"]);
}

#[test]
#[ignore = "needs Chromium and Node.js: run tests/services.sh"]
fn the_pages_are_usable_in_chinese_and_by_keyboard_in_chromium() {
    run(&["usability"]);
}

#[test]
#[ignore = "needs Chromium, Node.js, nginx and PostgreSQL: run tests/services.sh"]
fn the_pages_work_in_chromium_behind_a_proxy_with_a_remote_worker() {
    run(&["remote"]);
}

fn run(files: &[&str]) {
    let mut node = Command::new("node");
    node.args(["--test", "--test-concurrency=1", "--test-reporter=spec"]);
    node.args(files.iter().map(|name| format!("tests/browser/{name}.test.js")));
    node.current_dir(env!("CARGO_MANIFEST_DIR")).env("LANDFALL", env!("CARGO_BIN_EXE_landfall"));
    let output = node.output().expect("node is on PATH");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !report.contains("pass 0"), "{report}");
}
