//! The features that an attempt starts with.

use landfall_scheduler::plan::InstanceId;
use landfall_store::RunKey;

use super::active_plan::ActivePlan;
use super::leader_state::LeaderState;
use crate::features::{self, Features};

impl LeaderState {
    pub(super) fn features(
        &self,
        active: &ActivePlan,
        instance: InstanceId,
        run: RunKey,
        worker: &str,
    ) -> Features {
        let plan = active.graph.plan();
        // A forecast needs a list's features before its items exist, so theirs are left out.
        let upstream = plan.upstream(instance).iter();
        let upstream =
            upstream.filter(|&&upstream| active.graph.task(upstream).item_of().is_none());
        let upstream = upstream.filter_map(|&upstream| {
            let (run, position) = active.locate(upstream)?;
            let live = self.scheduler.runs.get(&run)?;
            live.outputs.get(&live.instances[position].task)
        });
        let mut values = features::of_upstream(upstream);
        values.extend(features::of_load(
            &active.dispatcher,
            instance,
            self.scheduler
                .attempts
                .values()
                .filter(|(attempt, _)| attempt.worker == worker)
                .count()
                + 1,
        ));
        if let Some(details) =
            self.scheduler.runs[&run].source.version.details(plan.position(instance))
        {
            values.extend(features::of_definition(details));
            values.insert(features::VERSION.to_owned(), features::version(details));
        }
        values
    }
}
