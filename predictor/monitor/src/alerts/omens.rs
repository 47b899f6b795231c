//! `TaskLikelyToFail` and `TaskSuspiciouslyFast`: what has not gone wrong yet, or not visibly.

use std::collections::HashSet;

use landfall_alerting::{Alert, Severity, annotation, label};
use landfall_predictor::risk::{Cause, Risk};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::time::Millis;
use landfall_scheduler::workflow::Need;

use super::case::{Case, LATELY};
use super::words::{Text, Wording as _};
use crate::outlook::Haste;

const LIKELY_TO_FAIL: &str = "TaskLikelyToFail";
const FAST: &str = "TaskSuspiciouslyFast";
/// An alert goes on firing down to this share of the chance that raises it.
const HYSTERESIS: f64 = 0.6;
const MOST_SLAS_NAMED: usize = 3;

/// One for each task, whichever of its runs is next.
pub fn likely_to_fail(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let Some(outlook) = case.situation.outlook.filter(|outlook| outlook.is_checked) else {
        return raised.extend(case.were_firing(LIKELY_TO_FAIL).cloned());
    };
    let mut risks: Vec<&Risk> = outlook.risks.iter().collect();
    risks.sort_by(|one, other| other.probability.total_cmp(&one.probability));
    let mut troubled = HashSet::new();
    let retried = case.watched().filter(|&it| case.snapshot.dispatcher.failures(it) > 0);
    let retried: HashSet<_> = retried.map(|it| case.names(it)).collect();
    for risk in risks {
        let mut seen = HashSet::new();
        for next in risk.tasks.iter().filter(|it| seen.insert((&it.workflow, &it.task))) {
            let name = (next.workflow.as_str(), next.task.as_str());
            let was_firing = case.was_firing([LIKELY_TO_FAIL, name.0, name.1, ""]).is_some();
            let least =
                case.settings.failure_probability * if was_firing { HYSTERESIS } else { 1.0 };
            if risk.probability < least {
                continue;
            }
            troubled.insert(name);
            // What has happened already has an alert of its own.
            let patience = match risk.cause {
                Cause::Failed | Cause::Paused => continue,
                Cause::NeverRuns if waits_for_people(case, name) => continue,
                Cause::NoWorker | Cause::NeverRuns | Cause::PoolTooSmall
                    if !next.run.is_empty() =>
                {
                    continue;
                }
                Cause::NoWorker | Cause::NeverRuns | Cause::PoolTooSmall => {
                    case.settings.worker_wait
                }
                Cause::Record
                    if retried.contains(&name) || case.latest_setback(name.0, name.1).is_some() =>
                {
                    continue;
                }
                _ => Millis::ZERO,
            };
            let mut alert = (Alert::new(LIKELY_TO_FAIL, Severity::Warning).of_task(
                name.0,
                name.1,
                next.owner.as_deref(),
            ))
            .with(annotation::FAILURE_PROBABILITY, format!("{:.2}", risk.probability))
            .saying(annotation::CAUSE, Text::untranslated(&risk.evidence))
            .summary(stakes(risk));
            if let Some(root) = outlook.root_of(risk) {
                alert = alert.with_label(label::ROOT_CAUSE, root);
            }
            if case.has_lasted(&alert, patience) {
                raised.push(alert);
            }
        }
    }
    // Of two alerts with one identity the first counts, so these end only those that are gone.
    let mut waiting = None;
    for alert in case.were_firing(LIKELY_TO_FAIL) {
        let name = (
            alert.label(label::WORKFLOW).unwrap_or_default(),
            alert.label(label::TASK).unwrap_or_default(),
        );
        let waiting: &HashSet<_> = waiting.get_or_insert_with(|| {
            let is_waiting = |it: &_| matches!(case.progress(*it), Progress::Waiting { .. });
            case.plan.instances().filter(is_waiting).map(|it| case.names(it)).collect()
        });
        raised.push(match waiting.contains(&name) && !troubled.contains(&name) {
            true => {
                alert.clone().ended(text!("It is no longer likely to fail.", "失败风险已解除。"))
            }
            false => alert.clone().lapsed(),
        });
    }
}

pub fn suspiciously_fast(case: &Case<'_>, raised: &mut Vec<Alert>) {
    let hasty = case.situation.outlook.into_iter().flat_map(|outlook| &outlook.hasty);
    for Haste { run, workflow, task, owner, took, usual, ended_at } in hasty {
        if case.now - *ended_at < LATELY && usual.0 - took.0 >= case.settings.slow_margin.0 {
            let alert =
                Alert::new(FAST, Severity::Warning).of_task(workflow, task, owner.as_deref());
            raised.push(alert.in_run(*run).summary(text!(
                "It succeeded in {took}, and usually takes {usual}. It may have had nothing to work on.",
                "仅用 {took} 即完成，通常需要 {usual}。请检查输入数据是否为空。",
            )));
        }
    }
    raised.extend(case.were_firing(FAST).map(|alert| alert.clone().lapsed()));
}

/// Whether it needs a workflow that is started by hand, which may be done at the last minute.
fn waits_for_people(case: &Case<'_>, (workflow, task): (&str, &str)) -> bool {
    let workflows = &case.snapshot.project.definitions.workflows;
    let tasks = workflows.get(workflow).into_iter().flat_map(|it| &it.tasks);
    tasks.filter(|it| it.name == task).flat_map(|it| &it.needs).any(|need| {
        matches!(need, Need::OtherRuns { workflow, .. } if workflows.get(workflow).is_some_and(|it| !it.timetable.is_scheduled()))
    })
}

fn stakes(risk: &Risk) -> Text {
    let mut seen = HashSet::new();
    let names = risk.slas.iter().map(|sla| format!("{}/{}", sla.task.workflow, sla.task.task));
    let names: Vec<String> = names.filter(|name| seen.insert(name.clone())).collect();
    let more = if names.len() > MOST_SLAS_NAMED { ", …" } else { "" };
    match names[..names.len().min(MOST_SLAS_NAMED)].join(", ") {
        slas if slas.is_empty() => text!("It is likely to fail.", "任务很可能失败。"),
        slas => text!(
            "It is likely to fail, which endangers the SLA of {slas}{more}.",
            "任务很可能失败，将影响 {slas}{more} 的 SLA。",
        ),
    }
}
