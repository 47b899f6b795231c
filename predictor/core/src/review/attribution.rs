//! Names the cause of a miss from the attempts alone.
//!
//! The night is replayed without each of its largest faults, since a fault can also delay an SLA by
//! holding slots or by reordering a queue. If none of them made the difference, each task on the
//! critical path is compared with its usual times, and the cause is what lost the most.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};

use super::cause::{CauseKind, Charge, MissCause};
use super::recording::{Ending, Outcome, Recording};
use super::rerun::{Change, NightRerun};
use crate::limit::Limit;

/// How many of a night's faults are replayed.
const MAX_FAULTS: usize = 8;
/// Removing a fault must undo this share of the delay against a usual night. On a night that was
/// late anyway, any small change can tip an SLA.
const MIN_FAULT_SHARE: f64 = 1.0 / 3.0;
/// A task that took this many times as long as the rest of the night suggests is clearly at fault.
const CLEARLY_SLOW: f64 = 1.75;
/// A fault in one task also pushes its downstream into longer queues, so its loss counts more.
const FAULT_WEIGHT: f64 = 3.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Suspect {
    Instance(CauseKind, usize),
    Limit(usize),
    Resource(usize),
    SlowNight,
}

/// Seconds lost against a usual night.
#[derive(Default)]
struct Losses {
    seconds: BTreeMap<Suspect, f64>,
    faults: Vec<Suspect>,
}

/// Attributes misses, studying each night only once.
pub(super) struct Attribution<'a> {
    recording: &'a Recording<'a>,
    misses: &'a [&'a Outcome],
    slowness: BTreeMap<usize, f64>,
    /// By night and missed instance: its landing without each fault, the largest fault first.
    replays: BTreeMap<usize, BTreeMap<usize, Vec<(Suspect, Moment)>>>,
}

impl<'a> Attribution<'a> {
    pub fn new(recording: &'a Recording<'a>, misses: &'a [&'a Outcome]) -> Self {
        Self { recording, misses, slowness: BTreeMap::new(), replays: BTreeMap::new() }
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
            Suspect::Resource(resource) => {
                (shared(CauseKind::Contention, &recording.resources[resource].name), None)
            }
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
        if let Some(fault) = self.decisive_fault(miss) {
            return fault;
        }
        let mut waits = BTreeMap::<usize, i64>::new();
        for &step in &path {
            let Some(first) = recording.instances[step].attempts.first() else { continue };
            let usual = recording.usual(step).unwrap_or_default();
            let shared = self.add_own_losses(step, &mut losses);
            losses.add(Suspect::SlowNight, shared, false);
            let late = Suspect::Instance(CauseKind::StartedLate, step);
            losses.add(late, (first.delay.0 - usual.delay.0) as f64 / 1000.0, true);
            if let Some((member, own)) =
                recording.task_of(step).member.zip(recording.instances[step].success())
            {
                let slowed = Millis(own.length().0 - own.work.0 - usual.slowed.0);
                losses.add(Suspect::Resource(member.resource), slowed.as_seconds(), false);
            }
            if let Some(limit) = first.limit.map(|limit| limit as usize) {
                *waits.entry(limit).or_default() += first.slot_wait.0;
                let excess = (first.slot_wait.0 - usual.slot_wait.0) as f64 / 1000.0;
                losses.add(Suspect::Limit(limit), excess, false);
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

    /// Adds the time that an instance lost by failing and by running long, and returns the part of
    /// its extra work that it shared with the whole night.
    fn add_own_losses(&mut self, instance: usize, losses: &mut Losses) -> f64 {
        let own = &self.recording.instances[instance];
        let Some(last) = own.attempts.last() else { return 0.0 };
        if let Some(first) = own.first_failure() {
            let failing = (last.start - first.start).as_seconds();
            losses.add(Suspect::Instance(CauseKind::Failed, instance), failing, true);
        }
        let Some(usual) = self.recording.usual_work(instance).map(Millis::as_seconds) else {
            return 0.0;
        };
        let (took, expected) = (last.work.as_seconds(), usual * self.slowness(own.night));
        let slow = Suspect::Instance(CauseKind::Slow, instance);
        losses.add(slow, (took - expected).max(0.0), took > expected * CLEARLY_SLOW);
        took.min(expected) - usual
    }

    fn slowness(&mut self, night: usize) -> f64 {
        *self.slowness.entry(night).or_insert_with(|| self.recording.slowness(night))
    }

    /// The largest fault without which the SLA would have been met.
    fn decisive_fault(&mut self, miss: &Outcome) -> Option<Suspect> {
        let (own, landed_at) = (&self.recording.instances[miss.instance], miss.landed_at?);
        if !self.replays.contains_key(&own.night) {
            let landings = self.landings_without_faults(own.night);
            self.replays.insert(own.night, landings);
        }
        let usual = own.tick + self.recording.usual(miss.instance)?.landing;
        let needed = (landed_at - usual).as_seconds() * MIN_FAULT_SHARE;
        let mut landings = self.replays[&own.night].get(&miss.instance)?.iter();
        let saved = landings
            .find(|&&(_, end)| end <= miss.deadline && (landed_at - end).as_seconds() >= needed);
        Some(saved?.0)
    }

    fn landings_without_faults(&mut self, night: usize) -> BTreeMap<usize, Vec<(Suspect, Moment)>> {
        let (recording, mut landings) = (self.recording, BTreeMap::<_, Vec<_>>::new());
        let faults = recording.nights[night].instances.iter().filter_map(|&instance| {
            let mut losses = Losses::default();
            self.add_own_losses(instance, &mut losses);
            let faults =
                losses.faults.iter().map(|fault| (losses.seconds[fault], *fault, instance));
            faults.max_by(|one, other| one.0.total_cmp(&other.0))
        });
        let mut faults: Vec<(f64, Suspect, usize)> = faults.collect();
        faults.sort_by(|one, other| other.0.total_cmp(&one.0));
        let rerun = (!faults.is_empty()).then(|| NightRerun::new(recording, night)).flatten();
        let missed = self.misses.iter().map(|miss| miss.instance);
        let missed = Vec::from_iter(missed.filter(|&own| recording.instances[own].night == night));
        for &(_, fault, instance) in faults.iter().take(MAX_FAULTS) {
            let change = Change::AsUsual(instance, self.slowness(night));
            let ends = rerun.as_ref().and_then(|rerun| rerun.ends_with(change, &missed));
            for (&own, end) in missed.iter().zip(ends.unwrap_or_default()) {
                landings.entry(own).or_default().extend(end.map(|end| (fault, end)));
            }
        }
        landings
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
