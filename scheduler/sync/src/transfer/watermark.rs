//! Works out which rows an incremental copy reads, from the marks of the copies before it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Mode, Summary, Transfer, Writer};
use crate::context::{digest, json};
use crate::database::writer::TableWriter;
use crate::database::{Conditions, Dialect, Statement};
use crate::row::times;
use crate::{Cell, Column, Result, Type};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Incremental {
    pub column: String,
    /// The first copy reads what is above it.
    pub after: Option<String>,
    /// How far below its watermark a copy starts.
    pub overlap: Option<SignedDuration>,
    /// The source as it is written, before templates. Another one starts afresh.
    pub definition: String,
}

/// The watermark of each shard. NULL means that it has had no value yet.
type Levels = BTreeMap<String, Cell>;

/// What a copy that has committed leaves for those after it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Mark {
    definition: String,
    run: String,
    /// How many times its instance had succeeded before.
    repeats: u32,
    /// How many instances had left marks before its own.
    serial: u64,
    /// What it replaced.
    scope: String,
    from: Levels,
    to: Levels,
    rows: u64,
}

/// The rows whose `column` is above `from`, and up to `to`.
#[derive(Clone)]
pub(crate) struct Window {
    pub column: String,
    after: Option<Cell>,
    /// That of `after`, until the column's type is known.
    zone: Option<TimeZone>,
    overlap: Option<SignedDuration>,
    from: Levels,
    to: Levels,
    /// Its upper end is known already.
    is_replay: bool,
}

/// What one attempt is to copy.
pub(super) struct Course {
    pub window: Option<Window>,
    /// What its instance copied before.
    own: Option<Mark>,
    serial: u64,
}

impl Course {
    /// `None` if there is nothing for it to do.
    pub fn plan(transfer: &Transfer) -> Option<Self> {
        let marks = transfer.memory.read::<Mark>();
        let definition = definition(transfer);
        let [own, next, latest] = marks.map(|it| it.filter(|mark| mark.definition == definition));
        let serial =
            own.as_ref().map_or(latest.as_ref().map_or(0, |it| it.serial + 1), |it| it.serial);
        let Some(Incremental { column, after, overlap, .. }) = transfer.incremental.clone() else {
            return Some(Self { window: None, own, serial });
        };
        let is_replaced =
            |mark: &Mark| transfer.sink.mode == Mode::Replace && mark.scope == scope(transfer);
        let (from, to) = match (&own, &latest) {
            // Runs that replace the same thing each carry the rows of those before them.
            (Some(own), Some(latest)) if is_replaced(latest) => {
                (own.from.clone(), latest.to.clone())
            }
            (Some(_), _) if next.as_ref().is_some_and(is_replaced) => return None,
            (Some(own), _) => (own.from.clone(), own.to.clone()),
            (None, Some(_)) if transfer.memory.is_overtaken => return None,
            (None, Some(latest)) if is_replaced(latest) => (latest.from.clone(), Levels::new()),
            (None, Some(latest)) => (latest.to.clone(), Levels::new()),
            (None, None) => Default::default(),
        };
        let after = after.map(|text| text.trim().parse().map_or(Cell::Text(text), Cell::Integer));
        let (zone, is_replay) = (transfer.time_zone().ok(), own.is_some());
        let window = Window { column, after, zone, overlap, from, to, is_replay };
        Some(Self { window: Some(window), own, serial })
    }

    pub fn is_replay(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.is_replay)
    }

    /// Incremental copies share a receipt, so that two cannot both append the same rows.
    pub fn receipt_key(&self, transfer: &Transfer) -> String {
        let Transfer { identity, sink, .. } = transfer;
        let run = self.window.is_none().then(|| (&identity.run, self.repeats()));
        digest(&(&identity.task, &sink.name, definition(transfer), run))
    }

    /// Goes on from a receipt, which the scheduler may not know of. Says whether it is this
    /// instance's own, so that all is done.
    pub fn take_up(&mut self, transfer: &Transfer, signed: Mark, summary: &mut Summary) -> bool {
        let is_own = signed.run == transfer.identity.run;
        // It is older than what the scheduler knows if copies in another mode came between.
        if let Some(window) = self.window.as_mut().filter(|_| signed.serial >= self.serial) {
            self.serial = signed.serial + u64::from(!is_own);
            let ends = if is_own { (signed.from, signed.to) } else { (signed.to, Levels::new()) };
            (window.from, window.to) = ends;
        }
        summary.rows = if is_own { signed.rows } else { 0 };
        is_own
    }

    /// Before a range is appended again, what was appended of it goes.
    pub async fn undo_earlier_copy(
        &self,
        transfer: &Transfer,
        writer: &mut TableWriter<'_>,
    ) -> Result<()> {
        let (Some(window), Some(own), Some(dialect)) = (&self.window, &self.own, writer.dialect())
        else {
            return Ok(());
        };
        let advice = "use `mode: upsert` to repeat this run";
        let [shard] = Vec::from_iter(window.to.keys())[..] else {
            return Err(format!(
                "the rows appended from several shards cannot be told apart; {advice}"
            ));
        };
        let renamed =
            transfer.rename.iter().find(|(old, _)| old.eq_ignore_ascii_case(&window.column));
        let column = writer.column(renamed.map_or(&window.column, |(_, new)| new));
        let mut scope = writer.scope()?;
        window.restrict(
            shard,
            &column.map_err(|it| format!("{it}; {advice}"))?,
            &mut scope,
            dialect,
        )?;
        match writer.clear(&scope).await? {
            count if count <= own.rows => Ok(()),
            count => Err(format!(
                "the table has {count} rows in this run's range, and the run appended only {}; {advice}",
                own.rows
            )),
        }
    }

    fn repeats(&self) -> u32 {
        self.own.as_ref().map_or(0, |own| own.repeats + 1)
    }

    pub fn mark(&self, transfer: &Transfer, summary: &Summary) -> Mark {
        let (from, to) = self.window.clone().map(|it| (it.from, it.to)).unwrap_or_default();
        let (run, repeats) = (transfer.identity.run.clone(), self.repeats());
        let (definition, scope) = (definition(transfer), scope(transfer));
        Mark { definition, run, repeats, serial: self.serial, scope, from, to, rows: summary.rows }
    }

    pub fn conclude(&self, transfer: &Transfer, summary: &mut Summary) {
        if self.window.is_some() || transfer.sink.mode == Mode::Append {
            summary.mark = Some(json(&self.mark(transfer, summary)));
        }
        let Some(window) = self.window.as_ref().filter(|window| window.to.len() == 1) else {
            return;
        };
        for (name, levels) in [("watermark_from", &window.from), ("watermark", &window.to)] {
            let level = levels.values().find_map(Cell::text);
            level.iter().for_each(|level| println!("{name}: {level}"));
            summary.outputs.extend(level.map(|level| (name.to_owned(), level)));
        }
    }
}

