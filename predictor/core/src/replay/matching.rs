//! Matches a history's workflows, tasks and runs to a project's.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::civil::Date;
use landfall_model::time::{Moment, Tick};
use landfall_scheduler::events::Subscribers;
use landfall_scheduler::fan_out::{Item, split_item_name};
use landfall_scheduler::workflow::{Definitions, Task, Workflow};
use rayon::prelude::*;

use super::progress;
use crate::former_names::FormerNames;
use crate::history::{History, PastInstance};

pub struct ProjectMatch<'a> {
    pub definitions: &'a Definitions,
    /// In order of their names.
    pub workflows: Vec<MatchedWorkflow<'a>>,
    pub subscribers: Subscribers,
    /// By history task: its project workflow index, and its position in that workflow.
    tasks: Vec<Option<(u32, u32)>>,
    /// The same for the task that has the list, by each history task that is one of its items.
    items: HashMap<u32, (u32, u32)>,
    /// By workflow of the history.
    numbers: Vec<Option<u32>>,
}

pub struct MatchedWorkflow<'a> {
    pub definition: &'a Arc<Workflow>,
    /// Sorted by tick.
    pub runs: Vec<RecordedRun>,
    pub positions: HashMap<&'a str, u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct RecordedRun {
    /// Position in the history.
    pub index: u32,
    pub tick: Tick,
    /// If another run started it, the first tick of their chain.
    pub cause_tick: Option<Moment>,
}

impl<'a> ProjectMatch<'a> {
    pub fn new(history: &History, definitions: &'a Definitions) -> Self {
        let names = FormerNames::of(definitions);
        let by_name: HashMap<&str, u32> =
            definitions.workflows.keys().map(String::as_str).zip(0..).collect();
        let numbers: Vec<Option<u32>> = history
            .workflows
            .iter()
            .map(|name| by_name.get(names.workflow(name)).copied())
            .collect();
        let mut runs = vec![Vec::new(); definitions.workflows.len()];
        for (run, index) in history.runs.iter().zip(0..) {
            if let Some(number) = numbers[run.workflow as usize] {
                runs[number as usize].push((index, run.scheduled_at));
            }
        }
        let paired: Vec<_> = definitions.workflows.values().zip(runs).collect();
        let workflows: Vec<MatchedWorkflow> =
            paired.into_par_iter().map(MatchedWorkflow::new).collect();
        let find = |workflow: u32, task: &str| {
            let (workflow, name) = names.task(&history.workflows[workflow as usize], task);
            let number = *by_name.get(workflow)?;
            Some((number, *workflows[number as usize].positions.get(name)?))
        };
        let tasks = history.tasks.iter().map(|task| find(task.workflow, &task.name)).collect();
        let items = history.tasks.iter().zip(0..).filter_map(|(task, index)| {
            let (number, position) = find(task.workflow, split_item_name(&task.name)?.0)?;
            let list = &workflows[number as usize].definition.tasks[position as usize];
            list.fans_out().then_some((index, (number, position)))
        });
        let (items, subscribers) =
            (items.collect(), Subscribers::of(definitions.workflows.values()));
        let mut matched = Self { definitions, subscribers, tasks, items, workflows, numbers };
        matched.inherit_periods();
        matched
    }

    /// A history does not say what started a run. If only other runs can have, it takes the period
    /// of the last of those before it.
    fn inherit_periods(&mut self) {
        let mut causes = vec![BTreeSet::new(); self.workflows.len()];
        for (number, matched) in
            self.workflows.iter().enumerate().filter(|_| !self.subscribers.is_empty())
        {
            let tasks = matched.definition.tasks.iter();
            let by_table = tasks.flat_map(|task| self.subscribers.of_writes(&task.lineage.writes));
            let by_end = self.subscribers.of_end(&matched.definition.name);
            for started in by_table.map(|(workflow, _)| workflow).chain(by_end) {
                let has_other_starts = started.timetable.is_scheduled()
                    || started.on.as_ref().is_some_and(|on| on.has_webhook || !on.files.is_empty());
                if let Some(own) = self.number(&started.name).filter(|_| !has_other_starts) {
                    causes[own].insert(number);
                }
            }
        }
        let mut runs = Vec::new();
        for (number, matched) in
            self.workflows.iter().enumerate().filter(|(own, _)| !causes[*own].is_empty())
        {
            runs.extend(matched.runs.iter().enumerate().map(|(at, run)| (run.tick.at, number, at)));
        }
        // In the order of time, so that a chain passes its period on.
        runs.sort_unstable();
        for (at, number, position) in runs {
            let last_runs = causes[number].iter().filter_map(|&cause| {
                let runs = &self.workflows[cause].runs;
                runs[..runs.partition_point(|run| run.tick.at <= at)].last().copied()
            });
            if let Some(cause) = last_runs.max_by_key(|run| run.tick.at) {
                let run = &mut self.workflows[number].runs[position];
                run.tick = Tick { at, ..cause.tick };
                run.cause_tick = cause.cause_tick.or(Some(cause.tick.at));
            }
        }
    }

