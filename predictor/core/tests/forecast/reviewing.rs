//! Reviews of past nights, and explanations of past runs.

use jiff::civil::date;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::replay::HistoryReplay;
use landfall_predictor::review::{
    CauseKind, Charge, MissCause, PastTarget, Period, Recording, Retrospective, Review,
    StoredOutcome, StoredRecords,
};
use landfall_scheduler::workflow::{Definitions, Prioritize, Task};

use crate::fixture::*;

const NOW: f64 = 100.0 * DAY;

fn owned(owner: &str, task: Task) -> Task {
    Task { owner: Some(owner.to_owned()), ..task }
}

/// `mart/report` is due an hour after 01:00, and needs another owner's `ods/load`.
fn shop() -> Definitions {
    let report = owned("finance", due_within(60, needing("report", "ods/load")));
    project([
        workflow("ods", "0 1 * * *", vec![owned("trade", task("load", &[]))]),
        workflow("mart", "0 1 * * *", vec![report]),
    ])
}

/// Adds a night of [`shop`], with the start and length of `load`. `report` takes 10 minutes.
fn night(fixture: &mut HistoryFixture, day: u32, start: f64, length: f64) -> &mut Attempt {
    let tick = f64::from(day) * DAY + 60.0;
    fixture.ran("mart/report", tick, tick + start + length, 10.0);
    fixture.ran("ods/load", tick, tick + start, length)
}

fn fail(fixture: &mut HistoryFixture, day: u32) {
    let tick = f64::from(day) * DAY + 60.0;
    fixture.ran("ods/load", tick, tick, 5.0).status = "failed";
}

/// 28 nights from a Sunday. `load` takes 20 minutes. It is repaired after 90 minutes on days 9 and
/// 10, runs long on day 16, starts late on day 17, and fails for good on day 23.
fn month() -> HistoryFixture {
    let mut fixture = HistoryFixture::default();
    for day in 0..28 {
        match day {
            9 | 10 => {
                fail(&mut fixture, day);
                night(&mut fixture, day, 75.0, 20.0).number = 2;
            }
            16 => drop(night(&mut fixture, day, 0.0, 80.0)),
            17 => drop(night(&mut fixture, day, 120.0, 20.0)),
            23 => fail(&mut fixture, day),
            _ => drop(night(&mut fixture, day, 0.0, 20.0)),
        }
    }
    fixture
}

fn review_with(fixture: &HistoryFixture, project: &Definitions, stored: &StoredRecords) -> Review {
    let period = Period { from: date(2026, 3, 1), to: date(2026, 5, 1) };
    Recording::new(&fixture.history(), Some(project), stored, minute(NOW)).review(period, None)
}

fn review(fixture: &HistoryFixture, project: &Definitions) -> Review {
    review_with(fixture, project, &StoredRecords::default())
}

fn causes(review: &Review) -> Vec<String> {
    let causes = review.causes.iter();
    causes.map(|record| format!("{} {}", record.missed, record.cause.describe())).collect()
}

fn savings(review: &Review) -> Vec<String> {
    let savings = review.improvements.savings.iter();
    savings.map(|saving| format!("{} {}", saving.saved, saving.improvement.describe())).collect()
}

fn explain(task: Option<&str>, tick: Option<f64>) -> Option<Retrospective> {
    let (history, project) = (month().history(), shop());
    let recording =
        Recording::new(&history, Some(&project), &StoredRecords::default(), minute(NOW));
    let target = PastTarget { task: task.map(str::to_owned), tick: tick.map(minute) };
    let mut past = recording.retrospective(&target)?;
    past.replay_forecasts(&mut HistoryReplay::new(&history, Some(&project)));
    Some(past)
}

#[test]
fn slas_are_counted_by_owner_and_week_even_if_a_blocked_run_left_no_row() {
    let review = review(&month(), &shop());
    assert_eq!((review.met, review.missed), (23, 5));
    let weeks = review.weeks.iter().map(|week| (week.monday.day(), week.met, week.missed));
    assert_eq!(Vec::from_iter(weeks), [(23, 1, 0), (2, 7, 0), (9, 5, 2), (16, 5, 2), (23, 5, 1)]);
    assert_eq!(review.owners[1].weeks, review.weeks);
}

#[test]
fn a_miss_is_charged_to_the_owner_of_its_cause() {
    let review = review(&month(), &shop());
    let expected = ["3 `ods/load` failed", "1 `ods/load` ran long", "1 `ods/load` started late"];
    assert_eq!(causes(&review), expected);
    assert_eq!(review.causes[0].affected, ["finance"]);
    let owners = review.owners.iter().map(|record| {
        (
            record.owner.as_deref().unwrap(),
            record.caused_to_others,
            record.missed,
            record.mend_seconds,
        )
    });
    assert_eq!(Vec::from_iter(owners), [("trade", 5, 0, Some(5400.0)), ("finance", 0, 5, None)]);
}

