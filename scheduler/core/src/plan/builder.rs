//! Assembles a [`Plan`] from runs, instances and edges.

use std::collections::{BTreeMap, HashMap};

use landfall_model::time::{Millis, Moment};
use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::unionfind::UnionFind;

use super::{
    Adjacency, BranchRole, ExpectedStart, InstanceDetails, InstanceId, Lane, Node, Obstacle, Plan,
    PoolId, QueueId, Resource, Run, RunId, RunSettings, SerialTaskId, SlaDeadline, Tolerance,
};
use crate::workflow::{FanOutRole, Retry, When};

pub const MAX_INSTANCES: usize = 2_000_000;

#[derive(Debug, thiserror::Error)]
#[error("more than {MAX_INSTANCES} task instances would be planned at once")]
pub struct TooManyInstances;

#[derive(Default)]
pub struct PlanBuilder {
    nodes: Vec<Node>,
    details: Vec<InstanceDetails>,
    edges: Vec<(InstanceId, InstanceId)>,
    tolerances: HashMap<(InstanceId, InstanceId), Tolerance>,
    obstacles: BTreeMap<InstanceId, Vec<Obstacle>>,
    expected_starts: BTreeMap<RunId, ExpectedStart>,
    runs: Vec<Run>,
    workflows: BTreeMap<String, u32>,
    run_limits: Vec<Option<u32>>,
    serial_tasks: HashMap<(u32, String), SerialTaskId>,
    pools: Vec<Resource>,
    queues: Vec<Resource>,
    lanes: Vec<Lane>,
    lane_numbers: HashMap<Lane, u32>,
}

#[derive(Clone, Debug, Default)]
pub struct InstanceSpec {
    pub pools: Vec<(PoolId, u32)>,
    /// `None` if worker slots are unlimited.
    pub queue: Option<QueueId>,
    pub when: When,
    pub branch: BranchRole,
    pub fan_out: Option<FanOutRole>,
    /// From [`PlanBuilder::item_limit`].
    pub item_limit: Option<PoolId>,
    pub retry: Retry,
    pub timeout: Option<Millis>,
    pub priority: i32,
    pub sla_deadline: Option<SlaDeadline>,
    pub serial_task: Option<SerialTaskId>,
}

impl PlanBuilder {
    pub fn pool(&mut self, name: &str, slots: u32) -> PoolId {
        self.pools.push(Resource { name: name.to_owned(), slots });
        PoolId(self.pools.len() as u32 - 1)
    }

    /// Adds a limit on how many of a list's items run at once. It is a pool without a name.
    pub fn item_limit(&mut self, items: u32) -> PoolId {
        self.pool("", items)
    }

    pub fn queue(&mut self, name: &str, slots: u32) -> QueueId {
        self.queues.push(Resource { name: name.to_owned(), slots });
        QueueId(self.queues.len() as u32 - 1)
    }

    pub fn limit_active_runs(&mut self, workflow: &str, limit: u32) {
        let workflow = self.workflow(workflow);
        self.run_limits[workflow as usize] = Some(limit);
    }

    /// The id that all instances of a task share if they must run one at a time.
    pub fn serial_task(&mut self, workflow: &str, task: &str) -> SerialTaskId {
        let (workflow, next) = (self.workflow(workflow), self.serial_tasks.len() as u32);
        *self.serial_tasks.entry((workflow, task.to_owned())).or_insert(SerialTaskId(next))
    }

    /// Adds a run and its instances in file order. Instance ids are consecutive across runs.
    pub fn run(
        &mut self,
        workflow: &str,
        tick: Moment,
        settings: RunSettings,
        instances: impl IntoIterator<Item = InstanceSpec>,
    ) -> Result<RunId, TooManyInstances> {
        let (run, first) = (RunId(self.runs.len() as u32), self.nodes.len() as u32);
        for spec in instances {
            if self.nodes.len() == MAX_INSTANCES {
                return Err(TooManyInstances);
            }
            let InstanceSpec {
                mut pools,
                queue,
                when,
                branch,
                fan_out,
                item_limit,
                retry,
                timeout,
                priority,
                sla_deadline,
                serial_task,
            } = spec;
            let backfill = settings.backfill.is_some();
            pools.extend(item_limit.map(|limit| (limit, 1)));
            let has_item_limit = item_limit.is_some();
            let lane = self.lane(Lane { pools, has_item_limit, queue, backfill, group: 0 });
            let (has_timeout, is_serial) = (timeout.is_some(), serial_task.is_some());
            self.nodes.push(Node {
                run,
                lane,
                seniority: 0,
                when,
                branch,
                fan_out,
                has_timeout,
                is_serial,
            });
            self.details.push(InstanceDetails {
                retry,
                timeout,
                priority,
                sla_deadline,
                serial_task,
            });
        }
        let workflow = self.workflow(workflow);
        self.runs.push(Run { workflow, tick, instances: first..self.nodes.len() as u32, settings });
        Ok(run)
    }

