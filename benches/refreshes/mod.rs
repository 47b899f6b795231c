//! Reads what a service says about its forecasts.

use anyhow::{Context as _, Result};

use crate::service::Service;

/// The value of `landfall_forecast_NAME`.
pub fn forecast_metric(service: &Service, name: &str) -> Result<f64> {
    let (metrics, prefix) =
        (service.request("/metrics", None)?.text()?, format!("landfall_forecast_{name} "));
    let value = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
    Ok(value.context("there is no forecast")?.parse()?)
}

pub fn median_and_worst(values: &[f64]) -> (f64, f64) {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], values[values.len() - 1])
}
