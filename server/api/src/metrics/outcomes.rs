//! SLA outcomes and forecast accuracy. These gauges are computed from the store, so a month's
//! attainment survives restarts and short Prometheus retention.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use landfall_app::access::policy::Viewer;
use landfall_app::records::ForecastedOutcome;
use landfall_app::use_cases::statistics;
use landfall_app::{AppError, Call, Result, now};
use landfall_model::time::Millis;
use tokio::sync::Mutex;

use super::metric_set::{MetricSet, owner, seconds};

const WINDOWS: [(&str, Millis); 3] =
    [("1d", Millis::days(1)), ("7d", Millis::days(7)), ("30d", MONTH)];
const MONTH: Millis = Millis::days(30);
const MAX_CAUSES: usize = 20;
/// How many of the latest outcomes, and of the latest attempts, are scored.
const SCORED_ROWS: u32 = 2000;
/// Results are cached for this multiple of the time they took to read.
const CACHE_TTL_FACTOR: u32 = 200;
const MAX_CACHE_TTL: Duration = Duration::from_mins(10);

/// The cached gauges and their expiry.
#[derive(Default)]
pub struct OutcomeMetrics(Arc<Mutex<Option<(MetricSet, Instant)>>>);

impl OutcomeMetrics {
    pub async fn read(&self, call: &Call<Viewer>) -> Result<MetricSet> {
        let (cached, call) = (Arc::clone(&self.0), call.clone());
        // Spawned, so that a query that outlasts one scrape still serves the next.
        let reading = tokio::spawn(async move {
            let (mut cached, started) = (cached.lock().await, Instant::now());
            if let Some((metrics, _)) = cached.as_ref().filter(|(_, until)| started < *until) {
                return Ok(metrics.clone());
            }
            let mut metrics = MetricSet::default();
            outcomes(&mut metrics, &call).await?;
            quality(&mut metrics, &call).await?;
            let lifetime = (started.elapsed() * CACHE_TTL_FACTOR).min(MAX_CACHE_TTL);
            *cached = Some((metrics.clone(), started + lifetime));
            Ok(metrics)
        });
        reading.await.map_err(AppError::internal)?
    }
}

async fn outcomes(metrics: &mut MetricSet, call: &Call<Viewer>) -> Result<()> {
    let help = "SLAs that have landed or fallen due in the past day, week and month.";
    let outcomes = metrics.gauge("sla_outcomes", help, ["owner", "window", "result"]);
    let misses =
        metrics.gauge("sla_misses", "Each SLA's misses in 30 days.", ["workflow", "task", "owner"]);
    for (window, length) in WINDOWS {
        for counts in statistics::sla_counts(call, now() - length).await? {
            let (owner, missed) = (owner(&counts.owner), (counts.settled - counts.met) as f64);
            outcomes.add([owner, window, "met"], counts.met as f64);
            outcomes.add([owner, window, "missed"], missed);
            if length == MONTH {
                misses.add([&counts.workflow, &counts.task, owner], missed);
            }
        }
    }
    let help = "Misses in 30 days by the owner of their cause, and by their own.";
    let charged = metrics.gauge("sla_misses_by_cause_owner", help, ["cause_owner", "owner"]);
    let mut causes = BTreeMap::<_, u32>::new();
    for counts in statistics::misses_by_cause(call, now() - MONTH).await? {
        let own = owner(&counts.owner);
        charged.add([owner(&counts.cause_owner), own], counts.misses as f64);
        *causes.entry((counts.cause, own.to_owned())).or_default() += counts.misses as u32;
    }
    let mut causes = Vec::from_iter(causes);
    causes.sort_by_key(|&(_, count)| Reverse(count));
    let help = "An owner's misses in 30 days by their root cause, for the commonest causes.";
    let gauge = metrics.gauge("sla_misses_by_cause", help, ["cause", "owner"]);
    let mut listed = BTreeMap::<_, usize>::new();
    for ((cause, owner), count) in &causes {
        let count_listed = listed.entry(owner).or_default();
        *count_listed += 1;
        if *count_listed <= MAX_CAUSES {
            gauge.add([cause, owner], (*count).into());
        }
    }
    Ok(())
}

async fn quality(metrics: &mut MetricSet, call: &Call<Viewer>) -> Result<()> {
    let slas = statistics::forecasted_outcomes(call, SCORED_ROWS).await?;
    let attempts = statistics::latest_landings(call, SCORED_ROWS).await?;
    let was_met =
        |sla: &ForecastedOutcome| f64::from(sla.landed_at.is_some_and(|at| at <= sla.deadline));
    // Each row is p10, p50, p90 and the actual value, in seconds.
    let landings = slas.iter().filter_map(|sla| {
        Some([sla.end_p10?, sla.end_p50?, sla.end_p90?, sla.landed_at?].map(seconds))
    });
    let durations = attempts.iter().filter_map(|attempt| {
        Some([
            attempt.duration_p10?,
            attempt.duration_p50?,
            attempt.duration_p90?,
            (attempt.ended_at - attempt.started_at).as_seconds(),
        ])
    });
    let help = "The latest SLA landings and durations that are scored.";
    let scored = metrics.gauge("forecast_scored", help, ["of"]);
    let covered =
        metrics.gauge("forecast_coverage_ratio", "The share within their 80% range.", ["of"]);
    let error =
        metrics.gauge("forecast_error_seconds", "The mean absolute error of their median.", ["of"]);
    let bias = metrics.gauge("forecast_bias_seconds", "The mean of actual minus median.", ["of"]);
    for (kind, all) in
        [("landing", Vec::from_iter(landings)), ("duration", Vec::from_iter(durations))]
    {
        let share = 1.0 / all.len() as f64;
        scored.add([kind], all.len() as f64);
        for [low, median, high, truth] in all {
            covered.add([kind], share * f64::from((low..=high).contains(&truth)));
            error.add([kind], share * (truth - median).abs());
            bias.add([kind], share * (truth - median));
        }
    }
    let help = "The mean squared error of SLAs' chances at their ticks.";
    let brier = metrics.gauge("forecast_brier_score", help, []);
    let help = "Scored SLAs, by the chance that they were given at their ticks.";
    let calibration = metrics.gauge("forecast_sla_outcomes", help, ["chance", "result"]);
    for sla in &slas {
        brier.add([], (sla.on_time_probability - was_met(sla)).powi(2) / slas.len() as f64);
        let band = ["0-20%", "20-40%", "40-60%", "60-80%", "80-100%"]
            [((sla.on_time_probability * 5.0) as usize).min(4)];
        calibration.add([band, "met"], was_met(sla));
        calibration.add([band, "missed"], 1.0 - was_met(sla));
    }
    Ok(())
}
