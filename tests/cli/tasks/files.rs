//! Copies to and from files: as people save them, on S3, and on WebHDFS.

use serde_json::{Value, json};

use super::mock_servers::{self, MockServer};
use super::sql::{Databases, variable};

/// Reads a file and returns its rows as JSON Lines.
async fn read(databases: &mut Databases, from: Value) -> String {
    databases.expect_success(&json!({"sync": {"from": from, "to": {"path": "read.jsonl"}}})).await;
    std::fs::read_to_string(databases.worker.sandbox.path("read.jsonl")).unwrap()
}

#[tokio::test]
async fn a_csv_file_reads_the_same_however_it_was_saved() {
    let mut databases = Databases::open(&[]).await;
    let clean = "id,name\n1,\"数,\"\"据\"\"\"\n2,\n3,\"\"\n";
    let expected = "{\"id\":\"1\",\"name\":\"数,\\\"据\\\"\"}\n{\"id\":\"2\",\"name\":null}\n{\"id\":\"3\",\"name\":\"\"}\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gbk = b"id,name\n1,\"\xca\xfd,\"\"\xbe\xdd\"\"\"\n2,\n3,\"\"\n";
    for saved in [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.trim_end().into(),
        format!("\n{}  \n", clean.replace('\n', "\n\n")).into(),
        clean.replace('\n', ",\n").into(),
        "sep=;\r\n id ; name \r\n1;\"数,\"\"据\"\"\"\r\n2;\r\n3;\"\"\r\n".into(),
        "id\tname\n1\t\"数,\"\"据\"\"\"\n2\t\n3\t\"\"\n".into(),
        utf16,
    ] {
        databases.worker.sandbox.write("in.csv", &saved);
        assert_eq!(read(&mut databases, json!({"path": "in.csv"})).await, expected, "{saved:?}");
    }
    databases.worker.sandbox.write("in.csv", gbk);
    assert_eq!(read(&mut databases, json!({"path": "in.csv", "encoding": "gbk"})).await, expected);
    databases.worker.sandbox.write("in.csv", "\\N|\n");
    let bare =
        json!({"path": "in.csv", "header": false, "columns": ["a", "b"], "null_text": "\\N"});
    assert_eq!(read(&mut databases, bare).await, "{\"a\":null,\"b\":\"\"}\n");
}

#[tokio::test]
async fn a_broken_file_is_refused_and_the_old_output_stays() {
    let mut databases = Databases::open(&[]).await;
    databases.worker.sandbox.write("out/a.parquet", "old");
    for (name, text, expected_text) in [
        ("a.csv", &b"id,name\n1,a\n2,\"b\n3,c\n"[..], "a quote on line 3 is never closed"),
        ("a.csv", b"id,name\r\n1,a\r\n\r\n2,\xe9\r\n", "line 4 is not UTF-8"),
        ("a.csv", b"id,name\n1,\"Big\" Joe\n", "line 2 goes on after its closing quote"),
        ("a.csv", b"id,name\n6,\"open\n7,x\n8,\"y\"\n", "line 2 goes on after its closing quote"),
        ("a.csv", b"id,id\n1,2\n", "two columns named `id`"),
        ("a.csv", b"", "the file is empty"),
        ("a.jsonl", b"{\"id\": 1}\n{\"id\": \n", "line 2 is not a JSON object"),
        ("a.parquet", b"id\n1\n", "in a.parquet"),
        ("a.csv.gz", b"id\n1\n2\n3\n4\n5\n", "gzip"),
    ] {
        databases.worker.sandbox.write(name, text);
        databases
            .expect_failure(
                &json!({"sync": {"from": {"path": name}, "to": {"path": "out/a.parquet"}}}),
                expected_text,
            )
            .await;
    }
    databases
        .expect_failure(
            &json!({"sync": {"from": {"path": "in/*.csv"}, "to": {"path": "a.csv"}}}),
            "no file",
        )
        .await;
    let left = std::fs::read_dir(databases.worker.sandbox.path("out")).unwrap();
    assert_eq!(
        left.map(|entry| std::fs::read(entry.unwrap().path()).unwrap()).collect::<Vec<_>>(),
        [b"old"]
    );
}

#[tokio::test]
async fn no_column_or_character_is_silently_lost() {
    let mut databases = Databases::open(&[]).await;
    for (name, text) in [
        ("in/a.csv", &b"id\n1\n"[..]),
        ("in/b.csv", b"id,amount\n2,5\n"),
        ("gbk.csv", b"id\n\xff\xff\n"),
        ("a.jsonl", b"{\"ID\": 1}"),
    ] {
        databases.worker.sandbox.write(name, text);
    }
    let copy = |from: Value| json!({"sync": {"from": from, "to": {"path": "out.csv"}}});
    databases.expect_failure(&copy(json!({"path": "in"})), "it has `amount`, and the first").await;
    databases
        .expect_failure(&copy(json!({"path": "gbk.csv", "encoding": "gbk"})), "not valid")
        .await;
    let chosen = json!({"path": "a.jsonl", "columns": "id"});
    assert_eq!(read(&mut databases, chosen).await, "{\"id\":1}\n");
}

