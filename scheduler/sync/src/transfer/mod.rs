//! A copy from any source to any sink.

mod bad_rows;
mod flow;
mod shards;
mod watermark;

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use landfall_connections::System;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::bad_rows::BadRow;
pub(crate) use self::bad_rows::BadRows;
pub(crate) use self::flow::{Flow, Outlet, Reading, Writer};
pub use self::shards::shard_names;
pub use self::watermark::Incremental;
pub(crate) use self::watermark::Window;
use self::watermark::{Course, Mark};
use crate::context::{digest, json};
use crate::database::writer::TableWriter;
use crate::database::{self, Dialect, Statement};
use crate::files::{self, Layout};
use crate::{Column, Context, Memory, Result, Row, Target, elasticsearch, hbase, hive};

#[derive(Default, Serialize, Deserialize)]
pub struct Transfer {
    pub source: Source,
    pub sink: Sink,
    /// The sink's names for some of the source's columns.
    pub rename: BTreeMap<String, String>,
    pub incremental: Option<Incremental>,
    pub limits: Limits,
    /// Where to keep bad rows, as JSON Lines.
    pub bad_rows_file: Option<(Target, String)>,
    /// That of times which have none. UTC by default.
    pub zone: Option<String>,
    pub identity: Identity,
    pub memory: Memory,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Source {
    /// Several are shards.
    pub targets: Vec<Target>,
    /// Of a table, an index or files.
    pub name: String,
    pub query: Option<Statement>,
    /// A condition on the table's rows.
    pub filter: Option<Statement>,
    /// None means all.
    pub columns: Vec<String>,
    pub parallel: usize,
    pub split_by: Option<String>,
    pub layout: Layout,
    /// Reads as an `sql` task in this zone would, and not in UTC.
    pub session_zone: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Sink {
    pub target: Target,
    /// Of a table, an index or a file.
    pub name: String,
    pub mode: Mode,
    /// Columns that have these values in every row written, and in every row replaced.
    pub partition: BTreeMap<String, String>,
    /// A condition on the rows that are replaced.
    pub filter: Option<Statement>,
    pub key: Vec<String>,
    /// HBase's, for columns that name none.
    pub family: Option<String>,
    pub layout: Layout,
}

/// What happens to the rows that are there already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Append,
    Replace,
    Upsert,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Limits {
    pub rows_per_second: Option<u64>,
    pub bytes_per_second: Option<u64>,
    pub bad_rows: u64,
}

/// Whose work it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Identity {
    /// `workflow/task`.
    pub task: String,
    /// The same for all attempts at an instance, and for no other.
    pub run: String,
}

/// What a job did, also if it then failed.
#[derive(Default)]
pub struct Summary {
    pub rows: u64,
    /// About how large the values read were.
    pub bytes: u64,
    pub bad_count: u64,
    /// The first of them.
    pub bad_rows: Vec<BadRow>,
    /// For the [`Memory`] of later attempts.
    pub mark: Option<String>,
    pub outputs: BTreeMap<String, String>,
}

impl Identity {
    /// A name for what the instance leaves half done, by which its next attempt finds that.
    pub fn token(&self) -> String {
        digest(self)
    }
}

impl Source {
    pub(crate) async fn open<'a>(
        &'a self,
        context: &'a Context,
        window: Option<&mut Window>,
        outlet: Outlet,
    ) -> Result<Reading<'a>> {
        let target = self.targets.first().ok_or("the source has no connection")?;
        match target.system() {
            Some(System::Hive) => hive::reader::open(context, self, window, outlet).await,
            Some(System::Elasticsearch) => elasticsearch::read(self, outlet).await,
            Some(System::HBase) => hbase::read(self, outlet),
            Some(System::Files) => files::read(self, outlet).await,
            _ => database::reader::open(context, self, window, outlet).await,
        }
    }

    /// Shows every row to `each`, and returns the columns.
    pub async fn visit(
        &self,
        context: &Context,
        each: impl FnMut(&[Column], Row) -> Result<()>,
    ) -> Result<Vec<Column>> {
        Flow::open(context, self, None, Limits::default()).await?.visit(each).await
    }
}

impl Transfer {
    pub async fn run(&self, context: &Context, summary: &mut Summary) -> Result<()> {
        let mut bad = BadRows::new(self.limits.bad_rows, self.bad_rows_file.as_ref())?;
        let copied = self.copy(context, &mut bad, summary).await;
        // After a failure too, since they are often its cause.
        let _ = bad.keep().await;
        (summary.bad_count, summary.bad_rows) = bad.into_sample();
        copied
    }

