//! Re-exports the store and engine records that use cases take or return.

pub use landfall_engine::observed::{Push, Pushed};
pub use landfall_engine::{
    Condition, Health, LoopHealth, LoopState, Role as NodeRole, SlotUse, Status, WorkerStatus,
};
pub use landfall_store::{
    DeliveryStatus, ForecastedOutcome, Instance, Landing, OutcomeFilter, RunKey, SlaCounts,
    SlaOutcome, StoredForecast,
};
