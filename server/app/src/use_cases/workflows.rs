//! Listing and pausing published workflows, and boosting their tasks.

use std::collections::BTreeMap;

pub use landfall_engine::Resumption;
use landfall_engine::{Command, PauseTerms, Refusal, Reply, WorkflowStatus, now};
use landfall_model::time::{Millis, Moment};
use landfall_scheduler::workflow::{self as defined, Rerun};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::runs::{Run, note_stopping};
use crate::access::policy::{Operator, Viewer, Writes};
use crate::context::ReplyFormatter;
use crate::parse::duration;
use crate::{AppError, Call, Context, Page, Paging, Result, Search};

const MAX_FAILED_RUNS: usize = 5;
/// Without this, a schedule that ticks every few seconds would outdate each preview as it is read.
const RESUME_PREVIEW_GRACE: Millis = Millis::minutes(1);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Workflow {
    pub name: String,
    pub owner: Option<String>,
    pub description: Option<String>,
    /// The schedule, described in English.
    pub schedule: String,
    /// The number of tasks.
    pub tasks: usize,
    pub paused: bool,
    pub paused_by: Option<String>,
    /// When the pause ends by itself.
    #[schema(format = DateTime)]
    pub paused_until: Option<String>,
    /// Deadlines during the pause count neither as met nor as missed.
    #[serde(default)]
    pub waives_slas: bool,
    #[schema(format = DateTime)]
    pub next_tick: Option<String>,
    /// The run with the latest business date and, of those, the latest tick. A run for a future
    /// date counts only if there is no other.
    pub latest_run: Option<Run>,
    /// The number of runs with a failure that no clear, mark or later success has ended. A later
    /// success does not end one while its `TaskFailed` alert fires.
    #[serde(default)]
    pub open_failures: usize,
    /// The first five of them, the latest business date first.
    #[serde(default)]
    pub failed_runs: Vec<FailedRun>,
    /// If the workflow's file is invalid, the release whose version runs instead.
    pub kept_from: Option<i64>,
    /// The other scheduler that runs the workflow. Null for Landfall's own.
    pub source: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FailedRun {
    pub id: i64,
    #[schema(format = Date)]
    pub ds: String,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WorkflowQuery {
    /// A part of the workflow's name, or of a task's or its `workflow/task`, in any case.
    pub search: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resume {
    /// Report what would happen, and change nothing.
    pub dry_run: bool,
    /// The `preview` from a dry run. The request is refused if it would pass over more ticks. For a
    /// minute, a dry run that passed over some also covers further ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Resumed {
    #[serde(flatten)]
    pub workflow: Workflow,
    #[serde(default)]
    pub effect: Resumption,
    /// After a dry run, the `preview` value to send with the real request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub name: String,
    pub owner: Option<String>,
    /// `task` or `workflow/task`.
    pub needs: Vec<String>,
    /// Slots by pool.
    pub pools: BTreeMap<String, u32>,
    pub queue: String,
    pub priority: i32,
    pub retries: u16,
    pub timeout_s: Option<f64>,
    /// `allow`, `confirm` or `never`.
    pub rerun: String,
    /// The importance of the task's SLA, if it has one.
    pub importance: Option<u8>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPause {
    /// Such as `2h`. By default, the pause lasts until someone resumes the workflow.
    pub duration: Option<String>,
    /// Count the deadlines during the pause neither as met nor as missed.
    #[serde(default)]
    pub waive_slas: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewBoost {
    /// Such as `30m`. By default `2h`.
    pub duration: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Boost {
    pub workflow: String,
    pub task: String,
    #[schema(format = DateTime)]
    pub until: String,
    pub created_by: String,
}

impl Workflow {
    fn of(status: WorkflowStatus, view: &ReplyFormatter) -> Self {
        let failed = status.open_failures.iter().take(MAX_FAILED_RUNS);
        let failed = failed.map(|own| FailedRun { id: own.run.0, ds: own.ds.to_string() });
        Self {
            failed_runs: failed.collect(),
            open_failures: status.open_failures.len(),
            name: status.name,
            owner: status.owner,
            description: status.description.map(|text| view.text(&text)),
            schedule: status.schedule,
            tasks: status.tasks,
            paused: status.paused_by.is_some(),
            paused_by: status.paused_by,
            paused_until: status.paused_until.map(|until| view.time(until)),
            waives_slas: status.waives_slas,
            next_tick: status.next_tick.map(|tick| view.time(tick)),
            latest_run: status.latest_run.map(|run| Run::of(run, view)),
            source: status.source,
            kept_from: status.kept_from.map(|release| release.0),
        }
    }
}

impl Task {
    pub fn of(task: &defined::Task, workflow: &defined::Workflow) -> Self {
        let needs = task.needs.iter().map(|need| match need {
            defined::Need::SameRun { task } => workflow.tasks[*task].name.clone(),
            defined::Need::OtherRuns { workflow, task, .. } => format!("{workflow}/{task}"),
        });
        let rerun = match task.rerun {
            Rerun::Allow => "allow",
            Rerun::Confirm => "confirm",
            Rerun::Never => "never",
        };
        Self {
            name: task.name.clone(),
            owner: task.owner.clone(),
            needs: needs.collect(),
            pools: task.pools.iter().cloned().collect(),
            queue: task.queue.clone(),
            priority: task.priority,
            retries: task.retry.retries,
            timeout_s: task.timeout.map(Millis::as_seconds),
            rerun: rerun.to_owned(),
            importance: task.sla.map(|sla| sla.importance),
        }
    }
}

pub async fn list_workflows(
    call: &Call<Viewer>,
    query: WorkflowQuery,
    paging: Paging,
) -> Result<Page<Workflow>> {
    let (after, search) = (paging.after::<String>()?, Search::new(query.search.as_deref())?);
    let current = call.engine().current_release().await?;
    let all = current.iter().flat_map(|loaded| loaded.project.definitions.workflows.values());
    let found = all.filter(|workflow| {
        Some(&workflow.name) > after.as_ref()
            && search.as_ref().is_none_or(|search| search.matches_workflow(workflow))
    });
    let names: Vec<&str> = found.map(|workflow| &*workflow.name).collect();
    let Page { items: names, next } = paging.page(names, ToString::to_string);
    Ok(Page { items: described(call, &names).await?, next })
}

pub async fn get_workflows(call: &Call<Viewer>, names: &[&str]) -> Result<Vec<Workflow>> {
    described(call, names).await
}

async fn described(call: &Context, names: &[&str]) -> Result<Vec<Workflow>> {
    let (all, view) = (call.engine().workflows_named(names).await?, call.view());
    let mut all: Vec<_> = all.into_iter().map(|status| Workflow::of(status, &view)).collect();
    note_stopping(call, all.iter_mut().filter_map(|own| own.latest_run.as_mut()).collect()).await?;
    Ok(all)
}

pub fn task_description(call: &Call<Viewer>, workflow: &str, task: &str) -> Option<String> {
    Some(call.view().text(call.project()?.task(workflow, task)?.description.as_deref()?))
}

pub async fn get_workflow(call: &Call<Viewer>, name: String) -> Result<Workflow> {
    Ok(described(call, &[&name]).await?.remove(0))
}

pub async fn list_tasks(call: &Call<Viewer>, name: String, paging: Paging) -> Result<Page<Task>> {
    let current = call.engine().current_release().await?;
    let workflow =
        current.as_ref().and_then(|loaded| loaded.project.definitions.workflows.get(&name));
    let workflow = workflow.ok_or(AppError::not_found(format!("no workflow named `{name}`")))?;
    Ok(paging.slice(&workflow.tasks)?.map(|task| Task::of(task, workflow)))
}

pub async fn pause_workflow(
    call: &Call<Operator, Writes>,
    name: String,
    new: NewPause,
) -> Result<Workflow> {
    let length = new.duration.map(|text| duration("duration", &text)).transpose()?;
    let terms =
        PauseTerms { until: length.map(|length| now() + length), waives_slas: new.waive_slas };
    call.engine()
        .submit(call.caller.operator(), Command::Pause { workflow: name.clone(), terms })
        .await?;
    Ok(Workflow::of(call.engine().workflow(&name).await?, &call.view()))
}

pub async fn resume_workflow(
    call: &Call<Operator, Writes>,
    name: String,
    Resume { dry_run, preview }: Resume,
) -> Result<Resumed> {
    if let Some(preview) = preview.filter(|_| !dry_run) {
        let parts = preview.split_once('-');
        let parsed = parts.and_then(|(at, ticks)| Some((at.parse().ok()?, ticks.parse().ok()?)));
        let (at, shown): (i64, usize) = parsed.ok_or_else(AppError::invalid_preview)?;
        let is_covered = shown > 0 && Moment(at) > now() - RESUME_PREVIEW_GRACE;
        if !is_covered && resumption(call, &name, true).await?.ticks_passed_over > shown {
            return Err(Refusal::PreviewOutdated.into());
        }
    }
    let effect = resumption(call, &name, dry_run).await?;
    let preview = dry_run.then(|| format!("{}-{}", now().0, effect.ticks_passed_over));
    Ok(Resumed { workflow: described(call, &[&name]).await?.remove(0), effect, preview })
}

async fn resumption(
    call: &Call<Operator, Writes>,
    name: &str,
    dry_run: bool,
) -> Result<Resumption> {
    let workflow = name.to_owned();
    let command =
        if dry_run { Command::PreviewResume { workflow } } else { Command::Resume { workflow } };
    match call.engine().submit(call.caller.operator(), command).await? {
        Reply::Resumed(effect) => Ok(effect),
        other => Err(AppError::unexpected(other)),
    }
}

pub async fn boost_task(
    call: &Call<Operator, Writes>,
    names: (String, String),
    new: NewBoost,
) -> Result<Boost> {
    boost(call, names, duration("duration", new.duration.as_deref().unwrap_or("2h"))?).await
}

pub async fn end_boost(call: &Call<Operator, Writes>, names: (String, String)) -> Result<Boost> {
    boost(call, names, Millis::ZERO).await
}

async fn boost(
    call: &Call<Operator, Writes>,
    (workflow, task): (String, String),
    length: Millis,
) -> Result<Boost> {
    let command = Command::Boost { workflow: workflow.clone(), task: task.clone(), length };
    let until = match call.engine().submit(call.caller.operator(), command).await? {
        Reply::Boosted { until } => until.rfc3339(&call.zone()),
        other => return Err(AppError::unexpected(other)),
    };
    Ok(Boost { workflow, task, until, created_by: call.caller.name.clone() })
}
