//! Mock servers for HBase's REST gateway, WebHDFS and YARN, none of which installs from a package.
//! Each follows its service's documentation, and rejects what the real one would.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Query};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

pub struct Request {
    pub method: Method,
    /// The raw path, not percent-decoded.
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// A stateful server on 127.0.0.1 that stops when dropped.
pub struct MockServer<S> {
    pub address: String,
    pub state: Arc<Mutex<S>>,
    server: JoinHandle<()>,
}

impl<S: Send + 'static> MockServer<S> {
    pub async fn serve(state: S, respond: fn(&mut S, Request) -> Response) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) =
            (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(state)));
        let shared = Arc::clone(&state);
        let handler = async move |method, uri: Uri, Query(query), headers, body| {
            let request = Request { method, path: uri.path().to_owned(), query, headers, body };
            respond(&mut shared.lock().unwrap(), request)
        };
        let routes = axum::Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        Self {
            address,
            state,
            server: tokio::spawn(async { axum::serve(listener, routes).await.unwrap() }),
        }
    }
}

impl<S> Drop for MockServer<S> {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn json(&self) -> Option<Value> {
        serde_json::from_slice(&self.body)
            .ok()
            .filter(|_| self.header("content-type") == "application/json")
    }

    fn option(&self, name: &str) -> &str {
        self.query.get(name).map_or("", |value| value)
    }
}

pub fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response()
}

/// A mock with one table, `shop:orders`, and one column family, `f`.
#[derive(Default)]
pub struct HBase {
    /// Cell values by row key and column.
    pub cells: BTreeMap<(Vec<u8>, Vec<u8>), Vec<u8>>,
    /// The cells that the open scanner has not returned yet.
    scanner: Option<Vec<Value>>,
    has_been_busy: bool,
    /// The first row of an unreadable region. A scanner stops there as if the table had ended.
    pub unreachable_from: Option<Vec<u8>>,
}

pub fn hbase(table: &mut HBase, request: Request) -> Response {
    let Some(rest) = request.path.strip_prefix("/shop:orders/") else {
        return reply(404, json!("no table"));
    };
    let decode = |text: &Value| BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap();
    let unescape = |text: &str| percent_decode_str(text).collect::<Vec<u8>>();
    let takes_json = request.header("accept") == "application/json";
    match (request.method.as_str(), rest.split_once('/'), request.json()) {
        ("GET", ..) if !takes_json => reply(406, json!("XML is not spoken here")),
        ("GET", None, _) if rest == "schema" => {
            reply(200, json!({"name": "shop:orders", "ColumnSchema": [{"name": "f"}]}))
        }
        ("GET", None, _) if rest == "*" && request.option("reversed") == "true" => {
            let last = table.cells.keys().next_back().map(|(row, _)| BASE64_STANDARD.encode(row));
            reply(
                200,
                json!({"Row": Vec::from_iter(last.map(|key| json!({"key": key, "Cell": []})))}),
            )
        }
        ("POST", None, Some(scan)) if rest == "scanner" => {
            let wanted: Vec<_> = scan["column"].as_array().unwrap().iter().map(decode).collect();
            let cells = table.cells.iter().filter(|((_, column), _)| wanted.contains(column));
            let end = table.unreachable_from.as_ref();
            let cells = cells.take_while(|((row, _), _)| end.is_none_or(|end| row < end));
            let rows = cells.map(|((row, column), value)| {
                let [key, column, value] =
                    [row, column, value].map(|bytes| BASE64_STANDARD.encode(bytes));
                json!({"key": key, "Cell": [{"column": column, "timestamp": 1, "$": value}]})
            });
            table.scanner = Some(rows.collect());
            let location = format!("http://{}/shop:orders/scanner/17", request.header("host"));
            (StatusCode::CREATED, [("Location", location)]).into_response()
        }
        ("GET", Some(("scanner", "17")), _) => match &mut table.scanner {
            None => reply(404, json!("no scanner")),
            Some(rest) if rest.is_empty() => StatusCode::NO_CONTENT.into_response(),
            // Pages are small, so that rows are split across them.
            Some(rest) => {
                reply(200, json!({"Row": rest.drain(..rest.len().min(7)).collect::<Vec<_>>()}))
            }
        },
        ("DELETE", Some(("scanner", "17")), _) => reply(200, json!(table.scanner.take().is_some())),
        ("PUT", None, Some(_)) if !std::mem::replace(&mut table.has_been_busy, true) => {
            reply(503, json!("busy"))
        }
        ("PUT", None, Some(set)) => {
            for row in set["Row"].as_array().unwrap() {
                for cell in row["Cell"].as_array().unwrap() {
                    if !decode(&cell["column"]).starts_with(b"f:") {
                        return reply(404, json!("no such family"));
                    }
                    table
                        .cells
                        .insert((decode(&row["key"]), decode(&cell["column"])), decode(&cell["$"]));
                }
            }
            StatusCode::OK.into_response()
        }
        ("DELETE", Some((row, columns)), _) => {
            let row = percent_decode_str(row).decode_utf8_lossy();
            let row = row.strip_suffix('*').unwrap_or(&row).as_bytes();
            for column in columns.split(',') {
                table.cells.remove(&(row.to_vec(), unescape(column)));
            }
            StatusCode::OK.into_response()
        }
        _ => reply(400, json!("bad request")),
    }
}

