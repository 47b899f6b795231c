//! Releases: what a run follows, invalid files, rollbacks, renames and test runs.

use landfall_engine::*;
use landfall_store::{InstanceState, ReleaseKey};

use super::night::*;

on_both!(a_run_keeps_its_release_and_a_clear_takes_the_fix, a_rename_keeps_history_and_open_runs);

async fn a_run_keeps_its_release_and_a_clear_takes_the_fix(database: Database) {
    let night =
        Night::begin(database, 2, "connections: {db: {url: 'sqlite:$HERE/mart.db'}}", &[]).await;
    night.project.sandbox.write("mart.db", "");
    night.project.write("report.sql", "SELECT nonsense");
    night.project.define(
        "name: mart
tasks:
  hold: {shell: '$GATE'}
  report: {sql: {connection: db, file: report.sql}, needs: [hold]}",
    );
    night.publish().await;
    let run = night.trigger("mart").await;
    night.project.write("report.sql", "SELECT 7 AS fixed");
    night.publish().await;
    night.project.open_gate();
    assert_eq!(night.end_of(run).await, "failed");

    let clear = Clear { only_failed: true, ..Clear::of(Runs::One(run)) };
    night.order(Command::Clear(Clear { release: ReleaseChoice::Original, ..clear.clone() })).await;
    assert_eq!(night.end_of(run).await, "failed");
    night.order(Command::Clear(clear)).await;
    assert_eq!(night.end_of(run).await, "success");
    let attempts = night.attempts(run).await;
    assert_eq!(attempts.iter().map(|attempt| attempt.release.0).collect::<Vec<_>>(), [2, 2, 2, 3]);
    let preview = night.engine().preview(attempts[3].id).await.unwrap().unwrap();
    assert_eq!(preview.to_csv(), "fixed\n7\n");
}

fn saying(name: &str, word: &str) -> String {
    format!(
        "name: {name}\nowner: {name}\ntasks: {{say: {{shell: 'echo {word} >> $HERE/journal'}}}}"
    )
}

async fn said(night: &Night, workflow: &str) -> String {
    assert_eq!(night.end_of(night.trigger(workflow).await).await, "success");
    night.project.journal().pop().unwrap()
}

#[tokio::test]
async fn a_broken_workflow_keeps_its_last_good_version_and_holds_up_no_other() {
    let mut night =
        Night::begin(Database::Sqlite, 2, "", &[&saying("a", "a1"), &saying("b", "b1")]).await;
    let bad_schedule = saying("a", "a2") + "\nschedule: '61 * * * *'";
    for (broken, word) in [(&*bad_schedule, "b2"), ("name: [", "b3")] {
        night.project.write("workflows/a.yaml", broken);
        night.project.define(&saying("b", word));
        let release = night.publish().await.release;
        assert_eq!(release.kept, [("a".to_owned(), ReleaseKey(1))].into());
        assert_eq!(release.problems[0].workflow.as_deref(), Some("a"));
        assert_eq!([said(&night, "a").await, said(&night, "b").await], ["a1", word]);
    }
    night.stop().await;
    assert!(!night.start().await.is_new);
    assert_eq!(said(&night, "a").await, "a1");
    assert_eq!(night.engine().workflow("a").await.unwrap().kept_from, Some(ReleaseKey(1)));

    night.project.write("landfall.yaml", "pools: 3");
    let refused =
        night.engine().publish(admin(), &night.project.sources(), Default::default()).await;
    assert!(matches!(refused, Err(EngineError::Refused(Refusal::InvalidProject(_)))));
    assert_eq!(said(&night, "b").await, "b3");
}

#[tokio::test]
async fn a_rollback_lasts_until_the_files_change() {
    let mut night = Night::begin(Database::Sqlite, 2, "", &[&saying("a", "one")]).await;
    night.project.define(&saying("a", "two"));
    night.publish().await;
    night.order(Command::Rollback { to: ReleaseKey(1) }).await;
    night.stop().await;
    night.start().await;
    assert_eq!(said(&night, "a").await, "one");
    night.project.define(&saying("a", "three"));
    assert_eq!(night.publish().await.release.id, ReleaseKey(4));
    assert_eq!(said(&night, "a").await, "three");
    let refusal = night.refusal(admin(), Command::Rollback { to: ReleaseKey(9) }).await;
    assert_eq!(refusal.to_string(), "there is no release 9");
}

