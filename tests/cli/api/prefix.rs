//! The API under the path prefix of `--public-url`.

use serde_json::json;

use super::node::*;
use crate::sandbox::Sandbox;

#[test]
fn requests_work_with_and_without_the_prefix_and_replies_have_it() {
    let options = ["--public-url", "https://example.com/tools/landfall/"];
    let node = Node::with_options(&[("orders", ORDERS)], &options);
    let password = "a password for tests";
    node.ask("POST users", json!({"name": "al", "password": password, "roles": ["viewer"]}));
    for (prefix, ds, run) in [("", "2026-01-01", 1), ("/tools/landfall", "2026-01-02", 2)] {
        let request = node.request(&format!("POST {prefix}/api/v1/workflows/orders/runs"));
        let reply = request.bearer_auth(ADMIN).json(&json!({"ds": ds})).send().unwrap();
        assert_eq!(reply.headers()["location"], format!("/tools/landfall/api/v1/runs/{run}"));
        assert_eq!(node.get(&format!("{prefix}/api/v1/runs?limit=1"))["items"][0]["id"], run);

        let login = node.request(&format!("POST {prefix}/api/v1/login"));
        let reply = login.json(&json!({"user": "al", "password": password})).send().unwrap();
        let cookie = reply.headers()["set-cookie"].to_str().unwrap();
        assert!(cookie.contains("; Secure; Path=/tools/landfall;"), "{cookie}");
        let (status, page) = answer(node.request(&format!("GET {prefix}/ack/0123.4567.89ab")));
        assert!(status == 404 && page.as_str().unwrap().contains("<html"), "{page}");
    }
    let (status, page) = node.call(ADMIN, "GET /tools/landfall?owner=trade", json!(null));
    assert!(status == 200 && page.as_str().unwrap().contains("<html"), "{page}");
    assert_refused(node.call(ADMIN, "GET /tools/landfalls/healthz", json!(null)), 404, "no route");
    assert_eq!(node.get("openapi.json")["servers"], json!([{"url": "/tools/landfall"}]));

    let mut login = node.command(&format!("login al --url {}/tools/landfall/", node.url));
    let token = run_with_input(&mut login, password).stdout;
    let mut whoami = node.command(&format!("whoami --url {}/tools/landfall", node.url));
    assert_eq!(run_with_input(whoami.env("LANDFALL_TOKEN", token), "").stdout, "al: viewer\n");
    assert_eq!(node.output("whoami"), "@local: admin\n");
}

#[test]
fn a_public_url_that_cannot_work_is_refused() {
    for (url, cause) in [
        ("example.com", "must be like https://HOST"),
        ("https://example.com/a?b", "must be like https://HOST"),
        ("https://example.com/a;b", "only ASCII letters"),
        ("https://example.com//a", "only ASCII letters"),
        ("https://example.com/api", "one of Landfall's own"),
    ] {
        let line = ["serve", "--listen", "127.0.0.1:0", "--public-url", url];
        assert_fails(Sandbox::with(&[]).run(&line), 2, cause);
    }
}
