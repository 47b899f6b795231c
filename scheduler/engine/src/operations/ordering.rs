//! Keeps repeated instances in order where one between them is left as it is.
//!
//! With `a → b → c` and only `b` not repeated, `c` would start at once, since its own upstream has
//! ended. So it gets an edge from `a`.

use std::collections::{BTreeMap, HashMap, HashSet};

use landfall_scheduler::workflow::{Need, When};
use landfall_store::{InstanceState, RerunEdge, RunKey};

use super::downstream::{Downstream, Reached, Traversal};
use super::rerun_plan::RerunPlan;
use crate::Refusal;
use crate::error::Result;
use crate::leader::SchedulerState;

/// The most steps that the search takes in all, which also bounds the edges.
const MOST_STEPS: usize = 2_000_000;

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
    /// Orders what is repeated within one workflow's runs.
    pub async fn keep_own_order(&mut self, scheduler: &mut SchedulerState) -> Result<()> {
        let repeated = || self.runs.iter().filter(|(_, reopening)| reopening.is_rerun);
        let Some(until) = repeated().map(|(run, _)| scheduler.runs[run].run.ds).max() else {
            return Ok(());
        };
        let seeds = repeated().flat_map(|(&run, reopening)| {
            reopening.to_rerun.iter().map(move |task| (run, task.clone()))
        });
        let downstream =
            scheduler.downstream(seeds.collect(), Traversal::OwnWorkflow { until }).await?;
        Ok(self.keep_order(scheduler, &downstream, &Reached::new())?)
    }

    /// Orders what is repeated within `downstream`, and also has `unstarted` wait for it.
    pub fn keep_order(
        &mut self,
        scheduler: &SchedulerState,
        downstream: &Downstream,
        unstarted: &Reached,
    ) -> Result<(), Refusal> {
        let children = self.children(scheduler, downstream);
        let is_repeated = |(run, task): Node<'_>| {
            self.runs.get(&run).is_some_and(|reopening| reopening.to_rerun.contains(task))
        };
        let (mut left, mut failed) = (HashMap::<Node<'_>, Path>::new(), HashSet::new());
        for live in downstream.tasks.keys().map(|run| &scheduler.runs[run]) {
            for (instance, task) in live.instances.iter().zip(&live.source.version.workflow.tasks) {
                let node = (instance.run, &*instance.task);
                failed.extend(instance.state.is_failure().then_some(node));
                if instance.state != InstanceState::Waiting && !is_repeated(node) {
                    let path = if task.when == When::AllSucceeded {
                        Path::Blocking
                    } else {
                        Path::OrderOnly
                    };
                    left.insert(node, path);
                }
            }
        }
        let (mut edges, mut steps) = (Vec::new(), 0);
        for (&start, direct) in children.iter().filter(|(node, _)| is_repeated(**node)) {
            // The strictest path that has been found to each instance.
            let mut paths = HashMap::<Node<'_>, Path>::new();
            let mut unvisited: Vec<_> =
                direct.iter().map(|&child| (child, Path::Declared)).collect();
            while let Some((node, path)) = unvisited.pop() {
                if node == start || paths.get(&node).is_some_and(|&known| known <= path) {
                    continue;
                }
                paths.insert(node, path);
                if !is_repeated(node) {
                    let onward = left.get(&node).map_or(path, |&crossed| crossed.max(path));
                    let next = children.get(&node).map_or(&[][..], Vec::as_slice);
                    unvisited.extend(next.iter().map(|&child| (child, onward)));
                    steps += next.len();
                }
            }
            if steps > MOST_STEPS {
                let text = "this reaches too many instances to keep in order; give fewer dates";
                return Err(Refusal::TooLarge(text.to_owned()));
            }
            for ((run, task), path) in paths {
                let is_unstarted = unstarted.get(&run).is_some_and(|tasks| tasks.contains(task));
                if path != Path::Declared && (is_repeated((run, task)) || is_unstarted) {
                    edges.push(RerunEdge {
                        run,
                        task: task.to_owned(),
                        upstream_run: start.0,
                        upstream_task: start.1.to_owned(),
                        // An instance that was not blocked by a failure before, as after a mark, is
                        // not blocked now.
                        blocks: path == Path::Blocking && !failed.contains(&start),
                    });
                }
            }
        }
        self.edges = edges;
        Ok(())
    }

    /// Stores the new edges. It must be called before the runs are reopened.
    pub(super) fn store_edges(&mut self, scheduler: &mut SchedulerState) {
        let mut by_run: BTreeMap<RunKey, Vec<RerunEdge>> =
            self.runs.keys().map(|&run| (run, Vec::new())).collect();
        for edge in std::mem::take(&mut self.edges) {
            by_run.entry(edge.run).or_default().push(edge);
        }
        for (run, mut edges) in by_run {
            // An instance that is cleared on its own no longer waits for what has ended.
            let is_spent = |edge: &RerunEdge| {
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
            let earlier = earlier.filter(|edge| !is_spent(edge) && !edges.contains(edge));
            edges.extend(earlier.cloned().collect::<Vec<_>>());
            scheduler.set_rerun_edges(run, edges);
        }
    }

    /// Within a run, the edges are those that it will have.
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
