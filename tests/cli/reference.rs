//! Generates docs/reference/ from `--help`, the JSON Schemas and the OpenAPI document.
//!
//! The tests fail when a page is out of date. With `UPDATE_DOCS=1` they rewrite it.

use std::path::Path;

use serde_json::Value;

use crate::sandbox::Sandbox;
use crate::service::process::Server;

fn check(name: &str, title: &str, source: &str, body: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference").join(name);
    let page = format!("# {title}\n\nThis page is generated from {source}.\n{body}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page;
    assert!(is_current, "{name} is out of date: run this test with UPDATE_DOCS=1");
}

#[test]
fn the_commands_are_current() {
    check("commands.md", "Commands", "`--help`", &help(&Sandbox::with(&[]), &[]));
}

#[test]
fn the_yaml_keys_are_current() {
    for (kind, title) in [("project", "Keys of landfall.yaml"), ("workflow", "Keys of a workflow")]
    {
        let schema: Value =
            serde_json::from_str(&Sandbox::with(&[]).output(&["schema", kind])).unwrap();
        let mut body = keys("The top level", &schema);
        body.extend(entries(&schema["definitions"]).map(|(name, schema)| keys(name, schema)));
        check(&format!("{kind}.md"), title, &format!("`landfall schema {kind}`"), &body);
    }
}

#[tokio::test]
async fn the_routes_are_current() {
    let sandbox = Sandbox::with(&[("landfall.yaml", "")]);
    let mut command = sandbox.command(&["serve", "--listen", "127.0.0.1:0"]);
    command.env("LANDFALL_ADMIN_TOKEN", "a-token-for-the-reference");
    let server = Server::spawn(command);
    server.wait_for_log("listening on").await;
    let request = reqwest::Client::new().get(server.url() + "/api/v1/openapi.json");
    let reply = request.bearer_auth("a-token-for-the-reference").send().await.unwrap();
    let document: Value = reply.json().await.unwrap();
    let mut body = "\n| Route | Role | Query | What it does |\n|---|---|---|---|\n".to_owned();
    for (path, methods) in entries(&document["paths"]) {
        for (method, route) in entries(methods) {
            let query = items(&route["parameters"]).filter(|parameter| parameter["in"] == "query");
            let query: Vec<_> =
                query.map(|parameter| format!("`{}`", text(&parameter["name"]))).collect();
            let [role, summary, more] =
                ["x-role", "summary", "description"].map(|key| text(&route[key]));
            let (method, query) = (method.to_uppercase(), query.join(", "));
            body += &format!("| `{method} {path}` | {role} | {query} | {summary}. {more} |\n");
        }
    }
    check("routes.md", "Routes", "`/api/v1/openapi.json`, which also describes each body", &body);
}

/// Returns the help of a command and of its subcommands.
fn help(sandbox: &Sandbox, names: &[&str]) -> String {
    let mut command = sandbox.command(&[names, &["--help"]].concat());
    let help = String::from_utf8(command.env_clear().output().unwrap().stdout).unwrap();
    let title = [&["landfall"], names].concat().join(" ");
    // The options that reach a service are the same for every command, so only `status` shows them.
    let sections = help.split("\n\n");
    let shown =
        sections.clone().filter(|section| names == ["status"] || !section.starts_with("Service:"));
    let shown = shown.collect::<Vec<_>>().join("\n\n");
    let mut page = format!("\n## {title}\n\n```text\n{}\n```\n", shown.trim_end());
    let is_list = |section: &&str| section.starts_with("Commands:") || names.is_empty();
    let rows = sections.filter(is_list).flat_map(|section| section.lines().skip(1));
    for name in rows.filter_map(|row| row.split_whitespace().next()) {
        if name != "help" && !name.starts_with('-') {
            page += &self::help(sandbox, &[names, &[name]].concat());
        }
    }
    page
}

/// Returns a table of a mapping's keys, or nothing for any other kind of value.
fn keys(name: &str, schema: &Value) -> String {
    let mut rows = String::new();
    for variant in variants(schema) {
        for (key, value) in entries(&variant["properties"]) {
            let is_required = items(&variant["required"]).any(|required| required == key);
            let default = match &value["default"] {
                _ if is_required => "required".to_owned(),
                Value::Null => String::new(),
                default => format!("`{default}`"),
            };
            rows += &format!(
                "| `{key}` | {} | {default} | {} |\n",
                kind(value),
                text(&value["description"])
            );
        }
    }
    let about = text(&schema["description"]);
    match (rows.is_empty(), about.is_empty()) {
        (true, true) => rows,
        (true, false) => format!("\n## {name}\n\n{about}\n"),
        _ => format!(
            "\n## {name}\n\n{about}\n\n| Key | Value | Default | |\n|---|---|---|---|\n{rows}"
        ),
    }
}

/// Describes the first form that a value may take. The later ones are shorthands and variables.
fn kind(schema: &Value) -> String {
    let describe = |schema: &Value| match (text(&schema["$ref"]).rsplit_once('/'), &schema["type"])
    {
        (Some((_, name)), _) => Some(name.to_owned()),
        (_, Value::Null) => None,
        _ if schema["items"].is_object() => Some(format!("list of {}", kind(&schema["items"]))),
        _ if schema["additionalProperties"].is_object() => {
            Some(format!("map of {}", kind(&schema["additionalProperties"])))
        }
        (_, kinds) => Some(text(kinds.get(0).unwrap_or(kinds))),
    };
    variants(schema).into_iter().find_map(describe).unwrap_or_else(|| "any".to_owned())
}

fn variants(schema: &Value) -> Vec<&Value> {
    let inner = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| items(&schema[key]));
    [schema].into_iter().chain(inner.flat_map(variants)).collect()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Returns a string as it fits a table's cell.
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}
