//! Joins runs of workflows into one graph of instances, and plans it.

mod expected;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::civil::Date;
use landfall_model::time::{Moment, Tick};

use crate::calendar::{Binding, deadline_in_chain, upstream_ticks};
use crate::plan::{
    BranchRole, InstanceId, InstanceSpec, Obstacle, Plan, PlanBuilder, PoolId, QueueId, RunId,
    RunSettings, SlaDeadline, Tolerance, TooManyInstances,
};
use crate::recurrence::{Recurrences, TaskName};
use crate::workflow::{
    Definitions, Due, FanOutRole, Need, Task, When, Window, Workflow, parse_mapped_name,
};

/// A plan, with the runs and definitions behind its ids.
#[derive(Clone, Debug)]
pub struct InstanceGraph {
    plan: Arc<Plan>,
    runs: Vec<PlannedRun>,
}

#[derive(Clone, Debug)]
pub struct PlannedRun {
    /// The run's workflow definition, which may be from an older release.
    pub workflow: Arc<Workflow>,
    pub tick: Tick,
    pub manual: bool,
    /// The caller's id for the run. Distinguishes runs with the same workflow and tick.
    pub key: u64,
    pub settings: RunSettings,
    pub extra_needs: Vec<ExtraNeed>,
    /// If another run starts it, the first tick of their chain.
    pub cause_tick: Option<Moment>,
    /// For an expected run, what will start it.
    pub expected_causes: Vec<ExpectedCause>,
}

/// A dependency that the workflow does not declare. Met if the upstream run is not in the graph.
#[derive(Clone, Debug)]
pub struct ExtraNeed {
    pub task: String,
    /// The [`PlannedRun::key`] of the upstream's run.
    pub upstream_run: u64,
    pub upstream_task: String,
    pub tolerance: Tolerance,
}

/// The tasks of one run whose ends make an event.
#[derive(Clone, Debug)]
pub struct ExpectedCause {
    /// Its workflow, tick and key.
    pub run: (String, Moment, u64),
    pub tasks: Vec<usize>,
    /// Otherwise the event is a written table.
    pub is_run_end: bool,
}

/// Selects the upstream runs of a dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UpstreamQuery {
    Tick(Tick),
    /// The manual runs of an unscheduled workflow for these business dates.
    Manual {
        first: Date,
        last: Date,
    },
}

/// The caller's answer to an [`UpstreamQuery`].
#[derive(Clone, Debug)]
pub enum UpstreamLookup {
    /// Runs to add to the graph, unless it already has them.
    Runs(Vec<PlannedRun>),
    /// All tasks in the runs succeeded, or count as succeeded.
    Succeeded,
    /// The runs do not exist and will not be scheduled.
    Missing,
}

/// Worker slots by queue. Queues that are not listed share those of [`ANY_QUEUE`], or have none.
pub type QueueSlots = BTreeMap<String, u32>;

pub const ANY_QUEUE: &str = "*";

impl InstanceGraph {
    /// Builds the graph of `runs`, which come first and in order, and of the upstream runs that
    /// `find` adds. Without `queues`, only pools limit concurrency.
    pub fn expand(
        definitions: &Definitions,
        queues: Option<&QueueSlots>,
        runs: Vec<PlannedRun>,
        find: impl FnMut(&Arc<Workflow>, UpstreamQuery) -> UpstreamLookup,
    ) -> Result<Self, TooManyInstances> {
        let mut expansion = Expansion {
            definitions,
            queue_slots: queues,
            find,
            builder: PlanBuilder::default(),
            runs: Vec::new(),
            run_ids: HashMap::new(),
            lookups: HashMap::new(),
            positions: HashMap::new(),
            pools: HashMap::new(),
            queues: HashMap::new(),
            recurrences: None,
        };
        for run in runs {
            expansion.add(run)?;
        }
        let mut bound = 0;
        while bound < expansion.runs.len() {
            expansion.bind(RunId(bound as u32))?;
            bound += 1;
        }
        expansion.bind_extra_needs();
        expansion.bind_expected_runs();
        Ok(Self { plan: Arc::new(expansion.builder.build()), runs: expansion.runs })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn run(&self, run: RunId) -> &PlannedRun {
        &self.runs[run.index()]
    }

    pub fn run_of(&self, instance: InstanceId) -> &PlannedRun {
        self.run(self.plan.run_of(instance))
    }

    pub fn task(&self, instance: InstanceId) -> &Task {
        &self.run_of(instance).workflow.tasks[self.plan.position(instance)]
    }
}

impl PlannedRun {
    /// The same in every plan that has the run, even before it has a key.
    pub fn identity(&self) -> (&str, Moment, u64) {
        (&self.workflow.name, self.tick.at, if self.manual { self.key } else { 0 })
    }

