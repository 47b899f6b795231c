//! The limit on a workflow's active runs.
//!
//! A run is admitted when it first has something to start, and stays admitted until it ends. A run
//! that only waits for upstream yields to an older run, which it may be waiting for.

use landfall_model::time::Moment;

use super::state::{AdmissionRequest, AdmissionStatus, State};
use crate::plan::{Plan, RunId};

impl State {
    /// Returns whether a run may start instances now. If not, requests admission.
    #[inline]
    pub fn request_admission(&mut self, plan: &Plan, run: RunId) -> bool {
        let (record, state) = (&plan.runs[run.index()], &mut self.runs[run.index()]);
        if state.admission == AdmissionStatus::Admitted || plan.run_limit(record).is_none() {
            return true;
        }
        if state.admission == AdmissionStatus::None {
            state.admission = AdmissionStatus::Requested;
            self.admission.requested[record.workflow as usize].insert(request(plan, run));
            self.admission.dirty.push(run);
        }
        false
    }

    /// Keeps a restored run admitted if it has attempts in progress, even past the limit.
    pub fn restore_admission(&mut self, plan: &Plan, run: RunId) {
        let (record, state) = (&plan.runs[run.index()], &mut self.runs[run.index()]);
        if plan.run_limit(record).is_none() || state.unfinished == 0 {
            return;
        }
        if state.busy > 0 {
            state.admission = AdmissionStatus::Admitted;
            self.admission.admitted[record.workflow as usize].push(run);
        } else if !record.settings.paused {
            self.request_admission(plan, run);
        }
    }

    pub fn release_admission(&mut self, plan: &Plan, run: RunId) {
        let workflow = plan.runs[run.index()].workflow as usize;
        match std::mem::replace(&mut self.runs[run.index()].admission, AdmissionStatus::None) {
            AdmissionStatus::None => return,
            AdmissionStatus::Requested => {
                self.admission.requested[workflow].remove(&request(plan, run));
            }
            AdmissionStatus::Admitted => {
                self.admission.admitted[workflow].retain(|&other| other != run);
            }
        }
        self.admission.dirty.push(run);
    }

    /// Records that one of a run's instances is no longer ready, running or delayed.
    #[inline]
    pub fn count_idle(&mut self, run: RunId) {
        let state = &mut self.runs[run.index()];
        state.busy -= 1;
        if state.admission == AdmissionStatus::Admitted && state.busy == 0 {
            self.admission.dirty.push(run);
        }
    }

    pub fn admit_runs(&mut self, plan: &Plan) {
        while let Some(dirty) = self.admission.dirty.pop() {
            let record = &plan.runs[dirty.index()];
            let limit = plan.run_limit(record).unwrap_or(u32::MAX) as usize;
            while let Some(run) = self.next_to_admit(plan, record.workflow as usize, limit) {
                self.admission.requested[record.workflow as usize].remove(&request(plan, run));
                self.admission.admitted[record.workflow as usize].push(run);
                self.runs[run.index()].admission = AdmissionStatus::Admitted;
                self.unpark(plan, run);
            }
        }
    }

    fn next_to_admit(&mut self, plan: &Plan, workflow: usize, limit: usize) -> Option<RunId> {
        let (admitted, requested) = (&self.admission.admitted, &self.admission.requested);
        let age = |run: &RunId| (plan.tick(*run), *run);
        if admitted[workflow].len() < limit {
            return requested[workflow].first().map(|request| request.2);
        }
        let idle =
            admitted[workflow].iter().copied().filter(|run| self.runs[run.index()].busy == 0);
        let newest_idle = idle.max_by_key(age)?;
        let backfills = requested[workflow].range((Some(0), Moment(i64::MIN), RunId(0))..);
        let candidates = requested[workflow].first().into_iter().chain(backfills);
        let oldest = candidates.map(|request| request.2).min_by_key(age)?;
        if age(&oldest) > age(&newest_idle) {
            return None;
        }
        self.release_admission(plan, newest_idle);
        (self.admission.admitted[workflow].len() < limit).then_some(oldest)
    }
}

fn request(plan: &Plan, run: RunId) -> AdmissionRequest {
    (plan.settings(run).backfill, plan.tick(run), run)
}