/// A mock HDFS that accepts only the user `etl`.
#[derive(Default)]
pub struct Hdfs {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Folders created explicitly with MKDIRS.
    folders: BTreeSet<String>,
    pub refuses_renames: bool,
    pub is_standby: bool,
}

pub fn webhdfs(hdfs: &mut Hdfs, request: Request) -> Response {
    let Hdfs { files, folders, refuses_renames, is_standby } = hdfs;
    let failure = |status, name: &str| {
        reply(
            status,
            json!({"RemoteException": {"exception": name, "javaClassName": name, "message": name}}),
        )
    };
    let path = percent_decode_str(&request.path).decode_utf8_lossy().into_owned();
    if let Some(path) = path.strip_prefix("/datanode").filter(|_| request.method == Method::PUT) {
        // HttpFS requires this content type.
        if request.header("content-type") != "application/octet-stream" {
            return failure(400, "Data upload requests must have content-type set");
        }
        files.insert(path.to_owned(), request.body.to_vec());
        return StatusCode::CREATED.into_response();
    }
    let Some(path) = path.strip_prefix("/webhdfs/v1").map(|rest| rest.trim_end_matches('/')) else {
        return failure(404, "NotFoundException");
    };
    let status = |name: &str, size: Option<usize>| {
        let kind = if size.is_some() { "FILE" } else { "DIRECTORY" };
        json!({"pathSuffix": name, "type": kind, "length": size.unwrap_or(0), "modificationTime": 1})
    };
    let within = files
        .iter()
        .filter_map(|(file, bytes)| Some((file.strip_prefix(&format!("{path}/"))?, bytes.len())));
    let within: Vec<_> = within
        .map(|(name, size)| match name.split_once('/') {
            Some((folder, _)) => status(folder, None),
            None => status(name, Some(size)),
        })
        .collect();
    let done = reply(200, json!({"boolean": true}));
    match (request.method.as_str(), request.option("op"), files.get(path).cloned()) {
        _ if *is_standby => failure(403, "StandbyException"),
        _ if request.option("user.name") != "etl" => failure(403, "AccessControlException"),
        // The name node takes no data itself.
        ("PUT", "CREATE", _)
            if request.body.is_empty() && request.option("noredirect") == "true" =>
        {
            reply(
                200,
                json!({"Location": format!("http://{}/datanode{path}", request.header("host"))}),
            )
        }
        ("PUT", "MKDIRS", None) => {
            folders.insert(path.to_owned());
            done
        }
        ("DELETE", "DELETE", _) => reply(200, json!({"boolean": files.remove(path).is_some()})),
        ("GET", "GETFILESTATUS", Some(bytes)) => {
            reply(200, json!({"FileStatus": status("", Some(bytes.len()))}))
        }
        ("GET", "OPEN", Some(bytes)) => {
            let number = |name| request.option(name).parse::<usize>().ok();
            let rest = &bytes[number("offset").unwrap_or(0)..];
            rest[..number("length").unwrap_or(rest.len())].to_vec().into_response()
        }
        ("POST", "CONCAT", Some(mut bytes)) => {
            for source in request.option("sources").split(',') {
                let is_sibling = source.rsplit_once('/').map(|parts| parts.0)
                    == path.rsplit_once('/').map(|parts| parts.0);
                let Some(more) = files.remove(source).filter(|_| is_sibling) else {
                    return failure(400, "HadoopIllegalArgumentException");
                };
                bytes.extend(more);
            }
            files.insert(path.to_owned(), bytes);
            StatusCode::OK.into_response()
        }
        ("PUT", "RENAME", Some(bytes)) => {
            let destination = request.option("destination");
            let (folder, _) = destination.rsplit_once('/').unwrap_or_default();
            let has_folder = folders.contains(folder)
                || files.keys().any(|file| file.starts_with(&format!("{folder}/")));
            if *refuses_renames || files.contains_key(destination) || !has_folder {
                return reply(200, json!({"boolean": false}));
            }
            files.remove(path);
            files.insert(destination.to_owned(), bytes);
            done
        }
        (_, _, None) if within.is_empty() && !path.is_empty() => {
            failure(404, "FileNotFoundException")
        }
        ("GET", "GETFILESTATUS", None) => reply(200, json!({"FileStatus": status("", None)})),
        ("GET", "LISTSTATUS", None) => reply(200, json!({"FileStatuses": {"FileStatus": within}})),
        _ => failure(400, "IllegalArgumentException"),
    }
}

