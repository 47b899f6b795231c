//! Alerts, from real tasks under `landfall serve` to the messages that arrive.

use landfall_engine::now;
use landfall_model::time::Millis;
use landfall_store::Location;
use landfall_testing::{connect, eventually, execute};
use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use super::fixture::{Database, Folder};
use super::inbox::Inbox;
use super::process::{ONCE, Server, journal_reaches};
use super::schedules::{backdate, hourly};

/// Fails last, so any message that has not arrived before its alert was never sent.
const SENTINEL: &str = "name: sentinel\nowner: last\ntasks: {it: {shell: 'exit 1'}}";

struct Served {
    server: Server,
    project: Folder,
    inbox: Inbox,
    database: Option<String>,
}

impl Served {
    async fn start(inbox: Inbox, database: Database, settings: &str, workflows: &[&str]) -> Self {
        let project = Folder::with(&(inbox.settings() + settings), workflows);
        Self::of(project, inbox, database).await
    }

    async fn of(project: Folder, inbox: Inbox, database: Database) -> Self {
        project.define(SENTINEL);
        let database = database.url(&project).await;
        let server = serve(&project, &database).await;
        Self { server, project, inbox, database }
    }

    fn ask(&self, arguments: &[&str]) -> String {
        self.project.sandbox.output(&[arguments, &["--dir", "p"]].concat())
    }

    fn ask_for_json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ask(&[arguments, &["--format", "json"]].concat())).unwrap()
    }

    async fn settle(&self) {
        let before = self.inbox.of("last").await.len();
        self.ask(&["trigger", "sentinel"]);
        let has_arrived = async || (self.inbox.of("last").await.len() > before).then_some(());
        eventually("the sentinel's failure", has_arrived).await;
    }
}

async fn serve(project: &Folder, database: &Option<String>) -> Server {
    let options = database.iter().flat_map(|url| ["--database", url, "--lease", "5s"]);
    let server = Server::start(project, &options.collect::<Vec<_>>());
    let announced = format!("\"pid\":{}", server.pid());
    let file = project.sandbox.path("p/.landfall/server.json");
    let is_announced = async || std::fs::read_to_string(&file).ok()?.find(&announced);
    eventually("the service to answer", is_announced).await;
    server
}

/// Declares a webhook test and an email test for each `async fn(Inbox)`.
macro_rules! by_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::Inbox;

            #[tokio::test]
            async fn webhook() {
                super::$test(Inbox::webhook().await).await;
            }

            #[tokio::test]
            #[ignore = "needs Mailpit: run tests/services.sh"]
            async fn email() {
                super::$test(Inbox::Mailpit(stringify!($test).rsplit('_').next().unwrap())).await;
            }
        }
    )*};
}

by_both!(
    a_slow_upstream_is_told_before_the_deadline_and_then_its_recovery,
    one_failure_that_blocks_fifty_tasks_makes_one_message_for_each_owner,
    a_task_that_succeeds_on_retry_raises_no_failure,
);

async fn a_slow_upstream_is_told_before_the_deadline_and_then_its_recovery(inbox: Inbox) {
    let orders = "name: orders\ntasks:
      extract: {shell: '$GATE', owner: people}
      report: {shell: 'true', owner: trade, needs: [extract], sla: {within: 2m}}";
    let project = Folder::with(&inbox.settings(), &[orders]);
    // That leaves the upstream ten seconds.
    let days = (1..=30).map(|day| {
        let at = (now() - Millis::days(day)).timestamp();
        format!("orders,extract,{at},1\norders,report,{at},110\n")
    });
    let history = "workflow,task,scheduled_at,duration_s\n".to_owned() + &days.collect::<String>();
    project.sandbox.write("history.csv", history);
    project.sandbox.output(&["import", "p", "--history", "history.csv"]);
    let served = Served::of(project, inbox, Database::Sqlite).await;

    let deadline = now() + Millis::minutes(2);
    served.ask(&["trigger", "orders"]);
    let risk = served.inbox.wait_for("trade", "orders/extract has run for").await;
    assert!(now() < deadline);
    assert!(risk.contains("SlaAtRisk") || risk.contains("SLA at risk: orders/report"), "{risk}");
    served.inbox.wait_for("people", "Look at the log of orders/extract").await;
    served.project.open_gate();
    let recovery = served.inbox.wait_for("trade", "esolved").await;
    assert!(recovery.contains("\"resolved\"") || recovery.starts_with("[Resolved]"), "{recovery}");
}

