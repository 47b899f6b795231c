//! Elasticsearch and OpenSearch: reads by scrolling, and writes in bulk.

mod bulk;
mod reader;
mod scroll;
mod stale;
mod writer;

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

pub use self::reader::read;
pub use self::stale::count_documents;
pub use self::writer::IndexWriter;
use crate::Result;
use crate::database::Statement;
use crate::web::{HttpClient, encode_path_segment};

const ID: &str = "_id";

/// Each index behind a name, with its mappings, settings and aliases.
async fn indexes(web: &HttpClient, name: &str) -> Result<Map<String, Value>> {
    Ok(web
        .get_optional(&format!("/{}", encode_path_segment(name.trim())))
        .await?
        .unwrap_or_default())
}

fn fields(indexes: &Map<String, Value>) -> BTreeMap<&String, &Value> {
    indexes
        .values()
        .filter_map(|index| index["mappings"]["properties"].as_object())
        .flatten()
        .collect()
}

/// The documents that have the `terms`, and match the `filter` in Lucene's syntax.
fn query(filter: Option<&Statement>, terms: &BTreeMap<String, String>) -> Value {
    let terms = terms.iter().map(|(name, value)| json!({"term": {name: value}}));
    let filter = filter.map(|filter| json!({"query_string": {"query": filter.sql}}));
    json!({"bool": {"filter": terms.chain(filter).collect::<Vec<_>>()}})
}
