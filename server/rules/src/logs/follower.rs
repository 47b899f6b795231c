//! Tails the logs of running attempts from the store, if any log rule raises alerts.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use landfall_engine::{Engine, now};
use landfall_model::time::{Millis, Moment};
use landfall_project::Project;
use landfall_store::{AttemptKey, LogMatch, LogSource, Store, Term};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::lines::{LineSplitter, excerpt_around};
use crate::RulesError;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const ERROR_BACKOFF: Duration = Duration::from_secs(5);
/// The read limit per log in each round.
const CHUNK_BYTES: usize = 1 << 20;
/// An end may be committed this long after its timestamp, or just before a failover.
const OVERLAP: Millis = Millis::minutes(1);

struct Follower {
    tails: HashMap<AttemptKey, LogTail>,
    /// Logs that ended before this have been read.
    since: Moment,
}

#[derive(Default)]
struct LogTail {
    lines: LineSplitter,
    matched: HashSet<String>,
    is_done: bool,
}

/// Notifies `found` whenever a match is stored.
pub async fn follow(
    engine: &Engine,
    term: Term,
    mut projects: watch::Receiver<Arc<Project>>,
    found: &Notify,
) -> Infallible {
    let mut follower = Follower { tails: HashMap::new(), since: now() - OVERLAP };
    let mut change_counters = engine.change_counters();
    loop {
        let project = Arc::clone(&projects.borrow_and_update());
        if project.settings.monitoring.log_rules.values().all(|rule| rule.alert.is_none()) {
            let _ = projects.changed().await;
            follower.since = now() - OVERLAP;
            continue;
        }
        change_counters.mark_unchanged();
        match follower.read(engine.store(), term, &project, found).await {
            Ok(true) => continue,
            Ok(false) if follower.tails.values().all(|tail| tail.is_done) => {
                let _ = tokio::join!(sleep(POLL_INTERVAL), change_counters.changed());
            }
            Ok(false) => sleep(POLL_INTERVAL).await,
            Err(error) => {
                tracing::warn!("cannot follow logs: {error}");
                // Re-read from the start, to find matches that were not stored.
                follower.tails.clear();
                sleep(ERROR_BACKOFF).await;
            }
        }
    }
}

impl Follower {
    /// Reads a chunk of each log that has grown, and returns whether any has more.
    async fn read(
        &mut self,
        store: &Store,
        term: Term,
        project: &Arc<Project>,
        found: &Notify,
    ) -> Result<bool, RulesError> {
        let (began, mut is_behind) = (now(), false);
        let mut earlier = std::mem::take(&mut self.tails);
        for source in store.growing_logs(self.since).await? {
            let attempt = source.attempt;
            let mut tail = earlier.remove(&attempt).unwrap_or_default();
            let has_new_data = tail.lines.end() < source.size || source.ended_at.is_some();
            if has_new_data && !tail.is_done {
                let part = store.log(attempt, tail.lines.end(), CHUNK_BYTES).await?;
                is_behind |= part.bytes.len() == CHUNK_BYTES;
                tail.is_done = source.ended_at.is_some() && part.bytes.len() < CHUNK_BYTES;
                let project = Arc::clone(project);
                let scan = move || (tail.scan(&project, &source, &part.bytes, part.next), tail);
                let matches;
                (matches, tail) = spawn_blocking(scan).await?;
                if !matches.is_empty() {
                    store.add_log_matches(term, &matches).await?;
                    found.notify_one();
                }
            }
            self.tails.insert(attempt, tail);
        }
        if !is_behind {
            self.since = began - OVERLAP;
        }
        Ok(is_behind)
    }
}

impl LogTail {
    /// Each rule matches once in an attempt.
    fn scan(
        &mut self,
        project: &Project,
        source: &LogSource,
        chunk: &[u8],
        next: u64,
    ) -> Vec<LogMatch> {
        let mut rules: Vec<_> = project.settings.monitoring.log_rules.iter().collect();
        rules.retain(|(name, rule)| {
            rule.alert.is_some()
                && rule.applies_to(&source.workflow)
                && !self.matched.contains(*name)
        });
        let mut matches = Vec::new();
        self.lines.push(chunk, next, self.is_done, |_, line| {
            rules.retain(|(name, rule)| {
                let Some(found) = rule.pattern.0.find(line) else { return true };
                let (rule, line) = ((*name).clone(), excerpt_around(line, found.range()));
                matches.push(LogMatch { attempt: source.attempt, rule, written_at: now(), line });
                false
            });
        });
        self.matched.extend(matches.iter().map(|matched| matched.rule.clone()));
        matches
    }
}
