//! What will happen: history, duration and failure models, the simulation, its causes and its backtest.
//!
//! Nothing here opens a file or reads a clock.

pub mod backtest;
pub mod explain;
pub mod forecast;
pub mod former_names;
pub mod history;
mod latest_start;
pub mod load;
pub mod model;
mod normal;
pub mod past;
pub mod risk;
pub mod row;
pub mod scene;
mod simulation;
pub mod steering;
pub mod study;
pub mod what_if;
