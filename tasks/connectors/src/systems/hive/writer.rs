//! Writes a Hive table, in whatever format it is stored.
//!
//! Rows go to a Parquet file under the connection's `staging`, as text or bytes. An external table
//! points at that file, and one INSERT OVERWRITE casts and moves its rows.

use std::collections::BTreeMap;

use futures_util::future::LocalBoxFuture;
use landfall_spec::sql::Dialect;
use landfall_spec::sql::hive::{partition_conditions, quote};
use landfall_spec::transfer::{Mode, Sink};

use super::beeline::Beeline;
use crate::connector::WriteRequest;
use crate::pipeline::{BadRows, SinkWriter};
use crate::row::{Checked, ValueRules, column_index, match_columns, reject_if};
use crate::systems::files::{FileStore, ParquetWriter, Upload};
use crate::{Cell, Column, ColumnType, JobFuture, Result, Row};

const HIVE: Dialect = Dialect::Hive;

pub struct HiveWriter<'a> {
    sink: &'a Sink,
    beeline: Beeline,
    /// The table's columns, without the partition columns.
    stored: Vec<Column>,
    columns: Vec<Column>,
    /// The indexes of the key in `columns`, if there is a key.
    pub key: Vec<usize>,
    /// The partition whose rows are kept unless replaced. `None` keeps no rows.
    pub base: Option<BTreeMap<String, String>>,
    /// The name of the staging table, and of its folder.
    staging: String,
    folder: FileStore,
    file: ParquetWriter,
    upload: Upload,
    staged: i64,
}

impl<'a> HiveWriter<'a> {
    /// `advice` is appended to a missing-column error.
    pub async fn open(request: WriteRequest<'a>, advice: &str) -> Result<Self> {
        let WriteRequest { context, sink, columns: given, identity } = request;
        let target = &sink.target;
        let staging = target.staging.as_ref();
        let staging = staging.ok_or(format!("connection `{}` has no `staging`", target.name))?;
        let folder = FileStore::open(staging)?;
        let mut beeline = Beeline::connect(context, target).await?;
        let (known, partitioning) = beeline.describe(&sink.name).await?;
        let owner = format!("table `{}`", sink.name);
        let lower = |name: &String| name.to_lowercase();
        let [mut named, mut needed] = [
            Vec::from_iter(sink.partition.keys().map(lower)),
            partitioning.iter().map(lower).collect(),
        ];
        named.sort();
        needed.sort();
        if named != needed {
            return Err(match needed.join("`, `") {
                needed if needed.is_empty() => {
                    format!("{owner} is not partitioned, so give no `partition`")
                }
                needed => {
                    format!("`partition` must name the partition columns of {owner}: `{needed}`")
                }
            });
        }
        let columns = match_columns(given, &known, &owner).map_err(|error| error + advice)?;
        if let Some(Column { name, declared, .. }) =
            columns.iter().find(|column| column.kind == ColumnType::Any)
        {
            return Err(format!("column `{name}` is of a type that cannot be written: {declared}"));
        }
        let key = sink.key.iter().map(|name| column_index(name, &columns, "the source"));
        let keeps_rows = sink.mode == Mode::Upsert || sink.filter.is_some();
        let name = format!("landfall_{}", identity.token());
        Ok(Self {
            sink,
            beeline,
            stored: known
                .into_iter()
                .filter(|column| !partitioning.contains(&column.name))
                .collect(),
            key: key.collect::<Result<_>>()?,
            base: keeps_rows.then(|| sink.partition.clone()),
            file: ParquetWriter::new(&staged_columns(&columns))?,
            upload: folder.create(&format!("{name}/rows.parquet"), "").await?,
            columns,
            staging: name,
            folder,
            staged: 0,
        })
    }

    /// Stages rows. For each key the first undo row wins, or else the last row or delete.
    pub async fn stage(
        &mut self,
        mut rows: Vec<Row>,
        is_deleted: bool,
        is_undo: bool,
    ) -> Result<()> {
        for row in &mut rows {
            for cell in row
                .iter_mut()
                .filter(|cell| !matches!(cell, Cell::Null | Cell::Text(_) | Cell::Bytes(_)))
            {
                *cell = Cell::Text(cell.text().unwrap_or_default());
            }
            self.staged += 1;
            let position = if is_undo { i64::MAX - self.staged } else { self.staged };
            row.extend([Cell::Integer(position), Cell::Flag(is_deleted)]);
        }
        self.upload.write(self.file.add(rows)?).await
    }

    pub fn has_column(&self, name: &str) -> bool {
        column_index(name, &self.stored, "").is_ok()
    }

