//! Loads a [`Project`] from files. Each step continues after errors, so that all are reported.

mod alerting;
mod branches;
mod cycles;
mod dbt;
mod deadlines;
mod defaults;
mod fan_out;
mod files;
mod links;
mod listed_sinks;
pub(crate) mod meta;
mod names;
mod observed;
mod paths;
mod private;
mod settings_file;
mod shared;
mod shared_resources;
mod subscription_links;
mod subscriptions;
mod table_needs;
mod table_order;
mod table_slas;
mod task;
mod timetable;
mod workflow;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use landfall_scheduler::workflow::{Definitions, Need};
use landfall_spec::sql::FoundTables;
use landfall_spec::{
    Place, Position, Probe, Problem, ValidationContext, validate_condition, validate_list,
};

pub use self::dbt::DbtRequest;
use self::files::FileSource;
use self::links::BrokenWorkflows;
pub(crate) use self::private::private_paths;
use self::shared::SharedConfig;
use self::workflow::WorkflowDraft;
use crate::folder::ProjectFolder;
use crate::report::{FileId, Reporter};
use crate::{
    BrokenFile, Diagnostics, Project, Severity, Sources, WorkflowDetails, conflict_markers,
};

impl Project {
    /// Reads a folder's YAML and the files that it names, and nothing else.
    pub fn load(folder: &Path) -> Result<Self, Diagnostics> {
        let opened =
            ProjectFolder::open(folder).map_err(|error| error.at(&folder.to_string_lossy()))?;
        load(&opened, BrokenWorkflows::Reject)
    }

    pub fn from_sources(sources: &Sources) -> Result<Self, Diagnostics> {
        load(sources, BrokenWorkflows::Reject)
    }

    /// Loads the valid workflows, and lists the other files in `broken`. Fails only if
    /// `landfall.yaml` is missing or invalid.
    ///
    /// A workflow that needs a broken one stays valid, so `definitions` may name a missing
    /// upstream. The caller can substitute its last good version.
    pub fn from_sources_leniently(sources: &Sources) -> Result<Self, Diagnostics> {
        load(sources, BrokenWorkflows::Skip)
    }

    /// Loads a stored release leniently. Checks added since it was published can fail only the
    /// files that were `rejected` then.
    pub fn from_release(
        sources: &Sources,
        rejected: BTreeSet<String>,
    ) -> Result<Self, Diagnostics> {
        load_release(sources, rejected)
    }

    /// Loads only a folder's `landfall.yaml`.
    pub fn without_workflows(folder: &Path) -> Result<Self, Diagnostics> {
        let opened =
            ProjectFolder::open(folder).map_err(|error| error.at(&folder.to_string_lossy()))?;
        load_settings(&opened)
    }
}

impl Sources {
    /// Returns what dbt must parse before these files can be loaded.
    pub fn dbt_requests(&self) -> Vec<DbtRequest> {
        let has_dbt = self.files().any(|(path, _)| path.ends_with("dbt_project.yml"));
        let Some(paths) = has_dbt.then(|| files::definition_paths(self).ok()).flatten() else {
            return Vec::new();
        };
        let (workflow_files, report) = ((1..paths.len() as u32).map(FileId), Reporter::new(paths));
        let (shared, mut remaining_tasks) =
            (SharedConfig::read(self, &report), workflow::MAX_TASKS);
        let read = |file| WorkflowDraft::read(file, self, &shared, &mut remaining_tasks, &report);
        let drafts = workflow_files.map(read);
        drafts.flat_map(|draft| dbt::requests(&draft, self, &shared.settings)).collect()
    }
}

impl Diagnostics {
    /// Whether a load failed for want of the answers to [`Sources::dbt_requests`].
    pub fn lack_dbt_graph(&self) -> bool {
        self.0.iter().any(|diagnostic| diagnostic.message == dbt::NOT_PARSED)
    }
}

