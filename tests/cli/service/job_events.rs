//! OpenLineage runs that never end, and jobs that stop coming.

use landfall_engine::observed::openlineage::{Job, JobRun, Transition};
use landfall_engine::{Command, Role, Service, now};
use landfall_model::time::{Millis, Moment};
use landfall_testing::eventually;

use super::fixture::{Database, TestNode, admin};

on_both!(a_silent_run_ends_until_an_event_comes, a_silent_job_is_no_longer_expected);

fn event(id: &str, at: Moment, transition: Transition) -> JobRun {
    let job = Job { namespace: "prod".to_owned(), name: "load".to_owned() };
    JobRun { id: id.to_owned(), job, transitions: [(at, transition)].into(), ..JobRun::default() }
}

async fn a_silent_run_ends_until_an_event_comes(database: Database) {
    let (node, start) = (TestNode::begin(database, 1, "{}", &[]).await, now() - Millis::hours(2));
    node.engine().observe_job(admin(), event("a", start, Transition::Start)).await.unwrap();
    let state = async || node.runs("load").await[0].state.word();
    node.submit(Command::ExpireJobs { silent_since: now() - Millis::hours(1) }).await;
    assert_eq!(state().await, "running");
    node.submit(Command::ExpireJobs { silent_since: now() + Millis::hours(1) }).await;
    assert_eq!(state().await, "cancelled");

    let end = event("a", start + Millis::hours(1), Transition::Complete);
    node.engine().observe_job(admin(), end).await.unwrap();
    let attempts = node.attempts(node.runs("load").await[0].id).await;
    assert_eq!((state().await, attempts.len()), ("success", 1));
    assert_eq!(attempts[0].ended_at, Some(start + Millis::hours(1)));
}

async fn a_silent_job_is_no_longer_expected(database: Database) {
    let mut node = TestNode::begin(database, 1, "{}", &[]).await;
    let start = now() - Millis::hours(60);
    for (at, transition) in [(start, Transition::Start), (start + Millis(9), Transition::Complete)]
    {
        node.engine().observe_job(admin(), event("a", at, transition)).await.unwrap();
    }
    // As if the service had been running through two ticks since.
    for days in 1..=2 {
        let (tick, id) = (start + Millis::days(days), 100 + days);
        let columns = "workflow, period_start, ds, release, params, created_at, source";
        node.execute(&format!(
            "INSERT INTO runs (id, tick, origin, state, {columns})
             SELECT {id}, {}, 'schedule', 'waiting', {columns} FROM runs WHERE id = 1;
             INSERT INTO instances (run, task, position, upstream, state, attempts, failures)
             VALUES ({id}, 'load', 0, '[]', 'waiting', 0, 0)",
            tick.0
        ))
        .await;
    }
    node.stop().await;
    node.start().await;
    node.submit(Command::ExpireJobs { silent_since: now() + Millis::hours(1) }).await;
    let current = node.engine().current_release().await.unwrap().unwrap();
    assert!(!current.project.definitions.workflows["load"].timetable.is_scheduled());
    assert_eq!(node.runs("load").await.len(), 1);
    node.submit(Command::ExpireJobs { silent_since: now() + Millis::days(61) }).await;
    assert!(node.engine().workflow("load").await.is_err());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_standby_takes_events() {
    let node = TestNode::begin(Database::Postgres, 0, "{}", &[]).await;
    let standby = Service::start(node.settings.clone(), None).await.unwrap();
    standby.engine().observe_job(admin(), event("a", now(), Transition::Start)).await.unwrap();
    assert_eq!(standby.engine().health().role, Role::Standby);
    eventually("the workflow", async || standby.engine().workflow("load").await.ok()).await;
    assert_eq!(node.runs("load").await[0].state.word(), "running");
}
