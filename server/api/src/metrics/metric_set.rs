//! Gauges that are rebuilt for each scrape, so that removed items leave no stale series.

use landfall_model::time::Moment;
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Registry, opts};

#[derive(Clone, Default)]
pub struct MetricSet(Vec<GaugeVec>);

/// A gauge with `LABELS` labels.
pub struct Gauge<const LABELS: usize>(GaugeVec);

impl MetricSet {
    /// Adds a gauge named `landfall_{name}`.
    pub fn gauge<const LABELS: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; LABELS],
    ) -> Gauge<LABELS> {
        let gauge = GaugeVec::new(opts!(format!("landfall_{name}"), help), &labels);
        let gauge = gauge.expect("names are written here, and are valid");
        self.0.push(gauge.clone());
        Gauge(gauge)
    }

    pub fn single(&mut self, name: &str, help: &str, value: f64) {
        self.gauge(name, help, []).add([], value);
    }

    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn into_families(self) -> Vec<MetricFamily> {
        let families = self.0.iter().flat_map(GaugeVec::collect);
        families.filter(|family| !family.get_metric().is_empty()).collect()
    }
}

impl<const LABELS: usize> Gauge<LABELS> {
    pub fn add(&self, labels: [&str; LABELS], amount: f64) {
        self.0.with_label_values(&labels).add(amount);
    }
}

/// Adds a metric that lasts from one scrape to the next.
pub fn register_metric<Metric: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<Metric>,
) -> prometheus::Result<Metric> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

/// Returns the seconds since the Unix epoch.
pub fn seconds(moment: Moment) -> f64 {
    moment.0 as f64 / 1000.0
}

/// Returns a non-empty owner label, since Prometheus drops empty ones.
pub fn owner(owner: &Option<String>) -> &str {
    owner.as_deref().unwrap_or("none")
}
