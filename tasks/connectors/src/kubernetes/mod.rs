//! Runs a `kubernetes` task: creates its Job or finds it again, follows it, and deletes it on a kill.
//!
//! A worker that stops ends this process with SIGKILL, so the Job goes on. A finished Job is left
//! for the cluster to remove, since the worker may die before the result is stored.

mod cluster;
mod follow;
mod logs;
mod status;

use std::io;
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use landfall_connections::Masker;
use landfall_runner::parse_outputs;
use landfall_spec::JobReport;
use landfall_spec::tasks::kubernetes::{
    INSTANCE_LABEL, KubernetesCleanup, KubernetesJob, NUMBER_LABEL,
};
use serde_json::{Value, json};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use self::cluster::Cluster;
use self::follow::Follower;
use self::status::{Ending, is_deleted, job_ending, text};
use crate::Result;

/// For how long an API server may be unavailable before a Job exists, and afterwards.
const FIRST_RETRY_PERIOD: Duration = Duration::from_secs(3);
const RETRY_PERIOD: Duration = Duration::from_mins(15);
/// Shorter than the time from SIGTERM to SIGKILL.
const DELETION_TIMEOUT: Duration = Duration::from_secs(8);
/// The kubelet cuts a termination message to this size.
const MAX_MESSAGE_BYTES: usize = 4096;
const STOPPED: &str = "stopped by SIGTERM";

pub async fn run(job: &KubernetesJob) -> io::Result<JobReport> {
    let mut termination = signal(SignalKind::terminate())?;
    let mut report = JobReport::default();
    let result = supervise(job, &mut termination, &mut report).await;
    Ok(JobReport { failure: result.err(), ..report })
}

async fn supervise(
    job: &KubernetesJob,
    termination: &mut Signal,
    report: &mut JobReport,
) -> Result<()> {
    let began = Instant::now();
    let cluster = &Cluster::connect(&job.cluster, job.namespace.as_ref()).await?;
    cluster.retry_for.set(if job.resumes.is_some() { RETRY_PERIOD } else { FIRST_RETRY_PERIOD });
    let found = tokio::select! {
        found = find_or_clear(cluster, job) => found?,
        _ = termination.recv() => {
            delete(cluster, &job.name).await;
            return Err(STOPPED.to_owned());
        }
    };
    let is_resumed = found.is_some();
    // SIGTERM does not interrupt the request, which could otherwise arrive after the deletion.
    let object = match found {
        Some(object) => object,
        None => create(cluster, job).await?,
    };
    let name = text(&object["metadata"]["name"]);
    let verb = if is_resumed { "following again" } else { "created" };
    println!("{verb} the Job {name} in namespace {}", cluster.namespace);
    cluster.retry_for.set(RETRY_PERIOD);

    let follower = Follower::new(cluster, &object);
    let following = async {
        create_secret(cluster, job, &object).await?;
        follower.follow(job.start_timeout).await
    };
    let ending = tokio::select! {
        ending = following => ending,
        _ = termination.recv() => Err(STOPPED.to_owned()),
    };
    let ran_for = ending.as_ref().ok().and_then(|ending| ending.ran_for);
    let ran_for = ran_for.unwrap_or_else(|| follower.ran_for());
    // The cluster's times are whole seconds, and must not put a start before the attempt's own.
    let limit = if is_resumed { Duration::MAX } else { began.elapsed() };
    let (ran_for, measured) = (ran_for.min(limit), Instant::now());
    if ending.is_err() {
        delete(cluster, name).await;
    } else if !job.secrets.is_empty() {
        // If this fails, the Secret goes with its Job.
        let _ = timeout(DELETION_TIMEOUT, cluster.delete::<Secret>(name)).await;
    }
    report.ran_for = Some(ran_for + measured.elapsed());
    fill_report(ending?, report)
}