async fn one_failure_that_blocks_fifty_tasks_makes_one_message_for_each_owner(inbox: Inbox) {
    let source = format!(
        "name: source\n{ONCE}\nowner: people\n\
         tasks: {{load: {{shell: '$GATE; echo no such table: users; exit 3'}}}}"
    );
    let dependants = [("people", 10), ("trade", 20), ("money", 20)].map(|(owner, count)| {
        let tasks = (0..count).map(|number| match number % 2 {
            0 => format!("  t{number}: {{shell: 'true', needs: [source/load]}}\n"),
            _ => format!(
                "  t{number}: {{shell: 'true', needs: [t{}], sla: {{within: 2d}}}}\n",
                number - 1
            ),
        });
        format!("name: of_{owner}\n{ONCE}\nowner: {owner}\ntasks:\n{}", tasks.collect::<String>())
    });
    let [people, trade, money] = &dependants;
    // The group waits for the forecast that follows the failure, which a busy machine delays.
    let settings = inbox.settings().replace("group_wait: 1s", "group_wait: 5s");
    let project = Folder::with(&settings, &[&source, people, trade, money]);
    let served = Served::of(project, inbox, Database::Sqlite).await;
    served.project.open_gate();
    served.inbox.wait_for("people", "no such table: users").await;
    for owner in ["trade", "money"] {
        let effect = served.inbox.wait_for(owner, "source/load has failed: Missing table").await;
        assert!(!effect.contains("no such table"), "{effect}");
    }
    served.settle().await;
    for (owner, count) in [("people", 1), ("trade", 1), ("money", 1), ("ops", 0)] {
        let messages = served.inbox.of(owner).await;
        assert_eq!(messages.len(), count, "{owner}: {messages:#?}");
    }
}

async fn a_task_that_succeeds_on_retry_raises_no_failure(inbox: Inbox) {
    let flaky = "name: flaky\nowner: trade\ndefaults: {retries: 1, retry_delay: 3s}\ntasks:
      fails: {shell: 'test $LANDFALL_ATTEMPT != 1'}
      hangs: {shell: 'test $LANDFALL_ATTEMPT != 1 || sleep 600', timeout: 4s}
      dies: {shell: 'test $LANDFALL_ATTEMPT != 1 || kill -9 $$'}
      vanishes:
        shell: 'test $LANDFALL_ATTEMPT != 1 || { $NOTE; sleep 600; }'
        needs: [fails, hangs, dies]";
    let served = Served::start(inbox, Database::Sqlite, "", &[flaky]).await;
    served.ask(&["trigger", "flaky"]);
    journal_reaches(&served.project, 1).await;
    kill(served.server.spawner().unwrap(), Signal::SIGKILL).unwrap();
    served.server.wait_for_log("run 1 of flaky").await;
    let attempts = served.ask_for_json(&["attempts", "flaky"]);
    let mut ends: Vec<_> = attempts
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["status"].as_str().unwrap())
        .collect();
    ends.sort();
    assert_eq!(ends, [&["failed", "failed", "lost"][..], &["success"; 4], &["timed_out"]].concat());
    served.inbox.wait_for("ops", "Attempts lost: 1").await;
    served.settle().await;
    assert_eq!(served.inbox.of("trade").await, [""; 0]);
}

