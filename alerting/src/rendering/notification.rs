//! Lays out a notification: the cause and threatened deadlines in full, the rest a line each.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use landfall_model::time::Moment;

use super::view::{Fact, Item, Part, ReaderContext, View, one_line, plain_lines, truncated};
use crate::annotation::*;
use crate::{
    Alert, AlertKind, Cell, Entry, Language, Notification, Reason, Severity, Term, Tone, catalogue,
    label,
};

const MAX_FULL_ITEMS: usize = 4;
const LOG_LINES: usize = 6;

/// More alerts than this of one kind for one task are collapsed into one with a count.
const MAX_SIMILAR_ITEMS: usize = 2;

/// The facts shown first, in order. Others follow, and the cause comes last.
const LEADING: [&str; 4] = [DEADLINE, EXPECTED, ON_TIME_PROBABILITY, FAILURE_PROBABILITY];
/// These describe the incident, so a message shows each value once.
const CLOSING: [&str; 11] = [
    CAUSE,
    HOLDS_UP,
    TABLES_HELD_UP,
    MEND_BY,
    HANDLED_BY,
    MENDED_BY,
    MENDED_AT,
    STILL_TO_LAND,
    REMEDY,
    RERUN,
    INCIDENT,
];
/// The facts of a recovery with an outcome, and those that it adds if it is in an incident.
const OF_RECOVERY: [&str; 4] = [DEADLINE, LANDED, EXPECTED, ON_TIME_PROBABILITY];
const OF_RECOVERED_INCIDENT: [&str; 5] = [CAUSE, MENDED_BY, MENDED_AT, STILL_TO_LAND, INCIDENT];
const NOT_FACTS: [&str; 13] = [
    ROOT_CAUSE_TABLE,
    SUMMARY,
    OUTCOME,
    LOG,
    LINK,
    COUNT,
    LEVEL,
    REPLACES,
    EXPECTED_EARLIEST,
    EXPECTED_LATEST,
    RESULT,
    REMINDERS,
    OCCURRENCE,
];
const NOT_SUBJECTS: [&str; 5] =
    [label::NAME, label::SEVERITY, label::OWNER, label::ROOT_CAUSE, label::RUN];

