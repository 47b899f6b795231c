//! The `shell` task: its environment, templates, log and outputs.

use landfall_connections::SecretSource;
use landfall_spec::{EnvValue, Outputs};

use super::Worker;

const AWKWARD: &str =
    "a  b'; touch ran; '\"; touch ran; \"$(touch ran)`touch ran`\\ * $HOME\nEOF\ntouch ran";

#[tokio::test]
async fn a_task_sees_its_dates_and_nothing_of_the_workers_environment() {
    let mut worker = Worker::open().await;
    let mut attempt = worker.shell("env");
    attempt.env.insert("DAY".into(), EnvValue::Text("day {{ ds_nodash }}".into()));
    let log = worker.succeed(attempt).await.log;
    for line in [
        "LANDFALL_DS=2026-03-28",
        "LANDFALL_PERIOD_START=2026-03-28T01:00:00+01:00",
        "LANDFALL_PERIOD_END=2026-03-29T01:00:00+01:00",
        "LANDFALL_WORKFLOW=orders",
        "LANDFALL_ATTEMPT=1",
        "DAY=day 20260328",
    ] {
        assert!(log.lines().any(|logged| logged == line), "no {line} in {log}");
    }
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok() && !log.contains("CARGO_MANIFEST_DIR"));
}

#[tokio::test]
async fn a_value_is_intact_and_never_executed_in_any_quoting() {
    let mut worker = Worker::open().await;
    let everywhere = [
        ("printf %s V", "V"),
        ("printf %s \"<V>\"", "<V>"),
        ("printf %s '<V>'", "<V>"),
        ("printf %s \"it's V\" '\"V'", "it's V\"V"),
        ("printf %s \"$(printf %s V 'V' \"V\")\"", "VVV"),
        ("x=`printf %s V`; printf %s \"$x\"", "V"),
        ("printf %s ${unset:-V} \"${unset:-V}\" ${unset:-'V'}", "VVV"),
        ("printf %s $V \"$V\" \\V \"\\V\"", "$V$V\\V\\V"),
        ("# it's V\nprintf %s V # V", "V"),
        ("x=abc; printf %s ${#x} $((1 << 2)) V", "34V"),
        ("cat <<EOF\nit's \"V\" $((1 + 1))\nEOF\nprintf %s V", "it's \"V\" 2\nV"),
        ("cat <<'A B'; cat <<-\\C\n$x `V` \\\nA B\n\t'V\n\tC\nprintf %s V", "$x `V` \\\n'V\nV"),
        ("case a in a) printf %s V;; esac", "V"),
        ("sh -c 'printf %s \"$1\"' sh V", "V"),
    ];
    let in_bash = [("printf %s $'\\'V\\t'", "'V\t"), ("a=(V V); cat <<< ${#a[@]}V", "2V\n")];
    let plain = everywhere.iter().map(|case| ("", case));
    let bash = everywhere.iter().chain(&in_bash).map(|case| ("#!/usr/bin/env bash\n", case));
    for (first_line, (script, expected)) in plain.chain(bash) {
        let command = first_line.to_owned() + &script.replace('V', "{{ params.value }}");
        let mut attempt = worker.shell(&command);
        attempt.params.insert("value".into(), AWKWARD.into());
        assert_eq!(worker.succeed(attempt).await.log, expected.replace('V', AWKWARD), "{command}");
        assert!(!worker.sandbox.path("ran").exists(), "{command}");
    }
}

#[tokio::test]
async fn only_safe_values_are_allowed_where_the_shell_evaluates_twice() {
    let mut worker = Worker::open().await;
    for script in [
        "echo $((V))",
        "(( x = V )); echo $x",
        "[[ 1 = 1 && V -eq 12 ]] && echo 12",
        "a[V]=12; echo ${a[12]}",
        "x=abcdefghijkl12; echo ${x:V}",
        "eval echo V",
        "bash -ec 'echo V'",
        "sh -c \"echo $(echo V)\"",
        "sh <<EOF\necho V\nEOF",
        "sh <<< 'echo V'",
    ] {
        let command = format!("#!/bin/bash\n{}", script.replace('V', "{{ params.value }}"));
        let mut attempt = worker.shell(&command);
        attempt.params.insert("value".into(), "12".into());
        assert_eq!(worker.succeed(attempt.clone()).await.log, "12\n", "{command}");
        attempt.params.insert("value".into(), "a[$(touch ran)]".into());
        worker.fail(attempt, "a template gives").await;
    }
}

