//! Forecasting: history, duration and failure models, simulation, explanation and backtest.
//!
//! Nothing here opens a file or reads a clock.

pub mod backtest;
mod cause;
mod expected_deadlines;
pub mod explain;
mod failure_update;
pub mod forecast;
pub mod former_names;
pub mod history;
pub mod input;
mod known_branches;
pub mod landings;
mod latest_start;
mod limit;
pub mod load;
mod memory_limit;
mod mend_by;
pub mod model;
mod normal;
pub mod priority_planner;
pub mod replay;
pub mod review;
pub mod risk;
pub mod row;
mod sampling;
mod simulation;
pub mod simulator;
pub mod usual_night;
pub mod volume;
pub mod what_if;
