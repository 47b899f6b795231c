//! Dispatcher test cases on a virtual clock.

use landfall_model::state::{InstanceState, RunState};
use landfall_model::time::Millis;
use landfall_scheduler::dispatch::{Decision, NextStep, Waiting};
use landfall_scheduler::plan::{Obstacle, RunId, RunSettings};
use landfall_scheduler::workflow::Prioritize::{Declared, Graph};
use landfall_scheduler::workflow::{Retry, When};

use crate::scenario::{ScenarioSetup, clock, task};

#[test]
fn a_thousand_urgent_tasks_on_a_full_pool_do_not_hold_up_an_idle_one() {
    let mut setup = ScenarioSetup::default();
    let (full, idle) = (setup.builder.pool("full", 1), setup.builder.pool("idle", 2));
    let queue = setup.builder.queue("default", 3);
    let urgent = |n| task(format!("urgent{n}")).pool(full, 1).queue(queue).priority(9);
    setup.run("a", (0..1000).map(urgent));
    setup.run("b", ["x", "y", "z"].map(|name| task(name).pool(idle, 1).queue(queue)));
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["urgent0", "x", "y"]);
    scenario.expect_waiting("urgent500", Waiting::PoolFull { pool: full, ahead: 499 });
    scenario.at("01:05").succeed("x").expect_started(&["z"]);
}

#[test]
fn slots_are_reserved_for_an_urgent_four_slot_task() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 4);
    setup.run("small", (0..9).map(|n| task(format!("s{n}")).pool(db, 1)));
    setup.run_with("big", "01:01", RunSettings::default(), [task("big").pool(db, 4).priority(1)]);
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["s0", "s1", "s2", "s3"]);
    scenario.at("01:02").succeed("s0").succeed("s1").succeed("s2").expect_started(&[]);
    let more_urgent = scenario.id("big");
    scenario.expect_waiting("s4", Waiting::SlotsReserved { pool: db, more_urgent });
    scenario.at("01:03").succeed("s3").expect_started(&["big"]);
    scenario.at("01:04").succeed("big").expect_started(&["s4", "s5", "s6", "s7"]);
}

#[test]
fn a_task_that_needs_two_pools_is_not_starved_by_tasks_that_need_one() {
    let mut setup = ScenarioSetup::default();
    let (a, b) = (setup.builder.pool("a", 1), setup.builder.pool("b", 1));
    setup.run("as", ["a1", "a2"].map(|name| task(name).pool(a, 1)));
    setup.run("bs", ["b1", "b2"].map(|name| task(name).pool(b, 1)));
    let both = task("both").pool(a, 1).pool(b, 1).priority(1);
    setup.run_with("both", "01:01", RunSettings::default(), [both]);
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["a1", "b1"]);
    scenario.at("01:02").succeed("a1").expect_started(&[]);
    scenario.at("01:03").succeed("b1").expect_started(&["both"]);
}

#[test]
fn nothing_is_reserved_for_a_task_whose_queue_has_no_worker() {
    let mut setup = ScenarioSetup::default();
    let (db, gpu) = (setup.builder.pool("db", 1), setup.builder.queue("gpu", 0));
    setup.run("w", [task("stuck").pool(db, 1).queue(gpu).priority(9), task("other").pool(db, 1)]);
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["other"]);
    scenario.expect_waiting("stuck", Waiting::NoWorker { queue: gpu });
}

#[test]
fn a_freed_slot_goes_to_the_urgent_successor() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 1);
    let report = task("report").needs("extract").pool(db, 1).priority(10);
    setup.run("orders", [task("extract").pool(db, 1).priority(5), report]);
    setup.run("cleanup", [task("trivial").pool(db, 1)]);
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["extract"]);
    scenario.at("01:10").succeed("extract").expect_started(&["report"]);
}

