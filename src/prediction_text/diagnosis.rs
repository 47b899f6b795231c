//! An explanation: the verdict, where the time goes, the critical path, and what would help.

use landfall_predictor::explain::{Anomaly, Diagnosis, Estimate, Explanation, Limit, Symptom};
use landfall_predictor::model::Method;
use landfall_predictor::what_if::Remedy;

use super::format::{Clock, length, name, name_with_tables, page, percent, printable, section};

const MAX_ANOMALIES: usize = 10;
/// The smallest night-wide slowdown or speedup that is listed as a cause.
const MIN_NIGHT_EFFECT: f64 = 0.02;

pub fn diagnosis(diagnosis: &Diagnosis, clock: Clock<'_>) -> String {
    let heading = clock.heading("Explanation");
    let Some(explanation) = &diagnosis.explanation else {
        let none = "No SLA is open. Name a task with --task.".to_owned();
        return page(
            heading,
            [Some(none), anomalies_table("Unusual tonight", &diagnosis.oddities)],
        );
    };
    let mut elsewhere = diagnosis.oddities.clone();
    elsewhere.retain(|anomaly| !explanation.differences.contains(anomaly));
    let headlines = explanation.risks.iter().map(|risk| super::risks::headline(risk, clock));
    let sections = [
        Some(verdict(explanation, clock)),
        headlines.reduce(|all, next| format!("{all}\n{next}")).map(|all| format!("Risks\n{all}")),
        time(explanation),
        path(explanation, clock),
        anomalies_table("What differs from a usual night", &explanation.differences),
        diagnosis.remedies.as_deref().map(|remedies| remedies_table(remedies, clock)),
        anomalies_table("Unusual elsewhere", &elsewhere),
    ];
    page(heading, sections)
}

fn verdict(explanation: &Explanation, clock: Clock<'_>) -> String {
    let due =
        explanation.deadline.map(|due| format!(", due {}", clock.time(due))).unwrap_or_default();
    let describe = |end: Option<[_; 3]>, chance: Option<f64>| {
        let range =
            end.map(|[low, _, high]| format!(" ({} to {})", clock.time(low), clock.time(high)));
        let chance = chance.map(|chance| format!(", {} on time", percent(chance)));
        format!("{}{}{}", clock.median(end), range.unwrap_or_default(), chance.unwrap_or_default())
    };
    let safe = match explanation.usual.safe_deadline {
        Some(deadline) => {
            format!("A deadline of {} would hold on 95% of nights.", clock.time(deadline))
        }
        None => {
            let share = percent(explanation.usual.success_probability);
            format!("No deadline would hold on 95% of nights: it succeeds on {share}.")
        }
    };
    let mend = explanation.mend_by.map(|at| match at > explanation.as_of {
        true => format!("rerun the failed task by {} to be on time", clock.limit(at)),
        false => "even a rerun now is probably too late".to_owned(),
    });
    let mend = mend.map(|advice| format!("\n  It cannot land unless someone acts: {advice}."));
    let skip = Some(explanation.skip_probability).filter(|&chance| chance > 0.0);
    let skip =
        skip.map(|chance| format!("\n  Its chance of being skipped is {}.", percent(chance)));
    let notes: String = mend.into_iter().chain(skip).collect();
    format!(
        "{}, in the run of {}{due}\n  Tonight:  {}\n  Usually:  {}\n  {safe}{notes}",
        name_with_tables(&explanation.task),
        clock.time(explanation.task.scheduled_at),
        describe(explanation.end, explanation.on_time_probability),
        describe(explanation.usual.end, explanation.usual.on_time_probability),
    )
}

fn time(explanation: &Explanation) -> Option<String> {
    let split = explanation.time?;
    let limits = explanation.slot_waits.iter().map(|wait| {
        let (kind, name) = match &wait.limit {
            Limit::Pool(name) => ("pool", name),
            Limit::Queue(name) => ("queue", name),
        };
        format!("{} in {kind} `{}`", length(wait.seconds), printable(name))
    });
    let usually =
        explanation.usual.slot_seconds.map(|seconds| format!("usually {} in all", length(seconds)));
    let parts = [
        ("Waiting for a tick or a retry", split.until_due_seconds, String::new()),
        ("Waiting for upstream to run", split.upstream_seconds, String::new()),
        (
            "Waiting for slots",
            split.slot_seconds,
            limits.chain(usually).collect::<Vec<_>>().join(", "),
        ),
        ("Waiting for a repair", split.repair_seconds, String::new()),
        (
            "Lost to contention",
            split.contention_seconds,
            printable(&explanation.contended.join(", ")),
        ),
        ("Start delays", split.delay_seconds, String::new()),
        ("Running", split.running_seconds, String::new()),
    ];
    let lines = parts.into_iter().filter(|(_, seconds, _)| *seconds >= 0.001);
    let lines = lines.map(|(part, seconds, note)| vec![part.to_owned(), length(seconds), note]);
    Some(section("Where the time goes, from now", &["", "Mean", ""], &[1], lines))
}

