//! Reads a query, a table or a table's shards, in parts that can run in parallel.

use std::cell::RefCell;
use std::collections::VecDeque;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use jiff::tz::TimeZone;
use landfall_connections::Target;
use landfall_spec::sql::Statement;
use landfall_spec::transfer::{Source, shard_names};

use super::shard::{Shard, purpose};
use super::{Database, OnTarget, QueryEvent, Session, SessionZone, Transaction, snapshot};
use crate::connector::ReadRequest;
use crate::incremental::{IncrementalWindow, WatermarkSource};
use crate::pipeline::{OpenSource, RowSender};
use crate::row::{column_index, column_indexes, column_names, pick};
use crate::{Cell, Column, ColumnType, JobContext, Result};

/// One of the source's connections.
struct Server<'a> {
    database: &'static dyn Database,
    context: &'a JobContext,
    source: &'a Source,
    target: &'a Target,
    zone: SessionZone,
    shards: Vec<Shard<'a>>,
}

pub async fn open<'a>(
    database: &'static dyn Database,
    request: ReadRequest<'a>,
) -> Result<OpenSource<'a>> {
    let ReadRequest { context, source, window, zone, sender } = request;
    let tables =
        if source.query.is_some() { vec![String::new()] } else { shard_names(&source.name)? };
    let has_sql = source.query.is_some() || source.filter.is_some();
    let zone = if has_sql { zone } else { TimeZone::UTC };
    let (mut servers, mut columns) = (Vec::new(), CommonColumns::default());
    for target in &source.targets {
        let zone = database.zone_for(&zone, source.query.as_ref().or(source.filter.as_ref()));
        let mut server = Server { database, context, source, target, zone, shards: Vec::new() };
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
        let reads = servers.iter().map(|server| server.read(sessions_each, window, sender.fork()));
        stream::iter(reads).buffer_unordered(parallel).try_collect().await
    };
    Ok(OpenSource { columns: columns.columns, work: work.boxed_local() })
}

/// The columns that every shard must have, in the order of the first.
#[derive(Default)]
struct CommonColumns {
    first_shard: String,
    columns: Vec<Column>,
}

impl CommonColumns {
    fn add(&mut self, shard: &Shard<'_>, requested: &[String]) -> Result<()> {
        let own = pick(
            &shard.table_columns,
            &column_indexes(requested, &shard.table_columns, &shard.description())?,
        );
        if self.columns.is_empty() {
            (self.first_shard, self.columns) = (shard.name(), own.clone());
        }
        let [mut expected, mut found] = [column_names(&self.columns), column_names(&own)];
        expected.sort();
        found.sort();
        if expected != found {
            let (first, other) = (&self.first_shard, shard.name());
            return Err(format!("the shards `{first}` and `{other}` have different columns"));
        }
        // If the shards' types differ, assume nothing about the values.
        for column in &mut self.columns {
            let other = own[column_index(&column.name, &own, "")?].kind;
            column.kind = if other == column.kind { other } else { ColumnType::Any };
        }
        Ok(())
    }
}

impl Server<'_> {
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let mut session =
            self.context.sessions.open(self.database, self.target, purpose(self.source)).await?;
        session.enter_zone(&self.zone).await.on_target(self.target)?;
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
            let table_columns = match &source.query {
                Some(query) => session.describe(query).await,
                None => session.table(table).await,
            };
            let table_columns = table_columns.on_target(target)?;
            if !table_columns.is_empty() {
                let shard = Shard::new(
                    session.profile(),
                    source,
                    target,
                    table,
                    table_columns,
                    self.zone.clone(),
                )?;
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
        window: &IncrementalWindow,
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

    /// Reads all the server's shards from one snapshot, in at most `max_sessions` sessions.
    async fn read(
        &self,
        max_sessions: usize,
        window: Option<&IncrementalWindow>,
        mut sender: RowSender,
    ) -> Result<()> {
        let part_count: usize = self.shards.iter().map(|shard| shard.parts(true).len()).sum();
        let tables = self.shards.iter().map(|shard| shard.table.clone());
        let tables: Vec<_> = tables.filter(|_| self.source.query.is_none()).collect();
        let (count, connect) = (max_sessions.min(part_count), async || self.connect().await);
        let sessions =
            snapshot::open_sessions(self.database, self.target, &tables, count, connect).await?;
        let parts = self.shards.iter().flat_map(|shard| {
            shard.parts(sessions.len() > 1).iter().map(move |part| (shard, part))
        });
        let parts = RefCell::new(parts.collect());
        let readers =
            sessions.into_iter().map(|session| self.read_parts(session, &parts, sender.fork()));
        try_join_all(readers).await?;
        for (window, scan) in self.shards.iter().filter_map(|shard| window.zip(shard.scan.as_ref()))
        {
            for row in window.finish(scan)? {
                sender.push(row).await;
            }
        }
        sender.flush().await;
        Ok(())
    }

    /// Reads parts in one session until none is left.
    async fn read_parts(
        &self,
        mut session: Box<dyn Session>,
        parts: &RefCell<VecDeque<(&Shard<'_>, &Statement)>>,
        mut sender: RowSender,
    ) -> Result<()> {
        let next = || parts.borrow_mut().pop_front();
        while let Some((shard, part)) = next() {
            let mut steps = session.run(part).await.on_target(self.target)?;
            while let Some(step) = steps.try_next().await.on_target(self.target)? {
                if let QueryEvent::Row { cells, .. } = step
                    && let Some(row) = shard.row(cells)?
                {
                    sender.push(row).await;
                }
            }
        }
        let _ = session.close().await;
        sender.flush().await;
        Ok(())
    }
}

struct SourceSession<'a> {
    session: &'a mut (dyn Session + 'static),
    target: &'a Target,
}

impl WatermarkSource for SourceSession<'_> {
    async fn value(&mut self, query: &Statement, _: &Column) -> Result<Cell> {
        self.session.fetch_value(query).await.on_target(self.target)
    }

    async fn long_transactions(&mut self) -> Option<Vec<Transaction>> {
        self.session.long_transactions().await
    }
}
