//! The dispatcher, on a virtual clock.

mod cases;
mod invariants;
mod priorities;
mod scenario;
