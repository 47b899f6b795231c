//! Diagnostics for misleading cron expressions.

use landfall_project::Project;

use super::{assert_matches, check, load, sources};

fn workflow(schedule: &str) -> String {
    format!("schedule: '{schedule}'\ntasks: {{a: {{shell: x}}}}")
}

#[test]
fn a_step_longer_than_its_field_is_an_error() {
    for (schedule, expected) in [
        ("*/90 * * * *", "`*/90` cannot fire every 90 minutes"),
        ("0-59/120 * * * *", "`0-59/120` cannot fire every 120 minutes"),
        ("0 */36 * * *", "`*/36` cannot fire every 36 hours"),
        ("0 0 */45 * *", "`*/45` cannot fire every 45 days"),
        ("0 0 1 */18 *", "`*/18` cannot fire every 18 months"),
        ("0 0 * * */14", "`*/14` cannot fire every 14 days"),
        ("0/90 * * * * ?", "`0/90` cannot fire every 90 seconds"),
    ] {
        check("", &[("a", &workflow(schedule))], &[&format!("a:1:11 {expected}")]);
    }
}

#[test]
fn a_schedule_that_may_mislead_is_a_warning() {
    for (schedule, expected) in [
        ("*/45 * * * *", "does not fire every 45 minutes…it means `0,45`"),
        ("0 */7 * * *", "does not fire every 7 hours…it means `0,7,14,21`"),
        ("0 0 1/5 * * ?", "does not fire every 5 hours…it means `1,6,11,16,21`"),
        ("0-30/45 * * * *", "it means `0`"),
        ("0 0 */2 * *", "does not fire every 2 days: the count starts again each month"),
        ("0 0 1 */5 *", "it means `1,6,11`"),
        ("0 0 * * */2", "the count starts again each week"),
        ("0 1 1-7 * mon", "on day `1-7` of the month, and also on every `mon`"),
        ("0 0 1 13 * fri", "only when the day is `13` and the weekday is `fri`"),
        ("* 1 * * *", "fires every minute"),
        ("* */2 * * *", "fires every minute"),
        ("* * 1 * *", "fires every minute"),
        ("* 0 1 * * ?", "fires every second"),
        ("0 0 31 * *", "does not fire for day 31"),
        ("0 0 29 2 *", "does not fire for day 29"),
        ("0 0 30 feb,mar *", "does not fire for day 30"),
        ("0 0 1 ? * 6#5", "most months have no `6#5`"),
        ("0 0 9 * * 1-5", "weekday 1 is Sunday"),
        ("30 2 * * * *", "whose first field is the second"),
    ] {
        let project = load("", &[("a", &workflow(schedule))]);
        assert_matches(&project.warnings, &[&format!("a:1:11 …{expected}")]);
    }
}

#[test]
fn weekdays_that_hide_a_calendars_make_up_days_are_a_warning() {
    let text = workflow("0 9 * * mon-fri") + "\ncalendar: office";
    let project = load("calendars: {office: {make_up_days: [2026-10-10]}}", &[("a", &text)]);
    assert_matches(&project.warnings, &["a:1:11 it does not fire on a make-up day"]);
}

#[test]
fn ordinary_schedules_get_no_diagnostic() {
    let ordinary = "* * * * *|*/15 8-18 * * mon-fri|5-59/15 * * * *|0,45 * * * *|*/60 * * * *|\
        0 */24 * * *|0 8-18/4 * * *|* 9-17 * * *|0 0 1-31/2 * *|0 0 1 */3 *|0 0 31 1,3 *|0 0 L * *|\
        0 0 28-31 * *|@daily|*/2 * * * * *|0 0 2 ? * 2-6|0 0/5 * * * ?|0 0 22-2 * * ?|0 0 2 L-2 * ?|\
        0 0 1 ? * mon#1|0 0 1 ? * 6L|0 0 1 1 1 ? 2030/2";
    for schedule in ordinary.split('|') {
        assert_eq!(load("", &[("a", &workflow(schedule))]).warnings.0, [], "{schedule}");
    }
}

#[test]
fn a_stored_release_keeps_the_schedules_that_it_was_published_with() {
    let text = workflow("*/90 * * * *");
    let files = sources("", &[("accepted", &text), ("rejected", &text)]);
    let project = Project::from_release(&files, ["workflows/rejected.yaml".into()].into()).unwrap();
    assert_eq!(Vec::from_iter(project.definitions.workflows.keys()), ["accepted"]);
    assert_matches(&project.warnings, &["accepted:1:11 `*/90` cannot fire"]);
}
