//! All that events have said about one run of a job, and the attempts that follow from it.

use std::collections::BTreeSet;

use landfall_model::state::AttemptStatus;
use landfall_model::table::Table;
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::workflow::parse_mapped_name;
use serde::{Deserialize, Serialize};

use super::schedule::Due;
use crate::observed::push::RunsWhen;

const MAX_TRANSITIONS: usize = 200;
const MAX_DATASETS: usize = 1000;
/// Leaves room within a name's limit for a digest, a namespace's digest and a copy's index.
const MAX_NAME_LENGTH: usize = 170;

/// One event, or the union of all the events with one run id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRun {
    pub id: String,
    pub job: Job,
    pub parent: Option<Parent>,
    /// Empty for a parent that only its children have named.
    pub transitions: BTreeSet<(Moment, Transition)>,
    pub facets: Facets,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub id: String,
    pub job: Job,
}

/// An event's type. At equal times, they count in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transition {
    Start,
    Running,
    Other,
    Complete,
    Abort,
    Fail,
    /// Landfall has stopped waiting for events. The next one that arrives undoes this.
    Expire,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facets {
    /// The nominal start, and the nominal end if there is one.
    pub nominal: Option<(Moment, Option<Moment>)>,
    /// The tick, where the scheduler states it.
    pub tick: Option<Moment>,
    pub is_manual: bool,
    /// A crontab, and the name of its zone.
    pub schedule: Option<(String, String)>,
    pub owner: Option<String>,
    /// The index of a mapped task's copy.
    pub copy: Option<u32>,
    /// The names of the jobs that it waits for, under the same parent.
    pub upstream: Option<Vec<String>>,
    pub retries: Option<u16>,
    pub when: Option<RunsWhen>,
    pub error: Option<String>,
    pub rows: Option<u64>,
    /// A dataset's `connection` is its namespace.
    pub inputs: BTreeSet<Table>,
    pub outputs: BTreeSet<Table>,
}

/// One attempt. At least one of its start and its end is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub start: Option<Moment>,
    pub end: Option<(Moment, AttemptStatus)>,
}

impl JobRun {
    pub(crate) fn merge(&mut self, event: Self) {
        if self.transitions.is_empty() {
            self.job = event.job;
        }
        self.parent = self.parent.take().or(event.parent);
        self.revive();
        self.transitions.extend(event.transitions);
        // A streaming job reports that it is running for as long as it lives.
        let mut seen = BTreeSet::new();
        self.transitions.retain(|&(_, kind)| {
            !matches!(kind, Transition::Running | Transition::Other) || seen.insert(kind)
        });
        while self.transitions.len() > MAX_TRANSITIONS {
            self.transitions.pop_first();
        }
        self.facets.merge(event.facets);
    }

    pub(crate) fn revive(&mut self) {
        self.transitions.retain(|&(_, kind)| kind != Transition::Expire);
    }

    pub(crate) fn expired_at(&self) -> Option<Moment> {
        self.times_of(Transition::Expire).next()
    }

    pub(crate) fn first_time(&self) -> Option<Moment> {
        self.transitions.first().map(|&(at, _)| at)
    }

    /// The attempts, in order. Some producers start one run id again for a retry.
    pub(crate) fn spans(&self) -> Vec<Span> {
        let (mut spans, is_single) = (Vec::new(), self.times_of(Transition::Start).count() == 1);
        // With a single start, an earlier end can only come from a clock that is behind.
        let start = self.times_of(Transition::Start).next().filter(|_| is_single);
        spans.extend(start.map(|start| Span { start: Some(start), end: None }));
        for &(at, kind) in &self.transitions {
            let status = match kind {
                Transition::Complete => AttemptStatus::Success,
                Transition::Abort => AttemptStatus::Cancelled,
                Transition::Fail => AttemptStatus::Failed,
                Transition::Start if !is_single => {
                    if spans.last().is_none_or(|last| last.end.is_some()) {
                        spans.push(Span { start: Some(at), end: None });
                    }
                    continue;
                }
                _ => continue,
            };
            match spans.last_mut() {
                // Spark may follow a failure with `COMPLETE`, which says only that it is over.
                Some(Span { end: Some(_), .. }) if status == AttemptStatus::Success => {}
                Some(span) => span.end = Some((at.max(span.start.unwrap_or(at)), status)),
                None => spans.push(Span { start: None, end: Some((at, status)) }),
            }
        }
        let running = self.times_of(Transition::Running).next().filter(|_| spans.is_empty());
        spans.extend(running.map(|start| Span { start: Some(start), end: None }));
        spans
    }

    /// When and how its last attempt ended.
    pub(crate) fn end(&self) -> Option<(Moment, AttemptStatus)> {
        self.spans().last()?.end
    }

