//! Gives each observed job an edge from the writers of the datasets that it reads.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_model::table::Table;
use landfall_model::time::{Millis, Moment};
use landfall_project::{OPENLINEAGE, Project};
use landfall_scheduler::calendar::{Binding, Timetable, upstream_ticks};
use landfall_scheduler::workflow::{Need, Window};
use petgraph::algo::{has_path_connecting, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

use super::known_job::KnownJob;
use crate::observed::push::PushedWorkflow;

/// A dataset with more writers is a log or the like, and says nothing about order.
const MAX_WRITERS: usize = 20;
/// A job that ticks longer after the writer is taken not to depend on that run.
const MAX_GAP: Millis = Millis::hours(12);
const TICKS_COMPARED: usize = 7;

/// A workflow and a task.
type Name<'a> = (&'a str, &'a str);

/// Where an edge comes from. Of the edges that form a cycle, the last in this order is dropped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Stated,
    SameRun,
    SamePeriod,
    PreviousPeriod,
}

/// The kind, the reader and the writer.
type Edge<'a> = (Kind, Name<'a>, Name<'a>);

/// Sets the `needs` of every task in `workflows`.
pub(crate) fn link(
    workflows: &mut BTreeMap<String, PushedWorkflow>,
    jobs: &BTreeMap<String, KnownJob>,
    project: &Project,
    now: Moment,
) {
    let mut timetables: HashMap<&str, Timetable> = HashMap::new();
    let mut writers = HashMap::<&str, Vec<(Name, Option<&Table>)>>::new();
    let mut fixed = Vec::new();
    for (name, workflow) in &project.definitions.workflows {
        if workflow.observed.as_ref().is_some_and(|observed| observed.source == OPENLINEAGE) {
            continue;
        }
        timetables.insert(name, workflow.timetable.clone());
        for task in &workflow.tasks {
            let own = (name.as_str(), task.name.as_str());
            for table in &task.lineage.writes {
                writers.entry(&table.name).or_default().push((own, None));
            }
            fixed.extend(task.needs.iter().map(|need| match need {
                Need::SameRun { task } => (own, (name.as_str(), &*workflow.tasks[*task].name)),
                Need::OtherRuns { workflow, task, .. } => (own, (&**workflow, &**task)),
            }));
        }
    }
    let own = jobs.iter().filter(|(name, _)| !timetables.contains_key(name.as_str()));
    let own: Vec<_> =
        own.filter_map(|(name, job)| Some((name, job, workflows.get(name)?))).collect();
    for &(name, job, workflow) in &own {
        timetables.insert(name, workflow.timetable(project, OPENLINEAGE));
        for (task, known) in &job.tasks {
            for table in &known.outputs {
                writers.entry(&table.name).or_default().push(((name, task), Some(table)));
            }
        }
    }

    let (mut edges, mut kinds) = (BTreeSet::<Edge>::new(), HashMap::new());
    for (name, job, _) in own {
        for (task, known) in &job.tasks {
            let reader: Name = (name, task);
            let stated = known.upstream.iter().filter(|&other| job.tasks.contains_key(other));
            edges.extend(stated.map(|other| (Kind::Stated, reader, (reader.0, other.as_str()))));
            for input in &known.inputs {
                let all = writers.get(&*input.name).into_iter().flatten();
                let all = all.filter(|(_, table)| table.is_none_or(|table| table.matches(input)));
                let all: Vec<Name> = all.map(|entry| entry.0).take(MAX_WRITERS + 1).collect();
                let is_near = |writer: &&Name| writer.0 == reader.0 && **writer != reader;
                let has_near = all.iter().any(|writer| is_near(&writer));
                let chosen = all.iter().filter(|writer| !has_near || is_near(writer));
                for &writer in chosen.filter(|_| all.len() <= MAX_WRITERS) {
                    let kind = match writer.0 == reader.0 {
                        true => (!known.later_writers.contains(writer.1)).then_some(Kind::SameRun),
                        false => *kinds.entry((reader.0, writer.0)).or_insert_with(|| {
                            // A job that has run once may never run again, and would hold this up.
                            let is_guess =
                                jobs.get(writer.0).is_some_and(|job| job.is_schedule_guessed);
                            let kind = bind(&timetables[reader.0], &timetables[writer.0], now);
                            kind.filter(|_| !is_guess || job.is_schedule_guessed)
                        }),
                    };
                    edges.extend(kind.map(|kind| (kind, reader, writer)));
                }
            }
        }
    }

    let mut needs = HashMap::<Name, [BTreeSet<String>; 2]>::new();
    for (kind, reader, (workflow, task)) in without_cycles(&fixed, edges) {
        let need =
            if kind <= Kind::SameRun { task.to_owned() } else { format!("{workflow}/{task}") };
        needs.entry(reader).or_default()[usize::from(kind == Kind::PreviousPeriod)].insert(need);
    }
    for (name, workflow) in workflows.iter_mut().filter(|(name, _)| jobs.contains_key(*name)) {
        for task in &mut workflow.tasks {
            let found = needs.get(&(name.as_str(), task.name.as_str())).cloned();
            [task.needs, task.needs_previous] = found.unwrap_or_default().map(Vec::from_iter);
        }
    }
}

