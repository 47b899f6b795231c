//! What the digest and the weekly report say.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use landfall_alerting::{Cell, DueReport, Row, Section, Term, Tone};
use landfall_model::time::{Millis, Moment};
use landfall_predictor::risk::{Cause, Risk};
use landfall_store::SlaOutcome;

use crate::alerts::UpcomingSla;

pub const DAY: Millis = Millis::days(1);
pub const WEEK: Millis = Millis::days(7);
const MAX_MISSED_TASKS: usize = 10;

/// The SLAs due within a day, the tasks likely to fail by then, and the past day's results. A task
/// that is due several times is shown once, at its worst.
pub fn digest(
    due: &DueReport,
    upcoming_slas: &[UpcomingSla],
    risks: &[Risk],
    outcomes: &[SlaOutcome],
    now: Moment,
) -> Vec<Section> {
    let upcoming =
        upcoming_slas.iter().filter(|sla| covers(due, &sla.owner) && sla.deadline <= now + DAY);
    let rank = |sla: &UpcomingSla| {
        let probability = sla
            .on_time_probability
            .filter(|_| sla.is_at_risk)
            .map_or(1000, |on_time| (on_time * 100.0) as u32);
        (probability, sla.deadline)
    };
    let upcoming = grouped(upcoming, |sla| (&sla.workflow, &sla.task));
    let mut slas: Vec<_> =
        upcoming.filter_map(|(_, all)| all.into_iter().min_by_key(|sla| rank(sla))).collect();
    slas.sort_by_key(|sla| rank(sla));

    // Failed and paused tasks are already known, and appear as the causes of affected SLAs.
    let risks = risks.iter().filter(|risk| !matches!(risk.cause, Cause::Failed | Cause::Paused));
    let affected = risks.flat_map(|risk| risk.tasks.iter().map(move |task| (task, risk)));
    let mut affected: Vec<_> = affected
        .filter(|(task, _)| {
            covers(due, &task.owner) && Moment::from(task.scheduled_at) <= now + DAY
        })
        .collect();
    affected.sort_by(|one, other| other.1.probability.total_cmp(&one.1.probability));
    let mut listed = BTreeSet::new();
    let likely_failures =
        affected.into_iter().filter(|(task, _)| listed.insert((&task.workflow, &task.task)));
    let likely_failures = likely_failures.map(|(task, risk)| {
        Row::new(format!("{}/{}", task.workflow, task.task), Tone::Warning)
            .with(Term::FailureProbability, Cell::Share(risk.probability))
            .with(Term::Cause, Cell::Text(risk.evidence.clone()))
    });

    let past = within(due, outcomes, now, DAY);
    let mut results: Vec<_> =
        grouped(past, |outcome| (&outcome.workflow, &outcome.task)).map(result).collect();
    results.sort_by_key(|row| Reverse(row.tone));
    vec![
        Section::new(Term::Slas, slas.into_iter().map(forecast_row).collect()),
        Section::new(Term::LikelyFailures, likely_failures.collect()),
        Section::new(Term::Yesterday, results),
    ]
}

/// Each owner's share of SLAs met in the week up to the report's time, and the tasks missed most.
pub fn weekly(due: &DueReport, outcomes: &[SlaOutcome]) -> Vec<Section> {
    let week: Vec<_> = within(due, outcomes, due.at, WEEK).collect();
    let before: Vec<_> = within(due, outcomes, due.at - WEEK, WEEK).collect();
    let attainment = |title: &str, week: &[&SlaOutcome], before: &[&SlaOutcome]| {
        let row = tally(title, week).with(Term::Attainment, Cell::Share(share_met(week)));
        match before {
            [] => row,
            _ => row.with(Term::PreviousWeek, Cell::Share(share_met(before))),
        }
    };
    let mut owners = BTreeMap::<_, [Vec<&SlaOutcome>; 2]>::new();
    for (which, outcomes) in [&week, &before].into_iter().enumerate() {
        for &outcome in outcomes {
            owners.entry(outcome.owner.as_deref().unwrap_or("-")).or_default()[which].push(outcome);
        }
    }
    let mut owners: Vec<_> = owners.into_iter().filter(|(_, [week, _])| !week.is_empty()).collect();
    owners.sort_by(|one, other| share_met(&one.1[0]).total_cmp(&share_met(&other.1[0])));
    let total = (owners.len() > 1).then(|| attainment("SLA", &week, &before));
    let owners = owners.iter().map(|(owner, [week, before])| attainment(owner, week, before));

    let mut tasks: Vec<_> =
        grouped(week.iter().copied(), |outcome| (&outcome.workflow, &outcome.task)).collect();
    tasks.retain(|(_, outcomes)| missed(outcomes) > 0);
    tasks.sort_by_key(|(_, outcomes)| Reverse(missed(outcomes)));
    let tasks = tasks.iter().take(MAX_MISSED_TASKS).map(|(title, outcomes)| {
        let owner = outcomes[0].owner.clone().map(Cell::Text);
        owner.into_iter().fold(tally(title, outcomes), |row, owner| row.with(Term::Owner, owner))
    });
    vec![
        Section::new(Term::Attainment, total.into_iter().chain(owners).collect()),
        Section::new(Term::MissedMost, tasks.collect()),
    ]
}

