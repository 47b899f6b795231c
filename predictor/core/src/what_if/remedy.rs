//! Tries a few changes for an SLA at risk, and keeps those that help.

use std::collections::BTreeSet;

use jiff::Timestamp;
use landfall_model::sla::RiskRule;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Change, Outcome, Target};
use crate::explain::path::CriticalPaths;
use crate::limit::Limit;
use crate::risk::MIN_LISTED_PROBABILITY;
use crate::simulator::Simulator;

/// The minimum increase in on-time probability for a remedy to be listed.
const MIN_IMPROVEMENT: f64 = 0.05;
const MAX_LIMITS: usize = 2;
const MAX_TASKS: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Remedy {
    /// Such as "4 more slots in pool `warehouse`".
    pub action: String,
    pub changes: Vec<Change>,
    pub on_time_before: f64,
    pub on_time_after: f64,
    /// The median end afterwards.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Timestamp>,
    /// The change in other SLAs' expected misses, weighted by importance. Positive is worse.
    pub other_misses: f64,
    /// Set if the change goes beyond any load that was seen. The figures are then a best case.
    pub extrapolation: Option<String>,
}

/// Increasingly large changes of one kind.
type RemedySteps = Vec<(String, Vec<Change>)>;

impl Simulator<'_> {
    /// Returns the remedies for an open SLA, best first, counting harm to other SLAs. Speeding up a
    /// task cannot help tonight, so it comes last, after the remedies that extrapolate.
    pub fn remedies(&self, sla: InstanceId, rule: RiskRule) -> Vec<Remedy> {
        let Some(deadline) = self.input.plan().sla_deadline(sla).map(|sla| sla.deadline) else {
            return Vec::new();
        };
        let (name, before) = (self.input.named(sla), Outcome::of(self));
        let own = |outcome: &Outcome| {
            outcome.slas.iter().find(|entry| entry.0 == name).map(|entry| entry.1.clone())
        };
        let Some((probability, importance)) =
            own(&before).and_then(|prospect| prospect.on_time_probability.zip(prospect.importance))
        else {
            return Vec::new();
        };
        let importance = f64::from(importance);
        let attempt = |(action, changes): (String, Vec<Change>)| {
            let input = self.input.with_changes(self.models, &changes).ok()?;
            let changed = self.after_changes(&input, &changes);
            let extrapolation = self.extrapolations(&changed).pop();
            let after = Outcome::of(&changed);
            let prospect = own(&after)?;
            let on_time_after = prospect.on_time_probability?;
            let other_misses =
                after.misses() - before.misses() + importance * (on_time_after - probability);
            let end = prospect.end.map(|[_, median, _]| median);
            Some(Remedy {
                action,
                changes,
                on_time_before: probability,
                on_time_after,
                end,
                other_misses,
                extrapolation: extrapolation.map(|unseen| unseen.describe()),
            })
        };
        let best_step = |steps: RemedySteps| {
            let mut best = None::<Remedy>;
            for remedy in steps.into_iter().filter_map(attempt) {
                let so_far = best.as_ref().map_or(probability, |best| best.on_time_after);
                let spare = remedy.end.map(|end| deadline - Moment::from(end));
                let is_enough = !rule.for_recovery().is_at_risk(remedy.on_time_after, spare);
                best = Some(remedy)
                    .filter(|candidate| candidate.on_time_after >= so_far + MIN_IMPROVEMENT)
                    .or(best);
                if is_enough && best.is_some() {
                    break;
                }
            }
            best
        };
        let candidates = if deadline < self.input.as_of || probability + MIN_IMPROVEMENT > 1.0 {
            Vec::new()
        } else {
            self.candidates(sla)
        };
        let mut remedies: Vec<Remedy> = candidates.into_iter().filter_map(best_step).collect();
        let needs_code_change =
            |remedy: &Remedy| matches!(remedy.changes[..], [Change::Slower { .. }]);
        let benefit =
            |remedy: &Remedy| importance * remedy.on_time_after - remedy.other_misses.max(0.0);
        remedies.sort_by(|one, other| {
            needs_code_change(one)
                .cmp(&needs_code_change(other))
                .then(one.extrapolation.is_some().cmp(&other.extrapolation.is_some()))
                .then(benefit(other).total_cmp(&benefit(one)))
        });
        remedies
    }

    fn candidates(&self, sla: InstanceId) -> Vec<RemedySteps> {
        let paths = CriticalPaths::of(self, sla);
        let mut candidates: Vec<RemedySteps> =
            self.fix_upstream(sla).into_iter().map(|fix| vec![fix]).collect();
        let waits = paths.slot_waits(self.input.plan());
        if !waits.is_empty() {
            let target = self.target(sla);
            let action = format!("put `{}` and its upstream first", target.name);
            candidates.push(vec![(action, vec![Change::Promoted { target }])]);
            if !self.input.uses_forecast_priorities {
                let action = "set `prioritize: forecast`".to_owned();
                candidates.push(vec![(action, vec![Change::ForecastPriorities])]);
            }
        }
        let saturated = self.saturated_limits();
        let scarce = waits.iter().filter(|wait| !saturated.contains(&wait.limit)).take(MAX_LIMITS);
        candidates.extend(scarce.map(|wait| more_slots(&wait.limit, wait.slots)));
        let mut segments = paths.mean_segments();
        let slowed = segments.iter().filter(|segment| segment.contention_seconds > 0.0);
        let limits = slowed.flat_map(|segment| Limit::of(self.input.plan(), segment.instance));
        let pools =
            limits.filter(|limit| saturated.contains(&limit.0)).filter_map(|limit| match limit {
                (Limit::Pool(name), slots, _) => Some((name, slots)),
                _ => None,
            });
        let pools: BTreeSet<_> = pools.collect();
        candidates
            .extend(pools.iter().take(MAX_LIMITS).map(|(name, slots)| fewer_slots(name, *slots)));
        segments.retain(|segment| {
            matches!(self.input.dispatcher.progress(segment.instance), Progress::Waiting { .. })
                && self.tables.arrival(segment.instance).is_none()
        });
        segments.sort_by(|one, other| {
            (other.share * other.running_seconds).total_cmp(&(one.share * one.running_seconds))
        });
        candidates.extend(segments.iter().take(MAX_TASKS).map(|segment| {
            let target = self.target(segment.instance);
            let action = format!("make `{}` twice as fast", target.name);
            vec![(action, vec![Change::Slower { target, factor: 0.5 }])]
        }));
        candidates
    }

    /// Fixes all failed or failing upstream tasks together, since fixing one alone may not help.
    fn fix_upstream(&self, sla: InstanceId) -> Option<(String, Vec<Change>)> {
        let input = self.input;
        let is_broken = |&instance: &InstanceId| match input.dispatcher.progress(instance) {
            // The task has failed and is waiting to retry.
            Progress::Waiting { failures: 1.., not_before: Some(due) } if due > input.as_of => true,
            Progress::Waiting { .. } => {
                let failure = self.tables.failure_probabilities(input, instance);
                f64::from(failure.statistical) >= MIN_LISTED_PROBABILITY
                    || failure.failure_cause > 0.0
            }
            _ => input.has_failed(instance),
        };
        let broken = self.lineage(sla).into_iter().filter(is_broken);
        let targets: Vec<Target> = broken.map(|instance| self.target(instance)).collect();
        let action = match &targets[..] {
            [] => return None,
            [only] => format!("fix `{}` now", only.name),
            [first, rest @ ..] => format!("fix `{}` and {} more now", first.name, rest.len()),
        };
        let at = input.as_of.timestamp();
        Some((action, targets.into_iter().map(|target| Change::Fixed { target, at }).collect()))
    }

    fn target(&self, instance: InstanceId) -> Target {
        let named = self.input.named(instance);
        let name = format!("{}/{}", named.workflow, named.task);
        Target { name, scheduled_at: Some(named.scheduled_at) }
    }
}

