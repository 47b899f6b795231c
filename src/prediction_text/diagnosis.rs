//! An explanation: the verdict, where the time goes, the critical path, and what would help.

use landfall_predictor::explain::{Diagnosis, Estimate, Explanation, Limit, Oddity, Symptom};
use landfall_predictor::model::Method;
use landfall_predictor::what_if::Remedy;

use super::{Clock, length, name, page, risks};
use crate::forecast_table::{percent, printable, section};

const MOST_ODDITIES: usize = 10;
/// The night is named as a cause from this change on.
const NOTABLE: f64 = 0.02;

pub fn diagnosis(diagnosis: &Diagnosis, clock: Clock<'_>) -> String {
    let heading = clock.heading("Explanation");
    let Some(it) = &diagnosis.explanation else {
        let none = "No SLA is open. Name a task with --task.".to_owned();
        return page(heading, [Some(none), oddities("Unusual tonight", &diagnosis.oddities)]);
    };
    let mut elsewhere = diagnosis.oddities.clone();
    elsewhere.retain(|oddity| !it.differences.contains(oddity));
    let headlines = it.risks.iter().map(|risk| risks::headline(risk, clock));
    let sections = [
        Some(verdict(it, clock)),
        headlines.reduce(|all, next| format!("{all}\n{next}")).map(|all| format!("Risks\n{all}")),
        time(it),
        path(it, clock),
        oddities("What differs from a usual night", &it.differences),
        diagnosis.remedies.as_deref().map(|remedies| help(remedies, clock)),
        oddities("Unusual elsewhere", &elsewhere),
    ];
    page(heading, sections)
}

fn verdict(it: &Explanation, clock: Clock<'_>) -> String {
    let due = it.deadline.map(|due| format!(", due {}", clock.time(due))).unwrap_or_default();
    let night = |end: Option<[_; 3]>, chance: Option<f64>| {
        let range =
            end.map(|[low, _, high]| format!(" ({} to {})", clock.time(low), clock.time(high)));
        let chance = chance.map(|chance| format!(", {} on time", percent(chance)));
        format!("{}{}{}", clock.median(end), range.unwrap_or_default(), chance.unwrap_or_default())
    };
    let safe = match it.usual.safe_deadline {
        Some(deadline) => {
            format!("A deadline of {} would hold on 95% of nights.", clock.time(deadline))
        }
        None => {
            let share = percent(it.usual.success_probability);
            format!("No deadline would hold on 95% of nights: it succeeds on {share}.")
        }
    };
    format!(
        "{}, in the run of {}{due}\n  Tonight:  {}\n  Usually:  {}\n  {safe}",
        name(&it.task),
        clock.time(it.task.scheduled_at),
        night(it.end, it.on_time_probability),
        night(it.usual.end, it.usual.on_time_probability),
    )
}

fn time(it: &Explanation) -> Option<String> {
    let split = it.time?;
    let limits = it.slot_waits.iter().map(|wait| {
        let (kind, name) = match &wait.limit {
            Limit::Pool(name) => ("pool", name),
            Limit::Queue(name) => ("queue", name),
        };
        format!("{} in {kind} `{}`", length(wait.seconds), printable(name))
    });
    let usually =
        it.usual.slot_seconds.map(|seconds| format!("usually {} in all", length(seconds)));
    let parts = [
        ("Waiting for a tick or a retry", split.until_due_seconds, String::new()),
        ("Waiting for upstream to run", split.upstream_seconds, String::new()),
        (
            "Waiting for slots",
            split.slot_seconds,
            limits.chain(usually).collect::<Vec<_>>().join(", "),
        ),
        ("Start delays", split.delay_seconds, String::new()),
        ("Running", split.running_seconds, String::new()),
    ];
    let lines = parts.into_iter().filter(|(_, seconds, _)| *seconds >= 0.001);
    let lines = lines.map(|(part, seconds, note)| vec![part.to_owned(), length(seconds), note]);
    Some(section("Where the time goes, from now", &["", "Mean", ""], &[1], lines))
}

fn path(it: &Explanation, clock: Clock<'_>) -> Option<String> {
    let lines = it.path.iter().map(|step| {
        let account = &step.estimate.account;
        vec![
            percent(step.share),
            name(&step.task),
            length(step.slot_seconds),
            length(step.running_seconds),
            clock.time(step.end),
            match account.method {
                Method::History => "history",
                Method::Ridge => "ridge",
                Method::Affine => "affine",
                Method::GaussianProcess => "Gaussian process",
                Method::Complexity => "complexity",
                Method::Borrowed => "borrowed",
            }
            .to_owned(),
            account.error.map(|error| format!("{:.0}%", error * 100.0)).unwrap_or_default(),
            movers(&step.estimate),
        ]
    });
    let header = ["On path", "Task", "For slots", "Runs", "End", "Model", "Error", "Moved by"];
    (!it.path.is_empty()).then(|| section("Critical path", &header, &[0, 2, 3, 6], lines))
}

fn movers(estimate: &Estimate) -> String {
    let change = |factor: f64| format!("{:+.0}%", (factor - 1.0) * 100.0);
    let effects = estimate.account.effects.iter().map(|effect| {
        let unseen = if effect.extrapolated { ", beyond all seen" } else { "" };
        format!("{} {} ({}{unseen})", effect.feature, effect.value, change(effect.factor))
    });
    let night = Some(estimate.night_factor).filter(|factor| (factor - 1.0).abs() >= NOTABLE);
    let night = night.map(|factor| format!("the night so far ({})", change(factor)));
    let awaited = estimate.account.awaited.iter().map(|it| format!("{} not known yet", it.feature));
    printable(&effects.chain(night).chain(awaited).collect::<Vec<_>>().join(", "))
}

fn oddities(title: &str, oddities: &[Oddity]) -> Option<String> {
    let lines = oddities.iter().take(MOST_ODDITIES).map(|oddity| {
        let seconds = length(oddity.seconds);
        let what = match oddity.symptom {
            Symptom::RunningSlow => format!("running slow: {seconds} so far"),
            Symptom::SuspiciouslyFast => format!("suspiciously fast: took {seconds}"),
            Symptom::TookLong => format!("took {seconds}"),
            Symptom::Retrying => "has failed, and is being retried".to_owned(),
            _ => format!("expected to take {seconds}"),
        };
        vec![name(&oddity.task), what, length(oddity.usual_seconds)]
    });
    let table = section(title, &["Task", "Tonight", "Usually"], &[2], lines);
    match oddities.len() {
        0 => None,
        1..=MOST_ODDITIES => Some(table),
        count => Some(format!("{table}\n  and {} more", count - MOST_ODDITIES)),
    }
}

fn help(remedies: &[Remedy], clock: Clock<'_>) -> String {
    if remedies.is_empty() {
        return "None of the remedies that were tried would help.".to_owned();
    }
    let lines = remedies.iter().map(|remedy| {
        let others = match remedy.other_misses {
            more @ 0.05.. => format!("{more:.1} more misses"),
            fewer @ ..=-0.05 => format!("{:.1} fewer misses", -fewer),
            _ => String::new(),
        };
        vec![
            printable(&remedy.action),
            format!("{} -> {}", percent(remedy.on_time_before), percent(remedy.on_time_after)),
            remedy.end.map(|end| clock.time(end)).unwrap_or_default(),
            others,
        ]
    });
    section("What would help", &["", "On time", "Expected", "Other SLAs"], &[], lines)
}
