//! The tree, grouping and timing.

use landfall_alerting::{Alert, BadMatcher, Matcher, Severity, annotation, label};

use crate::scenario::Scenario;
use crate::{alert, at_risk, blocked, config, failed, time};

const TRADE: &str = "owners: {trade: {CHAT}}";

#[test]
fn an_owner_hears_once_then_is_reminded_then_hears_of_the_recovery() {
    let mut scenario = Scenario::new(TRADE);
    scenario.at("01:00").firing([failed("orders/load", "trade")]);
    scenario.at("02:00").firing([failed("orders/load", "trade").with("attempt", 2)]);
    scenario.at("06:00").expect(["01:00:30 trade new: load", "05:00:30 trade repeat: load"]);
    scenario.firing([]).at("12:00").expect(["06:00:00 trade recovered: -load"]);
}

#[test]
fn an_alert_that_ends_within_the_first_wait_is_never_sent() {
    let mut scenario = Scenario::new(TRADE);
    scenario.firing([failed("orders/load", "trade")]).at("00:00:20").firing([]);
    scenario.at("01:00").expect([]);
}

#[test]
fn an_alert_that_flaps_between_messages_is_not_news() {
    let mut scenario = Scenario::new(TRADE);
    scenario.firing([failed("orders/load", "trade")]).at("00:01").firing([]);
    scenario.at("00:02").firing([failed("orders/load", "trade")]);
    scenario.at("01:00").expect(["00:00:30 trade new: load"]);
}

#[test]
fn a_group_sends_its_changes_together_once_the_interval_has_passed() {
    let mut scenario = Scenario::new(TRADE);
    let [a, b, c] = ["w/a", "w/b", "w/c"].map(|task| blocked(task, "trade", "users/load"));
    scenario.firing([a.clone()]).at("00:01").firing([a.clone(), b.clone()]);
    scenario.at("00:02").firing([b, c]).at("01:00");
    scenario.expect(["00:00:30 trade new: a", "00:05:30 trade new: -a b c"]);
}

#[test]
fn one_failure_that_blocks_fifty_tasks_sends_one_message_to_each_of_three_owners() {
    let mut scenario = Scenario::new("owners: {ads: {CHAT}, bi: {CHAT}, trade: {CHAT}}");
    let cause = failed("users/load", "trade");
    let owners = ["ads", "bi", "trade"].into_iter().cycle().take(50).enumerate();
    let effects = owners.map(|(n, owner)| blocked(&format!("w/t{n}"), owner, "users/load"));
    scenario.firing([cause.clone()]).at("00:00:20").firing(effects.chain([cause])).at("03:00");
    scenario.expect([
        "00:00:30 trade new: 17 alerts",
        "00:00:50 ads new: 17 alerts",
        "00:00:50 bi new: 17 alerts",
    ]);
}

#[test]
fn only_a_new_worst_is_told_again() {
    let mut scenario = Scenario::new(TRADE);
    let risk = |level: u32| [at_risk("orders/report", "trade").with(annotation::LEVEL, level)];
    scenario.firing(risk(1)).at("00:10").firing(risk(0)).at("00:20").firing(risk(1));
    scenario.at("00:30").firing(risk(2)).at("01:00");
    scenario.expect(["00:00:30 trade new: report", "00:30:00 trade worse: report"]);
}

#[test]
fn a_changed_cause_is_not_news_but_a_higher_severity_is() {
    let mut scenario = Scenario::new(TRADE);
    scenario.firing([blocked("w/a", "trade", "one/cause")]).at("00:10");
    let moved = blocked("w/a", "trade", "another/cause");
    scenario.firing([moved.clone()]).at("00:20").expect(["00:00:30 trade new: a"]);
    scenario.firing([moved.with_label(label::SEVERITY, "critical")]);
    scenario.expect(["00:20:00 trade worse: a"]);
}

#[test]
fn a_risk_that_becomes_a_miss_is_no_recovery_to_people() {
    let mut scenario = Scenario::new(
        "owners: {trade: {CHAT}}\nalerting: {receivers: {ops: {HOOK}}, route: {receiver: ops}}",
    );
    scenario.firing([at_risk("orders/report", "trade")]).at("01:00");
    scenario.expect(["00:00:30 trade new: report", "00:00:30 ops new: report"]);
    let missed = alert("SlaMissed", Severity::Critical, "orders/report", "trade");
    scenario.firing([missed.with(annotation::REPLACES, "SlaAtRisk")]).at("02:00").expect([
        "01:00:00 ops replaced: -report",
        "01:00:30 trade new: report",
        "01:00:30 ops new: report",
    ]);
}

