//! Turns forecasts into priorities for the live dispatcher.
//!
//! A new order replaces the current one only if it is no worse when simulated on the same draws.
//! Small changes are ignored, and work that leads to no SLA gains priority as it waits. Until then
//! it may be held back from a shared resource.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::priority::{ForecastOrder, HoldBack, Ranks};
use serde::{Deserialize, Serialize};

use crate::forecast::SampleBudget;
use crate::input::{Named, SimulationInput};
use crate::limit::Limit;
use crate::simulation::{Setup, map_samples, round_to_second};
use crate::simulator::Simulator;

/// A latest start is updated only if it changes by more than this share of the time remaining.
const DAMPING: f64 = 0.1;
/// Few samples suffice, since both orders use the same draws and large inputs have many SLAs.
const COMPARISON_BUDGET: SampleBudget = SampleBudget { work: 1_000_000, min: 16, max: 100 };

/// The shares of a resource's capacity up to which unimportant work may start, mildest first.
const HOLD_BACK_SHARES: [f64; 2] = [1.0, 0.5];
/// Holding work back must save this many expected misses, weighted by importance.
const MIN_HOLD_BACK_GAIN: f64 = 0.05;

/// Keeps the current order from one forecast to the next.
#[derive(Clone, Debug)]
pub struct PriorityPlanner {
    aging_delay: Millis,
    /// The current latest starts, by stable instance key. `None` while graph order is used.
    current: Option<HashMap<u64, Option<Moment>>>,
}

/// The order for one simulation input.
#[derive(Clone, Debug)]
pub struct PriorityPlan {
    pub order: ForecastOrder,
    pub ranks: Ranks,
    pub verdict: Verdict,
    binding_sla: Vec<Option<InstanceId>>,
    /// By instance: the places gained over graph order, among waiting instances.
    gains: Vec<i64>,
}

/// The result of comparing two orders. Misses are expected SLA misses, weighted by importance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    /// The forecast gives the current order.
    Unchanged,
    Adopted {
        misses_before: f64,
        misses_after: f64,
    },
    /// The current order is kept, because the new one would miss more SLAs.
    Rejected {
        misses_before: f64,
        misses_after: f64,
    },
}

/// Why an instance starts earlier than under `prioritize: graph`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Promotion {
    #[serde(flatten)]
    pub task: Named,
    pub places: u32,
    pub latest_start: Timestamp,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Reason {
    /// The tightest SLA on the instance or its downstream.
    Sla { sla: Named, deadline: Timestamp, importance: u8 },
    /// The instance leads to no SLA, but has waited a long time.
    Aged,
}

impl Default for PriorityPlanner {
    fn default() -> Self {
        Self::new(Millis::hours(6))
    }
}

impl PriorityPlanner {
    /// Work with no SLA ranks last for `aging_delay` after its tick. Then it gets a latest start
    /// one more `aging_delay` later.
    pub fn new(aging_delay: Millis) -> Self {
        Self { aging_delay, current: None }
    }

    pub fn plan_priorities(&mut self, simulator: &Simulator<'_>) -> PriorityPlan {
        let (input, plan) = (simulator.input, simulator.input.plan());
        let keys = || simulator.tables.parameters.iter().map(|parameters| parameters.key);
        let proposed = &simulator.latest.moments;
        let (incumbent, challenger): (Vec<_>, Vec<_>) = (keys().zip(proposed))
            .map(|(key, &new)| match &self.current {
                None => (None, new),
                Some(current) => {
                    let old = current.get(&key).copied().unwrap_or(new);
                    (old, if is_small_change(old, new, input.as_of) { old } else { new })
                }
            })
            .unzip();
        // Apply aging to both orders, so that the comparison cannot starve a task.
        let aged = |starts: &[Option<Moment>]| -> Vec<Option<Moment>> {
            plan.instances()
                .map(|instance| starts[instance.index()].or_else(|| self.aged(input, instance)))
                .collect()
        };
        let [old, new] = [&incumbent, &challenger].map(|starts| {
            let order = simulator.latest.order(aged(starts));
            (order.ranks(plan, &simulator.graph_ranks), order)
        });
        let verdict = if old.0 == new.0 {
            Verdict::Unchanged
        } else {
            let (misses_before, misses_after) =
                (expected_misses(simulator, &old.0), expected_misses(simulator, &new.0));
            match misses_after <= misses_before {
                true => Verdict::Adopted { misses_before, misses_after },
                false => Verdict::Rejected { misses_before, misses_after },
            }
        };
        let is_rejected = matches!(verdict, Verdict::Rejected { .. });
        let (kept, (ranks, order)) = if is_rejected { (incumbent, old) } else { (challenger, new) };
        if self.current.is_some() || !is_rejected {
            self.current = Some(keys().zip(kept).collect());
        }
        let (before, after) = (places(input, &simulator.graph_ranks), places(input, &ranks));
        let gains = before.iter().zip(after).map(|(before, after)| before - after).collect();
        let (order, ranks) = with_best_hold_back(simulator, order, ranks);
        PriorityPlan {
            order,
            ranks,
            verdict,
            binding_sla: simulator.latest.binding_sla.clone(),
            gains,
        }
    }

