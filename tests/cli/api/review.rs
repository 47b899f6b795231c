//! `review`, `explain` of a past run, and their pages and metrics.

use std::fmt::Write as _;

use landfall_model::time::{Millis, Moment};
use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;
use super::questions::{import_history, tonight};
use crate::sandbox::Sandbox;

pub const MART: &str = "
name: mart
owner: finance
tasks:
  load: {shell: 'true', owner: trade}
  report: {shell: 'true', needs: [load], sla: {within: 1h}}
";

/// March 1, 2026, in days since the epoch.
const MARCH: i64 = 20_513;

/// 28 nights of [`MART`]. `load` takes a minute longer every other night, and on the 10th it fails
/// and is repaired 90 minutes later.
pub fn history(first_day: i64) -> String {
    let mut file = String::from("workflow,task,scheduled_at,attempt,started_at,ended_at,status\n");
    for day in 1..=28 {
        let at = |minute| {
            (Moment(0) + Millis::days(first_day + day - 1) + Millis::minutes(minute)).timestamp()
        };
        let mut row = |task, attempt, start, end, status| {
            writeln!(file, "mart,{task},{},{attempt},{},{},{status}", at(0), at(start), at(end))
                .unwrap();
        };
        let (attempt, start) = if day == 10 { (2, 70) } else { (1, 0) };
        if day == 10 {
            row("load", 1, 0, 5, "failed");
        }
        let end = start + 20 + day / 2;
        row("load", attempt, start, end, "success");
        row("report", 1, end, end + 10, "success");
    }
    file
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part} in its place in:\n{text}")).1
    });
}

fn page(node: &Node, path: &str) -> String {
    node.get(path).as_str().unwrap().to_owned()
}

const ANSWERS: [&str; 8] = [
    "Are we getting better?",
    "27 of 28",
    "causes the",
    "1h 30m",
    "What should we fix or buy first?",
    "never fails",
    "What can we promise?",
    "2026-0",
];

#[test]
fn a_file_and_the_store_give_the_same_review_and_explanation() {
    let sandbox = Sandbox::with(&[
        ("landfall.yaml", ""),
        ("workflows/mart.yaml", MART),
        ("history.csv", &history(MARCH)),
    ]);
    let output = |line: &str| sandbox.output(&line.split(' ').collect::<Vec<_>>());
    output("import . --history history.csv");
    let review = output("review . --history history.csv");
    assert_in_order(&review, &ANSWERS);
    assert_eq!(review, output("review"));
    assert!(output("review --from 2026-03-11 --to 2026-03-20").contains("10 of 10 SLAs"));
    assert!(output("review --to 2025-01-01").contains("No SLA fell due"));
    assert_fails(sandbox.run(&["review", "--from=2026-03-02", "--to=2026-03-01"]), 2, "before");

    let explained = output("explain . --history history.csv --task mart/report --tick 2026-03-10");
    let parts =
        ["45m after its deadline", "`mart/load` failed; owner trade", "Where the time went"];
    assert_in_order(&explained, &parts);
    assert_in_order(&explained, &["would have said", "What would have saved it", "never fails"]);
    assert_eq!(explained, output("explain --last"));
    assert_fails(sandbox.run(&["explain", "--task=mart/reprot"]), 2, "is not a `workflow/task`");
}

