//! Answers questions about the live forecast: why, how long, and what if.

mod question;
mod replan;

use std::sync::{Arc, Weak};

use landfall_engine::{Engine, EngineError, Refusal};
use landfall_predictor::input::SimulationInput;
use landfall_predictor::simulator::Simulator;
use landfall_predictor::what_if::{Change, Target};
use landfall_scheduler::plan::InstanceId;
use landfall_store::Attempt;

use self::question::invalid;
pub use self::question::{Answer, Draft, Question, WhatIfRequest};
use self::replan::Replanning;
use crate::LiveForecast;
use crate::background::give_way;
use crate::basis::Basis;
use crate::fleet::Fleet;

const MAX_CHANGES: usize = 100;
const MAX_CACHED_ANSWERS: usize = 16;

/// Keeps the latest forecast's answers, since pages repeat questions.
#[derive(Default)]
pub(crate) struct Answerer {
    basis: Weak<Basis>,
    answers: Vec<(Question, Answer)>,
}

/// A question with its data loaded from the store.
pub(crate) struct PendingQuestion {
    question: Question,
    replanning: Option<Replanning>,
    /// The slots of lost workers, as changes, and the attempts that they run.
    losses: (Vec<Change>, Vec<Attempt>),
}

impl Answerer {
    pub fn answer(
        &mut self,
        pending: PendingQuestion,
        basis: &Arc<Basis>,
    ) -> Result<Answer, Refusal> {
        if !std::mem::replace(&mut self.basis, Arc::downgrade(basis)).ptr_eq(&self.basis) {
            self.answers.clear();
        }
        if let Some((_, answer)) = self.answers.iter().find(|known| known.0 == pending.question) {
            return Ok(answer.clone());
        }
        let answer = pending.answer(basis)?;
        self.answers.truncate(MAX_CACHED_ANSWERS - 1);
        self.answers.insert(0, (pending.question, answer.clone()));
        Ok(answer)
    }
}

impl PendingQuestion {
    pub async fn prepare(engine: &Engine, question: Question) -> Result<Self, EngineError> {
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
        Ok(Self { question, replanning, losses })
    }

    fn answer(&self, basis: &Basis) -> Result<Answer, Refusal> {
        let (live, simulator) = (&basis.forecast, basis.simulator());
        Ok(match &self.question {
            Question::Explain { task, remedies } => {
                let requested = task.as_ref().map(|task| find(live, task)).transpose()?;
                let rule = remedies.then(|| live.risk_rule());
                Answer::Diagnosis(Box::new(simulator.diagnose_with(
                    &live.forecast,
                    &live.risks,
                    requested,
                    rule,
                )))
            }
            Question::Estimate(task) => {
                Answer::Estimate(Box::new(simulator.estimate(find(live, task)?)))
            }
            Question::WhatIf(request) => {
                let mut models = basis.models.clone();
                let replanned = (self.replanning.as_ref()).map(|replanning| {
                    replanning.inputs(&live.snapshot, &mut models, &basis.evidence)
                });
                let replanned = replanned.transpose()?;
                let after = replanned.as_ref().map_or(&*live.input, |[_, after]| after);
                let changes = [self.losses_in(after), request.changes.clone()].concat();
                let after = after.with_changes(&models, &changes).map_err(invalid)?;
                let simulator_of = |input| {
                    let made = Simulator::new(input, &models, simulator.sampling());
                    made.map(|own| own.pausing(give_way)).map_err(invalid)
                };
                let before =
                    replanned.as_ref().map(|[before, _]| simulator_of(before)).transpose()?;
                let before = before.as_ref().unwrap_or(&simulator);
                Answer::Comparison(before.compared_with(&simulator_of(&after)?))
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
