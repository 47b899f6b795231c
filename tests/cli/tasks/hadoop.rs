//! Spark on YARN, MapReduce, Kerberos and DataX, tested with fake client scripts.

use std::os::unix::fs::PermissionsExt;

use landfall_model::state::AttemptStatus;
use landfall_spec::{Attempt, EnvValue};
use serde_json::{Value, json};

use super::mock_servers::{self, MockServer};
use super::sql::{AWKWARD, Databases};

const OURS: &str = "application_1700000000000_0001";
const OTHERS: &str = "application_1700000000000_0002";
const PROXY_USERS: &str = "application_1700000000000_0003";

/// A fake client that records its arguments. After a submit, it hangs unless `quick` exists.
const CLIENT: &str = r#"#!/bin/sh
name=$(basename "$0")
{ printf '%s ' "$name" "$@"; echo "as $HADOOP_USER_NAME for $HADOOP_PROXY_USER"; } >> calls
case $name in
kinit) test -f "$2" && touch "${KRB5CCNAME#FILE:}" && exit; echo "kinit: no such keytab" >&2; exit 1;;
yarn) test $2 = -kill || cat listing; exit;;
beeline) test "$(cat "$6")" = sesame || exit 1;;
esac
test -z "$KRB5CCNAME" || test -f "${KRB5CCNAME#FILE:}" || exit 9
test ! -e announcement || { cat announcement >&2; exit 1; }
echo "the input is from application_1700000000000_0002"
echo "INFO YarnClientImpl: Submitted application application_1700000000000_0001" >&2
test -e quick || exec sleep 600
printf '\t\tMap output records=90\n\t\tReduce output records=40\n\t\tBytes Written=1234\n' >&2
"#;

/// A fake DataX. Like the real one, it requires one JSON job with a reader and a writer.
const DATAX: &str = r#"import json, os, sys
if len(sys.argv) != 2 or os.stat(os.path.dirname(sys.argv[1])).st_mode & 0o077:
    sys.exit(255)
job = json.load(open(sys.argv[1], encoding="utf-8"))["job"]
reader, _ = job["content"][0]["reader"], job["content"][0]["writer"]
json.dump(job, open("seen.json", "w"))
print(reader["parameter"]["password"])
bad = job["setting"]["speed"]["channel"] - 5
for read in (10, 1000):
    print(f"INFO Total {read} records, {26 * read} bytes | Speed 2.54KB/s, 100 records/s | Error {bad} records, 0 bytes | Percentage 100.00%")
"#;

