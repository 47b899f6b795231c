//! The service: its engine in this process, and `serve` and `run` as processes of their own.

/// Makes two tests of each `async fn(Database)` named.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::service::night::Database;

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
mod inbox;
mod marks;
pub mod night;
mod operations;
mod own_faults;
mod passed_over;
pub mod process;
mod releases;
mod replay;
mod schedules;