fn definition(transfer: &Transfer) -> String {
    digest(&transfer.incremental.as_ref().map(|it| (&it.definition, &it.column, &it.after)))
}

fn scope(Transfer { sink, .. }: &Transfer) -> String {
    digest(&(&sink.name, &sink.partition, &sink.filter))
}

impl Window {
    fn low(&self, shard: &str) -> Option<Cell> {
        self.from.get(shard).filter(|low| **low != Cell::Null).or(self.after.as_ref()).cloned()
    }

    /// A query for the shard's new watermark, unless that is known.
    pub fn search(
        &mut self,
        shard: &str,
        column: &Column,
        relation: &str,
        conditions: &Conditions,
        dialect: Dialect,
    ) -> Option<Statement> {
        if let (Some(zone), Type::Instant(_), Some(Cell::Text(text))) =
            (self.zone.take(), column.kind, &mut self.after)
            && let Some((time, instant)) = times::parse(text.trim())
            && let Some(instant) = instant.or(zone.to_timestamp(time).ok())
        {
            *text = times::text(TimeZone::UTC.to_datetime(instant));
        }
        let mut conditions = conditions.clone();
        self.low(shard).into_iter().for_each(|low| conditions.compare(&column.name, ">", low));
        let head = format!("SELECT max({}) AS level FROM {relation}", dialect.quote(&column.name));
        (!self.is_replay).then(|| conditions.after(&head))
    }

    /// A table on a connection of another name may be the same one or not, and only people know.
    pub fn check_connections(&self) -> Result<()> {
        let table = |shard: &'_ str| shard.rsplit_once('/').map(|(_, table)| table.to_owned());
        let mut gone = self.from.iter().filter(|(shard, _)| !self.to.contains_key(*shard));
        let new = self.to.keys().filter(|shard| !self.from.contains_key(*shard));
        let new: BTreeSet<_> = new.map(|shard| table(shard)).collect();
        match gone.find(|(shard, _)| new.contains(&table(shard))) {
            Some((shard, level)) if !self.is_replay => Err(format!(
                "the watermark {} is that of `{shard}`, and the connection is now another: \
                 say with `after` where to go on",
                level.text().unwrap_or("NULL".to_owned())
            )),
            _ => Ok(()),
        }
    }

    pub fn found(&mut self, shard: &str, level: Cell) {
        let level = Some(level).filter(|level| *level != Cell::Null).or(self.low(shard));
        self.to.insert(shard.to_owned(), level.unwrap_or(Cell::Null));
    }

    pub fn restrict(
        &self,
        shard: &str,
        column: &str,
        conditions: &mut Conditions,
        dialect: Dialect,
    ) -> Result<()> {
        let Some(high) = self.to.get(shard).cloned() else {
            // The shard is newer than the run that is replayed.
            conditions.add("1 = 0".to_owned());
            return Ok(());
        };
        let name = dialect.quote(column);
        let below = match high {
            Cell::Null => "1 = 0".to_owned(),
            high => format!("{name} <= {}", conditions.bind(high)),
        };
        // Rows that have no value would never be above a watermark, so the first copy takes them.
        let is_first = !self.from.contains_key(shard) && self.after.is_none();
        conditions.add(if is_first { format!("({below} OR {name} IS NULL)") } else { below });
        match (self.low(shard), self.overlap) {
            (None, _) => {}
            (Some(low), None) => conditions.compare(column, ">", low),
            (Some(low), Some(overlap)) => {
                let text = low.text().filter(|_| !low.is_number()).unwrap_or_default();
                let time = times::parse(&text).and_then(|(time, _)| time.checked_sub(overlap).ok());
                let time = time.ok_or(format!("`overlap` needs times, and `{column}` has none"))?;
                conditions.compare(column, ">=", Cell::Text(times::text(time)));
            }
        }
        Ok(())
    }
}
