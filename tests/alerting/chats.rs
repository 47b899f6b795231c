//! The four chat services, against mock servers.

use std::sync::Arc;

use landfall_alerting::{Alert, Config, Failure, annotation};
use landfall_model::time::{Millis, Moment};
use serde_json::json;

use crate::mock_server::{
    Answer, MockServer, RecordedRequest, TOKEN, dingtalk, feishu, slack, wecom,
};
use crate::{at_risk, config, failed, notification, notifications, send};

/// The time of the vendors' signing examples.
const NOW: Moment = Moment(1_700_000_000_000);

#[derive(Clone, Copy)]
struct Chat(&'static str, fn(&RecordedRequest) -> Answer);

const DINGTALK: Chat = Chat(
    "dingtalk: {url: 'URL/robot/send?access_token=TOKEN', secret: {file: dingtalk}, \
     keyword: landfall, mention: [u1, all], mention_mobiles: 13800000000}",
    dingtalk,
);
const WECOM: Chat = Chat("wecom: {url: 'URL/webhook/send?key=TOKEN', mention: u1}", wecom);
const WECOM_BY_PHONE: Chat =
    Chat("wecom: {url: 'URL/send?key=TOKEN', mention: all, mention_mobiles: 138}", wecom);
const FEISHU: Chat =
    Chat("feishu: {url: 'URL/hook/TOKEN', secret: {file: feishu}, mention: ou_1}", feishu);
const SLACK: Chat = Chat("slack: {url: 'URL/services/TOKEN', mention: [U1, S1, here]}", slack);
const ALL: [Chat; 5] = [DINGTALK, WECOM, WECOM_BY_PHONE, FEISHU, SLACK];

impl Chat {
    fn config(self, url: &str) -> Arc<Config> {
        let channel = self.0.replace("URL", url).replace("TOKEN", TOKEN);
        config(&format!("owners: {{trade: {{{channel}}}}}\nalerting: {{url: 'http://lf.example'}}"))
    }

    /// Returns the request for some alerts, which the strict mock server has accepted.
    async fn request(self, alerts: Vec<Alert>) -> RecordedRequest {
        let server = MockServer::start(self.1).await;
        assert_eq!(
            send(&self.config(&server.url), notification(alerts), NOW).await,
            Ok(()),
            "{}",
            self.0
        );
        server.last()
    }

    async fn outcome(self, status: u16, reply: &str) -> Result<(), Failure> {
        let server = MockServer::always(status, reply).await;
        send(&self.config(&server.url), notification(risk()), NOW).await
    }
}

fn risk() -> Vec<Alert> {
    vec![at_risk("orders/daily_report", "trade")]
}

#[tokio::test]
async fn dingtalk_is_signed_in_its_address() {
    let seen = DINGTALK.request(risk()).await;
    let signature = "sign=figG6qqCA%2FlRh0hsGCW2zNtNV5znkAFut5BI0zKhqnQ%3D";
    assert!(seen.uri.query().unwrap().ends_with(&format!("&timestamp=1700000000000&{signature}")));
    let at = json!({"atUserIds": ["u1"], "atMobiles": ["13800000000"], "isAtAll": true});
    assert_eq!(seen.json["at"], at);
    let text = seen.text("/markdown/text");
    assert!(text.starts_with("#### ［Critical］ SLA at risk: orders/daily\\_report\n\n"), "{text}");
    assert!(
        text.contains("[Open](http://lf.example/runs/42) · [Acknowledge](http://lf.example/ack/")
    );
    assert!(text.ends_with("@u1 @13800000000 landfall"), "{text}");
    assert!(text.contains(&format!("/ack/{}.", seen.text("/msgUuid"))));
}

#[tokio::test]
async fn feishu_is_signed_in_its_body() {
    let seen = FEISHU.request(risk()).await;
    assert_eq!(seen.text("/timestamp"), "1700000000");
    assert_eq!(seen.text("/sign"), "Gs3YRutIJpVN2FvEXKXHU6bEj2pVdSriQ0niig9EbUk=");
    assert!(seen.body.contains(r#"{"tag":"at","user_id":"ou_1"}"#), "{}", seen.body);
}

#[tokio::test]
async fn wecom_uses_plain_text_only_to_mention_by_phone_or_everyone() {
    assert!(WECOM.request(risk()).await.text("/markdown/content").ends_with("<@u1>"));
    let text = &WECOM_BY_PHONE.request(risk()).await.json["text"];
    assert_eq!(text["mentioned_list"], json!(["@all"]));
    assert_eq!(text["mentioned_mobile_list"], json!(["138"]));
}

#[tokio::test]
async fn slack_mentions_members_and_groups() {
    let seen = SLACK.request(risk()).await;
    let footer = seen.text("/blocks/2/text/text");
    assert!(footer.starts_with("<http://lf.example/runs/42|Open>"), "{footer}");
    assert!(footer.ends_with("<@U1>  <!subteam^S1>  <!here>"), "{footer}");
}

#[tokio::test]
async fn a_recovery_mentions_nobody() {
    for chat in ALL {
        let server = MockServer::start(chat.1).await;
        let recovery = notifications([risk(), Vec::new()]).remove(1);
        send(&chat.config(&server.url), recovery, NOW).await.unwrap();
        let body = server.last().body;
        for mention in ["@", "ou_1", "<!", "\"isAtAll\":true", "/ack/"] {
            assert!(!body.contains(mention), "{body}");
        }
    }
}

#[tokio::test]
async fn names_and_log_lines_stay_text() {
    let markup =
        "<@boss> <!channel> <at user_id=\"all\"></at> <font>\r\n\u{1b}[31m [x](http://x.example)";
    let alert = failed(&format!("w/{markup}"), "trade")
        .with(annotation::LOG, markup)
        .with(annotation::LINK, "http://lf.example/a)|> <@boss>");
    for chat in ALL {
        let seen = chat.request(vec![alert.clone()]).await;
        // DingTalk shows its title only in the list of chats, as plain text.
        let body = seen.body.replace(&json!(seen.text("/markdown/title")).to_string(), "");
        let live: &[&str] = match chat.0.split(':').next().unwrap() {
            "feishu" => &["<at"],
            "slack" => &["<@boss", "<!channel", "a)|"],
            _ if chat.0 == WECOM_BY_PHONE.0 => &["<@boss"],
            _ => &["<@boss", "<font>", "[x](", "a)|"],
        };
        for markup in live.iter().chain(&["\\r", "\\u001b"]) {
            assert!(!body.contains(markup), "{markup} in {body}");
        }
        assert!(body.contains("x.example"), "{body}");
    }
}

#[tokio::test]
async fn a_group_too_large_for_the_service_is_cut_with_a_count_and_a_link() {
    let long = "数据仓库&😀".repeat(100);
    let alerts = (0..300).map(|n| {
        let alert = at_risk(&format!("订单{n}/{long}"), "trade");
        (0..20).fold(alert, |alert, fact| alert.with(&format!("fact{fact}"), &long))
    });
    let alerts: Vec<Alert> = alerts.collect();
    for chat in ALL {
        let body = chat.request(alerts.clone()).await.body;
        for part in ["… and 299 more", "http://lf.example/alerts", "Deadline", "数据仓库"] {
            assert!(body.contains(part), "{part} is not in {body}");
        }
    }
}

#[tokio::test]
async fn errors_hidden_in_a_200_are_found_and_sorted() {
    let throttled = |minutes| format!("wait {}", Millis::minutes(minutes));
    for (chat, status, reply, expected) in [
        (DINGTALK, 200, r#"{"errcode":"0"}"#, "sent".to_owned()),
        (DINGTALK, 200, r#"{"errcode":-1}"#, "retry".into()),
        (DINGTALK, 200, r#"{"errcode":410100}"#, throttled(10)),
        (DINGTALK, 200, r#"{"errcode":660026}"#, throttled(1)),
        (WECOM, 200, r#"{"errcode":45033}"#, "retry".into()),
        (FEISHU, 200, r#"{"code":11233}"#, "wait 15s".into()),
        (FEISHU, 200, r#"{"code":11247}"#, "wait 15s".into()),
        (DINGTALK, 200, r#"{"errcode":310000}"#, "refused".into()),
        (DINGTALK, 200, "<html>Sign in</html>", "retry".into()),
        (DINGTALK, 502, "", "retry".into()),
        (WECOM, 200, r#"{"errcode":45009}"#, throttled(1)),
        (WECOM, 200, r#"{"errcode":93000}"#, "refused".into()),
        (FEISHU, 200, r#"{"code":11232}"#, "wait 15s".into()),
        (FEISHU, 400, r#"{"code":9499,"msg":"too many request"}"#, "wait 15s".into()),
        (FEISHU, 200, r#"{"code":19021,"StatusCode":0}"#, "refused".into()),
        (SLACK, 429, "", "wait 7s".into()),
        (SLACK, 410, "channel_is_archived", "refused".into()),
        (SLACK, 302, "", "refused".into()),
        (SLACK, 200, "<html>Sign in</html>", "retry".into()),
    ] {
        let outcome = match chat.outcome(status, reply).await {
            Ok(()) => "sent".to_owned(),
            Err(Failure::Transient(_)) => "retry".to_owned(),
            Err(Failure::Throttled(_, wait)) => format!("wait {wait}"),
            Err(Failure::Refused(_)) => "refused".to_owned(),
        };
        assert_eq!(outcome, expected, "{status} {reply}");
    }
}

#[tokio::test]
async fn no_error_holds_a_token() {
    // Bound, so that nobody else has the port, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let echo = MockServer::start(|seen| (404, format!("no route for {}", seen.uri))).await;
    let closed_url = format!("http://{}", closed.local_addr().unwrap());
    for (url, cause) in [(&echo.url, "HTTP 404 no route for /"), (&closed_url, "refused")] {
        for chat in ALL {
            let error =
                send(&chat.config(url), notification(risk()), NOW).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
            assert!(!error.contains(TOKEN) && !error.contains("figG6"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_secret_that_is_missing_is_named() {
    let config = config("owners: {trade: {slack: {url: {env: LANDFALL_TEST_UNSET}}}}");
    let error = send(&config, notification(risk()), NOW).await.unwrap_err();
    assert!(
        matches!(error, Failure::Transient(text) if text.contains("LANDFALL_TEST_UNSET is not set"))
    );
}
