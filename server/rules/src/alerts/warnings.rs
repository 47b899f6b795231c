//! Early warnings: `TaskLikelyToFail`, `TaskSuspiciouslyFast` and `VolumeAnomaly`.

use std::collections::HashSet;

use landfall_alerting::AlertKind::{TaskLikelyToFail, TaskSuspiciouslyFast, VolumeAnomaly};
use landfall_alerting::{Alert, Severity, Text, annotation, catalogue, label};
use landfall_live::{EVENT_FIRING_WINDOW, FastSuccess};
use landfall_model::time::Millis;
use landfall_predictor::risk::{Cause, Risk};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::workflow::Need;
use landfall_store::VolumeAnomalyDetail;

use super::alert_ext::AlertExt as _;
use super::context::{Rule, RuleContext};

/// A firing alert continues until the probability falls below this share of the threshold.
const HYSTERESIS: f64 = 0.6;
const MAX_LISTED_SLAS: usize = 3;

pub const RULES: &[Rule] = &[likely_to_fail, suspiciously_fast, unusual_volume];

/// Raises one alert per task, for its next run.
fn likely_to_fail(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let Some(forecast) = context.input.live_forecast.filter(|live| live.has_preflight_run) else {
        return raised.extend(context.firing_alerts(TaskLikelyToFail).cloned());
    };
    let mut risks: Vec<&Risk> = forecast.risks.iter().collect();
    risks.sort_by(|one, other| other.probability.total_cmp(&one.probability));
    let mut at_risk = HashSet::new();
    let retried =
        context.watched().filter(|&instance| context.snapshot.dispatcher.failures(instance) > 0);
    let retried: HashSet<_> = retried.map(|instance| context.names(instance)).collect();
    for risk in risks {
        let mut seen = HashSet::new();
        for next in risk.tasks.iter().filter(|task| seen.insert((&task.workflow, &task.task))) {
            let name = (next.workflow.as_str(), next.task.as_str());
            let was_firing = context.firing_alert(TaskLikelyToFail, [name.0, name.1, ""]).is_some();
            let threshold =
                context.settings.failure_probability * if was_firing { HYSTERESIS } else { 1.0 };
            if risk.probability < threshold {
                continue;
            }
            at_risk.insert(name);
            // Problems that have already happened have their own alerts.
            let min_duration = match risk.cause {
                Cause::Failed | Cause::Paused => continue,
                Cause::NeverRuns if needs_manual_run(context, name) => continue,
                Cause::NoWorker | Cause::NeverRuns | Cause::PoolTooSmall
                    if !next.run.is_empty() =>
                {
                    continue;
                }
                Cause::NoWorker | Cause::NeverRuns | Cause::PoolTooSmall => {
                    context.settings.worker_wait
                }
                Cause::Record
                    if retried.contains(&name)
                        || context.latest_failure(name.0, name.1).is_some() =>
                {
                    continue;
                }
                _ => Millis::ZERO,
            };
            let mut alert = (Alert::of_kind(TaskLikelyToFail, Severity::Warning).of_task(
                name.0,
                name.1,
                next.owner.as_deref(),
            ))
            .with(annotation::FAILURE_PROBABILITY, format!("{:.2}", risk.probability))
            .with_text(annotation::CAUSE, catalogue::message(&risk.evidence))
            .summary(describe_impact(risk));
            if let Some(root) = &risk.root {
                alert = alert.with_label(label::ROOT_CAUSE, root);
            }
            if context.has_lasted(&alert, min_duration) {
                raised.push(alert);
            }
        }
    }
    // The first alert with a fingerprint wins, so these end only the alerts not raised above.
    let mut waiting = None;
    for alert in context.firing_alerts(TaskLikelyToFail) {
        let name = (
            alert.label(label::WORKFLOW).unwrap_or_default(),
            alert.label(label::TASK).unwrap_or_default(),
        );
        let waiting: &HashSet<_> = waiting.get_or_insert_with(|| {
            let is_waiting =
                |instance: &_| matches!(context.progress(*instance), Progress::Waiting { .. });
            context
                .plan
                .instances()
                .filter(is_waiting)
                .map(|instance| context.names(instance))
                .collect()
        });
        raised.push(match waiting.contains(&name) && !at_risk.contains(&name) {
            true => alert.clone().ended(catalogue::failure_risk_over()),
            false => alert.clone().expired(),
        });
    }
}

fn suspiciously_fast(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let fast_successes =
        context.input.live_forecast.into_iter().flat_map(|live| &live.fast_successes);
    for FastSuccess { run, workflow, task, owner, took, usual, ended_at } in fast_successes {
        if context.now - *ended_at < EVENT_FIRING_WINDOW
            && usual.0 - took.0 >= context.settings.slow_margin.0
        {
            let alert = Alert::of_kind(TaskSuspiciouslyFast, Severity::Warning).of_task(
                workflow,
                task,
                owner.as_deref(),
            );
            raised.push(alert.in_run(*run).summary(catalogue::suspiciously_fast(&took, &usual)));
        }
    }
    context.expire_rest(TaskSuspiciouslyFast, raised);
}

fn unusual_volume(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    for anomaly in &context.records.volume_anomalies {
        let VolumeAnomalyDetail { row_count, least_rows, usual_rows, most_rows, .. } = anomaly;
        let summary = match row_count < least_rows {
            true => catalogue::too_few_rows(row_count, usual_rows, least_rows),
            false => catalogue::too_many_rows(row_count, usual_rows, most_rows),
        };
        let remedy = match anomaly.has_failed {
            true => catalogue::volume_holds_back(),
            false => catalogue::volume_passed_on(),
        };
        let alert = Alert::of_kind(VolumeAnomaly, Severity::Warning)
            .of_task(&anomaly.workflow, &anomaly.task, anomaly.owner.as_deref())
            .in_run(anomaly.run);
        raised.push(alert.summary(summary).with_text(annotation::REMEDY, remedy));
    }
    context.expire_rest(VolumeAnomaly, raised);
}

/// Returns whether a task needs a manual workflow, which may be started at the last minute.
fn needs_manual_run(context: &RuleContext<'_>, (workflow, task): (&str, &str)) -> bool {
    let workflows = &context.snapshot.project.definitions.workflows;
    let tasks = workflows.get(workflow).into_iter().flat_map(|definition| &definition.tasks);
    tasks.filter(|candidate| candidate.name == task).flat_map(|candidate| &candidate.needs).any(|need| {
        matches!(need, Need::OtherRuns { workflow, .. } if workflows.get(workflow).is_some_and(|upstream| !upstream.timetable.is_scheduled()))
    })
}

fn describe_impact(risk: &Risk) -> Text {
    let mut seen = HashSet::new();
    let names = risk.slas.iter().map(|sla| format!("{}/{}", sla.task.workflow, sla.task.task));
    let names: Vec<String> = names.filter(|name| seen.insert(name.clone())).collect();
    let more = if names.len() > MAX_LISTED_SLAS { ", …" } else { "" };
    match names[..names.len().min(MAX_LISTED_SLAS)].join(", ") {
        slas if slas.is_empty() => catalogue::likely_to_fail(),
        slas => catalogue::likely_to_fail_slas(&slas, &more),
    }
}
