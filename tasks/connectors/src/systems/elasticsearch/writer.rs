//! Writes documents to an index, an alias or a data stream.

use futures_util::future::LocalBoxFuture;
use landfall_connections::encode_path_segment;
use landfall_spec::json;
use landfall_spec::transfer::{JobIdentity, Mode, Sink};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::bulk;
use super::indexes::{ID, fields, indexes};
use super::stale::{StaleDocuments, count_documents};
use crate::connector::WriteRequest;
use crate::context::random;
use crate::pipeline::{BadRows, SinkWriter};
use crate::row::column_index;
use crate::row::json::write_object;
use crate::web::HttpClient;
use crate::{Cell, Column, ColumnType, JobFuture, Result, Row};

pub struct IndexWriter<'a> {
    sink: &'a Sink,
    client: HttpClient,
    columns: Vec<Column>,
    key: Vec<usize>,
    index: String,
    /// If `index` is new, the indexes that it replaces behind the alias.
    old_indexes: Option<Vec<String>>,
    /// Otherwise, the documents that a `replace` must delete.
    stale: Option<StaleDocuments>,
    written: u64,
}

impl<'a> IndexWriter<'a> {
    pub async fn open(request: WriteRequest<'a>) -> Result<Self> {
        let WriteRequest { sink, columns: source, identity, .. } = request;
        let (client, name) = (HttpClient::of(&sink.target)?, sink.name.trim());
        let found = indexes(&client, name).await?;
        let mapped = fields(&found);
        let columns = source
            .iter()
            .map(|source_column| column(source_column, mapped.get(&source_column.name).copied()))
            .collect();
        let key = sink.key.iter().map(|name| column_index(name, source, "the source"));
        let key = key.collect::<Result<_>>()?;
        let is_stream = found.values().any(|index| index["data_stream"].is_string());
        if is_stream && !sink.key.is_empty() {
            return Err(format!(
                "`{name}` is a data stream, whose documents cannot be updated: give no `key`, \
                 and use `replace`"
            ));
        }
        let index = name.to_owned();
        let mut this =
            Self { sink, client, columns, key, index, old_indexes: None, stale: None, written: 0 };
        let is_whole = sink.partition.is_empty() && sink.filter.is_none();
        match sink.mode {
            Mode::Replace if is_whole && !is_stream && !found.contains_key(name) => {
                this.create_replacement_index(found, identity).await?
            }
            Mode::Replace if !found.is_empty() => {
                this.stale = Some(StaleDocuments::list(&this.client, sink, &mapped).await?);
            }
            _ => {}
        }
        Ok(this)
    }

    /// Creates a new index with the settings and mappings of the alias's current one.
    async fn create_replacement_index(
        &mut self,
        current: Map<String, Value>,
        identity: &JobIdentity,
    ) -> Result<()> {
        let prefix = format!("{}-{}-", self.index, &identity.token()[..12]);
        // Delete any index left by a killed attempt.
        let earlier: Map<_, _> = self
            .client
            .get_optional(&format!("/{}*", encode_path_segment(&prefix)))
            .await?
            .unwrap_or_default();
        for (index, _) in earlier.iter().filter(|(index, _)| !current.contains_key(*index)) {
            self.call(Method::DELETE, index, "", None).await?;
        }
        let mut definition = json!({});
        if let Some(template) = current.values().next_back() {
            let mut settings =
                template["settings"]["index"].as_object().cloned().unwrap_or_default();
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
            definition = json!({"mappings": template["mappings"], "settings": {"index": settings}});
        }
        self.index = format!("{prefix}{:08x}", random());
        self.old_indexes = Some(current.into_iter().map(|(index, _)| index).collect());
        self.call(Method::PUT, &self.index, "", Some(definition)).await.map(drop)
    }

    async fn call(
        &self,
        method: Method,
        index: &str,
        rest: &str,
        body: Option<Value>,
    ) -> Result<Value> {
        let request =
            self.client.request(method, &format!("/{}{rest}", encode_path_segment(index)));
        self.client
            .send_for_json(if let Some(body) = body { request.json(&body) } else { request })
            .await
    }

