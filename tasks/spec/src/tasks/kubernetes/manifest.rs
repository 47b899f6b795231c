//! Builds the Job of a `kubernetes` task's attempt.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::keys::{ClusterSecret, KubernetesTask};
use super::names::{CONTAINER, INSTANCE_LABEL, NUMBER_LABEL, label_value};
use crate::EnvValue;
use crate::keys::Length;
use crate::preparation::Preparation;
use crate::template::Piece;

/// The fields that `pod` and `container` may not set.
pub const OWN_POD_FIELDS: &[&str] = &["containers", "restartPolicy", "serviceAccountName"];
pub const OWN_CONTAINER_FIELDS: &[&str] = &[
    "name",
    "image",
    "command",
    "args",
    "resources",
    "terminationMessagePath",
    "terminationMessagePolicy",
];

/// The kubelet copies this file into the pod's status when the container ends.
const OUTPUT_PATH: &str = "/dev/termination-log";
const DEFAULT_KEEP_FOR: Duration = Duration::from_hours(24);
/// The cluster ends a Job this long after its task's timeout, in case no worker is there to do so.
const DEADLINE_MARGIN: Duration = Duration::from_secs(30);

type Secrets = BTreeMap<String, String>;

impl KubernetesTask {
    /// Returns the Job, and the values of the Secret of the same name that it refers to.
    pub(super) fn manifest(
        &self,
        name: &str,
        (instance, number): (&str, u32),
        preparation: &mut Preparation<'_>,
    ) -> Result<(Value, Secrets), String> {
        let (env, secrets) = variables(name, preparation)?;
        let mut labels = rendered(&self.labels, preparation)?;
        let own_labels = [
            ("app.kubernetes.io/managed-by", "landfall".to_owned()),
            ("landfall/workflow", label_value(preparation.run.workflow)),
            ("landfall/task", label_value(preparation.run.task)),
            ("landfall/run", label_value(preparation.run.run)),
            (INSTANCE_LABEL, instance.to_owned()),
            (NUMBER_LABEL, number.to_string()),
        ];
        labels.extend(own_labels.map(|(label, value)| (label.to_owned(), value)));
        let annotations = rendered(&self.annotations, preparation)?;
        let keep_for = self.keep_for.as_ref().map_or(DEFAULT_KEEP_FOR, Length::duration);
        let deadline = preparation.timeout.map(|timeout| (timeout + DEADLINE_MARGIN).as_secs());
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {
                // Retries are the task's own, so that each has its log and its delay.
                "backoffLimit": 0,
                "activeDeadlineSeconds": deadline,
                "ttlSecondsAfterFinished": keep_for.as_secs(),
                "template": {
                    "metadata": {"labels": labels, "annotations": annotations},
                    "spec": self.pod_spec(env, preparation)?,
                },
            },
        });
        Ok((job, secrets))
    }

    fn pod_spec(&self, env: Vec<Value>, preparation: &Preparation<'_>) -> Result<Value, String> {
        let quantities = |given: &BTreeMap<String, Value>| -> BTreeMap<_, _> {
            given.iter().map(|(name, value)| (name.clone(), quantity_text(value))).collect()
        };
        let mut container = json!({
            "name": CONTAINER,
            "image": preparation.text("the image", self.image.trim())?,
            "command": arguments(&self.command, preparation)?,
            "args": arguments(&self.args, preparation)?,
            "env": env,
            "resources": {
                "requests": quantities(&self.resources.requests),
                "limits": quantities(&self.resources.limits),
            },
            "terminationMessagePath": OUTPUT_PATH,
            "terminationMessagePolicy": "File",
        });
        let logins = self.image_pull_secrets.iter().map(|name| json!({"name": name}));
        let mut pod = json!({
            "restartPolicy": "Never",
            "serviceAccountName": self.service_account,
            "imagePullSecrets": logins.collect::<Vec<_>>(),
        });
        for (position, secret) in self.secrets.iter().enumerate() {
            secret.add_to(&mut pod, &mut container, &format!("landfall-secret-{position}"));
        }
        self.container.iter().for_each(|(field, value)| add(&mut container, field, value.clone()));
        self.pod.iter().for_each(|(field, value)| add(&mut pod, field, value.clone()));
        pod["containers"] = json!([container]);
        Ok(pod)
    }
}

impl ClusterSecret {
    fn add_to(&self, pod: &mut Value, container: &mut Value, volume: &str) {
        let Self { name, key, env, path } = self;
        match (key, path) {
            (None, None) => add(container, "envFrom", json!([{"secretRef": {"name": name}}])),
            (Some(key), None) => {
                add(container, "env", json!([from_secret(env.as_ref().unwrap_or(key), name, key)]));
            }
            (_, Some(path)) => {
                // Without `items`, a key that the Secret lacks would be mounted as an empty folder.
                let items = key.as_ref().map(|key| json!([{"key": key, "path": key}]));
                let source = json!({"secretName": name, "items": items});
                add(pod, "volumes", json!([{"name": volume, "secret": source}]));
                let mount =
                    json!({"name": volume, "mountPath": path, "subPath": key, "readOnly": true});
                add(container, "volumeMounts", json!([mount]));
            }
        }
    }
}

pub fn quantity_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Returns the container's variables, and apart from them the values of those that are secrets.
fn variables(
    secret_name: &str,
    preparation: &mut Preparation<'_>,
) -> Result<(Vec<Value>, Secrets), String> {
    let plain = |name: &str, value: &str| json!({"name": name, "value": unexpanded(value)});
    let (mut env, mut secrets, given) = (Vec::new(), Secrets::new(), preparation.env);
    for (name, source) in given {
        let value = preparation.value(&format!("variable {name}"), source)?;
        match source {
            EnvValue::Text(_) => env.push(plain(name, &value)),
            EnvValue::Secret(_) => {
                env.push(from_secret(name, secret_name, name));
                secrets.insert(name.clone(), value);
            }
        }
    }
    env.extend(preparation.attempt_variables().iter().map(|(name, value)| plain(name, value)));
    env.push(plain("LANDFALL_OUTPUT", OUTPUT_PATH));
    Ok((env, secrets))
}

fn from_secret(variable: &str, secret: &str, key: &str) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}})
}

/// Renders arguments. Kubernetes expands `$(NAME)` in the user's own text, and not in values.
fn arguments(sources: &[String], preparation: &Preparation<'_>) -> Result<Vec<String>, String> {
    let text = |piece: Piece| match piece {
        Piece::Code(code) => code,
        value => unexpanded(&value.to_string()),
    };
    let render = |source: &String| -> Result<String, String> {
        Ok(preparation.render("an argument", source)?.into_iter().map(text).collect())
    };
    sources.iter().map(render).collect()
}

/// Escapes text, in which Kubernetes would replace `$(NAME)` with a variable, and `$$` with `$`.
fn unexpanded(text: &str) -> String {
    text.replace('$', "$$")
}

fn rendered(
    sources: &BTreeMap<String, String>,
    preparation: &Preparation<'_>,
) -> Result<BTreeMap<String, String>, String> {
    sources
        .iter()
        .map(|(name, source)| Ok((name.clone(), preparation.text(name, source)?)))
        .collect()
}

/// Sets a field or, if it is a list already, appends to it.
fn add(object: &mut Value, field: &str, value: Value) {
    match (&mut object[field], value) {
        (Value::Array(items), Value::Array(more)) => items.extend(more),
        (place, value) => *place = value,
    }
}
