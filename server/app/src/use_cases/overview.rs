//! The states of many instances at once, for the grid of runs by tasks and for graphs.
//!
//! These records hold only names and states, so nothing here needs masking.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use landfall_model::state::InstanceState;
use landfall_scheduler::fan_out::split_item_name;
use landfall_scheduler::workflow::Workflow;
use landfall_store::{Run, RunKey};

use crate::access::policy::Viewer;
use crate::{Call, Context, Result, Search};

/// The states that lists show first, in that order: a cause comes before what it blocks.
const FAILURES: [InstanceState; 3] =
    [InstanceState::Failed, InstanceState::Cancelled, InstanceState::Blocked];

pub fn failure_rank(state: InstanceState) -> usize {
    FAILURES.iter().position(|&failure| failure == state).unwrap_or(FAILURES.len())
}

/// The instances whose attempts have been told to stop.
pub struct Stopping(HashSet<(RunKey, String)>);

impl Stopping {
    pub async fn read(call: &Context) -> Result<Self> {
        Ok(Self(call.store().stopping_instances().await?.into_iter().collect()))
    }

    pub fn includes(&self, run: RunKey, task: &str, state: InstanceState) -> bool {
        state == InstanceState::Running && self.0.contains(&(run, task.to_owned()))
    }

    /// Returns the state's name, or `stopping`.
    pub fn word(&self, run: RunKey, task: &str, state: InstanceState) -> &'static str {
        if self.includes(run, task, state) { "stopping" } else { state.word() }
    }
}

/// Counts each run's instances by state, as [`Stopping::word`] names it.
pub async fn instance_counts(
    call: &Call<Viewer>,
    runs: &[RunKey],
) -> Result<HashMap<RunKey, BTreeMap<String, u32>>> {
    let mut counts = HashMap::<_, BTreeMap<_, _>>::new();
    let stopping = Stopping::read(call).await?;
    for (run, state, count) in call.store().instance_counts(runs).await? {
        let told_to_stop = match state {
            InstanceState::Running => stopping.0.iter().filter(|(own, _)| *own == run).count(),
            _ => 0,
        };
        let told_to_stop = count.min(told_to_stop as u32);
        let parts = [(state.word(), count - told_to_stop), ("stopping", told_to_stop)];
        let parts = parts.into_iter().filter(|&(_, count)| count > 0);
        counts.entry(run).or_default().extend(parts.map(|(word, count)| (word.to_owned(), count)));
    }
    Ok(counts)
}

/// Returns the tasks that are found, and have `state` in one of the runs. Failures come first, the
/// latest date's before the others. The items of a run-time list are listed only if they have that
/// state or have failed.
pub async fn tasks_of_runs(
    call: &Call<Viewer>,
    workflow: &Workflow,
    runs: &[RunKey],
    state: Option<InstanceState>,
    search: Option<&Search>,
) -> Result<Vec<String>> {
    let states = state.as_ref().map_or(&FAILURES[..], std::slice::from_ref);
    let mut ranks = BTreeMap::new();
    for (task, state, ds) in call.store().tasks_in_states(runs, states).await? {
        let rank = (Reverse(state.is_failure().then_some(ds)), failure_rank(state));
        let best = ranks.entry(task).or_insert(rank);
        *best = rank.min(*best);
    }
    let names = workflow.tasks.iter().map(|task| &*task.name);
    let positions: HashMap<&str, usize> = names.clone().zip(0..).collect();
    let position = |name: &str| {
        positions.get(name).or_else(|| positions.get(split_item_name(name)?.0)).copied()
    };
    let items = ranks.keys().map(String::as_str).filter(|name| !positions.contains_key(name));
    let listed = names.chain(items).filter(|&name| {
        position(name).is_some()
            && (state.is_none() || ranks.contains_key(name))
            && search.is_none_or(|search| search.matches_defined_task(&workflow.name, name))
    });
    let mut listed: Vec<_> = listed.collect();
    let last = (Reverse(None), FAILURES.len());
    listed.sort_by_cached_key(|&name| (ranks.get(name).copied().unwrap_or(last), position(name)));
    Ok(listed.into_iter().map(str::to_owned).collect())
}

/// Returns the state of each task in each run, as [`Stopping::word`] names it.
pub async fn instance_states(
    call: &Call<Viewer>,
    runs: &[RunKey],
    tasks: Vec<String>,
) -> Result<HashMap<(RunKey, String), &'static str>> {
    let all = call.store().instance_states(runs, tasks).await?;
    let stopping = Stopping::read(call).await?;
    let each = all.into_iter().map(|(run, task, state)| {
        let word = stopping.word(run, &task, state);
        ((run, task), word)
    });
    Ok(each.collect())
}

pub(super) async fn latest_runs(call: &Context, workflows: &[&str]) -> Result<Vec<Run>> {
    let project = call.project();
    Ok(landfall_engine::latest_runs(call.store(), project.as_deref(), workflows).await?)
}

/// Returns the state of each `(workflow, task)` in its workflow's latest run.
pub async fn latest_states(
    call: &Call<Viewer>,
    names: &[(&str, &str)],
) -> Result<Vec<Option<&'static str>>> {
    let (workflows, tasks): (Vec<_>, Vec<_>) =
        names.iter().map(|&(workflow, task)| (workflow, task.to_owned())).unzip();
    let runs = latest_runs(call, &workflows).await?;
    let runs: HashMap<_, _> = runs.into_iter().map(|run| (run.workflow, run.id)).collect();
    let ids: Vec<_> = runs.values().copied().collect();
    let states = instance_states(call, &ids, tasks).await?;
    let each = names
        .iter()
        .map(|&(workflow, task)| states.get(&(*runs.get(workflow)?, task.to_owned())).copied());
    Ok(each.collect())
}
