//! Links expected runs to the instances that will start them, and to those that need them.

use std::collections::BTreeMap;

use landfall_model::state::RunState;
use landfall_model::time::Millis;

use super::{Expansion, UpstreamQuery};
use crate::plan::{ExpectedStart, RelativeSla, RunId, Tolerance};
use crate::workflow::{Due, Workflow};

impl<F> Expansion<'_, F> {
    pub(super) fn bind_expected_runs(&mut self) {
        for (run, id) in self.runs.iter().zip((0..).map(RunId)) {
            let Some(on) = run.workflow.on.as_ref().filter(|_| !run.expected_causes.is_empty())
            else {
                continue;
            };
            let mut start = ExpectedStart {
                needs_write: run.expected_causes.iter().all(|cause| !cause.is_run_end),
                quiet: on.gather.map_or(Millis::ZERO, |gather| gather.quiet),
                ..ExpectedStart::default()
            };
            let first_tasks = Vec::from_iter(run.workflow.first_tasks());
            for cause in &run.expected_causes {
                let tolerance = match cause.is_run_end {
                    true if on.ends.contains(&RunState::Failed) => Some(Tolerance::AnyEnding),
                    true => Some(Tolerance::Skip),
                    false => None,
                };
                for &task in &cause.tasks {
                    let upstream = self.builder.instance_at(self.run_ids[&cause.run], task);
                    start.causes.push(upstream);
                    for &first in &first_tasks {
                        let first = self.builder.instance_at(id, first);
                        self.builder.tolerant_edge(upstream, first, tolerance);
                    }
                }
            }
            for (position, task) in run.workflow.tasks.iter().enumerate() {
                if let Some(sla) = task.sla.filter(|_| run.settings.backfill.is_none())
                    && let Due::Within(within) = sla.due
                {
                    let (instance, importance) =
                        (self.builder.instance_at(id, position), sla.importance);
                    start.relative_slas.push(RelativeSla { instance, within, importance });
                }
            }
            self.builder.expected_start(id, start);
        }
    }

    /// Returns the first expected run of each date, for a dependency that no stored run meets.
    pub(super) fn expected_runs_for(
        &self,
        workflow: &Workflow,
        query: UpstreamQuery,
    ) -> Option<Vec<RunId>> {
        let (Some(_), UpstreamQuery::Manual { first, last }) = (&workflow.on, query) else {
            return None;
        };
        let mut by_date = BTreeMap::new();
        for (run, id) in self.runs.iter().zip((0..).map(RunId)) {
            let is_wanted = run.settings.expected && (first..=last).contains(&run.tick.ds);
            if is_wanted && run.workflow.name == workflow.name {
                by_date.entry(run.tick.ds).or_insert(id);
            }
        }
        (!by_date.is_empty()).then(|| by_date.into_values().collect())
    }
}