#[tokio::test]
async fn dates_can_be_moved_and_formatted() {
    let mut worker = Worker::open().await;
    for (template, expected) in [
        ("ds | add_days(-28) | format_date('%Y/%m/%d')", "2026/02/28"),
        ("ds | month_end | add_months(-1)", "2026-02-28"),
        ("ds_nodash | week_start", "2026-03-23"),
        ("ds | add_hours('3')", "2026-03-28T03:00:00+01:00"),
        ("period_end | add_days(1)", "2026-03-30T01:00:00+02:00"),
        ("period_end | add_hours(24)", "2026-03-30T02:00:00+02:00"),
        ("period_end | in_zone('Asia/Shanghai') | format_date('%F %T')", "2026-03-29 08:00:00"),
        ("'--full' if attempt > 1", ""),
        ("attempt == 1", "true"),
    ] {
        let attempt = worker.shell(&format!("printf %s {{{{ {template} }}}}"));
        assert_eq!(worker.succeed(attempt).await.log, expected, "{template}");
    }
}

#[tokio::test]
async fn outputs_are_handed_downstream() {
    let mut worker = Worker::open().await;
    let attempt = worker.shell(r#"printf 'rows=1\r\n\npath=a=b c\nrows=2' >> "$LANDFALL_OUTPUT""#);
    let outputs = worker.succeed(attempt).await.ended.outputs;
    assert_eq!(
        outputs,
        Outputs::from([("path".into(), "a=b c".into()), ("rows".into(), "2".into())])
    );
    assert_eq!(worker.sandbox.path("runner/outputs").read_dir().unwrap().count(), 0);

    let mut attempt = worker.shell("echo {{ outputs['users/load'].rows | int + 1 }}");
    attempt.upstream_outputs.insert("users/load".into(), outputs);
    assert_eq!(worker.succeed(attempt).await.log, "3\n");
    let mut attempt = worker.shell("echo {{ outputs.load.bytes }}");
    attempt.upstream_outputs.insert("load".into(), Outputs::new());
    worker.fail(attempt, "outputs.load.bytes").await;
}

#[tokio::test]
async fn outputs_that_cannot_be_used_fail_the_task() {
    let mut worker = Worker::open().await;
    worker.sandbox.write("other", "a=1");
    for (command, expected_text) in [
        ("echo oops >", "line 1 is not `name=value`"),
        ("yes a=1 | head -c 1100000 >", "larger than 1 MiB"),
        ("mkfifo", "not a plain file"),
        ("ln -s \"$PWD/other\"", "symbolic links"),
    ] {
        worker.fail(worker.shell(&format!("{command} \"$LANDFALL_OUTPUT\"")), expected_text).await;
    }
}

#[tokio::test]
async fn a_secret_reaches_the_task_and_neither_its_log_nor_its_outputs() {
    let mut worker = Worker::open().await;
    worker.sandbox.write("token", "open-sesame\r\n");
    let mut attempt = worker.shell(
        r#"printf 'is open-'; until [ -e go ]; do sleep 0.01; done
           echo "sesame ${#TOKEN}"; echo "token=$TOKEN" > "$LANDFALL_OUTPUT""#,
    );
    attempt.env.insert("TOKEN".into(), EnvValue::Secret(SecretSource::File("token".into())));
    worker.runner.start(attempt.clone());
    assert_eq!(worker.log_until("is ").await, "is ");
    worker.sandbox.write("go", "");
    let finished = worker.finish().await;
    assert_eq!(finished.log, "*** 11\n");
    assert!(finished.ended.reason.contains("holds a secret"), "{finished:?}");

    attempt.env.insert("TOKEN".into(), EnvValue::Secret(SecretSource::Env("NOT_SET".into())));
    worker.fail(attempt, "NOT_SET is not set").await;
}

#[tokio::test]
async fn a_long_log_is_capped_and_keeps_its_end() {
    let mut worker = Worker::open().await;
    let mut attempt = worker.shell("echo first; yes | head -c 5000000; echo last >&2; exit 3");
    attempt.log_cap = 1000;
    let finished = worker.fail(attempt, "exited with status 3").await;
    assert!(finished.log.starts_with("first\n") && finished.log.ends_with("y\nlast\n"));
    assert!(finished.log.contains("4999011 bytes are left out") && finished.log.len() < 1100);
}
