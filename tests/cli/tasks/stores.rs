//! Copies to and from Elasticsearch, for which OpenSearch stands in, and HBase.

use reqwest::Method;
use serde_json::{Value, json};

use super::awkward;
use super::sql::{Databases, variable};
use super::stand_ins::{self, StandIn, reply};

pub fn connect_search(databases: &mut Databases) {
    let url = variable("ELASTICSEARCH_URL").replace("http:", "elasticsearch:");
    databases.connect("search", json!({"url": url}));
}

pub async fn search(method: Method, path: &str, body: Option<Value>) -> Value {
    let request = reqwest::Client::new().request(method, variable("ELASTICSEARCH_URL") + path);
    let request = if let Some(body) = body { request.json(&body) } else { request };
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

#[tokio::test]
#[ignore = "needs MySQL and OpenSearch"]
async fn awkward_values_pass_through_elasticsearch() {
    let mut databases = Databases::open(&["mysql"]).await;
    awkward::create(&mut databases, "mysql").await;
    connect_search(&mut databases);
    let index = format!("awkward-{}", std::process::id());
    let kinds = json!({"huge": {"type": "keyword"}, "ratio": {"type": "double"}, "raw": {"type": "binary"},
        "amount": {"type": "double"}, "document": {"type": "text"}});
    search(Method::PUT, &format!("/{index}"), Some(json!({"mappings": {"properties": kinds}})))
        .await;
    let to = json!({"connection": "search", "index": index, "key": "id"});
    awkward::round_trip(&mut databases, to, json!({"connection": "search", "index": index}), false)
        .await;
    let first = search(Method::GET, &format!("/{index}/_source/1"), None).await;
    assert_eq!(first["instant"], "2026-03-29T01:30:00.999999Z");
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn an_alias_moves_to_a_new_index_only_when_that_is_whole() {
    let mut databases = Databases::open(&["sqlite"]).await;
    connect_search(&mut databases);
    let alias = format!("orders-{}", std::process::id());
    let fill = "CREATE TABLE t AS WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 2500)
        SELECT id, id % 2 AS odd FROM n";
    databases.rows("sqlite", fill).await;
    let copy = |query: &str, scope: Value| {
        let to = json!({"connection": "search", "index": alias, "mode": "replace", "key": "id", "where": scope});
        json!({"sync": {"from": {"connection": "sqlite", "query": query}, "to": to}})
    };
    let count =
        async || search(Method::GET, &format!("/{alias}/_count"), None).await["count"].clone();
    databases.done(&copy("SELECT * FROM t WHERE id < 10", Value::Null)).await;
    databases
        .refused(&copy("SELECT * FROM t UNION ALL SELECT 0, 1.5", Value::Null), "column `odd`")
        .await;
    assert_eq!(count().await, 9);
    databases.done(&copy("SELECT * FROM t", Value::Null)).await;
    assert_eq!(
        search(Method::GET, &format!("/{alias}-*"), None).await.as_object().unwrap().len(),
        1
    );
    databases.done(&copy("SELECT * FROM t WHERE id = 1", json!("odd:{{ 1 }}"))).await;
    assert_eq!(count().await, 1251);
    let from = json!({"connection": "search", "index": alias, "columns": ["_id", "odd"], "where": "odd:0"});
    assert_eq!(
        databases.done(&json!({"sync": {"from": from, "to": {"path": "a.csv"}}})).await.rows,
        Some(1250)
    );
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn a_partition_of_an_index_is_matched_exactly() {
    let mut databases = Databases::open(&[]).await;
    connect_search(&mut databases);
    let index = format!("regions-{}", std::process::id());
    databases.worker.sandbox.write("in.csv", "id\n1\n");
    for region in ["us-east", "us", "EU", "EU"] {
        let to = json!({"connection": "search", "index": index, "mode": "replace", "partition": {"region": region}});
        databases.done(&json!({"sync": {"from": {"path": "in.csv"}, "to": to}})).await;
    }
    assert_eq!(search(Method::GET, &format!("/{index}/_count"), None).await["count"], 3);
}

#[tokio::test]
async fn only_the_documents_that_a_busy_index_refused_are_sent_again() {
    let server = StandIn::serve(Vec::new(), |bodies, request| {
        if !request.path.ends_with("_bulk") {
            return reply(200, json!({}));
        }
        assert_eq!(request.header("authorization"), "ApiKey sesame");
        bodies.push(String::from_utf8(request.body.to_vec()).unwrap());
        let statuses = if bodies.len() == 1 { &[201, 429, 400][..] } else { &[201] };
        let item = |status| json!({"index": {"status": status, "error": {"reason": "field [id] is wrong"}}});
        reply(200, json!({"items": statuses.iter().map(item).collect::<Vec<_>>()}))
    });
    let (server, mut databases) = (server.await, Databases::open(&[]).await);
    databases.worker.sandbox.write("key", "sesame");
    databases.worker.sandbox.write("in.csv", "id\na\nb\nc\n");
    databases.connect(
        "search",
        json!({"url": format!("elasticsearch://{}", server.address), "password": {"file": "key"}}),
    );
    let to = json!({"connection": "search", "index": "t", "key": "id"});
    let ended = databases
        .done(&json!({"sync": {"from": {"path": "in.csv"}, "to": to, "max_bad_rows": 1}}))
        .await;
    assert_eq!(ended.rows, Some(2));
    assert_eq!(server.state.lock().unwrap()[1], "{\"index\":{\"_id\":\"b\"}}\n{\"id\":\"b\"}\n");
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn awkward_values_pass_through_hbase_and_a_null_removes_its_cell() {
    let gateway = StandIn::serve(stand_ins::HBase::default(), stand_ins::hbase).await;
    let mut databases = Databases::open(&["mysql"]).await;
    awkward::create(&mut databases, "mysql").await;
    databases.connect("wide", json!({"url": format!("hbase://{}", gateway.address)}));
    let names = "id note amount huge small day local instant document mood raw ratio".split(' ');
    let columns: Vec<_> = names.map(|name| format!("f:{name}")).collect();
    let mut to = json!({"connection": "wide", "table": "shop:orders", "key": "id"});
    let from = json!({"connection": "wide", "table": "shop:orders", "columns": columns});
    awkward::round_trip(&mut databases, to.clone(), from.clone(), true).await;
    databases.rows("mysql", "UPDATE awkward SET note = NULL WHERE id = 1").await;
    awkward::round_trip(&mut databases, to.clone(), from, true).await;
    to["family"] = json!("g");
    databases
        .refused(&json!({"sync": {"from": awkward::source(true), "to": to}}), "no family `g`")
        .await;
}
