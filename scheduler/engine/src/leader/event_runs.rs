//! Turns written tables, ended runs, files and webhook calls into runs.
//!
//! An event is stored in the transaction that records its cause, and removed in the one that
//! creates its run. So each starts one run, wherever the leader stops.

use std::collections::HashMap;
use std::sync::Arc;

use landfall_model::event::{CausingRun, Event, EventKind};
use landfall_model::state::InstanceState;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::events::{Batch, Subscribers, accepts, tick_of_event};
use landfall_scheduler::subscription::Gather;
use landfall_scheduler::workflow::Workflow;
use landfall_store::{Change, Instance, Origin, PendingEvent, Run, RunKey, SeenEvent, digest};

use super::ticks::open_run_limit;
use super::{SchedulerState, Staleness};
use crate::error::Result;
use crate::{Mode, Refusal, Reply};

/// Files and webhook calls are refused while this many events await a workflow.
const MAX_PENDING_EVENTS: usize = 10_000;
/// An observed result may be this much older than Landfall's first sight of its workflow.
const REPORT_DELAY: Millis = Millis::minutes(2);

/// An event, and a workflow that it starts.
type Delivery = (String, Event);

impl SchedulerState {
    /// A foreground run ignores other workflows, so it has no subscribers.
    pub(super) async fn load_events(&mut self) -> Result<()> {
        if self.engine.settings().mode != Mode::Service {
            return Ok(());
        }
        let versions = self.current.iter().flat_map(|current| current.versions.values());
        self.subscribers = Subscribers::of(versions.map(|version| &version.workflow));
        for PendingEvent { number, workflow, event } in self.store().pending_events().await? {
            self.event_queues.restore(&workflow, number, event);
        }
        Ok(())
    }

    /// Queues the events of an instance whose state has just changed.
    pub(super) fn on_instance_changed(&mut self, run: RunKey, position: usize) {
        let deliveries = self.table_events(run, position);
        deliveries.into_iter().for_each(|(workflow, event)| self.queue_event(workflow, event));
    }

    pub(super) fn on_run_ended(&mut self, run: RunKey) {
        let deliveries = self.end_events(run);
        deliveries.into_iter().for_each(|(workflow, event)| self.queue_event(workflow, event));
    }

    /// Queues the events of an observed run that was `before` and had the `earlier` instances.
    pub async fn on_run_observed(
        &mut self,
        before: &Run,
        earlier: &[Instance],
        now: Moment,
    ) -> Result<()> {
        if self.subscribers.is_empty() {
            return Ok(());
        }
        let states: HashMap<_, _> = earlier.iter().map(|old| (&old.task, old.state)).collect();
        let mut deliveries = Vec::new();
        for position in 0..self.runs[&before.id].instances.len() {
            let Instance { task, state, .. } = &self.runs[&before.id].instances[position];
            if states.get(task) != Some(state) {
                deliveries.extend(self.table_events(before.id, position));
            }
        }
        if self.runs[&before.id].run.state != before.state {
            deliveries.extend(self.end_events(before.id));
        }
        let id = self.runs[&before.id].run.external_id.clone();
        for (workflow, event) in deliveries {
            // A source's first report brings its history, which is no news.
            let states = [&workflow, &before.workflow].map(|name| self.workflows.get(name));
            let known_since = states.into_iter().flatten().map(|state| state.first_published).max();
            // Later reports can have a run recorded again, so a change of state is not enough.
            let identity = serde_json::json!([id, event.kind, event.at]).to_string();
            if Some(event.at + REPORT_DELAY) >= known_since
                && self.is_first_sight(&workflow, digest(identity.as_bytes()), false, now).await?
            {
                self.queue_event(workflow, Event { at: now, ..event });
            }
        }
        Ok(())
    }

    /// Accepts the files or webhook calls whose digests are new.
    pub async fn receive_events(
        &mut self,
        workflow: &str,
        received: Vec<(String, EventKind)>,
        now: Moment,
    ) -> Result<Reply> {
        let definition = Arc::clone(&self.latest(workflow)?.version.workflow);
        let events =
            received.into_iter().map(|(key, kind)| (key, Event { at: now, kind, cause: None }));
        let events = Vec::from_iter(events);
        if !events.iter().all(|(_, event)| accepts(&definition, event)) {
            Err(Refusal::Conflict(format!(
                "`{workflow}` takes no such event now; see its `on`, `start` and `end`"
            )))?;
        }
        if self.event_queues.count(workflow) >= MAX_PENDING_EVENTS {
            Err(Refusal::Conflict(format!(
                "{MAX_PENDING_EVENTS} events await runs of `{workflow}`; send this one again later"
            )))?;
        }
        let mut accepted = 0;
        for (key, event) in events {
            let is_file = matches!(event.kind, EventKind::File { .. });
            if self.is_first_sight(workflow, key, is_file, now).await? {
                self.queue_event(workflow.to_owned(), event);
                accepted += 1;
            }
        }
        let first_new = RunKey(self.keys.last_run.0 + 1);
        self.start_due_runs(now).await?;
        let is_own = |run: &&Run| {
            run.workflow == workflow && run.events.last().is_some_and(|event| event.at == now)
        };
        let run = self.runs.range(first_new..).map(|(_, live)| &live.run).rfind(is_own);
        Ok(Reply::Received { accepted, run: run.map(|run| run.id) })
    }

