//! Releases: what a run follows, invalid files, rollbacks, renames and test runs.

use landfall_engine::*;
use landfall_model::state::InstanceState;
use landfall_store::{ReleaseKey, RunKey};

use super::fixture::*;

on_both!(a_run_keeps_its_release_and_a_clear_takes_the_fix, a_rename_keeps_history_and_open_runs);

async fn a_run_keeps_its_release_and_a_clear_takes_the_fix(database: Database) {
    let node =
        TestNode::begin(database, 2, "connections: {db: {url: 'sqlite:$HERE/mart.db'}}", &[]).await;
    node.project.sandbox.write("mart.db", "");
    node.project.write("report.sql", "SELECT nonsense");
    node.project.define(
        "name: mart
tasks:
  hold: {shell: '$GATE'}
  report: {sql: {connection: db, file: report.sql}, needs: [hold]}",
    );
    node.publish().await;
    let run = node.trigger("mart").await;
    node.project.write("report.sql", "SELECT 7 AS fixed");
    node.publish().await;
    node.project.open_gate();
    assert_eq!(node.end_of(run).await, "failed");

    let clear = Clear { only_failed: true, ..Clear::of(Runs::One(run)) };
    node.submit(Command::Clear(Clear { release: ReleaseChoice::Original, ..clear.clone() })).await;
    assert_eq!(node.end_of(run).await, "failed");
    node.submit(Command::Clear(clear)).await;
    assert_eq!(node.end_of(run).await, "success");
    let attempts = node.attempts(run).await;
    assert_eq!(attempts.iter().map(|attempt| attempt.release.0).collect::<Vec<_>>(), [2, 2, 2, 3]);
    let preview = node.engine().preview(attempts[3].id).await.unwrap().unwrap();
    assert_eq!(preview.to_csv(), "fixed\n7\n");
}

fn saying(name: &str, word: &str) -> String {
    format!(
        "name: {name}\nowner: {name}\ntasks: {{say: {{shell: 'echo {word} >> $HERE/journal'}}}}"
    )
}

async fn said(node: &TestNode, workflow: &str) -> String {
    assert_eq!(node.end_of(node.trigger(workflow).await).await, "success");
    node.project.journal().pop().unwrap()
}

#[tokio::test]
async fn a_broken_workflow_keeps_its_last_good_version_and_holds_up_no_other() {
    let mut node =
        TestNode::begin(Database::Sqlite, 2, "", &[&saying("a", "a1"), &saying("b", "b1")]).await;
    let bad_schedule = saying("a", "a2") + "\nschedule: '61 * * * *'";
    for (broken, word) in [(&*bad_schedule, "b2"), ("name: [", "b3")] {
        node.project.write("workflows/a.yaml", broken);
        node.project.define(&saying("b", word));
        let release = node.publish().await.release;
        assert_eq!(release.kept, [("a".to_owned(), ReleaseKey(1))].into());
        assert_eq!(release.problems[0].workflow.as_deref(), Some("a"));
        assert_eq!([said(&node, "a").await, said(&node, "b").await], ["a1", word]);
    }
    node.stop().await;
    assert!(!node.start().await.is_new);
    assert_eq!(said(&node, "a").await, "a1");
    assert_eq!(node.engine().workflow("a").await.unwrap().kept_from, Some(ReleaseKey(1)));

    node.project.write("landfall.yaml", "pools: 3");
    let refused = node.engine().publish(admin(), &node.project.sources(), Default::default()).await;
    assert!(matches!(refused, Err(EngineError::Refused(Refusal::InvalidProject(_)))));
    assert_eq!(said(&node, "b").await, "b3");
}

#[tokio::test]
async fn a_rollback_lasts_until_the_files_change() {
    let mut node = TestNode::begin(Database::Sqlite, 2, "", &[&saying("a", "one")]).await;
    node.project.define(&saying("a", "two"));
    node.publish().await;
    node.submit(Command::Rollback { to: ReleaseKey(1), replaces: None }).await;
    node.stop().await;
    node.start().await;
    assert_eq!(said(&node, "a").await, "one");
    node.project.define(&saying("a", "three"));
    assert_eq!(node.publish().await.release.id, ReleaseKey(4));
    assert_eq!(said(&node, "a").await, "three");
    let refusal =
        node.refusal(admin(), Command::Rollback { to: ReleaseKey(9), replaces: None }).await;
    assert_eq!(refusal.to_string(), "there is no release 9");
}

