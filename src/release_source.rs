//! Where `serve` takes its releases from: its folder, a git branch, or nowhere.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use clap::Args;
use landfall_app::Source;
use landfall_connections::Secret;
use landfall_engine::{Actor, Engine, EngineError, Publication, Refusal, Role, Settings};
use landfall_model::time::Millis;
use landfall_project::Sources;
use landfall_project::releases::{Branch, Commit, FolderWatcher, PushHook, Remote};
use landfall_store::Location;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::failure::{BadInput, Failure};
use crate::service_log::log_line;
use crate::time_arguments::duration;

const HOOK_SECRET: &str = "LANDFALL_GIT_HOOK_SECRET";
/// How long a slow git server may keep the scheduler from starting.
const FIRST_FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay between attempts to publish while the store or the leader is unavailable.
const RETRY_DELAY: Duration = Duration::from_secs(5);

#[derive(Args)]
#[command(next_help_heading = "Releases")]
pub struct SourceOptions {
    /// Publish each commit of this repository, and keep only state in the folder
    #[arg(long, value_name = "URL", env = "LANDFALL_GIT", hide_env_values = true)]
    git: Option<String>,
    /// The branch to follow [default: the repository's default branch]
    #[arg(long, value_name = "NAME", requires = "git")]
    git_branch: Option<String>,
    /// The project's folder within the repository
    #[arg(long, value_name = "PATH", requires = "git", default_value = ".")]
    git_path: PathBuf,
    /// How often to look for a new commit
    #[arg(long, value_name = "DURATION", requires = "git", value_parser = duration)]
    #[arg(default_value = "1m")]
    git_poll: Millis,
    /// Take releases only from `landfall publish`, and never from the folder
    #[arg(long, conflicts_with = "git")]
    no_publish: bool,
}

/// Why the source's current files could not be published.
pub type Rejection = watch::Sender<Option<String>>;

pub struct ReleaseSource {
    /// The files to publish before the first tick.
    pub first: Option<Sources>,
    pub hook: Option<PushHook>,
    pub rejection: Rejection,
    kind: Kind,
}

enum Kind {
    Folder(Box<FolderWatcher>),
    Git { branch: Branch, poll: Duration, last_commit: Option<String>, failure: Option<String> },
    Nowhere,
}

impl SourceOptions {
    /// Reads the initial files, and adds their note and the secrets to mask to `settings`.
    pub async fn open(self, settings: &mut Settings) -> Result<ReleaseSource, Failure> {
        let rejection = Rejection::default();
        if self.git.is_none() && !self.no_publish {
            let store = match &settings.location {
                Location::Sqlite(path) => Some(std::path::absolute(path)?),
                Location::Postgres(_) => None,
            };
            let watch = FolderWatcher::open(settings.project_folder.clone(), store).bad_input()?;
            let first = Some(watch.sources().clone());
            return Ok(ReleaseSource {
                first,
                hook: None,
                rejection,
                kind: Kind::Folder(Box::new(watch)),
            });
        }
        let Some(url) = self.git else {
            return Ok(ReleaseSource { first: None, hook: None, rejection, kind: Kind::Nowhere });
        };
        if self.git_poll < Millis::seconds(1) {
            return Err(anyhow!("--git-poll must be at least 1s")).bad_input();
        }
        let branch =
            Branch { remote: Remote::new(&url), name: self.git_branch, folder: self.git_path };
        let secret = std::env::var(HOOK_SECRET).ok().map(|text| Secret::new(text.trim()));
        secret.iter().chain(branch.remote.secret()).for_each(|secret| settings.masker.add(secret));

        let (mut first, mut last_commit, mut failure) = (None, None, None);
        match timeout(FIRST_FETCH_TIMEOUT, branch.fetch()).await {
            Ok(Ok(commit)) => {
                settings.first_note = note(&commit);
                match commit.sources {
                    Ok(sources) => (first, last_commit) = (Some(sources), Some(commit.id)),
                    Err(error) => failure = Some(error.to_string()),
                }
            }
            Ok(Err(error)) => failure = Some(error.to_string()),
            Err(_) => log_line(format_args!("{} is slow to answer; not waiting", branch.remote)),
        }
        let poll = self.git_poll.duration();
        let kind = Kind::Git { branch, poll, last_commit, failure };
        Ok(ReleaseSource { first, hook: secret.and_then(PushHook::new), rejection, kind })
    }
}