    /// Creates the runs whose events are due.
    pub(super) async fn start_due_runs(&mut self, now: Moment) -> Result<()> {
        let is_due = self.event_queues.next_wake().is_some_and(|wake| wake <= now);
        let is_loaded = self.staleness != Staleness::NeedsReload;
        let Some(current) = self.current.clone().filter(|_| is_due && is_loaded) else {
            return Ok(());
        };
        let mut open = HashMap::<&str, usize>::new();
        for run in self.runs.values().map(|live| &live.run) {
            *open.entry(&run.workflow).or_default() +=
                usize::from(run.is_open() && run.origin == Origin::Event);
        }
        let batches = self.event_queues.take_due(now, |name| {
            let workflow = current.versions.get(name).map(|version| &*version.workflow);
            let limit = workflow.map_or(usize::MAX, |own| open_run_limit(own.tasks.len()));
            (
                workflow.and_then(gather_of),
                limit.saturating_sub(open.get(name).map_or(0, |&count| count)),
            )
        });
        for Batch { workflow, at, numbers, events } in batches {
            self.batch.changes.push(Change::RemovePendingEvents(numbers));
            let source =
                self.latest(&workflow).ok().filter(|_| self.source_of(&workflow).is_none());
            let (Some(source), Some(last)) = (source, events.last()) else {
                tracing::warn!(
                    "dropped {} events of `{workflow}`, which was removed",
                    events.len()
                );
                continue;
            };
            let tick = tick_of_event(last, &source.version.workflow.timetable, at);
            let cause_tick = self.cause_tick(&workflow, last).await?;
            let run = self.new_run(&workflow, tick, Origin::Event, now);
            self.add_run(Run { events, cause_tick, ..run }, source);
            self.invalidate(Staleness::Plan);
        }
        Ok(())
    }

    /// The first tick of an event's chain, unless its deadlines are no concern of this run: because
    /// the cause was only repeated, or is older than the workflow.
    async fn cause_tick(&self, workflow: &str, event: &Event) -> Result<Option<Moment>> {
        let Some(cause) = &event.cause else { return Ok(None) };
        let earlier = self.store().events_since_tick(workflow, cause.first_tick).await?;
        let is_repeat =
            earlier.iter().any(|old| old.kind == event.kind && old.cause == event.cause);
        let is_old =
            self.workflows.get(workflow).is_some_and(|own| cause.first_tick < own.first_published);
        Ok((!is_repeat && !is_old).then_some(cause.first_tick))
    }

    fn table_events(&mut self, key: RunKey, position: usize) -> Vec<Delivery> {
        let Some(current) = self.current.as_ref().filter(|_| !self.subscribers.is_empty()) else {
            return Vec::new();
        };
        let live = &self.runs[&key];
        let (Instance { task, state, ended_at, .. }, version) =
            (&live.instances[position], &live.source.version);
        let writes = match version.project {
            Some(_) => &version.workflow.tasks[position].lineage.writes[..],
            None => current.project.tables().written_by(&live.run.workflow, task),
        };
        let watching = self.subscribers.of_writes(writes);
        if watching.is_empty() || !state.has_ended() || live.run.origin == Origin::Test {
            return Vec::new();
        }
        let written_at = ended_at.filter(|_| *state == InstanceState::Success);
        let deliveries = watching.into_iter().filter_map(|(subscriber, table)| {
            let kind = EventKind::Table { table: table.name.clone(), task: task.clone() };
            delivery(subscriber, &live.run, kind, written_at?)
        });
        let deliveries = deliveries.collect();
        // However it ended, the plan's expected runs are out of date.
        self.invalidate(Staleness::Plan);
        deliveries
    }

    fn end_events(&mut self, key: RunKey) -> Vec<Delivery> {
        let run = &self.runs[&key].run;
        let watching = self.subscribers.of_end(&run.workflow);
        let Some(at) = run.ended_at.filter(|_| !watching.is_empty() && run.origin != Origin::Test)
        else {
            return Vec::new();
        };
        let kind = EventKind::Workflow { state: run.state };
        let deliveries =
            watching.iter().filter_map(|own| delivery(own, run, kind.clone(), at)).collect();
        self.invalidate(Staleness::Plan);
        deliveries
    }

    fn queue_event(&mut self, workflow: String, event: Event) {
        let number = self.event_queues.push(&workflow, event.clone());
        self.batch.changes.push(Change::AddPendingEvent(PendingEvent { number, workflow, event }));
        self.invalidate(Staleness::Plan);
    }

    /// Returns whether a digest is new, and records it if so.
    async fn is_first_sight(
        &mut self,
        workflow: &str,
        digest: String,
        is_file: bool,
        now: Moment,
    ) -> Result<bool> {
        let is_new = !self.store().has_seen_event(workflow, &digest).await?;
        let seen = SeenEvent { workflow: workflow.to_owned(), digest, is_file, seen_at: now };
        self.batch.changes.extend(is_new.then_some(Change::AddSeenEvent(seen)));
        Ok(is_new)
    }
}

pub(super) fn gather_of(workflow: &Workflow) -> Option<Gather> {
    workflow.on.as_ref()?.gather
}

fn delivery(subscriber: &Workflow, run: &Run, kind: EventKind, at: Moment) -> Option<Delivery> {
    let earlier = run.events.last().and_then(|event| event.cause.as_ref());
    let chain =
        earlier.into_iter().flat_map(|own| own.earlier_workflows.iter().chain([&own.workflow]));
    let cause = CausingRun {
        workflow: run.workflow.clone(),
        run: run.id.0,
        ds: run.ds,
        period_start: run.period_start,
        period_end: run.period().period_end,
        first_tick: run.cause_tick.unwrap_or(run.tick),
        earlier_workflows: chain.cloned().collect(),
        is_backfill: run.origin == Origin::Backfill
            || run.backfill.is_some()
            || run.follows_backfill(),
    };
    let event = Event { at, kind, cause: Some(cause) };
    accepts(subscriber, &event).then(|| (subscriber.name.clone(), event))
}
