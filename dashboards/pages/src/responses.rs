//! Turns pages, fragments, assets and errors into HTTP responses.

use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use landfall_app::{App, AppError, ErrorBody, ErrorKind, ErrorReply, Result};
use landfall_web::{
    Block, Fragment, Link, POLICY, Page, Section, Tone, Visitor, address, asset, word,
};

use crate::page_request::PageRequest;

pub type Route = MethodRouter<App>;

pub fn page<F>(handler: fn(PageRequest) -> F) -> Route
where
    F: Future<Output = Result<Page>> + Send + 'static,
{
    get(move |State(app), request| full_page(app, request, handler))
}

/// Serves sections that a page's script requests.
pub fn fragment<F>(handler: fn(PageRequest) -> F) -> Route
where
    F: Future<Output = Result<Vec<Section>>> + Send + 'static,
{
    get(move |State(app), request| sections(app, request, handler))
}

/// Serves a fragment that previews the effect of a form's values.
pub fn preview<F>(handler: fn(PageRequest) -> F) -> Route
where
    F: Future<Output = Result<Vec<Section>>> + Send + 'static,
{
    post(move |State(app), request| sections(app, request, handler))
}

async fn full_page<F>(app: App, request: Request, handler: fn(PageRequest) -> F) -> Response
where
    F: Future<Output = Result<Page>>,
{
    let here = request.uri().to_string();
    match PageRequest::begin(app, request).await {
        Ok(request) => {
            let result = handler(request.clone()).await;
            render_page(Some(&request), result.map_err(|error| request.report(error)))
        }
        Err(error) if error.kind != ErrorKind::Unauthenticated => render_page(None, Err(error)),
        Err(_) if here == "/" => Redirect::to(&address("/login")).into_response(),
        Err(_) => Redirect::to(&address(&path!("/login?next={}", here))).into_response(),
    }
}

async fn sections<F>(app: App, request: Request, handler: fn(PageRequest) -> F) -> Response
where
    F: Future<Output = Result<Vec<Section>>>,
{
    let result = async {
        let request = PageRequest::begin(app, request).await?;
        handler(request.clone()).await.map_err(|error| request.report(error))
    };
    match result.await {
        Ok(sections) => html(Fragment(sections)),
        Err(AppError { kind, message, .. }) => {
            let error = ErrorBody { code: "refused".to_owned(), message };
            (status_of(kind), axum::Json(ErrorReply { error })).into_response()
        }
    }
}

fn status_of(kind: ErrorKind) -> StatusCode {
    StatusCode::from_u16(kind.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn render_page(request: Option<&PageRequest>, result: Result<Page>) -> Response {
    let status = result.as_ref().map_or_else(|error| status_of(error.kind), |_| StatusCode::OK);
    let mut page = result.unwrap_or_else(|AppError { message, .. }| {
        let title = word(status.canonical_reason().unwrap_or("Error"));
        let message = crate::text::sentence(&message);
        let home_link = Link::new(t!("Go to tonight's SLAs"), "/");
        let section =
            Section::new("refusal", "").with(Block::notice(Tone::Bad, message, home_link));
        Page { title, ..Page::default() }.with(section)
    });
    page.visitor = request.map(|request| Visitor {
        name: request.identity.name.clone(),
        csrf_token: request.identity.csrf_token.clone().unwrap_or_default(),
        zone: request.clock.zone.iana_name().unwrap_or("UTC").to_owned(),
    });
    (status, html(page)).into_response()
}

pub fn html(markup: impl ToString) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    (headers, Html(markup.to_string())).into_response()
}

/// Serves this node's asset even if another version is requested, as in a rolling upgrade.
pub async fn serve_asset(Path((version, name)): Path<(String, String)>) -> Response {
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

/// Gives a browser an HTML error for an unknown URL, instead of the API's JSON.
pub async fn unknown_page(State(app): State<App>, request: Request, api: Next) -> Response {
    let accepted = request.headers().get(header::ACCEPT).map(HeaderValue::as_bytes);
    let is_browsing = accepted.is_some_and(|kinds| kinds.starts_with(b"text/html"));
    let first = request.uri().path().split('/').nth(1);
    if !is_browsing || matches!(first, Some("api" | "ack" | "healthz" | "metrics")) {
        return api.run(request).await;
    }
    full_page(app, request, |_| async { Err(AppError::not_found(t!("there is no such page"))) })
        .await
}
