//! What is found wrong with a task before it is published.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use landfall_connections::Connection;
use landfall_executors::{Action, Env, Params, Surroundings};
use serde_json::{Value, from_value, json};

/// Each problem as `key: message (hint)`. `task` holds an action, and perhaps `env` and `params`.
fn problems(mut task: Value) -> Vec<String> {
    let connections: BTreeMap<String, Connection> = from_value(json!({
        "mart": {"url": "postgres://etl@db/mart"},
        "local": {"url": "sqlite:mart.db"},
        "search": {"url": "https://search"},
        "pay": {"url": "mysql://etl@db/pay", "password": {"env": "PAY"}, "owners": ["finance"]},
    }))
    .unwrap();
    let mut take = |key, usual| task.as_object_mut().unwrap().remove(key).unwrap_or(usual);
    let env: Env = from_value(take("env", json!({}))).unwrap();
    let params: Params = from_value(take("params", json!({"region": "eu", "day": ""}))).unwrap();
    let surroundings = Surroundings {
        connections: &connections,
        owner: Some("trade"),
        params: &params,
        env: &env,
        upstream: &["load".to_owned(), "users/snapshot".to_owned()],
        read_file: &|path| match path {
            "typo.sql" => Ok("SELECT 1;\nSELECT {{ dss }}".to_owned()),
            _ => Err(ErrorKind::NotFound.into()),
        },
    };
    let problems = from_value::<Action>(task).unwrap().validate(&surroundings).into_iter();
    problems
        .map(|it| format!("{}: {} ({})", it.key.join("."), it.message, it.hint.unwrap_or_default()))
        .collect()
}

fn check(cases: &[(Value, &str)]) {
    for (task, words) in cases {
        let found = problems(task.clone());
        assert!(found.len() == 1 && found[0].contains(words), "{task} gave {found:?}");
    }
}

#[test]
fn sound_tasks_have_no_problem() {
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
fn a_mistake_in_sql_is_named() {
    let sql =
        |connection: &str, query: &str| json!({"sql": {"connection": connection, "query": query}});
    let checked =
        |check: &str| json!({"sql": {"connection": "mart", "query": "SELECT 1", "check": check}});
    let copy =
        |from: Value| json!({"sync": {"from": from, "to": {"connection": "local", "table": "t"}}});
    check(&[
        (sql("mart", "SELECT * FROM t_{{ ds_nodash }}"), "needs `| identifier`"),
        (sql("mart", "DO $$ SELECT {{ ds }} $$"), "needs `| identifier`"),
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
