//! Builds a recording: instances from the history, and edges from the history and the project.

use std::collections::{BTreeMap, HashMap};

use jiff::tz::TimeZone;
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::{Binding, upstream_ticks};
use landfall_scheduler::workflow::{Definitions, Need, Task, When, Window, Workflow};

use super::outcomes::StoredRecords;
use super::recording::{Attempt, Ending, Instance, RecordedTask, Recording};
use crate::history::{History, PastInstance};
use crate::limit::Limit;
use crate::replay::{HistoryReplay, ProjectMatch};

/// A run of one of the project's workflows, with its instances by their tasks' positions.
type Run = (Tick, Vec<Option<usize>>);

impl<'a> Recording<'a> {
    /// Knows the starts and ends up to `as_of`. Attempts with only a duration are left out.
    pub fn new(
        history: &'a History,
        definitions: Option<&'a Definitions>,
        stored: &StoredRecords,
        as_of: Moment,
    ) -> Self {
        let zone = definitions.map_or(TimeZone::UTC, |project| project.timezone.clone());
        let (tasks, instances, limits, resources, nights, outcomes) = Default::default();
        let mut recording = Self {
            history,
            definitions,
            as_of,
            zone,
            tasks,
            instances,
            limits,
            resources,
            nights,
            outcomes,
        };
        let project = definitions.map(|definitions| ProjectMatch::new(history, definitions));
        let mut names = TaskNames::new();
        let imported_until = recording.add_rows(project.as_ref(), stored, &mut names);
        if let Some(project) = &project {
            recording.add_project(project, &mut names);
        }
        let stored_instances = recording.add_stored(stored, &mut names);
        recording.settle_edges();
        for (position, instance) in recording.instances.iter().enumerate() {
            recording.tasks[instance.task].instances.push(position);
        }
        for task in &mut recording.tasks {
            task.instances.sort_by_key(|&instance| recording.instances[instance].tick);
        }
        recording.split_into_nights();
        recording.find_arrivals();
        recording.find_outcomes(stored, &stored_instances, imported_until);
        recording
    }

    /// Learns which tasks slow each other down. `replay` must be of the same history and project.
    pub fn with_contention(mut self, replay: HistoryReplay<'_>) -> Self {
        let (models, keys) = replay.into_contention(self.as_of);
        self.resources.clone_from(&models.contention().resources);
        for (instance, past) in self.instances.iter_mut().zip(&self.history.instances) {
            let key = keys[past.task as usize];
            self.tasks[instance.task].waits_for_arrival |= models.is_sensor(key);
            let Some(member) = models.contention().member(key) else { continue };
            self.tasks[instance.task].member = Some(member);
            for attempt in &mut instance.attempts {
                attempt.work =
                    Millis::from_seconds(models.work(key, attempt.start, attempt.end).into());
            }
        }
        self
    }

    /// Adds the history's instances, at the same positions, and returns the last start or end of
    /// the runs that are not the store's own.
    fn add_rows(
        &mut self,
        project: Option<&ProjectMatch<'a>>,
        stored: &StoredRecords,
        names: &mut TaskNames,
    ) -> Moment {
        let history = self.history;
        let is_own: Vec<bool> = history.runs.iter().map(|run| stored.is_own(run)).collect();
        let imported = history.instances.iter().filter(|past| !is_own[past.run as usize]);
        let times = imported.flat_map(|past| &past.attempts);
        let times = times.map(|attempt| attempt.end.map_or(attempt.started_at, |end| end.at));
        let imported_until = times.max().map_or(self.as_of, |last| last.min(self.as_of));
        let tasks = history.tasks.iter().zip(0..).map(|(task, index)| {
            if let Some((workflow, list)) =
                project.and_then(|project| project.task_with_item(index))
            {
                return self.defined_task(workflow, (&task.name, list), names);
            }
            match project.and_then(|project| project.task(index)) {
                Some((workflow, task)) => self.defined_task(workflow, (&task.name, task), names),
                None => self.task(&history.workflows[task.workflow as usize], &task.name, names),
            }
        });
        let tasks: Vec<usize> = tasks.collect();
        for past in &history.instances {
            let task = tasks[past.task as usize];
            if let Some(pool) = past.pool.filter(|_| self.tasks[task].definition.is_none()) {
                let pool = self.limit(Limit::Pool(history.pools[pool as usize].clone()));
                self.tasks[task].pools = vec![(pool, 1)];
            }
            let until = if is_own[past.run as usize] { self.as_of } else { imported_until };
            let is_timed = past.attempts.iter().all(|attempt| attempt.timed);
            let tick = history.runs[past.run as usize].scheduled_at;
            let instance = self.add_instance(task, Some(past.run), tick);
            let instance = &mut self.instances[instance];
            if is_timed {
                (instance.attempts, instance.has_row) = (attempts(past, until), true);
                instance.upstream = past.upstream.iter().map(|&parent| parent as usize).collect();
                instance.deadline = past.deadline;
            }
        }
        imported_until
    }

