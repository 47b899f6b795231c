//! The plan of the open runs and the coming ticks, with the dispatcher that carries it out.
//!
//! Ticks and the ends of attempts need no new plan. Commands and the passing of the horizon do.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_scheduler::dispatch::{Decision, Dispatcher, Outcome, Progress};
use landfall_scheduler::instance_graph::{InstanceGraph, PlannedRun};
use landfall_scheduler::plan::{InstanceId, RunId};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Prioritize;
use landfall_store::{Run, RunKey, Session, Term, WorkerRecord};

use super::Ledger;
use super::attempts::progress_of;
use super::office::Terms;
use super::placement::{self, Applicant, Capacity, Claims, Seating};
use crate::engine::Priorities;
use crate::{RecordedRun, Snapshot, Why};

const PRIORITIES_LAST: Millis = Millis::minutes(15);
/// Each try at placing an attempt leaves its timeout in the dispatcher, until the next plan.
const LIFETIME_WHEN_CROWDED: Millis = Millis::minutes(1);
const NEVER: Moment = Moment(i64::MAX);

pub(super) struct Board {
    pub graph: Arc<InstanceGraph>,
    pub dispatcher: Dispatcher,
    pub recorded: Arc<Vec<Option<RecordedRun>>>,
    ids: HashMap<RunKey, RunId>,
    policy: Prioritize,
    /// The ranks without a forecast or boosts.
    plain: Ranks,
    pub boosted: Vec<InstanceId>,
    pub expires: Moment,
    /// The first tick that did not fit in the plan, of each workflow that has one.
    pub left_out: BTreeMap<String, Moment>,
    pub ranks_expire: Moment,
    pub capacity: Capacity,
    /// The sessions whose slots the plan counts on.
    counted: Vec<Session>,
    claims: Claims,
    unplaced: HashMap<InstanceId, Why>,
}

impl Board {
    pub fn new(
        graph: InstanceGraph,
        ledger: &Ledger,
        terms: &Terms<'_>,
        policy: Prioritize,
        capacity: Capacity,
        expires: Moment,
    ) -> Self {
        let plan = Arc::clone(graph.plan());
        let lives: Vec<_> =
            plan.runs().map(|run| ledger.runs.get(&RunKey(graph.run(run).key as i64))).collect();
        let plain = Ranks::unforecast(&plan, policy);
        let dispatcher = Dispatcher::restore(Arc::clone(&plan), plain.clone(), |id| {
            let Some(live) = lives[plan.run_of(id).index()] else { return Progress::FRESH };
            let instance = &live.instances[plan.position(id)];
            let attempt = live.running.get(&instance.task).map(|it| &ledger.attempts[it].0);
            let observed = live.observed_starts.get(&instance.task).copied();
            progress_of(instance, attempt.map(|attempt| attempt.started_at).or(observed))
        });
        let mut board = Self {
            graph: Arc::new(graph),
            dispatcher,
            recorded: Arc::new(vec![None; lives.len()]),
            ids: HashMap::new(),
            policy,
            plain,
            boosted: Vec::new(),
            expires,
            left_out: BTreeMap::new(),
            ranks_expire: NEVER,
            capacity,
            counted: taking(terms.workers).collect(),
            claims: Claims::new(),
            unplaced: HashMap::new(),
        };
        for (id, live) in plan.runs().zip(lives) {
            live.inspect(|live| board.note(id, &live.run));
        }
        board
    }

    /// Whether the workers that take attempts are those that it was planned for.
    pub fn counts_on(&self, workers: &[WorkerRecord]) -> bool {
        self.counted.iter().cloned().eq(taking(workers))
    }

    /// All that is due, with the worker of each start. What no worker has room for is put off.
    pub fn decide(
        &mut self,
        ledger: &Ledger,
        terms: &Terms<'_>,
    ) -> Vec<(Decision, Option<Session>)> {
        let (now, mut seating) = (terms.now, None);
        let (mut decided, mut decisions, mut is_settled) = (Vec::new(), Vec::new(), false);
        while !std::mem::replace(&mut is_settled, true) {
            self.dispatcher.decide(now, &mut decisions);
            for &decision in &decisions {
                let Decision::Start(instance) = decision else {
                    decided.push((decision, None));
                    continue;
                };
                let (run, task) = (self.graph.run_of(instance), self.graph.task(instance));
                let memory = ledger.peaks.of(&run.workflow.name, &task.name);
                let rank = self.dispatcher.ranks().of(instance);
                let seating = seating.get_or_insert_with(|| {
                    Seating::new(terms.workers, &self.capacity.slots, ledger.occupants(), now)
                });
                let wish = Applicant { instance, rank, queue: &task.queue, memory };
                match seating.place(&wish, &mut self.claims) {
                    Ok(worker) => {
                        self.unplaced.remove(&instance);
                        decided.push((decision, Some(terms.workers[worker].session())));
                    }
                    Err(why) => {
                        let later = Outcome::Deferred { until: now + placement::RETRY };
                        self.dispatcher.ended(instance, later, now);
                        self.unplaced.insert(instance, why);
                        self.expires = self.expires.min(now + LIFETIME_WHEN_CROWDED);
                        is_settled = false;
                    }
                }
            }
        }
        decided
    }

