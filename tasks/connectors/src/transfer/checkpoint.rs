//! The checkpoint that a copy saves for later attempts, as JSON in the scheduler's store.

use std::collections::BTreeMap;

use landfall_spec::sql::Statement;
use landfall_spec::transfer::{Sink, Transfer};
use landfall_spec::{digest, json};
use serde::{Deserialize, Serialize};

use crate::Cell;
use crate::incremental::{Margin, Position, Positions, Watermarks};

/// A `replace` keeps margins up to this size permanently, so that it can always be rerun.
const MAX_PERMANENT_MARGIN_BYTES: usize = 32 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct CopyCheckpoint {
    /// A digest of the keys that the watermarks depend on.
    pub definition: String,
    pub run: String,
    /// The number of earlier successes of the instance.
    pub repeats: u32,
    /// How many instances had saved checkpoints before this one.
    pub serial: u64,
    /// A digest of the sink scope that the copy replaced.
    pub scope: String,
    pub from: Watermarks,
    pub to: Watermarks,
    pub rows: u64,
    #[serde(default)]
    pub source: Option<SourceShape>,
    /// See [`crate::incremental::IncrementalWindow::late_floors`].
    #[serde(default)]
    pub late_floors: BTreeMap<String, Option<Cell>>,
    /// Whether the copy read from the very start, ignoring `after`.
    #[serde(default)]
    pub is_refresh: bool,
    /// The destination, if the attempt died before it could confirm its commit.
    #[serde(default)]
    pub unconfirmed: Option<Destination>,
    #[serde(default)]
    margins: Option<Margins>,
    /// The store removes this field from checkpoints that are long superseded.
    #[serde(default)]
    details: Option<Details>,
}

/// The columns that a source had.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SourceShape {
    /// A digest of the keys that choose the columns.
    pub definition: String,
    pub columns: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Destination {
    pub name: String,
    pub partition: BTreeMap<String, String>,
    pub filter: Option<Statement>,
}

/// The margins of `from` and `to`, by shard.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Margins {
    from: BTreeMap<String, Margin>,
    to: BTreeMap<String, Margin>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Details {
    margins: Option<Margins>,
    /// The scopes that earlier runs replaced, oldest first.
    scopes: Vec<String>,
}

impl CopyCheckpoint {
    pub fn start_positions(&self) -> Positions {
        positions(&self.from, self.margins().map(|margins| &margins.from))
    }

    pub fn end_positions(&self) -> Positions {
        positions(&self.to, self.margins().map(|margins| &margins.to))
    }

    /// Keeps the start margins only for a `replace`, whose rerun must write exactly the same rows.
    pub fn set_positions(&mut self, from: Positions, to: Positions, is_replace: bool) {
        let mut margins = Margins::default();
        (self.from, margins.from) = split(from);
        (self.to, margins.to) = split(to);
        margins.from.retain(|_, _| is_replace);
        let details = self.details.get_or_insert_default();
        (self.margins, details.margins) = match is_replace {
            true if json(&margins).len() <= MAX_PERMANENT_MARGIN_BYTES => (Some(margins), None),
            _ => (None, Some(margins)),
        };
    }

    /// Whether the store has removed this checkpoint's margins.
    pub fn has_lost_margins(&self) -> bool {
        self.source.is_some() && self.margins().is_none()
    }

    pub fn earlier_scopes(&self) -> &[String] {
        self.details.as_ref().map_or(&[], |details| &details.scopes)
    }

    pub fn set_earlier_scopes(&mut self, scopes: Vec<String>) {
        self.details.get_or_insert_default().scopes = scopes;
    }

    fn margins(&self) -> Option<&Margins> {
        self.margins.as_ref().or(self.details.as_ref()?.margins.as_ref())
    }
}

impl Destination {
    pub fn of(sink: &Sink) -> Self {
        let Sink { name, partition, filter, .. } = sink.clone();
        Self { name, partition, filter }
    }
}

fn positions(watermarks: &Watermarks, margins: Option<&BTreeMap<String, Margin>>) -> Positions {
    let each = watermarks.clone().into_iter().map(|(shard, watermark)| {
        let margin = margins.and_then(|margins| margins.get(&shard)).cloned();
        (shard, Position { watermark, margin })
    });
    each.collect()
}

fn split(positions: Positions) -> (Watermarks, BTreeMap<String, Margin>) {
    let (mut watermarks, mut margins) = (Watermarks::new(), BTreeMap::new());
    for (shard, Position { watermark, margin }) in positions {
        margins.extend(margin.map(|margin| (shard.clone(), margin)));
        watermarks.insert(shard, watermark);
    }
    (watermarks, margins)
}

pub(super) fn definition(transfer: &Transfer) -> String {
    let incremental = transfer.incremental.as_ref();
    digest(&incremental.map(|keys| (&keys.definition, &keys.column, &keys.after)))
}

pub(super) fn scope(sink: &Sink) -> String {
    digest(&(&sink.name, &sink.partition, &sink.filter))
}
