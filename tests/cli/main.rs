//! End-to-end tests of the built command.

mod definitions;
mod forecasting;
mod sandbox;
mod tasks;
mod usage;
