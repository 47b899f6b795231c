//! The job runs that make up one run of a workflow, and that run's instances.

use std::collections::BTreeMap;

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Moment;

use super::job_run::{JobRun, Span, valid_name};
use super::schedule::Due;
use crate::observed::push::{MAX_TASKS, PushedAttempt, PushedInstance};

pub(crate) struct WorkflowRun {
    /// The runs of the workflow's own job, oldest first: one, and any retries.
    pub heads: Vec<JobRun>,
    pub children: Vec<JobRun>,
}

impl WorkflowRun {
    pub fn new(mut heads: Vec<JobRun>, mut children: Vec<JobRun>) -> Self {
        heads.sort_by_key(|head| (head.first_time().is_none(), head.first_time()));
        children.sort_by_key(JobRun::first_time);
        children.truncate(MAX_TASKS - 1);
        Self { heads, children }
    }

    /// Its nominal time, or else the time of its earliest event.
    pub fn due(&self) -> Due {
        let all = || self.heads.iter().chain(&self.children);
        let first = all().filter_map(JobRun::first_time).min().unwrap_or_default();
        all().find_map(JobRun::nominal).unwrap_or(Due { at: first, is_nominal: false })
    }

    pub fn is_manual(&self) -> bool {
        self.heads.iter().chain(&self.children).any(|run| run.facets.is_manual)
    }

    /// The runs of each task, by the task's name. A job that has never had children is its own task.
    pub fn tasks(&self, has_children: bool) -> BTreeMap<String, Vec<&JobRun>> {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for run in if has_children { &self.children } else { &self.heads } {
            tasks.entry(valid_name(&run.job.name)).or_default().push(run);
        }
        tasks
    }

    /// Returns the instances that events have named, and when the run ended.
    pub fn instances(&self, has_children: bool) -> (Vec<PushedInstance>, Option<Moment>) {
        let mut tasks = BTreeMap::<String, Vec<&JobRun>>::new();
        for (name, runs) in self.tasks(has_children) {
            for run in runs {
                let copy = run.facets.copy.filter(|_| has_children);
                let name = copy.map_or(name.clone(), |index| format!("{name}[{index}]"));
                tasks.entry(name).or_default().push(run);
            }
        }
        let end = self.heads.last().and_then(JobRun::end);
        let has_failed = end.is_some_and(|(_, status)| status != AttemptStatus::Success);
        let is_running = |run: &JobRun| run.spans().last().is_some_and(|last| last.end.is_none());
        let last_runs = || tasks.values().filter_map(|runs| runs.last().copied());
        // A child's end may arrive after its parent's.
        let end = end.filter(|_| has_failed || !last_runs().any(is_running)).map(|(at, _)| at);
        let end = end.or_else(|| self.heads.iter().find_map(JobRun::expired_at)).map(|end| {
            let spans = tasks.values().flatten().flat_map(|run| run.spans());
            spans.flat_map(|span| span.end.map(|(at, _)| at).or(span.start)).fold(end, Moment::max)
        });
        // Only a failed instance fails a run, so a job that fails by itself is listed as one.
        let is_failure =
            |run: &JobRun| run.end().is_some_and(|end| end.1 != AttemptStatus::Success);
        if has_failed && !last_runs().any(is_failure) {
            let own = tasks.entry(valid_name(&self.heads[0].job.name));
            own.or_insert_with(|| self.heads.iter().collect());
        }
        (tasks.into_iter().map(|(task, runs)| instance(task, &runs, end)).collect(), end)
    }
}

fn instance(task: String, runs: &[&JobRun], run_end: Option<Moment>) -> PushedInstance {
    let spans = runs.iter().flat_map(|&run| run.spans().into_iter().map(move |span| (span, run)));
    let mut spans: Vec<(Span, &JobRun)> = spans.collect();
    let first_time = |span: &Span| span.start.or(span.end.map(|(at, _)| at));
    spans.sort_by_key(|(span, run)| (first_time(span), &run.id));
    let mut attempts = Vec::new();
    for (position, (span, run)) in spans.iter().enumerate() {
        // Without its start, an attempt would teach the models a wrong duration.
        let Some(start) = span.start else { continue };
        let next = spans.get(position + 1).and_then(|(next, _)| first_time(next));
        let end = span.end.or(next.or(run_end).map(|at| (at, AttemptStatus::Cancelled)));
        attempts.push(PushedAttempt {
            number: attempts.len() as u32 + 1,
            status: end.map_or(AttemptStatus::Running, |(_, status)| status),
            runnable_at: None,
            queued_at: None,
            started_at: start.timestamp(),
            ended_at: end.map(|(at, _)| at.timestamp()),
            message: run.facets.error.clone(),
            rows: run.facets.rows.filter(|_| end.is_some()),
        });
    }
    // Otherwise the state follows from the attempts, and from the retries that are left.
    let last = spans.last().filter(|(span, _)| span.start.is_none() || run_end.is_some());
    let end = last.and_then(|(span, _)| span.end);
    let state = end.map(|(_, status)| match status {
        AttemptStatus::Success => InstanceState::Success,
        AttemptStatus::Failed => InstanceState::Failed,
        _ => InstanceState::Cancelled,
    });
    PushedInstance { task, state, ended_at: end.map(|(at, _)| at.timestamp()), attempts }
}
