//! A test harness for one day of a project. Its records are derived from the dispatcher; the
//! store's own queries are tested with the service.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use landfall_alerting::{Alert, Muting, Notification, Readers, Reason, Router, Tracked, label};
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
use landfall_store::{
    FailedInstance, HeldUp, Incident, IncidentKey, Origin, ReleaseKey, Repair, RunKey, SlaMiss,
    Term,
};

use crate::alerts::alert_ext::AlertExt as _;
use crate::alerts::{Incidents, Records, RuleEvaluator, RuleInput, SlaStatus, sla_statuses};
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
    /// The start of the day whose ticks are planned.
    midnight: Moment,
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
    pub snapshot: Snapshot,
    pub readings: Arc<Readings>,
    models: Models,
    pub live_forecast: Option<LiveForecast>,
    /// Each run's id, and when it was made.
    runs: HashMap<RunName, (RunKey, Moment)>,
    /// The ids to give to runs, in place of a count.
    pub run_keys: HashMap<RunName, RunKey>,
    evaluator: RuleEvaluator,
    router: Router,
    pub stored: BTreeMap<String, Tracked>,
    watching_since: Moment,
    messages: Vec<String>,
    /// What people have been sent, as opposed to the `messages` that programs get.
    pub mails: Vec<(Moment, Notification)>,
    incidents: Incidents,
    /// What a store would hold.
    pub stored_incidents: BTreeMap<IncidentKey, Incident>,
    pub held_up: BTreeMap<(IncidentKey, String, Moment), HeldUp>,
    /// How often each task has been cleared.
    pub clears: HashMap<String, u32>,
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
        let mut scenario = Self::of(project(settings, workflows), models, MIDNIGHT, MIDNIGHT);
        scenario.replan();
        scenario
    }

    /// Starts at `now`, with nothing planned yet.
    pub fn of(project: Arc<Project>, models: Models, midnight: Moment, now: Moment) -> Self {
        let empty = InstanceGraph::expand(&project.definitions, None, Vec::new(), |_, _| {
            UpstreamLookup::Missing
        });
        let graph = Arc::new(empty.unwrap());
        let (plan, ranks) = (graph.plan().clone(), Ranks::graph(graph.plan()));
        let snapshot = Snapshot {
            at: now,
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
            pauses: Default::default(),
        };
        Self {
            now,
            midnight,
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
            run_keys: HashMap::new(),
            evaluator: RuleEvaluator::default(),
            router: Router::default(),
            stored: BTreeMap::new(),
            watching_since: now,
            messages: Vec::new(),
            mails: Vec::new(),
            incidents: Incidents::default(),
            stored_incidents: BTreeMap::new(),
            held_up: BTreeMap::new(),
            clears: HashMap::new(),
        }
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

    /// Trains the models on a failure that someone reran this many minutes later.
    pub fn has_been_mended(&mut self, name: &str, minutes: i64) -> &mut Self {
        let (workflow, task) = name.split_once('/').unwrap();
        let (task, tick) = (self.models.task(workflow, task), MIDNIGHT - Millis::hours(23));
        let failure = observation(task, tick, Millis::minutes(1), AttemptStatus::Failed);
        let rerun = observation(
            task,
            tick + Millis::minutes(minutes),
            Millis::hours(1),
            AttemptStatus::Success,
        );
        self.models.learn(&failure);
        self.models.learn(&Observation { run: failure.run, ..rerun });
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

    /// `li` clears the task, and so unblocks what waits for it.
    pub fn clear(&mut self, name: &str) -> &mut Self {
        let (workflow, task) = name.split_once('/').unwrap();
        let runs = self.runs.iter().filter(|(run, _)| run.0 == workflow);
        self.records.repairs.extend(runs.map(|(_, &(run, _))| Repair {
            run,
            task: task.to_owned(),
            made_at: self.now,
            made_by: "li".to_owned(),
            is_mark: false,
        }));
        *self.clears.entry(name.to_owned()).or_default() += 1;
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
            let ticks = workflow.timetable.ticks(self.midnight, self.midnight + Millis::days(1));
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
        self.incidents = self.read_incidents();
        (self.live_forecast, self.watching_since) = (None, self.now);
        self.cycle(false)
    }

    /// Returns the incidents as another node would read them from the store.
    pub fn read_incidents(&self) -> Incidents {
        let last = self.stored_incidents.keys().max().copied().unwrap_or_default();
        let incidents = self.stored_incidents.values().cloned().collect();
        Incidents::restore(incidents, self.held_up.values().cloned().collect(), last)
    }

    /// `li` acknowledges the firing alerts of a kind.
    pub fn acknowledge(&mut self, kind: &str) -> &mut Self {
        let firing = self.stored.values().filter(|tracked| tracked.ended_at.is_none());
        for Tracked { id, alert, .. } in firing.filter(|tracked| tracked.alert.name() == kind) {
            self.muting.acknowledged.insert(id.clone(), "li".to_owned());
            let incident = alert.incident().and_then(|id| self.stored_incidents.get_mut(&id));
            if let Some(incident) = incident {
                (incident.acknowledged_at, incident.acknowledged_by) =
                    (Some(self.now), Some("li".to_owned()));
            }
        }
        self
    }

    /// Returns the status of an SLA as Tonight shows it.
    pub fn status(&self, name: &str) -> Option<SlaStatus> {
        let mut all = sla_statuses(self.input(), self.read_incidents()).into_iter();
        all.find(|status| format!("{}/{}", status.workflow, status.task) == name)
    }

    /// Checks the messages for people since the last call, formatted as for [`Self::expect`].
    #[track_caller]
    pub fn expect_mails<const COUNT: usize>(&mut self, expected: [&str; COUNT]) -> &mut Self {
        assert_eq!(self.take_mails(), expected);
        self
    }

    pub fn take_mails(&mut self) -> Vec<String> {
        let mails = std::mem::take(&mut self.mails).into_iter();
        mails.filter_map(|(at, mail)| line(&mail, at)).collect()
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

    pub fn cycle(&mut self, forecast: bool) -> &mut Self {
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
            if self.with_remedies {
                let remedies = Remedies::default();
                remedies.search(&live, &self.models);
                remedies.publish(&live);
            }
            self.live_forecast = Some(live);
        }
        let (mut evaluator, mut incidents) =
            (std::mem::take(&mut self.evaluator), std::mem::take(&mut self.incidents));
        self.records.incidents = self.stored_incidents.values().cloned().collect();
        self.router.set_firing(evaluator.decide(self.input(), &mut incidents), self.now);
        let (changed, rows) = incidents.set.take_changes();
        self.stored_incidents.extend(changed.into_iter().map(|incident| (incident.id, incident)));
        self.held_up.extend(rows.into_iter().map(|row| {
            ((row.incident, format!("{}/{}", row.workflow, row.task), row.scheduled_at), row)
        }));
        (self.evaluator, self.incidents) = (evaluator, incidents);
        let config = &self.snapshot.project.settings.alerting;
        for notification in self.router.decide(config, &self.muting, self.now) {
            self.messages.extend(
                notification.for_readers(Readers::Programs).and_then(|own| line(&own, self.now)),
            );
            self.mails.extend(notification.for_readers(Readers::People).map(|own| (self.now, own)));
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
                let key = self.run_keys.get(&name).copied().unwrap_or(next);
                self.runs.entry(name.clone()).or_insert((key, self.now));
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
                        cause_tick: None,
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
            let attempts = 1 + self.clears.get(&name_of(graph, instance)).unwrap_or(&0);
            failed_instances.push(FailedInstance {
                run,
                workflow,
                tick,
                origin: self.origin,
                is_backfill: self.origin == Origin::Backfill,
                task,
                position,
                owner,
                upstream: Vec::new(),
                state,
                ended_at,
                attempts,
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

pub fn name_of(graph: &InstanceGraph, instance: InstanceId) -> String {
    format!("{}/{}", graph.run_of(instance).workflow.name, graph.task(instance).name)
}

/// Returns `None` if the only news is that alerts were replaced.
fn line(notification: &Notification, at: Moment) -> Option<String> {
    let is_news = |reason| reason != Reason::Replaced;
    let news = notification.alerts.iter().filter(|entry| entry.news.is_some_and(is_news));
    let mut titles: Vec<_> = news.map(|entry| title(&entry.alert)).collect();
    titles.sort();
    let minutes = (at - MIDNIGHT).0 / 60_000;
    let (to, why, titles) =
        (notification.to.name(), notification.reason.as_str(), titles.join(", "));
    is_news(notification.reason)
        .then(|| format!("{:02}:{:02} {to} {why}: {titles}", minutes / 60, minutes % 60))
}

fn title(alert: &Alert) -> String {
    let names: Vec<_> =
        [label::WORKFLOW, label::TASK].iter().filter_map(|name| alert.label(name)).collect();
    format!("{} {}", alert.name(), names.join("/")).trim_end().to_owned()
}
