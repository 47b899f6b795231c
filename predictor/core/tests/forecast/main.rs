//! Forecasts of small, made-up histories whose right answers are known.

mod arrivals;
mod branches;
mod contention;
mod durations;
mod explaining;
mod failures;
mod fan_out;
mod features;
mod fixture;
mod large_inputs;
mod leakage;
mod open_runs;
mod priority_planner;
mod progress;
mod project;
mod ranges;
mod repairs;
mod reviewing;
mod what_if;
mod without_project;
