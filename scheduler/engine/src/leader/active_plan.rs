//! The plan of the open runs and the coming ticks, with the dispatcher that carries it out.
//!
//! Commands and an expired horizon require a new plan. Ticks and attempt results do not.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress};
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::priority::{ForecastOrder, Ranks};
use landfall_scheduler::workflow::Prioritize;
use landfall_spec::ItemValue;
use landfall_store::{Instance, Run, RunKey, Session, Term, WorkerRecord};

use super::SchedulerState;
use super::placement::{self, Capacity, PlacementRequest, Placer, Reservations};
use crate::engine::Priorities;
use crate::{RecordedRun, Snapshot, Why};

const PRIORITIES_TTL: Millis = Millis::minutes(15);
/// Each placement retry leaves a timeout in the dispatcher until the next plan.
const TTL_WHEN_UNPLACED: Millis = Millis::minutes(1);
const NEVER: Moment = Moment(i64::MAX);

/// A run-time list's items by task name, each with its place in the list. `None` if the task's
/// condition is false. Otherwise, why the list is unusable.
pub(super) type ItemList = Result<Option<HashMap<String, (usize, ItemValue)>>, String>;

pub(super) struct ActivePlan {
    pub graph: Arc<InstanceGraph>,
    pub dispatcher: Dispatcher,
    pub recorded: Arc<Vec<Option<RecordedRun>>>,
    ids: HashMap<RunKey, RunId>,
    policy: Prioritize,
    /// The ranks without a forecast or boosts.
    base_ranks: Ranks,
    pub boosted: Vec<InstanceId>,
    pub expires: Moment,
    /// For each truncated workflow, the first tick that did not fit in the plan.
    pub left_out: BTreeMap<String, Moment>,
    pub ranks_expire: Moment,
    pub capacity: Capacity,
    /// The sessions whose slots the plan counts on.
    planned_sessions: Vec<Session>,
    reservations: Reservations,
    unplaced: HashMap<InstanceId, Why>,
    /// By the instance that has the list. Only a command can change one, and it ends the plan.
    pub lists: HashMap<InstanceId, ItemList>,
}

impl ActivePlan {
    pub fn new(
        graph: InstanceGraph,
        scheduler: &SchedulerState,
        context: &CycleContext<'_>,
        policy: Prioritize,
        capacity: Capacity,
        expires: Moment,
    ) -> Self {
        let plan = Arc::clone(graph.plan());
        let live_runs: Vec<_> =
            plan.runs().map(|run| scheduler.runs.get(&RunKey(graph.run(run).key as i64))).collect();
        let base_ranks = Ranks::without_forecast(&plan, policy);
        let dispatcher = Dispatcher::restore(Arc::clone(&plan), base_ranks.clone(), |id| {
            let Some(live) = live_runs[plan.run_of(id).index()] else { return Progress::FRESH };
            let instance = &live.instances[plan.position(id)];
            let attempt =
                live.running.get(&instance.task).map(|attempt| &scheduler.attempts[attempt].0);
            let observed = live.observed_starts.get(&instance.task).copied();
            progress_of(instance, attempt.map(|attempt| attempt.started_at).or(observed))
        });
        let mut active_plan = Self {
            graph: Arc::new(graph),
            dispatcher,
            recorded: Arc::new(vec![None; live_runs.len()]),
            ids: HashMap::new(),
            policy,
            base_ranks,
            boosted: Vec::new(),
            expires,
            left_out: BTreeMap::new(),
            ranks_expire: NEVER,
            capacity,
            planned_sessions: active_sessions(context.workers).collect(),
            reservations: Reservations::new(),
            unplaced: HashMap::new(),
            lists: HashMap::new(),
        };
        for (id, live) in plan.runs().zip(live_runs) {
            live.inspect(|live| active_plan.link_run(id, &live.run));
        }
        active_plan
    }

