//! Reads what became of a container from the status of its pod and of its Job.

use std::time::Duration;

use jiff::Timestamp;
use landfall_spec::tasks::kubernetes::{CONTAINER, parse_quantity};
use serde_json::Value;

/// What registries say of an image that another try will not get.
const FINAL_PULL_ERRORS: [&str; 7] = [
    "not found",
    "notfound",
    "manifest unknown",
    "unauthorized",
    "denied",
    "forbidden",
    "no match for platform",
];

pub enum ContainerState {
    Pending(Obstacle),
    Running { since: Option<Timestamp> },
    Ended(Ending),
}

/// Why a container has not started.
#[derive(Debug, PartialEq)]
pub struct Obstacle {
    pub reason: String,
    pub outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// An ordinary wait, as for a node.
    Waiting,
    /// An error that the kubelet's next tries may overcome.
    Failing,
    Hopeless,
}

#[derive(Default)]
pub struct Ending {
    pub failure: Option<String>,
    pub exit_status: Option<i32>,
    /// What the container wrote to `LANDFALL_OUTPUT`.
    pub message: String,
    /// `None` if the status does not say.
    pub ran_for: Option<Duration>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// `own_secret` names the Secret that is created just after the Job.
pub fn container_state(pod: &Value, own_secret: &str) -> ContainerState {
    let status = &pod["status"];
    let own = items(&status["containerStatuses"]).find(|container| container["name"] == CONTAINER);
    let state = own.map_or(&Value::Null, |container| &container["state"]);
    if state["terminated"].is_object() {
        return ContainerState::Ended(ending(pod, &state["terminated"]));
    }
    let inits = || items(&status["initContainerStatuses"]);
    if status["phase"] == "Failed" {
        let failed_init = inits().find_map(|init| {
            let exit_status =
                init["state"]["terminated"]["exitCode"].as_i64().filter(|&code| code != 0)?;
            Some(format!(
                "init container `{}` exited with status {exit_status}",
                text(&init["name"])
            ))
        });
        let cause = disruption(pod).or(failed_init).unwrap_or("no reason is given".to_owned());
        let failure = Some(format!("the pod failed: {cause}"));
        return ContainerState::Ended(Ending { failure, ..Ending::default() });
    }
    if state["running"].is_object() {
        return ContainerState::Running { since: time(&state["running"]["startedAt"]) };
    }
    let mut waits = inits().chain(own).map(|container| &container["state"]["waiting"]);
    let unscheduled = condition(pod, "PodScheduled", "False");
    ContainerState::Pending(match waits.find(|waiting| waiting.is_object()) {
        Some(waiting) => {
            Obstacle { reason: explain(waiting), outlook: outlook(waiting, own_secret) }
        }
        None => Obstacle::waiting(unscheduled.map_or("the pod is pending".to_owned(), explain)),
    })
}

/// Returns how a Job ended, if it has.
pub fn job_ending(job: &Value) -> Option<Ending> {
    let failed = condition(job, "Failed", "True").map(|failed| match text(&failed["reason"]) {
        "BackoffLimitExceeded" => "the pod failed or was deleted, and is gone".to_owned(),
        _ => format!("the Job failed: {}", explain(failed)),
    });
    let has_ended = failed.is_some() || condition(job, "Complete", "True").is_some();
    has_ended.then(|| Ending { failure: failed, ..Ending::default() })
}

impl Obstacle {
    pub fn waiting(reason: String) -> Self {
        Self { reason, outlook: Outlook::Waiting }
    }

    /// Judges the message with which the API server refused to create a Job's pod.
    pub fn of_refusal(message: &str) -> Self {
        let is_final = match message.contains("exceeded quota") {
            true => exceeds_whole_quota(message),
            false => {
                let is_refused = ["is forbidden", "is invalid", "denied the request"];
                is_refused.iter().any(|words| message.contains(words))
                    && !message.contains("status unknown for quota")
            }
        };
        let outlook = if is_final { Outlook::Hopeless } else { Outlook::Waiting };
        Self { reason: message.to_owned(), outlook }
    }
}

/// Whether a pod asks for more than the quota has even when nothing else runs.
fn exceeds_whole_quota(message: &str) -> bool {
    let amounts = |heading: &str| -> Vec<(&str, f64)> {
        let list = message.split_once(heading).and_then(|(_, rest)| rest.split(' ').next());
        let pairs = list.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='));
        pairs.filter_map(|(name, amount)| Some((name, parse_quantity(amount)?))).collect()
    };
    let limits = amounts("limited: ");
    amounts("requested: ").iter().any(|(name, requested)| {
        limits.iter().any(|(limited, limit)| limited == name && requested > limit)
    })
}

fn outlook(waiting: &Value, own_secret: &str) -> Outlook {
    let message = text(&waiting["message"]).to_lowercase();
    let is_final_pull = FINAL_PULL_ERRORS.iter().any(|words| message.contains(words));
    match text(&waiting["reason"]) {
        "InvalidImageName" | "ErrImageNeverPull" => Outlook::Hopeless,
        "ErrImagePull" | "ImagePullBackOff" if is_final_pull => Outlook::Hopeless,
        "CreateContainerConfigError"
            if !message.contains(own_secret) && !message.contains("failed to sync") =>
        {
            Outlook::Hopeless
        }
        reason if reason.contains("Err") || reason.ends_with("BackOff") => Outlook::Failing,
        _ => Outlook::Waiting,
    }
}

fn ending(pod: &Value, terminated: &Value) -> Ending {
    let exit_status = terminated["exitCode"].as_i64().unwrap_or(-1) as i32;
    let exited = format!("the container exited with status {exit_status}");
    let failure = match text(&terminated["reason"]) {
        // This reason can come with the status 0, if a child process was the one killed.
        "OOMKilled" => {
            let limit = pod["spec"]["containers"][0]["resources"]["limits"]["memory"].as_str();
            let limit = limit.map(|limit| format!(" at its limit of {limit}")).unwrap_or_default();
            Some(format!("the container ran out of memory{limit} (OOMKilled)"))
        }
        // A container that was told to stop has not done its work, whatever its status.
        _ if let Some(cause) = disruption(pod) => Some(format!("{exited}: {cause}")),
        _ if exit_status == 0 => None,
        "" | "Error" => Some(exited),
        _ => Some(format!("{exited}: {}", explain(terminated))),
    };
    // A container that could not be started has the year 1970 there.
    let started = time(&terminated["startedAt"]).filter(|started| started.as_second() > 0);
    let span = started.zip(time(&terminated["finishedAt"]));
    Ending {
        failure,
        exit_status: Some(exit_status),
        message: text(&terminated["message"]).to_owned(),
        ran_for: span.and_then(|(start, end)| end.duration_since(start).try_into().ok()),
    }
}

/// Returns why the cluster stopped a pod, if it did.
fn disruption(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    let cause = status["reason"].is_string().then_some(status);
    let cause = cause.or(condition(pod, "DisruptionTarget", "True")).map(explain);
    // A pod that had finished is deleted with no grace period.
    let is_interrupted = pod["metadata"]["deletionGracePeriodSeconds"].as_i64() > Some(0);
    cause.or(is_interrupted.then(|| "the pod was deleted".to_owned()))
}

/// Joins the `reason` and the `message` of a state, a condition or an event.
pub fn explain(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"]).trim()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == kind && condition["status"] == status)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}
