//! The figures behind the metrics and the accuracy page, as plain records.

use std::collections::BTreeMap;

use landfall_alerting::Labels;
use landfall_engine::{EngineEvent, Health, LoopHealth, Status, WorkerStatus};
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Moment};
use landfall_store::{CauseCounts, DeliveryStatus, ForecastedOutcome, Landing, Origin, SlaCounts};
use tokio::sync::broadcast::error::RecvError;

use crate::access::policy::Viewer;
use crate::{App, Call, Result};

/// Returns the health of this node and of its loops. For numbers only: messages are not masked.
pub fn node_health(call: &Call<Viewer>) -> (Health, BTreeMap<String, LoopHealth>) {
    (call.engine().health(), call.engine().supervisor().loops())
}

/// Returns the scheduler's counts and its workers. For numbers only: messages are not masked.
pub async fn scheduler_status(call: &Call<Viewer>) -> Result<(Status, Vec<WorkerStatus>)> {
    Ok((call.engine().status().await?, call.engine().workers().await?))
}

pub async fn sla_counts(call: &Call<Viewer>, since: Moment) -> Result<Vec<SlaCounts>> {
    Ok(call.store().sla_counts(since).await?)
}

pub async fn forecasted_outcomes(
    call: &Call<Viewer>,
    limit: u32,
) -> Result<Vec<ForecastedOutcome>> {
    Ok(call.store().forecasted_outcomes(limit).await?)
}

pub async fn latest_landings(call: &Call<Viewer>, limit: u32) -> Result<Vec<Landing>> {
    Ok(call.store().latest_landings(limit).await?)
}

pub async fn labels_of_firing(call: &Call<Viewer>) -> Result<Vec<Labels>> {
    Ok(call.store().firing_alert_labels().await?)
}

pub async fn misses_by_cause(call: &Call<Viewer>, since: Moment) -> Result<Vec<CauseCounts>> {
    Ok(call.store().misses_by_cause(since).await?)
}

/// Returns, by channel, how many messages have yet to be sent and when the oldest was made.
pub async fn outbox_backlog(call: &Call<Viewer>) -> Result<Vec<(String, u64, Moment)>> {
    Ok(call.store().outbox_backlog().await?)
}

/// Returns the channel, status, creation and end time of the deliveries that ended in this period.
pub async fn ended_deliveries(
    call: &Call<Viewer>,
    from: Moment,
    to: Moment,
) -> Result<Vec<(String, DeliveryStatus, Moment, Moment)>> {
    Ok(call.store().ended_deliveries(from, to).await?)
}

impl App {
    /// Reports how long each attempt waited to start, and how each ended, while this node leads.
    /// Test runs are left out.
    pub fn observe_attempts(
        &self,
        on_start: impl Fn(Millis) + Clone + Send + 'static,
        on_end: impl Fn(AttemptStatus) + Clone + Send + 'static,
    ) {
        tokio::spawn(self.engine().supervise("attempt_metrics", move |engine| {
            let (on_start, on_end, mut events) =
                (on_start.clone(), on_end.clone(), engine.events());
            async move {
                loop {
                    match events.recv().await {
                        Ok(EngineEvent::AttemptStarted(start))
                            if start.run.origin != Origin::Test =>
                        {
                            on_start(start.attempt.started_at - start.attempt.ready_at);
                        }
                        Ok(EngineEvent::AttemptEnded(end)) if end.run.origin != Origin::Test => {
                            on_end(end.attempt.status);
                        }
                        Err(RecvError::Closed) => return,
                        _ => {}
                    }
                }
            }
        }));
    }
}
