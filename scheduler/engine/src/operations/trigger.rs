//! Starts a run by hand, and checks its parameters.

use std::collections::BTreeMap;

use landfall_model::time::{Moment, Tick};
use landfall_scheduler::fan_out::split_item_name;
use landfall_spec::{Action, FULL_REFRESH};
use landfall_store::{Origin, Run, RunParams};

use crate::error::Result;
use crate::latest_runs::last_current_date;
use crate::leader::{RunDefinition, SchedulerState, Staleness};
use crate::releases::WorkflowVersion;
use crate::{Actor, Refusal, Reply, Trigger, TriggerPreview};

const MAX_PARAMS_BYTES: usize = 64 << 10;

impl SchedulerState {
    pub(super) async fn trigger(
        &mut self,
        actor: &Actor,
        trigger: Trigger,
        now: Moment,
    ) -> Result<Reply> {
        let (source, tick) = self.check_trigger(actor, &trigger, now).await?;
        let Trigger { workflow, params, alone, .. } = trigger;
        let run =
            self.new_run(&workflow, tick, if alone { Origin::Alone } else { Origin::Hand }, now);
        self.invalidate(Staleness::Plan);
        let run = Run { params, created_by: Some(actor.name.clone()), ..run };
        Ok(Reply::Run(self.add_run(run, source).clone()))
    }

    pub(super) async fn preview_trigger(
        &self,
        actor: &Actor,
        trigger: &Trigger,
        now: Moment,
    ) -> Result<Reply> {
        let (RunDefinition { version, .. }, tick) = self.check_trigger(actor, trigger, now).await?;
        Ok(Reply::TriggerPreview(TriggerPreview {
            ds: tick.ds,
            is_future: tick.ds > last_current_date(&version.workflow, now),
            period_start: tick.period_start,
            period_end: tick.period_end,
            tasks: version.workflow.tasks.len(),
            is_held_by_pause: !trigger.alone && self.is_paused(&trigger.workflow),
            defaults: parameter_defaults(&version),
        }))
    }

    /// Returns the definition and the tick of the run, unless the trigger must be refused.
    async fn check_trigger(
        &self,
        actor: &Actor,
        Trigger { workflow, ds, params, .. }: &Trigger,
        now: Moment,
    ) -> Result<(RunDefinition, Tick)> {
        let source = self.latest_for(actor, workflow)?;
        check_params(&source.version, params)?;
        self.reject_secret_params(params)?;
        self.check_open_instance_limit(source.version.workflow.tasks.len())?;
        self.check_full_refresh(workflow, params)?;
        let tick = source.version.workflow.timetable.manual_tick(now, *ds);
        if let Some((task, run)) = self.earlier_append(&source, &[tick.ds], params, None).await? {
            Err(Refusal::Conflict(format!(
                "`{task}` has appended the rows of {} in run {run}, and would append them a second \
                 time; clear that run, or give the task `rerun: allow`",
                tick.ds
            )))?;
        }
        Ok((source, tick))
    }
}

/// Returns the distinct defaults that a workflow's tasks give each parameter.
pub(super) fn parameter_defaults(version: &WorkflowVersion) -> BTreeMap<String, Vec<String>> {
    let tasks = (0..version.workflow.tasks.len()).filter_map(|position| version.details(position));
    let mut defaults = BTreeMap::<String, Vec<String>>::new();
    for (name, value) in tasks.flat_map(|task| &task.params) {
        let values = defaults.entry(name.clone()).or_default();
        if !values.contains(value) {
            values.push(value.clone());
        }
    }
    defaults
}

/// Rejects a parameter that no task has. It is probably misspelt, and would be ignored.
pub(super) fn check_params(version: &WorkflowVersion, params: &RunParams) -> Result<(), Refusal> {
    if params.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_PARAMS_BYTES
    {
        return Err(Refusal::TooLarge("a run's parameters must total at most 64 KiB".to_owned()));
    }
    let tasks = (0..version.workflow.tasks.len()).filter_map(|position| version.details(position));
    let known: std::collections::BTreeSet<_> = tasks.flat_map(|task| task.params.keys()).collect();
    for (name, value) in params {
        if name == FULL_REFRESH {
            check_refreshed_tasks(version, value)?;
        } else if !known.contains(name) {
            let known: Vec<String> = known.iter().map(|name| format!("`{name}`")).collect();
            let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
            let workflow = &version.written.name;
            return Err(Refusal::Invalid(format!(
                "`{workflow}` has no parameter named `{name}`; it has {known}"
            )));
        }
        if value.contains('\0') {
            return Err(Refusal::Invalid(format!("parameter `{name}` holds a NUL character")));
        }
    }
    Ok(())
}

fn check_refreshed_tasks(version: &WorkflowVersion, tasks: &str) -> Result<(), Refusal> {
    let workflow = &version.workflow;
    for name in tasks.split(',') {
        let list = split_item_name(name).map(|(list, _)| list);
        let position = (workflow.tasks.iter())
            .position(|task| task.name == name || task.fans_out() && Some(&*task.name) == list);
        let position = position.ok_or_else(|| Refusal::no_task(&workflow.name, name))?;
        if !version
            .details(position)
            .is_some_and(|task| matches!(task.action, Action::Sync(_) | Action::Dbt(_)))
        {
            return Err(Refusal::Invalid(format!(
                "`{name}` is not a `sync` task or a dbt model, so it has no full refresh"
            )));
        }
    }
    Ok(())
}
