//! How an SLA stands: its state, its cause, and its landing drawn against its deadline.

use landfall_monitor::{RootCause, Standing, Verdict};
use landfall_web::{Axis, Badge, Line, Link, Mark, Paint, SlaCard, Tone, Track, spans};

use crate::address;
use crate::axes::at;
use crate::visit::Visit;
use crate::words::{margin, muted, percent, prose, strong};

/// The share of a track that lies before the deadline. It is the same for all, so they line up.
const BEFORE_DEADLINE: f64 = 0.66;

pub fn state(standing: &Standing) -> Badge {
    match standing.verdict {
        Verdict::Stuck => Tone::Bad.badge("Stuck"),
        Verdict::Overdue => Tone::Bad.badge("Overdue"),
        Verdict::AtRisk if standing.chance < Some(0.5) => Tone::Bad.badge("Likely late"),
        Verdict::AtRisk => Tone::Warning.badge("At risk"),
        Verdict::Guess => Tone::Idle.badge("No history yet"),
        Verdict::OnTrack => Tone::Good.badge("On track"),
    }
}

/// Its sentence, in which the name of the root is a link.
pub fn cause(visit: &Visit, cause: &RootCause) -> Line {
    let link = match (cause.task(), cause.root.split_once(':')) {
        (Some((workflow, task)), _) => address::task(workflow, task, cause.run.map(|run| run.0)),
        (_, Some(("workflow", name))) => address::workflow(name),
        (_, Some((kind, _))) if !matches!(kind, "pool" | "queue") => {
            Link::new("the likely failures", "/#risks-section")
        }
        (_, kind) => Link::new(kind.map_or(&*cause.root, |(_, name)| name), "/capacity"),
    };
    let text = visit.mask(&cause.text);
    match text.split_once(&link.text) {
        Some((before, after)) => spans![prose(before), link, prose(after)],
        None => spans![prose(&text), " See ", link, "."],
    }
}

/// The same, with its remedy.
pub fn advice(visit: &Visit, of: &RootCause) -> Line {
    let remedy = of.remedy.as_deref().map(|text| prose(&visit.mask(text)));
    cause(visit, of).below(remedy)
}

pub fn chance(standing: &Standing) -> String {
    let known = standing.chance.filter(|_| standing.verdict != Verdict::Guess);
    known.map_or("?".to_owned(), percent)
}

pub fn card(visit: &Visit, standing: &Standing) -> SlaCard {
    let Standing { workflow, task, scheduled_at: tick, deadline, .. } = standing;
    let (clock, span) = (&visit.clock, *deadline - *tick);
    let end = standing.end.filter(|_| standing.verdict != Verdict::Guess);
    let landing = match end {
        Some(end) => {
            let margin = margin(end[1], *deadline);
            let margin = if end[1] > *deadline { strong(margin) } else { margin.into() };
            let range = end.map(|it| clock.within(it, span).text);
            let range = range.each_ref().map(|text| text.rsplit(' ').next().unwrap_or(text));
            let range = muted(format!(" ({} to {})", range[0], range[2]));
            spans!["Lands ", clock.within(end[1], span), range, ", ", margin]
        }
        None if standing.verdict == Verdict::Guess => muted("Its landing time would be a guess"),
        None => strong("Will not land as things are"),
    };
    let axis = Axis {
        low: at(*tick),
        high: at(*tick) + span.0 as f64 / BEFORE_DEADLINE,
        ..Axis::default()
    };
    let stretch = |paint, from, to| Mark { to, ..Mark::at(paint, from) };
    let mut marks = vec![
        stretch(Paint::Late, at(*deadline), axis.high),
        Mark::at(Paint::Deadline, at(*deadline)),
    ];
    marks.extend((clock.now > *tick).then(|| stretch(Paint::Elapsed, axis.low, at(clock.now))));
    if let Some([low, median, high]) = end.map(|end| end.map(at)) {
        marks.extend([stretch(Paint::Range, low, high), Mark::at(Paint::Landing, median)]);
    }
    let source = visit.source_of(workflow).map(|source| format!("run by {source}"));
    let importance = format!("importance {}", standing.importance);
    let about = standing.owner.iter().cloned().chain([importance]).chain(source);
    SlaCard {
        state: state(standing),
        name: address::sla(workflow, task, Some(*tick)),
        about: about.collect::<Vec<_>>().join(" · "),
        landing,
        deadline: spans![muted("Due "), clock.within(*deadline, span)],
        chance: chance(standing),
        track: Track::new("Its landing against its deadline".to_owned(), &axis, marks),
        cause: standing.cause.as_ref().map(|it| advice(visit, it)).into(),
    }
}
