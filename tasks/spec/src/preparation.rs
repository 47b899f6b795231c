//! Turns an attempt into the process to start: its program, its environment and its user.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;

use landfall_connections::{Masker, System};
use landfall_connectors::{JobIdentity, Target};
use landfall_runner::{Account, Launch};

use crate::template::{self, Piece, TemplateScope, local_time};
use crate::validation::{QUERY_OR_FILE_ERROR, access_denied, path_in_project, secret_denial};
use crate::{Attempt, EnvValue};

/// All that a task inherits from the worker's environment.
const INHERITED_VARIABLES: &[&str] = &[
    "DATAX_HOME",
    "HADOOP_CONF_DIR",
    "HADOOP_HOME",
    "HIVE_HOME",
    "HOME",
    "JAVA_HOME",
    "KRB5_CONFIG",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SPARK_CONF_DIR",
    "SPARK_HOME",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "TZ",
    "USER",
    "YARN_CONF_DIR",
];
/// Linux refuses an argument or a variable of 128 KiB.
pub(crate) const MAX_ARGUMENT_BYTES: usize = 120 * 1024;

pub(crate) type Variables = BTreeMap<OsString, OsString>;

pub(crate) fn inherited_variables() -> Variables {
    let is_inherited =
        |name: &OsString| INHERITED_VARIABLES.iter().any(|&inherited| name == inherited);
    std::env::vars_os().filter(|(name, _)| is_inherited(name)).collect()
}

/// What a task type may ask for while it prepares an attempt.
pub(crate) struct Preparation<'a> {
    pub attempt: &'a Attempt,
    /// Collects every secret that is read.
    pub masker: Masker,
    pub scope: TemplateScope<'a>,
    /// The task's user, if that is not the worker's.
    account: Option<Account>,
}

impl<'a> Preparation<'a> {
    pub fn new(attempt: &'a Attempt) -> Self {
        Self {
            attempt,
            masker: attempt.masker.clone(),
            scope: TemplateScope::new(attempt),
            account: None,
        }
    }

    /// `what` names the template in an error.
    pub fn render(&self, what: &str, source: &str) -> Result<Vec<Piece>, String> {
        self.scope.render(source).map_err(|error| format!("in {what}: {error}"))
    }

    /// Renders a template as plain text, with no quoting of values.
    pub fn text(&self, what: &str, source: &str) -> Result<String, String> {
        Ok(self.render(what, source)?.iter().map(Piece::to_string).collect())
    }

    /// The text of one of the release's files.
    pub fn file(&self, path: &str) -> Result<String, String> {
        let file = File::open(self.attempt.folder.join(path_in_project(path)?));
        let text = file.and_then(|file| {
            match file.metadata()?.len() > template::MAX_TEMPLATE_BYTES as u64 {
                true => Err(io::Error::other(template::TOO_LONG)),
                false => io::read_to_string(file),
            }
        });
        text.map_err(|error| format!("cannot read `{path}`: {error}"))
    }

    /// A path. No value of a template may lead out of the folder that it is put in.
    pub fn path(&self, what: &str, source: &str) -> Result<String, String> {
        let pieces = self.render(what, source)?;
        let mut values = pieces.iter().filter(|piece| matches!(piece, Piece::Value(_)));
        if values.any(|value| value.to_string().split('/').any(|part| part == "..")) {
            return Err(format!("in {what}: a template's value holds `..`"));
        }
        Ok(pieces.iter().map(Piece::to_string).collect())
    }

    /// The statements of a task that has either a `query` or a `file`.
    pub fn sql(&self, query: &Option<String>, file: &Option<String>) -> Result<Vec<Piece>, String> {
        match (query, file) {
            (Some(query), None) => self.render("the query", query),
            (None, Some(path)) => self.render(path, &self.file(path)?),
            _ => Err(QUERY_OR_FILE_ERROR.to_owned()),
        }
    }

    /// Resolves a connection and its password, if the task may use it.
    pub fn target(&mut self, name: &str, systems: &[System]) -> Result<Target, String> {
        let Attempt { connections, owner, test_run, .. } = self.attempt;
        if connections.get(name).is_some_and(|connection| !connection.allows(owner.as_deref())) {
            return Err(access_denied(owner.as_deref(), name));
        }
        let target = Target::with_linked(name, connections, *test_run, self.base())?;
        let all =
            [&target].into_iter().chain(target.yarn.as_deref()).chain(target.staging.as_deref());
        all.filter_map(|linked| linked.password.as_ref())
            .for_each(|password| self.masker.add(password));
        System::require_one_of(systems, name, target.scheme()).map(|_| target)
    }

