//! Caches the forecasts that clients are paging through, so that all pages are consistent.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use landfall_live::LiveForecast;
use tokio::time::{Instant, sleep};

use crate::paging::bad_cursor;
use crate::{AppError, Page, Paging, Result};

const MAX_CACHED: usize = 4;
const CACHE_TTL: Duration = Duration::from_mins(5);
const EXPIRY_CHECKS_PER_TTL: u32 = 30;

#[derive(Default)]
pub(crate) struct ForecastCache(Entries<LiveForecast>);

/// The most recently used comes first.
struct Entries<T>(Arc<Mutex<VecDeque<Entry<T>>>>);

/// A value, and the time of its last use.
type Entry<T> = (Arc<T>, Instant);

impl ForecastCache {
    /// Returns the forecast that a page belongs to, and the position of the page's first row.
    pub fn resume(
        &self,
        latest: Arc<LiveForecast>,
        paging: &Paging,
    ) -> Result<(Arc<LiveForecast>, usize)> {
        let Some(cursor) = paging.after::<String>()? else { return Ok((latest, 0)) };
        let (id, last) = cursor
            .split_once(':')
            .and_then(|(id, last)| Some((id, last.parse::<u32>().ok()?)))
            .ok_or_else(bad_cursor)?;
        let live = self.0.lock().iter().find(|(live, _)| live.id() == id).map(|own| own.0.clone());
        let gone = || AppError::conflict("that forecast has expired; start from the first page");
        Ok((live.ok_or_else(gone)?, last as usize + 1))
    }

    /// Builds a page from numbered rows, and caches their forecast if another page follows.
    pub fn page<T>(
        &self,
        live: &Arc<LiveForecast>,
        paging: &Paging,
        rows: impl Iterator<Item = (usize, T)>,
    ) -> Page<(usize, T)> {
        let page = paging.page(rows, |(at, _)| format!("{}:{at}", live.id()));
        if page.next.is_some() {
            self.0.keep(live, CACHE_TTL);
        }
        page
    }
}

impl<T: Send + Sync + 'static> Entries<T> {
    /// Entries expire without a further request, because a large forecast takes tens of megabytes.
    fn keep(&self, value: &Arc<T>, ttl: Duration) {
        let mut entries = self.lock();
        if entries.is_empty() {
            tokio::spawn(Self(Arc::clone(&self.0)).expire_until_empty(ttl));
        }
        entries.retain(|(other, _)| !Arc::ptr_eq(other, value));
        entries.push_front((Arc::clone(value), Instant::now()));
        entries.truncate(MAX_CACHED);
    }

    async fn expire_until_empty(self, ttl: Duration) {
        loop {
            sleep(ttl / EXPIRY_CHECKS_PER_TTL).await;
            let mut entries = self.lock();
            entries.retain(|(_, used_at)| used_at.elapsed() < ttl);
            if entries.is_empty() {
                return;
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Entry<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_entry_is_freed_without_another_request() {
        let (entries, value, ttl) = (Entries::default(), Arc::new(()), Duration::from_millis(30));
        for _ in 0..2 {
            let began = Instant::now();
            entries.keep(&value, ttl);
            while Arc::strong_count(&value) > 1 {
                assert!(began.elapsed() < Duration::from_mins(1), "it is still kept");
                sleep(ttl / 10).await;
            }
            assert!(began.elapsed() >= ttl);
        }
    }
}
