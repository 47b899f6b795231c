//! The dispatcher, on a virtual clock.

mod cases;
mod clearing;
mod invariants;
mod priorities;
mod scenario;
mod tables;
