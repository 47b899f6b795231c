//! A failure shows in the last forecast before the next one has simulated it.

use landfall_live::LiveForecast;

use super::USERS;
use super::scenario::Scenario;
use crate::alerts::Verdict;

const ORDERS: &str = "name: orders\nschedule: '0 3 * * *'\nowner: trade\ntasks:
  report: {shell: 'true', needs: [users/snapshot], sla: {by: '07:00'}}
  tidy: {shell: 'true', needs: [users/snapshot], when: all_done, sla: {by: '07:00'}}
  other: {shell: 'true', sla: {by: '07:00'}}";

const USUAL: &[(&str, i64)] =
    &[("users/snapshot", 60), ("orders/report", 60), ("orders/tidy", 5), ("orders/other", 5)];

/// Each row's name, tick, and whether it has an end and a chance of being on time.
fn outline(live: &LiveForecast) -> Vec<(String, i64, bool, bool)> {
    let rows = live
        .forecast
        .rows
        .iter()
        .chain(&live.forecast.failed_slas)
        .filter(|row| !row.task.is_empty());
    let rows = rows.map(|row| {
        let name = format!("{}/{}", row.workflow, row.task);
        (name, row.scheduled_at.0, row.end.is_some(), row.on_time_probability > Some(0.0))
    });
    rows.collect()
}

#[test]
fn a_provisional_forecast_dooms_what_the_next_full_one_does() {
    let with_sla = USERS.replace("{shell: 'true'}", "{shell: 'true', sla: {by: '06:00'}}");
    for (users, is_replanned) in [(USERS, false), (USERS, true), (&*with_sla, false)] {
        let mut scenario = Scenario::new("", &[users, ORDERS], USUAL);
        let earlier = scenario.at("01:10").live_forecast.take().unwrap();
        assert!(earlier.new_failures(&scenario.snapshot).is_empty());
        if is_replanned {
            scenario.replan();
        }
        let full = scenario.fail("users/snapshot").live_forecast.take().unwrap();
        let provisional =
            earlier.with_failures(&scenario.snapshot, &earlier.new_failures(&scenario.snapshot));
        assert_ne!(outline(&provisional), outline(&earlier));
        assert_eq!(outline(&provisional), outline(&full));
        assert_ne!(provisional.id(), earlier.id());

        scenario.snapshot = provisional.snapshot.clone();
        scenario.live_forecast = Some(provisional);
        let report = scenario.status("orders/report").unwrap();
        assert_eq!(
            (report.verdict, &*report.cause.unwrap().root),
            (Verdict::Stuck, "users/snapshot")
        );
        assert_eq!(scenario.status("orders/tidy").unwrap().verdict, Verdict::OnTrack);
    }
}
