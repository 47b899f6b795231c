//! `landfall instances`, `attempts`, `why`, `kill` and `mark`.

use std::collections::{BTreeMap, HashMap};

use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use landfall_app::use_cases::attempts::{Attempt, AttemptQuery};
use landfall_app::use_cases::clear::Outcome;
use landfall_app::use_cases::forecast::Priority;
use landfall_app::use_cases::instances::{Instance, InstanceQuery};
use landfall_app::use_cases::interventions::{self as wire, Intervention, Marking};
use landfall_model::state::InstanceState;
use landfall_model::time::Millis;

use super::clear::affected;
use super::target::{self, Name, Target, heading, shown_state};
use crate::client::output::{Limit, counts, optional, optional_time, release, table, time};
use crate::client::{Client, Remote};
use crate::failure::Failure;

#[derive(Args)]
pub struct List {
    #[arg(value_name = "WORKFLOW[/TASK]", value_parser = target::name)]
    name: Option<Name>,
    #[arg(long, value_name = "ID")]
    run: Option<i64>,
    /// waiting, running, success, skipped, blocked, cancelled or failed
    #[arg(long)]
    state: Option<InstanceState>,
    #[arg(long)]
    owner: Option<String>,
    /// Part of a workflow/task, in any case
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    #[command(flatten)]
    limit: Limit,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Targeted {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Kill {
    #[command(flatten)]
    target: Target,
    /// Why, for whoever looks at the task later
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Args)]
pub struct Mark {
    #[command(flatten)]
    target: Target,
    #[arg(long = "as", value_enum, value_name = "STATE")]
    state: MarkArgument,
    /// Why, for whoever looks at the task later
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Clone, Copy, ValueEnum)]
enum MarkArgument {
    Success,
    Failed,
    Skipped,
}

pub fn list(List { name, run, state, owner, search, limit, remote }: List) -> Result<(), Failure> {
    let (workflow, task) = name.map_or((None, None), |name| (Some(name.workflow), name.task));
    let query = InstanceQuery { run, workflow, task, state, owner, search };
    let instances = remote.connect()?.list(&["instances"], &query, Some(limit.limit))?;
    let header = ["RUN", "TASK", "DS", "STATE", "ATTEMPTS", "OWNER", "DEADLINE", "ENDED"];
    remote.format.list(&instances, header, |instance: &Instance| {
        [
            instance.run.to_string(),
            format!("{}/{}", instance.workflow, instance.task),
            instance.ds.clone(),
            shown_state(&instance.state, instance.stopping),
            instance.attempts.to_string(),
            optional(&instance.owner),
            optional_time(&instance.deadline),
            optional_time(&instance.ended_at),
        ]
    })
}

pub fn attempts(Targeted { target, remote }: Targeted) -> Result<(), Failure> {
    let client = remote.connect()?;
    let run = target.find_run(&client)?.id.to_string();
    let query = AttemptQuery { task: target.task().map(str::to_owned) };
    let attempts = client.list(&["runs", &run, "attempts"], &query, None)?;
    if let (Some(task), true) = (target.task(), attempts.items.is_empty()) {
        // Distinguishes a task that has not started from one that does not exist.
        client.get::<Instance>(&["runs", &run, "instances", task])?;
    }
    let length = |seconds: Option<f64>| optional(&seconds.map(Millis::from_seconds));
    let header =
        ["TASK", "ATTEMPT", "STATUS", "STARTED", "TOOK", "CPU", "MEMORY", "RELEASE", "MESSAGE"];
    remote.format.list(&attempts, header, |attempt: &Attempt| {
        [
            attempt.task.clone(),
            attempt.number.to_string(),
            attempt.status.clone(),
            time(&attempt.started_at),
            length(attempt.duration_s),
            length(attempt.cpu_time_s),
            optional(&attempt.peak_memory_bytes.map(ByteSize)),
            release(attempt.release),
            match &attempt.diagnosis {
                Some(diagnosis) => {
                    format!("{} ({})", diagnosis.summary, optional(&attempt.message))
                }
                None => optional(&attempt.message),
            },
        ]
    })
}

