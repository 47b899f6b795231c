//! The changes that a what-if can make to a simulation input.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::{InstanceId, Plan};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::input::SimulationInput;
use crate::model::Models;

/// By default, a feature counts as a volume if its name contains one of these.
const VOLUME_KEYWORDS: [&str; 6] = ["rows", "bytes", "size", "volume", "records", "files"];
const FACTOR_RANGE: std::ops::RangeInclusive<f64> = 0.001..=1000.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = SupposedChange)]
#[serde(tag = "change", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Change {
    Pool {
        name: String,
        slots: u32,
    },
    /// Adds slots to a queue, or removes them if negative. Running attempts continue.
    Workers {
        queue: String,
        slots: i64,
    },
    /// The task takes `factor` times as long. Without a tick, this applies to every run.
    Slower {
        target: Target,
        factor: f64,
    },
    /// The task has failed permanently.
    Failed {
        target: Target,
    },
    /// The task counts as done, and its downstream continues.
    Skipped {
        target: Target,
    },
    /// The task restarts at or after this time, does not fail again, and unblocks its downstream.
    Fixed {
        target: Target,
        #[schema(value_type = String, format = DateTime)]
        at: Timestamp,
    },
    /// The task's running attempt restarts, without counting as a failure.
    Restarted {
        target: Target,
    },
    /// The task and its upstream get top priority.
    Promoted {
        target: Target,
    },
    /// Scales the data volume by `factor`. Each task's duration changes as its model predicts.
    Volume {
        feature: Option<String>,
        factor: f64,
    },
    /// Orders tasks as `prioritize: forecast` does.
    ForecastPriorities,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = SupposedTask)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// `workflow/task`, `workflow` for all its tasks, or a table for the tasks that write it.
    pub name: String,
    /// Defaults to the earliest run in which the task has not succeeded.
    #[serde(default)]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub scheduled_at: Option<Timestamp>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidChange {
    #[error("no task in the forecast uses a pool named `{0}`")]
    Pool(String),
    #[error("no task in the forecast uses a queue named `{0}`")]
    Queue(String),
    #[error(
        "`{0}` is not a workflow, `workflow/task` or table with unfinished work in the horizon"
    )]
    Task(String),
    #[error("a factor must be from 0.001 to 1000, not {0}")]
    Factor(f64),
    #[error("no task's duration is known to depend on {}", .0.as_ref().map_or("a volume".into(), |feature| format!("`{feature}`")))]
    Volume(Option<String>),
}

impl Change {
    /// Whether it changes only slots or priorities, and no attempt.
    pub(super) fn is_only_dispatching(&self) -> bool {
        matches!(
            self,
            Self::Pool { .. }
                | Self::Workers { .. }
                | Self::Promoted { .. }
                | Self::ForecastPriorities
        )
    }
}

struct Draft<'a> {
    input: SimulationInput<'a>,
    plan: Plan,
    progress: Vec<Progress>,
}

impl<'a> SimulationInput<'a> {
    /// Returns a copy with the changes applied in order.
    pub fn with_changes(
        &self,
        models: &Models,
        changes: &[Change],
    ) -> Result<SimulationInput<'a>, InvalidChange> {
        let progress =
            self.plan().instances().map(|instance| self.dispatcher.progress(instance)).collect();
        let mut draft = Draft { input: self.clone(), plan: self.plan().clone(), progress };
        changes.iter().try_for_each(|change| draft.apply(change, models))?;
        let Draft { mut input, plan, progress } = draft;
        let ranks = self.dispatcher.ranks().clone();
        input.dispatcher =
            Dispatcher::restore(Arc::new(plan), ranks, |instance| progress[instance.index()]);
        input.dispatcher.carry_over_backfill_usage(&self.dispatcher);
        Ok(input)
    }
}

