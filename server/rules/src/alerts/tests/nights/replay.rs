//! Plays one night of a history through the real forecast, rules and router.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use landfall_live::{Evidence, LiveForecast};
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::forecast::SampleBudget;
use landfall_predictor::history::{FeatureValue, History, PastAttempt, PastInstance};
use landfall_predictor::replay::HistoryReplay;
use landfall_project::Project;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::workflow::Retry;
use landfall_store::{Repair, RunKey};

use super::super::scenario::{Scenario, name_of};

const BUDGET: SampleBudget = SampleBudget { work: 0, min: 100, max: 100 };
const STEP: Millis = Millis::minutes(3);
const FORECAST_INTERVAL: Millis = Millis::minutes(15);
/// Nothing runs before midnight, so earlier forecasts would say the same.
const EVENING: Millis = Millis::hours(1);
const GROUP_WAIT: Millis = Millis::seconds(30);

/// One night's instances, by `workflow/task`.
pub struct Night<'a> {
    history: &'a History,
    pub midnight: Moment,
    pub instances: HashMap<String, &'a PastInstance>,
}

impl<'a> Night<'a> {
    pub fn of(history: &'a History, midnight: Moment) -> Self {
        let day = midnight..midnight + Millis::days(1);
        let all = history.instances.iter();
        let own =
            all.filter(|instance| day.contains(&history.runs[instance.run as usize].scheduled_at));
        let named = own.map(|instance| {
            let task = &history.tasks[instance.task as usize];
            (format!("{}/{}", history.workflows[task.workflow as usize], task.name), instance)
        });
        Self { history, midnight, instances: named.collect() }
    }

    pub fn landed_at(&self, name: &str) -> Moment {
        end(self.instances[name].attempts.last().unwrap())
    }

    /// Returns whether a task is `root`, or is downstream of it.
    pub fn depends_on(&self, name: &str, root: &str) -> bool {
        let (root, mut unvisited, mut seen) =
            (self.instances[root], vec![self.instances[name]], BTreeSet::new());
        while let Some(instance) = unvisited.pop() {
            if std::ptr::eq(instance, root) {
                return true;
            }
            let new = instance.upstream.iter().filter(|&&parent| seen.insert(parent));
            unvisited.extend(new.map(|&parent| &self.history.instances[parent as usize]));
        }
        false
    }

    /// Returns the names and deadlines of the SLAs that were missed.
    pub fn misses(&self) -> Vec<(&str, Moment)> {
        let slas = self
            .instances
            .iter()
            .filter_map(|(name, instance)| Some((&**name, instance.deadline?)));
        slas.filter(|&(name, deadline)| self.landed_at(name) > deadline).collect()
    }

    /// Calls `observe` after each evaluation of the rules, and returns the final state.
    pub fn play(
        &self,
        project: &Arc<Project>,
        replay: &mut HistoryReplay<'_>,
        mut observe: impl FnMut(&Scenario),
    ) -> Scenario {
        let (history, start) = (self.history, self.midnight - EVENING);
        let mut scenario =
            Scenario::of(Arc::clone(project), Default::default(), self.midnight, start);
        (scenario.slots, scenario.forecasts) = ([("*".to_owned(), 10_000)].into(), false);
        let mut evidence = Evidence::default();
        evidence.findings = Some(Arc::default());
        for instance in self.instances.values() {
            let (run, key) = (&history.runs[instance.run as usize], RunKey(instance.run.into()));
            scenario
                .run_keys
                .insert((history.workflows[run.workflow as usize].clone(), run.scheduled_at), key);
            let features = instance.features.iter().filter_map(|(name, value)| match value {
                FeatureValue::Number(number) => {
                    Some((history.feature_names[*name as usize].clone(), number.to_string()))
                }
                FeatureValue::Category(_) => None,
            });
            let task = history.tasks[instance.task as usize].name.clone();
            Arc::make_mut(&mut evidence.readings)
                .entry(key)
                .or_default()
                .insert(task, features.collect());
        }
        let graph = Arc::clone(&scenario.replan().snapshot.graph);
        let ranks = Ranks::without_forecast(graph.plan(), project.definitions.prioritize);
        let played = graph
            .plan()
            .instances()
            .map(|id| (self.instances[&name_of(&graph, id)], graph.task(id).retry));
        let played: Vec<_> = played.collect();

        // A task's last retry and its rerun are each followed by a forecast, as in the service.
        let (mut events, mut reruns) = (BTreeSet::new(), Vec::new());
        for (id, (instance, retry)) in graph.plan().instances().zip(&played) {
            if let [last, rerun, ..] =
                instance.attempts.get(retry.retries.into()..).unwrap_or_default()
            {
                events.extend([end(last), rerun.started_at]);
                reruns.push((
                    rerun.started_at,
                    RunKey(instance.run.into()),
                    graph.task(id).name.clone(),
                ));
            }
        }
        let last = self.instances.keys().map(|name| self.landed_at(name)).max().unwrap();
        let steps = (0..)
            .map(|step| start + Millis(STEP.0 * step))
            .take_while(|&at| at < last + FORECAST_INTERVAL);
        let after_events = events.iter().flat_map(|&at| [at, at + GROUP_WAIT]);
        for now in BTreeSet::from_iter(steps.chain(after_events)) {
            let progress = |id: InstanceId| {
                let (instance, retry) = &played[id.index()];
                progress_at(&instance.attempts, retry, now)
            };
            scenario.snapshot.dispatcher =
                Dispatcher::restore(Arc::clone(graph.plan()), ranks.clone(), progress);
            let done = reruns.iter().filter(|rerun| rerun.0 <= now).cloned();
            let repairs = done.map(|(made_at, run, task)| Repair {
                run,
                task,
                made_at,
                made_by: "li".into(),
                is_mark: false,
            });
            (scenario.now, scenario.records.repairs) = (now, repairs.collect());
            if events.contains(&now) || (now - start).0 % FORECAST_INTERVAL.0 == 0 {
                scenario.is_watched = false;
                let snapshot = scenario.cycle(false).snapshot.clone();
                let live = LiveForecast::within(
                    BUDGET,
                    snapshot,
                    replay.models_at(now),
                    &mut Default::default(),
                    &evidence,
                );
                (scenario.live_forecast, scenario.is_watched) = (Some(live.unwrap()), true);
            }
            observe(scenario.cycle(false));
        }
        scenario
    }
}

fn end(attempt: &PastAttempt) -> Moment {
    attempt.end.unwrap().at
}

fn progress_at(attempts: &[PastAttempt], retry: &Retry, now: Moment) -> Progress {
    let started = attempts.partition_point(|attempt| attempt.started_at <= now) as u16;
    let Some(attempt) = started.checked_sub(1).map(|last| &attempts[usize::from(last)]) else {
        return Progress::FRESH;
    };
    // A clear gives the retries back.
    let (failures, at) = ((started - 1) % (retry.retries + 1), end(attempt));
    match attempt.end.unwrap().status {
        _ if now < at => Progress::Running { failures, since: attempt.started_at },
        AttemptStatus::Success => Progress::Ended { ending: InstanceState::Success, at },
        _ if failures == retry.retries => Progress::Ended { ending: InstanceState::Failed, at },
        _ => Progress::Waiting { failures: failures + 1, not_before: Some(at + retry.delay) },
    }
}