impl ReaderContext<'_> {
    pub fn notification(&self, notification: &Notification, max_items: usize) -> View {
        let mut entries: Vec<&Entry> = notification.alerts.iter().collect();
        // Omit a timeout alert if its failure alert is listed, which mentions the timeout.
        let failures = notification
            .alerts
            .iter()
            .filter(|entry| entry.alert.name() == AlertKind::TaskFailed.name());
        let repeated: HashSet<_> = failures
            .map(|entry| entry.alert.fingerprint_as(AlertKind::TaskTimedOut.name()))
            .collect();
        entries
            .retain(|entry| repeated.is_empty() || !repeated.contains(&entry.alert.fingerprint()));
        // An SLA's own alert says more than that its task is blocked.
        let slas =
            notification.alerts.iter().filter(|entry| entry.alert.annotation(DEADLINE).is_some());
        let slas: HashSet<_> =
            slas.map(|entry| (subject(&entry.alert), entry.ended_at.is_some())).collect();
        entries.retain(|entry| {
            entry.alert.name() != AlertKind::TaskBlocked.name()
                || !slas.contains(&(subject(&entry.alert), entry.ended_at.is_some()))
        });
        entries.sort_by_cached_key(|entry| rank(entry));
        let lines = self.with_counts(&entries);
        let is_recovery = entries.first().is_some_and(|entry| entry.ended_at.is_some());
        let (mut in_full, mut shown, mut explained) = (0, HashSet::new(), None);
        let items = lines.iter().take(max_items).map(|&(entry, count)| {
            let is_important = entry.ended_at.is_some() == is_recovery
                && entry.alert.annotation(DEADLINE).is_some();
            let is_full = in_full == 0 || is_important && in_full < MAX_FULL_ITEMS;
            in_full += usize::from(is_full);
            let mut item = self.item(entry, count, !is_full);
            if is_recovery && entry.ended_at.is_none() {
                item.title.insert_str(0, &self.localize(catalogue::still_open_prefix()));
            }
            // An incident's own alert, which comes first, has said all about its cause.
            if explained.is_some() && explained == entry.alert.annotation(INCIDENT) {
                item.facts.retain(|fact| !CLOSING.contains(&&*fact.name));
            } else if [HOLDS_UP, RERUN, LANDED]
                .iter()
                .any(|name| entry.alert.annotation(name).is_some())
                && entry.alert.annotation(DEADLINE).is_none()
            {
                explained = entry.alert.annotation(INCIDENT).filter(|_| is_full);
            }
            item.facts.retain(|fact| {
                !(is_full && CLOSING.contains(&&*fact.name))
                    || shown.insert((fact.name.clone(), fact.value.clone()))
            });
            item
        });
        let mut items: Vec<Item> = items.collect();
        items.sort_by_key(|item| item.brief);
        let omitted: usize = lines.iter().skip(max_items).map(|(_, count)| count).sum();

        let news = entries.iter().filter(|entry| entry.ended_at.is_none() && entry.news.is_some());
        let severity = news.map(|entry| entry.alert.severity()).max();
        let mut title = self.localize(match severity {
            Some(Severity::Critical) => catalogue::critical_prefix(),
            Some(Severity::Warning) => catalogue::warning_prefix(),
            Some(Severity::Info) => catalogue::info_prefix(),
            None => catalogue::resolved_prefix(),
        });
        if let Some(&(lead, count)) = lines.first() {
            title += &self.title(&lead.alert, count);
            // Count only alerts in the same state, so that a recovery does not include firing ones.
            let same_state =
                entries.iter().filter(|entry| entry.ended_at.is_some() == lead.ended_at.is_some());
            if let others @ 1.. = same_state.count() - count {
                title += &self.localize(catalogue::title_more(&others));
            }
        }
        let note = match notification.reason {
            Reason::Worse => Some(catalogue::note_worse()),
            Reason::Repeat => Some(catalogue::note_repeat()),
            Reason::Escalated => Some(catalogue::note_escalated()),
            Reason::New | Reason::Recovered | Reason::Replaced => None,
        };
        let own_link = items.first().and_then(|item| item.link.clone());
        let list = self.link(Some("/alerts"));
        View {
            kind: "alerts",
            title,
            tone: severity.map_or(Tone::Good, tone),
            notes: note.map(|note| self.localize(note)).into_iter().collect(),
            link: if omitted > 0 { list.or(own_link) } else { own_link.or(list) },
            sections: vec![Part { heading: None, items }],
            omitted,
        }
    }

    /// Returns each entry to show, with the number of alerts that it represents.
    fn with_counts<'a>(&self, entries: &[&'a Entry]) -> Vec<(&'a Entry, usize)> {
        let kind = |entry: &'a Entry| {
            (entry.alert.name(), subject(&entry.alert), entry.ended_at.is_some())
        };
        let mut counts = HashMap::new();
        entries.iter().for_each(|entry| *counts.entry(kind(entry)).or_insert(0) += 1);
        let lines = entries.iter().filter_map(|&entry| match counts.get_mut(&kind(entry))? {
            0 => None,
            1..=MAX_SIMILAR_ITEMS => Some((entry, 1)),
            many => Some((entry, std::mem::take(many))),
        });
        lines.collect()
    }

    fn title(&self, alert: &Alert, count: usize) -> String {
        let result = alert.annotation(RESULT).map(Term::text_of);
        let mut title = self.localize(result.unwrap_or_else(|| AlertKind::text_of(alert.name())));
        let subject = subject(alert);
        if !subject.is_empty() {
            let tables = alert.label(label::TABLE).into_iter();
            let tables = tables.flat_map(|tables| tables.split(label::TABLE_SEPARATOR));
            title +=
                &self.localize(catalogue::colon().and(catalogue::with_tables(&subject, tables)));
        }
        title = truncated(&one_line(&title), 200);
        match alert.annotation(COUNT).and_then(|text| text.parse().ok()).unwrap_or(1).max(count) {
            0 | 1 => title,
            count => format!("{title} ×{count}"),
        }
    }

    fn item(&self, entry: &Entry, count: usize, brief: bool) -> Item {
        let alert = &entry.alert;
        let mut item = Item {
            title: self.title(alert, count),
            tone: tone(alert.severity()),
            brief,
            summary: self.text(alert, SUMMARY),
            facts: Vec::new(),
            log: None,
            link: self.link(alert.annotation(LINK)),
            labels: (*alert.labels).clone(),
            annotations: (*alert.annotations).clone(),
        };
        match entry.ended_at {
            Some(ended_at) => {
                if alert.annotation(RESULT).is_none() {
                    item.title.insert_str(0, &self.localize(catalogue::resolved_prefix()));
                }
                item.tone = Tone::Good;
                item.summary = self.text(alert, OUTCOME);
                // Without an outcome, the annotations are stale, so show only the deadline.
                let shown: [&[&str]; 2] = match (&item.summary, alert.annotation(INCIDENT)) {
                    (None, _) => [&[DEADLINE], &[]],
                    (Some(_), None) => [&OF_RECOVERY, &[]],
                    (Some(_), Some(_)) => [&OF_RECOVERY, &OF_RECOVERED_INCIDENT],
                };
                let shown = shown.into_iter().flatten();
                item.facts = shown.filter_map(|name| self.annotated(alert, name)).collect();
                if alert.annotation(RESULT).is_none() {
                    item.facts.push(self.fact(Term::Ended.name(), self.time(ended_at)));
                }
            }
            None => {
                item.facts = self.facts(alert);
                item.facts.extend(
                    entry
                        .acknowledged_by
                        .clone()
                        .map(|by| self.fact(Term::Acknowledged.name(), by)),
                );
                item.log = alert.annotation(LOG).map(last_lines);
            }
        }
        let time = [LANDED, DEADLINE].into_iter().find_map(|name| self.annotated(alert, name));
        if let (Some(Fact { label, value, .. }), true, 1) = (time, brief, count) {
            let detail = label + &self.localize(catalogue::colon()) + &value;
            item.title = self.localize(catalogue::aside(&item.title, &detail));
        }
        // A deadline already identifies the run.
        let run = alert.label(label::RUN).filter(|_| alert.annotation(DEADLINE).is_none());
        if let (Some(run), 1) = (run, count) {
            item.facts.insert(0, self.fact(label::RUN, self.value(label::RUN, run)));
        }
        item
    }

    fn facts(&self, alert: &Alert) -> Vec<Fact> {
        let others = alert.annotations.keys().map(String::as_str).filter(|name| {
            let is_placed =
                [&LEADING[..], &CLOSING, &NOT_FACTS].iter().any(|names| names.contains(name));
            !is_placed && !name.ends_with("_zh")
        });
        let names = LEADING.into_iter().chain(others).chain(CLOSING);
        let mut facts: Vec<Fact> = names.filter_map(|name| self.annotated(alert, name)).collect();
        if alert.label(label::WORKFLOW).is_some() {
            let unshown = alert.labels.iter().filter(|(name, _)| {
                !NOT_SUBJECTS.contains(&name.as_str())
                    && ![label::WORKFLOW, label::TASK, label::TABLE].contains(&name.as_str())
            });
            facts.extend(unshown.map(|(name, value)| self.fact(name, value.clone())));
        }
        facts
    }

    fn annotated(&self, alert: &Alert, name: &str) -> Option<Fact> {
        let mut value = self.value(name, &self.text(alert, name)?);
        let time = |name| alert.annotation(name).and_then(moment);
        if let (EXPECTED, Some(from), Some(to)) =
            (name, time(EXPECTED_EARLIEST), time(EXPECTED_LATEST))
        {
            value = self.localize(catalogue::aside(&value, &self.cell(&Cell::Range(from, to))));
        }
        Some(self.fact(name, value))
    }

    fn value(&self, name: &str, text: &str) -> String {
        match (moment(text), text.parse()) {
            (Some(time), _) => self.time(time),
            (_, Ok(share)) if name.ends_with("probability") => self.cell(&Cell::Share(share)),
            _ => text.to_owned(),
        }
    }

    fn text(&self, alert: &Alert, name: &str) -> Option<String> {
        let translated = match self.language {
            Language::Chinese => alert.annotation(&format!("{name}_zh")),
            Language::English => None,
        };
        translated.or(alert.annotation(name)).map(|text| truncated(&one_line(text), 500))
    }
}

