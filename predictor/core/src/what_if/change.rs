//! The changes that a what-if can suppose, and the scene that results.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_scheduler::dispatch::{Dispatcher, Ending, Progress};
use landfall_scheduler::plan::{InstanceId, Plan};
use landfall_scheduler::time::Moment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Models;
use crate::scene::Scene;

/// A feature with one of these in its name is a volume, unless another is named.
const VOLUMES: [&str; 6] = ["rows", "bytes", "size", "volume", "records", "files"];
const FACTORS: std::ops::RangeInclusive<f64> = 0.001..=1000.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = SupposedChange)]
#[serde(tag = "change", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Change {
    Pool {
        name: String,
        slots: u32,
    },
    /// A queue gains slots, or loses some with a worker. Attempts that are running carry on.
    Workers {
        queue: String,
        slots: i64,
    },
    /// It takes `factor` times as long. Without a tick, that holds in every run.
    Slower {
        target: Target,
        factor: f64,
    },
    /// It has failed for good.
    Failed {
        target: Target,
    },
    /// It counts as done, and what needs it goes on.
    Skipped {
        target: Target,
    },
    /// It starts afresh at this time or later, does not fail again, and unblocks its downstream.
    Fixed {
        target: Target,
        #[schema(value_type = String, format = DateTime)]
        at: Timestamp,
    },
    /// Its running attempt is lost, which does not count as a failure.
    Restarted {
        target: Target,
    },
    /// It and its upstream go before all else.
    Promoted {
        target: Target,
    },
    /// Each task responds as its own model says.
    Volume {
        feature: Option<String>,
        factor: f64,
    },
    /// As under `prioritize: forecast`.
    ForecastPriorities,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = SupposedTask)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// `workflow/task`, or `workflow` for all its tasks.
    pub name: String,
    /// By default, the earliest run in which it has not succeeded.
    #[serde(default)]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub scheduled_at: Option<Timestamp>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum BadChange {
    #[error("no task that is forecast uses a pool named `{0}`")]
    Pool(String),
    #[error("no task that is forecast uses a queue named `{0}`")]
    Queue(String),
    #[error("`{0}` is no workflow or `workflow/task` with anything left to run within the horizon")]
    Task(String),
    #[error("a factor must be from 0.001 to 1000, not {0}")]
    Factor(f64),
    #[error("no task's duration is known to depend on {}", .0.as_ref().map_or("a volume".into(), |it| format!("`{it}`")))]
    Volume(Option<String>),
}

struct Draft<'a> {
    scene: Scene<'a>,
    plan: Plan,
    progress: Vec<Progress>,
}

impl<'a> Scene<'a> {
    /// This scene with the changes made, in order.
    pub fn changed(&self, models: &Models, changes: &[Change]) -> Result<Scene<'a>, BadChange> {
        let progress = self.plan().instances().map(|it| self.dispatcher.progress(it)).collect();
        let mut draft = Draft { scene: self.clone(), plan: self.plan().clone(), progress };
        changes.iter().try_for_each(|change| draft.apply(change, models))?;
        let Draft { mut scene, plan, progress } = draft;
        let ranks = self.dispatcher.ranks().clone();
        scene.dispatcher = Dispatcher::restore(Arc::new(plan), ranks, |it| progress[it.index()]);
        scene.dispatcher.keep_shares_of(&self.dispatcher);
        Ok(scene)
    }
}