#[test]
fn a_stored_outcome_and_its_incident_come_before_the_attempts() {
    let tick = minute(9.0 * DAY + 60.0);
    let cause = MissCause {
        kind: CauseKind::Paused,
        subject: "ods/load".into(),
        owner: Some("ops".into()),
    };
    let (acknowledge_seconds, mend_seconds) = (Some(300.0), Some(900.0));
    let outcome = StoredOutcome {
        workflow: "mart".into(),
        task: "report".into(),
        run: String::new(),
        scheduled_at: tick,
        owner: Some("finance".into()),
        deadline: tick + Millis::hours(1),
        landed_at: Some(tick + Millis::minutes(105)),
        incident: Some(Charge { cause, incident: Some(7), acknowledge_seconds, mend_seconds }),
    };
    let stored = StoredRecords {
        waivers: Vec::new(),
        own_runs: [(tick, String::new())].into(),
        outcomes: vec![outcome],
    };
    let review = review_with(&month(), &shop(), &stored);
    assert_eq!((review.missed, review.causes[0].missed), (5, 2));
    let paused = review.causes.iter().find(|record| record.incidents == [7]).unwrap();
    assert_eq!((paused.acknowledge_seconds, paused.mend_seconds), (Some(300.0), Some(900.0)));
    assert_eq!(paused.cause.owner.as_deref(), Some("ops"));
}

#[test]
fn changes_are_ranked_by_the_misses_that_they_would_have_saved() {
    let review = review(&month(), &shop());
    assert_eq!(savings(&review), ["3 `ods/load` never fails", "1 `ods/load` is twice as fast"]);
    assert_eq!((review.improvements.missed, review.improvements.fidelity), (5, Some(1.0)));
}

/// `report` is due after 45 minutes and takes 20. It shares `db` with `dump`, which goes first.
fn contended(dump: impl Fn(u32) -> f64) -> (HistoryFixture, Definitions) {
    let tasks = vec![
        Task { priority: 1, ..pooled(task("dump", &[])) },
        pooled(due_within(45, task("report", &[]))),
    ];
    let mut fixture = HistoryFixture::default();
    for day in 0..10 {
        let tick = f64::from(day) * DAY + 60.0;
        fixture.ran("mart/dump", tick, tick, dump(day));
        fixture.ran("mart/report", tick, tick + dump(day), 20.0);
    }
    let project = project([workflow("mart", "0 1 * * *", tasks)]);
    (fixture, Definitions { prioritize: Prioritize::Declared, ..project })
}

#[test]
fn a_pool_that_is_always_full_is_the_cause_and_more_slots_or_another_order_help() {
    let (fixture, project) = contended(|_| 60.0);
    let review = review(&fixture, &project);
    assert_eq!(causes(&review), ["10 pool `db` was full"]);
    let expected = ["10 pool `db` has 2 slots, not 1", "10 the project has `prioritize: forecast`"];
    assert_eq!(savings(&review), expected);
}

#[test]
fn a_task_that_hogs_a_small_pool_is_the_cause() {
    let (fixture, project) = contended(|day| if day == 8 { 45.0 } else { 10.0 });
    let review = review(&fixture, &project);
    assert_eq!(causes(&review), ["1 `mart/dump` ran long"]);
    assert!(savings(&review).contains(&"1 `mart/dump` is twice as fast".to_owned()));
}

/// Eight tasks of ten minutes share `db`, which does at most two tasks' work at a time. They
/// start in groups of one, two or four.
#[test]
fn more_slots_add_no_throughput_on_a_full_cluster() {
    let (mut fixture, mut noise) = (HistoryFixture::default(), noise(4));
    for day in 0..60 {
        let (tick, group) =
            (f64::from(day) * DAY + 60.0, if day < 30 { 1 << (day % 3) } else { 4 });
        let length = 10.0 * (f64::from(group) / 2.0).max(1.0) * (1.0 + noise() / 50.0);
        for number in 0..8 {
            let start = tick + f64::from(number / group) * length;
            fixture.ran(&format!("mart/t{number}"), tick, start, length);
        }
    }
    let tasks = (0..8).map(|number| pooled(due_within(36, task(&format!("t{number}"), &[]))));
    let mut project = project([workflow("mart", "0 1 * * *", tasks.collect())]);
    project.pools.insert("db".to_owned(), 4);
    let (history, period) =
        (fixture.history(), Period { from: date(2026, 4, 1), to: date(2026, 4, 20) });
    let recording =
        Recording::new(&history, Some(&project), &StoredRecords::default(), minute(NOW));
    assert_eq!(savings(&recording.review(period, None))[0], "80 pool `db` has 8 slots, not 4");
    let recording = recording.with_contention(HistoryReplay::new(&history, Some(&project)));
    let savings = savings(&recording.review(period, None));
    // Six tasks at once end after 30 minutes and the other two after 40. Eight all end after 40.
    let expected =
        ["80 what is behind pool `db` has 25% more capacity", "40 pool `db` has 6 slots, not 4"];
    assert_eq!(savings[..2], expected);
}

