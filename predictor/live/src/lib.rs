//! The live forecast. It learns from attempts as they end, simulates the leader's snapshots, gives
//! priorities back, and records each forecast and SLA outcome.
//!
//! Scheduling never waits for it. If it fails or lags, graph priorities take over.

mod background;
mod basis;
mod container_starts;
mod error;
mod evidence;
mod far_ticks;
mod findings;
mod fleet;
mod forecast_recorder;
mod forecaster;
mod learner;
mod live_forecast;
mod model_cache;
mod monitor;
pub mod past;
mod profiles;
mod progress;
mod publisher;
mod questions;
pub mod records;
mod refresh_interval;
mod remedies;
mod reviewer;
mod sla_recorder;
mod started_runs;
mod upkeep;

use error::ForecastError;
pub use evidence::Evidence;
pub use findings::{Finding, Readings};
pub use fleet::Fleet;
pub use live_forecast::{EVENT_FIRING_WINDOW, FastSuccess, LiveForecast, Sla};
pub use monitor::Monitor;
pub use profiles::{model_settings, task_profile};
pub use questions::{Answer, Draft, Question, WhatIfRequest};
pub use remedies::Remedies;
pub use reviewer::{Reviewer, WINDOW_DAYS};
