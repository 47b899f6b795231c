//! What messages say, as the plain text that every channel starts from.

use landfall_alerting::{
    Addressee, Alert, Cell, Content, Notification, Outbox, Report, ReportKind, Row, Section,
    Severity, Term, Tone, annotation, label,
};
use landfall_model::time::Millis;

use crate::mock_server::MockServer;
use crate::{
    alert, at_risk, blocked, config_with, failed, notification, notifications, sender, time,
};

/// The title and text that the owner `trade` gets at 03:00 UTC, given these further keys.
async fn rendered(content: Content, keys: [&str; 2], files: &[(&str, &str)]) -> String {
    let (server, now) = (MockServer::always(200, "").await, time("03:00"));
    let channel =
        format!("http: {{url: '{}', json: '[{{{{ title }}}}, {{{{ text }}}}]'}}", server.url);
    let settings =
        format!("owners: {{trade: {{{channel}, {}}}}}\nalerting: {{{}}}", keys[0], keys[1]);
    let (config, mut outbox) = (config_with(&settings, files).unwrap(), Outbox::default());
    outbox.enqueue(&config, content, now);
    sender().send(&config, &outbox.start(&config, now)[0], now).await.unwrap();
    format!("{}\n{}", server.last().text("/0"), server.last().text("/1"))
}

async fn english(notification: Notification) -> String {
    rendered(Content::Alerts(notification), ["", ""], &[]).await
}

pub fn digest() -> Report {
    let sla = |title, tone, expected, chance| {
        let expected = time(expected);
        let range = Cell::Range(expected - Millis::minutes(20), expected + Millis::minutes(40));
        Row::new(title, tone)
            .with(Term::Deadline, Cell::Time(time("31:00")))
            .with(Term::Expected, Cell::Time(expected))
            .with(Term::Range, range)
            .with(Term::OnTimeProbability, Cell::Share(chance))
    };
    let slas = vec![
        sla("orders/report", Tone::Bad, "31:25", 0.12),
        sla("ads/spend", Tone::Good, "28:00", 0.996),
    ];
    let late = Row::new("orders/report", Tone::Warning)
        .with(Term::Result, Term::Late.into())
        .with(Term::LateBy, Cell::Length(Millis::minutes(65)));
    let sections =
        [(Term::Slas, slas), (Term::LikelyFailures, Vec::new()), (Term::Yesterday, vec![late])];
    Report {
        kind: ReportKind::Digest,
        key: "digest".into(),
        to: Addressee::Owner("trade".into()),
        sections: sections.map(|(name, rows)| Section::new(name, rows)).into(),
        link: None,
    }
}

#[tokio::test]
async fn an_sla_at_risk_fits_a_phone_screen_in_either_language() {
    let risk = || notification(vec![at_risk("orders/report", "trade")]);
    let expected = "\
[Critical] SLA at risk: orders/report
Deadline: 07:00
Expected: 07:25 (06:55 to 08:10)
Chance on time: 12%
Cause: users/snapshot has run for 2h 10m, three times its usual
Remedy: Give the pool warehouse 4 more slots";
    assert_eq!(english(risk()).await, expected);
    let expected = "\
【严重】SLA 可能延误：orders/report
截止时间：15:00
预计完成：15:25（14:55 至 16:10）
按时概率：12%
原因：users/snapshot 已运行 2 小时 10 分，是平时的 3 倍
建议：为资源池 warehouse 增加 4 个槽位";
    let keys = ["timezone: Asia/Shanghai", "language: zh"];
    assert_eq!(rendered(Content::Alerts(risk()), keys, &[]).await, expected);
}

#[tokio::test]
async fn tables_are_named_in_the_title_and_as_held_up_in_either_language() {
    let failure = || {
        let alert = (failed("users/snapshot", "trade").with_label(label::TABLE, "a, b, c"))
            .with(annotation::ROOT_CAUSE_TABLE, "a, b, c")
            .with(annotation::TABLES_HELD_UP, "mart.sales");
        notification(vec![alert])
    };
    let expected =
        "[Warning] Task failed: a, b and 1 more (users/snapshot)\nTables held up: mart.sales";
    assert_eq!(english(failure()).await, expected);
    let expected = "【警告】任务失败：a、b，另有 1 个（users/snapshot）\n影响的表：mart.sales";
    assert_eq!(rendered(Content::Alerts(failure()), ["", "language: zh"], &[]).await, expected);
}

