//! Sends a bulk request, and retries the actions that the server is too busy for.

use landfall_connections::encode_path_segment;
use reqwest::{Method, StatusCode};
use serde_json::Value;

use crate::Result;
use crate::web::{HttpClient, MAX_TRIES, back_off};

/// With exponential backoff capped at half a minute, this waits at least nine minutes.
const MAX_BUSY_RETRIES: u32 = 25;

/// The result of one bulk action.
#[derive(Clone, Default)]
pub struct ActionResult {
    pub status: u64,
    pub reason: String,
}

/// Sends actions of one or two lines each. Unless `is_idempotent`, a request whose response was
/// lost is not retried, since that could add its documents twice.
pub async fn send(
    client: &HttpClient,
    index: &str,
    actions: &[Vec<u8>],
    is_idempotent: bool,
) -> Result<Vec<ActionResult>> {
    let path =
        format!("/{}/_bulk?filter_path=items.*.status,items.*.error", encode_path_segment(index));
    let mut outcomes = vec![ActionResult::default(); actions.len()];
    let mut pending: Vec<_> = (0..actions.len()).collect();
    for tries in 0..MAX_BUSY_RETRIES {
        if pending.is_empty() {
            break;
        }
        if tries > 0 {
            back_off(tries.min(MAX_TRIES + 1)).await;
        }
        let body: Vec<u8> =
            pending.iter().flat_map(|&position| &actions[position]).copied().collect();
        let request = client.request(Method::POST, &path).body(body);
        let request = request
            .header("Content-Type", "application/x-ndjson")
            .header("Accept", "application/json");
        let reply = if is_idempotent {
            client.send(request).await?
        } else {
            client.send_once(request).await?
        };
        // A request that is rejected as a whole has had no effect.
        if reply.status() == StatusCode::TOO_MANY_REQUESTS {
            continue;
        }
        let response: Value = client.read_json(reply).await?;
        let items = response["items"].as_array().filter(|items| items.len() == pending.len());
        let items = items.ok_or("the response to a bulk request does not list every document")?;
        for (item, &position) in items.iter().zip(&pending) {
            let item = item.as_object().and_then(|item| item.values().next()).unwrap_or(item);
            outcomes[position] = ActionResult {
                status: item["status"].as_u64().unwrap_or(0),
                reason: item["error"]["reason"].as_str().unwrap_or("refused").to_owned(),
            };
        }
        pending.retain(|&position| matches!(outcomes[position].status, 429 | 503));
    }
    if pending.is_empty() { Ok(outcomes) } else { Err(format!("index `{index}` stays too busy")) }
}