fn load(files: &dyn FileSource, broken: BrokenWorkflows) -> Result<Project, Diagnostics> {
    load_with(files, broken, Reporter::new)
}

fn load_release(
    files: &dyn FileSource,
    rejected: BTreeSet<String>,
) -> Result<Project, Diagnostics> {
    load_with(files, BrokenWorkflows::Skip, |paths| Reporter::of_release(paths, rejected))
}

fn load_with(
    files: &dyn FileSource,
    broken: BrokenWorkflows,
    new_report: impl FnOnce(Vec<String>) -> Reporter,
) -> Result<Project, Diagnostics> {
    let paths = files::definition_paths(files)?;
    let workflow_files = (1..paths.len() as u32).map(FileId);
    let report = new_report(paths);
    let shared = SharedConfig::read(files, &report);

    let mut remaining_tasks = workflow::MAX_TASKS;
    let read = |file| {
        let mut draft = WorkflowDraft::read(file, files, &shared, &mut remaining_tasks, &report);
        dbt::expand(&mut draft, files, &mut remaining_tasks, &report);
        fan_out::check_names(&draft.tasks, &report);
        draft
    };
    let mut drafts: Vec<_> = workflow_files.map(read).collect();
    if drafts.is_empty() && shared.settings.sources.is_empty() {
        let hint = "each is a .yaml file in the folder workflows/, beside landfall.yaml";
        report.warn(FileId::SETTINGS.whole(), "the project has no workflows", hint);
    }
    names::check(&drafts, &report);
    listed_sinks::check(&drafts, &report);
    let (mut graph, unresolved) = links::resolve(&mut drafts, &report);
    for draft in &mut drafts {
        validate_actions(draft, files, &shared, &report);
    }
    let writers = table_needs::resolve(&mut graph, &mut drafts, &shared, broken, &report);
    branches::resolve(&graph, &mut drafts);
    cycles::check(&graph, &drafts, &report);
    table_slas::apply(&mut drafts, &shared, &report);
    deadlines::check(&graph, &drafts, &report);
    table_order::check(&graph, &drafts, &writers, &report);
    table_needs::unify_spellings(&mut drafts, &writers);
    subscription_links::resolve(&mut drafts, &writers, &shared, broken, &report);
    links::report_unresolved(unresolved, &drafts, &shared, broken, &report);

    let is_rejected =
        |draft: &WorkflowDraft| broken == BrokenWorkflows::Reject && report.is_broken(draft.file);
    if report.is_broken(FileId::SETTINGS) || drafts.iter().any(is_rejected) {
        return Err(report.all_diagnostics());
    }
    Ok(assemble(shared, drafts, &report))
}

fn load_settings(files: &dyn FileSource) -> Result<Project, Diagnostics> {
    let report = Reporter::new(vec![files::settings_path(files)?.to_owned()]);
    let shared = SharedConfig::read(files, &report);
    if report.is_broken(FileId::SETTINGS) {
        return Err(report.all_diagnostics());
    }
    Ok(assemble(shared, Vec::new(), &report))
}

