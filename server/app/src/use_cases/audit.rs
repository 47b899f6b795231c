//! Reading the audit log.

use landfall_store::{AuditFilter, AuditKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::Admin;
use crate::audit::PREVIEW;
use crate::parse::optional_moment;
use crate::{Call, Page, Paging, Result, Search};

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
    /// Whether the request was a dry run.
    #[serde(default)]
    pub is_preview: bool,
    /// The reply's status. Null if the node stopped first: the change may have been made.
    pub status: Option<u16>,
    /// What was created, or why the request was refused.
    pub detail: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    pub actor: Option<String>,
    pub action: Option<String>,
    /// A part of the actor, the action or the path, in any case.
    pub search: Option<String>,
    /// RFC 3339.
    pub since: Option<String>,
    /// Whether the status is 400 or above.
    pub refused: Option<bool>,
}

pub async fn list_audit(
    call: &Call<Admin>,
    AuditQuery { actor, action, search, since, refused }: AuditQuery,
    paging: Paging,
) -> Result<Page<AuditEntry>> {
    let since = optional_moment("since", since)?;
    let search = Search::new(search.as_deref())?.and(search).map(|text| text.trim().to_owned());
    let (filter, zone) = (AuditFilter { actor, action, search, since, refused }, call.zone());
    let before = paging.after()?.map(AuditKey);
    let entries = call.store().audit_entries(&filter, before, paging.fetch_limit()).await?;
    Ok(paging.page(entries, |entry| entry.id).map(|entry| AuditEntry {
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
    }))
}
