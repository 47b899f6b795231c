//! Metrics from the latest forecast: each SLA's next deadline, risks and expected load.

use std::collections::{BTreeMap, HashSet};

use landfall_live::LiveForecast;
use landfall_predictor::explain::Limit;
use landfall_predictor::risk::Cause;
use landfall_predictor::row::Row;

use super::metric_set::{MetricSet, owner, seconds};

pub fn write(metrics: &mut MetricSet, live: &LiveForecast) {
    let help = "When the latest forecast was made.";
    metrics.single("forecast_timestamp_seconds", help, seconds(live.snapshot.at));
    metrics.single("forecast_duration_seconds", "Forecast run time.", live.took.as_secs_f64());
    let instances = live.snapshot.graph.plan().instance_count();
    metrics.single("forecast_instances", "Instances in the forecast.", instances as f64);
    slas(metrics, live);

    let help = "Tasks that are likely to fail or never run, by cause.";
    let risks = metrics.gauge("tasks_at_risk", help, ["cause"]);
    risks.add([Cause::Record.label()], 0.0);
    let mut counted = HashSet::new();
    for risk in &live.risks {
        let tasks = risk.tasks.iter().map(|task| (risk.cause, &task.workflow, &task.task));
        risks.add([risk.cause.label()], tasks.filter(|&task| counted.insert(task)).count() as f64);
    }

    for kind in ["pool", "queue"] {
        let help = "The most slots that are expected to be in use or waited for, within a day.";
        let peak = metrics.gauge(&format!("{kind}_forecast_peak_slots"), help, [kind]);
        for series in &live.load.series {
            if let ("pool", Limit::Pool(name)) | ("queue", Limit::Queue(name)) =
                (kind, &series.limit)
            {
                let wanted =
                    series.busy.iter().zip(&series.waiting).map(|(busy, waiting)| busy + waiting);
                peak.add([name], wanted.fold(0.0, f32::max).into());
            }
        }
    }
}

/// Reports each task's next deadline or, if none is ahead, its latest.
fn slas(metrics: &mut MetricSet, live: &LiveForecast) {
    let (forecast, mut next) = (&live.forecast, BTreeMap::<_, &Row>::new());
    let distance = |row: &Row| {
        row.deadline.map(|deadline| (deadline < row.as_of, (deadline - row.as_of).0.abs()))
    };
    for row in
        forecast.rows.iter().chain(&forecast.failed_slas).filter(|row| row.deadline.is_some())
    {
        let known = next.entry((&row.workflow, &row.task)).or_insert(row);
        if distance(row) < distance(known) {
            *known = row;
        }
    }
    let gauges = [
        ("on_time_probability", "The chance that an SLA meets its next deadline."),
        ("deadline_timestamp_seconds", "That deadline."),
        ("expected_timestamp_seconds", "An SLA's median landing time, if any."),
        ("importance", "An SLA's importance, from 1 to 5."),
        ("at_risk", "1 if an SLA is at risk under `sla_probability` and `sla_margin`, or else 0."),
    ];
    let gauges = gauges.map(|(name, help)| {
        metrics.gauge(&format!("sla_{name}"), help, ["workflow", "task", "owner"])
    });
    for row in next.into_values() {
        let expected = row.end.map(|[_, median, _]| seconds(median));
        let (deadline, importance) = (row.deadline.map(seconds), row.importance.map(f64::from));
        let at_risk = Some(row.is_at_risk(live.risk_rule()).into());
        let values = [row.on_time_probability, deadline, expected, importance, at_risk];
        for (gauge, value) in gauges.iter().zip(values) {
            value
                .into_iter()
                .for_each(|value| gauge.add([&row.workflow, &row.task, owner(&row.owner)], value));
        }
    }
}
