//! The alert loop: gathers the inputs, evaluates the rules, and passes the alerts to the alerter.

use std::sync::{Arc, Weak};
use std::time::Duration;

use landfall_alerting::{Alert, Alerter, ReportKind, annotation};
use landfall_engine::{ChangeCounters, Engine, Role, Snapshot, now};
use landfall_live::{EVENT_FIRING_WINDOW, LiveForecast, Monitor};
use landfall_model::time::{Millis, Moment};
use landfall_project::Project;
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_store::{OutcomeFilter, Store, StoreError, Term};
use tokio::sync::{Notify, watch};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until};

use crate::alerts::{
    EXPIRY_GRACE, Incidents, Records, RuleEvaluator, RuleInput, SlaStatus, sla_statuses,
    upcoming_slas,
};
use crate::service_health::ServiceHealth;
use crate::{RulesError, heartbeat, logs, reports};

const STANDBY_POLL_INTERVAL: Duration = Duration::from_millis(500);
const ERROR_BACKOFF: Duration = Duration::from_secs(1);
const REREAD_INTERVAL: Millis = Millis::minutes(1);
const REPORT_POLL_INTERVAL: Millis = Millis::seconds(15);
/// Alerts that differ only in their text, such as an elapsed time, are updated this often.
const TEXT_UPDATE_INTERVAL: Millis = Millis::seconds(10);
/// How long a digest waits for the first forecast.
const DIGEST_FORECAST_TIMEOUT: Millis = Millis::minutes(5);
/// An attempt's end may be committed this long after its timestamp.
const OVERLAP: Millis = Millis::minutes(10);

/// Raises alerts and sends reports while this node leads.
#[derive(Clone)]
pub struct Watcher {
    pub engine: Engine,
    pub monitor: Monitor,
    pub alerter: Alerter,
    /// The error, if the project's current files could not be published.
    pub rejection: watch::Receiver<Option<String>>,
}

struct WatchSession<'a> {
    watcher: &'a Watcher,
    term: Term,
    /// `None` until the stored alerts and incidents have been read.
    evaluator: Option<(RuleEvaluator, Incidents)>,
    last_sent: Option<(Vec<Alert>, Moment)>,
    since: Moment,
    records: Records,
    /// When the records were read, and the change counters just before. `None` once stale.
    read: Option<(Moment, ChangeCounters)>,
    /// The records are read again in the first cycle after this.
    reread_at: Moment,
    graph: Weak<InstanceGraph>,
    diagnosed_until: Option<Moment>,
    reported_at: Moment,
}

impl Watcher {
    /// Raises alerts, sends reports, tails logs and sends the heartbeat whenever this node leads.
    /// Runs until dropped, and needs a multi-threaded runtime.
    pub async fn run(self) {
        loop {
            match self.engine.snapshot().await.map(|snapshot| (snapshot.term, snapshot.project)) {
                Some((term, project)) => self.watch(term, project).await,
                None => sleep(STANDBY_POLL_INTERVAL).await,
            }
        }
    }

