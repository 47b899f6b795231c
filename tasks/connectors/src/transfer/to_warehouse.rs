//! A copy into a table that no transaction can write, by way of a staging table.

use std::time::Duration;

use landfall_spec::transfer::Mode;
use landfall_spec::{digest, json};

use super::append_log::{APPEND_LOG, AppendLog, PendingAppend};
use super::attempt::CopyAttempt;
use super::checkpoint::CopyCheckpoint;
use super::guards::empty_source_error;
use super::plan::CopyPlan;
use super::source::open_pipeline;
use super::staging::{StageWriter, as_written, drop_stage};
use super::to_table::resume_append;
use crate::context::random;
use crate::database::{OnTarget, Session, Stage, StagedTable, TableWriter, beside, refusal};
use crate::pipeline::{BadRows, Pipeline, SinkWriter};
use crate::row::column_names;
use crate::{JobSummary, Result};

/// What publishing the staged rows does to the table.
enum Publication {
    Append,
    Upsert,
    /// With the condition on the rows that are replaced, unless all are.
    Replace(Option<String>),
}

impl CopyAttempt<'_> {
    pub(super) async fn copy_to_warehouse(
        &self,
        mut table: Box<dyn StagedTable>,
        writer: &mut TableWriter<'_>,
        mut plan: CopyPlan,
        is_created: bool,
        bad: &mut BadRows,
        summary: &mut JobSummary,
    ) -> Result<CopyCheckpoint> {
        let (transfer, sink, target) =
            (self.transfer, &self.transfer.sink, &self.transfer.sink.target);
        let (table, dialect) = (&mut *table, writer.session().dialect());
        table.inspect(sink.mode).await.on_target(target)?;
        if plan.is_refresh || plan.is_replay() && sink.mode == Mode::Append {
            table.inspect(Mode::Replace).await.on_target(target)?;
        }
        let (mut key, mut log) = (digest(&(&transfer.identity, &sink.name)), None);
        if sink.mode == Mode::Append {
            key = plan.receipt_key(transfer);
            let opened = AppendLog::open(writer.session(), table, &sink.name, key.clone()).await;
            log = Some(opened.on_target(target).map_err(|cause| {
                format!(
                    "cannot keep the table `{APPEND_LOG}`, which stops a retry from writing rows \
                     twice: {cause}"
                )
            })?);
        }
        let prefix = format!("landfall_stage_{key}_");
        let cleared = self.clear_earlier(writer.session(), table, &prefix, log.as_ref(), &plan);
        cleared.await.on_target(target)?;
        if let Some(log) = &log {
            let receipt = log.receipt(writer.session()).await.on_target(target)?;
            if let Some(own) = resume_append(&mut plan, Some(&receipt), writer).await? {
                summary.rows = own.rows;
                return Ok(own);
            }
        }
        let mut pipeline = open_pipeline(transfer, self.context, plan.window.as_ref()).await?;
        let shape = self.fit_columns(&pipeline, is_created, writer).await?;
        let written = writer.columns().iter().filter(|column| column.is_written());
        let stage = Stage {
            name: beside(dialect, &sink.name, &format!("{prefix}{:08x}", random())),
            columns: written.map(|column| column.name.clone()).collect(),
            key: column_names(&writer.key_columns()),
        };
        let leftover = (writer.session().database(), target.clone(), dialect.table(&stage.name));
        self.context.sessions.stage.replace(Some(leftover));
        let staged = async {
            table.create_stage(&stage, writer.columns()).await.on_target(target)?;
            let (columns, rules) = (as_written(dialect, writer.columns()), writer.value_rules());
            let mut loader = Box::new(StageWriter { table: &mut *table, target, columns, rules });
            pipeline.write_all(&mut *loader, bad, summary).await?;
            loader.commit().await?;
            let publication = self.check_staged(&plan, &pipeline, writer, &stage, summary).await?;
            Ok((publication, self.prepare_commit(&plan, shape, bad, summary)?))
        };
        let staged: Result<_> = staged.await;
        // From here on the server may be reading the staging table.
        self.context.sessions.stage.take();
        let session = writer.session();
        let (publication, checkpoint) = match staged {
            Ok(staged) => staged,
            Err(reason) => {
                drop_stage(session, &stage.name).await;
                return Err(reason);
            }
        };
        let log = log.filter(|_| !plan.is_replay());
        let published = async {
            let Some(log) = &log else { return publication.apply(table, &stage).await };
            let rows_before = session.count(&dialect.table(&sink.name)).await?;
            let (is_refresh, checkpoint) = (plan.is_refresh, json(&checkpoint));
            let append =
                PendingAppend { stage: stage.clone(), rows_before, is_refresh, checkpoint };
            log.begin(session, &append).await?;
            publication.apply(table, &stage).await?;
            log.write_receipt(session, &append.checkpoint).await
        };
        let published = published.await;
        // The next attempt needs the staged rows to see what became of an append.
        if published.is_ok() || log.is_none() {
            drop_stage(session, &stage.name).await;
        }
        published.on_target(target).map(|()| checkpoint)
    }

    /// Settles the append that an earlier attempt began, and drops the staging tables that are left.
    async fn clear_earlier(
        &self,
        session: &mut (dyn Session + 'static),
        table: &mut dyn StagedTable,
        prefix: &str,
        log: Option<&AppendLog>,
        plan: &CopyPlan,
    ) -> sqlx::Result<()> {
        let (sink, dialect) = (&self.transfer.sink.name, session.dialect());
        let names = session.fetch_texts(&table.tables_query(prefix)).await?;
        let stages: Vec<_> = names.iter().map(|name| beside(dialect, sink, name)).collect();
        if stages.is_empty() {
            return Ok(());
        }
        if session.count(&table.statements_with(prefix)).await? > 0 {
            println!("a statement of an earlier attempt is still running, so this one waits");
            while session.count(&table.statements_with(prefix)).await? > 0 {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
        if let Some(log) = log.filter(|_| !plan.is_refresh)
            && let Some(append) = log.pending(session).await?
            && stages.contains(&append.stage.name)
            && log.receipt(session).await? != append.checkpoint
        {
            if append.is_refresh {
                return Err(refusal("a full refresh was interrupted, so start another"));
            }
            if log.settle(session, table, sink, &append).await? {
                println!("the append of an interrupted attempt is now complete");
            }
        }
        for stage in &stages {
            drop_stage(session, stage).await;
        }
        Ok(())
    }

    /// Decides how the staged rows are published, and fails if that would leave wrong data.
    async fn check_staged(
        &self,
        plan: &CopyPlan,
        pipeline: &Pipeline<'_>,
        writer: &mut TableWriter<'_>,
        stage: &Stage,
        summary: &JobSummary,
    ) -> Result<Publication> {
        let (transfer, sink, target) =
            (self.transfer, &self.transfer.sink, &self.transfer.sink.target);
        let replayed = plan.window.as_ref().zip(plan.own.as_ref());
        let replayed = replayed.filter(|_| sink.mode == Mode::Append && plan.is_replay());
        let scope = match (sink.mode, replayed) {
            (_, Some((window, _))) => self.replayed_range(window, pipeline, writer)?,
            (Mode::Append, _) if !plan.is_refresh => return Ok(Publication::Append),
            (Mode::Upsert, _) if !plan.is_refresh => return Ok(Publication::Upsert),
            _ => writer.scope()?,
        };
        let (scope, session) = (scope.to_sql(), writer.session());
        let (dialect, condition) = (session.dialect(), scope.as_deref().unwrap_or("1 = 1"));
        if sink.filter.is_some() {
            let zone = session.database().session_zone(&transfer.time_zone()?, condition);
            session.enter_zone(&zone).await.on_target(target)?;
        }
        let in_scope = |table: &str| format!("{} WHERE {condition}", dialect.table(table));
        if let Some((_, own)) = replayed {
            let removed = session.count(&in_scope(&sink.name)).await.on_target(target)?;
            self.check_replay(own, removed, summary)?;
        } else if summary.rows == 0 {
            let removed = session.count(&in_scope(&sink.name)).await.on_target(target)?;
            if removed > 0 && !transfer.allow_empty {
                return Err(empty_source_error(transfer));
            }
        } else if scope.is_some() {
            let outside = format!(
                "{} WHERE CASE WHEN {condition} THEN 0 ELSE 1 END = 1",
                dialect.table(&stage.name)
            );
            let outside = session.count(&outside).await.on_target(target)?;
            if outside > 0 {
                return Err(format!(
                    "{outside} of the {} rows do not meet the sink's `where` or `partition`, so a \
                     rerun would add them again",
                    summary.rows
                ));
            }
        }
        Ok(Publication::Replace(scope))
    }
}

impl Publication {
    async fn apply(&self, table: &mut dyn StagedTable, stage: &Stage) -> sqlx::Result<()> {
        match self {
            Self::Append => table.append(stage, false).await,
            Self::Upsert => table.upsert(stage).await,
            Self::Replace(scope) => table.replace(stage, scope.as_deref()).await,
        }
    }
}
