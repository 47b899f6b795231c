//! Ranges and chances that mean what they say, also with little history.

use crate::fixture::*;

#[test]
fn a_run_of_one_task_has_that_tasks_range() {
    let project = project([workflow("etl", "0 1 * * *", vec![task("load", &[])])]);
    for days in [3, 10, 40] {
        let mut noise = noise(days);
        let fixture = HistoryFixture::daily("etl/load", (0..days).map(|_| 30.0 + 6.0 * noise()));
        let forecast = fixture.forecast(Some(&project), days as f64 * DAY);
        let width = |[low, _, high]: [f64; 3]| high - low;
        let ratio =
            width(end(row(&forecast, "etl/"))) / width(duration(row(&forecast, "etl/load")));
        assert_near(ratio, 1.0, 0.15);
    }
}

#[test]
fn one_clean_run_raises_no_alarm_however_long_the_chain() {
    for length in [1_usize, 5, 50, 400] {
        let mut fixture = HistoryFixture::default();
        let tasks = (0..length).map(|number| {
            fixture.ran(&format!("etl/t{number}"), 60.0, 60.0 + number as f64, 1.0);
            due_within(1200, task(&format!("t{number}"), number.checked_sub(1).as_slice()))
        });
        let project = project([workflow("etl", "0 1 * * *", tasks.collect())]);
        let forecast = fixture.forecast(Some(&project), DAY);
        let last = row(&forecast, &format!("etl/t{}", length - 1));
        assert!(last.failure_probability < Some(0.015), "{length}: {last:?}");
        assert!(last.on_time_probability > Some(0.85), "{length}: {last:?}");
    }
}

#[test]
fn a_slow_night_is_expected_to_last_only_where_slowness_has_lasted() {
    let after_slow_night = |persistence: f64| {
        let (mut fixture, mut noise, mut slowness) = (HistoryFixture::default(), noise(6), 0.0);
        for day in 0..100 {
            slowness = if day == 99 { 0.25 } else { persistence * slowness + 0.15 * noise() };
            for number in 0..60 {
                let (tick, length) =
                    (f64::from(day) * DAY + 60.0, 10.0 * (slowness + 0.15 * noise()).exp());
                fixture.ran(&format!("w{}/t{number}", number % 6), tick, tick, length);
            }
        }
        let forecast = fixture.forecast(None, 100.0 * DAY + 60.0);
        let medians =
            forecast.rows.iter().filter(|row| row.duration.is_some()).map(|row| duration(row)[1]);
        medians.sum::<f64>() / 60.0
    };
    let [lasting, passing] = [0.6, 0.0].map(after_slow_night);
    assert!(lasting > 10.8 && passing < 10.5, "{lasting} {passing}");
}
