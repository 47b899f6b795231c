//! Instances along one axis of time: what they did, and then what they are expected to do.

use std::cmp::Reverse;
use std::collections::HashSet;

use landfall_monitor::Outlook;
use landfall_predictor::explain::Limit;
use landfall_predictor::row::Row;
use landfall_scheduler::dispatch::{Ending, Progress};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{Attempt, AttemptStatus, RunKey};
use landfall_web::{Badge, Block, Lane, Link, Mark, Paint, Timeline, Track};

use crate::address;
use crate::axes::{self, at};
use crate::visit::{Result, Visit};
use crate::words::{self, muted};

const MOST_CRITICAL: usize = 40;
const MOST_OTHERS: usize = 20;
const MOST_ATTEMPTS: u32 = 20;

/// One lane's facts.
pub struct Course {
    pub name: Link,
    pub state: Badge,
    pub attempts: Vec<Attempt>,
    pub ahead: Option<Ahead>,
    pub is_critical: bool,
}

pub struct Ahead {
    /// When it is ready, if it is then expected to wait for a slot.
    pub waits_from: Option<Moment>,
    pub start: Moment,
    pub end: [Moment; 3],
}

/// An outlook, with its rows by instance.
pub struct Foreseen<'a> {
    pub outlook: &'a Outlook,
    rows: Vec<Option<&'a Row>>,
}

impl<'a> Foreseen<'a> {
    pub fn new(outlook: &'a Outlook) -> Self {
        let mut rows = vec![None; outlook.snapshot.graph.plan().instance_count()];
        for (&(_, instance), row) in outlook.forecast.subjects.iter().zip(&outlook.forecast.rows) {
            instance.into_iter().for_each(|instance| rows[instance.index()] = Some(row));
        }
        Self { outlook, rows }
    }

    pub fn row(&self, instance: InstanceId) -> Option<&'a Row> {
        self.rows[instance.index()]
    }

    pub fn in_run(&self, run: RunKey, task: &str) -> Option<InstanceId> {
        let graph = &self.outlook.snapshot.graph;
        let mut instances = graph.plan().instances_of(self.outlook.snapshot.run_with(run)?);
        instances.find(|&it| graph.task(it).name == task)
    }

    /// The instances of a task that the forecast is of, the earliest tick first.
    pub fn of_task(&self, workflow: &str, task: &str) -> Vec<InstanceId> {
        let (graph, plan) = (&self.outlook.snapshot.graph, self.outlook.snapshot.graph.plan());
        let mut runs: Vec<_> =
            plan.runs().filter(|&it| graph.run(it).workflow.name == workflow).collect();
        runs.sort_by_key(|&run| plan.tick(run));
        let instances = runs.into_iter().flat_map(|run| plan.instances_of(run));
        instances.filter(|&it| graph.task(it).name == task).collect()
    }

    pub fn tick(&self, instance: InstanceId) -> Moment {
        self.outlook.snapshot.graph.run_of(instance).tick.at
    }

    pub fn run(&self, instance: InstanceId) -> Option<RunKey> {
        self.outlook.snapshot.key_of(self.outlook.snapshot.graph.plan().run_of(instance))
    }

    pub fn ahead(&self, instance: InstanceId) -> Option<Ahead> {
        let (row, snapshot) = (self.row(instance)?, &self.outlook.snapshot);
        let (start, end) = row.start.zip(row.end)?;
        let waits_from = match snapshot.dispatcher.progress(instance) {
            Progress::Waiting { not_before, .. } => {
                let upstream =
                    snapshot.graph.plan().upstream(instance).iter().map(|&it| self.end(it));
                let ready =
                    upstream.chain(not_before).fold(row.scheduled_at.max(snapshot.at), Moment::max);
                Some(ready)
                    .filter(|&ready| ready < start && self.is_crowded(instance, ready, start))
            }
            _ => None,
        };
        Some(Ahead { waits_from, start, end })
    }

    /// Medians leave gaps between tasks that never wait, so a gap alone is not a wait for a slot.
    fn is_crowded(&self, instance: InstanceId, from: Moment, to: Moment) -> bool {
        let (plan, load) = (self.outlook.snapshot.graph.plan(), &self.outlook.load);
        let uses = |limit: &Limit| match limit {
            Limit::Pool(name) => {
                plan.pools_of(instance).iter().any(|it| plan.pool(it.0).name == *name)
            }
            Limit::Queue(name) => {
                plan.queue_of(instance).is_some_and(|it| plan.queue(it).name == *name)
            }
        };
        let [from, to] = [from, to].map(|it| ((it - load.from).0 / load.step.0) as usize);
        let mut series = load.series.iter().filter(|series| uses(&series.limit));
        series.any(|it| it.waiting.iter().take(to + 1).skip(from).any(|&waiting| waiting > 0.05))
    }

    /// Its median end, or for one that is not going to succeed, the end of time.
    fn end(&self, instance: InstanceId) -> Moment {
        match self.outlook.snapshot.dispatcher.progress(instance) {
            Progress::Ended { ending, at } if !ending.is_failure() => at,
            _ => self.row(instance).and_then(|row| row.end).map_or(Moment(i64::MAX), |end| end[1]),
        }
    }

    /// The critical path to an instance and the other upstream that ends last, with how many
    /// upstream instances there are in all.
    pub async fn lineage(&self, visit: &Visit, target: InstanceId) -> Result<(Vec<Course>, usize)> {
        let (snapshot, plan) = (&self.outlook.snapshot, self.outlook.snapshot.graph.plan());
        let mut critical = vec![target];
        while let Some(&last) = critical.last().filter(|_| critical.len() < MOST_CRITICAL) {
            let upstream = plan.upstream(last).iter().copied().max_by_key(|&it| self.end(it));
            match upstream.filter(|&it| self.end(it) >= self.tick(last) && !critical.contains(&it))
            {
                Some(upstream) => critical.push(upstream),
                None => break,
            }
        }
        let (mut seen, mut unvisited) = (HashSet::new(), vec![target]);
        while let Some(instance) = unvisited.pop() {
            unvisited.extend(plan.upstream(instance).iter().filter(|&&it| seen.insert(it)));
        }
        let mut others: Vec<_> = seen.iter().copied().filter(|it| !critical.contains(it)).collect();
        others.sort_by_key(|&it| (Reverse(self.end(it)), it));
        others.truncate(MOST_OTHERS);
        let shown: HashSet<_> = critical.iter().chain(&others).collect();
        let mut ordered: Vec<_> =
            plan.upstream_first().iter().filter(|it| shown.contains(it)).collect();
        ordered.sort_by_key(|&&it| self.end(it));
        let mut courses = Vec::new();
        for &instance in ordered {
            let (workflow, task) =
                (&snapshot.graph.run_of(instance).workflow, snapshot.graph.task(instance));
            let run = self.run(instance);
            let attempts = match run {
                Some(run) => {
                    visit.store().attempts(run, Some(&task.name), None, MOST_ATTEMPTS).await?
                }
                None => Vec::new(),
            };
            // The records may be ahead of the forecast.
            let last = attempts.last().filter(|it| it.ended_at.is_none_or(|end| end > snapshot.at));
            let state = match (last.map(|it| it.status), snapshot.dispatcher.progress(instance)) {
                (Some(AttemptStatus::Success), _) => "success",
                (Some(AttemptStatus::Running), _) => "running",
                (Some(AttemptStatus::Deferred), _) => "waiting",
                (Some(_), _) => "failed",
                (None, progress) => word(progress),
            };
            courses.push(Course {
                name: address::task(&workflow.name, &task.name, run.map(|run| run.0)),
                state: words::state(state),
                ahead: self.ahead(instance).filter(|_| matches!(state, "waiting" | "running")),
                attempts,
                is_critical: critical.contains(&instance),
            });
        }
        Ok((courses, seen.len()))
    }
}

