//! Publishing and rolling back through the API.

use landfall_testing::eventually_blocking;
use serde_json::json;

use super::node::*;

/// Writes the project into `copy/`, which the service does not watch, with this `orders`.
fn draft(node: &Node, orders: &str) {
    for name in ["landfall.yaml", ".landfallignore"] {
        let contents = std::fs::read(node.sandbox.path(name)).unwrap();
        node.sandbox.write(&format!("copy/{name}"), contents);
    }
    node.sandbox.write("copy/workflows/orders.yaml", orders);
}

#[test]
fn a_fix_is_published_used_by_a_rerun_and_rolled_back() {
    let node = Node::with(&[("orders", ORDERS)]);
    let report_after = |clear: &str| {
        node.output(clear);
        node.wait_for_states("orders", &["success", "success"]);
        node.output("logs orders/report")
    };
    node.output("trigger orders --wait");
    assert_eq!(node.output("publish"), "Release 1 has these files already.\n");
    draft(&node, &ORDERS.replace("echo reported", "cat fix.txt"));
    node.sandbox.write("copy/fix.txt", "修正\n");
    assert_eq!(node.output("publish copy --dir . --note Mended"), "Published release 2.\n");
    assert_eq!(report_after("clear orders/report --release original"), "reported\n");
    assert_eq!(report_after("clear orders/report"), "修正\n");
    assert!(node.output("releases files 2").contains("fix.txt"));
    assert!(node.output("releases show 2").contains("Mended"));

    assert_eq!(node.output("rollback 1"), "Published release 3, with the files of release 1.\n");
    assert_eq!(column(&node.json("releases"), "restores"), ["1", "null", "null"]);
    assert_eq!(report_after("clear orders/report"), "reported\n");
    assert_fails(node.run("rollback 9"), 2, "there is no release 9");
}

#[test]
fn an_invalid_workflow_is_published_only_on_request_and_keeps_its_last_version() {
    let node = Node::with(&[("orders", ORDERS)]);
    draft(&node, &ORDERS.replace("[extract]", "[extrct]"));
    assert_fails(node.run("publish copy --dir ."), 2, "extrct");
    assert_eq!(node.json("status")["release"]["id"], 1);
    assert_fails(node.run("publish copy --dir . --partial"), 1, "the release has 1 problem");
    let status = node.output("status");
    assert!(status.contains("extrct") && status.contains("as it was in release 1"), "{status}");
    node.output("trigger orders --wait");
}

#[test]
fn a_publisher_changes_only_its_owners_workflows() {
    let node = Node::with(&[("orders", ORDERS)]);
    draft(&node, &ORDERS.replace("reported", "changed"));
    let publish = |role| {
        run_with_input(
            node.command("publish copy --dir .").env("LANDFALL_TOKEN", node.token(role)),
            "",
        )
    };
    assert_fails(publish("operator"), 1, "needs the role publisher");
    assert_fails(publish("publisher:ads"), 1, "may not act for `trade`");
    assert_eq!(publish("publisher:trade").stdout, "Published release 2.\n");
}

#[test]
fn invalid_uploads_are_rejected() {
    let node = Node::with(&[("orders", ORDERS)]);
    let file = |path, base64| json!({"path": path, "base64": base64});
    for (files, status, text) in [
        (json!([file("../outside", "")]), 400, "not a plain path"),
        (json!([file("/outside", "")]), 400, "not a plain path"),
        (json!([file("a", "*")]), 400, "`a` are not base64"),
        (json!([file("a", ""), file("a", "")]), 400, "given twice"),
        (json!([file("a", ""), file("a/b", "")]), 400, "both a file and a folder"),
        (json!([]), 422, "landfall.yaml"),
    ] {
        assert_refused(node.call(ADMIN, "POST releases", json!({"files": files})), status, text);
    }
    assert_eq!(column(&node.json("releases"), "id"), ["1"]);
}

#[test]
fn a_workflow_whose_upstream_task_is_gone_waits_and_says_so() {
    let up = "name: up\ntasks: {load: {shell: 'exit 3'}}";
    let down = "name: down\ntasks: {report: {shell: 'true', needs: [up/load]}}";
    let node = Node::with(&[("up", up), ("down", down)]);
    node.sandbox.write("workflows/up.yaml", up.replace("load", "pull"));
    node.run("publish");
    eventually_blocking("the edit", || node.output("workflows up").find("pull"));
    node.output("trigger up");
    node.wait_for_states("up", &["failed"]);
    assert!(node.output("why up").contains("status 3"));
    node.output("trigger down");
    assert_eq!(node.json("why down")[0]["why"]["reason"], "missing_run");
}
