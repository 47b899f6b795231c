//! Reads a query, a table or a table's shards, in parts that can run side by side.

use std::cell::RefCell;
use std::collections::VecDeque;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;

use super::shard::{Shard, purpose};
use super::transactions::Transaction;
use super::zone::SessionZone;
use super::{Session, Statement, Step, snapshot};
use crate::incremental::{Querying, Window};
use crate::row::{names, pick, place_of, places_of};
use crate::transfer::{Outlet, Reading, shard_names};
use crate::{Cell, Column, Context, Result, Source, Target, Type};

/// One of the source's connections.
struct Server<'a> {
    context: &'a Context,
    source: &'a Source,
    target: &'a Target,
    zone: SessionZone,
    shards: Vec<Shard<'a>>,
}

/// `zone` is that in which the user's `query` or `where` is evaluated.
pub async fn open<'a>(
    context: &'a Context,
    source: &'a Source,
    window: Option<&'a Window>,
    zone: &TimeZone,
    outlet: Outlet,
) -> Result<Reading<'a>> {
    let tables =
        if source.query.is_some() { vec![String::new()] } else { shard_names(&source.name)? };
    let has_sql = source.query.is_some() || source.filter.is_some();
    let zone = if has_sql { zone } else { &TimeZone::UTC };
    let (mut servers, mut columns) = (Vec::new(), CommonColumns::default());
    for target in &source.targets {
        let zone = SessionZone::of(
            target.dialect()?,
            zone,
            source.query.as_ref().or(source.filter.as_ref()),
        );
        let mut server = Server { context, source, target, zone, shards: Vec::new() };
        let mut session = server.connect().await?;
        server.find_shards(&mut *session, &tables, &mut columns).await?;
        if let Some(window) = window {
            let shard_count = tables.len().max(source.targets.len());
            server.plan_scans(&mut *session, window, &columns.columns, shard_count).await?;
        }
        for shard in &mut server.shards {
            shard.plan_parts(&mut *session, &columns.columns).await?;
        }
        let _ = session.close().await;
        servers.push(server);
    }
    let shards = || servers.iter().flat_map(|server| &server.shards);
    if let Some(table) = tables.iter().find(|&table| shards().all(|shard| shard.table != *table)) {
        return Err(format!("none of the source's connections has the shard `{table}`"));
    }
    if let Some(window) = window {
        window.check_connections(&shards().map(Shard::name).collect())?;
    }
    let work = async move {
        let parallel = source.parallel.max(1);
        let sessions_each = (parallel / servers.len()).max(1);
        let reads = servers.iter().map(|server| server.read(sessions_each, window, outlet.fork()));
        stream::iter(reads).buffer_unordered(parallel).try_collect().await
    };
    Ok(Reading { columns: columns.columns, work: work.boxed_local() })
}

/// The columns that every shard must have, in the order of the first.
#[derive(Default)]
struct CommonColumns {
    first_shard: String,
    columns: Vec<Column>,
}

impl CommonColumns {
    fn add(&mut self, shard: &Shard<'_>, wanted: &[String]) -> Result<()> {
        let own = pick(&shard.known, &places_of(wanted, &shard.known, &shard.owner())?);
        if self.columns.is_empty() {
            (self.first_shard, self.columns) = (shard.name(), own.clone());
        }
        let [mut expected, mut found] = [names(&self.columns), names(&own)];
        expected.sort();
        found.sort();
        if expected != found {
            let (first, other) = (&self.first_shard, shard.name());
            return Err(format!("the shards `{first}` and `{other}` have different columns"));
        }
        // What one shard's type rules out, another's may hold.
        for column in &mut self.columns {
            let other = own[place_of(&column.name, &own, "")?].kind;
            column.kind = if other == column.kind { other } else { Type::Any };
        }
        Ok(())
    }
}

