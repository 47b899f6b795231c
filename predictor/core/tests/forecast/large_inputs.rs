//! The shortcuts that keep a large forecast quick must not change what it says.

use std::sync::Arc;

use landfall_model::sla::RiskRule;
use landfall_model::time::Millis;
use landfall_predictor::forecast::{SampleBudget, Sampling};
use landfall_predictor::input::UnplannedTicks;
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::simulator::Simulator;
use landfall_predictor::what_if::{Change, Target};
use landfall_scheduler::workflow::{FanOut, FanOutRole, Prioritize, Task, When, Workflow};

use crate::explaining::{TONIGHT, crowded};
use crate::fixture::*;

#[test]
fn kept_tables_and_a_kept_usual_night_give_the_same_explanation() {
    let (project, fixture) = crowded();
    let history = fixture.history();
    let mut replay = HistoryReplay::new(&history, Some(&project));
    let (input, models) = replay.input_at(minute(TONIGHT), Millis::hours(12)).unwrap();
    let first = Simulator::new(&input, models, Sampling::default()).unwrap();
    let (forecast, night) = (first.forecast(), Arc::new(first.usual_night()));
    let again = || Simulator::prepared(&input, models, first.preparation());
    assert_eq!(again().forecast().rows, forecast.rows);
    let diagnose =
        |simulator: &Simulator<'_>| simulator.diagnose(&forecast, None, RiskRule::default());
    assert_eq!(diagnose(&again().with_usual_night(Some(night))), diagnose(&first));

    let few = again().tracing_within(SampleBudget { work: 0, min: 7, max: 7 });
    let (explanation, report) = (explanation_of(&few, "etl/report"), row(&forecast, "etl/report"));
    assert_eq!(explanation.on_time_probability, report.on_time_probability);
    assert_near(minutes(explanation.end.unwrap()[2].into()), end(report)[2], 0.01);
    assert_eq!(explanation.usual, explanation_of(&first, "etl/report").usual);
}

/// With 4,000 instances and 1,000 samples, starts are kept for only some of the samples.
#[test]
fn a_start_from_fewer_samples_stays_just_before_its_end() {
    let mut tasks = vec![task("long", &[]), task("short", &[0])];
    tasks.extend((0..4000).map(|number| task(&format!("other{number}"), &[])));
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(3));
    for tick in (0..40).map(|day| f64::from(day) * DAY + 60.0) {
        let length = 120.0 + 60.0 * noise();
        fixture.ran("etl/long", tick, tick, length);
        fixture.ran("etl/short", tick, tick + length, 0.1);
    }
    let forecast = fixture.forecast(Some(&project([workflow("etl", "0 1 * * *", tasks)])), TONIGHT);
    assert_eq!(row(&forecast, "etl/long").start, Some(minute(TONIGHT + 60.0)));
    let short = row(&forecast, "etl/short");
    let length = end(short)[1] - minutes(short.start.unwrap());
    assert!((0.05..1.0).contains(&length), "{length}");
}

/// `etl` has twelve tasks of an hour for the pool `db`, from 01:00. Each task of `often` takes five
/// minutes, twice if it has a list or a retry. Its ticks from 00:15 on are left out of the plan.
struct FarTicks {
    often: Workflow,
    etl: Task,
    slots: u32,
    prioritize: Prioritize,
    every: f64,
    until: f64,
    is_promoted: bool,
}

impl Default for FarTicks {
    fn default() -> Self {
        Self {
            often: often(vec![Task { priority: 1, ..pooled(task("poll", &[])) }]),
            etl: pooled(task("", &[])),
            slots: 4,
            prioritize: Prioritize::Declared,
            every: 5.0,
            until: 2.0 * DAY,
            is_promoted: false,
        }
    }
}

fn often(tasks: Vec<Task>) -> Workflow {
    Workflow { max_active_runs: None, ..workflow("often", "5 0 * * *", tasks) }
}

impl FarTicks {
    /// The hours that `etl` takes, and the slots that are busy at 00:35.
    fn hours_and_busy_slots(self) -> (f64, f32) {
        let named = |number| Task { name: format!("t{number}"), ..self.etl.clone() };
        let etl = workflow("etl", "0 1 * * *", (0..12).map(named).collect());
        let mut fixture = HistoryFixture::default();
        for midnight in (0..40).map(|day| f64::from(day) * DAY) {
            for task in &self.often.tasks {
                let (name, tick) = (format!("often/{}", task.name), midnight + 5.0);
                if task.fan_out.is_some() {
                    for item in 0..2 {
                        fixture.ran(&format!("{name}[{item}]"), tick, tick, 5.0);
                    }
                    fixture.ran(&name, tick, tick + 5.0, 0.0);
                } else if task.retry.retries > 0 {
                    fixture.ran(&name, tick, tick, 5.0).status = "failed";
                    fixture.ran(&name, tick, tick + 5.0, 5.0).number = 2;
                } else {
                    fixture.ran(&name, tick, tick, 5.0);
                }
            }
            for (number, task) in (0..).zip(&etl.tasks) {
                let start = midnight + f64::from(60 + number / self.slots * 60);
                fixture.ran(&format!("etl/{}", task.name), midnight + 60.0, start, 60.0);
            }
        }
        let mut project = project([etl, self.often]);
        project.pools.insert("db".to_owned(), self.slots);
        project.prioritize = self.prioritize;
        let history = fixture.history();
        let mut replay = HistoryReplay::new(&history, Some(&project));
        let (mut input, models) = replay.input_at(minute(TONIGHT), Millis::hours(12)).unwrap();
        if self.is_promoted {
            let etl = (0..12).map(|number| input.find(&format!("etl/t{number}"))[0]);
            let ranks = input.dispatcher.ranks().boosted(input.plan(), etl);
            input.dispatcher.reprioritize(ranks);
        }
        let like = input.plan().run_of(input.find("often/poll")[0]);
        let ticks = (0..).map(|number| 15.0 + self.every * f64::from(number));
        let ticks = ticks.take_while(|&at| at < self.until).map(|at| minute(TONIGHT + at));
        input.unplanned = vec![UnplannedTicks { like, ticks: ticks.collect() }];
        let (forecast, load) =
            Simulator::new(&input, models, Sampling::default()).unwrap().forecast_with_load();
        let at_half_past = (Millis::minutes(35).0 / load.step.0) as usize;
        (
            ((end(row(&forecast, "etl/"))[1] - TONIGHT) / 60.0 - 1.0).round(),
            load.series[0].busy[at_half_past].round(),
        )
    }

