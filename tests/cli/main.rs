//! End-to-end tests of the built command.

mod api;
mod browser;
mod contention;
mod dashboards;
mod dbt_artifacts;
mod definitions;
mod demo;
mod forecasting;
mod init;
mod reference;
mod sandbox;
mod service;
mod tasks;
mod trials;
mod tutorial;
mod usage;
