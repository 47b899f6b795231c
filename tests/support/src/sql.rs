//! Runs a test's own SQL.

use sqlx::{AnyConnection, AssertSqlSafe, Connection as _};

pub async fn connect(url: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    AnyConnection::connect(url).await.unwrap()
}

pub async fn execute(connection: &mut AnyConnection, text: &str) {
    sqlx::raw_sql(AssertSqlSafe(text)).execute(connection).await.unwrap();
}
