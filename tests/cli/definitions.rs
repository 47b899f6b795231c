//! `validate`, `plan` and `schema`.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const SETTINGS: &str = r#"
timezone: Asia/Shanghai
prioritize: forecast
pools: {warehouse: 40, shop_db: 4}
connections:
  shop: {url: "mysql://etl@db:3306/shop", password: {env: SHOP_PASSWORD}}
  local: {url: "sqlite:///data/mart.db"}
alerting:
  receivers:
    ops: {webhook: {url: "http://127.0.0.1:9000/hook"}}
  route: {receiver: ops, group_wait: 30s}
"#;

const ORDERS: &str = r#"name: orders
schedule: "0 1 * * *"
timezone: Europe/Berlin
start: 2026-01-01
owner: trade
tasks:
  extract:
    sync:
      from: {connection: shop, table: orders}
      to: {connection: local, table: orders, mode: upsert}
    pool: shop_db
    queue: cpu
    retries: 2
    retry_delay: 5m
    timeout: 1h
  report:
    shell: ./report.sh "$LANDFALL_DS"
    needs: [extract, users/snapshot]
    priority: 10
    sla: {by: "07:00", importance: 5}
"#;

fn project(users: &str) -> Sandbox {
    let users = format!("name: users\n{users}\ntasks: {{snapshot: {{shell: 'true'}}}}");
    Sandbox::with(&[
        ("landfall.yaml", SETTINGS),
        ("workflows/orders.yaml", ORDERS),
        ("workflows/users.yaml", &users),
    ])
}

fn plan(sandbox: &Sandbox, from: &str, to: &str) -> Vec<Value> {
    let arguments = ["plan", ".", "--from", from, "--to", to, "--format", "json"];
    serde_json::from_str(&sandbox.output(&arguments)).unwrap()
}

#[test]
fn a_valid_project_is_counted() {
    let sandbox = project("schedule: '@daily'");
    let ran = sandbox.run(&["validate", "."]);
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (0, "Valid: 2 workflows, 3 tasks.\n", ""));
    let verdict: Value = sandbox.output(&["validate", "--format", "json"]).parse().unwrap();
    assert_eq!(verdict, json!({"valid": true, "workflows": 2, "tasks": 3, "diagnostics": []}));
}

#[test]
fn errors_go_to_standard_error_with_status_2_or_into_the_json() {
    let sandbox = project("shedule: '@daily'");
    sandbox.write("workflows/orders.yaml", ORDERS.replace("[extract", "[extrct"));
    for command in ["validate", "plan"] {
        let ran = sandbox.run(&[command, "."]);
        assert_eq!((ran.status, &*ran.stdout), (2, ""));
        for part in ["workflows/orders.yaml:18:13", "workflows/users.yaml:2:1", "has 2 errors"] {
            assert!(ran.stderr.contains(part), "{}", ran.stderr);
        }
    }
    let ran = sandbox.run(&["validate", ".", "--format", "json"]);
    let verdict: Value = ran.stdout.parse().unwrap();
    let expected = json!({
        "file": "workflows/users.yaml", "line": 2, "column": 1, "severity": "error",
        "message": "unknown key `shedule`", "hint": "did you mean `schedule`?",
    });
    assert_eq!((ran.status, &verdict["valid"]), (2, &json!(false)));
    assert_eq!(verdict["diagnostics"][1], expected);
}

#[test]
fn a_schedule_that_has_ended_is_a_warning() {
    let ran = project("schedule: 0 0 0 * * ? 2020").run(&["validate", "."]);
    assert_eq!(ran.status, 0);
    assert!(ran.stderr.starts_with("warning: the schedule never fires again"), "{}", ran.stderr);
}

#[test]
fn a_plan_gives_each_instance_its_date_deadline_and_upstream_runs() {
    let tick = "2026-03-02T08:00:00+08:00";
    let instances = plan(&project("schedule: 0 */12 * * *"), tick, "2026-03-02T08:00:01+08:00");
    let snapshot = |at| json!({"workflow": "users", "task": "snapshot", "scheduled_at": at});
    let expected = json!([
        {
            "workflow": "orders", "task": "extract", "scheduled_at": tick, "ds": "2026-03-01",
            "deadline": null, "upstream": [],
        },
        {
            "workflow": "orders", "task": "report", "scheduled_at": tick, "ds": "2026-03-01",
            "deadline": "2026-03-02T14:00:00+08:00",
            "upstream": [
                {"workflow": "orders", "task": "extract", "scheduled_at": tick},
                snapshot("2026-03-01T12:00:00+08:00"),
                snapshot("2026-03-02T00:00:00+08:00"),
            ],
        },
    ]);
    assert_eq!(json!(instances), expected);
}

#[test]
fn a_range_holds_its_start_and_not_its_end_however_they_are_written() {
    let sandbox = project("schedule: '@daily'");
    let day = plan(&sandbox, "2026-03-02", "2026-03-03");
    let tasks: Vec<_> = day.iter().map(|instance| &instance["task"]).collect();
    assert_eq!(tasks, ["snapshot", "extract", "report"]);
    assert_eq!(plan(&sandbox, "2026-03-01T16:00:00Z", "2026-03-03 00:00"), day);
    assert!(plan(&sandbox, "2026-03-02", "2026-03-02").is_empty());
}

#[test]
fn an_upstream_that_no_schedule_starts_is_named() {
    let instances = plan(&project(""), "2026-03-02", "2026-03-03");
    let expected = json!([{"workflow": "users", "task": "snapshot", "ds": "2026-03-01"}]);
    assert_eq!(instances[1]["unscheduled_upstream"], expected);
}

