//! Iterates over a snapshot of a search's results with the scroll API.

use landfall_connections::encode_path_segment;
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Result;
use crate::web::HttpClient;

#[derive(Deserialize)]
struct Page<Hit> {
    #[serde(rename = "_scroll_id")]
    scroll: Option<String>,
    #[serde(rename = "_shards")]
    shards: Value,
    timed_out: bool,
    hits: Hits<Hit>,
}

#[derive(Deserialize)]
struct Hits<Hit> {
    hits: Vec<Hit>,
}

/// Calls `on_hit` for every hit of `search` in the index `name`.
pub async fn scroll<Hit: DeserializeOwned>(
    client: &HttpClient,
    name: &str,
    mut search: Value,
    mut on_hit: impl AsyncFnMut(Hit) -> Result<()>,
) -> Result<()> {
    (search["size"], search["sort"]) = (json!(1000), json!(["_doc"]));
    let request =
        client.request(Method::POST, &format!("/{}/_search?scroll=10m", encode_path_segment(name)));
    let mut page: Page<Hit> = client.send_for_json(request.json(&search)).await?;
    loop {
        let shards = |name: &str| page.shards[name].as_u64().unwrap_or(0);
        if page.timed_out
            || shards("failed") > 0
            || shards("successful") + shards("skipped") < shards("total")
        {
            return Err(format!(
                "some shards of `{name}` did not answer, so rows would be missing"
            ));
        }
        if page.hits.hits.is_empty() {
            break;
        }
        for hit in page.hits.hits {
            on_hit(hit).await?;
        }
        // Retrying after a lost response would skip a page.
        let next = json!({"scroll": "10m", "scroll_id": page.scroll});
        let request = client.request(Method::POST, "/_search/scroll").json(&next);
        page = client.read_json(client.send_once(request).await?).await?;
    }
    let request = client.request(Method::DELETE, "/_search/scroll");
    let _ = request.json(&json!({"scroll_id": page.scroll})).send().await;
    Ok(())
}
