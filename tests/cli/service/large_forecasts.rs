//! What the live forecast does only when it is large: provisional updates, and saved models.

use std::os::unix::fs::MetadataExt as _;

use landfall_engine::now;
use landfall_live::{Answer, LiveForecast, Monitor, Question};
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Millis;
use landfall_predictor::row::Row;
use landfall_predictor::what_if::Target;
use landfall_store::PastAttempt;
use landfall_testing::eventually;

use super::fixture::{Database, TestNode};

on_both!(a_restart_loads_the_models_and_learns_what_has_ended_since);

fn row<'a>(live: &'a LiveForecast, task: &str) -> Option<&'a Row> {
    live.forecast.rows.iter().find(|row| row.task == task)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_shows_before_it_is_simulated_and_an_explanation_waits_for_that() {
    let minute = (now().0 / 60_000 + 45) % 60;
    let tasks: String =
        (0..640).map(|number| format!("  t{number}: {{shell: 'true'}}\n")).collect();
    let hourly = format!("name: hourly\nschedule: '{minute} * * * *'\ntasks:\n{tasks}");
    let night = "name: night\ntasks:
  load: {shell: '$GATE; exit 1'}
  report: {shell: 'true', needs: [load], sla: {within: 12h}}";
    let node = TestNode::begin(Database::Sqlite, 100, "prioritize: graph", &[&hourly, night]).await;
    node.reaches(node.trigger("night").await, "load", InstanceState::Running).await;
    let (monitor, _loops) = Monitor::start(node.engine());
    let chance = |live: &LiveForecast| row(live, "report")?.on_time_probability;
    let before = eventually("a forecast", async || monitor.latest()).await;
    assert!(chance(&before) > Some(0.5) && before.provisional_at.is_none());

    node.project.open_gate();
    let mut forecasts = monitor.live_forecasts();
    let shown = forecasts.wait_for(|live| live.as_deref().and_then(chance) == Some(0.0));
    let shown = shown.await.unwrap().clone().unwrap();
    assert!(shown.provisional_at.is_some() && row(&shown, "load").is_none());
    assert!(row(&shown, "t0").unwrap().end.is_some());

    let task = Some(Target { name: "night/report".to_owned(), scheduled_at: None });
    let answer = monitor.ask(Question::Explain { task, remedies: false }).await.unwrap();
    let Answer::Diagnosis(diagnosis) = answer else { panic!("{answer:?}") };
    let explanation = diagnosis.explanation.unwrap();
    assert!(explanation.on_time_probability == Some(0.0) && explanation.mend_by.is_some());
    let full = async || monitor.latest().filter(|live| live.provisional_at.is_none());
    assert!(
        row(&*eventually("the full forecast", full).await, "report").unwrap().mend_by.is_some()
    );
}

async fn a_restart_loads_the_models_and_learns_what_has_ended_since(database: Database) {
    let daily = "name: daily\nschedule: $DAILY\ntasks: {a: {shell: 'true'}}";
    let mut node = TestNode::begin(database, 1, "", &[daily]).await;
    let yesterday = now() - Millis::days(1);
    let attempts = (0..10_000).map(|number| PastAttempt {
        workflow: "old".to_owned(),
        task: format!("t{number}"),
        run: String::new(),
        scheduled_at: yesterday,
        attempt: 1,
        ready_at: None,
        started_at: Some(yesterday),
        ended_at: Some(yesterday + Millis::seconds(1)),
        timed: true,
        status: AttemptStatus::Success,
        upstream: Vec::new(),
        pool: None,
        deadline: None,
        features: Default::default(),
        peak_memory: None,
        row_count: None,
    });
    node.store().import(&Vec::from_iter(attempts), now()).await.unwrap();
    let (_, mut loops) = Monitor::start(node.engine());
    let path = node.project.sandbox.path("p/.landfall/models.cache");
    let inode = || Some(std::fs::metadata(&path).ok()?.ino());
    let saved = eventually("the saved models", async || inode()).await;
    loops.shutdown().await;
    node.end_of(node.trigger("daily").await).await;
    // Only the saved models can still know how long these tasks took.
    node.execute("UPDATE imported_attempts SET ended_at = ended_at + 59000").await;
    node.project.define("name: old\nschedule: $DAILY\ntasks: {t0: {shell: 'true'}}");
    node.stop().await;
    node.start().await;

    let usual = async || {
        let (monitor, mut loops) = Monitor::start(node.engine());
        let live = eventually("a forecast", async || monitor.latest()).await;
        loops.shutdown().await;
        ["a", "t0"].map(|task| {
            live.usual[live.input.instances.iter().position(|own| own.name == task).unwrap()]
        })
    };
    let [own, old] = usual().await;
    assert!(own.is_some(), "the run after the save is learned");
    assert_eq!((old, inode()), (Some(Millis::seconds(1)), Some(saved)));
    std::fs::write(&path, "damaged").unwrap();
    assert_eq!(usual().await, [own, Some(Millis::minutes(1))]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_run_that_events_will_start_is_planned_or_counts_as_load() {
    let workflows = [
        // Each ticks 2,880 times a day. A plan has 2,000 runs of a workflow.
        ("one", "schedule: '0/30 * * * * ?'"),
        ("other", "schedule: '15/30 * * * * ?'"),
        ("each", "on: {workflow: one}"),
        ("both", "on: {workflow: [one, other]}"),
        ("chained", "on: {workflow: [both, each]}"),
        ("mixed", "on: {workflow: [one, each]}"),
        ("hourly", "on: {workflow: [one, other], gather: {quiet: 10m, at_most: 1h}}"),
    ];
    let tasks = "tasks: {a: {shell: 'true'}}";
    let files = workflows.map(|(name, start)| format!("name: {name}\n{start}\n{tasks}"));
    let node =
        TestNode::begin(Database::Sqlite, 4, "", &files.each_ref().map(String::as_str)).await;
    let (monitor, _loops) = Monitor::start(node.engine());
    let live = eventually("a forecast", async || monitor.latest()).await;
    for ((name, _), expected) in workflows.into_iter().zip([2880, 2880, 2880, 5760, 8640, 5760, 24])
    {
        let planned = live.input.runs.iter().filter(|run| run.workflow == name).count();
        let own = live.input.unplanned.iter();
        let own = own.filter(|own| live.input.runs[own.like.index()].workflow == name);
        let runs = planned + own.map(|own| own.ticks.len()).sum::<usize>();
        assert!(runs.abs_diff(expected) <= 4 + expected / 100, "{name}: {planned} of {runs}");
    }
}
