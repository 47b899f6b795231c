//! Landfall's HTTP API: its routes, wire types and access control.
//!
//! A group of routes is a file in [`routes`], which also holds the types that it sends and
//! receives. Every route says who may call it, and passes through one guard that recognises the
//! caller, limits the request, and writes the audit log and the metrics. The OpenAPI document is
//! made from the same list as the router, so neither can have a route that the other lacks.

pub mod access;
mod api;
mod audit;
mod error;
mod extract;
mod guard;
mod idempotency;
mod listen;
mod metrics;
mod openapi;
mod paging;
mod route;
pub mod routes;

pub use api::{Api, Settings, Source};
pub use error::{ErrorBody, ErrorReply};
pub use idempotency::{IDEMPOTENCY_HEADER, new_idempotency_key};
pub use listen::serve;
pub use paging::{MAX_PAGE_SIZE, Page};
pub use route::router;
