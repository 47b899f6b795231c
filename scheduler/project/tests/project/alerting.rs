//! Mistakes in the alerting settings. What valid ones do is tested with the alerting itself.

use landfall_project::Project;

use crate::{assert_matches, check, load, sources};

const WORKFLOW: &[(&str, &str)] = &[("a", "tasks: {t: {shell: 'true'}}")];

#[test]
fn each_mistake_is_reported_where_it_is() {
    let settings = "\
owners:
  trade:
    email: [trade@example.com, trade.example.com]
    dingtalk: {url: 'https://im.example/a', secret: SECabc, mention: ['<all>']}
    quiet_hours: {from: '25:00', to: '08:00'}
    escalate: {after: 15m, to: leed}
    digets: {at: '21:00'}
alerting:
  url: landfall.example.com
  receivers:
    lead:
      slack: [{url: 'https://im.example/b'}, {url: hooks}]
      http: {url: 'https://sms.example', json: '{\"text\": \"{{ title }}\"}'}
    duty: {on_call: {rotation: [lead, nobody], start: 2026-03-02 09:00}}
  route:
    match: {owner: trade}
    routes:
      - {matchers: ['task=~(', severity], receiver: lead}
      - {routes: [{receiver: dutty, repeat_interval: 0s}]}
  templates: {alert_text: missing.txt}
";
    let expected = [
        "landfall:3:12 there is no mail server",
        "landfall:3:32 this is not an email address",
        "landfall:4:53 invalid `secret`…`secret: {env: NAME}`",
        "landfall:4:70 this cannot be mentioned",
        "landfall:5:25 invalid `from`: `25:00` is not a time of day",
        "landfall:6:32 no receiver named `leed` | did you mean `lead`?",
        "landfall:7:5 unknown key `digets` | did you mean `digest`?",
        "landfall:9:8 this is not a web address",
        "landfall:12:52 this is not a web address",
        "landfall:13:48 the template does not give JSON…no quotes around it",
        "landfall:14:39 no receiver named `nobody`",
        "landfall:16:12 the top route takes every alert",
        "landfall:18:21 …not a regular expression: unclosed group",
        "landfall:18:32 …a matcher is a label's name",
        "landfall:19:30 no receiver named `dutty` | did you mean `duty`?",
        "landfall:19:54 invalid `repeat_interval`: it cannot be zero",
        "landfall:20:27 cannot read `missing.txt`",
    ];
    check(settings, WORKFLOW, &expected);
}

#[test]
fn a_password_is_never_sent_in_the_clear() {
    let smtp = "{host: mail, from: a@b.c, tls: none, username: a, password: {env: P}}";
    let expected = ["landfall:1:49 the password would be sent unencrypted"];
    check(&format!("alerting: {{smtp: {smtp}}}"), WORKFLOW, &expected);
}

#[test]
fn those_who_must_be_reachable_need_a_channel() {
    let settings = "alerting: {receivers: {admin: {}}, fallback: admin}";
    check(settings, WORKFLOW, &["landfall:1:31 `admin` is the fallback, but has no channel"]);
    let project =
        load("owners: {bi: {webhook: {url: 'http://h'}, digest: {at: '21:00'}}}", WORKFLOW);
    assert_matches(&project.warnings, &["landfall:1:51 none of this contact's channels can"]);
}

#[test]
fn no_diagnostic_or_debug_text_gives_away_a_token() {
    for contact in [
        "{slack: 'https://im.example/hunter2'}",
        "{slack: {url: 'im.example/hunter2'}}",
        "{slack: {url: ['https://im.example/hunter2']}}",
        "{slack: {url: {hunter2: a}}}",
        "{slack: {url: https://im.example/a,hunter2}}",
        "{dingtalk: {url: 'https://im.example', secret: hunter2}}",
        "{http: {url: 'https://im.example', secrets: {key: hunter2}}}",
        "{webhook: {url: 'https://im.example', headers: {a b: hunter2}}}",
    ] {
        let errors =
            Project::from_sources(&sources(&format!("owners: {{a: {contact}}}"), WORKFLOW));
        let errors = errors.unwrap_err();
        assert!(!format!("{errors:?}").contains("hunter2"), "{contact}\n{errors}");
    }
    let project = load("owners: {a: {slack: {url: 'https://im.example/hunter2'}}}", WORKFLOW);
    assert!(!format!("{project:?}").contains("hunter2"));
}
