//! Landfall's HTTP API: routes over the use cases of `landfall-app`, OpenAPI and metrics.
//!
//! The router and the OpenAPI document are made from one list of routes, so they cannot differ.

mod cookies;
mod guard;
mod incoming;
mod listen;
mod metrics;
mod openapi;
mod route;
mod router;
mod routes;
mod site;
mod tls;

pub use listen::serve;
pub use router::router;
pub use tls::{Certificate, CertificateFiles};
