//! Ticks: each period runs once, through outages, pauses, edits and retention.

use jiff::tz::TimeZone;
use landfall_engine::*;
use landfall_model::time::{Millis, Moment};
use landfall_store::Location;
use landfall_testing::{connect, eventually, execute};

use super::fixture::*;

on_both!(
    ticks_missed_in_an_outage_are_run_as_catch_up_says,
    a_run_for_a_date_is_given_that_dates_period
);

fn clock(moment: Moment) -> jiff::civil::DateTime {
    TimeZone::UTC.to_datetime(moment.timestamp())
}

/// Returns an hourly workflow whose next tick is half an hour away.
pub(super) fn hourly(name: &str, catch_up: &str) -> String {
    let minute = clock(now() + Millis::minutes(30)).minute();
    format!(
        "name: {name}\nschedule: '{minute} * * * *'\ncatch_up: {catch_up}\ntasks: {{a: {{shell: $NOTE}}}}"
    )
}

/// Stops the scheduler, and starts it as if it had been stopped `length` ago.
pub(super) async fn outage(node: &mut TestNode, length: Millis) {
    node.stop().await;
    backdate(&node.settings.location, length).await;
    node.start().await;
    settle(node).await;
}

/// Moves a stopped service's publish and stop times back by `length`.
pub(super) async fn backdate(location: &Location, length: Millis) {
    let url = match location {
        Location::Sqlite(file) => format!("sqlite:{}", file.display()),
        Location::Postgres(url) => url.to_string(),
    };
    let then = (now() - length).0;
    let text = format!("UPDATE workflows SET cursor = {then}, first_published = {then}");
    execute(&mut connect(&url).await, &text).await;
}

/// Waits until all due decisions are made, by requesting a snapshot.
pub(super) async fn settle(node: &TestNode) {
    node.engine().snapshot().await.unwrap();
    node.all_ended().await;
}

async fn hours_ago(node: &TestNode, workflow: &str) -> Vec<i64> {
    let runs = node.runs(workflow).await.into_iter().filter(|run| !run.is_skipped_tick());
    runs.map(|run| (now() - run.tick).0 / Millis::hours(1).0).collect()
}

async fn ticks_missed_in_an_outage_are_run_as_catch_up_says(database: Database) {
    let [all, latest, none] = ["all", "latest", "none"].map(|policy| hourly(policy, policy));
    let mut node = TestNode::begin(database, 2, "", &[&all, &latest, &none]).await;
    outage(&mut node, Millis::hours(2)).await;
    for _ in ["after the outage", "after another restart"] {
        assert_eq!(hours_ago(&node, "all").await, [1, 0]);
        assert_eq!(hours_ago(&node, "latest").await, [0]);
        assert_eq!(hours_ago(&node, "none").await, [0; 0]);
        node.stop().await;
        node.start().await;
        settle(&node).await;
    }
}

#[tokio::test]
async fn a_workflow_with_catch_up_off_runs_nothing_when_it_is_resumed() {
    let (all, none) = (hourly("all", "all"), hourly("none", "none"));
    let mut node = TestNode::begin(Database::Sqlite, 2, "", &[&all, &none]).await;
    for workflow in ["all", "none"] {
        node.submit(Command::Pause { workflow: workflow.into(), terms: Default::default() }).await;
    }
    outage(&mut node, Millis::hours(3)).await;
    assert_eq!(node.project.ran(), [""; 0]);
    for workflow in ["all", "none"] {
        node.submit(Command::Resume { workflow: workflow.into() }).await;
    }
    settle(&node).await;
    assert_eq!(node.project.ran(), ["all/a"; 3]);
}

#[tokio::test]
async fn a_schedule_moved_to_later_in_the_day_does_not_run_that_day_again() {
    // A zone in which it is around noon, so that every time here is on one day.
    let zone = format!("Etc/GMT{:+}", clock(now()).hour() - 12);
    let daily = |name: &str, hour: u8, needs: &str| {
        format!(
            "name: {name}\nschedule: '15 {hour} * * *'\ntimezone: {zone}\nstart: 2020-01-01\n\
             tasks: {{a: {{shell: $NOTE, needs: [{needs}]}}}}"
        )
    };
    let node = TestNode::begin(Database::Sqlite, 2, "", &[&daily("moved", 1, "")]).await;
    settle(&node).await;
    for hour in [2, 22] {
        node.project.define(&daily("moved", hour, ""));
        node.publish().await;
        settle(&node).await;
        assert_eq!(node.project.ran(), ["moved/a"]);
    }
    let next = node.engine().workflow("moved").await.unwrap().next_tick.unwrap();
    assert!(next - now() > Millis::days(1));
    let snapshot = node.engine().snapshot().await.unwrap();
    assert!(snapshot.graph.plan().runs().all(|run| snapshot.graph.run(run).tick.at >= next));

    node.project.define(&daily("reader", 3, "moved/a"));
    node.publish().await;
    settle(&node).await;
    assert_eq!(node.project.ran(), ["moved/a", "reader/a"]);
}