    /// Adds the project's edges, and the instances that have no row, as blocked ones often do not.
    fn add_project(&mut self, project: &ProjectMatch<'a>, names: &mut TaskNames) {
        let runs: Vec<Vec<Run>> = (0..project.workflows.len())
            .map(|number| self.add_runs(project, number, names))
            .collect();
        for (number, (matched, own_runs)) in project.workflows.iter().zip(&runs).enumerate() {
            let workflow = matched.definition;
            for (index, (tick, members)) in own_runs.iter().enumerate() {
                let mut bound = HashMap::new();
                let earlier = |count: usize| Some(&own_runs[index.checked_sub(count)?].1);
                let admitted_by =
                    workflow.max_active_runs.and_then(|count| earlier(count as usize));
                let admitted_by = admitted_by.and_then(|run| self.last_done(run));
                for (position, task) in workflow.tasks.iter().enumerate() {
                    let Some(instance) = members[position] else { continue };
                    let serial = earlier(1).filter(|_| task.is_serial);
                    let serial = serial.and_then(|run| self.last_done(&run[position..=position]));
                    let mut upstream = Vec::from_iter(admitted_by.into_iter().chain(serial));
                    for need in &task.needs {
                        match need {
                            Need::SameRun { task } => upstream.extend(members[*task]),
                            Need::OtherRuns { workflow: name, task, window } => {
                                let Some(number) = project.number(name) else { continue };
                                let other = &project.workflows[number];
                                let Some(&position) = other.positions.get(&**task) else {
                                    continue;
                                };
                                let needed = bound.entry((number, *window)).or_insert_with(|| {
                                    bind(workflow, tick, other.definition, &runs[number], *window)
                                });
                                upstream.extend(
                                    needed.iter().filter_map(|run| run.1[position as usize]),
                                );
                            }
                        }
                    }
                    self.instances[instance].upstream.extend(upstream);
                }
                let run = members.iter().flatten().find_map(|&member| self.instances[member].run);
                if let Some(run) = run {
                    let (items, rows) = project.known_items(self.history, number, run, self.as_of);
                    let mut lists = BTreeMap::<usize, Vec<usize>>::new();
                    for ((list, _), row) in items.into_iter().zip(rows) {
                        lists.entry(list).or_default().push(row as usize);
                    }
                    for (list, items) in lists {
                        let limit =
                            workflow.tasks[list].fan_out.and_then(|own| own.max_active_items);
                        members[list].inspect(|&list| self.join_items(list, items, limit));
                    }
                }
            }
        }
    }

    fn add_runs(
        &mut self,
        project: &ProjectMatch<'a>,
        number: usize,
        names: &mut TaskNames,
    ) -> Vec<Run> {
        let (history, matched) = (self.history, &project.workflows[number]);
        let workflow: &'a Workflow = matched.definition;
        let mut runs = Vec::from_iter(matched.runs.iter().map(|run| (run.tick, Some(run.index))));
        let mut needs = workflow.tasks.iter().flat_map(|task| &task.needs);
        let can_be_blocked = needs.any(|need| matches!(need, Need::OtherRuns { .. }));
        if let (true, Some(first), Some(last)) =
            (can_be_blocked, matched.runs.first(), history.runs.last())
        {
            let until = (last.scheduled_at + Millis::days(1)).min(self.as_of);
            let ticks = workflow.timetable.ticks(first.tick.at, until);
            let ticks = ticks.filter(|tick| matched.runs_for(tick).is_empty());
            // A history that lacks most ticks was made under another schedule.
            runs.extend(ticks.take(matched.runs.len()).map(|tick| (tick, None)));
            runs.sort_by_key(|(tick, _)| tick.at);
        }
        let tasks = workflow
            .tasks
            .iter()
            .map(|task| self.defined_task(workflow, (&task.name, task), names));
        let tasks: Vec<usize> = tasks.collect();
        let runs = runs.into_iter().map(|(tick, run)| {
            let rows = run.map(|run| project.instances_by_position(history, number, run));
            let members = workflow.tasks.iter().enumerate().map(|(position, task)| {
                let row = rows.as_ref().and_then(|rows| Some(rows[position]? as usize));
                let is_expected = task.when != When::AnyFailed;
                row.or_else(|| {
                    is_expected.then(|| self.add_instance(tasks[position], run, tick.at))
                })
            });
            (tick, members.collect())
        });
        runs.collect()
    }

