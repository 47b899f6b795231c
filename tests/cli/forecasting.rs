//! `landfall forecast` and `landfall backtest` on a history file.

use std::fmt::Write;

use serde_json::Value;

use crate::sandbox::Sandbox;

const ORDERS: &str = r#"
name: orders
schedule: "0 1 * * *"
owner: trade
tasks:
  extract: {shell: "true", pool: db}
  report: {shell: "true", needs: [extract], sla: {by: "07:00"}}
  rushed: {shell: "true", needs: [extract], sla: {by: "01:15"}}
"#;

const FORECAST: [&str; 6] = ["forecast", ".", "--history", "history.csv", "--at", "2026-03-21"];

/// Twenty nights on which `extract` takes about half an hour, and the others ten minutes more.
fn history() -> String {
    let mut file = String::from("workflow,task,scheduled_at,started_at,ended_at,upstream\n");
    for day in 1..=20 {
        let at = |minute: u32| format!("2026-03-{day:02}T01:{minute:02}:00+08:00");
        let middle = 28 + day * 7 % 5;
        writeln!(file, "orders,extract,{0},{0},{1},", at(0), at(middle)).unwrap();
        for task in ["report", "rushed"] {
            let (start, end) = (at(middle), at(middle + 10));
            writeln!(file, "orders,{task},{},{start},{end},extract", at(0)).unwrap();
        }
    }
    file
}

fn project() -> Sandbox {
    Sandbox::with(&[
        ("landfall.yaml", "timezone: Asia/Shanghai\npools: {db: 1}\n"),
        ("workflows/orders.yaml", ORDERS),
        ("history.csv", &history()),
    ])
}

fn forecast(sandbox: &Sandbox, more: &[&str]) -> String {
    sandbox.output(&[&FORECAST[..], more].concat())
}

#[test]
fn rows_give_each_task_and_the_runs_end() {
    let rows: Vec<Value> =
        serde_json::from_str(&forecast(&project(), &["--format", "json"])).unwrap();
    let tasks: Vec<_> = rows.iter().map(|row| row["task"].as_str().unwrap()).collect();
    assert_eq!(tasks, ["extract", "report", "rushed", ""]);
    assert_eq!(rows[0]["start_p50"], "2026-03-21T01:00:00+08:00");
    let end = rows[1]["end_p50"].as_str().unwrap();
    assert!(("2026-03-21T01:38".."2026-03-21T01:43").contains(&end), "{end}");
    assert!(rows[1]["on_time_probability"].as_f64().unwrap() > 0.95);
    assert_eq!(rows[2]["on_time_probability"], 0.0);
    assert!(rows[0]["on_time_probability"].is_null());
    assert!(rows[2]["priority"].as_f64() > rows[1]["priority"].as_f64());
}

#[test]
fn the_table_puts_the_worst_sla_first() {
    let table = forecast(&project(), &[]);
    let place = |text| table.find(text).unwrap_or_else(|| panic!("no {text} in {table}"));
    assert!(place("1 of 2 at risk") < place("orders/rushed"));
    assert!(place("orders/rushed") < place("orders/report"));
    assert!(place("orders/report") < place("extract"));
}

#[test]
fn the_projects_settings_decide_what_is_at_risk() {
    let sandbox = project();
    assert!(forecast(&sandbox, &[]).contains("1 of 2 at risk (under 70%)"));
    let settings = "monitoring: {sla_probability: 0.4, sla_margin: 6h}";
    sandbox
        .write("landfall.yaml", format!("timezone: Asia/Shanghai\npools: {{db: 1}}\n{settings}"));
    let table = forecast(&sandbox, &[]);
    assert!(table.contains("2 of 2 at risk (under 40%, or less than 6h"), "{table}");
    let explain = instead("explain", &["--task", "orders/report", "--format", "json"]);
    let json: Value = serde_json::from_str(&sandbox.output(&explain)).unwrap();
    assert!(json["remedies"].is_array());
}

