//! One attempt at a copy: it plans, writes, has the result checked, and commits.

use landfall_connections::System;

use super::guards::{RESTART_ERROR, has_rows};
use super::mark::{Destination, Mark, SourceShape};
use super::plan::{Plan, report_watermarks};
use super::{BadRows, Flow, Mode, Sink, Summary, Transfer, Writer};
use crate::context::json;
use crate::hive::writer::HiveWriter;
use crate::{Context, Result, elasticsearch, files, hbase};

type Check<'a> = &'a dyn Fn(&Summary) -> Result<()>;

/// What the caller does between a copy's last row and its commit.
#[derive(Clone, Copy)]
pub struct Hooks<'a> {
    /// The task's `check`.
    pub check: Option<Check<'a>>,
    /// Keeps a mark that is to count if the process ends before it can report.
    pub keep_mark: &'a dyn Fn(String) -> Result<()>,
}

#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub transfer: &'a Transfer,
    pub context: &'a Context,
    pub hooks: Hooks<'a>,
}

impl Attempt<'_> {
    pub async fn run(&self, bad: &mut BadRows, summary: &mut Summary) -> Result<()> {
        let (transfer, sink) = (self.transfer, &self.transfer.sink);
        self.confirm_earlier_run().await?;
        self.refuse_rows_of_lost_runs().await?;
        let Some(plan) = Plan::new(transfer)? else {
            println!("a later run has already copied this run's rows, so nothing is written");
            return Ok(());
        };
        if plan.is_restart && sink.mode == Mode::Replace {
            return Err(RESTART_ERROR.to_owned());
        }
        let mark = match sink.target.system() {
            Some(system) if System::DATABASES.contains(&system) => {
                self.copy_to_table(plan, bad, summary).await?
            }
            _ => self.copy_to_store(plan, bad, summary).await?,
        };
        report_watermarks(&mark, summary);
        summary.mark = Some(json(&mark));
        println!("rows copied to `{}`: {}", sink.name, summary.rows);
        Ok(())
    }

    /// A copy to Hive, Elasticsearch, HBase or a file.
    async fn copy_to_store(
        &self,
        plan: Plan,
        bad: &mut BadRows,
        summary: &mut Summary,
    ) -> Result<Mark> {
        let Self { transfer, context, .. } = *self;
        let (mut sink, identity) = (transfer.sink.clone(), &transfer.identity);
        let system = sink.target.system();
        if plan.is_refresh && system != Some(System::HBase) {
            sink.mode = Mode::Replace;
        }
        if matches!(system, Some(System::Elasticsearch | System::HBase)) {
            self.check_ahead().await?;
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

    /// Where rows show as they are written, the check gets a reading of its own first.
    async fn check_ahead(&self) -> Result<()> {
        let Some((check, plan)) = self.hooks.check.zip(Plan::new(self.transfer)?) else {
            return Ok(());
        };
        let flow = self.transfer.flow(self.context, plan.window.as_ref()).await?;
        check(&flow.count().await?)
    }

    /// The last step before the commit. Returns the mark that the copy leaves.
    pub(super) fn approve(
        &self,
        plan: &Plan,
        shape: SourceShape,
        bad: &BadRows,
        summary: &mut Summary,
    ) -> Result<Mark> {
        summary.bad_count = bad.count();
        self.hooks.check.map_or(Ok(()), |check| check(summary))?;
        let (mark, sink) = (plan.mark(shape, summary), &self.transfer.sink);
        if sink.mode == Mode::Replace && plan.window.is_some() && !plan.is_replay() {
            let mut unconfirmed = mark.clone();
            unconfirmed.unconfirmed = Some(Destination::of(sink));
            (self.hooks.keep_mark)(json(&unconfirmed))?;
        }
        Ok(mark)
    }
}

/// A copy to a sink that is not a database, ready for its writer.
struct StoreCopy<'a> {
    attempt: Attempt<'a>,
    plan: &'a Plan,
    sink: &'a Sink,
    flow: Flow<'a>,
    shape: SourceShape,
    bad: &'a mut BadRows,
    summary: &'a mut Summary,
}

impl StoreCopy<'_> {
    async fn run(self, mut writer: impl Writer) -> Result<Mark> {
        let Self { attempt, plan, sink, mut flow, shape, bad, summary } = self;
        let written = async {
            flow.pour(&mut writer, bad, summary).await?;
            let is_emptying = sink.mode == Mode::Replace && summary.rows == 0;
            if is_emptying
                && !attempt.transfer.allow_empty
                && has_rows(attempt.context, attempt.transfer, sink).await?
            {
                return Err(attempt.transfer.empty_source_error());
            }
            attempt.approve(plan, shape, bad, summary)
        };
        match written.await {
            Ok(mark) => writer.commit().await.map(|()| mark),
            Err(reason) => {
                writer.abandon().await;
                Err(reason)
            }
        }
    }
}
