//! Cursor pagination.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::error::{AppError, Result};

/// The largest `limit`.
pub const MAX_PAGE_SIZE: u32 = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    #[schema(required)]
    pub next: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The maximum number of items to return.
    #[serde(default = "usual_limit")]
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub(crate) limit: u32,
    /// The `next` value of the previous page.
    cursor: Option<String>,
}

pub(crate) fn bad_cursor() -> AppError {
    AppError::invalid("cursor: it must be the `next` value of an earlier page")
}

/// Encodes a key in hexadecimal, so that it is safe in a URL.
fn cursor(key: impl ToString) -> String {
    hex::encode(key.to_string())
}

fn usual_limit() -> u32 {
    100
}

impl Paging {
    /// A whole list as one page.
    pub const ALL: Self = Self::first(u32::MAX - 1);

    pub const fn first(limit: u32) -> Self {
        Self { limit, cursor: None }
    }

    pub fn new(limit: u32, cursor: Option<&str>) -> Self {
        Self { limit, cursor: cursor.map(str::to_owned) }
    }

    /// The page that follows the item with this key.
    pub fn following(limit: u32, key: Option<impl ToString>) -> Self {
        Self { limit, cursor: key.map(cursor) }
    }

    /// Rejects a `limit` outside the allowed range.
    pub fn validated(self) -> Result<Self> {
        match self.limit {
            1..=MAX_PAGE_SIZE => Ok(self),
            _ => Err(AppError::invalid(format!("limit: it must be from 1 to {MAX_PAGE_SIZE}"))),
        }
    }

    /// Returns how many records to fetch: one extra, to detect whether another page follows.
    pub(crate) fn fetch_limit(&self) -> u32 {
        self.limit + 1
    }

    /// Returns the key of the previous page's last item.
    pub(crate) fn after<K: FromStr>(&self) -> Result<Option<K>> {
        let key = |cursor| String::from_utf8(hex::decode(cursor).ok()?).ok()?.parse().ok();
        self.cursor.as_ref().map(|cursor| key(cursor).ok_or_else(bad_cursor)).transpose()
    }

    /// Builds a page from the `records` that follow [`Paging::after`].
    pub(crate) fn page<R, K: ToString>(
        &self,
        records: impl IntoIterator<Item = R>,
        key: impl Fn(&R) -> K,
    ) -> Page<R> {
        let mut records = records.into_iter();
        let items: Vec<R> = records.by_ref().take(self.limit as usize).collect();
        let last = records.next().and(items.last());
        let next = last.map(key);
        Page::before(items, next)
    }

    /// Builds a page of an in-memory list, using positions as keys.
    pub(crate) fn slice<R>(&self, all: impl IntoIterator<Item = R>) -> Result<Page<R>> {
        let first = self.after::<usize>()?.map_or(0, |last| last.saturating_add(1));
        Ok(self.page(all.into_iter().enumerate().skip(first), |entry| entry.0).map(|entry| entry.1))
    }
}

impl<T> Page<T> {
    /// Builds a page. [`Paging::after`] returns `next` for the following page.
    pub(crate) fn before(items: Vec<T>, next: Option<impl ToString>) -> Self {
        Self { items, next: next.map(cursor) }
    }

    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}
