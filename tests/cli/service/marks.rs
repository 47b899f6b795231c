//! State kept for tasks between attempts: watermarks and elapsed wait time.

use landfall_engine::*;
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_testing::eventually;

use super::fixture::*;

on_both!(
    an_old_run_replays_its_own_range,
    a_clear_asks_before_it_appends_rows_again,
    a_new_run_does_not_append_a_dates_rows_again,
    overlapping_runs_of_an_incremental_sync_take_turns,
    the_file_of_a_lost_run_is_not_copied_again,
    a_wait_holds_no_slot_and_becomes_one_attempt
);

const SETTINGS: &str = "connections: {shop: {url: 'sqlite:../shop.db'}}";
const ORDERS: &str = "name: orders
max_active_runs: 1
tasks:
  order:
    sql:
      connection: shop
      query: CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY); INSERT INTO t DEFAULT VALUES
  copy:
    needs: order
    sync:
      from: {connection: shop, table: t}
      to: {path: '$HERE/{{ run }}.csv'}
      incremental: {column: id}";

async fn an_old_run_replays_its_own_range(database: Database) {
    let mut node = TestNode::begin(database, 2, SETTINGS, &[ORDERS]).await;
    let mut runs = vec![node.trigger("orders").await, node.trigger("orders").await];
    node.all_ended().await;
    node.stop().await;
    node.project.define(&ORDERS.replace("  copy:", "  load:\n    renamed_from: copy"));
    node.start().await;
    let file = |run| node.project.sandbox.path(format!("{run}.csv"));
    std::fs::remove_file(file(runs[0])).unwrap();
    node.submit(Command::Clear(Clear {
        tasks: vec!["load".into()],
        ..Clear::of(Runs::One(runs[0]))
    }))
    .await;
    runs.push(node.trigger("orders").await);
    node.all_ended().await;
    let files = runs.into_iter().map(|run| std::fs::read_to_string(file(run)).unwrap());
    assert_eq!(Vec::from_iter(files), ["id\n1\n", "id\n2\n", "id\n3\n"]);
}

async fn overlapping_runs_of_an_incremental_sync_take_turns(database: Database) {
    let copies = "name: copies
tasks:
  copy:
    pool: db
    sync:
      from: {connection: shop, table: t}
      to: {path: '$HERE/{{ run }}.csv'}
      incremental: {column: id}";
    let setup = "name: setup
tasks:
  fill: {sql: {connection: shop, query: 'CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (2)'}}
  hold: {shell: $GATE, pool: {db: 8}}";
    let settings = format!("{SETTINGS}\npools: {{db: 8}}");
    let node = TestNode::begin(database, 8, &settings, &[copies, setup]).await;
    node.reaches(node.trigger("setup").await, "fill", InstanceState::Success).await;
    let runs = [node.trigger("copies").await, node.trigger("copies").await];
    let why = node.why(runs[1], "copy").await;
    assert!(why.ends_with(&format!("it waits for copies/copy of run {}", runs[0])), "{why}");
    node.submit(Command::Backfill(Backfill::of("copies", days_ago(3), days_ago(2)))).await;
    node.project.open_gate();
    node.all_ended().await;

    let (mut rows, mut last_end) = (Vec::new(), None);
    for run in node.runs("copies").await {
        let [attempt] = &node.attempts(run.id).await[..] else { panic!("{run:?}") };
        assert_eq!(attempt.status, AttemptStatus::Success, "{:?}", attempt.message);
        assert!(last_end <= Some(attempt.started_at));
        last_end = attempt.ended_at;
        let file = std::fs::read_to_string(node.project.sandbox.path(format!("{}.csv", run.id)));
        rows.extend(file.unwrap_or_default().lines().skip(1).map(str::to_owned));
    }
    assert_eq!(rows, ["1", "2"]);
}

async fn the_file_of_a_lost_run_is_not_copied_again(database: Database) {
    let node = TestNode::begin(database, 2, SETTINGS, &[ORDERS]).await;
    let lost = node.trigger("orders").await;
    node.all_ended().await;
    // As if its worker had died between the commit and the report, and nobody had retried it.
    node.execute("DELETE FROM marks; UPDATE attempts SET status = 'lost' WHERE task = 'copy'")
        .await;
    let next = node.trigger("orders").await;
    node.all_ended().await;
    let message = node.attempts(next).await.pop().unwrap().message.unwrap();
    assert!(message.contains(&format!("the worker of run {lost} was lost")), "{message}");

    for run in [lost, next] {
        let clear = Clear { tasks: vec!["copy".into()], ..Clear::of(Runs::One(run)) };
        node.submit(Command::Clear(clear)).await;
        node.all_ended().await;
    }
    let file =
        |run| std::fs::read_to_string(node.project.sandbox.path(format!("{run}.csv"))).unwrap();
    assert_eq!([file(lost), file(next)], ["id\n1\n2\n", "id\n"]);
}