    /// Like [`Self::target`], but no name means the local file system.
    pub fn target_or_files(
        &mut self,
        name: Option<&str>,
        systems: &[System],
    ) -> Result<Target, String> {
        let Some(name) = name else {
            return std::path::absolute(self.base())
                .map(Target::local_files)
                .map_err(|error| error.to_string());
        };
        self.target(name, systems)
    }

    pub fn identity(&self) -> JobIdentity {
        let Attempt { workflow, task, run, tick, .. } = self.attempt;
        JobIdentity { task: format!("{workflow}/{task}"), run: format!("{run} {tick}") }
    }

    pub fn zone(&self) -> String {
        self.attempt.zone.iana_name().unwrap_or("UTC").to_owned()
    }

    /// Where relative paths to things outside the release start.
    fn base(&self) -> &'a Path {
        self.attempt.project_folder.as_ref().unwrap_or(&self.attempt.folder)
    }

    /// The launch, and whether it is of a built-in task.
    pub fn launch(
        &mut self,
        inherited: &Variables,
        output: &Path,
    ) -> Result<(Launch, bool), String> {
        let attempt = self.attempt;
        let account = attempt.account.as_deref().map(Account::named).transpose();
        self.account = account.map_err(|error| error.to_string())?.flatten();
        let mut env = inherited.clone();
        if let Some(Account { name, home, .. }) = &self.account {
            env.insert("HOME".into(), home.clone());
            env.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.into())));
        }
        for (name, value) in &attempt.env {
            env.insert(name.into(), self.value(&format!("variable {name}"), value)?.into());
        }
        let process = attempt.action.task().prepare(self)?;
        env.extend(self.attempt_variables().map(|(name, value)| (name.into(), value.into())));
        env.extend(process.env.into_iter().map(|(name, value)| (name.into(), value.into())));
        env.insert("LANDFALL_OUTPUT".into(), output.into());
        if let Some((name, _)) = env.iter().find(|(_, value)| value.len() > MAX_ARGUMENT_BYTES) {
            return Err(format!("the value of {} is larger than 120 KiB", name.display()));
        }
        let launch = Launch {
            id: attempt.id,
            program: process.program,
            arguments: process.arguments,
            env: env.into_iter().collect(),
            // The spawner has a working directory of its own.
            folder: std::path::absolute(&attempt.folder).map_err(|error| error.to_string())?.into(),
            input: process.input,
            account: self.account.take(),
            timeout: attempt.timeout,
            grace: attempt.grace,
        };
        Ok((launch, process.is_built_in))
    }

    /// A template filled in, or a secret.
    pub fn value(&mut self, what: &str, value: &EnvValue) -> Result<String, String> {
        match value {
            EnvValue::Text(source) => self.text(what, source),
            EnvValue::Secret(source) => {
                let Attempt { connections, owner, .. } = self.attempt;
                secret_denial(source, connections, owner.as_deref()).map_or(Ok(()), Err)?;
                let read = || source.read(self.base());
                let secret = (self.account.as_ref())
                    .map_or_else(read, |account| account.with_file_permissions(read))
                    .map_err(|error| format!("for {what}: {error}"))?;
                self.masker.add(&secret);
                Ok(secret.expose().to_owned())
            }
        }
    }

    fn attempt_variables(&self) -> [(&'static str, String); 9] {
        let Attempt { zone, .. } = self.attempt;
        [
            ("LANDFALL_WORKFLOW", self.attempt.workflow.clone()),
            ("LANDFALL_TASK", self.attempt.task.clone()),
            ("LANDFALL_RUN", self.attempt.run.clone()),
            ("LANDFALL_ATTEMPT", self.attempt.number.to_string()),
            ("LANDFALL_DS", self.attempt.ds.to_string()),
            ("LANDFALL_SCHEDULED_AT", local_time(self.attempt.tick, zone)),
            ("LANDFALL_PERIOD_START", local_time(self.attempt.period_start, zone)),
            ("LANDFALL_PERIOD_END", local_time(self.attempt.period_end, zone)),
            ("LANDFALL_TIMEZONE", self.zone()),
        ]
    }
}
