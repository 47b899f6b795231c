//! Elasticsearch and OpenSearch: reads by scrolling, and writes in bulk.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::context::{json, random};
use crate::database::Statement;
use crate::row::json::{Members, write_object};
use crate::row::{pick, place_of};
use crate::transfer::{BadRows, Outlet, Reading, Writer};
use crate::web::{TRIES, Web, back_off, escape};
use crate::{Cell, Column, Identity, Mode, Result, Row, Sink, Source, Type};

const ID: &str = "_id";

#[derive(Deserialize)]
struct Page {
    #[serde(rename = "_scroll_id")]
    scroll: Option<String>,
    #[serde(rename = "_shards")]
    shards: Value,
    timed_out: bool,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Hit {
    #[serde(rename = "_id")]
    id: String,
    #[serde(rename = "_source")]
    source: Members,
}

/// Each index behind a name, with its mappings, settings and aliases.
async fn indexes(web: &Web, name: &str) -> Result<Map<String, Value>> {
    Ok(web.look_up(&format!("/{}", escape(name.trim()))).await?.unwrap_or_default())
}

fn fields(indexes: &Map<String, Value>) -> BTreeMap<&String, &Value> {
    indexes.values().filter_map(|it| it["mappings"]["properties"].as_object()).flatten().collect()
}

/// The documents that have the `terms`, and match the `filter` in Lucene's syntax.
fn query(filter: Option<&Statement>, terms: &BTreeMap<String, String>) -> Value {
    let terms = terms.iter().map(|(name, value)| json!({"term": {name: value}}));
    let filter = filter.map(|filter| json!({"query_string": {"query": filter.sql}}));
    json!({"bool": {"filter": terms.chain(filter).collect::<Vec<_>>()}})
}

/// A field of `text` is matched word by word, so `us` would also mean `us-east`.
fn exact_field(name: &str, mapping: Option<&Value>) -> Result<String> {
    let is_text = |it: &&Value| it["type"].as_str().is_some_and(|kind| kind.ends_with("text"));
    let Some(text) = mapping.filter(is_text) else { return Ok(name.to_owned()) };
    let mut others = text["fields"].as_object().into_iter().flatten();
    let exact = others.find(|(_, it)| it["type"] == "keyword");
    exact.map(|(other, _)| format!("{name}.{other}")).ok_or(format!(
        "the partition's field `{name}` is text, which cannot be matched exactly: map it as `keyword`"
    ))
}

pub async fn read(source: &Source, mut outlet: Outlet) -> Result<Reading<'_>> {
    let (web, name) = (Web::of(&source.targets[0])?, source.name.trim());
    let found = indexes(&web, name).await?;
    if found.is_empty() {
        return Err(format!("`{}` has no index `{name}`", source.targets[0].name));
    }
    let mut columns =
        Vec::from_iter(fields(&found).into_keys().map(|it| Column::new(it, Type::Written)));
    if !source.columns.is_empty() {
        columns.push(Column::new(ID, Type::Text(None)));
        // Such an index keeps fields that it does not map.
        if found.values().any(|it| it["mappings"]["dynamic"] == "false") {
            columns.extend(source.columns.iter().map(|it| Column::new(it, Type::Written)));
        }
        let owner = format!("index `{name}`");
        columns = pick(&columns, &crate::row::places_of(&source.columns, &columns, &owner)?);
    }
    let places: BTreeMap<_, _> = columns.iter().map(|it| it.name.clone()).zip(0..).collect();
    let work = async move {
        let query = query(source.filter.as_ref(), &BTreeMap::new());
        let search = json!({"size": 1000, "sort": ["_doc"], "query": query});
        let request = web.request(Method::POST, &format!("/{}/_search?scroll=10m", escape(name)));
        let mut page: Page = web.ask(request.json(&search)).await?;
        loop {
            let shards = |name: &str| page.shards[name].as_u64().unwrap_or(0);
            if page.timed_out
                || shards("failed") > 0
                || shards("successful") + shards("skipped") < shards("total")
            {
                return Err(format!(
                    "some shards of `{name}` did not answer, so rows would be missing"
                ));
            }
            if page.hits.hits.is_empty() {
                break;
            }
            for Hit { id, source: Members(members) } in page.hits.hits {
                let mut row = vec![Cell::Null; places.len()];
                for (field, cell) in members.into_iter().chain([(ID.to_owned(), Cell::Text(id))]) {
                    match places.get(&field) {
                        Some(&place) => row[place] = cell,
                        None if source.columns.is_empty() && field != ID && cell != Cell::Null => {
                            return Err(format!(
                                "`{name}` has no mapping for the field `{field}`: name the `columns`"
                            ));
                        }
                        None => {}
                    }
                }
                outlet.push(row).await;
            }
            // Asking again after a lost answer would skip a page.
            let next = json!({"scroll": "10m", "scroll_id": page.scroll});
            let request = web.request(Method::POST, "/_search/scroll").json(&next);
            page = web.read(web.send_once(request).await?).await?;
        }
        let request = web.request(Method::DELETE, "/_search/scroll");
        let _ = request.json(&json!({"scroll_id": page.scroll})).send().await;
        outlet.flush().await;
        Ok(())
    };
    Ok(Reading { columns, work: work.boxed_local() })
}

