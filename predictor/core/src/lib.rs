//! What will happen: history, duration and failure models, the simulation and its backtest.
//!
//! Nothing here opens a file or reads a clock.

pub mod backtest;
pub mod forecast;
pub mod history;
mod latest_start;
pub mod model;
mod normal;
pub mod past;
pub mod row;
pub mod scene;
mod simulation;
