//! One page request: the visitor, the query, and the way to use cases.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{FromRequestParts as _, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{Method, Uri};
use landfall_app::access::policy::{Effect, Needs, Viewer};
use landfall_app::access::{Client, Role};
use landfall_app::use_cases::releases::current_project;
use landfall_app::use_cases::sessions::{Identity, get_identity, time_zone};
use landfall_app::{App, AppError, Call, Context, Page, Paging, Result, Search, now};
use landfall_project::Project;
use landfall_web::{Block, Field, Line, Link};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::clock::Clock;
use crate::links;
use crate::text::truncated_list;

/// How many rows a list shows at once.
pub const ROWS: usize = 50;
const MAX_FORM_BYTES: usize = 8 << 20;
const FORM_TIMEOUT: Duration = Duration::from_secs(60);

/// Derefs to `Call<Viewer>`, for read-only use cases. Call the others through `checked!`.
#[derive(Clone)]
pub struct PageRequest {
    call: Call<Viewer>,
    pub identity: Identity,
    pub clock: Clock,
    /// The fields of a posted form.
    pub form: Map<String, Value>,
    request: Parts,
    segments: HashMap<String, String>,
    query: BTreeMap<String, String>,
}

impl Deref for PageRequest {
    type Target = Call<Viewer>;

    fn deref(&self) -> &Call<Viewer> {
        &self.call
    }
}

impl PageRequest {
    /// Authenticates the user before reading any of the body.
    pub async fn begin(app: App, request: Request) -> Result<Self> {
        let (mut request, body) = request.into_parts();
        let client = request.extensions.remove::<Client>().expect("the listener adds the client");
        // A user who has not logged in yet is not audited as a rejection.
        if client.session.is_none() && client.authorization.is_none() {
            return Err(AppError::unauthenticated(t!("the session has ended; log in again")));
        }
        let path = "/api/v1/me".to_owned();
        let login = landfall_app::Request { action: "get_identity", path, is_submission: false };
        let admit = |call, _| async { Ok((200, call)) };
        let call = Context::new(app, client).handle(login, async { Ok(Vec::new()) }, admit).await?;
        let identity = get_identity(&call).await?;
        let mut form = Map::new();
        if request.method == Method::POST {
            let bytes = tokio::time::timeout(FORM_TIMEOUT, to_bytes(body, MAX_FORM_BYTES)).await;
            let bytes = bytes.ok().and_then(|read| read.ok());
            let bytes =
                bytes.ok_or(AppError::invalid(t!("the form is over 8 MiB, or did not arrive")))?;
            form = serde_json::from_slice(&bytes).map_err(AppError::invalid)?;
        }
        let segments = Path::from_request_parts(&mut request, &()).await;
        let segments = segments.map(|Path(segments)| segments).unwrap_or_default();
        let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let query = query.into_owned().filter(|(_, value)| !value.trim().is_empty()).collect();
        let clock = Clock { zone: time_zone(&call), now: now() };
        Ok(Self { call, identity, clock, form, request, segments, query })
    }

