//! Compares forecasts before and after a change, on the same random draws.

mod change;
mod extrapolation;
mod remedy;

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::input::{Named, SimulationInput};
use crate::simulation::{Samples, Scenario, round_to_second};
use crate::simulator::Simulator;
pub use change::{Change, InvalidChange, Target};
pub use remedy::Remedy;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = NightComparison)]
pub struct Comparison {
    #[schema(value_type = String, format = DateTime)]
    pub as_of: Timestamp,
    /// The expected number of SLA misses, weighted by importance.
    pub misses_before: f64,
    pub misses_after: f64,
    /// One sentence for each pool or queue that the change loads beyond anything seen.
    pub extrapolations: Vec<String>,
    /// Every open SLA, the most affected first.
    pub slas: Vec<Shift>,
    /// The end of every unfinished run, with `task` empty, in the same order.
    pub runs: Vec<Shift>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Shift {
    #[serde(flatten)]
    pub task: Named,
    /// Empty if the change adds this task or run.
    pub before: Option<Prospect>,
    /// Empty if the change removes or skips this task or run.
    pub after: Option<Prospect>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Prospect {
    /// The 10th, 50th and 90th percentile, over the samples in which the task succeeds.
    #[schema(value_type = Option<Vec<String>>)]
    pub end: Option<[Timestamp; 3]>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Timestamp>,
    pub importance: Option<u8>,
    pub on_time_probability: Option<f64>,
}

/// The SLA and run results of one simulation.
struct Outcome {
    slas: Vec<(Named, Prospect)>,
    runs: Vec<(Named, Prospect)>,
}

impl Simulator<'_> {
    pub fn what_if(&self, changes: &[Change]) -> Result<Comparison, InvalidChange> {
        let changed = self.input.with_changes(self.models, changes)?;
        Ok(self.compared_with(&self.after_changes(&changed, changes)))
    }

    /// Returns a simulator with the same draws for `changed`, which is the input with `changes`.
    fn after_changes<'b>(
        &'b self,
        changed: &'b SimulationInput<'b>,
        changes: &[Change],
    ) -> Simulator<'b> {
        // The tables depend on slots only through the jobs of unplanned ticks.
        match changed.unplanned.is_empty() && changes.iter().all(Change::is_only_dispatching) {
            true => self.with_same_tables(changed),
            false => self.with_input(changed, Scenario::Tonight),
        }
    }

    /// Compares with `after`, which may have other definitions. Shared tasks get the same draws.
    pub fn compared_with(&self, after: &Simulator<'_>) -> Comparison {
        let extrapolations = self.extrapolations(after).iter().map(|own| own.describe()).collect();
        let (before, after) = (Outcome::of(self), Outcome::of(after));
        Comparison {
            as_of: self.input.as_of.timestamp(),
            misses_before: before.misses(),
            misses_after: after.misses(),
            extrapolations,
            slas: pair(before.slas, after.slas),
            runs: pair(before.runs, after.runs),
        }
    }
}

impl Outcome {
    fn of(simulator: &Simulator<'_>) -> Self {
        let (input, plan) = (simulator.input, simulator.input.plan());
        let slas = Vec::from_iter(input.open_slas());
        let subjects = slas.iter().map(|&own| (plan.run_of(own), Some(own)));
        let subjects = Vec::from_iter(subjects.chain(plan.runs().map(|run| (run, None))));
        let ends = Samples::only_ends(&simulator.setup(), simulator.samples, &subjects);
        let (ends, run_ends) = ends.split_at(slas.len());
        let slas = slas.into_iter().zip(ends).map(|(instance, end)| {
            let sla = plan.sla_deadline(instance);
            let prospect = Prospect {
                end: end.quantiles.map(|ends| ends.map(round_to_second)),
                deadline: sla.map(|sla| sla.deadline.timestamp()),
                importance: sla.map(|sla| sla.importance),
                on_time_probability: Some(f64::from(end.on_time) / simulator.samples as f64),
            };
            (input.named(instance), prospect)
        });
        let runs = plan.runs().filter(|run| input.runs[run.index()].reported).filter_map(|run| {
            let open = plan.instances_of(run).find(|&instance| input.is_open(instance))?;
            let end = run_ends[run.index()].quantiles.map(|ends| ends.map(round_to_second));
            let prospect =
                Prospect { end, deadline: None, importance: None, on_time_probability: None };
            let (task, owner, tables) = Default::default();
            Some((Named { task, owner, tables, ..input.named(open) }, prospect))
        });
        Self { slas: slas.collect(), runs: runs.collect() }
    }

    fn misses(&self) -> f64 {
        let missed = self.slas.iter().filter_map(|(_, sla)| {
            Some(f64::from(sla.importance?) * (1.0 - sla.on_time_probability?))
        });
        missed.fold(0.0, |sum, missed| sum + missed)
    }
}

impl Shift {
    /// The change in the chance of being on time.
    pub fn gain(&self) -> Option<f64> {
        Some(self.after.as_ref()?.on_time_probability? - self.before.as_ref()?.on_time_probability?)
    }

    /// How much later the median end is.
    pub fn delay_seconds(&self) -> Option<f64> {
        let median = |side: &Option<Prospect>| Some(side.as_ref()?.end?[1].as_second());
        Some((median(&self.after)? - median(&self.before)?) as f64)
    }
}

/// Pairs results by name and tick, then the rest by order, since a schedule may have changed.
fn pair(before: Vec<(Named, Prospect)>, after: Vec<(Named, Prospect)>) -> Vec<Shift> {
    let name = |task: &Named| (task.workflow.clone(), task.task.clone());
    let run = |task: &Named| (task.scheduled_at, task.run.clone());
    let mut unpaired = HashMap::<_, BTreeMap<_, _>>::new();
    for (task, prospect) in after {
        unpaired.entry(name(&task)).or_default().insert(run(&task), (task, prospect));
    }
    let shifts = before.into_iter().map(|(task, before)| {
        let after = unpaired.get_mut(&name(&task)).and_then(|runs| runs.remove(&run(&task)));
        Shift { task, before: Some(before), after: after.map(|(_, after)| after) }
    });
    let mut shifts: Vec<Shift> = shifts.collect();
    shifts.sort_by(|one, other| one.task.cmp(&other.task));
    for shift in shifts.iter_mut().filter(|shift| shift.after.is_none()) {
        let moved = unpaired.get_mut(&name(&shift.task)).and_then(BTreeMap::pop_first);
        shift.after = moved.map(|(_, (_, after))| after);
    }
    let added = unpaired.into_values().flat_map(BTreeMap::into_values);
    shifts.extend(added.map(|(task, after)| Shift { task, before: None, after: Some(after) }));
    let size = |shift: &Shift| {
        let ends = [&shift.before, &shift.after]
            .map(|side| side.as_ref().map(|prospect| prospect.end.is_some()));
        let unmeasured = if ends[0] == ends[1] { 0.0 } else { f64::INFINITY };
        (shift.gain().unwrap_or(1.0).abs(), shift.delay_seconds().map_or(unmeasured, f64::abs))
    };
    shifts.sort_by(|one, other| {
        let (own, theirs) = (size(one), size(other));
        theirs.0.total_cmp(&own.0).then(theirs.1.total_cmp(&own.1)).then(one.task.cmp(&other.task))
    });
    shifts
}
