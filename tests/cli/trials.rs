//! `test`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const SETTINGS: &str = "
timezone: Asia/Shanghai
connections:
  mart: {url: 'sqlite:real.db', test: {url: 'sqlite:scratch.db'}}
  books: {url: 'sqlite:books.db', password: {file: key}}
";

const ORDERS: &str = r#"
schedule: "0 */12 * * *"
tasks:
  dates:
    shell: echo "seen=$LANDFALL_DS $LANDFALL_PERIOD_START {{ params.region }}" >"$LANDFALL_OUTPUT"
    params: {region: north}
  load: {sql: {connection: mart, query: create table t (a)}, needs: dates}
  close: {sql: {connection: books, query: create table t (a)}}
  export: {shell: 'echo "key $KEY"', env: {KEY: {file: key}}}
  fail: {shell: touch litter; exit 3, retries: 5}
  slow: {shell: echo "pid $$"; exec sleep 300}
"#;

fn project() -> Sandbox {
    Sandbox::with(&[
        ("landfall.yaml", SETTINGS),
        ("key", "s3cret"),
        ("workflows/orders.yaml", ORDERS),
        ("workflows/users.yaml", "tasks: {copy: {shel: x}}"),
    ])
}

#[test]
fn a_task_runs_for_the_chosen_date_beside_a_broken_workflow() {
    let sandbox = project();
    let seen = sandbox.output(&["test", "orders/dates", "--ds", "2026-03-01"]);
    assert_eq!(seen, "seen=2026-03-01 2026-03-01T12:00:00+08:00 north\n");
    let options = ["--at", "2026-03-01T13:00", "--param", "region=a=b", "--format", "json"];
    let result = sandbox.output(&[&["test", ".", "orders/dates"][..], &options].concat());
    let outputs = json!({"seen": "2026-03-01 2026-03-01T00:00:00+08:00 a=b"});
    assert_eq!(result.parse::<Value>().unwrap()["outputs"], outputs);
}

#[test]
fn only_the_test_connection_is_touched_and_nothing_is_recorded() {
    let sandbox = project();
    sandbox.output(&["test", ".", "orders/load"]);
    let ran = sandbox.run(&["test", ".", "orders/fail"]);
    assert!(ran.status == 1 && ran.stderr.contains("exited with status 3"), "{ran:?}");
    let made =
        ["scratch.db", "real.db", ".landfall", "litter"].map(|text| sandbox.path(text).exists());
    assert_eq!(made, [true, false, false, false]);
}

#[test]
fn a_real_system_or_its_password_is_used_only_when_asked_for() {
    let sandbox = project();
    for task in ["orders/close", "orders/export"] {
        let ran = sandbox.run(&["test", ".", task, "--real", "mart"]);
        assert!(ran.status == 2 && ran.stderr.contains("pass `--real books`"), "{ran:?}");
    }
    assert!(!sandbox.path("books.db").exists());
    sandbox.output(&["test", ".", "orders/close", "--real", "books"]);
    assert!(sandbox.path("books.db").exists());
    let ran = sandbox.run(&["test", ".", "orders/export", "--real", "books"]);
    assert!(ran.status == 0 && ran.stderr.contains("key ***"), "{ran:?}");
}

#[test]
fn mistakes_are_named() {
    let sandbox = project();
    for (arguments, cause) in [
        (&["users/copy"][..], "unknown key `shel`"),
        (&["order/load"], "no workflow named `order`; there are: orders"),
        (&["orders"], "name one of: orders/dates, orders/load"),
        (&["orders/load", "--ds", "01/03/2026"], "is not a date"),
        (&["orders/load", "--real", "shop"], "no connection named `shop`"),
        (&["orders/load", "--output", "date.seen=1"], "a task that it needs: dates"),
    ] {
        let ran = sandbox.run(&[&["test", "."], arguments].concat());
        assert!(ran.status == 2 && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn an_interrupt_ends_the_task() {
    let sandbox = project();
    let mut command = sandbox.command(&["test", ".", "orders/slow"]);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let task = lines.find_map(|line| Some(line.strip_prefix("pid ")?.to_owned())).unwrap();
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert!(!Path::new("/proc").join(task).exists());
}
