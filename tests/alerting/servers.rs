//! Email against Mailpit, and forwarding against Alertmanager.

use landfall_alerting::{Content, Failure, Outbox, annotation, label};
use landfall_testing::eventually;
use serde_json::Value;

use crate::leading::{Leader, NO_WAIT_ROUTE, sqlite};
use crate::rendering::digest;
use crate::{at_risk, blocked, config, failed, notification, notifications, send, sender, time};

fn variable(name: &str) -> String {
    std::env::var(format!("LANDFALL_TEST_{name}")).expect("run tests/services.sh")
}

async fn get(url: String) -> Value {
    reqwest::get(url).await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

/// The keys of `smtp` that reach Mailpit, which insists on STARTTLS and a login.
fn smtp() -> String {
    format!(
        "host: 127.0.0.1, port: {}, ca_file: '{}', from: 'Landfall <landfall@example.com>', \
         username: landfall, password: {{env: LANDFALL_TEST_SMTP_PASSWORD}}",
        variable("SMTP_PORT"),
        variable("SMTP_CA_FILE"),
    )
}

fn by_email(address: &str, keys: &str, smtp: &str) -> String {
    format!(
        "owners: {{trade: {{email: {address}, {keys}}}}}\n\
         alerting: {{url: 'http://lf.example', smtp: {{{smtp}}}}}"
    )
}

/// Oldest first.
async fn inbox(address: &str) -> Vec<Value> {
    let api = variable("MAILPIT_URL") + "/api/v1";
    let (found, mut emails) = (get(format!("{api}/search?query=to:{address}")).await, Vec::new());
    for listed in found["messages"].as_array().unwrap().iter().rev() {
        emails.push(get(format!("{api}/message/{}", listed["ID"].as_str().unwrap())).await);
    }
    emails
}

fn text<'a>(email: &'a Value, key: &str) -> &'a str {
    email[key].as_str().unwrap()
}

#[tokio::test]
#[ignore = "needs Mailpit: run tests/services.sh"]
async fn emails_arrive_over_starttls_with_a_login_as_html_and_text() {
    let cause = failed("users/snapshot", "trade")
        .with(annotation::SUMMARY, "Its third and last attempt exited with status 1.")
        .with(
            annotation::LOG,
            "connecting to shop\nERROR 1045 (28000): Access denied for user 'etl'",
        );
    let effects = (0..3).map(|n| blocked(&format!("orders/join_{n}"), "trade", "users/snapshot"));
    let risk = at_risk("orders/report", "trade");
    let states = [vec![risk.clone()], Vec::new(), effects.chain([cause, risk]).collect()];
    for (address, keys, subject, fact) in [
        ("en@example.com", "", "[Critical] SLA at risk: orders/report", "07:25 (06:55 to 08:10)"),
        ("zh@example.com", "language: zh", "【严重】SLA 可能延误：orders/report", "按时概率"),
    ] {
        let (config, now) = (config(&by_email(address, keys, &smtp())), time("03:30"));
        for notification in notifications(states.clone()) {
            send(&config, notification, now).await.unwrap();
        }
        let mut outbox = Outbox::default();
        outbox.enqueue(&config, Content::Report(digest()), now);
        let job = outbox.start(&config, now).remove(0);
        sender().send(&config, &job, now).await.unwrap();

        let emails = inbox(address).await;
        assert_eq!(emails.len(), 4);
        assert_eq!(
            (text(&emails[0], "Subject"), text(&emails[0], "Username")),
            (subject, "landfall")
        );
        for part in ["Text", "HTML"].map(|key| text(&emails[0], key)) {
            assert!(part.contains(fact) && part.contains("lf.example"), "{part}");
        }
        assert_eq!(text(&emails[3], "MessageID"), format!("{}@example.com", job.delivery.key));
    }
}

#[tokio::test]
#[ignore = "needs Mailpit: run tests/services.sh"]
async fn names_and_log_lines_stay_text_in_an_email() {
    let awkward = "<b>x</b>\r\nBcc: other@example.com\r\n\r\n.\r\nQUIT\r.\n";
    let alert = failed(&format!("w/{awkward}"), "trade").with(annotation::LOG, awkward);
    let config = config(&by_email("text@example.com", "", &smtp()));
    send(&config, notification(vec![alert]), time("03:00")).await.unwrap();
    let [email] = &inbox("text@example.com").await[..] else { panic!() };
    assert!(text(email, "Subject").ends_with("<b>x</b> Bcc: other@example.com . QUIT ."));
    assert_eq!(email["Bcc"].as_array().map_or(0, Vec::len), 0);
    assert!(text(email, "Text").contains("\r\n.\r\nQUIT\r\n"));
    assert!(text(email, "HTML").contains("&lt;b&gt;x") && !text(email, "HTML").contains("<b>"));
}

#[tokio::test]
#[ignore = "needs Mailpit: run tests/services.sh"]
async fn a_wrong_password_or_an_untrusted_certificate_is_named_and_tried_again() {
    let wrong_password = smtp().replace("env: LANDFALL_TEST_SMTP_PASSWORD", "file: feishu");
    let untrusted = smtp().replace(&format!("'{}'", variable("SMTP_CA_FILE")), "null");
    for (smtp, cause) in [(wrong_password, "535"), (untrusted, "certificate")] {
        let config = config(&by_email("never@example.com", "", &smtp));
        let result = send(&config, notification(vec![failed("w/a", "trade")]), time("03:00")).await;
        assert!(
            matches!(&result, Err(Failure::Transient(text)) if text.contains(cause)),
            "{result:?}"
        );
    }
    assert!(inbox("never@example.com").await.is_empty());
}

#[tokio::test]
#[ignore = "needs Alertmanager: run tests/services.sh"]
async fn alertmanager_holds_a_forwarded_alert_for_as_long_as_it_fires() {
    let url = variable("ALERTMANAGER_URL");
    let settings = format!(
        "owners: {{trade: {{alertmanager: {{url: '{url}/'}}}}}}\nalerting: {{{NO_WAIT_ROUTE}}}"
    );
    let held = async || get(format!("{url}/api/v2/alerts?filter=run%3D%22forwarded%22")).await;
    let alert = at_risk("订单/report", "trade").with_label(label::RUN, "forwarded");
    let folder = tempfile::tempdir().unwrap();
    let leader = Leader::start(&sqlite(folder.path()), &settings).await;
    leader.alerter.set_firing(vec![alert.clone()]).await.unwrap();
    leader.drained().await;
    let first = held().await[0].clone();
    assert_eq!(first["labels"], serde_json::json!(alert.labels));
    assert_eq!(first["annotations"], serde_json::json!(alert.annotations));

    // A new leader sends its first reminder at once, and not after a minute.
    drop(leader);
    let leader = Leader::start(&sqlite(folder.path()), &settings).await;
    let later =
        async || Some(held().await[0].clone()).filter(|alert| alert["endsAt"] != first["endsAt"]);
    assert_eq!(eventually("a reminder", later).await["startsAt"], first["startsAt"]);

    leader.alerter.set_firing(Vec::new()).await.unwrap();
    leader.drained().await;
    assert_eq!(held().await, serde_json::json!([]));
}
