//! Formats states, probabilities and counts.

use std::fmt::Display;

use landfall_alerting::catalogue;
use landfall_model::time::{Millis, Moment};
use landfall_web::{Badge, Line, Span, Tone, localized, message};

/// Returns the badge for any state name in the API.
pub fn state(word: impl Display) -> Badge {
    let word = word.to_string();
    let tone = match &*word {
        "success" | "sent" | "active" | "resolved" | "added" | "ready" => Tone::Good,
        "failed" | "timed_out" | "lost" | "faulty" | "critical" | "removed" | "forbidden" => {
            Tone::Bad
        }
        "warning" | "paused" | "passed_over" | "needs_confirmation" | "drained" | "stopping"
        | "silent" | "low_on_memory" | "suspended" => Tone::Warning,
        "blocked" => Tone::Blocked,
        "running" | "changed" | "rerun" | "unblocked" => Tone::Busy,
        "waiting" | "deferred" | "pending" | "info" => Tone::Idle,
        _ => Tone::Off,
    };
    tone.badge(name(&word))
}

/// Writes a name from the API, such as `timed_out`, as a label.
pub fn name(word: &str) -> String {
    capitalize(&landfall_web::word(word))
}

/// Renders a sentence of the service, such as a cause or a remedy.
pub fn service_text(english: &str) -> Line {
    prose(&capitalize(&message(english)))
}

pub fn duration(length: Millis) -> String {
    localized(&catalogue::duration(length))
}

/// Returns the badge for work that another scheduler runs.
pub fn observed(source: &str) -> Badge {
    Tone::Off.badge(t!("Run by {source}", source))
}

/// Formats a probability. Only a certainty is shown as 0% or 100%.
pub fn percent(share: f64) -> String {
    match (share * 100.0).round() {
        0.0 if share > 0.0 => "<1%".to_owned(),
        100.0 if share < 1.0 => ">99%".to_owned(),
        whole => format!("{whole}%"),
    }
}

pub fn seconds(seconds: f64) -> String {
    duration(Millis::from_seconds(seconds))
}

pub fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// Such as `12m late`.
pub fn margin(end: Moment, deadline: Moment) -> String {
    let rounded = |gap: Millis| {
        let unit = if gap < Millis::minutes(5) { 1000 } else { 60_000 };
        duration(Millis(((gap.0 + unit / 2) / unit).max(1) * unit))
    };
    match end > deadline {
        true => t!("{length} late", length = rounded(end - deadline)),
        false => t!("{length} early", length = rounded(deadline - end)),
    }
}

pub fn outcome(landed_at: Option<Moment>, deadline: Moment) -> Badge {
    match landed_at {
        Some(at) if at <= deadline => Tone::Good.badge(t!("Met")),
        Some(_) => Tone::Bad.badge(t!("Missed")),
        None => Tone::Bad.badge(t!("Not landed")),
    }
}

/// Omits the middle of a very long text, such as a schedule that lists every minute.
pub fn abridged(text: &str) -> String {
    let words: Vec<_> = text.split(' ').collect();
    match words.len() {
        ..=24 => text.to_owned(),
        count => format!("{} … {}", words[..5].join(" "), words[count - 14..].join(" ")),
    }
}

/// Translates a message of the service, and gives it a capital and a full stop.
pub fn sentence(text: &str) -> String {
    with_full_stop(&capitalize(&message(text)))
}

pub fn with_full_stop(text: &str) -> String {
    t!("{sentence}.", sentence = text.trim_end().trim_end_matches(['.', '。']))
}

/// Renders text, with spans between backticks as code.
pub fn prose(text: &str) -> Line {
    let parts = text
        .split('`')
        .enumerate()
        .map(|(at, part)| if at % 2 == 1 { code(part) } else { part.into() });
    if text.matches('`').count().is_multiple_of(2) { Line::joined(parts, "") } else { text.into() }
}

pub fn muted(text: impl Display) -> Line {
    Span::Muted(text.to_string()).into()
}

pub fn strong(text: impl Display) -> Line {
    Span::Strong(text.to_string()).into()
}

pub fn code(text: impl Display) -> Line {
    Span::Code(text.to_string()).into()
}

/// Lists the first `limit` items, and counts the rest.
pub fn truncated_list<T: Into<Line>>(all: impl ExactSizeIterator<Item = T>, limit: usize) -> Line {
    let more = all.len().saturating_sub(limit);
    Line::joined(all.take(limit), t!("list|, "))
        .and((more > 0).then(|| t!(" and {more} more", more)))
}

pub fn capitalize(text: &str) -> String {
    let mut chars = text.chars();
    chars.next().into_iter().flat_map(char::to_uppercase).chain(chars).collect()
}