#[test]
fn tasks_waiting_on_another_workflow_hold_no_slot_and_pass_their_urgency_upstream() {
    let mut setup = ScenarioSetup::default();
    let queue = setup.builder.queue("default", 1);
    let waiting = |n| task(format!("report{n}")).needs("source").queue(queue).importance(5);
    setup.run("a_reports", (0..50).map(waiting));
    setup.run("b_chores", [task("chore").queue(queue).priority(100)]);
    setup.run("c_source", [task("source").queue(queue)]);
    let mut scenario = setup.begin(Graph);
    scenario.at("01:00").expect_started(&["source"]);
    let unmet = vec![scenario.id("source")];
    scenario.expect_waiting("report7", Waiting::Upstream { unmet });
    scenario.expect_waiting("chore", Waiting::QueueFull { queue, ahead: 0 });
    assert_eq!(scenario.dispatcher.queue_in_use(queue), 1);
}

#[test]
fn a_blocked_newer_run_gives_its_place_to_a_cleared_older_one() {
    let mut setup = ScenarioSetup::default();
    setup.builder.limit_active_runs("ledger", 1);
    let usual = RunSettings::default();
    setup.run_with("ledger", "01:00", usual, [task("old")]);
    let newer = [task("prepare"), task("new").needs("prepare").needs("old")];
    setup.run_with("ledger", "02:00", usual, newer);
    let mut scenario = setup.begin(Graph);
    scenario.at("01:00").expect_started(&["old"]);
    scenario.at("02:00").expect_started(&[]);
    scenario.expect_waiting("prepare", Waiting::RunLimit { active: vec![RunId(0)] });
    scenario.at("02:01").succeed("old").expect_started(&["prepare"]);
    scenario.at("02:05").clear(&["old"]).expect_started(&[]);
    scenario.at("02:10").succeed("prepare").expect_started(&["old"]);
    scenario.at("02:20").succeed("old").expect_started(&["new"]);
}

#[test]
fn a_run_that_waits_for_another_workflow_keeps_its_place_from_newer_runs() {
    let mut setup = ScenarioSetup::default();
    setup.builder.limit_active_runs("w", 1);
    setup.run("other", [task("slow")]);
    setup.run("w", [task("first"), task("second").needs("slow")]);
    setup.run_with("w", "02:00", RunSettings::default(), [task("next")]);
    let mut scenario = setup.begin(Graph);
    scenario.at("01:00").expect_started(&["slow", "first"]);
    scenario.at("02:00").succeed("first").expect_started(&[]);
    scenario.at("02:01").clear(&[]).expect_started(&[]);
    scenario.at("03:00").succeed("slow").expect_started(&["second"]);
    scenario.at("03:10").succeed("second").expect_started(&["next"]);
}

#[test]
fn a_serial_task_runs_oldest_first_and_keeps_its_turn_through_retries_and_restarts() {
    let mut setup = ScenarioSetup::default();
    let serial = setup.builder.serial_task("w", "copy");
    let retry = Retry { retries: 1, delay: Millis::minutes(5), ..Retry::default() };
    let copy =
        |name| task(name).with(|spec| (spec.serial_task, spec.retry) = (Some(serial), retry));
    let backfill = RunSettings { backfill: Some(0), ..RunSettings::default() };
    setup.run_with("w", "03:00", RunSettings::default(), [copy("third").priority(9), task("free")]);
    setup.run_with("w", "01:00", backfill, [copy("first")]);
    setup.run_with("w", "02:00", RunSettings::default(), [copy("second")]);
    let mut scenario = setup.begin(Graph);
    let behind_first = Waiting::SerialTask { current: scenario.id("first") };
    scenario
        .at("03:00")
        .expect_started(&["first", "free"])
        .expect_waiting("third", behind_first.clone());
    scenario.at("03:01").fail("first").expect_started(&[]);
    scenario.clear(&[]).expect_started(&[]).expect_waiting("second", behind_first);
    scenario.at("03:06").expect_started(&["first"]);
    scenario.at("03:10").succeed("first").expect_started(&["second"]);
    scenario.at("03:11").clear(&["first"]).expect_started(&[]);
    scenario.at("03:20").succeed("second").expect_started(&["first"]);
    scenario.at("03:30").succeed("first").expect_started(&["third"]);
}