/// Returns the kind of edge, if any, that binds each run of `reader` to the run of `writer` shortly
/// before it, and to no other.
fn bind(reader: &Timetable, writer: &Timetable, now: Moment) -> Option<Kind> {
    let ticks: Vec<_> = reader.ticks(now, Moment(i64::MAX)).take(TICKS_COMPARED).collect();
    let binds = |offset| {
        ticks.iter().all(|tick| {
            let limit = MAX_GAP.min(tick.at - tick.period_start);
            let last = writer.last_at_or_before(tick.at).filter(|last| tick.at - last.at < limit);
            let bound =
                upstream_ticks(reader, tick, false, writer, Window { period: None, offset });
            last.is_some_and(|last| bound == Binding::Ticks(vec![last]))
        })
    };
    let mut kinds = [(Kind::SamePeriod, 0), (Kind::PreviousPeriod, -1)].into_iter();
    kinds.find(|&(_, offset)| !ticks.is_empty() && binds(offset)).map(|(kind, _)| kind)
}

fn without_cycles<'a>(fixed: &[(Name<'a>, Name<'a>)], edges: BTreeSet<Edge<'a>>) -> Vec<Edge<'a>> {
    let (mut graph, mut nodes) = (DiGraph::<(), ()>::new(), HashMap::<Name, NodeIndex>::new());
    let all =
        fixed.iter().copied().chain(edges.iter().map(|&(_, reader, writer)| (reader, writer)));
    let mut pairs = Vec::new();
    for (reader, writer) in all {
        let [from, to] =
            [reader, writer].map(|name| *nodes.entry(name).or_insert_with(|| graph.add_node(())));
        graph.add_edge(from, to, ());
        pairs.push((from, to));
    }
    let mut components = vec![0; graph.node_count()];
    for (number, members) in kosaraju_scc(&graph).into_iter().enumerate() {
        members.into_iter().for_each(|node| components[node.index()] = number);
    }
    // Only an edge within a component can be on a cycle, so only those are searched.
    let is_inner =
        |(from, to): (NodeIndex, NodeIndex)| components[from.index()] == components[to.index()];
    graph.clear_edges();
    graph.extend_with_edges(pairs[..fixed.len()].iter().copied().filter(|&pair| is_inner(pair)));
    let kept = edges.into_iter().zip(&pairs[fixed.len()..]).filter(|&(_, &(from, to))| {
        if !is_inner((from, to)) {
            return true;
        }
        let is_cycle = has_path_connecting(&graph, to, from, None);
        if !is_cycle {
            graph.add_edge(from, to, ());
        }
        !is_cycle
    });
    kept.map(|(edge, _)| edge).collect()
}