#[test]
fn the_tree_has_alertmanagers_meanings() {
    let config = config(
        &"
owners: {trade: {HOOK}}
alerting:
  receivers: {ops: {HOOK}, audit: {HOOK}, dba: {HOOK}, pager: {HOOK}, nobody: {}}
  route:
    receiver: ops
    group_wait: 1m
    routes:
      - {match: {workflow: audited}, receiver: audit, continue: true}
      - matchers: ['task=~load.*']
        receiver: dba
        group_wait: 2m
        routes: [{match: {severity: critical}, receiver: pager}]
      - {matchers: [task=~l.*, workflow!=audited], receiver: nobody, notify_owner: false}"
            .replace("HOOK", "webhook: {url: 'http://127.0.0.1'}"),
    );
    let recipients = |severity, task, owner| {
        let targets = config.targets(&alert("A", severity, task, owner), time("00:00"));
        let names = targets
            .iter()
            .map(|target| format!("{} {}", target.to.name(), target.route.grouping.group_wait));
        names.collect::<Vec<_>>().join(", ")
    };
    assert_eq!(recipients(Severity::Warning, "w/report", "bi"), "ops 1m");
    assert_eq!(recipients(Severity::Warning, "w/report", "trade"), "ops 1m, trade 1m");
    assert_eq!(recipients(Severity::Warning, "w/reload", "bi"), "ops 1m");
    assert_eq!(recipients(Severity::Warning, "w/load_users", "bi"), "dba 2m");
    assert_eq!(recipients(Severity::Critical, "w/load", "bi"), "pager 2m");
    assert_eq!(recipients(Severity::Warning, "audited/load", "bi"), "audit 1m, dba 2m");
    assert_eq!(recipients(Severity::Warning, "audited/log", "bi"), "audit 1m");
    assert_eq!(recipients(Severity::Warning, "w/log", "trade"), "");
}

#[test]
fn a_route_chooses_what_is_grouped() {
    let alerts = || [failed("w/a", "trade"), failed("w/b", "bi")];
    let grouped = |by: &str| {
        let route = format!("{{receiver: ops, group_by: {by}}}");
        Scenario::new(&format!("alerting: {{receivers: {{ops: {{HOOK}}}}, route: {route}}}"))
    };
    grouped("[alertname]").firing(alerts()).at("00:01").expect(["00:00:30 ops new: a b"]);
    let apart = ["00:00:30 ops new: b", "00:00:30 ops new: a"];
    grouped("['...']").firing(alerts()).at("00:01").expect(apart);
}

#[test]
fn what_would_reach_nobody_goes_to_the_fallback() {
    let mut scenario = Scenario::new(
        "owners: {trade: {CHAT}, bi: {}}\nalerting: {receivers: {admin: {CHAT}}, fallback: admin}",
    );
    let lost = Alert::new("WorkerLost", Severity::Critical);
    scenario.firing([lost, failed("w/a", "trade"), failed("w/b", "bi")]).at("00:01").expect([
        "00:00:30 admin new: WorkerLost",
        "00:00:30 trade new: a",
        "00:00:30 admin new: b",
    ]);
}

#[test]
fn matchers_read_as_people_write_them() {
    let labels = failed("订单/a, \"b\"", "trade").labels;
    for (text, expected) in [
        ("owner=trade", true),
        (r#" owner = "trade" "#, true),
        ("owner!=trade", false),
        ("owner=~tra", false),
        ("owner=~bi|trade", true),
        (r#"owner!~"\w+""#, false),
        ("host=", true),
        ("workflow=订单", true),
        (r#"task="a, \"b\"""#, true),
    ] {
        let matcher: Matcher = text.parse().unwrap();
        assert_eq!(matcher.matches(&labels), expected, "{text}");
        assert_eq!(matcher.to_string().parse(), Ok(matcher));
    }
    for text in ["owner", "=trade", "owner==trade", "owner!trade", "owner=\"trade"] {
        assert_eq!(text.parse::<Matcher>(), Err(BadMatcher::Shape), "{text}");
    }
    assert_eq!("owner=a,task=b".parse::<Matcher>(), Err(BadMatcher::Several));
    assert!(matches!("owner=~a)|(b".parse::<Matcher>(), Err(BadMatcher::Pattern(_))));
}

#[test]
fn a_matcher_on_tables_tries_each_table() {
    let labels = Alert::default().with_label(label::TABLE, "mart.sales, ods.orders, x, y").labels;
    let matches = |text: &str| text.parse::<Matcher>().unwrap().matches(&labels);
    for text in ["table=ODS.orders", r"table=~mart\..*", "table!=ods", r#"table="x, y""#] {
        assert!(matches(text), "{text}");
    }
    for text in ["table=orders", "table!=mart.sales", "table!~ods.*", "table=", "table=~m.*y"] {
        assert!(!matches(text), "{text}");
    }
    assert!("table=".parse::<Matcher>().unwrap().matches(&Alert::default().labels));
}
