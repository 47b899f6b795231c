//! Names the cause of a miss from the attempts alone.
//!
//! Along the critical path, each task's time is compared with its usual time. The cause is what
//! lost the most.

use std::collections::BTreeMap;

use landfall_model::time::Millis;

use super::cause::{CauseKind, Charge, MissCause};
use super::recording::{Ending, Outcome, Recording};
use crate::explain::Limit;

/// In a limit with at most this many slots, one slow task can hold up all the others.
const FEW_SLOTS: u32 = 4;
const MAX_HOLDERS: usize = 50;
/// A task that took this many times as long as the rest of the night suggests is clearly at fault.
const CLEARLY_SLOW: f64 = 2.0;
/// A fault in one task also pushes its downstream into longer queues, so its loss counts more.
const FAULT_WEIGHT: f64 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Suspect {
    Instance(CauseKind, usize),
    Limit(usize),
    SlowNight,
}

/// Seconds lost against a usual night.
#[derive(Default)]
struct Losses {
    seconds: BTreeMap<Suspect, f64>,
    faults: Vec<Suspect>,
}

/// Attributes misses, measuring each night's slowness only once.
pub(super) struct Attribution<'a> {
    recording: &'a Recording<'a>,
    slowness: BTreeMap<usize, f64>,
}

impl<'a> Attribution<'a> {
    pub fn new(recording: &'a Recording<'a>) -> Self {
        Self { recording, slowness: BTreeMap::new() }
    }

    /// Returns a miss's cause, and the instance at fault if the attempts gave one.
    pub fn charge(&mut self, miss: &Outcome) -> (Charge, Option<usize>) {
        if let Some(charge) = &miss.incident {
            return (charge.clone(), None);
        }
        let (recording, suspect) = (self.recording, self.suspect(miss));
        let shared = |kind, subject: &str| MissCause { kind, subject: subject.into(), owner: None };
        let (cause, at_fault) = match suspect {
            Suspect::Instance(kind, instance) => {
                let task = recording.task_of(instance);
                let owner =
                    if instance == miss.instance { miss.owner.clone() } else { task.owner() };
                let is_arrival = kind == CauseKind::Slow && task.waits_for_arrival;
                let kind = if is_arrival { CauseKind::LateArrival } else { kind };
                (MissCause { kind, subject: task.full_name(), owner }, Some(instance))
            }
            Suspect::Limit(limit) => match &recording.limits[limit] {
                Limit::Pool(name) => (shared(CauseKind::Pool, name), None),
                Limit::Queue(name) => (shared(CauseKind::Queue, name), None),
            },
            Suspect::SlowNight => (shared(CauseKind::SlowNight, ""), None),
        };
        let mend_seconds = at_fault.filter(|_| cause.kind == CauseKind::Failed).and_then(|own| {
            let own = &recording.instances[own];
            Some((own.done_at()? - own.first_failure()?.end).as_seconds())
        });
        (Charge { cause, incident: None, acknowledge_seconds: None, mend_seconds }, at_fault)
    }

    fn suspect(&mut self, miss: &Outcome) -> Suspect {
        let (recording, mut losses) = (self.recording, Losses::default());
        let path = recording.critical_path(miss.instance);
        let holder = path.iter().find(|&&step| recording.instances[step].blocked_by.is_none());
        let holder = *holder.unwrap_or(&miss.instance);
        match recording.instances[holder].attempts.last().map(|last| last.ending) {
            None => return Suspect::Instance(CauseKind::NeverStarted, holder),
            Some(Ending::Failed) => return Suspect::Instance(CauseKind::Failed, holder),
            Some(_) => {}
        }
        let mut waits = BTreeMap::<usize, i64>::new();
        for &step in &path {
            let Some(first) = recording.instances[step].attempts.first() else { continue };
            let usual = recording.usual(step).unwrap_or_default();
            self.add_own_losses(step, f64::INFINITY, 1.0, &mut losses);
            let late = Suspect::Instance(CauseKind::StartedLate, step);
            losses.add(late, (first.delay.0 - usual.delay.0) as f64 / 1000.0, true);
            if let Some(limit) = first.limit.map(|limit| limit as usize) {
                *waits.entry(limit).or_default() += first.slot_wait.0;
                let excess = (first.slot_wait.0 - usual.slot_wait.0) as f64 / 1000.0;
                let held = self.add_holders(step, limit, excess, &mut losses);
                losses.add(Suspect::Limit(limit), excess - held, false);
            }
        }
        let tick = recording.instances[miss.instance].tick;
        let late = (miss.landed_at.unwrap_or(recording.as_of) - miss.deadline).as_seconds();
        let is_usually_late =
            recording.usual(miss.instance).is_none_or(|usual| tick + usual.landing > miss.deadline);
        let worst = losses.worst(late).filter(|&(_, lost)| !is_usually_late || lost >= late / 2.0);
        let longest_wait = waits.into_iter().max_by_key(|&(_, wait)| wait);
        let is_running = recording.instances[holder].done_at().is_none();
        match (worst, longest_wait) {
            (Some((suspect, _)), _) => suspect,
            _ if is_running => Suspect::Instance(CauseKind::Slow, holder),
            (None, Some((limit, wait))) if Millis(wait).as_seconds() >= late => {
                Suspect::Limit(limit)
            }
            (None, _) => Suspect::Instance(CauseKind::TightDeadline, miss.instance),
        }
    }

