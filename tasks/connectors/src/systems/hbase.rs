//! HBase, through its REST gateway. Values are stored as text or bytes, and NULL as a missing cell.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use jiff::tz::TimeZone;
use landfall_connections::{Target, encode_path_segment};
use landfall_spec::transfer::{Sink, Source};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connectivity::check_http;
use crate::connector::{Connector, Reachability, ReadRequest, WriteRequest};
use crate::pipeline::{BadRows, OpenSource, RowSender, SinkWriter};
use crate::row::column_index;
use crate::web::HttpClient;
use crate::{Cell, Column, ColumnType, JobContext, JobFuture, Result, Row};

/// The name under which a row's key is read.
const ROW_KEY: &str = "rowkey";

pub struct HBase;

impl Connector for HBase {
    fn read<'a>(&'static self, request: ReadRequest<'a>) -> JobFuture<'a, OpenSource<'a>> {
        Box::pin(async move { read(request.source, request.sender) })
    }

    fn write<'a>(&self, request: WriteRequest<'a>) -> JobFuture<'a, Box<dyn SinkWriter<'a> + 'a>> {
        Box::pin(async move {
            Ok(Box::new(HBaseWriter::open(request.sink, request.columns).await?) as _)
        })
    }

    fn has_rows<'a>(
        &'static self,
        _: &'a JobContext,
        _: &'a Sink,
        _: &'a TimeZone,
    ) -> JobFuture<'a, bool> {
        // HBase has no `replace`, so no row is ever removed.
        Box::pin(async move { Ok(false) })
    }

    fn check<'a>(&self, target: &'a Target) -> Reachability<'a> {
        Box::pin(check_http(target, "/version"))
    }

    fn writes_are_immediate(&self) -> bool {
        true
    }

    fn can_replace(&self) -> bool {
        false
    }
}

/// Old gateways need the members in this order.
#[derive(Serialize, Deserialize)]
struct CellSet {
    #[serde(rename = "Row", default)]
    rows: Vec<GatewayRow>,
}

#[derive(Serialize, Deserialize)]
struct GatewayRow {
    key: String,
    #[serde(rename = "Cell")]
    cells: Vec<GatewayCell>,
}

#[derive(Serialize, Deserialize)]
struct GatewayCell {
    column: String,
    #[serde(rename = "$", default)]
    value: String,
}

