//! Finds all that is downstream of some instances, in every workflow and among ended runs too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Span;
use jiff::civil::Date;
use landfall_scheduler::calendar::{Binding, upstream_ticks};
use landfall_scheduler::instance_graph::Wanted;
use landfall_scheduler::time::Moment;
use landfall_scheduler::workflow::{Need, Period, Window, Workflow};
use landfall_store::{InstanceState, Origin, Run, RunFilter, RunKey, RunState};

use crate::Refusal;
use crate::error::Result;
use crate::leader::{Ledger, could_meet};

/// The most instances that one command reaches.
const MOST_REACHED: usize = 200_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Through {
    /// Every instance of runs up to a business date.
    All { until: Option<Date> },
    /// The same, without leaving a run's workflow.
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

/// For one task: the tasks of other runs that need it, by their workflow and window.
type Dependents<'a> = HashMap<(&'a str, Window), Vec<&'a str>>;

/// Stored runs and their bindings, each read or worked out once.
#[derive(Default)]
struct Candidates {
    runs: HashMap<(String, Date, Date), Arc<Vec<Run>>>,
    wishes: HashMap<(RunKey, String, Window), Vec<Wanted>>,
}

impl Ledger {
    /// The given instances of held runs, and their downstream, whose runs are then held too.
    pub(super) async fn downstream(
        &mut self,
        seeds: Vec<(RunKey, String)>,
        through: Through,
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
        for edge in self.rerun_edges.values().flatten().filter(|_| through == Through::Blocked) {
            let upstream = (edge.upstream_run, edge.upstream_task.clone());
            rerun_edges.entry(upstream).or_default().push((edge.run, edge.task.clone()));
        }
        while let Some((key, entered)) = unvisited.pop_first() {
            let found = self.within_run(key, entered, reached.entry(key).or_default(), through);
            count += found.len();
            if count > MOST_REACHED {
                let text = format!("this reaches over {MOST_REACHED} instances; give fewer dates");
                return Err(Refusal::TooLarge(text).into());
            }
            for task in &found {
                for (run, task) in rerun_edges.remove(&(key, task.clone())).into_iter().flatten() {
                    let Some(record) = self.store().run(run).await? else { continue };
                    self.hold(record, false).await?;
                    if self.state_of(run, &task) == Some(InstanceState::Blocked) {
                        unvisited.entry(run).or_default().push(task);
                    }
                }
            }
            let run = self.runs[&key].run.clone();
            let Some(upstream) = current.versions.get(&run.workflow) else { continue };
            // By workflow and window: each task that was found, with one that needs it.
            let mut needing = HashMap::<(&str, Window), Vec<(&String, &str)>>::new();
            for needed in &found {
                for (&group, tasks) in
                    dependents.get(&(&*run.workflow, &**needed)).into_iter().flatten()
                {
                    if group.0 == run.workflow || !matches!(through, Through::OwnWorkflow { .. }) {
                        needing
                            .entry(group)
                            .or_default()
                            .extend(tasks.iter().map(|&task| (needed, task)));
                    }
                }
            }
            for ((name, window), needs) in needing {
                let pair = (&*upstream.workflow, &*current.versions[name].workflow);
                for dependent in candidates.bound_to(self, &run, pair, window, through).await? {
                    let id = self.hold(dependent, false).await?.run.id;
                    for &(needed, task) in &needs {
                        if through != Through::Blocked {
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

    /// Adds `entered` and their downstream in one run to `seen`, and returns what is new. Both the
    /// edges that the run had and today's count, since it may follow either.
    fn within_run(
        &self,
        run: RunKey,
        mut entered: Vec<String>,
        seen: &mut HashSet<String>,
        through: Through,
    ) -> Vec<String> {
        let live = &self.runs[&run];
        let mut children = HashMap::<&str, Vec<&str>>::new();
        for instance in &live.instances {
            if through != Through::Blocked || instance.state == InstanceState::Blocked {
                instance
                    .upstream
                    .iter()
                    .for_each(|it| children.entry(it).or_default().push(&instance.task));
            }
        }
        let latest = self.latest(&live.run.workflow).ok().filter(|_| through != Through::Blocked);
        for workflow in latest.iter().map(|source| &source.version.workflow) {
            for dependent in &workflow.tasks {
                for need in &dependent.needs {
                    let &Need::SameRun { task } = need else { continue };
                    children.entry(&workflow.tasks[task].name).or_default().push(&dependent.name);
                }
            }
        }
        let mut found = Vec::new();
        while let Some(task) = entered.pop() {
            if seen.insert(task.clone()) {
                entered.extend(children.get(&*task).into_iter().flatten().map(|&it| it.to_owned()));
                found.push(task);
            }
        }
        found
    }
}

impl Candidates {
    /// The runs of `dependent` whose dependency with this window means `run`, of `upstream`.
    async fn bound_to(
        &mut self,
        ledger: &Ledger,
        run: &Run,
        (upstream, dependent): (&Workflow, &Workflow),
        window: Window,
        through: Through,
    ) -> Result<Vec<Run>> {
        let (first, last) = dates_within_reach(run, upstream, dependent, window);
        let range = (dependent.name.clone(), first, last);
        if !self.runs.contains_key(&range) {
            let filter = RunFilter {
                workflow: Some(dependent.name.clone()),
                first_ds: Some(first),
                last_ds: Some(last),
                ..RunFilter::default()
            };
            let stored = ledger.store().runs(&filter, None, u32::MAX).await?;
            self.runs.insert(range.clone(), Arc::new(stored));
        }
        let runs = Arc::clone(&self.runs[&range]);
        let wanted = runs.iter().filter(|it| match through {
            _ if it.origin == Origin::Alone || it.is_passed_over() => false,
            Through::OwnWorkflow { until } => it.ds <= until,
            Through::All { until } => until.is_none_or(|until| it.ds <= until),
            Through::Blocked => it.state != RunState::Success,
        });
        let bound = wanted.filter(|it| {
            let key = (it.id, upstream.name.clone(), window);
            let wishes =
                self.wishes.entry(key).or_insert_with(|| wishes(it, upstream, dependent, window));
            wishes.iter().any(|&wanted| could_meet(&upstream.timetable, wanted, run))
        });
        Ok(bound.cloned().collect())
    }
}

fn wishes(run: &Run, upstream: &Workflow, dependent: &Workflow, window: Window) -> Vec<Wanted> {
    let by_hand = !run.origin.is_on_schedule() || !dependent.timetable.is_scheduled();
    match upstream_ticks(&dependent.timetable, &run.period(), by_hand, &upstream.timetable, window)
    {
        Binding::Ticks(ticks) => ticks.into_iter().map(Wanted::Tick).collect(),
        Binding::ByHand { first, last } => vec![Wanted::ByHand { first, last }],
        Binding::Never { .. } => Vec::new(),
    }
}

/// Business dates outside which no run of `dependent` can need `run`. It errs on the wide side.
fn dates_within_reach(
    run: &Run,
    upstream: &Workflow,
    dependent: &Workflow,
    window: Window,
) -> (Date, Date) {
    // Until its next tick, a run is "the last before" for dates that have none of their own.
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