#[tokio::test]
async fn a_clear_takes_up_tasks_that_were_added_and_drops_those_removed() {
    let before = "name: a\ntasks: {gone: {shell: $NOTE}, last: {shell: $NOTE, needs: [gone]}}";
    let night = Night::begin(Database::Sqlite, 2, "", &[before]).await;
    let run = night.trigger("a").await;
    night.end_of(run).await;
    night
        .project
        .define("name: a\ntasks: {last: {shell: $NOTE, needs: [new]}, new: {shell: $NOTE}}");
    night.publish().await;
    let reply = night.order(Command::Clear(Clear::of(Runs::One(run)))).await;
    assert_eq!(effects(&reply), ["a/last rerun", "a/new added"]);
    night.end_of(run).await;
    assert_eq!(night.project.ran(), ["a/gone", "a/last", "a/new", "a/last"]);
}

async fn a_rename_keeps_history_and_open_runs(database: Database) {
    let before = "name: old
tasks:
  first: {shell: '$GATE; echo n=1 >> $LANDFALL_OUTPUT'}
  then: {shell: 'test {{ outputs.first.n }} = 1', needs: [first]}";
    let reader = "name: reader\ntasks: {read: {shell: 'true', needs: [old/first]}}";
    let night = Night::begin(database, 2, "", &[before, reader]).await;
    let (run, reading) = (night.trigger("old").await, night.trigger("reader").await);
    night.project.write(
        "workflows/old.yaml",
        "name: new\nrenamed_from: [old]\ntasks: {opening: {shell: 'true', renamed_from: [first]}}",
    );
    night.project.define(&reader.replace("old/first", "new/opening"));
    assert_eq!(night.publish().await.release.problems, []);
    assert_eq!(night.why(reading, "read").await, "it waits for new/opening of run 1");
    night.project.open_gate();
    assert_eq!([night.end_of(run).await, night.end_of(reading).await], ["success"; 2]);
    assert_eq!(night.runs("new").await[0].id, run);
    assert_eq!(night.attempts(run).await[0].task, "opening");

    night.order(Command::Rollback { to: ReleaseKey(1) }).await;
    assert_eq!(night.runs("old").await[0].id, run);
    night.reaches(run, "first", InstanceState::Success).await;
}

#[tokio::test]
async fn a_publisher_for_one_owner_changes_only_what_is_theirs() {
    let night =
        Night::begin(Database::Sqlite, 1, "", &[&saying("a", "1"), &saying("b", "1")]).await;
    let may_write = async |path: &str, text: &str| {
        let full = night.project.sandbox.path("p").join(path);
        let before = std::fs::read(&full);
        night.project.write(path, text);
        let sources = night.project.sources();
        let published = night.engine().publish(member_of("a"), &sources, Default::default()).await;
        if published.is_err() {
            before
                .map_or_else(|_| std::fs::remove_file(&full), |row| std::fs::write(&full, row))
                .unwrap();
        }
        published.is_ok()
    };
    assert!(!may_write("workflows/b.yaml", &saying("b", "2")).await);
    assert!(
        !may_write("workflows/b.yaml", &saying("b", "1").replace("owner: b", "owner: a")).await
    );
    assert!(
        !may_write("workflows/a.yaml", &saying("a", "1").replace("owner: a", "owner: b")).await
    );
    assert!(!may_write("workflows/a/copy.yaml", &saying("b", "1")).await);
    assert!(!may_write("landfall.yaml", "pools: {db: 1}").await);
    assert!(!may_write("sql/shared.sql", "SELECT 1").await);
    assert!(may_write("sql/a/own.sql", "SELECT 1").await);
    assert!(may_write("workflows/a.yaml", &saying("a", "2")).await);
}

#[tokio::test]
async fn a_test_run_publishes_nothing_and_meets_no_dependency() {
    let reader = "name: reader\ntasks: {read: {shell: 'true', needs: [a/say]}}";
    let night = Night::begin(Database::Sqlite, 1, "", &[&saying("a", "real"), reader]).await;
    night.project.define(&saying("a", "draft"));
    let files = night.engine().stage(&night.project.sources()).await.unwrap();
    let trial = TestRunSpec { workflow: "a".into(), task: "say".into(), ..TestRunSpec::default() };
    let Reply::Run(run) = night.order(Command::Test { files, trial }).await else { panic!() };
    assert_eq!(night.end_of(run.id).await, "success");
    assert_eq!(night.runs("a").await, []);
    assert!(night.why(night.trigger("reader").await, "read").await.contains("has no run"));
    said(&night, "a").await;
    assert_eq!(night.project.journal(), ["draft", "real"]);
}
