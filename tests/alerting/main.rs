//! Alerting from `landfall.yaml` to the wire: on a virtual clock, against stand-ins on the loopback
//! address, and, under `tests/services.sh`, against Mailpit and Alertmanager.

mod chats;
mod leading;
mod mock_server;
mod outbox;
mod people;
mod programs;
mod rendering;
mod routing;
mod scenario;
mod servers;
mod situations;

use std::path::Path;
use std::sync::Arc;

use landfall_alerting::{
    Addressee, Alert, Config, Failure, Job, LinkKey, MessageSender, Muting, Notification, Router,
    Severity, annotation, label,
};
use landfall_model::time::{Millis, Moment};
use landfall_project::{Project, SourceFile, Sources};

fn config(settings: &str) -> Arc<Config> {
    config_with(settings, &[]).unwrap_or_else(|errors| panic!("{errors}"))
}

fn config_with(settings: &str, files: &[(&str, &str)]) -> Result<Arc<Config>, String> {
    let files = files.iter().copied().chain([("landfall.yaml", settings)]);
    let files = files.map(|(path, text)| (path.to_owned(), SourceFile::plain(text)));
    let project = Project::from_sources(&Sources::from_files(files).unwrap());
    project.map(|project| project.settings.alerting).map_err(|errors| errors.to_string())
}

/// `01:30`, or `25:30` for the next day, counted in UTC from the start of Monday 2 March 2026.
fn time(clock: &str) -> Moment {
    let units = clock.split(':').zip([3600, 60, 1]);
    let seconds = units.map(|(count, unit)| count.parse::<i64>().unwrap() * unit).sum();
    Moment(1_772_409_600_000) + Millis::seconds(seconds)
}

fn alert(name: &str, severity: Severity, task: &str, owner: &str) -> Alert {
    let (workflow, task) = task.split_once('/').unwrap();
    Alert::new(name, severity).about(workflow, task).with_label(label::OWNER, owner)
}

fn failed(task: &str, owner: &str) -> Alert {
    alert("TaskFailed", Severity::Warning, task, owner).with_label(label::ROOT_CAUSE, task)
}

fn blocked(task: &str, owner: &str, by: &str) -> Alert {
    alert("TaskBlocked", Severity::Warning, task, owner).with_label(label::ROOT_CAUSE, by)
}

fn at_risk(task: &str, owner: &str) -> Alert {
    alert("SlaAtRisk", Severity::Critical, task, owner)
        .with_label(label::ROOT_CAUSE, "users/snapshot")
        .with_time(annotation::DEADLINE, time("07:00"))
        .with_time(annotation::EXPECTED, time("07:25"))
        .with_time(annotation::EXPECTED_EARLIEST, time("06:55"))
        .with_time(annotation::EXPECTED_LATEST, time("08:10"))
        .with(annotation::ON_TIME_PROBABILITY, 0.12)
        .with(annotation::CAUSE, "users/snapshot has run for 2h 10m, three times its usual")
        .with("cause_zh", "users/snapshot 已运行 2 小时 10 分，是平时的 3 倍")
        .with(annotation::REMEDY, "Give the pool warehouse 4 more slots")
        .with("remedy_zh", "为资源池 warehouse 增加 4 个槽位")
        .with(annotation::LINK, "/runs/42")
}

/// The notice that the router makes of some alerts, as one group for the owner `trade`.
fn notification(alerts: Vec<Alert>) -> Notification {
    notifications([alerts]).remove(0)
}

/// The notices that the router makes of each set of alerts in turn, from 03:00 on.
fn notifications(states: impl IntoIterator<Item = Vec<Alert>>) -> Vec<Notification> {
    let config = config(
        "owners: {trade: {webhook: {url: 'http://127.0.0.1'}}}\n\
         alerting: {route: {receiver: trade, group_by: [], group_wait: 0s}}",
    );
    let (mut router, mut notifications) = (Router::default(), Vec::new());
    for (alerts, step) in states.into_iter().zip(0..) {
        let now = time("03:00") + Millis::minutes(10 * step);
        router.set_firing(alerts, now);
        notifications.extend(router.decide(&config, &Muting::default(), now));
    }
    notifications
}

/// Makes one try through the first channel of the owner `trade`. Secrets are files in `secrets/`.
async fn send(config: &Config, notification: Notification, now: Moment) -> Result<(), Failure> {
    let channel = config.contacts[&Addressee::Owner("trade".into())].channels[0].kind();
    sender().send(config, &Job::standalone(notification, channel, now), now).await
}

fn sender() -> MessageSender {
    let secrets = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/alerting/secrets");
    MessageSender::new(&secrets, Some(LinkKey::new("key".into())))
}
