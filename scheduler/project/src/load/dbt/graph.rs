//! A dbt project's nodes, as Landfall's plugin for dbt describes them.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub(super) struct Graph {
    pub threads: u32,
    pub has_end_hooks: bool,
    /// Of selections that match no node.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Each comes after those that it needs.
    pub nodes: Vec<GraphNode>,
}

#[derive(Deserialize)]
pub(super) struct GraphNode {
    pub id: String,
    pub name: String,
    pub checksum: String,
    pub description: String,
    /// The ids of the nodes before it, including the tests that guard it.
    pub needs: Vec<String>,
    pub reads: Vec<String>,
    pub writes: Option<String>,
    /// From the node's `meta`, which may hold anything.
    pub owner: Option<Value>,
    pub sla: Option<Value>,
}

impl Graph {
    pub fn read(bytes: &[u8], max_nodes: usize) -> Result<Self, String> {
        let graph: Self = serde_json::from_slice(bytes)
            .map_err(|error| format!("cannot read the nodes that dbt listed: {error}"))?;
        match graph.nodes.len() {
            0 => Err("dbt selects no model, seed, snapshot or test".to_owned()),
            count if count > max_nodes => Err("the project has more than 250,000 tasks".to_owned()),
            _ => Ok(Self { threads: graph.threads.max(1), ..graph }),
        }
    }
}
