//! Applies an OpenLineage event: merges it into its job's run, and reports the runs that it touches.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::tz::TimeZone;
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_project::{OPENLINEAGE, ObservedWorkflow, Project};
use landfall_store::{Change, JobRunRecord, Run, RunKey, StoreError};

use super::{PushSummary, Report, is_unreported, tick_of_trigger};
use crate::error::Result;
use crate::leader::{SchedulerState, Staleness};
use crate::observed::openlineage::{
    Due, JobRun, KnownJob, WorkflowRun, infer_schedule, link, tick_near, workflow_name,
};
use crate::observed::{PushedRun, PushedWorkflow, RunKind, Structure};
use crate::{Actor, Refusal, Reply};

/// How many of a workflow's runs its schedule is inferred from.
const RUNS_FOR_SCHEDULE: u32 = 12;
/// A task that is missing from this many successful runs is no longer expected.
const RUNS_TO_FORGET_TASK: u32 = 3;
/// Without nominal times, a run that starts this soon after a failed one is its retry.
const MAX_RETRY_DELAY: Millis = Millis::minutes(30);

/// A job's run, with its stored record.
#[derive(Clone)]
pub(super) struct Entry {
    pub record: JobRunRecord,
    pub run: JobRun,
}

/// A workflow's run that an event has touched.
pub(super) struct Touched {
    pub workflow: String,
    pub id: String,
    pub run: WorkflowRun,
    /// Whether it is new, or the event has changed when it was due.
    pub is_retimed: bool,
}

impl SchedulerState {
    pub(in crate::operations) async fn observe_job(
        &mut self,
        actor: &Actor,
        event: JobRun,
        now: Moment,
    ) -> Result<Reply> {
        actor.must_act_for(None, &format!("source `{OPENLINEAGE}`"))?;
        let (project, before) = self.job_structure()?;
        self.check_open_instance_limit(1)?;
        let mut own = self.entry(JobRun { id: event.id.clone(), ..JobRun::default() }, now).await?;
        let earlier = own.run.clone();
        own.run.merge(event);
        let (mut parent, mut is_changed) = (None, own.run != earlier);
        if let Some(named) = own.run.parent.clone() {
            let stub = JobRun { id: named.id, job: named.job, ..JobRun::default() };
            let entry = parent.insert(self.entry(stub, now).await?);
            is_changed |= entry.run.expired_at().is_some();
            entry.run.revive();
        }

        let (mut structure, mut touched) = (before.clone(), Vec::new());
        let event = own.run.clone();
        if is_changed {
            if parent.is_none() || !self.store().job_run_children(&event.id).await?.is_empty() {
                touched.push(self.learn_run(&mut own, &event, &mut structure, &project).await?);
            } else if own.record.workflow.is_some() {
                self.withdraw(&mut own, &mut structure).await?;
            }
            if let Some(parent) = &mut parent {
                touched.push(self.learn_run(parent, &event, &mut structure, &project).await?);
            }
        }
        let entries = [own].into_iter().chain(parent);
        self.batch.changes.extend(entries.map(|entry| Change::PutJobRun(entry.into_record())));

        let mut summary = PushSummary::default();
        if structure != before || touched.iter().any(|run| run.is_retimed) {
            link(&mut structure.workflows, &structure.jobs, &project, now);
        }
        let mut rescheduled = Vec::new();
        for (name, workflow) in &structure.workflows {
            let old = before.workflows.get(name);
            summary.pushed.workflows += usize::from(old != Some(workflow));
            let timetable = |workflow: &PushedWorkflow| workflow.timetable(&project, OPENLINEAGE);
            if touched.iter().any(|run| run.workflow == *name)
                && old.map(timetable) != Some(timetable(workflow))
            {
                rescheduled.push(name.clone());
            }
        }
        if structure != before {
            self.update_structure(OPENLINEAGE, structure, now);
        }
        for run in touched {
            self.report_run(run, &mut summary, now).await?;
        }
        rescheduled.iter().for_each(|name| self.stop_expecting_past_ticks(name, now));
        self.finish_push(OPENLINEAGE, summary, now).await.map(Reply::Pushed)
    }

    pub(super) fn job_structure(&self) -> Result<(Arc<Project>, Structure), Refusal> {
        let unpublished = || Refusal::Conflict("no project has been published yet".to_owned());
        let current = self.current.as_ref().ok_or_else(unpublished)?;
        let structure = current.observed_sources.sources.get(OPENLINEAGE).cloned();
        Ok((Arc::clone(&current.project), structure.unwrap_or_default()))
    }

