//! One day of a project, and the words in which tests speak of it. Its records are derived from
//! the dispatcher; the store's own queries are tested with the service.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_alerting::{Alert, Muting, Reason, Router, Tracked, label};
use landfall_engine::{RecordedRun, Snapshot};
use landfall_predictor::history::{FeatureValue, Status};
use landfall_predictor::model::{Models, Observation, TaskKey};
use landfall_project::{Project, SourceFile, Sources};
use landfall_scheduler::dispatch::{Decision, Dispatcher, Ending, Outcome, Progress};
use landfall_scheduler::instance_graph::{Found, InstanceGraph, PlannedRun, QueueSlots, Wanted};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Workflow;
use landfall_store::{
    AttemptStatus, InstanceState, Miss, Origin, ReleaseKey, RunKey, Setback, Term,
};

use crate::Outlook;
use crate::alerts::{Judge, Records, Situation};
use crate::evidence::Evidence;
use crate::machines::Machines;
use crate::preflight::Finding;
use crate::prober::Readings;
use crate::remedies::Remedies;

const MIDNIGHT: Moment = Moment(1_772_409_600_000);
const STEP: Millis = Millis::seconds(30);
const FORECAST_EVERY: Millis = Millis::minutes(5);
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

pub struct Night {
    pub now: Moment,
    pub slots: QueueSlots,
    pub origin: Origin,
    pub paused: Vec<&'static str>,
    pub forecasts: bool,
    /// While it is false, tasks go on and no alert is decided.
    pub is_watched: bool,
    pub tries_remedies: bool,
    pub findings: Vec<Finding>,
    pub machines: Machines,
    pub rejection: Option<&'static str>,
    pub records: Records,
    pub muting: Muting,
    snapshot: Snapshot,
    readings: Arc<Readings>,
    models: Models,
    outlook: Option<Outlook>,
    /// Each run's id, and when it was made.
    runs: HashMap<RunName, (RunKey, Moment)>,
    judge: Judge,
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
    Arc::new(Project::from_sources_leniently(&sources).unwrap_or_else(|it| panic!("{it}")))
}

fn learn(models: &mut Models, name: &str, started_at: Moment, length: Millis, status: Status) {
    let (workflow, task) = name.split_once('/').unwrap();
    let task = models.task(workflow, task);
    models.learn(&observation(task, started_at, length, status));
}

fn observation(
    task: TaskKey,
    started_at: Moment,
    length: Millis,
    status: Status,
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
    }
}

impl Night {
    /// `usual` gives the minutes that tasks have taken on each of the last 30 days, give or take.
    pub fn new(settings: &str, workflows: &[&str], usual: &[(&str, i64)]) -> Self {
        let mut models = Models::default();
        for day in 0..30 {
            for &(name, minutes) in usual {
                let length = Millis::seconds(minutes * (57 + day * 5 % 7));
                let started_at = MIDNIGHT - Millis::days(31 - day);
                learn(&mut models, name, started_at, length, Status::Success);
            }
        }
        let project = project(settings, workflows);
        let empty =
            InstanceGraph::expand(&project.definitions, None, Vec::new(), |_, _| Found::Missing);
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
        let mut night = Self {
            now: MIDNIGHT,
            slots: [("*".to_owned(), 16)].into(),
            origin: Origin::Schedule,
            paused: Vec::new(),
            forecasts: true,
            is_watched: true,
            tries_remedies: false,
            findings: Vec::new(),
            machines: Machines::default(),
            rejection: None,
            records: Records::default(),
            muting: Muting::default(),
            snapshot,
            readings: Arc::default(),
            models,
            outlook: None,
            runs: HashMap::new(),
            judge: Judge::default(),
            router: Router::default(),
            stored: BTreeMap::new(),
            watching_since: MIDNIGHT,
            messages: Vec::new(),
        };
        night.replan();
        night
    }

