//! What `serve` says on standard error: releases, failures, ends of runs, and its own health.

use std::fmt::{self, Display};
use std::io::{self, Write};

use jiff::Timestamp;
use landfall_engine::{Engine, Health, Notice, Role};
use landfall_store::{AttemptStatus, InstanceState, Release};
use tokio::sync::broadcast::error::RecvError;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::SubscriberExt as _;

/// A log that cannot be written, as on a full disk, must not stop the service.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stderr(), "{:.0} {line}", Timestamp::now());
}

/// Says what Landfall's own libraries report, in the same form.
pub fn print_warnings() {
    let time: fn(&mut Writer<'_>) -> fmt::Result = |line| write!(line, "{:.0}", Timestamp::now());
    let lines = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    let lines = lines.with_timer(time).with_level(false).with_target(false).finish();
    let ours = Targets::new().with_target("landfall", Level::INFO);
    let _ = tracing::subscriber::set_global_default(lines.with(ours));
}

/// Reports until it is dropped.
pub async fn narrate(engine: Engine) {
    let (mut notices, mut health) = (engine.notices(), engine.health_changes());
    let mut last = Health { role: Role::Standby, stalled: None, ..engine.health() };
    health.mark_changed();
    loop {
        tokio::select! {
            biased;
            _ = health.changed() => {
                let now = health.borrow_and_update().clone();
                tell_health(&last, &now);
                last = now;
            }
            notice = notices.recv() => match notice {
                Ok(notice) => tell(&notice),
                Err(RecvError::Lagged(count)) => say(format_args!("{count} events are left out here")),
                Err(RecvError::Closed) => return,
            },
        }
    }
}

/// A release's number, and what became of its invalid workflows.
pub fn tell_release(release: &Release) {
    say(format_args!("release {} is current", release.id));
    for problem in &release.problems {
        say(&problem.message);
    }
    for (workflow, from) in &release.kept {
        say(format_args!("`{workflow}` is invalid, and runs as it was in release {from}"));
    }
}

fn tell(notice: &Notice) {
    match notice {
        Notice::Published(release) => tell_release(release),
        Notice::AttemptEnded(ended)
            if !matches!(
                ended.attempt.status,
                AttemptStatus::Success | AttemptStatus::Deferred
            ) =>
        {
            let (run, attempt) = (&ended.run, &ended.attempt);
            let next =
                if ended.state == InstanceState::Waiting { "; it will run again" } else { "" };
            say(format_args!(
                "{}/{} of run {}, attempt {}: {}{next}",
                run.workflow,
                attempt.task,
                run.id,
                attempt.number,
                attempt.message.as_deref().unwrap_or(attempt.status.word()).escape_debug(),
            ));
        }
        Notice::RunEnded(run) => {
            say(format_args!("run {} of {} for {}: {}", run.id, run.workflow, run.ds, run.state));
        }
        _ => {}
    }
}

fn tell_health(last: &Health, now: &Health) {
    match (&last.stalled, &now.stalled) {
        (before, Some(cause)) if before.as_ref() != Some(cause) => {
            say(format_args!("dispatch is paused: {cause}"))
        }
        (Some(_), None) => say("dispatch has resumed"),
        _ => {}
    }
    match now.role {
        role if role == last.role => {}
        Role::Leader => say("leading"),
        Role::Standby => say("another scheduler has taken over; standing by"),
        Role::Draining => say("draining: waiting for running tasks; signal again to kill them"),
        Role::Stopped => {}
    }
}