    /// Returns the stored run with `new`'s id, or else `new`.
    async fn entry(&self, new: JobRun, now: Moment) -> Result<Entry> {
        if let Some(record) = self.store().job_run(&new.id).await? {
            return Entry::read(JobRunRecord { heard_at: now, ..record });
        }
        let (parent, workflow, run, due_at, body) = Default::default();
        let id = new.id.clone();
        let record = JobRunRecord { id, parent, workflow, run, due_at, heard_at: now, body };
        Ok(Entry { record, run: new })
    }

    /// Gathers a workflow's run. `event` is newer than its record in the store.
    pub(super) async fn gather(
        &self,
        heads: Vec<JobRun>,
        event: Option<&JobRun>,
    ) -> Result<WorkflowRun> {
        let mut children = Vec::new();
        for head in &heads {
            let stored = Entry::read_all(self.store().job_run_children(&head.id).await?)?;
            let stored = stored.into_iter().map(|entry| entry.run);
            children.extend(stored.filter(|run| event.is_none_or(|event| event.id != run.id)));
            let is_child = |run: &&JobRun| run.parent.as_ref().is_some_and(|own| own.id == head.id);
            children.extend(event.filter(is_child).cloned());
        }
        Ok(WorkflowRun::new(heads, children))
    }

    /// Finds the workflow's run that `head` belongs to, and updates the workflow from it.
    async fn learn_run(
        &mut self,
        head: &mut Entry,
        event: &JobRun,
        structure: &mut Structure,
        project: &Project,
    ) -> Result<Touched> {
        let name = || workflow_name(&structure.jobs, &head.run.job);
        let name = head.record.workflow.clone().unwrap_or_else(name);
        let new = PushedWorkflow { name: name.clone(), ..PushedWorkflow::default() };
        let workflow = structure.workflows.entry(name.clone()).or_insert(new);
        let new = KnownJob { namespace: head.run.job.namespace.clone(), ..KnownJob::default() };
        let job = structure.jobs.entry(name.clone()).or_insert(new);

        let mut run = self.gather(vec![head.run.clone()], Some(event)).await?;
        let (due, is_new) = (run.due(), head.record.run.is_none());
        let is_retimed = head.record.due_at.replace(due.at) != Some(due.at);
        let mut id = head.record.run.clone().unwrap_or_else(|| head.run.id.clone());
        let mut retries = self.other_heads(&id, head).await?;
        if is_retimed
            && retries.is_empty()
            && !run.is_manual()
            && let Some(earlier) = self.retried_run(workflow, project, head, due).await?
        {
            self.remove_reported_run(&name, &id).await?;
            retries = self.other_heads(&earlier, head).await?;
            id = earlier;
        }
        (head.record.workflow, head.record.run) = (Some(name.clone()), Some(id.clone()));
        if !retries.is_empty() {
            retries.push(head.run.clone());
            run = self.gather(retries, Some(event)).await?;
        }

        let recent =
            self.store().latest_job_runs(&name, Moment(i64::MAX), RUNS_FOR_SCHEDULE).await?;
        let mut recent = Entry::read_all(recent)?;
        recent.retain(|entry| entry.record.id != head.record.id);
        recent.push(head.clone());
        let is_latest = recent.iter().all(|entry| {
            entry.record.due_at <= Some(due.at) || entry.record.run == head.record.run
        });
        let declared = declared(project, &name);
        if is_new && is_latest && job.has_children {
            let tasks = self.store().recent_tasks(&name, RUNS_TO_FORGET_TASK).await?;
            let mut tasks: HashSet<&str> =
                tasks.iter().map(|(task,)| crate::observed::base_name(task)).collect();
            if job.tasks.keys().any(|task| tasks.contains(&**task)) {
                tasks.extend(declared.iter().flat_map(|own| own.tasks.keys()).map(String::as_str));
                job.keep_tasks(workflow, |task| tasks.contains(&**task));
            }
        }
        job.learn(workflow, &run, &event.id, is_latest);
        let mut runs = run.heads.iter().chain(&run.children);
        let stated = runs.find_map(|run| run.facets.schedule.clone());
        if declared.is_some_and(|declared| declared.schedule.is_some()) {
            job.is_schedule_guessed = false;
        } else if let Some(stated) = stated {
            if is_latest {
                (workflow.schedule, workflow.timezone) = (Some(stated.0), Some(stated.1));
                job.is_schedule_guessed = false;
            }
        } else if is_retimed {
            reschedule(workflow, job, &recent, due, project);
        }
        Ok(Touched { workflow: name, id, run, is_retimed })
    }

