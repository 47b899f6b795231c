//! One page request: the visitor, the query, and in-process calls to the API.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{ConnectInfo, FromRequestParts as _, Path, Request};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use landfall_api::access::{CSRF_HEADER, Role, SESSION_COOKIE};
use landfall_api::routes::sessions::Identity;
use landfall_api::{ErrorReply, Page};
use landfall_connections::Masker;
use landfall_engine::{Engine, EngineError, Refusal, now};
use landfall_live::LiveForecast;
use landfall_project::Project;
use landfall_rules::SlaStatus;
use landfall_store::{Store, StoreError};
use landfall_web::{Block, Link, Pager};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::clock::Clock;
use crate::site::Site;

/// How many rows a list shows at once.
pub const ROWS: usize = 50;
const MAX_FORM_BYTES: usize = 8 << 20;
const FORM_TIMEOUT: Duration = Duration::from_secs(60);

pub type Result<T> = std::result::Result<T, PageError>;

pub struct PageError {
    pub status: StatusCode,
    pub message: String,
}

pub struct PageRequest {
    pub site: Arc<Site>,
    pub identity: Identity,
    pub clock: Clock,
    /// A preview's form.
    pub form: Map<String, Value>,
    masker: OnceLock<Masker>,
    request: Parts,
    segments: HashMap<String, String>,
    query: BTreeMap<String, String>,
}

impl PageRequest {
    /// Authenticates the user before reading any of the body.
    pub async fn begin(site: Arc<Site>, request: Request) -> Result<Arc<Self>> {
        let (mut request, body) = request.into_parts();
        let mut cookies = request.headers.get_all(header::COOKIE).iter();
        let has_session = cookies
            .any(|cookie| String::from_utf8_lossy(cookie.as_bytes()).contains(SESSION_COOKIE));
        // A user who has not logged in yet is not audited as a rejection.
        if !has_session && !request.headers.contains_key(header::AUTHORIZATION) {
            return Err(PageError::new(
                StatusCode::UNAUTHORIZED,
                "the session has ended; log in again",
            ));
        }
        let identity = call_api(&site, &request, Method::GET, "me", Body::empty()).await?;
        let mut form = Map::new();
        if request.method == Method::POST {
            let bytes = tokio::time::timeout(FORM_TIMEOUT, to_bytes(body, MAX_FORM_BYTES)).await;
            let bytes = bytes.ok().and_then(|read| read.ok());
            let bytes =
                bytes.ok_or(PageError::invalid("the form is over 8 MiB, or did not arrive"))?;
            form = serde_json::from_slice(&bytes).map_err(PageError::invalid)?;
        }
        let segments = Path::from_request_parts(&mut request, &()).await;
        let segments = segments.map(|Path(segments)| segments).unwrap_or_default();
        let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let query = query.into_owned().filter(|(_, value)| !value.trim().is_empty()).collect();
        let clock = Clock { zone: site.api.zone(), now: now() };
        Ok(Arc::new(Self {
            site,
            identity,
            clock,
            form,
            masker: OnceLock::new(),
            request,
            segments,
            query,
        }))
    }