fn word(progress: Progress) -> &'static str {
    match progress {
        Progress::Waiting { .. } => "waiting",
        Progress::Running { .. } => "running",
        Progress::Ended { ending: Ending::Succeeded, .. } => "success",
        Progress::Ended { ending: Ending::Skipped, .. } => "skipped",
        Progress::Ended { ending: Ending::Blocked, .. } => "blocked",
        Progress::Ended { ending: Ending::Cancelled, .. } => "cancelled",
        Progress::Ended { ending: Ending::Failed, .. } => "failed",
    }
}

/// What began before `from` is cut off there. `None` if there is nothing to draw.
pub fn draw(
    visit: &Visit,
    courses: Vec<Course>,
    from: Moment,
    deadline: Option<Moment>,
) -> Option<Block> {
    let (clock, now) = (&visit.clock, visit.clock.now);
    let marks: Vec<_> = courses.iter().map(|course| course.stretches(now)).collect();
    let moments = marks.iter().flatten().flat_map(|it| [it.1, it.2]).chain(deadline);
    let moments: Vec<_> = moments.map(|moment| moment.max(from)).collect();
    let span = *moments.iter().max()? - *moments.iter().min()?;
    let axis = axes::of_moments(clock, moments);
    let lanes = courses.into_iter().zip(marks).map(|(course, stretches)| {
        let marks = stretches.into_iter().map(|(paint, from, to)| {
            let mark = Mark::at(paint, at(from));
            let title = format!("{}: {} to {}", mark.title, clock.plain(from), clock.plain(to));
            Mark { to: at(to), title, ..mark }
        });
        let lines = deadline.map(|it| Mark::at(Paint::Deadline, at(it))).into_iter();
        let lines = lines.chain([Mark::at(Paint::Now, at(now))]);
        let ended = course.attempts.last().filter(|it| it.status == AttemptStatus::Success);
        let end = match (&course.ahead, ended.and_then(|it| it.ended_at)) {
            (Some(ahead), _) => muted("about ").and(clock.within(ahead.end[1], span)),
            (None, Some(end)) => clock.within(end, span).into(),
            (None, None) => muted(&course.state.text),
        };
        let track =
            Track::new(format!("When {} runs", course.name.text), &axis, marks.chain(lines));
        Lane {
            state: course.state,
            name: course.name.into(),
            is_critical: course.is_critical,
            track,
            end,
        }
    });
    let lanes = lanes.collect();
    Some(Block::Timeline(Timeline { axis, lanes }))
}

impl Course {
    fn stretches(&self, now: Moment) -> Vec<(Paint, Moment, Moment)> {
        let mut all = Vec::new();
        for attempt in &self.attempts {
            if attempt.started_at - attempt.ready_at >= Millis::seconds(1) {
                all.push((Paint::SlotWait, attempt.ready_at, attempt.started_at));
            }
            let paint = match attempt.status {
                AttemptStatus::Running | AttemptStatus::Deferred => Paint::Running,
                AttemptStatus::Success => Paint::Ran,
                _ => Paint::Failed,
            };
            all.push((paint, attempt.started_at, attempt.ended_at.unwrap_or(now)));
        }
        if let Some(Ahead { waits_from, start, end: [low, median, high] }) = self.ahead {
            all.extend(waits_from.map(|ready| (Paint::SlotWait, ready, start)));
            all.extend([(Paint::Expected, start, median), (Paint::Range, low, high)]);
        }
        all
    }
}
