//! Gives a task type the rendered templates, connections and secrets of one attempt.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use landfall_connections::{Connection, Masker, Secret, SecretError, SecretSource, System, Target};
use minijinja::Value;

use crate::template::{self, Piece, RunValues, TemplateError, local_time};
use crate::transfer::JobIdentity;
use crate::validation::{QUERY_OR_FILE_ERROR, access_denied, path_in_project, secret_denial};
use crate::{Env, EnvValue, ItemValue, Outputs, Params, SavedCheckpoints, item_text};

/// Reads a secret as the task's user. Relative paths are resolved against the given folder.
pub type SecretReader<'a> = &'a dyn Fn(&SecretSource, &Path) -> Result<Secret, SecretError>;

/// The context in which a task type prepares an attempt.
pub(crate) struct Preparation<'a> {
    pub run: RunValues<'a>,
    pub item: Option<&'a ItemValue>,
    pub upstream_outputs: &'a BTreeMap<String, Outputs>,
    pub connections: &'a BTreeMap<String, Connection>,
    pub owner: Option<&'a str>,
    pub test_run: bool,
    /// The release's files.
    pub folder: &'a Path,
    /// The base for relative paths outside the release.
    pub base: &'a Path,
    pub checkpoints: &'a SavedCheckpoints,
    pub lost_runs: &'a [LostRun],
    pub resumes: Option<u32>,
    pub may_repeat: bool,
    pub is_cleanup: bool,
    pub env: &'a Env,
    pub timeout: Option<Duration>,
    pub read_secret: SecretReader<'a>,
    /// Collects every secret that is read.
    pub masker: Masker,
    /// Built on first use, since most tasks have no template.
    pub template_values: OnceCell<Value>,
}

/// The template values of a run that may have written data without saving a checkpoint.
#[derive(Clone, Debug)]
pub struct LostRun {
    pub run: String,
    pub params: Params,
    pub tick: Timestamp,
    pub period_start: Timestamp,
    pub period_end: Timestamp,
    pub ds: Date,
}

impl<'a> Preparation<'a> {
    /// Returns a copy with the template values of another run.
    pub fn for_lost_run(&self, lost: &'a LostRun, params: &'a Params) -> Self {
        let LostRun { ref run, tick, period_start, period_end, ds, .. } = *lost;
        let run = RunValues { run, params, tick, period_start, period_end, ds, ..self.run };
        Self { run, masker: self.masker.clone(), template_values: OnceCell::new(), ..*self }
    }

    pub fn template_values(&self) -> &Value {
        self.template_values.get_or_init(|| {
            let upstream = self.upstream_outputs.iter();
            let outputs = upstream.map(|(task, outputs)| (task, Value::from_pairs(outputs)));
            self.run.to_table(Value::from_pairs(outputs))
        })
    }

    /// `what` names the template in an error.
    pub fn render(&self, what: &str, source: &str) -> Result<Vec<Piece>, String> {
        if template::is_plain(source) {
            return Ok(vec![Piece::Code(source.to_owned())]);
        }
        let rendered = template::render(source, self.template_values().clone());
        rendered.map_err(|error| format!("in {what}: {}", TemplateError::from(error)))
    }

    /// Renders a template as plain text, with no quoting of values.
    pub fn text(&self, what: &str, source: &str) -> Result<String, String> {
        Ok(self.render(what, source)?.iter().map(Piece::to_string).collect())
    }

    /// Reads one of the release's files.
    pub fn file(&self, path: &str) -> Result<String, String> {
        let file = File::open(self.folder.join(path_in_project(path)?));
        let text = file.and_then(|file| {
            match file.metadata()?.len() > template::MAX_TEMPLATE_BYTES as u64 {
                true => Err(io::Error::other(template::TOO_LONG)),
                false => io::read_to_string(file),
            }
        });
        text.map_err(|error| format!("cannot read `{path}`: {error}"))
    }

    /// Renders a path, rejecting template values that contain `..`.
    pub fn path(&self, what: &str, source: &str) -> Result<String, String> {
        let pieces = self.render(what, source)?;
        let mut values = pieces.iter().filter(|piece| matches!(piece, Piece::Value(_)));
        if values.any(|value| value.to_string().split('/').any(|part| part == "..")) {
            return Err(format!("in {what}: a template's value holds `..`"));
        }
        Ok(pieces.iter().map(Piece::to_string).collect())
    }

    /// Renders a task's `query` or `file`.
    pub fn sql(&self, query: &Option<String>, file: &Option<String>) -> Result<Vec<Piece>, String> {
        match (query, file) {
            (Some(query), None) => self.render("the query", query),
            (None, Some(path)) => self.render(path, &self.file(path)?),
            _ => Err(QUERY_OR_FILE_ERROR.to_owned()),
        }
    }

    /// Resolves a connection and its password, if the task may use it.
    pub fn target(&mut self, name: &str, systems: &[System]) -> Result<Target, String> {
        let Self { connections, owner, test_run, .. } = *self;
        if connections.get(name).is_some_and(|connection| !connection.allows(owner)) {
            return Err(access_denied(owner, name));
        }
        let target = Target::with_linked(name, connections, test_run, self.base)?;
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
            return std::path::absolute(self.base)
                .map(Target::local_files)
                .map_err(|error| error.to_string());
        };
        self.target(name, systems)
    }

    pub fn identity(&self) -> JobIdentity {
        let RunValues { workflow, task, run, tick, .. } = self.run;
        JobIdentity { task: format!("{workflow}/{task}"), run: format!("{run} {tick}") }
    }

    pub fn zone(&self) -> String {
        self.run.zone.iana_name().unwrap_or("UTC").to_owned()
    }

    /// Renders a template or reads a secret.
    pub fn value(&mut self, what: &str, value: &EnvValue) -> Result<String, String> {
        match value {
            EnvValue::Text(source) => self.text(what, source),
            EnvValue::Secret(source) => {
                secret_denial(source, self.connections, self.owner).map_or(Ok(()), Err)?;
                let secret = (self.read_secret)(source, self.base)
                    .map_err(|error| format!("for {what}: {error}"))?;
                self.masker.add(&secret);
                Ok(secret.expose().to_owned())
            }
        }
    }

    pub fn attempt_variables(&self) -> Vec<(String, String)> {
        let zone = self.run.zone;
        let own = [
            ("LANDFALL_WORKFLOW", self.run.workflow.to_owned()),
            ("LANDFALL_TASK", self.run.task.to_owned()),
            ("LANDFALL_RUN", self.run.run.to_owned()),
            ("LANDFALL_ATTEMPT", self.run.number.to_string()),
            ("LANDFALL_DS", self.run.ds.to_string()),
            ("LANDFALL_SCHEDULED_AT", local_time(self.run.tick, zone)),
            ("LANDFALL_PERIOD_START", local_time(self.run.period_start, zone)),
            ("LANDFALL_PERIOD_END", local_time(self.run.period_end, zone)),
            ("LANDFALL_TIMEZONE", self.zone()),
        ];
        let item = self.item.map(|item| ("LANDFALL_ITEM", item_text(item)));
        let own = own.into_iter().chain(item).map(|(name, value)| (name.to_owned(), value));
        let event = self.run.events.last().into_iter().flatten();
        let event = event
            .map(|(key, value)| (format!("LANDFALL_EVENT_{}", key.to_uppercase()), value.clone()));
        own.chain(event).collect()
    }
}
