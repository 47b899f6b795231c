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

use crate::pages;
use crate::standings::Standings;
use crate::visit::{Result, Trouble, Visit};

pub struct Site {
    pub api: Api,
    routes: TowerToHyperService<Router>,
    pub standings: Arc<Standings>,
}

pub type Route = MethodRouter<Arc<Site>>;

/// Every route of the service. It needs a runtime with several threads.
pub fn router(api: &Api) -> Router {
    let routes = TowerToHyperService::new(landfall_api::router(api));
    let site = Site { api: api.clone(), routes, standings: Standings::start(api) };
    let login = |request: Request| async move { html(pages::access::login(request.uri())) };
    (pages::routes().into_iter())
        .fold(Router::new(), |router, (path, route)| router.route(path, route))
        .route("/login", get(login))
        .route("/assets/{version}/{name}", get(serve_asset))
        .fallback(pass_on)
        .with_state(Arc::new(site))
}

impl Site {
    pub async fn call(&self, request: Request) -> Response {
        let Ok(response) = self.routes.call(request).await;
        response
    }

    /// The store's and the engine's errors may quote a secret.
    fn masked(&self, trouble: Trouble) -> Trouble {
        Trouble { message: self.api.masker().mask(&trouble.message), ..trouble }
    }
}

pub fn page<F>(handler: fn(Arc<Visit>) -> F) -> Route
where
    F: Future<Output = Result<Page>> + Send + 'static,
{
    get(move |State(site): State<Arc<Site>>, request: Request| async move {
        let here = request.uri().to_string();
        match Visit::begin(Arc::clone(&site), request).await {
            Ok(visit) => {
                let made = handler(Arc::clone(&visit)).await;
                framed(Some(&visit), made.map_err(|trouble| site.masked(trouble)))
            }
            Err(trouble) => turned_away(trouble, &here),
        }
    })
}

/// Sections that a page's script asks for.
pub fn fragment<F>(handler: fn(Arc<Visit>) -> F) -> Route
where
    F: Future<Output = Result<Vec<Section>>> + Send + 'static,
{
    get(move |State(site), request| sections(site, request, handler))
}

/// The same, given a form's values, of which it says what would come.
pub fn preview<F>(handler: fn(Arc<Visit>) -> F) -> Route
where
    F: Future<Output = Result<Vec<Section>>> + Send + 'static,
{
    post(move |State(site), request| sections(site, request, handler))
}

async fn sections<F>(site: Arc<Site>, request: Request, handler: fn(Arc<Visit>) -> F) -> Response
where
    F: Future<Output = Result<Vec<Section>>>,
{
    let made = async { handler(Visit::begin(Arc::clone(&site), request).await?).await };
    match made.await.map_err(|trouble| site.masked(trouble)) {
        Ok(sections) => html(Fragment(sections)),
        Err(Trouble { status, message }) => {
            let error = ErrorBody { code: "refused".to_owned(), message };
            (status, axum::Json(ErrorReply { error })).into_response()
        }
    }
}

fn turned_away(trouble: Trouble, here: &str) -> Response {
    match (trouble.status, here) {
        (StatusCode::UNAUTHORIZED, "/") => Redirect::to("/login").into_response(),
        (StatusCode::UNAUTHORIZED, _) => {
            Redirect::to(&path!("/login?next={}", here)).into_response()
        }
        _ => framed(None, Err(trouble)),
    }
}

fn framed(visit: Option<&Visit>, made: Result<Page>) -> Response {
    let status = made.as_ref().map_or_else(|trouble| trouble.status, |_| StatusCode::OK);
    let mut page = made.unwrap_or_else(|Trouble { status, message }| {
        let title = status.canonical_reason().unwrap_or("Error").to_owned();
        let message = crate::words::sentence(&message);
        let way_out = Link::new("Go to tonight's SLAs", "/");
        let section = Section::new("refusal", "").with(Block::notice(Tone::Bad, message, way_out));
        Page { title, ..Page::default() }.with(section)
    });
    page.visitor = visit.map(|visit| Visitor {
        name: visit.identity.name.clone(),
        csrf_token: visit.identity.csrf_token.clone().unwrap_or_default(),
        zone: visit.clock.zone.iana_name().unwrap_or("UTC").to_owned(),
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

/// While nodes differ in version, one may be asked for another's assets, and gives its own.
async fn serve_asset(Path((version, name)): Path<(String, String)>) -> Response {
    let Some((asset, is_exact)) = asset(&version, &name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let keeping = if is_exact { "public, max-age=31536000, immutable" } else { "no-store" };
    let headers = [
        (header::CONTENT_TYPE, asset.media_type),
        (header::CACHE_CONTROL, keeping),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, asset.text).into_response()
}

/// A browser that has mistyped a page's address gets a page, and not the API's JSON.
async fn pass_on(State(site): State<Arc<Site>>, request: Request) -> Response {
    let accepted = request.headers().get(header::ACCEPT).map(HeaderValue::as_bytes);
    let is_browsing = accepted.is_some_and(|kinds| kinds.starts_with(b"text/html"));
    let first = request.uri().path().split('/').nth(1);
    if !is_browsing || matches!(first, Some("api" | "ack" | "healthz" | "metrics")) {
        return site.call(request).await;
    }
    let here = request.uri().to_string();
    match Visit::begin(site, request).await {
        Ok(visit) => framed(Some(&visit), Err(Trouble::not_found("there is no such page"))),
        Err(trouble) => turned_away(trouble, &here),
    }
}
