//! The queries that read one table or query of a source, whole or in ranges of a key.

use super::zone::SessionZone;
use super::{Conditions, Dialect, Purpose, Session, Statement};
use crate::incremental::{Relation, Scan};
use crate::row::{place_of, times};
use crate::{Cell, Column, Result, Row, Source, Target, Type};

pub struct Shard<'a> {
    source: &'a Source,
    target: &'a Target,
    dialect: Dialect,
    zone: SessionZone,
    /// The source's, as the session's zone needs them.
    query: Option<Statement>,
    filter: Option<Statement>,
    /// Empty for a query.
    pub table: String,
    /// All its columns.
    pub known: Vec<Column>,
    /// Of an incremental copy.
    pub scan: Option<Scan>,
    whole: Statement,
    /// The same rows as `whole`, if they can be read side by side.
    ranges: Vec<Statement>,
    /// The places of the dates and times that the server is asked to spell out.
    spelled: Vec<usize>,
    /// The places of the instants that come in another zone than UTC.
    zoned: Vec<usize>,
}

pub fn purpose(source: &Source) -> Purpose<'_> {
    source.session_zone.as_deref().map_or(Purpose::Source, Purpose::Statements)
}

impl<'a> Shard<'a> {
    pub fn new(
        source: &'a Source,
        target: &'a Target,
        table: &str,
        known: Vec<Column>,
        zone: SessionZone,
    ) -> Result<Self> {
        let (dialect, table, whole) = (target.dialect()?, table.to_owned(), Statement::plain(""));
        let (scan, ranges, spelled, zoned) = Default::default();
        Ok(Self {
            query: zone.localize(source.query.as_ref(), &known)?,
            filter: zone.localize(source.filter.as_ref(), &known)?,
            source,
            target,
            dialect,
            zone,
            table,
            known,
            scan,
            whole,
            ranges,
            spelled,
            zoned,
        })
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.target.name, self.table)
    }

    /// What it is called in an error.
    pub fn owner(&self) -> String {
        match self.source.query {
            Some(_) => "the query".to_owned(),
            None => format!("table `{}`", self.table),
        }
    }

    pub fn relation(&self, watermark: &str) -> Result<Relation> {
        Ok(Relation {
            shard: self.name(),
            sql: self.relation_sql(),
            conditions: self.user_conditions(),
            dialect: self.dialect,
            zone: self.zone.clone(),
            known: self.known.clone(),
            column: self.column(watermark)?.clone(),
        })
    }

    pub fn parts(&self, side_by_side: bool) -> &[Statement] {
        match side_by_side && !self.ranges.is_empty() {
            true => &self.ranges,
            false => std::slice::from_ref(&self.whole),
        }
    }

    /// The row that these cells are, unless it is not to be written.
    pub fn row(&self, mut cells: Row) -> Result<Option<Row>> {
        for &place in &self.spelled {
            if let Cell::Text(time) = &mut cells[place] {
                times::settle_fraction(time);
            }
        }
        self.zoned.iter().for_each(|&place| self.zone.instant_to_utc(&mut cells[place]));
        if let Some(scan) = &self.scan { scan.offer(cells) } else { Ok(Some(cells)) }
    }

    pub async fn plan_parts(
        &mut self,
        session: &mut (dyn Session + 'static),
        columns: &[Column],
    ) -> Result<()> {
        let Source { parallel, .. } = self.source;
        let is_as_written = self.scan.is_none() && *parallel <= 1 && self.source.columns.is_empty();
        if let Some(query) = self.query.as_ref().filter(|_| is_as_written) {
            (self.whole, self.zoned) = (query.clone(), self.zoned_places(&self.known));
            return Ok(());
        }
        let own = columns.iter().map(|column| self.column(&column.name).cloned());
        let mut selected = own.collect::<Result<Vec<_>>>()?;
        selected.extend(self.scan.iter().flat_map(Scan::extra_columns));
        let (selection, spelled) = self.selection(&selected);
        let (from, scan) = (self.relation_sql(), self.scan.as_ref());
        let query_of = |conditions: &Conditions| match scan {
            Some(scan) => {
                scan.query(conditions, |flags| format!("SELECT {selection}, {flags} FROM {from}"))
            }
            None => conditions.after(&format!("SELECT {selection} FROM {from}")),
        };
        let conditions =
            scan.map_or(self.user_conditions(), |scan| scan.relation.conditions.clone());
        let ranges = self.split(session, &conditions).await?;
        (self.whole, self.ranges) = (query_of(&conditions), ranges.iter().map(query_of).collect());
        (self.spelled, self.zoned) = (spelled, self.zoned_places(&selected));
        Ok(())
    }

    fn column(&self, name: &str) -> Result<&Column> {
        Ok(&self.known[place_of(name, &self.known, &self.owner())?])
    }

    fn relation_sql(&self) -> String {
        match &self.query {
            Some(query) => format!("{} AS q", self.dialect.enclose(&query.sql)),
            None => self.dialect.table(&self.table),
        }
    }

    fn user_conditions(&self) -> Conditions {
        Conditions::new(self.dialect, self.query.as_ref(), self.filter.as_ref())
    }

    fn zoned_places(&self, selected: &[Column]) -> Vec<usize> {
        let places = (0..selected.len()).filter(|_| self.zone != SessionZone::Utc);
        places.filter(|&place| matches!(selected[place].kind, Type::Instant(_))).collect()
    }

    /// What to select, and the places in it of what is cast to text. The MySQL driver formats an
    /// error, only to drop it, for each date in a packed row, which doubles the cost of a copy.
    fn selection(&self, columns: &[Column]) -> (String, Vec<usize>) {
        let is_packed = self.dialect == Dialect::MySql && purpose(self.source) == Purpose::Source;
        let (mut items, mut spelled) = (Vec::new(), Vec::new());
        for Column { name, kind, .. } in columns {
            let quoted = self.dialect.quote(name);
            match kind {
                Type::Date | Type::DateTime(_) | Type::Instant(_) if is_packed => {
                    spelled.push(items.len());
                    items.push(format!("CAST({quoted} AS CHAR)"));
                }
                _ => items.push(quoted),
            }
        }
        (items.join(", "), spelled)
    }

    /// `conditions`, narrowed to each range of the key. There are none if it is not to be split.
    async fn split(
        &self,
        session: &mut (dyn Session + 'static),
        conditions: &Conditions,
    ) -> Result<Vec<Conditions>> {
        let Some(key) = self.split_key()? else { return Ok(Vec::new()) };
        let key = self.dialect.quote(&key.name);
        let ends = format!("SELECT min({key}), max({key}) FROM {}", self.relation_sql());
        let ends = session.all(&conditions.after(&ends)).await;
        let ends = ends.map_err(|error| self.target.blame(&error))?.concat();
        let [Cell::Integer(least), Cell::Integer(most)] = ends[..] else { return Ok(Vec::new()) };
        let (count, width) = (self.source.parallel as i128, i128::from(most) - i128::from(least));
        let bound = |part: i128| i128::from(least) + width * part / count;
        // The outer ranges are open, so that together they miss no row.
        let ranges = (0..count).map(|part| {
            let mut conditions = conditions.clone();
            conditions.add(match (part, bound(part), bound(part + 1)) {
                (0, _, high) => format!("({key} < {high} OR {key} IS NULL)"),
                (_, low, _) if part == count - 1 => format!("{key} >= {low}"),
                (_, low, high) => format!("{key} >= {low} AND {key} < {high}"),
            });
            conditions
        });
        Ok(ranges.collect())
    }

    /// Shards are parts already, unless a key is named.
    fn split_key(&self) -> Result<Option<&Column>> {
        let Source { parallel, split_by, targets, name, .. } = self.source;
        let is_whole = |column: &Column| matches!(column.kind, Type::Integer(_) | Type::Unsigned);
        let is_sharded = targets.len() > 1 || name.trim() != self.table;
        let key = match split_by {
            _ if *parallel <= 1 => return Ok(None),
            Some(name) => Some(self.column(name)?),
            None if is_sharded => return Ok(None),
            None => self.known.iter().find(|column| column.is_key),
        };
        let advice = "name a column of whole numbers under `split_by`";
        let key = key.filter(|key| is_whole(key));
        key.map(Some).ok_or(format!("{} cannot be read in parallel: {advice}", self.owner()))
    }
}
