//! What the first release stored, opened by this one. The dumps in tests/first_release never change.
//! They carry the checksums of that release's migrations, so an edit to one of those fails here.

use landfall_testing::{connect, eventually_blocking, execute};
use serde_json::json;

use super::node::*;
use crate::sandbox::Ran;
use crate::service::fixture::{Database, Folder};

/// Settings with a retention long enough to keep everything in the dumps.
const LONG_RETENTION: &str =
    "retention: {history: 36500d, logs: 36500d, forecasts: 36500d, alerts: 36500d}";
const ORDERS_TABLES: &str = "CREATE TABLE orders (id INTEGER PRIMARY KEY);
    CREATE TABLE copied (id INTEGER PRIMARY KEY);
    INSERT INTO orders VALUES (1), (2), (3)";

#[test]
fn a_sqlite_database_of_the_first_release_upgrades_intact() {
    assert_upgrades(Database::Sqlite, include_str!("../../first_release/sqlite.sql"));
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
fn a_postgres_database_of_the_first_release_upgrades_intact() {
    assert_upgrades(Database::Postgres, include_str!("../../first_release/postgres.sql"));
}

fn assert_upgrades(database: Database, dump: &str) {
    let (runtime, folder) = (tokio::runtime::Runtime::new().unwrap(), Folder::with("", &[]));
    let fill = |url: &str, text: &str| {
        runtime.block_on(async { execute(&mut connect(url).await, text).await });
    };
    let url = runtime.block_on(database.url(&folder)).unwrap_or_else(|| {
        folder.sandbox.write("first.db", "");
        format!("sqlite:{}", folder.sandbox.path("first.db").display())
    });
    let unchecked = if url.starts_with("sqlite") { "PRAGMA foreign_keys = OFF;" } else { "" };
    fill(&url, &format!("{unchecked}{dump}"));
    let node = Node::start(LONG_RETENTION, &[], &["--database", &url]);
    node.sandbox.write("local.db", "");
    fill(&format!("sqlite:{}", node.sandbox.path("local.db").display()), ORDERS_TABLES);

    let listed = |path: &str, key: &str| column(&node.get(path)["items"], key);
    let workflows = ["billing", "held", "held", "held", "broken", "orders"];
    assert_eq!(listed("runs", "workflow"), workflows);
    assert_eq!(listed("runs/1/attempts", "task"), ["extract", "copy", "report"]);
    assert_eq!(node.output("logs orders/extract --run 1"), "extracting\n");
    assert!(node.output("result orders/report --run 1").contains('2'));
    assert!(node.get("runs/2/attempts").to_string().contains("Missing table"));
    assert_eq!(node.get("sla-outcomes")["items"][0]["met"], true);
    let failures = node.get("alerts?state=all&alertname=TaskFailed");
    assert_eq!(failures["items"][0]["labels"]["task"], "load");
    assert_eq!(listed("silences?all=true", "comment"), ["kept"]);
    assert_eq!(listed("tokens", "name"), ["pusher"]);
    assert_eq!(listed("backfills", "workflow"), ["held"]);
    let login = json!({"user": "alice", "password": "the first release"});
    assert_eq!(answer(node.request("POST login").json(&login)).0, 200);
    let export = Ran::of(node.command("export").args(["--database", &url])).stdout;
    assert!(export.contains("2026-03-01T00:00:00"), "{export}");

    // Its files still run, its pause still holds, and its watermark is where it was.
    eventually_blocking("the folder's release", || {
        (listed("releases", "created_at").len() > 1).then_some(())
    });
    node.output("rollback 1");
    node.output("trigger orders --wait");
    let outputs = &node.get("runs/7/attempts?task=copy")["items"][0]["outputs"];
    assert_eq!([&outputs["watermark_from"], &outputs["watermark"]], ["2", "3"]);
    assert_eq!(node.get("runs/5")["state"], "waiting");
    node.output("resume held");
    eventually_blocking("the held run", || {
        (node.get("runs/5")["state"] == "success").then_some(())
    });
}
