//! The `spark` task: an application through spark-submit, or statements through spark-sql.

use std::collections::BTreeMap;

use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::program::{Client, ProgramJob};
use super::spark_placement::{DEPLOY_MODE, MASTER, Placement};
use crate::ProcessSpec;
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::sql::{self, Dialect, ScriptDialect};
use crate::task_type::TaskType;
use crate::validation::Validator;

/// A Spark application, or Spark SQL. Give one of `app`, `query` and `file`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SparkTask {
    /// The name of a `yarn:` connection to run on.
    connection: Option<String>,
    /// Used without a connection, such as `local[4]` or `spark://host:7077`. Defaults to Spark's.
    master: Option<String>,
    /// A jar or a Python file: in the project, on the worker's machine, or at a URL.
    app: Option<String>,
    /// The main class of a jar.
    class: Option<String>,
    /// The application's arguments.
    #[serde(default)]
    args: Texts,
    deploy_mode: Option<DeployMode>,
    /// Statements, separated by `;`.
    query: Option<String>,
    /// A file of statements, relative to the project's folder.
    file: Option<String>,
    /// Spark's settings, such as `spark.executor.memory: 4g`.
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

/// Where the driver runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DeployMode {
    Client,
    Cluster,
}

/// If this is off, spark-submit succeeds as soon as the application is submitted.
const WAIT_SETTING: &str = "spark.yarn.submit.waitAppCompletion";
const TAGS_SETTING: &str = "spark.yarn.tags";

impl SparkTask {
    fn client(&self) -> Client {
        if self.app.is_some() { Client::SparkSubmit } else { Client::SparkSql }
    }

    fn mode(&self) -> Option<&'static str> {
        self.deploy_mode.map(|mode| if mode == DeployMode::Cluster { "cluster" } else { "client" })
    }

    fn placement(&self, setting: impl Fn(&str) -> Option<String>) -> Placement {
        let master = self.connection.as_ref().map(|_| "yarn".to_owned()).or(self.master.clone());
        Placement {
            master: master.or_else(|| setting(MASTER)),
            deploy_mode: self.mode().map(str::to_owned).or_else(|| setting(DEPLOY_MODE)),
        }
    }
}

impl TaskType for SparkTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        let (program, homes) = self.client().program();
        validator.program(program, homes);
        if let Some(name) = &self.connection {
            validator.system(&["connection"], name, &[System::Yarn]);
            validator.forbid(&[], "`connection`", &[("master", self.master.is_some())]);
        }
        match (&self.app, self.query.is_some() || self.file.is_some()) {
            (Some(app), false) => validator.runnable(&["app"], app),
            (None, true) => {
                validator.sql((&self.query, &self.file), "", Some(ScriptDialect::Spark));
                let is_remote = self.deploy_mode == Some(DeployMode::Cluster);
                let keys = [
                    ("class", self.class.is_some()),
                    ("args", !self.args.is_empty()),
                    ("deploy_mode", is_remote),
                ];
                validator.forbid(&[], "SQL", &keys);
            }
            _ => validator.report(&[], "give one of `app`, `query` and `file`"),
        }
        validator.templates(&["args"], &self.args);
        validator.settings(&self.settings);
        let placement = self.placement(|name| self.settings.get(name).cloned());
        if placement.master.as_ref().is_some_and(|master| !master.contains('{'))
            && let Err(message) = placement.check()
        {
            validator.warn(&[], message);
        }
        validator.forbid(
            &["settings"],
            "a task, which must wait for its application to finish",
            &[(WAIT_SETTING, self.settings.contains_key(WAIT_SETTING))],
        );
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let mut job = ProgramJob::new(self.client(), self.connection.as_deref(), preparation)?;
        let mut settings = BTreeMap::new();
        for (name, value) in &self.settings {
            settings.insert(name.as_str(), preparation.text(name, value)?);
        }
        job.placement = Some(self.placement(|name| settings.get(name).cloned()));
        let name = format!("{} {}", preparation.identity().task, preparation.run.ds);
        job.add(["--name", settings.get("spark.app.name").unwrap_or(&name)]);
        job.add(self.master.iter().flat_map(|master| ["--master", master]));
        if self.connection.is_some() {
            let cluster = job.cluster.clone();
            job.add(["--master", "yarn"]);
            if let Some(queue) = &cluster.settings.queue {
                settings.entry("spark.yarn.queue").or_insert(queue.clone());
            }
            match (&cluster.settings.proxy_user, &cluster.settings.kerberos) {
                (Some(user), _) => job.add(["--proxy-user", user]),
                // Lets Spark renew its own tickets. Spark rejects these with a proxy user.
                (None, Some(kerberos)) => {
                    let keytab = cluster.base.join(&kerberos.keytab);
                    job.add([
                        "--principal",
                        &kerberos.principal,
                        "--keytab",
                        &keytab.to_string_lossy(),
                    ]);
                }
                (None, None) => {}
            }
            let tags = settings
                .get(TAGS_SETTING)
                .map_or(job.tag.clone(), |own| format!("{own},{}", job.tag));
            settings.insert(TAGS_SETTING, tags);
        }
        settings.insert(WAIT_SETTING, "true".to_owned());
        job.add(
            settings
                .iter()
                .flat_map(|(name, value)| ["--conf".to_owned(), format!("{name}={value}")]),
        );
        job.add(self.mode().into_iter().flat_map(|mode| ["--deploy-mode", mode]));
        job.add(self.class.iter().flat_map(|class| ["--class", class]));
        if let Some(app) = &self.app {
            let app = preparation.path("`app`", app)?;
            job.add([if app.starts_with('-') { format!("./{app}") } else { app }]);
            for argument in self.args.iter() {
                job.add([preparation.text("an argument", argument)?]);
            }
        } else {
            let statements =
                sql::statements(&preparation.sql(&self.query, &self.file)?, Dialect::Hive)?;
            job.script = Some(
                statements.iter().map(|statement| format!("{};\n", statement.sql.trim())).collect(),
            );
            job.add(["-f"]);
        }
        ProcessSpec::built_in("Program", &job)
    }

    fn hides_tables(&self) -> bool {
        self.app.is_some()
    }

    fn uses_checkpoints(&self) -> bool {
        true
    }

    fn connections(&self) -> Vec<&str> {
        Vec::from_iter(self.connection.as_deref())
    }
}
