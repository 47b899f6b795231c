//! Types that every layer shares: times, states and tables. Nothing here does I/O or reads a clock.

pub mod named_enum;
pub mod sla;
pub mod state;
pub mod table;
pub mod time;
