//! What only a simulation does: clearing an instance in place, and bypassing one.

use landfall_model::state::{InstanceState, RunState};
use landfall_scheduler::dispatch::Decision;
use landfall_scheduler::plan::RunId;
use landfall_scheduler::workflow::{Prioritize, When};

use crate::scenario::{ScenarioSetup, task};

#[test]
fn a_cleared_failure_unblocks_all_that_no_other_failure_blocks() {
    let mut setup = ScenarioSetup::default();
    let tidy = task("tidy").needs("a").with(|spec| spec.when = When::AllDone);
    let both = task("both").needs("after_a").needs("b");
    setup.run("etl", [task("a"), task("b"), task("after_a").needs("a"), both, tidy]);
    let mut scenario = setup.begin(Prioritize::Graph);
    scenario.at("01:00").expect_started(&["a", "b"]);
    scenario.fail("a").fail("b").expect_started(&["tidy"]).succeed("tidy");
    scenario.dispatcher.clear(scenario.id("a"), scenario.now);
    assert_eq!(scenario.drain(), ["a", "after_a"]);
    scenario.expect_ended("both", InstanceState::Blocked);
    scenario.dispatcher.clear(scenario.id("b"), scenario.now);
    assert_eq!(scenario.drain(), ["b", "both"]);
    assert_eq!(scenario.decisions, [Decision::RunEnded(RunId(0), RunState::Success)]);
}

#[test]
fn a_bypassed_instance_takes_no_slot_and_holds_up_nothing() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 1);
    let arm = task("arm").needs("choose").pool(db, 1);
    setup.run("etl", [task("busy").pool(db, 1), task("choose"), arm, task("join").needs("arm")]);
    let mut scenario = setup.begin(Prioritize::Graph);
    scenario.dispatcher.bypass(scenario.id("arm"));
    scenario.at("01:00").expect_started(&["busy", "choose"]);
    scenario.succeed("choose").expect_started(&["join"]);
}
