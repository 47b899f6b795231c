//! Caches the forecasts that clients are paging through, so that all pages are consistent.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use landfall_live::LiveForecast;
use landfall_model::time::Millis;

use crate::paging::bad_cursor;
use crate::{AppError, Page, Paging, Result};

const MAX_CACHED: usize = 4;
const CACHE_TTL: Millis = Millis::minutes(5);

#[derive(Default)]
pub(crate) struct ForecastCache(Mutex<VecDeque<Arc<LiveForecast>>>);

impl ForecastCache {
    /// Returns the forecast that a page belongs to, and the position of the page's first row.
    pub fn resume(
        &self,
        latest: Arc<LiveForecast>,
        paging: &Paging,
    ) -> Result<(Arc<LiveForecast>, usize)> {
        let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cached.retain(|live| latest.snapshot.at - live.snapshot.at < CACHE_TTL);
        let Some(cursor) = paging.after::<String>()? else { return Ok((latest, 0)) };
        let (id, last) = cursor
            .split_once(':')
            .and_then(|(id, last)| Some((id, last.parse::<u32>().ok()?)))
            .ok_or_else(bad_cursor)?;
        let live = cached.iter().find(|live| live.id() == id).cloned();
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
            let mut cached = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            cached.retain(|other| !Arc::ptr_eq(other, live));
            cached.push_front(Arc::clone(live));
            cached.truncate(MAX_CACHED);
        }
        page
    }
}