    /// An ordinary run of a schedule.
    pub fn scheduled(workflow: &Arc<Workflow>, tick: Tick) -> Self {
        let (settings, extra_needs, cause_tick, expected_causes) = Default::default();
        Self {
            workflow: Arc::clone(workflow),
            tick,
            manual: false,
            key: 0,
            settings,
            extra_needs,
            cause_tick,
            expected_causes,
        }
    }
}

struct Expansion<'a, F> {
    definitions: &'a Definitions,
    queue_slots: Option<&'a QueueSlots>,
    find: F,
    builder: PlanBuilder,
    runs: Vec<PlannedRun>,
    run_ids: HashMap<(String, Moment, u64), RunId>,
    /// `None` for runs that are missing.
    lookups: HashMap<(&'a str, UpstreamQuery), Option<Vec<RunId>>>,
    positions: Positions,
    pools: HashMap<String, PoolId>,
    queues: HashMap<String, QueueId>,
    /// Computed lazily. Most projects never need it.
    recurrences: Option<Recurrences<'a>>,
}

/// Tasks' positions by name, for each definition in use. A mapped task has several.
type Positions = HashMap<*const Workflow, HashMap<String, Vec<usize>>>;

/// The runs behind a dependency, and the business date of one that is missing.
type ResolvedRuns = (Vec<RunId>, Option<Date>);

impl<'a, F: FnMut(&Arc<Workflow>, UpstreamQuery) -> UpstreamLookup> Expansion<'a, F> {
    fn add(&mut self, mut run: PlannedRun) -> Result<RunId, TooManyInstances> {
        if let Some(observed) = &run.workflow.observed {
            (run.settings.observed, run.settings.steered) = (true, observed.is_steered);
        }
        let name = &run.workflow.name;
        let identity = (name.clone(), run.tick.at, run.key);
        if let Some(&id) = self.run_ids.get(&identity) {
            return Ok(id);
        }
        let current = self.definitions.workflows.get(name).unwrap_or(&run.workflow);
        if let Some(limit) = current.max_active_runs {
            self.builder.limit_active_runs(name, limit);
        }
        // Removing a pool here recreates it, with all its slots, for this run.
        for pool in run.workflow.observed.iter().flat_map(|observed| &observed.pools_per_run) {
            self.pools.remove(pool);
        }
        let mut item_limits = HashMap::new();
        let specs = run.workflow.tasks.iter().map(|task| {
            let spec = self.spec(&run, task);
            let Some(fan_out) = task.fan_out else { return spec };
            let item_limit = fan_out.max_active_items.map(|items| {
                *item_limits.entry(fan_out.group).or_insert_with(|| self.builder.item_limit(items))
            });
            in_fan_out(InstanceSpec { item_limit, ..spec }, fan_out.role)
        });
        let specs: Vec<_> = specs.collect();
        let id = self.builder.run(name, run.tick.at, run.settings, specs)?;
        self.run_ids.insert(identity, id);
        self.runs.push(run);
        Ok(id)
    }

    fn spec(&mut self, run: &PlannedRun, task: &Task) -> InstanceSpec {
        // Ignore pools that an older release names but that no longer exist.
        let pools = task.pools.iter().filter_map(|(name, slots)| Some((self.pool(name)?, *slots)));
        let is_known = |due| run.expected_causes.is_empty() || matches!(due, Due::By { .. });
        let sla_deadline = task
            .sla
            .filter(|sla| run.settings.backfill.is_none() && is_known(sla.due))
            .map(|sla| SlaDeadline {
                deadline: deadline_in_chain(
                    sla.due,
                    &run.tick,
                    run.cause_tick,
                    run.workflow.timetable.zone(),
                ),
                importance: sla.importance,
            });
        InstanceSpec {
            pools: pools.collect(),
            queue: self.queue(&task.queue).filter(|_| !run.settings.observed),
            when: task.when,
            branch: BranchRole {
                has_condition: task.condition().is_some(),
                follows_branch: task.follows_branch(),
            },
            retry: task.retry,
            timeout: task.timeout,
            priority: task.priority,
            sla_deadline,
            serial_task: (task.is_serial)
                .then(|| self.builder.serial_task(&run.workflow.name, &task.name)),
            ..InstanceSpec::default()
        }
    }

