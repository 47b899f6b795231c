//! The shortcuts that keep a large forecast quick must not change what it says.

use std::sync::Arc;

use landfall_model::sla::RiskRule;
use landfall_model::time::Millis;
use landfall_predictor::forecast::{SampleBudget, Sampling};
use landfall_predictor::input::UnplannedTicks;
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::simulator::Simulator;
use landfall_scheduler::workflow::Prioritize;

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

/// `often/poll` takes a slot for 5 minutes, and `etl` has twelve tasks of an hour for the same four.
#[test]
fn ticks_that_are_left_out_take_their_share_of_a_pool() {
    let names = Vec::from_iter((0..12).map(|number| format!("t{number}")));
    let etl =
        workflow("etl", "0 1 * * *", names.iter().map(|name| pooled(task(name, &[]))).collect());
    let mut project =
        project([etl, workflow("often", "5 0 * * *", vec![pooled(task("poll", &[]))])]);
    (project.pools, project.prioritize) = ([("db".to_owned(), 4)].into(), Prioritize::Declared);
    let mut fixture = HistoryFixture::default();
    for midnight in (0..40).map(|day| f64::from(day) * DAY) {
        fixture.ran("often/poll", midnight + 5.0, midnight + 5.0, 5.0);
        for (number, name) in (0..).zip(&names) {
            fixture.ran(
                &format!("etl/{name}"),
                midnight + 60.0,
                midnight + f64::from(60 + number / 4 * 60),
                60.0,
            );
        }
    }
    let history = fixture.history();
    let mut replay = HistoryReplay::new(&history, Some(&project));
    let (mut input, models) = replay.input_at(minute(TONIGHT), Millis::hours(12)).unwrap();
    let like = input.plan().run_of(input.find("often/poll")[0]);
    let mut hours_and_busy_slots = |every: f64, until: f64| {
        let ticks =
            (0..).map(|number| 15.0 + every * f64::from(number)).take_while(|&at| at < until);
        input.unplanned =
            vec![UnplannedTicks { like, ticks: ticks.map(|at| minute(TONIGHT + at)).collect() }];
        let (forecast, load) =
            Simulator::new(&input, models, Sampling::default()).unwrap().forecast_with_load();
        let at_half_past = (Millis::minutes(35).0 / load.step.0) as usize;
        (
            ((end(row(&forecast, "etl/"))[1] - TONIGHT) / 60.0 - 1.0).round(),
            load.series[0].busy[at_half_past].round(),
        )
    };
    assert_eq!(hours_and_busy_slots(5.0, 0.0), (3.0, 0.0));
    assert_eq!(hours_and_busy_slots(5.0, DAY), (4.0, 1.0));
    assert_eq!(hours_and_busy_slots(2.5, DAY), (6.0, 2.0));
    // They always leave one slot, and all of them once their schedule has ended.
    assert_eq!(hours_and_busy_slots(0.5, DAY), (12.0, 3.0));
    assert_eq!(hours_and_busy_slots(0.5, 60.0), (3.0, 3.0));
}