#[tokio::test]
async fn live_ticks_wait_for_their_own_upstream_ticks_across_new_plans() {
    let every_second = |name: &str, task: &str| {
        format!("name: {name}\nschedule: '* * * * * ?'\ncatch_up: all\ntasks: {{a: {task}}}")
    };
    let up = every_second("up", "{shell: 'sleep 0.2'}");
    let down = every_second("down", "{shell: 'true', needs: [up/a, {task: down/a, offset: -1}]}");
    let other = "name: other\ntasks: {a: {shell: 'true'}}";
    let node = TestNode::begin(Database::Sqlite, 4, "", &[&up, &down, other]).await;
    let fourth = eventually("four ticks", async || {
        node.end_of(node.trigger("other").await).await;
        node.runs("down").await.get(3).cloned()
    });
    assert_eq!(node.end_of(fourth.await.id).await, "success");
    let (ups, downs) = (node.runs("up").await, node.runs("down").await);
    for (second, (up, down)) in (0..4).zip(ups.iter().zip(&downs)) {
        assert_eq!([up.tick, down.tick], [ups[0].tick + Millis::seconds(second); 2]);
        assert!(up.ended_at.is_some() && up.ended_at <= down.started_at);
    }
}

#[tokio::test]
async fn retention_removes_old_runs_and_their_periods_still_count_as_run() {
    let daily = |name: &str, needs: &str| {
        format!(
            "name: {name}\nschedule: $DAILY\nstart: 2020-01-01\ntasks: {{a: {{shell: $NOTE, needs: [{needs}]}}}}"
        )
    };
    let mut node = TestNode::begin(Database::Sqlite, 2, "", &[&daily("old", "")]).await;
    settle(&node).await;
    node.stop().await;
    node.project.write("landfall.yaml", "retention: {history: 1ms}");
    node.start().await;
    eventually("retention", async || node.runs("old").await.is_empty().then_some(())).await;
    node.stop().await;
    node.project.define(&daily("reader", "old/a"));
    node.start().await;
    settle(&node).await;
    assert_eq!(node.project.ran(), ["old/a", "reader/a"]);
}

#[tokio::test]
async fn a_workflow_that_is_far_behind_and_stuck_crowds_out_no_other() {
    let stuck = "name: stuck
schedule: '* * * * *'
start: 2020-01-01
catch_up: all
tasks: {a: {shell: 'true', pool: db}, b: {shell: '$GATE', pool: db, priority: 1}}";
    let other = "name: other\ntasks: {a: {shell: 'true'}}";
    let node = TestNode::begin(Database::Sqlite, 2, "pools: {db: 1}", &[stuck, other]).await;
    assert_eq!(node.end_of(node.trigger("other").await).await, "success");
    assert_eq!(node.runs("stuck").await.len(), 2000);
}

async fn a_run_for_a_date_is_given_that_dates_period(database: Database) {
    let task =
        "tasks: {a: {shell: 'echo $LANDFALL_PERIOD_START {{ period_end }} >> $HERE/journal'}}";
    let daily = format!("name: daily\nschedule: 0 1 * * *\nend: 2020-01-01\n{task}");
    let by_hand = format!("name: by_hand\n{task}");
    let node = TestNode::begin(database, 1, "timezone: Asia/Shanghai", &[&daily, &by_hand]).await;
    let date = jiff::civil::date(2019, 3, 1);
    node.end_of(node.trigger_for("daily", Some(date)).await).await;
    node.submit(Command::Backfill(Backfill::of("by_hand", date, date))).await;
    node.all_ended().await;
    let expected = [
        "2019-03-01T01:00:00+08:00 2019-03-02T01:00:00+08:00",
        "2019-03-01T00:00:00+08:00 2019-03-02T00:00:00+08:00",
    ];
    assert_eq!(node.project.journal(), expected);
}