/// `columns` are `rowkey`, and `family:qualifier`, which is read as `qualifier`.
fn read(source: &Source, mut sender: RowSender) -> Result<OpenSource<'_>> {
    let client = HttpClient::of(&source.targets[0])?;
    let short = |name: &String| {
        name.split_once(':').map_or(name.clone(), |(_, qualifier)| qualifier.to_owned())
    };
    let is_unique =
        |name| source.columns.iter().filter(|other| short(other) == short(name)).count() == 1;
    let names =
        source.columns.iter().map(|name| if is_unique(name) { short(name) } else { name.clone() });
    let columns = names.map(|name| Column::new(name, ColumnType::Any)).collect();
    let work = async move {
        let wanted: Vec<_> =
            source.columns.iter().map(|name| BASE64_STANDARD.encode(name)).collect();
        let requested = wanted.iter().zip(&source.columns).filter(|(_, name)| *name != ROW_KEY);
        let scan = json!({"batch": 5000, "column": requested.map(|(encoded, _)| encoded).collect::<Vec<_>>()});
        let table = table_path(&source.name);
        let last_before = last_key(&client, source).await?;
        let request = client.request(Method::POST, &format!("{table}/scanner")).json(&scan);
        let opened = client.error_for_status(client.send(request).await?).await?;
        // Behind a proxy, the gateway's own address may be unreachable, so only the id is used.
        let scanner_id = opened
            .headers()
            .get("Location")
            .and_then(|header| header.to_str().ok()?.rsplit('/').next());
        let scanner =
            format!("{table}/scanner/{}", scanner_id.ok_or("the gateway named no scanner")?);
        let decode = |text: &str| match BASE64_STANDARD.decode(text) {
            Ok(bytes) => Ok(Cell::from_text(&bytes)),
            Err(_) => Err("the gateway sent something that is not base64".to_owned()),
        };
        // Batches are measured in cells, so a row may continue in the next batch.
        let mut current: Option<(String, Row)> = None;
        loop {
            let request =
                client.request(Method::GET, &scanner).header("Accept", "application/json");
            let reply = client.send_once(request).await?;
            if reply.status() == StatusCode::NO_CONTENT {
                break;
            }
            for GatewayRow { key, cells } in client.read_json::<CellSet>(reply).await?.rows {
                if let Some((_, row)) = current.take_if(|(known, _)| *known != key) {
                    sender.push(row).await;
                }
                let blank =
                    |name: &String| if name == ROW_KEY { decode(&key) } else { Ok(Cell::Null) };
                let blank = source.columns.iter().map(blank).collect::<Result<_>>()?;
                let (_, row) = current.get_or_insert((key, blank));
                for GatewayCell { column, value } in cells {
                    if let Some(position) = wanted.iter().position(|name| *name == column) {
                        row[position] = decode(&value)?;
                    }
                }
            }
        }
        let _ = client.request(Method::DELETE, &scanner).send().await;
        // The gateway also returns 204 when it cannot read a region. Fetch the last key again, in
        // case its row was deleted during the scan.
        let reached = current.as_ref().and_then(|(key, _)| BASE64_STANDARD.decode(key).ok());
        if reached < last_before
            && last_key(&client, source).await?.is_none_or(|last| reached < Some(last))
        {
            return Err(format!(
                "the scan of `{}` ended before its last row, so rows would be missing: see the gateway's log",
                source.name
            ));
        }
        if let Some((_, row)) = current {
            sender.push(row).await;
        }
        sender.flush().await;
        Ok(())
    };
    Ok(OpenSource { columns, work: work.boxed_local() })
}

/// Returns the key of the last row that has one of the source's columns.
async fn last_key(client: &HttpClient, source: &Source) -> Result<Option<Vec<u8>>> {
    let columns = source.columns.iter().filter(|name| *name != ROW_KEY);
    let options: Vec<_> = columns.map(|name| ("column", name.as_str())).collect();
    let path = format!("{}/*?reversed=true&limit=1", table_path(&source.name));
    let found: CellSet =
        client.send_for_json(client.request(Method::GET, &path).query(&options)).await?;
    Ok(found.rows.first().and_then(|row| BASE64_STANDARD.decode(&row.key).ok()))
}

/// Whether a URL can address the row. The gateway reads the key as UTF-8, treats a trailing `*` as
/// a wildcard even if escaped, and reserves some names.
fn is_addressable(key: &[u8]) -> bool {
    const OTHERS: [&str; 7] = [".", "..", "exists", "multiget", "regions", "scanner", "schema"];
    str::from_utf8(key).is_ok_and(|key| !key.ends_with('*') && !OTHERS.contains(&key))
}

fn table_path(name: &str) -> String {
    format!("/{}", name.trim().split(':').map(encode_path_segment).collect::<Vec<_>>().join(":"))
}

struct HBaseWriter {
    client: HttpClient,
    table: String,
    columns: Vec<Column>,
    /// The family and qualifier of each column.
    cells: Vec<(String, String)>,
    key: Vec<usize>,
}

impl HBaseWriter {
    async fn open(sink: &Sink, given: &[Column]) -> Result<Self> {
        let (client, table) = (HttpClient::of(&sink.target)?, table_path(&sink.name));
        let schema: Option<Value> = client.get_optional(&format!("{table}/schema")).await?;
        let schema =
            schema.ok_or(format!("`{}` has no table `{}`", sink.target.name, sink.name))?;
        let families = schema["ColumnSchema"].as_array().into_iter().flatten();
        let families: Vec<_> = families.filter_map(|family| family["name"].as_str()).collect();
        let default_family =
            sink.family.as_deref().or(families.first().copied().filter(|_| families.len() == 1));
        let cells = given.iter().map(|Column { name, .. }| {
            let cell = name.split_once(':').or(default_family.map(|family| (family, &**name)));
            match cell
                .ok_or(format!("table `{}` has several families, so name a `family`", sink.name))?
            {
                (family, qualifier) if families.contains(&family) => {
                    Ok((family.into(), qualifier.into()))
                }
                (family, _) => Err(format!("table `{}` has no family `{family}`", sink.name)),
            }
        });
        let key = sink.key.iter().map(|name| column_index(name, given, "the source"));
        Ok(Self {
            cells: cells.collect::<Result<_>>()?,
            key: key.collect::<Result<_>>()?,
            columns: given
                .iter()
                .map(|column| Column::new(&column.name, ColumnType::Any))
                .collect(),
            client,
            table,
        })
    }