/// Whether any document is among those that a `replace` would remove.
pub async fn has_documents(sink: &Sink) -> Result<bool> {
    let (web, name) = (Web::of(&sink.target)?, escape(sink.name.trim()));
    let found = indexes(&web, &sink.name).await?;
    if found.is_empty() {
        return Ok(false);
    }
    let mapped = fields(&found);
    let terms = sink
        .partition
        .iter()
        .map(|(name, value)| Ok((exact_field(name, mapped.get(name).copied())?, value.clone())));
    let scope = json!({"query": query(sink.filter.as_ref(), &terms.collect::<Result<_>>()?)});
    let _: Value = web.ask(web.request(Method::POST, &format!("/{name}/_refresh"))).await?;
    let answer: Value =
        web.ask(web.request(Method::POST, &format!("/{name}/_count")).json(&scope)).await?;
    Ok(answer["count"] != 0)
}

pub struct IndexWriter<'a> {
    sink: &'a Sink,
    web: Web,
    columns: Vec<Column>,
    key: Vec<usize>,
    /// The one that is written.
    index: String,
    /// If that is new, and is to take the name over from these.
    predecessors: Option<Vec<String>>,
}

impl<'a> IndexWriter<'a> {
    pub async fn open(sink: &'a Sink, given: &[Column], identity: &Identity) -> Result<Self> {
        let (web, name) = (Web::of(&sink.target)?, sink.name.trim());
        let found = indexes(&web, name).await?;
        let mapped = fields(&found);
        let columns = given.iter().map(|it| column(it, mapped.get(&it.name).copied())).collect();
        let key = sink.key.iter().map(|name| place_of(name, given, "the source"));
        let key = key.collect::<Result<_>>()?;
        let mut this = Self { sink, web, columns, key, index: name.to_owned(), predecessors: None };
        let is_whole = sink.partition.is_empty() && sink.filter.is_none();
        match sink.mode {
            Mode::Replace if is_whole && !found.contains_key(name) => {
                this.start_anew(found, identity).await?
            }
            Mode::Replace if !found.is_empty() => this.delete_scope(&mapped).await?,
            _ => {}
        }
        Ok(this)
    }