    /// Returns the instance of each stored outcome, adding those that the history lacks.
    fn add_stored(&mut self, stored: &StoredRecords, names: &mut TaskNames) -> Vec<usize> {
        let tasks = stored.outcomes.iter().map(|sla| self.task(&sla.workflow, &sla.task, names));
        let tasks: Vec<usize> = tasks.collect();
        let mut by_tick = HashMap::<_, Vec<usize>>::new();
        for (sla, &task) in stored.outcomes.iter().zip(&tasks) {
            by_tick.entry((task, sla.scheduled_at)).or_default();
        }
        for (position, instance) in self.instances.iter().enumerate() {
            by_tick.entry((instance.task, instance.tick)).and_modify(|all| all.push(position));
        }
        let instances = stored.outcomes.iter().zip(tasks).map(|(sla, task)| {
            let mut candidates = by_tick[&(task, sla.scheduled_at)].iter().copied();
            let found = candidates.find(|&instance| {
                self.instances[instance].run.is_none() || self.label(instance) == sla.run
            });
            let instance = found.unwrap_or_else(|| self.add_instance(task, None, sla.scheduled_at));
            if let Some(at) = sla.landed_at {
                self.waive(instance, at);
            }
            instance
        });
        instances.collect()
    }

    /// Drops the edges that the times contradict, since definitions change, and finds what held
    /// each instance that never started.
    fn settle_edges(&mut self) {
        let mut starts: Vec<(Moment, usize)> = (self.instances.iter().enumerate())
            .filter_map(|(position, instance)| Some((instance.attempts.first()?.start, position)))
            .collect();
        starts.sort_unstable();
        for (start, child) in starts {
            let mut upstream = std::mem::take(&mut self.instances[child].upstream);
            upstream.sort_unstable();
            upstream.dedup();
            upstream.retain(|&parent| {
                let last = self.instances[parent].attempts.last();
                last.is_some_and(|last| last.end <= start && last.ending != Ending::Running)
            });
            // A failed task whose downstream started was marked as done, or was not needed.
            upstream.iter().for_each(|&parent| self.waive(parent, start));
            self.instances[child].upstream = upstream;
        }
        let mut waiting = HashMap::<usize, Vec<usize>>::new();
        let mut holders = Vec::new();
        for (position, instance) in self.instances.iter().enumerate() {
            match instance.attempts.last() {
                None => (instance.upstream.iter())
                    .for_each(|&parent| waiting.entry(parent).or_default().push(position)),
                Some(last) if instance.done_at().is_none() => {
                    holders.push((last.ending == Ending::Running, last.end, position));
                }
                Some(_) => {}
            }
        }
        holders.sort_unstable();
        for (_, _, holder) in holders {
            let mut unvisited = vec![holder];
            while let Some(parent) = unvisited.pop() {
                for child in waiting.remove(&parent).unwrap_or_default() {
                    if self.instances[child].blocked_by.is_none() {
                        self.instances[child].blocked_by = Some(parent);
                        unvisited.push(child);
                    }
                }
            }
        }
    }

    /// Records that an instance counted as done from `at`, unless it already did.
    fn waive(&mut self, instance: usize, at: Moment) {
        let instance = &mut self.instances[instance];
        if instance.done_at().is_none() {
            instance.attempts.retain(|attempt| attempt.end <= at);
            instance.attempts.push(Attempt::new(at, at, Ending::Waived));
        }
    }

