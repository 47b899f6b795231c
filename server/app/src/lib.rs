//! Landfall's use cases: all that the API and the pages can read or change.
//!
//! A use case is a function in [`use_cases`] whose first argument is a [`Call`]. The type of that
//! argument says which role it needs and whether it changes anything, and the function's name is
//! its action in the audit log. Only [`Context::handle`] makes a `Call`, after it has checked the
//! caller. Use cases check owners themselves, and mask secrets in what they return.

pub mod access;
mod app;
mod audit;
mod audit_limiter;
mod call;
mod context;
mod error;
mod forecast_cache;
mod idempotency;
mod log_search;
mod paging;
mod parse;
mod post_mortem;
mod public_url;
pub mod records;
mod search;
mod sla_status_cache;
pub mod use_cases;

pub use app::{App, Settings, Source};
pub use call::{Call, Request};
pub use context::Context;
pub use error::{AppError, ErrorBody, ErrorKind, ErrorReply, Result};
pub use idempotency::{IDEMPOTENCY_HEADER, IdempotencyKey, new_idempotency_key};
pub use landfall_engine::now;
pub use paging::{MAX_PAGE_SIZE, Page, Paging};
pub use public_url::PublicUrl;
pub use search::Search;
