//! Searches stored logs, latest attempt first, with a bounded amount of work per call.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::{Duration, Instant};

use landfall_model::time::Moment;
use landfall_project::Pattern;
use landfall_rules::logs::{LineSplitter, excerpt_around};
use landfall_store::{AttemptKey, LogSource, RunKey, Store, StoreError};
use tokio::task::yield_now;

/// The limits on one call.
const MAX_ATTEMPTS: u32 = 1000;
const MAX_BYTES: usize = 32 << 20;
const TIME_BUDGET: Duration = Duration::from_secs(1);
/// The search yields after each chunk. A chunk holds at least one whole line.
const CHUNK_BYTES: usize = 128 << 10;

/// Every field that is given must match.
#[derive(Clone, Debug)]
pub struct Search {
    pub pattern: Pattern,
    pub workflow: Option<String>,
    pub task: Option<String>,
    pub run: Option<RunKey>,
    /// Attempts that started before this are left out.
    pub since: Moment,
}

#[derive(Clone, Debug)]
pub struct Hit {
    pub source: LogSource,
    /// The offset of the line's first byte in the log.
    pub offset: u64,
    /// The line or, if it is long, the part around the match.
    pub line: String,
}

#[derive(Clone, Debug)]
pub struct SearchPage {
    pub hits: Vec<Hit>,
    /// The cursor of the next page. It can be set even if this page has no hits.
    pub next: Option<LogCursor>,
}

/// The start of a line in an attempt's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogCursor {
    attempt: AttemptKey,
    offset: u64,
}

impl Search {
    /// Returns up to `limit` matching lines, starting at `from`.
    pub async fn run(
        &self,
        store: &Store,
        from: Option<LogCursor>,
        limit: usize,
    ) -> Result<SearchPage, StoreError> {
        let from = from.unwrap_or(LogCursor { attempt: AttemptKey(i64::MAX), offset: 0 });
        let sources = store.logs_up_to(from.attempt, self.run, MAX_ATTEMPTS).await?;
        let (mut hits, mut bytes, started) = (Vec::new(), 0, Instant::now());
        for source in sources.iter().filter(|source| self.covers(source)) {
            let attempt = source.attempt;
            let mut lines =
                LineSplitter::from(if attempt == from.attempt { from.offset } else { 0 });
            while lines.end() < source.size {
                let mut stop = None;
                if bytes >= MAX_BYTES || (bytes > 0 && started.elapsed() > TIME_BUDGET) {
                    return Ok(SearchPage {
                        hits,
                        next: Some(LogCursor { attempt, offset: lines.start() }),
                    });
                }
                let part = store.log(attempt, lines.end(), CHUNK_BYTES).await?;
                bytes += part.bytes.len();
                let is_last = part.bytes.len() < CHUNK_BYTES || part.next >= source.size;
                lines.push(&part.bytes, part.next, is_last, |offset, line| {
                    let found = stop.is_none().then(|| self.pattern.0.find(line)).flatten();
                    match found.map(|found| excerpt_around(line, found.range())) {
                        Some(_) if hits.len() == limit => {
                            stop = Some(LogCursor { attempt, offset })
                        }
                        Some(line) => hits.push(Hit { source: source.clone(), offset, line }),
                        None => {}
                    }
                });
                if stop.is_some() {
                    return Ok(SearchPage { hits, next: stop });
                }
                yield_now().await;
                if is_last {
                    break;
                }
            }
        }
        let is_full = sources.len() == MAX_ATTEMPTS as usize;
        let last = sources.last().filter(|last| is_full && last.started_at >= self.since);
        let next =
            last.map(|last| LogCursor { attempt: AttemptKey(last.attempt.0 - 1), offset: 0 });
        Ok(SearchPage { hits, next })
    }

    fn covers(&self, source: &LogSource) -> bool {
        source.started_at >= self.since
            && self.workflow.as_ref().is_none_or(|workflow| *workflow == source.workflow)
            && self.task.as_ref().is_none_or(|task| *task == source.task)
    }
}

impl fmt::Display for LogCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.attempt, self.offset)
    }
}

impl FromStr for LogCursor {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (attempt, offset) = text.split_once(':').unwrap_or((text, ""));
        Ok(Self { attempt: AttemptKey(attempt.parse()?), offset: offset.parse()? })
    }
}
