//! The `kubernetes` task: one container, run as a Job.

mod keys;
mod manifest;
mod names;

use std::collections::BTreeMap;
use std::time::Duration;

use landfall_connections::{System, Target};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::keys::KubernetesTask;
use self::keys::{ClusterSecret, Resources};
use self::names::is_dns_label;
pub use self::names::{CONTAINER, INSTANCE_LABEL, NUMBER_LABEL, parse_quantity};
use crate::keys::Length;
use crate::preparation::Preparation;
use crate::task_type::TaskType;
use crate::validation::Validator;
use crate::{ProcessSpec, is_identifier};

/// Starts the log line that says for how many seconds the container has run. The forecast reads it.
pub const RUNNING_FOR: &str = "the container is running, for ";

const DEFAULT_START_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Serialize, Deserialize)]
pub struct KubernetesJob {
    pub cluster: Target,
    pub namespace: Option<String>,
    pub name: String,
    /// The Job to create.
    pub manifest: Value,
    /// The task's own secrets by variable, which the Job reads from a Secret of its name.
    pub secrets: BTreeMap<String, String>,
    /// The value of [`INSTANCE_LABEL`].
    pub instance: String,
    /// A Job whose [`NUMBER_LABEL`] is at least this is followed instead of replaced.
    pub resumes: Option<u32>,
    /// Whether a new Job may start if the one to resume is gone.
    pub may_repeat: bool,
    pub start_timeout: Duration,
}

/// Deletes the unfinished Jobs of an instance that was stopped.
#[derive(Serialize, Deserialize)]
pub struct KubernetesCleanup {
    pub cluster: Target,
    pub namespace: Option<String>,
    /// The value of [`INSTANCE_LABEL`].
    pub instance: String,
    /// A Job with a higher [`NUMBER_LABEL`] belongs to a later attempt, and is left alone.
    pub last_number: u32,
}

impl KubernetesTask {
    fn validate_resources(&self, validator: &mut Validator<'_>) {
        let Resources { requests, limits } = &self.resources;
        let amount = |value: &Value| parse_quantity(&manifest::quantity_text(value));
        for (key, quantities) in [("requests", requests), ("limits", limits)] {
            for (name, _) in quantities.iter().filter(|(_, value)| amount(value).is_none()) {
                let hint = "write it like `2`, `500m` or `4Gi`";
                validator.report_with_hint(&["resources", key, name], "this is no quantity", hint);
            }
        }
        for (key, quantities) in [("requests", requests), ("limits", limits)] {
            if quantities
                .get("memory")
                .is_some_and(|value| manifest::quantity_text(value).ends_with('m'))
            {
                let message = "`m` means thousandths of a byte here";
                validator.report_with_hint(
                    &["resources", key, "memory"],
                    message,
                    "write `Mi` for megabytes",
                );
            }
        }
        for (name, requested) in requests {
            let both = amount(requested).zip(limits.get(name).and_then(amount));
            if both.is_some_and(|(requested, limit)| requested > limit) {
                validator.report(&["resources", "requests", name], "this is above its limit");
            }
        }
    }
}

impl ClusterSecret {
    fn problem(&self) -> Option<&'static str> {
        match (&self.key, &self.env, &self.path) {
            (_, Some(_), Some(_)) => Some("give either `env` or `path`"),
            (None, Some(_), _) => Some("`env` needs the `key` whose value it gets"),
            (.., Some(path)) if !path.starts_with('/') => Some("`path` must start with `/`"),
            (Some(key), env, None) if !is_identifier(env.as_ref().unwrap_or(key)) => {
                Some("give `env` a name of letters, digits and `_`")
            }
            _ => None,
        }
    }
}

impl TaskType for KubernetesTask {
    fn validate(&self, validator: &mut Validator<'_>) {
        validator.system(&["connection"], &self.connection, &[System::Kubernetes]);
        if self.image.trim().is_empty() {
            validator.report(&["image"], "the name is empty");
        }
        validator.template(&["image"], &self.image);
        validator.templates(&["command"], &self.command);
        if matches!(&self.command[..], [only] if only.trim().contains(' ') && !only.contains("{{"))
        {
            let hint = "no shell splits it, so write a list, like `[python, run.py]`";
            validator.report_with_hint(&["command"], "this would be the name of one program", hint);
        }
        validator.templates(&["args"], &self.args);
        if self.namespace.as_ref().is_some_and(|name| !is_dns_label(name)) {
            validator.report(&["namespace"], "use lower-case letters, digits and `-`");
        }
        self.validate_resources(validator);
        for secret in &self.secrets {
            if let Some(problem) = secret.problem() {
                validator.report(&["secrets"], format!("for `{}`: {problem}", secret.name));
            }
        }
        for (key, values) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            values.iter().for_each(|(name, value)| drop(validator.template(&[key, name], value)));
        }
        for (key, fields, own) in [
            ("pod", &self.pod, manifest::OWN_POD_FIELDS),
            ("container", &self.container, manifest::OWN_CONTAINER_FIELDS),
        ] {
            for name in fields.keys().filter(|name| own.contains(&name.as_str())) {
                validator.report(&[key, name], format!("Landfall sets `{name}`"));
            }
        }
    }

    fn prepare(&self, preparation: &mut Preparation<'_>) -> Result<ProcessSpec, String> {
        let cluster = preparation.target(&self.connection, &[System::Kubernetes])?;
        let namespace = self.namespace.clone().or(cluster.option("namespace"));
        if let Some(name) = namespace.as_ref().filter(|name| !is_dns_label(name)) {
            return Err(format!("`{name}` cannot name a namespace"));
        }
        let (run, instance) = (&preparation.run, preparation.identity().token());
        if preparation.is_cleanup {
            let cleanup =
                KubernetesCleanup { cluster, namespace, instance, last_number: run.number };
            return ProcessSpec::built_in("KubernetesCleanup", &cleanup);
        }
        let number = preparation.resumes.unwrap_or(run.number);
        let name = names::job_name(run.workflow, run.task, &instance, number);
        let (manifest, secrets) = self.manifest(&name, (&instance, number), preparation)?;
        let job = KubernetesJob {
            cluster,
            namespace,
            name,
            manifest,
            secrets,
            instance,
            resumes: preparation.resumes,
            may_repeat: preparation.may_repeat,
            start_timeout: self
                .start_timeout
                .as_ref()
                .map_or(DEFAULT_START_TIMEOUT, Length::duration),
        };
        ProcessSpec::built_in("Kubernetes", &job)
    }

    fn connections(&self) -> Vec<&str> {
        vec![self.connection.as_str()]
    }

    fn hides_tables(&self) -> bool {
        true
    }

    fn is_remote(&self) -> bool {
        true
    }
}
