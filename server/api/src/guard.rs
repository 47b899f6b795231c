//! The middleware for every request: authentication, authorisation, limits and audit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody as _};
use axum::extract::{ConnectInfo, FromRequestParts as _, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt as _;
use landfall_engine::Owners;

use crate::Api;
use crate::access::{Caller, RequiredRole, Role};
use crate::audit::PendingAudit;
use crate::error::{ApiError, Result};
use crate::extract::Query;
use crate::idempotency::IdempotencyKey;

const DEFAULT_MAX_BODY_BYTES: usize = 1 << 20;
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ERROR_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct RoutePolicy {
    pub name: String,
    pub need: RequiredRole,
    pub max_body_bytes: usize,
    pub confidential: bool,
    pub has_secret_reply: bool,
    pub is_read_only: bool,
    /// Other keys are rejected, so that a misspelt filter does not select everything.
    pub query_keys: Option<Vec<String>>,
}

impl RoutePolicy {
    pub fn new(name: String, need: RequiredRole) -> Self {
        Self {
            name,
            need,
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            confidential: false,
            has_secret_reply: false,
            is_read_only: false,
            query_keys: None,
        }
    }
}

pub(crate) async fn guard(
    State((api, policy)): State<(Api, Arc<RoutePolicy>)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    // A separate task, so that a client disconnect cannot leave a change without its audit entry.
    let handled = tokio::spawn(async move {
        let began = Instant::now();
        let (parts, body) = request.into_parts();
        let mut record = PendingAudit::new(&policy, &parts, peer);
        let answered = async {
            let (request, key) = admit(&api, &policy, parts, body, &mut record).await?;
            let handler = async { masked(&api, &policy, next.run(request).await) };
            match key {
                Some(key) => key.run_once(&api, handler).await,
                None => Ok(handler.await),
            }
        };
        let refused = |rejection: ApiError| masked(&api, &policy, rejection.into_response());
        let (head, body) = answered.await.unwrap_or_else(refused).into_parts();
        record.close(&api, &head).await;
        api.metrics().count_request(&policy.name, head.status, began.elapsed());
        Response::from_parts(head, body)
    });
    let broken = |_| ApiError::internal("the handler panicked; see the service's log");
    let mut response = handled.await.map_err(broken).into_response();
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// The caller is checked before a byte of the body is read.
async fn admit(
    api: &Api,
    policy: &RoutePolicy,
    mut parts: Parts,
    body: Body,
    record: &mut PendingAudit,
) -> Result<(Request, Option<IdempotencyKey>)> {
    if policy.need != RequiredRole::Nothing {
        let caller = Caller::authenticate(api, &parts.headers).await?;
        record.set_caller(&caller);
        api.refresh().await;
        if !parts.method.is_safe() {
            caller.check_csrf(&parts.headers)?;
        }
        caller.roles.check(policy.need)?;
        if policy.need == RequiredRole::Publisher && !parts.method.is_safe() && !policy.is_read_only
        {
            check_isolation(api, &caller)?;
        }
        parts.extensions.insert(caller);
        check_query(policy, &mut parts).await?;
    }
    if parts.method.is_safe() {
        return Ok((Request::from_parts(parts, Body::empty()), None));
    }
    let body = read(body, policy.max_body_bytes).await?;
    record.open(api, (!policy.confidential).then_some(&body)).await?;
    let key = IdempotencyKey::of(policy, &parts, &body).await?;
    Ok((Request::from_parts(parts, body.into()), key))
}

/// A task that can read the service's files can make itself an admin, and so can its publisher.
fn check_isolation(api: &Api, caller: &Caller) -> Result<()> {
    let worker = &api.engine().settings().worker;
    if worker.isolates && worker.isolation_error.get().is_none() {
        return Ok(());
    }
    let project = api.project();
    let has_account = |owner: &String| {
        let owners = project.as_ref().map(|project| &project.settings.owners);
        owners.and_then(|owners| owners.get(owner)).is_some_and(|owner| owner.run_as.is_some())
    };
    // A publisher for all owners could remove a `run_as`.
    match caller.publisher().owners {
        Owners::Only(owners) if owners.iter().all(has_account) => Ok(()),
        _ => caller.roles.require(
            &Role::Admin,
            "tasks are not isolated from this service, so publishing for an owner with no `run_as`",
        ),
    }
}

async fn check_query(policy: &RoutePolicy, parts: &mut Parts) -> Result<()> {
    let Some(known) = &policy.query_keys else { return Ok(()) };
    let Query(pairs) = Query::<Vec<(String, String)>>::from_request_parts(parts, &()).await?;
    let Some((key, _)) = pairs.iter().find(|(key, _)| !known.contains(key)) else { return Ok(()) };
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    Err(ApiError::invalid(format!("unknown query parameter `{key}`; this route takes {known}")))
}

async fn read(body: Body, max_bytes: usize) -> Result<Bytes> {
    let too_large = || {
        let message = format!("the body is larger than this route's limit of {max_bytes} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    };
    let stalled =
        |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body stopped arriving");
    let declared = body.size_hint().lower();
    if declared > max_bytes as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::with_capacity(declared as usize));
    while let Some(chunk) =
        tokio::time::timeout(BODY_READ_TIMEOUT, chunks.next()).await.map_err(stalled)?
    {
        let chunk = chunk.map_err(|error| ApiError::invalid(format!("the body broke: {error}")))?;
        if bytes.len() + chunk.len() > max_bytes {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

/// An error may quote the request, a database or a file, and so a secret.
fn masked(api: &Api, policy: &RoutePolicy, response: Response) -> Response {
    let Some(mut error) = response.extensions().get::<ApiError>().cloned() else { return response };
    error.message = crate::audit::truncated(api.masker().mask(&error.message), MAX_ERROR_BYTES);
    // Otherwise each health probe of an unhealthy node would log a line.
    if response.status().is_server_error() && policy.name != "get_health" {
        api.warn(&format!("a request failed: {}", error.message));
    }
    let (extensions, mut masked) = (response.into_parts().0.extensions, error.into_response());
    let newer = std::mem::replace(masked.extensions_mut(), extensions);
    masked.extensions_mut().extend(newer);
    masked
}
