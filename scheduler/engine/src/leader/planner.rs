//! Builds the active plan from the scheduler's state, loading stored runs as needed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::{Moment, Tick};
use landfall_scheduler::instance_graph::{
    InstanceGraph, PlannedRun, UpstreamLookup, UpstreamQuery,
};
use landfall_scheduler::plan::{AFTER_ALL_BACKFILLS, RunSettings};
use landfall_scheduler::workflow::{Definitions, Workflow};
use landfall_store::{BackfillKey, Origin, Run, RunKey};

use super::SchedulerState;
use super::active_plan::{ActivePlan, CycleContext};
use super::placement::Capacity;
use super::plan_horizon::PlanHorizon;
use super::scheduler_state::{KEEP_AFTER_DEADLINE, LiveRun};
use super::skipped_ticks::{NeededTicks, runs_needed_ticks, tick_limit};
use super::upstream::{RECENT_FAILURE_WINDOW, RunIndex, tick_of};
use crate::Mode;
use crate::error::Result;

/// Caches kept between plans.
#[derive(Default)]
pub(super) struct Planner {
    definitions: Option<Definitions>,
    /// The upstream lookups whose stored runs are already loaded.
    known: HashSet<(String, UpstreamQuery)>,
    oldest_first: HashMap<BackfillKey, bool>,
}

/// One pass at building the instance graph.
struct GraphBuilder<'a> {
    scheduler: &'a SchedulerState,
    now: Moment,
    backfill_order: &'a HashMap<RunKey, u32>,
    /// Paused or catching-up workflows, whose upcoming ticks may not run.
    held: &'a HashSet<String>,
    indexes: HashMap<&'a str, RunIndex<'a>>,
    lookups: HashSet<(String, UpstreamQuery)>,
    needed: NeededTicks,
    /// Whether skipped ticks may be run. Allowing one round bounds a cycle's work.
    may_run_ticks: bool,
    /// Workflows for which one blocked run is shown with its cause. Showing all could be unbounded.
    explained: HashSet<&'a str>,
}

impl Planner {
    /// `None` while there is no release.
    pub async fn plan(
        &mut self,
        scheduler: &mut SchedulerState,
        context: &CycleContext<'_>,
    ) -> Result<Option<ActivePlan>> {
        let (Some(current), now) = (scheduler.current.clone(), context.now) else {
            return Ok(None);
        };
        drop_old_releases(scheduler);
        let backfill_order = self.order_backfill_runs(scheduler).await?;
        let definitions = &*self
            .definitions
            .get_or_insert_with(|| with_starts(&current.project.definitions, scheduler));
        let mode = scheduler.engine.settings().mode;
        let capacity = Capacity::of(context.workers, scheduler.running_attempts());
        let PlanHorizon { upcoming, left_out, held, expires } = PlanHorizon::of(scheduler, now);
        let is_root = |live: &LiveRun, scheduler: &SchedulerState| match mode {
            Mode::Service => {
                live.run.is_open()
                    || affects_deadline(live, now)
                    || scheduler.holds_up_expected_sla(live, now)
            }
            Mode::Foreground => {
                live.run.id > context.last_inherited_run && live.run.origin == Origin::Alone
            }
        };
        let mut may_run_ticks = true;
        loop {
            let mut builder = GraphBuilder {
                may_run_ticks,
                ..GraphBuilder::new(scheduler, now, &backfill_order, &held)
            };
            let roots = scheduler.runs.values().filter(|live| is_root(live, scheduler));
            let roots = roots.map(|live| builder.planned(live, true));
            let roots =
                scheduler.with_expected_runs(roots.chain(upcoming.iter().cloned()).collect());
            let find = |workflow: &Arc<Workflow>, wanted| builder.find(workflow, wanted);
            let graph = InstanceGraph::expand(definitions, Some(&capacity.planned), roots, find)?;
            let GraphBuilder { lookups, needed, .. } = builder;
            let mut unknown = BTreeMap::<_, Vec<_>>::new();
            for (workflow, wanted) in lookups.difference(&self.known) {
                unknown.entry(workflow.clone()).or_default().push(*wanted);
            }
            let loaded_before = scheduler.runs.len();
            for (workflow, wanted) in unknown {
                scheduler.load_upstream(&definitions.workflows[&workflow], wanted, now).await?;
            }
            let is_complete = scheduler.runs.len() == loaded_before;
            if is_complete && !needed.is_empty() {
                scheduler.run_needed_ticks(needed, now);
                may_run_ticks = false;
            } else if is_complete {
                scheduler.earlier_cursors.clear();
                self.known = lookups;
                let mut plan = ActivePlan::new(
                    graph,
                    scheduler,
                    context,
                    definitions.prioritize,
                    capacity,
                    expires,
                );
                plan.left_out = left_out;
                plan.rank(scheduler, context);
                return Ok(Some(plan));
            }
            self.known.extend(lookups);
        }
    }

