//! A test harness for one day of a project. Its records are derived from the dispatcher; the
//! store's own queries are tested with the service.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_alerting::{Alert, Muting, Reason, Router, Tracked, label};
use landfall_engine::{RecordedRun, Snapshot};
use landfall_live::{Evidence, Finding, LiveForecast, Readings, Remedies};
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::history::FeatureValue;
use landfall_predictor::model::{Models, Observation, TaskKey};
use landfall_project::{Project, SourceFile, Sources};
use landfall_scheduler::dispatch::{Decision, Dispatcher, NextStep, Progress};
use landfall_scheduler::instance_graph::{
    InstanceGraph, PlannedRun, QueueSlots, UpstreamLookup, UpstreamQuery,
};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::workflow::Workflow;
use landfall_store::{FailedInstance, Origin, ReleaseKey, RunKey, SlaMiss, Term};

use crate::alerts::{Records, RuleEvaluator, RuleInput};
use crate::service_health::ServiceHealth;

const MIDNIGHT: Moment = Moment(1_772_409_600_000);
const STEP: Millis = Millis::seconds(30);
const FORECAST_INTERVAL: Millis = Millis::minutes(5);
const CONTACTS: &str = "
owners:
  people: {webhook: {url: 'http://127.0.0.1/people'}}
  trade: {webhook: {url: 'http://127.0.0.1/trade'}}
  money: {webhook: {url: 'http://127.0.0.1/money'}}
alerting:
  receivers: {ops: {webhook: {url: 'http://127.0.0.1/ops'}}}
  fallback: ops
  route: {repeat_interval: 30d}
";

/// A workflow's name and a tick.
type RunName = (String, Moment);

pub struct Scenario {
    pub now: Moment,
    pub slots: QueueSlots,
    pub origin: Origin,
    pub paused: Vec<&'static str>,
    pub forecasts: bool,
    /// If false, tasks run but alert rules are not evaluated.
    pub is_watched: bool,
    pub with_remedies: bool,
    pub findings: Vec<Finding>,
    /// If false, preflight checks have not finished their first round.
    pub has_preflight_run: bool,
    pub health: ServiceHealth,
    pub rejection: Option<&'static str>,
    pub records: Records,
    pub muting: Muting,
    snapshot: Snapshot,
    readings: Arc<Readings>,
    models: Models,
    live_forecast: Option<LiveForecast>,
    /// Each run's id, and when it was made.
    runs: HashMap<RunName, (RunKey, Moment)>,
    evaluator: RuleEvaluator,
    router: Router,
    stored: BTreeMap<String, Tracked>,
    watching_since: Moment,
    messages: Vec<String>,
}

/// Hours may go past 24.
pub fn time(text: &str) -> Moment {
    let (hours, minutes) = text.split_once(':').unwrap();
    MIDNIGHT + Millis::hours(hours.parse().unwrap()) + Millis::minutes(minutes.parse().unwrap())
}

fn project(settings: &str, workflows: &[&str]) -> Arc<Project> {
    let files = workflows.iter().map(|text| {
        let name = text.lines().next().unwrap().trim_start_matches("name: ");
        (format!("workflows/{name}.yaml"), SourceFile::plain(*text))
    });
    let settings = ("landfall.yaml".to_owned(), SourceFile::plain(format!("{settings}{CONTACTS}")));
    let sources = Sources::from_files(files.chain([settings])).unwrap();
    Arc::new(Project::from_sources_leniently(&sources).unwrap_or_else(|error| panic!("{error}")))
}

fn learn(
    models: &mut Models,
    name: &str,
    started_at: Moment,
    length: Millis,
    status: AttemptStatus,
) {
    let (workflow, task) = name.split_once('/').unwrap();
    let task = models.task(workflow, task);
    models.learn(&observation(task, started_at, length, status));
}

fn observation(
    task: TaskKey,
    started_at: Moment,
    length: Millis,
    status: AttemptStatus,
) -> Observation<'static> {
    Observation {
        task,
        run: started_at.0 as u64,
        tick: started_at,
        started_at,
        ended_at: started_at + length,
        status,
        retry: None,
        start_delay: None,
        features: &[],
        release: None,
        peak_memory: None,
        progress: &[],
    }
}

