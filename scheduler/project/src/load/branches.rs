//! Finds the tasks that a condition may skip, and the tasks that join them again.

use std::sync::Arc;

use landfall_model::time::Tick;
use landfall_scheduler::workflow::{DateRule, Need, When, Window};
use landfall_spec::tasks::dbt::DbtStep;
use landfall_spec::{Action, ConditionScope, is_decided_by_date};
use petgraph::Direction::Incoming;
use petgraph::visit::EdgeRef as _;

use super::links::{TaskGraph, TaskIndex};
use super::task::TaskDraft;
use super::workflow::WorkflowDraft;

/// Fills in each task's `branching`, starting from those with a condition.
pub(super) fn resolve(graph: &TaskGraph, drafts: &mut [WorkflowDraft]) {
    let has_condition = |&node: &_| {
        let TaskIndex { draft, task } = graph[node];
        drafts[draft].tasks[task].task.condition().is_some()
    };
    let mut on_branch = Vec::from_iter(graph.node_indices().filter(has_condition));
    for &node in &on_branch {
        add_date_rule(&mut drafts[graph[node].draft], graph[node].task);
    }
    while let Some(node) = on_branch.pop() {
        let TaskIndex { draft: upstream, task } = graph[node];
        let (workflow, name) = (
            drafts[upstream].workflow.name.clone(),
            drafts[upstream].tasks[task].task.name.clone(),
        );
        for edge in graph.edges_directed(node, Incoming) {
            let (window, index) = (edge.weight().window, graph[edge.source()]);
            let dependent = &mut drafts[index.draft].tasks[index.task];
            if dependent.task.when != When::AllSucceeded && !runs_dbt_hooks(dependent) {
                continue;
            }
            let need = match index.draft == upstream && window == Window::default() {
                true => Need::SameRun { task },
                false => Need::OtherRuns { workflow: workflow.clone(), task: name.clone(), window },
            };
            if add_optional_need(dependent, need) {
                on_branch.push(edge.source());
            }
        }
    }
}

/// Returns whether this puts the task on a branch.
fn add_optional_need(TaskDraft { task, .. }: &mut TaskDraft, need: Need) -> bool {
    let was_on_branch = task.is_on_branch();
    let branching = task.branching.get_or_insert_default();
    branching.optional_needs.insert(need);
    // A wait for an earlier period only keeps the periods in order, and decides no branch.
    let mut present = task.needs.iter().filter(|need| !need.is_on_past()).peekable();
    branching.follows_branch =
        present.peek().is_some() && present.all(|need| branching.optional_needs.contains(need));
    branching.follows_branch && !was_on_branch
}

/// dbt's hooks run after a failure too, but are skipped with the whole of their project.
fn runs_dbt_hooks(task: &TaskDraft) -> bool {
    let action = task.details.as_ref().map(|details| &details.action);
    matches!(action, Some(Action::Dbt(dbt)) if dbt.part.step == DbtStep::RunEndHooks)
}

fn add_date_rule(draft: &mut WorkflowDraft, position: usize) {
    let task = &mut draft.tasks[position].task;
    let Some(condition) = task.branching.as_mut().and_then(|own| own.condition.as_mut()) else {
        return;
    };
    let (workflow, name) = (draft.workflow.name.clone(), task.name.clone());
    let (text, zone) = (condition.text.clone(), draft.workflow.timetable.zone().clone());
    let rule = move |&tick: &Tick| {
        let (params, outputs) = (&Default::default(), &Default::default());
        let scope = ConditionScope {
            workflow: &workflow,
            task: &name,
            run: "",
            tick,
            zone: &zone,
            params,
            events: &[],
            outputs,
        };
        scope.evaluate(&text).ok()
    };
    condition.by_date = is_decided_by_date(&condition.text).then(|| Arc::new(rule) as DateRule);
}
