//! A timeline of instances: their past attempts, then their forecast.

use std::cmp::Reverse;
use std::collections::HashSet;

use landfall_app::Result;
use landfall_app::records::RunKey;
use landfall_app::use_cases::history::{AttemptTimes, attempt_times};
use landfall_live::LiveForecast;
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Limit;
use landfall_predictor::row::Row;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_web::{Badge, Block, Lane, Link, Mark, Paint, Timeline, Track};

use crate::axes::{self, at};
use crate::links;
use crate::page_request::PageRequest;
use crate::text::{self, muted};

const MAX_CRITICAL: usize = 40;
const MAX_OTHERS: usize = 20;
const MAX_ATTEMPTS: u32 = 20;

pub struct LaneData {
    pub name: Link,
    pub state: Badge,
    pub attempts: Vec<AttemptTimes>,
    pub expected: Option<ExpectedTimes>,
    pub is_critical: bool,
}

pub struct ExpectedTimes {
    /// When the instance becomes ready, if it is expected to wait for a slot.
    pub waits_from: Option<Moment>,
    pub start: Moment,
    pub end: [Moment; 3],
}

/// A live forecast with its rows indexed by instance.
pub struct ForecastIndex<'a> {
    pub live: &'a LiveForecast,
    rows: Vec<Option<&'a Row>>,
}

impl<'a> ForecastIndex<'a> {
    pub fn new(live: &'a LiveForecast) -> Self {
        let mut rows = vec![None; live.snapshot.graph.plan().instance_count()];
        for (&(_, instance), row) in live.forecast.subjects.iter().zip(&live.forecast.rows) {
            instance.into_iter().for_each(|instance| rows[instance.index()] = Some(row));
        }
        Self { live, rows }
    }

    pub fn row(&self, instance: InstanceId) -> Option<&'a Row> {
        self.rows[instance.index()]
    }

    pub fn in_run(&self, run: RunKey, task: &str) -> Option<InstanceId> {
        let graph = &self.live.snapshot.graph;
        let mut instances = graph.plan().instances_of(self.live.snapshot.run_with(run)?);
        instances.find(|&instance| graph.task(instance).name == task)
    }

    /// Returns a task's instances in the forecast, earliest tick first.
    pub fn of_task(&self, workflow: &str, task: &str) -> Vec<InstanceId> {
        let (graph, plan) = (&self.live.snapshot.graph, self.live.snapshot.graph.plan());
        let mut runs: Vec<_> =
            plan.runs().filter(|&run| graph.run(run).workflow.name == workflow).collect();
        runs.sort_by_key(|&run| plan.tick(run));
        let instances = runs.into_iter().flat_map(|run| plan.instances_of(run));
        instances.filter(|&instance| graph.task(instance).name == task).collect()
    }

    pub fn tick(&self, instance: InstanceId) -> Moment {
        self.live.snapshot.graph.run_of(instance).tick.at
    }

    pub fn run(&self, instance: InstanceId) -> Option<RunKey> {
        self.live.snapshot.key_of(self.live.snapshot.graph.plan().run_of(instance))
    }

    pub fn expected(&self, instance: InstanceId) -> Option<ExpectedTimes> {
        let (row, snapshot) = (self.row(instance)?, &self.live.snapshot);
        let (start, end) = row.start.zip(row.end)?;
        let waits_from = match snapshot.dispatcher.progress(instance) {
            Progress::Waiting { not_before, .. } => {
                let upstream = snapshot.graph.plan().upstream(instance).iter();
                let upstream = upstream.map(|&upstream| self.end(upstream));
                let ready =
                    upstream.chain(not_before).fold(row.scheduled_at.max(snapshot.at), Moment::max);
                Some(ready)
                    .filter(|&ready| ready < start && self.is_contended(instance, ready, start))
            }
            _ => None,
        };
        Some(ExpectedTimes { waits_from, start, end })
    }

    /// Medians leave gaps between tasks that never wait, so a gap alone is not a wait for a slot.
    fn is_contended(&self, instance: InstanceId, from: Moment, to: Moment) -> bool {
        let (plan, load) = (self.live.snapshot.graph.plan(), &self.live.load);
        let uses = |limit: &Limit| match limit {
            Limit::Pool(name) => {
                plan.pools_of(instance).iter().any(|usage| plan.pool(usage.0).name == *name)
            }
            Limit::Queue(name) => {
                plan.queue_of(instance).is_some_and(|queue| plan.queue(queue).name == *name)
            }
        };
        let [from, to] = [from, to].map(|moment| ((moment - load.from).0 / load.step.0) as usize);
        let mut series = load.series.iter().filter(|series| uses(&series.limit));
        series.any(|series| {
            series.waiting.iter().take(to + 1).skip(from).any(|&waiting| waiting > 0.05)
        })
    }

    /// Returns the instance's median end, or the maximum time if it will not succeed.
    fn end(&self, instance: InstanceId) -> Moment {
        match self.live.snapshot.dispatcher.progress(instance) {
            Progress::Ended { ending, at } if !ending.is_failure() => at,
            _ => self.row(instance).and_then(|row| row.end).map_or(Moment(i64::MAX), |end| end[1]),
        }
    }

    /// Returns an instance's critical path, its other latest-ending upstream, and the total number
    /// of upstream instances.
    pub async fn lineage(
        &self,
        request: &PageRequest,
        target: InstanceId,
    ) -> Result<(Vec<LaneData>, usize)> {
        let (snapshot, plan) = (&self.live.snapshot, self.live.snapshot.graph.plan());
        let mut critical = vec![target];
        while let Some(&last) = critical.last().filter(|_| critical.len() < MAX_CRITICAL) {
            let upstream = plan.upstream(last).iter().copied().max_by_key(|&id| self.end(id));
            match upstream.filter(|&id| self.end(id) >= self.tick(last) && !critical.contains(&id))
            {
                Some(upstream) => critical.push(upstream),
                None => break,
            }
        }
        let (mut seen, mut unvisited) = (HashSet::new(), vec![target]);
        while let Some(instance) = unvisited.pop() {
            unvisited
                .extend(plan.upstream(instance).iter().filter(|&&upstream| seen.insert(upstream)));
        }
        let mut others: Vec<_> =
            seen.iter().copied().filter(|instance| !critical.contains(instance)).collect();
        others.sort_by_key(|&instance| (Reverse(self.end(instance)), instance));
        others.truncate(MAX_OTHERS);
        let shown: HashSet<_> = critical.iter().chain(&others).collect();
        let mut ordered: Vec<_> =
            plan.upstream_first().iter().filter(|instance| shown.contains(instance)).collect();
        ordered.sort_by_key(|&&instance| self.end(instance));
        let mut lanes = Vec::new();
        for &instance in ordered {
            let (workflow, task) =
                (&snapshot.graph.run_of(instance).workflow, snapshot.graph.task(instance));
            let run = self.run(instance);
            let attempts = match run {
                Some(run) => attempt_times(request, run, &task.name, MAX_ATTEMPTS).await?,
                None => Vec::new(),
            };
            // The records may be ahead of the forecast.
            let last =
                attempts.last().filter(|last| last.ended_at.is_none_or(|end| end > snapshot.at));
            let state = match (last.map(|last| last.status), snapshot.dispatcher.progress(instance))
            {
                (Some(AttemptStatus::Success), _) => "success",
                (Some(AttemptStatus::Running), _) => "running",
                (Some(AttemptStatus::Deferred), _) => "waiting",
                (None | Some(AttemptStatus::Cancelled), progress) => state_name(progress),
                (Some(_), _) => "failed",
            };
            let is_open = matches!(state, "waiting" | "running");
            lanes.push(LaneData {
                name: links::task(&workflow.name, &task.name, run.map(|run| run.0)),
                state: text::state(state),
                expected: self.expected(instance).filter(|_| is_open),
                attempts,
                is_critical: critical.contains(&instance),
            });
        }
        Ok((lanes, seen.len()))
    }
}

