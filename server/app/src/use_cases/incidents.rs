//! Incidents, and the text of a post-mortem. Any node answers, from the store.

use landfall_alerting::Text;
use landfall_engine::now;
use landfall_model::time::Moment;
use landfall_store::{self as store, IncidentFilter, IncidentKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::Viewer;
use crate::context::ReplyFormatter;
use crate::parse::optional_moment;
use crate::{AppError, Call, Page, Paging, Result, Search, post_mortem};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Incident {
    pub id: i64,
    /// `open`, `mended` while the data has yet to land, or `closed`.
    pub state: String,
    /// `failed`, `cancelled`, `paused`, `stuck`, `likely_to_fail`, `retried`, `slow`,
    /// `late_arrival`, `slots`, `tight` or `late_runs`.
    pub kind: String,
    /// `workflow/task`, or a kind and a name, such as `pool:warehouse`.
    pub root: String,
    /// The root task's run.
    pub run: Option<i64>,
    /// The root's owner. A pool or a queue has none.
    pub owner: Option<String>,
    /// What happened, as a sentence.
    pub cause: String,
    /// The same in Chinese.
    #[serde(default)]
    pub cause_zh: String,
    #[schema(format = DateTime)]
    pub began_at: String,
    /// When the first message about it was queued.
    #[schema(format = DateTime)]
    pub told_at: Option<String>,
    /// When an alert of the root's owner was first acknowledged.
    #[schema(format = DateTime)]
    pub acknowledged_at: Option<String>,
    pub acknowledged_by: Option<String>,
    /// The comments of all acknowledgements, as `name: comment`.
    pub comments: Vec<String>,
    /// When the root succeeded, or stopped holding anything back.
    #[schema(format = DateTime)]
    pub mended_at: Option<String>,
    /// Who last cleared or marked the root.
    pub mended_by: Option<String>,
    /// When the last of what it held up landed.
    #[schema(format = DateTime)]
    pub landed_at: Option<String>,
    /// How many SLAs it held up.
    pub slas: usize,
    /// How many of them were missed because of it.
    pub misses: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct IncidentDetail {
    #[serde(flatten)]
    pub incident: Incident,
    /// SLAs by deadline, then up to 1,000 blocked tasks.
    pub held_up: Vec<HeldUp>,
    /// The cause, the timeline and the impact, in Markdown.
    pub post_mortem: String,
    /// The same in Chinese.
    #[serde(default)]
    pub post_mortem_zh: String,
}

/// An instance that an incident blocked, or whose SLA it put at risk.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HeldUp {
    pub workflow: String,
    pub task: String,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    pub run: Option<i64>,
    pub owner: Option<String>,
    #[schema(format = DateTime)]
    pub deadline: Option<String>,
    /// False if the warning was withdrawn, or another incident took over.
    pub is_cause: bool,
    /// The start of the warning that stood.
    #[schema(format = DateTime)]
    pub warned_at: Option<String>,
    #[schema(format = DateTime)]
    pub landed_at: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct IncidentQuery {
    /// The owner of the root, or of anything that it held up.
    pub owner: Option<String>,
    /// Whether it is not closed yet.
    pub open: Option<bool>,
    /// The earliest beginning, in RFC 3339.
    pub since: Option<String>,
    /// The latest beginning, in RFC 3339.
    pub until: Option<String>,
    /// A part of the root, or of the `workflow/task` of anything that it held up, in any case.
    pub search: Option<String>,
}

pub async fn list_incidents(
    call: &Call<Viewer>,
    IncidentQuery { owner, open, since, until, search }: IncidentQuery,
    paging: Paging,
) -> Result<Page<Incident>> {
    let (since, until) = (optional_moment("since", since)?, optional_moment("until", until)?);
    let search = Search::new(search.as_deref())?.map(Search::into_text);
    let filter = IncidentFilter { since, until, owner, is_open: open, search };
    let before = paging.after()?.map(IncidentKey);
    let records = call.store().incidents(&filter, before, paging.fetch_limit()).await?;
    let (Page { items: records, next }, mut items) =
        (paging.page(records, |record| record.id), Vec::new());
    for record in records {
        let held_up = call.store().held_up_by(record.id).await?;
        items.push(Incident::of(record, &held_up, &call.view()));
    }
    Ok(Page { items, next })
}

pub async fn get_incident(call: &Call<Viewer>, id: i64) -> Result<IncidentDetail> {
    let record = call.store().incident(IncidentKey(id)).await?;
    let mut record = record.ok_or(AppError::not_found(format!("there is no incident {id}")))?;
    let (rows, view) = (call.store().held_up_by(record.id).await?, call.view());
    (record.cause, record.comments) = (view.text(&record.cause), view.text(&record.comments));
    record.cause_zh = view.text(&record.cause_zh);
    let Text { english: post_mortem, chinese: post_mortem_zh } =
        post_mortem::write(&record, &rows, &call.zone(), now());
    let time = |at: Option<Moment>| at.map(|at| view.time(at));
    let incident = Incident::of(record, &rows, &view);
    let held_up = rows.into_iter().map(|row| HeldUp {
        workflow: row.workflow,
        task: row.task,
        scheduled_at: view.time(row.scheduled_at),
        run: row.run.map(|run| run.0),
        owner: row.owner,
        deadline: time(row.deadline),
        is_cause: row.is_cause,
        warned_at: time(row.warned_at),
        landed_at: time(row.landed_at),
    });
    Ok(IncidentDetail { incident, held_up: held_up.collect(), post_mortem, post_mortem_zh })
}

impl Incident {
    fn of(record: store::Incident, held_up: &[store::HeldUp], view: &ReplyFormatter) -> Self {
        let time = |at: Option<Moment>| at.map(|at| view.time(at));
        let state = match (record.closed_at, record.mended_at) {
            (Some(_), _) => "closed",
            (None, Some(_)) => "mended",
            (None, None) => "open",
        };
        let is_miss = |row: &&store::HeldUp| {
            row.is_cause
                && row.deadline.is_some_and(|deadline| row.landed_at.unwrap_or_else(now) > deadline)
        };
        Self {
            id: record.id.0,
            state: state.to_owned(),
            kind: record.kind.to_string(),
            root: record.root,
            run: record.run.map(|run| run.0),
            owner: record.owner,
            cause: view.text(&record.cause),
            cause_zh: view.text(&record.cause_zh),
            began_at: view.time(record.began_at),
            told_at: time(record.told_at),
            acknowledged_at: time(record.acknowledged_at),
            acknowledged_by: record.acknowledged_by,
            comments: view.text(&record.comments).lines().map(str::to_owned).collect(),
            mended_at: time(record.mended_at),
            mended_by: record.mended_by,
            landed_at: time(record.landed_at),
            slas: held_up.iter().filter(|row| row.deadline.is_some()).count(),
            misses: held_up.iter().filter(is_miss).count(),
        }
    }
}
