//! Refusals and failures, and their form in a reply.

use landfall_engine::{EngineError, Refusal, Reply};
use landfall_model::time::Millis;
use landfall_store::StoreError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Result<T, E = AppError> = std::result::Result<T, E>;

/// The body of every reply whose status is 400 or above.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorReply {
    pub error: ErrorBody,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    /// A machine-readable code, such as `not_found`.
    pub code: String,
    /// A human-readable description of the cause.
    pub message: String,
}

/// Each kind's name is the `code` of its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum ErrorKind {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Timeout,
    Conflict,
    NeedsConfirmation,
    PreviewOutdated,
    OutcomeUnknown,
    TooLarge,
    InvalidProject,
    KeyReused,
    TooManyLogins,
    Internal,
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct AppError {
    pub kind: ErrorKind,
    pub message: String,
    pub retry_after: Option<Millis>,
    /// The command was withdrawn before any leader applied it.
    pub(crate) was_withdrawn: bool,
    /// The message needs no more masking or logging.
    pub(crate) is_reported: bool,
}

impl ErrorKind {
    /// Returns the HTTP status, for the reply and the audit log.
    pub fn status(self) -> u16 {
        match self {
            Self::Invalid => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::Timeout => 408,
            Self::Conflict | Self::OutcomeUnknown => 409,
            Self::NeedsConfirmation | Self::PreviewOutdated => 409,
            Self::TooLarge => 413,
            Self::InvalidProject | Self::KeyReused => 422,
            Self::TooManyLogins => 429,
            Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }
}

impl AppError {
    pub(crate) fn invalid_preview() -> Self {
        Self::invalid("`preview` must be a value returned by a dry run")
    }

    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let message = message.to_string();
        Self { kind, message, retry_after: None, was_withdrawn: false, is_reported: false }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn unauthenticated(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unauthenticated, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(ErrorKind::Forbidden, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Builds the error for an unparsable `part` of a request, without the parser's preamble.
    pub fn malformed(part: &str, error: impl std::error::Error) -> Self {
        Self::invalid(format!("{part} is not valid: {}", error.source().unwrap_or(&error)))
    }

    /// Builds the error for a leader's reply that does not match the command.
    pub(crate) fn unexpected(reply: Reply) -> Self {
        Self::internal(format!("the leader gave an unexpected reply: {reply:?}"))
    }

    pub fn reply(&self) -> ErrorReply {
        let error = ErrorBody { code: self.kind.to_string(), message: self.message.clone() };
        ErrorReply { error }
    }
}

impl From<StoreError> for AppError {
    fn from(error: StoreError) -> Self {
        Self::unavailable(format!("the store failed: {error}"))
    }
}

impl From<Refusal> for AppError {
    fn from(rejection: Refusal) -> Self {
        let kind = match rejection {
            Refusal::NotFound(_) => ErrorKind::NotFound,
            Refusal::Forbidden(_) => ErrorKind::Forbidden,
            Refusal::Invalid(_) => ErrorKind::Invalid,
            Refusal::Conflict(_) => ErrorKind::Conflict,
            Refusal::TooLarge(_) => ErrorKind::TooLarge,
            Refusal::NeedsConfirmation(_) => ErrorKind::NeedsConfirmation,
            Refusal::InvalidProject(_) => ErrorKind::InvalidProject,
            Refusal::PreviewOutdated => {
                let message = format!("{rejection}; review a new preview, and confirm that");
                return Self::new(ErrorKind::PreviewOutdated, message);
            }
        };
        Self::new(kind, rejection)
    }
}

impl From<EngineError> for AppError {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Refused(rejection) => rejection.into(),
            EngineError::Store(error) => error.into(),
            EngineError::Unavailable(_) => Self { was_withdrawn: true, ..Self::unavailable(error) },
            _ => Self::internal(error),
        }
    }
}
