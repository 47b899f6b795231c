//! Builds histories and projects for the tests. Times are minutes after the first midnight.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::explain::Explanation;
use landfall_predictor::forecast::{Forecast, Sampling};
use landfall_predictor::history::{self, History};
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::row::Row;
use landfall_predictor::simulator::Simulator;
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::workflow::{Definitions, Due, Need, Prioritize, Sla, Task, Workflow};

pub const DAY: f64 = 1440.0;
const HEADER: &str = "workflow,task,scheduled_at,attempt,started_at,ended_at,status,upstream";

pub fn minute(minute: f64) -> Moment {
    let first: jiff::Timestamp = "2026-03-01T00:00:00Z".parse().unwrap();
    Moment::from(first) + Millis::from_seconds(minute * 60.0)
}

pub fn minutes(moment: Moment) -> f64 {
    (moment - minute(0.0)).as_seconds() / 60.0
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub name: String,
    pub tick: f64,
    pub number: u32,
    /// NaN for an instance that is listed but has not started.
    pub start: f64,
    pub end: Option<f64>,
    pub status: &'static str,
    pub upstream: &'static str,
    pub features: BTreeMap<&'static str, String>,
}

impl Attempt {
    pub fn with(&mut self, feature: &'static str, value: impl ToString) -> &mut Self {
        self.features.insert(feature, value.to_string());
        self
    }
}

#[derive(Clone, Debug, Default)]
pub struct HistoryFixture(pub Vec<Attempt>);

impl HistoryFixture {
    /// Adds a successful first attempt of `workflow/task`, for the caller to alter.
    pub fn ran(&mut self, name: &str, tick: f64, start: f64, length: f64) -> &mut Attempt {
        let (name, end) = (name.to_owned(), Some(start + length));
        let (status, features) = ("success", BTreeMap::new());
        self.0.push(Attempt { name, tick, number: 1, start, end, status, upstream: "", features });
        self.0.last_mut().unwrap()
    }

    pub fn running(&mut self, name: &str, tick: f64, start: f64) {
        let attempt = self.ran(name, tick, start, 0.0);
        (attempt.end, attempt.status) = (None, "running");
    }

    /// One task that runs at 01:00 each day, for these many minutes.
    pub fn daily(name: &str, lengths: impl IntoIterator<Item = f64>) -> Self {
        let mut fixture = Self::default();
        for (day, length) in lengths.into_iter().enumerate() {
            let tick = day as f64 * DAY + 60.0;
            fixture.ran(name, tick, tick, length);
        }
        fixture
    }

    pub fn history(&self) -> History {
        let stamp = |at: f64| minute(at).rfc3339(&TimeZone::UTC);
        let columns: BTreeSet<_> =
            self.0.iter().flat_map(|attempt| attempt.features.keys()).collect();
        let mut text =
            columns.iter().fold(HEADER.to_owned(), |all, column| all + ",feature." + column);
        for Attempt { name, tick, number, start, end, status, upstream, features } in &self.0 {
            let (name, end) = (name.replace('/', ","), end.map(stamp).unwrap_or_default());
            let (tick, start) =
                (stamp(*tick), if start.is_nan() { String::new() } else { stamp(*start) });
            text += &format!("\n{name},{tick},{number},{start},{end},{status},{upstream}");
            for column in &columns {
                text = text + "," + features.get(**column).map_or("", String::as_str);
            }
        }
        history::read((text + "\n").as_bytes(), &TimeZone::UTC).unwrap().history
    }

    pub fn forecast(&self, project: Option<&Definitions>, at: f64) -> Forecast {
        let history = self.history();
        let mut replay = HistoryReplay::new(&history, project);
        replay.forecast(minute(at), Millis::hours(24), Sampling::default()).unwrap()
    }

    /// Calls `read` with a simulator for the twelve hours from `at`.
    pub fn with_simulator<T>(
        &self,
        project: Option<&Definitions>,
        at: f64,
        read: impl FnOnce(&Simulator<'_>) -> T,
    ) -> T {
        let history = self.history();
        let mut replay = HistoryReplay::new(&history, project);
        let (input, models) = replay.input_at(minute(at), Millis::hours(12)).unwrap();
        read(&Simulator::new(&input, models, Sampling::default()).unwrap())
    }
}

/// The earliest instance of `workflow/task` that has yet to succeed.
pub fn open(simulator: &Simulator<'_>, name: &str) -> InstanceId {
    simulator.input().open_instances(name, None)[0]
}

pub fn explanation_of(simulator: &Simulator<'_>, name: &str) -> Explanation {
    let instance = Some(open(simulator, name));
    simulator.diagnose_with(&simulator.forecast(), &[], instance, None).explanation.unwrap()
}

/// The earliest row of `workflow/task`, or with `workflow/` of a run's end.
pub fn row<'a>(forecast: &'a Forecast, name: &str) -> &'a Row {
    let found = forecast.rows.iter().find(|row| format!("{}/{}", row.workflow, row.task) == name);
    found.unwrap_or_else(|| panic!("no row for {name} in {:#?}", forecast.rows))
}

pub fn duration(row: &Row) -> [f64; 3] {
    row.duration.unwrap().map(|seconds| seconds / 60.0)
}

pub fn end(row: &Row) -> [f64; 3] {
    row.end.unwrap().map(minutes)
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!((actual - expected).abs() <= tolerance, "{actual} is not {expected} ± {tolerance}");
}

/// Repeatable numbers from -1 to 1.
pub fn noise(seed: u64) -> impl FnMut() -> f64 {
    let mut state = seed;
    move || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }
}

pub fn task(name: &str, needs: &[usize]) -> Task {
    Task { needs: needs.iter().map(|&task| Need::SameRun { task }).collect(), ..Task::named(name) }
}

pub fn needing(name: &str, upstream: &str) -> Task {
    let (workflow, task) = upstream.split_once('/').unwrap();
    let need = Need::OtherRuns {
        workflow: workflow.into(),
        task: task.into(),
        window: Default::default(),
    };
    Task { needs: vec![need], ..Task::named(name) }
}

pub fn due_within(minutes: i64, task: Task) -> Task {
    Task { sla: Some(Sla { due: Due::Within(Millis::minutes(minutes)), importance: 1 }), ..task }
}

pub fn pooled(task: Task) -> Task {
    Task { pools: vec![("db".to_owned(), 1)], ..task }
}

pub fn workflow(name: &str, schedule: &str, tasks: Vec<Task>) -> Workflow {
    Workflow {
        name: name.to_owned(),
        observed: None,
        owner: None,
        timetable: Timetable::cron(schedule, TimeZone::UTC).unwrap(),
        on: None,
        max_active_runs: None,
        catch_up: Default::default(),
        renamed_from: Vec::new(),
        tasks,
    }
}

/// Builds a project with one single-slot pool, `db`.
pub fn project(workflows: impl IntoIterator<Item = Workflow>) -> Definitions {
    Definitions {
        timezone: TimeZone::UTC,
        prioritize: Prioritize::Forecast,
        pools: BTreeMap::from([("db".to_owned(), 1)]),
        workflows: workflows
            .into_iter()
            .map(|workflow| (workflow.name.clone(), Arc::new(workflow)))
            .collect(),
    }
}