    pub async fn has_rows(&mut self, partition: &BTreeMap<String, String>) -> Result<bool> {
        let conditions =
            [partition_conditions(partition), vec!["true".to_owned()]].concat().join(" AND ");
        let query =
            format!("SELECT 1 FROM {} WHERE {conditions} LIMIT 1", HIVE.table(&self.sink.name));
        Ok(!self.beeline.lines(&query).await?.is_empty())
    }

    /// Fails if the base partition no longer exists.
    pub async fn check_base(&mut self) -> Result<()> {
        let Some(base) = self.base.as_ref().filter(|base| !base.is_empty()) else { return Ok(()) };
        let (table, base) = (HIVE.table(&self.sink.name), partition_conditions(base).join(", "));
        match self.beeline.lines(&format!("SHOW PARTITIONS {table} PARTITION ({base})")).await?[..]
        {
            [] => Err(format!("the partition {base}, which the changes apply to, is gone")),
            _ => Ok(()),
        }
    }

    /// Returns the statements that move the rows out of the staging table.
    fn load_statements(&self, staging: &str) -> Vec<String> {
        let (table, merged) = (HIVE.table(&self.sink.name), format!("{staging}_merged"));
        let partition = match partition_conditions(&self.sink.partition).join(", ") {
            partition if partition.is_empty() => partition,
            partition => format!(" PARTITION ({partition})"),
        };
        let overwrite = |rows: String| format!("INSERT OVERWRITE TABLE {table}{partition} {rows}");
        let new = self.new_rows(staging);
        match self.kept_rows(&table, staging) {
            None => vec![overwrite(new)],
            // Spark does not overwrite a table that the same statement reads.
            Some(kept) => vec![
                format!("DROP TABLE IF EXISTS {merged}"),
                format!(
                    "CREATE TABLE {merged} STORED AS ORC AS SELECT * FROM ({kept} UNION ALL {new}) u"
                ),
                overwrite(format!("SELECT * FROM {merged}")),
                format!("DROP TABLE {merged}"),
            ],
        }
    }

    /// Finds a new row outside the sink's `where`. A rerun would keep that row and add it again.
    fn out_of_scope_query(&self, staging: &str) -> Option<String> {
        let filter = &self.sink.filter.as_ref()?.sql;
        let stored = self.stored.iter().zip(0..);
        let stored = stored.map(|(column, position)| (format!("v{position}"), &column.name));
        let partition = self.sink.partition.iter().map(|(name, value)| (quote(value), name));
        let values =
            stored.chain(partition).map(|(value, name)| format!("{value} AS {}", HIVE.quote(name)));
        let (values, rows) = (Vec::from_iter(values).join(", "), self.new_rows(staging));
        let alias = HIVE.quote(self.sink.name.trim().rsplit('.').next()?);
        Some(format!(
            "SELECT 1 FROM (SELECT {values} FROM ({rows}) n) {alias} \
             WHERE NOT coalesce(({filter}), false) LIMIT 1"
        ))
    }

    /// Returns SQL that casts a staged value to its column's type.
    fn cast(&self, position: usize) -> String {
        match &self.columns[position] {
            // Hive casts any non-empty text to true.
            Column { kind: ColumnType::Boolean, .. } => format!("(c{position} = 'true')"),
            Column { declared, .. } => format!("CAST(c{position} AS {declared})"),
        }
    }

    fn new_rows(&self, staging: &str) -> String {
        let values = self.stored.iter().zip(0..).map(|(column, number)| {
            let position = self.columns.iter().position(|other| other.name == column.name);
            let null = || format!("CAST(NULL AS {})", column.declared);
            format!("{} AS v{number}", position.map_or_else(null, |position| self.cast(position)))
        });
        let values = values.collect::<Vec<_>>().join(", ");
        if self.key.is_empty() {
            return format!("SELECT {values} FROM {staging}");
        }
        let key =
            self.key.iter().map(|&position| self.cast(position)).collect::<Vec<_>>().join(", ");
        let age = format!("row_number() OVER (PARTITION BY {key} ORDER BY place DESC) AS age");
        format!(
            "SELECT {values} FROM (SELECT s.*, {age} FROM {staging} s) n WHERE age = 1 AND NOT is_gone"
        )
    }

