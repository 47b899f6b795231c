//! Gives a run the items of a run-time list, and ends the task with the list after them.
//!
//! Only the items' names are stored, as instances. Their values are read from the upstream outputs
//! again after each restart or clear. So a run always follows its current list: a new item is
//! added, and one that has left the list is skipped.

use std::collections::{HashMap, HashSet};

use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_model::time::Moment;
use landfall_scheduler::dispatch::NextStep;
use landfall_scheduler::plan::InstanceId;
use landfall_spec::{ItemValue, Outputs, gather_outputs};
use landfall_store::{AttemptEnd, RunKey};

use super::active_plan::ItemList;
use super::assignment::upstream_outputs;
use super::leader_state::LeaderState;
use super::{LiveRun, SchedulerState};

impl LeaderState {
    /// Answers the dispatcher for a task with a run-time list, or for one of its items.
    pub(super) fn follow_list(&mut self, instance: InstanceId, now: Moment) {
        let Some(plan) = &mut self.plan else { return };
        let Some(owner) = plan.list_owner(instance) else { return };
        let Some((key, position)) = plan.locate(owner) else { return };
        if !plan.lists.contains_key(&owner) {
            let live = &self.scheduler.runs[&key];
            let outputs = upstream_outputs(&self.scheduler, plan, live, owner);
            let items = live.source.version.items(position, &live.run, &outputs);
            let list: ItemList = items.and_then(|items| {
                items.map(|items| self.scheduler.add_items(key, items, now)).transpose()
            });
            plan.lists.insert(owner, list);
        }
        let live = &self.scheduler.runs[&key];
        if live.instances.len() > plan.graph.run_of(owner).workflow.tasks.len() {
            // The next plan has the new items, and asks again.
            return;
        }
        let end = match &plan.lists[&owner] {
            Ok(None) => return plan.dispatcher.answer(instance, false, now),
            // The attempt fails, which records why.
            Err(_) if instance != owner => return plan.dispatcher.answer(instance, true, now),
            Ok(Some(items)) if instance != owner => {
                let is_listed = items.contains_key(&plan.graph.task(instance).name);
                return plan.dispatcher.answer(instance, is_listed, now);
            }
            Err(problem) => {
                AttemptEnd::without_usage(AttemptStatus::Failed, now, Some(problem.clone()))
            }
            Ok(Some(items)) => match gathered(live, items, now) {
                Some(end) => end,
                None => return plan.dispatcher.answer(instance, false, now),
            },
        };
        plan.dispatcher.answer_by_starting(instance, now);
        if let Some(attempt) = self.record_start(instance, "", now) {
            // A retry would read the same list.
            self.end_attempt_with(attempt, end, NextStep::End(InstanceState::Failed), now);
        }
    }
}

impl SchedulerState {
    /// Adds an instance for each item that a run lacks, and returns all the items by name.
    fn add_items(
        &mut self,
        key: RunKey,
        items: Vec<(String, ItemValue)>,
        now: Moment,
    ) -> Result<HashMap<String, (usize, ItemValue)>, String> {
        let live = &self.runs[&key];
        let source = live.source.clone().with_items(items.iter().map(|(name, _)| &**name));
        let (added, opened_at) =
            (source.version.workflow.tasks.len() - live.instances.len(), live.opened_at);
        if added > 0 {
            self.check_open_instance_limit(added).map_err(|refusal| refusal.to_string())?;
            self.reopen(key, source, &HashSet::new(), None, now);
            self.live(key).opened_at = opened_at;
        }
        Ok(items.into_iter().enumerate().map(|(at, (name, item))| (name, (at, item))).collect())
    }
}

/// The end of a task whose items have all succeeded or been skipped. `None` if all were skipped.
fn gathered(
    live: &LiveRun,
    items: &HashMap<String, (usize, ItemValue)>,
    now: Moment,
) -> Option<AttemptEnd> {
    let none = Outputs::new();
    let succeeded = live.instances.iter().filter(|own| own.state == InstanceState::Success);
    let mut ran = Vec::from_iter(succeeded.filter_map(|instance| {
        let (place, item) = items.get(&instance.task)?;
        Some((place, (item, live.outputs.get(&instance.task).unwrap_or(&none))))
    }));
    ran.sort_by_key(|&(place, _)| place);
    let (outputs, left_out) = gather_outputs(&Vec::from_iter(ran.iter().map(|&(_, item)| item)));
    let message = (!left_out.is_empty()).then(|| {
        format!("the items' outputs are over 4 MiB, so `{}` is left out", left_out.join("`, `"))
    });
    let end = AttemptEnd::without_usage(AttemptStatus::Success, now, message);
    (items.is_empty() || !ran.is_empty()).then_some(AttemptEnd { outputs, ..end })
}
