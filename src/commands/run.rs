//! `landfall run`: one run of one workflow, now, in the foreground.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use clap::Args;
use jiff::civil::Date;
use landfall_engine::{
    Actor, AttemptEvent, Command, Engine, EngineEvent, Mode, Reply, Service, Slots, Trigger,
};
use landfall_model::state::{InstanceState, RunState};
use landfall_project::{Project, Sources, parse_date};
use landfall_scheduler::workflow::{Need, Workflow};
use landfall_store::{Run, RunKey};
use tokio::sync::broadcast::Receiver;
use tokio::time::timeout;

use crate::failure::{BadInput, Failure};
use crate::project_folder::{self, invalid_project};
use crate::run_parameters::RunParameters;
use crate::service_options::{Database, StopSignals, failure};

/// Longer lines are shown in pieces of this many bytes.
const MAX_LINE_BYTES: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    workflow: String,
    /// How many tasks run at once: a number, or by queue as in cpu=8,memory=2
    #[arg(long, value_name = "N", default_value = "16")]
    slots: Slots,
    /// The business date, which also sets the period [default: that of the latest tick, or today]
    #[arg(long, value_name = "DATE", value_parser = parse_date)]
    ds: Option<Date>,
    #[command(flatten)]
    params: RunParameters,
    #[command(flatten)]
    database: Database,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let sources = project_folder::sources(&arguments.directory)?;
    let project = Project::from_sources_leniently(&sources).map_err(invalid_project)?;
    let name = &arguments.workflow;
    let Some(workflow) = project.definitions.workflows.get(name) else {
        // The requested workflow may be in an invalid file, so report those errors first.
        Project::from_sources(&sources).map_err(invalid_project)?;
        let known: Vec<_> = project.definitions.workflows.into_keys().take(20).collect();
        return Err(anyhow!("no workflow named `{name}`; there are: {}", known.join(", ")))
            .bad_input();
    };
    check(workflow, &arguments.slots).bad_input()?;
    drop(project);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(execute(arguments, sources))
}

fn check(workflow: &Workflow, slots: &Slots) -> anyhow::Result<()> {
    for task in &workflow.tasks {
        let (name, queue) = (&task.name, &task.queue);
        ensure!(slots.serves(queue), "--slots gives none to queue `{queue}`, which `{name}` needs");
        for need in &task.needs {
            if let Need::OtherRuns { workflow, task, .. } = need {
                eprintln!("`{name}` needs {workflow}/{task}, which is ignored here.");
            }
        }
    }
    Ok(())
}

async fn execute(arguments: Arguments, sources: Sources) -> Result<(), Failure> {
    let Arguments { directory, workflow, slots, ds, params, database } = arguments;
    let mut signals = StopSignals::catch()?;
    let mut settings = database.settings(directory)?;
    (settings.slots, settings.mode) = (slots, Mode::Foreground);
    let service = Service::start(settings, Some(&sources)).await.map_err(failure)?;
    drop(sources);
    let trigger = Trigger { workflow, ds, params: params.into_map(), alone: true };
    let ended = tokio::select! {
        ended = follow(&service, trigger, &mut signals) => ended,
        () = service.failed() => Err(anyhow!("the scheduler has stopped").into()),
    };
    if let Err(problem) = landfall_sources::openlineage::flush(service.engine()).await {
        eprintln!("warning: cannot send the OpenLineage events, so they stay queued: {problem}");
    }
    service.stop(async {}).await?;
    match ended? {
        run if run.state == RunState::Success => Ok(()),
        run => Err(anyhow!("run {} of {} ended as {}", run.id, run.workflow, run.state).into()),
    }
}

async fn follow(
    service: &Service,
    trigger: Trigger,
    signals: &mut StopSignals,
) -> Result<Run, Failure> {
    let (engine, actor) = (service.engine(), Actor::unrestricted("landfall run"));
    service.first_publication().await.map_err(failure)?;
    let events = engine.events();
    let reply = engine.submit(actor.clone(), Command::Trigger(trigger)).await.map_err(failure)?;
    let Reply::Run(run) = reply else { return Err(anyhow!("no run was made").into()) };
    eprintln!("Run {} of {} for {}. Other workflows are ignored.", run.id, run.workflow, run.ds);
    let mut showing = std::pin::pin!(show(engine, run.id, events));
    tokio::select! {
        ended = &mut showing => return ended,
        () = signals.next() => eprintln!("Killing the run. Signal again to exit without waiting."),
    }
    let killing = async {
        // This fails only if the run has just ended.
        let _ = engine.submit(actor, Command::Kill { run: run.id, task: None, reason: None }).await;
        showing.await
    };
    tokio::select! {
        ended = killing => ended,
        () = signals.next() => Err(anyhow!("interrupted").into()),
    }
}

/// Copies task output and outcomes to standard error until the run ends.
async fn show(
    engine: &Engine,
    run: RunKey,
    mut events: Receiver<EngineEvent>,
) -> Result<Run, Failure> {
    let (mut health, mut unfinished_lines) = (engine.health_changes(), HashMap::new());
    let ended = loop {
        let event = tokio::select! {
            event = timeout(POLL_INTERVAL, events.recv()) => event.ok().and_then(Result::ok),
            _ = health.changed() => {
                let stalled = health.borrow_and_update().stalled.clone();
                stalled.inspect(|cause| print(&format!("Paused until this is fixed: {cause}\n")));
                continue;
            }
        };
        match event {
            Some(EngineEvent::Printed { task, text }) => {
                let line: &mut String = unfinished_lines.entry(task.clone()).or_default();
                line.push_str(&text);
                let whole = line.rfind('\n').map_or(0, |end| end + 1);
                let whole = if line.len() - whole > MAX_LINE_BYTES { line.len() } else { whole };
                print(&labelled(&task, line.drain(..whole).as_str()));
            }
            Some(EngineEvent::AttemptEnded(ended)) if ended.run.id == run => {
                let rest = unfinished_lines.remove(&ended.attempt.task).unwrap_or_default();
                print(&(labelled(&ended.attempt.task, &rest) + &outcome(&ended)));
            }
            Some(EngineEvent::RunEnded(ended)) if ended.id == run => break Run::clone(&ended),
            Some(_) => {}
            // Events were missed, or a `serve` on the same PostgreSQL is doing the work.
            None => {
                if let Some(ended) =
                    engine.store().run(run).await?.filter(|record| !record.is_open())
                {
                    break ended;
                }
            }
        }
    };
    let instances = engine.store().instances_of(run).await?;
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    instances.iter().for_each(|instance| *counts.entry(instance.state).or_default() += 1);
    let counts: Vec<_> = counts.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let took = ended.ended_at.unwrap_or(ended.created_at) - ended.created_at;
    print(&format!("Run {run} ended after {took}: {}.\n", counts.join(", ")));
    Ok(ended)
}

fn labelled(task: &str, text: &str) -> String {
    text.lines().map(|line| format!("{task} | {line}\n")).collect()
}

fn outcome(AttemptEvent { attempt, state, .. }: &AttemptEvent) -> String {
    let took = attempt.ended_at.unwrap_or(attempt.started_at) - attempt.started_at;
    let cause = attempt.message.as_ref().map_or(String::new(), |message| format!(": {message}"));
    let next = if *state == InstanceState::Waiting { "; it will run again" } else { "" };
    format!("{}: {} after {took}{cause}{next}\n", attempt.task, attempt.status)
}

/// Ignores write errors, so that a closed pipe does not stop the run.
fn print(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
