//! Questions about the live night: why, how long, and what if. [`Monitor::ask`] takes them all.

mod replan;

use std::sync::Arc;
use std::time::Duration;

use landfall_engine::{Engine, EngineError, Refusal};
use landfall_predictor::explain::{Diagnosis, Estimate};
use landfall_predictor::forecast::Sampling;
use landfall_predictor::model::Models;
use landfall_predictor::scene::Scene;
use landfall_predictor::study::Study;
use landfall_predictor::what_if::{Change, Comparison, Target};
use landfall_scheduler::plan::InstanceId;
use landfall_store::{Attempt, ReleaseFile, ReleaseKey};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::time::timeout;

use self::replan::Replanning;
use crate::evidence::Evidence;
use crate::fleet::Fleet;
use crate::{Monitor, Outlook};

const PATIENCE: Duration = Duration::from_secs(120);
const MOST_CHANGES: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Why a task lands when it does: by default, the SLA with the most at stake. Trying
    /// `remedies` costs several times as much as the rest.
    Explain {
        task: Option<Target>,
        remedies: bool,
    },
    /// Which model a task's duration comes from, its past error, and what has moved it.
    Estimate(Target),
    WhatIf(Supposition),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Supposition {
    pub changes: Vec<Change>,
    /// By name. Their slots are gone, and what runs on them starts again.
    pub lost_workers: Vec<String>,
    /// The definitions that coming runs follow before and after. By default, the current ones.
    pub before: Option<ReleaseKey>,
    pub after: Option<Draft>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Draft {
    Release(ReleaseKey),
    /// From [`Engine::stage`].
    Files(Vec<ReleaseFile>),
}

/// One kind for each kind of [`Question`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Diagnosis(Box<Diagnosis>),
    Estimate(Box<Estimate>),
    Comparison(Comparison),
}

/// A question with all that it needs from the store, waiting for the forecaster's models.
pub(crate) struct Inquiry {
    pub question: Question,
    replanning: Option<Replanning>,
    /// The slots of lost workers, as changes, and the attempts that they run.
    losses: (Vec<Change>, Vec<Attempt>),
    pub reply: oneshot::Sender<Result<Answer, Refusal>>,
}

impl Monitor {
    /// Answers from the latest forecast's night and on its random draws, one question at a time.
    pub async fn ask(&self, question: Question) -> Result<Answer, EngineError> {
        let unavailable = |cause: &str| EngineError::Unavailable(cause.to_owned());
        let (replanning, losses) = match &question {
            Question::WhatIf(it) if it.changes.len() + it.lost_workers.len() > MOST_CHANGES => {
                return Err(Refusal::Invalid(format!(
                    "at most {MOST_CHANGES} changes can be supposed at once"
                ))
                .into());
            }
            Question::WhatIf(it) => (
                Replanning::read(&self.engine, it).await?,
                losses(&self.engine, &it.lost_workers).await?,
            ),
            _ => Default::default(),
        };
        let (reply, answer) = oneshot::channel();
        let inquiry = Inquiry { question, replanning, losses, reply };
        self.inquiries
            .try_send(inquiry)
            .map_err(|_| unavailable("too many questions are waiting; try again shortly"))?;
        let answer = timeout(PATIENCE, answer).await.ok().and_then(Result::ok);
        Ok(answer.ok_or_else(|| {
            unavailable("there is no forecast to answer from; try again shortly")
        })??)
    }
}

impl Inquiry {
    /// `models` and `evidence` are those that the outlook was made with.
    pub fn answer(
        &self,
        outlook: &Arc<Outlook>,
        models: &mut Models,
        evidence: &Evidence,
    ) -> Result<Answer, Refusal> {
        let sampling = Sampling { samples: Some(outlook.forecast.samples), seed: 0 };
        let scene = &outlook.scene;
        Ok(match &self.question {
            Question::Explain { task, remedies } => {
                let asked = task.as_ref().map(|task| find(scene, task)).transpose()?;
                let study = Study::new(scene, models, sampling).map_err(invalid)?;
                Answer::Diagnosis(Box::new(study.diagnose_with(
                    &outlook.forecast,
                    &outlook.risks,
                    asked,
                    *remedies,
                )))
            }
            Question::Estimate(task) => {
                let instance = find(scene, task)?;
                Answer::Estimate(Box::new(
                    Study::new(scene, models, sampling).map_err(invalid)?.estimate(instance),
                ))
            }
            Question::WhatIf(supposition) => {
                let replanned = self
                    .replanning
                    .as_ref()
                    .map(|it| it.scenes(&outlook.snapshot, models, evidence));
                let replanned = replanned.transpose()?;
                let [before, after] = replanned.as_ref().map_or([scene; 2], |it| it.each_ref());
                let changes = [self.losses_in(after), supposition.changes.clone()].concat();
                let after = after.changed(models, &changes).map_err(invalid)?;
                let [before, after] =
                    [before, &after].map(|it| Study::new(it, models, sampling).map_err(invalid));
                Answer::Comparison(before?.compared_with(&after?))
            }
        })
    }

    /// A queue that nothing in the scene uses is no loss.
    fn losses_in(&self, scene: &Scene<'_>) -> Vec<Change> {
        let (plan, (slots, attempts)) = (scene.plan(), &self.losses);
        let is_used = |name: &str| {
            plan.instances()
                .filter_map(|it| plan.queue_of(it))
                .any(|it| plan.queue(it).name == name)
        };
        let slots =
            slots.iter().filter(|it| matches!(it, Change::Workers { queue, .. } if is_used(queue)));
        let restarts = attempts.iter().filter_map(|attempt| {
            let run =
                plan.runs().find(|run| scene.runs[run.index()].key == attempt.run.0 as u64)?;
            let instance = plan
                .instances_of(run)
                .find(|it| scene.instances[it.index()].name == attempt.task)?;
            let name = format!("{}/{}", scene.runs[run.index()].workflow, attempt.task);
            let target = Target { name, scheduled_at: Some(plan.tick(run).timestamp()) };
            scene.is_unfinished(instance).then_some(Change::Restarted { target })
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

fn find(scene: &Scene<'_>, Target { name, scheduled_at }: &Target) -> Result<InstanceId, Refusal> {
    scene.open_instance(name, scheduled_at.map(Into::into)).ok_or_else(|| {
        Refusal::NotFound(format!(
            "`{name}` is no `workflow/task` that has yet to succeed within the horizon"
        ))
    })
}

fn invalid(error: impl ToString) -> Refusal {
    Refusal::Invalid(error.to_string())
}
