//! Finds an index's mappings, and builds its queries.

use std::collections::BTreeMap;

use landfall_connections::encode_path_segment;
use landfall_spec::sql::Statement;
use serde_json::{Map, Value, json};

use crate::Result;
use crate::web::HttpClient;

pub const ID: &str = "_id";

/// Returns each index behind a name, with its mappings, settings and aliases.
pub async fn indexes(client: &HttpClient, name: &str) -> Result<Map<String, Value>> {
    Ok(client
        .get_optional(&format!("/{}", encode_path_segment(name.trim())))
        .await?
        .unwrap_or_default())
}

pub fn fields(indexes: &Map<String, Value>) -> BTreeMap<&String, &Value> {
    indexes
        .values()
        .filter_map(|index| index["mappings"]["properties"].as_object())
        .flatten()
        .collect()
}

/// Builds a query for the `terms` and the `filter`, which is in Lucene syntax.
pub fn query(filter: Option<&Statement>, terms: &BTreeMap<String, String>) -> Value {
    let terms = terms.iter().map(|(name, value)| json!({"term": {name: value}}));
    let filter = filter.map(|filter| json!({"query_string": {"query": filter.sql}}));
    json!({"bool": {"filter": terms.chain(filter).collect::<Vec<_>>()}})
}
