//! Failures that people mend.

use landfall_predictor::forecast::Forecast;
use landfall_scheduler::workflow::{Definitions, Task};

use crate::fixture::*;

const TONIGHT: f64 = 58.0 * DAY + 60.0;

/// `quick` and `slow` have an owner each, and feed a report that is due after `within` minutes.
fn two_teams(within: i64) -> Definitions {
    project(["quick", "slow"].map(|name| {
        let load = Task { owner: Some(name.to_owned()), ..task("load", &[]) };
        workflow(name, "0 1 * * *", vec![load, due_within(within, task("report", &[0]))])
    }))
}

/// Each load fails one night in five. It is rerun after about 30 or 150 minutes, or never.
fn history(is_repaired: bool) -> HistoryFixture {
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(2));
    for (night, (name, repair)) in
        (0..58).flat_map(|night| [("quick", 30.0), ("slow", 150.0)].map(|own| (night, own)))
    {
        let (tick, load) = (f64::from(night) * DAY + 60.0, format!("{name}/load"));
        let (mut start, fails) = (tick, night % 5 == 0);
        if fails {
            fixture.ran(&load, tick, tick, 1.0).status = "failed";
            start += 1.0 + repair * (0.2 * noise()).exp();
        }
        if is_repaired || !fails {
            fixture.ran(&load, tick, start, 20.0).number += u32::from(fails);
            fixture.ran(&format!("{name}/report"), tick, start + 20.0, 40.0);
        }
    }
    fixture
}

fn on_time(forecast: &Forecast, name: &str) -> f64 {
    row(forecast, name).on_time_probability.unwrap()
}

fn with_failures_tonight(mut fixture: HistoryFixture) -> HistoryFixture {
    for name in ["quick/load", "slow/load"] {
        fixture.ran(name, TONIGHT, TONIGHT, 1.0).status = "failed";
    }
    fixture
}

#[test]
fn a_wide_margin_is_safe_only_where_failures_get_repaired() {
    let forecast =
        |is_repaired| history(is_repaired).forecast(Some(&two_teams(600)), TONIGHT - 30.0);
    assert!(on_time(&forecast(true), "slow/report") > 0.98);
    assert_near(on_time(&forecast(false), "slow/report"), 0.85, 0.08);
}

#[test]
fn each_owner_has_its_own_time_to_repair() {
    let forecast =
        with_failures_tonight(history(true)).forecast(Some(&two_teams(150)), TONIGHT + 2.0);
    assert!(on_time(&forecast, "quick/report") > 0.85 && on_time(&forecast, "slow/report") < 0.3);
    assert_near(end(row(&forecast, "quick/report"))[1] - TONIGHT, 95.0, 8.0);
}

#[test]
fn a_failure_that_outlasts_the_usual_repair_looks_worse() {
    let (fixture, project) = (with_failures_tonight(history(true)), two_teams(600));
    let [early, late] = [2.0, 400.0].map(|after| fixture.forecast(Some(&project), TONIGHT + after));
    assert!(on_time(&early, "quick/report") > 0.95 && on_time(&late, "quick/report") < 0.1);
}

#[test]
fn an_sla_behind_a_failure_says_by_when_it_must_be_mended() {
    for is_repaired in [true, false] {
        let fixture = with_failures_tonight(history(is_repaired));
        let forecast = fixture.forecast(Some(&two_teams(300)), TONIGHT + 2.0);
        let report = row(&forecast, "slow/report");
        assert_near(minutes(report.mend_by.unwrap()) - TONIGHT, 240.0, 2.0);
        assert!(report.is_at_risk(Default::default()));
        assert_eq!(report.end.is_some(), is_repaired);
    }
    let healthy = history(true).forecast(Some(&two_teams(300)), TONIGHT - 30.0);
    assert_eq!(row(&healthy, "slow/report").mend_by, None);
}
