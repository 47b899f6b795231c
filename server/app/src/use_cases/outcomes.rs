//! SLA outcomes.

use landfall_model::time::{Millis, Moment};
use landfall_store::{OutcomeFilter, RunKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::tables::{take_table, writers_of};
use crate::access::policy::Viewer;
use crate::paging::bad_cursor;
use crate::parse::optional_moment;
use crate::{Call, Page, Paging, Result, Search};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlaOutcome {
    /// Null for a tick that a pause has held back.
    pub run: Option<i64>,
    pub workflow: String,
    pub task: String,
    /// The tables that the task writes in the current release.
    #[serde(default)]
    pub tables: Vec<String>,
    pub owner: Option<String>,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    #[schema(format = DateTime)]
    pub deadline: String,
    /// When the task first succeeded. Null while it is overdue.
    pub landed_at: Option<String>,
    pub met: bool,
    /// Seconds from the deadline to the landing: negative if it was early, null until it lands.
    pub lateness_seconds: Option<f64>,
    /// The incident that caused the miss. This and the following fields are null if it was met.
    pub incident: Option<i64>,
    /// The incident's root, such as `workflow/task` or `pool:warehouse`.
    pub cause: Option<String>,
    pub cause_owner: Option<String>,
    /// The start of the warning that stood until the deadline, if there was one.
    #[schema(format = DateTime)]
    pub warned_at: Option<String>,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutcomeQuery {
    pub workflow: Option<String>,
    pub task: Option<String>,
    /// Only the tasks that write this table.
    pub table: Option<String>,
    /// A part of `workflow/task` or of a table that the task writes, in any case.
    pub search: Option<String>,
    pub owner: Option<String>,
    pub met: Option<bool>,
    /// The earliest deadline, in RFC 3339.
    pub since: Option<String>,
    /// The latest deadline, in RFC 3339.
    pub until: Option<String>,
}

pub async fn list_sla_outcomes(
    call: &Call<Viewer>,
    OutcomeQuery { workflow, mut task, table, search, owner, met, since, until }: OutcomeQuery,
    paging: Paging,
) -> Result<Page<SlaOutcome>> {
    let table = table.or_else(|| take_table(call, &mut task));
    let search = Search::new(search.as_deref())?.map(|search| {
        let project = call.project();
        let tables = project.iter().flat_map(|project| project.tables().tables());
        let writers = tables.filter(|node| search.matches(&node.id)).flat_map(|node| &node.writers);
        let writers = writers.map(ToString::to_string).collect();
        (search.into_text(), writers)
    });
    let filter = OutcomeFilter {
        search,
        workflow,
        task,
        among: table.map(|table| writers_of(call, &table)),
        owner,
        met,
        first_deadline: optional_moment("since", since)?,
        last_deadline: optional_moment("until", until)?,
        scheduled_at: None,
    };
    let cursor = paging.after::<String>()?;
    let after =
        cursor.as_deref().map(|cursor| parse_cursor(cursor).ok_or_else(bad_cursor)).transpose()?;
    let outcomes = call.store().sla_outcomes(&filter, after, paging.fetch_limit()).await?;
    let page = paging.page(outcomes, |outcome| {
        format!("{}:{}:{}", outcome.deadline.0, outcome.run, outcome.task)
    });
    let (view, project) = (call.view(), call.project());
    Ok(page.map(|outcome| SlaOutcome {
        met: outcome.is_met(),
        tables: (project.iter())
            .flat_map(|project| project.tables().names_written_by(&outcome.workflow, &outcome.task))
            .collect(),
        run: outcome.real_run().map(|run| run.0),
        lateness_seconds: outcome.lateness().map(Millis::as_seconds),
        incident: outcome.incident.map(|id| id.0),
        cause: outcome.cause,
        cause_owner: outcome.cause_owner,
        warned_at: outcome.warned_at.map(|at| view.time(at)),
        workflow: outcome.workflow,
        task: outcome.task,
        owner: outcome.owner,
        scheduled_at: view.time(outcome.scheduled_at),
        deadline: view.time(outcome.deadline),
        landed_at: outcome.landed_at.map(|at| view.time(at)),
    }))
}

fn parse_cursor(cursor: &str) -> Option<(Moment, RunKey, &str)> {
    let mut parts = cursor.splitn(3, ':');
    let mut number = || parts.next()?.parse().ok();
    Some((Moment(number()?), RunKey(number()?), parts.next()?))
}