impl Scenario {
    /// `usual` gives the minutes that tasks have taken on each of the last 30 days, give or take.
    pub fn new(settings: &str, workflows: &[&str], usual: &[(&str, i64)]) -> Self {
        let mut models = Models::default();
        for day in 0..30 {
            for &(name, minutes) in usual {
                let length = Millis::seconds(minutes * (57 + day * 5 % 7));
                let started_at = MIDNIGHT - Millis::days(31 - day);
                learn(&mut models, name, started_at, length, AttemptStatus::Success);
            }
        }
        let project = project(settings, workflows);
        let empty = InstanceGraph::expand(&project.definitions, None, Vec::new(), |_, _| {
            UpstreamLookup::Missing
        });
        let graph = Arc::new(empty.unwrap());
        let (plan, ranks) = (graph.plan().clone(), Ranks::graph(graph.plan()));
        let snapshot = Snapshot {
            at: MIDNIGHT,
            term: Term { epoch: 1, length: STEP },
            dispatcher: Dispatcher::restore(plan, ranks, |_| Progress::FRESH),
            graph,
            release: ReleaseKey(1),
            project,
            runs: Arc::default(),
            boosted: Vec::new(),
            slots: Default::default(),
            unplaced: Default::default(),
            stops_short: Default::default(),
        };
        let mut scenario = Self {
            now: MIDNIGHT,
            slots: [("*".to_owned(), 16)].into(),
            origin: Origin::Schedule,
            paused: Vec::new(),
            forecasts: true,
            is_watched: true,
            with_remedies: false,
            findings: Vec::new(),
            has_preflight_run: true,
            health: ServiceHealth::default(),
            rejection: None,
            records: Records::default(),
            muting: Muting::default(),
            snapshot,
            readings: Arc::default(),
            models,
            live_forecast: None,
            runs: HashMap::new(),
            evaluator: RuleEvaluator::default(),
            router: Router::default(),
            stored: BTreeMap::new(),
            watching_since: MIDNIGHT,
            messages: Vec::new(),
        };
        scenario.replan();
        scenario
    }

    /// Trains the models on attempts of which half failed.
    pub fn has_often_failed(&mut self, name: &str) -> &mut Self {
        for number in 0..20 {
            let status =
                if number % 2 == 0 { AttemptStatus::Failed } else { AttemptStatus::Success };
            let started_at = MIDNIGHT - Millis::hours(21 - number);
            learn(&mut self.models, name, started_at, Millis::hours(1), status);
        }
        self
    }

    /// Trains the models on one minute per row, and sets the `rows` probe reading for every run.
    pub fn has_rows(&mut self, workflow: &str, task: &str, tonight: u32) -> &mut Self {
        for day in 0..30 {
            let (rows, tick) = (5 + day * 7 % 11, MIDNIGHT - Millis::days(31 - day));
            let features = self.models.features([("rows", FeatureValue::Number(rows as f64))]);
            let attempt = observation(
                self.models.task(workflow, task),
                tick,
                Millis::minutes(rows),
                AttemptStatus::Success,
            );
            self.models.learn(&Observation { features: &features, ..attempt });
        }
        let read = || [(task.to_owned(), [("rows".to_owned(), tonight.to_string())].into())].into();
        self.readings = Arc::new((1..10).map(|run| (RunKey(run), read())).collect());
        self
    }

    /// Plans the day's ticks anew, so that changes to the public fields take effect.
    pub fn replan(&mut self) -> &mut Self {
        self.plan_with(|_, progress| progress)
    }

    pub fn publish(&mut self, settings: &str, workflows: &[&str]) -> &mut Self {
        self.snapshot.project = project(settings, workflows);
        self.replan()
    }

    pub fn clear(&mut self, name: &str) -> &mut Self {
        self.plan_with(|other, progress| match progress {
            Progress::Ended { ending, .. } if other == name || ending == InstanceState::Blocked => {
                Progress::FRESH
            }
            progress => progress,
        })
    }

    fn plan_with(&mut self, change: impl Fn(&str, Progress) -> Progress) -> &mut Self {
        let earlier = &self.snapshot;
        let key = |graph: &InstanceGraph, instance| {
            (name_of(graph, instance), graph.run_of(instance).tick.at)
        };
        let instances = earlier.graph.plan().instances();
        let progress: HashMap<_, _> = instances
            .map(|instance| (key(&earlier.graph, instance), earlier.dispatcher.progress(instance)))
            .collect();
        let planned = |workflow: &Arc<Workflow>, tick| {
            let mut run = PlannedRun::scheduled(workflow, tick);
            run.settings.paused = self.paused.contains(&&*workflow.name);
            run.settings.backfill = (self.origin == Origin::Backfill).then_some(0);
            run
        };
        let definitions = &earlier.project.definitions;
        let runs = definitions.workflows.values().flat_map(|workflow| {
            let ticks = workflow.timetable.ticks(MIDNIGHT, time("24:00"));
            ticks.map(|tick| planned(workflow, tick))
        });
        let find = |workflow: &Arc<Workflow>, wanted| match wanted {
            UpstreamQuery::Tick(tick) => UpstreamLookup::Runs(vec![planned(workflow, tick)]),
            UpstreamQuery::Manual { .. } => UpstreamLookup::Missing,
        };
        let graph = InstanceGraph::expand(definitions, Some(&self.slots), runs.collect(), find);
        let graph = Arc::new(graph.unwrap());
        let dispatcher =
            Dispatcher::restore(graph.plan().clone(), Ranks::graph(graph.plan()), |instance| {
                let key = key(&graph, instance);
                change(&key.0, progress.get(&key).copied().unwrap_or(Progress::FRESH))
            });
        (self.snapshot.graph, self.snapshot.dispatcher) = (graph, dispatcher);
        self.cycle(false)
    }

