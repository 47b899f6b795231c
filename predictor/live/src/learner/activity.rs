//! When recent attempts ran, from which the models learn contention.

use landfall_model::time::Moment;
use landfall_predictor::model::{Contention, Models, Span};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    /// In the order of their ends.
    ended: Vec<Span>,
    /// How many attempts were ever added.
    pub count: usize,
    fit_point: usize,
}

impl Activity {
    pub fn push(&mut self, span: Span) {
        self.ended.push(span);
        self.count += 1;
    }

    /// Fits contention to the attempts so far.
    pub fn fit(&mut self, models: &Models) -> Contention {
        self.fit_point = Contention::fit_point(self.count, models.described_tasks());
        models.fit_contention(&self.ended)
    }

    pub fn is_fit_due(&self, models: &Models) -> bool {
        Contention::fit_point(self.count, models.described_tasks()) > self.fit_point
    }

    /// Tells the models of the attempts that were running at `since` or later.
    pub fn report(&self, models: &mut Models, since: Moment, running: &[Span]) {
        if !models.contention().is_empty() {
            let recent = self.ended.iter().filter(|span| span.end >= since);
            models.set_activity(&recent.chain(running).copied().collect::<Vec<_>>());
        }
    }

    /// Drops the attempts that no fit will read.
    pub fn trim(&mut self, models: &Models) {
        let window = Contention::window(models.described_tasks());
        if self.ended.len() > window + window / 8 {
            self.ended = self.ended.split_off(self.ended.len() - window);
        }
    }
}
