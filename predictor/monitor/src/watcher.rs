//! The loop that raises alerts: it gathers the situation, has it judged, and states the result.

use std::sync::{Arc, Weak};
use std::time::Duration;

use landfall_alerting::{Alert, Alerter, ReportKind, annotation};
use landfall_engine::{Engine, Pulse, Role, Snapshot, now};
use landfall_project::Project;
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{OutcomeFilter, Store, StoreError, Term};
use tokio::sync::{Notify, watch};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until};

use crate::alerts::{
    Judge, LAPSE_NOTICED, LATELY, Records, Situation, Standing, prospects, standings,
};
use crate::machines::Machines;
use crate::{Monitor, MonitorError, Outlook, heartbeat, logs, reports};

const REST_WHILE_WAITING: Duration = Duration::from_millis(500);
const REST_AFTER_ERROR: Duration = Duration::from_secs(1);
const REREAD_EVERY: Millis = Millis::minutes(1);
const ASK_FOR_REPORTS_EVERY: Millis = Millis::seconds(15);
/// Alerts that differ only in their wording, such as a time that has passed, are stated this often.
const REWORD_EVERY: Millis = Millis::seconds(10);
/// How long a digest waits for the first forecast.
const DIGEST_PATIENCE: Millis = Millis::minutes(5);
/// An attempt's end may be committed this long after the time that it bears.
const OVERLAP: Millis = Millis::minutes(10);

/// Says what is wrong.
#[derive(Clone)]
pub struct Watcher {
    pub engine: Engine,
    pub monitor: Monitor,
    pub alerter: Alerter,
    /// Why the project's files, as they are now, could not be published at all.
    pub rejection: watch::Receiver<Option<String>>,
}

struct Watch<'a> {
    watcher: &'a Watcher,
    term: Term,
    /// `None` until what was last stated has been read.
    judge: Option<Judge>,
    stated: Option<(Vec<Alert>, Moment)>,
    since: Moment,
    records: Records,
    /// When the records were read, and the pulse just before. `None` once they are known to be old.
    read: Option<(Moment, Pulse)>,
    /// The records are read again at the first turn after this.
    reread_at: Moment,
    graph: Weak<InstanceGraph>,
    diagnosed_until: Option<Moment>,
    reported_at: Moment,
}

impl Watcher {
    /// Whenever this node leads: raises alerts, answers reports, follows logs and sends the
    /// heartbeat. It goes on until it is dropped, and needs a runtime with several threads.
    pub async fn run(self) {
        loop {
            match self.engine.snapshot().await.map(|it| (it.term, it.project)) {
                Some((term, project)) => self.watch(term, project).await,
                None => sleep(REST_WHILE_WAITING).await,
            }
        }
    }

    /// Returns when the term is over.
    async fn watch(&self, term: Term, project: Arc<Project>) {
        let (projects, decided) = (watch::Sender::new(project), watch::Sender::new(now()));
        let found = Notify::new();
        let watch = Watch {
            watcher: self,
            term,
            judge: None,
            stated: None,
            since: now(),
            records: Records::default(),
            read: None,
            reread_at: Moment(0),
            graph: Weak::new(),
            diagnosed_until: None,
            reported_at: Moment(0),
        };
        tokio::select! {
            () = watch.run(&projects, &decided, &found) => {}
            never = logs::follow(&self.engine, term, projects.subscribe(), &found) => match never {},
            never = heartbeat::beat(&self.engine, projects.subscribe(), decided.subscribe()) => match never {},
        }
    }
}