    fn hours(self) -> f64 {
        self.hours_and_busy_slots().0
    }
}

#[test]
fn ticks_that_are_left_out_take_their_share_of_a_pool() {
    let usual = FarTicks::default;
    assert_eq!(FarTicks { until: 0.0, ..usual() }.hours_and_busy_slots(), (3.0, 0.0));
    assert_eq!(usual().hours_and_busy_slots(), (4.0, 1.0));
    assert_eq!(FarTicks { every: 2.5, ..usual() }.hours_and_busy_slots(), (6.0, 2.0));
    assert_eq!(FarTicks { every: 2.5, until: 55.0, ..usual() }.hours_and_busy_slots(), (3.0, 2.0));
    // Half of the only slot, until the last task of `etl` has it.
    assert_eq!(FarTicks { slots: 1, every: 10.0, ..usual() }.hours(), 23.0);
}

#[test]
fn ticks_that_are_left_out_wait_behind_more_urgent_work() {
    let crowded = || FarTicks { every: 2.5, ..FarTicks::default() };
    let urgent = Task { priority: 2, ..crowded().etl };
    assert_eq!(FarTicks { etl: urgent, ..crowded() }.hours(), 3.0);
    assert_eq!(FarTicks { is_promoted: true, ..crowded() }.hours(), 3.0);

    // By latest start, the next tick goes before `etl`, but later ones go after it.
    let by_forecast = |within: i64| FarTicks {
        often: often(vec![due_within(within, pooled(task("poll", &[])))]),
        etl: due_within(10 * 60, crowded().etl),
        prioritize: Prioritize::Forecast,
        ..crowded()
    };
    assert_eq!(by_forecast(9 * 60 + 20).hours(), 3.0);
    assert_eq!(by_forecast(10).hours(), 6.0);
}

#[test]
fn ticks_that_are_left_out_count_their_items_and_retries() {
    let hours = |change: fn(&mut Task)| {
        let mut far = FarTicks::default();
        change(&mut far.often.tasks[0]);
        far.hours()
    };
    const LIST: FanOut = FanOut { role: FanOutRole::Unexpanded, group: 0, max_active_items: None };
    assert_eq!(hours(|poll| poll.fan_out = Some(LIST)), 6.0);
    assert_eq!(hours(|poll| poll.retry.retries = 1), 6.0);
}

#[test]
fn ticks_that_are_left_out_count_only_for_what_runs() {
    let crowded = || FarTicks { every: 2.5, ..FarTicks::default() };
    let cleanup = Task { when: When::AnyFailed, priority: 1, ..pooled(task("cleanup", &[0])) };
    let rarely = often(vec![task("poll", &[]), cleanup]);
    assert_eq!(FarTicks { often: rarely, ..crowded() }.hours_and_busy_slots(), (3.0, 0.0));
    let one_at_a_time = Workflow { max_active_runs: Some(1), ..crowded().often };
    assert_eq!(FarTicks { often: one_at_a_time, ..crowded() }.hours_and_busy_slots(), (4.0, 1.0));
}

#[test]
fn a_what_if_on_the_same_tables_equals_one_on_new_tables() {
    let (project, fixture) = crowded();
    let history = fixture.history();
    let mut replay = HistoryReplay::new(&history, Some(&project));
    let (input, models) = replay.input_at(minute(TONIGHT), Millis::hours(12)).unwrap();
    let simulator = Simulator::new(&input, models, Sampling::default()).unwrap();
    let (name, slots) = project.pools.first_key_value().unwrap();
    let target = Target { name: "etl/report".to_owned(), scheduled_at: None };
    for change in [
        Change::Pool { name: name.clone(), slots: 4 * slots },
        Change::Promoted { target },
        Change::ForecastPriorities,
    ] {
        let changes = [change];
        let changed = input.with_changes(models, &changes).unwrap();
        let anew = Simulator::new(&changed, models, simulator.sampling()).unwrap();
        let comparison = simulator.what_if(&changes).unwrap();
        assert_eq!(comparison, simulator.compared_with(&anew));
        assert!(comparison.misses_after < comparison.misses_before, "{changes:?}");
    }
}
