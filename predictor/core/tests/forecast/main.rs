//! Forecasts of small, made-up histories whose right answers are known.

mod durations;
mod explaining;
mod failures;
mod features;
mod honesty;
mod nights;
mod open_runs;
mod project;
mod steering;
mod what_if;
mod without_project;
