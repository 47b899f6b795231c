//! The limit on a workflow's active runs.
//!
//! A run takes a place when it first has something to start, and keeps it to its end. But a run
//! that is only waiting for upstream gives way to an older one, which may be what it waits for.

use super::Ending;
use super::instances::State;
use crate::plan::{Plan, RunId};

#[derive(Clone, Copy, Debug)]
pub(super) struct RunState {
    pub unfinished: u32,
    /// Instances that are queued, ready, running or delayed.
    pub busy: u32,
    pub worst: Ending,
    pub ticked: bool,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    None,
    Sought,
    Held,
}

#[derive(Clone, Debug)]
pub(super) struct Admission {
    /// By workflow; empty if none has a limit.
    holders: Vec<Vec<RunId>>,
    seekers: Vec<Vec<RunId>>,
    /// A run of each workflow to look at again.
    touched: Vec<RunId>,
}

impl RunState {
    pub fn new(instances: usize) -> Self {
        let unfinished = instances as u32;
        Self { unfinished, busy: 0, worst: Ending::Succeeded, ticked: false, place: Place::None }
    }
}

impl Admission {
    pub fn new(plan: &Plan) -> Self {
        let count = plan.run_limits.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let lists = vec![Vec::new(); count];
        Self { holders: lists.clone(), seekers: lists, touched: Vec::new() }
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !self.touched.is_empty()
    }

    pub fn holders(&self, workflow: u32) -> &[RunId] {
        &self.holders[workflow as usize]
    }

    pub fn reset_to(&mut self, original: &Self) {
        self.holders.clone_from(&original.holders);
        self.seekers.clone_from(&original.seekers);
        self.touched.clone_from(&original.touched);
    }
}

impl State {
    /// Whether a run may start things now. If not, it asks for a place.
    #[inline]
    pub fn claim_place(&mut self, plan: &Plan, run: RunId) -> bool {
        let (record, state) = (&plan.runs[run.index()], &mut self.runs[run.index()]);
        if state.place == Place::Held || plan.run_limit(record).is_none() {
            return true;
        }
        if state.place == Place::None {
            state.place = Place::Sought;
            self.admission.seekers[record.workflow as usize].push(run);
            self.admission.touched.push(run);
        }
        false
    }

    /// A restored run with attempts under way keeps its place, even past the limit.
    pub fn resume_place(&mut self, plan: &Plan, run: RunId) {
        let (record, state) = (&plan.runs[run.index()], &mut self.runs[run.index()]);
        if plan.run_limit(record).is_none() || state.unfinished == 0 {
            return;
        }
        if state.busy > 0 {
            state.place = Place::Held;
            self.admission.holders[record.workflow as usize].push(run);
        } else if !record.settings.paused {
            self.claim_place(plan, run);
        }
    }

    pub fn leave_place(&mut self, plan: &Plan, run: RunId) {
        let workflow = plan.runs[run.index()].workflow as usize;
        let list = match std::mem::replace(&mut self.runs[run.index()].place, Place::None) {
            Place::None => return,
            Place::Sought => &mut self.admission.seekers[workflow],
            Place::Held => &mut self.admission.holders[workflow],
        };
        list.retain(|&other| other != run);
        self.admission.touched.push(run);
    }

    /// One of a run's instances is no longer ready, running or delayed.
    #[inline]
    pub fn count_idle(&mut self, run: RunId) {
        let state = &mut self.runs[run.index()];
        state.busy -= 1;
        if state.place == Place::Held && state.busy == 0 {
            self.admission.touched.push(run);
        }
    }

    pub fn admit_runs(&mut self, plan: &Plan) {
        while let Some(touched) = self.admission.touched.pop() {
            let record = &plan.runs[touched.index()];
            let limit = plan.run_limit(record).unwrap_or(u32::MAX) as usize;
            while let Some(run) = self.next_to_admit(plan, record.workflow as usize, limit) {
                self.admission.seekers[record.workflow as usize].retain(|&other| other != run);
                self.admission.holders[record.workflow as usize].push(run);
                self.runs[run.index()].place = Place::Held;
                self.unpark(plan, run);
            }
        }
    }

    fn next_to_admit(&mut self, plan: &Plan, workflow: usize, limit: usize) -> Option<RunId> {
        let (holders, seekers) = (&self.admission.holders, &self.admission.seekers);
        let age = |run: &RunId| (plan.tick(*run), *run);
        if holders[workflow].len() < limit {
            let turn = |run: &RunId| (plan.runs[run.index()].settings.backfill, age(run));
            return seekers[workflow].iter().copied().min_by_key(turn);
        }
        let idle = holders[workflow].iter().copied().filter(|run| self.runs[run.index()].busy == 0);
        let newest_idle = idle.max_by_key(age)?;
        let oldest = seekers[workflow].iter().copied().min_by_key(age)?;
        if age(&oldest) > age(&newest_idle) {
            return None;
        }
        self.leave_place(plan, newest_idle);
        (self.admission.holders[workflow].len() < limit).then_some(oldest)
    }
}
