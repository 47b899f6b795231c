//! Contention: which tasks share a resource, and how much they slow each other down.
//!
//! Each running attempt puts a demand on its resource. The demands add up to a load, which sets the
//! speed of them all. An attempt's *work* is that speed integrated over its span: the seconds that
//! it would have taken at full speed.

mod law;
mod likelihood;
mod search;
mod speeds;
mod timeline;

use std::collections::HashMap;

use super::TaskKey;
use super::profile::{Group, TaskProfile};
use crate::limit::Limit;
use law::Law;
use serde::{Deserialize, Serialize};
pub use speeds::Speeds;
pub use timeline::Span;

/// A refit is due when the attempts have grown by a quarter, or by this many for each task.
const REFIT_ATTEMPTS_PER_TASK: usize = 7;
/// Two fits differ if a speed does by this share.
const SPEED_TOLERANCE: f64 = 0.05;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contention {
    pub resources: Vec<Resource>,
    /// By task.
    members: Vec<Option<Member>>,
    /// The mean work of the tasks that the fit saw.
    usual_work: HashMap<TaskKey, f64>,
    /// The most slots that were in use at once. `None` before a fit.
    peak_slots: Option<HashMap<Limit, u32>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    /// The declared name, or else a list of its pools and connections.
    pub name: String,
    groups: Vec<Group>,
    law: Law,
    /// A task's demand is its slots times `(usual work / average_work) ^ power`.
    power: f64,
    average_work: f64,
    peak_load: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// Position in [`Contention::resources`].
    pub resource: usize,
    pub demand: f32,
}

impl Resource {
    /// The share of full speed at which its tasks progress under a load.
    #[inline]
    pub fn speed(&self, load: f64) -> f64 {
        self.law.speed(load)
    }

    /// How many average tasks it runs before they clearly slow down.
    pub fn capacity(&self) -> f64 {
        self.law.capacity
    }

    /// Whether at its highest load so far, twice the load would add under a quarter to throughput.
    pub fn is_saturated(&self) -> bool {
        let load = self.peak_load.max(self.law.capacity.min(1.0));
        2.0 * self.speed(2.0 * load) < 1.25 * self.speed(load)
    }
}

impl Contention {
    pub fn member(&self, task: TaskKey) -> Option<Member> {
        *self.members.get(task.index())?
    }

    pub fn is_empty(&self) -> bool {
        self.resources.is_empty()
    }

    /// Returns how many of the first `attempts` a fit is based on. The steps are fixed, so that a
    /// forecast does not depend on which others were made before it.
    pub fn fit_point(attempts: usize, tasks: usize) -> usize {
        let next = |&count: &usize| {
            Some(count + (count / 4).min(REFIT_ATTEMPTS_PER_TASK * tasks.max(100)).max(1))
        };
        let points = std::iter::successors(Some(0), next);
        points.take_while(|&count| count <= attempts).last().unwrap_or(0)
    }

    /// How many of the latest attempts a fit reads.
    pub fn window(tasks: usize) -> usize {
        (8 * tasks).max(40_000)
    }

    /// Whether work that was learned under `other` is still about right.
    pub fn is_like(&self, other: &Self) -> bool {
        let is_alike = |(one, other): (&Resource, &Resource)| {
            let is_close = |share: f64| {
                let [one, other] = [one, other].map(|own| own.speed(share * own.peak_load));
                (one / other - 1.0).abs() < SPEED_TOLERANCE
            };
            one.groups == other.groups && [0.3, 0.6, 0.9].into_iter().all(is_close)
        };
        self.resources.len() == other.resources.len()
            && self.resources.iter().zip(&other.resources).all(is_alike)
    }

    pub(super) fn peak_slots(&self, limit: &Limit) -> Option<u32> {
        Some(self.peak_slots.as_ref()?.get(limit).copied().unwrap_or(0))
    }

    /// Puts a task on the first resource that has one of its groups.
    pub(super) fn assign(&mut self, task: TaskKey, profile: &TaskProfile) {
        let mut resources =
            self.resources.iter().enumerate().filter(|_| !profile.waits && !profile.fans_out);
        let member = resources.find_map(|(resource, own)| {
            let slots = Some(profile.slots_in(&own.groups)).filter(|&slots| slots > 0)?;
            let size = self.usual_work.get(&task).map_or(1.0, |work| work / own.average_work);
            Some(Member { resource, demand: (f64::from(slots) * size.powf(own.power)) as f32 })
        });
        if member.is_some() && self.members.len() <= task.index() {
            self.members.resize(task.index() + 1, None);
        }
        if let Some(slot) = self.members.get_mut(task.index()) {
            *slot = member;
        }
    }
}