impl Draft<'_> {
    fn apply(&mut self, change: &Change, models: &Models) -> Result<(), BadChange> {
        match change {
            Change::Slower { factor, .. } | Change::Volume { factor, .. }
                if !FACTORS.contains(factor) =>
            {
                return Err(BadChange::Factor(*factor));
            }
            Change::Pool { name, slots } => {
                let mut sizes = self.plan.pool_slots_mut(name).peekable();
                sizes.peek().ok_or_else(|| BadChange::Pool(name.clone()))?;
                sizes.for_each(|size| *size = *slots);
            }
            Change::Workers { queue, slots } => {
                let own = self
                    .plan
                    .queue_slots_mut(queue)
                    .ok_or_else(|| BadChange::Queue(queue.clone()))?;
                *own = slots.saturating_add((*own).into()).clamp(0, u32::MAX.into()) as u32;
            }
            Change::Slower { target, factor } => {
                for instance in self.in_all_runs(target)? {
                    self.scene.instances[instance.index()].supposed.duration_factor *=
                        *factor as f32;
                }
            }
            Change::Failed { target } => self.end(target, Ending::Failed)?,
            Change::Skipped { target } => self.end(target, Ending::Succeeded)?,
            Change::Fixed { target, at } => self.fix(target, Moment::from(*at))?,
            Change::Restarted { target } => {
                for instance in self.in_one_run(target)? {
                    let progress = &mut self.progress[instance.index()];
                    if let Progress::Running { failures, .. } = *progress {
                        *progress = Progress::Waiting { failures, not_before: None };
                    }
                }
            }
            Change::Promoted { target } => {
                for instance in self.in_one_run(target)? {
                    self.scene.instances[instance.index()].supposed.promoted = true;
                }
            }
            Change::Volume { feature, factor } => {
                self.scale(models, feature.as_deref(), *factor)?
            }
            Change::ForecastPriorities => self.scene.takes_priorities = true,
        }
        Ok(())
    }

    fn end(&mut self, target: &Target, ending: Ending) -> Result<(), BadChange> {
        let instances = self.in_one_run(target)?;
        self.unblock_after(&instances);
        for instance in instances {
            self.progress[instance.index()] = Progress::Ended { ending, at: self.scene.as_of };
        }
        Ok(())
    }

    fn fix(&mut self, target: &Target, at: Moment) -> Result<(), BadChange> {
        let instances = self.in_one_run(target)?;
        self.unblock_after(&instances);
        for instance in instances {
            let earliest = self.scene.as_of.max(self.plan.tick(self.plan.run_of(instance)));
            let not_before = (at > earliest).then_some(at);
            self.progress[instance.index()] = Progress::Waiting { failures: 0, not_before };
            self.scene.instances[instance.index()].supposed.mended = true;
        }
        Ok(())
    }

    fn scale(
        &mut self,
        models: &Models,
        feature: Option<&str>,
        factor: f64,
    ) -> Result<(), BadChange> {
        let is_scaled = |name: &str| match feature {
            Some(feature) => name == feature.strip_prefix("feature.").unwrap_or(feature),
            None => VOLUMES.iter().any(|word| name.to_lowercase().contains(word)),
        };
        let mut responded = factor == 1.0;
        for instance in self.plan.instances() {
            if let Some(response) =
                models.response(&self.scene.subject(instance), is_scaled, factor)
            {
                self.scene.instances[instance.index()].supposed.duration_factor *= response as f32;
                responded = true;
            }
        }
        if responded { Ok(()) } else { Err(BadChange::Volume(feature.map(str::to_owned))) }
    }

    /// The dispatcher blocks them again if something else is still in their way.
    fn unblock_after(&mut self, instances: &[InstanceId]) {
        let mut unvisited = instances.to_vec();
        while let Some(instance) = unvisited.pop() {
            for &child in self.plan.downstream(instance) {
                if let Progress::Ended { ending: Ending::Blocked, .. } =
                    self.progress[child.index()]
                {
                    self.progress[child.index()] = Progress::FRESH;
                    unvisited.push(child);
                }
            }
        }
    }

    fn in_one_run(&self, target: &Target) -> Result<Vec<InstanceId>, BadChange> {
        let mut instances = self.in_all_runs(target)?;
        let run = self.plan.run_of(instances[0]);
        instances.retain(|&instance| self.plan.run_of(instance) == run);
        Ok(instances)
    }

    /// At least one.
    fn in_all_runs(&self, target: &Target) -> Result<Vec<InstanceId>, BadChange> {
        let mut instances = self.scene.find(&target.name);
        instances.retain(|&instance| {
            let tick = self.plan.tick(self.plan.run_of(instance));
            (self.scene.is_unfinished(instance) || self.scene.has_failed(instance))
                && target.scheduled_at.is_none_or(|wanted| Moment::from(wanted) == tick)
        });
        if instances.is_empty() { Err(BadChange::Task(target.name.clone())) } else { Ok(instances) }
    }
}
