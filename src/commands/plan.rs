//! `landfall plan`: the instances that tick in a range of time, and what each waits for.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use comfy_table::{Table, presets};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_model::time::{Millis, Moment, Tick};
use landfall_scheduler::calendar::{Binding, deadline, upstream_ticks};
use landfall_scheduler::plan::MAX_INSTANCES;
use landfall_scheduler::workflow::{Definitions, Need, Task, Window, Workflow};
use serde::Serialize;

use crate::failure::{BadInput, Failure};
use crate::{project_folder, time_arguments};

const MAX_RUNS: usize = 200_000;
const MAX_DEPENDENCIES: usize = 10_000_000;

/// Tables are built in memory, so they are limited in size.
const MAX_TABLE_ROWS: usize = 200_000;
const MAX_NEEDS_SHOWN: usize = 4;

#[derive(Args)]
pub struct Arguments {
    /// The folder that holds landfall.yaml
    #[arg(default_value = ".")]
    directory: PathBuf,
    /// The start of the range. Without an offset, it is in the project's time zone
    #[arg(long, value_name = "TIME", default_value = "now")]
    from: String,
    /// The end of the range, exclusive
    #[arg(long, value_name = "TIME", conflicts_with = "horizon")]
    to: Option<String>,
    /// The length of the range, in place of --to
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = time_arguments::duration)]
    horizon: Millis,
    /// List only this workflow; may be repeated
    #[arg(long, value_name = "NAME")]
    workflow: Vec<String>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

struct Run<'a> {
    workflow: &'a Workflow,
    tick: Tick,
    bindings: HashMap<(&'a str, Window), Binding>,
}

#[derive(Serialize)]
struct Instance<'a> {
    workflow: &'a str,
    task: &'a str,
    scheduled_at: String,
    ds: Date,
    deadline: Option<String>,
    upstream: Vec<Upstream<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unscheduled_upstream: Vec<Unscheduled<'a>>,
}

#[derive(Serialize)]
struct Upstream<'a> {
    workflow: &'a str,
    task: &'a str,
    scheduled_at: String,
}

/// An upstream run that no schedule will start.
#[derive(Serialize)]
struct Unscheduled<'a> {
    workflow: &'a str,
    task: &'a str,
    ds: Date,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let definitions = project_folder::load(&arguments.directory)?.definitions;
    let zone = &definitions.timezone;
    let from = time_arguments::moment("--from", &arguments.from, zone)?;
    let to = arguments.to.map(|to| time_arguments::moment("--to", &to, zone)).transpose()?;
    let to = to.unwrap_or(from + arguments.horizon);
    if to < from {
        let [from, to] = [from, to].map(|moment| moment.rfc3339(zone));
        return Err(Failure::Input(anyhow!("--to ({to}) is before --from ({from})")));
    }
    let workflows = chosen(&definitions, &arguments.workflow).bad_input()?;
    let max_instances = match arguments.format {
        Format::Table => MAX_TABLE_ROWS,
        Format::Json => MAX_INSTANCES,
    };
    let mut runs = ticks(&workflows, from, to, max_instances).bad_input()?;
    bind(&mut runs, &definitions).bad_input()?;
    let mut out = BufWriter::new(io::stdout().lock());
    match arguments.format {
        Format::Table => write_tables(&mut out, &workflows, &runs, zone)?,
        Format::Json => write_json(&mut out, &runs, zone)?,
    }
    Ok(out.flush()?)
}

fn chosen<'a>(definitions: &'a Definitions, names: &[String]) -> anyhow::Result<Vec<&'a Workflow>> {
    if let Some(name) = names.iter().find(|name| !definitions.workflows.contains_key(*name)) {
        bail!("no workflow named `{name}`");
    }
    let all = definitions.workflows.values().map(|workflow| &**workflow);
    Ok(all.filter(|workflow| names.is_empty() || names.contains(&workflow.name)).collect())
}

fn too_large(limit: usize, what: &str) -> String {
    format!(
        "this range has more than {limit} {what}; shorten it, or pick workflows with --workflow"
    )
}

/// Returns the runs in the range, sorted by tick, then by workflow.
fn ticks<'a>(
    workflows: &[&'a Workflow],
    from: Moment,
    to: Moment,
    max_instances: usize,
) -> anyhow::Result<Vec<Run<'a>>> {
    let (mut runs, mut instances) = (Vec::new(), 0);
    for &workflow in workflows {
        for tick in workflow.timetable.ticks(from, to) {
            instances += workflow.tasks.len();
            ensure!(runs.len() < MAX_RUNS, too_large(MAX_RUNS, "runs"));
            ensure!(instances <= max_instances, too_large(max_instances, "instances"));
            runs.push(Run { workflow, tick, bindings: HashMap::new() });
        }
    }
    runs.sort_by_key(|run| run.tick.at);
    Ok(runs)
}

fn bind<'a>(runs: &mut [Run<'a>], definitions: &Definitions) -> anyhow::Result<()> {
    let mut dependencies = 0;
    for Run { workflow: own, tick, bindings } in runs {
        let own: &'a Workflow = own;
        for need in own.tasks.iter().flat_map(|task| &task.needs) {
            dependencies += 1;
            if let Need::OtherRuns { workflow, window, .. } = need {
                let binding = bindings.entry((workflow, *window)).or_insert_with(|| {
                    let upstream = &definitions.workflows[workflow].timetable;
                    upstream_ticks(&own.timetable, tick, false, upstream, *window)
                });
                if let Binding::Ticks(ticks) = binding {
                    dependencies += ticks.len().saturating_sub(1);
                }
            }
            ensure!(dependencies <= MAX_DEPENDENCIES, too_large(MAX_DEPENDENCIES, "dependencies"));
        }
    }
    Ok(())
}

