//! `landfall test`: runs one task from a folder with test connections, without recording it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use clap::{Args, ValueEnum};
use comfy_table::{Table, presets};
use jiff::Timestamp;
use jiff::civil::Date;
use landfall_app::use_cases::releases::Upload;
use landfall_app::use_cases::test_runs::TestRun;
use landfall_connections::Connection;
use landfall_model::state::AttemptStatus;
use landfall_model::time::{Millis, Tick};
use landfall_project::{Project, Sources, TaskDetails, parse_date, typed_outputs};
use landfall_runner::{Runner, RunnerEvent, RunnerSettings};
use landfall_scheduler::calendar::Timetable;
use landfall_scheduler::workflow::{Task, Workflow};
use landfall_spec::{Attempt, AttemptResult, ConditionScope, ITEM, Preview, TEST_ITEM_ERROR};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::remote::test_run;
use crate::client::Remote;
use crate::failure::{BadInput, Failure};
use crate::project_folder::{self, invalid_project, pluralize};
use crate::run_parameters::assignment;
use crate::time_arguments::moment;

#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The task, as WORKFLOW/TASK
    task: String,
    /// The business date to run for [default: the latest tick's]
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    ds: Option<Date>,
    /// Run for the last tick at or before this time, if the day has several
    #[arg(long, value_name = "TIME", conflicts_with = "ds")]
    at: Option<String>,
    /// Set one of the task's params
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = assignment)]
    params: Vec<(String, String)>,
    /// Supply a value for an upstream task's output. With --on-worker, the others are the last real ones
    #[arg(long = "output", value_name = "TASK.NAME=VALUE", value_parser = assignment)]
    outputs: Vec<(String, String)>,
    /// Use this connection's real system instead of its test system
    #[arg(long, value_name = "CONNECTION")]
    real: Vec<String>,
    /// Run the task on one of the service's workers, with that worker's programs and secrets
    #[arg(long, conflicts_with_all = ["at", "real"])]
    on_worker: bool,
    /// With --on-worker, the URL of a remote service. Its token is read from LANDFALL_TOKEN
    #[arg(long, env = "LANDFALL_URL", hide_env_values = true)]
    url: Option<String>,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let sources = project_folder::sources(&arguments.directory)?;
    let project = Project::from_sources_leniently(&sources).map_err(invalid_project)?;
    let run = if arguments.on_worker { run_on_worker } else { run_here };
    let (name, (ds, ended)) = (&arguments.task, run(&arguments, &project, &sources)?);
    let mut out = io::stdout().lock();
    match arguments.format {
        Format::Text => show(&ended, &mut out)?,
        Format::Json => {
            let AttemptResult { outcome, reason, exit_status, outputs, preview, rows, .. } = &ended;
            // This command prints its own names for two outcomes.
            let outcome = match outcome {
                AttemptStatus::Success => "succeeded",
                AttemptStatus::Cancelled => "killed",
                other => other.word(),
            };
            let result = json!({
                "task": name, "ds": ds, "outcome": outcome, "reason": reason,
                "exit_status": exit_status, "outputs": outputs, "rows": rows, "preview": preview,
            });
            writeln!(out, "{result:#}")?;
        }
    }
    if ended.outcome != AttemptStatus::Success {
        return Err(Failure::Work(anyhow!("{name} did not succeed: {}", ended.reason)));
    }
    eprintln!("{name} succeeded.");
    Ok(())
}

fn run_here(
    arguments: &Arguments,
    project: &Project,
    sources: &Sources,
) -> Result<(Date, AttemptResult), Failure> {
    let scratch = tempfile::Builder::new().prefix("landfall-test-").tempdir()?;
    let attempt = attempt(arguments, project, &scratch.path().join("files"))?;
    sources.write(&attempt.folder).context("cannot copy the project's files")?;
    let ds = attempt.ds;
    eprintln!("Testing {} for {ds}.", arguments.task);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok((ds, runtime.block_on(execute(attempt, scratch.path().join("runner")))?))
}

fn run_on_worker(
    arguments: &Arguments,
    project: &Project,
    sources: &Sources,
) -> Result<(Date, AttemptResult), Failure> {
    let (workflow, task, _) = find(project, &arguments.task)?;
    let test = TestRun {
        files: Upload::all(sources),
        workflow: workflow.name.clone(),
        task: task.name.clone(),
        ds: arguments.ds.map(|ds| ds.to_string()),
        params: arguments.params.iter().cloned().collect(),
        outputs: arguments.outputs.iter().cloned().collect(),
    };
    let remote = Remote::new(Some(arguments.directory.clone()), arguments.url.clone());
    test_run::follow(&remote.connect()?, &test)
}

