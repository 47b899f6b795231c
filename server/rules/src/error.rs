//! Why the alert rules could not be evaluated.

#[derive(Debug, thiserror::Error)]
pub enum RulesError {
    #[error(transparent)]
    Store(#[from] landfall_store::StoreError),
    #[error(transparent)]
    Alerting(#[from] landfall_alerting::Unavailable),
    #[error(transparent)]
    Engine(#[from] landfall_engine::EngineError),
    #[error(transparent)]
    Crash(#[from] tokio::task::JoinError),
}
