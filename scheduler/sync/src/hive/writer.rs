//! Writes a Hive table, in whatever format it is stored.
//!
//! Rows go to a Parquet file under the connection's `staging`, with every value as text or bytes.
//! A staging table is laid over that file, and one INSERT OVERWRITE casts and moves its rows.

use std::collections::BTreeMap;

use super::{Beeline, equalities, quote};
use crate::database::Dialect;
use crate::files::{Folder, ParquetWriter, Upload};
use crate::row::{match_columns, place_of};
use crate::transfer::{BadRows, Writer};
use crate::{Cell, Column, Context, Identity, Mode, Result, Row, Sink, Type};

const HIVE: Dialect = Dialect::Hive;

pub struct HiveWriter<'a> {
    sink: &'a Sink,
    beeline: Beeline,
    /// The table's own, without those of its partition.
    stored: Vec<Column>,
    columns: Vec<Column>,
    /// The places among `columns` of those that tell rows apart, if any do.
    pub key: Vec<usize>,
    /// The partition whose rows stay, unless they are replaced. With none, no row stays.
    pub base: Option<BTreeMap<String, String>>,
    /// The name of the staging table, and of its folder.
    staging: String,
    folder: Folder,
    file: ParquetWriter,
    upload: Upload,
    staged: i64,
}