fn attempt(arguments: &Arguments, project: &Project, files: &Path) -> Result<Attempt, Failure> {
    let (workflow, task, details) = find(project, &arguments.task)?;
    let tick = tick(arguments, &workflow.timetable)?;
    let outputs = typed_outputs(workflow, task, &arguments.outputs.iter().cloned().collect());
    let mut attempt = Attempt {
        params: details.params.clone(),
        env: details.env.clone(),
        project_folder: Some(arguments.directory.clone()),
        connections: Arc::new(connections(project, details, &arguments.real).bad_input()?),
        test_run: true,
        owner: details.acts_for.clone(),
        workflow: workflow.name.clone(),
        task: task.name.clone(),
        run: "test".to_owned(),
        tick: tick.at.timestamp(),
        period_start: tick.period_start.timestamp(),
        period_end: tick.period_end.timestamp(),
        ds: tick.ds,
        zone: workflow.timetable.zone().clone(),
        upstream_outputs: outputs.map_err(|cause| anyhow!("--output: {cause}")).bad_input()?,
        log_cap: usize::try_from(project.settings.limits.log_size)?,
        timeout: task.timeout.map(Millis::duration),
        ..Attempt::new(1, details.action.clone(), files)
    };
    attempt.params.extend(arguments.params.iter().cloned());
    if details.list.is_some() && !attempt.params.contains_key(ITEM) {
        return Err(anyhow!(TEST_ITEM_ERROR)).bad_input();
    }
    for connection in project.connections.values() {
        attempt.masker.add_connection(connection, &arguments.directory);
    }
    if let Some(condition) = task.condition() {
        let scope = ConditionScope {
            workflow: &attempt.workflow,
            task: &attempt.task,
            run: &attempt.run,
            tick,
            zone: &attempt.zone,
            params: &attempt.params,
            events: &[],
            outputs: &attempt.upstream_outputs,
        };
        test_run::report_condition(&condition.text, scope.evaluate(&condition.text).ok());
    }
    Ok(attempt)
}

/// Finds the task. As in a release, errors in other workflows are ignored.
fn find<'a>(
    project: &'a Project,
    label: &str,
) -> Result<(&'a Workflow, &'a Task, &'a TaskDetails), Failure> {
    let (workflow, name) = label.split_once('/').unwrap_or((label, ""));
    if let Some(broken) = project.broken.iter().find(|broken| broken.workflow == workflow) {
        return Err(invalid_project(broken.errors.clone()));
    }
    let workflows = &project.definitions.workflows;
    let Some(found) = workflows.get(workflow) else {
        let known = truncated_list(workflows.keys().cloned());
        return Err(anyhow!("no workflow named `{workflow}`; there are: {known}")).bad_input();
    };
    let task = found.tasks.iter().find(|task| task.name == name);
    let Some((task, details)) = task.zip(project.task(workflow, name)) else {
        let known =
            truncated_list(found.tasks.iter().map(|task| format!("{workflow}/{}", task.name)));
        return Err(anyhow!("`{label}` is not a task; name one of: {known}")).bad_input();
    };
    Ok((found, task, details))
}

fn truncated_list(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(10);
    let shown = names.take(10).chain((more > 0).then(|| format!("and {more} more")));
    Some(shown.collect::<Vec<_>>().join(", "))
        .filter(|list| !list.is_empty())
        .unwrap_or("none".into())
}

fn tick(arguments: &Arguments, timetable: &Timetable) -> Result<Tick, Failure> {
    let time = match &arguments.at {
        Some(text) => moment("--at", text, timetable.zone())?,
        None => Timestamp::now().into(),
    };
    let scheduled = match arguments.ds {
        Some(ds) => timetable.ticks_for_dates(ds, ds).last(),
        None => timetable.last_at_or_before(time),
    };
    if scheduled.is_none() && timetable.is_scheduled() {
        eprintln!("The schedule has no such tick, so the period is that of a run started by hand.");
    }
    Ok(scheduled.unwrap_or_else(|| timetable.manual_tick(time, arguments.ds)))
}

/// Returns the connections, each with `test` set to the system that this test may use.
fn connections(
    project: &Project,
    task: &TaskDetails,
    real: &[String],
) -> anyhow::Result<BTreeMap<String, Connection>> {
    let mut connections = project.connections.clone();
    for name in real {
        let connection = connections.get_mut(name);
        let connection = connection.with_context(|| format!("no connection named `{name}`"))?;
        connection.test = connection.endpoint(false);
    }
    for name in task.action.connections() {
        anyhow::ensure!(
            connections.get(name).is_some_and(|connection| connection.test.is_some()),
            "connection `{name}` has nothing to test with; add it to `test_connections` in \
             landfall.yaml, or pass `--real {name}` to use the real system"
        );
    }
    if let Some((variable, name)) = project.real_password(task, real) {
        anyhow::bail!(
            "{variable} is the real password of connection `{name}`; pass `--real {name}` to give \
             it to the task"
        );
    }
    Ok(connections)
}

/// Copies the log to standard error. An interrupt ends the task as a kill would.
async fn execute(attempt: Attempt, folder: PathBuf) -> anyhow::Result<AttemptResult> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let (runner, mut events) = Runner::open(RunnerSettings::new(folder)).await?;
    let id = attempt.id;
    runner.start(attempt);
    let mut result = None;
    loop {
        tokio::select! {
            _ = interrupts.recv() => runner.kill(id),
            _ = terminations.recv() => runner.kill(id),
            event = events.next() => match event.transpose()? {
                Some(RunnerEvent::Began { .. }) => {}
                // A closed pipe must not stop the task.
                Some(RunnerEvent::Log { text, .. }) => drop(io::stderr().write_all(text.as_bytes())),
                Some(RunnerEvent::Ended { result: ended, .. }) => {
                    result = Some(*ended);
                    runner.stop();
                }
                None => return result.context("the task's end was never reported"),
            },
        }
    }
}

fn show(ended: &AttemptResult, out: &mut impl Write) -> io::Result<()> {
    let Some(Preview { columns, rows, total_rows }) = &ended.preview else {
        return ended.outputs.iter().try_for_each(|(name, value)| writeln!(out, "{name}={value}"));
    };
    let printable = |text: &str| text.replace(char::is_control, " ");
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(columns.iter().map(|column| printable(&column.name)));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell.as_deref().unwrap_or("NULL"))));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(out, "{}", table.trim_fmt())?;
    if *total_rows > rows.len() as u64 {
        eprintln!("These are the first {} of {total_rows}.", pluralize(rows.len(), "row"));
    }
    Ok(())
}