impl Draft<'_> {
    fn apply(&mut self, change: &Change, models: &Models) -> Result<(), InvalidChange> {
        match change {
            Change::Slower { factor, .. } | Change::Volume { factor, .. }
                if !FACTOR_RANGE.contains(factor) =>
            {
                return Err(InvalidChange::Factor(*factor));
            }
            Change::Pool { name, slots } => {
                let mut sizes = self.plan.pool_slots_mut(name).peekable();
                sizes.peek().ok_or_else(|| InvalidChange::Pool(name.clone()))?;
                sizes.for_each(|size| *size = *slots);
            }
            Change::Workers { queue, slots } => {
                let own = self
                    .plan
                    .queue_slots_mut(queue)
                    .ok_or_else(|| InvalidChange::Queue(queue.clone()))?;
                *own = slots.saturating_add((*own).into()).clamp(0, u32::MAX.into()) as u32;
            }
            Change::Slower { target, factor } => {
                for instance in self.in_all_runs(target)? {
                    self.input.instances_mut()[instance.index()].overrides.duration_factor *=
                        *factor as f32;
                }
            }
            Change::Failed { target } => self.end(target, InstanceState::Failed)?,
            Change::Skipped { target } => self.end(target, InstanceState::Success)?,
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
                    self.input.instances_mut()[instance.index()].overrides.promoted = true;
                }
            }
            Change::Volume { feature, factor } => {
                self.scale(models, feature.as_deref(), *factor)?
            }
            Change::ForecastPriorities => self.input.uses_forecast_priorities = true,
        }
        Ok(())
    }

    fn end(&mut self, target: &Target, ending: InstanceState) -> Result<(), InvalidChange> {
        let instances = self.in_one_run(target)?;
        self.unblock_after(&instances);
        for instance in instances {
            self.progress[instance.index()] = Progress::Ended { ending, at: self.input.as_of };
            self.input.instances_mut()[instance.index()].overrides.is_never_repaired = true;
        }
        Ok(())
    }

    fn fix(&mut self, target: &Target, at: Moment) -> Result<(), InvalidChange> {
        let instances = self.in_one_run(target)?;
        self.unblock_after(&instances);
        for instance in instances {
            let earliest = self.input.as_of.max(self.plan.tick(self.plan.run_of(instance)));
            let not_before = (at > earliest).then_some(at);
            self.progress[instance.index()] = Progress::Waiting { failures: 0, not_before };
            self.input.instances_mut()[instance.index()].overrides.fixed = true;
        }
        Ok(())
    }

    fn scale(
        &mut self,
        models: &Models,
        feature: Option<&str>,
        factor: f64,
    ) -> Result<(), InvalidChange> {
        let is_scaled = |name: &str| match feature {
            Some(feature) => name == feature.strip_prefix("feature.").unwrap_or(feature),
            None => VOLUME_KEYWORDS.iter().any(|word| name.to_lowercase().contains(word)),
        };
        let mut is_affected = factor == 1.0;
        for instance in self.plan.instances() {
            if let Some(response) =
                models.scaling_factor(&self.input.subject(instance), is_scaled, factor)
            {
                self.input.instances_mut()[instance.index()].overrides.duration_factor *=
                    response as f32;
                is_affected = true;
            }
        }
        if is_affected { Ok(()) } else { Err(InvalidChange::Volume(feature.map(str::to_owned))) }
    }

    /// Unblocks downstream instances. The dispatcher blocks them again if another failure remains.
    fn unblock_after(&mut self, instances: &[InstanceId]) {
        let mut unvisited = instances.to_vec();
        while let Some(instance) = unvisited.pop() {
            for &child in self.plan.downstream(instance) {
                if let Progress::Ended { ending: InstanceState::Blocked, .. } =
                    self.progress[child.index()]
                {
                    self.progress[child.index()] = Progress::FRESH;
                    unvisited.push(child);
                }
            }
        }
    }

    /// Keeps each workflow's earliest run, since several workflows may write a table.
    fn in_one_run(&self, target: &Target) -> Result<Vec<InstanceId>, InvalidChange> {
        let (mut instances, mut earliest) = (self.in_all_runs(target)?, HashMap::new());
        instances.retain(|&instance| {
            let run = self.plan.run_of(instance);
            *earliest.entry(&self.input.runs[run.index()].workflow).or_insert(run) == run
        });
        Ok(instances)
    }

    /// Returns at least one instance.
    fn in_all_runs(&self, target: &Target) -> Result<Vec<InstanceId>, InvalidChange> {
        let mut instances = self.input.find(&target.name);
        instances.retain(|&instance| {
            let tick = self.plan.tick(self.plan.run_of(instance));
            self.input.is_open(instance)
                && target.scheduled_at.is_none_or(|wanted| Moment::from(wanted) == tick)
        });
        if instances.is_empty() {
            Err(InvalidChange::Task(target.name.clone()))
        } else {
            Ok(instances)
        }
    }
}
