//! Copies to and from Elasticsearch (tested with OpenSearch) and HBase.

use reqwest::Method;
use serde_json::{Value, json};

use super::awkward;
use super::mock_servers::{self, MockServer, reply};
use super::sql::{Databases, variable};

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
    databases.expect_success(&copy("SELECT * FROM t WHERE id < 10", Value::Null)).await;
    databases
        .expect_failure(
            &copy("SELECT * FROM t UNION ALL SELECT 0, 1.5", Value::Null),
            "column `odd`",
        )
        .await;
    assert_eq!(count().await, 9);
    databases.expect_success(&copy("SELECT * FROM t", Value::Null)).await;
    assert_eq!(
        search(Method::GET, &format!("/{alias}-*"), None).await.as_object().unwrap().len(),
        1
    );
    databases.expect_success(&copy("SELECT * FROM t WHERE id = 1", json!("odd:{{ 1 }}"))).await;
    assert_eq!(count().await, 1251);
    let from = json!({"connection": "search", "index": alias, "columns": ["_id", "odd"], "where": "odd:0"});
    assert_eq!(
        databases
            .expect_success(&json!({"sync": {"from": from, "to": {"path": "a.csv"}}}))
            .await
            .rows,
        Some(1250)
    );
    let mut stray = copy("SELECT * FROM t WHERE id < 3", json!("odd:1"));
    stray["sync"]["to"].as_object_mut().unwrap().remove("key");
    databases.expect_failure(&stray, "do not meet the sink's `where`").await;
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
        databases.expect_success(&json!({"sync": {"from": {"path": "in.csv"}, "to": to}})).await;
    }
    assert_eq!(search(Method::GET, &format!("/{index}/_count"), None).await["count"], 3);
}

