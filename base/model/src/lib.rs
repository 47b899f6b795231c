//! Types that every layer shares: times, states, tables and events. Nothing here does I/O or reads a
//! clock.

pub mod event;
pub mod named_enum;
pub mod sla;
pub mod state;
pub mod table;
pub mod time;
