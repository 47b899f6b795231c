//! The runner's loop, between the worker's requests and the spawner's reports.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use landfall_spawner::{Deadline, NO_ISOLATION, Order, Report};
use tokio::sync::mpsc;

use super::link::Link;
use super::live::Live;
use super::{RunnerError, RunnerSettings};
use crate::preparation::{Preparation, Variables, inherited_variables};
use crate::{Attempt, Ended, Event, Outcome};

pub enum Request {
    Start(Box<Attempt>),
    Kill(u64),
    Lease(Deadline),
    Stop,
}

pub struct Driver {
    settings: RunnerSettings,
    link: Link,
    pub exposure: Option<String>,
    inherited: Variables,
    outputs: PathBuf,
    live: HashMap<u64, Live>,
    unsent: VecDeque<Event>,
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
        let (link, exposure) = match Link::open(&settings).await {
            Err(RunnerError::Spawner(words)) if words.starts_with(NO_ISOLATION) => {
                settings.hidden.clear();
                (Link::open(&settings).await?, Some(words))
            }
            link => (link?, None),
        };
        reset_outputs(&outputs).map_err(unusable)?;
        Ok(Self {
            settings,
            link,
            exposure,
            inherited: inherited_variables(),
            outputs,
            live: HashMap::new(),
            unsent: VecDeque::new(),
            lease: None,
            is_stopping: false,
        })
    }

    pub async fn run(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request>,
        events: mpsc::Sender<Result<Event, RunnerError>>,
    ) {
        let (mut has_requests, mut has_spawner) = (true, true);
        while has_spawner || !self.unsent.is_empty() || !requests.is_empty() {
            // Orders go out even while events are not being read: a kill must not wait on a log.
            let is_behind = !self.unsent.is_empty();
            tokio::select! {
                biased;
                request = requests.recv(), if has_requests => {
                    has_requests = request.is_some();
                    self.obey(request.unwrap_or(Request::Stop));
                }
                report = self.link.exchange(!is_behind), if has_spawner => match report {
                    Some(report) => self.hear(report),
                    None => match self.recover().await {
                        Ok(goes_on) => has_spawner = goes_on,
                        Err(error) => return drop(events.send(Err(error)).await),
                    },
                },
                permit = events.reserve(), if is_behind => match (permit, self.unsent.pop_front()) {
                    (Ok(permit), Some(event)) => permit.send(Ok(event)),
                    _ => self.obey(Request::Stop),
                },
            }
        }
    }

    fn obey(&mut self, request: Request) {
        match request {
            Request::Start(attempt) if self.is_stopping => {
                self.end(attempt.id, Ended::new(Outcome::Lost, "the worker was stopping"));
            }
            Request::Start(attempt) => self.start(&attempt),
            Request::Kill(id) => self.link.order(&Order::Kill { id }),
            Request::Lease(deadline) => {
                self.lease = Some(deadline);
                self.link.order(&Order::Lease(deadline));
            }
            Request::Stop => {
                self.is_stopping = true;
                self.link.close();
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
        let mut preparation = Preparation::new(attempt);
        match preparation.launch(&self.inherited, &output) {
            Ok((launch, is_built_in)) => {
                let live = Live::new(attempt, &launch, preparation.masker, output, is_built_in);
                self.live.insert(id, live);
                self.link.order(&Order::Start(Box::new(launch)));
            }
            Err(reason) => {
                self.end(id, Ended::new(Outcome::Failed, preparation.masker.mask(&reason)))
            }
        }
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Ready { .. } => {}
            Report::Began { id, pid } => self.unsent.push_back(Event::Began { id, pid }),
            Report::Output { id, bytes } => {
                let text = self.live.get_mut(&id).map(|live| live.log.push(&bytes));
                self.log(id, text.unwrap_or_default());
            }
            Report::Ended { id, ending, usage } => {
                if let Some(mut live) = self.live.remove(&id) {
                    self.log(id, live.log.finish());
                    self.end(id, live.conclude(ending, usage, self.is_stopping));
                }
            }
        }
    }

    /// The spawner has gone. Its attempts are reported only once another has ended their processes.
    /// Says whether the runner goes on.
    async fn recover(&mut self) -> Result<bool, RunnerError> {
        let reason = match self.link.last_words().await {
            _ if self.is_stopping => "the worker stopped".to_owned(),
            words => format!("the process that runs tasks died ({words})"),
        };
        if self.is_stopping && self.live.is_empty() {
            return Ok(false);
        }
        self.link = Link::open(&self.settings).await?;
        for (id, mut live) in std::mem::take(&mut self.live) {
            self.log(id, live.log.finish());
            let _ = live.output.take(0);
            self.end(id, Ended::new(Outcome::Lost, &reason));
        }
        if self.is_stopping {
            self.link.close();
        } else if let Some(deadline) = self.lease {
            self.link.order(&Order::Lease(deadline));
        }
        Ok(true)
    }

    fn log(&mut self, id: u64, text: String) {
        if !text.is_empty() {
            self.unsent.push_back(Event::Log { id, text });
        }
    }

    fn end(&mut self, id: u64, ended: Ended) {
        let at = std::time::Instant::now();
        self.unsent.push_back(Event::Ended { id, ended: Box::new(ended), at });
    }
}

/// Empties the folder, and lets every user create files in it and nobody else list them.
fn reset_outputs(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        // Whatever a task made that cannot be removed is in nobody's way.
        let _ = fs::remove_file(entry?.path());
    }
    let is_root = nix::unistd::Uid::effective().is_root();
    fs::set_permissions(folder, Permissions::from_mode(if is_root { 0o1733 } else { 0o700 }))
}
