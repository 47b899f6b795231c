//! Migrating a project from SQLite to PostgreSQL, and connecting over TLS.

use landfall_store::RunKey;
use nix::sys::signal::Signal;

use super::Cluster;
use super::postgres::Postgres;
use crate::sandbox::Ran;
use crate::service::fixture::Folder;
use crate::service::process::{ONCE, RUN};

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn a_project_carries_on_from_where_it_was_on_sqlite() {
    let daily = format!(
        "name: daily\n{ONCE}
tasks:
  load: {{shell: '$NOTE; echo 数据 \\\\ loaded; echo rows=7 >> $LANDFALL_OUTPUT'}}
  report: {{shell: 'test {{{{ outputs.load.rows }}}} = 7', needs: [load], queue: elsewhere}}"
    );
    let cluster = Cluster::with("", &[&daily]).await;
    let history = "workflow,task,scheduled_at,duration_s\ndaily,load,2020-01-01T00:00:00Z,1.5\n";
    cluster.project.sandbox.write("history.csv", history);
    let sqlite = "--database sqlite:p/.landfall/landfall.db";
    let run = |line: &str| Ran::of(&mut cluster.command(line));
    assert_eq!(run(&format!("import p --history history.csv {sqlite}")).status, 0);
    let mut node = cluster.scheduler(&format!("--slots default=1 {sqlite}")).await;
    cluster.shows(&node, "why daily/report", "no worker has slots").await;
    cluster.ask(&node, "tokens create grafana --role viewer");
    let questions =
        ["runs", "instances", "attempts daily", "logs daily/load", "releases", "tokens", "audit"];
    let before = questions.map(|line| cluster.ask(&node, &format!("{line} --format json")));
    assert!(run("migrate p").stderr.contains("is in use"));
    node.signal(Signal::SIGTERM);
    node.exit_status().await;

    let moved = run("migrate p");
    assert_eq!(moved.status, 0, "{moved:?}");
    assert_eq!(run("export p").stdout, run(&format!("export p {sqlite}")).stdout);
    let forgetful = run(&format!("run p daily {sqlite}"));
    assert!(forgetful.status == 2 && forgetful.stderr.contains("was moved"), "{forgetful:?}");
    std::fs::remove_file(cluster.project.sandbox.path("p/.landfall/landfall.db.moved")).unwrap();
    let again = run("migrate p");
    assert!(again.status == 2 && again.stderr.contains("give an empty one"), "{again:?}");
    let node = cluster.scheduler("").await;
    assert_eq!(questions.map(|line| cluster.ask(&node, &format!("{line} --format json"))), before);

    // The open run continues, its tick is not rerun, and new ids follow the old ones.
    let _worker = cluster.worker("a", "").await;
    assert_eq!(cluster.attempt_log(RUN).await, ["load@local success", "report@a success"]);
    assert_eq!(cluster.project.ran(), ["daily/load"]);
    assert_eq!(cluster.trigger(&node, "daily"), RunKey(2));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn the_database_is_reached_by_tls_and_only_with_the_right_certificate() {
    let postgres = Postgres::start(true).await;
    let trusting = |file| {
        format!(
            "{}?sslmode=verify-full&sslrootcert={}",
            postgres.url,
            postgres.path(file).display()
        )
    };
    let project = Folder::with("", &["name: quick\ntasks: {one: {shell: 'true'}}"]);
    let cluster = Cluster::at(project, trusting("data/server.crt")).await;
    let (node, _worker) = (cluster.scheduler("").await, cluster.worker("a", "").await);
    assert_eq!(cluster.attempt_log(cluster.trigger(&node, "quick")).await, ["one@a success"]);

    let plain = format!("{}?sslmode=disable", postgres.url);
    for (url, words) in [(trusting("stranger.crt"), "certificate"), (plain, "no encryption")] {
        let refused = Ran::of(&mut cluster.command(&format!("worker b --database {url}")));
        assert!(refused.status == 1 && refused.stderr.contains(words), "{refused:?}");
    }
}
