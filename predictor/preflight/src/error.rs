//! Why a round of checks or probes failed.

#[derive(Debug, thiserror::Error)]
pub enum PreflightError {
    #[error(transparent)]
    Store(#[from] landfall_store::StoreError),
    #[error(transparent)]
    Engine(#[from] landfall_engine::EngineError),
    #[error(transparent)]
    Runner(#[from] landfall_runner::RunnerError),
    #[error(transparent)]
    File(#[from] std::io::Error),
    #[error(transparent)]
    Crash(#[from] tokio::task::JoinError),
}
