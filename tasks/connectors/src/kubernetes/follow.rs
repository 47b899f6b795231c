//! Follows a Job's container from pending to its end.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use landfall_spec::tasks::kubernetes::RUNNING_FOR;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::logs::LogPosition;
use super::status::{
    ContainerState, Ending, Obstacle, Outlook, container_state, explain, is_deleted, job_ending,
    text,
};
use crate::Result;

/// The status is read after a twentieth of the time so far, within these limits.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Long enough for the kubelet to try a failed pull twice more.
const FAILING_TIMEOUT: Duration = Duration::from_secs(45);
const LAST_LOG_TIMEOUT: Duration = Duration::from_secs(120);
const LAST_LOG_TRIES: u32 = 3;

pub struct Follower<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    uid: &'a str,
    began: Instant,
    /// When the container was first seen running, and for how long it had run by then.
    running: Cell<Option<(Instant, Duration)>>,
}

impl<'a> Follower<'a> {
    pub fn new(cluster: &'a Cluster, job: &'a Value) -> Self {
        let (name, uid) = (text(&job["metadata"]["name"]), text(&job["metadata"]["uid"]));
        Self { cluster, name, uid, began: Instant::now(), running: Cell::new(None) }
    }

    /// Returns for how long the container has run, as far as it was seen.
    pub fn ran_for(&self) -> Duration {
        self.running.get().map_or(Duration::ZERO, |(seen, before)| before + seen.elapsed())
    }

    /// Copies the container's log until it ends. An error means that it has not ended.
    pub async fn follow(&self, start_timeout: Duration) -> Result<Ending> {
        let (pod, state) = self.wait_for_start(start_timeout).await?;
        let (pod, mut log) = (text(&pod["metadata"]["name"]), LogPosition::default());
        let ending = match state {
            ContainerState::Ended(ending) => ending,
            _ => {
                let stream_ended = Notify::new();
                tokio::select! {
                    ending = self.wait_for_end(&stream_ended) => ending?,
                    never = self.stream_log(pod, &mut log, &stream_ended) => match never {},
                }
            }
        };
        if ending.exit_status.is_some() {
            self.finish_log(pod, &mut log).await;
        }
        Ok(ending)
    }

    async fn wait_for_start(&self, start_timeout: Duration) -> Result<(Value, ContainerState)> {
        let (mut logged, mut failing) = (String::new(), None::<(Instant, String)>);
        loop {
            let (pod, state) = self.state().await?;
            let Obstacle { reason, outlook } = match state {
                ContainerState::Pending(obstacle) => obstacle,
                ContainerState::Running { since } => {
                    let before = since.map(|since| Timestamp::now().duration_since(since));
                    let before: Duration =
                        before.and_then(|length| length.try_into().ok()).unwrap_or_default();
                    self.running.set(Some((Instant::now(), before)));
                    println!("{RUNNING_FOR}{} s so far", before.as_secs());
                    return Ok((pod, state));
                }
                ContainerState::Ended(_) => return Ok((pod, state)),
            };
            // A back-off does not always repeat the error that caused it, so the first is kept.
            failing = (outlook == Outlook::Failing)
                .then(|| failing.take().unwrap_or_else(|| (Instant::now(), reason.clone())));
            let is_late = self.began.elapsed() >= start_timeout;
            match &failing {
                Some((since, first)) if is_late || since.elapsed() >= FAILING_TIMEOUT => {
                    return Err(format!("the pod cannot start: {first}"));
                }
                _ if outlook == Outlook::Hopeless => {
                    return Err(format!("the pod cannot start: {reason}"));
                }
                _ if is_late => {
                    // Only an event says that a volume cannot be mounted.
                    let warning = self.latest_warning(text(&pod["metadata"]["uid"])).await;
                    let warning = warning.filter(|event| !reason.contains(text(&event["message"])));
                    let detail = warning.map(|event| format!("; {}", explain(&event)));
                    let detail = detail.unwrap_or_default();
                    return Err(format!(
                        "the pod did not start by `start_timeout`: {reason}{detail}"
                    ));
                }
                _ => {}
            }
            if reason != logged {
                println!("waiting: {reason}");
                logged = reason;
            }
            sleep(self.poll_interval()).await;
        }
    }

