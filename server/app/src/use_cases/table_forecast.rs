//! What the live forecast says about a table: its next landing, and what is late if that is.

use std::collections::HashMap;

use landfall_live::LiveForecast;
use landfall_model::time::Millis;
use landfall_predictor::landings::{Landings, Slack};
use landfall_scheduler::dispatch::Progress;
use landfall_scheduler::plan::InstanceId;
use landfall_scheduler::table_graph::{TableGraph, TableNode};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Call;
use crate::access::policy::Viewer;
use crate::context::ReplyFormatter;

/// The forecast of one task in one run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExpectedLanding {
    pub workflow: String,
    pub task: String,
    /// Null until its tick.
    pub run: Option<i64>,
    #[schema(format = DateTime)]
    pub scheduled_at: String,
    /// `waiting`, `running`, `blocked`, `failed` or `cancelled`.
    pub state: String,
    /// Null if it is not expected to succeed.
    pub end_p10: Option<String>,
    pub end_p50: Option<String>,
    pub end_p90: Option<String>,
    /// Whether the task, or an unfinished one upstream, has never succeeded.
    pub guess: bool,
    pub deadline: Option<String>,
    pub on_time_probability: Option<f64>,
    /// Whether its SLA is at risk, by the project's rule.
    pub at_risk: bool,
}

/// A task that waits for a table, or the table's own SLA.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Impact {
    /// The ids of the tables that the task writes.
    pub tables: Vec<String>,
    pub owner: Option<String>,
    #[serde(flatten)]
    pub landing: ExpectedLanding,
    /// How many seconds later than expected the table may land before this task ends later.
    pub delayed_after_s: f64,
    /// The same, before its SLA is likely to be missed. Null without an SLA.
    pub missed_after_s: Option<f64>,
}

impl ExpectedLanding {
    /// Whether it cannot land unless someone acts.
    pub fn is_stuck(&self) -> bool {
        !matches!(&*self.state, "waiting" | "running")
    }

    pub fn is_in_trouble(&self) -> bool {
        self.at_risk || self.is_stuck()
    }
}

/// Returns each table's next landing, by its id, for a graph. Never waits for a forecast.
pub fn next_landings<'a>(
    call: &Call<Viewer>,
    nodes: impl IntoIterator<Item = &'a TableNode>,
) -> HashMap<&'a str, ExpectedLanding> {
    let (Some(live), view) = (call.settings.monitor.latest(), call.view()) else {
        return HashMap::new();
    };
    let forecast = TableForecast::new(&live, &view);
    nodes.into_iter().filter_map(|node| Some((&*node.id, forecast.next(node)?))).collect()
}

pub(super) struct TableForecast<'a> {
    live: &'a LiveForecast,
    view: &'a ReplyFormatter,
    landings: Landings<'a>,
    next_writes: HashMap<(&'a str, &'a str), InstanceId>,
}

impl<'a> TableForecast<'a> {
    pub fn new(live: &'a LiveForecast, view: &'a ReplyFormatter) -> Self {
        let landings = live.landings();
        Self { live, view, next_writes: landings.next_writes(), landings }
    }

    fn open_writers(&self, node: &TableNode) -> Vec<InstanceId> {
        let each = node.writers.iter().map(|writer| self.next_writes.get(&writer.names()).copied());
        each.flatten().collect()
    }

    pub fn next(&self, node: &TableNode) -> Option<ExpectedLanding> {
        Some(self.expected(self.landings.decisive(self.open_writers(node))?))
    }

    pub fn impact(&self, graph: &TableGraph, node: &TableNode) -> Vec<Impact> {
        let (input, mut writers) = (&self.live.input, self.open_writers(node));
        let earliest = writers.iter().map(|&writer| input.tick(writer)).min();
        writers.retain(|&writer| Some(input.tick(writer)) == earliest);
        let all = self.landings.slack_after(&writers).into_iter();
        let all = all.map(|Slack { instance, until_delayed, until_missed }| {
            let task = &input.instances[instance.index()];
            let seconds = |length: Millis| length.as_seconds().floor();
            Impact {
                tables: graph.resolve(&task.writes).iter().map(|node| node.id.clone()).collect(),
                owner: task.owner.clone(),
                landing: self.expected(instance),
                delayed_after_s: seconds(until_delayed),
                missed_after_s: until_missed.map(seconds),
            }
        });
        all.collect()
    }

    fn expected(&self, instance: InstanceId) -> ExpectedLanding {
        let (input, row) = (&self.live.input, self.landings.row(instance));
        let (named, record) = (input.named(instance), row.map(|row| row.record(self.view.zone())));
        let [end_p10, end_p50, end_p90] =
            record.map(|row| [row.end_p10, row.end_p50, row.end_p90]).unwrap_or_default();
        let state = match input.dispatcher.progress(instance) {
            Progress::Waiting { .. } => "waiting",
            Progress::Running { .. } => "running",
            Progress::Ended { ending, .. } => ending.word(),
        };
        let is_guess = row.is_some_and(|row| row.is_guess);
        ExpectedLanding {
            workflow: named.workflow,
            task: named.task,
            run: named.run.parse().ok(),
            scheduled_at: self.view.time(input.tick(instance)),
            state: state.to_owned(),
            end_p10,
            end_p50,
            end_p90,
            guess: is_guess,
            deadline: input.plan().sla_deadline(instance).map(|sla| self.view.time(sla.deadline)),
            on_time_probability: row.and_then(|row| row.on_time_probability),
            // A guess raises no alert, so it counts only once the deadline has passed.
            at_risk: row.is_some_and(|row| {
                row.is_at_risk(self.live.risk_rule())
                    && (!is_guess || row.mend_by.is_some() || row.deadline < Some(row.as_of))
            }),
        }
    }
}
