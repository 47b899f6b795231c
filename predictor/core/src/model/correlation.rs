//! Models the correlation between tasks, so that finished attempts inform the remaining ones.
//!
//! An attempt's normal score is the sum of three parts: one shared by the whole night, one shared
//! by its run, and its own. The sizes of the parts are learned from how past scores agreed.

use std::collections::BTreeMap;

use landfall_model::time::{Millis, Moment};
use serde::{Deserialize, Serialize};

use super::carry_over::CarryOver;

/// Runs idle for this long no longer count as evidence about the night.
const NIGHT_WINDOW: Millis = Millis::hours(12);
/// Runs idle for this long are dropped.
const RETENTION: Millis = Millis::days(3);
/// Bounds the memory of a workflow that ticks every few minutes.
const MAX_RUNS_PER_WORKFLOW: u32 = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CorrelationModel {
    /// By workflow, then the run's number in it.
    runs: BTreeMap<(u32, u32), Scores>,
    /// The night's scores so far, with exponential decay.
    night: Scores,
    across_runs: Correlation,
    within_runs: Correlation,
    within_runs_by_workflow: Vec<Correlation>,
    carry_over: CarryOver,
    pruned_at: Moment,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Scores {
    sum: f64,
    count: f64,
    /// `sum` and `count` with exponential decay.
    decayed_sum: f64,
    decayed_count: f64,
    latest: Moment,
}

/// The correlation between a score and others that came before it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Correlation {
    products: f64,
    squares: f64,
}

/// The posterior of the effect shared by the whole night.
#[derive(Clone, Debug)]
pub struct NightEffect {
    /// The effect's prior variance.
    share: f64,
    now: Moment,
    known_at: Moment,
    all: Evidence,
    by_workflow: BTreeMap<u32, Evidence>,
}

/// Mean scores of runs, weighted by inverse variance.
#[derive(Clone, Copy, Debug, Default)]
struct Evidence {
    weight: f64,
    weighted: f64,
}

/// The distribution of the scores of one run's attempts.
#[derive(Clone, Copy, Debug)]
pub struct ScoreSpread {
    pub mean: f32,
    /// The standard deviations of the three parts.
    pub night: f32,
    pub run: f32,
    pub own: f32,
    /// The share of the night's variance that tonight's attempts have not yet explained.
    pub night_unknown: f32,
}

impl CorrelationModel {
    pub fn learn(&mut self, workflow: u32, run: u32, score: f32, tick: Moment, at: Moment) {
        let expected = self.carry_over.at(tick);
        self.carry_over.learn(score.into(), tick);
        let score = f64::from(score) - expected;
        if let Some(oldest) = run.checked_sub(MAX_RUNS_PER_WORKFLOW) {
            self.runs.remove(&(workflow, oldest));
        }
        let own = self.runs.entry((workflow, run)).or_default();
        own.decay_to(at);
        self.night.decay_to(at);
        if own.count > 0.0 {
            let count = self.within_runs_by_workflow.len().max(workflow as usize + 1);
            self.within_runs_by_workflow.resize(count, Correlation::default());
            let mean = own.sum / own.count;
            self.within_runs_by_workflow[workflow as usize].learn(score, mean, 0.999);
            self.within_runs.learn(score, mean, 0.99999);
        }
        let others = self.night.decayed_count - own.decayed_count;
        if others > 1.0 {
            let mean = (self.night.decayed_sum - own.decayed_sum) / others;
            self.across_runs.learn(score, mean, 0.99999);
        }
        own.add(score);
        self.night.add(score);
        if at - self.pruned_at > RETENTION {
            self.runs.retain(|_, run| at - run.latest < RETENTION);
            self.pruned_at = at;
        }
    }

    pub fn night(&self, now: Moment) -> NightEffect {
        let share = self.across_runs.shrink_towards(0.1, 30.0).clamp(0.001, 0.9);
        let mut night = NightEffect {
            share,
            now,
            known_at: now - NIGHT_WINDOW,
            all: Evidence::default(),
            by_workflow: BTreeMap::new(),
        };
        for (&(workflow, _), run) in
            self.runs.iter().filter(|(_, run)| now - run.latest < NIGHT_WINDOW)
        {
            let evidence = self.evidence(&night, workflow, run);
            night.all.add(evidence, 1.0);
            night.by_workflow.entry(workflow).or_default().add(evidence, 1.0);
            night.known_at = night.known_at.max(run.latest);
        }
        night
    }

