//! The errors of sqlx's drivers, as messages for users.

use landfall_connections::Target;
use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::Result;

/// A value rejected by Landfall's own checks. Counts as a bad row, like a server's data error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadValue(String);

pub fn bad_value(reason: String) -> sqlx::Error {
    sqlx::Error::Encode(Box::new(BadValue(reason)))
}

/// Whether the error is caused by a row's data.
pub fn is_data_error(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Encode(cause) => cause.is::<BadValue>(),
        sqlx::Error::Database(error) => {
            error.kind() != sqlx::error::ErrorKind::Other
                || error
                    .code()
                    .is_some_and(|code| code.len() == 5 && matches!(&code[..2], "22" | "23"))
        }
        _ => false,
    }
}

pub trait OnTarget<T> {
    /// Turns a driver's error into a message that names the connection.
    fn on_target(self, target: &Target) -> Result<T>;
}

impl<T> OnTarget<T> for sqlx::Result<T> {
    fn on_target(self, target: &Target) -> Result<T> {
        self.map_err(|error| format_error(target, &error))
    }
}

pub fn format_error(target: &Target, error: &sqlx::Error) -> String {
    format!("on `{}`: {}", target.name, error_message(error))
}

/// Returns the server's own error message.
pub fn error_message(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => {
            with_details(&**error).unwrap_or_else(|| error.message().to_owned())
        }
        sqlx::Error::Encode(cause) if cause.is::<BadValue>() => cause.to_string(),
        sqlx::Error::Io(error) => error.to_string(),
        sqlx::Error::InvalidArgument(message) => message.clone(),
        sqlx::Error::Configuration(cause) => format!("its URL cannot be used: {cause}"),
        other => other.to_string(),
    }
}

/// Returns a PostgreSQL error's message with its detail and hint.
fn with_details(error: &(dyn DatabaseError + 'static)) -> Option<String> {
    let error = error.try_downcast_ref::<PgDatabaseError>()?;
    // Keep the column but not the line number, which is relative to the batch.
    let column = error.r#where().filter(|position| position.starts_with("COPY "));
    let column = column.and_then(|position| position.splitn(3, ", ").nth(2)?.split(':').next());
    let column = column.filter(|position| position.starts_with("column "));
    let parts = [Some(error.message()), column, error.detail(), error.hint()];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
