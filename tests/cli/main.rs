//! End-to-end tests of the built command.

mod sandbox;
mod tasks;
mod usage;
