//! Workflows that other schedulers run. A source pushes its structure and attempts, which Landfall
//! records and plans but never starts.

mod mirror;
pub mod openlineage;
mod push;
mod states;

use landfall_model::time::{Millis, Moment};
use landfall_project::OPENLINEAGE;
use landfall_store::{SourceRecord, StoreError};

pub(crate) use self::mirror::{ObservedSources, Structure, base_name};
pub use self::push::{
    Push, Pushed, PushedAttempt, PushedInstance, PushedRun, PushedTask, PushedWorkflow, RunKind,
    RunsWhen, VALID_TIMES,
};
use crate::error::Result;
use crate::{Actor, Command, Engine, Refusal, Reply, now};

#[derive(Clone, Debug, PartialEq)]
pub struct SourceStatus {
    pub name: String,
    pub is_airflow: bool,
    pub workflows: usize,
    pub heard_at: Option<Moment>,
    pub stale_after: Millis,
    /// The error of the last poll.
    pub problem: Option<String>,
    /// Declarations that match nothing in the source, and names that the source cannot use.
    pub warnings: Vec<String>,
}

impl SourceStatus {
    pub fn is_stale(&self, now: Moment) -> bool {
        self.heard_at.is_none_or(|at| now - at > self.stale_after)
    }
}

impl Engine {
    /// Records another scheduler's state. Idempotent.
    pub async fn push(&self, actor: Actor, source: &str, push: Push) -> Result<Pushed> {
        push.check().map_err(Refusal::Invalid)?;
        self.report(actor, Command::Push { source: source.to_owned(), push }).await
    }

    /// Records one OpenLineage run event. Events may repeat, and come in any order.
    pub async fn observe_job(&self, actor: Actor, event: openlineage::JobRun) -> Result<Pushed> {
        let pushed = self.report(actor, Command::JobEvent(Box::new(event))).await?;
        self.record_source_contact(OPENLINEAGE, None).await.map(|()| pushed)
    }

    async fn report(&self, actor: Actor, command: Command) -> Result<Pushed> {
        match self.submit(actor, command).await? {
            Reply::Pushed(pushed) => Ok(pushed),
            other => Err(StoreError::Unreadable(format!("{other:?} answers a push")).into()),
        }
    }

    /// Records that everything up to now has been pushed from a source.
    pub async fn record_source_contact(
        &self,
        source: &str,
        read_until: Option<Moment>,
    ) -> Result<()> {
        let (name, heard_at) = (source.to_owned(), Some(now()));
        let record = SourceRecord { name, heard_at, problem: None, read_until };
        Ok(self.store().update_source(&record).await?)
    }

    pub async fn pushed_workflows(&self, source: &str) -> Result<Vec<PushedWorkflow>> {
        let structure = ObservedSources::read(self.store()).await?.sources.remove(source);
        Ok(structure.into_iter().flat_map(|structure| structure.workflows.into_values()).collect())
    }

    /// The sources of the current release, by name.
    pub async fn source_statuses(&self) -> Result<Vec<SourceStatus>> {
        let current = self.current_release().await?;
        let Some(current) = current.filter(|loaded| !loaded.project.settings.sources.is_empty())
        else {
            return Ok(Vec::new());
        };
        let (records, project) = (self.store().source_records().await?, &current.project);
        let statuses = project.settings.sources.iter().map(|(name, source)| {
            let record = records.iter().find(|record| record.name == *name);
            let observed = project
                .definitions
                .workflows
                .values()
                .filter_map(|workflow| workflow.observed.as_ref());
            SourceStatus {
                name: name.clone(),
                is_airflow: source.airflow.is_some(),
                workflows: observed.filter(|observed| observed.source == *name).count(),
                heard_at: record.and_then(|record| record.heard_at),
                stale_after: source.stale_after,
                problem: record.and_then(|record| record.problem.clone()),
                warnings: current.observed_sources.warnings(project, name),
            }
        });
        Ok(statuses.collect())
    }
}
