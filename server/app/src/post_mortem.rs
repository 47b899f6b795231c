//! Writes an incident as Markdown, to paste into a post-mortem.

use jiff::tz::TimeZone;
use landfall_alerting::Text;
use landfall_alerting::catalogue::{duration, post_mortem as text};
use landfall_model::time::{Millis, Moment};
use landfall_store::{HeldUp, Incident};

const MAX_LISTED_TASKS: usize = 20;

pub fn write(incident: &Incident, held_up: &[HeldUp], zone: &TimeZone, now: Moment) -> Text {
    let time = |at: Moment| zone.to_datetime(at.timestamp()).strftime("%F %T").to_string();
    let cause = Text { english: incident.cause.clone(), chinese: incident.cause_zh.clone() };
    let mut lines = vec![text::title(&incident.id, &incident.root), text::cause(&cause)];
    lines.extend(incident.owner.iter().map(|owner| text::owner(owner)));
    lines.extend(incident.run.map(|run| text::run(&run)));
    lines.push(text::zone(&zone.iana_name().unwrap_or("UTC")));

    let by = |what: Text, name: &Option<String>| match name {
        Some(name) => text::done_by(&what, name),
        None => what,
    };
    let steps = [
        (incident.told_at, text::told()),
        (incident.acknowledged_at, by(text::acknowledged(), &incident.acknowledged_by)),
        (incident.mended_at, by(text::mended(), &incident.mended_by)),
        (incident.landed_at, text::all_landed()),
    ];
    let mut steps: Vec<_> = steps.into_iter().filter_map(|(at, what)| Some((at?, what))).collect();
    steps.sort_by_key(|step| step.0);
    lines.push(text::timeline(&time(incident.began_at)));
    for (at, what) in steps {
        let after = duration((at - incident.began_at).max(Millis::ZERO));
        lines.push(text::step(&time(at), &what, &after));
    }
    lines.extend(match (incident.closed_at, incident.landed_at) {
        (None, _) => Some(text::still_open()),
        (Some(at), None) => Some(text::abandoned(&time(at))),
        (Some(_), Some(_)) => None,
    });

    lines.push(text::impact());
    let (slas, blocked): (Vec<_>, Vec<_>) = held_up.iter().partition(|row| row.deadline.is_some());
    lines.push(if slas.is_empty() { text::no_sla() } else { text::table_header() });
    for row in slas {
        let [deadline, warned, landed] =
            [row.deadline, row.warned_at, row.landed_at].map(|at| at.map(time).unwrap_or_default());
        let cells = [name(row), row.owner.clone().unwrap_or_default(), deadline, warned, landed];
        let cells = format!("| {} | ", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
        lines.push(Text::untranslated(cells).and(result(row, now)).and(Text::untranslated(" |")));
    }
    if !blocked.is_empty() {
        let names: Vec<_> = blocked.iter().take(MAX_LISTED_TASKS).map(|row| name(row)).collect();
        let more = if blocked.len() > names.len() { ", …" } else { "" };
        lines.push(text::blocked(&blocked.len(), &(names.join(", ") + more)));
    }
    if !incident.comments.is_empty() {
        lines.push(text::comments());
        let comments = incident.comments.lines();
        lines.extend(comments.map(|comment| Text::untranslated(format!("- {comment}"))));
    }
    lines.into_iter().fold(Text::default(), |all, line| all.and(line).and(Text::untranslated("\n")))
}

fn name(row: &HeldUp) -> String {
    format!("{}/{}", row.workflow, row.task)
}

fn result(row: &HeldUp, now: Moment) -> Text {
    let deadline = row.deadline.unwrap_or(now);
    let miss = match row.landed_at {
        Some(at) if at <= deadline => return text::met(),
        None if now <= deadline => return text::still_to_land(),
        Some(at) => text::late(&duration(at - deadline)),
        None => text::not_landed(),
    };
    if row.is_cause { miss } else { text::with_another_cause(&miss) }
}