    async fn copy(
        &self,
        context: &Context,
        bad: &mut BadRows,
        summary: &mut Summary,
    ) -> Result<()> {
        let Some(mut course) = Course::plan(self) else {
            println!("a later run has already copied this run's rows, so nothing is written");
            return Ok(());
        };
        let Self { sink, identity, .. } = self;
        if sink.target.system().is_some_and(|system| System::DATABASES.contains(&system)) {
            self.copy_to_table(context, &mut course, bad, summary).await?;
        } else {
            let mut flow = self.flow(context, course.window.as_mut()).await?;
            let columns = &flow.columns.clone();
            match sink.target.system() {
                Some(System::Hive) => {
                    let writer = hive::writer::HiveWriter::open(context, sink, columns, identity);
                    flow.finish(writer.await?, bad, summary).await?;
                }
                Some(System::Elasticsearch) => {
                    let writer = elasticsearch::IndexWriter::open(sink, columns, identity);
                    flow.finish(writer.await?, bad, summary).await?;
                }
                Some(System::HBase) => {
                    flow.finish(hbase::TableWriter::open(sink, columns).await?, bad, summary)
                        .await?;
                }
                _ => {
                    let writer = files::FileWriter::open(sink, columns, identity);
                    flow.finish(writer.await?, bad, summary).await?;
                }
            }
        }
        course.conclude(self, summary);
        println!("rows copied to `{}`: {}", sink.name, summary.rows);
        Ok(())
    }

    /// The source's rows, with the sink's names and the columns of its partition.
    pub(crate) async fn flow<'a>(
        &'a self,
        context: &'a Context,
        mut window: Option<&mut Window>,
    ) -> Result<Flow<'a>> {
        let mut flow =
            Flow::open(context, &self.source, window.as_deref_mut(), self.limits).await?;
        // An upsert of everything does no harm.
        if let Some(window) = window.filter(|_| self.sink.mode != Mode::Upsert) {
            window.check_connections()?;
        }
        flow.shape(&self.rename, &self.sink.partition, self.time_zone()?)?;
        Ok(flow)
    }

    pub(crate) fn time_zone(&self) -> Result<TimeZone> {
        match self.zone.as_deref() {
            None | Some("UTC") => Ok(TimeZone::UTC),
            Some(name) => {
                TimeZone::get(name).map_err(|_| format!("no time zone is named `{name}`"))
            }
        }
    }

    async fn copy_to_table(
        &self,
        context: &Context,
        course: &mut Course,
        bad: &mut BadRows,
        summary: &mut Summary,
    ) -> Result<()> {
        let Self { source, sink, .. } = self;
        let mut writer = TableWriter::connect(context, sink).await?;
        let mut receipt = None;
        if sink.mode == Mode::Append && !course.is_replay() {
            match writer.receipt(course.receipt_key(self)).await {
                Ok(found) => receipt = Some(found),
                Err(cause) => println!("{cause}; so a crash at the very end could append twice"),
            }
        }
        let signed = receipt.as_ref().and_then(|it| serde_json::from_str(it.body.as_ref()?).ok());
        if let Some(signed) = signed
            && !writer.is_empty().await?
            && course.take_up(self, signed, summary)
        {
            println!("an earlier attempt committed these rows, so they are not written again");
            writer.close().await;
            return Ok(());
        }
        let mut flow = self.flow(context, course.window.as_mut()).await?;
        writer.arrange(&flow.columns).await?;
        let is_own_file = source.targets.iter().any(|it| it.url == sink.target.url);
        if writer.dialect() == Some(Dialect::Sqlite) && is_own_file {
            // To write part of a transaction out, it would wait for our own reader.
            writer.execute("PRAGMA cache_spill = off").await?;
        }
        writer.begin().await?;
        let written = async {
            match sink.mode {
                Mode::Replace => drop(writer.clear(&writer.scope()?).await?),
                Mode::Append => course.undo_earlier_copy(self, &mut writer).await?,
                Mode::Upsert => {}
            }
            flow.pour(&mut writer, bad, summary).await?;
            if sink.mode == Mode::Replace && sink.filter.is_some() {
                writer.check_scope_has(summary.rows).await?;
            }
            let Some(receipt) = &mut receipt else { return Ok(()) };
            let mark: Mark = course.mark(self, summary);
            writer.sign(receipt, json(&mark)).await
        };
        match written.await {
            Ok(()) => writer.commit().await,
            Err(reason) => {
                writer.close().await;
                Err(reason)
            }
        }
    }
}
