//! Reads an index's documents, from their `_source`.

use std::collections::BTreeMap;

use futures_util::FutureExt;
use landfall_connections::encode_path_segment;
use landfall_spec::transfer::Source;
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::indexes::{ID, fields, query};
use super::scroll::scroll;
use crate::pipeline::{OpenSource, RowSender};
use crate::row::json::Members;
use crate::row::{column_indexes, pick};
use crate::web::HttpClient;
use crate::{Cell, Column, ColumnType, Result};

#[derive(Deserialize)]
struct Hit {
    #[serde(rename = "_id")]
    id: String,
    #[serde(rename = "_source")]
    source: Members,
}

pub async fn read(source: &Source, mut sender: RowSender) -> Result<OpenSource<'_>> {
    let (client, name) = (HttpClient::of(&source.targets[0])?, source.name.trim());
    let indexes = client
        .get_optional(&format!("/{}?include_defaults=true", encode_path_segment(name)))
        .await?;
    let indexes: Map<String, Value> = indexes.unwrap_or_default();
    if indexes.is_empty() {
        return Err(format!("`{}` has no index `{name}`", source.targets[0].name));
    }
    let mut columns = Vec::from_iter(
        fields(&indexes).into_keys().map(|field| Column::new(field, ColumnType::Untyped)),
    );
    if !source.columns.is_empty() {
        columns.push(Column::new(ID, ColumnType::Text(None)));
        // With `dynamic: false`, documents can have unmapped fields.
        if indexes.values().any(|index| index["mappings"]["dynamic"] == "false") {
            columns
                .extend(source.columns.iter().map(|field| Column::new(field, ColumnType::Untyped)));
        }
        let owner = format!("index `{name}`");
        columns = pick(&columns, &column_indexes(&source.columns, &columns, &owner)?);
    }
    for Column { name: field, .. } in columns.iter().filter(|column| column.name != ID) {
        if indexes.values().any(|index| is_excluded(field, index)) {
            return Err(format!(
                "the mapping of `{name}` keeps column `{field}` out of `_source`, so it cannot be \
                 read: name the other `columns`"
            ));
        }
    }
    let mut search = json!({"query": query(source.filter.as_ref(), &BTreeMap::new())});
    if indexes.values().any(hides_vectors) {
        search["_source"] = json!({"exclude_vectors": false});
    }
    let positions: BTreeMap<_, _> =
        columns.iter().map(|column| column.name.clone()).zip(0..).collect();
    let work = async move {
        let on_hit = async |Hit { id, source: Members(members) }| {
            let mut row = vec![Cell::Null; positions.len()];
            for (field, cell) in members.into_iter().chain([(ID.to_owned(), Cell::Text(id))]) {
                match positions.get(&field) {
                    Some(&position) => row[position] = cell,
                    None if source.columns.is_empty() && field != ID && cell != Cell::Null => {
                        return Err(format!(
                            "`{name}` has no mapping for the field `{field}`: name the `columns`"
                        ));
                    }
                    None => {}
                }
            }
            sender.push(row).await;
            Ok(())
        };
        scroll(&client, name, search, on_hit).await?;
        sender.flush().await;
        Ok(())
    };
    Ok(OpenSource { columns, work: work.boxed_local() })
}

/// Whether an index omits vectors from `_source` by default, as new ones do since Elasticsearch
/// 9.2. Older servers reject `exclude_vectors`.
fn hides_vectors(index: &Value) -> bool {
    let setting = |part: &str| index[part]["index"]["mapping"].get("exclude_source_vectors");
    setting("settings")
        .or(setting("defaults"))
        .is_some_and(|value| value == "true" || value == true)
}

/// Whether a mapping keeps a field, or part of it, out of `_source`.
fn is_excluded(field: &str, index: &Value) -> bool {
    let source = &index["mappings"]["_source"];
    let patterns =
        |list: &str| source[list].as_array().into_iter().flatten().filter_map(Value::as_str);
    let covers = |pattern: &str| {
        let pattern = format!("^{}$", regex::escape(pattern).replace(r"\*", ".*"));
        Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(field))
    };
    let is_within =
        |pattern: &str| pattern.strip_prefix(field).is_some_and(|rest| rest.starts_with('.'));
    source["enabled"] == false
        || patterns("excludes").any(|pattern| covers(pattern) || is_within(pattern))
        || patterns("includes").next().is_some()
            && !patterns("includes").any(|pattern| covers(pattern.trim_end_matches(".*")))
}
