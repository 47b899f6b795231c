//! Edits to published files: who may make them, and what they may overwrite.

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;
use super::repository::{PASSWORD, Repository};

const FILE: &str = "workflows/orders.yaml";

fn draft(base: i64, path: &str, text: &str) -> Value {
    json!({"base": base, "edits": [{"path": path, "text": text}]})
}

fn on_disk(node: &Node, path: &str) -> Option<String> {
    std::fs::read_to_string(node.sandbox.path(path)).ok()
}

#[test]
fn a_draft_never_overwrites_concurrent_changes() {
    let node = Node::with(&[("orders", &ORDERS.replace('\n', "\r\n"))]);
    let publish = |draft| node.call(ADMIN, "POST draft/publish", draft);
    let south = ORDERS.replace("north", "south");
    assert_eq!(publish(draft(1, FILE, &south)).0, 201);
    assert_eq!(on_disk(&node, FILE).unwrap(), south.replace('\n', "\r\n"));
    assert_refused(publish(draft(1, FILE, ORDERS)), 409, "has changed since release 1");
    assert_eq!(publish(draft(1, "notes/a.txt", "Another file is no conflict.")).0, 201);
    assert!(on_disk(&node, FILE).unwrap().contains("south"));

    // A file that is open for writing is not published, and so is known only to the folder.
    let writing = std::fs::File::create(node.sandbox.path("notes/a.txt")).unwrap();
    assert_refused(publish(draft(3, FILE, ORDERS)), 409, "`notes/a.txt` has changed in the folder");
    let check = node.ask("POST draft/check", draft(3, FILE, ORDERS));
    assert!(check["refusal"].to_string().contains("has changed in the folder"), "{check}");
    drop(writing);
    assert_eq!(on_disk(&node, "notes/a.txt").unwrap(), "");
    assert_eq!(std::fs::read_dir(node.sandbox.path("workflows")).unwrap().count(), 1);
}

#[test]
fn after_a_rollback_a_draft_changes_on_disk_only_what_its_diff_shows() {
    let mut node = Node::with(&[("orders", ORDERS)]);
    let newest = |node: &Node| node.get("releases")["items"][0]["id"].as_i64().unwrap();
    let files = |node: &Node| {
        column(&node.get(&format!("releases/{}/files", newest(node)))["items"], "path")
    };
    let settings = on_disk(&node, "landfall.yaml").unwrap()
        + "  pay: {url: 'mysql://etl@127.0.0.1:1/pay', password: {file: pay.password}}\n";
    let later = [
        ("landfall.yaml", &*settings),
        ("pay.password", "pay-sesame"),
        (FILE, &format!("{ORDERS}# a later remark\n")),
        ("sql/later.sql", "SELECT 1"),
    ];
    later.iter().for_each(|(path, text)| node.sandbox.write(path, text));
    eventually_blocking("a release", || {
        files(&node).contains(&"sql/later.sql".into()).then_some(())
    });
    node.output("rollback 1");

    let south = ORDERS.replace("north", "south");
    let edit = draft(newest(&node), FILE, &south);
    let shown = &node.ask("POST draft/check", edit.clone())["diff"]["files"];
    assert_eq!(column(shown, "path"), [FILE]);
    assert!(column(shown, "diff")[0].contains("-# a later remark"), "{shown}");
    node.ask("POST draft/publish", edit);
    node.ask("POST draft/publish", draft(newest(&node), "notes.txt", "A second edit."));
    for (path, text) in later {
        assert_eq!(on_disk(&node, path).unwrap(), if path == FILE { &south } else { text });
    }

    // A start publishes the folder as the watcher does, and that must not undo the rollback.
    let published = newest(&node);
    node.crash();
    node.restart();
    node.ask("POST workflows/orders/runs", json!({}));
    assert_eq!(newest(&node), published);
    assert!(!files(&node).contains(&"sql/later.sql".into()));
    node.output("publish .");
    assert!(files(&node).contains(&"sql/later.sql".into()));
}

#[test]
fn a_draft_stays_within_the_project_and_its_authors_role() {
    let node = Node::with(&[
        ("orders", ORDERS),
        ("keys", &format!("# {SECRET}\ntasks: {{a: {{shell: 'true'}}}}")),
    ]);
    let elsewhere = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), node.sandbox.path("open-link")).unwrap();
    for path in [
        "../out",
        "/tmp/out",
        ".landfall/server.json",
        ".git/hooks/post-merge",
        "mart.db",
        "copy/a",
        "open-link/a",
    ] {
        let refused = node.call(ADMIN, "POST draft/publish", draft(1, path, "text"));
        assert_refused(refused, 400, path);
        let (_, check) = node.call(ADMIN, "POST draft/check", draft(1, path, "text"));
        assert!(check["is_valid"] != true && check.to_string().contains(path), "{check}");
    }
    let (other, edited) = (node.token("publisher:ads"), ORDERS.replace("north", "south"));
    assert_refused(node.call(&other, "POST draft/publish", draft(1, FILE, &edited)), 403, FILE);
    let (_, check) = node.call(&other, "POST draft/check", draft(1, FILE, &edited));
    assert_eq!(
        (&check["is_valid"], &check["refusal"]["code"]),
        (&json!(false), &json!("forbidden"))
    );
    let (_, check) =
        node.call(&node.token("publisher:trade"), "POST draft/check", draft(1, FILE, &edited));
    assert_eq!(check["is_valid"], true, "{check}");
    assert_eq!(on_disk(&node, FILE).unwrap(), ORDERS);
    assert_eq!(column(&node.get("releases")["items"], "id"), ["1"]);
    let secret = node.call(ADMIN, "GET releases/1/file?path=workflows/keys.yaml", Value::Null);
    assert_refused(secret, 409, "holds a secret");
}

