//! Checks that PostgreSQL accepts writes, without queueing behind the store's other work.

use std::time::Duration;

use sqlx::{AnyConnection, Connection as _};
use tokio::time::timeout;

use crate::database::require_writable;
use crate::{Result, Store, StoreError};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Uses a dedicated connection, because a pool hides an outage while it retries.
pub struct DatabaseProbe {
    url: String,
    connection: Option<AnyConnection>,
}

impl Store {
    /// `None` for SQLite.
    pub fn probe(&self) -> Option<DatabaseProbe> {
        let url = self.writer.connect_options().database_url.to_string();
        (!self.embedded).then_some(DatabaseProbe { url, connection: None })
    }
}

impl DatabaseProbe {
    pub async fn check(&mut self) -> Result<()> {
        let checking = async {
            // A single closed session, or one left stale by a failover, is not an outage.
            if let Some(mut connection) = self.connection.take()
                && require_writable(&mut connection).await.is_ok()
            {
                self.connection = Some(connection);
                return Ok(());
            }
            let connected = AnyConnection::connect(&self.url).await;
            let mut connection = connected.map_err(StoreError::Unreachable)?;
            require_writable(&mut connection).await?;
            self.connection = Some(connection);
            Ok(())
        };
        timeout(TIMEOUT, checking).await.unwrap_or(Err(StoreError::Timeout))
    }
}
