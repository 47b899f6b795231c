//! Triggering, pausing, killing, marking and boosting, and status queries.

use std::time::Duration;

use landfall_engine::*;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::{Millis, Moment};
use landfall_store::RunKey;
use landfall_testing::eventually;

use super::fixture::*;

on_both!(
    a_run_gets_its_date_parameters_and_upstream_outputs,
    a_log_is_followed_to_its_end,
    a_mark_mends_what_was_blocked_in_other_workflows,
);

const HOLDER: &str = "name: holder\ntasks: {hold: {shell: '$GATE'}}";

async fn a_run_gets_its_date_parameters_and_upstream_outputs(database: Database) {
    let source = "name: source
tasks: {count: {shell: 'echo rows=42 >> $LANDFALL_OUTPUT'}}";
    let report = "name: report
tasks:
  own: {shell: 'echo unit=kg >> $LANDFALL_OUTPUT'}
  write:
    needs: [own, source/count]
    params: {region: east}
    shell: echo {{ params.region }} {{ outputs['source/count'].rows }} {{ outputs.own.unit }} $LANDFALL_DS >> $HERE/journal";
    let mut node = TestNode::begin(database, 2, "", &[source, report]).await;
    let ds = Some("2026-03-01".parse().unwrap());
    node.end_of(node.trigger_for("source", ds).await).await;
    node.stop().await;
    node.start().await;

    let trigger = |name: &str| {
        let params = [(name.to_owned(), "$(west)".to_owned())].into();
        Command::Trigger(Trigger { workflow: "report".into(), ds, params, alone: false })
    };
    let refusal = node.refusal(admin(), trigger("regoin")).await.to_string();
    assert_eq!(refusal, "`report` has no parameter named `regoin`; it has `region`");
    let Reply::Run(run) = node.submit(trigger("region")).await else { panic!() };
    assert_eq!(node.end_of(run.id).await, "success");
    assert_eq!(node.project.journal(), ["$(west) 42 kg 2026-03-01"]);
    assert!(node.attempts(run.id).await.iter().all(|attempt| attempt.peak_memory > Some(0)));
}

async fn a_log_is_followed_to_its_end(database: Database) {
    let talker = "name: talker\ntasks: {talk: {shell: 'echo one; $GATE; seq 100000'}}";
    let node = TestNode::begin(database, 1, "", &[talker]).await;
    let attempt = node.attempts(node.trigger("talker").await).await[0].id;
    let read = async |offset| {
        node.engine().log(attempt, offset, 50_000, Duration::from_secs(100)).await.unwrap()
    };
    let mut page = read(0).await;
    assert_eq!((&*page.bytes, page.is_last), (&b"one\n"[..], false));
    node.project.open_gate();
    let mut rest = Vec::<u8>::new();
    while !page.is_last {
        page = read(page.next).await;
        rest.extend(&page.bytes);
    }
    assert!(rest == (1..=100_000).map(|i32| format!("{i32}\n")).collect::<String>().as_bytes());
}

async fn a_mark_mends_what_was_blocked_in_other_workflows(database: Database) {
    let source =
        "name: source\ntasks: {load: {shell: 'false'}, tidy: {shell: $NOTE, needs: [load]}}";
    let report = "name: report\ntasks: {write: {shell: $NOTE, needs: [source/tidy]}}";
    let node = TestNode::begin(database, 2, "", &[source, report]).await;
    let (source, report) = (node.trigger("source").await, node.trigger("report").await);
    assert_eq!(node.end_of(report).await, "failed");
    assert_eq!(node.why(source, "tidy").await, "it is blocked by source/load of run 1");

    let mark =
        Command::Mark { run: source, task: "load".into(), state: Mark::Success, reason: None };
    let expected = ["source/load marked", "source/tidy unblocked", "report/write unblocked"];
    assert_eq!(effects(&node.submit(mark).await), expected);
    assert_eq!([node.end_of(source).await, node.end_of(report).await], ["success"; 2]);
    assert_eq!(node.project.ran(), ["source/tidy", "report/write"]);
}