    /// Makes an index like the one that the alias has now.
    async fn start_anew(&mut self, current: Map<String, Value>, identity: &Identity) -> Result<()> {
        let stem = format!("{}-{}-", self.index, &identity.token()[..12]);
        // An attempt that was killed has left its own.
        let earlier: Map<_, _> =
            self.web.look_up(&format!("/{}*", escape(&stem))).await?.unwrap_or_default();
        for (index, _) in earlier.iter().filter(|(index, _)| !current.contains_key(*index)) {
            self.call(Method::DELETE, index, "", None).await?;
        }
        let mut definition = json!({});
        if let Some(model) = current.values().next_back() {
            let mut settings = model["settings"]["index"].as_object().cloned().unwrap_or_default();
            let own = [
                "uuid",
                "creation_date",
                "provided_name",
                "version",
                "history",
                "resize",
                "blocks",
            ];
            settings.retain(|name, _| !own.contains(&name.as_str()));
            definition = json!({"mappings": model["mappings"], "settings": {"index": settings}});
        }
        self.index = format!("{stem}{:08x}", random());
        self.predecessors = Some(current.into_iter().map(|(index, _)| index).collect());
        self.call(Method::PUT, &self.index, "", Some(definition)).await.map(drop)
    }

    async fn delete_scope(&self, mapped: &BTreeMap<&String, &Value>) -> Result<()> {
        let terms = self.sink.partition.iter().map(|(name, value)| {
            Ok((exact_field(name, mapped.get(name).copied())?, value.clone()))
        });
        let terms = terms.collect::<Result<_>>()?;
        let query = json!({"query": query(self.sink.filter.as_ref(), &terms)});
        self.call(Method::POST, &self.index, "/_refresh", None).await?;
        let answer = self.call(Method::POST, &self.index, "/_delete_by_query", Some(query)).await?;
        match answer["failures"].get(0) {
            Some(failure) => Err(format!("cannot delete from `{}`: {failure}", self.index)),
            None => Ok(()),
        }
    }

    async fn call(
        &self,
        method: Method,
        index: &str,
        rest: &str,
        body: Option<Value>,
    ) -> Result<Value> {
        let request = self.web.request(method, &format!("/{}{rest}", escape(index)));
        self.web.ask(if let Some(body) = body { request.json(&body) } else { request }).await
    }

    /// The two lines that index a row.
    fn lines(&self, row: &Row) -> Result<Vec<u8>> {
        let parts = self.key.iter().map(|&place| {
            let part = row[place].clone().into_written();
            let part = part.ok_or(format!("the key `{}` is NULL", self.columns[place].name))?;
            // So that `a:b` and `c` are not the same key as `a` and `b:c`.
            Ok(if self.key.len() > 1 {
                part.replace('\\', r"\\").replace(':', r"\:")
            } else {
                part
            })
        });
        let id = parts.collect::<Result<Vec<_>>>()?.join(":");
        let action = match id.len() {
            _ if self.key.is_empty() => json!({"index": {}}),
            1..=512 => json!({"index": {ID: id}}),
            _ => return Err("its key is empty, or longer than 512 bytes".to_owned()),
        };
        let mut row = row.clone();
        for (cell, column) in row.iter_mut().zip(&self.columns) {
            match (&*cell, column.kind) {
                (Cell::Text(text), Type::Instant(_)) => {
                    *cell = Cell::Text(text.replacen(' ', "T", 1) + "Z");
                }
                // A new field whose first value is `1`, and not `1.0`, is mapped as integers.
                (Cell::Real(number), _) => *cell = Cell::Decimal(format!("{number:?}")),
                _ => {}
            }
        }
        let mut lines = (json(&action) + "\n").into_bytes();
        write_object(&mut lines, &self.columns, row);
        lines.push(b'\n');
        Ok(lines)
    }
}

