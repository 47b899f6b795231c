//! The `mapreduce` task: a jar, through `hadoop jar`.

use std::collections::BTreeMap;

use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::program::{Client, ProgramJob};
use crate::ProcessSpec;
use crate::keys::Texts;
use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::validation::Validator;

/// A MapReduce job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MapReduceTask {
    /// The name of a `yarn:` connection to run on. The default comes from Hadoop's configuration.
    connection: Option<String>,
    /// The jar's path, in the project or on the worker's machine.
    jar: String,
    /// The main class, or the name of one of the jar's programs.
    class: Option<String>,
    #[serde(default)]
    args: Texts,
    /// Hadoop's settings, which are passed with `-D`, as is the connection's queue.
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

impl TaskType for MapReduceTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        let (program, homes) = Client::Hadoop.program();
        validator.program(program, homes);
        if let Some(name) = &self.connection {
            validator.system(&["connection"], name, &[System::Yarn]);
        }
        validator.runnable(&["jar"], &self.jar);
        validator.templates(&["args"], &self.args);
        validator.settings(&self.settings);
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let mut job = ProgramJob::new(Client::Hadoop, self.connection.as_deref(), preparation)?;
        job.add(["jar".to_owned(), preparation.path("`jar`", &self.jar)?]);
        job.add(&self.class);
        let queue = job.cluster.settings.queue.clone();
        let mut settings =
            BTreeMap::from_iter(queue.map(|queue| ("mapreduce.job.queuename", queue)));
        for (name, value) in &self.settings {
            settings.insert(name, preparation.text(name, value)?);
        }
        // A main class that is not a Tool would treat `-D` as its own argument.
        if !settings.is_empty() {
            settings.entry("mapreduce.job.tags").or_insert(job.tag.clone());
        }
        job.add(settings.iter().map(|(name, value)| format!("-D{name}={value}")));
        for argument in self.args.iter() {
            job.add([preparation.text("an argument", argument)?]);
        }
        ProcessSpec::built_in("Program", &job)
    }

    fn connections(&self) -> Vec<&str> {
        Vec::from_iter(self.connection.as_deref())
    }

    fn hides_tables(&self) -> bool {
        true
    }
}