    fn aged(&self, input: &SimulationInput<'_>, instance: InstanceId) -> Option<Moment> {
        let aging_starts = input.plan().tick(input.plan().run_of(instance)) + self.aging_delay;
        (aging_starts <= input.as_of && is_waiting(input, instance))
            .then(|| aging_starts + self.aging_delay)
    }
}

impl PriorityPlan {
    /// Returns `None` if the instance has not moved up. `input` must be the one that was planned.
    pub fn promotion(
        &self,
        input: &SimulationInput<'_>,
        instance: InstanceId,
    ) -> Option<Promotion> {
        let places = u32::try_from(self.gains[instance.index()]).ok().filter(|&gain| gain > 0)?;
        let latest_start = round_to_second(self.order.latest_starts[instance.index()]?);
        let sla = self.binding_sla[instance.index()]
            .and_then(|target| Some((target, input.plan().sla_deadline(target)?)));
        let reason = sla.map_or(Reason::Aged, |(sla, due)| Reason::Sla {
            sla: input.named(sla),
            deadline: due.deadline.timestamp(),
            importance: due.importance,
        });
        Some(Promotion { task: input.named(instance), places, latest_start, reason })
    }
}

/// Tries to keep the work that has no latest start off the shared resources.
fn with_best_hold_back(
    simulator: &Simulator<'_>,
    order: ForecastOrder,
    ranks: Ranks,
) -> (ForecastOrder, Ranks) {
    let (input, plan) = (simulator.input, simulator.input.plan());
    let is_important = |instance: InstanceId| order.latest_starts[instance.index()].is_some();
    let mut limits = BTreeMap::new();
    for instance in plan.instances().filter(|&instance| !is_important(instance)) {
        let is_own = is_waiting(input, instance) && !plan.settings(plan.run_of(instance)).observed;
        if let Some(member) = simulator.tables.member(instance).filter(|_| is_own) {
            // A task with a pool is held back there, because its queue also serves other work.
            limits.extend(
                Limit::of(plan, instance)
                    .next()
                    .map(|(limit, size, _)| (limit, (member.resource, size))),
            );
        }
    }
    let mut best = (order, ranks);
    if limits.is_empty() {
        return best;
    }
    let mut to_beat = expected_misses(simulator, &best.1) - MIN_HOLD_BACK_GAIN;
    for share in HOLD_BACK_SHARES {
        if to_beat <= 0.0 {
            break;
        }
        let mut hold_back = HoldBack::default();
        for (limit, &(resource, size)) in &limits {
            let sharing = limits.values().filter(|other| other.0 == resource);
            let part = f64::from(size) / sharing.map(|other| f64::from(other.1)).sum::<f64>();
            let slots =
                (share * part * simulator.tables.resources[resource].capacity()).round() as u32;
            match limit.clone() {
                Limit::Pool(name) => hold_back.pools.insert(name, slots),
                Limit::Queue(name) => hold_back.queues.insert(name, slots),
            };
        }
        let order = ForecastOrder { hold_back, ..best.0.clone() };
        let held = order.ranks(plan, &simulator.graph_ranks);
        let misses = expected_misses(simulator, &held);
        if misses < to_beat {
            (best, to_beat) = ((order, held), misses - MIN_HOLD_BACK_GAIN);
        }
    }
    best
}

fn is_small_change(old: Option<Moment>, new: Option<Moment>, now: Moment) -> bool {
    old.zip(new).is_some_and(|(old, new)| {
        (new - old).as_seconds().abs() <= DAMPING * (new - now).as_seconds().abs()
    })
}

fn is_waiting(input: &SimulationInput<'_>, instance: InstanceId) -> bool {
    matches!(input.dispatcher.progress(instance), Progress::Waiting { .. })
}

fn expected_misses(simulator: &Simulator<'_>, ranks: &Ranks) -> f64 {
    let plan = simulator.input.plan();
    let slas = simulator
        .input
        .open_slas()
        .filter_map(|instance| Some((instance, plan.sla_deadline(instance)?)));
    let slas: Vec<_> = slas.collect();
    if slas.is_empty() {
        return 0.0;
    }
    let mut dispatcher = simulator.dispatcher.clone();
    dispatcher.reprioritize(ranks.clone());
    let setup = Setup { dispatcher: &dispatcher, ..simulator.setup() };
    let missed = map_samples(
        &setup,
        simulator.samples.min(COMPARISON_BUDGET.samples(simulator.input)),
        |sample| {
            let late = slas.iter().filter(|(instance, _)| !sample.is_on_time(*instance));
            late.map(|(_, sla)| u64::from(sla.importance)).sum::<u64>()
        },
    );
    missed.iter().sum::<u64>() as f64 / missed.len() as f64
}

/// Returns each waiting instance's 1-based place in the order (ties last), and 0 for others.
fn places(input: &SimulationInput<'_>, ranks: &Ranks) -> Vec<i64> {
    let waiting = || input.plan().instances().filter(|&instance| is_waiting(input, instance));
    let mut sorted: Vec<u32> = waiting().map(|instance| ranks.of(instance)).collect();
    sorted.sort_unstable();
    let mut places = vec![0; input.instances.len()];
    for instance in waiting() {
        places[instance.index()] =
            sorted.partition_point(|&rank| rank <= ranks.of(instance)) as i64;
    }
    places
}