#[test]
fn waits_for_workers_are_found_without_a_pool() {
    let (fixture, _) = contended(|_| 60.0);
    let tasks =
        vec![Task { priority: 1, ..task("dump", &[]) }, due_within(45, task("report", &[]))];
    let review = review(&fixture, &project([workflow("mart", "0 1 * * *", tasks)]));
    assert_eq!(causes(&review), ["10 the workers of queue `default` were busy"]);
    assert_eq!(savings(&review), ["10 queue `default` has 2 worker slots, not 1"]);
}

fn nights(days: u32, mut length: impl FnMut(f64) -> f64) -> Review {
    let mut fixture = HistoryFixture::default();
    for day in 0..days {
        night(&mut fixture, day, 0.0, length(day.into()));
    }
    review(&fixture, &shop())
}

#[test]
fn an_sla_that_is_always_late_has_too_tight_a_deadline() {
    let mut noise = noise(1);
    let review = nights(10, |_| 80.0 + noise());
    assert_eq!(causes(&review), ["10 the deadline leaves too little time for `mart/report`"]);
    assert_eq!(review.promises[0].safe_deadline, None);
}

#[test]
fn the_promised_deadline_holds_on_95_percent_of_later_nights() {
    let (mut noise, mut held) = (noise(2), 0.0);
    for _ in 0..40 {
        let promise = nights(30, |_| 200.0 + 100.0 * noise()).promises.remove(0);
        let allowed =
            Moment::from(promise.safe_deadline.unwrap()) - Moment::from(promise.scheduled_at);
        // Landings are uniform from 110 to 310 minutes.
        held += (allowed.as_seconds() / 60.0 - 110.0) / 200.0 / 40.0;
    }
    assert_near(held, 0.95, 0.015);
}

#[test]
fn a_drift_has_a_crossing_date_and_a_growing_task_but_a_weekly_cycle_has_none() {
    let mut noise = noise(3);
    // The landing reaches 60 minutes on day 60, which is April 30.
    let drift =
        nights(30, |day| 20.0 + day / 2.0 + noise() / 2.0).promises.remove(0).drift.unwrap();
    assert!((drift.crosses_on - date(2026, 4, 30)).get_days().abs() <= 2, "{drift:?}");
    assert_eq!(drift.growing_task.as_deref(), Some("ods/load"));
    for _ in 0..20 {
        assert_eq!(
            nights(30, |day| 25.0 + day % 7.0 * 3.0 + 3.0 * noise()).promises[0].drift,
            None
        );
    }
}

#[test]
fn a_landed_run_is_explained_against_a_usual_night() {
    let tick = 9.0 * DAY + 60.0;
    let past = explain(Some("mart/report"), Some(tick)).unwrap();
    let after_tick = |time: jiff::Timestamp| minutes(time.into()) - tick;
    assert_eq!([past.landed_at, past.usual_end].map(|end| after_tick(end.unwrap())), [105.0, 30.0]);
    assert_eq!(past.cause.unwrap().cause.describe(), "`ods/load` failed");
    assert_eq!((past.time.failing_seconds, past.time.running_seconds), (4500.0, 1800.0));
    assert_eq!((past.usual_time.failing_seconds, past.usual_time.running_seconds), (0.0, 1800.0));
    let rescues = past.rescues.iter().map(|own| (own.improvement.describe(), after_tick(own.end)));
    assert_eq!(Vec::from_iter(rescues), [("`ods/load` never fails".to_owned(), 30.0)]);
    let chance = |index: usize| past.forecasts[index].on_time_probability.unwrap();
    assert!(chance(0) > 0.8 && chance(past.forecasts.len() - 1) == 0.0, "{:?}", past.forecasts);
}

#[test]
fn a_past_run_is_chosen_by_tick_by_date_or_as_the_latest() {
    let day =
        |task, tick| Some((minutes(explain(task, tick)?.task.scheduled_at.into()) / DAY) as u32);
    assert_eq!(day(Some("mart/report"), Some(16.0 * DAY)), Some(16));
    assert_eq!(day(Some("ods/load"), None), Some(27));
    assert_eq!(day(None, None), Some(23));
    assert_eq!(day(Some("mart/report"), Some(16.0 * DAY + 1.0)), None);
    let met = explain(Some("mart/report"), None).unwrap();
    assert!(met.cause.is_none() && met.rescues.is_empty());
}
