//! Metrics for firing alerts, the outbox and deliveries.

use landfall_alerting::channels::Channel;
use landfall_alerting::{Severity, label};
use landfall_app::access::policy::Viewer;
use landfall_app::records::DeliveryStatus;
use landfall_app::use_cases::statistics;
use landfall_app::{Call, Result, now};
use landfall_model::time::{Millis, Moment};
use prometheus::{Histogram, IntCounterVec, Registry, histogram_opts, opts};
use tokio::sync::Mutex;

use super::metric_set::{MetricSet, register_metric};

/// The longest delay between a delivery's end time and its commit.
const COMMIT_LAG: Millis = Millis::seconds(5);

/// Counted from the store at each scrape, while this node leads.
pub struct Deliveries {
    ended: IntCounterVec,
    delays: Histogram,
    counted_until: Mutex<Moment>,
}

impl Deliveries {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let ended = opts!(
            "landfall_alert_deliveries_total",
            "Messages that were sent or failed permanently."
        );
        let ended = register_metric(registry, IntCounterVec::new(ended, &["channel", "status"]))?;
        for channel in Channel::KEYS {
            for status in [DeliveryStatus::Sent, DeliveryStatus::Failed] {
                ended.with_label_values(&[channel, status.word()]);
            }
        }
        let delays = histogram_opts!(
            "landfall_alert_delivery_delay_seconds",
            "Time that a message spent in the outbox before it was sent.",
            vec![0.1, 0.5, 2.0, 10.0, 60.0, 300.0, 1800.0]
        );
        let delays = register_metric(registry, Histogram::with_opts(delays))?;
        Ok(Self { ended, delays, counted_until: Mutex::new(now()) })
    }

    /// Stops counting, since the new leader counts deliveries from now on.
    pub async fn pause(&self) {
        *self.counted_until.lock().await = now();
    }

    pub async fn count(&self, call: &Call<Viewer>) -> Result<()> {
        let mut from = self.counted_until.lock().await;
        let until = (now() - COMMIT_LAG).max(*from);
        let ended = statistics::ended_deliveries(call, *from, until).await?;
        for (channel, status, created, ended_at) in ended {
            self.ended.with_label_values(&[&channel, status.word()]).inc();
            if status == DeliveryStatus::Sent {
                self.delays.observe((ended_at - created).as_seconds());
            }
        }
        *from = until;
        Ok(())
    }
}

pub async fn write(metrics: &mut MetricSet, call: &Call<Viewer>) -> Result<()> {
    let firing = statistics::labels_of_firing(call).await?;
    let backlog = statistics::outbox_backlog(call).await?;
    let alerts = metrics.gauge("alerts_firing", "Alerts that fire, by kind.", ["kind", "severity"]);
    alerts.add(["SlaMissed", Severity::Critical.as_str()], 0.0);
    for labels in &firing {
        let value = |key| labels.get(key).map_or("", String::as_str);
        alerts.add([value(label::NAME), value(label::SEVERITY)], 1.0);
    }
    let waiting =
        metrics.gauge("alert_outbox_messages", "Messages that have yet to be sent.", ["channel"]);
    Channel::KEYS.iter().for_each(|channel| waiting.add([channel], 0.0));
    backlog.iter().for_each(|(channel, count, _)| waiting.add([channel], *count as f64));
    let oldest =
        backlog.iter().map(|&(.., created)| (now() - created).as_seconds()).fold(0.0, f64::max);
    let help = "The age of the oldest unsent message, or 0.";
    metrics.single("alert_outbox_oldest_age_seconds", help, oldest);
    Ok(())
}