/// Lets each task type check its own keys, and adds the tables that it finds to the lineage.
fn validate_actions(
    draft: &mut WorkflowDraft,
    files: &dyn FileSource,
    shared: &SharedConfig,
    report: &Reporter,
) {
    report.set_current_file(draft.file);
    let named_files = RefCell::new(BTreeSet::new());
    for position in 0..draft.tasks.len() {
        let task_draft = &draft.tasks[position];
        let Some(details) = &task_draft.details else { continue };
        if details
            .action
            .connections()
            .iter()
            .any(|name| shared.has_reported_error("connections", name))
        {
            continue;
        }
        let upstream = task_draft.task.needs.iter().map(|need| match need {
            Need::SameRun { task } => draft.tasks[*task].task.name.clone(),
            Need::OtherRuns { workflow, task, .. } => format!("{workflow}/{task}"),
        });
        let read_file = |path: &str| {
            let text = files::text(files, path);
            if named_files.borrow_mut().insert(path.to_owned())
                && let Some(line) = text.as_deref().ok().and_then(conflict_markers::first_conflict)
            {
                let position = Some(Position { line, column: 1 });
                let place = Place { file: path.to_owned(), position };
                let (message, hint) = (conflict_markers::MESSAGE, conflict_markers::HINT);
                let at = (task_draft.location, Some(&place));
                report.add(report.severity_unless_published(), at, message, hint);
            }
            text
        };
        let context = ValidationContext {
            connections: &shared.connections,
            owner: details.acts_for.as_deref(),
            params: &details.params,
            env: &details.env,
            upstream: &upstream.collect::<Vec<_>>(),
            has_item: details.list.is_some(),
            read_file: &read_file,
        };
        let (mut problems, mut uses) = details.action.analyze(&context);
        problems.extend(Probe::validate(&details.probes, &context));
        problems.extend(details.list.as_ref().and_then(|list| validate_list(list, &context)));
        let condition = task_draft.task.condition();
        problems
            .extend(condition.and_then(|condition| validate_condition(&condition.text, &context)));
        let errors = problems.iter().map(|problem| (Severity::Error, problem));
        let warnings = uses.warnings.iter().map(|problem| (Severity::Warning, problem));
        for (severity, Problem { key, message, hint, place }) in errors.chain(warnings) {
            let at = (task_draft.action.location_of(key), place.as_ref());
            report.add(severity, at, message, hint.as_deref().unwrap_or_default());
        }
        let task_draft = &mut draft.tasks[position];
        let mut found = std::mem::take(&mut uses.found_tables);
        let lineage = std::mem::take(&mut task_draft.task.lineage);
        found.add(FoundTables { lineage, unknown_reason: None });
        (task_draft.task.lineage, task_draft.unknown_reason) =
            (found.lineage, found.unknown_reason);
        if let Some(details) = &mut task_draft.details {
            details.uses = uses;
        }
    }
    draft.named_files = named_files.into_inner();
}

fn assemble(mut shared: SharedConfig, drafts: Vec<WorkflowDraft>, report: &Reporter) -> Project {
    let named_secrets = private::named_secrets(&shared, &drafts);
    let secret_files = private::secret_files(&shared, &named_secrets);
    let (mut workflows, mut details, mut broken) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for WorkflowDraft {
        file: id,
        mut workflow,
        description,
        subscription,
        tasks: task_draft,
        schedule_location,
        pools,
        named_files,
        ..
    } in drafts
    {
        let file = report.path(id).to_owned();
        if report.is_broken(id) {
            let errors = report.errors_of(id);
            broken.push(BrokenFile { file, workflow: workflow.name, errors, named_files });
            continue;
        }
        shared.pools.extend(pools);
        let mut tasks = Vec::new();
        workflow.tasks.reserve_exact(task_draft.len());
        for mut task_draft in task_draft {
            task_draft.task.needs.shrink_to_fit();
            tasks.extend(task_draft.details.map(|details| (task_draft.task.name.clone(), details)));
            workflow.tasks.push(task_draft.task);
        }
        let schedule_at = (schedule_location.line, schedule_location.column);
        tasks.sort_by(|one, other| one.0.cmp(&other.0));
        let tasks = IndexMap::from_iter(tasks);
        let webhook_secret = subscription.and_then(|on| on.webhook_secret);
        let own =
            WorkflowDetails { file, description, webhook_secret, tasks, named_files, schedule_at };
        details.insert(workflow.name.clone(), own);
        workflows.insert(workflow.name.clone(), Arc::new(workflow));
    }
    let SharedConfig { timezone, prioritize, pools, connections, settings, .. } = shared;
    let definitions = Definitions { timezone, prioritize, pools, workflows };
    Project {
        observed_waits: Default::default(),
        definitions,
        details,
        connections,
        settings,
        warnings: report.warnings(),
        broken,
        named_secrets,
        secret_files,
        table_graph: Default::default(),
    }
}
