//! What will happen: history, duration and failure models, the simulation and its backtest.
//!
//! Nothing here opens a file or reads a clock.

pub mod history;