pub fn why(Targeted { target, remote }: Targeted) -> Result<(), Failure> {
    let client = remote.connect()?;
    let run = target.find_run(&client)?;
    let id = run.id.to_string();
    let instances: Vec<Instance> = match target.task() {
        Some(task) => vec![client.get(&["runs", &id, "instances", task])?],
        None => client.list(&["runs", &id, "instances"], &(), None)?.items,
    };
    let mut attempts: Vec<Attempt> = Vec::new();
    if instances.iter().any(|instance| instance.state == "failed") {
        let query = AttemptQuery { task: target.task().map(str::to_owned) };
        attempts = client.list(&["runs", &id, "attempts"], &query, None)?.items;
    }
    // Attempts are in order, so the map keeps each task's last one.
    let messages: HashMap<_, _> =
        attempts.iter().map(|attempt| (&attempt.task, &attempt.message)).collect();
    let promotions = match instances.iter().any(|instance| instance.state == "waiting") {
        true => promotions(&client, &run.workflow, &id, target.task()),
        false => HashMap::new(),
    };
    remote.format.show(&instances, || {
        let rows = instances.iter().map(|instance| {
            let ending = messages.get(&instance.task).filter(|_| instance.state == "failed");
            let why = instance.why.as_ref().map(|why| &why.message);
            let why = why.or(ending.and_then(|message| message.as_ref()));
            let why = instance.intervention.as_ref().map(intervention).or(why.cloned());
            let promotion = promotions.get(&instance.task).map_or("", String::as_str);
            [
                instance.task.clone(),
                shown_state(&instance.state, instance.stopping),
                optional(&why) + promotion,
            ]
        });
        let mut by_state = BTreeMap::<String, usize>::new();
        instances.iter().for_each(|own| *by_state.entry(own.state.clone()).or_default() += 1);
        let summary = (instances.len() > 1).then(|| format!("\nTasks: {}", counts(&by_state)));
        let table = table(["TASK", "STATE", "WHY"], rows);
        format!("{}{}\n\n{table}", heading(&run), summary.unwrap_or_default())
    })
}

fn intervention(Intervention { marked, by, at, reason }: &Intervention) -> String {
    let action = if marked.is_some() { "marked" } else { "killed" };
    let reason = reason.as_ref().map(|reason| format!(": {reason}"));
    format!("{action} by {by} at {}{}", time(at), reason.unwrap_or_default())
}

/// Returns a note for each task that the forecast has promoted, if there is a forecast.
fn promotions(
    client: &Client,
    workflow: &str,
    run: &str,
    task: Option<&str>,
) -> HashMap<String, String> {
    let query = [("workflow", Some(workflow)), ("task", task)];
    let all = client.list::<Priority>(&["priorities"], &query, None).map(|page| page.items);
    let own = all.into_iter().flatten().filter(|priority| priority.run == run);
    let notes = own.filter_map(|priority| {
        let reason = match priority.promotion?.sla {
            Some(sla) => format!("the SLA of {}/{}", sla.workflow, sla.task),
            None => "having waited long".to_owned(),
        };
        Some((priority.task, format!("; moved up for {reason}")))
    });
    notes.collect()
}

pub fn kill(Kill { target, reason, remote }: Kill) -> Result<(), Failure> {
    let (client, body) = (remote.connect()?, wire::Kill { reason });
    let run = target.find_run(&client)?.id.to_string();
    let outcome: Outcome = match target.task() {
        Some(task) => client.post(&["runs", &run, "instances", task, "kill"], &body)?,
        None => client.post(&["runs", &run, "kill"], &body)?,
    };
    remote.format.show(&outcome, || affected(&outcome.affected))
}

pub fn mark(Mark { target, state, reason, remote }: Mark) -> Result<(), Failure> {
    let (task, client) = (target.required_task()?, remote.connect()?);
    let run = target.find_run(&client)?.id.to_string();
    let state = match state {
        MarkArgument::Success => wire::Mark::Success,
        MarkArgument::Failed => wire::Mark::Failed,
        MarkArgument::Skipped => wire::Mark::Skipped,
    };
    let path = ["runs", &run, "instances", task, "mark"];
    let outcome: Outcome = client.post(&path, &Marking { state, reason })?;
    remote.format.show(&outcome, || affected(&outcome.affected))
}