on_both!(
    a_failure_is_diagnosed_survives_a_crash_and_ends_with_a_rerun,
    tasks_that_time_out_or_never_run_are_told_and_a_miss_comes_from_the_clock,
    a_rule_matches_a_line_while_it_is_printed_and_logs_can_be_searched,
);

async fn a_failure_is_diagnosed_survives_a_crash_and_ends_with_a_rerun(database: Database) {
    let orders = "name: orders\nowner: trade\ntasks:
      load: {shell: '$FIXED || { echo \"write: No space left on device\"; exit 1; }'}
      report: {shell: 'true', needs: [load], owner: money}";
    let mut served = Served::start(Inbox::webhook().await, database, "", &[orders]).await;
    served.ask(&["trigger", "orders"]);
    let alert = served.inbox.alert("trade", "TaskFailed", "firing").await;
    let labels =
        ["severity", "owner", "workflow", "task", "run"].map(|text| &alert["labels"][text]);
    assert_eq!(labels, ["warning", "trade", "orders", "load", "1"]);
    assert_eq!(alert["annotations"]["cause"], "Disk full");
    assert_eq!(alert["annotations"]["log"], "write: No space left on device");
    assert_eq!(served.ask_for_json(&["attempts", "orders"])[0]["diagnosis"]["rule"], "disk_full");
    assert!(served.ask(&["attempts", "orders"]).contains("Disk full"));
    served.inbox.alert("money", "TaskBlocked", "firing").await;
    served.settle().await;

    served.server.signal(Signal::SIGKILL);
    served.server.exit_status().await;
    served.server = serve(&served.project, &served.database).await;
    served.settle().await;
    for owner in ["trade", "money"] {
        assert_eq!(served.inbox.of(owner).await.len(), 1, "{owner}");
    }
    served.project.fix();
    served.ask(&["clear", "orders/load"]);
    served.inbox.alert("trade", "TaskFailed", "resolved").await;
    served.inbox.alert("money", "TaskBlocked", "resolved").await;
}

async fn tasks_that_time_out_or_never_run_are_told_and_a_miss_comes_from_the_clock(
    database: Database,
) {
    let orders = "name: orders\ntasks:
      hangs: {shell: 'sleep 600', timeout: 1s, owner: people}
      slow: {shell: '$GATE', owner: trade, sla: {within: 2s}}
      never: {shell: 'true', owner: money, needs: [slow]}";
    let served = Served::start(Inbox::webhook().await, database, "", &[orders]).await;
    served.ask(&["trigger", "orders"]);
    served.ask(&["mark", "orders/never", "--as", "failed"]);
    served.inbox.alert("people", "TaskTimedOut", "firing").await;
    served.inbox.alert("people", "TaskFailed", "firing").await;
    served.inbox.wait_for("money", "never ran").await;
    served.inbox.alert("trade", "SlaMissed", "firing").await;
    served.project.open_gate();
    let end = served.inbox.alert("trade", "SlaMissed", "resolved").await;
    assert!(end["annotations"]["outcome"].as_str().unwrap().ends_with(" late."), "{end}");
    assert!(!served.inbox.of("trade").await.concat().contains("\"alertname\":\"SlaAtRisk\""));
}

