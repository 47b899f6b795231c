//! Alerts about the service itself: its workers, their hosts, its forecast and its releases.

use bytesize::ByteSize;
use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_engine::Pause;
use landfall_live::EVENT_FIRING_WINDOW;
use landfall_model::time::Millis;
use landfall_project::Diagnostic;
use landfall_store::WorkerLosses;

use super::context::RuleContext;
use super::words::AlertExt as _;

const WORKER_LOST: &str = "WorkerLost";
const LOOP_CRASHED: &str = "LoopCrashed";
const WAS_PAUSED: &str = "DispatchWasPaused";
const STALE: &str = "ForecastStale";
const SOURCE_STALE: &str = "SourceStale";
const REJECTED: &str = "PublishRejected";
/// Longer than the maximum forecast interval, and as long as forecast priorities stay valid.
const OLDEST_FORECAST: Millis = Millis::minutes(15);

/// A worker that is back at once is known to have been lost only by the attempts that went with it.
pub fn worker_lost(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for WorkerLosses { worker, attempts, .. } in &context.records.losses {
        raised.push(of_resource(WORKER_LOST, Severity::Warning, "worker", worker).summary(text!(
            "It stopped while tasks were running. Attempts lost: {attempts}. \
             They are run again, where their tasks allow it.",
            "工作节点在任务运行期间停止，丢失 {attempts} 次尝试。允许重跑的任务会自动重跑。",
        )));
    }
    for worker in &context.situation.machines.lost {
        raised.push(of_resource(WORKER_LOST, Severity::Warning, "worker", worker).summary(text!(
            "It has stopped responding, and its slots are gone. Start it again, or take it off the list \
             with `landfall workers forget`.",
            "工作节点已失联，其槽位不再可用。请重新启动它，或用 `landfall workers forget` 将其移除。",
        )));
    }
    raised.extend(context.firing_alerts(WORKER_LOST).map(|alert| alert.clone().expired()));
}

pub fn host_low_on_resources(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for (host, usage) in &context.situation.machines.hosts {
        let (memory, disk) =
            ((usage.memory_free, usage.memory_total), (usage.disk_free, usage.disk_total));
        for (name, severity, (free, total), least) in [
            ("HostLowOnMemory", Severity::Warning, memory, context.settings.free_memory),
            ("HostLowOnDisk", Severity::Critical, disk, context.settings.free_disk),
        ] {
            let is_firing =
                context.firing_alerts(name).any(|alert| alert.label("host") == Some(host));
            let enough = if is_firing { least + least / 2 } else { least };
            // A total of zero means that the system does not report it.
            if free < enough && total > 0 {
                let (free, least) = (ByteSize(free), ByteSize(least));
                raised.push(of_resource(name, severity, "host", host).summary(text!(
                    "{free} is free, and the limit is {least}.",
                    "剩余 {free}，下限为 {least}。",
                )));
            }
        }
    }
}

pub fn loop_crashed(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for (name, health) in &context.situation.machines.loops {
        let recent =
            health.last_crash.as_ref().filter(|(at, _)| context.now - *at < EVENT_FIRING_WINDOW);
        let (Some((_, message)), crashes) = (recent, health.crashes) else { continue };
        let alert = of_resource(LOOP_CRASHED, Severity::Warning, "loop", name).summary(text!(
            "This part of Landfall crashed and was restarted, which is a bug. Crashes so far: \
             {crashes}. Tasks still run. See the service's log.",
            "Landfall 的这一部分崩溃后已重启，这是程序缺陷。累计崩溃 {crashes} 次。\
             任务照常运行。请查看服务日志。",
        ));
        raised.push(alert.with(annotation::LOG, message));
    }
}

/// The alert that is sent while the store takes no writes. It is no part of the stored ones.
pub fn dispatch_paused(cause: &str) -> Alert {
    let alert = Alert::new("DispatchPaused", Severity::Critical);
    alert.with_label(label::ROOT_CAUSE, "database").with(annotation::LOG, cause).summary(text!(
        "Landfall cannot write to its database, so no task starts and no other alert is sent. \
         It resumes by itself once the disk has room or the database is back.",
        "Landfall 无法写入数据库，任务不会启动，其他告警也不会发送。\
         磁盘有空间或数据库恢复后会自动继续。",
    ))
}

