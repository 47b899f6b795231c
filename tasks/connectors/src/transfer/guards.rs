//! Stops a copy that would succeed and leave wrong data.

use landfall_spec::digest;
use landfall_spec::transfer::{Sink, Transfer};

use super::checkpoint::{CopyCheckpoint, SourceShape};
use crate::row::{column_index, column_names};
use crate::systems::connector_of;
use crate::{Column, JobContext, Result};

pub(super) const RESTART_ERROR: &str = "`table`, `column` or `after` has changed, so the rows that \
    earlier runs copied would be copied again; set `after` to the value to continue from, or start a run with \
    `--full-refresh`";

/// Fails if the source lost a column that was copied before. `sink` holds a sink table's
/// columns: dropping the column there too accepts the change.
pub(super) fn check_source_columns(
    transfer: &Transfer,
    columns: &[Column],
    sink: Option<&[Column]>,
) -> Result<SourceShape> {
    let definition = digest(&(&transfer.source.definition, &transfer.source.columns));
    // The file or table for an old date may lack a column that was added later.
    let [own, _, latest] = transfer.memory.read::<CopyCheckpoint>();
    let earlier =
        if transfer.source.is_dated && transfer.memory.is_overtaken { own } else { latest };
    let earlier = earlier.and_then(|checkpoint| checkpoint.source);
    let earlier = earlier.filter(|shape| shape.definition == definition && !transfer.full_refresh);
    let is_in_sink = |name: &str| {
        sink.is_none_or(|sink| column_index(transfer.sink_name_of(name), sink, "").is_ok())
    };
    let mut missing = earlier.map(|shape| shape.columns).unwrap_or_default();
    missing.retain(|name| column_index(name, columns, "").is_err() && is_in_sink(name));
    if !missing.is_empty() {
        let task = transfer.identity.task.rsplit('/').next().unwrap_or_default();
        return Err(format!(
            "the source no longer has the column `{}`, which earlier runs copied; to go on \
             without it, list the `columns` to copy, or start a run with `--full-refresh {task}`",
            missing.join("`, `")
        ));
    }
    // Ignore a spreadsheet's extra columns, which come and go and are not copied.
    let mut copied = column_names(columns);
    copied.retain(|name| !name.is_empty() && is_in_sink(name));
    Ok(SourceShape { definition, columns: copied })
}

pub(super) fn empty_source_error(transfer: &Transfer) -> String {
    format!(
        "the source gave no rows, so those in `{}` are kept; if it may be empty, say \
         `allow_empty: true`",
        transfer.sink.name
    )
}

/// Whether a sink has rows that a `replace` would remove.
pub(super) async fn has_rows(
    context: &JobContext,
    transfer: &Transfer,
    sink: &Sink,
) -> Result<bool> {
    connector_of(&sink.target)?.has_rows(context, sink, &transfer.time_zone()?).await
}
