//! How far one shard has been copied. These types are stored in checkpoints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::seen::SeenRows;
use crate::Cell;

/// Each shard's watermark. NULL if the shard has had no value yet.
pub type Watermarks = BTreeMap<String, Cell>;
pub type Positions = BTreeMap<String, Position>;

#[derive(Clone)]
pub struct Position {
    /// The highest value that was copied.
    pub watermark: Cell,
    /// If `None`, all rows up to the watermark and all NULLs count as copied.
    pub margin: Option<Margin>,
}

/// The values near the watermark, which the next run reads again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Margin {
    /// Every row up to this value is copied, and no more are expected there.
    pub floor: Option<Cell>,
    /// The copied rows that are above the floor or NULL.
    pub seen: Option<SeenRows>,
    pub pending: Option<PendingFloor>,
    pub count: Option<SettledCount>,
}

/// A higher floor, which cannot be used until earlier transactions have ended.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingFloor {
    pub floor: Cell,
    /// The ids of those transactions, if the source lists them.
    pub transactions: Option<Vec<String>>,
    pub found_at: Timestamp,
}

/// How many rows the source had between `above` and the floor.
#[derive(Clone, Serialize, Deserialize)]
pub struct SettledCount {
    pub above: Option<Cell>,
    pub rows: u64,
    /// A digest of the source's query and condition. Counts compare only if it is the same.
    pub selection: String,
}
