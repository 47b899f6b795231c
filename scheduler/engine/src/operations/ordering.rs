//! Keeps rerun instances in order when an instance between them is not rerun.
//!
//! With `a → b → c` and only `b` not repeated, `c` would start at once, since its own upstream has
//! ended. So it gets an edge from `a`.

use std::collections::{BTreeMap, HashMap, HashSet};

use landfall_model::state::InstanceState;
use landfall_scheduler::workflow::{Need, When};
use landfall_store::{RerunEdge, RunKey};

use super::downstream::{Downstream, Reached, Traversal};
use super::rerun_plan::RerunPlan;
use crate::Refusal;
use crate::error::Result;
use crate::leader::SchedulerState;

/// The total search budget, which also bounds the number of edges.
const MAX_STEPS: usize = 2_000_000;

type Node<'a> = (RunKey, &'a str);

/// The constraint that a path between two instances imposes, strictest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Path {
    /// Every instance on the path has yet to run, so the declared dependencies keep the order.
    Declared,
    /// The path crosses an instance that is not rerun, and that a failure would have blocked.
    Blocking,
    /// The path crosses an instance that is not rerun, and that also runs after a failure.
    OrderOnly,
}

impl RerunPlan {
    /// Orders the reruns within one workflow's runs.
    pub async fn order_within_workflow(&mut self, scheduler: &mut SchedulerState) -> Result<()> {
        let reruns = || self.runs.iter().filter(|(_, reopening)| reopening.is_rerun);
        let Some(until) = reruns().map(|(run, _)| scheduler.runs[run].run.ds).max() else {
            return Ok(());
        };
        let seeds = reruns().flat_map(|(&run, reopening)| {
            reopening.to_rerun.iter().map(move |task| (run, task.clone()))
        });
        let downstream =
            scheduler.downstream(seeds.collect(), Traversal::OwnWorkflow { until }).await?;
        Ok(self.order_downstream(scheduler, &downstream, &Reached::new())?)
    }

    /// Orders the reruns within `downstream`, and makes `unstarted` wait for them.
    pub fn order_downstream(
        &mut self,
        scheduler: &SchedulerState,
        downstream: &Downstream,
        unstarted: &Reached,
    ) -> Result<(), Refusal> {
        let children = self.children(scheduler, downstream);
        let is_rerun = |(run, task): Node<'_>| {
            self.runs.get(&run).is_some_and(|reopening| reopening.to_rerun.contains(task))
        };
        let (mut not_rerun, mut failed) = (HashMap::<Node<'_>, Path>::new(), HashSet::new());
        for live in downstream.tasks.keys().map(|run| &scheduler.runs[run]) {
            for (instance, task) in live.instances.iter().zip(&live.source.version.workflow.tasks) {
                let node = (instance.run, &*instance.task);
                failed.extend(instance.state.is_failure().then_some(node));
                if instance.state != InstanceState::Waiting && !is_rerun(node) {
                    let path = if task.when == When::AllSucceeded {
                        Path::Blocking
                    } else {
                        Path::OrderOnly
                    };
                    not_rerun.insert(node, path);
                }
            }
        }
        let (mut edges, mut steps) = (Vec::new(), 0);
        for (&start, direct) in children.iter().filter(|(node, _)| is_rerun(**node)) {
            // The strictest path that has been found to each instance.
            let mut paths = HashMap::<Node<'_>, Path>::new();
            let mut unvisited: Vec<_> =
                direct.iter().map(|&child| (child, Path::Declared)).collect();
            while let Some((node, path)) = unvisited.pop() {
                if node == start || paths.get(&node).is_some_and(|&known| known <= path) {
                    continue;
                }
                paths.insert(node, path);
                if !is_rerun(node) {
                    let onward = not_rerun.get(&node).map_or(path, |&crossed| crossed.max(path));
                    let next = children.get(&node).map_or(&[][..], Vec::as_slice);
                    unvisited.extend(next.iter().map(|&child| (child, onward)));
                    steps += next.len();
                }
            }
            if steps > MAX_STEPS {
                let text = "this reaches too many instances to keep in order; give fewer dates";
                return Err(Refusal::TooLarge(text.to_owned()));
            }
            for ((run, task), path) in paths {
                let is_unstarted = unstarted.get(&run).is_some_and(|tasks| tasks.contains(task));
                if path != Path::Declared && (is_rerun((run, task)) || is_unstarted) {
                    edges.push(RerunEdge {
                        run,
                        task: task.to_owned(),
                        upstream_run: start.0,
                        upstream_task: start.1.to_owned(),
                        // If the failure did not block this instance before (it was marked), do not
                        // block it now.
                        blocks: path == Path::Blocking && !failed.contains(&start),
                    });
                }
            }
        }
        self.edges = edges;
        Ok(())
    }

    /// Stores the new edges. Call this before reopening the runs.
    pub(super) fn store_edges(&mut self, scheduler: &mut SchedulerState) {
        let mut by_run: BTreeMap<RunKey, Vec<RerunEdge>> =
            self.runs.keys().map(|&run| (run, Vec::new())).collect();
        for edge in std::mem::take(&mut self.edges) {
            by_run.entry(edge.run).or_default().push(edge);
        }
        for (run, mut edges) in by_run {
            // An instance that is cleared alone drops its edges from ended instances.
            let is_obsolete = |edge: &RerunEdge| {
                let upstream = scheduler.state_of(edge.upstream_run, &edge.upstream_task);
                let is_cleared = |run, task| {
                    self.runs
                        .get(&run)
                        .is_some_and(|own| own.is_rerun && own.to_rerun.contains(task))
                };
                is_cleared(run, &edge.task)
                    && !is_cleared(edge.upstream_run, &edge.upstream_task)
                    && upstream.is_none_or(InstanceState::has_ended)
            };
            let earlier = scheduler.rerun_edges.get(&run).into_iter().flatten();
            let earlier = earlier.filter(|edge| !is_obsolete(edge) && !edges.contains(edge));
            edges.extend(earlier.cloned().collect::<Vec<_>>());
            scheduler.set_rerun_edges(run, edges);
        }
    }

    /// Returns a node's children. Within a run, uses the edges it will have after reopening.
    fn children<'a>(
        &'a self,
        scheduler: &'a SchedulerState,
        downstream: &'a Downstream,
    ) -> HashMap<Node<'a>, Vec<Node<'a>>> {
        let mut children = HashMap::<Node<'a>, Vec<Node<'a>>>::new();
        let mut link = |from, to| children.entry(from).or_default().push(to);
        for ((from_run, from), (to_run, to)) in &downstream.edges_between_runs {
            link((*from_run, &**from), (*to_run, &**to));
        }
        for &run in downstream.tasks.keys() {
            let Some(reopening) = self.runs.get(&run) else {
                for instance in &scheduler.runs[&run].instances {
                    for upstream in &instance.upstream {
                        link((run, upstream), (run, &instance.task));
                    }
                }
                continue;
            };
            let tasks = &reopening.source.version.workflow.tasks;
            for dependent in tasks {
                for need in &dependent.needs {
                    let &Need::SameRun { task } = need else { continue };
                    link((run, &tasks[task].name), (run, &dependent.name));
                }
            }
        }
        children
    }
}