#[tokio::test]
async fn a_clear_takes_up_tasks_that_were_added_and_drops_those_removed() {
    let before = "name: a\ntasks: {gone: {shell: $NOTE}, last: {shell: $NOTE, needs: [gone]}}";
    let node = TestNode::begin(Database::Sqlite, 2, "", &[before]).await;
    let run = node.trigger("a").await;
    node.end_of(run).await;
    node.project
        .define("name: a\ntasks: {last: {shell: $NOTE, needs: [new]}, new: {shell: $NOTE}}");
    node.publish().await;
    let reply = node.submit(Command::Clear(Clear::of(Runs::One(run)))).await;
    assert_eq!(effects(&reply), ["a/last rerun", "a/new added"]);
    node.end_of(run).await;
    assert_eq!(node.project.ran(), ["a/gone", "a/last", "a/new", "a/last"]);
}

async fn a_rename_keeps_history_and_open_runs(database: Database) {
    let before = "name: old
tasks:
  first: {shell: '$GATE; echo n=1 >> $LANDFALL_OUTPUT'}
  then: {shell: 'test {{ outputs.first.n }} = 1', needs: [first]}";
    let reader = "name: reader\ntasks: {read: {shell: 'true', needs: [old/first]}}";
    let node = TestNode::begin(database, 2, "", &[before, reader]).await;
    let (run, reading) = (node.trigger("old").await, node.trigger("reader").await);
    node.project.write(
        "workflows/old.yaml",
        "name: new\nrenamed_from: [old]\ntasks: {opening: {shell: 'true', renamed_from: [first]}}",
    );
    node.project.define(&reader.replace("old/first", "new/opening"));
    assert_eq!(node.publish().await.release.problems, []);
    assert_eq!(node.why(reading, "read").await, "it waits for new/opening of run 1");
    node.project.open_gate();
    assert_eq!([node.end_of(run).await, node.end_of(reading).await], ["success"; 2]);
    assert_eq!(node.runs("new").await[0].id, run);
    assert_eq!(node.attempts(run).await[0].task, "opening");

    node.submit(Command::Rollback { to: ReleaseKey(1), replaces: None }).await;
    assert_eq!(node.runs("old").await[0].id, run);
    node.reaches(run, "first", InstanceState::Success).await;
}

#[tokio::test]
async fn a_publisher_for_one_owner_changes_only_what_is_theirs() {
    let node =
        TestNode::begin(Database::Sqlite, 1, "", &[&saying("a", "1"), &saying("b", "1")]).await;
    let may_write = async |path: &str, text: &str| {
        let full = node.project.sandbox.path("p").join(path);
        let before = std::fs::read(&full);
        node.project.write(path, text);
        let sources = node.project.sources();
        let published = node.engine().publish(member_of("a"), &sources, Default::default()).await;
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
    let node = TestNode::begin(Database::Sqlite, 1, "", &[&saying("a", "real"), reader]).await;
    node.project.define(&saying("a", "draft"));
    let files = node.engine().stage(&admin(), &node.project.sources()).await.unwrap();
    let trial = TestRunSpec { workflow: "a".into(), task: "say".into(), ..TestRunSpec::default() };
    let Reply::Run(run) = node.submit(Command::Test { files, trial }).await else { panic!() };
    assert_eq!(node.end_of(run.id).await, "success");
    assert_eq!(node.runs("a").await, []);
    assert!(node.why(node.trigger("reader").await, "read").await.contains("has no run"));
    said(&node, "a").await;
    assert_eq!(node.project.journal(), ["draft", "real"]);
}

#[tokio::test]
async fn files_derived_from_a_release_that_is_no_longer_current_are_refused() {
    let node = TestNode::begin(Database::Sqlite, 1, "", &[&saying("a", "first")]).await;
    for (word, is_accepted) in [("second", true), ("third", false)] {
        node.project.define(&saying("a", word));
        let replaces = Some(ReleaseKey(1));
        let publication = Publication { replaces, ..Default::default() };
        let published = node.engine().publish(admin(), &node.project.sources(), publication).await;
        assert_eq!(published.is_ok(), is_accepted, "{published:?}");
    }
}

#[tokio::test]
async fn a_worker_keeps_a_test_runs_files_while_they_are_in_use() {
    let root = tempfile::tempdir().unwrap();
    let folders = ["-7-100", "-8-100", "7-100"].map(|name| root.path().join(name));
    folders.iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    let in_use = [ReleaseKey::of_test_run(RunKey(7))];
    ReleaseFolders::new(root.path().to_owned()).keep_only(in_use.into()).await;
    assert_eq!(folders.map(|folder| folder.exists()), [true, false, false]);
}
