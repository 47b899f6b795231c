//! Running attempts that say how far they are.

use landfall_model::state::AttemptStatus;
use landfall_model::time::Millis;
use landfall_predictor::forecast::{Sampling, forecast};
use landfall_predictor::model::{Models, Observation, ProgressReport};
use landfall_predictor::replay::HistoryReplay;

use crate::fixture::*;

fn report(share: f64, minutes: f64) -> ProgressReport {
    ProgressReport { share: share as f32, elapsed: Millis::from_seconds(minutes * 60.0) }
}

/// The range of a task that takes 20 to 60 minutes, and tonight reports half after 15. In the past,
/// it reported each share after the part of its time that `part` gives.
fn range_tonight(mut part: impl FnMut(f64) -> f64) -> [f64; 3] {
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(4));
    fixture.running("etl/load", 20.0 * DAY, 20.0 * DAY);
    let (history, mut models) = (fixture.history(), Models::default());
    let task = models.task("etl", "load");
    for day in 0..20 {
        let (start, length) = (f64::from(day) * DAY, 40.0 + 20.0 * noise());
        models.learn(&Observation {
            task,
            run: day as u64 + 1,
            tick: minute(start),
            started_at: minute(start),
            ended_at: minute(start + length),
            status: AttemptStatus::Success,
            retry: None,
            start_delay: None,
            features: &[],
            release: None,
            peak_memory: None,
            progress: &[report(0.5, length * part(0.5))],
        });
    }
    let mut replay = HistoryReplay::new(&history, None);
    let (mut input, _) = replay.input_at(minute(20.0 * DAY + 15.0), Millis::hours(1)).unwrap();
    input.instances_mut().iter_mut().for_each(|own| own.progress = Some(report(0.5, 15.0)));
    duration(row(&forecast(&input, &models, Sampling::default()).unwrap(), "etl/load"))
}

#[test]
fn reports_that_have_proved_right_narrow_the_range() {
    let [low, median, high] = range_tonight(|share| share);
    assert_near(median, 30.0, 1.0);
    assert!(high - low < 5.0, "{low} {high}");
}

#[test]
fn progress_need_not_be_linear() {
    assert_near(range_tonight(|share| share * 0.6)[1], 50.0, 2.5);
}

#[test]
fn reports_that_have_meant_nothing_leave_the_range_wide() {
    let mut noise = noise(9);
    let [low, _, high] = range_tonight(|_| 0.5 + 0.45 * noise());
    assert!(high - low > 20.0, "{low} {high}");
}
