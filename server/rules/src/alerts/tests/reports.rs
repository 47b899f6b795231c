//! What the digest and the weekly report say.

use landfall_alerting::{Addressee, Cell, DueReport, ReportKind, Section, Tone};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::input::Named;
use landfall_predictor::risk::{Cause, Risk};
use landfall_store::{RunKey, SlaOutcome};

use super::scenario::{Scenario, time};
use super::{ORDERS, USERS, USUAL};
use crate::alerts::upcoming_slas;
use crate::reports::{digest, weekly};

fn due(kind: ReportKind, owners: &[&str], at: Moment) -> DueReport {
    let (to, owners) =
        (Addressee::Owner("trade".into()), owners.iter().map(|&owner| owner.into()).collect());
    DueReport { kind, key: String::new(), to, owners, at }
}

/// Due at seven some days ago, and landed some minutes after that.
fn outcome(owner: &str, task: &str, days_ago: i64, late: Option<i64>) -> SlaOutcome {
    let deadline = time("07:00") - Millis::days(days_ago);
    SlaOutcome {
        run: RunKey(days_ago),
        task: task.into(),
        workflow: "w".into(),
        owner: Some(owner.into()),
        scheduled_at: deadline,
        deadline,
        landed_at: late.map(|minutes| deadline + Millis::minutes(minutes)),
        ..SlaOutcome::default()
    }
}

fn titles(section: &Section) -> Vec<(&str, Tone)> {
    section.rows.iter().map(|row| (&*row.title, row.tone)).collect()
}

fn cell<'a>(section: &'a Section, row: usize, name: &str) -> Option<&'a Cell> {
    section.rows[row].cells.iter().find(|cell| cell.0 == name).map(|cell| &cell.1)
}

#[test]
fn a_digest_has_an_owners_slas_likely_failures_and_results_with_the_worst_first() {
    let others = "name: more\nschedule: '0 1 * * *'\nowner: trade\ntasks:
      long: {shell: 'true', sla: {by: '08:00'}}
      new: {shell: 'true', sla: {by: '09:00'}}
      theirs: {shell: 'true', owner: money, sla: {by: '02:00'}}";
    let mut scenario =
        Scenario::new("", &[USERS, ORDERS, others], &[USUAL, &[("more/long", 600)]].concat());
    let now = scenario.at("00:30").now;
    let risks = [
        ("trade", "a", Cause::Failed),
        ("trade", "b", Cause::Record),
        ("money", "c", Cause::Record),
    ];
    let risks = risks.map(|(owner, task, cause)| {
        let (workflow, task, run, owner) =
            ("w".into(), task.into(), String::new(), Some(owner.into()));
        let tasks = vec![Named {
            workflow,
            scheduled_at: now.timestamp(),
            run,
            task,
            owner,
            tables: Vec::new(),
        }];
        Risk {
            cause,
            root: None,
            evidence: "it failed".into(),
            probability: 0.6,
            tasks,
            slas: Vec::new(),
        }
    });
    let outcomes = [
        outcome("trade", "early", 1, Some(-5)),
        outcome("trade", "late", 1, Some(12)),
        outcome("trade", "old", 2, None),
        outcome("money", "theirs", 1, None),
    ];
    let (due, upcoming) = (
        due(ReportKind::Digest, &["trade"], now),
        upcoming_slas(scenario.input(), &scenario.read_incidents()),
    );
    let [slas, failures, results] = &digest(&due, &upcoming, &risks, &outcomes, now)[..] else {
        panic!()
    };
    let expected =
        [("more/long", Tone::Bad), ("orders/report", Tone::Good), ("more/new", Tone::Neutral)];
    assert_eq!(titles(slas), expected);
    let Some(&Cell::Time(landing)) = cell(slas, 1, "expected") else { panic!() };
    assert!((time("02:50")..time("03:10")).contains(&landing));
    assert!(cell(slas, 0, "cause").is_some() && cell(slas, 1, "range").is_some());
    assert_eq!(cell(slas, 2, "on_time_probability"), None);
    assert_eq!(titles(failures), [("w/b", Tone::Warning)]);
    assert_eq!(titles(results), [("w/late", Tone::Bad), ("w/early", Tone::Good)]);
    assert_eq!(cell(results, 0, "late_by"), Some(&Cell::Length(Millis::minutes(12))));
}

#[test]
fn a_weekly_report_compares_each_owner_with_the_week_before() {
    let days = (1..=14).flat_map(|day| {
        let late = [(2, Some(1)), (3, None)].into_iter().find(|entry| entry.0 == day);
        [
            outcome("trade", "a", day, late.map_or(Some(0), |entry| entry.1)),
            outcome("money", "b", day, Some(0)),
        ]
    });
    let due = due(ReportKind::Weekly, &[], time("00:00"));
    let [attainment, missed] = &weekly(&due, &days.collect::<Vec<_>>())[..] else { panic!() };
    assert_eq!(
        titles(attainment),
        [("SLA", Tone::Bad), ("trade", Tone::Bad), ("money", Tone::Good)]
    );
    assert_eq!(cell(attainment, 1, "attainment"), Some(&Cell::Share(1.0 - 2.0 / 7.0)));
    assert_eq!(cell(attainment, 1, "previous_week"), Some(&Cell::Share(1.0)));
    assert_eq!(titles(missed), [("w/a", Tone::Bad)]);
    assert_eq!(cell(missed, 0, "missed"), Some(&Cell::Count(2)));
}
