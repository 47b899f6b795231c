//! The order that each policy gives to instances competing for one slot.

use landfall_scheduler::dispatch::Waiting;
use landfall_scheduler::plan::RunSettings;
use landfall_scheduler::priority::{ForecastOrder, HoldBack};
use landfall_scheduler::workflow::Prioritize::{Declared, Graph};

use crate::scenario::{ScenarioSetup, clock, task};

/// Four sources that compete for a slot, each leading to something else.
fn competing_sources() -> ScenarioSetup {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 1);
    let sources = ["to_nothing", "to_many", "to_priority", "to_sla"];
    setup.run("sources", sources.map(|name| task(name).pool(db, 1)));
    setup.run("chore", [task("chore").pool(db, 1).priority(3)]);
    let many = (0..200).map(|n| task(format!("leaf{n}")).needs("to_many"));
    let loud = task("loud").needs("to_priority").priority(9);
    setup.run("uses", many.chain([loud, task("sla").needs("to_sla").importance(1)]));
    setup
}

fn sources(order: Vec<String>) -> Vec<String> {
    order.into_iter().filter(|name| name.starts_with("to_") || name == "chore").collect()
}

#[test]
fn declared_looks_only_at_the_tasks_own_priority() {
    let order = sources(competing_sources().begin(Declared).at("01:00").drain());
    assert_eq!(order, ["chore", "to_nothing", "to_many", "to_priority", "to_sla"]);
}

#[test]
fn graph_inherits_importance_then_priority_then_counts_descendants() {
    let order = sources(competing_sources().begin(Graph).at("01:00").drain());
    assert_eq!(order, ["to_sla", "to_priority", "chore", "to_many", "to_nothing"]);
}

#[test]
fn latest_starts_go_first_and_the_rest_follow_as_under_graph() {
    let mut scenario = competing_sources().begin(Graph);
    let (first, second) = (scenario.id("to_nothing"), scenario.id("to_many"));
    let starts = [(first, clock("02:00")), (second, clock("03:00"))];
    let latest = |instance| starts.iter().find(|(id, _)| *id == instance).map(|&(_, at)| at);
    let latest_starts = scenario.plan().instances().map(latest).collect();
    let order = ForecastOrder { latest_starts, ..ForecastOrder::default() };
    let ranks = order.ranks(&scenario.plan(), scenario.dispatcher.ranks());
    scenario.dispatcher.reprioritize(ranks);
    let order = sources(scenario.at("01:00").drain());
    assert_eq!(order, ["to_nothing", "to_many", "to_sla", "to_priority", "chore"]);
}

#[test]
fn a_boost_reaches_upstream_and_reorders_what_is_already_queued() {
    let mut scenario = competing_sources().begin(Declared);
    scenario.at("01:00").expect_started(&["chore"]);
    let ranks = scenario.dispatcher.ranks().boosted(&scenario.plan(), [scenario.id("sla")]);
    scenario.dispatcher.reprioritize(ranks);
    scenario.succeed("chore").expect_started(&["to_sla"]);
}

#[test]
fn ties_go_to_the_longest_ready_then_workflow_name_then_file_order() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 1);
    setup.run("b", ["b_first", "b_again"].map(|name| task(name).pool(db, 1)));
    setup.run("a", [task("a").pool(db, 1)]);
    setup.run_with("z", "00:30", RunSettings::default(), [task("early").pool(db, 1)]);
    assert_eq!(setup.begin(Declared).at("01:00").drain(), ["early", "a", "b_first", "b_again"]);
}

#[test]
fn descendants_are_counted_once_however_many_paths_lead_to_them() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 1);
    let mut tasks = vec![task("diamond").pool(db, 1), task("fan").pool(db, 1)];
    tasks.extend(["left", "right"].map(|name| task(name).needs("diamond")));
    tasks.extend(["x", "y"].map(|name| task(name).needs("left").needs("right")));
    tasks.extend((0..5).map(|n| task(format!("leaf{n}")).needs("fan")));
    setup.run("w", tasks);
    setup.begin(Graph).at("01:00").expect_started(&["fan"]);
}

#[test]
fn unimportant_work_goes_lightest_first_and_is_held_back_while_a_pool_is_busy() {
    let mut setup = ScenarioSetup::default();
    let hive = setup.builder.pool("hive", 4);
    let tasks = ["promised", "heavy", "light"].map(|name| task(name).pool(hive, 1));
    setup.run("etl", tasks);
    let mut scenario = setup.begin(Graph);
    let order = ForecastOrder {
        latest_starts: vec![Some(clock("02:00")), None, None],
        demands: vec![1.0, 3.0, 0.5],
        hold_back: HoldBack { pools: [("hive".to_owned(), 2)].into(), ..HoldBack::default() },
    };
    let ranks = order.ranks(&scenario.plan(), scenario.dispatcher.ranks());
    scenario.dispatcher.reprioritize(ranks.clone());
    scenario.at("01:00").expect_started(&["promised", "light"]);
    scenario.expect_waiting("heavy", Waiting::HeldBack);
    let boosted = ranks.boosted(&scenario.plan(), [scenario.id("heavy")]);
    scenario.dispatcher.reprioritize(boosted);
    scenario.expect_started(&["heavy"]);
}
