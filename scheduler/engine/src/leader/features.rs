//! The features that an attempt starts with.

use landfall_scheduler::plan::InstanceId;
use landfall_store::RunKey;

use super::board::Board;
use super::office::Office;
use crate::features::{self, Features};

impl Office {
    pub(super) fn features(
        &self,
        board: &Board,
        instance: InstanceId,
        run: RunKey,
        worker: &str,
    ) -> Features {
        let plan = board.graph.plan();
        let upstream = plan.upstream(instance).iter().filter_map(|&it| {
            let (run, position) = board.place_of(it)?;
            let live = self.ledger.runs.get(&run)?;
            live.outputs.get(&live.instances[position].task)
        });
        let mut known = features::of_upstream(upstream);
        known.extend(features::of_load(
            &board.dispatcher,
            instance,
            self.ledger.attempts.values().filter(|(it, _)| it.worker == worker).count() + 1,
        ));
        if let Some(details) =
            self.ledger.runs[&run].source.version.details(plan.position(instance))
        {
            known.extend(features::of_definition(details));
            known.insert(features::VERSION.to_owned(), features::version(details));
        }
        known
    }
}