#[tokio::test]
async fn every_waiting_instance_says_why() {
    let busy = "name: busy
tasks:
  hold: {shell: '$GATE', pool: db}
  second: {shell: 'true', pool: db}
  after: {shell: 'true', needs: [hold]}
  retried: {shell: 'false', retries: 1, retry_delay: 1h}
  orphan: {shell: 'true', needs: [holder/hold]}";
    let node = TestNode::begin(Database::Sqlite, 2, "pools: {db: 1}", &[busy, HOLDER]).await;
    let run = node.trigger("busy").await;
    let is_retried = async || node.why(run, "retried").await.starts_with("it is retried at");
    eventually("a retry", async || is_retried().await.then_some(())).await;
    assert_eq!(node.why(run, "hold").await, "");
    assert_eq!(node.why(run, "second").await, "pool `db` is full, with 0 ahead of it");
    assert_eq!(node.why(run, "after").await, "it waits for busy/hold of run 1");
    assert!(node.why(run, "orphan").await.contains("has no run and is not going to tick"));

    node.trigger("holder").await;
    assert_eq!(node.why(run, "orphan").await, "it waits for holder/hold of run 2");
    let third = node.trigger("holder").await;
    assert!(node.why(third, "hold").await.starts_with("the slots for queue `default` are full"));
    let status = node.engine().status().await.unwrap();
    assert_eq!((status.open_runs, status.instances[&InstanceState::Running]), (3, 2));
    assert_eq!((status.pools[0].in_use, status.queues[0].in_use), (1, 2));
}

#[tokio::test]
async fn a_pause_lets_attempts_end_starts_none_and_outlasts_a_restart() {
    let two = "name: two\ntasks: {one: {shell: '$GATE'}, two: {shell: 'true', needs: [one]}}";
    let mut node = TestNode::begin(Database::Sqlite, 2, "", &[two]).await;
    let run = node.trigger("two").await;
    node.submit(Command::Pause { workflow: "two".into(), terms: Default::default() }).await;
    node.project.open_gate();
    node.reaches(run, "one", InstanceState::Success).await;
    node.stop().await;
    node.start().await;
    assert_eq!(node.why(run, "two").await, "its workflow is paused");
    node.submit(Command::Resume { workflow: "two".into() }).await;
    assert_eq!(node.end_of(run).await, "success");
}

#[tokio::test]
async fn a_kill_is_not_retried_and_a_timeout_is() {
    let slow = "name: slow
tasks:
  hold: {shell: '$GATE', retries: 3}
  late: {shell: '$GATE', timeout: 100ms, retries: 1, retry_delay: 1ms}
  after: {shell: 'true', needs: [hold]}";
    let node = TestNode::begin(Database::Sqlite, 2, "", &[slow]).await;
    let (mut changes, run) = (node.engine().change_counters(), node.trigger("slow").await);
    node.reaches(run, "late", InstanceState::Failed).await;
    changes.wait_for(|counters| counters.failures > 0).await.unwrap();
    let kill = || Command::Kill { run, task: None, reason: None };
    assert_eq!(
        effects(&node.submit(kill()).await),
        ["slow/hold cancelled", "slow/after cancelled"]
    );
    node.end_of(run).await;
    assert_eq!(node.states(run).await, ["cancelled", "failed", "cancelled"]);
    let statuses: Vec<_> = node.attempts(run).await.iter().map(|attempt| attempt.status).collect();
    assert_eq!(
        statuses,
        [AttemptStatus::Cancelled, AttemptStatus::TimedOut, AttemptStatus::TimedOut]
    );
    assert_eq!(node.refusal(admin(), kill()).await.to_string(), "run 1 has ended already");
}

#[tokio::test]
async fn marking_a_running_instance_stops_it_first() {
    let two = "name: two\ntasks: {one: {shell: '$GATE'}, two: {shell: 'true', needs: [one]}}";
    let node = TestNode::begin(Database::Sqlite, 2, "", &[two]).await;
    let run = node.trigger("two").await;
    node.submit(Command::Mark { run, task: "one".into(), state: Mark::Success, reason: None })
        .await;
    assert_eq!(node.end_of(run).await, "success");
    let attempts = node.attempts(run).await;
    assert_eq!(attempts[0].status, AttemptStatus::Cancelled);
    assert!(attempts[0].ended_at <= Some(attempts[1].started_at));
}

