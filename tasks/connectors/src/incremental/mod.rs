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

pub(crate) use self::position::{Margin, Position, Positions, Watermarks};
pub(crate) use self::relation::{Relation, WatermarkSource};
pub(crate) use self::scan::Scan;
pub(crate) use self::window::{IncrementalWindow, Replay};
