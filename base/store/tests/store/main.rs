//! The store's tests. Those in `on_both!` run on SQLite and on PostgreSQL.

/// Makes two tests of each named `async fn(Fixture)`.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                super::$test($crate::fixture::Fixture::sqlite().await).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL: run tests/services.sh"]
            async fn postgres() {
                super::$test($crate::fixture::Fixture::postgres().await).await;
            }
        }
    )*};
}

mod access;
mod files;
mod fixture;
mod forecasts;
mod history;
mod incidents;
mod leading;
mod overview;
mod records;
