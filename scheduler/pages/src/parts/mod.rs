//! What several pages share.

pub mod foresight;
pub mod graph;
pub mod operations;
pub mod record;
pub mod sources;
pub mod standing;
pub mod timeline;
