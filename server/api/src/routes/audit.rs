//! Reading the audit log.

use axum::extract::State;
use landfall_store::{AuditFilter, AuditKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::access::RequiredRole;
use crate::audit::PREVIEW;
use crate::error::Result;
use crate::extract::{Json, Query, moment};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, Page};

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(RequiredRole::Admin, routes!(list_audit))]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    #[schema(format = DateTime)]
    pub at: String,
    /// Null if the caller was not recognised.
    pub actor: Option<String>,
    /// The id of the token or session.
    pub token: Option<String>,
    pub address: String,
    /// The route's `operationId`.
    pub action: String,
    pub path: String,
    /// The body, unless it holds a password or files.
    pub request: Option<String>,
    /// Whether it only asked what would happen, with `dry_run`.
    #[serde(default)]
    pub is_preview: bool,
    /// The reply's status. Null if the node stopped first: the change may have been made.
    pub status: Option<u16>,
    /// What was made, or why the request was refused.
    pub detail: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    pub actor: Option<String>,
    pub action: Option<String>,
    /// RFC 3339.
    pub since: Option<String>,
    /// Whether the status is 400 or above.
    pub refused: Option<bool>,
}

/// List requests for changes, and refusals of access
#[utoipa::path(get, path = "/api/v1/audit", tag = "access", params(AuditQuery, Paging),
    responses((status = OK, description = "Newest first", body = Page<AuditEntry>)))]
async fn list_audit(
    State(api): State<Api>,
    Query(AuditQuery { actor, action, since, refused }): Query<AuditQuery>,
    paging: Paging,
) -> Result<Json<Page<AuditEntry>>> {
    let since = since.map(|text| moment("since", &text)).transpose()?;
    let (filter, zone) = (AuditFilter { actor, action, since, refused }, api.zone());
    let before = paging.after()?.map(AuditKey);
    let entries = api.store().audit_entries(&filter, before, paging.fetch_limit()).await?;
    Ok(Json(paging.page(entries, |entry| entry.id).map(|entry| AuditEntry {
        id: entry.id.0,
        at: entry.at.rfc3339(&zone),
        actor: entry.actor,
        token: entry.token,
        address: entry.address,
        action: entry.action,
        path: entry.path,
        is_preview: entry.detail.as_deref() == Some(PREVIEW),
        request: entry.request,
        status: entry.status,
        detail: entry.detail,
    })))
}
