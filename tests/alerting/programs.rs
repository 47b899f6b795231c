//! The webhook, and templated requests with the manual's own examples.

use landfall_alerting::{Failure, annotation};
use serde_json::json;

use crate::mock_server::MockServer;
use crate::{at_risk, blocked, config, failed, notification, notifications, send, time};

const AWKWARD: &str = "say \"hi\" \\ &x=1 {{ 1 }}";

/// The example in `docs/channels.md` that follows a heading, as a channel of the owner `trade`.
fn example(heading: &str, url: &str) -> String {
    let manual = include_str!("../../docs/channels.md");
    let yaml = manual.split_once(heading).unwrap().1.split("```").nth(1).unwrap();
    let lines = yaml.lines().skip(1).map(|line| match line.trim_start().starts_with("url:") {
        true => format!("      url: {url}\n"),
        false => format!("    {line}\n"),
    });
    let channel = lines.collect::<String>().replace("{env: ", "{file: pagerduty} # ");
    format!("alerting: {{url: 'http://lf.example'}}\nowners:\n  trade:\n{channel}")
}

#[tokio::test]
async fn a_webhook_gets_alertmanagers_version_4() {
    let server = MockServer::always(200, "").await;
    let config = config(&format!(
        "alerting: {{url: 'http://lf.example/'}}\n\
         owners: {{trade: {{webhook: {{url: '{}', headers: {{X-Key: {{file: feishu}}}}}}}}}}",
        server.url
    ));
    let alert = failed("orders/load", "trade").with(annotation::LINK, "/runs/42");
    for notification in notifications([vec![alert.clone()], Vec::new()]) {
        send(&config, notification, time("04:00")).await.unwrap();
    }
    let [firing, resolved] = &server.seen()[..] else { panic!() };
    let expected = |status, end| {
        json!({
            "version": "4", "groupKey": "owner:trade:{}", "truncatedAlerts": 0, "status": status,
            "receiver": "trade", "groupLabels": {}, "externalURL": "http://lf.example",
            "commonLabels": alert.labels, "commonAnnotations": alert.annotations,
            "alerts": [{
                "status": status, "labels": alert.labels, "annotations": alert.annotations,
                "startsAt": "2026-03-02T03:00:00Z", "endsAt": end,
                "generatorURL": "http://lf.example/runs/42", "fingerprint": alert.fingerprint(),
            }],
        })
    };
    assert_eq!(firing.json, expected("firing", "0001-01-01T00:00:00Z"));
    assert_eq!(resolved.json, expected("resolved", "2026-03-02T03:10:00Z"));
    assert_eq!(firing.header("x-key"), "example-secret");
    assert_ne!(firing.header("idempotency-key"), resolved.header("idempotency-key"));
}

#[tokio::test]
async fn a_webhook_can_ask_for_fewer_alerts() {
    let server = MockServer::always(200, "").await;
    let config = config(&format!(
        "owners: {{trade: {{webhook: {{url: '{}', max_alerts: 2}}}}}}",
        server.url
    ));
    let alerts = (0..5).map(|n| blocked(&format!("w/{n}"), "trade", "w/cause")).collect();
    send(&config, notification(alerts), time("04:00")).await.unwrap();
    let body = server.last().json;
    assert_eq!(
        (body["alerts"].as_array().unwrap().len(), &body["truncatedAlerts"]),
        (2, &json!(3))
    );
    assert_eq!(
        (&body["commonLabels"]["workflow"], body["commonLabels"].get("task")),
        (&json!("w"), None)
    );
}

#[tokio::test]
async fn pagerduty_is_triggered_and_resolved_under_one_key() {
    let server = MockServer::always(202, r#"{"status":"success"}"#).await;
    let config = config(&example("### PagerDuty", &server.url));
    for notification in notifications([vec![at_risk(&format!("w/{AWKWARD}"), "trade")], Vec::new()])
    {
        send(&config, notification, time("04:00")).await.unwrap();
    }
    let [trigger, resolve] = &server.seen()[..] else { panic!() };
    assert_eq!(
        [trigger, resolve].map(|request| request.text("/event_action")),
        ["trigger", "resolve"]
    );
    assert_eq!(trigger.text("/routing_key"), "0123456789abcdef0123456789abcdef");
    assert_eq!(trigger.text("/dedup_key").len(), 16);
    assert_eq!(trigger.text("/dedup_key"), resolve.text("/dedup_key"));
    assert_eq!(trigger.text("/payload/summary"), format!("[Critical] SLA at risk: w/{AWKWARD}"));
    assert_eq!(trigger.text("/payload/severity"), "critical");
}

#[tokio::test]
async fn teams_gets_users_text_only_in_text_runs() {
    let server = MockServer::always(202, "").await;
    let config = config(&example("### Microsoft Teams", &server.url));
    send(&config, notification(vec![at_risk(&format!("w/{AWKWARD}"), "trade")]), time("04:00"))
        .await
        .unwrap();
    let card = &server.last().json["attachments"][0]["content"];
    let title = &card["body"][0]["inlines"][0];
    assert_eq!(title["type"], "TextRun");
    assert!(title["text"].as_str().unwrap().ends_with(AWKWARD));
    assert_eq!(card["actions"][0]["url"], "http://lf.example/runs/42");
}

#[tokio::test]
async fn a_gateway_gets_a_form_and_its_hidden_error_is_found() {
    let alerts = || notification(vec![failed(&format!("w/{AWKWARD}"), "trade")]);
    let server = MockServer::always(200, r#"{"code":"OK"}"#).await;
    let settings = example("### An SMS or voice gateway", &server.url);
    send(&config(&settings), alerts(), time("04:00")).await.unwrap();
    let seen = server.last();
    assert_eq!(seen.header("content-type"), "application/x-www-form-urlencoded");
    assert!(seen.body.contains("say+%22hi%22+%5C+%26x%3D1+%7B%7B+1+%7D%7D&"), "{}", seen.body);

    let server = MockServer::start(|seen| (200, format!("no credit for {}", seen.body))).await;
    let settings = example("### An SMS or voice gateway", &server.url);
    let error = send(&config(&settings), alerts(), time("04:00")).await.unwrap_err();
    assert!(matches!(&error, Failure::Refused(text) if text.contains("key=***&")), "{error}");
}