    /// Returns whether the plan was built for exactly these active workers.
    pub fn matches_workers(&self, workers: &[WorkerRecord]) -> bool {
        self.planned_sessions.iter().cloned().eq(active_sessions(workers))
    }

    /// Returns all due decisions, each start with its worker. Starts that fit nowhere are deferred.
    pub fn decide(
        &mut self,
        scheduler: &SchedulerState,
        context: &CycleContext<'_>,
    ) -> Vec<(Decision, Option<Session>)> {
        let (now, mut placer) = (context.now, None);
        let (mut decided, mut decisions, mut is_settled) = (Vec::new(), Vec::new(), false);
        while !std::mem::replace(&mut is_settled, true) {
            self.dispatcher.decide(now, &mut decisions);
            for &decision in &decisions {
                let Decision::Start(instance) = decision else {
                    decided.push((decision, None));
                    continue;
                };
                let (run, task) = (self.graph.run_of(instance), self.graph.task(instance));
                let memory = scheduler.peaks.of(&run.workflow.name, &task.name);
                let rank = self.dispatcher.ranks().of(instance);
                let placer = placer.get_or_insert_with(|| {
                    Placer::new(
                        context.workers,
                        &self.capacity.slots,
                        scheduler.running_attempts(),
                        now,
                    )
                });
                let request = PlacementRequest { instance, rank, queue: &task.queue, memory };
                match placer.place(&request, &mut self.reservations) {
                    Ok(worker) => {
                        self.unplaced.remove(&instance);
                        decided.push((decision, Some(context.workers[worker].session())));
                    }
                    Err(why) => {
                        let later = NextStep::Defer { until: now + placement::RETRY_DELAY };
                        self.dispatcher.ended(instance, later, now);
                        self.unplaced.insert(instance, why);
                        self.expires = self.expires.min(now + TTL_WHEN_UNPLACED);
                        is_settled = false;
                    }
                }
            }
        }
        decided
    }

    pub fn snapshot(&self, scheduler: &SchedulerState, at: Moment, term: Term) -> Option<Snapshot> {
        let current = scheduler.current.as_ref()?;
        let mut stops_short = self.left_out.clone();
        stops_short.retain(|_, tick| *tick <= at + scheduler.engine.settings().horizon);
        Some(Snapshot {
            at,
            term,
            graph: self.graph.clone(),
            dispatcher: self.dispatcher.clone(),
            release: current.release.id,
            project: current.project.clone(),
            runs: self.recorded.clone(),
            boosted: self.boosted.clone(),
            slots: self.capacity.slots.clone(),
            unplaced: self.unplaced.clone(),
            stops_short,
            pauses: scheduler.pauses(),
        })
    }

    /// Links a planned run to its record.
    pub fn link_run(&mut self, id: RunId, run: &Run) {
        let recorded = RecordedRun { key: run.id, origin: run.origin };
        Arc::make_mut(&mut self.recorded)[id.index()] = Some(recorded);
        self.ids.insert(run.id, id);
    }

    pub fn run_with(&self, key: RunKey) -> Option<RunId> {
        self.ids.get(&key).copied()
    }

    /// Returns an instance's run and position in it, or `None` if the run is not recorded.
    pub fn locate(&self, instance: InstanceId) -> Option<(RunKey, usize)> {
        let plan = self.graph.plan();
        Some((self.recorded[plan.run_of(instance).index()]?.key, plan.position(instance)))
    }

    /// Returns the instance that has the list, for that instance itself or for one of its items.
    pub fn list_owner(&self, instance: InstanceId) -> Option<InstanceId> {
        let (plan, task) = (self.graph.plan(), self.graph.task(instance));
        let parent = task.item_of().map(|at| plan.instance_at(plan.run_of(instance), at));
        parent.or(task.fans_out().then_some(instance))
    }