    /// Ranks backfill runs: earlier backfills first, each in its requested date order.
    async fn order_backfill_runs(
        &mut self,
        scheduler: &SchedulerState,
    ) -> Result<HashMap<RunKey, u32>> {
        let mut order = Vec::new();
        for Run { id, tick, backfill, .. } in scheduler.runs.values().map(|live| &live.run) {
            let &Some(backfill) = backfill else { continue };
            let oldest_first = match self.oldest_first.get(&backfill) {
                Some(&known) => known,
                None => {
                    let known = scheduler
                        .backfill(backfill)
                        .await?
                        .is_some_and(|record| record.oldest_first);
                    *self.oldest_first.entry(backfill).or_insert(known)
                }
            };
            order.push((backfill, if oldest_first { tick.0 } else { -tick.0 }, *id));
        }
        order.sort();
        Ok(order.into_iter().map(|(.., run)| run).zip(0..).collect())
    }
}

impl<'a> GraphBuilder<'a> {
    fn new(
        scheduler: &'a SchedulerState,
        now: Moment,
        backfill_order: &'a HashMap<RunKey, u32>,
        held: &'a HashSet<String>,
    ) -> Self {
        let mut indexes = HashMap::<_, RunIndex<'_>>::new();
        for LiveRun { run, .. } in scheduler.runs.values() {
            indexes.entry(&*run.workflow).or_default().add(run);
        }
        Self {
            scheduler,
            now,
            backfill_order,
            held,
            indexes,
            lookups: HashSet::new(),
            needed: NeededTicks::new(),
            may_run_ticks: false,
            explained: HashSet::new(),
        }
    }

    fn planned(&self, live: &LiveRun, with_upstream: bool) -> PlannedRun {
        let (run, version) = (&live.run, &live.source.version);
        let is_alone = matches!(run.origin, Origin::Alone | Origin::Test);
        let workflow = if with_upstream && !is_alone { &version.workflow } else { version.alone() };
        PlannedRun {
            workflow: Arc::clone(workflow),
            tick: run.period(),
            manual: !run.origin.is_on_schedule() || !workflow.timetable.is_scheduled(),
            key: run.id.0 as u64,
            settings: RunSettings {
                paused: run.is_open() && !is_alone && self.scheduler.is_paused(&run.workflow),
                backfill: match run.source {
                    Some(_) => (run.origin == Origin::Backfill).then_some(0),
                    None if run.follows_backfill() => Some(AFTER_ALL_BACKFILLS),
                    None => self.backfill_order.get(&run.id).copied(),
                },
                ..RunSettings::default()
            },
            extra_needs: self.scheduler.extra_needs(run.id),
            cause_tick: run.cause_tick,
            expected_causes: Vec::new(),
        }
    }