#[test]
fn an_older_serial_instance_takes_the_turn_only_once_its_upstream_is_done() {
    let mut setup = ScenarioSetup::default();
    let (serial, db) = (setup.builder.serial_task("w", "copy"), setup.builder.pool("db", 1));
    let copy = |name| task(name).pool(db, 1).with(|spec| spec.serial_task = Some(serial));
    setup.run("other", [task("stuck"), task("slow"), task("hog").pool(db, 1)]);
    setup.run("w", [copy("first").needs("stuck")]);
    setup.run_with("w", "02:00", RunSettings::default(), [copy("second").needs("slow")]);
    setup.run_with("w", "03:00", RunSettings::default(), [copy("third")]);
    let mut scenario = setup.begin(Graph);
    scenario.at("01:00").expect_started(&["stuck", "slow", "hog"]);
    scenario.at("03:00").expect_started(&[]);
    scenario.at("03:10").succeed("slow").expect_started(&[]);
    assert_eq!(scenario.at("03:20").succeed("hog").drain(), ["second", "third"]);
}

#[test]
fn retries_back_off_up_to_their_cap_and_hold_no_slot() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 1);
    let (delay, max_delay) = (Millis::minutes(5), Some(Millis::minutes(15)));
    let retry = Retry { retries: 3, delay, backoff: 2.0, max_delay };
    setup.run(
        "w",
        [task("flaky").pool(db, 1).with(|spec| spec.retry = retry), task("b").pool(db, 1)],
    );
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["flaky"]);
    scenario.fail("flaky").expect_started(&["b"]).succeed("b");
    for until in ["01:05", "01:15", "01:30"] {
        scenario.expect_waiting("flaky", Waiting::RetryDelay { until: clock(until) });
        assert_eq!(scenario.dispatcher.next_wake(), Some(clock(until)));
        scenario.at(until).expect_started(&["flaky"]).fail("flaky");
    }
    scenario.expect_ended("flaky", InstanceState::Failed).expect_started(&[]);
    assert_eq!(scenario.decisions, [Decision::RunEnded(RunId(0), RunState::Failed)]);
}

#[test]
fn a_lost_or_deferred_attempt_uses_no_retry() {
    let mut setup = ScenarioSetup::default();
    let queue = setup.builder.queue("default", 1);
    setup.run("w", [task("sensor").queue(queue), task("other").queue(queue)]);
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["sensor"]);
    let until = clock("01:30");
    scenario.end("sensor", NextStep::Defer { until }).expect_started(&["other"]);
    scenario.expect_waiting("sensor", Waiting::Deferred { until });
    let until = scenario.at("01:01").now;
    scenario.end("other", NextStep::Defer { until }).expect_started(&["other"]).succeed("other");
    scenario.at("01:30").expect_started(&["sensor"]);
}

#[test]
fn an_attempt_times_out_once_counting_from_when_it_began() {
    let mut setup = ScenarioSetup::default();
    setup.run("w", [task("hung").with(|spec| spec.timeout = Some(Millis::hours(1)))]);
    let mut scenario = setup.begin(Declared);
    scenario.at("01:00").expect_started(&["hung"]);
    let hung = scenario.id("hung");
    assert_eq!(scenario.dispatcher.began(hung, clock("01:05")), Some(clock("02:05")));
    scenario.at("02:04").expect_started(&[]);
    assert_eq!(scenario.decisions, []);
    scenario.at("02:05").expect_started(&[]);
    assert_eq!(scenario.decisions, [Decision::TimedOut(hung)]);
    scenario.at("02:06").expect_started(&[]);
    assert_eq!(scenario.decisions, []);
}

fn pipeline() -> ScenarioSetup {
    let mut setup = ScenarioSetup::default();
    let after = |name, when| task(name).needs("load").needs("slow").with(|spec| spec.when = when);
    let tasks = [
        task("load"),
        task("slow"),
        after("report", When::AllSucceeded),
        after("tidy", When::AllDone),
        after("rescue", When::AnyFailed),
        task("notify").needs("rescue"),
    ];
    setup.run("w", tasks);
    setup
}

