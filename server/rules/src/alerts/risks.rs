//! `SlaAtRisk`: a deadline that is still ahead will probably be missed.

use std::collections::HashMap;

use landfall_alerting::AlertKind::SlaAtRisk;
use landfall_alerting::{Alert, Severity, annotation, catalogue, label};
use landfall_model::sla::RiskRule;
use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_store::{Origin, RunKey};

use super::alert_ext::AlertExt as _;
use super::context::{Rule, RuleContext};
use super::{RuleEvaluator, RuleInput, cause};

/// The rise in [`LandingEstimate::risk_score`] that sends the alert again.
const RENOTIFY_SCORE_INCREASE: u32 = 40;
/// The risk score from which the alert is critical: more likely late than not.
const CRITICAL_SCORE: u32 = 50;

pub const RULES: &[Rule] = &[at_risk];

/// The state of an SLA before its deadline.
#[derive(Clone, Debug)]
pub struct UpcomingSla {
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    pub run: Option<RunKey>,
    pub deadline: Moment,
    /// `None` if the forecast is unreliable.
    pub on_time_probability: Option<f64>,
    /// The 10th, 50th and 90th percentile. `None` if unreliable, or if the task is blocked.
    pub end: Option<[Moment; 3]>,
    pub is_at_risk: bool,
    /// The cause in English, if the SLA is at risk.
    pub cause: Option<String>,
}

#[derive(Clone, Copy)]
pub struct LandingEstimate {
    pub on_time_probability: f64,
    pub end: Option<[Moment; 3]>,
    /// Whether the estimate is based on facts and history, not a guess.
    pub is_reliable: bool,
}

fn at_risk(context: &RuleContext<'_>, raised: &mut Vec<Alert>) {
    let mut next_ticks = HashMap::new();
    for (instance, deadline) in sla_deadlines(context) {
        let (workflow, task) = context.names(instance);
        let tick = context.tick(instance);
        // Of the runs not yet created, only each workflow's next is watched.
        let is_watched = context.run_key(instance).is_some()
            || (*next_ticks.entry(workflow).or_insert(tick) == tick
                && tick <= context.now + context.settings.sla_lookahead);
        if !is_watched {
            continue;
        }
        let recorded = context.snapshot.runs[context.plan.run_of(instance).index()];
        let run = run_label(recorded.map(|stored| (stored.key, stored.origin)), tick);
        let earlier = context.firing_alert(SlaAtRisk, [workflow, task, &run]);
        let alert = |severity| {
            (context.alert(SlaAtRisk, severity, instance).with_label(label::RUN, &run))
                .with_time(annotation::DEADLINE, deadline)
        };
        let estimate = match (context.progress(instance), estimate(context, instance, deadline)) {
            (Progress::Ended { ending: InstanceState::Success, at }, _) if at <= deadline => {
                let spare = deadline - at;
                let outcome = catalogue::landed_in_time(&spare);
                raised.extend(earlier.map(|_| alert(Severity::Warning).ended(outcome)));
                continue;
            }
            (Progress::Ended { ending: InstanceState::Skipped, .. }, _) => {
                let outcome = catalogue::task_skipped();
                raised.extend(earlier.map(|_| alert(Severity::Warning).ended(outcome)));
                continue;
            }
            // `SlaMissed` takes over after the deadline.
            _ if deadline < context.now => continue,
            (_, Some(estimate)) => estimate,
            (_, None) => {
                raised.extend(earlier.cloned());
                continue;
            }
        };
        let has_recovered = !estimate.fails(context.settings.risk_rule().for_recovery(), deadline);
        // After a restart, the first forecasts lack the finding that may have raised the alert.
        let lacks_findings =
            context.input.live_forecast.is_some_and(|live| !live.has_preflight_run);
        if earlier.is_some() && has_recovered && lacks_findings {
            raised.extend(earlier.cloned());
        } else if earlier.is_some() && has_recovered {
            let outcome = catalogue::on_time_again();
            raised.push(estimate.annotate(alert(Severity::Warning)).ended(outcome));
        } else if earlier.is_some() || estimate.is_at_risk(context, deadline) {
            let risk_score =
                if estimate.is_reliable { estimate.risk_score(tick, deadline) } else { 0 };
            let notified_level = earlier
                .map(Alert::level)
                .filter(|level| risk_score < level + RENOTIFY_SCORE_INCREASE);
            let level = notified_level.unwrap_or(risk_score);
            let severity =
                if level >= CRITICAL_SCORE { Severity::Critical } else { Severity::Warning };
            let mut alert = estimate.annotate(alert(severity)).with(annotation::LEVEL, level);
            if context.predictions.of(instance).blocked_by.is_some() {
                let summary = catalogue::cannot_land();
                alert = alert.summary(summary);
            }
            raised.push(
                cause::of_lateness(context, instance, deadline)
                    .keep_earlier_root(earlier)
                    .annotate(alert),
            );
        }
    }
}

