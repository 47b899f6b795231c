//! Raises a shard's floor to the highest value below which no row can still arrive.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::position::{Margin, PendingFloor};
use super::relation::{Relation, WatermarkSource};
use crate::database::{PREPARED, Transaction};
use crate::row::times;
use crate::{Cell, ColumnType, Result};

/// The assumed duration of a transaction if the source cannot list open ones.
const ASSUMED_TRANSACTION_LENGTH: SignedDuration = SignedDuration::from_mins(15);

pub struct FloorPolicy<'a> {
    /// How many rows always stay above the floor, to cover values that clients pick just before
    /// writing, and a few outliers.
    pub min_margin_rows: usize,
    /// The most rows that open transactions hold above the floor, unless start times need more.
    pub max_held_rows: usize,
    /// An upsert need not record its margin, so `max_held_rows` does not apply.
    pub is_upsert: bool,
    pub overlap: Option<SignedDuration>,
    /// The time zone for timestamps without one.
    pub zone: &'a TimeZone,
}

/// A shard's highest value, and the floor that it could have if no transaction were open.
pub struct FloorProposal {
    pub watermark: Option<Cell>,
    pub floor: Option<Cell>,
    /// The rows that a new floor may be taken from.
    eligible: Relation,
    /// The highest value that is not in the future, if it is a time.
    latest_time: Option<DateTime>,
}

impl FloorPolicy<'_> {
    pub async fn propose(
        &self,
        source: &mut impl WatermarkSource,
        relation: &Relation,
        floor: Option<&Cell>,
    ) -> Result<FloorProposal> {
        let (above, kind) = (relation.above(floor), relation.column.kind);
        let watermark = above.highest(source).await?;
        let is_instant = matches!(kind, ColumnType::Instant(_));
        let now = if is_instant { TimeZone::UTC } else { self.zone.clone() }
            .to_datetime(Timestamp::now());
        // Unparsable times include `infinity` and arbitrary text in SQLite.
        let declared = relation.column.type_name.to_lowercase();
        let is_temporal = is_instant
            || matches!(kind, ColumnType::Date | ColumnType::DateTime(_))
            || kind == ColumnType::Any && ["date", "datetime", "timestamp"].contains(&&*declared);
        let mut anchor = watermark.clone();
        let is_future =
            |top: &Cell| time_of(top).map_or(is_temporal && !top.is_number(), |time| time > now);
        if anchor.as_ref().is_some_and(is_future) {
            anchor = above.clone().narrow("<=", Some(&cell_of(now))).highest(source).await?;
        }
        let latest_time = anchor.as_ref().and_then(time_of);
        let mut eligible = above.narrow("<", anchor.as_ref());
        if let Some((anchor, overlap)) = anchor.as_ref().zip(self.overlap) {
            eligible = eligible.narrow("<", Some(&earlier(anchor, overlap, relation)?));
        }
        // When clocks go back, later rows get lower values.
        if let Some(time) = latest_time.filter(|_| !is_instant)
            && self.zone.to_ambiguous_timestamp(time).is_ambiguous()
        {
            let before = time.saturating_sub(SignedDuration::from_hours(1));
            eligible = eligible.narrow("<", Some(&cell_of(before)));
        }
        let floor = match anchor {
            Some(_) => eligible.nth_highest(source, self.min_margin_rows).await?,
            None => None,
        };
        Ok(FloorProposal { watermark, floor, eligible, latest_time })
    }

    /// Returns the new and pending floors. `long_running` must be queried after the proposal.
    pub async fn advance_floor(
        &self,
        source: &mut impl WatermarkSource,
        proposal: &FloorProposal,
        before: &Margin,
        long_running: Option<&[Transaction]>,
    ) -> Result<(Option<Cell>, Option<PendingFloor>)> {
        let (mut floor, mut pending) = (before.floor.clone(), before.pending.clone());
        if let Some(ready) = pending.take_if(|pending| is_ready(pending, long_running)) {
            floor = Some(ready.floor);
        }
        let Some(proposed) = proposal.floor.clone() else { return Ok((floor, pending)) };
        if long_running.is_some_and(<[_]>::is_empty) {
            return Ok((Some(proposed), None));
        }
        if !(self.is_upsert && long_running.is_some()) {
            let safe_time = self.safe_time(proposal, long_running.unwrap_or_default());
            let held = proposal.eligible.above(floor.as_ref());
            let far = held.nth_highest(source, self.max_held_rows).await?;
            let far = match (far, safe_time) {
                (Some(far), Some(safe)) if time_of(&far).is_some_and(|time| time >= safe) => {
                    held.narrow("<", Some(&cell_of(safe))).highest(source).await?
                }
                (far, _) => far,
            };
            if far.is_some() {
                (floor, pending) = (far, None);
            }
        }
        let ids = |all: &[Transaction]| all.iter().map(|open| open.id.clone()).collect();
        let (transactions, found_at) = (long_running.map(ids), Timestamp::now());
        Ok((floor, pending.or(Some(PendingFloor { floor: proposed, transactions, found_at }))))
    }

    /// Returns the earliest time that these transactions can write, for a time column.
    fn safe_time(
        &self,
        proposal: &FloorProposal,
        long_running: &[Transaction],
    ) -> Option<DateTime> {
        let assumed = proposal.latest_time?.saturating_sub(ASSUMED_TRANSACTION_LENGTH);
        // A column without a zone may be written in any zone, so assume the earliest, UTC-12.
        let is_instant = matches!(proposal.eligible.column.kind, ColumnType::Instant(_));
        let offset = Offset::constant(if is_instant { 0 } else { -12 });
        let starts = long_running.iter().filter_map(|open| Some(offset.to_datetime(open.started?)));
        starts.chain([assumed]).min()
    }
}

fn is_ready(pending: &PendingFloor, long_running: Option<&[Transaction]>) -> bool {
    match (&pending.transactions, long_running) {
        (Some(ids), Some(long_running)) => {
            !long_running.iter().any(|open| open.id == PREPARED || ids.contains(&open.id))
        }
        (None, Some([])) => true,
        _ => Timestamp::now().duration_since(pending.found_at) >= ASSUMED_TRANSACTION_LENGTH,
    }
}

/// Returns `value` minus `overlap`.
pub fn earlier(value: &Cell, overlap: SignedDuration, relation: &Relation) -> Result<Cell> {
    let name = &relation.column.name;
    let time = time_of(value).ok_or(format!("`overlap` needs times, and `{name}` has none"))?;
    Ok(cell_of(time.saturating_sub(overlap)))
}

pub fn time_of(value: &Cell) -> Option<DateTime> {
    let Cell::Text(text) = value else { return None };
    Some(times::parse(text)?.0)
}

fn cell_of(time: DateTime) -> Cell {
    Cell::Text(times::text(time))
}
