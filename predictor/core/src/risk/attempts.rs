//! Risks that the models predict: timeouts and frequent failures.

use indexmap::IndexMap;
use landfall_model::time::Millis;
use landfall_scheduler::plan::InstanceId;

use crate::cause::Cause;
use crate::forecast::Forecast;
use crate::input::{KnownFailureCause, SimulationInput};
use crate::model::Models;

/// The minimum probability for listing a statistical risk. Known causes are always listed.
pub const MIN_LISTED_PROBABILITY: f64 = 0.25;

/// Returns one entry per task and cause, with the earliest instance's evidence and probability.
pub fn failure_causes(
    input: &SimulationInput<'_>,
    models: &Models,
    forecast: &Forecast,
) -> Vec<KnownFailureCause> {
    let mut causes = IndexMap::new();
    let rows = forecast.subjects.iter().zip(&forecast.rows).zip(&forecast.failure_probabilities);
    for ((&(_, instance), row), failure) in rows {
        let Some(instance) = instance else { continue };
        for (cause, chance) in
            [(Cause::Timeout, failure.timeout), (Cause::Record, failure.statistical)]
        {
            let probability = f64::from(chance);
            // A task that has never succeeded has only a guessed duration, so ignore its timeout.
            let is_guess = cause == Cause::Timeout && models.successes(input.task(instance)) == 0;
            if probability < MIN_LISTED_PROBABILITY || is_guess {
                continue;
            }
            let known = causes.entry((input.task(instance), cause));
            let known = known.or_insert_with(|| {
                let evidence = match input.plan().timeout(instance).zip(row.duration) {
                    Some((timeout, seconds)) if cause == Cause::Timeout => {
                        let [low, _, high] = seconds.map(Millis::from_seconds);
                        format!("it should take {low} to {high}, and its timeout is {timeout}")
                    }
                    _ => describe_failure_history(input, models, instance),
                };
                KnownFailureCause {
                    cause,
                    finding: None,
                    evidence,
                    probability,
                    instances: Vec::new(),
                }
            });
            known.instances.push(instance);
        }
    }
    causes.into_values().collect()
}

fn describe_failure_history(
    input: &SimulationInput<'_>,
    models: &Models,
    instance: InstanceId,
) -> String {
    let (evidence, mut parts) = (models.failure_evidence(&input.subject(instance)), Vec::new());
    match input.dispatcher.failures(instance) {
        0 => {}
        1 => parts.push("it has failed once in this run".to_owned()),
        count => parts.push(format!("it has failed {count} times in this run")),
    }
    if evidence.streak >= 2 {
        parts.push(format!("it failed in each of its last {} runs", evidence.streak));
    } else if evidence.failures > 0 {
        parts.push(format!(
            "it failed in {} of its last {} runs",
            evidence.failures, evidence.attempts
        ));
    }
    if evidence.new_release {
        parts.push("it has changed since it last succeeded".to_owned());
    }
    parts.extend(evidence.failing_connection.map(|name| format!("tasks on `{name}` are failing")));
    if parts.is_empty() { "tasks of its workflow often fail".to_owned() } else { parts.join("; ") }
}