#[test]
fn a_seed_gives_the_same_bytes_on_one_thread_or_many() {
    let sandbox = project();
    let bytes = |threads, seed| {
        let mut command = sandbox.command(&FORECAST);
        command.args(["--format", "csv", "--seed", seed]).env("RAYON_NUM_THREADS", threads);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };
    assert_eq!(bytes("1", "7"), bytes("8", "7"));
    assert_ne!(bytes("1", "7"), bytes("1", "8"));
}

#[test]
fn a_file_from_a_spreadsheet_gives_the_same_forecast() {
    let sandbox = project();
    let clean = forecast(&sandbox, &["--format", "csv"]);
    let saved = history().replace(',', ";").replace("+08:00", "").replace('T', " ");
    let saved = saved.replace("workflow", " Workflow").replace('\n', "\r\n");
    sandbox.write("history.csv", format!("\u{feff}Nightly jobs\r\n\r\n{saved};;;;;\r\n"));
    assert_eq!(forecast(&sandbox, &["--format", "csv"]), clean);
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    let sandbox = project();
    sandbox.write("history.csv", history() + "orders,extract,soon,,,\n");
    let ran = sandbox.run(&FORECAST);
    assert_eq!((ran.status, ran.stdout.as_str()), (2, ""));
    assert!(ran.stderr.contains("line 62") && ran.stderr.contains("soon"), "{}", ran.stderr);
}

#[test]
fn names_stay_text_in_a_spreadsheet_and_a_terminal() {
    let history = "workflow,task,scheduled_at,duration_s\n=1+1,\u{1b}[2Jx,2026-03-01,5\n";
    let sandbox = Sandbox::with(&[("history.csv", history)]);
    let forecast = ["forecast", "--history", "history.csv", "--at", "2026-03-02"];
    assert!(!sandbox.output(&forecast).contains('\u{1b}'));
    assert!(sandbox.output(&[&forecast[..], &["--format", "csv"]].concat()).contains(",'=1+1,"));
}

#[test]
fn a_backtest_writes_its_rows_and_scores_them_beside_the_baseline() {
    let sandbox = project();
    let backtest = ["backtest", ".", "--history", "history.csv", "--from", "2026-03-11", "--out"];
    let scores = sandbox.output(&[&backtest[..], &["rows.csv"]].concat());
    for expected in ["Task durations: 30", "Run ends: 10", "SLAs: 20, of which 10", "last-10 mean"]
    {
        assert!(scores.contains(expected), "no {expected} in {scores}");
    }
    assert_eq!(std::fs::read_to_string(sandbox.path("rows.csv")).unwrap().lines().count(), 41);

    assert_eq!(sandbox.run(&[&backtest[..], &["./history.csv"]].concat()).status, 2);
    assert_eq!(std::fs::read_to_string(sandbox.path("history.csv")).unwrap(), history());
}

#[test]
fn the_table_rounds_times_to_the_nearest_minute() {
    let rows = (1..=20).map(|day| format!("etl,load,2026-03-{day:02},1795\n"));
    let history = format!("workflow,task,scheduled_at,duration_s\n{}", rows.collect::<String>());
    let sandbox = Sandbox::with(&[("history.csv", &history)]);
    let table = sandbox.output(&["forecast", "--history", "history.csv", "--at", "2026-03-21"]);
    assert!(table.contains("00:30") && !table.contains("00:29"), "{table}");
}

#[test]
fn the_table_lists_every_sla_at_risk_and_cuts_the_safe_ones_short() {
    let (sandbox, mut orders) =
        (project(), "name: orders\nschedule: '0 1 * * *'\nstart: 2026-03-21\ntasks:\n".to_owned());
    for (name, within) in [("rushed", "1s"), ("report", "2d")].repeat(40) {
        let number = orders.lines().count();
        writeln!(orders, "  {name}{number}: {{shell: 'true', sla: {{within: {within}}}}}").unwrap();
    }
    sandbox.write("workflows/orders.yaml", orders);
    sandbox.write("history.csv", "workflow,task,scheduled_at,duration_s\nold,load,2026-03-20,60\n");
    let count = |more: &[&str]| {
        let table = forecast(&sandbox, &[&["--samples", "200"], more].concat());
        let slas = table.split("\n\n").nth(1).unwrap().to_owned();
        ["orders/rushed", "orders/report", "and 40 more"].map(|text| slas.matches(text).count())
    };
    assert_eq!(count(&[]), [40, 0, 1]);
    assert_eq!(count(&["--all"]), [40, 40, 0]);
}

