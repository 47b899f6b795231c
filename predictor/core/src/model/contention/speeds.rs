//! The speed of each shared resource over time, from which an attempt's work follows.

use landfall_model::time::Moment;
use serde::{Deserialize, Serialize};

use super::Contention;
use super::timeline::{Span, Timeline};
use crate::model::TaskKey;

/// By resource, each change of its speed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Speeds(Vec<Vec<Step>>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Step {
    at: Moment,
    /// The work that a task running since the first step would have done.
    served: f64,
    speed: f64,
}

impl Speeds {
    pub fn new(contention: &Contention, spans: &[Span]) -> Self {
        if contention.is_empty() {
            return Self::default();
        }
        let timeline = Timeline::new(spans);
        let curves = contention.resources.iter().enumerate().map(|(index, resource)| {
            let members = timeline.tasks.iter().map(|&task| contention.member(task));
            let own = members.map(|member| member.filter(|member| member.resource == index));
            let demands: Vec<f64> =
                own.map(|own| own.map_or(0.0, |own| own.demand.into())).collect();
            let mut steps = Vec::<Step>::new();
            timeline.sweep(&demands, |event, load| {
                let served = steps.last().map_or(0.0, |last| last.served_at(event.at));
                steps.pop_if(|last| last.at == event.at);
                steps.push(Step { at: event.at, served, speed: resource.speed(load) });
            });
            steps
        });
        Self(curves.collect())
    }

    /// The seconds of work that a task did between two moments.
    pub fn work(&self, contention: &Contention, task: TaskKey, from: Moment, to: Moment) -> f64 {
        let steps = contention.member(task).and_then(|member| self.0.get(member.resource));
        let served = |at: Moment| {
            let steps = steps?;
            let step = steps.partition_point(|step| step.at <= at).checked_sub(1)?;
            Some(steps[step].served_at(at))
        };
        let work = served(to).zip(served(from)).map(|(to, from)| to - from);
        work.unwrap_or((to - from).as_seconds()).max(0.0)
    }
}

impl Step {
    fn served_at(&self, at: Moment) -> f64 {
        self.served + self.speed * (at - self.at).as_seconds()
    }
}
