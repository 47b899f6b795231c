//! SLA outcomes.

use landfall_model::time::Moment;
use landfall_store::{OutcomeFilter, RunKey};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::policy::Viewer;
use crate::paging::bad_cursor;
use crate::parse::optional_moment;
use crate::{Call, Page, Paging, Result};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SlaOutcome {
    pub run: i64,
    pub workflow: String,
    pub task: String,
    pub owner: Option<String>,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    #[schema(format = DateTime)]
    pub deadline: String,
    /// When the task first succeeded. Null while it is overdue.
    pub landed_at: Option<String>,
    pub met: bool,
}

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutcomeQuery {
    pub workflow: Option<String>,
    pub task: Option<String>,
    pub owner: Option<String>,
    pub met: Option<bool>,
    /// The earliest deadline, in RFC 3339.
    pub since: Option<String>,
    /// The latest deadline, in RFC 3339.
    pub until: Option<String>,
}

pub async fn list_sla_outcomes(
    call: &Call<Viewer>,
    OutcomeQuery { workflow, task, owner, met, since, until }: OutcomeQuery,
    paging: Paging,
) -> Result<Page<SlaOutcome>> {
    let filter = OutcomeFilter {
        workflow,
        task,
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
    let view = call.view();
    Ok(page.map(|outcome| SlaOutcome {
        met: outcome.is_met(),
        run: outcome.run.0,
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
