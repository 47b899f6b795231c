//! Reads a query, a table or a table's shards, in parts that can run side by side.

use std::cell::RefCell;
use std::collections::VecDeque;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, TryStreamExt};

use super::{Conditions, Dialect, Purpose, Session, Statement, Step};
use crate::row::{names, pick, place_of, places_of, times};
use crate::transfer::{Outlet, Reading, Window, shard_names};
use crate::{Cell, Column, Context, Result, Source, Target, Type};

struct Part {
    /// Among the source's connections, of the one that it runs on.
    place: usize,
    query: Statement,
    /// The places of the dates and times that the server is asked to spell out.
    spelled: Vec<usize>,
}

pub async fn open<'a>(
    context: &'a Context,
    source: &'a Source,
    mut window: Option<&mut Window>,
    outlet: Outlet,
) -> Result<Reading<'a>> {
    let tables =
        if source.query.is_some() { vec![String::new()] } else { shard_names(&source.name)? };
    let (mut parts, mut shape) = (VecDeque::new(), None::<(String, Vec<Column>)>);
    let mut missing: Vec<_> = tables.iter().collect();
    for (place, target) in source.targets.iter().enumerate() {
        let mut session = context.sessions.open(target, purpose(source)).await?;
        let count = parts.len();
        for table in &tables {
            let known = match &source.query {
                Some(query) => session.describe(query).await,
                None => session.table(table).await,
            };
            let known = known.map_err(|error| target.blame(&error))?;
            if known.is_empty() {
                continue;
            }
            missing.retain(|it| *it != table);
            let owner =
                if source.query.is_some() { "the query" } else { &format!("table `{table}`") };
            let columns = pick(&known, &places_of(&source.columns, &known, owner)?);
            let shard = Shard { source, place, target, table, owner, known: &known };
            let (first, expected) = shape.get_or_insert_with(|| (shard.name(), columns.clone()));
            if sorted(expected) != sorted(&columns) {
                let other = shard.name();
                return Err(format!("the shards `{first}` and `{other}` have different columns"));
            }
            // What one shard's type rules out, another's may hold.
            for column in expected.iter_mut() {
                let other = known[place_of(&column.name, &known, owner)?].kind;
                column.kind = if other == column.kind { other } else { Type::Any };
            }
            parts.extend(shard.parts(&mut *session, expected, window.as_deref_mut()).await?);
        }
        let _ = session.close().await;
        if parts.len() == count {
            return Err(format!("`{}` has no table `{}`", target.name, source.name));
        }
    }
    if let Some(table) = missing.first() {
        return Err(format!("none of the source's connections has the shard `{table}`"));
    }
    let columns = shape.map(|(_, columns)| columns).unwrap_or_default();
    let work = async move {
        let parts = RefCell::new(parts);
        let readers =
            (0..source.parallel.max(1)).map(|_| read(context, source, &parts, outlet.fork()));
        try_join_all(readers).await.map(drop)
    };
    Ok(Reading { columns, work: work.boxed_local() })
}

fn purpose(source: &Source) -> Purpose<'_> {
    source.session_zone.as_deref().map_or(Purpose::Source, Purpose::Statements)
}

fn sorted(columns: &[Column]) -> Vec<String> {
    let mut names = names(columns);
    names.sort();
    names
}

struct Shard<'a> {
    source: &'a Source,
    place: usize,
    target: &'a Target,
    table: &'a str,
    owner: &'a str,
    known: &'a [Column],
}

