//! Service tests: the engine in this process, and `serve` and `run` as child processes.

/// Declares a SQLite test and a PostgreSQL test for each `async fn(Database)`.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::service::fixture::Database;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Database::Sqlite).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL: run tests/services.sh"]
            async fn postgres() {
                super::$test(Database::Postgres).await;
            }
        }
    )*};
}

mod alerts;
mod backfills;
mod clearing;
mod cluster;
mod commands;
mod crashes;
mod fan_out;
pub mod fixture;
mod inbox;
mod job_events;
mod kubernetes;
mod large_forecasts;
mod marks;
mod operations;
pub mod process;
mod releases;
mod replay;
mod schedules;
mod self_monitoring;
mod skipped_ticks;
mod volumes;
