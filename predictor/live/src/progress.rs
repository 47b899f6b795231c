//! Reads the `progress=` lines of attempts from their stored logs, wherever the attempts run.

use std::collections::HashMap;
use std::pin::pin;

use futures_util::TryStreamExt as _;
use landfall_engine::features::Features;
use landfall_model::time::{Millis, Moment};
use landfall_predictor::model::ProgressReport;
use landfall_store::{Attempt, AttemptKey, RunKey, Store, StoreError};

/// An ended attempt's reports are stored among its features, under this name, which no probe can
/// have. They are not a feature, since they are not known in advance.
pub const STORED_REPORTS: &str = "landfall.progress";

const PREFIX: &str = "progress=";
const MAX_STORED_REPORTS: usize = 10;
/// A shorter attempt is over before a forecast could use its progress.
const MIN_DURATION: Millis = Millis::seconds(2);

/// The latest report of each running attempt.
#[derive(Clone, Default)]
pub struct RunningProgress {
    logs: HashMap<RunKey, HashMap<String, FollowedLog>>,
}

#[derive(Clone)]
struct FollowedLog {
    attempt: AttemptKey,
    started_at: Moment,
    /// The log has been searched up to this offset.
    offset: u64,
    latest: Option<ProgressReport>,
}

impl RunningProgress {
    /// Searches what running attempts have printed since the last call.
    pub async fn refresh(&mut self, store: &Store, now: Moment) -> Result<(), StoreError> {
        let mut earlier = std::mem::take(&mut self.logs);
        for source in store.growing_logs(Moment(i64::MAX)).await? {
            let (attempt, started_at) = (source.attempt, source.started_at);
            let known = earlier.get_mut(&source.run).and_then(|tasks| tasks.remove(&source.task));
            let fresh = FollowedLog { attempt, started_at, offset: 0, latest: None };
            let mut log = known.filter(|log| log.attempt == attempt).unwrap_or(fresh);
            if log.offset < source.size {
                let reports = read(store, attempt, log.offset, (started_at, now)).await?;
                (log.offset, log.latest) = (source.size, reports.last().copied().or(log.latest));
            }
            self.logs.entry(source.run).or_default().insert(source.task, log);
        }
        Ok(())
    }

    /// Returns the latest report of a task's attempt that started at `since`.
    pub fn latest(&self, run: RunKey, task: &str, since: Moment) -> Option<ProgressReport> {
        self.logs.get(&run)?.get(task).filter(|log| log.started_at == since)?.latest
    }
}

/// Returns whether an ended attempt's log is worth searching.
pub fn may_have_reports(attempt: &Attempt) -> bool {
    attempt.ended_at.is_some_and(|end| end - attempt.started_at >= MIN_DURATION)
}

/// Returns a few of an ended attempt's reports, as the value of [`STORED_REPORTS`].
pub async fn to_store(
    store: &Store,
    attempt: AttemptKey,
    span: (Moment, Moment),
) -> Result<Option<String>, StoreError> {
    let reports = read(store, attempt, 0, span).await?;
    let kept = reports.iter().step_by(reports.len().div_ceil(MAX_STORED_REPORTS).max(1));
    let pairs = kept.map(|report| format!("{}:{}", report.elapsed.0, report.share));
    Ok(Some(Vec::from_iter(pairs).join(" ")).filter(|text| !text.is_empty()))
}

/// Returns the reports that were stored with an ended attempt.
pub fn stored_reports(features: &Features) -> Vec<ProgressReport> {
    let pairs = features.get(STORED_REPORTS).into_iter().flat_map(|text| text.split(' '));
    let reports = pairs.filter_map(|pair| {
        let (elapsed, share) = pair.split_once(':')?;
        Some(ProgressReport { share: share.parse().ok()?, elapsed: Millis(elapsed.parse().ok()?) })
    });
    reports.collect()
}

/// Returns the last report of each chunk from `offset`. A chunk's lines share one time.
async fn read(
    store: &Store,
    attempt: AttemptKey,
    offset: u64,
    (start, end): (Moment, Moment),
) -> Result<Vec<ProgressReport>, StoreError> {
    let (mut chunks, mut reports) =
        (pin!(store.log_chunks_with(attempt, offset, PREFIX)), Vec::new());
    while let Some(chunk) = chunks.try_next().await? {
        // A worker's clock may differ from the leader's.
        let elapsed = chunk.written_at.min(end).max(start) - start;
        let share = last_share(&String::from_utf8_lossy(&chunk.bytes));
        reports.extend(share.map(|share| ProgressReport { share, elapsed }));
    }
    Ok(reports)
}

/// Finds the last line that ends with a word such as `progress=0.4` or `progress=40%`. Other text,
/// such as a logger's time and level, may come before it.
fn last_share(text: &str) -> Option<f32> {
    // A line without its end may be cut within the number.
    let complete = &text[..text.rfind(['\n', '\r'])?];
    complete.rsplit(['\n', '\r']).find_map(|line| {
        let number = line.split_whitespace().next_back()?.strip_prefix(PREFIX)?;
        let (number, whole) =
            number.strip_suffix('%').map_or((number, 1.0), |percent| (percent, 100.0));
        Some(number.parse::<f32>().ok()? / whole).filter(|share| (0.0..=1.0).contains(share))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_whole_and_valid_line_counts() {
        for (text, expected) in [
            ("progress=0.1\nprogress=0.4\r\nrows=9\n", Some(0.4)),
            ("12:00:01 INFO progress=25% \n", Some(0.25)),
            ("progress=.5\rprogress=0.7", Some(0.5)),
            ("progress=0.2\nprogress=40\nprogress=-1\nprogress=NaN\nprogress=\n", Some(0.2)),
            ("in_progress=1\nprogress=0.4 of the first file\n", None),
        ] {
            assert_eq!(last_share(text), expected, "{text:?}");
        }
    }
}
