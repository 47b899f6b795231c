//! The `monitoring` key.

use landfall_model::time::Millis;

use crate::{check, load};

const WORKFLOW: &[(&str, &str)] = &[("w", "tasks: {a: {shell: 'true'}}")];

#[test]
fn the_manuals_examples_load() {
    let manual = include_str!("../../../../docs/alerts.md");
    let examples =
        manual.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap());
    let loaded: Vec<_> =
        examples.map(|example| load(example, WORKFLOW).settings.monitoring).collect();
    assert_eq!((loaded[0].sla_probability, loaded[0].sla_margin), (0.8, Millis::minutes(20)));
    assert!(loaded[0].heartbeat.is_some());
    assert!(loaded[1].log_rules["empty_load"].pattern.0.is_match("Loaded 0 rows"));
}

#[test]
fn each_mistake_is_reported_at_its_line() {
    let settings = "monitoring:
  sla_probability: 70
  heartbeat: {url: example.com, every: 10ms}
  log_rules:
    open: {match: 'rows (', alert: info}
    all: {match: 'a|', alert: info}
    huge: {match: '\\w{900}{900}', alert: info}
    idle: {match: rows}
    loud: {match: rows, alert: urgent}
";
    let expected = [
        "landfall:2:…from 0 to 1",
        "landfall:3:…not a web address",
        "landfall:3:…too often",
        "landfall:5:…unclosed group",
        "landfall:6:…matches every line",
        "landfall:7:…too complex",
        "landfall:8:…does nothing",
        "landfall:9:…one of `info`",
    ];
    check(settings, WORKFLOW, &expected);
}
