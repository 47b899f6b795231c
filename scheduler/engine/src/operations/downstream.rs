//! Finds the downstream of some instances, across workflows and including ended runs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Span;
use jiff::civil::Date;
use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::Moment;
use landfall_scheduler::calendar::{Binding, upstream_ticks};
use landfall_scheduler::instance_graph::UpstreamQuery;
use landfall_scheduler::workflow::{Need, Period, Window, Workflow};
use landfall_store::{Origin, Run, RunFilter, RunKey};

use crate::Refusal;
use crate::error::Result;
use crate::leader::{SchedulerState, satisfies};

/// The most instances that one command may affect.
const MAX_AFFECTED: usize = 200_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traversal {
    /// Every instance of runs up to a business date.
    All { until: Option<Date> },
    /// Like `All`, but within the run's own workflow.
    OwnWorkflow { until: Date },
    /// Only instances that are blocked.
    Blocked,
}

/// Tasks by run.
pub(super) type Reached = BTreeMap<RunKey, HashSet<String>>;

#[derive(Default)]
pub(super) struct Downstream {
    pub tasks: Reached,
    /// From upstream to downstream, each as its run and task.
    pub edges_between_runs: Vec<((RunKey, String), (RunKey, String))>,
}

/// The tasks of other runs that depend on one task, by workflow and window.
type Dependents<'a> = HashMap<(&'a str, Window), Vec<&'a str>>;

/// A cache of stored runs and their bindings.
#[derive(Default)]
struct Candidates {
    runs: HashMap<(String, Date, Date), Arc<Vec<Run>>>,
    lookups: HashMap<(RunKey, String, Window), Vec<UpstreamQuery>>,
}

impl SchedulerState {
    /// Returns the given instances of loaded runs and their downstream, loading its runs too.
    pub(super) async fn downstream(
        &mut self,
        seeds: Vec<(RunKey, String)>,
        traversal: Traversal,
    ) -> Result<Downstream> {
        let Some(current) = self.current.clone() else { return Ok(Downstream::default()) };
        let mut dependents = HashMap::<(&str, &str), Dependents<'_>>::new();
        for (name, version) in &current.versions {
            for dependent in &version.workflow.tasks {
                for need in &dependent.needs {
                    let Need::OtherRuns { workflow, task, window } = need else { continue };
                    let entry = dependents.entry((workflow, task)).or_default();
                    entry.entry((name, *window)).or_default().push(&dependent.name);
                }
            }
        }
        let (mut reached, mut unvisited) = (Reached::new(), BTreeMap::<_, Vec<_>>::new());
        seeds.into_iter().for_each(|(run, task)| unvisited.entry(run).or_default().push(task));
        let (mut candidates, mut count) = (Candidates::default(), 0);
        let (mut edges_between_runs, mut rerun_edges) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for edge in self.rerun_edges.values().flatten().filter(|_| traversal == Traversal::Blocked)
        {
            let upstream = (edge.upstream_run, edge.upstream_task.clone());
            rerun_edges.entry(upstream).or_default().push((edge.run, edge.task.clone()));
        }
        while let Some((key, starts)) = unvisited.pop_first() {
            let found = self.within_run(key, starts, reached.entry(key).or_default(), traversal);
            count += found.len();
            if count > MAX_AFFECTED {
                let text = format!("this reaches over {MAX_AFFECTED} instances; give fewer dates");
                return Err(Refusal::TooLarge(text).into());
            }
            for task in &found {
                for (run, task) in rerun_edges.remove(&(key, task.clone())).into_iter().flatten() {
                    let Some(record) = self.store().run(run).await? else { continue };
                    self.load_run(record, false).await?;
                    if self.state_of(run, &task) == Some(InstanceState::Blocked) {
                        unvisited.entry(run).or_default().push(task);
                    }
                }
            }
            let run = self.runs[&key].run.clone();
            let Some(upstream) = current.versions.get(&run.workflow) else { continue };
            // By workflow and window: pairs of a reached task and its dependent.
            let mut needing = HashMap::<(&str, Window), Vec<(&String, &str)>>::new();
            for needed in &found {
                for (&group, tasks) in
                    dependents.get(&(&*run.workflow, &**needed)).into_iter().flatten()
                {
                    if group.0 == run.workflow
                        || !matches!(traversal, Traversal::OwnWorkflow { .. })
                    {
                        needing
                            .entry(group)
                            .or_default()
                            .extend(tasks.iter().map(|&task| (needed, task)));
                    }
                }
            }
            for ((name, window), needs) in needing {
                let pair = (&*upstream.workflow, &*current.versions[name].workflow);
                for dependent in candidates.bound_to(self, &run, pair, window, traversal).await? {
                    let id = self.load_run(dependent, false).await?.run.id;
                    for &(needed, task) in &needs {
                        if traversal != Traversal::Blocked {
                            edges_between_runs.push(((key, needed.clone()), (id, task.to_owned())));
                        } else if self.state_of(id, task) != Some(InstanceState::Blocked) {
                            continue;
                        }
                        if !reached.get(&id).is_some_and(|seen| seen.contains(task)) {
                            unvisited.entry(id).or_default().push(task.to_owned());
                        }
                    }
                }
            }
        }
        Ok(Downstream { tasks: reached, edges_between_runs })
    }