/// Elasticsearch would cut 1.5 to 1 in a field of integers, and keeps anything else as it is given.
fn column(given: &Column, mapping: Option<&Value>) -> Column {
    let word = |name: &str| mapping.and_then(|mapping| mapping[name].as_str());
    let takes_iso = word("format").is_none_or(|format| format.contains("date_optional_time"));
    let kind = match (word("type"), given.kind) {
        (Some("byte" | "short" | "integer" | "long"), _) => Type::Integer(64),
        (Some("unsigned_long"), _) => Type::Unsigned,
        (Some("double" | "float" | "half_float" | "scaled_float"), Type::Written) => {
            Type::Decimal(None)
        }
        (Some("boolean"), _) => Type::Flag,
        (Some("binary"), _) => Type::Bytes,
        (Some("keyword" | "text"), Type::Json) => Type::Text(None),
        (Some("object" | "nested" | "flattened" | "flat_object"), _) | (None, Type::Json) => {
            Type::Json
        }
        (None, _) if mapping.is_some() => Type::Json,
        (Some("date" | "date_nanos") | None, Type::Date) if takes_iso => Type::Date,
        (Some("date" | "date_nanos") | None, Type::DateTime(_) | Type::Instant(_)) if takes_iso => {
            Type::Instant(9)
        }
        (Some("date" | "date_nanos"), Type::Text(_) | Type::Written | Type::Any) if takes_iso => {
            Type::Instant(9)
        }
        _ => Type::Any,
    };
    Column {
        declared: word("type").unwrap_or_default().to_owned(),
        ..Column::new(&given.name, kind)
    }
}

impl Writer for IndexWriter<'_> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    async fn write(&mut self, rows: Vec<Row>, bad: &mut BadRows) -> Result<()> {
        let mut pending = Vec::new();
        for row in rows {
            match self.lines(&row) {
                Ok(lines) => pending.push((row, lines)),
                Err(reason) => bad.refuse(&self.columns, &row, reason)?,
            }
        }
        for tries in 1..=TRIES {
            if pending.is_empty() {
                return Ok(());
            }
            let body: Vec<u8> = pending.iter().flat_map(|(_, lines)| lines).copied().collect();
            let path =
                format!("/{}/_bulk?filter_path=items.*.status,items.*.error", escape(&self.index));
            let request = self
                .web
                .request(Method::POST, &path)
                .header("Content-Type", "application/x-ndjson");
            // Without keys, a request whose answer was lost would add its documents twice.
            let answer: Value = match self.key.is_empty() {
                true => self.web.read(self.web.send_once(request.body(body)).await?).await?,
                false => self.web.ask(request.body(body)).await?,
            };
            let items = answer["items"].as_array().filter(|items| items.len() == pending.len());
            let items = items.ok_or("the answer to a bulk request does not list every document")?;
            for (item, (row, lines)) in items.iter().zip(std::mem::take(&mut pending)) {
                let (status, error) = (item["index"]["status"].as_u64(), &item["index"]["error"]);
                let reason = || {
                    format!(
                        "on `{}`: {}",
                        self.sink.target.name,
                        error["reason"].as_str().unwrap_or("refused")
                    )
                };
                match status {
                    Some(200..300) => {}
                    Some(429 | 503) => pending.push((row, lines)),
                    Some(400) => bad.refuse(&self.columns, &row, reason())?,
                    _ => return Err(reason()),
                }
            }
            if !pending.is_empty() {
                back_off(tries).await;
            }
        }
        if pending.is_empty() {
            Ok(())
        } else {
            Err(format!("`{}` stays too busy", self.sink.target.name))
        }
    }

    async fn commit(self) -> Result<()> {
        self.call(Method::POST, &self.index, "/_refresh?ignore_unavailable=true", None).await?;
        let Some(predecessors) = &self.predecessors else { return Ok(()) };
        let alias = self.sink.name.trim();
        let is_ours = |index: &str| {
            let suffix = index.strip_prefix(alias).unwrap_or_default();
            suffix.len() == 22 && suffix.chars().all(|it| it == '-' || it.is_ascii_hexdigit())
        };
        // An index that someone else made only loses the alias.
        let actions = predecessors.iter().map(|index| match is_ours(index) {
            true => json!({"remove_index": {"index": index}}),
            false => json!({"remove": {"index": index, "alias": alias}}),
        });
        let actions: Vec<_> =
            actions.chain([json!({"add": {"index": self.index, "alias": alias}})]).collect();
        self.call(Method::POST, "_aliases", "", Some(json!({"actions": actions}))).await.map(drop)
    }

    async fn abandon(self) {
        if self.predecessors.is_some() {
            let _ = self.call(Method::DELETE, &self.index, "", None).await;
        }
    }
}
