//! Writes an incident as Markdown, to paste into a post-mortem.

use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment};
use landfall_store::{HeldUp, Incident};

const MAX_LISTED_TASKS: usize = 20;

pub fn write(incident: &Incident, held_up: &[HeldUp], zone: &TimeZone, now: Moment) -> String {
    let time = |at: Moment| zone.to_datetime(at.timestamp()).strftime("%F %T").to_string();
    let mut lines = vec![format!("# Incident {}: {}", incident.id, incident.root), String::new()];
    lines.push(format!("- Cause: {}", incident.cause));
    lines.extend(incident.owner.iter().map(|owner| format!("- Owner: {owner}")));
    lines.extend(incident.run.map(|run| format!("- Run: {run}")));
    lines.push(format!("- Times are in {}.", zone.iana_name().unwrap_or("UTC")));

    let by = |what: &str, name: &Option<String>| match name {
        Some(name) => format!("{what} by {name}"),
        None => what.to_owned(),
    };
    let steps = [
        (incident.told_at, "First message sent".to_owned()),
        (incident.acknowledged_at, by("Acknowledged", &incident.acknowledged_by)),
        (incident.mended_at, by("Mended", &incident.mended_by)),
        (incident.landed_at, "All data landed".to_owned()),
    ];
    let mut steps: Vec<_> = steps.into_iter().filter_map(|(at, what)| Some((at?, what))).collect();
    steps.sort_by_key(|step| step.0);
    lines.push(format!("\n## Timeline\n\n- {}: Began", time(incident.began_at)));
    for (at, what) in steps {
        lines.push(format!(
            "- {}: {what}, after {}",
            time(at),
            (at - incident.began_at).max(Millis::ZERO)
        ));
    }
    lines.extend(match (incident.closed_at, incident.landed_at) {
        (None, _) => Some("- It is still open.".to_owned()),
        (Some(at), None) => {
            Some(format!("- {}: No longer followed, although not all data had landed", time(at)))
        }
        (Some(_), Some(_)) => None,
    });

    lines.push("\n## Impact\n".to_owned());
    let (slas, blocked): (Vec<_>, Vec<_>) = held_up.iter().partition(|row| row.deadline.is_some());
    lines.push(match slas.is_empty() {
        true => "It held up no SLA.".to_owned(),
        false => "| SLA | Owner | Deadline | Warned | Landed | Result |\n|---|---|---|---|---|---|"
            .to_owned(),
    });
    for row in slas {
        let [deadline, warned, landed] =
            [row.deadline, row.warned_at, row.landed_at].map(|at| at.map(time).unwrap_or_default());
        let cells = [
            name(row),
            row.owner.clone().unwrap_or_default(),
            deadline,
            warned,
            landed,
            result(row, now),
        ];
        lines.push(format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | ")));
    }
    if !blocked.is_empty() {
        let names: Vec<_> = blocked.iter().take(MAX_LISTED_TASKS).map(|row| name(row)).collect();
        let more = if blocked.len() > names.len() { ", …" } else { "" };
        lines.push(format!(
            "\nBlocked tasks without an SLA ({}): {}{more}",
            blocked.len(),
            names.join(", ")
        ));
    }
    if !incident.comments.is_empty() {
        lines.push("\n## Comments\n".to_owned());
        lines.extend(incident.comments.lines().map(|comment| format!("- {comment}")));
    }
    lines.join("\n") + "\n"
}

fn name(row: &HeldUp) -> String {
    format!("{}/{}", row.workflow, row.task)
}

fn result(row: &HeldUp, now: Moment) -> String {
    let deadline = row.deadline.unwrap_or(now);
    let miss = match row.landed_at {
        Some(at) if at <= deadline => return "met".to_owned(),
        None if now <= deadline => return "still to land".to_owned(),
        Some(at) => format!("{} late", at - deadline),
        None => "not landed".to_owned(),
    };
    if row.is_cause { miss } else { format!("{miss}, with another main cause") }
}
