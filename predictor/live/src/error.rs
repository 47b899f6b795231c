//! Why a forecast could not be made.

#[derive(Debug, thiserror::Error)]
pub enum ForecastError {
    #[error(transparent)]
    Store(#[from] landfall_store::StoreError),
    #[error(transparent)]
    Size(#[from] landfall_predictor::forecast::TooManySamples),
    #[error(transparent)]
    Engine(#[from] landfall_engine::EngineError),
    #[error(transparent)]
    Crash(#[from] tokio::task::JoinError),
}
