//! A forecast with the models and tables behind it, for the simulations that run beside the next.

use std::sync::{Arc, Mutex, PoisonError};

use landfall_model::time::{Millis, Moment};
use landfall_predictor::forecast::SampleBudget;
use landfall_predictor::model::Models;
use landfall_predictor::simulator::{Preparation, Simulator};
use landfall_predictor::usual_night::UsualNight;
use landfall_scheduler::instance_graph::QueueSlots;
use landfall_store::ReleaseKey;

use crate::LiveForecast;
use crate::background::give_way;
use crate::evidence::Evidence;
use crate::remedies::Remedies;

/// An explanation of a large forecast traces its critical path in fewer samples.
const TRACING_BUDGET: SampleBudget = SampleBudget { work: 2_400_000, min: 40, max: usize::MAX };
const USUAL_NIGHT_TTL: Millis = Millis::minutes(30);

pub(crate) struct Basis {
    pub forecast: Arc<LiveForecast>,
    /// As they were when the forecast was made.
    pub models: Models,
    pub evidence: Evidence,
    pub preparation: Preparation,
    pub results: Arc<LastingResults>,
}

/// The results of slow simulations, which stay valid for several forecasts from the same fit.
#[derive(Default)]
pub(crate) struct LastingResults {
    pub remedies: Remedies,
    usual_night: Mutex<Option<KeptNight>>,
}

#[derive(Clone)]
struct KeptNight {
    night: Arc<UsualNight>,
    at: Moment,
    release: ReleaseKey,
    slots: QueueSlots,
}

impl Basis {
    /// Has the forecast's input and random draws.
    pub fn simulator(&self) -> Simulator<'_> {
        let simulator =
            Simulator::prepared(&self.forecast.input, &self.models, self.preparation.clone());
        let simulator = simulator.with_usual_night(self.usual_night().map(|kept| kept.night));
        if self.forecast.is_large() { simulator.tracing_within(TRACING_BUDGET) } else { simulator }
            .pausing(give_way)
    }

    /// Simulates the usual night ahead of the explanations that need it, if that is slow.
    pub fn refresh_usual_night(&self) {
        let snapshot = &self.forecast.snapshot;
        let is_current =
            self.usual_night().is_some_and(|kept| snapshot.at - kept.at < USUAL_NIGHT_TTL);
        if self.forecast.is_large() && !is_current {
            let night = Arc::new(self.simulator().usual_night());
            let kept = KeptNight {
                night,
                at: snapshot.at,
                release: snapshot.release,
                slots: snapshot.slots.clone(),
            };
            *self.results.usual_night.lock().unwrap_or_else(PoisonError::into_inner) = Some(kept);
        }
    }

    fn usual_night(&self) -> Option<KeptNight> {
        let snapshot = &self.forecast.snapshot;
        let kept = self.results.usual_night.lock().unwrap_or_else(PoisonError::into_inner).clone();
        kept.filter(|kept| (kept.release, &kept.slots) == (snapshot.release, &snapshot.slots))
    }
}