    /// Adds `entered` and their downstream in one run to `seen`, and returns the new tasks. Follows
    /// both the run's original edges and the current ones, since a rerun may use either.
    fn within_run(
        &self,
        run: RunKey,
        mut starts: Vec<String>,
        seen: &mut HashSet<String>,
        traversal: Traversal,
    ) -> Vec<String> {
        let live = &self.runs[&run];
        let mut children = HashMap::<&str, Vec<&str>>::new();
        for instance in &live.instances {
            if traversal != Traversal::Blocked || instance.state == InstanceState::Blocked {
                instance.upstream.iter().for_each(|upstream| {
                    children.entry(upstream).or_default().push(&instance.task)
                });
            }
        }
        let latest =
            self.latest(&live.run.workflow).ok().filter(|_| traversal != Traversal::Blocked);
        for workflow in latest.iter().map(|source| &source.version.workflow) {
            for dependent in &workflow.tasks {
                for need in &dependent.needs {
                    let &Need::SameRun { task } = need else { continue };
                    children.entry(&workflow.tasks[task].name).or_default().push(&dependent.name);
                }
            }
        }
        let mut found = Vec::new();
        while let Some(task) = starts.pop() {
            if seen.insert(task.clone()) {
                starts.extend(
                    children.get(&*task).into_iter().flatten().map(|&child| child.to_owned()),
                );
                found.push(task);
            }
        }
        found
    }
}

impl Candidates {
    /// Returns the runs of `dependent` whose dependency with this window resolves to `run`.
    async fn bound_to(
        &mut self,
        scheduler: &SchedulerState,
        run: &Run,
        (upstream, dependent): (&Workflow, &Workflow),
        window: Window,
        traversal: Traversal,
    ) -> Result<Vec<Run>> {
        let (first, last) = candidate_dates(run, upstream, dependent, window);
        let range = (dependent.name.clone(), first, last);
        if !self.runs.contains_key(&range) {
            let filter = RunFilter {
                workflow: Some(dependent.name.clone()),
                first_ds: Some(first),
                last_ds: Some(last),
                ..RunFilter::default()
            };
            let stored = scheduler.store().runs(&filter, None, u32::MAX).await?;
            self.runs.insert(range.clone(), Arc::new(stored));
        }
        let runs = Arc::clone(&self.runs[&range]);
        let wanted = runs.iter().filter(|candidate| match traversal {
            _ if candidate.origin == Origin::Alone || candidate.is_skipped_tick() => false,
            Traversal::OwnWorkflow { until } => candidate.ds <= until,
            Traversal::All { until } => until.is_none_or(|until| candidate.ds <= until),
            Traversal::Blocked => candidate.state != RunState::Success,
        });
        let bound = wanted.filter(|candidate| {
            let key = (candidate.id, upstream.name.clone(), window);
            let lookups = self
                .lookups
                .entry(key)
                .or_insert_with(|| upstream_lookups(candidate, upstream, dependent, window));
            lookups.iter().any(|&wanted| satisfies(&upstream.timetable, wanted, run))
        });
        Ok(bound.cloned().collect())
    }
}

fn upstream_lookups(
    run: &Run,
    upstream: &Workflow,
    dependent: &Workflow,
    window: Window,
) -> Vec<UpstreamQuery> {
    let is_manual = !run.origin.is_on_schedule() || !dependent.timetable.is_scheduled();
    match upstream_ticks(
        &dependent.timetable,
        &run.period(),
        is_manual,
        &upstream.timetable,
        window,
    ) {
        Binding::Ticks(ticks) => ticks.into_iter().map(UpstreamQuery::Tick).collect(),
        Binding::Manual { first, last } => vec![UpstreamQuery::Manual { first, last }],
        Binding::Never { .. } => Vec::new(),
    }
}

/// Returns a conservative range of business dates whose runs of `dependent` may need `run`.
fn candidate_dates(
    run: &Run,
    upstream: &Workflow,
    dependent: &Workflow,
    window: Window,
) -> (Date, Date) {
    // Until the next tick, later dates without a run of their own also resolve to this run.
    let next = upstream.timetable.next_after(run.tick).filter(|_| run.origin.is_on_schedule());
    let last = next.map_or(run.ds, |next| next.ds.max(run.ds));
    let steps = i64::from(window.offset.unsigned_abs());
    let days = match window.period {
        Some(Period::Day) => steps,
        Some(Period::Week) => (steps + 1) * 7,
        Some(Period::Month) => (steps + 1) * 31,
        None if steps == 0 => 0,
        None => {
            let mut later = dependent.timetable.ticks(run.tick, Moment(i64::MAX));
            let reach =
                later.nth(steps as usize + 1).map_or(0, |tick| (tick.ds - run.ds).get_days());
            i64::from(reach).max(steps)
        }
    };
    let margin = Span::new().days((days + 1).min(36_500));
    (run.ds.saturating_sub(margin), last.saturating_add(margin))
}
