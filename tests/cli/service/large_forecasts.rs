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
async fn runs_that_far_ticks_would_start_count_as_load() {
    let one_task = "tasks: {a: {shell: 'true'}}";
    let workflows = [
        // It ticks 4,320 times a day, of which 2,000 are planned.
        ("often", "schedule: '*/20 * * * * ?'"),
        ("each", "on: {workflow: often}"),
        ("chained", "on: {workflow: each}"),
        ("hourly", "on: {workflow: often, gather: {quiet: 10m, at_most: 1h}}"),
    ];
    let files = workflows.map(|(name, start)| format!("name: {name}\n{start}\n{one_task}"));
    let node =
        TestNode::begin(Database::Sqlite, 4, "", &files.each_ref().map(String::as_str)).await;
    let (monitor, _loops) = Monitor::start(node.engine());
    let live = eventually("a forecast", async || monitor.latest()).await;
    let [often, each, chained, hourly] = workflows.map(|(name, _)| {
        let own = live.input.unplanned.iter();
        let own = own.filter(|own| live.input.runs[own.like.index()].workflow == name);
        own.map(|own| own.ticks.len()).sum::<usize>()
    });
    assert!((2300..2340).contains(&often), "{often}");
    assert_eq!([each, chained, hourly], [often, often, often.div_ceil(180)]);
}
