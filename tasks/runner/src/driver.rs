//! The runner's loop, between the worker's requests and the spawner's events.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use landfall_model::state::AttemptStatus;
use landfall_spec::{Attempt, AttemptResult};
use tokio::sync::mpsc;

use crate::client::SpawnerClient;
use crate::environment::{Variables, inherited_variables};
use crate::live::LiveAttempt;
use crate::protocol::{Deadline, Launch, SpawnerEvent, SpawnerRequest};
use crate::shared::SharedProcesses;
use crate::{RunnerError, RunnerSettings};

/// Every attempt that is started gets exactly one `Ended`, which is its last event.
#[derive(Clone, Debug)]
pub enum RunnerEvent {
    /// Omitted if no process could be started.
    Began { id: u64, pid: u32 },
    /// Masked stdout and stderr. Contains no NUL, and may end mid-line.
    Log { id: u64, text: String },
    /// All of the attempt's processes have exited.
    Ended { id: u64, result: Box<AttemptResult>, at: std::time::Instant },
}

pub enum Request {
    Start(Box<Attempt>),
    Kill(u64),
    Lease(Deadline),
    Stop,
}

pub struct Driver {
    settings: RunnerSettings,
    spawner: SpawnerClient,
    pub isolation_error: Option<String>,
    inherited: Variables,
    outputs: PathBuf,
    live: HashMap<u64, LiveAttempt>,
    shared: SharedProcesses,
    unsent: VecDeque<RunnerEvent>,
    lease: Option<Deadline>,
    is_stopping: bool,
}

impl Driver {
    pub async fn open(mut settings: RunnerSettings) -> Result<Self, RunnerError> {
        let given = settings.folder.clone();
        let unusable = |cause| RunnerError::Folder { folder: given.clone(), cause };
        settings.folder = std::path::absolute(&given).map_err(unusable)?;
        let outputs = settings.folder.join("outputs");
        fs::create_dir_all(&outputs).map_err(unusable)?;
        let (spawner, isolation_error) = match SpawnerClient::open(&settings).await {
            Err(RunnerError::Isolation(message)) => {
                settings.hidden.clear();
                (SpawnerClient::open(&settings).await?, Some(message))
            }
            spawner => (spawner?, None),
        };
        reset_outputs(&outputs).map_err(unusable)?;
        Ok(Self {
            settings,
            spawner,
            isolation_error,
            inherited: inherited_variables(),
            outputs,
            live: HashMap::new(),
            shared: SharedProcesses::default(),
            unsent: VecDeque::new(),
            lease: None,
            is_stopping: false,
        })
    }

    pub async fn run(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request>,
        events: mpsc::Sender<Result<RunnerEvent, RunnerError>>,
    ) {
        let (mut has_requests, mut has_spawner) = (true, true);
        while has_spawner || !self.unsent.is_empty() || !requests.is_empty() {
            // Requests are sent even while events are unread, so that a kill never waits on a log.
            let is_behind = !self.unsent.is_empty();
            tokio::select! {
                biased;
                request = requests.recv(), if has_requests => {
                    has_requests = request.is_some();
                    self.handle_request(request.unwrap_or(Request::Stop));
                }
                spawner_event = self.spawner.exchange(!is_behind), if has_spawner => match spawner_event {
                    Some(spawner_event) => self.handle_event(spawner_event),
                    None => match self.recover().await {
                        Ok(keep_running) => has_spawner = keep_running,
                        Err(error) => return drop(events.send(Err(error)).await),
                    },
                },
                permit = events.reserve(), if is_behind => match (permit, self.unsent.pop_front()) {
                    (Ok(permit), Some(event)) => permit.send(Ok(event)),
                    _ => self.handle_request(Request::Stop),
                },
            }
        }
    }

