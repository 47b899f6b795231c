//! Why the store could not do something.

use std::path::PathBuf;

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("a database URL must begin with `sqlite:` or `postgres://`")]
    UnknownScheme,
    #[error("{} is in use by another `landfall serve` or `landfall run`", .0.display())]
    InUse(PathBuf),
    #[error(
        "the database has schema version {0}, which this landfall does not know; use a newer one"
    )]
    NewerSchema(i64),
    #[error("another scheduler has taken over the lease")]
    Deposed,
    #[error("a command was withdrawn, or a worker left, before the commit")]
    Withdrawn,
    #[error("the PostgreSQL database has been used by Landfall already; give an empty one")]
    NotEmpty,
    #[error("the database does not answer")]
    Silent,
    #[error("cannot connect to the database: {0}")]
    Unreachable(sqlx::Error),
    #[error("a PostgreSQL database is backed up with pg_dump")]
    BackupOfServer,
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("the database holds a value that cannot be read: {0}")]
    Unreadable(String),
    #[error("the schema could not be brought up to date: {0}")]
    Migration(String),
    #[error("{0}")]
    Database(sqlx::Error),
}

// Not `#[from]`, which would make reports repeat the cause that the message already gives.
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Silent,
            error => Self::Database(error),
        }
    }
}

impl StoreError {
    pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::File { path: path.into(), cause }
    }

    pub(crate) fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}