async fn a_rule_matches_a_line_while_it_is_printed_and_logs_can_be_searched(database: Database) {
    let rules = r"monitoring: {log_rules: {empty: {match: 'copied 0 rows?$', alert: critical}}}";
    let orders = r"name: orders
owner: trade
tasks:
  load: {shell: 'seq 30000; printf copied; $GATE; echo  0 rows | sed s/^/\ /; until $FIXED; do sleep 0.05; done'}
  other: {shell: 'echo Copied 10 rows; printf [29999]'}";
    let served = Served::start(Inbox::webhook().await, database, rules, &[orders]).await;
    served.ask(&["trigger", "orders"]);
    let found = |arguments: &[&str]| {
        let lines = served.ask_for_json(&[&["grep"], arguments].concat());
        let lines =
            lines.as_array().unwrap().iter().map(|line| line["line"].as_str().unwrap().to_owned());
        lines.collect::<Vec<_>>()
    };
    eventually("half a line", async || (found(&["copi"]).len() == 2).then_some(())).await;
    served.project.open_gate();
    let alert = served.inbox.alert("trade", "LogMatched", "firing").await;
    assert_eq!(
        ["rule", "task", "severity"].map(|text| &alert["labels"][text]),
        ["empty", "load", "critical"]
    );
    assert_eq!(alert["annotations"]["log"], "copied 0 rows");

    assert_eq!(found(&["29999"]), ["[29999]", "29999"]);
    assert_eq!(found(&["[29999]"]), ["[29999]"]);
    assert_eq!(found(&["COPIED", "orders/load"]), ["copied 0 rows"]);
    assert_eq!(found(&["copied", "--run", "2"]), [""; 0]);
    let sevens: Vec<_> = (7..30_000).step_by(10).map(|number| number.to_string()).collect();
    assert_eq!(found(&["-E", "7$", "--limit", "5000"]), sevens);
    let refused = served.project.sandbox.run(&["grep", "-E", "(", "--dir", "p"]);
    assert!(refused.status == 2 && refused.stderr.contains("unclosed group"), "{refused:?}");
}

#[tokio::test]
async fn old_runs_make_one_summary_and_a_backfill_misses_nothing() {
    let start = (now() - Millis::days(5)).date(&jiff::tz::TimeZone::UTC);
    let workflow = |name: &str, keys: &str| {
        format!(
            "name: {name}\nschedule: $DAILY\nowner: {name}\n{keys}\n\
             tasks: {{it: {{shell: 'true', sla: {{within: 1h}}}}}}"
        )
    };
    let old = workflow("trade", &format!("start: {start}\ncatch_up: all"));
    let inbox = Inbox::webhook().await;
    let served = Served::start(inbox, Database::Sqlite, "", &[&old, &workflow("money", "")]).await;
    served.ask(&["backfill", "money", "--from", &start.to_string(), "--to", &start.to_string()]);
    let summary = served.inbox.alert("trade", "SlaMissed", "firing").await;
    assert!(["5", "6"].contains(&summary["annotations"]["count"].as_str().unwrap()), "{summary}");
    served.inbox.wait_for("trade", "has caught up").await;
    served.settle().await;
    assert_eq!(
        (served.inbox.of("trade").await.len(), served.inbox.of("money").await.len()),
        (2, 0)
    );
}

#[tokio::test]
async fn invalid_files_are_told_while_the_last_good_release_runs() {
    let orders = "name: orders\nowner: trade\ntasks: {load: {shell: 'true'}}";
    let served = Served::start(Inbox::webhook().await, Database::Sqlite, "", &[orders]).await;
    served.project.define(&orders.replace("shell", "shel"));
    served.inbox.wait_for("trade", "workflows/orders.yaml:3:").await;
    served.project.write("landfall.yaml", "timezoon: UTC");
    served.inbox.wait_for("ops", "landfall.yaml:1:1").await;
    served.project.write("landfall.yaml", &served.inbox.settings());
    served.project.define(orders);
    served.inbox.alert("ops", "PublishRejected", "resolved").await;
    served.inbox.alert("trade", "PublishRejected", "resolved").await;
}