    /// Simulates a restart, dropping all state that is not stored.
    pub fn restart(&mut self) -> &mut Self {
        self.router =
            Router::restore(self.stored.values().filter(|tracked| tracked.is_open()).cloned());
        let stored = self.stored.values();
        let ended = stored.filter_map(|one| Some((one.alert.clone(), one.since..one.ended_at?)));
        self.evaluator = RuleEvaluator::restore(self.router.firing(), ended.collect());
        (self.live_forecast, self.watching_since) = (None, self.now);
        self.cycle(false)
    }

    pub fn at(&mut self, text: &str) -> &mut Self {
        while self.now < time(text) {
            self.now = self.now + STEP;
            let made_at = self.live_forecast.as_ref().map(|live| live.snapshot.at);
            self.cycle(made_at.is_none_or(|at| self.now - at >= FORECAST_INTERVAL));
        }
        self
    }

    pub fn succeed(&mut self, name: &str) -> &mut Self {
        self.end(name, NextStep::End(InstanceState::Success))
    }

    pub fn fail(&mut self, name: &str) -> &mut Self {
        self.end(name, NextStep::Retry)
    }

    /// Ends the task's oldest running attempt.
    pub fn end(&mut self, name: &str, next_step: NextStep) -> &mut Self {
        let Snapshot { graph, dispatcher, .. } = &mut self.snapshot;
        let is_running =
            |instance| matches!(dispatcher.progress(instance), Progress::Running { .. });
        let found = graph
            .plan()
            .instances()
            .find(|&instance| is_running(instance) && name_of(graph, instance) == name);
        dispatcher.ended(found.expect("it is running"), next_step, self.now);
        self.cycle(false).cycle(true)
    }

    /// Checks the messages since the last call, formatted as `time recipient reason: alerts`.
    #[track_caller]
    pub fn expect<const COUNT: usize>(&mut self, expected: [&str; COUNT]) -> &mut Self {
        assert_eq!(std::mem::take(&mut self.messages), expected);
        self
    }

    pub fn take_messages(&mut self) -> Vec<String> {
        std::mem::take(&mut self.messages)
    }

    /// Each as `Kind workflow/task`, sorted.
    pub fn firing(&self) -> Vec<String> {
        let mut titles: Vec<_> =
            self.router.firing().iter().map(|firing| title(&firing.alert)).collect();
        titles.sort();
        titles
    }

    /// A label or an annotation of the latest alert of a kind, which may have ended.
    #[track_caller]
    pub fn alert_field(&self, kind: &str, name: &str) -> &str {
        let of_kind = self.stored.values().filter(|tracked| tracked.alert.name() == kind);
        let alert = &of_kind.max_by_key(|tracked| tracked.since).expect("such an alert").alert;
        alert.label(name).or(alert.annotation(name)).unwrap_or_default()
    }

