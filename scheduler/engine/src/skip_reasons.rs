//! Why the instances on a branch were skipped. Nothing stores that, so it is worked out again.

use std::collections::HashMap;

use landfall_model::state::InstanceState;
use landfall_store::{Instance, Run, Store};

use crate::error::Result;
use crate::releases::WorkflowVersion;
use crate::{InstanceName, Why};

/// Returns the reasons by task. An instance that someone marked as skipped may have none.
pub(crate) async fn skip_reasons(
    store: &Store,
    run: &Run,
    version: &WorkflowVersion,
    instances: &[Instance],
) -> Result<HashMap<String, Why>> {
    let outputs: HashMap<_, _> = store.outputs_of(run.id).await?.into_iter().collect();
    let skipped = instances.iter().filter(|instance| instance.state == InstanceState::Skipped);
    let skipped: HashMap<_, _> = skipped.map(|instance| (&instance.task, instance)).collect();
    let name = |task: &String| InstanceName {
        workflow: run.workflow.clone(),
        task: task.clone(),
        run: Some(run.id),
        scheduled_at: Some(run.tick),
        paused: false,
    };
    let why = |instance: &Instance| {
        let position = instance.position as usize;
        let task = version
            .workflow
            .tasks
            .get(position)
            .filter(|task| task.name == instance.task && task.is_on_branch())?;
        let before = Vec::from_iter(
            instance.upstream.iter().filter(|task| skipped.contains_key(task)).map(name),
        );
        let own = || {
            instance
                .upstream
                .iter()
                .map(|task| (task.clone(), outputs.get(task).cloned().unwrap_or_default()))
                .collect()
        };
        // The outputs of other runs are not at hand, so a condition that reads them gives an error.
        match (version.is_condition_met(position, run, own), task.condition()) {
            (Ok(true) | Err(_), _) if !before.is_empty() => {
                Some(Why::UpstreamSkipped { skipped: before })
            }
            (Ok(false) | Err(_), Some(condition)) => {
                Some(Why::ConditionFalse { condition: condition.text.clone() })
            }
            _ => None,
        }
    };
    Ok(skipped
        .values()
        .filter_map(|instance| Some((instance.task.clone(), why(instance)?)))
        .collect())
}