    fn kept_rows(&self, table: &str, staging: &str) -> Option<String> {
        let mut conditions = partition_conditions(self.base.as_ref()?);
        let replaced =
            self.sink.filter.iter().map(|filter| format!("NOT coalesce(({}), false)", filter.sql));
        conditions.extend(replaced.chain(["true".to_owned()]));
        let values = self
            .stored
            .iter()
            .zip(0..)
            .map(|(column, at)| format!("b.{} AS v{at}", HIVE.quote(&column.name)));
        let values = values.collect::<Vec<_>>().join(", ");
        let kept = format!(
            "SELECT {values} FROM (SELECT * FROM {table} WHERE {}) b",
            conditions.join(" AND ")
        );
        if self.key.is_empty() {
            return Some(kept);
        }
        let list = |item: &dyn Fn(usize) -> String, between| {
            self.key.iter().map(|&position| item(position)).collect::<Vec<_>>().join(between)
        };
        let keys = list(&|position| format!("{} AS k{position}", self.cast(position)), ", ");
        let same =
            list(&|at| format!("b.{} <=> k.k{at}", HIVE.quote(&self.columns[at].name)), " AND ");
        Some(format!(
            "{kept} LEFT OUTER JOIN (SELECT DISTINCT {keys}, 1 AS is_staged FROM {staging}) k ON {same} \
             WHERE k.is_staged IS NULL"
        ))
    }
}

fn staged_columns(columns: &[Column]) -> Vec<Column> {
    let of = |name: String, declared: &str| Column::declared(name, declared, HIVE);
    let values = columns.iter().zip(0..).map(|(column, position)| {
        of(
            format!("c{position}"),
            if column.kind == ColumnType::Bytes { "binary" } else { "string" },
        )
    });
    values.chain([of("place".into(), "bigint"), of("is_gone".into(), "boolean")]).collect()
}

impl<'a> SinkWriter<'a> for HiveWriter<'a> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn value_rules(&self) -> ValueRules {
        ValueRules { check: check_date, ..ValueRules::PLAIN }
    }

    fn write<'b>(&'b mut self, rows: Vec<Row>, _: &'b mut BadRows) -> JobFuture<'b, ()> {
        Box::pin(async move { self.stage(rows, false, false).await })
    }

    fn commit(mut self: Box<Self>) -> JobFuture<'a, ()> {
        Box::pin(async move {
            let database = self
                .sink
                .name
                .trim()
                .split_once('.')
                .map(|(database, _)| HIVE.quote(database) + ".");
            let staging = database.unwrap_or_default() + &self.staging;
            let (load_statements, folder) =
                (self.load_statements(&staging), self.folder.hadoop_address(&self.staging)?);
            let out_of_scope_query = self.out_of_scope_query(&staging);
            self.upload.write(self.file.finish()?).await?;
            self.upload.finish().await?;
            let declared = staged_columns(&self.columns)
                .into_iter()
                .map(|column| column.name + " " + &column.declared);
            let (declared, location) = (declared.collect::<Vec<_>>().join(", "), quote(&folder));
            self.beeline.execute(&format!("DROP TABLE IF EXISTS {staging}")).await?;
            let creation = format!(
                "CREATE EXTERNAL TABLE {staging} ({declared}) STORED AS PARQUET LOCATION {location}"
            );
            self.beeline.execute(&creation).await?;
            // Hive treats an inaccessible folder as empty, and would empty the table.
            let sample =
                self.beeline.lines(&format!("SELECT place FROM {staging} LIMIT 1")).await?;
            if sample.is_empty() && self.staged > 0 {
                return Err(format!("Hive does not see the rows that were staged in {folder}"));
            }
            if let Some(query) = out_of_scope_query
                && !self.beeline.lines(&query).await?.is_empty()
            {
                self.beeline.execute(&format!("DROP TABLE {staging}")).await?;
                return Err(
                    "some new rows do not meet the sink's `where`, so a rerun would add them again"
                        .into(),
                );
            }
            for statement in load_statements.into_iter().chain([format!("DROP TABLE {staging}")]) {
                self.beeline.execute(&statement).await?;
            }
            self.beeline.close().await;
            let removed =
                self.folder.remove_with_folder(&format!("{}/rows.parquet", self.staging)).await;
            removed.unwrap_or_else(|cause| println!("cannot remove the staged file: {cause}"));
            Ok(())
        })
    }

    fn abort(self: Box<Self>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            self.upload.abandon().await;
            let _ = self.folder.remove_with_folder(&format!("{}/rows.parquet", self.staging)).await;
        })
    }
}

fn check_date(cell: &Cell, _: &Column, to: &Column) -> Checked {
    let (ColumnType::Date | ColumnType::DateTime(_), Cell::Text(text)) = (to.kind, cell) else {
        return Ok(());
    };
    reject_if(
        ("1582-10-05".."1582-10-15").contains(&text.as_str()),
        "Hive's calendar lacks that day",
    )
}
