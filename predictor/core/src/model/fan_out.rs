//! What a task with a run-time list does in a run: how many items it has, and how long they take.
//!
//! The count and the mean duration of an item are learned as any duration is, so they follow the
//! calendar, features and growth. How items differ from their mean is taken from past runs.

use std::collections::VecDeque;

use landfall_model::state::AttemptStatus;
use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};

use super::distribution::Distribution;
use super::duration::DurationModel;
use super::failure::DecayingRate;
use super::inputs::Inputs;
use super::series::Series;
use super::task_key::TaskKey;

/// Further items share one model, since a list of files has new items in every run.
pub const MAX_ITEM_MODELS: usize = 1000;
const MAX_SHAPES: usize = 8;
const MAX_TRACKED_RUNS: usize = 64;
/// In attempts.
const FAILURE_HALF_LIFE: f32 = 2000.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FanOutModel {
    /// The items that have a model of their own.
    pub items: Vec<TaskKey>,
    /// The work of recent items, for an item that has no history of its own.
    pub item_work: Series,
    pub first_failures: DecayingRate,
    /// One more than the number of items, because the model works on logarithms.
    counts: DurationModel,
    mean_seconds: DurationModel,
    /// By recent run: each item's share of the mean, in the order of their starts.
    shapes: VecDeque<Vec<f32>>,
    runs: VecDeque<TrackedRun>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TrackedRun {
    number: u32,
    /// Each successful item's start and seconds. `None` once the whole list has been learned.
    items: Option<Vec<(Moment, f32)>>,
}

/// What the model expects of one run.
#[derive(Debug)]
pub struct ExpectedItems {
    /// One more than the number of items.
    pub count: Distribution,
    pub mean_seconds: Distribution,
    /// As in [`FanOutModel::shapes`]. None is empty.
    pub shapes: Vec<Vec<f32>>,
}

/// An attempt of an item.
pub struct ItemAttempt {
    pub run: u32,
    pub started_at: Moment,
    pub seconds: f32,
    pub work: f32,
    pub status: AttemptStatus,
    pub is_retry: bool,
}

impl FanOutModel {
    pub fn learn_item(&mut self, attempt: &ItemAttempt) {
        let has_failed = attempt.status == AttemptStatus::Failed;
        if !attempt.is_retry && (has_failed || attempt.status == AttemptStatus::Success) {
            self.first_failures.learn(has_failed, FAILURE_HALF_LIFE);
        }
        if attempt.status == AttemptStatus::Success {
            self.item_work.learn(attempt.work, attempt.run);
            if let Some(items) = &mut self.run(attempt.run).items {
                items.push((attempt.started_at, attempt.seconds));
            }
        }
    }

    /// Learns from a run whose items have all ended by `end`, and returns when the first began.
    /// Returns `None` if the run was learned before, as after a clear.
    pub fn learn_list(
        &mut self,
        run: u32,
        tick: Moment,
        end: Moment,
        inputs: Inputs<'_>,
    ) -> Option<Moment> {
        let mut items = self.run(run).items.take()?;
        self.counts.learn(items.len() as f32 + 1.0, run, tick, inputs);
        items.sort_by_key(|&(started_at, _)| started_at);
        let Some(&(first_start, _)) = items.first() else { return Some(end) };
        let mean = items.iter().map(|&(_, seconds)| seconds).sum::<f32>() / items.len() as f32;
        self.mean_seconds.learn(mean, run, tick, inputs);
        let share = |&(_, seconds): &(_, f32)| if mean > 0.0 { seconds / mean } else { 1.0 };
        self.shapes.truncate(MAX_SHAPES - 1);
        self.shapes.push_front(items.iter().map(share).collect());
        Some(first_start.min(end))
    }

    /// `None` until a run has had items. Without `inputs`, for a typical run.
    pub fn expect(&self, inputs: Option<Inputs<'_>>) -> Option<ExpectedItems> {
        let predict = |model: &DurationModel| match inputs {
            Some(inputs) => Some(model.predict(inputs)?.0),
            None => model.usual(),
        };
        let (count, mean_seconds) = (predict(&self.counts)?, predict(&self.mean_seconds)?);
        Some(ExpectedItems { count, mean_seconds, shapes: self.shapes.iter().cloned().collect() })
    }

    fn run(&mut self, number: u32) -> &mut TrackedRun {
        let position = self.runs.iter().position(|run| run.number == number).unwrap_or_else(|| {
            self.runs.truncate(MAX_TRACKED_RUNS - 1);
            self.runs.push_front(TrackedRun { number, items: Some(Vec::new()) });
            0
        });
        &mut self.runs[position]
    }
}