    async fn wait_for_end(&self, stream_ended: &Notify) -> Result<Ending> {
        loop {
            let _ = timeout(self.poll_interval(), stream_ended.notified()).await;
            if let (_, ContainerState::Ended(ending)) = self.state().await? {
                return Ok(ending);
            }
        }
    }

    /// A log that cannot be read does not fail the task, whose work goes on.
    async fn stream_log(&self, pod: &str, log: &mut LogPosition, ended: &Notify) -> Infallible {
        let mut logged = None;
        loop {
            let error = log.follow(self.cluster, pod).await.err();
            if let Some(cause) = error.as_ref().filter(|_| error != logged) {
                println!("the log is interrupted: {cause}");
            }
            logged = error;
            ended.notify_one();
            sleep(self.poll_interval()).await;
        }
    }

    async fn finish_log(&self, pod: &str, log: &mut LogPosition) {
        let mut cause = String::new();
        for _ in 0..LAST_LOG_TRIES {
            match timeout(LAST_LOG_TIMEOUT, log.finish(self.cluster, pod)).await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => cause = error,
                Err(elapsed) => cause = elapsed.to_string(),
            }
            sleep(MIN_POLL_INTERVAL).await;
        }
        println!("the end of the log cannot be read: {cause}");
    }

    /// Returns the Job's pod, or null if it has none, and the state of its container.
    async fn state(&self) -> Result<(Value, ContainerState)> {
        if let Some(pod) = self.pod().await? {
            let state = container_state(&pod, self.name);
            // A pod on a node that is lost keeps its state, and only its Job fails.
            if !is_deleted(&pod) || matches!(state, ContainerState::Ended(_)) {
                return Ok((pod, state));
            }
        }
        let job = self.cluster.get::<Job>(self.name).await?;
        let job = job.filter(|job| job["metadata"]["uid"] == self.uid && !is_deleted(job));
        let job = job.ok_or_else(|| format!("the Job {} was deleted", self.name))?;
        if let Some(ending) = job_ending(&job) {
            // The pod may have come and ended between the two requests.
            let pod = self.pod().await?.unwrap_or_default();
            return match (container_state(&pod, self.name), &ending.failure) {
                (state @ ContainerState::Ended(_), _) => Ok((pod, state)),
                (_, Some(failure)) => Err(failure.clone()),
                (_, None) => {
                    println!("the Job succeeded, but its pod is gone, with its log and outputs");
                    Ok((pod, ContainerState::Ended(ending)))
                }
            };
        }
        let refusal = self.latest_warning(self.uid).await;
        let obstacle = match refusal.filter(|event| event["reason"] == "FailedCreate") {
            Some(event) => Obstacle::of_refusal(text(&event["message"])),
            None => Obstacle::waiting("the Job has no pod yet".to_owned()),
        };
        Ok((Value::Null, ContainerState::Pending(obstacle)))
    }

    async fn pod(&self) -> Result<Option<Value>> {
        let selector = format!("batch.kubernetes.io/controller-uid={}", self.uid);
        let pods = self.cluster.list::<Pod>(&ListParams::default().labels(&selector)).await?;
        // A queue that suspends and resumes a Job replaces its pod.
        Ok(pods.into_iter().min_by_key(is_deleted))
    }

    /// Returns `None` also if the account may not read events.
    async fn latest_warning(&self, uid: &str) -> Option<Value> {
        if uid.is_empty() {
            return None;
        }
        let selector = format!("involvedObject.uid={uid},type=Warning");
        let events = self.cluster.list::<Event>(&ListParams::default().fields(&selector)).await;
        events.ok()?.into_iter().max_by_key(|event| text(&event["lastTimestamp"]).to_owned())
    }

    fn poll_interval(&self) -> Duration {
        (self.began.elapsed() / 20).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
    }
}
