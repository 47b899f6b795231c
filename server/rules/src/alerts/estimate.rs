//! Which SLAs are watched, and how likely each is to be met.

use std::collections::HashMap;

use landfall_alerting::{Alert, annotation};
use landfall_model::sla::RiskRule;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_store::{Origin, RunKey};

use super::context::RuleContext;

/// A warning is withdrawn only at this chance, since a recovery before a miss is false comfort.
const RECOVERY_PROBABILITY: f64 = 0.98;
/// At or below this chance of being on time, a miss is all but certain.
const HOPELESS_PROBABILITY: f64 = 0.05;
/// A warning with less notice than this leaves no time to act.
const SHORT_NOTICE: Millis = Millis::minutes(15);

#[derive(Clone, Copy)]
pub struct LandingEstimate {
    pub on_time_probability: f64,
    pub end: Option<[Moment; 3]>,
    /// Whether the estimate is based on facts and history, not a guess.
    pub is_reliable: bool,
    /// The task cannot land unless someone acts. Any `end` assumes the usual repair time.
    pub is_blocked: bool,
}

/// Labels a scheduled run by its tick, because it can be at risk before it has an id.
pub fn run_label(recorded: Option<(RunKey, Origin)>, tick: Moment) -> String {
    match recorded {
        Some((key, origin)) if !origin.is_on_schedule() => key.to_string(),
        _ => tick.timestamp().to_string(),
    }
}

/// Returns the `run` label of a planned instance's SLA alerts.
pub fn run_label_of(context: &RuleContext<'_>, instance: InstanceId) -> String {
    let recorded = context.snapshot.runs[context.plan.run_of(instance).index()];
    run_label(recorded.map(|stored| (stored.key, stored.origin)), context.tick(instance))
}

/// Returns the deadlines in tick order. Backfills and tests have none, and nor has a run whose
/// pause waives them.
pub fn sla_deadlines(context: &RuleContext<'_>) -> impl Iterator<Item = (InstanceId, Moment)> {
    let has_slas = |run: &RunId| match context.snapshot.runs[run.index()] {
        Some(recorded) => recorded.origin != Origin::Test,
        // A workflow at its limit of open runs is held back too, with no pause.
        None => !context.plan.settings(*run).paused || context.snapshot.pause_of(*run).is_some(),
    };
    let mut runs: Vec<RunId> = context.plan.runs().filter(has_slas).collect();
    runs.sort_by_key(|&run| context.plan.tick(run));
    let instances = runs.into_iter().flat_map(|run| context.plan.instances_of(run));
    let due = instances
        .filter_map(|instance| Some((instance, context.plan.sla_deadline(instance)?.deadline)));
    due.filter(|&(instance, deadline)| {
        let (run, mut waivers) = (context.plan.run_of(instance), context.records.waivers.iter());
        // The miss of a tick that will get no run by itself is only recorded.
        let is_over = deadline < context.now
            && context.run_key(instance).is_none()
            && context.snapshot.pause_of(run).is_some()
            && context.snapshot.resumption(run).is_none();
        !is_over
            && !waivers
                .any(|(name, due)| due.contains(&deadline) && name == context.names(instance).0)
    })
}

/// Returns the deadlines of created runs, and of each workflow's next run if it ticks soon enough.
pub fn watched_slas(context: &RuleContext<'_>) -> Vec<(InstanceId, Moment)> {
    let mut next_ticks = HashMap::new();
    let watched = sla_deadlines(context).filter(|&(instance, _)| {
        let tick = context.tick(instance);
        // The owner has heard of a pause by its first deadline, and is not told again at each tick.
        let pause = context.snapshot.pause_of(context.plan.run_of(instance));
        let is_repeat = pause.is_some_and(|pause| pause.first_tick != Some(tick));
        context.run_key(instance).is_some()
            || (!is_repeat
                && *next_ticks.entry(context.names(instance).0).or_insert(tick) == tick
                && tick <= context.now + context.settings.sla_lookahead)
    });
    watched.collect()
}

/// Returns `None` if the instance is neither blocked nor in a forecast.
pub fn estimate(
    context: &RuleContext<'_>,
    instance: InstanceId,
    deadline: Moment,
) -> Option<LandingEstimate> {
    let prediction = context.predictions.of(instance);
    if prediction.blocked_by.is_some() {
        // A forecast from before the failure says nothing about it.
        let row = prediction.row.filter(|_| prediction.mend_by.is_some() && !prediction.is_guessed);
        return Some(LandingEstimate {
            on_time_probability: row.and_then(|row| row.on_time_probability).unwrap_or(0.0),
            end: row.and_then(|row| row.end),
            is_reliable: true,
            is_blocked: true,
        });
    }
    let row = prediction.row?;
    let is_out_of_reach = prediction.earliest_end > deadline;
    Some(LandingEstimate {
        on_time_probability: row.on_time_probability?,
        end: row.end,
        is_reliable: !prediction.is_guessed || is_out_of_reach,
        is_blocked: false,
    })
}

impl LandingEstimate {
    /// Returns false for an unreliable estimate.
    pub fn is_at_risk(&self, context: &RuleContext<'_>, deadline: Moment) -> bool {
        self.is_reliable && self.fails(context.settings.risk_rule(), deadline)
    }

    /// A stricter test, for an SLA behind which nothing unusual has happened. A tight SLA would
    /// otherwise raise an alarm for every healthy run.
    pub fn is_clearly_at_risk(&self, context: &RuleContext<'_>, deadline: Moment) -> bool {
        let rule = context.settings.risk_rule();
        let probability = match deadline - context.now < SHORT_NOTICE {
            true => rule.probability.min(HOPELESS_PROBABILITY),
            false => rule.probability.powi(2),
        };
        self.is_reliable && self.fails(RiskRule { probability, ..rule }, deadline)
    }

    pub fn has_recovered(&self, context: &RuleContext<'_>, deadline: Moment) -> bool {
        let rule = context.settings.risk_rule().for_recovery();
        let probability = rule.probability.max(RECOVERY_PROBABILITY);
        // After a restart, the first forecasts lack the finding that may have raised the alert.
        let lacks_findings =
            context.input.live_forecast.is_some_and(|live| !live.has_preflight_run);
        self.is_reliable
            && !lacks_findings
            && !self.fails(RiskRule { probability, ..rule }, deadline)
    }

    pub fn is_hopeless(&self) -> bool {
        self.is_reliable && self.on_time_probability <= HOPELESS_PROBABILITY
    }

    fn fails(&self, rule: RiskRule, deadline: Moment) -> bool {
        let spare = self.end.map(|[_, median, _]| deadline - median);
        self.is_blocked || rule.is_at_risk(self.on_time_probability, spare)
    }

    /// Adds the forecast to the alert, unless it is a guess.
    pub fn annotate(&self, mut alert: Alert) -> Alert {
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
