//! When attempts ran, as one ordered list of starts and ends.

use indexmap::IndexSet;
use landfall_model::time::Moment;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::model::TaskKey;

/// The time for which an attempt ran, or has run so far.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    pub task: TaskKey,
    pub start: Moment,
    pub end: Moment,
    pub succeeded: bool,
}

pub struct Timeline<'a> {
    pub spans: &'a [Span],
    /// In order of first appearance, so that sums do not depend on how tasks are numbered.
    pub tasks: IndexSet<TaskKey>,
    /// By span, its position in `tasks`.
    pub task_of: Vec<u32>,
    events: Vec<Event>,
}

/// At one moment, ends come before starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub at: Moment,
    pub is_start: bool,
    pub span: u32,
}

impl<'a> Timeline<'a> {
    pub fn new(spans: &'a [Span]) -> Self {
        let mut tasks = IndexSet::new();
        let task_of = spans.iter().map(|span| tasks.insert_full(span.task).0 as u32).collect();
        let lasting = spans.iter().zip(0..).filter(|(span, _)| span.end > span.start);
        let events = lasting.flat_map(|(own, span)| {
            [(own.start, true), (own.end, false)].map(|(at, is_start)| Event { at, is_start, span })
        });
        let mut events: Vec<Event> = events.collect();
        events.par_sort_unstable();
        Self { spans, tasks, task_of, events }
    }

    /// Visits the events of the tasks that have a demand, each with the load that follows it.
    pub fn sweep(&self, demands: &[f64], mut visit: impl FnMut(Event, f64)) {
        let (mut load, mut running) = (0.0, 0);
        for &event in &self.events {
            let demand = demands[self.task_of[event.span as usize] as usize];
            if demand > 0.0 {
                running += if event.is_start { 1 } else { -1 };
                load += if event.is_start { demand } else { -demand };
                // Rounding errors must not add up from night to night.
                if running == 0 {
                    load = 0.0;
                }
                visit(event, load);
            }
        }
    }

    pub fn peak(&self, demands: &[f64]) -> f64 {
        let mut peak = 0.0;
        self.sweep(demands, |_, load| peak = load.max(peak));
        peak
    }
}
