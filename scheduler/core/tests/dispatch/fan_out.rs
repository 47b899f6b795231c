//! Lists that are known only at run time.

use std::collections::HashSet;

use landfall_model::state::InstanceState;
use landfall_scheduler::dispatch::{Progress, Waiting};
use landfall_scheduler::fan_out::{item_name, labels, split_item_name};
use landfall_scheduler::workflow::{FanOutRole, Prioritize, When};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::scenario::*;

#[test]
fn an_item_at_its_limit_keeps_no_slot_of_a_pool_from_other_tasks() {
    let mut setup = ScenarioSetup::default();
    let (db, limit) = (setup.builder.pool("db", 2), setup.builder.item_limit(1));
    let item = |name| task(name).pool(db, 1).priority(5).with(|spec| spec.item_limit = Some(limit));
    setup.run("w", [item("a"), item("b"), task("other").pool(db, 1)]);
    let mut scenario = setup.begin(Prioritize::Declared);
    scenario.at("01:00").expect_started(&["a", "other"]);
    scenario.expect_waiting("b", Waiting::ItemLimit { limit: 1 });
    scenario.succeed("other").expect_started(&[]).succeed("a").expect_started(&["b"]);
}

#[test]
fn what_runs_after_a_failure_waits_for_the_other_items() {
    let mut setup = ScenarioSetup::default();
    let each = task("each").with(|spec| spec.fan_out = Some(FanOutRole::Expanded));
    let tidy = task("tidy").needs("each").with(|spec| spec.when = When::AllDone);
    setup.run("w", [task("a"), task("b"), each.needs("a").needs("b"), tidy]);
    let mut scenario = setup.begin(Prioritize::Declared);
    scenario.at("01:00").expect_started(&["a", "b"]).fail("a").expect_started(&[]);
    scenario.succeed("b").expect_started(&["tidy"]).expect_ended("each", InstanceState::Blocked);
}

#[test]
fn a_simulated_list_takes_a_slot_for_each_item_and_ends_with_the_last() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 2);
    let (each, other) = (task("each").pool(db, 1).priority(5), task("other").pool(db, 1));
    setup.run("w", [each, other, task("after").needs("each")]);
    let mut scenario = setup.begin(Prioritize::Declared);
    let each = scenario.id("each");
    assert!(scenario.dispatcher.set_item_count(each, 3));
    scenario.at("01:00").expect_started(&["each", "each"]);
    scenario.succeed("each").expect_started(&["each"]).succeed("each").expect_started(&["other"]);
    assert!(matches!(scenario.dispatcher.progress(each), Progress::Running { .. }));
    scenario.succeed("each").expect_started(&["after"]);
    assert_eq!(scenario.dispatcher.pool_in_use(db), 1);
}

#[test]
fn labels_are_stored_so_they_never_change() {
    let labels = labels(["north", "华东 1", "north", "in/a;b.csv", ""]);
    assert_eq!(labels, ["north", "华东 1", "north~2", "in_a_b.csv~629e4cb32b47", "~9ce48422e8d7"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_values_give_different_names_that_hold_no_separator(
        values in prop::collection::vec(r"[a/;\[\]~2\n]{0,3}|.{55,70}", 0..40),
    ) {
        let labels = labels(values.iter().map(String::as_str));
        prop_assert_eq!(HashSet::<_>::from_iter(&labels).len(), values.len());
        for label in &labels {
            prop_assert!(!label.contains(['/', ';', '\n']));
            let name = item_name("a[1]", label);
            prop_assert_eq!(split_item_name(&name), Some(("a[1]", &**label)));
        }
    }
}