impl ReleaseSource {
    pub fn kind(&self) -> Source {
        match self.kind {
            Kind::Folder(_) => Source::Folder,
            Kind::Git { .. } => Source::Git,
            Kind::Nowhere => Source::Uploads,
        }
    }

    /// Publishes every change. Returns only if the source fails at startup with no earlier release
    /// to fall back on, which is most likely a mistake in the options.
    pub async fn follow(self, engine: &Engine) -> Result<(), Failure> {
        drop(self.first);
        match self.kind {
            Kind::Folder(watch) => follow_folder(engine, *watch, &self.rejection).await,
            Kind::Git { branch, poll, last_commit, failure } => {
                if let Some(cause) = failure
                    && engine.current_release().await?.is_none()
                {
                    return Err(anyhow!("cannot follow {}: {cause}", branch.remote)).bad_input();
                }
                follow_branch(engine, &branch, last_commit, poll, self.hook, &self.rejection).await
            }
            Kind::Nowhere => std::future::pending().await,
        }
    }
}

async fn follow_folder(
    engine: &Engine,
    mut watch: FolderWatcher,
    rejection: &Rejection,
) -> Result<(), Failure> {
    let (mut errors, mut rejected) = (ErrorLogger::default(), rejection.borrow().clone());
    loop {
        let (polled, watcher) = spawn_blocking(move || (watch.poll(Instant::now()), watch)).await?;
        watch = watcher;
        errors.update(
            polled.as_ref().err().map(|error| format!("nothing is being published: {error}")),
        );
        if let Ok(Some(sources)) = polled {
            rejected = publish(engine, &sources, "Files changed").await;
        }
        let cause = errors.0.clone().or(rejected.clone());
        rejection.send_if_modified(|current| std::mem::replace(current, cause.clone()) != cause);
        sleep(watch.poll_interval()).await;
    }
}

async fn follow_branch(
    engine: &Engine,
    branch: &Branch,
    mut last_commit: Option<String>,
    poll: Duration,
    hook: Option<PushHook>,
    rejection: &Rejection,
) -> Result<(), Failure> {
    log_line(format_args!("following {}", branch.remote));
    let mut errors = ErrorLogger::default();
    loop {
        // Two nodes that both fetched could publish an older commit over a newer.
        engine.health_changes().wait_for(|health| health.role == Role::Leader).await?;
        let fetched = match branch.head().await {
            Ok(head) if Some(&head) == last_commit.as_ref() => Ok(None),
            Ok(_) => branch.fetch().await.map(Some),
            Err(error) => Err(error),
        };
        let remote = &branch.remote;
        errors
            .update(fetched.as_ref().err().map(|error| format!("cannot follow {remote}: {error}")));
        if let Ok(Some(commit)) = fetched {
            rejection.send_replace(match &commit.sources {
                Ok(sources) => publish(engine, sources, &note(&commit)).await,
                Err(error) => {
                    log_line(format_args!("commit {} was not published: {error}", commit.id));
                    Some(error.to_string())
                }
            });
            last_commit = Some(commit.id);
        }
        match &hook {
            Some(hook) => drop(timeout(poll, hook.pushed()).await),
            None => sleep(poll).await,
        }
    }
}

fn note(Commit { id, author, subject, .. }: &Commit) -> String {
    format!("{id:.12} {subject} ({author})")
}

/// Retries until the leader replies, and returns any rejection. Successful releases are reported by
/// the service log.
async fn publish(engine: &Engine, sources: &Sources, note: &str) -> Option<String> {
    let mut error_logger = ErrorLogger::default();
    loop {
        let publication = Publication { note: note.to_owned(), ..Publication::default() };
        match engine.publish(Actor::unrestricted("landfall"), sources, publication).await {
            Ok(_) => return None,
            Err(EngineError::Refused(Refusal::InvalidProject(errors))) => {
                log_line(format_args!("the project is invalid, and was not published:\n{errors}"));
                return Some(errors.to_string());
            }
            Err(EngineError::Refused(rejected)) => {
                log_line(format_args!("the project was not published: {rejected}"));
                return Some(rejected.to_string());
            }
            Err(error) => error_logger.update(Some(format!("cannot publish yet: {error}"))),
        }
        sleep(RETRY_DELAY).await;
    }
}

/// Logs an error once, not at every poll.
#[derive(Default)]
struct ErrorLogger(Option<String>);

impl ErrorLogger {
    fn update(&mut self, now: Option<String>) {
        match &now {
            _ if now == self.0 => {}
            Some(message) => log_line(message),
            None => log_line("the project can be read again"),
        }
        self.0 = now;
    }
}
