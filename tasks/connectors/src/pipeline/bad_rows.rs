//! Counts and keeps the rows that could not be read or written.

use std::fs::File;
use std::io::{Seek, Write};

use landfall_connections::Target;
use landfall_spec::json;
use serde::Serialize;

use crate::row::json::write_object;
use crate::systems::FileStore;
use crate::{Column, Result, Row};

const MAX_SAMPLE_ROWS: usize = 200;
const MAX_SAMPLE_ROW_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize)]
pub struct BadRow {
    pub reason: String,
    /// A JSON object, or the text that was not a row.
    pub row: String,
}

#[derive(Default)]
pub struct BadRows {
    limit: u64,
    count: u64,
    sample: Vec<BadRow>,
    /// A temporary file of all bad rows, and its destination.
    spool: Option<(File, FileStore, String)>,
}

impl BadRows {
    pub fn new(limit: u64, destination: Option<&(Target, String)>) -> Result<Self> {
        let mut this = Self { limit, ..Self::default() };
        if let Some((target, path)) = destination {
            let file = tempfile::tempfile().map_err(spool_error)?;
            this.spool = Some((file, FileStore::open(target)?, path.clone()));
        }
        Ok(this)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn allows_any(&self) -> bool {
        self.limit > 0
    }

    pub fn reject(&mut self, columns: &[Column], row: &Row, reason: String) -> Result<()> {
        let mut text = Vec::new();
        write_object(&mut text, columns, row.clone());
        self.add(BadRow { reason, row: String::from_utf8_lossy(&text).into_owned() })
    }

    /// Records a bad row, and fails if that exceeds the limit.
    pub fn add(&mut self, mut bad: BadRow) -> Result<()> {
        self.count += 1;
        if let Some((file, ..)) = &mut self.spool {
            file.write_all((json(&bad) + "\n").as_bytes()).map_err(spool_error)?;
        }
        let reason = bad.reason.clone();
        if self.sample.len() < MAX_SAMPLE_ROWS {
            println!("a bad row: {reason}");
            bad.row.truncate(bad.row.floor_char_boundary(MAX_SAMPLE_ROW_BYTES));
            bad.reason.truncate(bad.reason.floor_char_boundary(1024));
            self.sample.push(bad);
        }
        match self.limit {
            limit if self.count <= limit => Ok(()),
            0 => Err(reason),
            limit => Err(format!("more than {limit} rows are bad; the last: {reason}")),
        }
    }

    /// Uploads the bad rows once. An empty file still replaces that of an earlier attempt.
    pub async fn upload(&mut self) -> Result<()> {
        let Some((mut file, folder, path)) = self.spool.take() else { return Ok(()) };
        file.rewind().map_err(spool_error)?;
        folder.upload(&path, file).await
    }

    pub fn into_sample(self) -> (u64, Vec<BadRow>) {
        (self.count, self.sample)
    }
}

fn spool_error(error: std::io::Error) -> String {
    format!("cannot keep the bad rows: {error}")
}
