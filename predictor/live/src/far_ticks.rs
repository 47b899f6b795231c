//! Lists the ticks of frequent workflows that a plan leaves out, and the runs that they would start,
//! so that these count as load.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use landfall_engine::Snapshot;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::input::UnplannedTicks;
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::plan::RunId;
use landfall_scheduler::subscription::Gather;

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
        with_started_runs(graph, unplanned.collect())
    }
}

/// Adds the runs that the ticks would start through events, directly or in chains. They are like
/// the expected runs that the planned ticks start.
fn with_started_runs(graph: &InstanceGraph, mut all: Vec<UnplannedTicks>) -> Vec<UnplannedTicks> {
    let (plan, mut started_by) = (graph.plan(), BTreeMap::<RunId, BTreeSet<RunId>>::new());
    for (run, start) in plan.expected_starts().filter(|_| !all.is_empty()) {
        for &cause in &start.causes {
            started_by.entry(plan.run_of(cause)).or_default().insert(run);
        }
    }
    // A plan limits its expected runs too, so a workflow's last tick in it may start none.
    let scheduled = started_by.keys().filter(|&&run| !graph.run(run).manual);
    let last_causes: BTreeMap<_, _> =
        scheduled.map(|&run| (&graph.run(run).workflow.name, run)).collect();
    let mut first = 0;
    while first < all.len() {
        // By workflow, and for one that gathers no events also by run.
        let mut generation = BTreeMap::new();
        for cause in &all[std::mem::replace(&mut first, all.len())..] {
            let run = graph.run(cause.like);
            let earlier =
                || started_by.get(last_causes.get(&run.workflow.name).filter(|_| !run.manual)?);
            for &like in started_by.get(&cause.like).or_else(earlier).into_iter().flatten() {
                let workflow = &graph.run(like).workflow;
                let gather = workflow.on.as_ref().and_then(|on| on.gather);
                let own = generation.entry((&workflow.name, gather.is_none().then_some(like)));
                let (_, _, ticks) = own.or_insert((like, gather, Vec::new()));
                ticks.extend(cause.ticks.iter().filter(|&&tick| workflow.timetable.covers(tick)));
            }
        }
        all.extend(generation.into_values().map(|(like, gather, mut ticks)| {
            ticks.sort_unstable();
            let bursts = gather.map(|gather| burst_starts(gather, &ticks));
            UnplannedTicks { like, ticks: bursts.unwrap_or(ticks) }
        }));
    }
    all
}

/// When each burst of these events starts its run.
fn burst_starts(gather: Gather, events: &[Moment]) -> Vec<Moment> {
    let mut bursts = Vec::<(Moment, Moment)>::new();
    for &event in events {
        match bursts.last_mut() {
            Some((first, last)) if event < gather.due(*first, *last) => *last = event,
            _ => bursts.push((event, event)),
        }
    }
    bursts.into_iter().map(|(first, last)| gather.due(first, last)).collect()
}
