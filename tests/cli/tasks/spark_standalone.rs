//! Real Spark: a job that fails on a standalone master is never reported as a success, and a job's
//! progress is read from its log.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use super::sql::Databases;
use super::wait_until;

const FAILING_JOB: &str = "from pyspark import SparkContext
print('registered as', SparkContext().applicationId)
raise SystemExit(3)";

/// It has two stages of two tasks each, and uses no Python workers.
const TWO_STAGES: &str = "from pyspark import SparkContext
numbers = SparkContext()._jsc.parallelize([1, 2], 2)
print('distinct:', numbers.distinct(2).count())";

struct Master(Child);

impl Drop for Master {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
#[ignore = "needs Spark"]
async fn a_failed_driver_fails_the_task_and_cluster_mode_is_refused() {
    let home = std::env::var("SPARK_HOME").expect("run tests/services.sh");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new(format!("{home}/bin/spark-class"));
    command
        .args(["org.apache.spark.deploy.master.Master", "--host", "127.0.0.1", "--webui-port", "0"])
        .args(["--port", &port.to_string()])
        .env("SPARK_MASTER_OPTS", "-Dspark.master.rest.enabled=false -XX:TieredStopAtLevel=1")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let _master = Master(command.spawn().unwrap());
    wait_until(async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;

    let mut databases = Databases::open(&[]).await;
    databases.worker.sandbox.write("job.py", FAILING_JOB);
    let job = |mode: &str| {
        json!({"spark": {
            "app": "job.py", "master": format!("spark://127.0.0.1:{port}"), "deploy_mode": mode,
            "settings": {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"},
        }})
    };
    let failed = databases.worker.fail(databases.task(&job("client")), "status 3").await;
    assert!(failed.log.contains("registered as app-"), "{}", failed.log);
    let in_cluster = databases.attempt(serde_json::from_value(job("cluster")).unwrap());
    databases.worker.fail(in_cluster, "only on YARN").await;
}

#[tokio::test]
#[ignore = "needs Spark"]
async fn a_job_prints_its_finished_tasks_against_those_of_its_last_success() {
    let mut databases = Databases::open(&[]).await;
    databases.worker.sandbox.write("job.py", TWO_STAGES);
    let mut attempt = databases.task(&json!({"spark": {
        "app": "job.py", "master": "local[1]",
        "settings": {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"},
    }}));
    attempt.checkpoints.latest = Some("8".to_owned());
    let finished = databases.worker.succeed(attempt).await;
    assert!(finished.log.contains("progress=0.125\n"), "{}", finished.log);
    assert_eq!(finished.ended.mark.as_deref(), Some("4"));
}
