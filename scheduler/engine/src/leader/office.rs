//! All that the leader holds in memory, and the steps of one turn.

use landfall_scheduler::dispatch::{Decision, Ending};
use landfall_scheduler::plan::RunId;
use landfall_scheduler::time::Moment;
use landfall_store::{
    AttemptEnd, AttemptKey, AttemptStatus, Change, RunKey, RunState, Session, Standing, Stop, Term,
    WorkerRecord,
};

use super::attempts::state_of;
use super::board::Board;
use super::hands::Hands;
use super::planner::Planner;
use super::ticks::LATENESS;
use super::{Ledger, Outdated};
use crate::command::Envelope;
use crate::engine::Priorities;
use crate::error::Result;
use crate::worker::Order;
use crate::{Command, Engine, EngineError, Mode, Refusal, Snapshot, now};

const LETTERS_AT_ONCE: u32 = 64;

pub(super) struct Office {
    pub ledger: Ledger,
    /// `None` before the first plan, and while there is no release.
    pub board: Option<Board>,
    planner: Planner,
    has_planned: bool,
}

/// What a turn is given from outside the store.
pub(super) struct Terms<'a> {
    pub now: Moment,
    pub leading_since: Moment,
    /// The last run that was made before this process first led.
    pub inherited: RunKey,
    pub workers: &'a [WorkerRecord],
    pub priorities: Option<&'a Priorities>,
}

impl Office {
    /// The one way to live state: at a start, at a takeover, and after a commit that failed.
    pub async fn open(engine: &Engine, term: Term, hands: &Hands) -> Result<Self> {
        let ledger = Ledger::load(engine, engine.store().last_keys(term).await?).await?;
        let held = hands.held(engine).await?;
        let mut office =
            Self { ledger, board: None, planner: Planner::default(), has_planned: false };
        let running =
            office.ledger.attempts.values().map(|(it, _)| (it.id, it.stop, it.worker.clone()));
        for (attempt, stop, worker) in running.collect::<Vec<_>>() {
            if !held.contains(&attempt) {
                let message = "the scheduler stopped while it ran".to_owned();
                let end = AttemptEnd::bare(AttemptStatus::Lost, now(), Some(message));
                office.end_attempt(attempt, end, now());
            } else if stop.is_some() {
                office.ledger.batch.orders.push(Order::Kill { attempt, worker });
            }
        }
        Ok(office)
    }

    pub fn has_planned(&self) -> bool {
        self.has_planned
    }

    pub async fn record_ends(
        &mut self,
        ends: &[(AttemptKey, AttemptEnd)],
        terms: &Terms<'_>,
    ) -> Result<()> {
        if self.board.is_none() && !ends.is_empty() {
            self.board = self.planner.plan(&mut self.ledger, terms).await?;
        }
        for (attempt, end) in ends {
            self.end_attempt(*attempt, end.clone(), terms.now);
        }
        Ok(())
    }

    /// Applies the oldest letters, and says whether there may be more.
    ///
    /// Most commands read the store, which must then lack no run. So only triggers share a turn.
    pub async fn read_inbox(&mut self, now: Moment) -> Result<bool> {
        let letters = self.ledger.store().letters(LETTERS_AT_ONCE).await?;
        for (place, letter) in letters.iter().enumerate() {
            let envelope = serde_json::from_str::<Envelope>(&letter.body);
            let is_trigger = matches!(envelope, Ok(Envelope { command: Command::Trigger(_), .. }));
            if place > 0 && (!is_trigger || self.ledger.outdated == Outdated::Everything) {
                return Ok(true);
            }
            let answer = match envelope {
                Ok(Envelope { actor, command }) => self.ledger.apply(&actor, command, now).await,
                Err(error) => Err(Refusal::Invalid(format!("unknown command: {error}")).into()),
            };
            let answer = match answer {
                Ok(reply) => Ok(reply),
                Err(EngineError::Refused(refusal)) => Err(refusal),
                Err(error @ EngineError::UnreadableRelease { .. }) => {
                    Err(Refusal::Conflict(error.to_string()))
                }
                Err(error) => return Err(error),
            };
            let reply = serde_json::to_string(&answer).expect("replies have only text keys");
            self.ledger.batch.changes.push(Change::Answer { letter: letter.id, reply, at: now });
        }
        Ok(letters.len() == LETTERS_AT_ONCE as usize)
    }

