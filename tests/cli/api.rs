//! The HTTP API and the commands that use it, against a real `landfall serve`.

mod access;
mod alerting;
mod all_routes;
mod arrivals;
mod branches;
mod dbt;
mod drafts;
mod features;
mod following;
mod forecast;
mod idempotency;
mod incidents;
pub mod node;
mod operations;
mod pauses;
mod preflight;
mod progress;
mod publishing;
mod questions;
mod repository;
pub mod review;
mod roles;
mod secrets;
mod sources;
mod tables;
mod upgrading;
mod volumes;
