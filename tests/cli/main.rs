//! End-to-end tests of the built command.

mod forecasting;
mod definitions;
mod sandbox;
mod tasks;
mod usage;
