//! Plans the scan of each shard for one attempt, and gathers the positions that it reaches.

use std::cell::{Cell as Counter, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use landfall_spec::transfer::{IncrementalSettings, Mode};

use super::filter::{FingerprintScheme, RowFilter};
use super::floor::{FloorPolicy, earlier, time_of};
use super::matcher::{Matcher, Mismatch, display_value};
use super::position::{Margin, Position, Positions, SettledCount};
use super::relation::{Relation, WatermarkSource};
use super::scan::{Range, Scan};
use super::seen::{SeenRows, ordinal};
use crate::row::times;
use crate::{Cell, Column, ColumnType, Result, Row};

/// See [`FloorPolicy`]. `MAX_HELD_ROWS` is divided among the shards.
const MIN_MARGIN_ROWS: usize = 1000;
const MAX_HELD_ROWS: usize = 100_000;
/// Limits on the rows in one shard's margin, and on the bytes of all margins in a checkpoint.
const MAX_MARGIN_ROWS: usize = 5_000_000;
const MAX_MARGIN_BYTES: usize = 6 << 20;
/// An upsert rewrites a larger margin instead of recording it.
const MAX_UPSERT_MARGIN_ROWS: usize = 20_000;
/// Up to this many rows below the floor are recounted in each run. Beyond that, only the last run's
/// rows are, up to ten times as many.
const MAX_COUNTED_ROWS: u64 = 1_000_000;

pub struct IncrementalWindow {
    pub settings: IncrementalSettings,
    pub mode: Mode,
    pub zone: TimeZone,
    /// The sink's primary key, in the source's names.
    pub sink_key: Vec<String>,
    pub from: Positions,
    pub replay: Option<Replay>,
    /// Each shard's position after its scan. Empty in a replay.
    pub to: RefCell<Positions>,
    /// The floors of shards where late rows (at or below the old watermark) were copied.
    pub late_floors: RefCell<BTreeMap<String, Option<Cell>>>,
    /// The range that a replay reads from each shard.
    pub ranges: RefCell<BTreeMap<String, Range>>,
    margin_bytes: Counter<usize>,
}

/// What an earlier success of the same instance copied.
pub struct Replay {
    pub to: Positions,
    pub late_floors: BTreeMap<String, Option<Cell>>,
    /// Rows that these positions do not cover are left to a later run.
    pub covered: Positions,
}

impl IncrementalWindow {
    pub fn new(settings: IncrementalSettings, mode: Mode, zone: TimeZone, from: Positions) -> Self {
        let (sink_key, replay, to, late_floors, ranges, margin_bytes) = Default::default();
        Self { settings, mode, zone, sink_key, from, replay, to, late_floors, ranges, margin_bytes }
    }

    /// Plans the shards of one connection. `copied` are the columns that go to the sink, and
    /// `shard_count` is about how many shards the whole source has.
    pub async fn plan(
        &self,
        source: &mut impl WatermarkSource,
        relations: Vec<Relation>,
        copied: &[Column],
        shard_count: usize,
    ) -> Result<Vec<Scan>> {
        let scheme = |relation: &Relation| {
            FingerprintScheme::choose(
                self.mode,
                [&self.settings.key, &self.sink_key],
                &relation.table_columns,
                copied,
            )
        };
        if let Some(replay) = &self.replay {
            let scan = |relation| self.plan_replay(replay, scheme(&relation)?, relation);
            return relations.into_iter().map(scan).collect();
        }
        let max_held_rows = MAX_HELD_ROWS / shard_count.max(1);
        let policy = FloorPolicy {
            min_margin_rows: MIN_MARGIN_ROWS.min(max_held_rows / 2),
            max_held_rows,
            is_upsert: self.mode == Mode::Upsert,
            overlap: self.settings.overlap,
            zone: &self.zone,
        };
        let mut proposals = Vec::new();
        for relation in relations {
            let (watermark, mut before) = self.resume(source, &relation, &policy).await?;
            self.recount(source, &relation, &mut before).await?;
            let proposal = policy.propose(source, &relation, before.floor.as_ref()).await?;
            proposals.push((relation, watermark, before, proposal));
        }
        // A small table lies entirely in the margin, so its transactions do not matter.
        let could_rise = proposals.iter().any(|(.., proposal)| proposal.floor.is_some());
        let long_running = if could_rise { source.long_transactions().await } else { None };
        let mut scans = Vec::new();
        for (relation, old_watermark, before, proposal) in proposals {
            let (floor, pending) = match could_rise {
                true => {
                    policy
                        .advance_floor(source, &proposal, &before, long_running.as_deref())
                        .await?
                }
                false => (before.floor.clone(), before.pending.clone()),
            };
            let scheme = scheme(&relation)?;
            let is_number = relation.column.kind.is_number();
            let matcher = scheme.matcher(before.seen.as_ref(), is_number, false)?;
            let capacity = if policy.is_upsert { MAX_UPSERT_MARGIN_ROWS } else { MAX_MARGIN_ROWS };
            let range = Range {
                above: self.read_from(&relation, &before, old_watermark.as_ref())?,
                up_to: proposal.watermark.or(old_watermark.clone()),
                has_nulls: true,
            };
            let margin = Margin { floor: floor.clone(), seen: None, pending, count: before.count };
            let watermark = range.up_to.clone().unwrap_or(Cell::Null);
            scans.push(Scan {
                relation: range.restrict(relation),
                old_watermark,
                floor,
                advance: Some((before.floor, Position { watermark, margin: Some(margin) })),
                filter: RefCell::new(RowFilter::new(scheme, matcher, None, capacity)),
            });
        }
        Ok(scans)
    }

    /// Parses the user's `after` as a value of the column.
    fn after(&self, column: &Column) -> Option<Cell> {
        let text = self.settings.after.as_deref()?;
        if matches!(column.kind, ColumnType::Instant(_))
            && let Some((time, instant)) = times::parse(text.trim())
            && let Some(instant) = instant.or(self.zone.to_timestamp(time).ok())
        {
            return Some(Cell::Text(times::text(TimeZone::UTC.to_datetime(instant))));
        }
        Some(text.trim().parse().map_or(Cell::from(text), Cell::Integer))
    }

    /// Returns a shard's watermark before this attempt, and its recorded margin.
    fn start(&self, relation: &Relation) -> (Option<Cell>, Option<Margin>) {
        let after = self.after(&relation.column);
        let Some(position) = self.from.get(&relation.shard) else {
            // If `after` is set, NULL rows count as copied.
            let seen = after.is_none().then(SeenRows::default);
            return (after.clone(), Some(Margin { floor: after, seen, ..Margin::default() }));
        };
        (value_of(position).or(after), position.margin.clone())
    }

    /// Like [`Self::start`], but derives a margin if none was recorded.
    async fn resume(
        &self,
        source: &mut impl WatermarkSource,
        relation: &Relation,
        policy: &FloorPolicy<'_>,
    ) -> Result<(Option<Cell>, Margin)> {
        let (watermark, margin) = self.start(relation);
        if let Some(margin) = margin {
            return Ok((watermark, margin));
        }
        let mut floor = self.after(&relation.column);
        if watermark.is_some() {
            let below = relation.above(floor.as_ref()).narrow("<", watermark.as_ref());
            floor = below.nth_highest(source, policy.min_margin_rows).await?.or(floor);
        }
        Ok((watermark, Margin { floor, seen: Some(SeenRows::omitted()), ..Margin::default() }))
    }

    /// Looks for rows that have arrived below the floor. An upsert then reads from there again.
    async fn recount(
        &self,
        source: &mut impl WatermarkSource,
        relation: &Relation,
        margin: &mut Margin,
    ) -> Result<()> {
        let selection = relation.selection_digest();
        let recorded = margin.count.take().filter(|count| count.selection == selection);
        let none_yet = |above: &Option<Cell>| {
            Some(SettledCount { above: above.clone(), rows: 0, selection: selection.clone() })
        };
        let (Some(mut count), Some(floor)) = (recorded, margin.floor.clone()) else {
            margin.count = none_yet(&margin.floor);
            return Ok(());
        };
        let rows = relation.above(count.above.as_ref()).narrow("<=", Some(&floor));
        let rows = rows.count(source).await?;
        if rows <= count.rows {
            // An empty table is probably being reloaded.
            count.rows = if rows == 0 { count.rows } else { rows };
            margin.count = Some(count);
            return Ok(());
        }
        let finding = format!(
            "{} new rows have a `{}` of {} or less, which earlier runs had passed",
            rows - count.rows,
            relation.column.name,
            display_value(&floor)
        );
        if self.mode != Mode::Upsert {
            return Err(format!(
                "{finding}; run the task with `--full-refresh` to copy them, and use a column \
                 that grows with each row, a longer `overlap` or `mode: upsert`"
            ));
        }
        println!("{finding}, so that range is copied again");
        (margin.count, margin.floor, margin.pending) = (none_yet(&count.above), count.above, None);
        Ok(())
    }

    /// Returns the scan's lower bound. An upsert can apply a longer `overlap` immediately.
    fn read_from(
        &self,
        relation: &Relation,
        margin: &Margin,
        watermark: Option<&Cell>,
    ) -> Result<Option<Cell>> {
        let overlap = self.settings.overlap.filter(|_| self.mode == Mode::Upsert);
        let (Some(overlap), Some(floor), Some(watermark)) = (overlap, &margin.floor, watermark)
        else {
            return Ok(margin.floor.clone());
        };
        if time_of(watermark).is_none() && time_of(floor).is_some() {
            return Ok(margin.floor.clone());
        }
        // The bound is exclusive, and a row exactly at the overlap's start must be read.
        let start = earlier(watermark, overlap + jiff::SignedDuration::from_secs(1), relation)?;
        Ok(Some(if time_of(&start) < time_of(floor) { start } else { floor.clone() }))
    }

    fn plan_replay(
        &self,
        replay: &Replay,
        scheme: FingerprintScheme,
        relation: Relation,
    ) -> Result<Scan> {
        let (shard, is_number) = (&relation.shard, relation.column.kind.is_number());
        let (old_watermark, before) = self.start(&relation);
        let (to, late_floor) = (replay.to.get(shard), replay.late_floors.get(shard));
        let is_first = !self.from.contains_key(shard) && old_watermark.is_none();
        let range = Range {
            above: late_floor.cloned().unwrap_or(old_watermark.clone()),
            // The shard may be newer than the run that is replayed.
            up_to: to.and_then(value_of),
            has_nulls: to.is_some() && (is_first || late_floor.is_some()),
        };
        let covered = replay.covered.get(shard).and_then(|position| position.margin.as_ref());
        let seen = |margin: Option<&Margin>| {
            scheme.matcher(margin.and_then(|margin| margin.seen.as_ref()), is_number, true)
        };
        // Only a file or a partition holds exactly one run's rows. A table's range is rewritten.
        let copied = match self.mode {
            Mode::Replace => seen(before.as_ref())?,
            _ => Some(Matcher::new(Vec::new(), Mismatch::IsNew, false)),
        };
        let required = if self.mode == Mode::Upsert { None } else { seen(covered)? };
        self.ranges.borrow_mut().insert(shard.clone(), range.clone());
        Ok(Scan {
            relation: range.restrict(relation),
            old_watermark,
            floor: covered.and_then(|margin| margin.floor.clone()),
            advance: None,
            filter: RefCell::new(RowFilter::new(scheme, copied, required, 0)),
        })
    }

    /// Records the scan's final position, and returns its remaining rows.
    pub fn finish(&self, scan: &Scan) -> Result<Vec<Row>> {
        let filter = &mut *scan.filter.borrow_mut();
        let rows = filter.finish()?;
        let Some((old_floor, mut position)) = scan.advance.clone() else { return Ok(rows) };
        let margin = position.margin.get_or_insert_default();
        margin.seen = Some(self.record(scan, filter, &position.watermark)?);
        margin.count = margin.count.take().and_then(|mut count| {
            if count.rows + filter.settled_rows > MAX_COUNTED_ROWS {
                (count.above, count.rows) = (old_floor.clone(), 0);
            }
            count.rows += filter.settled_rows;
            Some(count).filter(|count| count.rows <= 10 * MAX_COUNTED_ROWS)
        });
        let shard = &scan.relation.shard;
        if filter.has_emitted_old_rows {
            self.late_floors.borrow_mut().insert(shard.clone(), old_floor);
        }
        self.to.borrow_mut().insert(shard.clone(), position);
        Ok(rows)
    }

    fn record(&self, scan: &Scan, filter: &mut RowFilter, watermark: &Cell) -> Result<SeenRows> {
        let mut rows = std::mem::take(&mut filter.margin);
        if rows.len() == filter.margin_rows {
            // A deleted row may reappear, for example when its table is reloaded.
            if self.mode != Mode::Upsert {
                let floor = scan.floor.as_ref().and_then(ordinal);
                let kept = if rows.is_empty() { usize::MAX } else { 2 * MIN_MARGIN_ROWS };
                let vanished = filter.take_missing().into_iter().rev();
                rows.extend(vanished.take_while(|row| Some(row.value) > floor).take(kept));
            }
            let seen = SeenRows::encode(filter.scheme.digest.clone(), rows);
            if self.margin_bytes.get() + seen.size() <= MAX_MARGIN_BYTES {
                self.margin_bytes.update(|bytes| bytes + seen.size());
                return Ok(seen);
            }
        }
        if self.mode == Mode::Upsert {
            return Ok(SeenRows::omitted());
        }
        Err(format!(
            "{} rows have a `{}` that is NULL or too near {} to rule out late rows among them, \
             which is too many to remember; use `mode: upsert`, a column whose values differ \
             more, or a `where` that leaves out NULL and future values",
            filter.margin_rows,
            scan.relation.column.name,
            display_value(watermark)
        ))
    }

    /// Fails if a table moved to another connection: only the user knows if it is the same table.
    pub fn check_connections(&self, shards: &BTreeSet<String>) -> Result<()> {
        let table = |shard: &'_ str| shard.rsplit_once('/').map(|(_, table)| table.to_owned());
        let mut gone = self.from.iter().filter(|(shard, _)| !shards.contains(*shard));
        let new = shards.iter().filter(|shard| !self.from.contains_key(*shard));
        let new: BTreeSet<_> = new.map(|shard| table(shard)).collect();
        match gone.find(|(shard, _)| new.contains(&table(shard))) {
            // An upsert of everything does no harm.
            Some((shard, position)) if self.replay.is_none() && self.mode != Mode::Upsert => {
                Err(format!(
                    "the watermark {} is that of `{shard}`, and the connection is now another: \
                     set `after` to the value to continue from",
                    display_value(&position.watermark)
                ))
            }
            _ => Ok(()),
        }
    }
}

fn value_of(position: &Position) -> Option<Cell> {
    Some(position.watermark.clone()).filter(|watermark| *watermark != Cell::Null)
}