impl<'a> HiveWriter<'a> {
    pub async fn open(
        context: &Context,
        sink: &'a Sink,
        given: &[Column],
        identity: &Identity,
    ) -> Result<Self> {
        let target = &sink.target;
        let staging = target.staging.as_ref();
        let staging = staging.ok_or(format!("connection `{}` has no `staging`", target.name))?;
        let folder = Folder::open(staging)?;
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
        let columns = match_columns(given, &known, &owner)?;
        if let Some(Column { name, declared, .. }) = columns.iter().find(|it| it.kind == Type::Any)
        {
            return Err(format!("column `{name}` is of a type that cannot be written: {declared}"));
        }
        let key = sink.key.iter().map(|name| place_of(name, &columns, "the source"));
        let keeps_rows = sink.mode == Mode::Upsert || sink.filter.is_some();
        let name = format!("landfall_{}", identity.token());
        Ok(Self {
            sink,
            beeline,
            stored: known.into_iter().filter(|it| !partitioning.contains(&it.name)).collect(),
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

    /// Of rows with the same key the last one counts, and it may say that the key `is_gone`.
    /// But the first row that `undoes` a change counts before all others.
    pub async fn stage(&mut self, mut rows: Vec<Row>, is_gone: bool, undoes: bool) -> Result<()> {
        for row in &mut rows {
            for cell in row
                .iter_mut()
                .filter(|it| !matches!(it, Cell::Null | Cell::Text(_) | Cell::Bytes(_)))
            {
                *cell = Cell::Text(cell.text().unwrap_or_default());
            }
            self.staged += 1;
            let place = if undoes { i64::MAX - self.staged } else { self.staged };
            row.extend([Cell::Integer(place), Cell::Flag(is_gone)]);
        }
        self.upload.write(self.file.add(rows)?).await
    }

    pub fn has_column(&self, name: &str) -> bool {
        place_of(name, &self.stored, "").is_ok()
    }

    pub async fn has_rows(&mut self, partition: &BTreeMap<String, String>) -> Result<bool> {
        let conditions = [equalities(partition), vec!["true".to_owned()]].concat().join(" AND ");
        let query =
            format!("SELECT 1 FROM {} WHERE {conditions} LIMIT 1", HIVE.table(&self.sink.name));
        Ok(!self.beeline.lines(&query).await?.is_empty())
    }

    /// Fails unless the partition that is built on still exists.
    pub async fn check_base(&mut self) -> Result<()> {
        let Some(base) = self.base.as_ref().filter(|base| !base.is_empty()) else { return Ok(()) };
        let (table, base) = (HIVE.table(&self.sink.name), equalities(base).join(", "));
        match self.beeline.lines(&format!("SHOW PARTITIONS {table} PARTITION ({base})")).await?[..]
        {
            [] => Err(format!("the partition {base}, which the changes apply to, is gone")),
            _ => Ok(()),
        }
    }

    /// The statements that move the rows out of the staging table.
    fn loading(&self, staging: &str) -> Vec<String> {
        let (table, merged) = (HIVE.table(&self.sink.name), format!("{staging}_merged"));
        let partition = match equalities(&self.sink.partition).join(", ") {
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
    fn stray_row_query(&self, staging: &str) -> Option<String> {
        let filter = &self.sink.filter.as_ref()?.sql;
        let stored = self.stored.iter().zip(0..);
        let stored = stored.map(|(column, place)| (format!("v{place}"), &column.name));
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

    /// A staged value, in the type of its column.
    fn cast(&self, place: usize) -> String {
        match &self.columns[place] {
            // Hive takes any text that is not empty for true.
            Column { kind: Type::Flag, .. } => format!("(c{place} = 'true')"),
            Column { declared, .. } => format!("CAST(c{place} AS {declared})"),
        }
    }

    fn new_rows(&self, staging: &str) -> String {
        let values = self.stored.iter().zip(0..).map(|(column, number)| {
            let place = self.columns.iter().position(|it| it.name == column.name);
            let null = || format!("CAST(NULL AS {})", column.declared);
            format!("{} AS v{number}", place.map_or_else(null, |place| self.cast(place)))
        });
        let values = values.collect::<Vec<_>>().join(", ");
        if self.key.is_empty() {
            return format!("SELECT {values} FROM {staging}");
        }
        let key = self.key.iter().map(|&place| self.cast(place)).collect::<Vec<_>>().join(", ");
        let age = format!("row_number() OVER (PARTITION BY {key} ORDER BY place DESC) AS age");
        format!(
            "SELECT {values} FROM (SELECT s.*, {age} FROM {staging} s) n WHERE age = 1 AND NOT is_gone"
        )
    }

    fn kept_rows(&self, table: &str, staging: &str) -> Option<String> {
        let mut conditions = equalities(self.base.as_ref()?);
        let replaced =
            self.sink.filter.iter().map(|it| format!("NOT coalesce(({}), false)", it.sql));
        conditions.extend(replaced.chain(["true".to_owned()]));
        let values = self
            .stored
            .iter()
            .zip(0..)
            .map(|(it, at)| format!("b.{} AS v{at}", HIVE.quote(&it.name)));
        let values = values.collect::<Vec<_>>().join(", ");
        let kept = format!(
            "SELECT {values} FROM (SELECT * FROM {table} WHERE {}) b",
            conditions.join(" AND ")
        );
        if self.key.is_empty() {
            return Some(kept);
        }
        let list = |item: &dyn Fn(usize) -> String, between| {
            self.key.iter().map(|&place| item(place)).collect::<Vec<_>>().join(between)
        };
        let keys = list(&|place| format!("{} AS k{place}", self.cast(place)), ", ");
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
    let values = columns.iter().zip(0..).map(|(column, place)| {
        of(format!("c{place}"), if column.kind == Type::Bytes { "binary" } else { "string" })
    });
    values.chain([of("place".into(), "bigint"), of("is_gone".into(), "boolean")]).collect()
}

impl Writer for HiveWriter<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn dialect(&self) -> Option<Dialect> {
        Some(HIVE)
    }

    async fn write(&mut self, rows: Vec<Row>, _: &mut BadRows) -> Result<()> {
        self.stage(rows, false, false).await
    }

    async fn commit(mut self) -> Result<()> {
        let database = self.sink.name.trim().split_once('.').map(|(it, _)| HIVE.quote(it) + ".");
        let staging = database.unwrap_or_default() + &self.staging;
        let (loading, folder) =
            (self.loading(&staging), self.folder.hadoop_address(&self.staging)?);
        let stray_row_query = self.stray_row_query(&staging);
        self.upload.write(self.file.finish()?).await?;
        self.upload.finish().await?;
        let declared =
            staged_columns(&self.columns).into_iter().map(|it| it.name + " " + &it.declared);
        let (declared, location) = (declared.collect::<Vec<_>>().join(", "), quote(&folder));
        self.beeline.execute(&format!("DROP TABLE IF EXISTS {staging}")).await?;
        let creation = format!(
            "CREATE EXTERNAL TABLE {staging} ({declared}) STORED AS PARQUET LOCATION {location}"
        );
        self.beeline.execute(&creation).await?;
        // Hive takes a folder that it cannot see for an empty one, and would empty the table.
        let sample = self.beeline.lines(&format!("SELECT place FROM {staging} LIMIT 1")).await?;
        if sample.is_empty() && self.staged > 0 {
            return Err(format!("Hive does not see the rows that were staged in {folder}"));
        }
        if let Some(query) = stray_row_query
            && !self.beeline.lines(&query).await?.is_empty()
        {
            self.beeline.execute(&format!("DROP TABLE {staging}")).await?;
            return Err(
                "some new rows do not meet the sink's `where`, so a rerun would add them again"
                    .into(),
            );
        }
        for statement in loading.into_iter().chain([format!("DROP TABLE {staging}")]) {
            self.beeline.execute(&statement).await?;
        }
        self.beeline.close().await;
        let removed =
            self.folder.remove_with_folder(&format!("{}/rows.parquet", self.staging)).await;
        removed.unwrap_or_else(|cause| println!("the staged file stays: {cause}"));
        Ok(())
    }

    async fn abandon(self) {
        self.upload.abandon().await;
        let _ = self.folder.remove_with_folder(&format!("{}/rows.parquet", self.staging)).await;
    }
}