    /// Runs a use case after its own check and audit. Call it through `checked!`.
    pub async fn checked<R: Needs, E: Effect, T: Send + 'static, Running>(
        &self,
        action: &'static str,
        path: impl Display,
        form: Vec<u8>,
        run: impl FnOnce(Call<R, E>, Vec<u8>) -> Running + Send + 'static,
    ) -> Result<T>
    where
        Running: Future<Output = Result<T>> + Send,
    {
        let (path, is_submission) =
            (format!("/api/v1/{path}"), self.request.method == Method::POST);
        let request = landfall_app::Request { action, path, is_submission };
        let respond = |call, form| async { Ok((200, run(call, form).await?)) };
        let handling = Context::clone(self).handle(request, async { Ok(form) }, respond);
        tokio::spawn(handling).await.map_err(AppError::internal)?
    }

    /// Returns the form as JSON text, after setting these keys to true.
    pub fn form_with(&self, flags: &[&str]) -> Vec<u8> {
        let mut form = self.form.clone();
        form.extend(flags.iter().map(|&flag| (flag.to_owned(), true.into())));
        Value::from(form).to_string().into_bytes()
    }

    /// Reads a list's filter from these keys of the query.
    pub fn filter<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<T> {
        let pairs = keys.iter().filter_map(|key| Some(path!("{}={}&", key, self.query(key)?)));
        let uri = format!("/?{}", pairs.collect::<String>()).parse::<Uri>();
        let parsed = Query::try_from_uri(&uri.map_err(AppError::invalid)?);
        Ok(parsed.map_err(|error| AppError::malformed("the query", error))?.0)
    }

    /// Fills a filter's field with its value in the query.
    pub fn filled(&self, field: Field) -> Field {
        let value = self.query(field.name).unwrap_or("");
        field.value(value)
    }

    /// Shows an exact filter that a link has set, so that it is kept or can be emptied.
    pub fn filled_if_set(&self, field: Field) -> Option<Field> {
        self.query(field.name).map(|_| self.filled(field))
    }

    pub fn search(&self) -> Result<Option<Search>> {
        Search::new(self.query("search"))
    }

    /// The page of a list that the query asks for.
    pub fn paging(&self) -> Paging {
        Paging::new(ROWS as u32, self.query("cursor"))
    }

    /// Returns a page's items, with links to the first and the next page.
    pub fn paged<T>(&self, Page { items, next }: Page<T>) -> (Vec<T>, Option<Block>) {
        let first =
            self.query("cursor").map(|_| Link::new(t!("First"), self.url_with("cursor", None)));
        let next = next.map(|next| Link::new(t!("Next"), self.url_with("cursor", Some(next))));
        (items, Block::pager("", [first, next]))
    }

    /// Returns the requested page of an in-memory list. The query's `key` holds the position.
    pub fn slice<'a, T>(&self, key: &str, all: &'a [T], size: usize) -> (&'a [T], Option<Block>) {
        let last = all.len().saturating_sub(1) / size * size;
        let first = self.query(key).and_then(|text| text.parse().ok()).unwrap_or(0).min(last);
        let end = (first + size).min(all.len());
        let link = |text, at: usize| Link::new(text, self.url_with(key, Some(at.to_string())));
        let previous = (first > 0).then(|| link(t!("Previous"), first.saturating_sub(size)));
        let next = (end < all.len()).then(|| link(t!("Next"), end));

        let place = t!("{first} to {end} of {count}", first = first + 1, end, count = all.len());
        (&all[first..end], Block::pager(place, [previous, next]))
    }

    /// Returns this page's URL with one query key changed.
    pub fn url_with(&self, key: &str, value: Option<String>) -> String {
        let others = self.query.iter().filter(|(other, _)| *other != key);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(others).extend_pairs(value.map(|value| (key, value)));
        format!("{}?{}", self.request.uri.path(), query.finish())
    }

    /// Links to a group of pages, each with whether it is this one.
    pub fn siblings(&self, pages: &[(&str, &str)]) -> Vec<(Link, bool)> {
        let here = self.request.uri.path();
        pages.iter().map(|&(name, href)| (Link::new(name, href), href == here)).collect()
    }

    /// Returns the path parameter `{name}`.
    pub fn segment(&self, name: &str) -> &str {
        self.segments.get(name).map_or("", String::as_str)
    }

    pub fn id(&self) -> Result<i64> {
        let text = self.segment("id");
        text.parse().map_err(|_| AppError::not_found(t!("`{text}` is not an id", text)))
    }

    pub fn query(&self, key: &str) -> Option<&str> {
        self.query.get(key).map(|value| value.trim())
    }

    pub fn parsed<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let bad = |_| AppError::invalid(t!("the address has a `{key}` that cannot be read", key));
        self.query(key).map(|text| text.parse().map_err(bad)).transpose()
    }

    /// Checks a role, only to choose which buttons to show. The use case enforces access.
    pub fn has(&self, wanted: &Role) -> bool {
        self.roles().any(|role| role.covers(wanted))
    }

    pub fn can_operate(&self, owner: &Option<String>) -> bool {
        self.has(&Role::Operator(owner.clone()))
    }

    /// The scheduler that runs a workflow, if that is not Landfall.
    pub fn source_of(&self, workflow: &str) -> Option<String> {
        let project = current_project(self)?;
        Some(project.definitions.workflows.get(workflow)?.observed.as_ref()?.source.clone())
    }

    /// Links to the first few tables that a task writes.
    pub fn tables_of(&self, workflow: &str, task: &str) -> Line {
        let Some(project) = current_project(self) else { return Line::default() };
        let nodes = project.tables().resolve(project.tables().written_by(workflow, task));
        truncated_list(nodes.iter().map(|node| links::table(&node.id)), 3)
    }

    /// Returns whether the user may publish for at least one owner.
    pub fn can_publish(&self) -> bool {
        self.roles().any(|role| matches!(role, Role::Publisher(_) | Role::Admin))
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.identity.roles.iter().filter_map(|word| word.parse().ok())
    }

    pub fn project(&self) -> Result<Arc<Project>> {
        let advice =
            t!("nothing has been published yet; publish a project with `landfall publish`");
        current_project(self).ok_or(AppError::not_found(advice))
    }
}

pub fn parse_form<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    Ok(axum::Json::from_bytes(json).map_err(|error| AppError::malformed("the body", error))?.0)
}