    fn pool(&mut self, name: &str) -> Option<PoolId> {
        if !self.pools.contains_key(name) {
            let pool = self.builder.pool(name, *self.definitions.pools.get(name)?);
            self.pools.insert(name.to_owned(), pool);
        }
        self.pools.get(name).copied()
    }

    fn queue(&mut self, name: &str) -> Option<QueueId> {
        let slots = self.queue_slots?;
        let is_shared = !slots.contains_key(name) && slots.contains_key(ANY_QUEUE);
        let name = if is_shared { ANY_QUEUE } else { name };
        if !self.queues.contains_key(name) {
            let queue = self.builder.queue(name, slots.get(name).map_or(0, |&count| count));
            self.queues.insert(name.to_owned(), queue);
        }
        self.queues.get(name).copied()
    }

    fn bind(&mut self, id: RunId) -> Result<(), TooManyInstances> {
        let run = self.runs[id.index()].clone();
        let mut bound = HashMap::<(&str, Window), ResolvedRuns>::new();
        for (position, dependent) in run.workflow.tasks.iter().enumerate() {
            let instance = self.builder.instance_at(id, position);
            let is_expanded = dependent.fan_out.is_some_and(|own| own.role == FanOutRole::Expanded);
            let name = &run.workflow.tasks[dependent.item_of().unwrap_or(position)].name;
            for need in &dependent.needs {
                let is_optional = dependent
                    .branching
                    .as_ref()
                    .is_some_and(|own| own.optional_needs.contains(need));
                let tolerance = is_optional
                    .then(|| if need.is_on_past() { Tolerance::Skip } else { Tolerance::Branch });
                let tolerance = match is_expanded {
                    true if run.workflow.is_need_on_item(need) => Some(Tolerance::Skip),
                    // Its items apply the `when`.
                    true if dependent.when != When::AllSucceeded => Some(Tolerance::AnyEnding),
                    _ => tolerance,
                };
                let (workflow, task, window) = match need {
                    Need::OtherRuns { workflow, task, window } => (workflow, task, *window),
                    Need::SameRun { task } => {
                        self.builder.tolerant_edge(
                            self.builder.instance_at(id, *task),
                            instance,
                            tolerance,
                        );
                        continue;
                    }
                };
                let key = (workflow.as_str(), window);
                let (runs, missing) = match bound.get(&key) {
                    Some(known) => known,
                    None => bound.entry(key).or_insert(self.upstream_runs(&run, workflow, window)?),
                };
                // If a task depends on its previous run, one skip must not skip all later runs.
                let depends_on_past = window.offset < 0
                    && self.is_recurrent((&run.workflow.name, name), (workflow, task));
                let mut is_bound = false;
                for &upstream in runs {
                    // If the upstream run's release lacks the task, there is nothing to wait for.
                    let definition = &self.runs[upstream.index()].workflow;
                    for &position in find_task(&mut self.positions, definition, task) {
                        let upstream = self.builder.instance_at(upstream, position);
                        self.builder.tolerant_edge(
                            upstream,
                            instance,
                            depends_on_past.then_some(Tolerance::Skip).or(tolerance),
                        );
                        is_bound = true;
                    }
                }
                let is_gone = !is_bound && self.is_dangling(&run.workflow.name, workflow, task);
                if let Some(ds) = missing.or(is_gone.then_some(run.tick.ds)) {
                    let (workflow, task) = (workflow.clone(), task.clone());
                    self.builder.obstacle(instance, Obstacle::MissingRun { workflow, task, ds });
                }
            }
        }
        Ok(())
    }

    fn bind_extra_needs(&mut self) {
        if self.runs.iter().all(|run| run.extra_needs.is_empty()) {
            return;
        }
        let ids: HashMap<u64, RunId> =
            self.runs.iter().map(|run| run.key).zip((0..).map(RunId)).collect();
        for (run, id) in self.runs.iter().zip((0..).map(RunId)) {
            for need in &run.extra_needs {
                let mut instance = |run: RunId, task: &str| {
                    let workflow = &self.runs[run.index()].workflow;
                    let position = find_task(&mut self.positions, workflow, task).first()?;
                    Some(self.builder.instance_at(run, *position))
                };
                let upstream = ids.get(&need.upstream_run);
                let upstream = upstream.and_then(|&run| instance(run, &need.upstream_task));
                if let Some((upstream, downstream)) = upstream.zip(instance(id, &need.task)) {
                    self.builder.tolerant_edge(upstream, downstream, need.tolerance);
                }
            }
        }
    }