#[test]
fn a_draft_reports_only_the_workflows_that_it_breaks() {
    let dependent = "tasks: {a: {shell: 'true', needs: [orders/report]}}";
    let node = Node::with(&[("orders", ORDERS), ("needy", dependent), ("broken", "tasks: [")]);
    let check = |text: &str| node.ask("POST draft/check", draft(1, FILE, text));
    assert_eq!(check(&ORDERS.replace("north", "south"))["is_valid"], true);
    let renamed = check(&ORDERS.replace("report:", "tell:"));
    assert_eq!(renamed["is_valid"], false, "{renamed}");
    assert!(!column(&renamed["problems"], "file").contains(&"workflows/broken.yaml".into()));
    assert_eq!(node.get("audit?action=check_draft")["items"], json!([]));
}

#[test]
fn under_git_a_draft_is_tested_and_not_published() {
    let repository = Repository::new();
    repository.commit("First", &[("landfall.yaml", ""), (FILE, ORDERS)]);
    let url = repository.url(PASSWORD);
    let node = Node::with_options(&[], &["--git", &url, "--git-branch=live"]);
    let mut edited = draft(1, FILE, &ORDERS.replace("north", "south"));
    assert_refused(node.call(ADMIN, "POST draft/publish", edited.clone()), 409, "follows git");
    let (_, page) = answer(node.request("GET /edit?workflow=orders").bearer_auth(ADMIN));
    let page = page.as_str().unwrap();
    assert!(page.contains("takes its releases from git") && !page.contains("draft/publish"));

    edited["task"] = "orders/extract".into();
    node.ask("POST draft/test", edited);
    let log = || node.call(ADMIN, "GET attempts/1/log", Value::Null).1;
    eventually_blocking("the test's log", || {
        log().as_str()?.contains("extracting south").then_some(())
    });
}

#[test]
fn a_preview_keeps_an_invalid_workflow_as_publishing_does() {
    let node = Node::with(&[("orders", ORDERS)]);
    node.sandbox.write(FILE, "tasks: [");
    let newest = || node.get("releases")["items"][0]["id"].as_i64().filter(|&id| id > 1);
    let base = eventually_blocking("the invalid file to be published", newest);
    let new = draft(base, "workflows/new.yaml", "tasks: {a: {shell: 'true'}}");
    let check = node.ask("POST draft/check", new);
    assert_eq!(column(&check["diff"]["workflows"], "name"), ["new"]);
}

#[test]
fn an_edit_that_an_invalid_workflow_would_not_get_is_refused() {
    let uses = |name| {
        format!(
            "  {name}: {{sql: {{connection: mart, file: 'sql/${{{{ item }}}}.sql'}}, for_each: [{name}]}}\n"
        )
    };
    let mut node = Node::with(&[]);
    node.crash();
    for path in ["sql/own.sql", "sql/shared.sql", "sql/new.sql"] {
        node.sandbox.write(path, "SELECT 1");
    }
    node.sandbox
        .write("workflows/sales.yaml", format!("tasks:\n{}{}", uses("own"), uses("shared")));
    node.sandbox.write("workflows/other.yaml", format!("tasks:\n{}", uses("shared")));
    node.restart();
    let newest = |has: &str| {
        let found = |release: &Value| release.to_string().contains(has);
        let look = || Some(node.get("releases")["items"][0].clone()).filter(found);
        eventually_blocking("a release", look)["id"].as_i64().unwrap()
    };
    eventually_blocking("the workflows", || {
        (node.call(ADMIN, "GET workflows/sales", Value::Null).0 == 200).then_some(())
    });
    node.sandbox.write("workflows/sales.yaml", "tasks: [ {file: ./sql/new.sql}");
    let base = newest("workflows/sales.yaml");

    let check = |draft| node.ask("POST draft/check", draft);
    for path in ["sql/own.sql", "sql/new.sql"] {
        let found = check(draft(base, path, "SELECT 2"));
        assert_eq!(found["is_valid"], false, "{found}");
        assert_eq!(column(&found["problems"], "file"), [path, "workflows/sales.yaml"]);
        let refused = node.call(ADMIN, "POST draft/publish", draft(base, path, "SELECT 2"));
        assert_refused(refused, 422, "`sales` is invalid, so it would not get this edit");
    }
    let shared = check(draft(base, "sql/shared.sql", "SELECT 2"));
    assert_eq!(column(&shared["problems"], "severity"), ["warning"]);
    assert_eq!(check(draft(base, "new.sql", "SELECT 2"))["problems"], json!([]));
    let opened = check(json!({"base": base, "edits": [], "opened": "workflows/sales.yaml"}));
    assert_eq!(column(&opened["problems"], "file"), ["workflows/sales.yaml"]);
}
