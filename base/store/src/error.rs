//! Store errors.

use std::path::PathBuf;

pub(crate) const URL_ESCAPING_HINT: &str =
    "in a URL's password, write `/`, `?` and `#` as `%2F`, `%3F` and `%23`";

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("a database URL must begin with `sqlite:` or `postgres://`")]
    UnknownScheme,
    #[error("{} is in use by another `landfall serve` or `landfall run`", .0.display())]
    InUse(PathBuf),
    #[error(
        "a scheduler or a worker is using this database; start the run with `landfall trigger`"
    )]
    SchedulerActive,
    #[error(
        "this project's state was moved to PostgreSQL, so give --database; to use the SQLite file \
         all the same, delete {}",
        .0.display()
    )]
    Moved(PathBuf),
    #[error("the database URL {0}")]
    BadUrl(String),
    #[error("the database is encoded as {0}; create it with ENCODING 'UTF8'")]
    NotUtf8(String),
    #[error(
        "the database has schema version {0}, which this landfall does not know; use a newer one"
    )]
    NewerSchema(i64),
    #[error("another scheduler has taken over the lease")]
    LeaseLost,
    #[error("a command was withdrawn, or a worker left, before the commit")]
    Withdrawn,
    #[error("the PostgreSQL database has been used by Landfall already; give an empty one")]
    NotEmpty,
    #[error("the database does not answer")]
    Timeout,
    #[error("the database is read-only; it may be a replica or a demoted primary")]
    ReadOnly,
    #[error(
        "the pooler refuses a setting of the login; give PgBouncer `ignore_startup_parameters = extra_float_digits`"
    )]
    PoolerSetting,
    #[error("cannot connect to the database: {}", short_message(.0))]
    Unreachable(sqlx::Error),
    #[error("a PostgreSQL database is backed up with pg_dump")]
    BackupOfServer,
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("cannot open {}: {}", path.display(), short_message(cause))]
    BadFile { path: PathBuf, cause: sqlx::Error },
    #[error("the database holds a value that cannot be read: {0}")]
    Unreadable(String),
    #[error("the schema could not be brought up to date: {0}")]
    Migration(String),
    #[error("{}", short_message(.0))]
    Database(sqlx::Error),
}

/// Omits PostgreSQL's source line number, which users would mistake for a line of their own.
fn short_message(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Configuration(cause) => format!("{cause}; {URL_ESCAPING_HINT}"),
        error => error.to_string(),
    }
}

// Not `#[from]`, which would make reports repeat the cause that the message already gives.
impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Timeout,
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
