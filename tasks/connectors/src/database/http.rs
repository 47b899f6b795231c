//! The addresses and errors of the databases that are reached over HTTP.

use std::borrow::Cow;
use std::error::Error;

use landfall_connections::Target;
use percent_encoding::percent_decode_str;
use sqlx::error::{DatabaseError, ErrorKind};

/// An error that a server reported.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ServerError {
    pub message: String,
    /// The SQLSTATE of the same error in other databases, or else the server's own code.
    pub code: String,
}

impl ServerError {
    pub const LOGIN_REFUSED: &str = "28000";
    pub const NO_TABLE: &str = "42S02";
    pub const NO_COLUMN: &str = "42S22";

    pub fn error(code: &str, message: &str) -> sqlx::Error {
        let message = message[..message.floor_char_boundary(2000)].trim().to_owned();
        sqlx::Error::Database(Box::new(Self { message, code: code.to_owned() }))
    }

    pub fn has_code(error: &sqlx::Error, code: &str) -> bool {
        error.as_database_error().and_then(|error| error.code()).is_some_and(|own| own == code)
    }
}

impl DatabaseError for ServerError {
    fn message(&self) -> &str {
        &self.message
    }

    fn code(&self) -> Option<Cow<'_, str>> {
        Some(self.code.as_str().into())
    }

    fn as_error(&self) -> &(dyn Error + Send + Sync + 'static) {
        self
    }

    fn as_error_mut(&mut self) -> &mut (dyn Error + Send + Sync + 'static) {
        self
    }

    fn into_error(self: Box<Self>) -> Box<dyn Error + Send + Sync + 'static> {
        self
    }

    fn kind(&self) -> ErrorKind {
        ErrorKind::Other
    }
}

pub fn transport_error(error: reqwest::Error) -> sqlx::Error {
    sqlx::Error::Io(std::io::Error::other(crate::web::error_message(error)))
}

/// Returns an error that Landfall itself raises.
pub fn refusal(reason: impl Into<String>) -> sqlx::Error {
    sqlx::Error::InvalidArgument(reason.into())
}

/// Returns the parts of the URL's path, which name a database, or a catalog and a schema.
pub fn path_parts(target: &Target) -> sqlx::Result<Vec<String>> {
    let address = target.address().map_err(refusal)?;
    let parts = address.path().split('/').filter(|part| !part.is_empty());
    Ok(parts.map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()).collect())
}