    pub fn input(&self) -> RuleInput<'_> {
        RuleInput {
            snapshot: &self.snapshot,
            live_forecast: self.live_forecast.as_ref(),
            records: &self.records,
            health: &self.health,
            rejection: self.rejection,
            watching_since: self.watching_since,
        }
    }

    fn cycle(&mut self, forecast: bool) -> &mut Self {
        self.dispatch();
        self.record();
        if !self.is_watched {
            return self;
        }
        if forecast && self.forecasts {
            let mut evidence = Evidence::default();
            evidence.readings = Arc::clone(&self.readings);
            evidence.findings = self.has_preflight_run.then(|| Arc::new(self.findings.clone()));
            let (snapshot, planner) = (self.snapshot.clone(), &mut Default::default());
            let live = LiveForecast::of(snapshot, &mut self.models, planner, &evidence).unwrap();
            Remedies::default().refresh(&live, &self.models, self.with_remedies);
            self.live_forecast = Some(live);
        }
        let mut evaluator = std::mem::take(&mut self.evaluator);
        self.router.set_firing(evaluator.decide(self.input()), self.now);
        self.evaluator = evaluator;
        let config = &self.snapshot.project.settings.alerting;
        let notifications = self.router.decide(config, &self.muting, self.now);
        for notification in
            notifications.iter().filter(|notification| notification.reason != Reason::Replaced)
        {
            let news = notification
                .alerts
                .iter()
                .filter(|entry| entry.news.is_some_and(|reason| reason != Reason::Replaced));
            let mut titles: Vec<_> = news.map(|entry| title(&entry.alert)).collect();
            titles.sort();
            let minutes = (self.now - MIDNIGHT).0 / 60_000;
            let (to, why, titles) =
                (notification.to.name(), notification.reason.as_str(), titles.join(", "));
            self.messages.push(format!(
                "{:02}:{:02} {to} {why}: {titles}",
                minutes / 60,
                minutes % 60
            ));
        }
        self.stored.extend(
            self.router.take_changes().into_iter().map(|tracked| (tracked.id.clone(), tracked)),
        );
        self
    }

    fn dispatch(&mut self) {
        let (Snapshot { graph, dispatcher, .. }, mut decisions) = (&mut self.snapshot, Vec::new());
        dispatcher.decide(self.now, &mut decisions);
        if let Some(&Decision::TimedOut(instance)) =
            decisions.iter().find(|decision| matches!(decision, Decision::TimedOut(_)))
        {
            dispatcher.ended(instance, NextStep::Retry, self.now);
            return self.dispatch();
        }
        let recorded = graph.plan().runs().map(|run| {
            let (run, next) = (graph.run(run), RunKey(self.runs.len() as i64 + 1));
            let name = (run.workflow.name.clone(), run.tick.at);
            if run.tick.at <= self.now && !run.settings.paused {
                self.runs.entry(name.clone()).or_insert((next, self.now));
            }
            self.runs.get(&name).map(|&(key, _)| RecordedRun { key, origin: self.origin })
        });
        (self.snapshot.runs, self.snapshot.at) = (Arc::new(recorded.collect()), self.now);
    }

    fn record(&mut self) {
        let Snapshot { graph, dispatcher, .. } = &self.snapshot;
        let Records { failed_instances, misses, later_successes, .. } = &mut self.records;
        (*failed_instances, *misses) = Default::default();
        for instance in graph.plan().instances().filter(|_| self.origin != Origin::Test) {
            let (planned, defined) = (graph.run_of(instance), graph.task(instance));
            let (workflow, tick) = (planned.workflow.name.clone(), planned.tick.at);
            let Some(&(run, made_at)) = self.runs.get(&(workflow.clone(), tick)) else { continue };
            let (task, owner) = (defined.name.clone(), defined.owner.clone());
            let position = graph.plan().position(instance) as u32;
            let (ending, ended_at) = match dispatcher.progress(instance) {
                Progress::Ended { ending, at } => (Some(ending), at),
                _ => (None, self.now),
            };
            let landed_at = (ending == Some(InstanceState::Success)).then_some(ended_at);
            if landed_at.is_some() {
                later_successes.insert((workflow.clone(), task.clone()), tick);
            }
            let deadline = graph.plan().sla_deadline(instance).map(|sla| sla.deadline);
            misses.extend(
                deadline
                    .filter(|&due| due < ended_at || (due < self.now && landed_at.is_none()))
                    .map(|deadline| SlaMiss {
                        run,
                        workflow: workflow.clone(),
                        tick,
                        origin: self.origin,
                        run_created_at: made_at,
                        task: task.clone(),
                        position,
                        owner: owner.clone(),
                        deadline,
                        landed_at,
                    }),
            );
            let (state, status) = match ending {
                Some(InstanceState::Failed) => (InstanceState::Failed, Some(AttemptStatus::Failed)),
                Some(InstanceState::Blocked) => (InstanceState::Blocked, None),
                Some(InstanceState::Cancelled) => (InstanceState::Cancelled, None),
                _ => continue,
            };
            failed_instances.push(FailedInstance {
                run,
                workflow,
                tick,
                is_backfill: self.origin == Origin::Backfill,
                task,
                position,
                owner,
                upstream: Vec::new(),
                state,
                ended_at,
                attempts: 1,
                status,
                message: None,
                rule: None,
                diagnosis: None,
                remedy: None,
                excerpt: None,
            });
        }
    }
}

fn name_of(graph: &InstanceGraph, instance: InstanceId) -> String {
    format!("{}/{}", graph.run_of(instance).workflow.name, graph.task(instance).name)
}

fn title(alert: &Alert) -> String {
    let names: Vec<_> =
        [label::WORKFLOW, label::TASK].iter().filter_map(|name| alert.label(name)).collect();
    format!("{} {}", alert.name(), names.join("/")).trim_end().to_owned()
}
