//! Checks a task against its project before it is published.

mod sql;

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path};

use landfall_connections::{Connection, SecretSource, System};

use crate::names::did_you_mean;
use crate::sql::Dialect;
use crate::template::{MAX_TEMPLATE_BYTES, Piece, SampleScope, TOO_LONG, TemplateError};
use crate::{Env, EnvValue, Params, Place, Problem, Program, TaskResources, is_identifier};

pub(crate) const QUERY_OR_FILE_ERROR: &str = "give either `query` or `file`";
const WARNING_HINT: &str = "the task will fail until this is fixed";

/// What the project's loader knows about a task.
#[derive(Clone, Copy)]
pub struct ValidationContext<'a> {
    pub connections: &'a BTreeMap<String, Connection>,
    pub owner: Option<&'a str>,
    pub params: &'a Params,
    pub env: &'a Env,
    /// The upstream tasks, as `task` or `workflow/task`. Templates may read their outputs.
    pub upstream: &'a [String],
    /// Whether the task runs once for each item of a run-time list.
    pub has_item: bool,
    /// Reads a text file by project-relative path. The path is always inside the project.
    pub read_file: &'a dyn Fn(&str) -> io::Result<String>,
}

/// Collects one task's problems. Keys are relative to the action's own key.
pub(crate) struct Validator<'a> {
    action: &'static str,
    pub context: &'a ValidationContext<'a>,
    pub scope: SampleScope<'a>,
    pub problems: Vec<Problem>,
    pub uses: TaskResources,
}

impl<'a> SampleScope<'a> {
    pub(crate) fn of(context: &ValidationContext<'a>) -> Self {
        let ValidationContext { params, upstream, has_item, .. } = *context;
        Self { params, upstream: Some(upstream), has_item }
    }
}

impl<'a> Validator<'a> {
    pub fn new(action: &'static str, context: &'a ValidationContext<'a>) -> Self {
        let scope = SampleScope::of(context);
        Self { action, context, scope, problems: Vec::new(), uses: TaskResources::default() }
    }

    pub fn report(&mut self, key: &[&str], message: impl Into<String>) {
        self.add(key, message, None);
    }

    pub fn report_with_hint(
        &mut self,
        key: &[&str],
        message: impl Into<String>,
        hint: impl Into<String>,
    ) {
        self.add(key, message, Some(hint.into()));
    }

    fn add(&mut self, key: &[&str], message: impl Into<String>, hint: Option<String>) {
        self.problems.push(Problem::new(&[&[self.action], key].concat(), message, hint));
    }

    /// Reports an error within the file that the key names.
    pub fn report_in_file(&mut self, key: &[&str], path: &str, error: TemplateError) {
        self.problems.push(self.in_file(key, path, error));
    }

    /// Records why every attempt will fail. Only a warning, since stored releases must still load.
    pub fn warn(&mut self, key: &[&str], message: impl Into<String>) {
        let key = [&[self.action], key].concat();
        self.uses.warnings.push(Problem::new(&key, message, Some(WARNING_HINT.to_owned())));
    }

    /// Like [`Self::warn`], within the file that the key names.
    pub fn warn_in_file(&mut self, key: &[&str], path: &str, error: TemplateError) {
        let error = TemplateError { hint: Some(WARNING_HINT.to_owned()), ..error };
        self.uses.warnings.push(self.in_file(key, path, error));
    }

    fn in_file(&self, key: &[&str], path: &str, error: TemplateError) -> Problem {
        let TemplateError { message, hint, position } = error;
        let place = path_in_project(path).ok().map(|file| Place { file, position });
        Problem { place, ..Problem::new(&[&[self.action], key].concat(), message, hint) }
    }

    /// Checks a template, and returns it rendered with sample values if possible.
    pub fn template(&mut self, key: &[&str], source: &str) -> Option<Vec<Piece>> {
        self.scope.dry_run(source).unwrap_or_else(|problem| {
            self.add(key, problem.to_string(), problem.hint);
            None
        })
    }

