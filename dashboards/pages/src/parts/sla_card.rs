//! An SLA's card: its status, its root cause, and its landing drawn against its deadline.

use landfall_rules::{RootCause, SlaStatus, Verdict};
use landfall_web::{Axis, Badge, Line, Link, Mark, Paint, SlaCard, Tone, Track, localized, spans};

use crate::axes::at;
use crate::links;
use crate::page_request::PageRequest;
use crate::text::{margin, muted, percent, prose, strong, with_full_stop};

/// The share of a track that lies before the deadline. It is the same for all, so they line up.
const BEFORE_DEADLINE: f64 = 0.66;

pub fn state(status: &SlaStatus) -> Badge {
    match status.verdict {
        Verdict::Stuck => Tone::Bad.badge(t!("Stuck")),
        Verdict::Paused => Tone::Warning.badge(t!("Paused")),
        Verdict::Overdue => Tone::Bad.badge(t!("Overdue")),
        Verdict::AtRisk if status.on_time_probability < Some(0.5) => {
            Tone::Bad.badge(t!("Likely late"))
        }
        Verdict::AtRisk => Tone::Warning.badge(t!("At risk")),
        Verdict::Guess => Tone::Idle.badge(t!("No history yet")),
        Verdict::OnTrack => Tone::Good.badge(t!("On track")),
    }
}

/// Links to the task, workflow or resource at the root of a cause.
pub fn root_link(cause: &RootCause) -> Link {
    match (cause.task(), cause.root.split_once(':')) {
        (Some((workflow, task)), _) => links::task(workflow, task, cause.run.map(|run| run.0)),
        (_, Some(("workflow" | "resumed", name))) => links::workflow(name),
        (_, Some((kind, _))) if !matches!(kind, "pool" | "queue") => {
            Link::new(t!("the likely failures"), "/#risks-section")
        }
        (_, kind) => Link::new(kind.map_or(&*cause.root, |(_, name)| name), "/capacity"),
    }
}

/// Puts the root of a cause, such as `orders/load` or `resumed:hourly`, into words.
pub fn root_name(root: String) -> String {
    let cause = RootCause { root, ..RootCause::default() };
    match cause.root.split_once(':').filter(|_| cause.task().is_none()) {
        None => cause.root.clone(),
        Some(("workflow", name)) => t!("{name} was paused", name),
        Some(("resumed", name)) => t!("{name} started late", name),
        Some(("pool", name)) => t!("Pool {name}", name),
        Some(("queue", name)) => t!("Queue {name}", name),
        Some((_, name)) => t!("A failed check of {name}", name),
    }
}

pub fn cause(cause: &RootCause) -> Line {
    let incident =
        cause.incident.map(|id| t_line!(" and {incident}", incident = links::incident(id.0)));
    t_line!(
        "{cause} See {root}{incident}.",
        cause = prose(&with_full_stop(&localized(&cause.text))),
        root = root_link(cause),
        incident
    )
}

/// Renders an SLA's cause with who is on it, by when it must be mended, and its remedy.
pub fn advice(request: &PageRequest, status: &SlaStatus) -> Option<Line> {
    let root_cause = status.cause.as_ref()?;
    let mend_by = status.mend_by.map(|at| match at > request.clock.now {
        true => t_line!(
            "{mend_by}{time}.",
            mend_by = strong(t!("Mend it by ")),
            time = request.clock.within(at, status.deadline - status.scheduled_at)
        ),
        false => strong(t!("Even if it is mended now, this SLA will probably be late.")),
    });
    let handling = root_cause.handling.as_ref().map(localized).into();
    let remedy = root_cause.remedy.as_ref().map(|remedy| prose(&localized(remedy))).into();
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
            let range = muted(t!(" ({low} to {high})", low = range[0], high = range[2]));
            let verb = if status.verdict == Verdict::Stuck {
                t!("If mended in the usual time, lands ")
            } else {
                t!("Lands ")
            };
            spans![verb, clock.within(end[1], span), range, t!(", "), margin]
        }
        None if status.verdict == Verdict::Guess => muted(t!("Its landing time would be a guess")),
        None => strong(t!("Will not land as things are")),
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
    let source = request.source_of(workflow).map(|source| t!("run by {source}", source));
    let importance = t!("importance {importance}", importance = status.importance);
    let about = status.owner.iter().cloned().chain([importance]).chain(source);
    SlaCard {
        state: state(status),
        name: links::sla(workflow, task, Some(*tick)),
        tables: request.tables_of(workflow, task),
        about: about.collect::<Vec<_>>().join(" · "),
        landing,
        deadline: spans![muted(t!("Due ")), clock.within(*deadline, span)],
        chance: chance(status),
        track: Track::new(t!("Its landing against its deadline").to_owned(), &axis, marks),
        cause: advice(request, status).into(),
    }
}
