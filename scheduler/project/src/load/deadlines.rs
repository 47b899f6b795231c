//! Finds SLAs that the schedules make impossible, or that roll over to the next day.
//!
//! A load does not read the clock, so it tries a fixed sample of each workflow's ticks.

use std::collections::{HashMap, HashSet};

use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::{Binding, Timetable, deadline, upstream_ticks};
use landfall_scheduler::workflow::{Due, Window};
use petgraph::graph::NodeIndex;
use petgraph::visit::EdgeRef;

use super::links::{TaskGraph, TaskIndex};
use super::workflow::WorkflowDraft;
use crate::report::Reporter;

/// 1 January 2026, where samples begin unless a `start` is later.
const DEFAULT_SAMPLE_START: Moment = Moment(1_767_225_600_000);
const CONSECUTIVE_TICKS: usize = 7;
const SAMPLES: usize = CONSECUTIVE_TICKS + 2;

/// One instance with an SLA.
struct SlaInstance {
    node: NodeIndex,
    tick: Tick,
    due: Due,
    deadline: Moment,
}

struct DeadlineChecker<'a> {
    graph: &'a TaskGraph,
    drafts: &'a [WorkflowDraft],
    /// For each draft, the first one with the same timetable.
    same_timetable: Vec<usize>,
    last_ticks: HashMap<(usize, Moment, usize, Window), Option<Tick>>,
    reported: HashSet<NodeIndex>,
    warned: HashSet<NodeIndex>,
    report: &'a Reporter,
}

pub(super) fn check(graph: &TaskGraph, drafts: &[WorkflowDraft], report: &Reporter) {
    let mut starts: Vec<_> = drafts.iter().map(|draft| draft.workflow.timetable.start()).collect();
    for edge in graph.edge_references() {
        let start = &mut starts[graph[edge.source()].draft];
        *start = drafts[graph[edge.target()].draft].workflow.timetable.start().max(*start);
    }
    let samples: Vec<_> =
        drafts.iter().zip(starts).map(|(draft, from)| sample(draft, from)).collect();
    let mut check = DeadlineChecker {
        graph,
        drafts,
        same_timetable: same_timetable(drafts),
        last_ticks: HashMap::new(),
        reported: HashSet::new(),
        warned: HashSet::new(),
        report,
    };
    for round in 0..SAMPLES {
        let instances = graph.node_indices().filter_map(|node| {
            let TaskIndex { draft, task } = graph[node];
            let (due, tick) =
                (drafts[draft].tasks[task].task.sla?.due, *samples[draft].get(round)?);
            let deadline = deadline(due, &tick, drafts[draft].workflow.timetable.zone());
            Some(SlaInstance { node, tick, due, deadline })
        });
        let mut instances: Vec<_> = instances.collect();
        // Earliest deadline first, so that an upstream which passed once need not be revisited.
        instances.sort_by_key(|instance| instance.deadline);
        let mut visited = HashSet::new();
        for instance in instances {
            check.check_instance(&instance, &mut visited);
        }
    }
}

/// Samples consecutive ticks, the first day's last tick, and one after a clock change.
fn sample(draft: &WorkflowDraft, start: Option<Moment>) -> Vec<Tick> {
    if draft.tasks.iter().all(|drafted| drafted.task.sla.is_none()) {
        return Vec::new();
    }
    let timetable = &draft.workflow.timetable;
    let from = |moment| timetable.ticks(moment, Moment(i64::MAX));
    let starts = [start.max(Some(DEFAULT_SAMPLE_START)), start, Some(Moment(0))];
    let Some(first) = starts.into_iter().flatten().find_map(|moment| from(moment).next()) else {
        return Vec::new();
    };
    let end_of_day = Due::By { time: jiff::civil::Time::MAX, day: Some(0) };
    let last_of_day = timetable.last_at_or_before(deadline(end_of_day, &first, timetable.zone()));
    let later = from(first.at + Millis::days(182)).next();
    from(first.at).take(CONSECUTIVE_TICKS).chain(last_of_day).chain(later).collect()
}

fn same_timetable(drafts: &[WorkflowDraft]) -> Vec<usize> {
    let mut firsts = HashMap::new();
    let positions = drafts.iter().enumerate().map(|(at, draft)| {
        let timetable = &draft.workflow.timetable;
        let first: usize = *firsts.entry(timetable.describe()).or_insert(at);
        if drafts[first].workflow.timetable == *timetable { first } else { at }
    });
    positions.collect()
}

impl DeadlineChecker<'_> {
    fn check_instance(
        &mut self,
        instance: &SlaInstance,
        visited: &mut HashSet<(NodeIndex, Moment)>,
    ) {
        let SlaInstance { node, tick, due, deadline } = *instance;
        if self.reported.contains(&node) {
            return;
        }
        let TaskIndex { draft, task } = self.graph[node];
        let (location, zone) =
            (self.drafts[draft].tasks[task].sla_location, self.timetable(draft).zone().clone());
        let clock = |at: Moment| zone.to_datetime(at.timestamp()).strftime("%H:%M").to_string();
        self.report.set_current_file(self.drafts[draft].file);
        if let Due::By { day: None, .. } = due
            && deadline.date(&zone) > tick.at.date(&zone)
            && self.warned.insert(node)
        {
            let (by, ticks) = (clock(deadline), clock(tick.at));
            let message = format!("for the run at {ticks}, `by: {by}` rolls over to the next day");
            self.report.warn(location, message, "if that is meant, add `day: 1`; or use `within`");
        }
        let (message, hint) = if deadline <= tick.at {
            let message = format!("the deadline is not after the run's tick at {}", clock(tick.at));
            (message, "make `by` later, or raise `day`".to_owned())
        } else if let Some((upstream, late)) = self.late_upstream(instance, visited) {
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
        self.reported.insert(node);
        self.report.error(location, message, hint);
    }

    /// Finds a direct or indirect upstream task whose run ticks after the deadline.
    fn late_upstream(
        &mut self,
        instance: &SlaInstance,
        visited: &mut HashSet<(NodeIndex, Moment)>,
    ) -> Option<(NodeIndex, Moment)> {
        let graph = self.graph;
        let (mut stack, mut marked) = (vec![(instance.node, instance.tick)], Vec::new());
        while let Some((node, tick)) = stack.pop() {
            for edge in graph.edges(node) {
                let (window, upstream) = (edge.weight().window, edge.target());
                let Some(needed) =
                    self.last_tick(graph[node].draft, tick, graph[upstream].draft, window)
                else {
                    continue;
                };
                if needed.at > instance.deadline {
                    // The next SLA must revisit what was only partly checked.
                    for key in &marked {
                        visited.remove(key);
                    }
                    return Some((upstream, needed.at));
                }
                // Offsets could chain forever, and much older runs cannot be late.
                let is_near = window.offset == 0 && instance.tick.at - needed.at < Millis::days(2);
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
        let key = (self.same_timetable[own], tick.at, self.same_timetable[upstream], window);
        let [own, upstream] = [own, upstream].map(|draft| &self.drafts[draft].workflow.timetable);
        *self.last_ticks.entry(key).or_insert_with(|| {
            match upstream_ticks(own, &tick, false, upstream, window) {
                Binding::Ticks(ticks) => ticks.last().copied(),
                Binding::Manual { .. } | Binding::Never { .. } => None,
            }
        })
    }

    fn timetable(&self, draft: usize) -> &Timetable {
        &self.drafts[draft].workflow.timetable
    }
}
