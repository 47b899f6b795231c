//! The handle by which the API, the monitor and the commands reach the scheduler.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use landfall_model::time::Moment;
use landfall_project::Sources;
use landfall_scheduler::instance_graph::InstanceGraph;
use landfall_scheduler::priority::ForecastOrder;
use landfall_store::{CommandKey, Store, StoreError};
use tokio::sync::{Mutex, broadcast, mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};

use crate::command::Envelope;
use crate::error::Result;
use crate::health::HealthTracker;
use crate::host::HostMonitor;
use crate::releases::ReleaseCache;
use crate::snapshot::StandbyView;
use crate::{
    ALERT_LOOPS, Actor, ChangeCounters, Command, EngineError, EngineEvent, Health, LoopState,
    Publication, Published, Refusal, Reply, Role, Settings, Snapshot, Supervisor, now,
};

/// How long a command waits for a leader, beyond one lease.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// How often to poll the store for writes by a leader on another node.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Cheap to clone.
#[derive(Clone)]
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub settings: Settings,
    pub store: Store,
    pub release_cache: ReleaseCache,
    pub requests: mpsc::UnboundedSender<Request>,
    /// Notified after each non-empty commit on this node.
    pub commits: watch::Sender<()>,
    pub change_counters: watch::Sender<ChangeCounters>,
    pub health: HealthTracker,
    supervisor: Supervisor,
    pub events: broadcast::Sender<EngineEvent>,
    pub host_monitor: HostMonitor,
    pub local_worker: OnceLock<String>,
    priorities: watch::Sender<Option<Arc<Priorities>>>,
    pub view: Mutex<Option<StandbyView>>,
}

/// An in-process request to this node's scheduling loop.
pub(crate) enum Request {
    ReadInbox,
    Snapshot(oneshot::Sender<Snapshot>),
    Prioritize,
    Drain,
    Stop,
}

pub(crate) struct Priorities {
    pub graph: Arc<InstanceGraph>,
    pub order: ForecastOrder,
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
            events: broadcast::Sender::new(settings.event_capacity),
            host_monitor: HostMonitor::new(&settings),
            local_worker: OnceLock::new(),
            priorities: watch::Sender::default(),
            view: Mutex::default(),
            settings,
            release_cache: ReleaseCache::new(store.clone()),
            store,
            requests,
            commits: watch::Sender::new(()),
            change_counters: watch::Sender::default(),
            health: HealthTracker::new(),
        };
        (Self { shared: Arc::new(shared) }, receiver)
    }

    /// Sends a command to the leader, on any node. A reply means that the change is durable.
    pub async fn submit(&self, actor: Actor, command: Command) -> Result<Reply> {
        self.wait_for_reply(self.enqueue(actor, command).await?, Some(REPLY_TIMEOUT)).await
    }

    /// Publishes the files as a release, unless they equal the current release's.
    pub async fn publish(
        &self,
        actor: Actor,
        sources: &Sources,
        publication: Publication,
    ) -> Result<Published> {
        let files = self.stage(&actor, sources).await?;
        let command_id = self.enqueue(actor, Command::Publish { files, publication }).await?;
        self.wait_for_published(command_id, Some(REPLY_TIMEOUT)).await
    }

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
        timeout(REPLY_TIMEOUT, receiver).await.ok()?.ok()
    }

    /// Sets an order for the instances of `graph`. Under `prioritize: forecast` it holds for up to
    /// 15 minutes, even across replans.
    pub fn prioritize(&self, graph: &Arc<InstanceGraph>, order: ForecastOrder) {
        let priorities = Priorities { graph: Arc::clone(graph), order, given_at: now() };
        self.shared.priorities.send_replace(Some(Arc::new(priorities)));
        self.request(Request::Prioritize);
    }

    pub(crate) fn priorities(&self) -> Option<Arc<Priorities>> {
        self.shared.priorities.borrow().clone()
    }

    pub fn change_counters(&self) -> watch::Receiver<ChangeCounters> {
        self.shared.change_counters.subscribe()
    }

    /// Subscribes to events, which are sent only while this node is the leader.
    pub fn events(&self) -> broadcast::Receiver<EngineEvent> {
        self.shared.events.subscribe()
    }

    /// Returns why PostgreSQL cannot be used. A query would only time out, without the cause.
    pub fn database_error(&self) -> Option<String> {
        self.shared.health.database_error()
    }

    pub fn health(&self) -> Health {
        self.shared.health.current.borrow().clone()
    }

    /// Returns the problem that stops this node from dispatching or alerting, if any.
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

    /// Returns the supervisor of this node's background loops.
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
        // If the loop has exited, the health status reports that.
        let _ = self.shared.requests.send(request);
    }

    pub(crate) async fn enqueue(&self, actor: Actor, command: Command) -> Result<CommandKey> {
        let body = serde_json::to_string(&Envelope { actor, command });
        let command_id =
            self.store().enqueue_command(&body.expect("commands have only text keys")).await?;
        self.request(Request::ReadInbox);
        Ok(command_id)
    }

    pub(crate) async fn wait_for_published(
        &self,
        command_id: CommandKey,
        limit: Option<Duration>,
    ) -> Result<Published> {
        match self.wait_for_reply(command_id, limit).await? {
            Reply::Published(published) => Ok(published),
            other => {
                Err(StoreError::Unreadable(format!("unexpected reply to publish: {other:?}"))
                    .into())
            }
        }
    }

    /// Without a `limit`, waits for as long as this node runs.
    async fn wait_for_reply(
        &self,
        command_id: CommandKey,
        limit: Option<Duration>,
    ) -> Result<Reply> {
        let mut commits = self.shared.commits.subscribe();
        let lease = self.settings().lease.duration();
        let deadline = limit.map(|limit| Instant::now() + limit + lease);
        let (mut is_withdrawn, mut pause) = (false, POLL_INTERVAL / 16);
        loop {
            if let Some(body) = self.store().reply_to(command_id).await? {
                let answer: Result<Reply, Refusal> = serde_json::from_str(&body)
                    .map_err(|error| StoreError::Unreadable(error.to_string()))?;
                return Ok(answer?);
            }
            let health = self.health();
            if is_withdrawn {
                let cause = health.problem(now()).unwrap_or("no node leads".to_owned());
                return Err(EngineError::Unavailable(cause));
            }
            // A command that cannot be withdrawn was just answered, so check once more.
            if deadline.is_some_and(|deadline| Instant::now() > deadline)
                || health.role == Role::Stopped
            {
                self.store().withdraw(command_id).await?;
                is_withdrawn = true;
            } else {
                // A remote leader usually replies quickly, so start with short polls.
                let _ = timeout(pause, commits.changed()).await;
                pause = if self.store().is_embedded() {
                    POLL_INTERVAL
                } else {
                    POLL_INTERVAL.min(pause * 2)
                };
            }
        }
    }
}