    async fn other_heads(&self, run: &str, head: &Entry) -> Result<Vec<JobRun>> {
        let all = Entry::read_all(self.store().job_runs_of(run).await?)?;
        Ok(all.into_iter().map(|entry| entry.run).filter(|run| run.id != head.run.id).collect())
    }

    /// Returns the run that `head` repeats: one with its nominal time, or one that has just failed.
    async fn retried_run(
        &self,
        workflow: &PushedWorkflow,
        project: &Project,
        head: &Entry,
        due: Due,
    ) -> Result<Option<String>> {
        let earlier =
            Entry::read_all(self.store().latest_job_runs(&workflow.name, due.at, 2).await?)?;
        let earlier = earlier.into_iter().find(|entry| entry.run.id != head.run.id);
        let Some(Entry { record, run }) = earlier else { return Ok(None) };
        let is_retry = match run.end() {
            _ if due.is_nominal => record.due_at == Some(due.at) && !run.facets.is_manual,
            Some((end, AttemptStatus::Failed)) => {
                let timetable = workflow.timetable(project, OPENLINEAGE);
                let tick = |at| tick_near(&timetable, Due { at, is_nominal: false });
                (Millis::ZERO..=MAX_RETRY_DELAY).contains(&(due.at - end))
                    && (tick(due.at).is_none() || tick(due.at) == record.due_at.and_then(tick))
            }
            _ => false,
        };
        Ok(record.run.filter(|_| is_retry))
    }

    /// Undoes taking a job's run for a workflow's, now that it turns out to have a parent.
    async fn withdraw(&mut self, own: &mut Entry, structure: &mut Structure) -> Result<()> {
        own.record.due_at = None;
        let Some((name, id)) = own.record.workflow.take().zip(own.record.run.take()) else {
            return Ok(());
        };
        if self.other_heads(&id, own).await?.is_empty() {
            self.remove_reported_run(&name, &id).await?;
        }
        let others = self.store().latest_job_runs(&name, Moment(i64::MAX), 2).await?;
        if others.iter().all(|other| other.id == own.record.id) {
            structure.workflows.remove(&name);
            structure.jobs.remove(&name);
        }
        Ok(())
    }

    pub(super) async fn report_run(
        &mut self,
        Touched { workflow, id, run, is_retimed }: Touched,
        summary: &mut PushSummary,
        now: Moment,
    ) -> Result<()> {
        let stored = self.store().observed_run(OPENLINEAGE, &workflow, &id).await?;
        let is_own = self.source_of(&workflow) == Some(OPENLINEAGE);
        if stored.is_none() && !is_own {
            summary.pushed.ignored.push(workflow);
            return Ok(());
        }
        let (kind, at) = match &stored {
            Some(stored) if !is_retimed || !is_own => (RunKind::Hand, stored.tick),
            _ => self.place(&workflow, &run, stored.as_ref()).await?,
        };
        let structure =
            self.current.as_ref().and_then(|own| own.observed_sources.sources.get(OPENLINEAGE));
        let job = structure.and_then(|structure| structure.jobs.get(&workflow));
        let (instances, end) = run.instances(job.is_some_and(|job| job.has_children));
        let (scheduled_at, ended_at) = (at.timestamp(), end.map(Moment::timestamp));
        let pushed = PushedRun { workflow, id, scheduled_at, kind, ds: None, ended_at, instances };
        let key = match stored {
            Some(stored) if stored.tick == at => Some(self.load_run(stored, false).await?.run.id),
            Some(stored) => {
                // The models have learned its attempts under the old tick.
                let mut attempts = pushed.instances.iter().flat_map(|instance| &instance.attempts);
                summary.is_backdated |= attempts.any(|attempt| attempt.ended_at.is_some());
                self.remove_run(stored.id);
                self.create_run(OPENLINEAGE, &pushed, Some(stored.id), now).await?
            }
            None => self.create_run(OPENLINEAGE, &pushed, None, now).await?,
        };
        let Some(key) = key else { return Ok(()) };
        self.merge_run(key, &pushed, Report::Whole, &HashSet::new(), summary, now).await
    }

