//! The queries that read one table or query of a source, whole or in ranges of a key.

use landfall_connections::Target;
use landfall_spec::sql::Statement;
use landfall_spec::transfer::Source;

use super::{Conditions, OnTarget, Profile, Session, SessionPurpose, SessionZone};
use crate::incremental::{Relation, Scan};
use crate::row::{column_index, times};
use crate::{Cell, Column, ColumnType, Result, Row};

pub struct Shard<'a> {
    source: &'a Source,
    target: &'a Target,
    profile: &'static Profile,
    zone: SessionZone,
    /// The source's query and filter, adjusted for the session's time zone.
    query: Option<Statement>,
    filter: Option<Statement>,
    /// Empty for a query.
    pub table: String,
    pub table_columns: Vec<Column>,
    /// Set for an incremental copy.
    pub scan: Option<Scan>,
    whole: Statement,
    /// The same rows as `whole`, split into ranges if they can be read in parallel.
    ranges: Vec<Statement>,
    /// The indexes of the date and time columns that the server casts to text.
    cast_to_text: Vec<usize>,
    /// The indexes of the timestamp columns, which arrive in the session's zone.
    in_session_zone: Vec<usize>,
}

pub fn purpose(source: &Source) -> SessionPurpose<'_> {
    source.session_zone.as_deref().map_or(SessionPurpose::Source, SessionPurpose::Statements)
}

impl<'a> Shard<'a> {
    pub fn new(
        profile: &'static Profile,
        source: &'a Source,
        target: &'a Target,
        table: &str,
        table_columns: Vec<Column>,
        zone: SessionZone,
    ) -> Result<Self> {
        let (table, whole) = (table.to_owned(), Statement::plain(""));
        let (scan, ranges, cast_to_text, in_session_zone) = Default::default();
        Ok(Self {
            query: zone.localize(source.query.as_ref(), &table_columns)?,
            filter: zone.localize(source.filter.as_ref(), &table_columns)?,
            source,
            target,
            profile,
            zone,
            table,
            table_columns,
            scan,
            whole,
            ranges,
            cast_to_text,
            in_session_zone,
        })
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.target.name, self.table)
    }

    /// Returns the shard's name for error messages.
    pub fn description(&self) -> String {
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
            dialect: self.profile.dialect,
            zone: self.zone.clone(),
            table_columns: self.table_columns.clone(),
            column: self.column(watermark)?.clone(),
        })
    }

    pub fn parts(&self, in_parallel: bool) -> &[Statement] {
        match in_parallel && !self.ranges.is_empty() {
            true => &self.ranges,
            false => std::slice::from_ref(&self.whole),
        }
    }

    /// Converts cells to a row, or returns `None` if the row must be skipped.
    pub fn row(&self, mut cells: Row) -> Result<Option<Row>> {
        for &position in &self.cast_to_text {
            if let Cell::Text(time) = &mut cells[position] {
                times::normalize_fraction(time);
            }
        }
        self.in_session_zone
            .iter()
            .for_each(|&position| self.zone.instant_to_utc(&mut cells[position]));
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
            (self.whole, self.in_session_zone) =
                (query.clone(), instant_positions(&self.table_columns));
            return Ok(());
        }
        let own = columns.iter().map(|column| self.column(&column.name).cloned());
        let mut selected = own.collect::<Result<Vec<_>>>()?;
        selected.extend(self.scan.iter().flat_map(Scan::extra_columns));
        let (selection, cast_to_text) = self.selection(&selected);
        let (from, scan) = (self.relation_sql(), self.scan.as_ref());
        let query_of = |conditions: &Conditions| match scan {
            Some(scan) => {
                scan.query(conditions, |flags| format!("SELECT {selection}, {flags} FROM {from}"))
            }
            None => conditions.to_statement(&format!("SELECT {selection} FROM {from}")),
        };
        let conditions =
            scan.map_or(self.user_conditions(), |scan| scan.relation.conditions.clone());
        let ranges = self.split(session, &conditions).await?;
        (self.whole, self.ranges) = (query_of(&conditions), ranges.iter().map(query_of).collect());
        (self.cast_to_text, self.in_session_zone) = (cast_to_text, instant_positions(&selected));
        Ok(())
    }

    fn column(&self, name: &str) -> Result<&Column> {
        Ok(&self.table_columns[column_index(name, &self.table_columns, &self.description())?])
    }

    fn relation_sql(&self) -> String {
        match &self.query {
            Some(query) => format!("{} AS q", self.profile.dialect.parenthesize(&query.sql)),
            None => self.profile.dialect.table(&self.table),
        }
    }

    fn user_conditions(&self) -> Conditions {
        Conditions::new(self.profile.dialect, self.query.as_ref(), self.filter.as_ref())
    }

    /// Returns the select list, and the indexes of the items cast to text.
    fn selection(&self, columns: &[Column]) -> (String, Vec<usize>) {
        let casts_times =
            self.profile.reads_times_as_text && purpose(self.source) == SessionPurpose::Source;
        let (mut items, mut cast_to_text) = (Vec::new(), Vec::new());
        for Column { name, kind, .. } in columns {
            let quoted = self.profile.dialect.quote(name);
            match kind {
                ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Instant(_)
                    if casts_times =>
                {
                    cast_to_text.push(items.len());
                    items.push(format!("CAST({quoted} AS CHAR)"));
                }
                _ => items.push(quoted),
            }
        }
        (items.join(", "), cast_to_text)
    }

    /// Returns `conditions` narrowed to each key range, or nothing if the shard is not split.
    async fn split(
        &self,
        session: &mut (dyn Session + 'static),
        conditions: &Conditions,
    ) -> Result<Vec<Conditions>> {
        let Some(key) = self.split_key()? else { return Ok(Vec::new()) };
        let key = self.profile.dialect.quote(&key.name);
        let bounds = format!("SELECT min({key}), max({key}) FROM {}", self.relation_sql());
        let bounds = session.fetch_all(&conditions.to_statement(&bounds)).await;
        let bounds = bounds.on_target(self.target)?.concat();
        let [Cell::Integer(min), Cell::Integer(max)] = bounds[..] else { return Ok(Vec::new()) };
        let (count, width) = (self.source.parallel as i128, i128::from(max) - i128::from(min));
        let bound = |part: i128| i128::from(min) + width * part / count;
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

    /// Returns the key to split by. A sharded source is split further only with `split_by`.
    fn split_key(&self) -> Result<Option<&Column>> {
        let Source { parallel, split_by, targets, name, .. } = self.source;
        let is_integer =
            |column: &Column| matches!(column.kind, ColumnType::Integer(_) | ColumnType::Unsigned);
        let is_sharded = targets.len() > 1 || name.trim() != self.table;
        let key = match split_by {
            _ if *parallel <= 1 => return Ok(None),
            Some(name) => Some(self.column(name)?),
            None if is_sharded => return Ok(None),
            None => self.table_columns.iter().find(|column| column.is_key),
        };
        let advice = "name a column of whole numbers under `split_by`";
        let key = key.filter(|key| is_integer(key));
        key.map(Some).ok_or(format!("{} cannot be read in parallel: {advice}", self.description()))
    }
}

fn instant_positions(columns: &[Column]) -> Vec<usize> {
    let is_instant = |&position: &usize| matches!(columns[position].kind, ColumnType::Instant(_));
    (0..columns.len()).filter(is_instant).collect()
}
