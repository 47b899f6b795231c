//! The `email` task, with Mailpit.

use std::process::Command;

use serde_json::{Value, json};

use super::sql::{Databases, variable};

async fn get(path: &str) -> reqwest::Response {
    reqwest::get(variable("MAILPIT_URL") + path).await.unwrap().error_for_status().unwrap()
}

/// The latest message to an address, or null.
pub async fn received(address: &str) -> Value {
    let found: Value =
        get(&format!("/api/v1/search?query=to:{address}")).await.json().await.unwrap();
    let Some(id) = found["messages"][0]["ID"].as_str() else { return Value::Null };
    get(&format!("/api/v1/message/{id}")).await.json().await.unwrap()
}

async fn attachment(message: &Value) -> Vec<u8> {
    let [id, part] =
        [&message["ID"], &message["Attachments"][0]["PartID"]].map(|value| value.as_str().unwrap());
    get(&format!("/api/v1/message/{id}/part/{part}")).await.bytes().await.unwrap().into()
}

#[tokio::test]
#[ignore = "needs Mailpit"]
async fn a_result_is_shown_and_attached_and_no_cell_becomes_markup_or_a_formula() {
    let mut databases = Databases::open(&["sqlite"]).await;
    databases.worker.sandbox.write("password", variable("SMTP_PASSWORD"));
    databases.connect("mail", json!({
        "url": format!("smtp://landfall@127.0.0.1:{}", variable("SMTP_PORT")), "password": {"file": "password"},
        "ca_file": variable("SMTP_CA_FILE"), "from": "Reports <reports@example.com>",
    }));
    let query =
        "SELECT '<b>数据</b>' AS note, -1.5 AS \"=n\" UNION ALL SELECT '=1+1', 9007199254740993";
    let task = |to: &str, attach: &str| {
        json!({"email": {
            "via": "mail", "to": to, "bcc": ["quiet@report.example"], "subject": "Sales {{ params.name }}Bcc: x@y.example",
            "text": "For {{ ds }} & on", "connection": "sqlite", "query": query, "attach": attach, "show_rows": 1,
        }})
    };
    assert_eq!(
        databases.expect_success(&task("csv@report.example", "sales-{{ ds }}.csv")).await.rows,
        Some(2)
    );
    let message = received("csv@report.example").await;
    let html = message["HTML"].as_str().unwrap();
    for part in ["For 2026-03-28 &amp; on", "&lt;b&gt;数据&lt;/b&gt;", "1 of 2 rows are shown"] {
        assert!(html.contains(part) && !html.contains("=1+1"), "{html}");
    }
    assert_eq!(message["Bcc"].as_array().unwrap().len(), 1);
    assert_eq!(message["Attachments"][0]["FileName"], "sales-2026-03-28.csv");
    let csv = String::from_utf8(attachment(&message).await).unwrap();
    assert_eq!(csv, "\u{feff}note,'=n\n<b>数据</b>,-1.5\n'=1+1,9007199254740993\n");

    databases.expect_success(&task("xlsx@report.example", "sales.xlsx")).await;
    databases
        .worker
        .sandbox
        .write("a.xlsx", attachment(&received("xlsx@report.example").await).await);
    let unzip = "import sys, zipfile; sys.stdout.buffer.write(zipfile.ZipFile('a.xlsx').read('xl/worksheets/sheet1.xml'))";
    let sheet = Command::new("python3")
        .args(["-c", unzip])
        .current_dir(databases.worker.sandbox.path(""))
        .output();
    let sheet = String::from_utf8(sheet.unwrap().stdout).unwrap();
    for part in ["<t>=1+1</t>", "<v>-1.5</v>", "<t>9007199254740993</t>"] {
        assert!(sheet.contains(part) && !sheet.contains("<f>"), "{sheet}");
    }

    let mut empty = task("nobody@report.example", "a.csv");
    (empty["email"]["query"], empty["email"]["when_empty"]) =
        (json!("SELECT 1 WHERE 0"), json!("skip"));
    databases.expect_success(&empty).await;
    assert_eq!(received("nobody@report.example").await, Value::Null);
    databases.expect_failure(&task("{{ params.name }}", "a.csv"), "is not an email address").await;
    databases.worker.sandbox.write("password", "wrong-guess");
    databases
        .expect_failure(&task("csv@report.example", "a.csv"), "did not take the message")
        .await;
}
