//! Opens a database, brings its schema up to date, and backs it up.

use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::MigrateError;
use sqlx::{Any, AnyConnection, AnyPool, Connection as _, Executor as _, Transaction};
use tokio::time::timeout;

use crate::location::{create_private, private_options};
use crate::{Location, Result, StoreError, migrations};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A connection idle for less than this is reused without a health check.
const HEALTH_CHECK_IDLE_TIME: Duration = Duration::from_millis(200);

const SQLITE_SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 67108864;";

/// Cheap to clone.
#[derive(Clone)]
pub struct Store {
    pub(crate) reader: AnyPool,
    /// Has one connection on SQLite, so that writers queue instead of sleeping and retrying.
    pub(crate) writer: AnyPool,
    pub(crate) embedded: bool,
}

impl Store {
    /// Opens the database, creating a missing SQLite file, and applies pending migrations.
    pub async fn open(location: &Location) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let options = || AnyPoolOptions::new().acquire_timeout(CONNECT_TIMEOUT);
        let (store, schema) = match location {
            Location::Sqlite(path) => {
                let path = create_private(path)?;
                let encoded = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
                let url = format!("sqlite://{encoded}");
                require_readable(&url)
                    .await
                    .map_err(|cause| StoreError::BadFile { path, cause })?;
                let options = || {
                    options().test_before_acquire(false).after_connect(|connection, _| {
                        Box::pin(async move { connection.execute(SQLITE_SETTINGS).await.map(drop) })
                    })
                };
                let persistent = options().max_connections(1).idle_timeout(None).max_lifetime(None);
                let writer = persistent.connect(&url).await?;
                let reader = options().max_connections(4).connect_lazy(&url)?;
                (Self { reader, writer, embedded: true }, &migrations::SQLITE)
            }
            Location::Postgres(url) => {
                // Connect directly first: a pool would retry and then report only a timeout.
                let first = timeout(CONNECT_TIMEOUT, AnyConnection::connect(url)).await;
                let mut first =
                    first.map_err(|_| StoreError::Timeout)?.map_err(|error| {
                        match error.to_string().contains("extra_float_digits") {
                            true => StoreError::PoolerSetting,
                            false => StoreError::Unreachable(error),
                        }
                    })?;
                let query = sql!("SELECT current_setting('server_encoding')");
                let (encoding,): (String,) = query.one(&mut first).await?;
                require_writable(&mut first).await?;
                first.close().await?;
                if encoding != "UTF8" {
                    return Err(StoreError::NotUtf8(encoding));
                }
                let options = || only_writable(options());
                let writer = options().max_connections(6).connect_lazy(url)?;
                let reader = options().max_connections(6).connect_lazy(url)?;
                (Self { reader, writer, embedded: false }, &migrations::POSTGRES)
            }
        };
        match migrations::migrator(schema).run(&store.writer).await {
            Ok(()) => Ok(store),
            Err(MigrateError::VersionMissing(version)) => Err(StoreError::NewerSchema(version)),
            Err(other) => Err(StoreError::Migration(other.to_string())),
        }
    }

    /// Whether the store is a SQLite file.
    pub fn is_embedded(&self) -> bool {
        self.embedded
    }

    /// Writes a consistent copy of a SQLite store to a new private file, while it stays in use.
    pub async fn back_up(&self, to: &Path) -> Result<()> {
        if !self.embedded {
            return Err(StoreError::BackupOfServer);
        }
        let copy = private_options().create_new(true).open(to).map_err(StoreError::at(to))?;
        let target = std::path::absolute(to).map_err(StoreError::at(to))?;
        let target = target.as_os_str().as_bytes().to_vec();
        if let Err(error) = sql!("VACUUM INTO CAST($1 AS TEXT)", target).run(&self.reader).await {
            // A partial file must not be mistaken for a backup.
            let _ = std::fs::remove_file(to);
            return Err(error);
        }
        copy.sync_all().map_err(StoreError::at(to))
    }

    /// Waits for the connections to close, which checkpoints SQLite's write-ahead log.
    pub async fn close(&self) {
        self.reader.close().await;
        self.writer.close().await;
    }

    /// Begins a write transaction.
    pub(crate) async fn begin(&self) -> Result<Transaction<'static, Any>> {
        let begin = if self.embedded { "BEGIN IMMEDIATE" } else { "BEGIN" };
        Ok(self.writer.begin_with(begin).await?)
    }

    /// An SQL expression for the database's own clock, in milliseconds.
    pub(crate) fn clock(&self) -> &'static str {
        match self.embedded {
            true => "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            false => "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
        }
    }
}

/// Reads a SQLite file directly, because a pool would retry and then report only a timeout.
async fn require_readable(url: &str) -> sqlx::Result<()> {
    let mut connection = AnyConnection::connect(url).await?;
    let read = connection.execute("SELECT count(*) FROM sqlite_schema").await;
    connection.close().await?;
    read.map(drop)
}

/// Rejects read-only sessions, in the reader pool too, since a demoted server is stale.
fn only_writable(options: AnyPoolOptions) -> AnyPoolOptions {
    let options = options.test_before_acquire(false).after_connect(|connection, _| {
        Box::pin(async move {
            let checked = require_writable(connection).await;
            checked.map_err(|error| sqlx::Error::InvalidArgument(error.to_string()))
        })
    });
    options.before_acquire(|connection, metadata| {
        // A busy connection is still checked about once a second.
        let is_same_second =
            metadata.age.as_secs() == metadata.age.saturating_sub(metadata.idle_for).as_secs();
        let skip_check = metadata.idle_for < HEALTH_CHECK_IDLE_TIME && is_same_second;
        Box::pin(async move { Ok(skip_check || require_writable(connection).await.is_ok()) })
    })
}

/// A demoted server still answers, and a session that began during a failover can stay read-only.
pub(crate) async fn require_writable(connection: &mut AnyConnection) -> Result<()> {
    let query = sql!("SELECT current_setting('transaction_read_only')");
    match query.one::<(String,)>(connection).await?.0.as_str() {
        "off" => Ok(()),
        _ => Err(StoreError::ReadOnly),
    }
}
