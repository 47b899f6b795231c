//! Turns upstream names into edges between instances, and refuses cycles.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use landfall_model::time::{Millis, Moment};

use super::report::{Location, NoteKind, Problem, Report, quoted};
use super::{History, PastRun};

const MAX_STEPS_SHOWN: usize = 12;
/// A run may depend on one that ticks up to this long after it, if none ticked this long before.
const MAX_LOOKAHEAD: Millis = Millis::hours(12);

/// Replaces each instance's `upstream`, which holds positions in `names`, with instances.
pub(super) fn bind(
    history: &mut History,
    names: &IndexSet<Arc<str>>,
    location_of: &dyn Fn(usize) -> Location,
    report: &mut Report,
) {
    let named: Vec<u32> =
        history.instances.iter().flat_map(|instance| instance.upstream.iter().copied()).collect();
    let counts: Vec<u32> =
        history.instances.iter().map(|instance| instance.upstream.len() as u32).collect();
    let mut unknown = resolve(history, names, MAX_LOOKAHEAD);
    let mut trial = Report::default();
    reject_cycles(history, location_of, &mut trial);
    if trial.finish().is_err() {
        // If two workflows depend on each other, each must mean the other's earlier run.
        let mut named = named.into_iter();
        for (instance, count) in history.instances.iter_mut().zip(counts) {
            instance.upstream = named.by_ref().take(count as usize).collect();
        }
        unknown = resolve(history, names, Millis::ZERO);
        reject_cycles(history, location_of, report);
    }
    for (name, (first, count)) in unknown {
        report.note(NoteKind::UnknownUpstream, location_of(first), || {
            let others = if count > 1 { format!(" (on {count} rows)") } else { String::new() };
            format!(
                "upstream {} is not in the same run, nor a `workflow/task` that ticks before \
                 it or soon after, so it is not waited for{others}",
                quoted(&names[name]),
            )
        });
    }
}

/// Returns the names that were not found, each with its first instance and a count.
fn resolve(
    history: &mut History,
    names: &IndexSet<Arc<str>>,
    lookahead: Millis,
) -> IndexMap<usize, (usize, usize)> {
    let mut index = UpstreamIndex::new(history, names, lookahead);
    let mut unknown = IndexMap::new();
    for child in 0..history.instances.len() {
        let mut upstream = std::mem::take(&mut history.instances[child].upstream).into_vec();
        upstream.retain_mut(|name| {
            let parent = index.find(history, child, *name as usize);
            match parent {
                Some(parent) => *name = parent,
                None => unknown.entry(*name as usize).or_insert((child, 0_usize)).1 += 1,
            }
            parent.is_some()
        });
        upstream.sort_unstable();
        upstream.dedup();
        history.instances[child].upstream = upstream.into();
    }
    unknown
}

struct UpstreamIndex<'a> {
    names: &'a IndexSet<Arc<str>>,
    /// For each name, the tasks it matches as `workflow/task`. Either part may contain a slash, so
    /// there can be several.
    tasks_by_name: Vec<Vec<u32>>,
    /// By task. Empty unless some name refers to the task.
    timelines: Vec<Timeline>,
    /// How far after its own tick a run may look for an upstream run.
    lookahead: Millis,
}

/// A task's instances with their ticks, in the order of their runs.
#[derive(Clone, Default)]
struct Timeline {
    instances: Vec<(Moment, u32)>,
    /// The instances at the latest tick reached. Only moves forward, since binding is in tick
    /// order.
    latest: Range<usize>,
}

impl<'a> UpstreamIndex<'a> {
    fn new(history: &History, names: &'a IndexSet<Arc<str>>, lookahead: Millis) -> Self {
        let mut tasks_by_name = vec![Vec::new(); names.len()];
        let mut wanted = vec![false; history.tasks.len()];
        for (task, wanted) in (0..).zip(&mut wanted) {
            if let Some(name) = names.get_index_of(history.full_name(task).as_str()) {
                tasks_by_name[name].push(task);
                *wanted = true;
            }
        }
        let mut timelines = vec![Timeline::default(); history.tasks.len()];
        for (position, instance) in (0..).zip(&history.instances) {
            if wanted[instance.task as usize] {
                let tick = history.runs[instance.run as usize].scheduled_at;
                timelines[instance.task as usize].instances.push((tick, position));
            }
        }
        Self { names, tasks_by_name, timelines, lookahead }
    }

