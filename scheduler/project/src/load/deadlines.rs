//! Finds SLAs that the calendar alone makes impossible, or that fall on a day nobody asked for.
//!
//! A load does not read the clock, so it tries a fixed sample of each workflow's ticks.

use std::collections::{HashMap, HashSet};

use landfall_scheduler::calendar::{Binding, Tick, Timetable, deadline, upstream_ticks};
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::{Due, Window};
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::links::{TaskAt, TaskGraph};
use super::workflow::Draft;
use crate::report::Report;

/// 1 January 2026, where samples begin unless a `start` is later.
const USUAL_BEGINNING: Moment = Moment(1_767_225_600_000);
const TICKS_IN_A_ROW: usize = 7;
const SAMPLES: usize = TICKS_IN_A_ROW + 2;

/// One instance with an SLA.
struct Promise {
    node: NodeIndex,
    tick: Tick,
    due: Due,
    deadline: Moment,
}

struct Check<'a> {
    graph: &'a TaskGraph,
    drafts: &'a [Draft],
    /// For each draft, the first one with the same timetable.
    alike: Vec<usize>,
    last_ticks: HashMap<(usize, Moment, usize, Window), Option<Tick>>,
    faulted: HashSet<NodeIndex>,
    warned: HashSet<NodeIndex>,
    report: &'a Report,
}

pub(super) fn check(graph: &TaskGraph, drafts: &[Draft], report: &Report) {
    let mut beginnings: Vec<_> =
        drafts.iter().map(|draft| draft.workflow.timetable.start()).collect();
    for edge in graph.edge_references() {
        let beginning = &mut beginnings[graph[edge.source()].draft];
        *beginning = drafts[graph[edge.target()].draft].workflow.timetable.start().max(*beginning);
    }
    let samples: Vec<_> =
        drafts.iter().zip(beginnings).map(|(draft, from)| sample(draft, from)).collect();
    let mut check = Check {
        graph,
        drafts,
        alike: alike(drafts),
        last_ticks: HashMap::new(),
        faulted: HashSet::new(),
        warned: HashSet::new(),
        report,
    };
    for round in 0..SAMPLES {
        let promises = graph.node_indices().filter_map(|node| {
            let TaskAt { draft, task } = graph[node];
            let (due, tick) =
                (drafts[draft].tasks[task].task.sla?.due, *samples[draft].get(round)?);
            let deadline = deadline(due, &tick, drafts[draft].workflow.timetable.zone());
            Some(Promise { node, tick, due, deadline })
        });
        let mut promises: Vec<_> = promises.collect();
        // Earliest first, so that an instance which has passed once need not be visited again.
        promises.sort_by_key(|promise| promise.deadline);
        let mut visited = HashSet::new();
        for promise in promises {
            check.promise(&promise, &mut visited);
        }
    }
}

/// Ticks in a row, the last of the first day, and one under the other half-year's clocks.
fn sample(draft: &Draft, start: Option<Moment>) -> Vec<Tick> {
    if draft.tasks.iter().all(|drafted| drafted.task.sla.is_none()) {
        return Vec::new();
    }
    let timetable = &draft.workflow.timetable;
    let from = |moment| timetable.ticks(moment, Moment(i64::MAX));
    let beginnings = [start.max(Some(USUAL_BEGINNING)), start, Some(Moment(0))];
    let Some(first) = beginnings.into_iter().flatten().find_map(|it| from(it).next()) else {
        return Vec::new();
    };
    let end_of_day = Due::By { time: jiff::civil::Time::MAX, day: Some(0) };
    let last_of_day = timetable.last_at_or_before(deadline(end_of_day, &first, timetable.zone()));
    let later = from(first.at + Millis::days(182)).next();
    from(first.at).take(TICKS_IN_A_ROW).chain(last_of_day).chain(later).collect()
}

fn alike(drafts: &[Draft]) -> Vec<usize> {
    let mut firsts = HashMap::new();
    let positions = drafts.iter().enumerate().map(|(at, draft)| {
        let timetable = &draft.workflow.timetable;
        let first: usize = *firsts.entry(timetable.describe()).or_insert(at);
        if drafts[first].workflow.timetable == *timetable { first } else { at }
    });
    positions.collect()
}

