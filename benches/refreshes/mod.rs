//! Reads what a service says about its forecasts.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context as _, Result};

use crate::service::{Service, mebibytes, wait_until};

/// Asks for no rows, because the service keeps a forecast of which a client has read only a part.
pub fn wait_for_forecast(service: &Service) -> Result<()> {
    wait_until(|| Ok(service.first("workflows?limit=1")?.as_object().map(drop)))?;
    wait_until(|| {
        let status = service.request("/api/v1/forecast?workflow=none", None)?.status();
        Ok(status.is_success().then_some(()))
    })
}

/// The first scrape starts a review of past nights, which would disturb what is timed next. Waits
/// for it, returns the peak MiB so far, and resets that peak.
pub fn wait_for_review(service: &Service) -> Result<f64> {
    wait_until(|| {
        sleep(Duration::from_secs(1));
        let metrics = service.request("/metrics", None)?.text()?;
        Ok(metrics.contains("landfall_review_last_day").then_some(()))
    })?;
    let peak = mebibytes(&service.process, "VmHWM")?;
    fs::write(format!("/proc/{}/clear_refs", service.process.id()), "5")?;
    Ok(peak)
}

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
