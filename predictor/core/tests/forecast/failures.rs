//! Failure probabilities and risks, with models trained incrementally as in the service.

use std::sync::Arc;

use landfall_model::state::AttemptStatus;
use landfall_model::time::Millis;
use landfall_predictor::forecast::{Forecast, Sampling, forecast};
use landfall_predictor::input::{KnownFailureCause, SimulationInput};
use landfall_predictor::model::{Models, Observation, TaskProfile};
use landfall_predictor::risk::{Cause, Risk, risks};
use landfall_predictor::simulator::Simulator;
use landfall_predictor::what_if::Change;
use landfall_scheduler::dispatch::{Dispatcher, Progress};
use landfall_scheduler::instance_graph::{InstanceGraph, PlannedRun, QueueSlots, UpstreamLookup};
use landfall_scheduler::priority::Ranks;
use landfall_scheduler::workflow::{Definitions, Retry, Task, When};

use crate::fixture::*;

const TONIGHT: f64 = 30.0 * DAY;

/// `etl/extract` and `etl/other` feed `mart/report`, which has an SLA. All have had 30 clean nights.
struct Service {
    project: Definitions,
    models: Models,
    queues: Option<QueueSlots>,
    paused: Option<&'static str>,
}

fn attempt(
    models: &mut Models,
    name: &str,
    start: f64,
    status: AttemptStatus,
) -> Observation<'static> {
    let (workflow, task) = name.split_once('/').unwrap();
    Observation {
        task: models.task(workflow, task),
        run: start as u64,
        tick: minute(start),
        started_at: minute(start),
        ended_at: minute(start + 10.0),
        status,
        retry: None,
        start_delay: None,
        features: &[],
        release: Some(1),
        peak_memory: None,
        progress: &[],
    }
}

impl Service {
    fn new(extract: Task) -> Self {
        let extract = Task { retry: Retry { retries: 3, ..Retry::default() }, ..extract };
        let mut report = due_within(120, needing("report", "etl/extract"));
        report.needs.extend(needing("", "etl/other").needs);
        let tidy = Task { when: When::AllDone, ..due_within(120, needing("tidy", "etl/extract")) };
        let project = project([
            workflow("etl", "0 1 * * *", vec![extract, task("other", &[])]),
            workflow("mart", "0 1 * * *", vec![report, tidy]),
        ]);
        let mut service = Self { project, models: Models::default(), queues: None, paused: None };
        for day in 0..30 {
            for name in ["etl/extract", "etl/other", "mart/report", "mart/tidy"] {
                service.ran(name, f64::from(day) * DAY + 60.0, AttemptStatus::Success);
            }
        }
        service
    }

    fn ran(&mut self, name: &str, start: f64, status: AttemptStatus) {
        let attempt = attempt(&mut self.models, name, start, status);
        self.models.learn(&attempt);
    }

    fn input(&mut self) -> SimulationInput<'static> {
        let runs = self.project.workflows.values().map(|workflow| {
            let tick = workflow.timetable.next_after(minute(TONIGHT)).unwrap();
            let mut run = PlannedRun::scheduled(workflow, tick);
            run.settings.paused = self.paused == Some(&workflow.name);
            run
        });
        let runs: Vec<PlannedRun> = runs.collect();
        let find = |workflow: &Arc<_>, _| {
            UpstreamLookup::Runs(
                runs.iter().filter(|run| Arc::ptr_eq(&run.workflow, workflow)).cloned().collect(),
            )
        };
        let graph =
            InstanceGraph::expand(&self.project, self.queues.as_ref(), runs.clone(), find).unwrap();
        let (plan, ranks) = (Arc::clone(graph.plan()), Ranks::graph(graph.plan()));
        let dispatcher = Dispatcher::restore(plan, ranks, |_| Progress::FRESH);
        SimulationInput::from_graph(&graph, dispatcher, minute(TONIGHT + 55.0), &mut self.models)
    }

    fn tonight(&mut self, alter: impl FnOnce(&mut SimulationInput<'_>)) -> (Forecast, Vec<Risk>) {
        let mut input = self.input();
        alter(&mut input);
        let forecast = forecast(&input, &self.models, Sampling::default()).unwrap();
        let risks = risks(&input, &self.models, &forecast);
        (forecast, risks)
    }
}

fn healthy() -> Service {
    Service::new(task("extract", &[]))
}

fn probability(forecast: &Forecast, name: &str) -> f64 {
    row(forecast, name).failure_probability.unwrap()
}

/// The only risk's cause, and the SLAs that it endangers.
#[track_caller]
fn only(risks: &[Risk]) -> (Cause, Vec<&str>) {
    let [risk] = risks else { panic!("{risks:#?}") };
    (risk.cause, risk.slas.iter().map(|sla| sla.task.task.as_str()).collect())
}

#[test]
fn a_healthy_project_has_no_risks() {
    assert_eq!(healthy().tonight(|_| {}).1, []);
}

#[test]
fn a_known_cause_fails_every_attempt_of_all_its_instances() {
    let (forecast, risks) = healthy().tonight(|input| {
        let (evidence, instances) = ("`shop` refuses the login".to_owned(), input.find("etl"));
        input.failure_causes.push(KnownFailureCause {
            cause: Cause::LoginRefused,
            finding: None,
            evidence,
            probability: 0.7,
            instances,
        });
    });
    assert_near(probability(&forecast, "etl/extract"), 0.7, 0.01);
    assert_near(row(&forecast, "mart/report").on_time_probability.unwrap(), 0.3, 0.05);
    assert_eq!(only(&risks), (Cause::LoginRefused, vec!["report"]));
    assert_eq!(risks[0].tasks.len(), 2);
}