    /// The definition of a task of the history.
    pub fn task(&self, task: u32) -> Option<(&'a Workflow, &'a Task)> {
        Some(self.definition(self.tasks[task as usize]?))
    }

    /// For a task of the history that is an item, the definition of the task that has the list.
    pub fn task_with_item(&self, item: u32) -> Option<(&'a Workflow, &'a Task)> {
        Some(self.definition(*self.items.get(&item)?))
    }

    fn definition(&self, (workflow, position): (u32, u32)) -> (&'a Workflow, &'a Task) {
        let workflow: &'a Workflow = self.workflows[workflow as usize].definition;
        (workflow, &workflow.tasks[position as usize])
    }

    /// The items of a recorded run that were known at `at`, with their positions in the history.
    /// A list counts as known from the start of its first item.
    pub fn known_items<'h>(
        &self,
        history: &'h History,
        workflow: usize,
        run: u32,
        at: Moment,
    ) -> (Vec<Item<'h>>, Vec<u32>) {
        let indices =
            history.runs[run as usize].instances.clone().filter(|_| !self.items.is_empty());
        let items = Vec::from_iter(indices.filter_map(|index| {
            let task = history.instances[index as usize].task;
            let &(_, list) = self.items.get(&task).filter(|list| list.0 as usize == workflow)?;
            Some(((list as usize, split_item_name(&history.tasks[task as usize].name)?.1), index))
        }));
        let has_started = |index: u32| {
            !progress::started_attempts(&history.instances[index as usize], at).is_empty()
        };
        let known: BTreeSet<_> =
            items.iter().filter(|item| has_started(item.1)).map(|(item, _)| item.0).collect();
        items.into_iter().filter(|(item, _)| known.contains(&item.0)).unzip()
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.workflows.binary_search_by(|workflow| workflow.definition.name.as_str().cmp(name)).ok()
    }

    /// A recorded run's instances by their tasks' positions, as positions in the history.
    pub fn instances_by_position(
        &self,
        history: &History,
        workflow: usize,
        run: u32,
    ) -> Vec<Option<u32>> {
        let mut recorded = vec![None; self.workflows[workflow].definition.tasks.len()];
        for index in history.runs[run as usize].instances.clone() {
            let task = self.tasks[history.instances[index as usize].task as usize];
            if let Some((_, position)) = task.filter(|task| task.0 as usize == workflow) {
                recorded[position as usize] = Some(index);
            }
        }
        recorded
    }

    /// One task's instance in a recorded run. `names` are that task's numbers in the history.
    pub fn instance<'h>(history: &'h History, run: u32, names: &[u32]) -> Option<&'h PastInstance> {
        let instances = progress::instances(history, &history.runs[run as usize]);
        let find = |name: &u32| instances.binary_search_by_key(name, |instance| instance.task).ok();
        Some(&instances[names.iter().find_map(find)?])
    }

    /// Maps each project task (workflow index, position) to its task ids in the history.
    pub fn names(&self) -> HashMap<(u32, u32), Vec<u32>> {
        let mut names = HashMap::<_, Vec<u32>>::new();
        for (task, index) in self.tasks.iter().zip(0..) {
            if let Some(task) = task {
                names.entry(*task).or_default().push(index);
            }
        }
        names
    }

    pub fn unmatched_names(&self, history: &History) -> Vec<String> {
        let unmatched = history
            .tasks
            .iter()
            .zip(0..)
            .filter(|&(_, index)| self.task(index).or(self.task_with_item(index)).is_none());
        let names = unmatched.map(|(task, _)| {
            let workflow = &history.workflows[task.workflow as usize];
            match self.numbers[task.workflow as usize] {
                Some(_) => format!("{workflow}/{}", task.name),
                None => workflow.clone(),
            }
        });
        names.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

impl<'a> MatchedWorkflow<'a> {
    fn new((definition, runs): (&'a Arc<Workflow>, Vec<(u32, Moment)>)) -> Self {
        let timetable = &definition.timetable;
        let runs = runs.into_iter().map(|(index, at)| {
            let scheduled = timetable.is_scheduled();
            let tick =
                if scheduled { timetable.tick_at(at) } else { timetable.manual_tick(at, None) };
            RecordedRun { index, tick, cause_tick: None }
        });
        let positions = definition.tasks.iter().map(|task| task.name.as_str()).zip(0..).collect();
        Self { definition, runs: runs.collect(), positions }
    }

    /// Returns the recorded runs for a tick. Schedules that fire at most daily are matched by
    /// business date, since their time may have changed.
    pub fn runs_for(&self, tick: &Tick) -> &[RecordedRun] {
        if self.definition.timetable.at_most_daily() {
            return self.runs_dated(tick.ds, tick.ds);
        }
        let first = self.runs.partition_point(|run| run.tick.at < tick.at);
        &self.runs[first..self.runs.partition_point(|run| run.tick.at <= tick.at)]
    }

    pub fn runs_dated(&self, first: Date, last: Date) -> &[RecordedRun] {
        let from = self.runs.partition_point(|run| run.tick.ds < first);
        &self.runs[from..self.runs.partition_point(|run| run.tick.ds <= last).max(from)]
    }
}
