//! A fake worker with fake processes, which uses the store as a real worker does.

use std::collections::HashMap;

use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_store::{AttemptEnd, AttemptKey, HostUsage, Result, Session, Store, WorkerRecord};
use landfall_testing::trials::Rng;
use landfall_testing::virtual_database::{START, seconds};

use super::journal::{Journal, TaskInstance};
use crate::worker::{Assignment, record};
use crate::{Settings, Slots};

pub const LEASE: Millis = Millis::seconds(7);

pub struct VirtualWorker {
    pub paused_until: Moment,
    /// Until then, all replies and some requests to the database are dropped.
    pub cut_off_until: Moment,
    record: WorkerRecord,
    session: Option<Session>,
    /// When the worker's tasks are killed, even if it is frozen.
    usable_until: Moment,
    seen: AttemptKey,
    starts: HashMap<AttemptKey, Moment>,
    processes: Vec<Process>,
    ends: Vec<(AttemptKey, AttemptEnd)>,
}

struct Process {
    attempt: AttemptKey,
    work: TaskInstance,
    ends_at: Moment,
    status: AttemptStatus,
}

impl VirtualWorker {
    pub fn new(name: &str, settings: &Settings) -> Self {
        let settings = Settings { slots: Slots::shared(3), ..settings.clone() };
        let record = record(&settings, HostUsage::default());
        Self {
            paused_until: START,
            cut_off_until: START,
            record: WorkerRecord { name: name.to_owned(), place: name.to_owned(), ..record },
            session: None,
            usable_until: START,
            seen: AttemptKey::default(),
            starts: HashMap::new(),
            processes: Vec::new(),
            ends: Vec::new(),
        }
    }

    pub fn kill(&mut self, restart_at: Moment, journal: &mut Journal) {
        self.processes.drain(..).for_each(|process| journal.end(process.work, false));
        self.ends.clear();
        (self.session, self.paused_until) = (None, restart_at);
    }

    pub fn run_until(&mut self, now: Moment, journal: &mut Journal) {
        let limit = self.usable_until;
        for process in self.processes.extract_if(.., |process| process.ends_at.min(limit) <= now) {
            let status =
                if process.ends_at <= limit { process.status } else { AttemptStatus::Lost };
            journal.end(process.work, status == AttemptStatus::Success);
            let end = AttemptEnd::without_usage(status, process.ends_at.min(limit), None);
            self.ends.push((process.attempt, end));
        }
    }

    pub async fn exchange(
        &mut self,
        store: &Store,
        now: Moment,
        journal: &mut Journal,
        rng: &mut Rng,
    ) -> Result<()> {
        let is_cut_off = now < self.cut_off_until;
        if now < self.paused_until || (is_cut_off && rng.below(3) > 0) {
            return Ok(());
        }
        let is_renewed = match &self.session {
            Some(session) => store.renew_worker(session, LEASE, self.record.usage).await?,
            None => false,
        };
        if !is_cut_off {
            self.usable_until = if is_renewed { now + Millis(LEASE.0 * 9 / 10) } else { now };
            self.run_until(now, journal);
        }
        if !self.ends.is_empty() {
            store.report(&self.ends, &self.starts, now).await?;
        }
        if is_cut_off {
            return Ok(());
        }
        self.ends.clear();
        let Some(session) = self.session.as_ref().filter(|_| is_renewed) else {
            self.session = store.register(&self.record, LEASE).await?;
            self.seen = AttemptKey::default();
            return Ok(());
        };
        for assigned in store.assigned_attempts(session, self.seen).await? {
            let Some(body) = assigned.body else { continue };
            let assignment: Assignment = serde_json::from_str(&body).unwrap();
            let fails = assignment.task == "right" && assignment.number == 1 && rng.below(3) == 0;
            // Some tasks outlast the lease.
            let longest = if assignment.task == "right" { 12 } else { 2 };
            self.processes.push(Process {
                attempt: assigned.attempt,
                work: journal.begin(&assignment),
                ends_at: now + seconds(rng, 0, longest),
                status: if fails { AttemptStatus::Failed } else { AttemptStatus::Success },
            });
            self.starts.insert(assigned.attempt, assigned.started_at);
            self.seen = assigned.attempt;
        }
        Ok(())
    }
}