    fn find(&mut self, history: &History, child: usize, name: usize) -> Option<u32> {
        let run = &history.runs[history.instances[child].run as usize];
        let members = &history.instances[run.instances.start as usize..run.instances.end as usize];
        let wanted = &*self.names[name];
        let found = members.binary_search_by(|member| {
            history.tasks[member.task as usize].name.as_str().cmp(wanted)
        });
        match found {
            Ok(offset) => Some(run.instances.start + offset as u32),
            Err(_) => self.tasks_by_name[name].iter().find_map(|&task| {
                let is_own = task == history.instances[child].task;
                self.timelines[task as usize].upstream_of(run, is_own, self.lookahead, history)
            }),
        }
    }
}

impl Timeline {
    /// Returns the latest instance at or before `run`, or else the next one within `lookahead`.
    fn upstream_of(
        &mut self,
        run: &PastRun,
        is_own: bool,
        lookahead: Millis,
        history: &History,
    ) -> Option<u32> {
        let Self { instances, latest } = self;
        while let Some(&(tick, _)) =
            instances.get(latest.end).filter(|entry| entry.0 <= run.scheduled_at)
        {
            let tied = instances[latest.end..].iter().take_while(|entry| entry.0 == tick).count();
            *latest = latest.end..latest.end + tied;
        }
        // A task that lists its own `workflow/task` depends on its previous run.
        let is_near = |entry: &&(Moment, u32)| (entry.0 - run.scheduled_at).0.abs() < lookahead.0;
        let candidates = match instances.get(latest.end).filter(is_near) {
            _ if is_own => latest.start.checked_sub(1)?..latest.start,
            Some(_) if instances[latest.clone()].first().filter(is_near).is_none() => {
                latest.end..latest.end + 1
            }
            _ => latest.clone(),
        };
        match &instances[candidates] {
            [] => None,
            [only] => Some(only.1),
            tied => {
                let same_label = tied.binary_search_by_key(&&run.label, |&(_, instance)| {
                    &history.runs[history.instances[instance as usize].run as usize].label
                });
                Some(tied[same_label.unwrap_or(tied.len() - 1)].1)
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum VisitState {
    NotYet,
    OnPath,
    Done,
}

/// Searches depth first with an explicit stack, since a chain can be as long as the history.
fn reject_cycles(history: &History, location_of: &dyn Fn(usize) -> Location, report: &mut Report) {
    let mut visits = vec![VisitState::NotYet; history.instances.len()];
    // A cycle usually repeats in every run, so report it once.
    let mut reported_tasks = HashSet::new();
    let mut path = Vec::new();
    for root in 0..visits.len() {
        if visits[root] == VisitState::NotYet {
            path.push((root, history.instances[root].upstream.iter()));
        }
        while let Some((child, parents)) = path.last_mut() {
            visits[*child] = VisitState::OnPath;
            let Some(parent) = parents.next().map(|&parent| parent as usize) else {
                visits[*child] = VisitState::Done;
                path.pop();
                continue;
            };
            let instance = &history.instances[parent];
            match visits[parent] {
                VisitState::NotYet => path.push((parent, instance.upstream.iter())),
                VisitState::OnPath if !report.is_full() && reported_tasks.insert(instance.task) => {
                    let steps = path.iter().map(|step| step.0).skip_while(|&step| step != parent);
                    let cause = describe_cycle(history, &steps.collect::<Vec<_>>());
                    report.problem(Problem::in_column(location_of(parent), "upstream", cause));
                }
                VisitState::OnPath | VisitState::Done => {}
            }
        }
    }
}

fn describe_cycle(history: &History, cycle: &[usize]) -> String {
    let name = |&instance: &usize| quoted(&history.full_name(history.instances[instance].task));
    let mut steps: Vec<_> = cycle.iter().take(MAX_STEPS_SHOWN).map(name).collect();
    if cycle.len() > MAX_STEPS_SHOWN {
        steps.push(format!("({} more)", cycle.len() - MAX_STEPS_SHOWN));
    }
    steps.push(name(&cycle[0]));
    format!("a cycle, in which each task waits for the next: {}", steps.join(" -> "))
}