    /// Returns the two bulk request lines that index a row.
    fn bulk_lines(&self, row: &Row) -> Result<Vec<u8>> {
        let parts = self.key.iter().map(|&position| {
            let part = row[position].clone().into_file_text();
            let part = part.ok_or(format!("the key `{}` is NULL", self.columns[position].name))?;
            // Escape `:`, so that (`a:b`, `c`) and (`a`, `b:c`) get different ids.
            Ok(if self.key.len() > 1 {
                part.replace('\\', r"\\").replace(':', r"\:")
            } else {
                part
            })
        });
        let id = parts.collect::<Result<Vec<_>>>()?.join(":");
        let action = match id.len() {
            // A data stream takes only this action.
            _ if self.key.is_empty() => json!({"create": {}}),
            1..=512 => json!({"index": {ID: id}}),
            _ => return Err("its key is empty, or longer than 512 bytes".to_owned()),
        };
        let mut row = row.clone();
        for (cell, column) in row.iter_mut().zip(&self.columns) {
            match (&*cell, column.kind) {
                (Cell::Text(text), ColumnType::Instant(_)) => {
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

/// Picks a field's column type. Elasticsearch would truncate 1.5 to 1 in an integer field.
fn column(source: &Column, mapping: Option<&Value>) -> Column {
    let mapping_value = |name: &str| mapping.and_then(|mapping| mapping[name].as_str());
    let takes_iso =
        mapping_value("format").is_none_or(|format| format.contains("date_optional_time"));
    let kind =
        match (mapping_value("type"), source.kind) {
            (Some("byte" | "short" | "integer" | "long"), _) => ColumnType::Integer(64),
            (Some("unsigned_long"), _) => ColumnType::Unsigned,
            (Some("double" | "float" | "half_float" | "scaled_float"), ColumnType::Untyped) => {
                ColumnType::Decimal(None)
            }
            (Some("boolean"), _) => ColumnType::Boolean,
            (Some("binary"), _) => ColumnType::Bytes,
            (Some("keyword" | "text"), ColumnType::Json) => ColumnType::Text(None),
            (Some("object" | "nested" | "flattened" | "flat_object"), _)
            | (None, ColumnType::Json) => ColumnType::Json,
            (Some("dense_vector" | "knn_vector" | "sparse_vector"), _) => ColumnType::Json,
            (None, _) if mapping.is_some() => ColumnType::Json,
            (Some("date" | "date_nanos") | None, ColumnType::Date) if takes_iso => ColumnType::Date,
            (
                Some("date" | "date_nanos") | None,
                ColumnType::DateTime(_) | ColumnType::Instant(_),
            ) if takes_iso => ColumnType::Instant(9),
            (
                Some("date" | "date_nanos"),
                ColumnType::Text(_) | ColumnType::Untyped | ColumnType::Any,
            ) if takes_iso => ColumnType::Instant(9),
            _ => ColumnType::Any,
        };
    Column {
        declared: mapping_value("type").unwrap_or_default().to_owned(),
        ..Column::new(&source.name, kind)
    }
}

impl<'a> SinkWriter<'a> for IndexWriter<'a> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn write<'b>(&'b mut self, rows: Vec<Row>, bad: &'b mut BadRows) -> JobFuture<'b, ()> {
        Box::pin(async move {
            let (mut sent, mut actions) = (Vec::new(), Vec::new());
            for row in rows {
                match self.bulk_lines(&row) {
                    Ok(lines) => {
                        actions.push(lines);
                        sent.push(row);
                    }
                    Err(reason) => bad.reject(&self.columns, &row, reason)?,
                }
            }
            let outcomes =
                bulk::send(&self.client, &self.index, &actions, !self.key.is_empty()).await?;
            for (outcome, row) in outcomes.iter().zip(&sent) {
                let reason = || format!("on `{}`: {}", self.sink.target.name, outcome.reason);
                match outcome.status {
                    200..300 => self.written += 1,
                    400 => bad.reject(&self.columns, row, reason())?,
                    _ => return Err(reason()),
                }
            }
            Ok(())
        })
    }

    fn commit(mut self: Box<Self>) -> JobFuture<'a, ()> {
        Box::pin(async move {
            if let Some(stale) = self.stale.take() {
                stale.delete(&self.client, &self.index).await?;
            }
            self.call(Method::POST, &self.index, "/_refresh?ignore_unavailable=true", None).await?;
            // With a key, a rerun overwrites the documents outside `where` instead of duplicating them.
            let may_duplicate = self.sink.filter.is_some() && self.key.is_empty();
            if may_duplicate && count_documents(self.sink).await? < self.written {
                return Err("some new documents do not meet the sink's `where`, so a rerun would add them again".into());
            }
            let Some(old_indexes) = &self.old_indexes else { return Ok(()) };
            let alias = self.sink.name.trim();
            let is_ours = |index: &str| {
                let suffix = index.strip_prefix(alias).unwrap_or_default();
                suffix.len() == 22
                    && suffix
                        .chars()
                        .all(|character| character == '-' || character.is_ascii_hexdigit())
            };
            // An index that Landfall did not create only loses the alias.
            let actions = old_indexes.iter().map(|index| match is_ours(index) {
                true => json!({"remove_index": {"index": index}}),
                false => json!({"remove": {"index": index, "alias": alias}}),
            });
            let actions: Vec<_> =
                actions.chain([json!({"add": {"index": self.index, "alias": alias}})]).collect();
            self.call(Method::POST, "_aliases", "", Some(json!({"actions": actions})))
                .await
                .map(drop)
        })
    }

    fn abort(self: Box<Self>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            if self.old_indexes.is_some() {
                let _ = self.call(Method::DELETE, &self.index, "", None).await;
            }
        })
    }
}
