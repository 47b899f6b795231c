//! What a plan knows of the runs that its instances will start.

use landfall_model::time::Moment;

use super::{ExpectedStart, Plan, RelativeSla, RunId, SlaDeadline};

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