pub fn dispatch_was_paused(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let pause = context.situation.machines.last_pause.as_ref();
    if let Some(Pause { started_at, ended_at, cause }) =
        pause.filter(|pause| context.now - pause.ended_at < EVENT_FIRING_WINDOW)
    {
        let length = Millis::seconds((*ended_at - *started_at).0 / 1000);
        let alert = Alert::new(WAS_PAUSED, Severity::Warning).with(annotation::LOG, cause);
        raised.push(alert.with_label(label::ROOT_CAUSE, "database").summary(text!(
            "Landfall could not write to its database for {length}, so no task started then. \
             It has resumed.",
            "Landfall 有 {length} 无法写入数据库，期间没有任务启动。现已恢复。",
        )));
    }
    raised.extend(context.firing_alerts(WAS_PAUSED).map(|alert| alert.clone().expired()));
}

pub fn forecast_stale(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let made_at = context.situation.live_forecast.map(|live_forecast| live_forecast.snapshot.at);
    let is_old =
        context.now - made_at.unwrap_or(context.situation.watching_since) > OLDEST_FORECAST;
    if is_old || (made_at.is_none() && context.firing_alerts(STALE).next().is_some()) {
        let alert = Alert::new(STALE, Severity::Warning).with_label(label::ROOT_CAUSE, "forecast");
        raised.push(alert.summary(text!(
            "There has been no forecast for over {OLDEST_FORECAST}, so risks may go unnoticed. \
             Tasks still run, and failures and misses still raise alerts. See the service's log.",
            "已超过 {OLDEST_FORECAST} 没有新的预测，风险可能无法被发现。\
             任务照常运行，失败和超时仍会告警。请查看服务日志。",
        )));
    }
}

/// Time during which Landfall itself was down does not count.
pub fn source_stale(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for source in
        context.situation.machines.sources.iter().filter(|source| source.is_stale(context.now))
    {
        let (name, length) = (&source.name, source.stale_after);
        let is_firing =
            context.firing_alerts(SOURCE_STALE).any(|alert| alert.label("source") == Some(name));
        if is_firing || context.now - context.situation.watching_since > length {
            let alert =
                of_resource(SOURCE_STALE, Severity::Warning, "source", name).summary(text!(
                    "No data has come from it for over {length}, so forecasts and alerts of its \
                 workflows may be out of date.",
                    "已超过 {length} 没有收到它的数据，其工作流的预测和告警可能已过时。",
                ));
            raised.push(alert.with(annotation::LOG, source.problem.as_deref().unwrap_or_default()));
        }
    }
}

pub fn publish_rejected(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let project = &context.snapshot.project;
    let rejected = |what: &str| {
        Alert::new(REJECTED, Severity::Warning)
            .with_label(label::ROOT_CAUSE, format!("file:{what}"))
    };
    for broken in &project.broken {
        let mut details = project.details.iter();
        let name = details
            .find(|(_, details)| details.file == broken.file)
            .map_or(&broken.workflow, |entry| entry.0);
        let (kept, file) = (project.definitions.workflows.get(name), &broken.file);
        let summary = match kept {
            Some(_) => text!(
                "{file} is invalid. The workflow goes on running as it was before.",
                "{file} 无效，工作流仍按之前的版本运行。",
            ),
            None => text!("{file} is invalid, and does not run.", "{file} 无效，不会运行。"),
        };
        let errors: Vec<_> = broken.errors.0.iter().take(2).map(Diagnostic::to_string).collect();
        let alert = (rejected(file).with_label(label::WORKFLOW, name)).with_label(
            label::OWNER,
            kept.and_then(|workflow| workflow.owner.as_deref()).unwrap_or_default(),
        );
        raised.push(alert.summary(summary).with(annotation::LOG, errors.join("\n")));
    }
    if let Some(cause) = context.situation.rejection {
        let release = context.snapshot.release;
        let lines: Vec<_> = cause.lines().filter(|line| !line.is_empty()).take(6).collect();
        raised.push(rejected("landfall.yaml").with(annotation::LOG, lines.join("\n")).summary(
            text!(
                "The project's changes were not published. Release {release} stays in force.",
                "项目的修改未能发布，仍在使用版本 {release}。",
            ),
        ));
    }
}

fn of_resource(name: &str, severity: Severity, kind: &str, which: &str) -> Alert {
    (Alert::new(name, severity).with_label(kind, which))
        .with_label(label::ROOT_CAUSE, format!("{kind}:{which}"))
}
