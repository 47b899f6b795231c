//! Stops a copy that would succeed and leave wrong data.

use landfall_connections::System;

use super::checkpoint::{CopyCheckpoint, SourceShape};
use super::{Pipeline, Sink, Source, Transfer};
use crate::context::digest;
use crate::database::Dialect;
use crate::database::writer::TableWriter;
use crate::files::{FileLayout, FileStore, Format};
use crate::hive::{Beeline, partition_conditions};
use crate::row::{column_index, column_names};
use crate::{Column, JobContext, Result, elasticsearch};

impl Transfer {
    /// Fails if the source lost a column that was copied before. `sink` holds a sink table's
    /// columns: dropping the column there too accepts the change.
    pub(super) fn check_source_columns(
        &self,
        columns: &[Column],
        sink: Option<&[Column]>,
    ) -> Result<SourceShape> {
        let definition = digest(&(&self.source.definition, &self.source.columns));
        // An old date's file or table may well lack a column that was added since.
        let [own, _, latest] = self.memory.read::<CopyCheckpoint>();
        let earlier = if self.source.is_dated && self.memory.is_overtaken { own } else { latest };
        let earlier = earlier.and_then(|checkpoint| checkpoint.source);
        let earlier = earlier.filter(|shape| shape.definition == definition && !self.full_refresh);
        let is_in_sink = |name: &str| {
            sink.is_none_or(|sink| column_index(self.sink_name_of(name), sink, "").is_ok())
        };
        let mut missing = earlier.map(|shape| shape.columns).unwrap_or_default();
        missing.retain(|name| column_index(name, columns, "").is_err() && is_in_sink(name));
        if !missing.is_empty() {
            let task = self.identity.task.rsplit('/').next().unwrap_or_default();
            return Err(format!(
                "the source no longer has the column `{}`, which earlier runs copied; to go on \
                 without it, list the `columns` to copy, or start a run with `--full-refresh {task}`",
                missing.join("`, `")
            ));
        }
        // A spreadsheet's extra column comes and goes, and is not what the sink relies on.
        let mut copied = column_names(columns);
        copied.retain(|name| !name.is_empty() && is_in_sink(name));
        Ok(SourceShape { definition, columns: copied })
    }

    pub(super) fn sink_name_of<'a>(&'a self, name: &'a str) -> &'a str {
        let renamed = self.rename.iter().find(|(old, _)| old.eq_ignore_ascii_case(name));
        renamed.map_or(name, |(_, new)| new)
    }

    pub(super) fn empty_source_error(&self) -> String {
        format!(
            "the source gave no rows, so those in `{}` are kept; if it may be empty, say \
             `allow_empty: true`",
            self.sink.name
        )
    }
}

pub(super) const RESTART_ERROR: &str = "`table`, `column` or `after` has changed, so the rows that \
    earlier runs copied would be copied again; set `after` to the value to continue from, or start a run with \
    `--full-refresh`";

/// Whether a sink has rows that a `replace` would remove.
pub(super) async fn has_rows(
    context: &JobContext,
    transfer: &Transfer,
    sink: &Sink,
) -> Result<bool> {
    match sink.target.system() {
        Some(system) if System::DATABASES.contains(&system) => {
            let mut writer = TableWriter::connect(context, sink).await?;
            let zone = writer.localize_scope(&transfer.time_zone()?)?;
            let found = writer.has_rows_in(&zone).await;
            writer.close().await;
            found
        }
        Some(System::Elasticsearch) => Ok(elasticsearch::count_documents(sink).await? > 0),
        Some(System::Hive) => {
            let mut conditions = partition_conditions(&sink.partition);
            conditions.extend(sink.filter.iter().map(|filter| format!("({})", filter.sql)));
            conditions.push("true".to_owned());
            let (table, conditions) = (Dialect::Hive.table(&sink.name), conditions.join(" AND "));
            let mut beeline = Beeline::connect(context, &sink.target).await?;
            let query = format!("SELECT 1 AS found FROM {table} WHERE {conditions} LIMIT 1");
            let found = beeline.lines(&query).await?;
            beeline.close().await;
            Ok(!found.is_empty())
        }
        _ => file_has_rows(context, sink).await,
    }
}

async fn file_has_rows(context: &JobContext, sink: &Sink) -> Result<bool> {
    let folder = FileStore::open(&sink.target)?;
    if !folder.find(&sink.name).await?.iter().any(|path| path == sink.name.trim()) {
        return Ok(false);
    }
    let size = folder.fetch(&sink.name).await?.metadata().map_err(|error| error.to_string())?.len();
    // Where no header names the columns, any line is a row, whether or not it can be read.
    let FileLayout { lacks_header, .. } = sink.layout;
    let is_bare = lacks_header || sink.layout.format_of(&sink.name)? == Format::Jsonl;
    let source = Source {
        targets: vec![sink.target.clone()],
        name: sink.name.clone(),
        columns: Vec::from_iter(is_bare.then(|| "any".to_owned())),
        layout: sink.layout.clone(),
        ..Source::default()
    };
    Ok(match Pipeline::of(context, &source).await {
        Ok(flow) => size > 0 && flow.has_rows().await,
        Err(_) => size > 0,
    })
}
