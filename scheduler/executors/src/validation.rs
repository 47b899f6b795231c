//! Checks a task against its project before it is published.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path};

use landfall_connections::{Connection, SecretSource, System};

use crate::database::{self, Dialect, Kind, Statement};
use crate::template::{self, Piece};
use crate::{Env, EnvValue, Params, Program, Uses};

pub(crate) const ONE_SOURCE: &str = "give either `query` or `file`";

/// What the project's loader knows about a task.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub connections: &'a BTreeMap<String, Connection>,
    pub owner: Option<&'a str>,
    pub params: &'a Params,
    pub env: &'a Env,
    /// The tasks that it needs, as `task` or `workflow/task`. Templates may read their outputs.
    pub upstream: &'a [String],
    /// Reads a text file by its path from the project's folder. The path never leads outside.
    pub read_file: &'a dyn Fn(&str) -> io::Result<String>,
}

/// Something wrong with a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The keys that lead to it from the task, such as `["sql", "connection"]` or `["env", "X"]`.
    pub key: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}

/// Collects one task's problems. Keys are given from below the action's own.
pub(crate) struct Review<'a> {
    action: &'static str,
    pub surroundings: &'a Surroundings<'a>,
    pub problems: Vec<Problem>,
    pub uses: Uses,
}

impl<'a> Review<'a> {
    pub fn new(action: &'static str, surroundings: &'a Surroundings<'a>) -> Self {
        Self { action, surroundings, problems: Vec::new(), uses: Uses::default() }
    }

    pub fn report(&mut self, key: &[&str], message: impl Into<String>, hint: Option<String>) {
        let key = [self.action].iter().chain(key).map(|&part| part.to_owned()).collect();
        self.problems.push(Problem { key, message: message.into(), hint });
    }

    /// Notes why every attempt will fail. It is no error, because a stored release may hold the
    /// task, and must still load.
    pub fn warn(&mut self, key: &[&str], message: impl Into<String>) {
        let key = [self.action].iter().chain(key).map(|&part| part.to_owned()).collect();
        let hint = Some("until then the task fails".to_owned());
        self.uses.warnings.push(Problem { key, message: message.into(), hint });
    }

    /// The template filled in with sample values, if those can show what it becomes.
    pub fn template(&mut self, key: &[&str], source: &str) -> Option<Vec<Piece>> {
        template::rehearse(source, self.surroundings).unwrap_or_else(|fault| {
            self.report(key, fault.message, fault.hint);
            None
        })
    }