/// Returns steps that add 25%, 50% and 100% more slots.
fn more_slots(limit: &Limit, slots: u32) -> RemedySteps {
    let mut steps = [4, 2, 1].map(|part| slots.div_ceil(part).max(1)).to_vec();
    steps.dedup();
    let step = |more: u32| {
        let amount = format!("{more} more slot{}", if more == 1 { "" } else { "s" });
        match limit.clone() {
            Limit::Pool(name) => (
                format!("{amount} in pool `{name}`"),
                vec![Change::Pool { name, slots: slots.saturating_add(more) }],
            ),
            Limit::Queue(queue) => (
                format!("{amount} in queue `{queue}`"),
                vec![Change::Workers { queue, slots: more.into() }],
            ),
        }
    };
    steps.into_iter().map(step).collect()
}

/// Returns steps that leave a half, then a quarter of a pool, so that its first tasks run faster.
fn fewer_slots(pool: &str, slots: u32) -> RemedySteps {
    let mut steps = [2, 4].map(|part| slots.div_ceil(part)).to_vec();
    steps.dedup();
    let step = |fewer: u32| {
        let action = format!("shrink pool `{pool}` from {slots} slots to {fewer}");
        (action, vec![Change::Pool { name: pool.to_owned(), slots: fewer }])
    };
    steps.into_iter().filter(|&fewer| fewer < slots).map(step).collect()
}
