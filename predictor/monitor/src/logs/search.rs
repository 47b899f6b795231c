//! Searches stored logs, the latest attempt first, a bounded stretch at a time.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::time::{Duration, Instant};

use landfall_project::Pattern;
use landfall_scheduler::time::Moment;
use landfall_store::{AttemptKey, LogSource, RunKey, Store, StoreError};
use tokio::task::yield_now;

use super::lines::{Lines, shown};

/// One call looks at no more attempts and bytes than these, and for no longer.
const MOST_ATTEMPTS: u32 = 1000;
const MOST_BYTES: usize = 32 << 20;
const LONGEST: Duration = Duration::from_secs(1);
/// Other work has its turn after each. It holds at least one whole line.
const PIECE: usize = 128 << 10;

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
    /// Of the line's first byte in its log.
    pub offset: u64,
    /// Of a long line, the part around the match.
    pub line: String,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub hits: Vec<Hit>,
    /// Where to go on, also when nothing was found in this stretch.
    pub next: Option<Place>,
}

/// The start of a line in an attempt's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    attempt: AttemptKey,
    offset: u64,
}

impl Search {
    /// At most `limit` lines, from `from` on.
    pub async fn run(
        &self,
        store: &Store,
        from: Option<Place>,
        limit: usize,
    ) -> Result<Found, StoreError> {
        let from = from.unwrap_or(Place { attempt: AttemptKey(i64::MAX), offset: 0 });
        let sources = store.logs_up_to(from.attempt, self.run, MOST_ATTEMPTS).await?;
        let (mut hits, mut bytes, began) = (Vec::new(), 0, Instant::now());
        for source in sources.iter().filter(|it| self.covers(it)) {
            let attempt = source.attempt;
            let mut lines = Lines::from(if attempt == from.attempt { from.offset } else { 0 });
            while lines.end() < source.size {
                let mut stop = None;
                if bytes >= MOST_BYTES || (bytes > 0 && began.elapsed() > LONGEST) {
                    return Ok(Found {
                        hits,
                        next: Some(Place { attempt, offset: lines.start() }),
                    });
                }
                let part = store.log(attempt, lines.end(), PIECE).await?;
                bytes += part.bytes.len();
                let is_last = part.bytes.len() < PIECE || part.next >= source.size;
                lines.push(&part.bytes, part.next, is_last, |offset, line| {
                    let found = stop.is_none().then(|| self.pattern.0.find(line)).flatten();
                    match found.map(|found| shown(line, found.range())) {
                        Some(_) if hits.len() == limit => stop = Some(Place { attempt, offset }),
                        Some(line) => hits.push(Hit { source: source.clone(), offset, line }),
                        None => {}
                    }
                });
                if stop.is_some() {
                    return Ok(Found { hits, next: stop });
                }
                yield_now().await;
                if is_last {
                    break;
                }
            }
        }
        let is_full = sources.len() == MOST_ATTEMPTS as usize;
        let last = sources.last().filter(|last| is_full && last.started_at >= self.since);
        let next = last.map(|last| Place { attempt: AttemptKey(last.attempt.0 - 1), offset: 0 });
        Ok(Found { hits, next })
    }

    fn covers(&self, source: &LogSource) -> bool {
        source.started_at >= self.since
            && self.workflow.as_ref().is_none_or(|it| *it == source.workflow)
            && self.task.as_ref().is_none_or(|it| *it == source.task)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.attempt, self.offset)
    }
}

impl FromStr for Place {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (attempt, offset) = text.split_once(':').unwrap_or((text, ""));
        Ok(Self { attempt: AttemptKey(attempt.parse()?), offset: offset.parse()? })
    }
}
