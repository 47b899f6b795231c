//! SLAs of a paused workflow.

use landfall_engine::WorkflowPause;

use super::scenario::{Scenario, time};
use crate::Verdict;

const SYNC: &str = "name: sync\nschedule: '0 */6 * * *'\nowner: trade\nstart: 2026-01-01
tasks: {copy: {shell: 'true', sla: {within: 1h}}}";

/// The run of midnight lands, and the workflow is paused before the next.
fn paused(minutes: i64, pause: WorkflowPause) -> Scenario {
    let mut scenario = Scenario::new("", &[SYNC], &[("sync/copy", minutes)]);
    scenario.at("00:10").succeed("sync/copy").at("01:00").take_mails();
    scenario.paused = vec!["sync"];
    let pause = WorkflowPause { first_tick: Some(time("06:00")), ..pause };
    let waiver = ("sync".to_owned(), time("01:00")..=time("23:00"));
    scenario.records.waivers.extend(pause.waives_slas.then_some(waiver));
    scenario.snapshot.pauses.insert("sync".to_owned(), pause);
    scenario.replan();
    scenario
}

fn verdict(scenario: &Scenario) -> Option<Verdict> {
    scenario.status("sync/copy").map(|status| status.verdict)
}

#[test]
fn the_owner_hears_of_a_pause_once_and_its_slas_stay_in_sight() {
    let mut scenario = paused(10, WorkflowPause::default());
    scenario.at("06:59").expect_mails(["01:00 trade new: SlaAtRisk sync/copy"]);
    assert_eq!(scenario.alert_field("SlaAtRisk", "cause"), "The workflow sync is paused.");
    scenario.at("14:00").expect_mails([]);
    let status = scenario.status("sync/copy").unwrap();
    assert_eq!((status.verdict, status.deadline), (Verdict::Paused, time("19:00")));
    assert!(scenario.stored_incidents.values().all(|incident| incident.mended_at.is_none()));
}

#[test]
fn pausing_an_sla_at_risk_is_no_recovery() {
    for waives_slas in [false, true] {
        let mut scenario = paused(90, WorkflowPause { waives_slas, ..WorkflowPause::default() });
        scenario.at("08:00");
        let mails = scenario.take_mails();
        assert!(!mails.iter().any(|mail| mail.contains("recovered")), "{mails:?}");
        assert_eq!(verdict(&scenario), (!waives_slas).then_some(Verdict::Paused));
    }
}

#[test]
fn a_pause_that_ends_in_time_raises_nothing() {
    let until = |at| WorkflowPause { until: Some(time(at)), ..WorkflowPause::default() };
    let mut scenario = paused(10, until("06:20"));
    scenario.at("06:10").expect_mails([]);
    assert_eq!(verdict(&scenario), Some(Verdict::OnTrack));
    assert_eq!(verdict(paused(10, until("06:55")).at("02:00")), Some(Verdict::AtRisk));
}
