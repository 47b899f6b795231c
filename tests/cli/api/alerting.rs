//! Alerts, silences, signed links and the delivery log, and `landfall alerts`.

use std::sync::Arc;

use landfall_alerting::{Alert, Alerter, Severity, label};
use landfall_model::time::Millis;
use landfall_notifier::Notifier;
use landfall_project::Project;
use landfall_store::{Location, Store};
use landfall_testing::eventually_blocking;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::{Mutex, watch};

use super::node::*;
use crate::sandbox::Sandbox;

/// A webhook that takes any post at `/up`, and is down at any other path.
struct MockWebhook {
    runtime: Runtime,
    url: String,
    /// Each body, with its dedup key and path.
    posts: Arc<Mutex<Vec<Value>>>,
}

impl MockWebhook {
    fn start() -> Self {
        let (runtime, posts) = (Runtime::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, log) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&posts));
        let handle = async move |head: axum::http::request::Parts, body: String| {
            let mut post: Value = serde_json::from_str(&body).unwrap();
            post["key"] = head.headers["idempotency-key"].to_str().unwrap().into();
            post["path"] = head.uri.path().into();
            log.lock().await.push(post);
            axum::http::StatusCode::from_u16(if head.uri.path() == "/up" { 200 } else { 502 })
                .unwrap()
        };
        runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(handle)).await });
        Self { runtime, url, posts }
    }

    fn wait_for_post(&self, key: &str, value: &str) -> Value {
        let found = || self.posts.blocking_lock().iter().find(|entry| entry[key] == value).cloned();
        eventually_blocking("a post", found)
    }

    /// Takes the lease and runs alerting from the project's files, in place of the service.
    fn lead(&self, node: &Node, database: Option<&str>) -> (Alerter, tokio::task::JoinHandle<()>) {
        let (folder, (alerter, mut requests)) = (node.sandbox.path(""), Alerter::new());
        let location = Location::of(&folder, database).unwrap();
        let config = watch::channel(Project::load(&folder).unwrap().settings.alerting).1;
        let leading = self.runtime.spawn(async move {
            let store = Store::open(&location).await.unwrap();
            let term = store.take_lease("test", Millis::hours(1), true).await.unwrap().unwrap();
            Notifier { store, config, folder }.lead(term, &mut requests).await;
        });
        (alerter, leading)
    }

    fn settings(&self, path: &str) -> String {
        let json = r#"{"title": {{ title }}, "link": {{ acknowledge_link }}}"#;
        format!(
            "owners:\n  trade: {{http: {{url: '{}/{path}', json: '{json}'}}}}\n  ads:\n\
             alerting: {{url: 'http://lf.example', route: {{group_wait: 0s}}}}",
            self.url
        )
    }
}

fn failed(task: &str, owner: &str) -> Alert {
    let alert = Alert::new("TaskFailed", Severity::Warning).about("orders", task);
    alert.with_label(label::OWNER, owner).with_label(label::ROOT_CAUSE, task)
}

#[test]
fn the_service_sends_what_an_earlier_leader_left_once_its_address_is_corrected() {
    let (hook, mut node) = (MockWebhook::start(), Node::with(&[("orders", ORDERS)]));
    node.crash();
    node.sandbox.write("landfall.yaml", hook.settings("down"));
    let (alerter, leading) = hook.lead(&node, None);
    hook.runtime.block_on(alerter.set_firing(vec![failed("extract", "trade")])).unwrap();
    leading.abort();
    node.restart();
    let warning = "a message to owner:trade by http did not get through: HTTP 502";
    eventually_blocking("a warning", || node.log().contains(warning).then_some(()));

    let address = format!("'{}/up'", hook.url);
    node.sandbox.write("hook.url", format!("{}/up\n", hook.url));
    node.sandbox.write("landfall.yaml", hook.settings("up").replace(&address, "{file: hook.url}"));
    node.output("publish");
    let files = node.get(&format!("releases/{}/files", node.get("releases")["items"][0]["id"]));
    assert_eq!(
        column(&files["items"], "path").iter().filter(|text| text.contains("hook")).count(),
        0
    );
    let (refused, sent) = (hook.wait_for_post("path", "/down"), hook.wait_for_post("path", "/up"));
    assert_eq!(sent["title"], "[Warning] Task failed: orders/extract");
    assert_eq!(sent["key"], refused["key"]);
    let path = format!("deliveries?status=sent&dedup_key={}", sent["key"].as_str().unwrap());
    let logged = eventually_blocking("its record", || node.get(&path)["items"].get(0).cloned());
    assert_eq!(column(&logged["log"], "error")[..2], ["null", "HTTP 502"]);
    assert!(node.output("alerts deliveries --status sent").contains("owner:trade  http     new"));
    assert_eq!(
        column(&node.json("alerts list --state all --owner trade"), "id"),
        [&logged["alerts"][0]].map(|id| id.as_str().unwrap())
    );
}

