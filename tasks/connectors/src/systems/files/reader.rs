//! Reads the files that a path matches, one after another.

use std::rc::Rc;

use futures_util::FutureExt;
use landfall_spec::json;
use landfall_spec::transfer::{Format, Source};

use super::store::FileStore;
use super::text_file::TextFile;
use super::{csv, json_lines, parquet_reader};
use crate::pipeline::{OpenSource, RowSender};
use crate::row::column_names;
use crate::{BadRow, Cell, Result};

pub async fn read(source: &Source, mut sender: RowSender) -> Result<OpenSource<'_>> {
    let (folder, layout) = (FileStore::open(&source.targets[0])?, &source.layout);
    let paths = folder.find(&source.name).await?;
    let first = paths.first().ok_or(format!("there is no file `{}`", source.name))?;
    // Either the pattern or the matched file may have the extension that shows the format.
    let format = layout.format_of(&source.name).or_else(|_| layout.format_of(first))?;
    let sink_columns = Rc::clone(&sender.sink_columns);
    let open = async move |folder: &FileStore, path: &str, wanted: &[String]| {
        let file = folder.fetch(path).await?;
        let records = match format {
            Format::Csv => {
                let sink_columns = Rc::clone(&sink_columns);
                let sink = move || sink_columns.get().cloned().unwrap_or_default();
                csv::open(TextFile::new(path, file, layout), wanted, &source.columns, sink)
            }
            Format::Jsonl => {
                json_lines::open(TextFile::new(path, file, layout).read()?, wanted, &source.columns)
            }
            Format::Parquet => parquet_reader::open(file, wanted, &source.columns),
        };
        records.map_err(|cause| format!("in {path}: {cause}"))
    };
    let mut opened = Some(open(&folder, first, &source.columns).await?);
    let columns = opened.as_ref().map(|records| records.columns.clone()).unwrap_or_default();
    let expected = columns.clone();
    let work = async move {
        for path in &paths {
            let records = match opened.take() {
                Some(records) => records,
                None => open(&folder, path, &column_names(&expected)).await?,
            };
            if let Some((one, _)) =
                records.columns.iter().zip(&expected).find(|(a, b)| a.kind != b.kind)
            {
                return Err(format!(
                    "column `{}` has another type in {path} than in {}",
                    one.name, paths[0]
                ));
            }
            for item in records.items {
                match item.map_err(|cause| format!("in {path}: {cause}"))? {
                    Ok(row) if layout.encoding.is_some() && row.iter().any(has_decoding_error) => {
                        let reason = format!("in {path}: a row is not valid in its `encoding`");
                        sender.reject(BadRow { reason, row: json(&row) }).await;
                    }
                    Ok(row) => sender.push(row).await,
                    Err(BadRow { reason, row }) => {
                        sender.reject(BadRow { reason: format!("in {path}: {reason}"), row }).await;
                    }
                }
            }
        }
        sender.flush().await;
        Ok(())
    };
    Ok(OpenSource { columns, work: work.boxed_local() })
}

/// Detects the replacement character, which the decoder emits for invalid bytes.
fn has_decoding_error(cell: &Cell) -> bool {
    matches!(cell, Cell::Text(text) if text.contains(char::REPLACEMENT_CHARACTER))
}
