//! Prints each change in the status of tonight's SLAs.

use std::collections::BTreeMap;
use std::io::{self, Write as _};

use landfall_engine::{AttemptEvent, Engine, EngineEvent};
use landfall_live::Monitor;
use landfall_model::sla::RiskRule;
use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_predictor::row::Row;
use tokio::sync::broadcast::error::RecvError;

/// By tick and `workflow/task`: the deadline, and whether it was last reported at risk.
type Reported = BTreeMap<(Moment, String), (Moment, bool)>;

pub async fn follow(engine: Engine, monitor: Monitor) {
    let (mut forecasts, mut events) = (monitor.live_forecasts(), engine.events());
    let (mut reported, mut last_landing) = (Reported::new(), Moment::default());
    forecasts.mark_changed();
    loop {
        tokio::select! {
            Ok(()) = forecasts.changed() => {
                // A forecast begun before the last landing would report that SLA again.
                if let Some(live) = monitor.latest().filter(|live| live.snapshot.at > last_landing) {
                    for row in live.forecast.rows.iter().chain(&live.forecast.failed_slas) {
                        report_probability(row, live.risk_rule(), &mut reported);
                    }
                }
            }
            event = events.recv() => match event {
                Ok(EngineEvent::AttemptEnded(ended)) => {
                    last_landing = report_landing(&ended, &mut reported).unwrap_or(last_landing);
                }
                Err(RecvError::Closed) => return,
                _ => {}
            },
        }
    }
}

fn report_probability(row: &Row, rule: RiskRule, reported: &mut Reported) {
    let has_begun = row.scheduled_at <= row.as_of && !row.task.is_empty();
    let Some((deadline, chance)) = row.deadline.zip(row.on_time_probability).filter(|_| has_begun)
    else {
        return;
    };
    let key = (row.scheduled_at, format!("{}/{}", row.workflow, row.task));
    let was_at_risk = reported.get(&key).map(|&(_, is_at_risk)| is_at_risk);
    let is_at_risk =
        row.is_at_risk(if was_at_risk == Some(true) { rule.for_recovery() } else { rule });
    if was_at_risk == Some(is_at_risk) {
        return;
    }
    let expected = row.end.map_or("never".to_owned(), |[_, median, _]| clock(median));
    let detail =
        format!("{:.0}% likely by {}; expected {expected}", chance * 100.0, clock(deadline));
    print(row.as_of, if is_at_risk { "AT RISK" } else { "on track" }, &key.1, &detail);
    reported.insert(key, (deadline, is_at_risk));
}

/// Reports the success of a task with an SLA, and returns its landing time.
fn report_landing(ended: &AttemptEvent, reported: &mut Reported) -> Option<Moment> {
    let at = ended.attempt.ended_at.filter(|_| ended.state == InstanceState::Success)?;
    let key = (ended.run.tick, format!("{}/{}", ended.run.workflow, ended.attempt.task));
    let (deadline, _) = reported.remove(&key)?;
    let (verdict, side) = if at > deadline { ("MISSED", "late") } else { ("met", "early") };
    let margin = (deadline - at).as_seconds().abs();
    print(at, verdict, &key.1, &format!("landed {margin:.0}s {side}"));
    Some(at)
}

fn print(at: Moment, verdict: &str, task: &str, detail: &str) {
    let _ = writeln!(io::stdout(), "{:.0} SLA {verdict:8}  {task:28}  {detail}", at.timestamp());
}

fn clock(moment: Moment) -> String {
    moment.timestamp().strftime("%T").to_string()
}