impl Watch<'_> {
    /// Each rest grows with what a turn costs, so watching takes a bounded share of the machine.
    async fn run(
        mut self,
        projects: &watch::Sender<Arc<Project>>,
        decided: &watch::Sender<Moment>,
        found: &Notify,
    ) {
        let Watcher { engine, monitor, rejection, .. } = self.watcher;
        let (mut pulse, mut outlooks) = (engine.pulse(), monitor.outlooks());
        let (mut rejection, mut last_error) = (rejection.clone(), None);
        loop {
            let (seen, began) = (*pulse.borrow_and_update(), Instant::now());
            let outlook = outlooks.borrow_and_update().clone();
            let rejected = rejection.borrow_and_update().clone();
            // A node that drains has given up its slots, which is no trouble.
            let snapshot = engine.snapshot().await.filter(|_| engine.health().role == Role::Leader);
            let Some(snapshot) = snapshot else {
                if engine.health().role == Role::Standby {
                    return;
                }
                sleep(REST_WHILE_WAITING).await;
                continue;
            };
            if snapshot.term != self.term {
                return;
            }
            projects.send_if_modified(|project| {
                !Arc::ptr_eq(&std::mem::replace(project, snapshot.project.clone()), project)
            });
            let turned = self.turn(&snapshot, seen, outlook.as_deref(), rejected.as_deref()).await;
            if let Err(error) = turned.map_err(|error| error.to_string()) {
                if last_error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!("cannot raise alerts: {error}");
                }
                (self.judge, self.stated, self.read) = (None, None, None);
                sleep(REST_AFTER_ERROR).await;
                continue;
            }
            (last_error, _) = (None, decided.send_replace(snapshot.at));

            let (took, ended) = (began.elapsed(), Instant::now());
            let rest = |times: u32, least, most| {
                let (least, most) = (Duration::from_millis(least), Duration::from_millis(most));
                ended + (took * times).clamp(least, most)
            };
            let until_reread = (self.reread_at - now()).0.max(0).unsigned_abs() + 1;
            let mut due = rest(2000, 5000, 30_000).min(ended + Duration::from_millis(until_reread));
            drop((snapshot, outlook));
            sleep_until(rest(1, 20, 500)).await;
            loop {
                let soon = tokio::select! {
                    () = sleep_until(due) => break,
                    () = found.notified() => {
                        self.read = None;
                        break;
                    }
                    Ok(()) = pulse.changed() => match pulse.borrow().failures == seen.failures {
                        true => rest(50, 500, 5000),
                        false => rest(5, 50, 1000),
                    },
                    Ok(()) = outlooks.changed() => rest(10, 100, 1000),
                    Ok(()) = rejection.changed() => break,
                };
                due = due.min(soon);
            }
        }
    }

    async fn turn(
        &mut self,
        snapshot: &Snapshot,
        pulse: Pulse,
        outlook: Option<&Outlook>,
        rejection: Option<&str>,
    ) -> Result<(), MonitorError> {
        let now = snapshot.at;
        let mut judge = match self.judge.take() {
            Some(judge) => judge,
            None => self.restore_judge(snapshot).await?,
        };
        self.refresh_records(snapshot, pulse).await?;
        let machines = &Machines::survey(&self.watcher.engine).await?;
        let (records, watching_since) = (&self.records, self.since);
        let situation =
            Situation { snapshot, outlook, records, machines, rejection, watching_since };
        let alerts = block_in_place(|| judge.decide(situation));
        let is_news = self.stated.as_ref().is_none_or(|(stated, at)| {
            !stated.iter().map(essence).eq(alerts.iter().map(essence))
                || (now - *at >= REWORD_EVERY && *stated != alerts)
        });
        if is_news {
            self.watcher.alerter.state(alerts.clone()).await?;
            self.stated = Some((alerts, now));
        }
        self.judge = Some(judge);
        if now - self.reported_at >= ASK_FOR_REPORTS_EVERY {
            send_reports(self.watcher.engine.store(), &self.watcher.alerter, situation).await?;
            // One that waits for the first forecast is sent as soon as there is one.
            self.reported_at = if outlook.is_some() { now } else { self.reported_at };
        }
        Ok(())
    }

    async fn restore_judge(&self, snapshot: &Snapshot) -> Result<Judge, MonitorError> {
        let firing = self.watcher.alerter.firing().await?;
        let kept = snapshot.project.settings.monitoring.keep_firing;
        let ended = self.watcher.engine.store().ended_alerts(snapshot.at - kept).await?;
        let ended = ended.into_iter().filter_map(|record| {
            let alert = Alert { labels: record.labels, annotations: record.annotations };
            Some((alert, record.since..record.ended_at?))
        });
        Ok(Judge::restore(firing, ended.collect()))
    }

    async fn refresh_records(
        &mut self,
        snapshot: &Snapshot,
        pulse: Pulse,
    ) -> Result<(), MonitorError> {
        let (store, now, records) = (self.watcher.engine.store(), snapshot.at, &self.records);
        let has_troubles = !(records.setbacks.is_empty() && records.misses.is_empty());
        let graph = std::mem::replace(&mut self.graph, Arc::downgrade(&snapshot.graph));
        let (plan, is_replanned) = (snapshot.graph.plan(), !graph.ptr_eq(&self.graph));
        let deadlines = || plan.instances().filter_map(|it| Some(plan.promise(it)?.deadline));
        // A failure adds a record, and so does a deadline that passes or a new plan with a run
        // that is past its own. Any other change can only mend one.
        let is_current = self.read.is_some_and(|(at, seen)| {
            now < self.reread_at
                && seen.failures == pulse.failures
                && !is_replanned
                && (seen.changes == pulse.changes || !has_troubles)
                && !deadlines().any(|deadline| (at..now).contains(&deadline))
        });
        if !is_current {
            let kept = snapshot.project.settings.monitoring.keep_firing;
            let since = now - kept - LAPSE_NOTICED;
            let undiagnosed = self.diagnosed_until.map_or(since, |until| until - OVERLAP);
            let has_more = logs::diagnose_failures(store, snapshot, undiagnosed).await?;
            self.records = read_records(store, since, now).await?;
            self.read = Some((now, pulse));
            self.reread_at = if has_more { now } else { now + REREAD_EVERY };
            self.diagnosed_until = if has_more { self.diagnosed_until } else { Some(now) };
        }
        self.reread_at = deadlines().filter(|&it| it >= now).fold(self.reread_at, Moment::min);
        Ok(())
    }
}