#[tokio::test]
async fn the_host_is_measured_a_heartbeat_is_sent_and_a_digest_arrives() {
    let inbox = Inbox::webhook().await;
    let minute_ago = (now() - Millis::minutes(1)).timestamp().strftime("%H:%M");
    // A webhook gets no reports.
    let (digest, alive) = (inbox.url("digest"), inbox.url("alive"));
    let contact = format!(
        "trade: {{digest: {{at: ['{minute_ago}']}}, \
         http: {{url: '{digest}', json: '{{{{ text }}}}'}}, "
    );
    let settings = inbox.settings().replace("trade: {", &contact)
        + &format!("monitoring: {{free_memory: 1TiB, heartbeat: {{url: '{alive}', every: 1s}}}}");
    let orders = "name: orders\nschedule: $DAILY\nowner: trade
tasks: {report: {shell: 'true', sla: {within: 1h}}}";
    let served = Served::of(Folder::with(&settings, &[orders]), inbox, Database::Sqlite).await;
    served.inbox.alert("ops", "HostLowOnMemory", "firing").await;
    served.inbox.wait_for("digest", "orders/report").await;
    eventually("heartbeats", async || (served.inbox.of("alive").await.len() >= 3).then_some(()))
        .await;
}

#[tokio::test]
async fn the_heartbeat_stops_while_the_scheduler_cannot_write() {
    let inbox = Inbox::webhook().await;
    let settings =
        format!("monitoring: {{heartbeat: {{url: '{}', every: 1s}}}}", inbox.url("alive"));
    let served = Served::start(inbox, Database::Sqlite, &settings, &[]).await;
    let beats = async || served.inbox.of("alive").await.len();
    eventually("a heartbeat", async || (beats().await > 0).then_some(())).await;
    let file = served.project.sandbox.path("p/.landfall/landfall.db");
    let mut store = connect(&format!("sqlite://{}", file.display())).await;
    let refuse = "CREATE TRIGGER full BEFORE UPDATE ON lease BEGIN SELECT raise(FAIL, 'full'); END";
    execute(&mut store, refuse).await;
    served.server.wait_for_log("dispatch is paused").await;
    // Wait, to check that nothing is sent. One request may still be in flight.
    let before = beats().await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    assert!(beats().await <= before + 1);
    execute(&mut store, "DROP TRIGGER full").await;
    eventually("more heartbeats", async || (beats().await > before + 1).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
async fn two_servers_send_one_message_and_the_second_takes_over() {
    let orders = "name: orders\nowner: trade\ntasks: {load: {shell: '$FIXED'}}";
    let served = Served::start(Inbox::webhook().await, Database::Postgres, "", &[orders]).await;
    let second = serve(&served.project, &served.database).await;
    served.ask(&["trigger", "orders"]);
    served.inbox.alert("trade", "TaskFailed", "firing").await;
    served.settle().await;
    served.server.signal(Signal::SIGKILL);
    second.wait_for_log("leading").await;
    served.settle().await;
    assert_eq!(served.inbox.of("trade").await.len(), 1);
}

#[tokio::test]
async fn passed_over_ticks_are_told_once_and_their_slas_count_as_missed() {
    let sync =
        hourly("sync", "none").replace("$NOTE", "$NOTE, sla: {within: 10m}") + "\nowner: trade";
    let mut served = Served::start(Inbox::webhook().await, Database::Sqlite, "", &[&sync]).await;
    served.settle().await;
    served.server.signal(Signal::SIGTERM);
    served.server.exit_status().await;
    let location = Location::of(&served.project.sandbox.path("p"), None).unwrap();
    backdate(&location, Millis::hours(3)).await;
    served.server = serve(&served.project, &None).await;

    let message = served.inbox.wait_for("trade", "landfall backfill sync --passed-over").await;
    assert!(message.contains("Ticks: 3. SLAs among them: 3."), "{message}");
    let missed = async || served.ask_for_json(&["slas", "--missed"]).get(2).cloned();
    eventually("three missed SLAs", missed).await;
    assert_eq!(served.ask(&["runs", "sync"]).matches("passed_over").count(), 3);
    assert!(served.ask(&["backfill", "sync", "--passed-over"]).contains("3 new runs, 0 to rerun"));
    journal_reaches(&served.project, 3).await;
    served.settle().await;
    let messages = served.inbox.of("trade").await;
    assert_eq!(
        messages.iter().filter(|text| text.contains("\"firing\"")).count(),
        1,
        "{messages:?}"
    );
}
