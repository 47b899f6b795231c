//! `landfall clear`, and the table of affected instances.

use clap::Args;
use landfall_app::use_cases::clear::{Affected, Clear, Outcome};

use super::target::Target;
use crate::client::output::{optional, table, time};
use crate::client::{PreviewOutdated, Remote};
use crate::failure::Failure;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Every run from this business date
    #[arg(long, value_name = "DATE", requires = "to", conflicts_with_all = ["run", "ds"])]
    from: Option<String>,
    /// Every run up to and including this business date
    #[arg(long, value_name = "DATE", requires = "from")]
    to: Option<String>,
    /// Start from this task too; may be repeated
    #[arg(long = "task", value_name = "TASK")]
    tasks: Vec<String>,
    /// Start only from failed or cancelled tasks
    #[arg(long)]
    only_failed: bool,
    /// Also clear everything downstream, in every workflow
    #[arg(long)]
    downstream: bool,
    /// Clear downstream tasks only in this workflow; may be repeated
    #[arg(long, value_name = "NAME", requires = "downstream")]
    only_workflow: Vec<String>,
    /// Do not clear downstream tasks in this workflow; may be repeated
    #[arg(long, value_name = "NAME", requires = "downstream")]
    except_workflow: Vec<String>,
    /// Clear only this owner's downstream tasks; may be repeated
    #[arg(long, value_name = "OWNER", requires = "downstream")]
    only_owner: Vec<String>,
    /// Clear downstream runs only up to this business date
    #[arg(long, value_name = "DATE", requires = "downstream")]
    until: Option<String>,
    #[command(flatten)]
    repeating: RerunOptions,
    #[command(flatten)]
    remote: Remote,
}

/// The options of a command that runs tasks again.
#[derive(Args)]
pub struct RerunOptions {
    /// The release to run: latest, original, or a release's id [default: latest]
    #[arg(long)]
    pub release: Option<String>,
    /// Agree to repeat the tasks that say `rerun: confirm`, or would append rows twice
    #[arg(long)]
    pub confirm: bool,
    /// List what would happen, and change nothing. For the next hour, the same command without this
    /// flag runs only if its effects still match
    #[arg(long)]
    pub dry_run: bool,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let Arguments { target, remote, repeating, .. } = arguments;
    let client = remote.connect()?;
    // Unlike in other commands, a date selects all of its runs.
    let from = arguments.from.or(target.ds.map(|ds| ds.to_string()));
    let (run, workflow) = match target.run {
        Some(_) => (Some(target.find_run(&client)?.id), None),
        None => (None, target.name.as_ref().map(|name| name.workflow.clone())),
    };
    let mut clear = Clear {
        latest: run.is_none() && from.is_none(),
        run,
        workflow,
        from,
        to: arguments.to,
        tasks: target.task().map(str::to_owned).into_iter().chain(arguments.tasks).collect(),
        only_failed: arguments.only_failed,
        downstream: arguments.downstream,
        only_workflows: arguments.only_workflow,
        except_workflows: arguments.except_workflow,
        only_owners: arguments.only_owner,
        until: arguments.until,
        release: repeating.release,
        confirm: repeating.confirm,
        ..Clear::default()
    };
    with_preview_retry(repeating.dry_run, |dry_run| {
        clear.dry_run = dry_run;
        let outcome: Outcome = client.post(&["clear"], &clear)?;
        remote.format.show(&outcome, || affected(&outcome.affected))
    })?;
    if repeating.dry_run {
        eprintln!("This was a dry run: nothing has changed.");
    }
    Ok(())
}

/// Calls `send`, which takes whether to make a dry run. If the service refuses because an earlier
/// preview is out of date, this shows a new one, and fails.
pub fn with_preview_retry(
    dry_run: bool,
    mut send: impl FnMut(bool) -> Result<(), Failure>,
) -> Result<(), Failure> {
    match send(dry_run) {
        Err(Failure::Work(error)) if error.is::<PreviewOutdated>() => {
            send(true)?;
            Err(Failure::Work(error))
        }
        sent => sent,
    }
}

pub fn affected(all: &[Affected]) -> String {
    if all.is_empty() {
        return "No instance is affected.".to_owned();
    }
    let rows = all.iter().map(|instance| {
        [
            instance.run.to_string(),
            format!("{}/{}", instance.workflow, instance.task),
            instance.ds.clone(),
            time(&instance.scheduled_at),
            optional(&instance.owner),
            instance.state.clone(),
            instance.effect.clone(),
        ]
    });
    table(["RUN", "TASK", "DS", "TICK", "OWNER", "WAS", "EFFECT"], rows)
}
