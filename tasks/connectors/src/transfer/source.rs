//! Opens a source through its connector.

use landfall_spec::transfer::{Source, Transfer};

use super::checkpoint::CopyCheckpoint;
use crate::connector::Connector;
use crate::incremental::IncrementalWindow;
use crate::pipeline::Pipeline;
use crate::systems::connector_of;
use crate::{Column, JobContext, Result, Row};

/// Opens the source, with columns renamed for the sink and partition columns added. It expects as
/// many rows as the last copy had.
pub async fn open_pipeline<'a>(
    transfer: &'a Transfer,
    context: &'a JobContext,
    window: Option<&'a IncrementalWindow>,
) -> Result<Pipeline<'a>> {
    let (source, zone) = (&transfer.source, transfer.time_zone()?);
    let opening =
        Pipeline::open(reader_of(source)?, context, source, window, zone, transfer.limits);
    let mut pipeline = opening.await?;
    pipeline.shape(&transfer.rename, &transfer.sink.partition)?;
    let [own, _, latest] = transfer.memory.read::<CopyCheckpoint>();
    pipeline.expected_rows = own.or(latest).map(|earlier| earlier.rows).filter(|&rows| rows > 0);
    Ok(pipeline)
}

/// Calls `on_row` for every row, and returns the columns.
pub async fn visit_rows(
    source: &Source,
    context: &JobContext,
    on_row: impl FnMut(&[Column], Row) -> Result<()>,
) -> Result<Vec<Column>> {
    Pipeline::of(reader_of(source)?, context, source).await?.visit(on_row).await
}

fn reader_of(source: &Source) -> Result<&'static dyn Connector> {
    connector_of(source.targets.first().ok_or("the source has no connection")?)
}
