//! Watches the paths under `on.file`, and reports each complete file to the leader.
//!
//! It polls, because network file systems send no notifications. It runs beside the leader's loop,
//! which a slow mount must not stall. The leader ignores a file that it has had before.

mod listing;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::{Duration, Instant};

use landfall_model::event::EventKind;
use landfall_scheduler::subscription::Subscription;
use landfall_store::digest;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use self::listing::Listing;
use crate::error::Result;
use crate::{Actor, Command, Engine, Role, now};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between polls is at least this many times as long as listing the files took.
const BACKOFF_FACTOR: u32 = 10;
const FILES_PER_COMMAND: usize = 200;
/// A file is remembered for this long after it has gone, since a mount may come back.
const FORGET_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// What is known of one workflow's files. A digest stands for a path, a size and a time of change.
struct WatchedFiles {
    /// The digests that the leader has, each with when it was last listed.
    reported: HashMap<String, Instant>,
    /// The other digests, each with when it was first listed.
    unreported: HashMap<String, Instant>,
}

pub(crate) async fn watch_files(engine: Engine) {
    let (mut watched, mut logged) = (HashMap::new(), HashSet::new());
    loop {
        let (mut problems, mut listing_time) = (HashSet::new(), Duration::ZERO);
        let health = engine.health();
        if health.role != Role::Leader {
            watched.clear();
        } else if health.stalled.is_none()
            && let Ok(Some(current)) = engine.current_release().await
        {
            let workflows = &current.project.definitions.workflows;
            watched.retain(|name, _| workflows.contains_key(name));
            for (name, workflow) in workflows {
                let is_watching =
                    |on: &&Subscription| !on.files.is_empty() && workflow.timetable.covers(now());
                let Some(on) = workflow.on.as_deref().filter(is_watching) else { continue };
                let began = Instant::now();
                let Listing { files, errors } = list(&engine.settings().project_folder, on).await;
                listing_time += began.elapsed();
                let files = files.into_iter().map(|(path, (size, changed))| {
                    let key = digest(format!("file\n{size}\n{changed}\n{path}").as_bytes());
                    (key, EventKind::File { path, size })
                });
                let reported = report(&engine, name, on, files.collect(), &mut watched).await;
                let errors =
                    errors.into_iter().chain(reported.err().map(|error| error.to_string()));
                problems.extend(
                    errors.map(|error| format!("in watching the files of `{name}`: {error}")),
                );
            }
        }
        problems.difference(&logged).for_each(|problem| tracing::warn!("{problem}"));
        logged = problems;
        sleep(POLL_INTERVAL.max(listing_time * BACKOFF_FACTOR)).await;
    }
}

async fn list(folder: &Path, on: &Subscription) -> Listing {
    let (folder, patterns) = (folder.to_owned(), on.files.clone());
    let listing = spawn_blocking(move || Listing::of(&folder, &patterns)).await;
    listing
        .unwrap_or_else(|error| Listing { errors: vec![error.to_string()], ..Listing::default() })
}

/// Sends the listed files that are new and have stayed unchanged for long enough.
async fn report(
    engine: &Engine,
    workflow: &str,
    on: &Subscription,
    files: Vec<(String, EventKind)>,
    watched: &mut HashMap<String, WatchedFiles>,
) -> Result<()> {
    let listed_at = Instant::now();
    if !watched.contains_key(workflow) {
        let seen = engine.store().seen_files(workflow).await?;
        let reported = seen.into_iter().map(|key| (key, listed_at)).collect();
        watched.insert(workflow.to_owned(), WatchedFiles { reported, unreported: HashMap::new() });
    }
    let Some(WatchedFiles { reported, unreported }) = watched.get_mut(workflow) else {
        return Ok(());
    };
    let (earlier, mut complete) = (std::mem::take(unreported), Vec::new());
    for (key, file) in files {
        if let Some(last_listed) = reported.get_mut(&key) {
            *last_listed = listed_at;
            continue;
        }
        let since = earlier.get(&key).copied().unwrap_or(listed_at);
        unreported.insert(key.clone(), since);
        complete.extend((listed_at - since >= on.stable_for.duration()).then_some((key, file)));
    }
    for events in complete.chunks(FILES_PER_COMMAND) {
        let command = Command::Receive { workflow: workflow.to_owned(), events: events.to_vec() };
        engine.submit(Actor::unrestricted("landfall"), command).await?;
        reported.extend(events.iter().map(|(key, _)| (key.clone(), listed_at)));
    }
    let gone = Vec::from_iter(reported.extract_if(|_, last| listed_at - *last > FORGET_AFTER));
    for (key, _) in gone {
        engine.store().forget_file(workflow, &key).await?;
    }
    Ok(())
}
