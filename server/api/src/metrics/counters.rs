//! Counters since process start: requests, and attempts while this node leads.

use std::time::Duration;

use axum::http::StatusCode;
use landfall_app::App;
use landfall_model::state::AttemptStatus;
use prometheus::{
    Histogram, HistogramVec, IntCounterVec, IntGauge, Registry, histogram_opts, opts,
};

use super::alerting::Deliveries;
use super::metric_set::register_metric;
use super::outcomes::OutcomeMetrics;

pub(crate) struct Metrics {
    pub(super) registry: Registry,
    requests: IntCounterVec,
    durations: HistogramVec,
    pub(super) deliveries: Deliveries,
    pub(super) outcome_metrics: OutcomeMetrics,
}

impl Metrics {
    pub fn register(app: &App) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let requests =
            opts!("landfall_http_requests_total", "Requests answered, by route and status.");
        let durations = histogram_opts!(
            "landfall_http_request_duration_seconds",
            "Time until a reply began, by route.",
            vec![0.005, 0.025, 0.1, 0.5, 2.5, 10.0]
        );
        let build = opts!("landfall_build_info", "Always 1; the label gives the version.");
        let build = build.const_label("version", env!("CARGO_PKG_VERSION"));
        register_metric(&registry, IntGauge::with_opts(build))?.set(1);
        count_attempts(&registry, app)?;
        let requests = IntCounterVec::new(requests, &["operation", "code"]);
        Ok(Self {
            requests: register_metric(&registry, requests)?,
            durations: register_metric(&registry, HistogramVec::new(durations, &["operation"]))?,
            deliveries: Deliveries::register(&registry)?,
            outcome_metrics: OutcomeMetrics::default(),
            registry,
        })
    }

    pub fn count_request(&self, operation: &str, status: StatusCode, took: Duration) {
        self.requests.with_label_values(&[operation, status.as_str()]).inc();
        self.durations.with_label_values(&[operation]).observe(took.as_secs_f64());
    }
}

fn count_attempts(registry: &Registry, app: &App) -> prometheus::Result<()> {
    use AttemptStatus::{Cancelled, Failed, Lost, Success, TimedOut};
    let ended = opts!("landfall_attempts_total", "Ended attempts, by status.");
    let ended = register_metric(registry, IntCounterVec::new(ended, &["status"]))?;
    // A series that begins at 1 would show no increase.
    for status in [Success, Failed, TimedOut, Cancelled, Lost] {
        ended.with_label_values(&[status.word()]);
    }
    let waits = histogram_opts!(
        "landfall_attempt_wait_seconds",
        "Time that a ready attempt waited to start.",
        vec![0.01, 0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0]
    );
    let waits = register_metric(registry, Histogram::with_opts(waits))?;
    app.observe_attempts(
        move |wait| waits.observe(wait.as_seconds()),
        move |status| ended.with_label_values(&[status.word()]).inc(),
    );
    Ok(())
}
