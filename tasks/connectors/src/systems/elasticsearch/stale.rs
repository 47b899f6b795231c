//! The old documents that a `replace` deletes after writing the new ones.
//!
//! They are listed first with their versions, so deleting a rewritten document has no effect.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use landfall_connections::encode_path_segment;
use landfall_spec::transfer::Sink;
use reqwest::Method;
use serde_json::{Value, json};

use super::bulk;
use super::indexes::{ID, fields, indexes, query};
use super::scroll::scroll;
use crate::Result;
use crate::web::HttpClient;

const DELETE_BATCH_SIZE: usize = 5000;

/// A temporary file with one bulk delete action per document.
pub struct StaleDocuments(File);

impl StaleDocuments {
    /// Lists the documents in the sink's `partition` and `where`. `mapped` has the index's fields.
    pub async fn list(
        client: &HttpClient,
        sink: &Sink,
        mapped: &BTreeMap<&String, &Value>,
    ) -> Result<Self> {
        let (name, query) = (sink.name.trim(), refreshed_scope(client, sink, mapped).await?);
        let mut file = BufWriter::new(tempfile::tempfile().map_err(temp_file_error)?);
        let record_hit = async |hit: Value| {
            let mut action = json!({
                "_index": hit["_index"], ID: hit[ID],
                "if_seq_no": hit["_seq_no"], "if_primary_term": hit["_primary_term"],
            });
            if let Some(routing) = hit.get("_routing") {
                action["routing"] = routing.clone();
            }
            writeln!(file, "{}", json!({"delete": action})).map_err(temp_file_error)
        };
        let search = json!({"query": query, "_source": false, "seq_no_primary_term": true});
        scroll(client, name, search, record_hit).await?;
        file.into_inner().map(Self).map_err(|error| temp_file_error(error.into_error()))
    }

    pub async fn delete(mut self, client: &HttpClient, index: &str) -> Result<()> {
        self.0.rewind().map_err(temp_file_error)?;
        let mut lines = BufReader::new(self.0).lines();
        loop {
            let actions =
                lines.by_ref().take(DELETE_BATCH_SIZE).map(|line| Ok((line? + "\n").into_bytes()));
            let actions: Vec<_> = actions.collect::<io::Result<_>>().map_err(temp_file_error)?;
            if actions.is_empty() {
                return Ok(());
            }
            let outcomes = bulk::send(client, index, &actions, true).await?;
            // A document may already be deleted (404) or rewritten (409).
            let is_failure =
                |outcome: &&bulk::ActionResult| !matches!(outcome.status, 200 | 404 | 409);
            if let Some(failure) = outcomes.iter().find(is_failure) {
                return Err(format!("cannot delete from `{index}`: {}", failure.reason));
            }
        }
    }
}

/// Counts the documents that a `replace` would remove.
pub async fn count_documents(sink: &Sink) -> Result<u64> {
    let client = HttpClient::of(&sink.target)?;
    let found = indexes(&client, &sink.name).await?;
    if found.is_empty() {
        return Ok(0);
    }
    let scope = json!({"query": refreshed_scope(&client, sink, &fields(&found)).await?});
    let path = format!("/{}/_count", encode_path_segment(sink.name.trim()));
    let response: Value =
        client.send_for_json(client.request(Method::POST, &path).json(&scope)).await?;
    response["count"].as_u64().ok_or(format!("`{}` gave no count", sink.target.name))
}

/// Refreshes the index, and returns the query for the sink's `partition` and `where`.
async fn refreshed_scope(
    client: &HttpClient,
    sink: &Sink,
    mapped: &BTreeMap<&String, &Value>,
) -> Result<Value> {
    let terms = sink
        .partition
        .iter()
        .map(|(name, value)| Ok((exact_field(name, mapped.get(name).copied())?, value.clone())));
    let query = query(sink.filter.as_ref(), &terms.collect::<Result<_>>()?);
    let path = format!("/{}/_refresh", encode_path_segment(sink.name.trim()));
    client.send_for_json::<Value>(client.request(Method::POST, &path)).await.map(|_| query)
}

/// Returns a field for exact matching. A `text` field is tokenised, so `us` would match `us-east`.
fn exact_field(name: &str, mapping: Option<&Value>) -> Result<String> {
    let is_text =
        |field: &&Value| field["type"].as_str().is_some_and(|kind| kind.ends_with("text"));
    let Some(text) = mapping.filter(is_text) else { return Ok(name.to_owned()) };
    let mut others = text["fields"].as_object().into_iter().flatten();
    let exact = others.find(|(_, field)| field["type"] == "keyword");
    exact.map(|(other, _)| format!("{name}.{other}")).ok_or(format!(
        "the partition's field `{name}` is text, which cannot be matched exactly: map it as `keyword`"
    ))
}

fn temp_file_error(error: io::Error) -> String {
    format!("cannot keep the list of documents to replace: {error}")
}
