//! Passes each request through the application's checks, limits its size, and counts it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody as _};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt as _;
use futures_util::future::BoxFuture;
use landfall_app::access::Client;
use landfall_app::access::policy::{Effect, Needs};
use landfall_app::{
    App, AppError, Call, Context, ErrorKind, IDEMPOTENCY_HEADER, IdempotencyKey, Result,
};

use crate::incoming::{self, Incoming};
use crate::metrics::Metrics;

const DEFAULT_MAX_BODY_BYTES: usize = 1 << 20;
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The state of the router.
pub(crate) type Api = (App, Arc<Metrics>);

pub(crate) type Handler<R, E> = fn(Call<R, E>, Incoming) -> BoxFuture<'static, Result<Response>>;

/// A route's name, and the limits on its requests.
#[derive(Clone, Default)]
pub(crate) struct Guard {
    pub action: &'static str,
    pub max_body_bytes: Option<usize>,
    /// Other keys are rejected, so that a misspelt filter does not select everything.
    pub query_keys: Option<Vec<String>>,
}

impl Guard {
    pub async fn run<R: Needs, E: Effect>(
        self,
        (app, metrics): Api,
        request: Request,
        handler: Handler<R, E>,
    ) -> Response {
        // A separate task, so that a disconnect cannot leave a change without its audit entry.
        let handled = tokio::spawn(async move {
            let started = Instant::now();
            let response = self.handle(app, request, handler).await.unwrap_or_else(error_response);
            metrics.count_request(self.action, response.status(), started.elapsed());
            response
        });
        let panicked = |_| AppError::internal("the handler panicked; see the service's log");
        let mut response = handled.await.map_err(panicked).unwrap_or_else(error_response);
        for (name, value) in [
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
        ] {
            response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
        }
        response
    }

    async fn handle<R: Needs, E: Effect>(
        &self,
        app: App,
        request: Request,
        handler: Handler<R, E>,
    ) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let client = head.extensions.remove::<Client>().expect("`serve` adds the client");
        let (path, is_submission) = (head.uri.path().to_owned(), !head.method.is_safe());
        let request = landfall_app::Request { action: self.action, path, is_submission };
        let query_check = self.check_query(&head);
        // The application awaits this only after it has checked the caller.
        let body = async move {
            query_check?;
            let max_bytes = self.max_body_bytes.unwrap_or(DEFAULT_MAX_BODY_BYTES);
            if is_submission { read(body, max_bytes).await } else { Ok(Vec::new()) }
        };
        let respond = move |call, body: Vec<u8>| async move {
            let response = run_once(call, Incoming { head, body: body.into() }, handler).await?;
            Ok((response.status().as_u16(), response))
        };
        Context::new(app, client).handle(request, body, respond).await
    }

    fn check_query(&self, head: &Parts) -> Result<()> {
        let Some(known) = &self.query_keys else { return Ok(()) };
        let pairs: Vec<(String, String)> = incoming::query(head)?;
        let Some((key, _)) = pairs.iter().find(|(key, _)| !known.contains(key)) else {
            return Ok(());
        };
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        Err(AppError::invalid(format!("unknown query parameter `{key}`; this route takes {known}")))
    }
}

/// Runs the handler, unless the request's idempotency key already has a reply.
async fn run_once<R: Needs, E: Effect>(
    call: Call<R, E>,
    request: Incoming,
    handler: Handler<R, E>,
) -> Result<Response> {
    let Parts { method, uri, headers, .. } = &request.head;
    let key = headers.get(IDEMPOTENCY_HEADER).map(|key| key.to_str().unwrap_or_default());
    let key = IdempotencyKey::of(&call, key, format!("{method} {uri}"), request.body.clone());
    let Some(key) = key.await? else { return handler(call, request).await };
    if let Some((status, reply)) = key.claim(&call).await? {
        let headers = [("content-type", "application/json"), ("idempotent-replayed", "true")];
        return Ok((status_code(status), headers, reply).into_response());
    }
    let (head, body) = match handler(call.clone(), request).await {
        Ok(response) => response.into_parts(),
        Err(error) => return Err(key.record_error(&call, error).await),
    };
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(AppError::internal)?;
    key.record(&call, head.status.as_u16(), body.to_vec()).await;
    Ok(Response::from_parts(head, body.into()))
}

async fn read(body: Body, max_bytes: usize) -> Result<Vec<u8>> {
    let too_large = || {
        let message = format!("the body is larger than this route's limit of {max_bytes} bytes");
        AppError::new(ErrorKind::TooLarge, message)
    };
    let stalled = |_| AppError::new(ErrorKind::Timeout, "the body stopped arriving");
    let declared = body.size_hint().lower();
    if declared > max_bytes as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::with_capacity(declared as usize));
    while let Some(chunk) =
        tokio::time::timeout(BODY_READ_TIMEOUT, chunks.next()).await.map_err(stalled)?
    {
        let chunk = chunk.map_err(|error| AppError::invalid(format!("the body broke: {error}")))?;
        if bytes.len() + chunk.len() > max_bytes {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn error_response(error: AppError) -> Response {
    let challenge = (error.kind == ErrorKind::Unauthenticated)
        .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
    let wait =
        error.retry_after.map(|wait| [(header::RETRY_AFTER, wait.as_seconds().ceil() as i64)]);
    (status_code(error.kind.status()), challenge, wait, axum::Json(error.reply())).into_response()
}

fn status_code(status: u16) -> StatusCode {
    StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}