#[test]
fn the_table_gives_each_schedule_in_words() {
    let arguments = ["plan", "--from", "2026-03-02", "--horizon", "1d", "--workflow", "orders"];
    let expected = "\
Workflow  Schedule
orders    At 01:00, every day (Europe/Berlin), from 2026-01-01

Tick (Asia/Shanghai)  Task            Business date  Deadline          Waits for
2026-03-02 08:00      orders/extract  2026-03-01
2026-03-02 08:00      orders/report   2026-03-01     2026-03-02 14:00  \
extract, users/snapshot (24 runs to 2026-03-02 00:00)
";
    assert_eq!(project("schedule: '@hourly'").output(&arguments), expected);
}

#[test]
fn a_bad_range_is_refused_with_its_cause() {
    let sandbox = project("schedule: '* * * * *'");
    for (from, to, cause) in [
        ("02/03/2026", "2026-03-03", "--from: `02/03/2026` is not a time"),
        ("2026-03-03", "2026-03-02", "is before --from"),
        ("2000-01-01", "2025-01-01", "more than 200000 runs"),
    ] {
        let ran = sandbox.run(&["plan", ".", "--from", from, "--to", to, "--format", "json"]);
        assert_eq!((ran.status, &*ran.stdout), (2, ""));
        assert!(ran.stderr.contains(cause), "{}", ran.stderr);
    }
}

#[test]
fn there_is_a_schema_for_each_kind_of_file() {
    let title = |arguments: &[&str]| {
        Sandbox::with(&[]).output(arguments).parse::<Value>().unwrap()["title"].clone()
    };
    assert_eq!(title(&["schema"]), "Landfall workflow");
    assert_eq!(title(&["schema", "project"]), "Landfall project");
}

#[test]
fn the_table_tells_the_two_ticks_of_a_repeated_hour_apart() {
    let sandbox = Sandbox::with(&[
        ("landfall.yaml", "timezone: Europe/Berlin"),
        ("workflows/visits.yaml", "schedule: '@hourly'\ntasks: {load: {shell: 'true'}}"),
    ]);
    let table = sandbox.output(&["plan", ".", "--from", "2026-10-25", "--horizon", "5h"]);
    assert!(table.contains("02:00 +02") && table.contains("02:00 +01"), "{table}");
    assert_eq!(table.matches(" +0").count(), 2, "{table}");
}

#[test]
fn a_scripts_tables_are_listed_and_what_is_unknown_is_said() {
    let sandbox =
        Sandbox::with(&[("a.sql", "USE dw;\nFROM ods.B INSERT INTO t SELECT 1;\nCALL p()")]);
    let ran = sandbox.run(&["tables", "--sql", "a.sql", "--dialect", "hive", "--format", "json"]);
    let expected = json!({"reads": ["ods.b"], "writes": ["dw.t"], "unknown": true});
    assert_eq!((ran.status, serde_json::from_str::<Value>(&ran.stdout).unwrap()), (0, expected));
    assert!(ran.stderr.contains("the statement on line 3 is not understood"), "{}", ran.stderr);
    assert_eq!(sandbox.run(&["tables", "--sql", "absent.sql"]).status, 2);
}

#[test]
fn an_error_in_a_file_that_a_task_names_is_reported_at_its_line() {
    let sql = "sql: {connection: mart, file: ./sql/a}, params: {day: x}";
    for (task, text, expected) in [
        (sql, "-- dss\nSELECT 'dss',\n  {{ dss }}\n", "3:6"),
        (sql, "SELECT {{ 'dss' }} {## {{ dss }} ##}\n{% if false %}\n{{ dss }}{% endif %}", "3:4"),
        (sql, "SELECT {{ params.a | default(1) }},\r\n\r\n'é' {{ params.dya }}", "3:"),
        (sql, "SELECT 1,\n2,\n{{ ds | add_dayz(1) }}", "3:"),
        (sql, "SELECT 1,\n2,\n{{ ds ds }}", "3:"),
        (sql, "SELECT 1,\n2,\n{{ outputs.load.rows }}", "3:"),
        (sql, "SELECT 1;\nSELECT *\nFROM t_{{ ds_nodash }}", "3:1"),
        (sql, "{% for n in [1, 2, 3] %}SELECT 1;\n{% endfor %}\nSELECT 'a", "3:1"),
        ("hive: {connection: dw, file: sql/a}", "\n\nSELECT {{ dss }}", "3:11"),
        ("spark: {file: sql/a}", "\n\nSELECT {{ dss }}", "3:11"),
        ("datax: {job: sql/a}", "{\"content\": [\n{\n\"where\": \"${least}\"}]}", "3:11"),
        ("shell: sh sql/a", "true\ntrue\n<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n", "3:1"),
    ] {
        let sandbox = Sandbox::with(&[
            ("landfall.yaml", "connections: {mart: {url: 'sqlite:a'}, dw: {url: 'hive2://h/dw'}}"),
            ("workflows/w.yaml", &format!("tasks:\n  t: {{{task}}}")),
            ("sql/a", text),
        ]);
        let ran = sandbox.run(&["validate", "."]);
        let place = format!("sql/a:{expected}");
        assert!(ran.status != 0 && ran.stderr.contains(&place), "{text}\n{}", ran.stderr);
        assert!(ran.stderr.contains("named at workflows/w.yaml:2"), "{}", ran.stderr);
    }
}
