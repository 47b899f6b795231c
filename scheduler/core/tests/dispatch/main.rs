//! The dispatcher, on a virtual clock.

mod invariants;
mod night;
mod priorities;
mod stories;
