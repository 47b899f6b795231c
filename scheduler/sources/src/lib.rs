//! Reads the workflows and runs of other schedulers, and passes them to the engine.

pub mod airflow;
