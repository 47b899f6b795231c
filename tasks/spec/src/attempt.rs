//! The attempt that a worker gives the runner.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use landfall_connections::{Connection, Masker};
use minijinja::value::Serde;

use crate::items::typed_item;
use crate::preparation::{Preparation, SecretReader};
use crate::template::RunValues;
use crate::{
    Action, Env, EnvValue, ITEM, ItemValue, LostRun, Outputs, Params, ProcessSpec,
    SECRET_VARIABLES, SavedCheckpoints,
};

/// One execution of a task. Start from [`Attempt::new`], and set the fields that are known.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// Identifies the attempt in events. Must be unique among a runner's live attempts.
    pub id: u64,
    pub action: Action,
    pub params: Params,
    /// The events that started the run, oldest first.
    pub events: Vec<Params>,
    pub env: Env,
    /// The release's files, and the task's working directory.
    pub folder: PathBuf,
    /// The base for relative paths to secrets and SQLite files. Defaults to `folder`.
    pub project_folder: Option<PathBuf>,
    pub connections: Arc<BTreeMap<String, Connection>>,
    /// Use each connection's `test` endpoint, and fail if it has none.
    pub test_run: bool,
    /// The task's owner, which connections may be restricted by.
    pub owner: Option<String>,
    /// The system user to run as, if not the worker's own.
    pub account: Option<String>,
    pub workflow: String,
    pub task: String,
    pub run: String,
    /// Starts at 1.
    pub number: u32,
    pub tick: Timestamp,
    pub period_start: Timestamp,
    pub period_end: Timestamp,
    pub ds: Date,
    pub zone: TimeZone,
    /// Keyed by the name under `needs`: `task` or `workflow/task`.
    pub upstream_outputs: BTreeMap<String, Outputs>,
    /// Set for an item of a run-time `for_each`.
    pub item: Option<ItemValue>,
    /// What earlier attempts saved as [`AttemptResult::mark`], if the action uses checkpoints.
    pub checkpoints: SavedCheckpoints,
    /// The task's runs that lost an attempt since its latest checkpoint, if it keeps a position.
    pub lost_runs: Vec<LostRun>,
    /// For remote work: the number of the first of the lost attempts that this one continues.
    pub resumes: Option<u32>,
    /// Whether remote work may start again if what a lost attempt started cannot be found.
    pub may_repeat: bool,
    /// Whether to start nothing, and only end the remote work of the attempts up to `number`.
    pub is_cleanup: bool,
    /// In bytes. A longer log keeps its start and its end.
    pub log_cap: usize,
    pub timeout: Option<Duration>,
    /// The delay between SIGTERM and SIGKILL on a kill or timeout.
    pub grace: Duration,
    /// Extra secrets to mask, besides the attempt's own.
    pub masker: Masker,
}

impl Attempt {
    /// Defaults: empty names, no timeout, a 10 MiB log, 10 seconds of grace, and dates in 1970.
    pub fn new(id: u64, action: Action, folder: impl Into<PathBuf>) -> Self {
        Self {
            id,
            action,
            params: Params::new(),
            events: Vec::new(),
            env: Env::new(),
            folder: folder.into(),
            project_folder: None,
            connections: Arc::default(),
            test_run: false,
            owner: None,
            account: None,
            workflow: String::new(),
            task: String::new(),
            run: String::new(),
            number: 1,
            tick: Timestamp::UNIX_EPOCH,
            period_start: Timestamp::UNIX_EPOCH,
            period_end: Timestamp::UNIX_EPOCH,
            ds: Date::constant(1970, 1, 1),
            zone: TimeZone::UTC,
            upstream_outputs: BTreeMap::new(),
            item: None,
            checkpoints: SavedCheckpoints::default(),
            lost_runs: Vec::new(),
            resumes: None,
            may_repeat: true,
            is_cleanup: false,
            log_cap: 10 << 20,
            timeout: None,
            grace: Duration::from_secs(10),
            masker: Masker::default(),
        }
    }

    /// Renders templates and reads secrets. Returns the process and its masker. Errors are masked.
    pub fn prepare(&self, read_secret: SecretReader<'_>) -> Result<(ProcessSpec, Masker), String> {
        let Self { workflow, task, run, zone, params, .. } = self;
        let Self { number, tick, period_start, period_end, ds, .. } = *self;
        let item = self.item();
        let template_item = item.as_ref().map(|item| minijinja::Value::from(Serde(item)));
        let mut preparation = Preparation {
            run: RunValues {
                workflow,
                task: self.action.task().written_name().unwrap_or(task),
                run,
                number,
                tick,
                period_start,
                period_end,
                ds,
                zone,
                params,
                item: template_item.as_ref(),
                events: &self.events,
            },
            item: item.as_ref(),
            upstream_outputs: &self.upstream_outputs,
            connections: &self.connections,
            owner: self.owner.as_deref(),
            test_run: self.test_run,
            folder: &self.folder,
            base: self.project_folder.as_ref().unwrap_or(&self.folder),
            checkpoints: &self.checkpoints,
            lost_runs: &self.lost_runs,
            resumes: self.resumes,
            may_repeat: self.may_repeat,
            is_cleanup: self.is_cleanup,
            env: &self.env,
            timeout: self.timeout,
            read_secret,
            masker: self.masker.clone(),
            template_values: OnceCell::new(),
        };
        match self.process(&mut preparation) {
            Ok(process) => Ok((process, preparation.masker)),
            Err(reason) => Err(preparation.masker.mask(&reason)),
        }
    }

    /// A test run has no list, so a parameter stands in for the item.
    fn item(&self) -> Option<ItemValue> {
        let typed = || self.params.get(ITEM).filter(|_| self.test_run).map(|text| typed_item(text));
        self.item.clone().or_else(typed)
    }

    fn process(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let mut env = Vec::new();
        for (name, value) in self.env.iter().filter(|_| !self.action.is_remote()) {
            env.push((name.clone(), preparation.value(&format!("variable {name}"), value)?));
        }
        let mut process = self.action.task().prepare(preparation)?;
        env.extend(preparation.attempt_variables());
        if let Some(shared) = &mut process.shared {
            let secrets = self.env.iter().filter(|(_, value)| matches!(value, EnvValue::Secret(_)));
            let secrets = Vec::from_iter(secrets.map(|(name, _)| name.as_str())).join(",");
            shared.process.env.splice(..0, env.clone());
            shared.process.env.push((SECRET_VARIABLES.to_owned(), secrets));
        }
        Ok(ProcessSpec { env: [env, process.env].concat(), ..process })
    }
}