    /// The named connection, if it exists and the task may use it.
    pub fn connection(&mut self, key: &[&str], name: &str) -> Option<&'a Connection> {
        let Surroundings { connections, owner, .. } = *self.surroundings;
        let Some(connection) = connections.get(name) else {
            let hint = did_you_mean(name, connections.keys().map(String::as_str))
                .unwrap_or_else(|| "declare it under `connections` in landfall.yaml".to_owned());
            self.report(key, format!("no connection named `{name}`"), Some(hint));
            return None;
        };
        if !connection.allows(owner) {
            let hint = "its `owners` in landfall.yaml say who may".to_owned();
            self.report(key, refusal(owner, name), Some(hint));
            return None;
        }
        self.uses.connection(name);
        Some(connection)
    }

    /// The same, with its system, if that is one of those wanted.
    pub fn system(
        &mut self,
        key: &[&str],
        name: &str,
        wanted: &[System],
    ) -> Option<(System, &'a Connection)> {
        let connection = self.connection(key, name)?;
        let system = System::among(wanted, name, connection.scheme());
        let system = system.map_err(|message| self.report(key, message, None)).ok()?;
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

    /// The dialect of the named connection, if the task may use it and it is to a database.
    pub fn database(&mut self, key: &[&str], name: &str) -> Option<Dialect> {
        self.dialect(key, name, System::DATABASES)
    }

    pub fn dialect(&mut self, key: &[&str], name: &str, wanted: &[System]) -> Option<Dialect> {
        Dialect::of(name, self.system(key, name, wanted)?.1.scheme()).ok()
    }

    /// Notes a program that is on `PATH`, or in `bin` under one of the variables.
    pub fn program(&mut self, name: &str, homes: &'static [&'static str]) {
        let env = self.surroundings.env;
        if !env.contains_key("PATH") && !homes.iter().any(|&home| env.contains_key(home)) {
            self.uses.programs.push(Program { name: name.to_owned(), homes });
        }
    }

    /// Checks a template, or a secret that the task would be given.
    pub fn value(&mut self, key: &[&str], value: &EnvValue) {
        let Surroundings { connections, owner, .. } = *self.surroundings;
        match value {
            EnvValue::Text(source) => drop(self.template(key, source)),
            EnvValue::Secret(source) => match withheld(source, connections, owner) {
                Some(message) => self.report(key, message, None),
                None => self.uses.secrets.push(source.clone()),
            },
        }
    }

    /// Reports each of the `keys` that is given, as having no meaning `beside` something.
    pub fn forbid(&mut self, parent: &[&str], beside: &str, keys: &[(&str, bool)]) {
        for (key, _) in keys.iter().filter(|(_, is_given)| *is_given) {
            let message = format!("`{key}` does not go with {beside}");
            self.report(&[parent, &[key]].concat(), message, None);
        }
    }

    /// The statements of a task that has either a `query` or a `file`.
    pub fn sql(
        &mut self,
        (query, file): (&Option<String>, &Option<String>),
        connection: &str,
        dialect: Option<Dialect>,
    ) -> Option<Vec<Statement>> {
        match (query, file) {
            (Some(query), None) => self.statements(&["query"], query, connection, dialect),
            (None, Some(path)) => {
                let text = self.file(&["file"], path)?;
                self.statements(&["file"], &text, connection, dialect)
            }
            _ => {
                self.report(&[], ONE_SOURCE, None);
                None
            }
        }
    }

    /// Checks that statements which could be known are one query.
    pub fn one_query(&mut self, key: &[&str], statements: Option<Vec<Statement>>) {
        if statements.is_some_and(|it| it.len() > 1 || it[0].kind != Kind::Query) {
            self.report(key, "the query must be one SELECT", None);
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
        // It need not be text.
        match path_in_project(path).map(|plain| (self.surroundings.read_file)(&plain)) {
            Ok(Err(error)) if error.kind() != io::ErrorKind::NotFound => {}
            _ => drop(self.file(key, path)),
        }
    }

    /// The statements of an SQL template, if they can be known before it runs.
    pub fn statements(
        &mut self,
        key: &[&str],
        source: &str,
        connection: &str,
        dialect: Option<Dialect>,
    ) -> Option<Vec<Statement>> {
        let (pieces, dialect) = (self.template(key, source)?, dialect?);
        let statements = database::sample_statements(&pieces, dialect);
        let statements = statements.map_err(|message| self.report(key, message, None)).ok()?;
        self.uses.sql(connection, dialect, &pieces, &statements);
        Some(statements)
    }

    /// The text of one of the project's files.
    pub fn file(&mut self, key: &[&str], path: &str) -> Option<String> {
        let hint = Some("paths start at the folder that holds landfall.yaml".to_owned());
        let plain = match path_in_project(path) {
            Ok(plain) => plain,
            Err(message) => {
                self.report(key, message, hint);
                return None;
            }
        };
        let message = match (self.surroundings.read_file)(&plain) {
            Ok(text) if text.len() > crate::template::LONGEST => {
                format!("cannot read `{path}`: {}", crate::template::TOO_LONG)
            }
            Ok(text) => {
                self.uses.stamp(&text);
                return Some(text);
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                format!("the project has no file `{path}`")
            }
            Err(error) => format!("cannot read `{path}`: {error}"),
        };
        self.report(key, message, hint);
        None
    }

    /// Notes a file that the task runs from its release. It is no error if there is none.
    pub fn script(&mut self, path: &str) {
        match path_in_project(path).map(|plain| (self.surroundings.read_file)(&plain)) {
            Ok(Ok(text)) => self.uses.stamp(&text),
            Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
                self.uses.absent_scripts.push(path.to_owned());
            }
            _ => {}
        }
    }

    pub fn finish(mut self) -> (Vec<Problem>, Uses) {
        let Surroundings { connections, owner, .. } = *self.surroundings;
        for (name, value) in self.surroundings.env {
            if let EnvValue::Secret(source) = value {
                self.uses.secrets.push(source.clone());
            }
            let mut report = |message: String, hint: Option<String>| {
                let key = vec!["env".to_owned(), name.clone()];
                self.problems.push(Problem { key, message, hint });
            };
            if !is_identifier(name) {
                let hint = "use letters, digits and `_`, and start with a letter".to_owned();
                report(format!("`{name}` cannot name an environment variable"), Some(hint));
            } else if name.starts_with("LANDFALL_") {
                let hint = "Landfall sets the variables that start with `LANDFALL_`".to_owned();
                report(format!("the name `{name}` is reserved"), Some(hint));
            } else if let EnvValue::Text(source) = value
                && let Err(fault) = template::rehearse(source, self.surroundings)
            {
                report(fault.message, fault.hint);
            } else if let EnvValue::Secret(source) = value
                && let Some(message) = withheld(source, connections, owner)
            {
                report(message, Some("give the task a secret of its own".to_owned()));
            }
        }
        for (name, _) in self.surroundings.params.iter().filter(|(_, text)| text.contains("{{")) {
            self.problems.push(Problem {
                key: vec!["params".to_owned(), name.clone()],
                message: "a parameter is plain text, not a template".to_owned(),
                hint: Some("put the template where the value is used, or under `env`".to_owned()),
            });
        }
        (self.problems, self.uses)
    }
}

/// The path without its `.` parts, unless it leads out of the project.
pub(crate) fn path_in_project(path: &str) -> Result<String, String> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let names = parts.map(|part| match part {
        Component::Normal(name) => Ok(name.to_string_lossy()),
        _ => Err(format!("`{path}` is outside the project")),
    });
    Ok(names.collect::<Result<Vec<_>, _>>()?.join("/"))
}

pub(crate) fn refusal(owner: Option<&str>, connection: &str) -> String {
    let who = owner.map_or("a task with no owner".to_owned(), |it| format!("owner `{it}`"));
    format!("{who} may not use connection `{connection}`")
}

/// Why a task may not have this secret in its environment, if it may not.
pub(crate) fn withheld(
    source: &SecretSource,
    connections: &BTreeMap<String, Connection>,
    owner: Option<&str>,
) -> Option<String> {
    if let SecretSource::Env(name) = source
        && name.starts_with("LANDFALL_")
    {
        return Some(format!("{name} is the service's own, and is not given to tasks"));
    }
    let opened = connections.iter().filter(|(_, it)| it.password.as_ref() == Some(source));
    let (name, _) =
        opened.clone().next().filter(|_| !opened.clone().any(|(_, it)| it.allows(owner)))?;
    Some(format!("{}, and this is its password", refusal(owner, name)))
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

pub(crate) fn did_you_mean<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let scored = known.map(|candidate| (strsim::jaro_winkler(name, candidate), candidate));
    let (_, nearest) =
        scored.filter(|(score, _)| *score > 0.8).max_by(|one, other| one.0.total_cmp(&other.0))?;
    Some(format!("did you mean `{nearest}`?"))
}
