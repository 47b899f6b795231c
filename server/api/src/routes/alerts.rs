//! Listing and acknowledging alerts. Any node answers, from the store.

use std::collections::BTreeMap;

use axum::extract::State;
use landfall_alerting::{Muting, Tracked, label};
use landfall_engine::now;
use landfall_model::time::Moment;
use landfall_notifier::{muting, tracked};
use landfall_store::AlertRecord;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::access::{Caller, RequiredRole, Role};
use crate::api::ReplyFormatter;
use crate::error::{ApiError, Result};
use crate::extract::{Json, Path, Query};
use crate::paging::Paging;
use crate::route::Route;
use crate::{Api, MAX_PAGE_SIZE, Page};

const MAX_COMMENT_CHARS: usize = 1000;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(RequiredRole::Viewer, routes!(list_alerts)),
        Route::new(RequiredRole::Viewer, routes!(get_alert)),
        Route::new(RequiredRole::Operator, routes!(acknowledge_alert)),
    ]
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    /// An alert that fires again after it was resolved gets a new id.
    pub id: String,
    /// `firing` or `resolved`.
    pub state: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    #[schema(format = DateTime)]
    pub started_at: String,
    #[schema(format = DateTime)]
    pub ended_at: Option<String>,
    pub acknowledged: Option<Acknowledgement>,
    /// The ids of the silences that hold it back.
    pub silenced_by: Vec<i64>,
    /// The recipients who were notified that it is firing, and not yet that it resolved.
    pub told: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Acknowledgement {
    pub by: String,
    #[schema(format = DateTime)]
    pub at: String,
    pub comment: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acknowledge {
    #[serde(default)]
    pub comment: String,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AlertQuery {
    /// `firing` (the default), `resolved` or `all`.
    pub state: Option<String>,
    pub alertname: Option<String>,
    pub severity: Option<String>,
    pub owner: Option<String>,
    pub workflow: Option<String>,
    pub task: Option<String>,
}

impl AlertQuery {
    fn selects(&self, alert: &AlertRecord) -> bool {
        let wanted = [
            (label::NAME, &self.alertname),
            (label::SEVERITY, &self.severity),
            (label::OWNER, &self.owner),
            (label::WORKFLOW, &self.workflow),
            (label::TASK, &self.task),
        ];
        wanted
            .iter()
            .all(|(name, value)| value.is_none() || alert.labels.get(*name) == value.as_ref())
    }
}

/// List alerts
#[utoipa::path(get, path = "/api/v1/alerts", tag = "alerts", params(AlertQuery, Paging),
    responses((status = OK, description = "Newest first", body = Page<Alert>)))]
async fn list_alerts(
    State(api): State<Api>,
    Query(query): Query<AlertQuery>,
    paging: Paging,
) -> Result<Json<Page<Alert>>> {
    let firing = match query.state.as_deref() {
        None | Some("firing") => Some(true),
        Some("resolved") => Some(false),
        Some("all") => None,
        Some(_) => return Err(ApiError::invalid("state: it is `firing`, `resolved` or `all`")),
    };
    let (mut cursor, mut found) = (paging.after::<Cursor>()?, Vec::new());
    // Without a filter the first batch is enough.
    let mut limit = paging.fetch_limit();
    while found.len() < paging.fetch_limit() as usize {
        let before = cursor.as_ref().map(|Cursor(since, id)| (*since, id.as_str()));
        let batch = api.store().alerts(firing, before, limit).await?;
        let Some(last) = batch.last() else { break };
        limit = MAX_PAGE_SIZE;
        cursor = Some(Cursor(last.since, last.id.clone()));
        found.extend(batch.into_iter().filter(|alert| query.selects(alert)));
    }
    let Page { items: records, next } =
        paging.page(found, |alert| format!("{}/{}", alert.since.0, alert.id));
    let (muting, view, mut items) = (muting(api.store(), now()).await?, api.view(), Vec::new());
    for record in records {
        items.push(to_reply(&api, &view, &muting, record).await?);
    }
    Ok(Json(Page { items, next }))
}

/// Get an alert
#[utoipa::path(get, path = "/api/v1/alerts/{id}", tag = "alerts", params(("id" = String, Path)),
    responses((status = OK, description = "The alert", body = Alert)))]
async fn get_alert(State(api): State<Api>, Path(id): Path<String>) -> Result<Json<Alert>> {
    let (record, muting) = (find(&api, &id).await?, muting(api.store(), now()).await?);
    Ok(Json(to_reply(&api, &api.view(), &muting, record).await?))
}

/// Acknowledge an alert
///
/// This stops its reminders and its escalation. The first acknowledgement stands.
#[utoipa::path(post, path = "/api/v1/alerts/{id}/acknowledge", tag = "alerts",
    params(("id" = String, Path)), request_body = Acknowledge,
    responses((status = OK, description = "The alert", body = Alert)))]
async fn acknowledge_alert(
    State(api): State<Api>,
    caller: Caller,
    Path(id): Path<String>,
    Json(Acknowledge { comment }): Json<Acknowledge>,
) -> Result<Json<Alert>> {
    let record = find(&api, &id).await?;
    let role = Role::Operator(record.labels.get(label::OWNER).cloned());
    caller.roles.require(&role, "acknowledging this alert")?;
    check_comment(&comment)?;
    if record.ended_at.is_some() {
        return Err(ApiError::conflict("the alert has been resolved"));
    }
    api.store().acknowledge(&[record.id], &caller.name, &comment, now()).await?;
    get_alert(State(api), Path(id)).await
}

pub(super) fn check_comment(comment: &str) -> Result<()> {
    match comment.chars().count() {
        ..=MAX_COMMENT_CHARS => Ok(()),
        _ => Err(ApiError::invalid("comment: it is at most 1,000 characters")),
    }
}

async fn find(api: &Api, id: &str) -> Result<AlertRecord> {
    api.store().alert(id).await?.ok_or(ApiError::not_found("there is no alert with that id"))
}

async fn to_reply(
    api: &Api,
    view: &ReplyFormatter,
    muting: &Muting,
    record: AlertRecord,
) -> Result<Alert> {
    let Tracked { id, alert, since, ended_at, told, .. } = tracked(record)?;
    let acknowledged = api.store().acknowledgement(&id).await?.map(|record| Acknowledgement {
        by: record.made_by,
        at: view.time(record.made_at),
        comment: view.text(&record.comment),
    });
    let silences = muting.silencing(&alert, now()).filter(|_| ended_at.is_none());
    Ok(Alert {
        id,
        state: if ended_at.is_some() { "resolved" } else { "firing" }.to_owned(),
        silenced_by: silences.map(|silence| silence.id).collect(),
        labels: alert.labels,
        annotations: view.values(alert.annotations),
        started_at: view.time(since),
        ended_at: ended_at.map(|end| view.time(end)),
        acknowledged,
        told: told.iter().map(|told| told.to.to_string()).collect(),
    })
}

/// An alert's place in the list: when it started, and its id.
struct Cursor(Moment, String);

impl std::str::FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (since, id) = text.split_once('/').ok_or(())?;
        Ok(Self(Moment(since.parse().map_err(drop)?), id.to_owned()))
    }
}
