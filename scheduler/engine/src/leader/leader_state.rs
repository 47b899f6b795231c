//! The leader's in-memory state, and the steps of one scheduling cycle.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Decision;
use landfall_scheduler::plan::RunId;
use landfall_store::{AttemptEnd, AttemptKey, Change, InstanceProgress, Session, Stop, Term};

use super::active_plan::{ActivePlan, CycleContext};
use super::planner::Planner;
use super::ticks::MISSED_TICK_THRESHOLD;
use super::worker_backend::WorkerBackend;
use super::{SchedulerState, Staleness, assignment};
use crate::clock::instant;
use crate::command::Envelope;
use crate::error::Result;
use crate::worker::Order;
use crate::{Command, Engine, EngineError, EngineEvent, Mode, Refusal, SkipEvent, Snapshot, now};

const COMMAND_BATCH_SIZE: u32 = 64;
/// After this long in one cycle, results whose volume must be checked wait for the next. Otherwise
/// those that gather during an outage would delay dispatch and the renewal of the lease.
const VOLUME_CHECK_BUDGET: Duration = Duration::from_millis(250);

pub(super) struct LeaderState {
    pub scheduler: SchedulerState,
    /// `None` before the first plan, and while there is no release.
    pub plan: Option<ActivePlan>,
    planner: Planner,
    has_planned: bool,
}

impl LeaderState {
    /// Loads the state from the store: at startup, at takeover, and after a failed commit.
    pub async fn load(engine: &Engine, term: Term, backend: &WorkerBackend) -> Result<Self> {
        let scheduler = SchedulerState::load(engine, engine.store().last_keys(term).await?).await?;
        let held = backend.tracked_attempts(engine).await?;
        let mut state =
            Self { scheduler, plan: None, planner: Planner::default(), has_planned: false };
        let running = state
            .scheduler
            .attempts
            .values()
            .map(|(attempt, _)| (attempt.id, attempt.stop, attempt.worker.clone()));
        for (attempt, stop, worker) in running.collect::<Vec<_>>() {
            if !held.contains(&attempt) {
                let message = "the scheduler stopped while it ran".to_owned();
                let end = AttemptEnd::without_usage(AttemptStatus::Lost, now(), Some(message));
                state.end_attempt(attempt, end, now());
            } else if stop.is_some() {
                state.scheduler.batch.orders.push(Order::Kill { attempt, worker });
            }
        }
        state.scheduler.end_lost_cleanups(&held);
        Ok(state)
    }

    pub fn has_planned(&self) -> bool {
        self.has_planned
    }

    /// Returns the attempts whose results are left for the next cycle.
    pub async fn record_ends(
        &mut self,
        ends: &[(AttemptKey, AttemptEnd)],
        context: &CycleContext<'_>,
    ) -> Result<HashSet<AttemptKey>> {
        if self.plan.is_none() && !ends.is_empty() {
            self.plan = self.planner.plan(&mut self.scheduler, context).await?;
        }
        let (began, mut postponed) = (instant(), HashSet::new());
        for (attempt, end) in ends {
            if self.scheduler.end_cleanup(*attempt, end, context.now) {
                continue;
            }
            if self.scheduler.may_check_volume(end) && instant() - began > VOLUME_CHECK_BUDGET {
                postponed.insert(*attempt);
                continue;
            }
            let mut end = end.clone();
            let next_step = self.scheduler.check_volume(*attempt, &mut end).await?;
            self.end_attempt_with(*attempt, end, next_step, context.now);
        }
        Ok(postponed)
    }

    /// Applies the oldest commands, and returns whether there may be more.
    ///
    /// Any command but a trigger must be first in its cycle, since it reads earlier commits.
    pub async fn read_inbox(&mut self, now: Moment) -> Result<bool> {
        let commands = self.scheduler.store().queued_commands(COMMAND_BATCH_SIZE).await?;
        for (index, queued) in commands.iter().enumerate() {
            let envelope = serde_json::from_str::<Envelope>(&queued.body);
            let is_trigger = matches!(envelope, Ok(Envelope { command: Command::Trigger(_), .. }));
            if index > 0 && (!is_trigger || self.scheduler.staleness == Staleness::NeedsReload) {
                return Ok(true);
            }
            let answer = match envelope {
                Ok(Envelope { actor, command }) => self.scheduler.apply(&actor, command, now).await,
                Err(error) => Err(Refusal::Invalid(format!("unknown command: {error}")).into()),
            };
            let answer = match answer {
                Ok(reply) => Ok(reply),
                Err(EngineError::Refused(rejection)) => Err(rejection),
                Err(error @ EngineError::UnreadableRelease { .. }) => {
                    Err(Refusal::Conflict(error.to_string()))
                }
                Err(error) => return Err(error),
            };
            let reply = serde_json::to_string(&answer).expect("replies have only text keys");
            self.scheduler.batch.changes.push(Change::Reply { command: queued.id, reply, at: now });
        }
        Ok(commands.len() == COMMAND_BATCH_SIZE as usize)
    }