    /// Applies the forecast's priorities, then the boosts, on top of the policy's ranks.
    pub fn rank(&mut self, scheduler: &SchedulerState, context: &CycleContext<'_>) {
        let (graph, plan, mut ranks) = (&self.graph, self.graph.plan(), self.base_ranks.clone());
        let priorities = context.priorities.filter(|given| {
            self.policy == Prioritize::Forecast && context.now < given.given_at + PRIORITIES_TTL
        });
        self.ranks_expire = priorities.map_or(NEVER, |given| given.given_at + PRIORITIES_TTL);
        if let Some(priorities) = priorities {
            ranks = remapped(priorities, graph).ranks(plan, &ranks);
        }
        self.boosted.clear();
        for boost in scheduler.boosts.iter().filter(|boost| boost.until > context.now) {
            self.ranks_expire = self.ranks_expire.min(boost.until);
            let runs = plan.runs().filter(|&run| graph.run(run).workflow.name == boost.workflow);
            let instances = runs.flat_map(|run| plan.instances_of(run));
            self.boosted
                .extend(instances.filter(|&instance| graph.task(instance).name == boost.task));
        }
        if !self.boosted.is_empty() {
            ranks = ranks.boosted(plan, self.boosted.iter().copied());
        }
        if ranks != *self.dispatcher.ranks() {
            self.dispatcher.reprioritize(ranks);
        }
    }
}

fn active_sessions(workers: &[WorkerRecord]) -> impl Iterator<Item = Session> {
    workers.iter().filter(|worker| worker.accepts_work()).map(WorkerRecord::session)
}

/// Reindexes the order for `graph`, which may be newer than its own graph.
fn remapped(priorities: &Priorities, graph: &InstanceGraph) -> ForecastOrder {
    let (earlier, plan) = (&priorities.graph, graph.plan());
    let runs: HashMap<_, _> =
        earlier.plan().runs().map(|run| (earlier.run(run).identity(), run)).collect();
    let (order, count) = (&priorities.order, plan.instance_count());
    let (mut latest_starts, mut demands) = (vec![None; count], vec![0.0; count]);
    for run in plan.runs() {
        let Some(&same) = runs.get(&graph.run(run).identity()) else { continue };
        for (position, instance) in plan.instances_of(run).enumerate() {
            // An item that is newer than the forecast is as urgent as its whole list was.
            let olds = [Some(position), graph.task(instance).item_of()].into_iter().flatten();
            let (tasks, old_tasks) =
                (&graph.run(run).workflow.tasks, &earlier.run(same).workflow.tasks);
            let is_same =
                |&at: &usize| old_tasks.get(at).is_some_and(|old| old.name == tasks[at].name);
            if let Some(old) = { olds }.find(is_same).map(|at| earlier.plan().instance_at(same, at))
            {
                latest_starts[instance.index()] =
                    order.latest_starts.get(old.index()).copied().flatten();
                demands[instance.index()] = order.demands.get(old.index()).copied().unwrap_or(0.0);
            }
        }
    }
    ForecastOrder { latest_starts, demands, hold_back: order.hold_back.clone() }
}

/// Converts an instance to dispatcher state. `started_at` is its running attempt's start.
fn progress_of(instance: &Instance, started_at: Option<Moment>) -> Progress {
    let Instance { failures, not_before, ended_at, .. } = *instance;
    let ending = match (instance.state, started_at) {
        (_, Some(since)) => return Progress::Running { failures, since },
        (InstanceState::Waiting | InstanceState::Running, None) => {
            return Progress::Waiting { failures, not_before };
        }
        (InstanceState::PassedOver, _) => InstanceState::Cancelled,
        (state, _) => state,
    };
    Progress::Ended { ending, at: ended_at.unwrap_or_default() }
}

/// A cycle's inputs from outside the store.
pub(super) struct CycleContext<'a> {
    pub now: Moment,
    pub leading_since: Moment,
    /// The last run created before this process first became leader.
    pub last_inherited_run: RunKey,
    pub workers: &'a [WorkerRecord],
    pub priorities: Option<&'a Priorities>,
}