impl Shard<'_> {
    fn name(&self) -> String {
        format!("{}/{}", self.target.name, self.table)
    }

    fn column(&self, name: &str) -> Result<&Column> {
        Ok(&self.known[place_of(name, self.known, self.owner)?])
    }

    /// What to select, and the places in it of what is cast to text. The MySQL driver formats an
    /// error, only to drop it, for each date in a packed row, which doubles the cost of a copy.
    fn selection(&self, columns: &[Column], dialect: Dialect) -> Result<(String, Vec<usize>)> {
        let is_packed = dialect == Dialect::MySql && purpose(self.source) == Purpose::Source;
        let (mut items, mut spelled) = (Vec::new(), Vec::new());
        for Column { name, .. } in columns {
            let quoted = dialect.quote(name);
            match self.column(name)?.kind {
                Type::Date | Type::DateTime(_) | Type::Instant(_) if is_packed => {
                    spelled.push(items.len());
                    items.push(format!("CAST({quoted} AS CHAR)"));
                }
                _ => items.push(quoted),
            }
        }
        Ok((items.join(", "), spelled))
    }

    async fn parts(
        &self,
        session: &mut (dyn Session + 'static),
        columns: &[Column],
        window: Option<&mut Window>,
    ) -> Result<Vec<Part>> {
        let (Source { query, filter, parallel, .. }, dialect) = (self.source, session.dialect());
        let blame = |error| self.target.blame(&error);
        if let Some(query) = query
            && window.is_none()
            && *parallel <= 1
            && self.source.columns.is_empty()
        {
            return Ok(vec![Part { place: self.place, query: query.clone(), spelled: Vec::new() }]);
        }
        let relation = match query {
            Some(query) => format!("{} AS q", dialect.enclose(&query.sql)),
            None => dialect.table(self.table),
        };
        let mut conditions = Conditions::new(dialect, query.as_ref(), filter.as_ref());
        if let Some(window) = window {
            let (shard, column) = (self.name(), self.column(&window.column)?);
            if let Some(query) = window.search(&shard, column, &relation, &conditions, dialect) {
                window.found(&shard, session.value(&query).await.map_err(blame)?);
            }
            window.restrict(&shard, &column.name, &mut conditions, dialect)?;
        }
        let (selection, spelled) = self.selection(columns, dialect)?;
        let part_of = |conditions: &Conditions| Part {
            place: self.place,
            query: conditions.after(&format!("SELECT {selection} FROM {relation}")),
            spelled: spelled.clone(),
        };
        let Some(key) = self.split_key()? else { return Ok(vec![part_of(&conditions)]) };
        let key = dialect.quote(&key.name);
        let ends = conditions.after(&format!("SELECT min({key}), max({key}) FROM {relation}"));
        let ends = session.all(&ends).await.map_err(blame)?.concat();
        let [Cell::Integer(least), Cell::Integer(most)] = ends[..] else {
            return Ok(vec![part_of(&conditions)]);
        };
        let (count, width) = (*parallel as i128, i128::from(most) - i128::from(least));
        let bound = |part: i128| i128::from(least) + width * part / count;
        // The outer parts are open, so that together they miss no row.
        let parts = (0..count).map(|part| {
            let mut conditions = conditions.clone();
            conditions.add(match (part, bound(part), bound(part + 1)) {
                (0, _, high) => format!("({key} < {high} OR {key} IS NULL)"),
                (_, low, _) if part == count - 1 => format!("{key} >= {low}"),
                (_, low, high) => format!("{key} >= {low} AND {key} < {high}"),
            });
            part_of(&conditions)
        });
        Ok(parts.collect())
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
        key.map(Some).ok_or(format!("{} cannot be read in parallel: {advice}", self.owner))
    }
}

/// Takes parts until none is left.
async fn read(
    context: &Context,
    source: &Source,
    parts: &RefCell<VecDeque<Part>>,
    mut outlet: Outlet,
) -> Result<()> {
    let next = |place: Option<usize>| {
        parts.borrow_mut().pop_front_if(|part| place.is_none_or(|place| place == part.place))
    };
    while let Some(first) = next(None) {
        let (place, target) = (first.place, &source.targets[first.place]);
        let blame = |error| target.blame(&error);
        let mut session = context.sessions.open(target, purpose(source)).await?;
        let mut part = Some(first);
        while let Some(Part { query, spelled, .. }) = part {
            let mut steps = session.run(&query).await.map_err(blame)?;
            while let Some(step) = steps.try_next().await.map_err(blame)? {
                if let Step::Row { mut cells, .. } = step {
                    for &at in &spelled {
                        if let Cell::Text(time) = &mut cells[at] {
                            times::settle_fraction(time);
                        }
                    }
                    outlet.push(cells).await;
                }
            }
            part = next(Some(place));
        }
        let _ = session.close().await;
    }
    outlet.flush().await;
    Ok(())
}