    pub fn instance_at(&self, run: RunId, position: usize) -> InstanceId {
        InstanceId(self.runs[run.index()].instances.start + position as u32)
    }

    pub fn edge(&mut self, upstream: InstanceId, downstream: InstanceId) {
        self.edges.push((upstream, downstream));
    }

    pub fn tolerant_edge(
        &mut self,
        upstream: InstanceId,
        downstream: InstanceId,
        tolerance: impl Into<Option<Tolerance>>,
    ) {
        self.edge(upstream, downstream);
        self.tolerances
            .extend(tolerance.into().map(|tolerance| ((upstream, downstream), tolerance)));
    }

    pub fn obstacle(&mut self, instance: InstanceId, obstacle: Obstacle) {
        self.obstacles.entry(instance).or_default().push(obstacle);
    }

    pub fn expected_start(&mut self, run: RunId, start: ExpectedStart) {
        self.expected_starts.insert(run, start);
    }

    pub fn build(mut self) -> Plan {
        let upstream_first = self.sort_upstream_first();
        self.assign_seniority();
        let groups = self.group_lanes();
        let mut backfill_groups: Vec<u32> =
            self.lanes.iter().filter(|lane| lane.backfill).map(|lane| lane.group).collect();
        backfill_groups.sort_unstable();
        backfill_groups.dedup();
        let mut runs_by_tick: Vec<RunId> = (0..self.runs.len() as u32).map(RunId).collect();
        runs_by_tick.sort_by_key(|run| self.runs[run.index()].tick);
        let reversed = self.edges.iter().map(|&(from, to)| (to, from)).collect();
        Plan {
            upstream: Adjacency::new(self.nodes.len(), reversed),
            downstream: Adjacency::new(self.nodes.len(), self.edges),
            nodes: self.nodes,
            details: self.details,
            upstream_first,
            tolerances: self.tolerances,
            obstacles: self.obstacles,
            expected_starts: self.expected_starts,
            runs: self.runs,
            runs_by_tick,
            run_limits: self.run_limits,
            serial_task_count: self.serial_tasks.len(),
            pools: self.pools,
            queues: self.queues,
            lanes: self.lanes,
            groups,
            backfill_groups,
        }
    }

    fn workflow(&mut self, name: &str) -> u32 {
        if let Some(&number) = self.workflows.get(name) {
            return number;
        }
        let number = self.run_limits.len() as u32;
        self.run_limits.push(None);
        self.workflows.insert(name.to_owned(), number);
        number
    }

    fn lane(&mut self, lane: Lane) -> u32 {
        *self.lane_numbers.entry(lane).or_insert_with_key(|lane| {
            self.lanes.push(lane.clone());
            self.lanes.len() as u32 - 1
        })
    }

    /// Sorts topologically. A cycle blocks only its own instances, with [`Obstacle::Cycle`].
    fn sort_upstream_first(&mut self) -> Vec<InstanceId> {
        let mut graph = DiGraph::<(), ()>::with_capacity(self.nodes.len(), self.edges.len());
        for _ in &self.nodes {
            graph.add_node(());
        }
        graph.extend_with_edges(self.edges.iter().map(|(from, to)| (from.0, to.0)));
        let id = |node: &NodeIndex| InstanceId(node.index() as u32);
        if let Ok(order) = toposort(&graph, None) {
            return order.iter().map(id).collect();
        }
        let components = kosaraju_scc(&graph);
        for component in &components {
            if component.len() > 1 || graph.contains_edge(component[0], component[0]) {
                component.iter().for_each(|node| self.obstacle(id(node), Obstacle::Cycle));
            }
        }
        components.iter().rev().flatten().map(id).collect()
    }

    fn assign_seniority(&mut self) {
        let mut by_name = vec![0; self.workflows.len()];
        for (position, &workflow) in self.workflows.values().enumerate() {
            by_name[workflow as usize] = position;
        }
        let mut runs: Vec<&Run> = self.runs.iter().collect();
        runs.sort_by_key(|run| (by_name[run.workflow as usize], run.tick));
        for (position, instance) in runs.iter().flat_map(|run| run.instances.clone()).enumerate() {
            self.nodes[instance as usize].seniority = position as u32;
        }
    }

    fn group_lanes(&mut self) -> Vec<Vec<u32>> {
        let pool_count = self.pools.len();
        let mut sets = UnionFind::new(pool_count + self.lanes.len());
        for (number, lane) in self.lanes.iter().enumerate() {
            for (pool, _) in &lane.pools {
                sets.union(pool.index(), pool_count + number);
            }
        }
        let (mut groups, mut numbers) = (Vec::<Vec<u32>>::new(), HashMap::new());
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            lane.group = *numbers.entry(sets.find_mut(pool_count + number)).or_insert_with(|| {
                groups.push(Vec::new());
                groups.len() as u32 - 1
            });
            groups[lane.group as usize].push(number as u32);
        }
        groups
    }
}