/// The SLAs that were still owed at the moment of a forecast. Any node may ask. It needs a runtime
/// with several threads.
pub async fn standings_in(store: &Store, outlook: &Outlook) -> Result<Vec<Standing>, StoreError> {
    let snapshot = &outlook.snapshot;
    let since = snapshot.at - snapshot.project.settings.monitoring.keep_firing;
    let (records, machines) =
        (&read_records(store, since, snapshot.at).await?, &Machines::default());
    let (outlook, rejection, watching_since) = (Some(outlook), None, snapshot.at);
    let situation = Situation { snapshot, outlook, records, machines, rejection, watching_since };
    Ok(block_in_place(|| standings(situation)))
}

async fn read_records(store: &Store, since: Moment, now: Moment) -> Result<Records, StoreError> {
    let setbacks = store.setbacks(since, now).await?;
    let later = if setbacks.is_empty() { Vec::new() } else { store.later_successes(since).await? };
    // From a midnight, so that the start of a gap that goes on growing does not move with the clock.
    let midnight = Moment(since.0 - since.0.rem_euclid(Millis::days(1).0));
    Ok(Records {
        passed_over: store.passed_over(midnight.min(now - LATELY), now - LATELY).await?,
        setbacks,
        later_successes: later.into_iter().map(|(of, task, at)| ((of, task), at)).collect(),
        misses: store.misses(since, now).await?,
        losses: store.losses(now - LATELY).await?,
        sightings: store.sightings(now - LATELY).await?,
    })
}

/// What must reach the router without delay when it changes.
fn essence(alert: &Alert) -> impl PartialEq {
    let names = [annotation::LEVEL, annotation::OUTCOME, annotation::LOG, annotation::COUNT];
    // A miss loses its cause when the task lands, and must not then be told as still running.
    let has_cause = alert.annotation(annotation::CAUSE).is_some();
    let has_remedy = alert.annotation(annotation::REMEDY).is_some();
    (&alert.labels, names.map(|name| alert.annotation(name)), has_cause, has_remedy)
}

async fn send_reports(
    store: &Store,
    alerter: &Alerter,
    situation: Situation<'_>,
) -> Result<(), MonitorError> {
    let (due, now) = (alerter.due_reports().await?, situation.snapshot.at);
    let Some(earliest) = due.iter().map(|it| it.at).min() else { return Ok(()) };
    let since = match due.iter().any(|it| it.kind == ReportKind::Weekly) {
        true => earliest - reports::WEEK - reports::WEEK,
        false => now - reports::DAY,
    };
    let filter = OutcomeFilter { first_deadline: Some(since), ..OutcomeFilter::default() };
    let outcomes = store.sla_outcomes(&filter, None, u32::MAX).await?;
    let prospects = block_in_place(|| prospects(situation));
    let risks = situation.outlook.map(|outlook| &*outlook.risks);
    for due in due {
        let sections = match due.kind {
            ReportKind::Weekly => reports::weekly(&due, &outcomes),
            _ if risks.is_none() && now - situation.watching_since < DIGEST_PATIENCE => continue,
            _ => reports::digest(&due, &prospects, risks.unwrap_or_default(), &outcomes, now),
        };
        alerter.send(due.with(sections)).await?;
    }
    Ok(())
}
