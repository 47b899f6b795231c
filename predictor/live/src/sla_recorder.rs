//! Records SLA outcomes, and prunes outcomes and forecasts that are past retention.

use std::iter::successors;
use std::time::Duration;

use landfall_engine::{Engine, Snapshot};
use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::deadline;
use landfall_store::{SlaOutcome, Store, StoreError};
use tokio::time::{sleep, timeout};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// A result may be committed this long after its timestamp.
const OVERLAP: Millis = Millis::minutes(10);
/// After a restart, only this many of a paused workflow's latest ticks are looked at.
const MAX_PAUSED_TICKS: usize = 10_000;
const PRUNE_INTERVAL: Millis = Millis::hours(1);

#[derive(Default)]
struct SlaOutcomeRecorder {
    recorded_at: Option<Moment>,
    pruned_at: Moment,
}

pub async fn run(engine: Engine) {
    let (mut recorder, mut change_counters) =
        (SlaOutcomeRecorder::default(), engine.change_counters());
    loop {
        change_counters.mark_unchanged();
        let mut interval = MAX_INTERVAL;
        if let Some(snapshot) = engine.snapshot().await {
            if let Err(error) = recorder.record(engine.store(), &snapshot).await {
                tracing::warn!("cannot record SLA outcomes: {error}");
            }
            interval = until_next_deadline(&snapshot).map_or(interval, |until| until.min(interval));
        }
        let _ = tokio::join!(sleep(MIN_INTERVAL), timeout(interval, change_counters.changed()));
    }
}

impl SlaOutcomeRecorder {
    async fn record(&mut self, store: &Store, snapshot: &Snapshot) -> Result<(), StoreError> {
        let (now, term) = (snapshot.at, snapshot.term);
        let retention = snapshot.project.settings.retention;
        let since = self.recorded_at.map_or(now - retention.history, |last| last - OVERLAP);
        store.record_sla_outcomes(term, since, now).await?;
        store
            .record_paused_misses(term, paused_misses(snapshot, self.recorded_at.unwrap_or(since)))
            .await?;
        self.recorded_at = Some(now);
        if now - self.pruned_at >= PRUNE_INTERVAL.min(retention.forecasts) {
            let (forecasts, outcomes) = (now - retention.forecasts, now - retention.history);
            while store.prune_forecasts(term, forecasts, outcomes).await? {}
            self.pruned_at = now;
        }
        Ok(())
    }
}

/// The SLAs of ticks that a pause holds back, whose deadlines have passed since `since`.
fn paused_misses(snapshot: &Snapshot, since: Moment) -> Vec<SlaOutcome> {
    let mut misses = Vec::new();
    for (name, pause) in snapshot.pauses.iter().filter(|(_, pause)| !pause.waives_slas) {
        let workflow = snapshot.project.definitions.workflows.get(name);
        let Some((workflow, first)) = workflow.zip(pause.first_tick) else { continue };
        let timetable = &workflow.timetable;
        for (task, sla) in workflow.tasks.iter().filter_map(|task| Some((task, task.sla?))) {
            let earlier = |tick: &Tick| timetable.last_at_or_before(tick.at - Millis(1));
            let ticks = successors(timetable.last_at_or_before(snapshot.at), earlier);
            let due = ticks.take(MAX_PAUSED_TICKS).take_while(|tick| tick.at >= first);
            let due = due.map(|tick| (tick.at, deadline(sla.due, &tick, timetable.zone())));
            let due = due.take_while(|due| due.1 >= since).filter(|due| due.1 < snapshot.at);
            misses.extend(due.map(|(scheduled_at, deadline)| SlaOutcome {
                workflow: name.clone(),
                task: task.name.clone(),
                owner: task.owner.clone(),
                scheduled_at,
                deadline,
                ..SlaOutcome::default()
            }));
        }
    }
    misses
}

fn until_next_deadline(snapshot: &Snapshot) -> Option<Duration> {
    let plan = snapshot.graph.plan();
    let deadlines =
        plan.instances().filter_map(|instance| Some(plan.sla_deadline(instance)?.deadline));
    let next = deadlines.filter(|&deadline| deadline >= snapshot.at).min()?;
    Some(Duration::from_millis((next - snapshot.at).0 as u64 + 1))
}
