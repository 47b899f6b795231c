//! What every request passes through: who is calling, whether they may, and the record of it.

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
use crate::access::{Caller, Need, Role};
use crate::audit::Record;
use crate::error::{ApiError, Result};
use crate::extract::Query;
use crate::idempotency::IdempotencyKey;

const USUAL_LARGEST_BODY: usize = 1 << 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const LONGEST_ERROR: usize = 64 << 10;

#[derive(Clone)]
pub(crate) struct Rule {
    pub name: String,
    pub need: Need,
    pub largest_body: usize,
    pub confidential: bool,
    pub has_secret_reply: bool,
    pub is_question: bool,
    /// Any other is refused, so that a misspelt filter does not select everything.
    pub query_keys: Option<Vec<String>>,
}

impl Rule {
    pub fn new(name: String, need: Need) -> Self {
        Self {
            name,
            need,
            largest_body: USUAL_LARGEST_BODY,
            confidential: false,
            has_secret_reply: false,
            is_question: false,
            query_keys: None,
        }
    }
}

pub(crate) async fn guard(
    State((api, rule)): State<(Api, Arc<Rule>)>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    // A task of its own, so that a caller who hangs up cannot part a change from its record.
    let handled = tokio::spawn(async move {
        let began = Instant::now();
        let (parts, body) = request.into_parts();
        let mut record = Record::new(&rule, &parts, peer);
        let answered = async {
            let (request, key) = admit(&api, &rule, parts, body, &mut record).await?;
            let handler = async { masked(&api, &rule, next.run(request).await) };
            match key {
                Some(key) => key.once(&api, handler).await,
                None => Ok(handler.await),
            }
        };
        let refused = |refusal: ApiError| masked(&api, &rule, refusal.into_response());
        let (head, body) = answered.await.unwrap_or_else(refused).into_parts();
        record.close(&api, &head).await;
        api.metrics().count_request(&rule.name, head.status, began.elapsed());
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
    rule: &Rule,
    mut parts: Parts,
    body: Body,
    record: &mut Record,
) -> Result<(Request, Option<IdempotencyKey>)> {
    if rule.need != Need::Nothing {
        let caller = Caller::recognise(api, &parts.headers).await?;
        record.by(&caller);
        api.refresh().await;
        if !parts.method.is_safe() {
            caller.check_csrf(&parts.headers)?;
        }
        caller.roles.meet(rule.need)?;
        if rule.need == Need::Publisher && !parts.method.is_safe() && !rule.is_question {
            check_isolation(api, &caller)?;
        }
        parts.extensions.insert(caller);
        check_query(rule, &mut parts).await?;
    }
    if parts.method.is_safe() {
        return Ok((Request::from_parts(parts, Body::empty()), None));
    }
    let body = read(body, rule.largest_body).await?;
    record.open(api, (!rule.confidential).then_some(&body)).await?;
    let key = IdempotencyKey::of(rule, &parts, &body).await?;
    Ok((Request::from_parts(parts, body.into()), key))
}

/// A task that can read the service's files can make itself an admin, and so can its publisher.
fn check_isolation(api: &Api, caller: &Caller) -> Result<()> {
    let worker = &api.engine().settings().worker;
    if worker.isolates && worker.exposure.get().is_none() {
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

async fn check_query(rule: &Rule, parts: &mut Parts) -> Result<()> {
    let Some(known) = &rule.query_keys else { return Ok(()) };
    let Query(pairs) = Query::<Vec<(String, String)>>::from_request_parts(parts, &()).await?;
    let Some((key, _)) = pairs.iter().find(|(key, _)| !known.contains(key)) else { return Ok(()) };
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    Err(ApiError::invalid(format!("unknown query parameter `{key}`; this route takes {known}")))
}

async fn read(body: Body, largest: usize) -> Result<Bytes> {
    let too_large = || {
        let message = format!("the body is larger than this route's limit of {largest} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    };
    let stalled =
        |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body stopped arriving");
    let declared = body.size_hint().lower();
    if declared > largest as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::with_capacity(declared as usize));
    while let Some(chunk) =
        tokio::time::timeout(LONGEST_SILENCE, chunks.next()).await.map_err(stalled)?
    {
        let chunk = chunk.map_err(|error| ApiError::invalid(format!("the body broke: {error}")))?;
        if bytes.len() + chunk.len() > largest {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

/// An error may quote the request, a database or a file, and so a secret.
fn masked(api: &Api, rule: &Rule, response: Response) -> Response {
    let Some(mut error) = response.extensions().get::<ApiError>().cloned() else { return response };
    error.message = crate::audit::shortened(api.masker().mask(&error.message), LONGEST_ERROR);
    // Otherwise each probe of a node that is unwell would add a line.
    if response.status().is_server_error() && rule.name != "get_health" {
        api.warn(&format!("a request failed: {}", error.message));
    }
    let (extensions, mut masked) = (response.into_parts().0.extensions, error.into_response());
    let newer = std::mem::replace(masked.extensions_mut(), extensions);
    masked.extensions_mut().extend(newer);
    masked
}