    /// Adds `share` of the time that an instance lost by failing and by running long, each up to
    /// `most` seconds, and returns the sum.
    fn add_own_losses(
        &mut self,
        instance: usize,
        most: f64,
        share: f64,
        losses: &mut Losses,
    ) -> f64 {
        let (recording, own) = (self.recording, &self.recording.instances[instance]);
        let Some(last) = own.attempts.last() else { return 0.0 };
        let failing = own.first_failure().map_or(Millis::ZERO, |first| match most.is_finite() {
            // Between its attempts, a task holds no slot.
            true => first.length(),
            false => last.start - first.start,
        });
        let failing = (failing.as_seconds() * share).min(most);
        losses.add(Suspect::Instance(CauseKind::Failed, instance), failing, true);
        let Some(usual) = recording.usual_running(instance).map(Millis::as_seconds) else {
            return failing;
        };
        let slowness =
            *self.slowness.entry(own.night).or_insert_with(|| recording.slowness(own.night));
        let (took, expected) = (last.length().as_seconds(), usual * slowness);
        let slow = ((took - expected).max(0.0) * share).min(most - failing);
        losses.add(
            Suspect::Instance(CauseKind::Slow, instance),
            slow,
            took > expected * CLEARLY_SLOW,
        );
        if most.is_infinite() {
            losses.add(Suspect::SlowNight, took.min(expected) - usual, false);
        }
        failing + slow
    }

    /// Charges up to `excess` seconds of a wait for a small limit to the tasks that held it for
    /// longer than usual, and returns how much was charged.
    fn add_holders(
        &mut self,
        waiter: usize,
        limit: usize,
        excess: f64,
        losses: &mut Losses,
    ) -> f64 {
        let own = &self.recording.instances[waiter];
        let (night, first) = (&self.recording.nights[own.night], own.attempts[0]);
        let Some(slots) = night.slots[limit].filter(|&slots| slots <= FEW_SLOTS) else {
            return 0.0;
        };
        let (granted, releases) = (first.start - first.delay, &night.releases[limit]);
        let waited = &releases[..releases.partition_point(|release| release.0 <= granted)];
        let holders =
            waited.iter().rev().take_while(|release| release.0 > granted - first.slot_wait);
        let mut charged = 0.0;
        for &(_, holder) in holders.take(MAX_HOLDERS) {
            let left = (excess - charged).max(0.0);
            charged += self.add_own_losses(holder, left, 1.0 / f64::from(slots), losses);
        }
        charged
    }
}

impl Losses {
    fn add(&mut self, suspect: Suspect, seconds: f64, is_fault: bool) {
        *self.seconds.entry(suspect).or_default() += seconds;
        self.faults.extend(is_fault.then_some(suspect));
    }

    /// A fault is favoured only if it accounts for much of the `late` seconds.
    fn worst(&self, late: f64) -> Option<(Suspect, f64)> {
        let score = |&(suspect, lost): &(Suspect, f64)| {
            let is_favoured = lost >= late / FAULT_WEIGHT && self.faults.contains(&suspect);
            lost * if is_favoured { FAULT_WEIGHT } else { 1.0 }
        };
        let losses = self.seconds.iter().map(|(&suspect, &lost)| (suspect, lost));
        losses.filter(|loss| loss.1 > 0.0).max_by(|one, other| score(one).total_cmp(&score(other)))
    }
}