    /// Returns the tick that a run fills, or else its own time as a run started by hand.
    async fn place(
        &self,
        name: &str,
        run: &WorkflowRun,
        stored: Option<&Run>,
    ) -> Result<(RunKind, Moment)> {
        let (version, due) = (self.latest(name)?.version, run.due());
        let (timetable, by_hand) = (&version.workflow.timetable, (RunKind::Hand, due.at));
        let Some(current) = self.current.as_ref().filter(|_| !run.is_manual()) else {
            return Ok(by_hand);
        };
        let tick = match declared(&current.project, name).is_some_and(|own| own.schedule.is_some())
        {
            true if !due.is_nominal => tick_of_trigger(timetable, due.at).map(|tick| tick.at),
            _ => tick_near(timetable, due),
        };
        let Some(tick) = tick else { return Ok(by_hand) };
        let jobs = &current.observed_sources.sources[OPENLINEAGE].jobs;
        let fills = match self.store().run_of_tick(name, tick).await? {
            Some(other) => {
                is_unreported(&other, OPENLINEAGE) || stored.is_some_and(|own| own.id == other.id)
            }
            // A guessed schedule is no reason to move a run from its own time.
            None => due.is_nominal || jobs.get(name).is_some_and(|job| !job.is_schedule_guessed),
        };
        Ok(if fills { (RunKind::Schedule, tick) } else { by_hand })
    }

    /// Removes the runs that an earlier schedule expected, since no event will fill them.
    pub(super) fn stop_expecting_past_ticks(&mut self, name: &str, now: Moment) {
        if self.source_of(name) == Some(OPENLINEAGE) {
            self.unreported_runs(name).into_iter().for_each(|key| self.remove_run(key));
            self.advance_cursor(name, now);
        }
    }

    pub(super) fn unreported_runs(&self, name: &str) -> Vec<RunKey> {
        let runs = self.runs.values().map(|live| &live.run);
        let runs = runs.filter(|run| run.workflow == name && is_unreported(run, OPENLINEAGE));
        runs.filter(|run| run.is_open()).map(|run| run.id).collect()
    }

    async fn remove_reported_run(&mut self, workflow: &str, id: &str) -> Result<()> {
        if let Some(run) = self.store().observed_run(OPENLINEAGE, workflow, id).await? {
            self.remove_run(run.id);
        }
        Ok(())
    }

    fn remove_run(&mut self, key: RunKey) {
        self.runs.remove(&key);
        self.batch.changes.push(Change::RemoveRun(key));
        self.invalidate(Staleness::NeedsReload);
    }
}

impl Entry {
    fn read(record: JobRunRecord) -> Result<Self> {
        let run = serde_json::from_str(&record.body);
        Ok(Self { run: run.map_err(|error| StoreError::Unreadable(error.to_string()))?, record })
    }

    pub fn read_all(records: Vec<JobRunRecord>) -> Result<Vec<Self>> {
        records.into_iter().map(Self::read).collect()
    }

    pub fn into_record(self) -> JobRunRecord {
        let body = serde_json::to_string(&self.run).expect("a job's run has only text keys");
        JobRunRecord { parent: self.run.parent.map(|parent| parent.id), body, ..self.record }
    }
}

pub(super) fn declared<'a>(project: &'a Project, workflow: &str) -> Option<&'a ObservedWorkflow> {
    project.settings.sources.get(OPENLINEAGE)?.workflows.get(workflow)
}

/// Infers the schedule again. `latest` is the time of the last of `recent`.
fn reschedule(
    workflow: &mut PushedWorkflow,
    job: &mut KnownJob,
    recent: &[Entry],
    latest: Due,
    project: &Project,
) {
    let firsts = recent.iter().filter(|entry| {
        entry.record.run.as_ref() == Some(&entry.record.id) && !entry.run.facets.is_manual
    });
    let due = |entry: &Entry| {
        let is_nominal = entry.run.nominal().is_some()
            || (entry.run.transitions.is_empty() && latest.is_nominal);
        Some(Due { at: entry.record.due_at?, is_nominal })
    };
    let mut runs: Vec<Due> = firsts.filter_map(due).collect();
    if runs.is_empty() {
        return;
    }
    runs.sort_by_key(|run| run.at);
    let nominal = recent.last().and_then(|entry| entry.run.facets.nominal);
    let interval = nominal.and_then(|(start, end)| Some(end? - start));
    let zone = workflow.timetable(project, OPENLINEAGE).zone().clone();
    let zones = match declared(project, &workflow.name).and_then(|own| own.timezone.clone()) {
        Some(zone) => vec![zone],
        None => vec![project.definitions.timezone.clone(), TimeZone::UTC],
    };
    let current = workflow.schedule.clone().map(|expression| (expression, zone));
    let inferred = infer_schedule(&runs, interval, current, &zones);
    job.is_schedule_guessed = inferred.as_ref().is_some_and(|schedule| schedule.is_guess);
    workflow.timezone = inferred.as_ref().and_then(|own| own.zone.iana_name().map(str::to_owned));
    workflow.schedule = inferred.map(|schedule| schedule.expression);
}
