//! Checks on every route: access control, description, errors, limits and paging.

use std::collections::{BTreeSet, HashMap};
use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt as _;

use landfall_testing::eventually_blocking;
use serde_json::{Value, json};

use super::node::*;

/// Each operation of the OpenAPI document, with a request line for it.
fn operations(node: &Node) -> Vec<(String, Value)> {
    let (document, mut all) = (node.get("openapi.json"), Vec::new());
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            all.push((format!("{} {path}", method.to_uppercase()), operation.clone()));
        }
    }
    all
}

fn fill_parameters(line: &str) -> String {
    let parts = line.split('/').map(|part| if part.starts_with('{') { "999" } else { part });
    parts.collect::<Vec<_>>().join("/")
}

#[test]
fn every_route_rejects_anonymous_callers_and_insufficient_roles() {
    let node = Node::with(&[("orders", ORDERS)]);
    let tokens = ["viewer", "operator", "publisher"].map(|role| (role, node.token(role)));
    let (mut open, mut for_viewers) = (BTreeSet::new(), BTreeSet::new());
    for (line, operation) in operations(&node) {
        let (name, line) =
            (operation["operationId"].as_str().unwrap().to_owned(), fill_parameters(&line));
        let Some(needed) = operation["x-role"].as_str() else {
            // A webhook uses its own secret, and must also reject requests without it.
            if !(line.contains("/hooks/") && matches!(answer(node.request(&line)).0, 400..500)) {
                open.insert(name);
            }
            continue;
        };
        assert_refused(answer(node.request(&line)), 401, "Authorization: Bearer");
        assert_refused(node.call("a-guess", &line, Value::Null), 401, "not known");
        for (role, token) in &tokens {
            let (status, reply) = node.call(token, &line, Value::Null);
            let is_denied = reply.to_string().contains(&format!("this needs the role {needed}"));
            assert_eq!(is_denied, needed != "viewer" && needed != *role, "{line}, {role}: {reply}");
            assert!(status < 500 && !reply.to_string().contains("no route"), "{line}: {reply}");
        }
        if needed == "viewer" && !line.starts_with("GET") {
            for_viewers.insert(name);
        }
    }
    let unguarded = [
        "acknowledge_by_link",
        "finish_oidc_login",
        "get_health",
        "log_in",
        "open_alert_link",
        "start_oidc_login",
    ];
    assert_eq!(Vec::from_iter(open), unguarded);
    let self_service = ["create_token", "log_out", "revoke_token", "set_password", "what_if"];
    assert_eq!(Vec::from_iter(for_viewers), self_service);
    let (status, health) = answer(node.request("GET /healthz"));
    assert_eq!((status, &health["status"]), (200, &json!("ok")));
}

#[test]
fn the_openapi_document_is_complete_and_matches_real_replies() {
    let node =
        Node::with(&[("orders", &ORDERS.replace("[extract]", "[extract], writes: [sales]"))]);
    node.output("trigger orders --wait");
    let (document, mut names) = (node.get("openapi.json"), BTreeSet::new());
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer} is not described");
    }
    let mut checked = 0;
    let values = HashMap::from([
        ("{id}", "1"),
        ("{name}", "orders"),
        ("{task}", "extract"),
        ("{table}", "sales"),
    ]);
    for (line, operation) in operations(&node) {
        assert!(names.insert(operation["operationId"].to_string()), "{line} repeats a name");
        assert!(operation["summary"].is_string(), "{line} has no summary");
        let schema = &operation["responses"]["200"]["content"]["application/json"]["schema"];
        if line.starts_with("GET") && !schema.is_null() {
            let parts: Vec<_> =
                line.split('/').map(|text| *values.get(text).unwrap_or(&text)).collect();
            if let (200, reply) = node.call(ADMIN, &parts.join("/"), Value::Null) {
                let whole = json!({"allOf": [schema], "components": document["components"]});
                let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
                compiler.add_resource("urn:reply", whole).unwrap();
                let compiled = compiler.compile("urn:reply", &mut schemas).unwrap();
                schemas
                    .validate(&reply, compiled)
                    .unwrap_or_else(|error| panic!("{line}: {error:#}"));
                checked += 1;
            }
        }
    }
    assert!(checked >= 20, "only {checked} replies were checked");
}

