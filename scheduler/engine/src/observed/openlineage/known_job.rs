//! What a workflow's runs have shown of its tasks and their datasets.

use std::collections::{BTreeMap, BTreeSet};

use landfall_model::state::AttemptStatus;
use landfall_model::table::Table;
use serde::{Deserialize, Serialize};

use super::job_run::{Job, JobRun, add_datasets, short_digest, valid_name, valid_spelling};
use super::workflow_run::WorkflowRun;
use crate::observed::push::{MAX_TASKS, PushedTask, PushedWorkflow};

/// Airflow's default, since its events do not give the delay.
const RETRY_DELAY_SECONDS: f64 = 300.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownJob {
    pub namespace: String,
    pub has_children: bool,
    /// Whether its schedule is only assumed, for lack of runs.
    pub is_schedule_guessed: bool,
    pub tasks: BTreeMap<String, KnownTask>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownTask {
    pub inputs: BTreeSet<Table>,
    pub outputs: BTreeSet<Table>,
    /// The tasks that its scheduler says it waits for.
    pub upstream: Vec<String>,
    /// Writers of its inputs that last started after it, so that it reads their previous output.
    pub later_writers: BTreeSet<String>,
}

/// The first job of a name has that name. One in another namespace is `name@namespace`.
pub(crate) fn workflow_name(known: &BTreeMap<String, KnownJob>, job: &Job) -> String {
    let name = valid_name(&job.name);
    let suffix = Some(valid_name(&job.namespace)).filter(|suffix| suffix.len() <= 20);
    let qualified = format!("{name}@{}", suffix.unwrap_or_else(|| short_digest(&job.namespace)));
    let is_taken = known.get(&name).is_some_and(|other| other.namespace != job.namespace);
    if is_taken || known.contains_key(&qualified) { qualified } else { name }
}

impl KnownJob {
    /// Learns from the task in `run` that an event was about. `is_latest` is false for a late run.
    pub fn learn(
        &mut self,
        workflow: &mut PushedWorkflow,
        run: &WorkflowRun,
        event_id: &str,
        is_latest: bool,
    ) {
        if !self.has_children && !run.children.is_empty() {
            self.has_children = true;
            self.keep_tasks(workflow, |_| false);
        }
        if let Some(owner) = owner(&run.heads).filter(|_| is_latest || workflow.owner.is_none()) {
            workflow.owner = Some(owner);
        }
        let tasks = run.tasks(self.has_children);
        for (name, runs) in &tasks {
            let is_new = !self.tasks.contains_key(name);
            if is_new && self.tasks.len() < MAX_TASKS {
                workflow.tasks.push(PushedTask { name: name.clone(), ..PushedTask::default() });
            } else if is_new || !runs.iter().any(|run| run.id == event_id) {
                continue;
            }
            let known = self.tasks.entry(name.clone()).or_default();
            let pushed = workflow.tasks.iter_mut().find(|task| task.name == *name);
            if let Some(pushed) = pushed.filter(|_| is_latest || is_new || known.lacks_datasets()) {
                known.learn(pushed, runs, self.has_children);
                self.learn_order(name, &tasks);
            }
        }
    }

    pub fn keep_tasks(&mut self, workflow: &mut PushedWorkflow, keep: impl Fn(&String) -> bool) {
        self.tasks.retain(|name, _| keep(name));
        workflow.tasks.retain(|task| keep(&task.name));
    }

    /// Compares a task's start with those of the tasks with which it shares a dataset.
    fn learn_order(&mut self, name: &String, tasks: &BTreeMap<String, Vec<&JobRun>>) {
        let start = |name: &String| tasks[name].iter().find_map(|run| run.spans().first()?.start);
        for other in tasks.keys().filter(|&other| other != name) {
            for (reader, writer) in [(name, other), (other, name)] {
                let pair = self.tasks.get(reader).zip(self.tasks.get(writer));
                if pair.is_some_and(|(reader, writer)| reader.reads_from(writer))
                    && let Some((read_at, written_at)) = start(reader).zip(start(writer))
                    && let Some(reader) = self.tasks.get_mut(reader)
                {
                    match read_at < written_at {
                        true => reader.later_writers.insert(writer.clone()),
                        false => reader.later_writers.remove(writer),
                    };
                }
            }
        }
    }
}

impl KnownTask {
    fn learn(&mut self, pushed: &mut PushedTask, runs: &[&JobRun], is_child: bool) {
        let all = || runs.iter().map(|run| &run.facets);
        // Only a whole successful run shows that a dataset is no longer used.
        let is_whole = runs.iter().all(|run| {
            let last = run.spans().pop().filter(|span| span.start.is_some());
            last.and_then(|span| span.end).is_some_and(|end| end.1 == AttemptStatus::Success)
        });
        if is_whole && all().any(|facets| !facets.inputs.is_empty() || !facets.outputs.is_empty()) {
            (self.inputs, self.outputs) = Default::default();
        }
        add_datasets(&mut self.inputs, all().flat_map(|facets| &facets.inputs).cloned());
        add_datasets(&mut self.outputs, all().flat_map(|facets| &facets.outputs).cloned());
        let names = |tables: &BTreeSet<Table>| {
            let mut names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
            names.dedup();
            names
        };
        (pushed.reads, pushed.writes) = (names(&self.inputs), names(&self.outputs));
        pushed.owner = owner(runs.iter().copied()).or(pushed.owner.take());
        if let Some(upstream) = all().find_map(|facets| facets.upstream.as_ref()) {
            self.upstream = upstream.iter().map(|name| valid_name(name)).collect();
        }
        if let Some(retries) = all().find_map(|facets| facets.retries) {
            (pushed.retries, pushed.retry_delay_s) = (retries, RETRY_DELAY_SECONDS);
        }
        pushed.when = all().find_map(|facets| facets.when).unwrap_or(pushed.when);
        if is_child && let Some(last) = all().filter_map(|facets| facets.copy).max() {
            let copies = (last as usize + 1).min(runs.len()) as u32;
            pushed.copies = pushed.copies.max(Some(copies));
        }
    }

    fn lacks_datasets(&self) -> bool {
        self.inputs.is_empty() && self.outputs.is_empty()
    }

    fn reads_from(&self, writer: &Self) -> bool {
        self.inputs.iter().any(|input| {
            let first = Table { name: input.name.clone(), connection: None };
            let same_name = writer.outputs.range(first..);
            same_name.take_while(|table| table.name == input.name).any(|table| table.matches(input))
        })
    }
}

fn owner<'a>(runs: impl IntoIterator<Item = &'a JobRun>) -> Option<String> {
    runs.into_iter().find_map(|run| run.facets.owner.as_deref()).map(valid_spelling)
}