impl<'a> Run<'a> {
    fn deadline(&self, task: &Task) -> Option<Moment> {
        task.sla.map(|sla| deadline(sla.due, &self.tick, self.workflow.timetable.zone()))
    }

    fn instance(&self, own: &'a Task, zone: &TimeZone) -> Instance<'a> {
        let name = self.workflow.name.as_str();
        let (mut upstream, mut unscheduled_upstream) = (BTreeSet::new(), Vec::new());
        for need in &own.needs {
            let (workflow, task, window) = match need {
                Need::OtherRuns { workflow, task, window } => (&**workflow, &**task, *window),
                Need::SameRun { task } => {
                    upstream.insert((name, &*self.workflow.tasks[*task].name, self.tick.at));
                    continue;
                }
            };
            match self.bindings[&(workflow, window)] {
                Binding::Ticks(ref ticks) => {
                    upstream.extend(ticks.iter().map(|tick| (workflow, task, tick.at)));
                }
                Binding::Manual { first: ds, .. } | Binding::Never { ds } => {
                    unscheduled_upstream.push(Unscheduled { workflow, task, ds });
                }
            }
        }
        let upstream = upstream.into_iter().map(|(workflow, task, at)| Upstream {
            workflow,
            task,
            scheduled_at: at.rfc3339(zone),
        });
        Instance {
            workflow: name,
            task: &own.name,
            scheduled_at: self.tick.at.rfc3339(zone),
            ds: self.tick.ds,
            deadline: self.deadline(own).map(|deadline| deadline.rfc3339(zone)),
            upstream: upstream.collect(),
            unscheduled_upstream,
        }
    }

    fn describe_need(&self, need: &Need, zone: &TimeZone) -> String {
        let (workflow, task, window) = match need {
            Need::SameRun { task } => return self.workflow.tasks[*task].name.clone(),
            Need::OtherRuns { workflow, task, window } => (workflow, task, *window),
        };
        let runs = match &self.bindings[&(&**workflow, window)] {
            Binding::Ticks(ticks) => match &ticks[..] {
                [] => "before its start".to_owned(),
                [only] => local(only.at, zone),
                [.., last] => format!("{} runs to {}", ticks.len(), local(last.at, zone)),
            },
            Binding::Manual { first, .. } => format!("by hand for {first}"),
            Binding::Never { ds } => format!("has ended, so never for {ds}"),
        };
        format!("{workflow}/{task} ({runs})")
    }
}

fn write_json(out: &mut impl Write, runs: &[Run], zone: &TimeZone) -> io::Result<()> {
    let mut separator = "";
    write!(out, "[")?;
    for run in runs {
        for task in &run.workflow.tasks {
            write!(out, "{}\n  ", std::mem::replace(&mut separator, ","))?;
            serde_json::to_writer(&mut *out, &run.instance(task, zone))?;
        }
    }
    writeln!(out, "{}]", if runs.is_empty() { "" } else { "\n" })
}

fn write_tables(
    out: &mut impl Write,
    workflows: &[&Workflow],
    runs: &[Run],
    zone: &TimeZone,
) -> io::Result<()> {
    let schedules =
        workflows.iter().map(|workflow| vec![workflow.name.clone(), workflow.describe_starts()]);
    writeln!(out, "{}\n", table(&["Workflow", "Schedule"], schedules))?;
    if runs.is_empty() {
        return writeln!(out, "Nothing ticks in this range.");
    }
    let instances =
        runs.iter().flat_map(|run| run.workflow.tasks.iter().map(move |task| (run, task)));
    let rows = instances.map(|(run, task)| {
        let shown = task.needs.iter().take(MAX_NEEDS_SHOWN);
        let mut needs: Vec<_> = shown.map(|need| run.describe_need(need, zone)).collect();
        if task.needs.len() > MAX_NEEDS_SHOWN {
            needs.push(format!("and {} more", task.needs.len() - MAX_NEEDS_SHOWN));
        }
        vec![
            local(run.tick.at, zone),
            format!("{}/{}", run.workflow.name, task.name),
            run.tick.ds.to_string(),
            run.deadline(task).map(|deadline| local(deadline, zone)).unwrap_or_default(),
            needs.join(", "),
        ]
    });
    let tick = format!("Tick ({})", zone.iana_name().unwrap_or("UTC"));
    writeln!(out, "{}", table(&[&tick, "Task", "Business date", "Deadline", "Waits for"], rows))
}

fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Formats a time, with seconds only if non-zero and an offset only if it is ambiguous.
fn local(moment: Moment, zone: &TimeZone) -> String {
    let time = zone.to_datetime(moment.timestamp());
    let text = time.strftime(if time.second() == 0 { "%F %H:%M" } else { "%F %T" });
    match zone.to_ambiguous_timestamp(time).is_ambiguous() {
        true => format!("{text} {}", zone.to_offset(moment.timestamp())),
        false => text.to_string(),
    }
}