/// Writes a small file and one of several parts, and reads them back by pattern and by folder.
async fn assert_files_round_trip(databases: &mut Databases) {
    let long = "x".repeat(1 << 20);
    let lines: String = (0..20).map(|number| format!("{number},{long}\n")).collect();
    databases.worker.sandbox.write("long.csv", format!("id,name\n{lines}"));
    databases.worker.sandbox.write("short.csv", "name,id\na b,20\n");
    let write = |from: &str, to: &str| json!({"sync": {"from": {"path": from}, "to": {"connection": "lake", "path": to}}});
    for (from, to) in [
        ("long.csv", "ds={{ ds }}/1.csv"),
        ("short.csv", "ds={{ ds }}/2.csv"),
        ("short.csv", "p/a.parquet"),
    ] {
        databases.expect_success(&write(from, to)).await;
    }
    let all = read(databases, json!({"connection": "lake", "path": "ds={{ ds }}/*.csv"})).await;
    assert!(
        all.lines().count() == 21
            && all.len() > 20 << 20
            && all.ends_with("{\"id\":\"20\",\"name\":\"a b\"}\n")
    );
    assert_eq!(
        read(databases, json!({"connection": "lake", "path": "p"})).await,
        "{\"name\":\"a b\",\"id\":\"20\"}\n"
    );
    databases
        .expect_failure(&write("short.csv", "../a.csv"), "outside its connection's folder")
        .await;
    let wait = |path: &str| json!({"wait": {"connection": "lake", "file": path}});
    assert!(databases.expect_success(&wait("p/_SUCCESS")).await.wait.unwrap().again_at.is_some());
    assert_eq!(databases.expect_success(&wait("p/*.parquet")).await.outputs["path"], "p/a.parquet");
}

#[tokio::test]
#[ignore = "needs an S3 server"]
async fn files_are_kept_on_s3() {
    let mut databases = Databases::open(&[]).await;
    databases.worker.sandbox.write("secret", variable("S3_SECRET"));
    // Without `credentials=machine`, the instance metadata service is not contacted.
    let url = format!(
        "s3://landfall@landfall/lake-{}?endpoint={}",
        std::process::id(),
        variable("S3_ENDPOINT")
    );
    databases.connect("lake", json!({"url": url}));
    let wait = json!({"wait": {"connection": "lake", "file": "a.csv"}});
    databases.expect_failure(&wait, "needs both a key").await;
    databases.connect("lake", json!({"url": url, "password": {"file": "secret"}}));
    assert_files_round_trip(&mut databases).await;
    databases.worker.sandbox.write("secret", "wrong-guess");
    let from = json!({"connection": "lake", "path": "p/*"});
    databases
        .expect_failure(
            &json!({"sync": {"from": from, "to": {"path": "a.csv"}}}),
            "SignatureDoesNotMatch",
        )
        .await;
}

#[tokio::test]
async fn files_are_kept_on_webhdfs() {
    let name_node = MockServer::serve(mock_servers::Hdfs::default(), mock_servers::webhdfs).await;
    let mut databases = Databases::open(&[]).await;
    databases
        .connect("lake", json!({"url": format!("webhdfs://etl@{}/data/lake", name_node.address)}));
    assert_files_round_trip(&mut databases).await;
    let paths: Vec<_> = name_node.state.lock().unwrap().files.keys().cloned().collect();
    assert_eq!(
        paths,
        ["ds=2026-03-28/1.csv", "ds=2026-03-28/2.csv", "p/a.parquet"]
            .map(|path| format!("/data/lake/{path}"))
    );
    name_node.state.lock().unwrap().refuses_renames = true;
    let to = json!({"connection": "lake", "path": "long.csv"});
    let copy = json!({"sync": {"from": {"path": "long.csv"}, "to": to}});
    databases.expect_failure(&copy, "HDFS did not put it in place").await;
}

#[tokio::test]
async fn webhdfs_goes_to_whichever_name_node_is_active() {
    let one = MockServer::serve(mock_servers::Hdfs::default(), mock_servers::webhdfs).await;
    let other = MockServer::serve(mock_servers::Hdfs::default(), mock_servers::webhdfs).await;
    let mut databases = Databases::open(&[]).await;
    let url = format!("webhdfs://etl@{},{}/data", one.address, other.address);
    databases.connect("lake", json!({"url": url}));
    databases.worker.sandbox.write("a.csv", "id\n1\n");
    let to = json!({"connection": "lake", "path": "a.csv"});
    for (standby, active) in [(&one, &other), (&other, &one)] {
        standby.state.lock().unwrap().is_standby = true;
        active.state.lock().unwrap().is_standby = false;
        databases.expect_success(&json!({"sync": {"from": {"path": "a.csv"}, "to": to}})).await;
        assert_eq!(active.state.lock().unwrap().files["/data/a.csv"], b"id\n1\n");
    }
}