    /// `path` is what follows `/api/v1/`.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        call_api(&self.site, &self.request, Method::GET, path, Body::empty()).await
    }

    /// With the CSRF token that the visitor sent, if any.
    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: impl Into<Value>) -> Result<T> {
        call_api(&self.site, &self.request, Method::POST, path, body.into().to_string().into())
            .await
    }

    /// Fetches the requested page of an API list, filtered by these query keys.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        keys: &[&str],
    ) -> Result<(Vec<T>, Option<Block>)> {
        let mut path = format!("{path}{}limit={ROWS}", if path.contains('?') { '&' } else { '?' });
        for key in keys.iter().chain(&["cursor"]) {
            path.extend(self.query(key).map(|value| path!("&{}={}", key, value)));
        }
        let Page { items, next } = self.get(&path).await?;
        let first = self.query("cursor").map(|_| Link::new("First", self.url_with("cursor", None)));
        let next = next.map(|next| Link::new("Next", self.url_with("cursor", Some(next))));
        let links: Vec<_> = first.into_iter().chain(next).collect();
        let pager =
            (!links.is_empty()).then(|| Block::Pager(Pager { place: String::new(), links }));
        Ok((items, pager))
    }

    /// Returns the requested page of an in-memory list. The query's `key` holds the position.
    pub fn slice<'a, T>(&self, key: &str, all: &'a [T], size: usize) -> (&'a [T], Option<Block>) {
        let last = all.len().saturating_sub(1) / size * size;
        let first = self.query(key).and_then(|text| text.parse().ok()).unwrap_or(0).min(last);
        let end = (first + size).min(all.len());
        let link = |text, at: usize| Link::new(text, self.url_with(key, Some(at.to_string())));
        let previous = (first > 0).then(|| link("Previous", first.saturating_sub(size)));
        let next = (end < all.len()).then(|| link("Next", end));
        let links: Vec<_> = previous.into_iter().chain(next).collect();
        let place = format!("{} to {end} of {}", first + 1, all.len());
        (&all[first..end], (!links.is_empty()).then_some(Block::Pager(Pager { place, links })))
    }

    /// This page's address, with one key of its query changed.
    pub fn url_with(&self, key: &str, value: Option<String>) -> String {
        let others = self.query.iter().filter(|(other, _)| *other != key);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(others).extend_pairs(value.map(|value| (key, value)));
        format!("{}?{}", self.request.uri.path(), query.finish())
    }

    /// Links to a group of pages, each with whether it is this one.
    pub fn siblings(&self, pages: &[(&str, &str)]) -> Vec<(Link, bool)> {
        let url_with = self.request.uri.path();
        pages.iter().map(|&(name, href)| (Link::new(name, href), href == url_with)).collect()
    }

    /// A `{name}` of the route's path.
    pub fn segment(&self, name: &str) -> &str {
        self.segments.get(name).map_or("", String::as_str)
    }

    pub fn id(&self) -> Result<i64> {
        let text = self.segment("id");
        text.parse().map_err(|_| PageError::not_found(format!("`{text}` is not an id")))
    }

    pub fn query(&self, key: &str) -> Option<&str> {
        self.query.get(key).map(|value| value.trim())
    }

    pub fn parsed<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        let bad = |_| PageError::invalid(format!("the address has a `{key}` that cannot be read"));
        self.query(key).map(|text| text.parse().map_err(bad)).transpose()
    }

    /// Only for choosing the buttons to show. The API decides what is allowed.
    pub fn has(&self, wanted: &Role) -> bool {
        self.roles().any(|role| role.covers(wanted))
    }

    pub fn can_operate(&self, owner: &Option<String>) -> bool {
        self.has(&Role::Operator(owner.clone()))
    }

    /// The scheduler that runs a workflow, if that is not Landfall.
    pub fn source_of(&self, workflow: &str) -> Option<String> {
        let project = self.site.api.project()?;
        Some(project.definitions.workflows.get(workflow)?.observed.as_ref()?.source.clone())
    }

    /// Returns whether the user may publish for at least one owner.
    pub fn can_publish(&self) -> bool {
        self.roles().any(|role| matches!(role, Role::Publisher(_) | Role::Admin))
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.identity.roles.iter().filter_map(|word| word.parse().ok())
    }

    pub fn engine(&self) -> &Engine {
        self.site.api.engine()
    }

    pub fn store(&self) -> &Store {
        self.engine().store()
    }

    pub fn live_forecast(&self) -> Option<Arc<LiveForecast>> {
        self.site.api.monitor().latest()
    }

    /// Returns the open SLAs, worst first.
    pub async fn sla_statuses(
        &self,
        live: &Option<Arc<LiveForecast>>,
    ) -> Result<Arc<Vec<SlaStatus>>> {
        let Some(live) = live else { return Ok(Arc::default()) };
        Ok(self.site.sla_statuses.of(self.store(), live).await?)
    }

    /// For free text that has not come through the API.
    pub fn mask(&self, text: &str) -> String {
        self.masker.get_or_init(|| self.site.api.masker()).mask(text)
    }

    pub fn project(&self) -> Result<Arc<Project>> {
        let advice = "nothing has been published yet; publish a project with `landfall publish`";
        self.site.api.project().ok_or(PageError::not_found(advice))
    }
}

async fn call_api<T: DeserializeOwned>(
    site: &Site,
    original: &Parts,
    method: Method,
    path: &str,
    body: Body,
) -> Result<T> {
    let mut request = Request::builder().method(method).uri(format!("/api/v1/{path}"));
    for name in [header::COOKIE.as_str(), header::AUTHORIZATION.as_str(), CSRF_HEADER] {
        for value in original.headers.get_all(name) {
            request = request.header(name, value);
        }
    }
    if let Some(peer) = original.extensions.get::<ConnectInfo<SocketAddr>>() {
        request = request.extension(*peer);
    }
    let (head, body) =
        site.call(request.body(body).map_err(PageError::invalid)?).await.into_parts();
    let bytes = to_bytes(body, usize::MAX).await.map_err(PageError::internal)?;
    if head.status.is_success() {
        return serde_json::from_slice(&bytes).map_err(PageError::internal);
    }
    let reply: ErrorReply = serde_json::from_slice(&bytes).map_err(PageError::internal)?;
    Err(PageError::new(head.status, reply.error.message))
}

impl PageError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<StoreError> for PageError {
    fn from(error: StoreError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the store failed: {error}"))
    }
}

impl From<EngineError> for PageError {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Refused(rejection @ Refusal::NotFound(_)) => Self::not_found(rejection),
            _ => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
        }
    }
}