fn path(explanation: &Explanation, clock: Clock<'_>) -> Option<String> {
    let lines = explanation.path.iter().map(|step| {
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
                Method::Arrival => "arrival",
                Method::Complexity => "complexity",
                Method::Borrowed => "borrowed",
            }
            .to_owned(),
            account.error.map(|error| format!("{:.0}%", error * 100.0)).unwrap_or_default(),
            contributing_factors(&step.estimate),
        ]
    });
    let header = ["On path", "Task", "For slots", "Runs", "Mean end", "Model", "Error", "Moved by"];
    (!explanation.path.is_empty()).then(|| section("Critical path", &header, &[0, 2, 3, 6], lines))
}

fn contributing_factors(estimate: &Estimate) -> String {
    let change = |factor: f64| format!("{:+.0}%", (factor - 1.0) * 100.0);
    let effects = estimate.account.effects.iter().map(|effect| {
        let unseen = if effect.extrapolated { ", beyond all seen" } else { "" };
        format!("{} {} ({}{unseen})", effect.feature, effect.value, change(effect.factor))
    });
    let night =
        Some(estimate.night_factor).filter(|factor| (factor - 1.0).abs() >= MIN_NIGHT_EFFECT);
    let night = night.map(|factor| format!("the night so far ({})", change(factor)));
    let awaited =
        estimate.account.awaited.iter().map(|awaited| format!("{} not known yet", awaited.feature));
    printable(&effects.chain(night).chain(awaited).collect::<Vec<_>>().join(", "))
}

fn anomalies_table(title: &str, anomalies: &[Anomaly]) -> Option<String> {
    let lines = anomalies.iter().take(MAX_ANOMALIES).map(|anomaly| {
        let seconds = length(anomaly.seconds);
        let what = match anomaly.symptom {
            Symptom::RunningSlow => format!("running slow: {seconds} so far"),
            Symptom::SuspiciouslyFast => format!("suspiciously fast: took {seconds}"),
            Symptom::TookLong => format!("took {seconds}"),
            Symptom::Retrying => "has failed, and is being retried".to_owned(),
            _ => format!("expected to take {seconds}"),
        };
        vec![name(&anomaly.task), what, length(anomaly.usual_seconds)]
    });
    let table = section(title, &["Task", "Tonight", "Usually"], &[2], lines);
    match anomalies.len() {
        0 => None,
        1..=MAX_ANOMALIES => Some(table),
        count => Some(format!("{table}\n  and {} more", count - MAX_ANOMALIES)),
    }
}

fn remedies_table(remedies: &[Remedy], clock: Clock<'_>) -> String {
    if remedies.is_empty() {
        return "None of the remedies that were tried would help.".to_owned();
    }
    let lines = remedies.iter().map(|remedy| {
        let others = match remedy.other_misses {
            more @ 0.05.. => format!("{more:.1} more misses"),
            fewer @ ..=-0.05 => format!("{:.1} fewer misses", -fewer),
            _ => String::new(),
        };
        if remedy.extrapolation.is_some() {
            return vec![
                printable(&remedy.action),
                "may help".to_owned(),
                String::new(),
                String::new(),
            ];
        }
        vec![
            printable(&remedy.action),
            format!("{} -> {}", percent(remedy.on_time_before), percent(remedy.on_time_after)),
            remedy.end.map(|end| clock.time(end)).unwrap_or_default(),
            others,
        ]
    });
    let table = section("What would help", &["", "On time", "Expected", "Other SLAs"], &[], lines);
    let notes = remedies.iter().filter_map(|remedy| remedy.extrapolation.as_deref());
    notes.fold(table, |text, note| format!("{text}\n  {}", printable(note)))
}
