//! Metrics of the API and the scheduler. Their series are bounded by routes, pools and queues.

use std::time::Duration;

use axum::http::StatusCode;
use landfall_engine::{Engine, Role, SlotUse};
use landfall_store::InstanceState;
use prometheus::{GaugeVec, HistogramVec, IntCounterVec, IntGauge, Registry, histogram_opts, opts};

/// A scrape that cannot have the status in this time goes without it.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Metrics {
    requests: IntCounterVec,
    durations: HistogramVec,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let requests = IntCounterVec::new(
            opts!("landfall_http_requests_total", "Requests answered, by route and status."),
            &["operation", "code"],
        )?;
        let durations = HistogramVec::new(
            histogram_opts!(
                "landfall_http_request_duration_seconds",
                "Time until a reply began, by route.",
                vec![0.005, 0.025, 0.1, 0.5, 2.5, 10.0]
            ),
            &["operation"],
        )?;
        let build = opts!("landfall_build_info", "Always 1; the label gives the version.");
        let build = IntGauge::with_opts(build.const_label("version", env!("CARGO_PKG_VERSION")))?;
        build.set(1);
        registry.register(Box::new(requests.clone()))?;
        registry.register(Box::new(durations.clone()))?;
        registry.register(Box::new(build))?;
        Ok(Self { requests, durations })
    }

    pub fn count_request(&self, operation: &str, status: StatusCode, took: Duration) {
        self.requests.with_label_values(&[operation, status.as_str()]).inc();
        self.durations.with_label_values(&[operation]).observe(took.as_secs_f64());
    }
}

/// Made anew for each scrape, so that a pool that is gone leaves no series behind.
pub(crate) async fn of_scheduler(engine: &Engine) -> prometheus::Result<Registry> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| -> prometheus::Result<GaugeVec> {
        let gauge = GaugeVec::new(opts!(format!("landfall_{name}"), help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let single = |name: &str, help: &str, value: f64| {
        gauge(name, help, &[]).map(|gauge| gauge.with_label_values::<&str>(&[]).set(value))
    };
    let health = engine.health();
    single("leader", "1 if this node leads.", f64::from(health.role == Role::Leader))?;
    single("stalled", "1 while dispatch is paused by a fault.", health.stalled.is_some().into())?;
    let progress = health.last_progress.0 as f64 / 1000.0;
    single("last_progress_timestamp_seconds", "When the scheduler's loop last turned.", progress)?;
    let Ok(Ok(status)) = tokio::time::timeout(PATIENCE, engine.status()).await else {
        return Ok(registry);
    };
    let problems = status.release.map_or(0, |release| release.problems.len());
    single("release_problems", "Errors in the current release's files.", problems as f64)?;
    single("workflows", "Workflows in the current release.", status.workflows as f64)?;
    single("paused_workflows", "Workflows that are paused.", status.paused.len() as f64)?;
    single("open_runs", "Runs that have not ended.", status.open_runs as f64)?;
    let instances = gauge("open_run_instances", "Instances of open runs, by state.", &["state"])?;
    let idle = [(InstanceState::Waiting, 0), (InstanceState::Running, 0)];
    for (state, count) in idle.into_iter().chain(status.instances) {
        instances.with_label_values(&[state.word()]).set(count as f64);
    }
    for (kind, all) in [("pool", status.pools), ("queue", status.queues)] {
        let limit = gauge(&format!("{kind}_slots"), &format!("Slots of each {kind}."), &[kind])?;
        let used = gauge(&format!("{kind}_slots_in_use"), "Slots that attempts hold.", &[kind])?;
        for SlotUse { name, slots, in_use } in all {
            limit.with_label_values(&[&name]).set(slots.into());
            used.with_label_values(&[&name]).set(in_use.into());
        }
    }
    Ok(registry)
}