    /// When it was due, if its facets say so.
    pub(crate) fn nominal(&self) -> Option<Due> {
        let from_interval = self.facets.nominal.map(|(start, end)| {
            // A run that starts in the period after its interval takes that interval as its data.
            let began = self.times_of(Transition::Start).next();
            let is_data = |&end: &Moment| {
                began.is_some_and(|began| (Millis::ZERO..end - start).contains(&(began - end)))
            };
            end.filter(is_data).unwrap_or(start)
        });
        Some(Due { at: self.facets.tick.or(from_interval)?, is_nominal: true })
    }

    fn times_of(&self, kind: Transition) -> impl Iterator<Item = Moment> {
        self.transitions.iter().filter(move |entry| entry.1 == kind).map(|entry| entry.0)
    }
}

impl Facets {
    /// The first value of each facet stays, so that a repeated event changes nothing.
    fn merge(&mut self, other: Self) {
        self.nominal = self.nominal.or(other.nominal);
        self.tick = self.tick.or(other.tick);
        self.is_manual |= other.is_manual;
        self.schedule = self.schedule.take().or(other.schedule);
        self.owner = self.owner.take().or(other.owner);
        self.copy = self.copy.or(other.copy);
        self.upstream = self.upstream.take().or(other.upstream);
        self.retries = self.retries.or(other.retries);
        self.when = self.when.or(other.when);
        self.error = self.error.take().or(other.error);
        self.rows = self.rows.max(other.rows);
        add_datasets(&mut self.inputs, other.inputs);
        add_datasets(&mut self.outputs, other.outputs);
    }
}

pub(super) fn add_datasets(to: &mut BTreeSet<Table>, more: impl IntoIterator<Item = Table>) {
    to.extend(more);
    while to.len() > MAX_DATASETS {
        to.pop_last();
    }
}

/// Turns a job's name into a valid name of a workflow or a task. A name that must change gets a
/// digest of the original, since `a/b` and `a.b` are different jobs.
pub(super) fn valid_name(text: &str) -> String {
    let name = valid_spelling(text);
    if name == text {
        return name;
    }
    let digest = format!("-{}", short_digest(text));
    if name.ends_with(&digest) { name } else { name + &digest }
}

/// Replaces what a name cannot hold. Different texts may get the same spelling.
pub(super) fn valid_spelling(text: &str) -> String {
    let replaced = text.trim().replace("${{", "$_{").replace(['/', '\\'], ".");
    let mut name = replaced.replace(|letter: char| letter.is_control() || letter == ';', "_");
    if parse_mapped_name(&name).is_some() {
        name = name.replace('[', "(").replace(']', ")");
    }
    if name.chars().count() > MAX_NAME_LENGTH || matches!(&*name, "" | "." | "..") {
        let start: String = name.chars().take(MAX_NAME_LENGTH).collect();
        name = format!("{start}-{}", short_digest(text));
    }
    name
}

pub(super) fn short_digest(text: &str) -> String {
    landfall_store::digest(text.as_bytes())[..8].to_owned()
}

#[cfg(test)]
mod tests {
    use super::Transition::*;
    use super::*;

    fn spans(events: &[(i64, Transition)]) -> String {
        let mut run = JobRun::default();
        for &(at, kind) in events {
            run.merge(JobRun { transitions: [(Moment(at), kind)].into(), ..JobRun::default() });
        }
        let text = |span: &Span| {
            let start = span.start.map_or("?".to_owned(), |at| at.0.to_string());
            let end = span.end.map(|(at, status)| format!("{} {status}", at.0));
            format!("{start}-{}", end.unwrap_or_default())
        };
        run.spans().iter().map(text).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn attempts_follow_the_times_of_events_and_not_their_arrival() {
        assert_eq!(spans(&[(9, Complete), (5, Running), (1, Start), (9, Complete)]), "1-9 success");
        assert_eq!(spans(&[(9, Complete)]), "?-9 success");
        assert_eq!(spans(&[(7, Running), (5, Running)]), "5-");
        assert_eq!(spans(&[(5, Other)]), "");
        assert_eq!(spans(&[(1, Start), (4, Fail), (5, Complete)]), "1-4 failed");
        assert_eq!(spans(&[(6, Start), (4, Fail), (1, Start)]), "1-4 failed, 6-");
        assert_eq!(spans(&[(5, Start), (4, Complete)]), "5-5 success");
    }

    #[test]
    fn any_job_name_becomes_a_valid_name_of_its_own() {
        let long = |end: &str| valid_name(&("é".repeat(300) + end));
        assert_ne!(long("a"), long("b"));
        assert_eq!(valid_name("etl.daily sales"), "etl.daily sales");
        let alike = ["a.b", "a/b", "a\\b", " a.b", "a_b", "a;b", "a\nb", "a(1)", "a[1]"];
        assert_eq!(BTreeSet::from(alike.map(valid_name)).len(), alike.len());
        for name in [long("a"), valid_name("/"), valid_name("a;\n${{b"), valid_name("local[4]")] {
            assert_eq!(landfall_project::parse_name(&name).as_ref(), Ok(&name));
            assert_eq!(parse_mapped_name(&name), None);
        }
    }
}
