//! Creates a copy's sink table if it is missing, and adds the source's new columns to it.

use landfall_spec::did_you_mean;
use landfall_spec::sql::Dialect;
use landfall_spec::transfer::{Mode, shard_names};

use super::attempt::CopyAttempt;
use super::checkpoint::{self, CopyCheckpoint};
use super::plan::CopyPlan;
use super::source::open_pipeline;
use crate::database::{NewColumn, OnTarget, SessionPurpose, TableWriter, is_always_utc};
use crate::row::{column_index, column_indexes, pick};
use crate::{Column, Result, ValueOrigin, database_of};

impl CopyAttempt<'_> {
    pub(super) async fn create_table(
        &self,
        plan: &CopyPlan,
        writer: &mut TableWriter<'_>,
    ) -> Result<()> {
        self.check_no_rows_are_skipped(plan)?;
        let columns = open_pipeline(self.transfer, self.context, None).await?.columns;
        if columns.is_empty() {
            let name = &self.transfer.sink.name;
            return Err(format!("the source has no columns to create table `{name}` from"));
        }
        let key = pick(&columns, &self.choose_key(&columns).await?);
        writer.create_table(&self.new_columns(&columns, &key, columns.len())?, &key).await
    }

    /// Adds the columns that the table lacks, except those that [`TableWriter::map_columns`] should
    /// skip or report. `is_created` says whether a copy created the table.
    pub(super) async fn add_new_columns(
        &self,
        columns: &[Column],
        is_created: bool,
        writer: &mut TableWriter<'_>,
    ) -> Result<()> {
        let (sink, known) = (&self.transfer.sink, writer.table_columns());
        let is_in = |columns: &[Column], name: &str| column_index(name, columns, "").is_ok();
        if is_created && sink.mode == Mode::Upsert && sink.key.is_empty() {
            self.check_key_is_kept(columns, known)?;
        }
        let mut new = columns.to_vec();
        new.retain(|column| !is_in(known, &column.name));
        // A table that shares no column with the source is probably not the intended one.
        if new.len() == columns.len() {
            return Ok(());
        }
        new.retain(|column| is_created || !column.is_optional);
        let unfilled = known.iter().filter(|column| {
            !is_created && column.origin == ValueOrigin::Supplied && !is_in(columns, &column.name)
        });
        for Column { name, is_key, .. } in &new {
            let lack = format!("table `{}` has no column `{name}`", sink.name);
            let similar = did_you_mean(name, unfilled.clone().map(|column| column.name.as_str()));
            if let Some(advice) = similar {
                return Err(format!("{lack}; {advice} Use `rename`, or add the column"));
            }
            let mut identifying = sink.key.iter().chain(sink.partition.keys());
            if *is_key || identifying.any(|other| other.eq_ignore_ascii_case(name)) {
                return Err(format!(
                    "{lack}, which identifies rows, so the rows that it has need values for it; \
                     add the column, or use `rename`"
                ));
            }
        }
        for column in self.new_columns(&new, &[], known.len() + new.len())? {
            writer.add_column(&column).await?;
        }
        Ok(())
    }

    /// Fails if an incremental copy would fill a new table with only the latest rows.
    fn check_no_rows_are_skipped(&self, plan: &CopyPlan) -> Result<()> {
        let (transfer, sink) = (self.transfer, &self.transfer.sink);
        let [.., latest] = transfer.memory.read::<CopyCheckpoint>();
        let is_continued = latest.is_some_and(|latest| {
            latest.definition == checkpoint::definition(transfer) && !latest.to.is_empty()
        });
        if !is_continued || plan.is_refresh || sink.is_dated {
            return Ok(());
        }
        let task = transfer.identity.task.rsplit('/').next().unwrap_or_default();
        Err(format!(
            "`{}` has no table `{}`, and a new one would lack the rows that earlier runs copied; \
             start a run with `--full-refresh {task}`",
            sink.target.name, sink.name
        ))
    }

    /// Fails if an upsert would merge rows that the source's key tells apart.
    fn check_key_is_kept(&self, columns: &[Column], known: &[Column]) -> Result<()> {
        let is_kept = |column: &Column| {
            column_index(&column.name, known, "").is_ok_and(|position| known[position].is_key)
        };
        match columns.iter().find(|column| column.is_key && !is_kept(column)) {
            Some(Column { name, .. }) => Err(format!(
                "column `{name}` is in the source's key and not in that of table `{}`, so rows \
                 could overwrite each other; change the table's key, or give a `key`",
                self.transfer.sink.name
            )),
            None => Ok(()),
        }
    }

    /// Returns the indexes of a new table's key: the task's, or the source's and the partition.
    async fn choose_key(&self, columns: &[Column]) -> Result<Vec<usize>> {
        let (source, sink) = (&self.transfer.source, &self.transfer.sink);
        if !sink.key.is_empty() {
            return column_indexes(&sink.key, columns, "the source");
        }
        let is_partition =
            |name: &str| sink.partition.keys().any(|other| other.eq_ignore_ascii_case(name));
        let reason = match columns.iter().find(|column| column.is_key) {
            Some(Column { name, .. })
                if source.targets.len() > 1 || shard_names(&source.name)?.len() > 1 =>
            {
                format!("two shards may have the same `{name}`")
            }
            first => match (self.omitted_key_column().await?, first) {
                (Some(name), _) => format!("`columns` leaves out `{name}` of the source's key"),
                (None, None) => "the source has no primary key".to_owned(),
                (None, Some(_)) => {
                    let is_key =
                        |&at: &usize| columns[at].is_key || is_partition(&columns[at].name);
                    return Ok((0..columns.len()).filter(is_key).collect());
                }
            },
        };
        if sink.mode == Mode::Upsert {
            return Err(format!("`upsert` needs a `key` to create `{}`: {reason}", sink.name));
        }
        println!("the new table gets no primary key: {reason}");
        Ok(Vec::new())
    }

    /// Returns a column of the source's primary key that `columns` leaves out.
    async fn omitted_key_column(&self) -> Result<Option<String>> {
        let (source, target) = (&self.transfer.source, &self.transfer.source.targets[0]);
        let is_partial = !source.columns.is_empty() && source.query.is_none();
        let Some(database) = database_of(target).ok().filter(|_| is_partial) else {
            return Ok(None);
        };
        let table = shard_names(&source.name)?.into_iter().next().unwrap_or_default();
        let mut session =
            self.context.sessions.open(database, target, SessionPurpose::Source).await?;
        let all = session.table(&table).await.on_target(target)?;
        let _ = session.close().await;
        let is_listed =
            |name: &String| source.columns.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        let mut key = all.into_iter().filter(|column| column.is_key).map(|column| column.name);
        Ok(key.find(|name| !is_listed(name)))
    }

    fn new_columns<'c>(
        &'c self,
        columns: &'c [Column],
        key: &'c [Column],
        column_count: usize,
    ) -> Result<Vec<NewColumn<'c>>> {
        let source_dialect = Dialect::of(&self.transfer.source.targets[0]).ok();
        let is_utc = is_always_utc(&self.transfer.time_zone()?);
        let (zone, sink) = (self.transfer.zone.as_deref().unwrap_or("UTC"), &self.transfer.sink);
        let new =
            |source| NewColumn { source, source_dialect, key, column_count, is_utc, zone, sink };
        Ok(columns.iter().map(new).collect())
    }
}