#[test]
fn a_failure_blocks_its_downstream_until_it_is_fixed() {
    let mut scenario = pipeline().begin(Declared);
    scenario.at("01:00").expect_started(&["load", "slow"]);
    scenario
        .fail("load")
        .expect_started(&["rescue"])
        .expect_ended("report", InstanceState::Blocked);
    let failed = vec![scenario.id("load")];
    scenario.expect_waiting("report", Waiting::UpstreamFailed { failed });
    scenario.succeed("slow").expect_started(&["tidy"]);
    scenario.clear(&["load", "report"]).expect_started(&["load"]);
    scenario.succeed("load").expect_started(&["report"]);
}

#[test]
fn a_rescue_task_and_its_downstream_are_skipped_on_a_good_night() {
    let mut scenario = pipeline().begin(Declared);
    assert_eq!(scenario.at("01:00").drain(), ["load", "slow", "report", "tidy"]);
    scenario
        .expect_ended("rescue", InstanceState::Skipped)
        .expect_ended("notify", InstanceState::Skipped);
    assert_eq!(scenario.decisions, [Decision::RunEnded(RunId(0), RunState::Success)]);
}

#[test]
fn an_observed_run_is_never_started_but_its_attempts_use_slots_and_release_others() {
    let mut setup = ScenarioSetup::default();
    let db = setup.builder.pool("db", 1);
    let observed = RunSettings { observed: true, ..RunSettings::default() };
    setup.run_with("theirs", "00:30", observed, [task("theirs").pool(db, 1)]);
    setup.run("ours", [task("ours").needs("theirs"), task("rival").pool(db, 1)]);
    let mut scenario = setup.begin(Declared);
    scenario.at("00:30").expect_started(&[]).expect_waiting("theirs", Waiting::Observed);
    let (mut simulated, mut decisions) = (scenario.dispatcher.clone(), Vec::new());
    simulated.drive_observed_runs();
    simulated.decide(clock("00:30"), &mut decisions);
    assert_eq!(decisions, [Decision::Start(scenario.id("theirs"))]);

    scenario.dispatcher.observed_start(scenario.id("theirs"), clock("00:40"));
    scenario.at("01:00").expect_started(&[]);
    scenario.succeed("theirs").expect_started(&["ours", "rival"]);
}

#[test]
fn a_paused_run_and_a_cycle_wait_with_a_reason_and_hold_up_nothing_else() {
    let mut setup = ScenarioSetup::default();
    let paused = RunSettings { paused: true, ..RunSettings::default() };
    setup.run_with("paused", "01:00", paused, [task("held")]);
    setup.run("w", [task("hen").needs("egg"), task("egg").needs("hen"), task("free")]);
    let mut scenario = setup.begin(Graph);
    scenario.expect_waiting("free", Waiting::Tick { at: clock("01:00") });
    scenario.at("01:00").expect_started(&["free"]).expect_waiting("held", Waiting::Paused);
    scenario.expect_waiting("hen", Waiting::Obstacle(Obstacle::Cycle));
}

#[test]
fn a_backfill_ranks_lower_but_gets_one_slot_in_five() {
    let mut setup = ScenarioSetup::default();
    let queue = setup.builder.queue("default", 1);
    for turn in [1, 0] {
        let settings = RunSettings { backfill: Some(turn), ..RunSettings::default() };
        let old = task(format!("old{turn}")).queue(queue).priority(99);
        setup.run_with("backfill", "00:00", settings, [old]);
    }
    (0..20).for_each(|n| setup.run(&format!("w{n}"), [task(format!("t{n}")).queue(queue)]));
    let order = setup.begin(Declared).at("01:00").drain();
    let place = |name: &str| order.iter().position(|started| started == name);
    assert_eq!((place("old0"), place("old1"), order.len()), (Some(4), Some(9), 22));
}

#[test]
fn a_long_blocked_chain_does_not_overflow_the_stack() {
    let mut setup = ScenarioSetup::default();
    let link = |n: usize| task(format!("t{n}")).needs(&format!("t{}", n - 1));
    setup.run("w", [task("t0")].into_iter().chain((1..50_000).map(link)));
    let mut scenario = setup.begin(Graph);
    scenario
        .at("01:00")
        .expect_started(&["t0"])
        .fail("t0")
        .expect_ended("t49999", InstanceState::Blocked);
}
