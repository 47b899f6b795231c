//! The handle by which the API, the monitor and the commands reach the scheduler.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use landfall_project::Sources;
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::time::Moment;
use landfall_store::{LetterKey, ReleaseFile, Store, StoreError};
use tokio::sync::{Mutex, broadcast, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use crate::command::Envelope;
use crate::error::Result;
use crate::health::HealthTracker;
use crate::host::Gauge;
use crate::leader::View;
use crate::releases::Shelf;
use crate::{
    ALERT_LOOPS, Actor, Command, EngineError, Health, LoopState, Notice, Publication, Published,
    Pulse, Refusal, Reply, Role, Settings, Snapshot, Supervisor, now,
};

/// How long a command waits for a leader, beyond one lease.
const PATIENCE: Duration = Duration::from_secs(30);
/// How often the store is asked for what a leader on another node may have written.
pub(crate) const POLL: Duration = Duration::from_millis(250);

/// Cheap to clone.
#[derive(Clone)]
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub settings: Settings,
    pub store: Store,
    pub shelf: Shelf,
    pub requests: mpsc::UnboundedSender<Request>,
    /// Touched after each of this node's commits that wrote anything.
    pub commits: watch::Sender<()>,
    pub pulse: watch::Sender<Pulse>,
    pub health: HealthTracker,
    supervisor: Supervisor,
    pub notices: broadcast::Sender<Notice>,
    pub gauge: Gauge,
    pub own_worker: OnceLock<String>,
    priorities: watch::Sender<Option<Arc<Priorities>>>,
    view: Mutex<Option<View>>,
}

/// What reaches this node's loop without passing through the store.
pub(crate) enum Request {
    ReadInbox,
    Snapshot(oneshot::Sender<Snapshot>),
    Prioritize,
    Drain,
    Stop,
}

pub(crate) struct Priorities {
    pub graph: Arc<InstanceGraph>,
    pub latest_starts: Vec<Option<Moment>>,
    pub given_at: Moment,
}

impl Engine {
    pub(crate) fn new(
        settings: Settings,
        store: Store,
    ) -> (Self, mpsc::UnboundedReceiver<Request>) {
        let (requests, receiver) = mpsc::unbounded_channel();
        let shared = Shared {
            supervisor: Supervisor::new(settings.masker.clone()),
            notices: broadcast::Sender::new(settings.notice_capacity),
            gauge: Gauge::new(&settings),
            own_worker: OnceLock::new(),
            priorities: watch::Sender::default(),
            view: Mutex::default(),
            settings,
            shelf: Shelf::new(store.clone()),
            store,
            requests,
            commits: watch::Sender::new(()),
            pulse: watch::Sender::default(),
            health: HealthTracker::new(),
        };
        (Self { shared: Arc::new(shared) }, receiver)
    }

    /// Has the leader apply a command, on whichever node it is. A reply means that it is durable.
    pub async fn submit(&self, actor: Actor, command: Command) -> Result<Reply> {
        self.reply_to(self.post(actor, command).await?, Some(PATIENCE)).await
    }

    /// Makes a release of the files, unless they are the current one's.
    pub async fn publish(
        &self,
        actor: Actor,
        sources: &Sources,
        publication: Publication,
    ) -> Result<Published> {
        let files = self.stage(sources).await?;
        let letter = self.post(actor, Command::Publish { files, publication }).await?;
        self.published(letter, Some(PATIENCE)).await
    }

    /// Stores files ahead of the command that names them.
    pub async fn stage(&self, sources: &Sources) -> Result<Vec<ReleaseFile>> {
        let contents: Vec<&[u8]> = sources.files().map(|(_, file)| &*file.bytes).collect();
        let digests = self.store().stage(&contents, now()).await?;
        let files = sources.files().zip(digests).map(|((path, file), digest)| ReleaseFile {
            path: path.to_owned(),
            digest,
            size: file.bytes.len() as u64,
            executable: file.executable,
        });
        Ok(files.collect())
    }

    /// For reading runs, instances, attempts, logs, releases, backfills and history, with paging.
    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// `None` unless this node leads, is not stalled, and has a release.
    pub async fn snapshot(&self) -> Option<Snapshot> {
        let (sender, receiver) = oneshot::channel();
        self.request(Request::Snapshot(sender));
        timeout(PATIENCE, receiver).await.ok()?.ok()
    }

    /// The leader's snapshot or, on another node, one worked out from the store, in which nothing
    /// can be written. `None` while there is no release, or while this node leads and is stalled.
    pub async fn view(&self) -> Result<Option<Snapshot>> {
        if self.store().is_embedded() || self.health().role == Role::Leader {
            self.shared.view.lock().await.take();
            return Ok(self.snapshot().await);
        }
        View::snapshot(self, &mut *self.shared.view.lock().await).await
    }