    fn find(&mut self, workflow: &Arc<Workflow>, wanted: UpstreamQuery) -> UpstreamLookup {
        let (scheduler, name) = (self.scheduler, &workflow.name);
        let outstanding = tick_of(wanted).filter(|tick| scheduler.is_outstanding(workflow, tick));
        let will_tick = outstanding.is_some_and(|tick| tick.at > self.now);
        if !will_tick {
            self.lookups.insert((name.clone(), wanted));
        }
        let index = self.indexes.get(&**name);
        let keys = index
            .map_or(Vec::new(), |index| index.matching(&workflow.timetable, wanted, will_tick));
        if keys.first().is_some_and(|key| scheduler.runs[key].run.is_skipped_tick()) {
            let ticks = keys.iter().map(|key| (scheduler.runs[key].run.period(), Some(*key)));
            return self.request_skipped_ticks(workflow, ticks.collect());
        }
        if !keys.is_empty() {
            let runs = keys.iter().map(|key| &scheduler.runs[key]).map(|live| {
                let is_blocked =
                    live.run.ended_at.is_some_and(|end| self.now - end < RECENT_FAILURE_WINDOW)
                        && live
                            .instances
                            .iter()
                            .any(|instance| instance.state == InstanceState::Blocked);
                let with_upstream = is_blocked && self.explained.insert(&live.run.workflow);
                self.planned(live, with_upstream)
            });
            return UpstreamLookup::Runs(runs.collect());
        }
        if let (Some(tick), Ok(source)) = (outstanding, scheduler.latest(name)) {
            let paused = self.held.contains(name);
            let workflow = if paused { source.version.alone() } else { &source.version.workflow };
            let settings = RunSettings { paused, ..RunSettings::default() };
            return UpstreamLookup::Runs(vec![PlannedRun {
                settings,
                ..PlannedRun::scheduled(workflow, tick)
            }]);
        }
        let (Some(tick), Some(state)) = (tick_of(wanted), scheduler.workflows.get(name)) else {
            return UpstreamLookup::Missing;
        };
        // An observed workflow has history from before Landfall first saw it.
        let is_early = workflow.observed.is_none()
            && workflow.timetable.start().is_none()
            && tick.at <= state.first_published;
        let is_pruned = state.pruned_through >= Some(tick.at);
        if is_early || is_pruned {
            UpstreamLookup::Succeeded
        } else if scheduler.was_just_skipped(name, &tick) {
            self.request_skipped_ticks(workflow, vec![(tick, None)])
        } else {
            UpstreamLookup::Missing
        }
    }

    /// Requests runs for skipped ticks, if their workflow allows it.
    fn request_skipped_ticks(
        &mut self,
        workflow: &Arc<Workflow>,
        ticks: Vec<(Tick, Option<RunKey>)>,
    ) -> UpstreamLookup {
        let current = self.scheduler.current.as_ref().filter(|_| self.may_run_ticks);
        let is_allowed = current.is_some_and(|current| {
            current.versions.contains_key(&workflow.name)
                && runs_needed_ticks(&current.project, workflow)
        });
        let count = self.needed.get(&workflow.name).map_or(0, BTreeMap::len);
        if !is_allowed || count >= tick_limit(workflow, 1) {
            return UpstreamLookup::Missing;
        }
        // Plan their upstream too, since its ticks may also have been skipped.
        let runs = ticks.iter().map(|&(tick, _)| PlannedRun::scheduled(workflow, tick)).collect();
        self.needed.entry(workflow.name.clone()).or_default().extend(ticks);
        UpstreamLookup::Runs(runs)
    }
}

/// Returns whether an ended run has a failure whose deadline is ahead or has just passed.
fn affects_deadline(live: &LiveRun, now: Moment) -> bool {
    let mut failed = live.instances.iter().filter(|instance| instance.state.is_failure());
    live.run.state != RunState::Success
        && failed
            .any(|instance| instance.deadline.is_some_and(|due| due + KEEP_AFTER_DEADLINE > now))
}

/// Drops old releases that only successful runs still reference.
fn drop_old_releases(scheduler: &mut SchedulerState) {
    let current = scheduler.current.as_ref().map(|loaded| loaded.release.id);
    let heavy = scheduler.runs.values().filter(|live| {
        let is_old = Some(live.source.release) != current && live.source.version.project.is_some();
        is_old && live.run.state == RunState::Success
    });
    let light =
        heavy.map(|live| (live.run.id, scheduler.minimal_definition(&live.run, &live.instances)));
    for (run, source) in light.collect::<Vec<_>>() {
        scheduler.live(run).source = source;
    }
}

/// Starts each unscheduled workflow at its first publication. A scheduled one may have earlier runs
/// from a backfill, so [`GraphBuilder::find`] decides tick by tick.
fn with_starts(definitions: &Definitions, scheduler: &SchedulerState) -> Definitions {
    let mut definitions = definitions.clone();
    for (name, workflow) in &mut definitions.workflows {
        if let Some(state) =
            scheduler.workflows.get(name).filter(|_| !workflow.timetable.is_scheduled())
        {
            Arc::make_mut(workflow).timetable =
                workflow.timetable.published_at(state.first_published);
        }
    }
    definitions
}
