//! Spark on YARN, MapReduce, Kerberos and DataX, against scripts that stand in for their programs.

use std::os::unix::fs::PermissionsExt;

use landfall_executors::{Attempt, EnvValue, Outcome};
use serde_json::{Value, json};

use super::sql::{AWKWARD, Databases};
use super::stand_ins::{self, StandIn};

const OURS: &str = "application_1700000000000_0001";
const OTHERS: &str = "application_1700000000000_0002";

/// Each notes how it was called. Those that start an application hang, unless `quick` exists.
const CLIENT: &str = r#"#!/bin/sh
name=$(basename "$0")
{ printf '%s ' "$name" "$@"; echo "as $HADOOP_USER_NAME for $HADOOP_PROXY_USER"; } >> calls
case $name in
kinit) test -f "$2" && touch "${KRB5CCNAME#FILE:}" && exit; echo "kinit: no such keytab" >&2; exit 1;;
yarn) exit;;
beeline) test "$(cat "$6")" = sesame || exit 1;;
esac
test -z "$KRB5CCNAME" || test -f "${KRB5CCNAME#FILE:}" || exit 9
echo "the input is from application_1700000000000_0002"
echo "INFO YarnClientImpl: Submitted application application_1700000000000_0001" >&2
test -e quick || exec sleep 600
printf '\t\tMap output records=90\n\t\tReduce output records=40\n\t\tBytes Written=1234\n' >&2
"#;

/// As the real one, it takes exactly one job, and needs that to be JSON with a reader and a writer.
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

async fn cluster(keys: Value) -> (StandIn<stand_ins::Yarn>, Databases) {
    let running = [OURS, OTHERS].map(|id| (id.to_owned(), (String::new(), "RUNNING")));
    let (yarn, mut databases) =
        (StandIn::serve(running.into(), stand_ins::yarn).await, Databases::open(&[]).await);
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
        finished.ended.outcome == Outcome::Killed && finished.log.contains("no longer running"),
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
            Vec::from_iter(yarn.state.lock().unwrap().values().map(|it| it.1)),
            ["KILLED", "RUNNING"]
        );
    }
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
        .find(|it| it.starts_with("landfall-"))
        .unwrap()
        .to_owned();
    yarn.state.lock().unwrap().insert(OURS.to_owned(), (tag, "RUNNING"));
    databases.worker.succeed(Attempt { number: 2, ..task }).await;
    assert_eq!(
        Vec::from_iter(yarn.state.lock().unwrap().values().map(|it| it.1)),
        ["KILLED", "RUNNING"]
    );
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
    kill(&mut databases, task).await;
    let calls = calls(&databases);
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
    for (name, value, words) in [
        ("least", "{{ params.name }}", "the value `least` goes into SQL"),
        ("channels", "{{ params.name }}", "must be a number"),
        ("channels", "7", "2 records were bad"),
    ] {
        databases.worker.fail(task(&databases, name, value), words).await;
    }
}
