//! Follows the logs of running attempts, for the rules that raise alerts. It reads them from the
//! store, so it does not matter which worker wrote them. Without such rules it reads nothing.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use landfall_engine::{Engine, now};
use landfall_project::Project;
use landfall_scheduler::time::{Millis, Moment};
use landfall_store::{AttemptKey, LogMatch, LogSource, Store, Term};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::lines::{Lines, shown};
use crate::MonitorError;

const REST: Duration = Duration::from_millis(500);
const REST_AFTER_ERROR: Duration = Duration::from_secs(5);
/// The most that is read of one log before the others have their turn.
const PIECE: usize = 1 << 20;
/// An end may be committed this long after the time that it bears, or just before a takeover.
const OVERLAP: Millis = Millis::minutes(1);

struct Follower {
    readings: HashMap<AttemptKey, Reading>,
    /// Logs that ended before this have been read.
    since: Moment,
}

#[derive(Default)]
struct Reading {
    lines: Lines,
    matched: HashSet<String>,
    is_done: bool,
}

/// Wakes `found` whenever it has stored a match.
pub async fn follow(
    engine: &Engine,
    term: Term,
    mut projects: watch::Receiver<Arc<Project>>,
    found: &Notify,
) -> Infallible {
    let mut follower = Follower { readings: HashMap::new(), since: now() - OVERLAP };
    let mut pulse = engine.pulse();
    loop {
        let project = Arc::clone(&projects.borrow_and_update());
        if project.settings.monitoring.log_rules.values().all(|rule| rule.alert.is_none()) {
            let _ = projects.changed().await;
            follower.since = now() - OVERLAP;
            continue;
        }
        pulse.mark_unchanged();
        match follower.read(engine.store(), term, &project, found).await {
            Ok(true) => continue,
            Ok(false) if follower.readings.values().all(|it| it.is_done) => {
                let _ = tokio::join!(sleep(REST), pulse.changed());
            }
            Ok(false) => sleep(REST).await,
            Err(error) => {
                tracing::warn!("cannot follow logs: {error}");
                // Reading again from the start finds what was not stored.
                follower.readings.clear();
                sleep(REST_AFTER_ERROR).await;
            }
        }
    }
}

impl Follower {
    /// Reads a piece of each log that has grown, and says whether any has more.
    async fn read(
        &mut self,
        store: &Store,
        term: Term,
        project: &Arc<Project>,
        found: &Notify,
    ) -> Result<bool, MonitorError> {
        let (began, mut is_behind) = (now(), false);
        let mut earlier = std::mem::take(&mut self.readings);
        for source in store.growing_logs(self.since).await? {
            let attempt = source.attempt;
            let mut reading = earlier.remove(&attempt).unwrap_or_default();
            let has_news = reading.lines.end() < source.size || source.ended_at.is_some();
            if has_news && !reading.is_done {
                let part = store.log(attempt, reading.lines.end(), PIECE).await?;
                is_behind |= part.bytes.len() == PIECE;
                reading.is_done = source.ended_at.is_some() && part.bytes.len() < PIECE;
                let project = Arc::clone(project);
                let scan =
                    move || (reading.scan(&project, &source, &part.bytes, part.next), reading);
                let matches;
                (matches, reading) = spawn_blocking(scan).await?;
                if !matches.is_empty() {
                    store.add_log_matches(term, &matches).await?;
                    found.notify_one();
                }
            }
            self.readings.insert(attempt, reading);
        }
        if !is_behind {
            self.since = began - OVERLAP;
        }
        Ok(is_behind)
    }
}

impl Reading {
    /// Each rule matches once in an attempt.
    fn scan(
        &mut self,
        project: &Project,
        source: &LogSource,
        piece: &[u8],
        next: u64,
    ) -> Vec<LogMatch> {
        let mut rules: Vec<_> = project.settings.monitoring.log_rules.iter().collect();
        rules.retain(|(name, rule)| {
            rule.alert.is_some()
                && rule.applies_to(&source.workflow)
                && !self.matched.contains(*name)
        });
        let mut matches = Vec::new();
        self.lines.push(piece, next, self.is_done, |_, line| {
            rules.retain(|(name, rule)| {
                let Some(found) = rule.pattern.0.find(line) else { return true };
                let (rule, line) = ((*name).clone(), shown(line, found.range()));
                matches.push(LogMatch { attempt: source.attempt, rule, written_at: now(), line });
                false
            });
        });
        self.matched.extend(matches.iter().map(|it| it.rule.clone()));
        matches
    }
}
