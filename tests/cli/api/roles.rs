//! Every route, called by every role, on its own and on another owner's workflow.

use std::collections::BTreeSet;

use base64::Engine as _;
use serde_json::{Value, json};

use super::node::*;

/// Who may call a route, besides admins.
#[derive(Clone, Copy)]
enum AllowedRoles {
    Anyone,
    /// `operator`, and `operator:trade` on trade's workflow.
    OwningOperator,
    GlobalOperator,
    AnyOperator,
    /// `publisher`, and `publisher:trade` on trade's workflow.
    OwningPublisher,
    AnyPublisher,
    Nobody,
}

const ROLES: [&str; 6] =
    ["viewer", "operator:trade", "operator", "publisher:trade", "publisher", "admin"];

/// Any GET that is not listed must be open to every role. `{name}` is the owner's workflow and
/// `{id}` its run or backfill. In a body, `$W` is the workflow too, and `$ID` the run.
const ROUTES: &[(&str, &str, AllowedRoles)] = &[
    ("GET audit", "", AllowedRoles::Nobody),
    ("GET users", "", AllowedRoles::Nobody),
    ("GET groups", "", AllowedRoles::Nobody),
    ("GET releases/{id}/file", "", AllowedRoles::AnyPublisher),
    ("POST users", "", AllowedRoles::Nobody),
    ("PUT users/{name}/roles", "", AllowedRoles::Nobody),
    ("PUT users/{name}/password", r#"{"password": "long enough now"}"#, AllowedRoles::Nobody),
    ("DELETE users/{name}", "", AllowedRoles::Nobody),
    ("POST tokens", r#"{"name": "heir"}"#, AllowedRoles::Nobody),
    ("DELETE tokens/{id}", "", AllowedRoles::Nobody),
    ("POST logout", "", AllowedRoles::Anyone),
    ("POST what-if", "[]", AllowedRoles::Anyone),
    ("POST what-if/published", "[]", AllowedRoles::AnyPublisher),
    ("POST workers/{name}/drain", "", AllowedRoles::GlobalOperator),
    ("POST workers/{name}/resume", "", AllowedRoles::GlobalOperator),
    ("DELETE workers/{name}", "", AllowedRoles::GlobalOperator),
    ("POST sources/{name}/push", "", AllowedRoles::GlobalOperator),
    ("POST lineage", "", AllowedRoles::GlobalOperator),
    ("POST workflows/{name}/pause", "", AllowedRoles::OwningOperator),
    ("POST workflows/{name}/resume", "", AllowedRoles::OwningOperator),
    (
        "POST workflows/{name}/tasks/{task}/boost",
        r#"{"duration": "1h"}"#,
        AllowedRoles::OwningOperator,
    ),
    ("DELETE workflows/{name}/tasks/{task}/boost", "", AllowedRoles::OwningOperator),
    ("POST workflows/{name}/runs", r#"{"ds": "2020-01-01"}"#, AllowedRoles::OwningOperator),
    ("POST workflows/{name}/backfills", DATES, AllowedRoles::OwningOperator),
    ("POST backfills/{id}/cancel", "", AllowedRoles::OwningOperator),
    ("POST runs/{id}/kill", "", AllowedRoles::OwningOperator),
    ("POST runs/{id}/instances/{task}/kill", "", AllowedRoles::OwningOperator),
    (
        "POST runs/{id}/instances/{task}/mark",
        r#"{"state": "failed"}"#,
        AllowedRoles::OwningOperator,
    ),
    ("POST clear", r#"{"run": $ID}"#, AllowedRoles::OwningOperator),
    ("POST silences", SILENCE, AllowedRoles::OwningOperator),
    ("DELETE silences/{id}", "", AllowedRoles::OwningOperator),
    // An alert's owner is checked in the tests of alerts.
    ("POST alerts/{id}/acknowledge", "", AllowedRoles::AnyOperator),
    ("POST draft/check", "", AllowedRoles::AnyPublisher),
    ("POST draft/merge", "", AllowedRoles::AnyPublisher),
    ("POST draft/effect", "", AllowedRoles::AnyPublisher),
    (
        "POST draft/test",
        r#"{"base": 1, "edits": [], "task": "$W/a"}"#,
        AllowedRoles::OwningPublisher,
    ),
    (
        "POST test-runs",
        r#"{"files": $FILES, "workflow": "$W", "task": "a"}"#,
        AllowedRoles::OwningPublisher,
    ),
    (
        "POST draft/publish",
        r#"{"base": 1, "edits": [{"path": "$W/$N", "text": ""}]}"#,
        AllowedRoles::OwningPublisher,
    ),
    ("POST releases", r#"{"files": $MORE_FILES}"#, AllowedRoles::OwningPublisher),
    ("POST releases/{id}/rollback", "", AllowedRoles::OwningPublisher),
];
const DATES: &str = r#"{"from": "2020-01-01", "to": "2020-01-01"}"#;
const SILENCE: &str = r#"{"matchers": ["owner=$W"], "duration": "1h", "comment": "known"}"#;

/// No worker has its queue, so its runs stay open.
fn workflow(owner: &str) -> String {
    format!("owner: {owner}\nschedule: '0 0 1 1 *'\ntasks: {{a: {{shell: 'true', queue: none}}}}")
}

fn uploads(extra: Option<String>) -> Value {
    let workflows =
        ["trade", "ads"].map(|owner| (format!("workflows/{owner}.yaml"), workflow(owner)));
    let plain =
        ["landfall.yaml".to_owned()].into_iter().chain(extra).map(|path| (path, String::new()));
    let encode = |text| base64::engine::general_purpose::STANDARD.encode(text);
    plain
        .chain(workflows)
        .map(|(path, text)| json!({"path": path, "base64": encode(text)}))
        .collect()
}

/// Creates the owner's resource that the route acts on, and returns its id.
fn create_subject(node: &Node, line: &str, owner: &str, count: u32) -> Value {
    let ask = |line: &str, body: &str| node.ask(line, serde_json::from_str(body).unwrap());
    if line.contains("releases") || line.contains("test-runs") {
        let extra = line.contains("rollback").then(|| format!("{owner}/{count}"));
        let release = node.ask("POST releases", json!({"files": uploads(extra)}));
        node.ask("POST releases", json!({"files": uploads(None)}));
        return release["release"]["id"].clone();
    }
    let created = match line.split([' ', '/']).nth(1).unwrap() {
        "runs" | "clear" if !line.starts_with("GET") => {
            ask(&format!("POST workflows/{owner}/runs"), "{}")
        }
        "backfills" if !line.starts_with("GET") => {
            let dates = DATES.replace("2020-01-01", &format!("{}-12-31", 1971 + count % 50));
            ask(&format!("POST workflows/{owner}/backfills"), &dates)
        }
        "silences" => ask("POST silences", &SILENCE.replace("$W", owner)),
        "tokens" => ask("POST tokens", r#"{"name": "other"}"#),
        _ => json!({"id": 999}),
    };
    if line == "POST clear" {
        ask(&format!("POST runs/{}/kill", created["id"]), "{}");
    }
    created["id"].clone()
}

#[test]
fn each_role_reaches_exactly_its_routes_and_its_owners_workflows() {
    let node = Node::start("", &[], &["--no-publish", "--slots", "default=1"]);
    node.ask("POST releases", json!({"files": uploads(None)}));
    let tokens = ROLES.map(|role| (role, node.token(role)));
    let (document, mut unused) =
        (node.get("openapi.json"), BTreeSet::from_iter(ROUTES.iter().map(|route| route.0)));
    let (mut count, mut wrong) = (0, Vec::new());
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let line = format!("{} {}", method.to_uppercase(), path.trim_start_matches("/api/v1/"));
            let (body, open) = match ROUTES.iter().find(|route| route.0 == line) {
                Some(&(_, body, open)) => (body, open),
                // `all_routes.rs` lists the routes that need no token.
                None if operation["x-role"].is_null() => continue,
                None if method == "get" => ("", AllowedRoles::Anyone),
                None => {
                    wrong.push(format!("`{line}` is not in the table"));
                    continue;
                }
            };
            unused.remove(&*line);
            for ((role, token), owner) in
                tokens.iter().flat_map(|token| [(token, "trade"), (token, "ads")])
            {
                count += 1;
                let id = create_subject(&node, &line, owner, count).to_string().replace('"', "");
                let filled =
                    line.replace("{name}", owner).replace("{id}", &id).replace("{task}", "a");
                let body = (body
                    .replace("$W", owner)
                    .replace("$ID", &id)
                    .replace("$N", &count.to_string()))
                .replace("$FILES", &uploads(None).to_string())
                .replace("$MORE_FILES", &uploads(Some(format!("{owner}/{count}"))).to_string());
                let (status, reply) = answer(
                    node.request(&filled.replace("{ds}", "x")).bearer_auth(token).body(body),
                );
                let holds = |kind: &str| *role == kind || *role == format!("{kind}:{owner}");
                let is_allowed = *role == "admin"
                    || match open {
                        AllowedRoles::Anyone => true,
                        AllowedRoles::OwningOperator => holds("operator"),
                        AllowedRoles::GlobalOperator => *role == "operator",
                        AllowedRoles::AnyOperator => role.starts_with("operator"),
                        AllowedRoles::OwningPublisher => holds("publisher"),
                        AllowedRoles::AnyPublisher => role.starts_with("publisher"),
                        AllowedRoles::Nobody => false,
                    };
                if is_allowed == (status == 403) {
                    wrong.push(format!("{filled} as {role}: {status} {reply}"));
                }
            }
        }
    }
    assert!(wrong.is_empty() && unused.is_empty(), "{}\n{unused:?}", wrong.join("\n"));
}

#[test]
fn a_workflows_owner_cannot_operate_another_owners_task() {
    let mixed = "owner: trade\ntasks: {pay: {shell: 'true', owner: finance}}";
    let node = Node::with(&[("mixed", mixed)]);
    node.output("trigger mixed --wait");
    for (role, status) in [("operator:trade", 403), ("operator:finance", 200)] {
        let token = node.token(role);
        let marked =
            node.call(&token, "POST runs/1/instances/pay/mark", json!({"state": "failed"}));
        let cleared = node.call(&token, "POST clear", json!({"run": 1}));
        assert_eq!([marked.0, cleared.0], [status; 2], "{role}: {marked:?} {cleared:?}");
    }
}