    fn handle_request(&mut self, request: Request) {
        match request {
            Request::Start(attempt) if self.is_stopping => {
                self.end(
                    attempt.id,
                    AttemptResult::new(AttemptStatus::Lost, "the worker was stopping"),
                );
            }
            Request::Start(attempt) => self.start(&attempt),
            Request::Kill(id) => self.spawner.request(&SpawnerRequest::Kill { id }),
            Request::Lease(deadline) => {
                self.lease = Some(deadline);
                self.spawner.request(&SpawnerRequest::Lease(deadline));
            }
            Request::Stop => {
                self.is_stopping = true;
                self.spawner.close();
            }
        }
    }

    fn start(&mut self, attempt: &Attempt) {
        let id = attempt.id;
        if self.live.contains_key(&id) {
            return;
        }
        // Other users' tasks can write in the folder, so they must not be able to guess the name.
        let output = self.outputs.join(format!("{:016x}", RandomState::new().hash_one(id)));
        match LiveAttempt::prepare(attempt, &self.inherited, output) {
            Ok((live, mut launch, shared)) => {
                self.live.insert(id, live);
                let shared = shared.and_then(|shared| self.shared.join(shared, &mut launch));
                shared.into_iter().chain([launch]).for_each(|launch| self.launch(launch));
            }
            Err(reason) => self.end(id, AttemptResult::new(AttemptStatus::Failed, reason)),
        }
    }

    fn launch(&mut self, launch: Launch) {
        self.spawner.request(&SpawnerRequest::Start(Box::new(launch)));
    }

    fn handle_event(&mut self, spawner_event: SpawnerEvent) {
        match spawner_event {
            SpawnerEvent::Ready | SpawnerEvent::NotIsolated(_) => {}
            SpawnerEvent::Began { id, pid } => {
                self.unsent
                    .extend(self.live.contains_key(&id).then_some(RunnerEvent::Began { id, pid }));
            }
            SpawnerEvent::Output { id, bytes } => {
                let text = self.live.get_mut(&id).map(|live| live.log.push(&bytes));
                self.log(id, text.unwrap_or_default());
            }
            SpawnerEvent::Ended { id, outcome, usage } => {
                if let Some(again) = self.shared.ended(id, &outcome) {
                    self.launch(again);
                }
                if let Some(mut live) = self.live.remove(&id) {
                    self.log(id, live.log.finish());
                    self.end(id, live.finish(outcome, usage, self.is_stopping));
                }
            }
        }
    }

    /// Replaces a dead spawner. Its attempts are reported only after the new one has killed their
    /// processes. Returns whether the runner keeps running.
    async fn recover(&mut self) -> Result<bool, RunnerError> {
        let reason = match self.spawner.exit_message().await {
            _ if self.is_stopping => "the worker stopped".to_owned(),
            message => format!("the process that runs tasks died ({message})"),
        };
        if self.is_stopping && self.live.is_empty() {
            return Ok(false);
        }
        self.spawner = SpawnerClient::open(&self.settings).await?;
        self.shared.clear();
        for (id, mut live) in std::mem::take(&mut self.live) {
            self.log(id, live.log.finish());
            let _ = live.output.take(0);
            self.end(id, AttemptResult::new(AttemptStatus::Lost, &reason));
        }
        if self.is_stopping {
            self.spawner.close();
        } else if let Some(deadline) = self.lease {
            self.spawner.request(&SpawnerRequest::Lease(deadline));
        }
        Ok(true)
    }

    fn log(&mut self, id: u64, text: String) {
        if !text.is_empty() {
            self.unsent.push_back(RunnerEvent::Log { id, text });
        }
    }

    fn end(&mut self, id: u64, ended: AttemptResult) {
        let at = std::time::Instant::now();
        self.unsent.push_back(RunnerEvent::Ended { id, result: Box::new(ended), at });
    }
}

/// Empties the folder, and lets all users create files in it but not list them.
fn reset_outputs(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        // Leftovers that cannot be removed are harmless.
        let path = entry?.path();
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }
    let is_root = nix::unistd::Uid::effective().is_root();
    fs::set_permissions(folder, Permissions::from_mode(if is_root { 0o1733 } else { 0o700 }))
}
