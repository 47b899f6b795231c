//! `SlaAtRisk`: a deadline that is still ahead will probably be missed.

use landfall_alerting::AlertKind::SlaAtRisk;
use landfall_alerting::catalogue::{self, length};
use landfall_alerting::{Alert, Severity, Term, annotation, label};
use landfall_model::state::InstanceState;
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::Progress;
use landfall_store::IncidentKind;

use super::alert_ext::AlertExt as _;
use super::briefing::is_downstream;
use super::context::RuleContext;
use super::estimate::{LandingEstimate, estimate, run_label_of, watched_slas};
use super::incidents::Incidents;

/// The rise in [`risk_score`] that sends the alert again.
const RENOTIFY_SCORE_INCREASE: u32 = 40;

pub fn at_risk(context: &RuleContext<'_>, incidents: &Incidents, raised: &mut Vec<Alert>) {
    for (instance, deadline) in watched_slas(context) {
        let (name, run) = (context.instance_name(instance), run_label_of(context, instance));
        let earlier = context.firing_alert(SlaAtRisk, [&name.0, &name.1, &run]);
        let incident = incidents.set.cause_of(&name).map(|(incident, _)| incident);
        if earlier.is_none() && incident.is_none() {
            continue;
        }
        let mut alert = (context.alert(SlaAtRisk, Severity::Warning, instance))
            .with_label(label::RUN, &run)
            .with_time(annotation::DEADLINE, deadline);
        let estimate = estimate(context, instance, deadline);
        raised.push(match (context.progress(instance), incident, estimate) {
            (Progress::Ended { ending: InstanceState::Success, at }, ..) if at <= deadline => {
                landed(alert, at, deadline)
            }
            (Progress::Ended { ending: InstanceState::Skipped, .. }, ..) => {
                alert.ended(catalogue::task_skipped())
            }
            // `SlaMissed` takes over after the deadline.
            _ if deadline < context.now => continue,
            _ if context.failure_of(instance).is_some_and(|failure| context.is_redone(failure)) => {
                alert.ended(catalogue::later_run_landed())
            }
            (_, _, None) => {
                raised.extend(earlier.cloned());
                continue;
            }
            (_, None, Some(estimate)) => {
                estimate.annotate(alert).ended_as(Term::ExpectedOnTime, catalogue::on_time_again())
            }
            (_, Some(incident), Some(estimate)) => {
                let score = risk_score(estimate, name.2, deadline);
                let notified = earlier
                    .map(Alert::level)
                    .filter(|level| score < level + RENOTIFY_SCORE_INCREASE);
                alert = estimate.annotate(alert).with(annotation::LEVEL, notified.unwrap_or(score));
                if estimate.is_blocked {
                    alert = alert.summary(match estimate.end {
                        Some(_) => catalogue::cannot_land_until_mended(),
                        None => catalogue::cannot_land(),
                    });
                    let mend_by = context.predictions.of(instance).mend_by;
                    if let Some(at) = mend_by.filter(|&at| at > context.now) {
                        alert = alert.with_time(
                            annotation::ON_TIME_IF_MENDED_BY,
                            Moment(at.0 / 1000 * 1000),
                        );
                    }
                }
                let is_urgent = estimate.is_blocked
                    || (estimate.is_hopeless() && incident.kind != IncidentKind::Slots);
                if is_urgent && !is_downstream(incident, &alert) {
                    alert = alert.critical();
                }
                incidents
                    .cause_of(context, instance, deadline)
                    .annotate(alert)
                    .in_incident(incident.id)
            }
        });
    }
    // The first alert with a fingerprint wins, so these end only those whose runs have left the plan.
    for alert in context.firing_alerts(SlaAtRisk) {
        // A pause has waived the SLA or outlasted it. Neither is a recovery.
        let workflow = alert.label(label::WORKFLOW).unwrap_or_default();
        let is_paused = context.snapshot.pauses.contains_key(workflow);
        let rows = alert.incident().and_then(|id| incidents.set.get(id));
        let rows = rows.into_iter().flat_map(|entry| entry.held_up.values());
        let row = rows.filter(|row| row.landed_at.is_some()).find(|row| {
            let deadline = || row.deadline.map(|deadline| deadline.timestamp().to_string());
            (alert.label(label::WORKFLOW), alert.label(label::TASK))
                == (Some(&*row.workflow), Some(&*row.task))
                && alert.annotation(annotation::DEADLINE) == deadline().as_deref()
        });
        let times = row.and_then(|row| row.landed_at.zip(row.deadline));
        if let Some((at, deadline)) = times.filter(|(at, deadline)| at <= deadline) {
            let alert = Alert { labels: alert.labels.clone(), ..Alert::default() };
            raised.push(landed(alert.with_time(annotation::DEADLINE, deadline), at, deadline));
        } else if is_paused {
            raised.push(alert.clone().expired());
        }
    }
}

fn landed(alert: Alert, at: Moment, deadline: Moment) -> Alert {
    let outcome = catalogue::landed_in_time(&length(deadline - at));
    alert.with_time(annotation::LANDED, at).ended_as(Term::LandedOnTime, outcome)
}

/// Returns the miss probability plus the lateness relative to the SLA window, both in percent.
/// Being blocked scores higher than any lateness.
fn risk_score(estimate: LandingEstimate, tick: Moment, deadline: Moment) -> u32 {
    let allowed = (deadline - tick).as_seconds().max(1.0);
    match estimate.end.filter(|_| !estimate.is_blocked) {
        _ if !estimate.is_reliable => 0,
        None => 300 + RENOTIFY_SCORE_INCREASE,
        Some([_, median, _]) => {
            let lateness = ((median - deadline).as_seconds() / allowed * 100.0).clamp(0.0, 200.0);
            ((1.0 - estimate.on_time_probability) * 100.0 + lateness).round() as u32
        }
    }
}