    /// Brings the plan up to date, and records all that the dispatcher decides.
    pub async fn dispatch(&mut self, terms: &Terms<'_>) -> Result<()> {
        let now = terms.now;
        if let Some(board) = &self.board {
            // After a long freeze, `catch_up` decides about the ticks that have passed.
            let is_late = board.dispatcher.next_wake().is_some_and(|due| now - due > LATENESS);
            self.ledger.outdate(match () {
                () if is_late || now >= board.expires || !board.counts_on(terms.workers) => {
                    Outdated::Plan
                }
                () if now >= board.ranks_expire => Outdated::Ranks,
                () => Outdated::Nothing,
            });
        }
        match (self.ledger.outdated, &mut self.board) {
            (Outdated::Everything, _) => return Ok(()),
            (Outdated::Plan, _) => self.replan(terms).await?,
            (Outdated::Ranks, Some(board)) => board.rank(&self.ledger, terms),
            _ => {}
        }
        self.ledger.outdated = Outdated::Nothing;
        let Some(board) = &mut self.board else { return Ok(()) };
        for (decision, worker) in board.decide(&self.ledger, terms) {
            self.record(decision, worker, now);
        }
        Ok(())
    }

    /// `None` if a turn is due at once.
    pub fn next_wake(&self) -> Option<Moment> {
        let never = Moment(i64::MAX);
        let wake = self.board.as_ref().map_or(never, |board| {
            board.dispatcher.next_wake().unwrap_or(never).min(board.expires).min(board.ranks_expire)
        });
        (self.ledger.outdated == Outdated::Nothing).then_some(wake)
    }

    pub fn snapshot(&self, at: Moment, term: Term) -> Option<Snapshot> {
        self.board.as_ref()?.snapshot(&self.ledger, at, term)
    }

    async fn replan(&mut self, terms: &Terms<'_>) -> Result<()> {
        if self.ledger.engine.settings().mode == Mode::Service {
            self.ledger.catch_up_all(terms.leading_since, terms.now);
        }
        self.ledger.drop_spent_rerun_edges();
        let mut board = self.planner.plan(&mut self.ledger, terms).await?;
        if let (Some(board), Some(earlier)) = (&mut board, &self.board) {
            board.dispatcher.keep_shares_of(&earlier.dispatcher);
        }
        // Nothing reads the store again before the commit, so no change is lost sight of.
        let is_planned = |key| board.as_ref().is_some_and(|it| it.run_with(key).is_some());
        self.ledger.runs.retain(|&key, live| live.run.is_open() || is_planned(key));
        (self.board, self.has_planned, self.ledger.batch.is_replanned) = (board, true, true);
        Ok(())
    }

    /// A restored dispatcher repeats decisions, and a held tick has no run. Both are passed over.
    fn record(&mut self, decision: Decision, worker: Option<Session>, now: Moment) {
        let Some(board) = &self.board else { return };
        match decision {
            Decision::Ticked(run) => self.tick(run, now),
            Decision::Start(instance) => {
                self.start_attempt(instance, worker.expect("a start is placed"), now)
            }
            Decision::TimedOut(instance) => {
                let Some((run, position)) = board.place_of(instance) else { return };
                let live = &self.ledger.runs[&run];
                let attempt = live.running.get(&live.instances[position].task).copied();
                if let Some(attempt) =
                    attempt.filter(|it| self.ledger.attempts[it].0.stop.is_none())
                {
                    self.ledger.stop(attempt, Stop::Timeout);
                }
            }
            Decision::Settled(instance, ending) => {
                if let Some((run, position)) = board.place_of(instance) {
                    self.ledger.set(run, position, Standing::ended(state_of(ending), now));
                }
            }
            Decision::RunEnded(run, ending) => {
                let state = match ending {
                    Ending::Succeeded | Ending::Skipped => RunState::Success,
                    Ending::Cancelled => RunState::Cancelled,
                    Ending::Blocked | Ending::Failed => RunState::Failed,
                };
                if let Some(recorded) = board.recorded[run.index()] {
                    self.ledger.end_run(recorded.key, state, now);
                }
            }
        }
    }

    fn tick(&mut self, id: RunId, now: Moment) {
        let Some(board) = &mut self.board else { return };
        let planned = board.graph.run(id);
        if board.recorded[id.index()].is_none()
            && !planned.settings.paused
            && let Ok(source) = self.ledger.latest(&planned.workflow.name)
        {
            let run = self.ledger.run_tick(source, planned.tick, now);
            board.note(id, run);
        }
    }
}
