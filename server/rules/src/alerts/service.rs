//! Alerts about the service itself: its workers, their hosts, its forecast and its releases.

use bytesize::ByteSize;
use landfall_alerting::AlertKind::{
    DispatchPaused, DispatchWasPaused, ForecastStale, HostLowOnDisk, HostLowOnMemory, LoopCrashed,
    PublishRejected, SourceStale, WorkerLost,
};
use landfall_alerting::{Alert, AlertKind, Severity, annotation, catalogue, label};
use landfall_engine::Pause;
use landfall_live::EVENT_FIRING_WINDOW;
use landfall_model::time::Millis;
use landfall_project::Diagnostic;
use landfall_store::WorkerLosses;

use super::alert_ext::AlertExt as _;
use super::context::{Rule, RuleContext};

/// Longer than the maximum forecast interval, and as long as forecast priorities stay valid.
const OLDEST_FORECAST: Millis = Millis::minutes(15);

pub const RULES: &[Rule] = &[
    worker_lost,
    host_low_on_resources,
    loop_crashed,
    dispatch_was_paused,
    forecast_stale,
    source_stale,
    publish_rejected,
];

/// A worker that restarts quickly is detected only through its lost attempts.
fn worker_lost(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for WorkerLosses { worker, attempts, .. } in &context.records.losses {
        raised.push(
            of_resource(WorkerLost, Severity::Warning, "worker", worker)
                .summary(catalogue::worker_stopped(&attempts)),
        );
    }
    for worker in &context.input.health.lost {
        raised.push(
            of_resource(WorkerLost, Severity::Warning, "worker", worker)
                .summary(catalogue::worker_unresponsive()),
        );
    }
    context.expire_rest(WorkerLost, raised);
}

fn host_low_on_resources(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for (host, usage) in &context.input.health.hosts {
        let (memory, disk) =
            ((usage.memory_free, usage.memory_total), (usage.disk_free, usage.disk_total));
        for (kind, severity, (free, total), least) in [
            (HostLowOnMemory, Severity::Warning, memory, context.settings.free_memory),
            (HostLowOnDisk, Severity::Critical, disk, context.settings.free_disk),
        ] {
            let is_firing =
                context.firing_alerts(kind).any(|alert| alert.label("host") == Some(host));
            let enough = if is_firing { least + least / 2 } else { least };
            // A total of zero means that the system does not report it.
            if free < enough && total > 0 {
                let (free, least) = (ByteSize(free), ByteSize(least));
                raised.push(
                    of_resource(kind, severity, "host", host)
                        .summary(catalogue::resource_low(&free, &least)),
                );
            }
        }
    }
}

fn loop_crashed(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for (name, health) in &context.input.health.loops {
        let recent =
            health.last_crash.as_ref().filter(|(at, _)| context.now - *at < EVENT_FIRING_WINDOW);
        let (Some((_, message)), crashes) = (recent, health.crashes) else { continue };
        let alert = of_resource(LoopCrashed, Severity::Warning, "loop", name)
            .summary(catalogue::loop_crashed(&crashes));
        raised.push(alert.with(annotation::LOG, message));
    }
}

/// Returns the alert for a store that rejects writes. This alert is not stored.
pub fn dispatch_paused(cause: &str) -> Alert {
    let alert = Alert::of_kind(DispatchPaused, Severity::Critical);
    alert
        .with_label(label::ROOT_CAUSE, "database")
        .with(annotation::LOG, cause)
        .summary(catalogue::dispatch_paused())
}

fn dispatch_was_paused(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let pause = context.input.health.last_pause.as_ref();
    if let Some(Pause { started_at, ended_at, cause }) =
        pause.filter(|pause| context.now - pause.ended_at < EVENT_FIRING_WINDOW)
    {
        let length = Millis::seconds((*ended_at - *started_at).0 / 1000);
        let alert =
            Alert::of_kind(DispatchWasPaused, Severity::Warning).with(annotation::LOG, cause);
        raised.push(
            alert
                .with_label(label::ROOT_CAUSE, "database")
                .summary(catalogue::dispatch_was_paused(&length)),
        );
    }
    context.expire_rest(DispatchWasPaused, raised);
}

fn forecast_stale(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let made_at = context.input.live_forecast.map(|forecast| forecast.snapshot.at);
    let is_old = context.now - made_at.unwrap_or(context.input.watching_since) > OLDEST_FORECAST;
    if is_old || (made_at.is_none() && context.firing_alerts(ForecastStale).next().is_some()) {
        let alert = Alert::of_kind(ForecastStale, Severity::Warning)
            .with_label(label::ROOT_CAUSE, "forecast");
        raised.push(alert.summary(catalogue::forecast_stale(&OLDEST_FORECAST)));
    }
}

/// Time during which Landfall itself was down does not count.
fn source_stale(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for source in context.input.health.sources.iter().filter(|source| source.is_stale(context.now))
    {
        let (name, length) = (&source.name, source.stale_after);
        let is_firing =
            context.firing_alerts(SourceStale).any(|alert| alert.label("source") == Some(name));
        if is_firing || context.now - context.input.watching_since > length {
            let alert = of_resource(SourceStale, Severity::Warning, "source", name)
                .summary(catalogue::source_stale(&length));
            raised.push(alert.with(annotation::LOG, source.problem.as_deref().unwrap_or_default()));
        }
    }
}

fn publish_rejected(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let project = &context.snapshot.project;
    let rejected = |what: &str| {
        Alert::of_kind(PublishRejected, Severity::Warning)
            .with_label(label::ROOT_CAUSE, format!("file:{what}"))
    };
    for broken in &project.broken {
        let mut details = project.details.iter();
        let name = details
            .find(|(_, details)| details.file == broken.file)
            .map_or(&broken.workflow, |entry| entry.0);
        let (kept, file) = (project.definitions.workflows.get(name), &broken.file);
        let summary = match kept {
            Some(_) => catalogue::invalid_file_kept(&file),
            None => catalogue::invalid_file(&file),
        };
        let errors: Vec<_> = broken.errors.0.iter().take(2).map(Diagnostic::to_string).collect();
        let alert = (rejected(file).with_label(label::WORKFLOW, name)).with_label(
            label::OWNER,
            kept.and_then(|workflow| workflow.owner.as_deref()).unwrap_or_default(),
        );
        raised.push(alert.summary(summary).with(annotation::LOG, errors.join("\n")));
    }
    if let Some(cause) = context.input.rejection {
        let release = context.snapshot.release;
        let lines: Vec<_> = cause.lines().filter(|line| !line.is_empty()).take(6).collect();
        raised.push(
            rejected("landfall.yaml")
                .with(annotation::LOG, lines.join("\n"))
                .summary(catalogue::changes_not_published(&release)),
        );
    }
}

/// Creates an alert about a resource, such as a worker or host, which is also its root cause.
fn of_resource(kind: AlertKind, severity: Severity, resource: &str, name: &str) -> Alert {
    (Alert::of_kind(kind, severity).with_label(resource, name))
        .with_label(label::ROOT_CAUSE, format!("{resource}:{name}"))
}
