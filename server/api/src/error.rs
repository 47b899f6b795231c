//! Refusals and failures, as JSON that names the cause.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use landfall_engine::{EngineError, Refusal};
use landfall_model::time::Millis;
use landfall_store::StoreError;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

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

#[derive(Clone, Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    code: &'static str,
    pub message: String,
    retry_after: Option<Millis>,
    /// The command was withdrawn before any leader applied it.
    was_withdrawn: bool,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl ToString) -> Self {
        Self { status, code, message: message.to_string(), retry_after: None, was_withdrawn: false }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", message)
    }

    pub fn unauthenticated(message: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }

    pub fn changed_nothing(&self) -> bool {
        self.status.is_client_error() || self.was_withdrawn
    }

    pub fn retry_after(self, wait: Millis) -> Self {
        Self { retry_after: Some(wait), ..self }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::unavailable(format!("the store failed: {error}"))
    }
}

impl From<Refusal> for ApiError {
    fn from(rejection: Refusal) -> Self {
        let (status, code) = match rejection {
            Refusal::NotFound(_) => return Self::not_found(rejection),
            Refusal::Forbidden(_) => return Self::forbidden(rejection),
            Refusal::Invalid(_) => return Self::invalid(rejection),
            Refusal::Conflict(_) => return Self::conflict(rejection),
            Refusal::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Refusal::NeedsConfirmation(_) => (StatusCode::CONFLICT, "needs_confirmation"),
            Refusal::PreviewOutdated => {
                let message = format!("{rejection}; review a new preview, and confirm that");
                return Self::new(StatusCode::CONFLICT, "preview_outdated", message);
            }
            Refusal::InvalidProject(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid_project"),
        };
        Self::new(status, code, rejection)
    }
}

impl From<EngineError> for ApiError {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Refused(rejection) => rejection.into(),
            EngineError::Store(error) => error.into(),
            EngineError::Unavailable(_) => Self { was_withdrawn: true, ..Self::unavailable(error) },
            _ => Self::internal(error),
        }
    }
}

/// The error travels with the response, so that the guard can mask and record it.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let error = ErrorBody { code: self.code.to_owned(), message: self.message.clone() };
        let mut response = (self.status, axum::Json(ErrorReply { error })).into_response();
        let headers = response.headers_mut();
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if let Some(wait) = self.retry_after {
            headers.insert(header::RETRY_AFTER, (wait.as_seconds().ceil() as i64).into());
        }
        response.extensions_mut().insert(self);
        response
    }
}
