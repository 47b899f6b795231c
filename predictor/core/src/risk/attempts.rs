//! What the models say of coming attempts: past the timeout, out of memory, or likely to fail.

use indexmap::IndexMap;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::time::Millis;

use super::{Cause, LIKELY};
use crate::forecast::Forecast;
use crate::model::Models;
use crate::scene::{Hazard, Scene};

/// A smaller chance of running out of memory is not worth simulating.
const NEGLIGIBLE: f64 = 0.01;

/// One for each task and cause. It has the evidence and the probability of the earliest instance.
pub fn hazards(scene: &Scene<'_>, models: &Models, forecast: &Forecast) -> Vec<Hazard> {
    let mut found = IndexMap::new();
    let rows = forecast.subjects.iter().zip(&forecast.rows).zip(&forecast.perils);
    for ((&(_, instance), row), perils) in rows {
        let Some(instance) = instance else { continue };
        for (cause, chance) in [(Cause::Timeout, perils.timeout), (Cause::Record, perils.chance)] {
            let probability = f64::from(chance);
            // The duration of a task that has never succeeded is a guess, and no evidence.
            let is_guess = cause == Cause::Timeout
                && models.successes(scene.instances[instance.index()].task) == 0;
            if probability < LIKELY || is_guess {
                continue;
            }
            let hazard = found.entry((scene.instances[instance.index()].task, cause));
            let hazard = hazard.or_insert_with(|| {
                let evidence = match scene.plan().timeout(instance).zip(row.duration) {
                    Some((timeout, seconds)) if cause == Cause::Timeout => {
                        let [low, _, high] = seconds.map(Millis::from_seconds);
                        format!("it should take {low} to {high}, and its timeout is {timeout}")
                    }
                    _ => record(scene, models, instance),
                };
                Hazard { cause, evidence, probability, instances: Vec::new() }
            });
            hazard.instances.push(instance);
        }
    }
    found.into_values().collect()
}

/// The tasks whose peak memory is heading for their limit.
pub fn memory_hazards(scene: &Scene<'_>, models: &Models) -> impl Iterator<Item = Hazard> {
    let mut limited = IndexMap::<_, Vec<InstanceId>>::new();
    for (instance, own) in scene.plan().instances().zip(&scene.instances) {
        if let Some(limit) = own.memory_limit.filter(|_| scene.is_unfinished(instance)) {
            limited.entry((own.task, limit)).or_default().push(instance);
        }
    }
    limited.into_iter().filter_map(|((task, limit), instances)| {
        let peak = models.next_peak(task)?;
        let probability = Some(peak.chance_above(limit)).filter(|&it| it > NEGLIGIBLE)?;
        let trend = match (peak.growth - 1.0) * 100.0 {
            percent @ 0.5.. => format!("grows by {percent:.0}% a run, and "),
            _ => String::new(),
        };
        let [next, limit] = [peak.bytes, limit as f64].map(|bytes| bytes / f64::from(1 << 20));
        let evidence =
            format!("its peak memory {trend}should reach {next:.0} of its {limit:.0} MiB");
        Some(Hazard { cause: Cause::Memory, evidence, probability, instances })
    })
}

fn record(scene: &Scene<'_>, models: &Models, instance: InstanceId) -> String {
    let (omens, mut parts) = (models.omens(&scene.subject(instance)), Vec::new());
    match scene.dispatcher.failures(instance) {
        0 => {}
        1 => parts.push("it has failed once in this run".to_owned()),
        count => parts.push(format!("it has failed {count} times in this run")),
    }
    if omens.streak >= 2 {
        parts.push(format!("it failed in each of its last {} runs", omens.streak));
    } else if omens.failures > 0 {
        parts.push(format!("it failed in {} of its last {} runs", omens.failures, omens.attempts));
    }
    if omens.new_release {
        parts.push("it has changed since it last succeeded".to_owned());
    }
    parts.extend(omens.troubled_connection.map(|name| format!("tasks on `{name}` are failing")));
    if parts.is_empty() { "tasks of its workflow often fail".to_owned() } else { parts.join("; ") }
}
