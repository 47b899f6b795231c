//! Temporary edges that make a cleared instance wait for an indirect upstream.

use landfall_model::state::InstanceState;
use landfall_scheduler::instance_graph::ExtraNeed;
use landfall_scheduler::plan::Tolerance;
use landfall_store::{Change, RerunEdge, RunKey};

use super::SchedulerState;

impl SchedulerState {
    /// Replaces the edges that lead to a run's instances.
    pub fn set_rerun_edges(&mut self, run: RunKey, edges: Vec<RerunEdge>) {
        if self.rerun_edges.get(&run).map_or(&[][..], Vec::as_slice) == edges {
            return;
        }
        self.batch.changes.push(Change::PutRerunEdges(run, edges.clone()));
        match edges.is_empty() {
            true => self.rerun_edges.remove(&run),
            false => self.rerun_edges.insert(run, edges),
        };
    }

    /// Returns the instance's state, or `None` unless its run is loaded.
    pub fn state_of(&self, run: RunKey, task: &str) -> Option<InstanceState> {
        let live = self.runs.get(&run)?;
        Some(live.instances[live.position(task).ok()?].state)
    }

    pub(super) fn extra_needs(&self, run: RunKey) -> Vec<ExtraNeed> {
        let need = |edge: &RerunEdge| ExtraNeed {
            task: edge.task.clone(),
            upstream_run: edge.upstream_run.0 as u64,
            upstream_task: edge.upstream_task.clone(),
            tolerance: if edge.blocks { Tolerance::Skip } else { Tolerance::AnyEnding },
        };
        self.rerun_edges.get(&run).into_iter().flatten().map(need).collect()
    }

    /// Drops edges to ended instances. A blocked instance keeps its edges, to be unblocked later.
    pub(super) fn remove_finished_rerun_edges(&mut self) {
        let held = self.rerun_edges.iter().filter(|(run, _)| self.runs.contains_key(run));
        let is_needed = |edge: &&RerunEdge| {
            let state = self.state_of(edge.run, &edge.task);
            state.is_some_and(|state| !state.has_ended() || state == InstanceState::Blocked)
        };
        let kept =
            held.map(|(&run, edges)| (run, edges.iter().filter(is_needed).cloned().collect()));
        for (run, edges) in kept.collect::<Vec<_>>() {
            self.set_rerun_edges(run, edges);
        }
    }
}
