//! Components shared by several pages.

pub mod graph;
pub mod grid;
pub mod history_charts;
pub mod landing;
pub mod lineage_graph;
pub mod operations;
pub mod previews;
pub mod retrospective;
pub mod simulations;
pub mod sla_card;
pub mod sources;
pub mod states;
pub mod timeline;