#[test]
fn failures_on_a_connection_warn_of_the_others_on_it_for_a_while() {
    let after_failures_at = |start: f64| {
        let mut service = healthy();
        for (workflow, name) in [("etl", "extract"), ("a", "x"), ("b", "x"), ("c", "x"), ("d", "x")]
        {
            let task = service.models.task(workflow, name);
            let connections = vec!["shop".to_owned()];
            service.models.describe(task, TaskProfile { connections, ..Default::default() });
        }
        for (name, delay) in [("a/x", 0.0), ("b/x", 11.0), ("c/x", 22.0), ("d/x", 33.0)] {
            service.ran(name, start + delay, AttemptStatus::Failed);
        }
        service.tonight(|_| {})
    };
    let (forecast, risks) = after_failures_at(TONIGHT + 10.0);
    assert!(probability(&forecast, "etl/extract") > 10.0 * probability(&forecast, "etl/other"));
    assert_eq!(only(&risks), (Cause::Record, vec!["report"]));
    assert_eq!(risks[0].evidence, "tasks on `shop` are failing");
    assert_eq!(after_failures_at(TONIGHT - 1200.0).1, []);
}

#[test]
fn how_often_a_new_release_fails_is_learned() {
    let (mut service, mut noise) = (healthy(), noise(3));
    for round in 0..40 {
        for number in 0..50 {
            let is_new = (round + number) % 5 == 0;
            let fails = noise() * 0.5 + 0.5 < if is_new { 0.3 } else { 0.02 };
            let status = if fails { AttemptStatus::Failed } else { AttemptStatus::Success };
            let (name, start) = (format!("etl/t{number}"), (round * 50 + number) as f64 * 20.0);
            let mut attempt = attempt(&mut service.models, &name, start, status);
            attempt.release = Some((round + number) / 5);
            service.models.learn(&attempt);
            if fails {
                let retry = Some((1, attempt.ended_at));
                service.models.learn(&Observation {
                    status: AttemptStatus::Success,
                    retry,
                    ..attempt
                });
            }
        }
    }
    let [old, new] = [1, 2].map(|release| {
        let (forecast, _) =
            service.tonight(|input| input.instances_mut()[0].release = Some(release));
        probability(&forecast, "etl/extract")
    });
    assert!(old < 0.04 && (0.12..0.4).contains(&new), "{old} {new}");
}

#[test]
fn a_broken_task_is_a_risk_with_its_record_as_evidence() {
    let mut service = healthy();
    (0..4).for_each(|hour| {
        service.ran("etl/other", TONIGHT - 900.0 + f64::from(hour) * 60.0, AttemptStatus::Failed)
    });
    let (_, risks) = service.tonight(|_| {});
    assert_eq!(only(&risks), (Cause::Record, vec!["report"]));
    assert_eq!(risks[0].evidence, "it failed in each of its last 4 runs");
}

#[test]
fn a_duration_past_the_timeout_is_a_risk() {
    let hasty = Task { timeout: Some(Millis::minutes(8)), ..task("extract", &[]) };
    let (_, risks) = Service::new(hasty).tonight(|_| {});
    assert_eq!(only(&risks), (Cause::Timeout, vec!["report"]));
    assert!(risks[0].evidence.ends_with("its timeout is 8m"), "{}", risks[0].evidence);
}

#[test]
fn memory_that_grows_toward_the_limit_is_a_risk_and_is_simulated() {
    let mut service = healthy();
    for mebibytes in [600, 660, 720, 800, 880, 970] {
        let mut attempt =
            attempt(&mut service.models, "etl/extract", TONIGHT - 900.0, AttemptStatus::Success);
        attempt.peak_memory = Some(mebibytes << 20);
        service.models.learn(&attempt);
    }
    let (forecast, risks) =
        service.tonight(|input| input.instances_mut()[0].memory_limit = Some(1 << 30));
    assert_eq!(only(&risks), (Cause::Memory, vec!["report"]));
    assert!(risks[0].evidence.contains("grows by 10% a run"), "{}", risks[0].evidence);
    assert!(row(&forecast, "mart/report").on_time_probability.unwrap() < 0.2);
    assert_eq!(
        service.tonight(|input| input.instances_mut()[0].memory_limit = Some(2 << 30)).1,
        []
    );
}

#[test]
fn a_stalled_task_also_endangers_all_done_tasks() {
    let mut paused = Service { paused: Some("etl"), ..healthy() };
    assert_eq!(only(&paused.tonight(|_| {}).1), (Cause::Paused, vec!["report", "tidy"]));

    let mut unserved = Service::new(Task { queue: "gpu".into(), ..task("extract", &[]) });
    unserved.queues = Some([("default".to_owned(), 4)].into());
    assert_eq!(only(&unserved.tonight(|_| {}).1), (Cause::NoWorker, vec!["report", "tidy"]));

    let mut orphaned = Service::new(needing("extract", "gone/load"));
    assert_eq!(only(&orphaned.tonight(|_| {}).1), (Cause::NeverRuns, vec!["report", "tidy"]));
}

#[test]
fn losing_a_worker_puts_parallel_tasks_in_line() {
    let mut service = Service { queues: Some([("default".to_owned(), 4)].into()), ..healthy() };
    let input = service.input();
    let simulator = Simulator::new(&input, &service.models, Sampling::default()).unwrap();
    let lost =
        simulator.what_if(&[Change::Workers { queue: "default".into(), slots: -3 }]).unwrap();
    let mart = lost.runs.iter().find(|run| run.task.workflow == "mart").unwrap();
    assert_near(mart.delay_seconds().unwrap() / 60.0, 20.0, 1.0);
}
