//! A read-only fake of Airflow's API, with two-item pages and expiring tokens.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Json;
use axum::extract::Query;
use axum::http::{Method, StatusCode, request::Parts};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::api::node::SECRET;

const PAGE_SIZE: usize = 2;

pub struct MockAirflow {
    pub url: String,
    world: Arc<Mutex<AirflowState>>,
    _runtime: Runtime,
}

/// Tasks, runs and instances name their DAG, and the last two have an `updated_at`.
#[derive(Default)]
pub struct AirflowState {
    pub dags: Vec<Value>,
    pub tasks: Vec<Value>,
    pub runs: Vec<Value>,
    pub instances: Vec<Value>,
    /// Earlier tries, which also name their task.
    pub tries: Vec<Value>,
    /// The pools other than `default_pool`.
    pub pools: Vec<Value>,
    /// By default it is Airflow 3. Airflow 2 takes only a cookie.
    pub version_two: Option<&'static str>,
    /// The only valid token, as a bearer token or as a session.
    pub token: u32,
    pub is_down: bool,
    /// A DAG whose tasks cannot be read.
    pub broken: &'static str,
    pub paths: Vec<String>,
}

type Filters = HashMap<String, String>;

impl MockAirflow {
    pub fn start(world: AirflowState) -> Self {
        let (runtime, world) = (Runtime::new().unwrap(), Arc::new(Mutex::new(world)));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), world.clone());
        let handle = async move |head: Parts, body: String| {
            let reply = shared.lock().unwrap().answer(&head, &body);
            reply.map(Json).map_err(|code| {
                (StatusCode::from_u16(code).unwrap(), Json(json!({"detail": body})))
            })
        };
        runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(handle)).await });
        Self { url, world, _runtime: runtime }
    }

    pub fn world(&self) -> MutexGuard<'_, AirflowState> {
        self.world.lock().unwrap()
    }
}

impl AirflowState {
    fn answer(&mut self, head: &Parts, body: &str) -> Result<Value, u16> {
        let path = head.uri.path();
        self.paths.push(path.to_owned());
        let (api, header, login) = match self.version_two {
            Some(_) => ("/api/v1/", "cookie", format!("session=s{}", self.token)),
            None => ("/api/v2/", "authorization", format!("Bearer t{}", self.token)),
        };
        match (&head.method, path) {
            _ if self.is_down => return Err(503),
            (&Method::GET, _) if path.strip_prefix(api) == Some("version") => {
                return Ok(json!({"version": self.version_two.unwrap_or("3.3.2")}));
            }
            (&Method::POST, "/auth/token") => {
                let login: Value = serde_json::from_str(body).unwrap();
                let is_valid = login == json!({"username": "landfall", "password": SECRET});
                return is_valid
                    .then(|| json!({"access_token": format!("t{}", self.token)}))
                    .ok_or(401);
            }
            _ if !path.starts_with(api) => return Err(404),
            _ if head.headers.get(header).is_none_or(|given| *given != login) => {
                return Err(401);
            }
            (&Method::GET, _) => {}
            _ => return Err(405),
        }
        let Query(filters) = Query::<Filters>::try_from_uri(&head.uri).unwrap();
        let of = |all: &[Value], dag: &str, run: Option<&str>| -> Vec<Value> {
            let matches = |entry: &&Value| {
                (dag == "~" || entry["dag_id"] == dag)
                    && run.is_none_or(|run| entry["dag_run_id"] == run)
            };
            all.iter().filter(matches).cloned().collect()
        };
        let route = path.strip_prefix(api).ok_or(404_u16)?;
        Ok(match route.split('/').collect::<Vec<_>>()[..] {
            ["dags"] => page("dags", self.dags.clone(), &filters),
            ["pools"] => {
                let default = json!({"name": "default_pool", "slots": -1});
                page("pools", [&[default], &self.pools[..]].concat(), &filters)
            }
            [key @ ("assets" | "datasets")] => page(key, Vec::new(), &filters),
            ["dags", dag, "tasks"] if dag == self.broken => return Err(500),
            ["dags", dag, "tasks"] => json!({"tasks": of(&self.tasks, dag, None)}),
            ["dags", _, "details"] => json!({"timezone": "UTC"}),
            ["dags", dag, "dagRuns"] => page("dag_runs", of(&self.runs, dag, None), &filters),
            ["dags", dag, "dagRuns", run] => of(&self.runs, dag, Some(run)).pop().ok_or(404_u16)?,
            ["dags", dag, "dagRuns", run, "taskInstances"] => {
                of(&self.runs, dag, Some(run)).pop().ok_or(404_u16)?;
                page("task_instances", of(&self.instances, dag, Some(run)), &filters)
            }
            ["dags", dag, "dagRuns", run, "taskInstances", task, "tries"] => {
                let mut tries = of(&self.tries, dag, Some(run));
                tries.retain(|earlier| earlier["task_id"] == task);
                json!({"task_instances": tries})
            }
            _ => return Err(404),
        })
    }
}

fn page(key: &str, mut all: Vec<Value>, filters: &Filters) -> Value {
    if let Some(since) = filters.get("updated_at_gte") {
        all.retain(|entry| {
            super::time(&entry["updated_at"]) >= since.parse::<Timestamp>().unwrap()
        });
    }
    if let Some(until) = filters.get("updated_at_lte") {
        all.retain(|item| super::time(&item["updated_at"]) <= until.parse::<Timestamp>().unwrap());
    }
    match filters.get("state").map(String::as_str) {
        Some("skipped") => all.retain(|item| item["state"] == "skipped"),
        Some(_) => all.retain(|item| item["state"] == "queued" || item["state"] == "running"),
        None => {}
    }
    if filters.get("order_by").is_some_and(|text| text == "-run_after") {
        all.sort_by_key(|entry| std::cmp::Reverse(super::time(&entry["run_after"])));
    }
    let [offset, limit] = ["offset", "limit"].map(|text| filters[text].parse::<usize>().unwrap());
    let items: Vec<_> = all.iter().skip(offset).take(limit.min(PAGE_SIZE)).collect();
    json!({key: items, "total_entries": all.len()})
}
