//! Types that every layer shares: times and states. Nothing here does I/O or reads a clock.

pub mod time;
