//! Which rows an incremental copy reads, so that each is copied once.
//!
//! "Above the last watermark" is not enough: a row can tie with the watermark, commit after rows
//! with higher values, have no value, or follow one absurd value. So each shard has a *floor*
//! somewhat below its watermark. A run reads all that is above the floor, and drops the rows whose
//! fingerprints the run before it recorded. The floor rises only past values that no open
//! transaction can still write, and a count of the rows below it detects any that arrive anyway.

mod filter;
mod floor;
mod matcher;
mod position;
mod relation;
mod scan;
mod seen;
mod window;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

pub(crate) use self::position::{Margin, Position, Positions, Watermarks};
pub(crate) use self::relation::{Relation, WatermarkSource};
pub(crate) use self::scan::Scan;
pub(crate) use self::window::{IncrementalWindow, Replay};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct IncrementalSettings {
    pub column: String,
    /// The first copy reads the rows above this value.
    pub after: Option<String>,
    /// The minimum time between the floor and the watermark.
    pub overlap: Option<SignedDuration>,
    /// The columns that tell the source's rows apart, if the user has named them.
    pub key: Vec<String>,
    /// The source's table as it is written, before templates.
    pub definition: String,
}
