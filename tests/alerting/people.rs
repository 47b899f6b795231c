//! Silences, quiet hours, acknowledgement, escalation, rotations and the times of reports.

use landfall_alerting::{BadLink, LinkKey, ReportKind, Severity, annotation};
use landfall_model::time::Millis;

use crate::scenario::Scenario;
use crate::{alert, at_risk, config, failed, time};

#[test]
fn an_alert_is_sent_when_its_silence_ends() {
    let mut scenario = Scenario::new("owners: {trade: {CHAT}}");
    scenario.silence("task=a", "02:00").firing([failed("w/a", "trade"), failed("w/b", "trade")]);
    scenario.at("03:00").expect(["00:00:30 trade new: b", "02:00:00 trade new: a"]);
}

#[test]
fn only_critical_alerts_pass_quiet_hours() {
    let mut scenario = Scenario::new(
        "owners: {trade: {CHAT, timezone: Asia/Shanghai, quiet_hours: {from: '22:00', to: '08:00'}}}",
    );
    let (lasting, brief) = (failed("w/lasting", "trade"), failed("w/brief", "trade"));
    scenario.at("15:00").firing([lasting.clone(), brief, at_risk("w/report", "trade")]);
    scenario.at("16:00").firing([lasting]).at("25:00").expect([
        "15:00:30 trade new: report",
        "16:00:00 trade recovered: -report",
        "24:00:00 trade new: lasting",
    ]);
}

#[test]
fn a_whole_day_can_be_quiet() {
    let mut scenario = Scenario::new(
        "owners: {trade: {CHAT, quiet_hours: {from: '00:00', to: '09:00', all_day: [mon]}}}",
    );
    scenario.at("12:00").firing([failed("w/a", "trade")]).at("34:00");
    scenario.expect(["33:00:00 trade new: a"]);
}

const CHAIN: &str = "
owners:
  trade: {CHAT, escalate: [{after: 15m, to: lead}, {after: 1h, to: head, severity: critical}]}
alerting: {receivers: {lead: {CHAT}, head: {CHAT}}}";

#[test]
fn an_alert_that_nobody_acknowledges_goes_up_step_by_step() {
    let mut scenario = Scenario::new(CHAIN);
    scenario.firing([at_risk("w/a", "trade")]).at("02:00").firing([]).expect([
        "00:00:30 trade new: a",
        "00:15:30 lead escalated: a",
        "01:00:30 head escalated: a",
        "02:00:00 trade recovered: -a",
        "02:00:00 head recovered: -a",
        "02:00:00 lead recovered: -a",
    ]);
    scenario.firing([failed("w/b", "trade"), alert("Note", Severity::Info, "w/c", "trade")]);
    scenario.at("05:00");
    scenario.expect([
        "02:00:30 trade new: b",
        "02:00:30 trade new: c",
        "02:15:30 lead escalated: b",
    ]);
}

#[test]
fn acknowledging_stops_reminders_and_escalation_but_not_news() {
    let mut scenario = Scenario::new(CHAIN);
    scenario.firing([at_risk("w/a", "trade")]).at("00:10").acknowledge_all().at("09:00");
    scenario.firing([at_risk("w/a", "trade").with(annotation::LEVEL, 1)]).at("10:00").firing([]);
    scenario.expect([
        "00:00:30 trade new: a",
        "09:00:00 trade worse: a",
        "10:00:00 trade recovered: -a",
    ]);
    scenario.at("11:00").firing([at_risk("w/a", "trade")]).at("11:30");
    scenario.expect(["11:00:30 trade new: a", "11:15:30 lead escalated: a"]);
}

const ROTATION: &str = "
alerting:
  receivers:
    li: {CHAT}
    wu: {CHAT}
    duty: {timezone: Europe/Berlin, on_call: {rotation: [li, wu], start: 2026-02-23 09:00}}
  route: {receiver: duty, repeat_interval: 1d}";

#[test]
fn the_next_shift_inherits_what_nobody_has_acknowledged() {
    let mut scenario = Scenario::new(ROTATION);
    scenario.at("06:00").firing([failed("w/a", "x")]).at("06:30").acknowledge_all();
    scenario.firing([failed("w/a", "x"), failed("w/b", "x")]).at("09:00").firing([]).expect([
        "06:00:30 li new: a",
        "06:30:30 li new: b",
        "08:00:00 wu new: b",
        "09:00:00 li recovered: -a",
        "09:00:00 wu recovered: -b",
        "09:00:00 li recovered: -b",
    ]);
}

#[test]
fn a_handover_keeps_its_local_hour_in_summer() {
    let config = config(&ROTATION.replace("CHAT", "slack: {url: 'http://127.0.0.1'}"));
    let on_duty = |clock, days| {
        config.targets(&failed("w/a", "x"), time(clock) + Millis::days(days))[0].to.name()
    };
    assert_eq!([on_duty("06:59", 28), on_duty("07:00", 28)], ["li", "wu"]);
    assert_eq!([on_duty("07:59", -7), on_duty("08:00", -7)], ["wu", "li"]);
}

#[test]
fn reports_fall_due_at_each_contacts_local_times() {
    let config = config(
        "
owners:
  trade: {slack: {url: 'http://127.0.0.1'}, timezone: Asia/Shanghai, digest: {at: ['21:00', '06:30']}}
alerting: {receivers: {boss: {slack: {url: 'http://127.0.0.1'}, weekly_report: {at: '09:00'}}}}",
    );
    let due = |clock| {
        let reports = config.reports_at(time(clock)).into_iter();
        reports.map(|report| (report.kind, report.at, report.owners.concat())).collect::<Vec<_>>()
    };
    let digest = |clock| (ReportKind::Digest, time(clock), "trade".to_owned());
    let weekly = || (ReportKind::Weekly, time("09:00"), String::new());
    assert_eq!(due("08:59"), []);
    assert_eq!(due("13:00"), [digest("13:00"), weekly()]);
    assert_eq!(due("15:00"), [weekly()]);
    assert_eq!(due("24:10"), [digest("22:30"), weekly()]);
    assert_eq!(due("33:30"), []);
    assert_eq!(config.reports_at(time("13:00")), config.reports_at(time("14:59")));
}

#[test]
fn a_link_works_only_whole_unexpired_and_here() {
    let (key, now) = (LinkKey::new("one".into()), time("01:00"));
    let token = key.sign("0123456789abcdef", now);
    assert_eq!(key.verify(&token, now + Millis::days(6)), Ok("0123456789abcdef"));
    assert_eq!(key.verify(&token, now + Millis::days(7)), Err(BadLink::Expired));
    assert_eq!(LinkKey::new("two".into()).verify(&token, now), Err(BadLink::Unsigned));
    for place in 0..token.len() {
        let mut altered = token.clone().into_bytes();
        altered[place] = if altered[place] == b'A' { b'Q' } else { b'A' };
        assert_eq!(key.verify(str::from_utf8(&altered).unwrap(), now), Err(BadLink::Unsigned));
        assert_eq!(key.verify(&token[..place], now), Err(BadLink::Unsigned));
    }
}
