//! One attempt at a copy: plan, write, check and commit.

use landfall_spec::json;
use landfall_spec::transfer::{Mode, Transfer};

use super::checkpoint::{CopyCheckpoint, Destination, SourceShape};
use super::guards::{RESTART_ERROR, check_source_columns, empty_source_error, has_rows};
use super::plan::{CopyPlan, report_watermarks};
use super::source::open_pipeline;
use crate::connector::{Connector, WriteRequest};
use crate::pipeline::BadRows;
use crate::systems::connector_of;
use crate::{JobContext, JobSummary, Result};

type Check<'a> = &'a dyn Fn(&JobSummary) -> Result<()>;

/// Callbacks that run between a copy's last row and its commit.
#[derive(Clone, Copy)]
pub struct Hooks<'a> {
    /// The task's `check`.
    pub check: Option<Check<'a>>,
    /// Saves a checkpoint that applies if the process dies before it can report.
    pub save_checkpoint: &'a dyn Fn(String) -> Result<()>,
}

#[derive(Clone, Copy)]
pub(super) struct CopyAttempt<'a> {
    pub transfer: &'a Transfer,
    pub context: &'a JobContext,
    pub hooks: Hooks<'a>,
}

/// Runs a copy, and fills in `summary` even if it fails.
pub async fn copy_rows(
    transfer: &Transfer,
    context: &JobContext,
    hooks: Hooks<'_>,
    summary: &mut JobSummary,
) -> Result<()> {
    let mut bad = BadRows::new(transfer.limits.bad_rows, transfer.bad_rows_file.as_ref())?;
    let updated = CopyAttempt { transfer, context, hooks }.with_current_scopes().await?;
    let transfer = updated.as_ref().unwrap_or(transfer);
    let copied = CopyAttempt { transfer, context, hooks }.run(&mut bad, summary).await;
    // Upload bad rows after a failure too, since they are often the cause.
    let _ = bad.upload().await;
    (summary.bad_count, summary.bad_rows) = bad.into_sample();
    copied
}

impl CopyAttempt<'_> {
    pub async fn run(&self, bad: &mut BadRows, summary: &mut JobSummary) -> Result<()> {
        let (transfer, sink) = (self.transfer, &self.transfer.sink);
        self.confirm_earlier_run().await?;
        self.check_lost_runs().await?;
        let Some(plan) = CopyPlan::new(transfer)? else {
            println!("a later run has already copied this run's rows, so nothing is written");
            return Ok(());
        };
        if plan.is_restart && sink.mode == Mode::Replace {
            return Err(RESTART_ERROR.to_owned());
        }
        let connector = connector_of(&sink.target)?;
        let checkpoint = match connector.database() {
            Some(database) => self.copy_to_table(database, plan, bad, summary).await?,
            None => self.copy_to_store(connector, plan, bad, summary).await?,
        };
        report_watermarks(&checkpoint, summary);
        summary.checkpoint = Some(json(&checkpoint));
        println!("rows copied to `{}`: {}", sink.name, summary.rows);
        Ok(())
    }

    /// Copies to a sink that is not a database.
    async fn copy_to_store(
        &self,
        connector: &dyn Connector,
        plan: CopyPlan,
        bad: &mut BadRows,
        summary: &mut JobSummary,
    ) -> Result<CopyCheckpoint> {
        let Self { transfer, context, .. } = *self;
        let (mut sink, identity) = (transfer.sink.clone(), &transfer.identity);

        if plan.is_refresh && connector.can_replace() {
            sink.mode = Mode::Replace;
        }
        if connector.writes_are_immediate() {
            self.check_before_writing().await?;
        }
        let mut pipeline = open_pipeline(transfer, context, plan.window.as_ref()).await?;
        let shape = check_source_columns(transfer, &pipeline.source_columns, None)?;
        let (sink, columns) = (&sink, &pipeline.columns.clone());
        let mut writer = connector.write(WriteRequest { context, sink, columns, identity }).await?;
        let written = async {
            pipeline.write_all(&mut *writer, bad, summary).await?;
            let is_emptying = sink.mode == Mode::Replace && summary.rows == 0;
            if is_emptying && !transfer.allow_empty && has_rows(context, transfer, sink).await? {
                return Err(empty_source_error(transfer));
            }
            self.prepare_commit(&plan, shape, bad, summary)
        };
        match written.await {
            Ok(checkpoint) => writer.commit().await.map(|()| checkpoint),
            Err(reason) => {
                writer.abort().await;
                Err(reason)
            }
        }
    }

    /// Runs the check on a separate read first, for sinks whose writes are visible at once.
    async fn check_before_writing(&self) -> Result<()> {
        let Some((check, plan)) = self.hooks.check.zip(CopyPlan::new(self.transfer)?) else {
            return Ok(());
        };
        let pipeline = open_pipeline(self.transfer, self.context, plan.window.as_ref()).await?;
        check(&pipeline.count().await?)
    }

    /// Runs the last step before the commit, and returns the checkpoint to save.
    pub(super) fn prepare_commit(
        &self,
        plan: &CopyPlan,
        shape: SourceShape,
        bad: &BadRows,
        summary: &mut JobSummary,
    ) -> Result<CopyCheckpoint> {
        summary.bad_count = bad.count();
        self.hooks.check.map_or(Ok(()), |check| check(summary))?;
        let (checkpoint, sink) = (plan.checkpoint(shape, summary), &self.transfer.sink);
        if sink.mode == Mode::Replace && plan.window.is_some() && !plan.is_replay() {
            let mut unconfirmed = checkpoint.clone();
            unconfirmed.unconfirmed = Some(Destination::of(sink));
            (self.hooks.save_checkpoint)(json(&unconfirmed))?;
        }
        Ok(checkpoint)
    }
}
