//! Answers questions about the live forecast: why, how long, and what if.

mod question;
mod replan;

use std::sync::Arc;

use landfall_engine::{Engine, EngineError, Refusal};
use landfall_predictor::forecast::Sampling;
use landfall_predictor::input::SimulationInput;
use landfall_predictor::model::Models;
use landfall_predictor::simulator::Simulator;
use landfall_predictor::what_if::{Change, Target};
use landfall_scheduler::plan::InstanceId;
use landfall_store::Attempt;
use tokio::sync::oneshot;

use self::question::invalid;
pub use self::question::{Answer, Draft, Question, WhatIfRequest};
use self::replan::Replanning;
use crate::LiveForecast;
use crate::evidence::Evidence;
use crate::fleet::Fleet;

const MAX_CHANGES: usize = 100;

type Reply = oneshot::Sender<Result<Answer, Refusal>>;

/// A question with its data loaded from the store, waiting for the forecaster.
pub(crate) struct PendingQuestion {
    pub question: Question,
    replanning: Option<Replanning>,
    /// The slots of lost workers, as changes, and the attempts that they run.
    losses: (Vec<Change>, Vec<Attempt>),
    pub reply: Reply,
}

impl PendingQuestion {
    pub async fn prepare(
        engine: &Engine,
        question: Question,
        reply: Reply,
    ) -> Result<Self, EngineError> {
        let (replanning, losses) = match &question {
            Question::WhatIf(request)
                if request.changes.len() + request.lost_workers.len() > MAX_CHANGES =>
            {
                return Err(Refusal::Invalid(format!(
                    "at most {MAX_CHANGES} changes are allowed in one what-if"
                ))
                .into());
            }
            Question::WhatIf(request) => (
                Replanning::read(engine, request).await?,
                losses(engine, &request.lost_workers).await?,
            ),
            _ => Default::default(),
        };
        Ok(Self { question, replanning, losses, reply })
    }

    /// `models` and `evidence` must be those that the forecast was made with.
    pub fn answer(
        &self,
        live: &Arc<LiveForecast>,
        models: &mut Models,
        evidence: &Evidence,
    ) -> Result<Answer, Refusal> {
        let sampling = Sampling { samples: Some(live.forecast.samples), seed: 0 };
        let input = &live.input;
        Ok(match &self.question {
            Question::Explain { task, remedies } => {
                let requested = task.as_ref().map(|task| find(live, task)).transpose()?;
                let simulator = Simulator::new(input, models, sampling).map_err(invalid)?;
                Answer::Diagnosis(Box::new(simulator.diagnose_with(
                    &live.forecast,
                    &live.risks,
                    requested,
                    remedies.then(|| live.risk_rule()),
                )))
            }
            Question::Estimate(task) => {
                let instance = find(live, task)?;
                Answer::Estimate(Box::new(
                    Simulator::new(input, models, sampling).map_err(invalid)?.estimate(instance),
                ))
            }
            Question::WhatIf(request) => {
                let replanned = self
                    .replanning
                    .as_ref()
                    .map(|replanning| replanning.inputs(&live.snapshot, models, evidence));
                let replanned = replanned.transpose()?;
                let [before, after] =
                    replanned.as_ref().map_or([input; 2], |inputs| inputs.each_ref());
                let changes = [self.losses_in(after), request.changes.clone()].concat();
                let after = after.with_changes(models, &changes).map_err(invalid)?;
                let [before, after] = [before, &after]
                    .map(|input| Simulator::new(input, models, sampling).map_err(invalid));
                Answer::Comparison(before?.compared_with(&after?))
            }
        })
    }

    /// Ignores queues that no instance of the input uses.
    fn losses_in(&self, input: &SimulationInput<'_>) -> Vec<Change> {
        let (plan, (slots, attempts)) = (input.plan(), &self.losses);
        let is_used = |name: &str| {
            plan.instances()
                .filter_map(|instance| plan.queue_of(instance))
                .any(|queue| plan.queue(queue).name == name)
        };
        let slots = slots
            .iter()
            .filter(|change| matches!(change, Change::Workers { queue, .. } if is_used(queue)));
        let restarts = attempts.iter().filter_map(|attempt| {
            let run =
                plan.runs().find(|run| input.runs[run.index()].key == attempt.run.0 as u64)?;
            let instance = plan
                .instances_of(run)
                .find(|instance| input.instances[instance.index()].name == attempt.task)?;
            let name = format!("{}/{}", input.runs[run.index()].workflow, attempt.task);
            let target = Target { name, scheduled_at: Some(plan.tick(run).timestamp()) };
            input.is_unfinished(instance).then_some(Change::Restarted { target })
        });
        slots.cloned().chain(restarts).collect()
    }
}

async fn losses(
    engine: &Engine,
    workers: &[String],
) -> Result<(Vec<Change>, Vec<Attempt>), EngineError> {
    if workers.is_empty() {
        return Ok(Default::default());
    }
    let (fleet, mut changes) = (Fleet::read(engine).await?, Vec::new());
    for worker in workers.iter().collect::<std::collections::BTreeSet<_>>() {
        let slots = fleet.slots_of(worker).ok_or_else(|| {
            Refusal::NotFound(format!(
                "no worker is named `{worker}`; there are: {}",
                fleet.names().join(", ")
            ))
        })?;
        changes.extend(slots.iter().map(|(queue, &slots)| Change::Workers {
            queue: queue.clone(),
            slots: -i64::from(slots),
        }));
    }
    let mut attempts = engine.store().running_attempts().await?;
    attempts.retain(|attempt| workers.contains(&attempt.worker));
    Ok((changes, attempts))
}

fn find(
    live: &LiveForecast,
    Target { name, scheduled_at }: &Target,
) -> Result<InstanceId, Refusal> {
    let open = live.input.open_instances(name, scheduled_at.map(Into::into));
    live.landings().decisive(open).ok_or_else(|| {
        Refusal::NotFound(format!(
            "`{name}` is not a `workflow/task` or a table with unfinished work in the horizon"
        ))
    })
}
