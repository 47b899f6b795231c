//! Listing and acknowledging alerts. Any node answers, from the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use landfall_alerting::{Matcher, Muting, Tracked, label};
use landfall_engine::now;
use landfall_model::time::Moment;
use landfall_notifier::{muting, tracked};
use landfall_store::AlertRecord;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::tables::take_table;
use crate::access::Role;
use crate::access::policy::{Operator, Viewer, Writes};
use crate::{AppError, Call, Context, MAX_PAGE_SIZE, Page, Paging, Result, Search};

const MAX_COMMENT_CHARS: usize = 1000;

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
    /// The ids of the silences that match the alert.
    pub silenced_by: Vec<i64>,
    /// The recipients who were notified that it is firing, and not yet that it resolved.
    pub told: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Acknowledgement {
    pub by: String,
    #[schema(format = DateTime)]
    pub at: String,
    /// Later acknowledgements add a `name: comment` line each.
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
    /// Only the alerts about a task that writes this table.
    pub table: Option<String>,
    /// A part of the alert's name, its `workflow/task`, or one of its tables, in any case.
    pub search: Option<String>,
}

impl AlertQuery {
    fn selects(&self, alert: &AlertRecord) -> bool {
        let wanted = [
            (label::NAME, &self.alertname),
            (label::SEVERITY, &self.severity),
            (label::OWNER, &self.owner),
            (label::WORKFLOW, &self.workflow),
            (label::TASK, &self.task),
            (label::TABLE, &self.table),
        ];
        wanted
            .iter()
            .filter_map(|(name, value)| Some(Matcher::equal(name, value.as_ref()?)))
            .all(|matcher| matcher.matches(&alert.labels))
    }
}

fn is_found(search: &Search, alert: &AlertRecord) -> bool {
    let label = |name| alert.labels.get(name).map_or("", String::as_str);
    let task = format!("{}/{}", label(label::WORKFLOW), label(label::TASK));
    [label(label::NAME), &task, label(label::TABLE)].into_iter().any(|name| search.matches(name))
}

pub async fn list_alerts(
    call: &Call<Viewer>,
    mut query: AlertQuery,
    paging: Paging,
) -> Result<Page<Alert>> {
    query.table = query.table.or_else(|| take_table(call, &mut query.task));
    let firing = match query.state.as_deref() {
        None | Some("firing") => Some(true),
        Some("resolved") => Some(false),
        Some("all") => None,
        Some(_) => return Err(AppError::invalid("state: it is `firing`, `resolved` or `all`")),
    };
    let search = Search::new(query.search.as_deref())?;
    let is_wanted = |alert: &AlertRecord| {
        query.selects(alert) && search.as_ref().is_none_or(|search| is_found(search, alert))
    };
    let (mut cursor, mut alerts) = (paging.after::<Cursor>()?, Vec::new());
    // Without a filter the first batch is enough.
    let mut limit = paging.fetch_limit();
    while alerts.len() < paging.fetch_limit() as usize {
        let before = cursor.as_ref().map(|Cursor(since, id)| (*since, id.as_str()));
        let batch = call.store().alerts(firing, before, limit).await?;
        let Some(last) = batch.last() else { break };
        limit = MAX_PAGE_SIZE;
        cursor = Some(Cursor(last.since, last.id.clone()));
        alerts.extend(batch.into_iter().filter(is_wanted));
    }
    let Page { items: records, next } =
        paging.page(alerts, |alert| format!("{}/{}", alert.since.0, alert.id));
    let (muting, mut items) = (muting(call.store(), now()).await?, Vec::new());
    for record in records {
        items.push(to_reply(call, &muting, record).await?);
    }
    Ok(Page { items, next })
}

pub async fn get_alert(call: &Call<Viewer>, id: String) -> Result<Alert> {
    show(call, &id).await
}

async fn show(call: &Context, id: &str) -> Result<Alert> {
    let (record, muting) = (find(call, id).await?, muting(call.store(), now()).await?);
    to_reply(call, &muting, record).await
}

pub async fn acknowledge_alert(
    call: &Call<Operator, Writes>,
    id: String,
    Acknowledge { comment }: Acknowledge,
) -> Result<Alert> {
    let record = find(call, &id).await?;
    let role = Role::Operator(record.labels.get(label::OWNER).cloned());
    call.caller.roles.require(&role, "acknowledging this alert")?;
    check_comment(&comment)?;
    if record.ended_at.is_some() {
        return Err(AppError::conflict("the alert has been resolved"));
    }
    let comment = call.view().text(&comment);
    call.store().acknowledge(&[record.id], &call.caller.name, &comment, now()).await?;
    show(call, &id).await
}

pub(super) fn check_comment(comment: &str) -> Result<()> {
    match comment.chars().count() {
        ..=MAX_COMMENT_CHARS => Ok(()),
        _ => Err(AppError::invalid("comment: it must be at most 1,000 characters")),
    }
}

async fn find(call: &Context, id: &str) -> Result<AlertRecord> {
    call.store().alert(id).await?.ok_or(AppError::not_found("there is no alert with that id"))
}

async fn to_reply(call: &Context, muting: &Muting, record: AlertRecord) -> Result<Alert> {
    let Tracked { id, alert, since, ended_at, told, .. } = tracked(record)?;
    let view = call.view();
    let acknowledged = call.store().acknowledgement(&id).await?.map(|record| Acknowledgement {
        by: record.made_by,
        at: view.time(record.made_at),
        comment: view.text(&record.comment),
    });
    let silences = muting.silencing(&alert, now()).filter(|_| ended_at.is_none());
    Ok(Alert {
        id,
        state: if ended_at.is_some() { "resolved" } else { "firing" }.to_owned(),
        silenced_by: silences.map(|silence| silence.id).collect(),
        labels: Arc::unwrap_or_clone(alert.labels),
        annotations: view.values(Arc::unwrap_or_clone(alert.annotations)),
        started_at: view.time(since),
        ended_at: ended_at.map(|end| view.time(end)),
        acknowledged,
        told: told.iter().map(|told| told.to.to_string()).collect(),
    })
}

/// An alert's position in the list: its start time and id.
struct Cursor(Moment, String);

impl std::str::FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (since, id) = text.split_once('/').ok_or(())?;
        Ok(Self(Moment(since.parse().map_err(drop)?), id.to_owned()))
    }
}