#[test]
fn links_lead_to_the_public_url_unless_the_project_gives_another() {
    let hook = MockWebhook::start();
    let settings = hook.settings("up").replace("url: 'http://lf.example', ", "");
    let failing = ORDERS.replace("echo reported", "exit 1");
    let options = ["--public-url", "https://lf.example/landfall"];
    let node = Node::start(&settings, &[("orders", &failing)], &options);
    node.output("trigger orders");
    let link = hook.wait_for_post("path", "/up")["link"].clone();
    let path = link.as_str().unwrap().strip_prefix("https://lf.example").unwrap();
    assert!(path.starts_with("/landfall/ack/"), "{path}");
    let (status, page) = answer(node.request(&format!("GET {path}")));
    assert!(status == 200 && page.as_str().unwrap().contains(r#"action="../ack""#), "{page}");
}

#[test]
#[ignore = "needs PostgreSQL: run tests/services.sh"]
fn a_standby_takes_acknowledgements_and_silences_for_the_leader() {
    let (hook, server) =
        (MockWebhook::start(), std::env::var("LANDFALL_TEST_POSTGRES_URL").unwrap());
    let name = format!("alerts_{}", std::process::id());
    hook.runtime.block_on(async {
        let create = sqlx::raw_sql(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}")));
        create.execute(&sqlx::PgPool::connect(&server).await.unwrap()).await.unwrap();
    });
    let database = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    let node = Node::with_options(&[("orders", ORDERS)], &["--database", &database]);
    node.sandbox.write("landfall.yaml", hook.settings("up"));
    node.output("publish");
    node.output("alerts silence task=muted --for 1h");
    let (alerter, _leading) = hook.lead(&node, Some(&database));
    let alerts = vec![failed("<b>", "trade"), failed("muted", "trade"), failed("count", "ads")];
    hook.runtime.block_on(alerter.set_firing(alerts)).unwrap();
    let alert = |task: &str| node.get(&format!("alerts?task={task}&state=all"))["items"][0].clone();
    assert_eq!(
        (&alert("muted")["silenced_by"], &alert("muted")["told"]),
        (&json!([1]), &json!([]))
    );
    let first = node.get("alerts?limit=2");
    let rest = node.get(&format!("alerts?cursor={}", first["next"].as_str().unwrap()));
    let paged = [column(&first["items"], "id"), column(&rest["items"], "id")].concat();
    assert_eq!((paged.len(), &paged), (3, &column(&node.json("alerts"), "id")));

    let link = hook.wait_for_post("title", "[Warning] Task failed: orders/<b>")["link"].clone();
    let token = link.as_str().unwrap().strip_prefix("http://lf.example/ack/").unwrap();
    let open = || answer(node.request(&format!("GET /ack/{token}"))).1.to_string();
    let press = |token: &str| answer(node.request("POST /ack").body(format!("token={token}"))).0;
    assert!(open().contains("<button") && open().contains("&lt;b&gt;") && !open().contains("<b>"));
    assert_eq!(press(&token[..token.len() - 1]), 404);
    assert_eq!(alert("%3Cb%3E")["acknowledged"], Value::Null);
    assert_eq!(press(token), 200);
    assert_eq!(alert("%3Cb%3E")["acknowledged"]["by"], "link:trade");
    assert!(open().contains("Acknowledged."));
    let audit = node.get("audit").to_string();
    assert!(audit.contains("link:trade") && !audit.contains(token));

    let id = alert("count")["id"].as_str().unwrap().to_owned();
    let acknowledge = format!("POST alerts/{id}/acknowledge");
    let refusal = node.call(&node.token("operator:trade"), &acknowledge, json!({}));
    assert_refused(refusal, 403, "needs the role operator:ads");
    assert_eq!(
        node.output(&format!("alerts ack {id}")),
        format!("Alert {id} is acknowledged by @local.\n")
    );
    node.output("alerts unsilence 1");
    hook.wait_for_post("title", "[Warning] Task failed: orders/muted");

    hook.runtime.block_on(alerter.set_firing(Vec::new())).unwrap();
    assert_eq!((node.json("alerts"), &alert("count")["state"]), (json!([]), &json!("resolved")));
    assert!(open().contains("has been resolved"));
    assert_refused(node.call(ADMIN, &acknowledge, json!({})), 409, "has been resolved");
}

#[test]
fn an_operator_silences_only_their_owners_alerts() {
    let node = Node::with(&[("orders", ORDERS)]);
    let trade = node.token("operator:trade");
    let silence = |token, matchers: &[&str], duration| {
        node.call(token, "POST silences", json!({"matchers": matchers, "duration": duration}))
    };
    for matchers in [&["task=a"][..], &["owner=ads"], &["owner=~trade|ads"], &["owner!=trade"]] {
        assert_refused(silence(&trade, matchers, "1h"), 403, "needs the role operator");
    }
    assert_eq!(silence(&trade, &["task=~a.*", "owner=trade"], "1h").0, 201);
    assert_refused(silence(ADMIN, &["task=~.*"], "1h"), 400, "one must require a label");
    assert_refused(silence(ADMIN, &["task=~("], "1h"), 400, "not a regular expression");
    assert_refused(silence(ADMIN, &["task=a"], "2y"), 400, "at most a year");
    assert_fails(node.run("alerts silence task=a --for 30"), 2, "`30` has no unit");

    assert!(node.output("alerts silence workflow=orders --for 2h").starts_with("Silence 2 lasts"));
    assert_refused(
        node.call(&trade, "DELETE silences/2", Value::Null),
        403,
        "without `owner=NAME`",
    );
    assert_eq!(node.call(&trade, "DELETE silences/1", Value::Null).0, 200);
    assert_eq!(column(&node.json("alerts silences"), "matchers"), [r#"["workflow=\"orders\""]"#]);
    assert_eq!(column(&node.json("alerts silences --all"), "state"), ["active", "ended"]);
    assert_fails(node.run("alerts ack 0123"), 2, "no alert with that id");
    assert_eq!(answer(node.request("GET /ack/0123.4567.89ab")).0, 404);
}

#[test]
fn routes_and_channels_can_be_tried_with_no_service() {
    let hook = MockWebhook::start();
    let settings = "
owners:
  trade: {webhook: [{url: 'URL/up'}, {url: 'URL/down'}], escalate: {after: 15m, to: duty}}
alerting:
  receivers:
    li: {webhook: {url: 'URL/up'}}
    duty: {on_call: {rotation: [li], start: 2026-01-05 09:00}}
  route: {routes: [{match: {severity: critical}, group_wait: 5s}]}";
    let settings = settings.replace("URL", &hook.url);
    let sandbox = Sandbox::with(&[("landfall.yaml", &settings), ("workflows/o.yaml", ORDERS)]);
    let expected = "\
TO           WHY                                     ROUTE            CHANNELS            GROUP BY           WAIT, INTERVAL, REPEAT
owner:trade  owner                                   route.routes[0]  webhook, webhook#2  owner, root_cause  5s, 5m, 4h
receiver:li  escalation after 15m, on call for duty  route.routes[0]  webhook             owner, root_cause  5s, 5m, 4h
";
    assert_eq!(sandbox.output(&["alerts", "route", "owner=trade", "severity=critical"]), expected);
    assert_fails(sandbox.run(&["alerts", "route", "owner=bi"]), 0, "It would reach nobody.");
    assert_fails(sandbox.run(&["alerts", "route", "owner"]), 2, "is not a label");

    let ran = sandbox.run(&["alerts", "test", "trade"]);
    assert_eq!(ran.stdout, "CHANNEL    RESULT\nwebhook    sent\nwebhook#2  failed: HTTP 502\n");
    assert_fails(ran, 1, "1 of 2 channels failed");
    assert_eq!(hook.wait_for_post("path", "/up")["commonLabels"]["alertname"], "TestAlert");
    assert_fails(sandbox.run(&["alerts", "test", "duty"]), 2, "`li` is on call for it");
}
