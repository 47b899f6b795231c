//! Reads `manifest.json`. The fields used here are the same in schema versions 4 to 12.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use landfall_model::time::Moment;
use landfall_project::{parse_owner, parse_sla};
use serde::Deserialize;
use serde_json::Value;

use super::file::{self, ArtifactError, Metadata};
use super::graph::{Graph, Kind, Node, package_of};

pub(super) struct Manifest {
    pub project: String,
    /// False if `project` is inferred from the nodes' packages.
    pub is_named: bool,
    pub project_id: Option<String>,
    pub invocation_id: Option<String>,
    pub generated_at: Option<Moment>,
    pub graph: Arc<Graph>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct ManifestFile {
    metadata: Metadata,
    nodes: BTreeMap<String, NodeKeys>,
    /// Since dbt 1.8.
    unit_tests: Option<BTreeMap<String, NodeKeys>>,
    disabled: Option<BTreeMap<String, Vec<NodeKeys>>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct NodeKeys {
    resource_type: String,
    depends_on: Option<DependsOn>,
    config: Option<Config>,
    meta: Option<Meta>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct DependsOn {
    /// A seed has none.
    nodes: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object")]
struct Config {
    enabled: Option<bool>,
    materialized: Option<String>,
    meta: Option<Meta>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct Meta {
    landfall: Option<Box<Meta>>,
    sla: Option<Value>,
    owner: Option<Value>,
}

impl Manifest {
    pub fn read(path: &Path, notes: &mut BTreeSet<String>) -> Result<Self, ArtifactError> {
        let ManifestFile { metadata, nodes, unit_tests, disabled } = file::parse(path)?;
        metadata.check("manifest", path)?;
        let mut read = BTreeMap::new();
        for (id, keys) in nodes.into_iter().chain(unit_tests.unwrap_or_default()) {
            let node =
                keys.into_node(&id, notes).map_err(|error| ArtifactError::new(path, error))?;
            read.insert(id, node);
        }
        for (id, mut versions) in disabled.unwrap_or_default() {
            let parents = versions.pop().and_then(|keys| keys.depends_on?.nodes);
            read.entry(id).or_insert((Node::default(), parents.unwrap_or_default()));
        }
        let is_named = metadata.project_name.is_some();
        let project = metadata.project_name.unwrap_or_else(|| root_package(&read));
        let graph = Graph::new(read).map_err(|id| {
            ArtifactError::new(path, format!("`nodes.{id}.depends_on`: the nodes form a cycle"))
        })?;
        Ok(Self {
            project,
            is_named,
            project_id: metadata.project_id,
            invocation_id: metadata.invocation_id,
            generated_at: metadata.generated_at.map(|time| time.0),
            graph: Arc::new(graph),
        })
    }
}

impl NodeKeys {
    /// Returns the node and the ids of its parents.
    fn into_node(
        self,
        id: &str,
        notes: &mut BTreeSet<String>,
    ) -> Result<(Node, Vec<String>), String> {
        let config = self.config.unwrap_or_default();
        let is_built =
            config.enabled != Some(false) && config.materialized.as_deref() != Some("ephemeral");
        let mut node =
            Node { kind: Kind::named(&self.resource_type).filter(|_| is_built), ..Node::default() };
        let metas = [("config.meta", &config.meta), ("meta", &self.meta)];
        let metas = metas.into_iter().filter_map(|(key, meta)| Some((key, meta.as_ref()?)));
        for (key, meta) in metas.clone() {
            let Some(own) = &meta.landfall else { continue };
            let invalid =
                |field: &str, cause| format!("`nodes.{id}.{key}.landfall.{field}`: {cause}");
            let sla = own.sla.as_ref().map(parse_sla).transpose();
            node.sla = node.sla.or(sla.map_err(|cause| invalid("sla", cause))?);
            let owner = own.owner.as_ref().map(parse_owner).transpose();
            node.owner = node.owner.or(owner.map_err(|cause| invalid("owner", cause))?);
        }
        // Other tools use these keys in other forms.
        for (_, meta) in metas {
            if let Some(written) = meta.sla.as_ref().filter(|_| node.sla.is_none()) {
                node.sla = parse_sla(written).ok();
                notes.extend(node.sla.is_none().then(|| {
                    format!("ignored the `meta.sla` of `{id}`, which is not like {{by: \"07:00\"}} or {{within: 90m}}")
                }));
            }
            node.owner = node.owner.or_else(|| parse_owner(meta.owner.as_ref()?).ok());
        }
        Ok((node, self.depends_on.and_then(|own| own.nodes).unwrap_or_default()))
    }
}

/// Returns the largest package on which no other depends.
fn root_package(nodes: &BTreeMap<String, (Node, Vec<String>)>) -> String {
    let (mut sizes, mut used) = (BTreeMap::<&str, usize>::new(), BTreeSet::new());
    for (id, (node, parents)) in nodes {
        *sizes.entry(package_of(id)).or_default() += usize::from(node.kind == Some(Kind::Model));
        let models = parents.iter().filter(|parent| parent.starts_with("model."));
        used.extend(
            models.map(|parent| package_of(parent)).filter(|&other| other != package_of(id)),
        );
    }
    let root = sizes.into_iter().max_by_key(|&(name, size)| (size > 0, !used.contains(name), size));
    root.map_or("dbt", |(name, _)| name).to_owned()
}