/// Returns the open SLAs whose deadline is ahead, evaluated by the same rules as alerts.
pub fn upcoming_slas(input: RuleInput<'_>) -> Vec<UpcomingSla> {
    let evaluator = RuleEvaluator::default();
    let context = &RuleContext::new(input, &evaluator);
    let open = sla_deadlines(context).filter(|&(instance, deadline)| {
        let progress = context.progress(instance);
        deadline >= context.now
            && !matches!(progress, Progress::Ended { ending, .. } if !ending.is_failure())
    });
    let upcoming_slas = open.map(|(instance, deadline)| {
        let (workflow, task) = context.names(instance);
        let estimate =
            estimate(context, instance, deadline).filter(|estimate| estimate.is_reliable);
        let is_at_risk = estimate.is_some_and(|estimate| estimate.is_at_risk(context, deadline));
        UpcomingSla {
            workflow: workflow.to_owned(),
            task: task.to_owned(),
            owner: context.snapshot.graph.task(instance).owner.clone(),
            run: context.run_key(instance),
            deadline,
            on_time_probability: estimate.map(|estimate| estimate.on_time_probability),
            end: estimate.and_then(|estimate| estimate.end),
            is_at_risk,
            cause: is_at_risk.then(|| cause::of_lateness(context, instance, deadline).text.english),
        }
    });
    upcoming_slas.collect()
}

/// Labels a scheduled run by its tick, because it can be at risk before it has an id.
pub fn run_label(recorded: Option<(RunKey, Origin)>, tick: Moment) -> String {
    match recorded {
        Some((key, origin)) if !origin.is_on_schedule() => key.to_string(),
        _ => tick.timestamp().to_string(),
    }
}

/// Returns the deadlines in tick order. Backfills, tests and paused ticks have none.
pub fn sla_deadlines(context: &RuleContext<'_>) -> impl Iterator<Item = (InstanceId, Moment)> {
    let has_slas = |run: &RunId| match context.snapshot.runs[run.index()] {
        Some(recorded) => recorded.origin != Origin::Test,
        None => !context.snapshot.graph.run(*run).settings.paused,
    };
    let mut runs: Vec<RunId> = context.plan.runs().filter(has_slas).collect();
    runs.sort_by_key(|&run| context.plan.tick(run));
    let instances = runs.into_iter().flat_map(|run| context.plan.instances_of(run));
    instances.filter_map(|instance| Some((instance, context.plan.sla_deadline(instance)?.deadline)))
}

/// Returns `None` if the instance is neither blocked nor in a forecast.
pub fn estimate(
    context: &RuleContext<'_>,
    instance: InstanceId,
    deadline: Moment,
) -> Option<LandingEstimate> {
    let prediction = context.predictions.of(instance);
    if prediction.blocked_by.is_some() {
        return Some(LandingEstimate { on_time_probability: 0.0, end: None, is_reliable: true });
    }
    let row = prediction.row?;
    let (on_time_probability, end) = (row.on_time_probability?, row.end);
    let is_out_of_reach = prediction.earliest_end > deadline;
    Some(LandingEstimate {
        on_time_probability,
        end,
        is_reliable: !prediction.is_guessed || is_out_of_reach,
    })
}

impl LandingEstimate {
    /// Returns false for an unreliable estimate.
    pub fn is_at_risk(&self, context: &RuleContext<'_>, deadline: Moment) -> bool {
        self.is_reliable && self.fails(context.settings.risk_rule(), deadline)
    }

    fn fails(&self, rule: RiskRule, deadline: Moment) -> bool {
        rule.is_at_risk(self.on_time_probability, self.end.map(|[_, median, _]| deadline - median))
    }

    /// Returns the miss probability plus the lateness relative to the SLA window, both in percent.
    /// Never landing scores higher than any lateness.
    fn risk_score(&self, tick: Moment, deadline: Moment) -> u32 {
        let allowed = (deadline - tick).as_seconds().max(1.0);
        let lateness = self.end.map_or(200 + RENOTIFY_SCORE_INCREASE, |[_, median, _]| {
            ((median - deadline).as_seconds() / allowed * 100.0).clamp(0.0, 200.0) as u32
        });
        ((1.0 - self.on_time_probability) * 100.0).round() as u32 + lateness
    }

    /// Adds the forecast to the alert, unless it is a guess.
    fn annotate(&self, mut alert: Alert) -> Alert {
        if !self.is_reliable {
            return alert;
        }
        let names =
            [annotation::EXPECTED_EARLIEST, annotation::EXPECTED, annotation::EXPECTED_LATEST];
        for (name, time) in names.into_iter().zip(self.end.into_iter().flatten()) {
            alert = alert.with_time(name, Moment(time.0 / 1000 * 1000));
        }
        alert.with(annotation::ON_TIME_PROBABILITY, format!("{:.2}", self.on_time_probability))
    }
}
