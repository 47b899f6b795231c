//! The call by which a git server says that something was pushed.

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::IntoResponse;
use serde_json::json;
use utoipa_axum::routes;

use crate::Api;
use crate::access::RequiredRole;
use crate::error::{ApiError, Result};
use crate::extract::Json;
use crate::route::Route;

/// Anyone may send this much. A push that is described at greater length is found by polling.
const MAX_BODY_BYTES: usize = 4 << 20;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Nothing, routes!(git_pushed))
            .confidential()
            .max_body_bytes(MAX_BODY_BYTES),
    ]
}

/// Have the service look at its git branch now
///
/// For a push hook. In place of a token it takes the hook's secret, as GitLab's `X-Gitlab-Token`
/// or as GitHub's `X-Hub-Signature-256` of the body.
#[utoipa::path(post, path = "/api/v1/hooks/git", tag = "releases",
    request_body(content = Object, description = "Whatever the git server sends"),
    responses((status = ACCEPTED, description = "It will look", body = Object)))]
async fn git_pushed(
    State(api): State<Api>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<impl IntoResponse> {
    let hook = api.settings().push_hook.as_ref().ok_or_else(|| {
        ApiError::not_found(
            "the hook needs a service started with --git and LANDFALL_GIT_HOOK_SECRET",
        )
    })?;
    let header = |name| headers.get(name).map(HeaderValue::as_bytes);
    if !hook.accept(&body, header("x-gitlab-token"), header("x-hub-signature-256")) {
        let message = "neither X-Gitlab-Token nor X-Hub-Signature-256 matches the hook's secret";
        return Err(ApiError::unauthenticated(message));
    }
    Ok((StatusCode::ACCEPTED, Json(json!({}))))
}
