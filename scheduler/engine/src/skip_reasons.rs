//! Why instances on a branch or in a list were skipped. Nothing stores that, so it is worked out again.

use std::collections::{HashMap, HashSet};

use landfall_model::state::InstanceState;
use landfall_scheduler::fan_out::split_item_name;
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
    let upstream_outputs = |instance: &Instance| {
        let of = |task: &String| (task.clone(), outputs.get(task).cloned().unwrap_or_default());
        instance.upstream.iter().map(of).collect()
    };
    let mut lists = HashMap::<&str, Option<HashSet<String>>>::new();
    let mut why = |instance: &Instance| {
        if let Some((list, _)) = split_item_name(&instance.task)
            && let Some(task) =
                version.workflow.tasks.iter().position(|task| task.name == list && task.fans_out())
        {
            let list = &version.workflow.tasks[task].name;
            if skipped.contains_key(list) {
                return Some(Why::UpstreamSkipped { skipped: vec![name(list)] });
            }
            let listed = lists.entry(list).or_insert_with(|| {
                let items = version.items(task, run, &upstream_outputs(instance)).ok()??;
                Some(items.into_iter().map(|(name, _)| name).collect())
            });
            return (!listed.as_ref()?.contains(&instance.task)).then_some(Why::NotListed);
        }
        let position = instance.position as usize;
        let task = version
            .workflow
            .tasks
            .get(position)
            .filter(|task| task.name == instance.task && task.is_on_branch())?;
        let before = Vec::from_iter(
            instance.upstream.iter().filter(|task| skipped.contains_key(task)).map(name),
        );
        // The outputs of other runs are not at hand, so a condition that reads them gives an error.
        match (
            version.is_condition_met(position, run, || upstream_outputs(instance)),
            task.condition(),
        ) {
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
