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
        Verdict::Paused => Tone::Warning.badge("Paused"),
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
        (_, Some(("workflow" | "resumed", name))) => links::workflow(name),
        (_, Some((kind, _))) if !matches!(kind, "pool" | "queue") => {
            Link::new("the likely failures", "/#risks-section")
        }
        (_, kind) => Link::new(kind.map_or(&*cause.root, |(_, name)| name), "/capacity"),
    }
}

pub fn cause(cause: &RootCause) -> Line {
    let incident = cause.incident.map(|id| spans![" and ", links::incident(id.0)]);
    spans![prose(&cause.text), " See ", root_link(cause), incident, "."]
}

/// Renders an SLA's cause with who is on it, by when it must be mended, and its remedy.
pub fn advice(request: &PageRequest, status: &SlaStatus) -> Option<Line> {
    let root_cause = status.cause.as_ref()?;
    let mend_by = status.mend_by.map(|at| match at > request.clock.now {
        true => spans![
            strong("Mend it by "),
            request.clock.within(at, status.deadline - status.scheduled_at),
            "."
        ],
        false => strong("Even if it is mended now, this SLA will probably be late."),
    });
    let handling = root_cause.handling.clone().into();
    let remedy = root_cause.remedy.as_deref().map(prose).into();
    Some(cause(root_cause).below(Line::joined([Line::from(mend_by), handling, remedy], " ")))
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
            let verb = if status.verdict == Verdict::Stuck {
                "If mended in the usual time, lands "
            } else {
                "Lands "
            };
            spans![verb, clock.within(end[1], span), range, ", ", margin]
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
        tables: request.tables_of(workflow, task),
        about: about.collect::<Vec<_>>().join(" · "),
        landing,
        deadline: spans![muted("Due "), clock.within(*deadline, span)],
        chance: chance(status),
        track: Track::new("Its landing against its deadline".to_owned(), &axis, marks),
        cause: advice(request, status).into(),
    }
}