    fn key_of(&self, row: &Row) -> Result<Vec<u8>> {
        let parts = self.key.iter().map(|&position| {
            let name = &self.columns[position].name;
            match bytes(&row[position]) {
                Some(part)
                    if self.key.len() > 1
                        && position != self.key[self.key.len() - 1]
                        && part.contains(&b':') =>
                {
                    Err(format!("the key `{name}` holds `:`, which stands between the key's parts"))
                }
                Some(part) if !part.is_empty() || self.key.len() > 1 => Ok(part),
                _ => Err(format!("the key `{name}` is NULL or empty")),
            }
        });
        let key = parts.collect::<Result<Vec<_>>>()?.join(&b':');
        match row.iter().position(|cell| *cell == Cell::Null) {
            Some(position) if !is_addressable(&key) => Err(format!(
                "column `{}` is NULL, and the gateway cannot remove a cell of the row {:?}",
                self.columns[position].name,
                String::from_utf8_lossy(&key)
            )),
            _ => Ok(key),
        }
    }
}

fn bytes(cell: &Cell) -> Option<Vec<u8>> {
    if let Cell::Bytes(bytes) = cell {
        Some(bytes.clone())
    } else {
        cell.text().map(String::into_bytes)
    }
}

impl<'a> SinkWriter<'a> for HBaseWriter {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn write<'b>(&'b mut self, rows: Vec<Row>, bad: &'b mut BadRows) -> JobFuture<'b, ()> {
        Box::pin(async move {
            let mut latest = std::collections::BTreeMap::new();
            for row in rows {
                match self.key_of(&row) {
                    Ok(key) => drop(latest.insert(key, row)),
                    Err(reason) => bad.reject(&self.columns, &row, reason)?,
                }
            }
            let (mut set, mut deletions) = (CellSet { rows: Vec::new() }, Vec::new());
            for (key, row) in latest {
                let (mut cells, mut nulls) = (Vec::new(), Vec::new());
                for (cell, (family, qualifier)) in row.iter().zip(&self.cells) {
                    match bytes(cell) {
                        Some(value) => cells.push(GatewayCell {
                            column: BASE64_STANDARD.encode(format!("{family}:{qualifier}")),
                            value: BASE64_STANDARD.encode(value),
                        }),
                        None => nulls.push(format!(
                            "{}:{}",
                            encode_path_segment(family),
                            encode_path_segment(qualifier)
                        )),
                    }
                }
                // Otherwise a value that has become NULL would keep its old cell.
                if !nulls.is_empty() {
                    deletions.push(format!(
                        "{}/{}/{}",
                        self.table,
                        encode_path_segment(&key),
                        nulls.join(",")
                    ));
                }
                set.rows.push(GatewayRow { key: BASE64_STANDARD.encode(key), cells });
            }
            let client = &self.client;
            let put = client.request(Method::PUT, &format!("{}/rows", self.table)).json(&set);
            let deletions = deletions.iter().map(|path| client.request(Method::DELETE, path));
            let requests = (!set.rows.is_empty()).then_some(put).into_iter().chain(deletions);
            let send = async |request| {
                client.error_for_status(client.send(request).await?).await.map(drop)
            };
            futures_util::stream::iter(requests).map(Ok).try_for_each_concurrent(16, send).await
        })
    }

    fn commit(self: Box<Self>) -> JobFuture<'a, ()> {
        Box::pin(async move { Ok(()) })
    }
}