#[test]
fn a_bad_request_gets_json_that_names_the_cause() {
    let node = Node::with(&[("orders", ORDERS)]);
    let trigger = "POST workflows/orders/runs";
    for (line, body, status, text) in [
        (trigger, "{\"ds\": ", 400, "line 1 column 7"),
        (trigger, "[]", 400, "must be a JSON object"),
        (trigger, "{} {}", 400, "trailing characters"),
        (trigger, r#"{"date": "2026-01-01"}"#, 400, "unknown field `date`"),
        (trigger, r#"{"alone": "yes"}"#, 400, "alone: invalid type"),
        (trigger, r#"{"ds": "2026-02-30"}"#, 400, "ds: `2026-02-30` is not a date"),
        ("POST workflows/ordres/runs", "{}", 404, "no workflow named `ordres`"),
        ("POST workflows/orders/pause", r#"{"dry_run": true}"#, 400, "unknown field `dry_run`"),
        ("POST clear?dry_run=true", "{}", 400, "unknown query parameter `dry_run`"),
        ("POST clear", r#"{"workflow": "orders"}"#, 400, "`workflow` and `from`"),
        ("GET runs?state=done", "", 400, "state: unknown variant `done`"),
        ("GET runs?stat=failed", "", 400, "this route takes workflow, search, state"),
        ("GET runs?limit=0", "", 400, "from 1 to 1000"),
        ("GET runs?limit=-1", "", 400, "limit"),
        ("GET runs?cursor=zz", "", 400, "cursor"),
        ("GET audit?since=yesterday", "", 400, "since: `yesterday` is not a time"),
        ("GET runs/first", "", 400, "first"),
        ("GET runs/7", "", 404, "there is no run 7"),
        ("GET workflows/%FF", "", 400, "UTF-8"),
        ("GET workflows/a%00b", "", 404, "no workflow"),
        ("GET nothing", "", 404, "there is no route /api/v1/nothing"),
        ("DELETE runs", "", 405, "does not take DELETE"),
    ] {
        assert_refused(answer(node.request(line).bearer_auth(ADMIN).body(body)), status, text);
    }
    assert_eq!(node.get("runs"), json!({"items": [], "next": null}));
    for body in ["", "{}", "\u{feff}{}\r\n"] {
        assert_eq!(answer(node.request(trigger).bearer_auth(ADMIN).body(body)).0, 201);
    }
    assert_eq!(answer(node.request("GET nothing")).0, 401);
}

#[test]
fn too_large_a_request_is_refused_before_it_is_all_sent() {
    let node = Node::with(&[("orders", ORDERS)]);
    let reply = |rest: &str| {
        let mut socket = TcpStream::connect(node.url.trim_start_matches("http://")).unwrap();
        let head = "POST /api/v1/clear HTTP/1.1\r\nHost: here\r\nConnection: close";
        write!(socket, "{head}\r\nAuthorization: Bearer {ADMIN}\r\n{rest}").unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).unwrap();
        String::from_utf8_lossy(&status).into_owned()
    };
    assert_eq!(reply("Content-Length: 1048577\r\n\r\n"), "HTTP/1.1 413");
    assert_eq!(reply(&format!("X-Long: {}\r\n\r\n", "x".repeat(64 << 10))), "HTTP/1.1 431");
    let chunk = " ".repeat(0x100001);
    assert_eq!(
        reply(&format!("Transfer-Encoding: chunked\r\n\r\n200000\r\n{chunk}")),
        "HTTP/1.1 413"
    );
    let largest = format!("{{}}{}", " ".repeat((1 << 20) - 2));
    let request = node.request("POST workflows/orders/runs").bearer_auth(ADMIN);
    assert_eq!(answer(request.body(largest)).0, 201);
}

#[test]
fn pages_give_each_item_once_whatever_its_name() {
    let odd = "name: 'a&b=c #1 订单?'\ntasks: {'x y%2F': {shell: echo odd}}";
    let node = Node::with(&[("orders", ORDERS), ("odd", odd)]);
    node.sandbox.output(&["trigger", "a&b=c #1 订单?", "--wait"]);
    assert_eq!(node.sandbox.output(&["logs", "a&b=c #1 订单?/x y%2F"]), "odd\n");
    node.output("trigger orders --wait");
    for list in ["workflows", "runs", "instances", "runs/2/instances", "runs/2/attempts", "audit"] {
        let (mut seen, mut query) = (Vec::new(), String::new());
        loop {
            let page = node.get(&format!("{list}?limit=1{query}"));
            seen.push(page["items"][0].clone());
            let Some(next) = page["next"].as_str() else { break };
            query = format!("&cursor={next}");
        }
        assert!(seen.len() > 1, "{list}");
        assert_eq!(json!(seen), node.get(list)["items"], "{list}");
    }
    let ran = node.run("runs --limit 1");
    assert_eq!((ran.stdout.lines().count(), ran.stderr.contains("--limit")), (2, true));
}

#[test]
fn secrets_are_masked_in_replies_and_in_the_audit_log() {
    let node = Node::with(&[("orders", ORDERS)]);
    for value in [SECRET, ADMIN, &format!("{SECRET}+{ADMIN}")] {
        assert_fails(
            node.run(&format!("trigger orders --param region={value}")),
            2,
            "holds one of",
        );
    }
    // A value may become a secret after it was stored.
    node.output("trigger orders --wait --param region=later-a-password");
    node.sandbox.write("password", "later-a-password");
    node.sandbox.write("landfall.yaml", "connections: {shop: {url: 'mysql://a@b/c', password: {env: SHOP_PASSWORD}}, new: {url: 'mysql://a@b/d', password: {file: password}}}");
    eventually_blocking("a masked parameter", || {
        (node.get("runs/1")["params"] == json!({"region": "***"})).then_some(())
    });
    assert_refused(node.call(ADMIN, &format!("POST {SECRET}"), Value::Null), 404, "/api/v1/***");
    let all = node.get("audit").to_string() + &node.log();
    assert!(all.contains("***+***") && !all.contains(SECRET) && !all.contains(ADMIN), "{all}");
}

#[test]
fn metrics_count_by_route_and_never_by_path() {
    let node = Node::with(&[("orders", ORDERS)]);
    for path in ["runs/7", "runs/8", "made-up-1", "made-up-2"] {
        node.call(ADMIN, &format!("GET {path}"), Value::Null);
    }
    let (_, metrics) = node.call(&node.token("viewer"), "GET /metrics", Value::Null);
    for line in [
        r#"landfall_http_requests_total{code="404",operation="get_run"} 2"#,
        r#"landfall_http_requests_total{code="404",operation="unknown"} 2"#,
        r#"landfall_pool_slots{pool="db"} 1"#,
        r#"landfall_open_run_instances{state="running"} 0"#,
        "landfall_leader 1",
    ] {
        assert!(
            metrics.as_str().unwrap().lines().any(|other| other == line),
            "{line} in {metrics}"
        );
    }
}

#[test]
fn the_command_line_finds_the_service_for_as_long_as_it_runs() {
    let mut node = Node::with(&[("orders", ORDERS)]);
    let file = node.sandbox.path(".landfall/server.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let from = |folder, line: &str| run_with_input(node.command(line).current_dir(folder), "");
    let elsewhere = tempfile::tempdir().unwrap();
    assert_eq!(from(node.sandbox.path("workflows"), "whoami").stdout, "@local: admin\n");
    let named = format!("status {}", node.sandbox.path("").display());
    assert!(from(elsewhere.path().into(), &named).stdout.contains("leader"));
    assert_fails(from(elsewhere.path().into(), "status"), 1, "no service is running");
    assert_fails(node.run("status --url here:80"), 2, "must be like https://HOST");

    let other = Node::with(&[]);
    let remote = format!("whoami --url {}", other.url);
    assert_fails(node.run(&remote), 2, "set LANDFALL_TOKEN");
    let mut command = node.command("whoami");
    command.env("LANDFALL_URL", &other.url).env("LANDFALL_TOKEN", other.token("viewer") + "\n");
    assert_eq!(run_with_input(&mut command, "").stdout, "token:test: viewer\n");
    let busy = format!("serve --listen {}", other.url.trim_start_matches("http://"));
    assert_fails(node.run(&busy), 1, "cannot listen on 127.0.0.1");

    let old: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    node.crash();
    node.restart();
    assert_eq!(node.call(old["token"].as_str().unwrap(), "GET me", Value::Null).0, 401);
    assert_eq!(node.json("status")["workflows"], 1);
    assert_eq!((node.stop(), file.exists()), (Some(0), false));
}
