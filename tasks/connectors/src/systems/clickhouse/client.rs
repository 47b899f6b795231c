//! Sends statements within one session of the HTTP interface.

use std::cell::{Cell as Counter, RefCell};
use std::time::Duration;

use jiff::tz::TimeZone;
use landfall_connections::Target;
use reqwest::{Method, RequestBuilder, Response};

use super::results::{FORMAT, Instants, ResultReader};
use crate::Row;
use crate::context::random;
use crate::database::{ServerError, path_parts, refusal, transport_error};
use crate::web::HttpClient;

const SESSION_IS_LOCKED: &str = "373";

pub struct Client {
    http: HttpClient,
    /// The session's name, with which the ids of its statements start.
    pub id: String,
    /// Sent with each request.
    pub options: RefCell<Vec<(&'static str, String)>>,
    statement_count: Counter<u64>,
    pub instants: RefCell<Instants>,
}

impl Client {
    pub fn new(target: &Target) -> sqlx::Result<Self> {
        let id = format!("landfall-{:08x}{:08x}", random(), random());
        let mut options = vec![
            ("session_id", id.clone()),
            ("session_timeout", "3600".to_owned()),
            ("default_format", FORMAT.to_owned()),
            // Otherwise an error could follow the first rows, where it would look like one of them.
            ("wait_end_of_query", "1".to_owned()),
        ];
        options.extend(path_parts(target)?.into_iter().next().map(|name| ("database", name)));
        Ok(Self {
            http: HttpClient::with_redirect_limits(target, true, true).map_err(refusal)?,
            id,
            options: RefCell::new(options),
            statement_count: Counter::new(0),
            instants: RefCell::new(Instants::ToUtc(Some(TimeZone::UTC))),
        })
    }

    /// Builds a request whose statement has an id that starts with `label`.
    pub fn request(&self, label: &str, body: Vec<u8>) -> RequestBuilder {
        self.statement_count.update(|count| count + 1);
        let id = format!("{label}-{}", self.statement_count.get());
        let request = self.http.request(Method::POST, "/").query(&*self.options.borrow());
        request.query(&[("query_id", id)]).body(body)
    }

    pub async fn query_as(&self, label: &str, sql: &str) -> sqlx::Result<ResultReader> {
        let response = send(self.request(label, sql.into())).await?;
        let instants = self.instants.borrow().clone();
        ResultReader::open(response, instants).await
    }

    pub async fn rows(&self, sql: &str) -> sqlx::Result<Vec<Row>> {
        self.query_as(&self.id, sql).await?.all().await
    }

    /// Changes a setting, and says whether it could: the server may be old, or the user read-only.
    pub async fn try_set(&self, setting: &str) -> sqlx::Result<bool> {
        match self.rows(&format!("SET {setting}")).await {
            Err(sqlx::Error::Database(_)) => Ok(false),
            result => result.map(|_| true),
        }
    }
}

pub async fn send(request: RequestBuilder) -> sqlx::Result<Response> {
    // The server frees a session only after it has answered, and runs nothing in a locked one.
    for tries in 0..600 {
        let Some(copy) = request.try_clone() else { break };
        match send_once(copy).await {
            Err(error) if ServerError::has_code(&error, SESSION_IS_LOCKED) => {
                tokio::time::sleep(Duration::from_millis(tries.min(100))).await;
            }
            result => return result,
        }
    }
    send_once(request).await
}

async fn send_once(request: RequestBuilder) -> sqlx::Result<Response> {
    let response = request.send().await.map_err(transport_error)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let text = response.text().await.map_err(transport_error)?;
    let Some((_, error)) = text.split_once("Code: ") else {
        let code =
            if matches!(status.as_u16(), 401 | 403) { ServerError::LOGIN_REFUSED } else { "" };
        return Err(ServerError::error(
            code,
            &format!("the server responded with {status}: {text}"),
        ));
    };
    let code = match error.split([',', '.']).next().unwrap_or_default() {
        "192" | "193" | "194" | "195" | "516" => ServerError::LOGIN_REFUSED,
        "60" | "81" => ServerError::NO_TABLE,
        "16" | "47" => ServerError::NO_COLUMN,
        other => other,
    };
    let message = error.split_once("DB::Exception: ").map_or(error, |(_, message)| message);
    Err(ServerError::error(code, message.trim_end().trim_end_matches(", e.what() = DB::Exception")))
}