    /// Returns the spread for the run of `tick`. `run` is `None` if none of
    /// its attempts has ended.
    pub fn spread(
        &self,
        night: &NightEffect,
        workflow: u32,
        run: Option<u32>,
        tick: Moment,
    ) -> ScoreSpread {
        let from = tick.max(night.now);
        let seen = run.and_then(|run| self.runs.get(&(workflow, run))).copied().unwrap_or_default();
        // Exclude the workflow's other runs: its tasks' distributions already include them.
        let mut evidence = night.all;
        evidence.add(night.by_workflow.get(&workflow).copied().unwrap_or_default(), -1.0);
        evidence.add(self.evidence(night, workflow, &seen), 1.0);
        let variance = 1.0 / (1.0 / night.share + evidence.weight);
        let decay =
            (-(from - night.known_at).as_seconds() / NIGHT_WINDOW.as_seconds()).exp().min(1.0);
        let night_mean = decay * evidence.weighted * variance;
        let night_variance = night.share - decay * decay * (night.share - variance);
        let shared = self.shared_in_runs(workflow, night.share);
        let (run_share, own_share) = (shared - night.share, 1.0 - shared);
        let shrinkage = run_share * seen.count / (run_share * seen.count + own_share);
        let mean = night_mean + shrinkage * (seen.sum / seen.count.max(1.0) - night_mean);
        ScoreSpread {
            mean: (mean + self.carry_over.at(tick.max(night.now - NIGHT_WINDOW))) as f32,
            night: ((1.0 - shrinkage) * night_variance.sqrt()) as f32,
            run: ((1.0 - shrinkage) * run_share).sqrt() as f32,
            own: own_share.sqrt() as f32,
            night_unknown: (night_variance / night.share) as f32,
        }
    }

    fn evidence(&self, night: &NightEffect, workflow: u32, run: &Scores) -> Evidence {
        if run.count == 0.0 {
            return Evidence::default();
        }
        let shared = self.shared_in_runs(workflow, night.share);
        let variance = shared - night.share + (1.0 - shared) / run.count;
        let weight = decay_factor(night.now - run.latest) / variance;
        Evidence { weight, weighted: weight * run.sum / run.count }
    }

    /// The variance that a run's attempts share, which includes the night's.
    fn shared_in_runs(&self, workflow: u32, night_share: f64) -> f64 {
        let usual = self.within_runs.shrink_towards(0.3, 10.0);
        let own = self.within_runs_by_workflow.get(workflow as usize).copied().unwrap_or_default();
        (own.shrink_towards(usual, 50.0)).clamp(night_share, 0.97)
    }
}

impl ScoreSpread {
    pub fn deviation(&self) -> f32 {
        (self.night * self.night + self.run * self.run + self.own * self.own).sqrt()
    }
}

impl Evidence {
    fn add(&mut self, other: Self, times: f64) {
        self.weight += times * other.weight;
        self.weighted += times * other.weighted;
    }
}

impl Scores {
    fn decay_to(&mut self, at: Moment) {
        let decay = decay_factor(at - self.latest);
        self.decayed_sum *= decay;
        self.decayed_count *= decay;
        self.latest = self.latest.max(at);
    }

    fn add(&mut self, score: f64) {
        self.sum += score;
        self.count += 1.0;
        self.decayed_sum += score;
        self.decayed_count += 1.0;
    }
}

impl Correlation {
    fn learn(&mut self, score: f64, mean_of_others: f64, decay: f64) {
        self.products = self.products * decay + score * mean_of_others;
        self.squares = self.squares * decay + score * score;
    }

    fn shrink_towards(self, prior: f64, strength: f64) -> f64 {
        (self.products + prior * strength) / (self.squares + strength)
    }
}

/// Evidence about the night halves every two hours.
fn decay_factor(age: Millis) -> f64 {
    (-age.as_seconds().max(0.0) / 7200.0).exp2()
}
