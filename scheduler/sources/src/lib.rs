//! Reads the workflows and runs of other schedulers, and tells others of Landfall's own.

pub mod airflow;
pub mod dbt;
mod leading;
pub mod openlineage;