const WAITS: &str = "name: waits
tasks:
  feed: {wait: {file: $HERE/gate, every: 300ms}, priority: 9}
  other: {shell: $NOTE}
  hopeless: {wait: {file: $HERE/never, every: 300ms, give_up_after: 1s}}";

async fn a_wait_holds_no_slot_and_becomes_one_attempt(database: Database) {
    let mut node = TestNode::begin(database, 1, "", &[WAITS]).await;
    let run = node.trigger("waits").await;
    node.reaches(run, "other", InstanceState::Success).await;
    let failed_at = node.reaches(run, "hopeless", InstanceState::Failed).await.ended_at.unwrap();
    eventually("a reason", async || {
        node.why(run, "feed").await.contains("deferred until").then_some(())
    })
    .await;
    node.stop().await;
    node.project.open_gate();
    node.start().await;
    node.end_of(run).await;
    let mut attempts = node.attempts(run).await;
    // The stop may have interrupted a poke.
    attempts.retain(|attempt| attempt.status != AttemptStatus::Lost);
    let [_, hopeless, feed] = &attempts[..] else { panic!("{attempts:?}") };
    assert_eq!(
        (hopeless.number, hopeless.status, feed.status),
        (1, AttemptStatus::Failed, AttemptStatus::Success)
    );
    assert!(hopeless.message.as_ref().unwrap().starts_with("gave up after 1s: there is no file"));
    assert!(feed.started_at < failed_at);
}

const APPENDS: &str = "name: orders
tasks:
  order:
    sql:
      connection: shop
      query: CREATE TABLE IF NOT EXISTS t AS SELECT 1 AS id; CREATE TABLE IF NOT EXISTS copy (id)
  append:
    needs: order
    sync: {from: {connection: shop, table: t}, to: {connection: shop, table: copy}}";

async fn a_clear_asks_before_it_appends_rows_again(database: Database) {
    let node = TestNode::begin(database, 2, SETTINGS, &[APPENDS]).await;
    let run = node.trigger("orders").await;
    node.all_ended().await;
    let clear = Clear::of(Runs::One(run));
    let refusal = node.refusal(admin(), Command::Clear(clear.clone())).await.to_string();
    assert!(refusal.contains("orders/append (it has appended its rows"), "{refusal}");
    node.submit(Command::Clear(Clear { confirm: true, ..clear })).await;
    node.all_ended().await;
    assert_eq!(node.attempts(run).await.len(), 4);
}

async fn a_new_run_does_not_append_a_dates_rows_again(database: Database) {
    let dated = APPENDS.replace("table: t}", "table: t, where: \"{{ ds }} > '2000'\"}");
    let daily = dated.replace("tasks:", "schedule: '0 0 1 1 *'\ntasks:");
    let node = TestNode::begin(database, 2, SETTINGS, &[&daily]).await;
    let ds = jiff::civil::date(2023, 12, 31);
    let run = node.trigger_for("orders", Some(ds)).await;
    node.all_ended().await;
    let again = Trigger {
        workflow: "orders".into(),
        ds: Some(ds),
        params: Default::default(),
        alone: false,
    };
    for command in [Command::Trigger(again), Command::Backfill(Backfill::of("orders", ds, ds))] {
        let refusal = node.refusal(admin(), command).await.to_string();
        assert!(
            refusal.contains(&format!("in run {run}, and would append them a second")),
            "{refusal}"
        );
    }
}

#[test]
fn a_full_refresh_does_not_delete_the_rows_of_another_task() {
    let copy = "{sync: {from: {connection: shop, table: t}, to: {connection: shop, table: everywhere}, incremental: {column: id}}}";
    let project =
        Folder::with(SETTINGS, &[&format!("name: orders\ntasks: {{eu: {copy}, us: {copy}}}")]);
    let ran = project.sandbox.run(&["run", "p", "orders", "--full-refresh", "eu"]);
    assert!(ran.stderr.contains("would delete the rows that `orders/us` wrote"), "{ran:?}");
}

#[test]
fn a_full_refresh_is_asked_for_by_the_name_of_its_task() {
    let incremental = APPENDS.replace("table: copy}", "table: copy}, incremental: {column: id}");
    let project = Folder::with(SETTINGS, &[&incremental]);
    let run = |more: &[&str]| project.sandbox.run(&[&["run", "p", "orders"], more].concat());
    for (more, words) in [
        (&[][..], "rows copied to `copy`: 1"),
        (&[], "rows copied to `copy`: 0"),
        (&["--full-refresh", "append"], "rows copied to `copy`: 1"),
        (&["--full-refresh", "order"], "`order` is not a `sync` task"),
    ] {
        let ran = run(more);
        assert!(ran.stderr.contains(words), "{ran:?}");
    }
}
