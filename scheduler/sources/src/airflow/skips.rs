//! Distinguishes the skips that a DAG asked for from those caused by the end of its run.
//!
//! Airflow skips the unfinished tasks of a run that times out or is marked as failed, and records
//! no reason. Such skips are detected by their time and by the lack of another cause.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use landfall_model::state::InstanceState;

use super::dag::Dag;
use super::wire;

/// Airflow ends a run and its tasks one after another, within this long.
pub const RUN_END_WINDOW: SignedDuration = SignedDuration::from_secs(5);

/// Killing a running task updates it within this time. Later updates are manual.
pub const KILL_WINDOW: SignedDuration = SignedDuration::from_mins(5);

/// A busy Airflow may record a task's end this long after its `end_date`.
const REPORT_LAG: SignedDuration = SignedDuration::from_secs(30);

/// A task, and an instance's `map_index`.
pub type Key = (String, i64);

/// By task and index: how and when an instance ended.
type Endings<'a> = HashMap<(&'a str, i64), (InstanceState, Timestamp)>;

/// Returns the instances skipped by the run's end. `last_skipped` changed as the run failed.
pub fn interrupted<'a>(
    run: &wire::Run,
    dag: &Dag,
    instances: impl Iterator<Item = &'a wire::Instance>,
    last_skipped: &HashSet<Key>,
) -> Endings<'a> {
    let instances: Vec<_> = instances.collect();
    let mut cut = Endings::new();
    let failures = instances.iter().filter(|instance| instance.latest.state() == "failed");
    let first_failure = failures.filter_map(|instance| instance.latest.end_date).min();
    if last_skipped.is_empty() && first_failure.is_none() {
        return cut;
    }
    let mut copies = HashMap::<&str, Vec<&wire::Instance>>::new();
    for &instance in &instances {
        copies.entry(&instance.task_id).or_default().push(instance);
    }
    for (task, needs) in dag.upstream_first() {
        let own = copies.get(&*task.task_id).into_iter().flatten();
        let mut own = own.filter(|instance| instance.latest.state() == "skipped").peekable();
        if own.peek().is_none() {
            continue;
        }
        let upstream =
            Upstream::of(needs.iter().filter_map(|need| copies.get(need)).flatten(), &cut);
        for instance in own {
            let wire::Instance { task_id, map_index, latest, .. } = instance;
            // A teardown task keeps a marked run open, so the run's end time is unreliable then.
            let stopped = upstream.stopped_at(latest.end_date);
            let is_last = last_skipped.contains(&(task_id.clone(), *map_index));
            let Some(end) = run.end_date.filter(|_| is_last).or(stopped) else { continue };
            // A sensor between pokes looks like one that skipped itself, but a skip alone cannot
            // fail a run.
            let lag = if dag.is_known_to_wait(task_id) { RUN_END_WINDOW } else { REPORT_LAG };
            let has_skipped_itself = latest.start_date < latest.end_date
                && latest.end_date.is_some_and(|own| end - lag <= own && own < end)
                && first_failure.is_some_and(|failure| failure < end);
            if !has_skipped_itself && !upstream.explains(task, instance, end) {
                let is_blocked = upstream.has_failure && latest.try_number == 0;
                let outcome =
                    if is_blocked { InstanceState::Blocked } else { InstanceState::Failed };
                cut.insert((task_id, *map_index), (outcome, end));
            }
        }
    }
    cut
}

/// A summary of a task's upstream instances.
#[derive(Default)]
struct Upstream {
    count: usize,
    successes: usize,
    /// Only skips that the DAG requested.
    skips: usize,
    /// Whether all have succeeded, or were skipped as the DAG asked.
    is_complete: bool,
    has_failure: bool,
    last_completion: Option<Timestamp>,
    last_failure: Option<Timestamp>,
}

impl Upstream {
    fn of<'a>(instances: impl Iterator<Item = &'a &'a wire::Instance>, cut: &Endings<'_>) -> Self {
        let mut upstream = Self::default();
        for wire::Instance { task_id, map_index, latest, .. } in instances {
            upstream.count += 1;
            let cut_at = cut.get(&(task_id.as_str(), *map_index)).map(|&(_, end)| end);
            match latest.state() {
                "success" => {
                    upstream.successes += 1;
                    upstream.last_completion = upstream.last_completion.max(latest.end_date);
                }
                "skipped" if cut_at.is_none() => {
                    upstream.skips += 1;
                    upstream.last_completion = upstream.last_completion.max(latest.end_date);
                }
                "skipped" | "failed" => {
                    upstream.has_failure = true;
                    upstream.last_failure = upstream.last_failure.max(cut_at.or(latest.end_date));
                }
                "upstream_failed" => upstream.has_failure = true,
                _ => {}
            }
        }
        Self { is_complete: upstream.successes + upstream.skips == upstream.count, ..upstream }
    }

    /// Returns the last upstream failure time, if it was just after `skipped_at`.
    fn stopped_at(&self, skipped_at: Option<Timestamp>) -> Option<Timestamp> {
        let skipped_at = skipped_at?;
        self.last_failure
            .filter(|&failure| skipped_at <= failure && failure <= skipped_at + RUN_END_WINDOW)
    }

    /// Returns whether the upstream states explain a skip, in a run that stopped at `end`.
    fn explains(&self, task: &wire::Task, instance: &wire::Instance, end: Timestamp) -> bool {
        let is_placeholder = task.is_mapped == Some(true) && instance.map_index < 0;
        let Some(skipped_at) = instance.latest.end_date else {
            // A mapped task with empty input is skipped without a timestamp.
            return is_placeholder && self.is_complete;
        };
        // A branch task skips all unchosen tasks at once, before it ends.
        let is_not_chosen =
            end - RUN_END_WINDOW <= skipped_at && Some(skipped_at) <= self.last_completion;
        is_not_chosen
            || match task.trigger_rule.as_deref() {
                None | Some("all_success") => self.skips > 0,
                Some("one_failed") => self.is_complete,
                Some("all_failed") => self.successes + self.skips > 0,
                Some("all_skipped") => self.skips < self.count,
                Some(_) => self.skips > 0 && self.skips == self.count,
            }
    }
}