#[tokio::test]
async fn only_the_documents_that_a_busy_index_refused_are_sent_again() {
    let server = MockServer::serve(Vec::new(), |bodies, request| {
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
        .expect_success(&json!({"sync": {"from": {"path": "in.csv"}, "to": to, "max_bad_rows": 1}}))
        .await;
    assert_eq!(ended.rows, Some(2));
    assert_eq!(server.state.lock().unwrap()[1], "{\"index\":{\"_id\":\"b\"}}\n{\"id\":\"b\"}\n");
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn awkward_values_pass_through_hbase_and_a_null_removes_its_cell() {
    let gateway = MockServer::serve(mock_servers::HBase::default(), mock_servers::hbase).await;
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
        .expect_failure(
            &json!({"sync": {"from": awkward::source(true), "to": to}}),
            "no family `g`",
        )
        .await;
}

#[tokio::test]
async fn hbase_loses_no_row_to_an_unreadable_region_and_no_cell_to_another_rows_null() {
    let gateway = MockServer::serve(mock_servers::HBase::default(), mock_servers::hbase).await;
    let mut databases = Databases::open(&[]).await;
    databases.connect("wide", json!({"url": format!("hbase://{}", gateway.address)}));
    let to = json!({"connection": "wide", "table": "shop:orders", "key": "id"});
    let write = json!({"sync": {"from": {"path": "in.csv"}, "to": to}});
    databases.worker.sandbox.write("in.csv", "id,n\na,1\na*,2\nb,3\n");
    databases.expect_success(&write).await;
    databases.worker.sandbox.write("in.csv", "id,n\na*,\n");
    databases.expect_failure(&write, "column `n` is NULL, and the gateway cannot").await;
    assert_eq!(gateway.state.lock().unwrap().cells.len(), 6);

    let from = json!({"connection": "wide", "table": "shop:orders", "columns": "f:n"});
    let read = json!({"sync": {"from": from, "to": {"path": "out.csv"}}});
    assert_eq!(databases.expect_success(&read).await.rows, Some(3));
    gateway.state.lock().unwrap().unreachable_from = Some(b"b".to_vec());
    databases.expect_failure(&read, "ended before its last row").await;
}

async fn documents(index: &str) -> Vec<String> {
    search(Method::POST, &format!("/{index}/_refresh"), None).await;
    let found = search(Method::GET, &format!("/{index}/_search"), None).await;
    let hits = found["hits"]["hits"].as_array().unwrap().iter();
    let mut notes: Vec<_> =
        hits.map(|hit| hit["_source"]["note"].as_str().unwrap().to_owned()).collect();
    notes.sort();
    notes
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn a_replace_deletes_only_after_it_has_written() {
    let mut databases = Databases::open(&[]).await;
    connect_search(&mut databases);
    let [keyed, plain, stream] =
        ["keyed", "plain", "stream"].map(|name| format!("{name}-{}", std::process::id()));
    let template = json!({"index_patterns": [stream], "data_stream": {}});
    search(Method::PUT, &format!("/_index_template/{stream}"), Some(template)).await;
    let copy = |index: &str, region: &str, key: &[&str]| {
        let to = json!({"connection": "search", "index": index, "mode": "replace", "partition": {"region": region}, "key": key});
        json!({"sync": {"from": {"path": "in.jsonl"}, "to": to}})
    };
    let write = |databases: &Databases, rows: &[(Value, &str)]| {
        let lines = rows.iter().map(|(id, note)| {
            json!({"id": id, "note": note, "@timestamp": "2026-03-01T00:00:00Z"}).to_string()
        });
        databases.worker.sandbox.write("in.jsonl", lines.collect::<Vec<_>>().join("\n"));
    };
    for (index, key) in [(&keyed, &["id"][..]), (&plain, &[]), (&stream, &[])] {
        write(&databases, &[(json!(9), "other")]);
        databases.expect_success(&copy(index, "eu", key)).await;
        write(&databases, &[(json!(1), "old"), (json!(2), "gone")]);
        databases.expect_success(&copy(index, "us", key)).await;
        write(&databases, &[(json!("x"), "bad")]);
        databases.expect_failure(&copy(index, "us", key), "column `id`").await;
        assert_eq!(documents(index).await, ["gone", "old", "other"]);
        write(&databases, &[(json!(1), "new"), (json!(3), "added")]);
        databases.expect_success(&copy(index, "us", key)).await;
        assert_eq!(documents(index).await, ["added", "new", "other"]);
    }
    databases.expect_failure(&copy(&stream, "us", &["id"]), "is a data stream").await;
    assert_eq!(documents(&stream).await.len(), 3);
}

#[tokio::test]
#[ignore = "needs OpenSearch"]
async fn a_field_that_is_kept_out_of_the_source_is_not_read_as_null() {
    let mut databases = Databases::open(&[]).await;
    connect_search(&mut databases);
    let index = format!("excluding-{}", std::process::id());
    let mappings = json!({"mappings": {"_source": {"excludes": ["sec*"]}}});
    search(Method::PUT, &format!("/{index}"), Some(mappings)).await;
    search(Method::PUT, &format!("/{index}/_doc/1?refresh"), Some(json!({"id": 1, "secret": 2})))
        .await;
    let mut copy = json!({"sync": {"from": {"connection": "search", "index": index}, "to": {"path": "a.csv"}}});
    databases.expect_failure(&copy, "keeps column `secret` out of `_source`").await;
    copy["sync"]["from"]["columns"] = json!("id");
    assert_eq!(databases.expect_success(&copy).await.rows, Some(1));
}

#[tokio::test]
async fn vectors_are_asked_for_and_a_rejected_bulk_request_is_sent_again() {
    let server = MockServer::serve(Vec::new(), |bodies, request| {
        let page =
            |hits| reply(200, json!({"timed_out": false, "_shards": {}, "hits": {"hits": hits}}));
        let body = String::from_utf8(request.body.to_vec()).unwrap();
        match request.path.as_str() {
            "/t" | "/copy" => reply(
                200,
                json!({"t": {
                    "mappings": {"properties": {"v": {"type": "dense_vector"}}},
                    "defaults": {"index": {"mapping": {"exclude_source_vectors": "true"}}},
                }}),
            ),
            "/t/_search" if body.contains(r#""exclude_vectors":false"#) => {
                page(json!([{"_id": "1", "_source": {"v": [1]}}]))
            }
            "/t/_search" => page(json!([{"_id": "1", "_source": {}}])),
            "/_search/scroll" | "/copy/_search" => page(json!([])),
            "/copy/_count" => reply(200, json!({"count": 1})),
            "/copy/_bulk" => {
                bodies.push(body);
                match bodies.len() {
                    1 => reply(429, json!({"error": {"type": "es_rejected_execution_exception"}})),
                    _ => reply(200, json!({"items": [{"create": {"status": 201}}]})),
                }
            }
            _ => reply(200, json!({})),
        }
    });
    let (server, mut databases) = (server.await, Databases::open(&[]).await);
    databases.connect("search", json!({"url": format!("elasticsearch://{}", server.address)}));
    let from = json!({"connection": "search", "index": "t"});
    let to = json!({"connection": "search", "index": "copy", "mode": "replace", "where": "v:*"});
    databases.expect_success(&json!({"sync": {"from": from, "to": to}})).await;
    assert_eq!(*server.state.lock().unwrap(), ["{\"create\":{}}\n{\"v\":[1]}\n"; 2]);
}
