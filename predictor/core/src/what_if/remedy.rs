//! Tries a few changes for an SLA at risk, and keeps those that help.

use jiff::Timestamp;
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Change, Outcome, Target};
use crate::explain::Limit;
use crate::explain::path::Paths;
use crate::risk::{LIKELY, SAFE};
use crate::simulation::Night;
use crate::study::Study;

/// The least rise in the chance of being on time that counts as help.
const HELPS: f64 = 0.05;
const MOST_LIMITS: usize = 2;
const MOST_TASKS: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Remedy {
    /// Such as "4 more slots in pool `warehouse`".
    pub action: String,
    pub changes: Vec<Change>,
    pub on_time_before: f64,
    pub on_time_after: f64,
    /// The median end afterwards.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Timestamp>,
    /// What it does to the expected misses of all other SLAs, by importance. Above zero, they suffer.
    pub other_misses: f64,
}

/// Steps of one kind, from the smallest up.
type Ladder = Vec<(String, Vec<Change>)>;

impl Study<'_> {
    /// What would help an open SLA. The best comes first, counting the harm to other SLAs. Making a
    /// task faster is no help tonight, so it comes after all that an operator can do.
    pub fn remedies(&self, sla: InstanceId) -> Vec<Remedy> {
        let (name, before) = (self.scene.named(sla), Outcome::of(self));
        let own =
            |outcome: &Outcome| outcome.slas.iter().find(|it| it.0 == name).map(|it| it.1.clone());
        let Some((chance, importance)) =
            own(&before).and_then(|it| it.on_time_probability.zip(it.importance))
        else {
            return Vec::new();
        };
        let importance = f64::from(importance);
        let attempt = |(action, changes): (String, Vec<Change>)| {
            let scene = self.scene.changed(self.models, &changes).ok()?;
            let after = Outcome::of(&self.alike(&scene, Night::Tonight));
            let prospect = own(&after)?;
            let on_time_after = prospect.on_time_probability?;
            let other_misses =
                after.misses() - before.misses() + importance * (on_time_after - chance);
            let end = prospect.end.map(|[_, median, _]| median);
            Some(Remedy {
                action,
                changes,
                on_time_before: chance,
                on_time_after,
                end,
                other_misses,
            })
        };
        let climb = |ladder: Ladder| {
            let mut best = None::<Remedy>;
            for remedy in ladder.into_iter().filter_map(attempt) {
                let so_far = best.as_ref().map_or(chance, |best| best.on_time_after);
                let is_enough = remedy.on_time_after >= SAFE;
                best = Some(remedy).filter(|it| it.on_time_after >= so_far + HELPS).or(best);
                if is_enough && best.is_some() {
                    break;
                }
            }
            best
        };
        let is_beyond_help =
            self.scene.plan().promise(sla).is_none_or(|it| it.deadline < self.scene.as_of);
        let ladders =
            if is_beyond_help || chance + HELPS > 1.0 { Vec::new() } else { self.ladders(sla) };
        let mut remedies: Vec<Remedy> = ladders.into_iter().filter_map(climb).collect();
        let is_work = |it: &Remedy| matches!(it.changes[..], [Change::Slower { .. }]);
        let worth = |it: &Remedy| importance * it.on_time_after - it.other_misses.max(0.0);
        remedies.sort_by(|one, other| {
            is_work(one).cmp(&is_work(other)).then(worth(other).total_cmp(&worth(one)))
        });
        remedies
    }

    fn ladders(&self, sla: InstanceId) -> Vec<Ladder> {
        let paths = Paths::of(self, sla);
        let mut ladders: Vec<Ladder> = self.mending(sla).into_iter().map(|it| vec![it]).collect();
        let waits = paths.slot_waits(self.scene.plan());
        if !waits.is_empty() {
            let target = self.target(sla);
            let action = format!("put `{}` and its upstream first", target.name);
            ladders.push(vec![(action, vec![Change::Promoted { target }])]);
            if !self.scene.takes_priorities {
                let action = "set `prioritize: forecast`".to_owned();
                ladders.push(vec![(action, vec![Change::ForecastPriorities])]);
            }
        }
        ladders.extend(waits.iter().take(MOST_LIMITS).map(|it| more_slots(&it.limit, it.slots)));
        let mut visits = paths.visits();
        visits.retain(|it| {
            matches!(self.scene.dispatcher.progress(it.instance), Progress::Waiting { .. })
        });
        visits.sort_by(|one, other| {
            (other.share * other.running_seconds).total_cmp(&(one.share * one.running_seconds))
        });
        ladders.extend(visits.iter().take(MOST_TASKS).map(|visit| {
            let target = self.target(visit.instance);
            let action = format!("make `{}` twice as fast", target.name);
            vec![(action, vec![Change::Slower { target, factor: 0.5 }])]
        }));
        ladders
    }

    /// Everything upstream that has failed or is likely to, at once, since one alone may be no help.
    fn mending(&self, sla: InstanceId) -> Option<(String, Vec<Change>)> {
        let scene = self.scene;
        let is_broken = |&instance: &InstanceId| match scene.dispatcher.progress(instance) {
            // It has failed, and sits out a retry's delay.
            Progress::Waiting { failures: 1.., not_before: Some(due) } if due > scene.as_of => true,
            Progress::Waiting { .. } => {
                let perils = self.tables.perils(scene, instance);
                f64::from(perils.chance) >= LIKELY || perils.hazard > 0.0
            }
            _ => scene.has_failed(instance),
        };
        let broken = self.lineage(sla).into_iter().filter(is_broken);
        let targets: Vec<Target> = broken.map(|instance| self.target(instance)).collect();
        let action = match &targets[..] {
            [] => return None,
            [only] => format!("fix `{}` now", only.name),
            [first, rest @ ..] => format!("fix `{}` and {} more now", first.name, rest.len()),
        };
        let at = scene.as_of.timestamp();
        Some((action, targets.into_iter().map(|target| Change::Fixed { target, at }).collect()))
    }

    fn target(&self, instance: InstanceId) -> Target {
        let named = self.scene.named(instance);
        let name = format!("{}/{}", named.workflow, named.task);
        Target { name, scheduled_at: Some(named.scheduled_at) }
    }
}

/// A quarter more, half as many again, and twice as many.
fn more_slots(limit: &Limit, slots: u32) -> Ladder {
    let mut steps = [4, 2, 1].map(|part| slots.div_ceil(part).max(1)).to_vec();
    steps.dedup();
    let step = |more: u32| {
        let amount = format!("{more} more slot{}", if more == 1 { "" } else { "s" });
        match limit.clone() {
            Limit::Pool(name) => (
                format!("{amount} in pool `{name}`"),
                vec![Change::Pool { name, slots: slots.saturating_add(more) }],
            ),
            Limit::Queue(queue) => (
                format!("{amount} in queue `{queue}`"),
                vec![Change::Workers { queue, slots: more.into() }],
            ),
        }
    };
    steps.into_iter().map(step).collect()
}
