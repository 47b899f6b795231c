//! Sends a bulk request, and again whatever part of it the server is too busy for.

use reqwest::{Method, StatusCode};
use serde_json::Value;

use crate::Result;
use crate::web::{TRIES, Web, back_off, escape};

/// With waits that double up to half a minute, this is at least nine minutes.
const BUSY_TRIES: u32 = 25;

/// What the server said of one action.
#[derive(Clone, Default)]
pub struct Outcome {
    pub status: u64,
    pub reason: String,
}

/// Each action is its one or two lines. Unless they `are_repeatable`, a request whose answer was
/// lost is not sent again, since that would add its documents twice.
pub async fn send(
    web: &Web,
    index: &str,
    actions: &[Vec<u8>],
    are_repeatable: bool,
) -> Result<Vec<Outcome>> {
    let path = format!("/{}/_bulk?filter_path=items.*.status,items.*.error", escape(index));
    let mut outcomes = vec![Outcome::default(); actions.len()];
    let mut pending: Vec<_> = (0..actions.len()).collect();
    for tries in 0..BUSY_TRIES {
        if pending.is_empty() {
            break;
        }
        if tries > 0 {
            back_off(tries.min(TRIES + 1)).await;
        }
        let body: Vec<u8> = pending.iter().flat_map(|&place| &actions[place]).copied().collect();
        let request = web.request(Method::POST, &path).body(body);
        let request = request
            .header("Content-Type", "application/x-ndjson")
            .header("Accept", "application/json");
        let reply =
            if are_repeatable { web.send(request).await? } else { web.send_once(request).await? };
        // A request that is rejected as a whole has had no effect.
        if reply.status() == StatusCode::TOO_MANY_REQUESTS {
            continue;
        }
        let answer: Value = web.read(reply).await?;
        let items = answer["items"].as_array().filter(|items| items.len() == pending.len());
        let items = items.ok_or("the answer to a bulk request does not list every document")?;
        for (item, &place) in items.iter().zip(&pending) {
            let item = item.as_object().and_then(|item| item.values().next()).unwrap_or(item);
            outcomes[place] = Outcome {
                status: item["status"].as_u64().unwrap_or(0),
                reason: item["error"]["reason"].as_str().unwrap_or("refused").to_owned(),
            };
        }
        pending.retain(|&place| matches!(outcomes[place].status, 429 | 503));
    }
    if pending.is_empty() { Ok(outcomes) } else { Err(format!("index `{index}` stays too busy")) }
}