impl Check<'_> {
    fn promise(&mut self, promise: &Promise, visited: &mut HashSet<(NodeIndex, Moment)>) {
        let Promise { node, tick, due, deadline } = *promise;
        if self.faulted.contains(&node) {
            return;
        }
        let TaskAt { draft, task } = self.graph[node];
        let (place, zone) =
            (self.drafts[draft].tasks[task].sla_place, self.timetable(draft).zone().clone());
        let clock = |at: Moment| zone.to_datetime(at.timestamp()).strftime("%H:%M").to_string();
        self.report.check(self.drafts[draft].file);
        if let Due::By { day: None, .. } = due
            && deadline.date(&zone) > tick.at.date(&zone)
            && self.warned.insert(node)
        {
            let (by, ticks) = (clock(deadline), clock(tick.at));
            let message = format!("for the run at {ticks}, `by: {by}` rolls over to the next day");
            self.report.warn(place, message, "if that is meant, add `day: 1`; or use `within`");
        }
        let (message, hint) = if deadline <= tick.at {
            let message = format!("the deadline is not after the run's tick at {}", clock(tick.at));
            (message, "make `by` later, or raise `day`".to_owned())
        } else if let Some((upstream, late)) = self.late_upstream(promise, visited) {
            let [tick, deadline, late] = [tick.at, deadline, late].map(|at| at.rfc3339(&zone));
            let upstream = self.graph[upstream].label(self.drafts);
            let hint = format!(
                "the run of {tick} is due at {deadline}, and waits for the run of {late}; \
                 move the deadline or a schedule, or need an earlier run with `offset: -1`"
            );
            (format!("upstream `{upstream}` ticks after this deadline"), hint)
        } else {
            return;
        };
        self.faulted.insert(node);
        self.report.error(place, message, hint);
    }

    /// A task upstream, at any distance, whose run ticks after the deadline.
    fn late_upstream(
        &mut self,
        promise: &Promise,
        visited: &mut HashSet<(NodeIndex, Moment)>,
    ) -> Option<(NodeIndex, Moment)> {
        let graph = self.graph;
        let (mut stack, mut marked) = (vec![(promise.node, promise.tick)], Vec::new());
        while let Some((node, tick)) = stack.pop() {
            for edge in graph.edges(node) {
                let (window, upstream) = (edge.weight().window, edge.target());
                let Some(needed) =
                    self.last_tick(graph[node].draft, tick, graph[upstream].draft, window)
                else {
                    continue;
                };
                if needed.at > promise.deadline {
                    // What was left half checked must be seen again by the next promise.
                    for key in &marked {
                        visited.remove(key);
                    }
                    return Some((upstream, needed.at));
                }
                // Offsets can lead on without end, and runs long past cannot be late.
                let is_near = window.offset == 0 && promise.tick.at - needed.at < Millis::days(2);
                if is_near && visited.insert((upstream, needed.at)) {
                    marked.push((upstream, needed.at));
                    stack.push((upstream, needed));
                }
            }
        }
        None
    }

    fn last_tick(
        &mut self,
        own: usize,
        tick: Tick,
        upstream: usize,
        window: Window,
    ) -> Option<Tick> {
        if own == upstream && window == Window::default() {
            return Some(tick);
        }
        let key = (self.alike[own], tick.at, self.alike[upstream], window);
        let [own, upstream] = [own, upstream].map(|draft| &self.drafts[draft].workflow.timetable);
        *self.last_ticks.entry(key).or_insert_with(|| {
            match upstream_ticks(own, &tick, false, upstream, window) {
                Binding::Ticks(ticks) => ticks.last().copied(),
                Binding::ByHand { .. } | Binding::Never { .. } => None,
            }
        })
    }

    fn timetable(&self, draft: usize) -> &Timetable {
        &self.drafts[draft].workflow.timetable
    }
}
