//! What a plan knows of the runs that its instances will start.

use landfall_model::time::{Millis, Moment};

use super::{InstanceId, Plan, RunId, SlaDeadline};

/// An expected run ticks when its causes have ended and the quiet period has passed.
#[derive(Clone, Debug, Default)]
pub struct ExpectedStart {
    pub causes: Vec<InstanceId>,
    /// Whether a cause must write a table. The end of a run counts even if its tasks are skipped.
    pub needs_write: bool,
    pub quiet: Millis,
    /// These have no deadline in the plan until [`Plan::assume_tick`] gives them one.
    pub relative_slas: Vec<RelativeSla>,
}

/// An SLA that counts from a tick which is not yet known.
#[derive(Clone, Copy, Debug)]
pub struct RelativeSla {
    pub instance: InstanceId,
    pub within: Millis,
    pub importance: u8,
}

impl Plan {
    pub fn expected_start(&self, run: RunId) -> Option<&ExpectedStart> {
        self.expected_starts.get(&run)
    }

    pub fn expected_starts(&self) -> impl Iterator<Item = (RunId, &ExpectedStart)> {
        self.expected_starts.iter().map(|(&run, start)| (run, start))
    }

    pub fn relative_slas(&self) -> impl Iterator<Item = &RelativeSla> {
        self.expected_starts.values().flat_map(|start| &start.relative_slas)
    }

    /// Sets an expected run's relative deadlines, in a copy of the plan that no dispatcher uses yet.
    pub fn assume_tick(&mut self, run: RunId, tick: Moment) {
        let slas = self.expected_starts.get(&run).into_iter().flat_map(|own| &own.relative_slas);
        for &RelativeSla { instance, within, importance } in slas {
            let sla = SlaDeadline { deadline: tick + within, importance };
            self.details[instance.index()].sla_deadline = Some(sla);
        }
    }
}
