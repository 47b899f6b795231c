//! The `http`, `wait` and `python` tasks.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use landfall_spec::Attempt;
use serde_json::{Value, json};

use super::mock_servers::{MockServer, Request, reply};
use super::sql::{AWKWARD, Databases};

async fn server() -> MockServer<Vec<Request>> {
    MockServer::serve(Vec::new(), |requests, request| {
        let response = match request.query.get("to") {
            Some(elsewhere) => Redirect::temporary(elsewhere).into_response(),
            None if request.path == "/moved" => {
                (StatusCode::FOUND, [("location", "/login")]).into_response()
            }
            None if request.path.ends_with("/late") && requests.is_empty() => {
                reply(404, json!("not yet"))
            }
            None => reply(201, json!({"job": {"id": 7}})),
        };
        requests.push(request);
        response
    })
    .await
}

#[tokio::test]
async fn a_request_escapes_its_values_and_keeps_secrets_within_its_origin() {
    let (home, elsewhere, mut databases) =
        (server().await, server().await, Databases::open(&[]).await);
    databases.worker.sandbox.write("token", "sesame");
    databases.connect(
        "api",
        json!({"url": format!("http://{}/v1/", home.address), "password": {"file": "token"}}),
    );
    let mut task = json!({"http": {
        "connection": "api", "url": "/jobs/{{ 'a/b' }}?name={{ params.name }}", "headers": {"X-Key": {"file": "token"}},
        "json": r#"{"name": {{ params.name }}, "note": "\"{{ params.name }}", "n": {{ params.most | int }}}"#,
        "outputs": {"id": "/job/id"},
    }});
    let outputs = databases.expect_success(&task).await.outputs;
    assert_eq!(["id", "status", "bytes"].map(|name| &outputs[name]), ["7", "201", "16"]);
    let request = home.state.lock().unwrap().remove(0);
    assert_eq!(
        (request.method.as_str(), &*request.path, &*request.query["name"]),
        ("POST", "/v1/jobs/a%2Fb", AWKWARD)
    );
    assert_eq!(
        [request.header("authorization"), request.header("x-key")],
        ["Bearer sesame", "sesame"]
    );
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    assert_eq!(body, json!({"name": AWKWARD, "note": format!("\"{AWKWARD}"), "n": 5}));

    task["http"]["url"] = json!(format!("/jobs?to=http://{}/", elsewhere.address));
    databases.expect_failure(&task, "307").await;
    assert!(elsewhere.state.lock().unwrap().is_empty());
    let url = format!("http://{}/", home.address);
    databases.expect_failure(&json!({"http": {"url": url, "expect": [200]}}), "201 Created").await;
    databases
        .expect_failure(
            &json!({"http": {"url": url, "headers": {"A": "{{ params.name }}"}}}),
            "line break",
        )
        .await;
    databases
        .expect_failure(&json!({"http": {"url": url, "outputs": {"a": "/b"}}}), "nothing at `/b`")
        .await;
}

#[tokio::test]
async fn a_post_that_a_redirect_would_turn_into_a_get_fails() {
    let (site, mut databases) = (server().await, Databases::open(&[]).await);
    let url = format!("http://{}/moved", site.address);
    databases.expect_failure(&json!({"http": {"url": url, "json": "{}"}}), "302 Found").await;
    databases.expect_success(&json!({"http": {"url": url}})).await;
}

#[tokio::test]
async fn a_poll_says_whether_to_poll_again() {
    let (site, mut databases) = (server().await, Databases::open(&["sqlite"]).await);
    databases.rows("sqlite", "CREATE TABLE t (day TEXT)").await;
    let conditions = [
        json!({"wait": {"url": format!("http://{}/late", site.address)}}),
        json!({"wait": {"file": "in/{{ ds }}/*.csv"}}),
        json!({"wait": {"connection": "sqlite", "query": "SELECT count(*) FROM t WHERE day = {{ ds }}"}}),
    ];
    databases.worker.sandbox.write("in/2026-03-28/.a.csv", "");
    let tried = Attempt { test_run: true, ..databases.task(&conditions[1]) };
    databases.worker.fail(tried, "there is no file `in/2026-03-28/*.csv`").await;
    for is_there in [false, true] {
        for condition in &conditions {
            assert_eq!(
                databases.expect_success(condition).await.wait.unwrap().again_at.is_none(),
                is_there,
                "{condition}"
            );
        }
        databases.worker.sandbox.write("in/2026-03-28/a.csv", "");
        databases.rows("sqlite", "INSERT INTO t VALUES ({{ ds }})").await;
    }
}

#[tokio::test]
async fn python_gets_its_arguments_as_they_are_and_reports_its_rows() {
    let mut databases = Databases::open(&[]).await;
    let code = "import os, sys\nopen(os.environ['LANDFALL_OUTPUT'], 'w').write(f'rows=3\\nname={os.fsencode(sys.argv[1]).hex()}')";
    databases.worker.sandbox.write("jobs/count.py", code);
    for (key, value) in [("code", code), ("file", "jobs/count.py"), ("module", "jobs.count")] {
        let ended = databases
            .expect_success(&json!({"python": {key: value, "args": "{{ params.name }}"}}))
            .await;
        assert_eq!((ended.rows, &ended.outputs["name"]), (Some(3), &hex::encode(AWKWARD)));
    }
    databases.expect_failure(&json!({"python": {"code": "raise SystemExit(3)"}}), "status 3").await;
}
