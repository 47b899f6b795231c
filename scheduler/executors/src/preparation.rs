//! Turns an attempt into the process to start: its program, its environment and its user.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use landfall_connections::Masker;
use landfall_spawner::{Account, Launch};

use crate::database::{Dialect, Target};
use crate::template::{self, Piece, Scope, local_time};
use crate::validation::{path_in_project, refusal, withheld};
use crate::{Attempt, EnvValue};

/// All that a task inherits from the worker's environment.
const INHERITED: &[&str] = &[
    "HADOOP_CONF_DIR",
    "HADOOP_HOME",
    "HIVE_HOME",
    "HOME",
    "JAVA_HOME",
    "LANG",
    "LANGUAGE",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SPARK_HOME",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TMPDIR",
    "TZ",
    "USER",
    "YARN_CONF_DIR",
];
/// Linux refuses an argument or a variable of 128 KiB.
pub(crate) const LONGEST_ARGUMENT: usize = 120 * 1024;

pub(crate) type Variables = BTreeMap<OsString, OsString>;

pub(crate) fn inherited_variables() -> Variables {
    let is_inherited = |name: &OsString| INHERITED.iter().any(|&it| name == it);
    std::env::vars_os().filter(|(name, _)| is_inherited(name)).collect()
}

/// What a task type may ask for while it prepares an attempt.
pub(crate) struct Preparation<'a> {
    pub attempt: &'a Attempt,
    /// It learns every secret that is read.
    pub masker: Masker,
    pub scope: Scope<'a>,
}

impl<'a> Preparation<'a> {
    pub fn new(attempt: &'a Attempt) -> Self {
        Self { attempt, masker: attempt.masker.clone(), scope: Scope::new(attempt) }
    }

    /// `what` names the template in an error.
    pub fn render(&self, what: &str, source: &str) -> Result<Vec<Piece>, String> {
        self.scope.render(source).map_err(|fault| format!("in {what}: {fault}"))
    }

    /// A template whose values are no different from its text.
    pub fn text(&self, what: &str, source: &str) -> Result<String, String> {
        Ok(self.render(what, source)?.iter().map(Piece::to_string).collect())
    }

    /// The text of one of the release's files.
    pub fn file(&self, path: &str) -> Result<String, String> {
        let file = File::open(self.attempt.folder.join(path_in_project(path)?));
        let text =
            file.and_then(|file| io::read_to_string(file.take(template::LONGEST as u64 + 1)));
        text.map_err(|error| format!("cannot read `{path}`: {error}"))
    }

    /// Where the named connection leads, with its password, if the task may use it.
    pub fn database(&mut self, name: &str) -> Result<Target, String> {
        let Attempt { connections, owner, test_run, .. } = self.attempt;
        let connection = connections.get(name).ok_or(format!("no connection named `{name}`"))?;
        if !connection.allows(owner.as_deref()) {
            return Err(refusal(owner.as_deref(), name));
        }
        let endpoint = connection.endpoint(*test_run).ok_or_else(|| {
            format!("connection `{name}` has no `test`, and a test never uses the real one")
        })?;
        let password = endpoint.read_password(self.base());
        let password = password.map_err(|error| format!("for connection `{name}`: {error}"))?;
        password.iter().for_each(|password| self.masker.add(password));
        Ok(Target {
            name: name.to_owned(),
            dialect: Dialect::of(name, endpoint.scheme())?,
            url: endpoint.url,
            password,
            base: std::path::absolute(self.base()).map_err(|error| error.to_string())?,
        })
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
        let account = account.map_err(|error| error.to_string())?.flatten();
        let mut env = inherited.clone();
        if let Some(Account { name, home, .. }) = &account {
            env.insert("HOME".into(), home.clone());
            env.extend(["USER", "LOGNAME"].map(|variable| (variable.into(), name.into())));
        }
        for (name, value) in &attempt.env {
            env.insert(name.into(), self.variable(name, value, account.as_ref())?.into());
        }
        let process = attempt.action.task().prepare(self)?;
        env.extend(self.facts().map(|(name, value)| (name.into(), value.into())));
        env.extend(process.env.into_iter().map(|(name, value)| (name.into(), value.into())));
        env.insert("LANDFALL_OUTPUT".into(), output.into());
        if let Some((name, _)) = env.iter().find(|(_, value)| value.len() > LONGEST_ARGUMENT) {
            return Err(format!("the value of {} is larger than 120 KiB", name.display()));
        }
        let launch = Launch {
            id: attempt.id,
            program: process.program,
            arguments: process.arguments,
            env: env.into_iter().collect(),
            // The spawner has a working directory of its own.
            folder: std::path::absolute(&attempt.folder).map_err(|it| it.to_string())?.into(),
            input: process.input,
            account,
            timeout: attempt.timeout,
            grace: attempt.grace,
        };
        Ok((launch, process.is_built_in))
    }

    fn variable(
        &mut self,
        name: &str,
        value: &EnvValue,
        account: Option<&Account>,
    ) -> Result<String, String> {
        let what = format!("variable {name}");
        match value {
            EnvValue::Text(source) => self.text(&what, source),
            EnvValue::Secret(source) => {
                let Attempt { connections, owner, .. } = self.attempt;
                withheld(source, connections, owner.as_deref()).map_or(Ok(()), Err)?;
                let read = || source.read(self.base());
                let secret = account
                    .map_or_else(read, |account| account.with_its_rights(read))
                    .map_err(|it| format!("for {what}: {it}"))?;
                self.masker.add(&secret);
                Ok(secret.expose().to_owned())
            }
        }
    }

    fn facts(&self) -> [(&'static str, String); 9] {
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
            ("LANDFALL_TIMEZONE", zone.iana_name().unwrap_or("UTC").to_owned()),
        ]
    }
}
