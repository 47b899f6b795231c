//! Counts and keeps the rows that could not be read or written.

use std::fs::File;
use std::io::{Seek, Write};

use serde::Serialize;

use crate::context::json;
use crate::files::Folder;
use crate::row::json::write_object;
use crate::{Column, Result, Row, Target};

/// Of the rows that are kept for viewing: how many, and the bytes of each.
const MOST_SAMPLED: usize = 200;
const LONGEST_SAMPLE: usize = 4096;

#[derive(Clone, Debug, Serialize)]
pub struct BadRow {
    pub reason: String,
    /// A JSON object, or the text that was not a row.
    pub row: String,
}

#[derive(Default)]
pub(crate) struct BadRows {
    limit: u64,
    count: u64,
    sample: Vec<BadRow>,
    /// All of them, and where they are to go.
    spool: Option<(File, Folder, String)>,
}

impl BadRows {
    pub fn new(limit: u64, destination: Option<&(Target, String)>) -> Result<Self> {
        let mut this = Self { limit, ..Self::default() };
        if let Some((target, path)) = destination {
            let file = tempfile::tempfile().map_err(unkept)?;
            this.spool = Some((file, Folder::open(target)?, path.clone()));
        }
        Ok(this)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether any are allowed at all.
    pub fn has_room(&self) -> bool {
        self.limit > 0
    }

    pub fn refuse(&mut self, columns: &[Column], row: &Row, reason: String) -> Result<()> {
        let mut text = Vec::new();
        write_object(&mut text, columns, row.clone());
        self.add(BadRow { reason, row: String::from_utf8_lossy(&text).into_owned() })
    }

    /// Fails if it is one too many.
    pub fn add(&mut self, mut bad: BadRow) -> Result<()> {
        self.count += 1;
        if let Some((file, ..)) = &mut self.spool {
            file.write_all((json(&bad) + "\n").as_bytes()).map_err(unkept)?;
        }
        let reason = bad.reason.clone();
        if self.sample.len() < MOST_SAMPLED {
            println!("a bad row: {reason}");
            bad.row.truncate(bad.row.floor_char_boundary(LONGEST_SAMPLE));
            bad.reason.truncate(bad.reason.floor_char_boundary(1024));
            self.sample.push(bad);
        }
        match self.limit {
            limit if self.count <= limit => Ok(()),
            0 => Err(reason),
            limit => Err(format!("more than {limit} rows are bad; the last: {reason}")),
        }
    }

    /// Writes their file, once. An empty one replaces that of an earlier attempt.
    pub async fn keep(&mut self) -> Result<()> {
        let Some((mut file, folder, path)) = self.spool.take() else { return Ok(()) };
        file.rewind().map_err(unkept)?;
        folder.upload(&path, file).await
    }

    pub fn into_sample(self) -> (u64, Vec<BadRow>) {
        (self.count, self.sample)
    }
}

fn unkept(error: std::io::Error) -> String {
    format!("cannot keep the bad rows: {error}")
}