    /// Whether `upstream` is `dependent` itself, or depends on it in turn.
    fn is_recurrent(&mut self, dependent: TaskName<'_>, upstream: TaskName<'_>) -> bool {
        let recurrences = &mut self.recurrences;
        dependent == upstream
            || (recurrences.get_or_insert_with(|| Recurrences::of(self.definitions)))
                .share_cycle(dependent, upstream)
    }

    /// Returns whether a workflow needs a task that its upstream no longer has. This can happen to
    /// the last valid version of a broken workflow.
    fn is_dangling(&mut self, dependent: &str, upstream: &str, name: &str) -> bool {
        let workflows = &self.definitions.workflows;
        let is_same_need = |need: &Need| matches!(need, Need::OtherRuns { workflow, task, .. } if workflow == upstream && task == name);
        let has_need = |definition: &Arc<Workflow>| {
            definition.tasks.iter().flat_map(|task| &task.needs).any(is_same_need)
        };
        workflows
            .get(upstream)
            .is_some_and(|definition| find_task(&mut self.positions, definition, name).is_empty())
            && workflows.get(dependent).is_some_and(has_need)
    }

    fn upstream_runs(
        &mut self,
        run: &PlannedRun,
        workflow: &str,
        window: Window,
    ) -> Result<ResolvedRuns, TooManyInstances> {
        let definitions = self.definitions;
        let Some(upstream) = definitions.workflows.get(workflow) else {
            return Ok((Vec::new(), Some(run.tick.ds)));
        };
        let (own, other) = (&run.workflow.timetable, &upstream.timetable);
        let queries = match upstream_ticks(own, &run.tick, run.manual, other, window) {
            Binding::Ticks(ticks) => {
                ticks.iter().map(|&tick| (UpstreamQuery::Tick(tick), tick.ds)).collect()
            }
            Binding::Manual { first, last } => vec![(UpstreamQuery::Manual { first, last }, first)],
            Binding::Never { ds } => return Ok((Vec::new(), Some(ds))),
        };
        let (mut runs, mut missing) = (Vec::new(), None);
        for (query, ds) in queries {
            match self.look_up(upstream, query)? {
                Some(ids) => runs.extend(ids),
                None => missing = missing.or(Some(ds)),
            }
        }
        Ok((runs, missing))
    }

    fn look_up(
        &mut self,
        workflow: &'a Arc<Workflow>,
        query: UpstreamQuery,
    ) -> Result<Option<&[RunId]>, TooManyInstances> {
        let key = (workflow.name.as_str(), query);
        if !self.lookups.contains_key(&key) {
            let ids = match (self.find)(workflow, query) {
                UpstreamLookup::Runs(runs) => {
                    Some(runs.into_iter().map(|run| self.add(run)).collect::<Result<_, _>>()?)
                }
                UpstreamLookup::Succeeded => Some(Vec::new()),
                UpstreamLookup::Missing => self.expected_runs_for(workflow, query),
            };
            self.lookups.insert(key, ids);
        }
        Ok(self.lookups[&key].as_deref())
    }
}

/// Leaves the limits and the retries of a task with a run-time list to its items.
fn in_fan_out(mut spec: InstanceSpec, role: FanOutRole) -> InstanceSpec {
    spec.fan_out = Some(role);
    spec.branch.has_condition |= role != FanOutRole::FixedItem;
    let InstanceSpec { branch, fan_out, priority, sla_deadline, .. } = spec;
    match role {
        FanOutRole::Item | FanOutRole::FixedItem => spec,
        // A simulation runs it once for each item, in the items' slots.
        FanOutRole::Unexpanded => InstanceSpec { timeout: None, serial_task: None, ..spec },
        FanOutRole::Expanded => {
            InstanceSpec { branch, fan_out, priority, sla_deadline, ..InstanceSpec::default() }
        }
    }
}

fn find_task<'a>(
    positions: &'a mut Positions,
    workflow: &Arc<Workflow>,
    task: &str,
) -> &'a [usize] {
    let positions = positions.entry(Arc::as_ptr(workflow)).or_insert_with(|| {
        let mut positions = HashMap::<_, Vec<_>>::new();
        for (at, Task { name, .. }) in workflow.tasks.iter().enumerate() {
            let mapped = parse_mapped_name(name).filter(|_| workflow.observed.is_some());
            positions.entry(mapped.map_or(&**name, |copy| copy.0).to_owned()).or_default().push(at);
        }
        positions
    });
    positions.get(task).map_or(&[], Vec::as_slice)
}
