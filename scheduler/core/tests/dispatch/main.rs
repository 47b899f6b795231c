//! The dispatcher, on a virtual clock.

mod cases;
mod clearing;
mod events;
mod fan_out;
mod invariants;
mod priorities;
mod scenario;
mod tables;