/// Each application's tags and state, by its id.
pub type Yarn = BTreeMap<String, (String, &'static str)>;

/// Returns an application's owner, which is encoded in the last digit of its id.
fn owner(id: &str) -> &'static str {
    if id.ends_with('3') { "ads" } else { "etl" }
}

pub fn yarn(applications: &mut Yarn, request: Request) -> Response {
    let path = request.path.strip_prefix("/ws/v1/cluster/").unwrap_or_default();
    match (request.method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
        ("GET", ["info"]) => reply(200, json!({"clusterInfo": {"haState": "ACTIVE"}})),
        ("GET", ["metrics"]) => reply(
            200,
            json!({"clusterMetrics": {
                "totalMB": 1000, "allocatedMB": 750, "totalVirtualCores": 10, "allocatedVirtualCores": 2, "appsPending": 3,
            }}),
        ),
        ("GET", ["apps"]) => {
            let matches_filter = |(tags, state): &(String, &str)| {
                tags == request.option("applicationTags")
                    && request.option("states").contains(state)
            };
            let found = applications.iter().filter(|(_, application)| matches_filter(application));
            let found: Vec<_> =
                found.map(|(id, (tags, _))| json!({"id": id, "applicationTags": tags})).collect();
            reply(200, json!({"apps": (!found.is_empty()).then(|| json!({"app": found}))}))
        }
        ("GET", ["apps", id]) if applications.contains_key(*id) => {
            reply(200, json!({"app": {"state": applications[*id].1, "progress": 37.5}}))
        }
        ("PUT", ["apps", id, "state"]) => match applications.get_mut(*id) {
            _ if request.option("user.name") != owner(id) => reply(403, json!("not the owner")),
            _ if request.json() != Some(json!({"state": "KILLED"})) => {
                reply(400, json!("only KILLED"))
            }
            None => reply(404, json!("no such application")),
            Some((_, state @ "RUNNING")) => {
                reply(202, json!({"state": std::mem::replace(state, "KILLING")}))
            }
            Some((_, state)) => {
                *state = "KILLED";
                reply(200, json!({"state": state}))
            }
        },
        _ => reply(404, json!("no such path")),
    }
}