#[tokio::test]
async fn the_cause_leads_then_deadlines_then_the_rest() {
    let cause = failed("users/snapshot", "trade")
        .with(annotation::SUMMARY, "It exited with status 1.")
        .with(annotation::LOG, "connecting\r\nERROR 1045: Access denied\n");
    let risk = alert("SlaAtRisk", Severity::Critical, "orders/report", "trade")
        .with_time(annotation::DEADLINE, time("31:00"));
    let alerts = vec![blocked("orders/join", "trade", "users/snapshot"), risk, cause];
    let expected = "\
[Critical] Task failed: users/snapshot (+2 more)
It exited with status 1.
connecting
ERROR 1045: Access denied

SLA at risk: orders/report
Deadline: Mar 3 07:00

• Task blocked: orders/join";
    assert_eq!(english(notification(alerts)).await, expected);
}

#[tokio::test]
async fn a_new_kind_of_alert_needs_no_code() {
    let alert = Alert::new("YARNQueueNearlyFull", Severity::Warning)
        .with_label("cluster", "east")
        .with("free_memory", "3 GiB")
        .with("stall_probability", 0.4)
        .with_time("full_at", time("04:30"));
    let expected = "\
[Warning] YARN queue nearly full: east
Free memory: 3 GiB
Full at: 04:30
Stall probability: 40%";
    assert_eq!(english(notification(vec![alert])).await, expected);
}

#[tokio::test]
async fn many_runs_of_one_task_are_one_line() {
    let missed = alert("SlaMissed", Severity::Critical, "orders/report", "trade");
    let runs = (0..72).map(|run| missed.clone().with_label(label::RUN, run)).collect();
    assert_eq!(english(notification(runs)).await, "[Critical] SLA missed: orders/report ×72\n");
}

#[tokio::test]
async fn a_recovery_drops_the_old_forecast_and_gives_the_outcome_if_there_is_one() {
    let risk = || vec![at_risk("orders/report", "trade")];
    let expected = "[Resolved] SLA at risk: orders/report\nDeadline: 07:00\nResolved at: 03:10";
    assert_eq!(english(notifications([risk(), Vec::new()]).remove(1)).await, expected);
    let landed = alert("SlaAtRisk", Severity::Critical, "orders/report", "trade")
        .with(annotation::OUTCOME, "It landed in time.");
    let expected = "[Resolved] SLA at risk: orders/report\nIt landed in time.\nResolved at: 03:10";
    assert_eq!(english(notifications([risk(), vec![landed]]).remove(1)).await, expected);
}

#[tokio::test]
async fn a_digest_lists_its_rows_and_skips_empty_sections() {
    let expected = "\
SLA forecast for trade (Mar 2)
SLAs
🔴 orders/report
Deadline: Mar 3 07:00 · Expected: Mar 3 07:25 · Range: Mar 3 07:05 to 08:05 · Chance on time: 12%
🟢 ads/spend
Deadline: Mar 3 07:00 · Expected: Mar 3 04:00 · Range: Mar 3 03:40 to 04:40 · Chance on time: >99%

Yesterday
🟠 orders/report
Result: Late · Late by: 1h 05m";
    assert_eq!(rendered(Content::Report(digest()), ["", ""], &[]).await, expected);
    let chinese = rendered(Content::Report(digest()), ["language: zh", ""], &[]).await;
    assert!(chinese.starts_with("trade 的 SLA 预测（3月2日）"), "{chinese}");
    assert!(chinese.ends_with("结果：延误 · 延误：1小时5分钟"), "{chinese}");
}

#[tokio::test]
async fn a_projects_template_is_used_unless_it_fails() {
    let keys = ["", "templates: {alert_title: title.txt, alert_text: ./text.txt}"];
    let text = "\u{feff}Ask {{ sections[0].items[0].labels.owner }}.\r\nSoon.\r\n";
    let files = [("title.txt", "PROD {{ title }}\n"), ("text.txt", text)];
    let owned = Content::Alerts(notification(vec![failed("w/a", "trade")]));
    assert_eq!(
        rendered(owned, keys, &files).await,
        "PROD [Warning] Task failed: w/a\nAsk trade.\nSoon."
    );
    let ownerless =
        Content::Alerts(notification(vec![failed("w/a", "").with(annotation::SUMMARY, "Usual.")]));
    assert_eq!(rendered(ownerless, keys, &files).await, "PROD [Warning] Task failed: w/a\nUsual.");

    let settings = "alerting: {templates: {alert_text: text.txt}}";
    let error = config_with(settings, &[("text.txt", "\n{{ titel }}")]).unwrap_err();
    assert!(
        error.contains("`text.txt` fails: undefined value") && error.contains("line 2"),
        "{error}"
    );
}

#[tokio::test]
async fn a_final_timeout_is_listed_once() {
    let timed_out = || alert("TaskTimedOut", Severity::Warning, "orders/load", "trade");
    let text = english(notification(vec![failed("orders/load", "trade"), timed_out()])).await;
    assert!(
        text.contains("Task failed") && !text.contains("timed out") && !text.contains("more)"),
        "{text}"
    );
    assert!(english(notification(vec![timed_out()])).await.contains("Task timed out"));
}
