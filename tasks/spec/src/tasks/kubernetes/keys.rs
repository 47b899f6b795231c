//! The keys of a `kubernetes` task.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::keys::{Length, Texts};

/// A container, which runs as a Job on a Kubernetes cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubernetesTask {
    /// The name of a `kubernetes:` connection.
    pub(super) connection: String,
    /// Such as `registry.example.com/score:1.4`.
    pub(super) image: String,
    /// Replaces the image's entry point. No shell runs it.
    #[serde(default)]
    pub(super) command: Texts,
    #[serde(default)]
    pub(super) args: Texts,
    /// The default is the connection's.
    pub(super) namespace: Option<String>,
    #[serde(default)]
    pub(super) resources: Resources,
    /// Secrets of the cluster, as variables or files.
    #[serde(default)]
    pub(super) secrets: Vec<ClusterSecret>,
    pub(super) service_account: Option<String>,
    /// The secrets with which to log in to registries.
    #[serde(default)]
    pub(super) image_pull_secrets: Texts,
    /// For the Job and its pod.
    #[serde(default)]
    pub(super) labels: BTreeMap<String, String>,
    /// For the Job and its pod.
    #[serde(default)]
    pub(super) annotations: BTreeMap<String, String>,
    /// Further fields of the pod's spec, as Kubernetes spells them, such as `nodeSelector`.
    #[serde(default)]
    pub(super) pod: BTreeMap<String, Value>,
    /// Further fields of the container, such as `imagePullPolicy`.
    #[serde(default)]
    pub(super) container: BTreeMap<String, Value>,
    /// How long the container may take to start: 10 minutes by default.
    pub(super) start_timeout: Option<Length>,
    /// How long a finished Job stays in the cluster: a day by default.
    pub(super) keep_for: Option<Length>,
}

/// Quantities by resource, such as `{cpu: 500m, memory: 2Gi}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resources {
    #[serde(default)]
    pub(super) requests: BTreeMap<String, Value>,
    #[serde(default)]
    pub(super) limits: BTreeMap<String, Value>,
}

/// A Secret in the Job's namespace. With only a `name`, each of its keys becomes a variable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ClusterSecret {
    pub(super) name: String,
    /// The one key to use.
    pub(super) key: Option<String>,
    /// The variable that gets the value of `key`. The default is the key's own name.
    pub(super) env: Option<String>,
    /// The folder that gets a file for each key or, with `key`, that key's file.
    pub(super) path: Option<String>,
}
