//! The store's tests. Those in `on_both!` run on SQLite and on PostgreSQL.

/// Makes two tests of each `async fn(Bench)` named.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                super::$test($crate::bench::Bench::sqlite().await).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL: run tests/services.sh"]
            async fn postgres() {
                super::$test($crate::bench::Bench::postgres().await).await;
            }
        }
    )*};
}

mod access;
mod bench;
mod files;
mod forecasts;
mod history;
mod leading;
mod records;