/// Sorts new alerts first, then recoveries, then the rest. Within each: cause, then deadline.
fn rank(entry: &Entry) -> impl Ord + use<> {
    let alert = &entry.alert;
    let freshness = match entry.news {
        Some(Reason::Recovered | Reason::Replaced) => 1,
        Some(_) => 0,
        None => 2,
    };
    let deadline = alert.annotation(DEADLINE).and_then(moment);
    let subject = subject(alert);
    let is_cause = deadline.is_none()
        && alert
            .label(label::ROOT_CAUSE)
            .is_some_and(|cause| cause == subject || alert.label(label::WORKFLOW).is_none());
    let severity = Reverse(alert.severity());
    // A recovery leads with the miss, since that is the result that matters.
    let is_miss = alert.name() == AlertKind::SlaMissed.name();
    (freshness, !is_cause, !is_miss, severity, deadline.is_none(), deadline, entry.since, subject)
}

/// Returns `workflow/task`, or else the values of the alert's other labels.
fn subject(alert: &Alert) -> String {
    match (alert.label(label::WORKFLOW), alert.label(label::TASK)) {
        (Some(workflow), Some(task)) => format!("{workflow}/{task}"),
        (Some(workflow), None) => workflow.to_owned(),
        (None, _) => {
            let others =
                alert.labels.iter().filter(|pair| !NOT_SUBJECTS.contains(&pair.0.as_str()));
            others.map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(", ")
        }
    }
}

fn tone(severity: Severity) -> Tone {
    match severity {
        Severity::Critical => Tone::Bad,
        Severity::Warning => Tone::Warning,
        Severity::Info => Tone::Neutral,
    }
}

fn moment(text: &str) -> Option<Moment> {
    text.parse::<Timestamp>().ok().map(Moment::from)
}

fn last_lines(log: &str) -> String {
    let log = plain_lines(log);
    let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    let last = lines[lines.len().saturating_sub(LOG_LINES)..].iter();
    last.map(|line| truncated(line, 240)).collect::<Vec<_>>().join("\n")
}
