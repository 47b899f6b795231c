//! What each key means.

use jiff::civil::time;
use landfall_model::time::{Millis, Moment};
use landfall_project::{Project, parse_duration};
use landfall_scheduler::workflow::{
    CatchUp, Due, Need, Period, Prioritize, Rerun, Retry, Sla, Task, When, Window,
};

use crate::{assert_matches, example, load, needs, task};

const ONE_TASK: &str = "tasks: {only: {shell: 'true'}}";

#[test]
fn everything_but_a_task_and_its_action_is_optional() {
    let project = load("", &[("nested/plain", ONE_TASK)]);
    let workflow = &project.definitions.workflows["plain"];
    assert_eq!(workflow.tasks, [Task::named("only")]);
    assert_eq!(workflow.timetable.describe(), "Started by hand");
    assert_eq!(project.definitions.timezone.iana_name(), Some("UTC"));
    assert_eq!(project.definitions.prioritize, Prioritize::Forecast);
    assert_eq!(project.details["plain"].file, "workflows/nested/plain.yaml");
    assert_matches(&project.warnings, &[]);
}

#[test]
fn every_workflow_and_task_key_is_loaded() {
    let orders = "
name: orders
description: All orders
owner: trade
schedule: 0 1 * * *
timezone: Europe/Berlin
start: 2026-01-01
end: 2026-12-31
ds_offset: 0
max_active_runs: 2
catch_up: all
renamed_from: sales
tasks:
  first: {shell: 'true'}
  second:
    description: The second
    shell: 'true'
    owner: bi
    needs: [first, orders/first, {task: second, period: week, offset: -1}]
    when: all_done
    pool: {db: 2, cluster: 1}
    queue: cpu
    priority: -3
    retries: 4
    retry_delay: 30s
    retry_backoff: 1.5
    max_retry_delay: 1h30m
    timeout: 2d
    sla: {by: '07:00', day: 1, importance: 4}
    rerun: never
    renamed_from: [old/second]
    params: {region: east}
";
    let project = load("pools: {db: 2, cluster: 9}", &[("file", orders)]);
    let workflow = &project.definitions.workflows["orders"];
    let description = "At 01:00, every day (Europe/Berlin), from 2026-01-01, until 2026-12-31";
    assert_eq!(workflow.timetable.describe(), description);
    assert_eq!(workflow.timetable.next_after(Moment(0)).unwrap().ds.to_string(), "2026-01-01");
    assert_eq!((workflow.max_active_runs, workflow.catch_up), (Some(2), CatchUp::All));
    assert_eq!(workflow.renamed_from, ["sales"]);
    assert_eq!(task(&project, "orders", "first").owner.as_deref(), Some("trade"));
    let window = Window { period: Some(Period::Week), offset: -1 };
    let last_week = Need::OtherRuns { workflow: "orders".into(), task: "second".into(), window };
    let expected = Task {
        name: "second".into(),
        owner: Some("bi".into()),
        needs: vec![Need::SameRun { task: 0 }, last_week],
        when: When::AllDone,
        pools: vec![("cluster".into(), 1), ("db".into(), 2)],
        queue: "cpu".into(),
        priority: -3,
        retry: Retry {
            retries: 4,
            delay: Millis::seconds(30),
            backoff: 1.5,
            max_delay: Some(Millis::minutes(90)),
        },
        timeout: Some(Millis::days(2)),
        sla: Some(Sla { due: Due::By { time: time(7, 0, 0, 0), day: Some(1) }, importance: 4 }),
        rerun: Rerun::Never,
        is_serial: false,
        branching: None,
        fan_out: None,
        lineage: Default::default(),
        renamed_from: vec!["old/second".into()],
    };
    assert_eq!(workflow.tasks[1], expected);
    let details = project.task("orders", "second").unwrap();
    assert_eq!(details.description.as_deref(), Some("The second"));
    assert_eq!(details.params["region"], "east");
    assert_eq!(project.details["orders"].description.as_deref(), Some("All orders"));
}

#[test]
fn service_settings_are_loaded() {
    let settings = "
prioritize: graph
owners: {trade: {run_as: etl}, bi: }
retention: {logs: 7d}
limits: {log_size: 2MiB}
connections: {mart: {url: 'sqlite:///mart.db'}}
test_connections: {mart: {url: 'sqlite:///scratch.db'}}
alerting:
  receivers: {ops: {webhook: {url: 'http://127.0.0.1:9000/hook'}}}
  route: {receiver: ops, group_wait: 5s}
";
    let project = load(settings, &[("a", &format!("owner: trad\n{ONE_TASK}"))]);
    let Project { settings, connections, warnings, definitions, .. } = project;
    assert_eq!(definitions.prioritize, Prioritize::Graph);
    assert_eq!((settings.run_as(Some("trade")), settings.run_as(Some("bi"))), (Some("etl"), None));
    assert_eq!(settings.retention.logs, Millis::days(7));
    assert_eq!(settings.retention.history, Millis::days(400));
    assert_eq!(settings.limits.log_size, 2 << 20);
    assert_eq!(settings.alerting.route.grouping.group_wait, Millis::seconds(5));
    assert_eq!(settings.alerting.route.grouping.group_interval, Millis::seconds(50));
    assert_eq!(connections["mart"].endpoint(true).unwrap().url, "sqlite:///scratch.db");
    assert_matches(&warnings, &["a:1:8 `trad` is not among the `owners`…did you mean `trade`?"]);
}

#[test]
fn a_calendar_limits_a_schedule_to_its_workdays() {
    let settings = "
calendars:
  gulf: {weekend: [fri, Saturday], holidays: [2026-03-02..2026-03-03], make_up_days: 2026-03-07}
";
    let days = |keys: &str| -> Vec<String> {
        let text = format!("schedule: '@daily'\nstart: 2026-03-01\n{keys}\n{ONE_TASK}");
        let project = load(settings, &[("a", &text)]);
        let ticks = project.definitions.workflows["a"].timetable.ticks(Moment(0), Moment(i64::MAX));
        let zone = &project.definitions.timezone;
        ticks.take(4).map(|tick| tick.at.rfc3339(zone)[5..10].to_owned()).collect()
    };
    assert_eq!(days("calendar: gulf"), ["03-01", "03-04", "03-05", "03-07"]);
    assert_eq!(days("calendar: gulf\nworkday: 3"), ["03-05", "04-05", "05-05", "06-03"]);
}

#[test]
fn durations_need_an_unambiguous_unit() {
    for (text, minutes) in [("0", 0), ("1h 30m", 90), ("1.5h", 90), ("2H", 120), ("5 min", 5)] {
        assert_eq!(parse_duration(text), Ok(Millis::minutes(minutes)), "{text}");
    }
    for (text, cause) in [("90", "no unit"), ("5M", "months"), ("-1h", "not a"), ("200y", "long")] {
        assert!(parse_duration(text).unwrap_err().to_string().contains(cause), "{text}");
    }
}

#[test]
fn the_example_is_valid_without_warnings() {
    let project = Project::load(&example()).unwrap();
    assert_matches(&project.warnings, &[]);
    let copies = ["ingest/copy_orders", "ingest/copy_refunds", "ingest/copy_products"];
    assert_eq!(needs(&project, "sales", "daily_sales"), copies);
}
