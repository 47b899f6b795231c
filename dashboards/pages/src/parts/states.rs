//! The states of runs and instances: their badges, counts and filters, and who forced one.

use std::collections::BTreeMap;

use landfall_app::use_cases::instances::Instance;
use landfall_app::use_cases::runs::Run;
use landfall_web::{Badge, Field, Line, message, word};

use crate::page_request::PageRequest;
use crate::text::{name, state};

/// The states of an instance, in the order in which counts and filters list them.
pub const OF_INSTANCES: [&str; 8] =
    ["failed", "cancelled", "blocked", "running", "waiting", "skipped", "passed_over", "success"];

/// What instances are counted as: their states, and `stopping`.
pub fn counted_words() -> impl Iterator<Item = &'static str> {
    OF_INSTANCES
        .into_iter()
        .flat_map(|own| (own == "running").then_some("stopping").into_iter().chain([own]))
}

/// The address of a run's tasks that are counted as `word`. Those that are stopping still run.
pub fn tasks_href(run: i64, word: &str) -> String {
    path!("/runs/{}?state={}", run, if word == "stopping" { "running" } else { word })
}

/// An instance's state, or `stopping`.
pub fn word_of(instance: &Instance) -> &str {
    if instance.stopping { "stopping" } else { &instance.state }
}

pub fn of_run(run: &Run) -> Badge {
    state(if run.stopping { "stopping" } else { &run.state })
}

/// Returns each state that occurs, failures first, with a badge such as `3 failed`.
pub fn counted(counts: &BTreeMap<String, u32>) -> impl Iterator<Item = (&'static str, Badge)> {
    counted_words().filter_map(|own| {
        let text = t!("{count} {state}", count = counts.get(own)?, state = word(own));
        Some((own, state(own).tone.badge(text)))
    })
}

pub fn filter(request: &PageRequest, states: &[&str]) -> Field {
    let states = states.iter().map(|&own| (own, name(own)));
    let options = [("", t!("Any").to_owned())].into_iter().chain(states);
    request.filled(Field::choice("state", t!("State"), options))
}

/// Returns who killed or marked an instance, and then when and why.
pub fn intervention(request: &PageRequest, instance: &Instance) -> Option<(String, Line)> {
    let record = instance.intervention.as_ref()?;
    let who = match record.marked {
        Some(_) => t!("Marked by {by}", by = record.by),
        None => t!("Killed by {by}", by = record.by),
    };
    // A user's reason stays as it was typed. Only a cancelled backfill's is the service's own.
    let reason = record.reason.as_ref().map(|reason| match reason.starts_with("backfill ") {
        true => message(reason),
        false => reason.clone(),
    });
    Some((who, Line::joined([request.clock.format_text(&record.at), reason.into()], " · ")))
}
