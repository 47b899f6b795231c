//! A forecast of one snapshot of the live scheduler.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use landfall_engine::Snapshot;
use landfall_predictor::forecast::{Budget, Forecast, TooManySamples};
use landfall_predictor::load::Load;
use landfall_predictor::model::Models;
use landfall_predictor::risk::{Risk, risks};
use landfall_predictor::scene::Scene;
use landfall_predictor::steering::{Promotion, Steered, Steering};
use landfall_predictor::study::Study;
use landfall_predictor::what_if::Remedy;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::{Millis, Moment};
use landfall_scheduler::workflow::Prioritize;
use landfall_store::RunKey;
use tokio::sync::watch;

use crate::evidence::Evidence;
use crate::remedies::Sla;

const REFRESH: Budget = Budget { work: 3_000_000, fewest: 200, most: 1000 };

#[derive(Debug)]
pub struct Outlook {
    /// The ids in `forecast` are those of this snapshot's plan.
    pub snapshot: Snapshot,
    pub forecast: Forecast,
    /// The most at stake first.
    pub risks: Vec<Risk>,
    /// Until the last landing that is expected.
    pub load: Load,
    pub took: Duration,
    /// By instance: how long its task usually takes, or `None` if it has never succeeded.
    pub usual: Vec<Option<Millis>>,
    /// By instance: how long it should take with its features.
    pub(crate) expected: Vec<Millis>,
    /// The order for the dispatcher, under `prioritize: forecast`.
    pub(crate) steered: Option<Steered>,
    pub(crate) scene: Scene<'static>,
    /// Whether preflight checks had been made.
    pub(crate) is_checked: bool,
    /// What each finding of those is about, by its evidence.
    roots: HashMap<String, String>,
    /// By workflow and task: the position in `risks` of the likeliest of those findings.
    worst_findings: HashMap<(String, String), usize>,
    /// They may arrive after the rest.
    pub(crate) remedies: watch::Sender<HashMap<Sla, Remedy>>,
    pub(crate) hasty: Vec<Haste>,
}

/// An attempt that has lately succeeded far sooner than its task ever did.
#[derive(Clone, Debug)]
pub(crate) struct Haste {
    pub run: RunKey,
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    pub took: Millis,
    pub usual: Millis,
    pub ended_at: Moment,
}

impl Outlook {
    /// Why the dispatcher starts an instance earlier than `prioritize: graph` would, if it does.
    pub fn promotion(&self, instance: InstanceId) -> Option<Promotion> {
        self.steered.as_ref()?.promotion(&self.scene, instance)
    }

    /// Completes when the remedies for its SLAs next change, since they may arrive after the rest.
    pub fn next_remedies(&self) -> impl Future<Output = ()> + use<> {
        let mut remedies = self.remedies.subscribe();
        async move { drop(remedies.changed().await) }
    }

    /// What a risk that a preflight check has found is about, such as `connection:shop`.
    pub(crate) fn root_of(&self, risk: &Risk) -> Option<&str> {
        self.roots.get(&risk.evidence).map(String::as_str)
    }

    pub(crate) fn worst_finding(&self, workflow: &str, task: &str) -> Option<&Risk> {
        Some(&self.risks[*self.worst_findings.get(&(workflow.to_owned(), task.to_owned()))?])
    }

    pub(crate) fn of(
        snapshot: Snapshot,
        models: &mut Models,
        steering: &mut Steering,
        evidence: &Evidence,
    ) -> Result<Self, TooManySamples> {
        let began = Instant::now();
        let mut scene = evidence.scene(&snapshot, models);
        let mut study = Study::new(&scene, models, REFRESH.sampling(&scene))?;
        // The order comes first, so that no alert rests on one that is about to be replaced.
        let steers = snapshot.project.definitions.prioritize == Prioritize::Forecast;
        let steered = steers.then(|| steering.steer(&study));
        let ranks = (steered.as_ref())
            .map(|it| it.ranks.boosted(scene.plan(), snapshot.boosted.iter().copied()));
        ranks.iter().for_each(|ranks| study.reprioritize(ranks.clone()));
        let forecast = study.forecast();
        let ends = forecast.rows.iter().filter_map(|row| Some(row.end?[1] - snapshot.at));
        let load = study.load(ends.fold(Millis::minutes(1), Millis::max).min(Millis::days(1)));
        let risks = risks(&scene, models, &forecast);
        let usual = scene.instances.iter().map(|it| models.mean_of_last_ten(it.task));
        let usual = usual.map(|seconds| Some(Millis::from_seconds(seconds?.into()))).collect();
        let expected = scene
            .plan()
            .instances()
            .map(|it| Millis::from_seconds(study.expected_seconds(it)))
            .collect();
        ranks.into_iter().for_each(|ranks| scene.dispatcher.reprioritize(ranks));
        let findings = evidence.findings.iter().flat_map(|findings| findings.iter());
        let roots: HashMap<_, _> =
            findings.map(|it| (it.evidence.clone(), it.root.clone())).collect();
        let mut found: Vec<_> =
            risks.iter().zip(0..).filter(|(it, _)| roots.contains_key(&it.evidence)).collect();
        found.sort_by(|one, other| one.0.probability.total_cmp(&other.0.probability));
        let struck = found.into_iter().flat_map(|(risk, place)| {
            risk.tasks.iter().map(move |it| ((it.workflow.clone(), it.task.clone()), place))
        });
        let worst_findings = struck.collect();
        Ok(Self {
            snapshot,
            forecast,
            risks,
            load,
            steered,
            scene,
            usual,
            expected,
            is_checked: evidence.findings.is_some(),
            roots,
            worst_findings,
            remedies: watch::Sender::default(),
            hasty: Vec::new(),
            took: began.elapsed(),
        })
    }
}
