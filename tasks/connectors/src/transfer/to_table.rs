//! A copy into a database's table, in one transaction.

use landfall_spec::json;
use landfall_spec::sql::Dialect;
use landfall_spec::transfer::{Mode, Sink, Transfer};

use super::attempt::CopyAttempt;
use super::checkpoint::{CopyCheckpoint, SourceShape};
use super::guards::{RESTART_ERROR, check_source_columns, empty_source_error};
use super::plan::CopyPlan;
use super::source::open_pipeline;
use crate::database::{Conditions, Database, TableWriter};
use crate::incremental::IncrementalWindow;
use crate::pipeline::{BadRows, Pipeline, SinkWriter};
use crate::row::column_index;
use crate::{Cell, JobSummary, Result};

const USE_UPSERT: &str = "use `mode: upsert` to repeat this run";

impl CopyAttempt<'_> {
    pub(super) async fn copy_to_table(
        &self,
        database: &'static dyn Database,
        mut plan: CopyPlan,
        bad: &mut BadRows,
        summary: &mut JobSummary,
    ) -> Result<CopyCheckpoint> {
        let (transfer, sink) = (self.transfer, &self.transfer.sink);
        let mut writer = TableWriter::open(database, self.context, sink).await?;
        if !writer.has_table() {
            self.create_table(&plan, &mut writer).await?;
        }
        let is_created = writer.is_created_by_copy().await?;
        if sink.takes_only_own_table && !is_created {
            return Err(format!(
                "no copy created the table `{}`, so its rows are kept; give a `mode`, or another `table`",
                sink.name
            ));
        }
        // An append to a table with the source's key would fail at the first row that comes again.
        let has_key = writer.table_columns().iter().any(|column| column.is_key);
        if is_created && has_key && sink.has_default_mode {
            writer.close().await;
            let sink = Sink { mode: Mode::Upsert, has_default_mode: false, ..sink.clone() };
            let transfer = &Transfer { sink, ..transfer.clone() };
            let plan = CopyPlan::new(transfer)?.ok_or("a later run has copied these rows")?;
            let upsert = CopyAttempt { transfer, context: self.context, hooks: self.hooks };
            return Box::pin(upsert.copy_to_table(database, plan, bad, summary)).await;
        }
        if let Some(window) = &mut plan.window {
            let keys = writer.table_columns().iter().filter(|column| column.is_key);
            let in_source = |name: &String| {
                let renamed =
                    transfer.rename.iter().find(|(_, new)| new.eq_ignore_ascii_case(name));
                renamed.map_or(name, |(old, _)| old).clone()
            };
            window.sink_key = keys.map(|column| in_source(&column.name)).collect();
        }
        if let Some(table) = writer.session().staged_table(&sink.name) {
            let copy = self.copy_to_warehouse(table, &mut writer, plan, is_created, bad, summary);
            let copied = Box::pin(copy).await;
            writer.close().await;
            return copied;
        }
        if sink.mode != Mode::Upsert || plan.is_refresh {
            writer.require_transactions().await?;
        }
        let mut receipt = None;
        if sink.mode == Mode::Append {
            let found = writer.receipt(plan.receipt_key(transfer)).await.map_err(|reason| {
                format!("{reason}; or use `mode: upsert` or `mode: replace`, which need none")
            })?;
            if let Some(own) = resume_append(&mut plan, found.body.as_deref(), &mut writer).await? {
                writer.close().await;
                summary.rows = own.rows;
                return Ok(own);
            }
            receipt = Some(found).filter(|_| !plan.is_replay());
        }
        let mut pipeline = open_pipeline(transfer, self.context, plan.window.as_ref()).await?;
        let shape = self.fit_columns(&pipeline, is_created, &mut writer).await?;
        let is_within = transfer.source.targets.iter().any(|source| source.url == sink.target.url);
        if let Some(sql) = database.profile().before_same_database_copy.filter(|_| is_within) {
            writer.execute(sql).await?;
        }
        writer.begin().await?;
        let written = async {
            self.write_rows(&plan, &mut pipeline, &mut writer, bad, summary).await?;
            let checkpoint = self.prepare_commit(&plan, shape, bad, summary)?;
            if let Some(receipt) = &mut receipt {
                writer.write_receipt(receipt, json(&checkpoint)).await?;
            }
            Ok(checkpoint)
        };
        match written.await {
            Ok(checkpoint) => Box::new(writer).commit().await.map(|()| checkpoint),
            Err(reason) => {
                writer.close().await;
                Err(reason)
            }
        }
    }

    /// Checks the source's columns, adds the new ones to the table, and maps them to the table's.
    pub(super) async fn fit_columns(
        &self,
        pipeline: &Pipeline<'_>,
        is_created: bool,
        writer: &mut TableWriter<'_>,
    ) -> Result<SourceShape> {
        let transfer = self.transfer;
        if is_created && self.repeats_whole_table() && !writer.is_empty().await? {
            return Err(format!(
                "`{}` has no key, so copying the whole source again would double its rows; say \
                 `mode: replace`, or `mode: append` to keep each run's rows",
                transfer.sink.name
            ));
        }
        // A column that the source renamed must be refused before its new name is added.
        check_source_columns(transfer, &pipeline.source_columns, Some(writer.table_columns()))?;
        self.add_new_columns(&pipeline.columns, is_created, writer).await?;
        let shape =
            check_source_columns(transfer, &pipeline.source_columns, Some(writer.table_columns()))?;
        writer.map_columns(&pipeline.columns, "").await?;
        Ok(shape)
    }

    /// Whether each run appends all rows of one table, only because no `mode` is given.
    fn repeats_whole_table(&self) -> bool {
        let Transfer { source, sink, incremental, full_refresh, .. } = self.transfer;
        let is_whole =
            source.name == source.definition && source.filter.is_none() && incremental.is_none();
        let is_table = Dialect::of(&source.targets[0]).is_ok();
        is_whole && is_table && sink.has_default_mode && sink.partition.is_empty() && !full_refresh
    }

    async fn write_rows(
        &self,
        plan: &CopyPlan,
        pipeline: &mut Pipeline<'_>,
        writer: &mut TableWriter<'_>,
        bad: &mut BadRows,
        summary: &mut JobSummary,
    ) -> Result<()> {
        let (transfer, sink) = (self.transfer, &self.transfer.sink);
        let zone = writer.localize_scope(&transfer.time_zone()?)?;
        if sink.mode == Mode::Replace || plan.is_refresh {
            let replaced = writer.clear_in(&zone, &writer.scope()?).await?;
            if replaced > 0 {
                let refused =
                    writer.reject_cascades("the table's rows would be deleted first").await;
                refused.map_err(|reason| format!("{reason}; use `mode: upsert`"))?;
            }
            pipeline.write_all(writer, bad, summary).await?;
            if summary.rows == 0 && replaced > 0 && !transfer.allow_empty {
                return Err(empty_source_error(transfer));
            }
            if sink.filter.is_some() {
                writer.verify_rows_in_scope(&zone, summary.rows).await?;
            }
            return Ok(());
        }
        let replayed =
            plan.window.as_ref().filter(|_| sink.mode == Mode::Append && plan.is_replay());
        let Some((window, own)) = replayed.zip(plan.own.as_ref()) else {
            return pipeline.write_all(writer, bad, summary).await;
        };
        let range = self.replayed_range(window, pipeline, writer)?;
        let removed = writer.clear(&range).await?;
        pipeline.write_all(writer, bad, summary).await?;
        self.check_replay(own, removed, summary)
    }

    /// Fails if appending a run's range again would lose some of the `removed` rows.
    pub(super) fn check_replay(
        &self,
        own: &CopyCheckpoint,
        removed: u64,
        summary: &JobSummary,
    ) -> Result<()> {
        let (transfer, sink) = (self.transfer, &self.transfer.sink);
        // The range can also hold late rows of other runs, which were just written again.
        if removed > own.rows.max(summary.rows) {
            return Err(format!(
                "the table has {removed} rows in this run's range, and the run appended only {}; \
                 {USE_UPSERT}",
                own.rows
            ));
        }
        if summary.rows < removed && !transfer.allow_empty {
            return Err(format!(
                "the source now has only {} of this run's {removed} rows, so those in `{}` are \
                 kept; to lose the others, say `allow_empty: true`",
                summary.rows, sink.name
            ));
        }
        Ok(())
    }

    /// Returns the conditions for the range that is deleted before it is appended again.
    pub(super) fn replayed_range(
        &self,
        window: &IncrementalWindow,
        pipeline: &Pipeline<'_>,
        writer: &TableWriter<'_>,
    ) -> Result<Conditions> {
        let ranges = Vec::from_iter(window.ranges.borrow().values().cloned());
        let [range] = &ranges[..] else {
            return Err(format!(
                "the rows appended from several shards cannot be told apart; {USE_UPSERT}"
            ));
        };
        let name = self.transfer.sink_name_of(&window.settings.column);
        let position = column_index(name, &pipeline.columns, "the copy");
        let position = position.map_err(|reason| format!("{reason}; {USE_UPSERT}"))?;
        let column =
            Dialect::of(&self.transfer.sink.target)?.quote(&writer.columns()[position].name);
        let mut scope = writer.scope()?;
        let condition = range.condition(&column, |operator, bound: &Cell| {
            format!(
                "{column} {operator} {}",
                scope.bind_for(
                    &writer.columns()[position],
                    pipeline.as_written(position, bound, writer)
                )
            )
        });
        scope.add(condition);
        Ok(scope)
    }
}

/// Continues from the checkpoint in a receipt. Returns it if this instance has already committed.
pub(super) async fn resume_append(
    plan: &mut CopyPlan,
    receipt: Option<&str>,
    writer: &mut TableWriter<'_>,
) -> Result<Option<CopyCheckpoint>> {
    let earlier = receipt.and_then(|body| serde_json::from_str(body).ok());
    let has_rows = !writer.is_empty().await?;
    let own = earlier.filter(|_| has_rows).and_then(|checkpoint| plan.resume_from(checkpoint));
    if own.is_some() {
        println!("an earlier attempt committed these rows, so they are not written again");
    } else if plan.is_restart && has_rows {
        return Err(RESTART_ERROR.to_owned());
    }
    Ok(own)
}
