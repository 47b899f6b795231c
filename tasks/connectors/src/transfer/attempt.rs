//! One attempt at a copy: it plans, writes, has the result checked, and commits.

use landfall_connections::System;

use super::checkpoint::{CopyCheckpoint, Destination, SourceShape};
use super::guards::{RESTART_ERROR, has_rows};
use super::plan::{CopyPlan, report_watermarks};
use super::{BadRows, JobSummary, Mode, Pipeline, Sink, SinkWriter, Transfer};
use crate::context::json;
use crate::hive::writer::HiveWriter;
use crate::{JobContext, Result, elasticsearch, files, hbase};

type Check<'a> = &'a dyn Fn(&JobSummary) -> Result<()>;

/// What the caller does between a copy's last row and its commit.
#[derive(Clone, Copy)]
pub struct Hooks<'a> {
    /// The task's `check`.
    pub check: Option<Check<'a>>,
    /// Saves a checkpoint that applies if the process dies before it can report.
    pub save_checkpoint: &'a dyn Fn(String) -> Result<()>,
}

#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub transfer: &'a Transfer,
    pub context: &'a JobContext,
    pub hooks: Hooks<'a>,
}

impl Attempt<'_> {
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
        let checkpoint = match sink.target.system() {
            Some(system) if System::DATABASES.contains(&system) => {
                self.copy_to_table(plan, bad, summary).await?
            }
            _ => self.copy_to_store(plan, bad, summary).await?,
        };
        report_watermarks(&checkpoint, summary);
        summary.checkpoint = Some(json(&checkpoint));
        println!("rows copied to `{}`: {}", sink.name, summary.rows);
        Ok(())
    }

    /// A copy to Hive, Elasticsearch, HBase or a file.
    async fn copy_to_store(
        &self,
        plan: CopyPlan,
        bad: &mut BadRows,
        summary: &mut JobSummary,
    ) -> Result<CopyCheckpoint> {
        let Self { transfer, context, .. } = *self;
        let (mut sink, identity) = (transfer.sink.clone(), &transfer.identity);
        let system = sink.target.system();
        if plan.is_refresh && system != Some(System::HBase) {
            sink.mode = Mode::Replace;
        }
        if matches!(system, Some(System::Elasticsearch | System::HBase)) {
            self.check_before_writing().await?;
        }
        let flow = transfer.flow(context, plan.window.as_ref()).await?;
        let shape = transfer.check_source_columns(&flow.source_columns, None)?;
        let (sink, columns) = (&sink, &flow.columns.clone());
        let copy = StoreCopy { attempt: *self, plan: &plan, sink, flow, shape, bad, summary };
        match system {
            Some(System::Hive) => {
                copy.run(HiveWriter::open(context, sink, columns, identity).await?).await
            }
            Some(System::Elasticsearch) => {
                copy.run(elasticsearch::IndexWriter::open(sink, columns, identity).await?).await
            }
            Some(System::HBase) => copy.run(hbase::TableWriter::open(sink, columns).await?).await,
            _ => copy.run(files::FileWriter::open(sink, columns, identity).await?).await,
        }
    }

    /// Runs the check on a separate read first, for sinks where rows are visible as soon as
    /// written.
    async fn check_before_writing(&self) -> Result<()> {
        let Some((check, plan)) = self.hooks.check.zip(CopyPlan::new(self.transfer)?) else {
            return Ok(());
        };
        let flow = self.transfer.flow(self.context, plan.window.as_ref()).await?;
        check(&flow.count().await?)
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

/// A copy to a sink that is not a database, ready for its writer.
struct StoreCopy<'a> {
    attempt: Attempt<'a>,
    plan: &'a CopyPlan,
    sink: &'a Sink,
    flow: Pipeline<'a>,
    shape: SourceShape,
    bad: &'a mut BadRows,
    summary: &'a mut JobSummary,
}

impl StoreCopy<'_> {
    async fn run(self, mut writer: impl SinkWriter) -> Result<CopyCheckpoint> {
        let Self { attempt, plan, sink, mut flow, shape, bad, summary } = self;
        let written = async {
            flow.write_all(&mut writer, bad, summary).await?;
            let is_emptying = sink.mode == Mode::Replace && summary.rows == 0;
            if is_emptying
                && !attempt.transfer.allow_empty
                && has_rows(attempt.context, attempt.transfer, sink).await?
            {
                return Err(attempt.transfer.empty_source_error());
            }
            attempt.prepare_commit(plan, shape, bad, summary)
        };
        match written.await {
            Ok(checkpoint) => writer.commit().await.map(|()| checkpoint),
            Err(reason) => {
                writer.abort().await;
                Err(reason)
            }
        }
    }
}
