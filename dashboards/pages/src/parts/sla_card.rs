//! An SLA's card: its status, its root cause, and its landing drawn against its deadline.

use landfall_rules::{RootCause, SlaStatus, Verdict};
use landfall_web::{Axis, Badge, Line, Link, Mark, Paint, SlaCard, Tone, Track, spans};

use crate::axes::at;
use crate::links;
use crate::page_request::PageRequest;
use crate::text::{margin, muted, percent, prose, strong};

/// The share of a track that lies before the deadline. It is the same for all, so they line up.
const BEFORE_DEADLINE: f64 = 0.66;

pub fn state(status: &SlaStatus) -> Badge {
    match status.verdict {
        Verdict::Stuck => Tone::Bad.badge("Stuck"),
        Verdict::Overdue => Tone::Bad.badge("Overdue"),
        Verdict::AtRisk if status.on_time_probability < Some(0.5) => Tone::Bad.badge("Likely late"),
        Verdict::AtRisk => Tone::Warning.badge("At risk"),
        Verdict::Guess => Tone::Idle.badge("No history yet"),
        Verdict::OnTrack => Tone::Good.badge("On track"),
    }
}

/// Links to the task, workflow or resource at the root of a cause.
pub fn root_link(cause: &RootCause) -> Link {
    match (cause.task(), cause.root.split_once(':')) {
        (Some((workflow, task)), _) => links::task(workflow, task, cause.run.map(|run| run.0)),
        (_, Some(("workflow", name))) => links::workflow(name),
        (_, Some((kind, _))) if !matches!(kind, "pool" | "queue") => {
            Link::new("the likely failures", "/#risks-section")
        }
        (_, kind) => Link::new(kind.map_or(&*cause.root, |(_, name)| name), "/capacity"),
    }
}

pub fn cause(cause: &RootCause) -> Line {
    spans![prose(&cause.text), " See ", root_link(cause), "."]
}

/// Renders the cause with its remedy.
pub fn advice(root_cause: &RootCause) -> Line {
    cause(root_cause).below(root_cause.remedy.as_deref().map(prose))
}

pub fn chance(status: &SlaStatus) -> String {
    let known = status.on_time_probability.filter(|_| status.verdict != Verdict::Guess);
    known.map_or("?".to_owned(), percent)
}

pub fn card(request: &PageRequest, status: &SlaStatus) -> SlaCard {
    let SlaStatus { workflow, task, scheduled_at: tick, deadline, .. } = status;
    let (clock, span) = (&request.clock, *deadline - *tick);
    let end = status.end.filter(|_| status.verdict != Verdict::Guess);
    let landing = match end {
        Some(end) => {
            let margin = margin(end[1], *deadline);
            let margin = if end[1] > *deadline { strong(margin) } else { margin.into() };
            let range = end.map(|moment| clock.time_of_day(moment, span));
            let range = muted(format!(" ({} to {})", range[0], range[2]));
            spans!["Lands ", clock.within(end[1], span), range, ", ", margin]
        }
        None if status.verdict == Verdict::Guess => muted("Its landing time would be a guess"),
        None => strong("Will not land as things are"),
    };
    let (low, length) = (at(*tick), span.0 as f64 / BEFORE_DEADLINE);
    let axis = Axis { low, high: low + length, ..Axis::default() };
    let interval = |paint, from, to| Mark { to, ..Mark::at(paint, from) };
    let mut marks = vec![
        interval(Paint::Late, at(*deadline), axis.high),
        Mark::at(Paint::Deadline, at(*deadline)),
    ];
    marks.extend((clock.now > *tick).then(|| interval(Paint::Elapsed, axis.low, at(clock.now))));
    if let Some([low, median, high]) = end.map(|end| end.map(at)) {
        marks.extend([interval(Paint::Range, low, high), Mark::at(Paint::Landing, median)]);
    }
    let source = request.source_of(workflow).map(|source| format!("run by {source}"));
    let importance = format!("importance {}", status.importance);
    let about = status.owner.iter().cloned().chain([importance]).chain(source);
    SlaCard {
        state: state(status),
        name: links::sla(workflow, task, Some(*tick)),
        about: about.collect::<Vec<_>>().join(" · "),
        landing,
        deadline: spans![muted("Due "), clock.within(*deadline, span)],
        chance: chance(status),
        track: Track::new("Its landing against its deadline".to_owned(), &axis, marks),
        cause: status.cause.as_ref().map(advice).into(),
    }
}