fn state_name(progress: Progress) -> &'static str {
    match progress {
        Progress::Waiting { .. } => "waiting",
        Progress::Running { .. } => "running",
        Progress::Ended { ending, .. } => ending.word(),
    }
}

/// Draws the lanes, clipped at `from`. Returns `None` if there is nothing to draw.
pub fn draw(
    request: &PageRequest,
    lanes: Vec<LaneData>,
    from: Moment,
    deadline: Option<Moment>,
) -> Option<Block> {
    let (clock, now) = (&request.clock, request.clock.now);
    let marks: Vec<_> = lanes.iter().map(|lane| lane.intervals(now)).collect();
    let moments =
        marks.iter().flatten().flat_map(|interval| [interval.1, interval.2]).chain(deadline);
    let moments: Vec<_> = moments.map(|moment| moment.max(from)).collect();
    let span = *moments.iter().max()? - *moments.iter().min()?;
    let axis = axes::time_axis(clock, moments);
    let lanes = lanes.into_iter().zip(marks).map(|(lane, intervals)| {
        let marks = intervals.into_iter().map(|(paint, from, to)| {
            let mark = Mark::at(paint, at(from));
            let title = t!(
                "{title}: {from} to {to}",
                title = mark.title,
                from = clock.plain(from),
                to = clock.plain(to)
            );
            Mark { to: at(to), title, ..mark }
        });
        let lines = deadline.map(|due| Mark::at(Paint::Deadline, at(due))).into_iter();
        let lines = lines.chain([Mark::at(Paint::Now, at(now))]);
        let ended = lane.attempts.last().filter(|attempt| attempt.status == AttemptStatus::Success);
        let end = match (&lane.expected, ended.and_then(|attempt| attempt.ended_at)) {
            (Some(expected), _) => muted(t!("about ")).and(clock.within(expected.end[1], span)),
            (None, Some(end)) => clock.within(end, span).into(),
            (None, None) => muted(&lane.state.text),
        };
        let track =
            Track::new(t!("When {task} runs", task = lane.name.text), &axis, marks.chain(lines));
        let LaneData { state, name, is_critical, .. } = lane;
        Lane { state, name: name.into(), is_critical, track, end }
    });
    Some(Block::Timeline(Timeline { lanes: lanes.collect(), axis }))
}

impl LaneData {
    fn intervals(&self, now: Moment) -> Vec<(Paint, Moment, Moment)> {
        let mut all = Vec::new();
        for attempt in &self.attempts {
            if attempt.started_at - attempt.ready_at >= Millis::seconds(1) {
                all.push((Paint::SlotWait, attempt.ready_at, attempt.started_at));
            }
            let paint = match attempt.status {
                AttemptStatus::Running | AttemptStatus::Deferred => Paint::Running,
                AttemptStatus::Success => Paint::Ran,
                AttemptStatus::Cancelled => Paint::Stopped,
                _ => Paint::Failed,
            };
            all.push((paint, attempt.started_at, attempt.ended_at.unwrap_or(now)));
        }
        if let Some(ExpectedTimes { waits_from, start, end: [low, median, high] }) = self.expected {
            all.extend(waits_from.map(|ready| (Paint::SlotWait, ready, start)));
            all.extend([(Paint::Expected, start, median), (Paint::Range, low, high)]);
        }
        all
    }
}
