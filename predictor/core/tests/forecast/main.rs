//! Forecasts of small, made-up histories whose right answers are known.

mod durations;
mod honesty;
mod nights;
mod open_runs;
mod project;
mod without_project;