async fn cluster(keys: Value) -> (MockServer<mock_servers::Yarn>, Databases) {
    let running = [OURS, OTHERS].map(|id| (id.to_owned(), (String::new(), "RUNNING")));
    let (yarn, mut databases) =
        (MockServer::serve(running.into(), mock_servers::yarn).await, Databases::open(&[]).await);
    for name in ["spark-submit", "hadoop", "beeline", "kinit", "yarn"] {
        let path = format!("bin/{name}");
        databases.worker.sandbox.write(&path, CLIENT);
        std::fs::set_permissions(
            databases.worker.sandbox.path(path),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    databases.worker.sandbox.write("job.jar", b"\xca\xfe");
    let mut connection = keys;
    connection["url"] = json!(format!("yarn://etl@{}", yarn.address));
    databases.connect("cluster", connection);
    (yarn, databases)
}

fn attempt(databases: &Databases, task: Value) -> Attempt {
    let home = databases.worker.sandbox.path("").display().to_string();
    let homes =
        ["SPARK_HOME", "HADOOP_HOME", "HIVE_HOME", "DATAX_HOME"].map(|name| (name, home.clone()));
    let path = ("PATH", format!("{home}/bin:{}", std::env::var("PATH").unwrap()));
    let env =
        homes.into_iter().chain([path]).map(|(name, text)| (name.to_owned(), EnvValue::Text(text)));
    Attempt { env: env.collect(), ..databases.task(&task) }
}

fn calls(databases: &Databases) -> String {
    let path = databases.worker.sandbox.path("calls");
    let calls = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).map(|()| calls).unwrap()
}

async fn kill(databases: &mut Databases, task: Value) {
    databases.worker.runner.start(attempt(databases, task));
    databases.worker.log_until("Submitted").await;
    databases.worker.runner.kill(1);
    let finished = databases.worker.finish().await;
    assert!(
        finished.ended.outcome == AttemptStatus::Cancelled
            && finished.log.contains("no longer running"),
        "{finished:?}"
    );
}

#[tokio::test]
async fn killing_a_task_kills_its_application_and_no_other() {
    let (yarn, mut databases) = cluster(json!({"queue": "etl", "proxy_user": "ads"})).await;
    databases.worker.sandbox.write("password", "sesame");
    databases.connect("hive", json!({
        "url": "hive2://etl@127.0.0.1:1/dw;ssl=true", "password": {"file": "password"}, "yarn": "cluster", "proxy_user": "ads",
    }));
    let spark = json!({"connection": "cluster", "app": "job.jar", "class": "a.Main", "deploy_mode": "cluster", "args": "{{ ds }}"});
    for (task, parts) in [
        (
            json!({"hive": {"connection": "hive", "query": "SELECT 1"}}),
            [
                "/dw;ssl=true;hive.server2.proxy.user=ads?tez.queue.name=etl;mapreduce.job.queuename=etl -n etl -w ",
                "-f /dev/stdin",
            ],
        ),
        (
            json!({"mapreduce": {"connection": "cluster", "jar": "job.jar", "class": "count", "args": ["in", "out"]}}),
            [
                "hadoop jar job.jar count -Dmapreduce.job.queuename=etl -Dmapreduce.job.tags=landfall-",
                " in out as etl for ads",
            ],
        ),
        (
            json!({"spark": spark}),
            [
                "--master yarn --proxy-user ads --conf spark.yarn.queue=etl ",
                "--deploy-mode cluster --class a.Main job.jar 2026-03-28",
            ],
        ),
    ] {
        yarn.state.lock().unwrap().get_mut(OURS).unwrap().1 = "RUNNING";
        kill(&mut databases, task).await;
        let calls = calls(&databases);
        assert!(
            parts.iter().all(|part| calls.contains(part)) && !calls.contains("sesame"),
            "{calls}"
        );
        assert_eq!(
            Vec::from_iter(yarn.state.lock().unwrap().values().map(|application| application.1)),
            ["KILLED", "RUNNING"]
        );
    }
}

#[tokio::test]
async fn a_job_prints_the_progress_that_yarn_gives() {
    let (_yarn, mut databases) = cluster(json!({})).await;
    let task = json!({"mapreduce": {"connection": "cluster", "jar": "job.jar"}});
    databases.worker.runner.start(attempt(&databases, task));
    databases.worker.log_until("progress=0.375\n").await;
    databases.worker.runner.kill(1);
    databases.worker.finish().await;
}

#[tokio::test]
async fn a_retry_first_ends_the_application_that_a_lost_attempt_left() {
    let (yarn, mut databases) = cluster(json!({"queue": "etl"})).await;
    databases.worker.sandbox.write("quick", "");
    let task =
        attempt(&databases, json!({"mapreduce": {"connection": "cluster", "jar": "job.jar"}}));
    let ended = databases.worker.succeed(task.clone()).await.ended;
    assert_eq!(
        (ended.rows, &*ended.outputs["bytes"], &*ended.outputs["application_id"]),
        (Some(40), "1234", OURS)
    );
    let tag = calls(&databases)
        .split(['=', ' '])
        .find(|word| word.starts_with("landfall-"))
        .unwrap()
        .to_owned();
    yarn.state.lock().unwrap().insert(OURS.to_owned(), (tag, "RUNNING"));
    databases.worker.succeed(Attempt { number: 2, ..task }).await;
    assert_eq!(
        Vec::from_iter(yarn.state.lock().unwrap().values().map(|application| application.1)),
        ["KILLED", "RUNNING"]
    );
}

#[tokio::test]
async fn an_application_is_killed_as_its_proxy_user_or_blocks_the_retry() {
    let (yarn, mut databases) = cluster(json!({"proxy_user": "ads"})).await;
    let state = || yarn.state.lock().unwrap()[PROXY_USERS].1;
    let start =
        |tag: &str| yarn.state.lock().unwrap().insert(PROXY_USERS.into(), (tag.into(), "RUNNING"));
    let spark = json!({"spark": {"connection": "cluster", "app": "job.jar"}});
    start("");
    databases
        .worker
        .sandbox
        .write("announcement", format!("Submitted application {PROXY_USERS}\n"));
    databases.worker.fail(attempt(&databases, spark.clone()), "status 1").await;
    assert_eq!(state(), "KILLED");

    start(calls(&databases).split(['=', ' ']).find(|word| word.starts_with("landfall-")).unwrap());
    databases.connections.get_mut("cluster").unwrap().proxy_user = Some("stranger".into());
    let retry = Attempt { number: 2, ..attempt(&databases, spark) };
    databases
        .worker
        .fail(retry, &format!("an earlier attempt's {PROXY_USERS} may still run"))
        .await;
    assert!(state() == "RUNNING" && !databases.worker.sandbox.path("calls").exists());
}

#[tokio::test]
async fn a_tez_session_is_never_killed() {
    let (yarn, mut databases) = cluster(json!({})).await;
    let sandbox = &databases.worker.sandbox;
    sandbox.write("password", "sesame");
    sandbox.write(
        "announcement",
        format!("Status: Running (Executing on YARN cluster with App id {OURS})\n"),
    );
    let hive = json!({"url": "hive2://etl@127.0.0.1:1/dw", "password": {"file": "password"}, "yarn": "cluster"});
    databases.connect("hive", hive);
    let task = attempt(&databases, json!({"hive": {"connection": "hive", "query": "SELECT 1"}}));
    databases.worker.fail(task, OURS).await;
    assert_eq!(yarn.state.lock().unwrap()[OURS].1, "RUNNING");
}

#[tokio::test]
async fn cluster_mode_is_refused_where_spark_submit_would_hide_a_failure() {
    let (_yarn, mut databases) = cluster(json!({})).await;
    databases.worker.sandbox.write("quick", "");
    let standalone = "spark://127.0.0.1:1";
    for (mut keys, defaults, is_refused) in [
        (json!({"master": standalone, "deploy_mode": "cluster"}), "", true),
        (
            json!({"settings": {"spark.master": "k8s://x", "spark.submit.deployMode": "cluster"}}),
            "",
            true,
        ),
        (json!({"master": standalone}), "spark.submit.deployMode = cluster", true),
        (json!({"deploy_mode": "cluster"}), "spark.master spark://127.0.0.1:1", true),
        (json!({"deploy_mode": "cluster"}), "spark.master\tyarn", false),
        (
            json!({"master": standalone, "deploy_mode": "client"}),
            "spark.submit.deployMode cluster",
            false,
        ),
    ] {
        keys["app"] = json!("job.jar");
        databases.worker.sandbox.write("conf/spark-defaults.conf", defaults);
        let task = attempt(&databases, json!({"spark": keys}));
        if is_refused {
            databases.worker.fail(task, "only on YARN").await;
        } else {
            databases.worker.succeed(task).await;
            assert!(calls(&databases).contains("waitAppCompletion=true"));
        }
    }
}

#[tokio::test]
async fn datax_fails_on_bad_records_without_a_real_limit_and_on_a_forgotten_value() {
    let mut databases = Databases::open(&[]).await;
    databases.worker.sandbox.write("bin/datax.py", DATAX);
    for (setting, condition, failure) in [
        (r#""errorLimit": {}"#, "a = 1", "2 records were bad"),
        (r#""other": {"errorLimit": {"record": 5}}"#, "a = 1", "2 records were bad"),
        (r#""errorLimit": {"record": ${most}}"#, r"v$session = '$1 $.a \u0024b'", ""),
        (r#""errorLimit": {"percentage": 0.5}"#, "ds = '$bizdate'", "the job has `$bizdate`"),
    ] {
        let job = r#"{"job": {"setting": {"speed": {"channel": 7}, SETTING}, "content": [{"writer": {},
            "reader": {"parameter": {"password": "$ecret", "where": "CONDITION"}}}]}}"#;
        databases
            .worker
            .sandbox
            .write("job.json", job.replace("SETTING", setting).replace("CONDITION", condition));
        let task =
            attempt(&databases, json!({"datax": {"job": "job.json", "values": {"most": "5"}}}));
        match failure {
            "" => databases.worker.succeed(task).await,
            expected_text => databases.worker.fail(task, expected_text).await,
        };
    }
    let workflow = "tasks: {copy: {datax: {job: job.json, values: {most: '5'}}}}";
    databases.worker.sandbox.write("workflows/legacy.yaml", workflow);
    databases.worker.sandbox.write("landfall.yaml", "");
    let validated = databases.worker.sandbox.run(&["validate", "."]);
    assert!(validated.stderr.contains("the job has `$bizdate`"), "{validated:?}");
}

#[tokio::test]
async fn with_a_keytab_the_task_has_tickets_of_its_own() {
    let (_yarn, mut databases) =
        cluster(json!({"kerberos": {"principal": "etl@EXAMPLE.COM", "keytab": "etl.keytab"}}))
            .await;
    let task = json!({"spark": {"connection": "cluster", "app": "job.jar"}});
    databases
        .worker
        .fail(attempt(&databases, task.clone()), "as etl@EXAMPLE.COM: kinit: no such keytab")
        .await;
    databases.worker.sandbox.write("etl.keytab", "");
    kill(&mut databases, task.clone()).await;
    databases.worker.sandbox.write("quick", "");
    databases
        .worker
        .sandbox
        .write("listing", format!("Application-Id\tState\n{OTHERS}\tRUNNING\n"));
    databases.worker.succeed(Attempt { number: 2, ..attempt(&databases, task) }).await;
    let calls = calls(&databases);
    assert!(calls.contains(&format!("yarn application -kill {OTHERS}")), "{calls}");
    assert!(
        calls.contains("--principal etl@EXAMPLE.COM --keytab /")
            && calls.contains(&format!("yarn application -kill {OURS}")),
        "{calls}"
    );
}

#[tokio::test]
async fn datax_gets_a_finished_job_and_its_counts_are_read() {
    let mut databases = Databases::open(&[]).await;
    let job = r#"{"job": {"setting": {"speed": {"channel": ${channels}}}, "content": [{"writer": {"path": "/$day/${name}"},
        "reader": {"parameter": {"password": "${password}", "where": "name = '${quote}' AND id > ${least} AND a = '$.b'"}}}]}}"#;
    for (name, text) in [("bin/datax.py", DATAX), ("job.json", job), ("password", "se\"same")] {
        databases.worker.sandbox.write(name, text);
    }
    let task = |databases: &Databases, name: &str, value: &str| {
        let mut values = json!({
            "channels": "5", "day": "{{ ds }}", "name": "{{ params.name }}", "password": {"file": "password"},
            "quote": "O'Neil ${day}", "least": "-1",
        });
        values[name] = json!(value);
        attempt(databases, json!({"datax": {"job": "job.json", "values": values}}))
    };
    let finished = databases.worker.succeed(task(&databases, "least", "7")).await;
    assert_eq!((finished.ended.rows, &*finished.ended.outputs["bytes"]), (Some(1000), "26000"));
    assert!(finished.log.starts_with("***\n"), "{finished:?}");
    let seen: Value =
        serde_json::from_slice(&std::fs::read(databases.worker.sandbox.path("seen.json")).unwrap())
            .unwrap();
    assert_eq!(seen["content"][0]["writer"]["path"], format!("/2026-03-28/{AWKWARD}"));
    assert_eq!(
        seen["content"][0]["reader"]["parameter"]["where"],
        "name = 'O''Neil ${day}' AND id > 7 AND a = '$.b'"
    );
    for (name, value, expected_text) in [
        ("least", "{{ params.name }}", "the value `least` goes into SQL"),
        ("channels", "{{ params.name }}", "must be a number"),
        ("channels", "7", "2 records were bad"),
    ] {
        databases.worker.fail(task(&databases, name, value), expected_text).await;
    }
}