    /// Returns when the term is over.
    async fn watch(&self, term: Term, project: Arc<Project>) {
        let (projects, decided) = (watch::Sender::new(project), watch::Sender::new(now()));
        let found = Notify::new();
        let watch = WatchSession {
            watcher: self,
            term,
            evaluator: None,
            last_sent: None,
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

impl WatchSession<'_> {
    /// Each wait grows with the cost of a cycle, which bounds the loop's CPU share.
    async fn run(
        mut self,
        projects: &watch::Sender<Arc<Project>>,
        decided: &watch::Sender<Moment>,
        found: &Notify,
    ) {
        let Watcher { engine, monitor, rejection, .. } = self.watcher;
        let (mut change_counters, mut live_forecasts) =
            (engine.change_counters(), monitor.live_forecasts());
        let (mut rejection, mut last_error) = (rejection.clone(), None);
        loop {
            let (seen, began) = (*change_counters.borrow_and_update(), Instant::now());
            let live_forecast = live_forecasts.borrow_and_update().clone();
            let rejected = rejection.borrow_and_update().clone();
            // A draining node has given up its slots, which must not raise alerts.
            let snapshot = engine.snapshot().await.filter(|_| engine.health().role == Role::Leader);
            let Some(snapshot) = snapshot else {
                if engine.health().role == Role::Standby {
                    return;
                }
                sleep(STANDBY_POLL_INTERVAL).await;
                continue;
            };
            if snapshot.term != self.term {
                return;
            }
            projects.send_if_modified(|project| {
                !Arc::ptr_eq(&std::mem::replace(project, snapshot.project.clone()), project)
            });
            let result =
                self.cycle(&snapshot, seen, live_forecast.as_deref(), rejected.as_deref()).await;
            if let Err(error) = result.map_err(|error| error.to_string()) {
                if last_error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!("cannot raise alerts: {error}");
                }
                (self.evaluator, self.last_sent, self.read) = (None, None, None);
                sleep(ERROR_BACKOFF).await;
                continue;
            }
            (last_error, _) = (None, decided.send_replace(snapshot.at));

            let (took, ended) = (began.elapsed(), Instant::now());
            let wake_after = |multiplier: u32, min, max| {
                let (min, max) = (Duration::from_millis(min), Duration::from_millis(max));
                ended + (took * multiplier).clamp(min, max)
            };
            let until_reread = (self.reread_at - now()).0.max(0).unsigned_abs() + 1;
            let mut due =
                wake_after(2000, 5000, 30_000).min(ended + Duration::from_millis(until_reread));
            let after_failure = wake_after(1, 50, 1000);
            drop((snapshot, live_forecast));
            sleep_until(wake_after(1, 20, 500)).await;
            loop {
                let soon = tokio::select! {
                    () = sleep_until(due) => break,
                    () = found.notified() => {
                        self.read = None;
                        break;
                    }
                    Ok(()) = change_counters.changed() => match change_counters.borrow().failures == seen.failures {
                        true => wake_after(50, 500, 5000),
                        false => after_failure,
                    },
                    Ok(()) = live_forecasts.changed() => match live_forecasts.borrow().as_ref().and_then(|live| live.provisional_at) {
                        Some(_) => after_failure,
                        None => wake_after(10, 100, 1000),
                    },
                    Ok(()) = rejection.changed() => break,
                };
                due = due.min(soon);
            }
        }
    }

    async fn cycle(
        &mut self,
        snapshot: &Snapshot,
        changes: ChangeCounters,
        live_forecast: Option<&LiveForecast>,
        rejection: Option<&str>,
    ) -> Result<(), RulesError> {
        let now = snapshot.at;
        let store = self.watcher.engine.store();
        let (mut evaluator, mut incidents) = match self.evaluator.take() {
            Some(state) => state,
            None => {
                (self.restore_evaluator(snapshot).await?, read_incidents(store, snapshot).await?)
            }
        };
        self.refresh_records(snapshot, changes).await?;
        let health = &ServiceHealth::collect(&self.watcher.engine).await?;
        let (records, watching_since) = (&self.records, self.since);
        let input =
            RuleInput { snapshot, live_forecast, records, health, rejection, watching_since };
        let alerts = block_in_place(|| evaluator.decide(input, &mut incidents));
        let (changed, held_up) = incidents.set.take_changes();
        if !(changed.is_empty() && held_up.is_empty()) {
            store.put_incidents(self.term, &changed, &held_up).await?;
            // Only then do the records follow the instances of these incidents.
            self.read = None;
        }
        let has_changed = self.last_sent.as_ref().is_none_or(|(last_sent, at)| {
            !last_sent.iter().map(urgent_fields).eq(alerts.iter().map(urgent_fields))
                || (now - *at >= TEXT_UPDATE_INTERVAL && *last_sent != alerts)
        });
        if has_changed {
            self.watcher.alerter.set_firing(alerts.clone()).await?;
            self.last_sent = Some((alerts, now));
        }
        if now - self.reported_at >= REPORT_POLL_INTERVAL {
            send_reports(store, &self.watcher.alerter, input, &incidents).await?;
            // Keep polling until the first forecast, so that a waiting digest is sent promptly.
            self.reported_at = if live_forecast.is_some() { now } else { self.reported_at };
        }
        self.evaluator = Some((evaluator, incidents));
        Ok(())
    }

    async fn restore_evaluator(&self, snapshot: &Snapshot) -> Result<RuleEvaluator, RulesError> {
        let firing = self.watcher.alerter.firing().await?;
        let keep_firing = snapshot.project.settings.monitoring.keep_firing;
        let ended = self.watcher.engine.store().ended_alerts(snapshot.at - keep_firing).await?;
        let ended = ended.into_iter().filter_map(|record| {
            let alert = Alert::from_parts(record.labels, record.annotations);
            Some((alert, record.since..record.ended_at?))
        });
        Ok(RuleEvaluator::restore(firing, ended.collect()))
    }

    async fn refresh_records(
        &mut self,
        snapshot: &Snapshot,
        changes: ChangeCounters,
    ) -> Result<(), RulesError> {
        let (store, now, records) = (self.watcher.engine.store(), snapshot.at, &self.records);
        let has_failures = !(records.failed_instances.is_empty()
            && records.misses.is_empty()
            && records.incidents.is_empty());
        let graph = std::mem::replace(&mut self.graph, Arc::downgrade(&snapshot.graph));
        let (plan, is_replanned) = (snapshot.graph.plan(), !graph.ptr_eq(&self.graph));
        let deadlines =
            || plan.instances().filter_map(|instance| Some(plan.sla_deadline(instance)?.deadline));
        // A failure, a passing deadline, or a new plan with an overdue run can add a record. Any
        // other change can only resolve one.
        let is_current = self.read.is_some_and(|(at, seen)| {
            now < self.reread_at
                && seen.failures == changes.failures
                && !is_replanned
                && (seen.changes == changes.changes || !has_failures)
                && !deadlines().any(|deadline| (at..now).contains(&deadline))
        });
        if !is_current {
            let keep_firing = snapshot.project.settings.monitoring.keep_firing;
            let since = now - keep_firing - EXPIRY_GRACE;
            let undiagnosed = self.diagnosed_until.map_or(since, |until| until - OVERLAP);
            let has_more = logs::diagnose_failures(store, snapshot, undiagnosed).await?;
            self.records = read_records(store, since, now).await?;
            self.read = Some((now, changes));
            self.reread_at = if has_more { now } else { now + REREAD_INTERVAL };
            self.diagnosed_until = if has_more { self.diagnosed_until } else { Some(now) };
        }
        self.reread_at =
            deadlines().filter(|&deadline| deadline >= now).fold(self.reread_at, Moment::min);
        Ok(())
    }
}

/// Returns the SLAs open at the time of a forecast, on any node. Needs a multi-threaded runtime.
pub async fn sla_statuses_in(
    store: &Store,
    live_forecast: &LiveForecast,
) -> Result<Vec<SlaStatus>, StoreError> {
    let snapshot = &live_forecast.snapshot;
    let since = snapshot.at - snapshot.project.settings.monitoring.keep_firing;
    let until = live_forecast.provisional_at.unwrap_or(snapshot.at);
    let (records, health) = (&read_records(store, since, until).await?, &ServiceHealth::default());
    let (live_forecast, rejection, watching_since) = (Some(live_forecast), None, snapshot.at);
    let input = RuleInput { snapshot, live_forecast, records, health, rejection, watching_since };
    let incidents = read_incidents(store, snapshot).await?;
    Ok(block_in_place(|| sla_statuses(input, incidents)))
}

async fn read_incidents(store: &Store, snapshot: &Snapshot) -> Result<Incidents, StoreError> {
    let since = snapshot.at - snapshot.project.settings.monitoring.keep_firing - EXPIRY_GRACE;
    let (incidents, held_up) = store.recent_incidents(since).await?;
    Ok(Incidents::restore(incidents, held_up, store.last_incident().await?))
}

async fn read_records(store: &Store, since: Moment, now: Moment) -> Result<Records, StoreError> {
    let failed_instances = store.failed_instances(since, now).await?;
    let later =
        if failed_instances.is_empty() { Vec::new() } else { store.later_successes(since).await? };
    // Start at midnight, so that the start of a growing gap does not move with the clock.
    let midnight = Moment(since.0 - since.0.rem_euclid(Millis::days(1).0));
    Ok(Records {
        skipped_ticks: store
            .skipped_ticks(midnight.min(now - EVENT_FIRING_WINDOW), now - EVENT_FIRING_WINDOW)
            .await?,
        failed_instances,
        later_successes: later
            .into_iter()
            .map(|(workflow, task, at)| ((workflow, task), at))
            .collect(),
        misses: store.sla_misses(since, now).await?,
        waivers: store.sla_waivers(since).await?,
        incidents: store.open_incidents().await?,
        finished: store.finished_in_incidents().await?,
        repairs: store.repairs_since(since).await?,
        losses: store.worker_losses(now - EVENT_FIRING_WINDOW).await?,
        volume_anomalies: store.volume_anomalies(now - EVENT_FIRING_WINDOW).await?,
        log_matches: store.log_matches_since(now - EVENT_FIRING_WINDOW).await?,
    })
}

/// Returns the fields whose changes must reach the router at once.
fn urgent_fields(alert: &Alert) -> impl PartialEq {
    use annotation::{
        COUNT, HANDLED_BY, HOLDS_UP, INCIDENT, LANDED, LEVEL, LOG, MENDED_BY, OCCURRENCE, OUTCOME,
    };
    let names =
        [LEVEL, OUTCOME, LOG, COUNT, INCIDENT, OCCURRENCE, HOLDS_UP, HANDLED_BY, MENDED_BY, LANDED];
    let has_cause = alert.annotation(annotation::CAUSE).is_some();
    let has_remedy = alert.annotation(annotation::REMEDY).is_some();
    let has_mend_by = alert.annotation(annotation::MEND_BY).is_some();
    (&alert.labels, names.map(|name| alert.annotation(name)), has_cause, has_remedy, has_mend_by)
}

async fn send_reports(
    store: &Store,
    alerter: &Alerter,
    input: RuleInput<'_>,
    incidents: &Incidents,
) -> Result<(), RulesError> {
    let (due, now) = (alerter.due_reports().await?, input.snapshot.at);
    let Some(earliest) = due.iter().map(|report| report.at).min() else { return Ok(()) };
    let since = match due.iter().any(|report| report.kind == ReportKind::Weekly) {
        true => earliest - reports::WEEK - reports::WEEK,
        false => now - reports::DAY,
    };
    let filter = OutcomeFilter { first_deadline: Some(since), ..OutcomeFilter::default() };
    let outcomes = store.sla_outcomes(&filter, None, u32::MAX).await?;
    let upcoming_slas = block_in_place(|| upcoming_slas(input, incidents));
    let risks = input.live_forecast.map(|live| &*live.risks);
    for due in due {
        let sections = match due.kind {
            ReportKind::Weekly => reports::weekly(&due, &outcomes),
            _ if risks.is_none() && now - input.watching_since < DIGEST_FORECAST_TIMEOUT => {
                continue;
            }
            _ => reports::digest(&due, &upcoming_slas, risks.unwrap_or_default(), &outcomes, now),
        };
        alerter.send(due.with(sections)).await?;
    }
    Ok(())
}