    fn last_done(&self, instances: &[Option<usize>]) -> Option<usize> {
        let instances = instances.iter().flatten();
        let ends = instances.filter_map(|&own| Some((self.instances[own].done_at()?, own)));
        Some(ends.max()?.1)
    }

    fn add_instance(&mut self, task: usize, run: Option<u32>, tick: Moment) -> usize {
        let (attempts, upstream, deadline, has_row, blocked_by, night) = Default::default();
        let instance =
            Instance { task, run, tick, attempts, upstream, deadline, has_row, blocked_by, night };
        self.instances.push(instance);
        self.instances.len() - 1
    }

    fn task(&mut self, workflow: &str, name: &str, names: &mut TaskNames) -> usize {
        *names.entry((workflow.to_owned(), name.to_owned())).or_insert_with_key(|key| {
            self.tasks.push(RecordedTask {
                workflow: key.0.clone(),
                name: key.1.clone(),
                definition: None,
                pools: Vec::new(),
                queue: None,
                member: None,
                instances: Vec::new(),
                waits_for_arrival: false,
            });
            self.tasks.len() - 1
        })
    }

    /// `name` is the task's own, or that of one of its items.
    fn defined_task(
        &mut self,
        workflow: &Workflow,
        (name, task): (&str, &'a Task),
        names: &mut TaskNames,
    ) -> usize {
        let position = self.task(&workflow.name, name, names);
        let takes_slots = !task.fans_out() || name != task.name;
        let pools = task.pools.iter().filter(|_| takes_slots);
        let pools = pools.map(|(name, slots)| (self.limit(Limit::Pool(name.clone())), *slots));
        let pools = pools.collect();
        let queue = (takes_slots && workflow.observed.is_none())
            .then(|| self.limit(Limit::Queue(task.queue.clone())));
        let recorded = &mut self.tasks[position];
        (recorded.definition, recorded.pools, recorded.queue) = (Some(task), pools, queue);
        position
    }

    fn limit(&mut self, limit: Limit) -> usize {
        self.limits.iter().position(|known| *known == limit).unwrap_or_else(|| {
            self.limits.push(limit);
            self.limits.len() - 1
        })
    }
}

/// Tasks' positions, by workflow and name.
type TaskNames = HashMap<(String, String), usize>;

fn attempts(past: &PastInstance, until: Moment) -> Vec<Attempt> {
    let mut attempts = Vec::with_capacity(past.attempts.len());
    for attempt in past.attempts.iter().take_while(|attempt| attempt.started_at <= until) {
        let (start, end) = (attempt.started_at, attempt.end.filter(|end| end.at <= until));
        let ending = match end.map(|end| (end.status, end.at)) {
            None => Ending::Running,
            Some((AttemptStatus::Success, _)) => Ending::Succeeded,
            Some((AttemptStatus::Skipped, _)) => Ending::Waived,
            // This is how a history lists an instance that was blocked.
            Some((AttemptStatus::Cancelled, at)) if at == start => continue,
            Some(_) => Ending::Failed,
        };
        attempts.push(Attempt::new(start, end.map_or(until, |end| end.at), ending));
        if ending != Ending::Failed {
            break;
        }
    }
    attempts
}

/// The runs of `upstream` that the run of `dependent` at `tick` waits for.
fn bind<'r>(
    dependent: &Workflow,
    tick: &Tick,
    upstream: &Workflow,
    runs: &'r [Run],
    window: Window,
) -> &'r [Run] {
    let dated = |first, last| {
        let from = runs.partition_point(|run| run.0.ds < first);
        &runs[from..runs.partition_point(|run| run.0.ds <= last).max(from)]
    };
    let (own, other) = (&dependent.timetable, &upstream.timetable);
    match upstream_ticks(own, tick, !own.is_scheduled(), other, window) {
        Binding::Manual { first, last } => dated(first, last),
        Binding::Ticks(ticks) => match ticks.first().zip(ticks.last()) {
            // The time of a daily schedule may have changed since.
            Some((first, last)) if other.at_most_daily() => dated(first.ds, last.ds),
            Some((first, last)) => {
                let from = runs.partition_point(|run| run.0.at < first.at);
                &runs[from..runs.partition_point(|run| run.0.at <= last.at)]
            }
            None => &[],
        },
        Binding::Never { .. } => &[],
    }
}