impl Server<'_> {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let mut session = self.context.sessions.open(self.target, purpose(self.source)).await?;
        self.zone.enter(&mut *session).await.map_err(|error| self.target.blame(&error))?;
        Ok(session)
    }

    async fn find_shards(
        &mut self,
        session: &mut (dyn Session + 'static),
        tables: &[String],
        columns: &mut CommonColumns,
    ) -> Result<()> {
        let Self { source, target, .. } = *self;
        for table in tables {
            let known = match &source.query {
                Some(query) => session.describe(query).await,
                None => session.table(table).await,
            };
            let known = known.map_err(|error| target.blame(&error))?;
            if !known.is_empty() {
                let shard = Shard::new(source, target, table, known, self.zone.clone())?;
                columns.add(&shard, &source.columns)?;
                self.shards.push(shard);
            }
        }
        if self.shards.is_empty() {
            return Err(format!("`{}` has no table `{}`", target.name, source.name));
        }
        Ok(())
    }

    async fn plan_scans(
        &mut self,
        session: &mut (dyn Session + 'static),
        window: &Window,
        columns: &[Column],
        shard_count: usize,
    ) -> Result<()> {
        let relations = self.shards.iter().map(|shard| shard.relation(&window.settings.column));
        let relations = relations.collect::<Result<_>>()?;
        let mut source = SourceSession { session, target: self.target };
        let scans = window.plan(&mut source, relations, columns, shard_count).await?;
        self.shards.iter_mut().zip(scans).for_each(|(shard, scan)| shard.scan = Some(scan));
        Ok(())
    }

    /// Reads all its shards as of one moment, in at most so many sessions.
    async fn read(&self, most: usize, window: Option<&Window>, mut outlet: Outlet) -> Result<()> {
        let part_count: usize = self.shards.iter().map(|shard| shard.parts(true).len()).sum();
        let tables = self.shards.iter().map(|shard| shard.table.clone());
        let tables: Vec<_> = tables.filter(|_| self.source.query.is_none()).collect();
        let (count, connect) = (most.min(part_count), async || self.connect().await);
        let sessions = snapshot::open_sessions(self.target, &tables, count, connect).await?;
        let parts = self.shards.iter().flat_map(|shard| {
            shard.parts(sessions.len() > 1).iter().map(move |part| (shard, part))
        });
        let parts = RefCell::new(parts.collect());
        let lanes = sessions.into_iter().map(|session| self.take(session, &parts, outlet.fork()));
        try_join_all(lanes).await?;
        for (window, scan) in self.shards.iter().filter_map(|shard| window.zip(shard.scan.as_ref()))
        {
            for row in window.finish(scan)? {
                outlet.push(row).await;
            }
        }
        outlet.flush().await;
        Ok(())
    }

    /// Reads parts in one session until none is left.
    async fn take(
        &self,
        mut session: Box<dyn Session>,
        parts: &RefCell<VecDeque<(&Shard<'_>, &Statement)>>,
        mut outlet: Outlet,
    ) -> Result<()> {
        let (blame, next) = (|error| self.target.blame(&error), || parts.borrow_mut().pop_front());
        while let Some((shard, part)) = next() {
            let mut steps = session.run(part).await.map_err(blame)?;
            while let Some(step) = steps.try_next().await.map_err(blame)? {
                if let Step::Row { cells, .. } = step
                    && let Some(row) = shard.row(cells)?
                {
                    outlet.push(row).await;
                }
            }
        }
        let _ = session.close().await;
        outlet.flush().await;
        Ok(())
    }
}

struct SourceSession<'a> {
    session: &'a mut (dyn Session + 'static),
    target: &'a Target,
}

impl Querying for SourceSession<'_> {
    async fn value(&mut self, query: &Statement, _: &Column) -> Result<Cell> {
        self.session.value(query).await.map_err(|error| self.target.blame(&error))
    }

    async fn lasting_transactions(&mut self) -> Option<Vec<Transaction>> {
        self.session.lasting_transactions().await
    }
}