/// The arguments of `forecast`, given to another command.
fn instead<'a>(command: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&[command], &FORECAST[1..], more].concat()
}

#[test]
fn explain_picks_the_sla_at_risk_and_shows_its_path() {
    let text = project().output(&instead("explain", &[]));
    for wanted in
        ["orders/rushed, in the run of 01:00, due 01:15", "100%  orders/extract", "95% of nights"]
    {
        assert!(text.contains(wanted), "{text}");
    }
    let json =
        project().output(&instead("explain", &["--task", "orders/report", "--format", "json"]));
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["explanation"]["deadline"], "2026-03-20T23:00:00Z");
    assert_eq!(json["explanation"]["path"][0]["estimate"]["method"], "history");
    assert!(json["remedies"].is_null());
}

#[test]
fn what_if_compares_changes_and_other_definitions() {
    let sandbox = project();
    let text = sandbox.output(&instead("what-if", &["--slower", "orders/extract=20"]));
    assert!(text.contains("SLAs that move: 2 of 2") && text.contains("-> 0%"), "{text}");
    let next = Sandbox::with(&[
        ("landfall.yaml", "timezone: Asia/Shanghai\npools: {db: 1}\n"),
        ("workflows/orders.yaml", &ORDERS.replace("01:15", "03:00")),
    ]);
    let folder = next.path(".");
    let text = sandbox.output(&instead("what-if", &["--definitions", folder.to_str().unwrap()]));
    assert!(text.contains("SLAs that move: 1 of 2") && text.contains("01:15 -> 03:00"), "{text}");
}

#[test]
fn risks_name_the_evidence_and_the_slas() {
    let sandbox = project();
    assert!(sandbox.output(&instead("risks", &[])).contains("Nothing is likely to go wrong"));
    sandbox.write("workflows/orders.yaml", ORDERS.replace("pool: db", "pool: db, timeout: 20m"));
    let text = sandbox.output(&instead("risks", &[]));
    for wanted in
        ["timeout: orders/extract", "its timeout is 20m", "endangers orders/report, due 07:00"]
    {
        assert!(text.contains(wanted), "{text}");
    }
}

#[test]
fn a_question_about_what_is_not_there_is_bad_input() {
    let sandbox = project();
    for (command, more, cause) in [
        ("explain", &["--task", "orders/nope"][..], "`orders/nope`"),
        ("what-if", &[], "required"),
        ("what-if", &["--pool", "db=+4"], "not a plain number"),
        ("what-if", &["--pool", "nope=4"], "pool named `nope`"),
        ("what-if", &["--fix", "orders/extract=soon"], "`soon` is not a time"),
        ("what-if", &["--volume", "NaN"], "a factor must be"),
    ] {
        let ran = sandbox.run(&instead(command, more));
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn the_table_says_why_a_task_is_not_expected() {
    let sandbox = project();
    assert!(!forecast(&sandbox, &[]).contains("Not expected"));
    sandbox.write("workflows/users.yaml", "name: users\ntasks: {load: {shell: 'true'}}");
    sandbox.write("workflows/orders.yaml", ORDERS.replace("pool: db", "needs: [users/load]"));
    let text = forecast(&sandbox, &[]);
    assert!(text.contains("Not expected") && text.contains("it needs `users/load`"), "{text}");
}

#[test]
fn a_workflow_that_ticks_every_minute_takes_a_few_lines() {
    let sandbox = project();
    let tasks = "{poll: {shell: 'true', sla: {within: 1s}}}";
    sandbox
        .write("workflows/feed.yaml", format!("name: feed\nschedule: '* * * * *'\ntasks: {tasks}"));
    let table = forecast(&sandbox, &["--samples", "20"]);
    assert!(table.lines().count() <= 24, "{table}");
    assert!(table.contains("more runs, 14") && table.contains("orders/rushed"), "{table}");
    assert!(forecast(&sandbox, &["--samples", "20", "--all"]).lines().count() > 4000);
}
