//! Lists the runs that events will start but that a plan leaves out, so that they count as load.
//!
//! A plan lacks those of the ticks that it leaves out, and those past its limit on expected runs.

use std::collections::{BTreeMap, BTreeSet};

use landfall_model::time::Moment;
use landfall_predictor::input::UnplannedTicks;
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::plan::RunId;
use landfall_scheduler::subscription::Gather;

/// What the plan shows of one workflow's runs starting another's.
struct Link {
    /// The tick of the last run that starts any.
    last_cause: Moment,
    /// The expected runs that one run starts.
    started: Vec<RunId>,
}

/// By started workflow, then the workflow that starts it.
type Links<'a> = BTreeMap<&'a str, BTreeMap<&'a str, Link>>;

/// Adds to the left-out ticks of schedules the runs that are started, directly or in chains.
pub fn add_started_runs(graph: &InstanceGraph, now: Moment, all: &mut Vec<UnplannedTicks>) {
    let mut links = links(graph);
    let mut coming = BTreeMap::<&str, Vec<Moment>>::new();
    for run in graph.plan().runs().map(|run| graph.run(run)).filter(|_| !links.is_empty()) {
        let is_regular = run.settings.backfill.is_none() && (run.settings.expected || !run.manual);
        if is_regular && !run.settings.paused && run.tick.at > now {
            coming.entry(&run.workflow.name).or_default().push(run.tick.at);
        }
    }
    while let Some(causes) = take_next(&mut links) {
        let mut found = Vec::new();
        for (cause, Link { last_cause, started }) in causes {
            let planned = coming.get(cause).into_iter().flatten().filter(|&&at| at > last_cause);
            let left_out = all.iter().filter(|own| graph.run(own.like).workflow.name == cause);
            let ticks = planned.chain(left_out.flat_map(|own| &own.ticks)).copied();
            let timetable = &graph.run(started[0]).workflow.timetable;
            let ticks = Vec::from_iter(ticks.filter(|&tick| timetable.covers(tick)));
            found.extend(started.iter().map(|&like| UnplannedTicks { like, ticks: ticks.clone() }));
        }
        let like = found[0].like;
        if let Some(gather) = graph.run(like).workflow.on.as_ref().and_then(|on| on.gather) {
            let events = found.into_iter().flat_map(|own| own.ticks).collect();
            found = vec![UnplannedTicks { like, ticks: burst_starts(gather, events) }];
        }
        found.iter_mut().for_each(|own| own.ticks.sort_unstable());
        all.extend(found.into_iter().filter(|own| !own.ticks.is_empty()));
    }
}

fn links(graph: &InstanceGraph) -> Links<'_> {
    let (plan, mut by_cause) = (graph.plan(), BTreeMap::<_, BTreeSet<RunId>>::new());
    for (run, start) in plan.expected_starts() {
        for cause in start.causes.iter().map(|&cause| plan.run_of(cause)) {
            let started = graph.run(run).workflow.name.as_str();
            by_cause.entry((plan.tick(cause), cause, started)).or_default().insert(run);
        }
    }
    let mut links = Links::new();
    for ((last_cause, cause, started), runs) in by_cause {
        let link = links.entry(started).or_default().entry(&graph.run(cause).workflow.name);
        let link = link.or_insert(Link { last_cause, started: Vec::new() });
        link.last_cause = last_cause;
        // The plan's limit may have left out some of what the last run starts.
        if runs.len() >= link.started.len() {
            link.started = Vec::from_iter(runs);
        }
    }
    links
}

/// Takes the links of a workflow whose causes have all been dealt with.
fn take_next<'a>(links: &mut Links<'a>) -> Option<BTreeMap<&'a str, Link>> {
    let mut ready =
        links.iter().filter(|(_, causes)| !causes.keys().any(|own| links.contains_key(own)));
    let next = *ready.next()?.0;
    links.remove(next)
}

/// When each burst of these events starts its run.
fn burst_starts(gather: Gather, mut events: Vec<Moment>) -> Vec<Moment> {
    events.sort_unstable();
    let mut bursts = Vec::<(Moment, Moment)>::new();
    for event in events {
        match bursts.last_mut() {
            Some((first, last)) if event < gather.due(*first, *last) => *last = event,
            _ => bursts.push((event, event)),
        }
    }
    bursts.into_iter().map(|(first, last)| gather.due(first, last)).collect()
}