    /// Teaches that every other one of a task's latest attempts has failed.
    pub fn has_often_failed(&mut self, name: &str) -> &mut Self {
        for number in 0..20 {
            let status = if number % 2 == 0 { Status::Failed } else { Status::Success };
            let started_at = MIDNIGHT - Millis::hours(21 - number);
            learn(&mut self.models, name, started_at, Millis::hours(1), status);
        }
        self
    }

    /// Teaches that a task takes a minute for each of its `rows`, and probes these in every run.
    pub fn has_rows(&mut self, workflow: &str, task: &str, tonight: u32) -> &mut Self {
        for day in 0..30 {
            let (rows, tick) = (5 + day * 7 % 11, MIDNIGHT - Millis::days(31 - day));
            let features = self.models.features([("rows", FeatureValue::Number(rows as f64))]);
            let attempt = observation(
                self.models.task(workflow, task),
                tick,
                Millis::minutes(rows),
                Status::Success,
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
            Progress::Ended { ending, .. } if other == name || ending == Ending::Blocked => {
                Progress::FRESH
            }
            progress => progress,
        })
    }

    fn plan_with(&mut self, change: impl Fn(&str, Progress) -> Progress) -> &mut Self {
        let earlier = &self.snapshot;
        let key = |graph: &InstanceGraph, it| (name_of(graph, it), graph.run_of(it).tick.at);
        let instances = earlier.graph.plan().instances();
        let progress: HashMap<_, _> = instances
            .map(|it| (key(&earlier.graph, it), earlier.dispatcher.progress(it)))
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
            Wanted::Tick(tick) => Found::Runs(vec![planned(workflow, tick)]),
            Wanted::ByHand { .. } => Found::Missing,
        };
        let graph = InstanceGraph::expand(definitions, Some(&self.slots), runs.collect(), find);
        let graph = Arc::new(graph.unwrap());
        let dispatcher =
            Dispatcher::restore(graph.plan().clone(), Ranks::graph(graph.plan()), |it| {
                let key = key(&graph, it);
                change(&key.0, progress.get(&key).copied().unwrap_or(Progress::FRESH))
            });
        (self.snapshot.graph, self.snapshot.dispatcher) = (graph, dispatcher);
        self.turn(false)
    }

    /// All that is not stored is lost.
    pub fn restart(&mut self) -> &mut Self {
        self.router = Router::restore(self.stored.values().filter(|it| it.is_open()).cloned());
        let stored = self.stored.values();
        let ended = stored.filter_map(|one| Some((one.alert.clone(), one.since..one.ended_at?)));
        self.judge = Judge::restore(self.router.firing(), ended.collect());
        (self.outlook, self.watching_since) = (None, self.now);
        self.turn(false)
    }

    pub fn at(&mut self, text: &str) -> &mut Self {
        while self.now < time(text) {
            self.now = self.now + STEP;
            let made_at = self.outlook.as_ref().map(|outlook| outlook.snapshot.at);
            self.turn(made_at.is_none_or(|at| self.now - at >= FORECAST_EVERY));
        }
        self
    }

    pub fn succeed(&mut self, name: &str) -> &mut Self {
        self.end(name, Outcome::Succeeded)
    }

    pub fn fail(&mut self, name: &str) -> &mut Self {
        self.end(name, Outcome::Failed)
    }

    /// Ends the task's oldest running attempt.
    pub fn end(&mut self, name: &str, outcome: Outcome) -> &mut Self {
        let Snapshot { graph, dispatcher, .. } = &mut self.snapshot;
        let is_running = |it| matches!(dispatcher.progress(it), Progress::Running { .. });
        let found =
            graph.plan().instances().find(|&it| is_running(it) && name_of(graph, it) == name);
        dispatcher.ended(found.expect("it is running"), outcome, self.now);
        self.turn(false).turn(true)
    }

    /// The messages since the last call, each as `time who why: its news`.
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
        let mut titles: Vec<_> = self.router.firing().iter().map(|it| title(&it.alert)).collect();
        titles.sort();
        titles
    }

    /// A label or an annotation of the latest alert of a kind, which may have ended.
    #[track_caller]
    pub fn said(&self, kind: &str, name: &str) -> &str {
        let alike = self.stored.values().filter(|it| it.alert.name() == kind);
        let alert = &alike.max_by_key(|it| it.since).expect("such an alert").alert;
        alert.label(name).or(alert.annotation(name)).unwrap_or_default()
    }

    pub fn situation(&self) -> Situation<'_> {
        Situation {
            snapshot: &self.snapshot,
            outlook: self.outlook.as_ref(),
            records: &self.records,
            machines: &self.machines,
            rejection: self.rejection,
            watching_since: self.watching_since,
        }
    }

    fn turn(&mut self, forecast: bool) -> &mut Self {
        self.dispatch();
        self.record();
        if !self.is_watched {
            return self;
        }
        if forecast && self.forecasts {
            let mut evidence = Evidence::default();
            evidence.readings = Arc::clone(&self.readings);
            evidence.findings = Some(Arc::new(self.findings.clone()));
            let (snapshot, steering) = (self.snapshot.clone(), &mut Default::default());
            let outlook = Outlook::of(snapshot, &mut self.models, steering, &evidence).unwrap();
            Remedies::default().renew(&outlook, &self.models, self.tries_remedies);
            self.outlook = Some(outlook);
        }
        let mut judge = std::mem::take(&mut self.judge);
        self.router.state(judge.decide(self.situation()), self.now);
        self.judge = judge;
        let config = &self.snapshot.project.settings.alerting;
        let notices = self.router.decide(config, &self.muting, self.now);
        for notice in notices.iter().filter(|notice| notice.reason != Reason::Replaced) {
            let news =
                notice.alerts.iter().filter(|it| it.news.is_some_and(|it| it != Reason::Replaced));
            let mut titles: Vec<_> = news.map(|entry| title(&entry.alert)).collect();
            titles.sort();
            let minutes = (self.now - MIDNIGHT).0 / 60_000;
            let (to, why, titles) = (notice.to.name(), notice.reason.word(), titles.join(", "));
            self.messages.push(format!(
                "{:02}:{:02} {to} {why}: {titles}",
                minutes / 60,
                minutes % 60
            ));
        }
        self.stored.extend(self.router.take_changes().into_iter().map(|it| (it.id.clone(), it)));
        self
    }

    fn dispatch(&mut self) {
        let (Snapshot { graph, dispatcher, .. }, mut decisions) = (&mut self.snapshot, Vec::new());
        dispatcher.decide(self.now, &mut decisions);
        if let Some(&Decision::TimedOut(it)) =
            decisions.iter().find(|it| matches!(it, Decision::TimedOut(_)))
        {
            dispatcher.ended(it, Outcome::Failed, self.now);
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
        let Records { setbacks, misses, later_successes, .. } = &mut self.records;
        (*setbacks, *misses) = Default::default();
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
            let landed_at = (ending == Some(Ending::Succeeded)).then_some(ended_at);
            if landed_at.is_some() {
                later_successes.insert((workflow.clone(), task.clone()), tick);
            }
            let deadline = graph.plan().promise(instance).map(|promise| promise.deadline);
            misses.extend(
                deadline.filter(|&it| it < ended_at || (it < self.now && landed_at.is_none())).map(
                    |deadline| Miss {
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
                    },
                ),
            );
            let (state, status) = match ending {
                Some(Ending::Failed) => (InstanceState::Failed, Some(AttemptStatus::Failed)),
                Some(Ending::Blocked) => (InstanceState::Blocked, None),
                Some(Ending::Cancelled) => (InstanceState::Cancelled, None),
                _ => continue,
            };
            setbacks.push(Setback {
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
        [label::WORKFLOW, label::TASK].iter().filter_map(|it| alert.label(it)).collect();
    format!("{} {}", alert.name(), names.join("/")).trim_end().to_owned()
}