const RIVALS: &str = "name: rivals
tasks:
  first: {shell: $NOTE, priority: 9}
  feeder: {shell: $NOTE}
  last: {shell: $NOTE, needs: [feeder]}";

/// Holds the only slot, so that every task of the run waits.
async fn rivals(settings: &str) -> (TestNode, RunKey) {
    let node = TestNode::begin(Database::Sqlite, 1, settings, &[HOLDER, RIVALS]).await;
    node.trigger("holder").await;
    let run = node.trigger("rivals").await;
    (node, run)
}

#[tokio::test]
async fn a_boost_promotes_a_task_and_its_upstream() {
    let (node, run) = rivals("").await;
    let (workflow, task) = ("rivals".into(), "last".into());
    node.submit(Command::Boost { workflow, task, length: Millis::hours(1) }).await;
    node.project.open_gate();
    node.end_of(run).await;
    assert_eq!(node.project.ran(), ["rivals/feeder", "rivals/last", "rivals/first"]);
}

#[tokio::test]
async fn a_forecasts_priorities_outlive_its_plan_and_count_only_under_its_policy() {
    for (policy, first) in [("forecast", "rivals/feeder"), ("graph", "rivals/first")] {
        let (node, run) = rivals(&format!("prioritize: {policy}")).await;
        let Snapshot { graph, .. } = node.engine().snapshot().await.unwrap();
        let urgent = |id| (graph.task(id).name == "feeder").then_some(Moment(0));
        let latest_starts = graph.plan().instances().map(urgent).collect();
        node.engine().prioritize(
            &graph,
            landfall_scheduler::priority::ForecastOrder { latest_starts, ..Default::default() },
        );
        node.trigger("holder").await;
        node.project.open_gate();
        node.end_of(run).await;
        assert_eq!(node.project.ran()[0], first);
    }
}

#[tokio::test]
async fn a_failed_run_stays_in_the_snapshot_until_its_deadline() {
    let due = "name: due\ntasks: {load: {shell: 'false', sla: {within: 6h}}}";
    let mut node = TestNode::begin(Database::Sqlite, 1, "", &[due]).await;
    let run = node.trigger("due").await;
    node.end_of(run).await;
    node.stop().await;
    node.start().await;
    let snapshot = node.engine().snapshot().await.unwrap();
    let instance = snapshot.graph.plan().instance_at(snapshot.run_with(run).unwrap(), 0);
    assert!(snapshot.graph.plan().sla_deadline(instance).is_some());
}

#[tokio::test]
async fn only_an_owner_acts_on_a_workflow() {
    let owned = "name: owned\nowner: trade\ntasks: {hold: {shell: '$GATE'}}";
    let node = TestNode::begin(Database::Sqlite, 1, "", &[owned, HOLDER]).await;
    let (run, workflow, task) = (node.trigger("owned").await, || "owned".into(), || "hold".into());
    let commands = [
        Command::Trigger(Trigger { workflow: workflow(), ..Trigger::default() }),
        Command::Pause { workflow: workflow(), terms: Default::default() },
        Command::Resume { workflow: workflow() },
        Command::Boost { workflow: workflow(), task: task(), length: Millis::hours(1) },
        Command::Backfill(Backfill::of(workflow(), days_ago(2), days_ago(2))),
        Command::Kill { run, task: None, reason: None },
        Command::Mark { run, task: task(), state: Mark::Failed, reason: None },
        Command::Clear(Clear::of(Runs::One(run))),
    ];
    for command in commands {
        let refusal = node.refusal(member_of("ads"), command.clone()).await;
        assert!(matches!(refusal, Refusal::Forbidden(_)), "{command:?}: {refusal:?}");
        node.engine().submit(member_of("trade"), command).await.unwrap();
    }
    let unowned = Command::Pause { workflow: "holder".into(), terms: Default::default() };
    assert!(matches!(node.refusal(member_of("trade"), unowned).await, Refusal::Forbidden(_)));
}