    /// Updates the plan and records the dispatcher's decisions.
    pub async fn dispatch(&mut self, context: &CycleContext<'_>) -> Result<()> {
        let now = context.now;
        self.scheduler.start_due_runs(now).await?;
        if let Some(plan) = &self.plan {
            // After a long freeze, replan so that `catch_up` handles the missed ticks.
            let is_late =
                plan.dispatcher.next_wake().is_some_and(|due| now - due > MISSED_TICK_THRESHOLD);
            self.scheduler.invalidate(match () {
                () if is_late || now >= plan.expires || !plan.matches_workers(context.workers) => {
                    Staleness::Plan
                }
                () if now >= plan.ranks_expire => Staleness::Ranks,
                () => Staleness::Nothing,
            });
        }
        match (self.scheduler.staleness, &mut self.plan) {
            (Staleness::NeedsReload, _) => return Ok(()),
            (Staleness::Plan, _) => self.replan(context).await?,
            (Staleness::Ranks, Some(plan)) => plan.rank(&self.scheduler, context),
            _ => {}
        }
        self.scheduler.staleness = Staleness::Nothing;
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true)
            && let Some(plan) = &mut self.plan
        {
            plan.dispatcher.evaluate_conditions();
            for (decision, worker) in plan.decide(&self.scheduler, context) {
                is_settled &= !matches!(decision, Decision::Evaluate(_));
                self.record(decision, worker, now);
            }
        }
        Ok(())
    }

    /// Returns `None` if a cycle is due now.
    pub fn next_wake(&self) -> Option<Moment> {
        let never = Moment(i64::MAX);
        let wake = self.plan.as_ref().map_or(never, |plan| {
            plan.dispatcher.next_wake().unwrap_or(never).min(plan.expires).min(plan.ranks_expire)
        });
        let events = self.scheduler.event_queues.next_wake().filter(|_| self.plan.is_some());
        let wake = wake.min(events.unwrap_or(never));
        (self.scheduler.staleness == Staleness::Nothing).then_some(wake)
    }

    pub fn snapshot(&self, at: Moment, term: Term) -> Option<Snapshot> {
        self.plan.as_ref()?.snapshot(&self.scheduler, at, term)
    }

    async fn replan(&mut self, context: &CycleContext<'_>) -> Result<()> {
        if self.scheduler.engine.settings().mode == Mode::Service {
            self.scheduler.end_expired_pauses(context.now);
            self.scheduler.catch_up_all(context.leading_since, context.now);
        }
        self.scheduler.remove_finished_rerun_edges();
        let mut plan = self.planner.plan(&mut self.scheduler, context).await?;
        if let (Some(plan), Some(earlier)) = (&mut plan, &self.plan) {
            plan.dispatcher.carry_over_backfill_usage(&earlier.dispatcher);
        }
        // Closed runs can be dropped, because nothing reloads them before their changes commit.
        let is_planned = |key| plan.as_ref().is_some_and(|plan| plan.run_with(key).is_some());
        self.scheduler.runs.retain(|&key, live| live.run.is_open() || is_planned(key));
        (self.plan, self.has_planned, self.scheduler.batch.is_replanned) = (plan, true, true);
        Ok(())
    }

    /// Records a decision, unless it was recorded before a reload or is a paused workflow's tick.
    fn record(&mut self, decision: Decision, worker: Option<Session>, now: Moment) {
        let Some(plan) = &mut self.plan else { return };
        match decision {
            Decision::Evaluate(instance)
                if plan.list_owner(instance).is_some() && plan.locate(instance).is_some() =>
            {
                self.follow_list(instance, now);
            }
            Decision::Evaluate(instance) => {
                // A condition that cannot be evaluated fails the attempt, which records why.
                let is_met =
                    assignment::is_condition_met(&self.scheduler, plan, instance).unwrap_or(true);
                plan.dispatcher.answer(instance, is_met, now);
            }
            Decision::Ticked(run) => self.tick(run, now),
            Decision::Start(instance) => {
                self.start_attempt(instance, worker.expect("every start has a worker"), now)
            }
            Decision::StartUnplanned(_) => unreachable!("only a simulation has unplanned work"),
            Decision::TimedOut(instance) => {
                let Some((run, position)) = plan.locate(instance) else { return };
                let live = &self.scheduler.runs[&run];
                let attempt = live.running.get(&live.instances[position].task).copied();
                if let Some(attempt) =
                    attempt.filter(|id| self.scheduler.attempts[id].0.stop.is_none())
                {
                    self.scheduler.stop(attempt, Stop::Timeout);
                }
            }
            Decision::Settled(instance, ending) => {
                let Some((run, position)) = plan.locate(instance) else { return };
                self.scheduler.set_progress(run, position, InstanceProgress::ended(ending, now));
                let task = plan.graph.task(instance);
                if ending == InstanceState::Skipped && task.is_on_branch() {
                    let run = self.scheduler.runs[&run].run.clone();
                    let event = SkipEvent { run, tasks: vec![(task.name.clone(), now)] };
                    self.scheduler.batch.events.push(EngineEvent::Skipped(Arc::new(event)));
                }
            }
            Decision::RunEnded(run, state) => {
                if let Some(recorded) = plan.recorded[run.index()] {
                    self.scheduler.end_run(recorded.key, state, now);
                }
            }
        }
    }

    fn tick(&mut self, id: RunId, now: Moment) {
        let Some(plan) = &mut self.plan else { return };
        let planned = plan.graph.run(id);
        if plan.recorded[id.index()].is_none()
            && !planned.settings.paused
            && !planned.settings.expected
            && let Ok(source) = self.scheduler.latest(&planned.workflow.name)
        {
            let run = self.scheduler.run_tick(source, planned.tick, now);
            plan.link_run(id, run);
        }
    }
}
