//! `run`, `backup`, and what `serve` refuses.

use std::process::Stdio;

use landfall_model::state::{InstanceState, RunState};
use landfall_store::RunFilter;
use landfall_testing::{connect, execute};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::fixture::*;
use super::process::*;

const SERVE: [&str; 4] = ["serve", "p", "--listen", "127.0.0.1:0"];

#[tokio::test]
async fn run_records_one_run_and_ignores_other_workflows() {
    let due = format!("name: due\n{ONCE}\ntasks: {{a: {{shell: $NOTE}}}}");
    let report = "name: report
tasks:
  write: {shell: '$NOTE; printf {{ params.word }}', params: {word: x}, needs: [due/a], queue: cpu}
  check: {shell: $FIXED, needs: [write]}";
    let project = Folder::with("", &[&due, report]);
    let run = ["run", "p", "report", "--slots", "2", "--ds", "2026-03-01", "--param", "word=hi"];
    let failed = project.sandbox.run(&run);
    assert_eq!((failed.status, &*failed.stdout), (1, ""));
    for words in ["due/a, which is ignored", "write | hi\n", "exited with status 1"] {
        assert!(failed.stderr.contains(words), "{}", failed.stderr);
    }
    project.fix();
    project.sandbox.output(&run);
    assert_eq!(project.journal(), ["report/write 2026-03-01"; 2]);
    let runs = store_of(&project, None).await.runs(&RunFilter::default(), None, 9).await.unwrap();
    assert_eq!(
        runs.iter().map(|run| run.state).collect::<Vec<_>>(),
        [RunState::Success, RunState::Failed]
    );

    project.write("workflows/bad.yaml", "name: bad\ntasks: {a: {shel: x}}");
    for (arguments, words) in [
        (&["run", "p", "bad"][..], "workflows/bad.yaml"),
        (&["run", "p", "report", "--slots", "memory=2"], "none to queue `cpu`"),
        (&["run", "p", "report", "--param", "wrod=1"], "no parameter named `wrod`"),
    ] {
        let ran = project.sandbox.run(arguments);
        assert!(ran.status == 2 && ran.stderr.contains(words), "{ran:?}");
    }
}

#[tokio::test]
async fn an_interrupt_cancels_a_foreground_run() {
    let project = Folder::with("", &["name: slow\ntasks: {a: {shell: '$NOTE; $GATE'}}"]);
    let mut run =
        project.sandbox.command(&["run", "p", "slow"]).stderr(Stdio::null()).spawn().unwrap();
    journal_reaches(&project, 1).await;
    kill(Pid::from_raw(run.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(1));
    assert_eq!(outcome(&store_of(&project, None).await).await.0[0].state, InstanceState::Cancelled);
}

#[tokio::test]
async fn a_second_scheduler_is_refused_and_a_backup_is_not() {
    let tasks = "tasks: {a: {shell: $NOTE}, b: {shell: '$NOTE; $GATE', needs: [a]}}";
    let project = Folder::with("", &[&format!("name: night\n{ONCE}\n{tasks}")]);
    assert!(
        project.sandbox.run(&["backup", "p", "--out", "copy.db"]).stderr.contains("no database")
    );
    let server = Server::start(&project, &[]);
    journal_reaches(&project, 2).await;
    for arguments in [&SERVE[..], &["run", "p", "night"]] {
        let ran = project.sandbox.run(arguments);
        assert!(ran.status == 2 && ran.stderr.contains("in use by another"), "{ran:?}");
    }
    project.sandbox.output(&["backup", "p", "--out", "copy.db"]);
    assert_eq!(project.sandbox.run(&["backup", "p", "--out", "copy.db"]).status, 2);
    drop(server);

    project.open_gate();
    let url = format!("sqlite:{}", project.sandbox.path("copy.db").display());
    let _restored = Server::start(&project, &["--database", &url]);
    outcome(&store_of(&project, Some(&url)).await).await;
    assert_eq!(project.ran(), ["night/a", "night/b", "night/b"]);
}

#[tokio::test]
async fn a_newer_schema_is_refused() {
    let project = Folder::with("", &[]);
    store_of(&project, None).await.close().await;
    let file = project.sandbox.path("p/.landfall/landfall.db");
    let newer =
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                 VALUES (9999, 'later', 1, x'00', 0)";
    execute(&mut connect(&format!("sqlite://{}", file.display())).await, newer).await;
    let ran = project.sandbox.run(&SERVE);
    assert!(ran.status == 2 && ran.stderr.contains("schema version 9999"), "{ran:?}");
}

#[tokio::test]
async fn invalid_settings_stop_a_first_start_but_not_a_restart() {
    let project = Folder::with("pools: 3", &["name: a\ntasks: {a: {shell: 'true'}}"]);
    let ran = project.sandbox.run(&SERVE);
    assert!(ran.status == 2 && ran.stderr.contains("landfall.yaml:1"), "{ran:?}");
    project.write("landfall.yaml", "");
    project.sandbox.output(&["run", "p", "a"]);
    project.write("landfall.yaml", "pools: 3");
    let server = Server::start(&project, &[]);
    server.wait_for_log("was not published").await;
    server.wait_for_log("release 1 is current").await;
}