fn covers(due: &DueReport, owner: &Option<String>) -> bool {
    due.owners.is_empty() || owner.as_ref().is_some_and(|owner| due.owners.contains(owner))
}

/// Returns the outcomes with a deadline in the `length` before `end`.
fn within<'a>(
    due: &'a DueReport,
    outcomes: &'a [SlaOutcome],
    end: Moment,
    length: Millis,
) -> impl Iterator<Item = &'a SlaOutcome> {
    let period = end - length..end;
    outcomes
        .iter()
        .filter(move |outcome| covers(due, &outcome.owner) && period.contains(&outcome.deadline))
}

/// Groups items by `workflow/task`, sorted by name.
fn grouped<'a, T>(
    all: impl Iterator<Item = &'a T>,
    names: impl Fn(&'a T) -> (&'a String, &'a String),
) -> impl Iterator<Item = (String, Vec<&'a T>)>
where
    T: 'a,
{
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    all.for_each(|item| groups.entry(names(item)).or_default().push(item));
    groups.into_iter().map(|((workflow, task), group)| (format!("{workflow}/{task}"), group))
}

fn forecast_row(sla: &UpcomingSla) -> Row {
    let tone = match sla.on_time_probability {
        None => Tone::Neutral,
        Some(probability) if sla.is_at_risk && probability <= 0.5 => Tone::Bad,
        Some(_) if sla.is_at_risk => Tone::Warning,
        Some(_) => Tone::Good,
    };
    let mut row = Row::new(format!("{}/{}", sla.workflow, sla.task), tone)
        .with(Term::Deadline, Cell::Time(sla.deadline));
    row.link = sla.run.map(|run| format!("/runs/{run}"));
    row = match (sla.end, sla.on_time_probability) {
        (Some([early, median, late]), _) => {
            row.with(Term::Expected, Cell::Time(median)).with(Term::Range, Cell::Range(early, late))
        }
        (None, Some(_)) => row.with(Term::Expected, Term::Never.into()),
        (None, None) => row.with(Term::Expected, Term::Unknown.into()),
    };
    let probability =
        sla.on_time_probability.map(|share| (Term::OnTimeProbability, Cell::Share(share)));
    let cause = sla.cause.clone().map(|text| (Term::Cause, Cell::Text(text)));
    let tables = (!sla.tables.is_empty()).then(|| (Term::Table, Cell::Text(sla.tables.join(", "))));
    probability
        .into_iter()
        .chain(tables)
        .chain(cause)
        .fold(row, |row, (name, cell)| row.with(name, cell))
}

fn result((title, outcomes): (String, Vec<&SlaOutcome>)) -> Row {
    let [only] = outcomes[..] else { return tally(&title, &outcomes) };
    let (tone, word) = match only.landed_at {
        _ if only.is_met() => (Tone::Good, Term::OnTime),
        Some(_) => (Tone::Bad, Term::Late),
        None => (Tone::Bad, Term::Missed),
    };
    let mut row = Row::new(title, tone).with(Term::Result, word.into());
    row.link = only.real_run().map(|run| format!("/runs/{run}"));
    let row = match only.landed_at {
        Some(at) if only.is_met() => row.with(Term::Landed, Cell::Time(at)),
        Some(at) => row
            .with(Term::Landed, Cell::Time(at))
            .with(Term::LateBy, Cell::Length(at - only.deadline)),
        None => row.with(Term::Deadline, Cell::Time(only.deadline)),
    };
    let cause = [(Term::Cause, &only.cause), (Term::CauseOwner, &only.cause_owner)].into_iter();
    let cause = cause.filter_map(|(name, text)| Some((name, Cell::Text(text.clone()?))));
    cause.fold(row, |row, (name, cell)| row.with(name, cell))
}

fn tally(title: &str, outcomes: &[&SlaOutcome]) -> Row {
    let tone = match missed(outcomes) {
        0 => Tone::Good,
        _ if share_met(outcomes) >= 0.9 => Tone::Warning,
        _ => Tone::Bad,
    };
    (Row::new(title, tone).with(Term::Met, Cell::Count(outcomes.len() as u64 - missed(outcomes))))
        .with(Term::Missed, Cell::Count(missed(outcomes)))
}

fn missed(outcomes: &[&SlaOutcome]) -> u64 {
    outcomes.iter().filter(|outcome| !outcome.is_met()).count() as u64
}

fn share_met(outcomes: &[&SlaOutcome]) -> f64 {
    1.0 - missed(outcomes) as f64 / outcomes.len() as f64
}