    pub fn snapshot(&self, ledger: &Ledger, at: Moment, term: Term) -> Option<Snapshot> {
        let current = ledger.current.as_ref()?;
        let mut stops_short = self.left_out.clone();
        stops_short.retain(|_, tick| *tick <= at + ledger.engine.settings().horizon);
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
        })
    }

    /// Ties a planned run to its record.
    pub fn note(&mut self, id: RunId, run: &Run) {
        let recorded = RecordedRun { key: run.id, origin: run.origin };
        Arc::make_mut(&mut self.recorded)[id.index()] = Some(recorded);
        self.ids.insert(run.id, id);
    }

    pub fn run_with(&self, key: RunKey) -> Option<RunId> {
        self.ids.get(&key).copied()
    }

    /// An instance's run and its position there, unless the run has no record.
    pub fn place_of(&self, instance: InstanceId) -> Option<(RunKey, usize)> {
        let plan = self.graph.plan();
        Some((self.recorded[plan.run_of(instance).index()]?.key, plan.position(instance)))
    }

    /// Lays the forecast's priorities, and then the boosts, over the policy's own ranks.
    pub fn rank(&mut self, ledger: &Ledger, terms: &Terms<'_>) {
        let (graph, plan, mut ranks) = (&self.graph, self.graph.plan(), self.plain.clone());
        let priorities = terms.priorities.filter(|it| {
            self.policy == Prioritize::Forecast && terms.now < it.given_at + PRIORITIES_LAST
        });
        self.ranks_expire = priorities.map_or(NEVER, |it| it.given_at + PRIORITIES_LAST);
        if let Some(priorities) = priorities {
            let latest_starts = carried_over(priorities, graph);
            ranks = ranks.by_latest_start(plan, |instance| latest_starts[instance.index()]);
        }
        self.boosted.clear();
        for boost in ledger.boosts.iter().filter(|boost| boost.until > terms.now) {
            self.ranks_expire = self.ranks_expire.min(boost.until);
            let runs = plan.runs().filter(|&run| graph.run(run).workflow.name == boost.workflow);
            let instances = runs.flat_map(|run| plan.instances_of(run));
            self.boosted.extend(instances.filter(|&it| graph.task(it).name == boost.task));
        }
        if !self.boosted.is_empty() {
            ranks = ranks.boosted(plan, self.boosted.iter().copied());
        }
        if ranks != *self.dispatcher.ranks() {
            self.dispatcher.reprioritize(ranks);
        }
    }
}

fn taking(workers: &[WorkerRecord]) -> impl Iterator<Item = Session> {
    workers.iter().filter(|it| it.is_taking()).map(WorkerRecord::session)
}

/// The latest starts by the ids of `graph`, which may be newer than the one they were made for.
fn carried_over(priorities: &Priorities, graph: &InstanceGraph) -> Vec<Option<Moment>> {
    fn identity(run: &PlannedRun) -> (&str, Moment, u64) {
        (&run.workflow.name, run.tick.at, if run.by_hand { run.key } else { 0 })
    }
    let (earlier, plan) = (&priorities.graph, graph.plan());
    let runs: HashMap<_, _> =
        earlier.plan().runs().map(|it| (identity(earlier.run(it)), it)).collect();
    let mut latest_starts = vec![None; plan.instance_count()];
    for run in plan.runs() {
        let Some(&same) = runs.get(&identity(graph.run(run))) else { continue };
        for (instance, old) in plan.instances_of(run).zip(earlier.plan().instances_of(same)) {
            if graph.task(instance).name == earlier.task(old).name {
                latest_starts[instance.index()] =
                    priorities.latest_starts.get(old.index()).copied().flatten();
            }
        }
    }
    latest_starts
}
