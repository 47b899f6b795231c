//! Lists the ticks of frequent workflows that a plan leaves out, so that they count as load.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use landfall_engine::Snapshot;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::input::UnplannedTicks;
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::plan::RunId;

const HORIZON: Millis = Millis::hours(24);
/// A timetable's ticks are listed for this much longer, and again once that has passed.
const LISTING_TTL: Millis = Millis::hours(1);

/// Keeps each timetable's ticks between forecasts, because a schedule is slow to evaluate.
#[derive(Default)]
pub struct FarTicks(Mutex<Vec<Listing>>);

struct Listing {
    timetable: Timetable,
    at: Moment,
    ticks: Vec<Moment>,
}

impl FarTicks {
    pub fn unplanned(&self, snapshot: &Snapshot) -> Vec<UnplannedTicks> {
        let (graph, now) = (&snapshot.graph, snapshot.at);
        let mut listings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        listings.retain(|listing| now - listing.at < LISTING_TTL);
        // By workflow: its last run before the stop, and the later ticks that other runs need.
        let mut planned = BTreeMap::<&str, (Option<RunId>, BTreeSet<Moment>)>::new();
        for (id, run) in
            graph.plan().runs().map(|id| (id, graph.run(id))).filter(|own| !own.1.manual)
        {
            let Some(&stop) = snapshot.stops_short.get(&run.workflow.name) else { continue };
            let (last, later) = planned.entry(&run.workflow.name).or_default();
            if run.tick.at >= stop {
                later.insert(run.tick.at);
            } else if last.is_none_or(|last| graph.run(last).tick.at < run.tick.at) {
                *last = Some(id);
            }
        }
        let unplanned = planned.into_iter().filter_map(|(name, (like, later))| {
            let timetable = &graph.run(like?).workflow.timetable;
            let known = listings.iter().position(|listing| listing.timetable == *timetable);
            let position = known.unwrap_or_else(|| {
                let ticks = timetable.ticks(now, now + HORIZON + LISTING_TTL).map(|tick| tick.at);
                listings.push(Listing {
                    timetable: timetable.clone(),
                    at: now,
                    ticks: ticks.collect(),
                });
                listings.len() - 1
            });
            let (ticks, left_out) =
                (listings[position].ticks.iter(), snapshot.stops_short[name]..now + HORIZON);
            let ticks =
                ticks.copied().filter(|tick| left_out.contains(tick) && !later.contains(tick));
            Some(UnplannedTicks { like: like?, ticks: ticks.collect() })
        });
        unplanned.collect()
    }
}
