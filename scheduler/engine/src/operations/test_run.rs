//! Starts a test run: one task of unpublished files, with stand-ins for its upstream tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use landfall_model::time::{Moment, Tick};
use landfall_project::typed_outputs;
use landfall_spec::{ITEM, MAX_OUTPUT_BYTES, Outputs, TEST_ITEM_ERROR};
use landfall_store::{
    Change, Origin, Release, ReleaseFile, ReleaseKey, Run, Store, TestInputs, UpstreamOutputs,
};

use super::check_params;
use super::publish::{digest_of, new_release};
use super::scope::SETTINGS_FILE;
use crate::error::Result;
use crate::leader::{RunDefinition, SchedulerState, Staleness};
use crate::releases::WorkflowVersion;
use crate::{Actor, Owners, Refusal, Reply, TestRunSpec};

/// How many of a workflow's runs are searched for a task's last success.
const MAX_SEARCHED_RUNS: u32 = 100;

impl SchedulerState {
    pub(super) async fn test(
        &mut self,
        actor: &Actor,
        files: Vec<ReleaseFile>,
        TestRunSpec { workflow, task, ds, params, outputs }: TestRunSpec,
        now: Moment,
    ) -> Result<Reply> {
        let project = Arc::new(self.engine.shared.release_cache.parse(&files).await?);
        if let Some(broken) = project.broken.iter().find(|file| file.workflow == workflow) {
            return Err(Refusal::InvalidProject(broken.errors.clone()).into());
        }
        let mut secrets = self.secret_files().await?;
        secrets.add(&project);
        let files = secrets.without(files);
        let mut version =
            WorkflowVersion::for_test(ReleaseKey::default(), &project, &workflow, &task)?;
        let owner = version.details(0).and_then(|details| details.acts_for.as_deref());
        actor.must_act_for(owner, &format!("`{workflow}/{task}`"))?;
        // The settings control who may use each connection, and which user a task runs as.
        if actor.owners != Owners::All && self.changed_paths(&files).await?.contains(SETTINGS_FILE)
        {
            let text = format!("{} may test only with the published {SETTINGS_FILE}", actor.name);
            return Err(Refusal::Forbidden(text).into());
        }
        let mut declared = params.clone();
        if version.details(0).is_some_and(|details| details.list.is_some()) {
            declared.remove(ITEM).ok_or_else(|| Refusal::Invalid(TEST_ITEM_ERROR.to_owned()))?;
        }
        check_params(&version, &declared)?;
        self.reject_secret_params(&params)?;
        self.reject_secrets("output", &outputs)?;
        if outputs.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
            > MAX_OUTPUT_BYTES
        {
            return Err(Refusal::TooLarge("typed outputs must total at most 1 MiB".into()).into());
        }
        // The test's own version has no `needs` and no `if`.
        let whole = Arc::clone(&project.definitions.workflows[&workflow]);
        let whole = WorkflowVersion::new(ReleaseKey::default(), &project, whole, &[]);
        let position = whole.position(&task).ok_or_else(|| Refusal::no_task(&workflow, &task))?;
        let written = &whole.workflow.tasks[position];
        let typed = typed_outputs(&whole.workflow, written, &outputs).map_err(Refusal::Invalid)?;
        if let Some((variable, name)) =
            version.details(0).and_then(|details| project.real_password(details, &[]))
        {
            let text =
                format!("{variable} is the real password of `{name}`, which no test is given");
            return Err(Refusal::Invalid(text).into());
        }
        if self.current.is_none() {
            return Err(Refusal::Conflict("nothing has been published yet".to_owned()).into());
        }
        // A test uses a date's last tick, as a local test does.
        let timetable = &version.workflow.timetable;
        let last = ds.and_then(|ds| timetable.ticks_for_dates(ds, ds).last());
        let tick =
            last.map_or_else(|| timetable.manual_tick(now, ds), |last| Tick { at: now, ..last });
        let outputs = with_real_outputs(self.store(), &workflow, tick.ds, typed).await?;

        let run = self.new_run(&workflow, tick, Origin::Test, now);
        let run = Run { params, created_by: Some(actor.name.clone()), ..run };
        version.release = ReleaseKey::of_test_run(run.id);
        let draft = new_release(version.release, actor, now);
        let draft = Release { draft: true, digest: digest_of(&files), ..draft };
        let condition_text = written.condition().map(|condition| condition.text.clone());
        let mut inputs =
            TestInputs { run: run.id, outputs, condition_text, is_condition_met: None };
        if inputs.condition_text.is_some() {
            inputs.is_condition_met =
                whole.is_condition_met(position, &run, || inputs.values()).ok();
        }
        self.batch
            .changes
            .extend([Change::AddRelease(draft, files), Change::AddTestInputs(inputs)]);
        // A worker reads the draft from the store, so nothing may start until that is committed.
        self.invalidate(Staleness::NeedsReload);
        Ok(Reply::Run(self.add_run(run, RunDefinition::detached(version)).clone()))
    }
}

/// Adds to the typed outputs those of each task's last success up to `ds`, or else of its latest.
async fn with_real_outputs(
    store: &Store,
    own_workflow: &str,
    ds: Date,
    typed: BTreeMap<String, Outputs>,
) -> Result<BTreeMap<String, UpstreamOutputs>> {
    let mut all = BTreeMap::new();
    let mut wanted = BTreeMap::<&str, BTreeMap<&str, Vec<&String>>>::new();
    for (name, typed) in &typed {
        let (workflow, task) = name.split_once('/').unwrap_or((own_workflow, name));
        wanted.entry(workflow).or_default().entry(task).or_default().push(name);
        all.insert(name.clone(), UpstreamOutputs { typed: typed.clone(), ..Default::default() });
    }
    for (workflow, mut tasks) in wanted {
        let mut runs = store.latest_started_runs(workflow, Some(ds), MAX_SEARCHED_RUNS).await?;
        let mut latest = store.latest_started_runs(workflow, None, MAX_SEARCHED_RUNS).await?;
        latest.retain(|run| !runs.contains(run));
        runs.extend(latest);
        for run in runs {
            for (task, real) in store.successes_of(run).await? {
                for name in tasks.remove(&*task).unwrap_or_default() {
                    let outputs = all.entry(name.clone()).or_default();
                    (outputs.run, outputs.real) = (Some(run), real.clone());
                }
            }
            if tasks.is_empty() {
                break;
            }
        }
    }
    Ok(all)
}
