//! The subcommands that operate a running service, through its API.

mod alerts;
mod audit;
mod backfills;
mod clear;
mod diff;
mod grep;
mod incidents;
mod instances;
mod login;
mod logs;
mod outcomes;
mod releases;
mod runs;
mod status;
mod target;
pub mod test_run;
mod tokens;
mod users;
mod workers;
mod workflows;

use clap::Subcommand;

use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Show the state of a running service
    Status(status::Arguments),
    /// List workers, or drain one
    Workers(workers::Arguments),
    /// List the published workflows, or the tasks of one
    Workflows(workflows::List),
    /// List runs
    Runs(runs::List),
    /// List instances across runs
    Instances(instances::List),
    /// List the attempts of a run or a task
    Attempts(instances::Targeted),
    /// Show the state of a run's tasks, and why they wait
    Why(instances::Targeted),
    /// Print or follow a task's log
    Logs(logs::Logs),
    /// Search task logs
    Grep(grep::Arguments),
    /// Print the first rows of a sql task's result
    Result(logs::Rows),
    /// List the SLAs that were met or missed
    Slas(outcomes::Arguments),
    /// List incidents, or print one for a post-mortem
    Incidents(incidents::Arguments),
    /// Start a run now
    Trigger(runs::Trigger),
    /// Stop a workflow from starting new runs and tasks
    Pause(workflows::Pause),
    /// Resume a paused workflow
    Resume(workflows::Resume),
    /// Cancel a run, or one task of it
    Kill(instances::Kill),
    /// Mark a task as succeeded, failed or skipped without running it
    Mark(instances::Mark),
    /// Run tasks again, and with --downstream all that depends on them
    Clear(clear::Arguments),
    /// Run a workflow for past business dates
    Backfill(backfills::Start),
    /// List backfills, or cancel one
    Backfills(backfills::Manage),
    /// Temporarily give a task and its upstream the highest priority
    Boost(workflows::Boost),
    /// List, acknowledge and silence alerts, and try out routes and channels
    Alerts(alerts::Arguments),
    /// Publish a project's files as a release
    Publish(releases::Publish),
    /// List releases, or show one
    Releases(releases::Arguments),
    /// Go back to the files of an earlier release
    Rollback(releases::Rollback),
    /// List, add and change users
    Users(users::Arguments),
    /// List, create and revoke API tokens
    Tokens(tokens::Arguments),
    /// Exchange your password for a token
    Login(login::Arguments),
    /// Show your user name and roles
    Whoami(users::Whoami),
    /// List the audit log: requested changes and denied requests
    Audit(audit::Arguments),
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Status(arguments) => status::run(arguments),
            Self::Workers(arguments) => workers::run(arguments),
            Self::Workflows(arguments) => workflows::list(arguments),
            Self::Runs(arguments) => runs::list(arguments),
            Self::Instances(arguments) => instances::list(arguments),
            Self::Attempts(arguments) => instances::attempts(arguments),
            Self::Why(arguments) => instances::why(arguments),
            Self::Logs(arguments) => logs::logs(arguments),
            Self::Grep(arguments) => grep::run(arguments),
            Self::Result(arguments) => logs::result(arguments),
            Self::Slas(arguments) => outcomes::run(arguments),
            Self::Incidents(arguments) => incidents::run(arguments),
            Self::Trigger(arguments) => runs::trigger(arguments),
            Self::Pause(arguments) => workflows::pause(arguments),
            Self::Resume(arguments) => workflows::resume(arguments),
            Self::Kill(arguments) => instances::kill(arguments),
            Self::Mark(arguments) => instances::mark(arguments),
            Self::Clear(arguments) => clear::run(arguments),
            Self::Backfill(arguments) => backfills::start(arguments),
            Self::Backfills(arguments) => backfills::manage(arguments),
            Self::Boost(arguments) => workflows::boost(arguments),
            Self::Alerts(arguments) => alerts::run(arguments),
            Self::Publish(arguments) => releases::publish(arguments),
            Self::Releases(arguments) => releases::run(arguments),
            Self::Rollback(arguments) => releases::roll_back(arguments),
            Self::Users(arguments) => users::run(arguments),
            Self::Tokens(arguments) => tokens::run(arguments),
            Self::Login(arguments) => login::run(arguments),
            Self::Whoami(arguments) => users::whoami(arguments),
            Self::Audit(arguments) => audit::run(arguments),
        }
    }
}
