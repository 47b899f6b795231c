//! Feeds forecasts back into the live dispatcher's order, carefully.
//!
//! A new order replaces the one in force only if simulation on the same draws shows it no worse.
//! Small moves are ignored, and work that leads to no SLA gains urgency as it waits.

use std::collections::HashMap;

use jiff::Timestamp;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

use crate::forecast::Budget;
use crate::scene::{Named, Scene};
use crate::simulation::{Setup, map_samples, to_the_second};
use crate::study::Study;

/// A latest start stays where it is until it would move by this share of the time left to it.
const DAMPING: f64 = 0.1;
/// Both orders get the same draws, so few samples tell them apart. A large night has many SLAs, so
/// each sample says more.
const CHECK: Budget = Budget { work: 1_000_000, fewest: 16, most: 100 };

/// What is remembered from one forecast to the next.
#[derive(Clone, Debug)]
pub struct Steering {
    patience: Millis,
    /// The latest starts in force, by each instance's stable key. `None` while graph order is.
    held: Option<HashMap<u64, Option<Moment>>>,
}

/// The order for one scene.
#[derive(Clone, Debug)]
pub struct Steered {
    /// By instance, for [`Ranks::by_latest_start`].
    pub latest_starts: Vec<Option<Moment>>,
    pub ranks: Ranks,
    pub verdict: Verdict,
    urged_by: Vec<Option<InstanceId>>,
    /// By instance: how many places it has moved up from graph order, among those that wait.
    gains: Vec<i64>,
}

/// The misses are those expected of all SLAs, each counted by its importance.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    /// The forecast gives the order that is in force.
    Unchanged,
    Adopted {
        misses_before: f64,
        misses_after: f64,
    },
    /// The order in force stays, because the new one would miss more.
    Rejected {
        misses_before: f64,
        misses_after: f64,
    },
}

/// Why an instance goes earlier than `prioritize: graph` would have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Promotion {
    #[serde(flatten)]
    pub task: Named,
    pub places: u32,
    pub latest_start: Timestamp,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub enum Reason {
    /// The SLA, its own or downstream, that leaves it the least time.
    Sla { sla: Named, deadline: Timestamp, importance: u8 },
    /// It leads to no SLA, but has waited long.
    Aged,
}

impl Default for Steering {
    fn default() -> Self {
        Self::new(Millis::hours(6))
    }
}

impl Steering {
    /// Work with no SLA is last for `patience` after its tick. Then it competes as if it had to
    /// start within as long again.
    pub fn new(patience: Millis) -> Self {
        Self { patience, held: None }
    }

    pub fn steer(&mut self, study: &Study<'_>) -> Steered {
        let (scene, plan) = (study.scene, study.scene.plan());
        let keys = || study.tables.odds.iter().map(|odds| odds.key);
        let proposed = &study.latest.moments;
        let (standing, challenger): (Vec<_>, Vec<_>) = (keys().zip(proposed))
            .map(|(key, &new)| match &self.held {
                None => (None, new),
                Some(held) => {
                    let old = held.get(&key).copied().unwrap_or(new);
                    (old, if is_slight(old, new, scene.as_of) { old } else { new })
                }
            })
            .unzip();
        // Both orders age alike, so that no check can starve anything.
        let aged = |starts: &[Option<Moment>]| -> Vec<Option<Moment>> {
            plan.instances().map(|it| starts[it.index()].or_else(|| self.aged(scene, it))).collect()
        };
        let rank = |starts: &[_]| study.graph_ranks.by_latest_start(plan, |it| starts[it.index()]);
        let [old, new] = [&standing, &challenger].map(|starts| {
            let starts = aged(starts);
            (rank(&starts), starts)
        });
        let verdict = if old.0 == new.0 {
            Verdict::Unchanged
        } else {
            let (misses_before, misses_after) = (misses(study, &old.0), misses(study, &new.0));
            match misses_after <= misses_before {
                true => Verdict::Adopted { misses_before, misses_after },
                false => Verdict::Rejected { misses_before, misses_after },
            }
        };
        let is_rejected = matches!(verdict, Verdict::Rejected { .. });
        let (kept, (ranks, latest_starts)) =
            if is_rejected { (standing, old) } else { (challenger, new) };
        if self.held.is_some() || !is_rejected {
            self.held = Some(keys().zip(kept).collect());
        }
        let (before, after) = (places(scene, &study.graph_ranks), places(scene, &ranks));
        let gains = before.iter().zip(after).map(|(before, after)| before - after).collect();
        Steered { latest_starts, ranks, verdict, urged_by: study.latest.urged_by.clone(), gains }
    }

    fn aged(&self, scene: &Scene<'_>, instance: InstanceId) -> Option<Moment> {
        let impatient = scene.plan().tick(scene.plan().run_of(instance)) + self.patience;
        (impatient <= scene.as_of && is_waiting(scene, instance)).then(|| impatient + self.patience)
    }
}

impl Steered {
    /// `None` for an instance that has not moved up. `scene` is the one that was steered.
    pub fn promotion(&self, scene: &Scene<'_>, instance: InstanceId) -> Option<Promotion> {
        let places = u32::try_from(self.gains[instance.index()]).ok().filter(|&it| it > 0)?;
        let latest_start = to_the_second(self.latest_starts[instance.index()]?);
        let sla =
            self.urged_by[instance.index()].and_then(|it| Some((it, scene.plan().promise(it)?)));
        let reason = sla.map_or(Reason::Aged, |(sla, promise)| Reason::Sla {
            sla: scene.named(sla),
            deadline: promise.deadline.timestamp(),
            importance: promise.importance,
        });
        Some(Promotion { task: scene.named(instance), places, latest_start, reason })
    }
}

fn is_slight(old: Option<Moment>, new: Option<Moment>, now: Moment) -> bool {
    old.zip(new).is_some_and(|(old, new)| {
        (new - old).as_seconds().abs() <= DAMPING * (new - now).as_seconds().abs()
    })
}

fn is_waiting(scene: &Scene<'_>, instance: InstanceId) -> bool {
    matches!(scene.dispatcher.progress(instance), Progress::Waiting { .. })
}

fn misses(study: &Study<'_>, ranks: &Ranks) -> f64 {
    let plan = study.scene.plan();
    let slas = study.scene.open_slas().filter_map(|it| Some((it, plan.promise(it)?)));
    let slas: Vec<_> = slas.collect();
    if slas.is_empty() {
        return 0.0;
    }
    let mut dispatcher = study.dispatcher.clone();
    dispatcher.reprioritize(ranks.clone());
    let setup = Setup { dispatcher: &dispatcher, ..study.setup() };
    let missed = map_samples(&setup, study.samples.min(CHECK.samples(study.scene)), |played| {
        let late =
            slas.iter().filter(|(it, sla)| played.end(*it).is_none_or(|end| end > sla.deadline));
        late.map(|(_, sla)| u64::from(sla.importance)).sum::<u64>()
    });
    missed.iter().sum::<u64>() as f64 / missed.len() as f64
}

/// By instance: how many that wait are ahead of it or level with it. Zero for one that does not wait.
fn places(scene: &Scene<'_>, ranks: &Ranks) -> Vec<i64> {
    let waiting = || scene.plan().instances().filter(|&it| is_waiting(scene, it));
    let mut sorted: Vec<u32> = waiting().map(|it| ranks.of(it)).collect();
    sorted.sort_unstable();
    let mut places = vec![0; scene.instances.len()];
    for instance in waiting() {
        places[instance.index()] = sorted.partition_point(|&it| it <= ranks.of(instance)) as i64;
    }
    places
}