/// Returns the Job of a lost attempt. Deletes the instance's other unfinished Jobs and waits for
/// their pods to go, so that two never run at once.
async fn find_or_clear(cluster: &Cluster, job: &KubernetesJob) -> Result<Option<Value>> {
    let mut earlier = jobs_of(cluster, &job.instance).await?;
    earlier.sort_by_key(number);
    if let Some(first) = job.resumes {
        match earlier.pop_if(|last| number(last) >= Some(first) && !is_deleted(last)) {
            Some(found) => return Ok(Some(found)),
            None if job.may_repeat => println!("the lost attempt left no Job"),
            None => {
                let reason = "the lost attempt's Job is gone and may have run, and the task's \
                              `rerun` does not allow another";
                return Err(reason.to_owned());
            }
        }
    }
    for other in &earlier {
        // Test runs of one date have the same name.
        let name = text(&other["metadata"]["name"]);
        if name == job.name || job_ending(other).is_none() {
            println!("deleting the earlier Job {name}");
            let deleted = timeout(job.start_timeout, delete_and_wait(cluster, name)).await;
            deleted.map_err(|_| format!("the pod of the earlier Job {name} may still run"))??;
        }
    }
    Ok(None)
}

/// Deletes the unfinished Jobs of stopped attempts. The cluster then ends their pods by itself.
pub async fn clean_up(cleanup: &KubernetesCleanup) -> Result<()> {
    let deleting = async {
        let cluster = Cluster::connect(&cleanup.cluster, cleanup.namespace.as_ref()).await?;
        for job in jobs_of(&cluster, &cleanup.instance).await? {
            let is_stopped = number(&job).is_some_and(|number| number <= cleanup.last_number);
            if is_stopped && job_ending(&job).is_none() && !is_deleted(&job) {
                let name = text(&job["metadata"]["name"]);
                cluster.delete::<Job>(name).await?;
                println!("deleted the Job {name}, which was left running");
            }
        }
        Ok(())
    };
    deleting.await.map_err(|cause: String| format!("cannot delete the Job: {cause}"))
}

async fn jobs_of(cluster: &Cluster, instance: &str) -> Result<Vec<Value>> {
    let selection = ListParams::default().labels(&format!("{INSTANCE_LABEL}={instance}"));
    cluster.list::<Job>(&selection).await
}

/// Returns the number of the attempt for which a Job was created.
fn number(job: &Value) -> Option<u32> {
    text(&job["metadata"]["labels"][NUMBER_LABEL]).parse().ok()
}

async fn create(cluster: &Cluster, job: &KubernetesJob) -> Result<Value> {
    match cluster.create::<Job>(&job.manifest).await? {
        Some(created) => Ok(created),
        // An earlier request got through, although its answer did not.
        None => {
            let found = cluster.get::<Job>(&job.name).await?;
            found.ok_or_else(|| format!("the Job {} was deleted", job.name))
        }
    }
}

/// Creates the Secret with the task's own secrets. The Job owns it, so it cannot be left behind.
async fn create_secret(cluster: &Cluster, job: &KubernetesJob, owner: &Value) -> Result<()> {
    if job.secrets.is_empty() {
        return Ok(());
    }
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    let owners = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}]);
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "ownerReferences": owners},
        "immutable": true,
        "stringData": job.secrets,
    });
    cluster.create::<Secret>(&secret).await.map(drop)
}

/// Deletes a Job with its pod, and logs how far that got.
async fn delete(cluster: &Cluster, name: &str) {
    cluster.retry_for.set(FIRST_RETRY_PERIOD);
    match timeout(DELETION_TIMEOUT, delete_and_wait(cluster, name)).await {
        Ok(Ok(())) => println!("the Job {name} is deleted"),
        Ok(Err(cause)) => println!("the Job {name} may still run: {cause}"),
        Err(_) => println!("the Job {name} is not gone yet"),
    }
}

async fn delete_and_wait(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.delete::<Job>(name).await?;
    while cluster.get::<Job>(name).await?.is_some() {
        sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

fn fill_report(ending: Ending, report: &mut JobReport) -> Result<()> {
    report.exit_status = ending.exit_status;
    ending.failure.map_or(Ok(()), Err)?;
    let outputs = match ending.message.len() < MAX_MESSAGE_BYTES {
        true => parse_outputs(&ending.message, &Masker::default()),
        false => Err("Kubernetes keeps less than 4 KiB of them".to_owned()),
    };
    report.outputs =
        outputs.map_err(|cause| format!("cannot use the outputs in $LANDFALL_OUTPUT: {cause}"))?;
    report.rows = report.outputs.get("rows").and_then(|rows| rows.parse().ok());
    Ok(())
}
