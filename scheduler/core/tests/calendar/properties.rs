//! Seeded properties: agreement with a second cron implementation, and with itself.

use landfall_model::time::{Millis, Moment};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{at, timetable, utc};

fn field(low: u32, high: u32) -> impl Strategy<Value = String> {
    let pair =
        || (low..=high, low..=high).prop_map(|(one, other)| (one.min(other), one.max(other)));
    prop_oneof![
        Just("*".to_owned()),
        (low..=high).prop_map(|value| value.to_string()),
        pair().prop_map(|(first, last)| format!("{first}-{last}")),
        pair().prop_map(|(first, last)| format!("{first},{last}")),
        (2..=high / 2).prop_map(|step| format!("*/{step}")),
    ]
}

fn quartz() -> impl Strategy<Value = String> {
    let days = prop_oneof![
        (field(1, 28), field(1, 12)).prop_map(|(day, month)| format!("{day} {month} ?")),
        (field(1, 12), field(1, 7)).prop_map(|(month, weekday)| format!("? {month} {weekday}")),
    ];
    (field(0, 59), field(0, 59), field(0, 23), days)
        .prop_map(|(second, minute, hour, days)| format!("{second} {minute} {hour} {days}"))
}

/// Zones and dates of clock changes: one hour, half an hour, at midnight, and a whole day.
const CHANGES: &[(&str, &str)] = &[
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("America/Santiago", "2026-04-05"),
    ("America/Santiago", "2026-09-06"),
    ("Pacific/Apia", "2011-12-30"),
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn quartz_agrees_with_the_cron_crate(expression in quartz(), second in 1_700_000_000..1_900_000_000_i64) {
        let from = chrono::DateTime::from_timestamp(second, 0).unwrap();
        let oracle: cron::Schedule = expression.parse().unwrap();
        let expected: Vec<_> = oracle.after(&from).take(30).map(|time| time.timestamp_millis()).collect();
        let timetable = utc(&expression);
        let ticks = timetable.ticks(Moment(second * 1000 + 1), Moment(i64::MAX));
        prop_assert_eq!(ticks.take(30).map(|tick| tick.at.0).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn forwards_and_backwards_agree_across_clock_changes(
        minute in field(0, 59),
        hour in prop_oneof![field(0, 23), field(0, 4)],
        (zone, day) in select(CHANGES),
    ) {
        let timetable = timetable(&format!("{minute} {hour} * * *"), zone);
        let ticks: Vec<_> = timetable.ticks(at(day) - Millis::days(2), at(day) + Millis::days(2)).collect();
        prop_assert!(ticks.len() >= 2);
        for pair in ticks.windows(2) {
            let (earlier, later) = (pair[0], pair[1]);
            prop_assert!(earlier.at < later.at);
            prop_assert_eq!(timetable.tick_at(later.at), later);
            let between = Moment(earlier.at.0.midpoint(later.at.0));
            prop_assert_eq!(timetable.last_at_or_before(between), Some(earlier));
            prop_assert_eq!(timetable.next_after(between), Some(later));
        }
        let middle = ticks[ticks.len() / 2];
        let same_date: Vec<_> = timetable.ticks_for_dates(middle.ds, middle.ds).collect();
        prop_assert!(same_date.contains(&middle) && same_date.iter().all(|tick| tick.ds == middle.ds));
    }
}