    /// Gives the latest start of each instance of a snapshot's graph, by its id. They order the
    /// instances under `prioritize: forecast`, also in later plans, for up to 15 minutes.
    pub fn prioritize(&self, graph: &Arc<InstanceGraph>, latest_starts: Vec<Option<Moment>>) {
        let priorities = Priorities { graph: Arc::clone(graph), latest_starts, given_at: now() };
        self.shared.priorities.send_replace(Some(Arc::new(priorities)));
        self.request(Request::Prioritize);
    }

    pub(crate) fn priorities(&self) -> Option<Arc<Priorities>> {
        self.shared.priorities.borrow().clone()
    }

    pub fn pulse(&self) -> watch::Receiver<Pulse> {
        self.shared.pulse.subscribe()
    }

    /// From now on, and only while this node leads.
    pub fn notices(&self) -> broadcast::Receiver<Notice> {
        self.shared.notices.subscribe()
    }

    pub fn health(&self) -> Health {
        self.shared.health.current.borrow().clone()
    }

    /// What keeps this node from dispatching or from alerting, if anything does.
    pub fn problem(&self, now: Moment) -> Option<String> {
        self.health().problem(now).or_else(|| {
            let loops = self.supervisor().loops();
            let is_failing = |name: &&str| {
                loops.get(*name).is_some_and(|health| health.state() == LoopState::Failing)
            };
            let name = ALERT_LOOPS.into_iter().find(is_failing)?;
            Some(format!("the {name} loop keeps crashing, so no alerts are sent"))
        })
    }

    /// Wakes when the role changes, or a stall begins or ends.
    pub fn health_changes(&self) -> watch::Receiver<Health> {
        self.shared.health.current.subscribe()
    }

    /// Every background loop of this node runs under it.
    pub fn supervisor(&self) -> &Supervisor {
        &self.shared.supervisor
    }

    /// Runs a loop that needs only the engine under [`Self::supervisor`].
    pub fn supervise<Start, Loop>(
        &self,
        name: &str,
        mut start: Start,
    ) -> impl Future<Output = ()> + Send + use<Start, Loop>
    where
        Start: FnMut(Self) -> Loop + Send,
        Loop: Future<Output = ()> + Send,
    {
        let engine = self.clone();
        self.supervisor().supervise(name, move || start(engine.clone()))
    }

    pub(crate) fn request(&self, request: Request) {
        // If the loop has gone, the health says so.
        let _ = self.shared.requests.send(request);
    }

    pub(crate) async fn post(&self, actor: Actor, command: Command) -> Result<LetterKey> {
        let body = serde_json::to_string(&Envelope { actor, command });
        let letter = self.store().post(&body.expect("commands have only text keys")).await?;
        self.request(Request::ReadInbox);
        Ok(letter)
    }

    pub(crate) async fn published(
        &self,
        letter: LetterKey,
        limit: Option<Duration>,
    ) -> Result<Published> {
        match self.reply_to(letter, limit).await? {
            Reply::Published(published) => Ok(published),
            other => Err(StoreError::Unreadable(format!("{other:?} answers a publication")).into()),
        }
    }

    /// Without a `limit`, waits for as long as this node runs.
    async fn reply_to(&self, letter: LetterKey, limit: Option<Duration>) -> Result<Reply> {
        let mut commits = self.shared.commits.subscribe();
        let lease = self.settings().lease.duration();
        let deadline = limit.map(|limit| Instant::now() + limit + lease);
        let (mut is_gone, mut pause) = (false, POLL / 16);
        loop {
            if let Some(body) = self.store().reply_to(letter).await? {
                let answer: Result<Reply, Refusal> = serde_json::from_str(&body)
                    .map_err(|error| StoreError::Unreadable(error.to_string()))?;
                return Ok(answer?);
            }
            let health = self.health();
            if is_gone {
                let cause = health.problem(now()).unwrap_or("no node leads".to_owned());
                return Err(EngineError::Unavailable(cause));
            }
            // A letter that cannot be withdrawn has just been answered, so look once more.
            if deadline.is_some_and(|deadline| Instant::now() > deadline)
                || health.role == Role::Stopped
            {
                self.store().withdraw(letter).await?;
                is_gone = true;
            } else {
                // A leader elsewhere usually answers within moments.
                let _ = timeout(pause, commits.changed()).await;
                pause = if self.store().is_embedded() { POLL } else { POLL.min(pause * 2) };
            }
        }
    }
}