    /// Returns the named connection, if it exists and the task may use it.
    pub fn connection(&mut self, key: &[&str], name: &str) -> Option<&'a Connection> {
        let ValidationContext { connections, owner, .. } = *self.context;
        let Some(connection) = connections.get(name) else {
            let hint = did_you_mean(name, connections.keys().map(String::as_str))
                .unwrap_or_else(|| "declare it under `connections` in landfall.yaml".to_owned());
            self.report_with_hint(key, format!("no connection named `{name}`"), hint);
            return None;
        };
        if !connection.allows(owner) {
            let hint = "its `owners` in landfall.yaml list who may use it";
            self.report_with_hint(key, access_denied(owner, name), hint);
            return None;
        }
        self.uses.connection(name);
        Some(connection)
    }

    /// Like [`Self::connection`], but also checks and returns the connection's system.
    pub fn system(
        &mut self,
        key: &[&str],
        name: &str,
        allowed: &[System],
    ) -> Option<(System, &'a Connection)> {
        let connection = self.connection(key, name)?;
        let system = System::require_one_of(allowed, name, connection.scheme());
        let system = system.map_err(|message| self.report(key, message)).ok()?;
        if let Some(kerberos) = &connection.kerberos {
            self.uses.files.push(kerberos.keytab.to_string_lossy().into_owned());
            self.program("kinit", &[]);
        }
        if system == System::Hive {
            self.program("beeline", &["HIVE_HOME", "SPARK_HOME"]);
        }
        let cluster = if system == System::Yarn { Some(name) } else { connection.yarn.as_deref() };
        self.uses.cluster = cluster.map(str::to_owned).or(self.uses.cluster.take());
        Some((system, connection))
    }

    /// Returns the dialect of the named connection, if it is a database that the task may use.
    pub fn database(&mut self, key: &[&str], name: &str) -> Option<Dialect> {
        self.dialect(key, name, System::DATABASES)
    }

    pub fn dialect(&mut self, key: &[&str], name: &str, allowed: &[System]) -> Option<Dialect> {
        Dialect::of_scheme(name, self.system(key, name, allowed)?.1.scheme()).ok()
    }

    /// Records a required program, found on `PATH` or in `bin` under one of the variables.
    pub fn program(&mut self, name: &str, homes: &'static [&'static str]) {
        let env = self.context.env;
        if !env.contains_key("PATH") && !homes.iter().any(|&home| env.contains_key(home)) {
            self.uses.programs.push(Program { name: name.to_owned(), homes });
        }
    }

    pub fn templates(&mut self, key: &[&str], sources: &[String]) {
        sources.iter().for_each(|source| drop(self.template(key, source)));
    }

    /// Checks each value under `settings` as a template.
    pub fn settings(&mut self, settings: &BTreeMap<String, String>) {
        settings.iter().for_each(|(name, value)| drop(self.template(&["settings", name], value)));
    }

    /// Checks a template, or a secret that the task would be given.
    pub fn value(&mut self, key: &[&str], value: &EnvValue) {
        let ValidationContext { connections, owner, .. } = *self.context;
        match value {
            EnvValue::Text(source) => drop(self.template(key, source)),
            EnvValue::Secret(source) => match secret_denial(source, connections, owner) {
                Some(message) => self.report(key, message),
                None => self.uses.secrets.push(source.clone()),
            },
        }
    }

    /// Reports each of the `keys` that is set as incompatible with `beside`.
    pub fn forbid(&mut self, parent: &[&str], beside: &str, keys: &[(&str, bool)]) {
        for (key, _) in keys.iter().filter(|(_, is_given)| *is_given) {
            let message = format!("`{key}` does not go with {beside}");
            self.report(&[parent, &[key]].concat(), message);
        }
    }

    /// Checks a path to something that the task runs: in its release, on its machine, or a URL.
    pub fn runnable(&mut self, key: &[&str], path: &str) {
        if self.template(key, path).is_none() || path.contains(['{', ':']) {
            return;
        }
        if path.starts_with('/') {
            return self.uses.files.push(path.to_owned());
        }
        // The file may be binary, so only a missing one is an error.
        match path_in_project(path).map(|plain| (self.context.read_file)(&plain)) {
            Ok(Err(error)) if error.kind() != io::ErrorKind::NotFound => {}
            _ => drop(self.file(key, path)),
        }
    }

    /// Reads a project file, reporting any error.
    pub fn file(&mut self, key: &[&str], path: &str) -> Option<String> {
        let hint = Some("paths start at the folder that holds landfall.yaml".to_owned());
        let plain = match path_in_project(path) {
            Ok(plain) => plain,
            Err(message) => {
                self.add(key, message, hint);
                return None;
            }
        };
        let message = match (self.context.read_file)(&plain) {
            Ok(text) if text.len() > MAX_TEMPLATE_BYTES => {
                format!("cannot read `{path}`: {}", TOO_LONG)
            }
            Ok(text) => {
                self.uses.update_version(&text);
                return Some(text);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                format!("the project has no file `{path}`")
            }
            Err(error) => format!("cannot read `{path}`: {error}"),
        };
        self.add(key, message, hint);
        None
    }

    /// Records a script that the task runs from its release. A missing one is not an error.
    pub fn script(&mut self, path: &str) {
        match path_in_project(path).map(|plain| (self.context.read_file)(&plain)) {
            Ok(Ok(text)) => self.uses.update_version(&text),
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                self.uses.absent_scripts.push(path.to_owned());
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> (Vec<Problem>, TaskResources) {
        let ValidationContext { connections, owner, .. } = *self.context;
        for (name, value) in self.context.env {
            if let EnvValue::Secret(source) = value {
                self.uses.secrets.push(source.clone());
            }
            let mut report = |message: String, hint: Option<String>| {
                self.problems.push(Problem::new(&["env", name], message, hint));
            };
            if !is_identifier(name) {
                let hint = "use letters, digits and `_`, and start with a letter".to_owned();
                report(format!("`{name}` cannot name an environment variable"), Some(hint));
            } else if name.starts_with("LANDFALL_") {
                let hint = "Landfall sets the variables that start with `LANDFALL_`".to_owned();
                report(format!("the name `{name}` is reserved"), Some(hint));
            } else if let EnvValue::Text(source) = value
                && let Err(problem) = self.scope.dry_run(source)
            {
                report(problem.to_string(), problem.hint);
            } else if let EnvValue::Secret(source) = value
                && let Some(message) = secret_denial(source, connections, owner)
            {
                report(message, Some("give the task a secret of its own".to_owned()));
            }
        }
        for (name, _) in self.context.params.iter().filter(|(_, text)| text.contains("{{")) {
            self.problems.push(Problem::new(
                &["params", name],
                "a parameter is plain text, not a template",
                Some("put the template where the value is used, or under `env`".to_owned()),
            ));
        }
        (self.problems, self.uses)
    }
}

/// Normalises a relative path. Fails if it leads outside the project.
pub(crate) fn path_in_project(path: &str) -> Result<String, String> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let names = parts.map(|part| match part {
        Component::Normal(name) => Ok(name.to_string_lossy()),
        _ => Err(format!("`{path}` is outside the project")),
    });
    Ok(names.collect::<Result<Vec<_>, _>>()?.join("/"))
}

pub(crate) fn access_denied(owner: Option<&str>, connection: &str) -> String {
    let who = owner.map_or("a task with no owner".to_owned(), |owner| format!("owner `{owner}`"));
    format!("{who} may not use connection `{connection}`")
}

/// Returns why a task may not have this secret in its environment, if it may not.
pub(crate) fn secret_denial(
    source: &SecretSource,
    connections: &BTreeMap<String, Connection>,
    owner: Option<&str>,
) -> Option<String> {
    if let SecretSource::Env(name) = source
        && name.starts_with("LANDFALL_")
    {
        return Some(format!("{name} is the service's own, and is not given to tasks"));
    }
    let users =
        connections.iter().filter(|(_, connection)| connection.password.as_ref() == Some(source));
    let (name, _) = users
        .clone()
        .next()
        .filter(|_| !users.clone().any(|(_, connection)| connection.allows(owner)))?;
    Some(format!("{}, and this is its password", access_denied(owner, name)))
}
