//! The log that `serve` writes to standard error: releases, failures, ends of runs, and health.

use std::fmt::{self, Display};
use std::io::{self, Write};

use jiff::Timestamp;
use landfall_engine::{Engine, EngineEvent, Health, Role};
use landfall_model::state::{AttemptStatus, InstanceState};
use landfall_store::Release;
use tokio::sync::broadcast::error::RecvError;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::SubscriberExt as _;

/// Writes a log line. Ignores errors, so that a full disk does not stop the service.
pub fn log_line(line: impl Display) {
    let _ = writeln!(io::stderr(), "{:.0} {line}", Timestamp::now());
}

/// Logs warnings from Landfall's own libraries in the same format.
pub fn print_warnings() {
    let time: fn(&mut Writer<'_>) -> fmt::Result = |line| write!(line, "{:.0}", Timestamp::now());
    let lines = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    let lines = lines.with_timer(time).with_level(false).with_target(false).finish();
    let ours = Targets::new().with_target("landfall", Level::INFO);
    let _ = tracing::subscriber::set_global_default(lines.with(ours));
}

/// Logs engine events and health changes until dropped.
pub async fn log_events(engine: Engine) {
    let (mut events, mut health) = (engine.events(), engine.health_changes());
    let mut last = Health { role: Role::Standby, stalled: None, ..engine.health() };
    health.mark_changed();
    loop {
        tokio::select! {
            biased;
            _ = health.changed() => {
                let now = health.borrow_and_update().clone();
                log_health(&last, &now);
                last = now;
            }
            event = events.recv() => match event {
                Ok(event) => log_event(&event),
                Err(RecvError::Lagged(count)) => log_line(format_args!("{count} events were not logged")),
                Err(RecvError::Closed) => return,
            },
        }
    }
}

/// Logs a release's number and its invalid workflows.
pub fn log_release(release: &Release) {
    log_line(format_args!("release {} is current", release.id));
    for problem in &release.problems {
        log_line(&problem.message);
    }
    for (workflow, from) in &release.kept {
        log_line(format_args!("`{workflow}` is invalid, and runs as it was in release {from}"));
    }
}

fn log_event(event: &EngineEvent) {
    match event {
        EngineEvent::Published(release) => log_release(release),
        EngineEvent::AttemptEnded(ended)
            if !matches!(
                ended.attempt.status,
                AttemptStatus::Success | AttemptStatus::Deferred
            ) =>
        {
            let (run, attempt) = (&ended.run, &ended.attempt);
            let next =
                if ended.state == InstanceState::Waiting { "; it will run again" } else { "" };
            log_line(format_args!(
                "{}/{} of run {}, attempt {}: {}{next}",
                run.workflow,
                attempt.task,
                run.id,
                attempt.number,
                attempt.message.as_deref().unwrap_or(attempt.status.word()).escape_debug(),
            ));
        }
        EngineEvent::RunEnded(run) => {
            log_line(format_args!(
                "run {} of {} for {}: {}",
                run.id, run.workflow, run.ds, run.state
            ));
        }
        _ => {}
    }
}

fn log_health(last: &Health, now: &Health) {
    match (&last.stalled, &now.stalled) {
        (before, Some(cause)) if before.as_ref() != Some(cause) => {
            log_line(format_args!("dispatch is paused: {cause}"))
        }
        (Some(_), None) => log_line("dispatch has resumed"),
        _ => {}
    }
    match now.role {
        role if role == last.role => {}
        Role::Leader => log_line("leading"),
        Role::Standby => log_line("another scheduler has taken over; standing by"),
        Role::Draining => {
            log_line("draining: waiting for running tasks; signal again to kill them")
        }
        Role::Stopped => {}
    }
}
