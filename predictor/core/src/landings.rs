//! Reads a forecast for tables: when one lands next, and how much delay its downstream can take.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::When;

use crate::forecast::Forecast;
use crate::input::SimulationInput;
use crate::row::Row;

/// A forecast, indexed by instance.
pub struct Landings<'a> {
    input: &'a SimulationInput<'a>,
    rows: Vec<Option<&'a Row>>,
}

/// How much later an upstream may land before an instance is affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slack {
    pub instance: InstanceId,
    /// Until the instance ends later than expected.
    pub until_delayed: Millis,
    /// Until it is likelier than not to miss its SLA. Zero if it already is.
    pub until_missed: Option<Millis>,
}

impl<'a> Landings<'a> {
    pub fn new(input: &'a SimulationInput<'a>, forecast: &'a Forecast) -> Self {
        let mut rows = vec![None; input.plan().instance_count()];
        let unfinished = forecast.subjects.iter().zip(&forecast.rows);
        let unfinished = unfinished.filter_map(|(&(_, instance), row)| Some((instance?, row)));
        let failed = forecast.failed_subjects.iter().copied().zip(&forecast.failed_slas);
        unfinished.chain(failed).for_each(|(instance, row)| rows[instance.index()] = Some(row));
        Self { input, rows }
    }

    /// `None` if the instance has ended, unless it failed with an SLA.
    pub fn row(&self, instance: InstanceId) -> Option<&'a Row> {
        self.rows[instance.index()]
    }

    /// The earliest open instance of each task that writes a table, by workflow and task.
    /// Backfills are left out, since they bring no new data.
    pub fn next_writes(&self) -> HashMap<(&'a str, &'a str), InstanceId> {
        let (input, mut next) = (self.input, HashMap::new());
        for instance in input.plan().instances() {
            if !input.instances[instance.index()].writes.is_empty() && self.is_awaited(instance) {
                let earliest = next.entry(self.names(instance)).or_insert(instance);
                if input.tick(instance) < input.tick(*earliest) {
                    *earliest = instance;
                }
            }
        }
        next
    }

    /// Of a table's open writers, the one with which it lands next: the last to end, among those
    /// with the earliest tick.
    pub fn decisive(&self, writers: impl IntoIterator<Item = InstanceId>) -> Option<InstanceId> {
        writers.into_iter().min_by_key(|&instance| {
            let end = self.median_end(instance).unwrap_or(Moment(i64::MAX));
            (self.input.tick(instance), Reverse(end))
        })
    }

    /// If all `sources` are late alike: the slack of their own SLAs, and of each task that waits for
    /// them and writes a table or has an SLA. SLAs come first, and the least slack first.
    ///
    /// It follows median ends. An instance absorbs a delay while it would be waiting anyway, for
    /// its tick or for another upstream. Waits for slots are taken to move with the delay.
    pub fn slack_after(&self, sources: &[InstanceId]) -> Vec<Slack> {
        let (input, plan) = (self.input, self.input.plan());
        let mut absorbed = vec![None::<Millis>; plan.instance_count()];
        sources.iter().for_each(|source| absorbed[source.index()] = Some(Millis::ZERO));
        let mut by_task = BTreeMap::<_, Slack>::new();
        for &instance in plan.upstream_first() {
            let is_source = absorbed[instance.index()].is_some();
            if !is_source {
                absorbed[instance.index()] = self.absorbed_by(instance, &absorbed);
            }
            let Some(until_delayed) = absorbed[instance.index()] else { continue };
            let until_missed = plan.sla_deadline(instance).map(|sla| {
                let spare = self.median_end(instance).map(|end| sla.deadline - end);
                let spare = spare.filter(|&spare| spare >= Millis::ZERO);
                spare.map_or(Millis::ZERO, |spare| Millis(until_delayed.0 + spare.0))
            });
            let writes = !input.instances[instance.index()].writes.is_empty();
            if until_missed.is_some() || (writes && !is_source) {
                let slack = Slack { instance, until_delayed, until_missed };
                let least = by_task.entry(self.names(instance)).or_insert(slack);
                *least = std::cmp::min_by_key(*least, slack, Slack::rank);
            }
        }
        let mut all: Vec<Slack> = by_task.into_values().collect();
        all.sort_by_key(|slack| (slack.rank(), self.median_end(slack.instance)));
        all
    }

    /// `None` if the instance waits for none of those that have an entry in `absorbed`.
    fn absorbed_by(&self, instance: InstanceId, absorbed: &[Option<Millis>]) -> Option<Millis> {
        let (input, plan) = (self.input, self.input.plan());
        let parents = plan.upstream(instance).iter().copied();
        let mut delayed =
            parents.clone().filter_map(|own| Some((own, absorbed[own.index()]?))).peekable();
        delayed.peek()?;
        let is_running = matches!(input.dispatcher.progress(instance), Progress::Running { .. });
        if is_running || !input.is_unfinished(instance) || plan.when(instance) == When::AnyFailed {
            return None;
        }
        let ends = parents.filter_map(|parent| self.median_end(parent));
        let ready = ends.fold(input.tick(instance), Moment::max);
        let through = delayed.map(|(parent, before)| {
            Millis(before.0 + self.median_end(parent).map_or(0, |end| (ready - end).0))
        });
        through.min()
    }

    fn median_end(&self, instance: InstanceId) -> Option<Moment> {
        Some(self.row(instance)?.end?[1])
    }

    fn is_awaited(&self, instance: InstanceId) -> bool {
        let (input, plan) = (self.input, self.input.plan());
        input.is_open(instance)
            && input.is_reported(instance)
            && plan.settings(plan.run_of(instance)).backfill.is_none()
    }

    fn names(&self, instance: InstanceId) -> (&'a str, &'a str) {
        let run = &self.input.runs[self.input.plan().run_of(instance).index()];
        (&run.workflow, &self.input.instances[instance.index()].name)
    }
}

impl Slack {
    fn rank(&self) -> (bool, Option<Millis>, Millis) {
        (self.until_missed.is_none(), self.until_missed, self.until_delayed)
    }
}