#[test]
fn a_service_answers_for_imported_nights_on_its_page_and_in_its_metrics() {
    let node = Node::with(&[("mart", MART)]);
    assert!(page(&node, "/fragments/review").contains("No SLA fell due"));
    node.sandbox.write("copy/history.csv", history(MARCH));
    node.output("import . --history copy/history.csv");
    assert_in_order(&node.output("review"), &ANSWERS);
    assert_in_order(&page(&node, "/fragments/review"), &ANSWERS);
    assert!(page(&node, "/review?to=2026-03-09").contains("/fragments/review?to=2026-03-09"));
    assert!(page(&node, "/fragments/review?to=2026-03-09").contains("9 of 9"));
    assert_refused(node.call(ADMIN, "GET review?from=March", Value::Null), 400, "from: `March`");
    assert_eq!(node.get("review")["as_of"], node.get("review")["as_of"], "the answer is kept");

    let saved = r#"landfall_review_saved_misses{change="mart/load never fails",window="30d"} 1"#;
    let metrics = eventually_blocking("the review's metrics", || {
        Some(page(&node, "/metrics")).filter(|metrics| metrics.contains(saved))
    });
    let caused = r#"landfall_review_misses_caused{of="others",owner="trade",window="30d"} 1"#;
    assert!(metrics.contains(caused), "{metrics}");
    let past = node.get("explain?task=mart/report&scheduled_at=2026-03-10T00:00:00Z");
    assert_eq!(past["retrospective"]["landed_at"], "2026-03-10T09:45:00+08:00");
}

#[test]
fn a_run_that_landed_late_is_explained_by_its_incident() {
    let flaky = "
name: mart
owner: finance
tasks:
  load: {shell: 'test -e $HERE/open', owner: trade}
  report: {shell: 'true', needs: [load], sla: {within: 2s}}
";
    let node = Node::with(&[("mart", flaky)]);
    node.ask("POST workflows/mart/runs", json!({}));
    let outcome = || node.get("sla-outcomes")["items"][0].clone();
    let incident =
        eventually_blocking("a miss with its incident", || outcome()["incident"].as_i64());
    let failed = eventually_blocking("an alert", || {
        let alerts = node.get("alerts")["items"].as_array()?.clone();
        alerts.into_iter().find(|alert| alert["labels"]["alertname"] == "TaskFailed")
    });
    node.ask(&format!("POST alerts/{}/acknowledge", failed["id"].as_str().unwrap()), json!({}));
    node.sandbox.write("open", "");
    node.output("clear mart/load --run 1 --downstream");
    let is_over = || node.get(&format!("incidents/{incident}"))["landed_at"].is_string();
    eventually_blocking("a landing", || {
        (outcome()["landed_at"].is_string() && is_over()).then_some(())
    });

    let past = &node.json("explain --last")["retrospective"];
    assert_eq!(
        (&past["cause"]["subject"], &past["cause"]["owner"]),
        (&json!("mart/load"), &json!("trade"))
    );
    assert_eq!(past["rescues"][0]["change"], "never_fails");
    assert_eq!(past["forecasts_replayed"], false);
    let sla = page(&node, "/slas/mart/report");
    let fragment = sla.split('"').find(|url| url.starts_with("/fragments/retrospective")).unwrap();
    assert_in_order(
        &page(&node, fragment),
        &["would have saved it", "never fails", "Where the time went"],
    );
    let (charged, cause) = (&past["cause"], &node.get("review")["causes"][0]);
    assert_eq!((&charged["incident"], &cause["incidents"]), (&json!(incident), &json!([incident])));
    for time in ["acknowledge_seconds", "mend_seconds"] {
        assert!(cause[time].is_number() && cause[time] == charged[time], "{cause} {charged}");
    }
}

#[test]
fn capacity_puts_the_bottleneck_first() {
    let tasks = "{north: {shell: 'true', pool: db}, south: {shell: 'true', pool: db}}";
    let orders = format!("name: orders\n{}tasks: {tasks}", tonight());
    let node = Node::with_settings("pools: {archive: 9, db: 1}", &[("orders", &orders)]);
    import_history(&node, &[("north", 1800), ("south", 1800)]);
    let capacity = eventually_blocking("a bottleneck", || {
        Some(page(&node, "/capacity")).filter(|page| page.contains("The bottleneck: Pool db"))
    });
    assert_in_order(&capacity, &["The bottleneck", "load of Pool db", "Pool archive", "Workers"]);
}
