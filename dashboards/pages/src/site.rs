//! The router: pages in front, and the API behind them.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use hyper::service::Service as _;
use hyper_util::service::TowerToHyperService;
use landfall_api::{Api, ErrorBody, ErrorReply};
use landfall_web::{Block, Fragment, Link, POLICY, Page, Section, Tone, Visitor, asset};

use crate::page_request::{PageError, PageRequest, Result};
use crate::pages;
use crate::sla_status_cache::SlaStatusCache;

pub struct Site {
    pub api: Api,
    routes: TowerToHyperService<Router>,
    pub sla_statuses: Arc<SlaStatusCache>,
}

pub type Route = MethodRouter<Arc<Site>>;

/// Every route of the service. It needs a runtime with several threads.
pub fn router(api: &Api) -> Router {
    let routes = TowerToHyperService::new(landfall_api::router(api));
    let site = Site { api: api.clone(), routes, sla_statuses: SlaStatusCache::start(api) };
    let login = |request: Request| async move { html(pages::access::login(request.uri())) };
    (pages::routes().into_iter())
        .fold(Router::new(), |router, (path, route)| router.route(path, route))
        .route("/login", get(login))
        .route("/assets/{version}/{name}", get(serve_asset))
        .fallback(forward_to_api)
        .with_state(Arc::new(site))
}

impl Site {
    pub async fn call(&self, request: Request) -> Response {
        let Ok(response) = self.routes.call(request).await;
        response
    }

    /// The store's and the engine's errors may quote a secret.
    fn masked(&self, error: PageError) -> PageError {
        PageError { message: self.api.masker().mask(&error.message), ..error }
    }
}

pub fn page<F>(handler: fn(Arc<PageRequest>) -> F) -> Route
where
    F: Future<Output = Result<Page>> + Send + 'static,
{
    get(move |State(site): State<Arc<Site>>, request: Request| async move {
        let here = request.uri().to_string();
        match PageRequest::begin(Arc::clone(&site), request).await {
            Ok(page_request) => {
                let result = handler(Arc::clone(&page_request)).await;
                render_page(Some(&page_request), result.map_err(|error| site.masked(error)))
            }
            Err(error) => login_or_error(error, &here),
        }
    })
}

/// Sections that a page's script asks for.
pub fn fragment<F>(handler: fn(Arc<PageRequest>) -> F) -> Route
where
    F: Future<Output = Result<Vec<Section>>> + Send + 'static,
{
    get(move |State(site), request| sections(site, request, handler))
}

/// Serves a fragment that previews the effect of a form's values.
pub fn preview<F>(handler: fn(Arc<PageRequest>) -> F) -> Route
where
    F: Future<Output = Result<Vec<Section>>> + Send + 'static,
{
    post(move |State(site), request| sections(site, request, handler))
}

async fn sections<F>(
    site: Arc<Site>,
    request: Request,
    handler: fn(Arc<PageRequest>) -> F,
) -> Response
where
    F: Future<Output = Result<Vec<Section>>>,
{
    let result = async { handler(PageRequest::begin(Arc::clone(&site), request).await?).await };
    match result.await.map_err(|error| site.masked(error)) {
        Ok(sections) => html(Fragment(sections)),
        Err(PageError { status, message }) => {
            let error = ErrorBody { code: "refused".to_owned(), message };
            (status, axum::Json(ErrorReply { error })).into_response()
        }
    }
}

fn login_or_error(error: PageError, here: &str) -> Response {
    match (error.status, here) {
        (StatusCode::UNAUTHORIZED, "/") => Redirect::to("/login").into_response(),
        (StatusCode::UNAUTHORIZED, _) => {
            Redirect::to(&path!("/login?next={}", here)).into_response()
        }
        _ => render_page(None, Err(error)),
    }
}

fn render_page(request: Option<&PageRequest>, result: Result<Page>) -> Response {
    let status = result.as_ref().map_or_else(|error| error.status, |_| StatusCode::OK);
    let mut page = result.unwrap_or_else(|PageError { status, message }| {
        let title = status.canonical_reason().unwrap_or("Error").to_owned();
        let message = crate::text::sentence(&message);
        let way_out = Link::new("Go to tonight's SLAs", "/");
        let section = Section::new("refusal", "").with(Block::notice(Tone::Bad, message, way_out));
        Page { title, ..Page::default() }.with(section)
    });
    page.visitor = request.map(|request| Visitor {
        name: request.identity.name.clone(),
        csrf_token: request.identity.csrf_token.clone().unwrap_or_default(),
        zone: request.clock.zone.iana_name().unwrap_or("UTC").to_owned(),
    });
    (status, html(page)).into_response()
}

fn html(markup: impl ToString) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    (headers, Html(markup.to_string())).into_response()
}

/// Serves this node's asset even if another version is requested, as in a rolling upgrade.
async fn serve_asset(Path((version, name)): Path<(String, String)>) -> Response {
    let Some((asset, is_exact)) = asset(&version, &name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let cache_control = if is_exact { "public, max-age=31536000, immutable" } else { "no-store" };
    let headers = [
        (header::CONTENT_TYPE, asset.media_type),
        (header::CACHE_CONTROL, cache_control),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, asset.text).into_response()
}

/// A browser that has mistyped a page's address gets a page, and not the API's JSON.
async fn forward_to_api(State(site): State<Arc<Site>>, request: Request) -> Response {
    let accepted = request.headers().get(header::ACCEPT).map(HeaderValue::as_bytes);
    let is_browsing = accepted.is_some_and(|kinds| kinds.starts_with(b"text/html"));
    let first = request.uri().path().split('/').nth(1);
    if !is_browsing || matches!(first, Some("api" | "ack" | "healthz" | "metrics")) {
        return site.call(request).await;
    }
    let here = request.uri().to_string();
    match PageRequest::begin(site, request).await {
        Ok(page_request) => {
            render_page(Some(&page_request), Err(PageError::not_found("there is no such page")))
        }
        Err(error) => login_or_error(error, &here),
    }
}
