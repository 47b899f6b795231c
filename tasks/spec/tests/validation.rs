//! What is found wrong with a task before it is published.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use landfall_connections::Connection;
use landfall_spec::{Action, Env, Params, ValidationContext};
use serde_json::{Value, from_value, json};

/// Each problem as `key: message (hint)`. `task` holds an action, and perhaps `env` and `params`.
fn problems(mut task: Value) -> Vec<String> {
    let connections: BTreeMap<String, Connection> = from_value(json!({
        "mart": {"url": "postgres://etl@db/mart"},
        "local": {"url": "sqlite:mart.db"},
        "search": {"url": "https://search"},
        "hive": {"url": "hive2://etl@hive/dw"},
        "index": {"url": "elasticsearch://search"},
        "wide": {"url": "hbase://gateway"},
        "pods": {"url": "kubernetes:in-cluster"},
        "mail": {"url": "smtp://mail", "from": "reports@example.com"},
        "pay": {"url": "mysql://etl@db/pay", "password": {"env": "PAY"}, "owners": ["finance"]},
    }))
    .unwrap();
    let mut take = |key, default| task.as_object_mut().unwrap().remove(key).unwrap_or(default);
    let env: Env = from_value(take("env", json!({}))).unwrap();
    let params: Params = from_value(take("params", json!({"region": "eu", "day": ""}))).unwrap();
    let context = ValidationContext {
        has_item: false,
        connections: &connections,
        owner: Some("trade"),
        params: &params,
        env: &env,
        upstream: &["load".to_owned(), "users/snapshot".to_owned()],
        read_file: &|path| match path {
            "typo.sql" => Ok("SELECT 1;\nSELECT {{ dss }}".to_owned()),
            "long.sql" => Ok(" ".repeat(4 << 20) + "SELECT 1"),
            "job.json" => Ok(r#"{"content": [{"where": "id > ${least}"}]}"#.to_owned()),
            _ => Err(ErrorKind::NotFound.into()),
        },
    };
    let problems = from_value::<Action>(task).unwrap().validate(&context).into_iter();
    problems
        .map(|problem| {
            format!(
                "{}: {} ({})",
                problem.key.join("."),
                problem.message,
                problem.hint.unwrap_or_default()
            )
        })
        .collect()
}

fn check(cases: &[(Value, &str)]) {
    for (task, expected) in cases {
        let found = problems(task.clone());
        assert!(found.len() == 1 && found[0].contains(expected), "{task} gave {found:?}");
    }
}

#[test]
fn valid_tasks_have_no_problem() {
    for task in [
        json!({"shell": "a=(1 2); echo ${#a[@]} {{ ds | add_days(-1) }} {{ params.region }}"}),
        json!({"shell": "docker ps --format '{% raw %}{{.ID}}{% endraw %}' {## a note ##}"}),
        json!({"shell": "echo {{ params.day | add_days(1) }} {{ params.extra | default('') }}"}),
        json!({"shell": "echo $(({{ outputs.load.rows }} + {{ outputs['users/snapshot'].n }}))"}),
        json!({"shell": "{% for n in range(3) %}echo {{ ds | add_days(n) }} {{ loop.index }};{% endfor %}"}),
        json!({"sql": {"connection": "mart", "query": "SELECT a ? 'b'", "check": "row.n > params.day"}}),
    ] {
        assert_eq!(problems(task.clone()), [""; 0], "{task}");
    }
}

#[test]
fn a_mistake_in_a_template_is_named() {
    let shell = |command: &str| json!({"shell": command});
    check(&[
        (shell("echo {{ dss }}"), "no value named `dss` (did you mean `ds`?)"),
        (shell("{% if attempt > 1 %}{{ perod_end }}{% endif %}"), "`period_end`"),
        (shell("echo {{ params.regoin }}"), "no parameter `regoin` (did you mean `region`?)"),
        (shell("echo {{ outputs.other.rows }}"), "`other` is not a task that this one needs"),
        (shell("echo {{ vars.bucket }}"), "write `${{ vars.NAME }}`"),
        (shell("echo\n{{ ds | add_dayz(1) }}"), "add_dayz is unknown, on line 2"),
        (shell("echo {{ ds | format_date('yyyyMMdd') }}"), "write it like `%Y%m%d`"),
        (shell("echo {{ ds | add_years(99999) }}"), "out of range"),
        (shell("docker ps --format '{{.ID}}'"), "{% raw %}"),
        (shell("{% set x %}{{ ds }}{% endset %}echo {{ x }}"), "captured"),
        (
            shell("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
            "steps",
        ),
        (shell("#!/usr/bin/python3\nprint(1)"), "names no shell"),
        (json!({"shell": "true", "env": {"DAY": "{{ day }}"}}), "env.DAY: templates have no value"),
        (
            json!({"shell": "true", "params": {"day": "{{ ds }}"}}),
            "params.day: a parameter is plain",
        ),
    ]);
}

#[test]
fn sql_past_the_limit_is_refused_and_never_cut() {
    let query = " ".repeat(4 << 20) + "SELECT 1";
    check(&[
        (json!({"sql": {"connection": "mart", "file": "long.sql"}}), "larger than 4 MiB"),
        (json!({"sql": {"connection": "mart", "query": query}}), "larger than 4 MiB"),
    ]);
}

#[test]
fn a_mistake_in_sql_is_named() {
    let sql =
        |connection: &str, query: &str| json!({"sql": {"connection": connection, "query": query}});
    let checked =
        |check: &str| json!({"sql": {"connection": "mart", "query": "SELECT 1", "check": check}});
    let copy =
        |from: Value| json!({"sync": {"from": from, "to": {"connection": "local", "table": "t"}}});
    check(&[
        (sql("mart", "SELECT * FROM t_{{ ds_nodash }}"), "needs `| identifier`"),
        (sql("mart", "SELECT \"{{ ds }}\""), "needs `| identifier`"),
        (sql("mart", "SELECT 1;\nSELECT 'a"), "on line 2 is never closed"),
        (sql("mart", "-- later"), "there is no statement"),
        (sql("local", "SELECT :day"), "nothing is bound"),
        (sql("search", "SELECT 1"), "does not start with `mysql:`"),
        (
            json!({"sql": {"connection": "mart", "file": "./typo.sql"}}),
            "sql.file: templates have no",
        ),
        (json!({"sql": {"connection": "mart", "file": "../a.sql"}}), "outside the project"),
        (checked("{{ rows }} > 0"), "sql.check: syntax error"),
        (checked("total > 0"), "no value named `total`"),
        (copy(json!({"connection": "mart"})), "give either `table` or `query`"),
        (copy(json!({"connection": "mart", "query": "DELETE FROM t"})), "must be one SELECT"),
    ]);
}

#[test]
fn a_task_gets_neither_anothers_connection_nor_the_services_secrets() {
    let with = |name: &str| json!({"shell": "true", "env": {"KEY": {"env": name}}});
    check(&[
        (json!({"sql": {"connection": "pay", "query": "SELECT 1"}}), "owner `trade` may not use"),
        (with("PAY"), "and this is its password"),
        (with("LANDFALL_ADMIN_TOKEN"), "the service's own"),
    ]);
}

#[test]
fn a_copy_that_could_lose_or_double_rows_is_refused() {
    let table = json!({"connection": "mart", "table": "t"});
    let from = |from: Value| json!({"sync": {"from": from, "to": table}});
    let to = |to: Value| json!({"sync": {"from": table, "to": to}});
    let incremental =
        |to: Value, by: Value| json!({"sync": {"from": table, "to": to, "incremental": by}});
    check(&[
        (from(json!({"connection": "index", "table": "t"})), "takes `index`, not `table`"),
        (from(json!({"connection": "mart", "table": "t_[9-1]"})), "a range of shards"),
        (from(json!({"connection": "mart", "table": "t", "where": "a; b"})), "one condition"),
        (from(json!({"connection": "wide", "table": "t"})), "name the `columns`"),
        (from(json!({"path": "a.csv", "encoding": "klingon"})), "no encoding"),
        (from(json!({"path": "a.csv", "parallel": 2})), "`parallel` does not go with"),
        (to(json!({"connection": "hive", "table": "t"})), "needs a `staging`"),
        (to(json!({"connection": "index", "index": "t"})), "needs a `key`"),
        (to(json!({"connection": "index", "index": "t", "mode": "append"})), "the same rows twice"),
        (to(json!({"connection": "mart", "table": "t", "where": "a"})), "use `mode: replace`"),
        (to(json!({"path": "a.txt"})), "needs a `format`"),
        (to(json!({"path": "a.parquet", "types": {"a": "money"}})), "not a type"),
        (incremental(json!({"path": "a.csv"}), json!({"column": "id"})), "would replace all"),
        (json!({"binlog": {"from": table, "to": table}}), "does not start with `mysql:`"),
    ]);
}

#[test]
fn a_mistake_in_another_type_of_task_is_named() {
    let mail = |key: &str, value: &str| {
        let mut task = json!({"email": {"via": "mail", "to": "a@example.com", "subject": "s"}});
        task["email"][key] = value.into();
        task
    };
    check(&[
        (json!({"hive": {"connection": "hive", "query": "!sh ls"}}), "a command for beeline"),
        (json!({"hive": {"connection": "mart", "query": "SELECT 1"}}), "`hive2:`"),
        (json!({"spark": {"app": "jobs/lost.py"}}), "no file `jobs/lost.py`"),
        (json!({"spark": {}}), "give one of"),
        (json!({"mapreduce": {"jar": "/a.jar", "args": ["{{ dss }}"]}}), "did you mean `ds`"),
        (json!({"datax": {"job": "job.json", "values": {"lest": "1"}}}), "did you mean `lest`"),
        (json!({"datax": {"job": "job.json", "values": {"least": "1 or 1"}}}), "goes into SQL"),
        (json!({"python": {"code": "print('{{ ds }}')"}}), "not a template"),
        (json!({"http": {"url": "example.com"}}), "must start with http"),
        (json!({"http": {"connection": "search", "url": "/", "json": "{a: 1}"}}), "not JSON"),
        (json!({"http": {"url": "http://a", "headers": {"A": {"env": "PAY"}}}}), "its password"),
        (json!({"wait": {"file": "a", "url": "http://a"}}), "give one of"),
        (json!({"wait": {"connection": "hive", "table": "t"}}), "go together"),
        (mail("to", "a@example.com, b@example.com"), "write several as a list"),
        (mail("query", "SELECT 1"), "has no `connection`"),
    ]);
}

#[test]
fn email_and_dated_snapshots_are_unsafe_to_rerun() {
    let needs_confirmation = |task: Value| from_value::<Action>(task).unwrap().is_unsafe_to_rerun();
    let copy = |filter: &str, path: &str| json!({"sync": {"from": {"connection": "mart", "table": "t", "where": filter}, "to": {"path": path}}});
    assert!(needs_confirmation(
        json!({"email": {"via": "mail", "to": "a@example.com", "subject": "s"}})
    ));
    assert!(needs_confirmation(copy("true", "{{ ds | add_days(1) }}.csv")));
    assert!(
        !needs_confirmation(copy("day = {{ ds }}", "{{ ds }}.csv"))
            && !needs_confirmation(copy("true", "latest.csv"))
    );
}

#[test]
fn a_containers_keys_are_checked() {
    let with = |key: &str, value: Value| {
        let mut task = json!({"kubernetes": {"connection": "pods", "image": "score:1"}});
        task["kubernetes"][key] = value;
        task
    };
    check(&[
        (with("connection", json!("mart")), "`kubernetes:`"),
        (with("args", json!(["{{ dss }}"])), "did you mean `ds`"),
        (with("namespace", json!("../etl")), "lower-case letters"),
        (with("resources", json!({"limits": {"memory": "2GB"}})), "no quantity"),
        (with("resources", json!({"limits": {"memory": "512m"}})), "thousandths of a byte"),
        (with("command", json!("python run.py")), "the name of one program"),
        (with("resources", json!({"requests": {"cpu": 1}, "limits": {"cpu": "500m"}})), "above"),
        (with("secrets", json!([{"name": "db", "env": "PASSWORD"}])), "needs the `key`"),
        (with("pod", json!({"restartPolicy": "Always"})), "Landfall sets `restartPolicy`"),
    ]);
}
