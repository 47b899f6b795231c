//! The formats of the files that a copy reads and writes.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sql::{ColumnType, Dialect};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Csv,
    Jsonl,
    Parquet,
}

/// How rows are laid out in a file.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FileLayout {
    pub format: Option<Format>,
    pub delimiter: Option<String>,
    pub lacks_header: bool,
    pub null_text: Option<String>,
    pub encoding: Option<String>,
    pub date_order: Option<FileDateOrder>,
    pub decimal_mark: Option<FileDecimalMark>,
    /// Parquet column types, in Hive's syntax.
    pub types: BTreeMap<String, String>,
}

impl FileLayout {
    pub fn format_of(&self, path: &str) -> Result<Format, String> {
        let path = path.trim().to_lowercase();
        let by_name = match path.trim_end_matches(".gz").rsplit('.').next() {
            Some("csv" | "tsv") => Some(Format::Csv),
            Some("jsonl" | "ndjson") => Some(Format::Jsonl),
            Some("parquet") => Some(Format::Parquet),
            _ => None,
        };
        let unknown = "the path does not end in .csv, .jsonl or .parquet, so it needs a `format`";
        self.format.or(by_name).ok_or(unknown.to_owned())
    }

    pub fn delimiter(&self) -> Result<Option<u8>, String> {
        match self.delimiter.as_deref().map(str::as_bytes) {
            None => Ok(None),
            Some(br"\t" | b"tab") => Ok(Some(b'\t')),
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Ok(Some(byte)),
            _ => Err("a delimiter is one ASCII character, or `tab`".to_owned()),
        }
    }

    pub fn encoding(&self) -> Result<Option<&'static Encoding>, String> {
        let Some(label) = &self.encoding else { return Ok(None) };
        let known = Encoding::for_label(label.as_bytes());
        let known =
            known.ok_or(format!("no encoding is named `{label}`: try `gbk` or `latin1`"))?;
        // Skip the decoder for UTF-8: it would replace invalid bytes that should be rejected.
        Ok(Some(known).filter(|&known| known != encoding_rs::UTF_8))
    }

    /// Parses a type name from the `types` key.
    pub fn kind(declared: &str) -> Result<ColumnType, String> {
        match ColumnType::declared(&declared.replace("instant", "timestamptz"), Dialect::Hive) {
            ColumnType::Any | ColumnType::Decimal(None | Some((0 | 39.., _))) => Err(format!(
                "`{declared}` is not a type: use string, bigint, double, boolean, decimal(P,S), \
                 date, timestamp, instant or binary"
            )),
            kind => Ok(kind),
        }
    }
}

/// Which comes first in a date such as `01/02/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileDateOrder {
    DayFirst,
    MonthFirst,
}

/// The decimal separator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileDecimalMark {
    Point,
    Comma,
}
