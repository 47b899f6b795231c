//! Trino's protocol: a statement is posted, and its result is fetched a page at a time. The client
//! keeps the session's state, and sends it with each statement.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use landfall_connections::Target;
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::database::{ServerError, path_parts, refusal, transport_error};
use crate::web::HttpClient;

const NO_TRANSACTION: &str = "NONE";

/// The header that a client sends, and those by which the server sets and clears one of its entries.
const LISTS: [[&str; 3]; 3] = [
    ["X-Trino-Session", "X-Trino-Set-Session", "X-Trino-Clear-Session"],
    ["X-Trino-Prepared-Statement", "X-Trino-Added-Prepare", "X-Trino-Deallocated-Prepare"],
    ["X-Trino-Role", "X-Trino-Set-Role", "X-Trino-Clear-Role"],
];
/// The header that a client sends, and the one by which the server sets it.
const VALUES: [[&str; 2]; 4] = [
    ["X-Trino-Catalog", "X-Trino-Set-Catalog"],
    ["X-Trino-Schema", "X-Trino-Set-Schema"],
    ["X-Trino-Path", "X-Trino-Set-Path"],
    ["X-Trino-Transaction-Id", "X-Trino-Started-Transaction-Id"],
];

pub struct Client {
    http: HttpClient,
    /// By header, and by entry if the header is a list.
    state: RefCell<BTreeMap<(&'static str, String), String>>,
    /// The path of the running statement's next page.
    next: RefCell<Option<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    next_uri: Option<String>,
    pub columns: Option<Vec<PageColumn>>,
    pub data: Option<Vec<Vec<Box<RawValue>>>>,
    /// Set unless the statement is a query.
    pub update_type: Option<String>,
    pub update_count: Option<u64>,
    error: Option<QueryError>,
}

#[derive(Deserialize)]
pub struct PageColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub declared: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueryError {
    message: Option<String>,
    error_name: String,
}

impl Client {
    pub fn new(target: &Target, zone: &str) -> sqlx::Result<Rc<Self>> {
        let mut headers = vec![
            ("X-Trino-Source", "landfall".to_owned()),
            ("X-Trino-Time-Zone", zone.to_owned()),
            ("X-Trino-Transaction-Id", NO_TRANSACTION.to_owned()),
            // Without the first, the server rounds times to milliseconds.
            ("X-Trino-Client-Capabilities", "PARAMETRIC_DATETIME,PATH".to_owned()),
        ];
        headers.extend(["X-Trino-Catalog", "X-Trino-Schema"].into_iter().zip(path_parts(target)?));
        // A token names its own user.
        let user = target.user().or(target.password.is_none().then(|| "landfall".to_owned()));
        headers.extend(user.map(|user| ("X-Trino-User", user)));
        let state = headers.into_iter().map(|(name, value)| ((name, String::new()), value));
        let http = HttpClient::with_redirect_limits(target, true, true).map_err(refusal)?;
        Ok(Rc::new(Self { http, state: RefCell::new(state.collect()), next: RefCell::default() }))
    }

    /// Posts a statement. The server starts it only when the next page is asked for, so posting it
    /// again after a failed request is safe.
    pub async fn start(&self, sql: &str) -> sqlx::Result<Page> {
        self.fetch(self.request(Method::POST, "/v1/statement").body(sql.to_owned())).await
    }

    pub async fn next_page(&self) -> sqlx::Result<Option<Page>> {
        let Some(path) = self.next.borrow().clone() else { return Ok(None) };
        self.fetch(self.request(Method::GET, &path)).await.map(Some)
    }

    /// Runs a statement, and returns the first value of each row as JSON.
    pub async fn run(&self, sql: &str) -> sqlx::Result<Vec<String>> {
        let (mut page, mut values) = (Some(self.start(sql).await?), Vec::new());
        while let Some(Page { data, .. }) = page {
            values.extend(
                data.iter().flatten().filter_map(|row| Some(row.first()?.get().to_owned())),
            );
            page = self.next_page().await?;
        }
        Ok(values)
    }

    /// Cancels the running statement, and says whether there was one.
    pub async fn cancel(&self) -> crate::Result<bool> {
        let Some(path) = self.next.take() else { return Ok(false) };
        let request = self.request(Method::DELETE, &path).timeout(Duration::from_secs(10));
        self.http.error_for_status(self.http.send(request).await?).await.map(|_| true)
    }

    pub fn is_in_transaction(&self) -> bool {
        self.state.borrow()[&("X-Trino-Transaction-Id", String::new())] != NO_TRANSACTION
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let state = self.state.borrow();
        state.iter().fold(self.http.request(method, path), |request, ((name, _), value)| {
            request.header(*name, value)
        })
    }

    async fn fetch(&self, request: RequestBuilder) -> sqlx::Result<Page> {
        let response = self.http.send(request).await.map_err(refusal)?;
        let status = response.status();
        self.update_state(response.headers());
        let body = response.bytes().await.map_err(transport_error)?;
        if !status.is_success() {
            let code =
                if matches!(status.as_u16(), 401 | 403) { ServerError::LOGIN_REFUSED } else { "" };
            let text = String::from_utf8_lossy(&body);
            return Err(ServerError::error(
                code,
                &format!("the server responded with {status}: {text}"),
            ));
        }
        let page: Page = serde_json::from_slice(&body).map_err(|error| {
            refusal(format!("the server does not answer as Trino does: {error}"))
        })?;
        // Only the path is used, so that the password goes to no other address.
        let next = page.next_uri.as_deref().map(Url::parse).transpose();
        let next =
            next.map_err(|error| refusal(format!("the next page has no address: {error}")))?;
        self.next.replace(next.map(|url| url.path().to_owned()));
        let Some(QueryError { message, error_name }) = &page.error else { return Ok(page) };
        let message = message.as_deref().unwrap_or(error_name);
        let code = match error_name.as_str() {
            "TABLE_NOT_FOUND" | "SCHEMA_NOT_FOUND" | "CATALOG_NOT_FOUND" => ServerError::NO_TABLE,
            "COLUMN_NOT_FOUND" => ServerError::NO_COLUMN,
            "PERMISSION_DENIED" => "42000",
            _ if message.starts_with("Nested transactions") => "25001",
            other => other,
        };
        Err(ServerError::error(code, message))
    }

    fn update_state(&self, headers: &HeaderMap) {
        let mut state = self.state.borrow_mut();
        let values = |name: &'static str| {
            headers.get_all(name).iter().filter_map(|value| value.to_str().ok())
        };
        for [name, set] in VALUES {
            state.extend(values(set).map(|value| ((name, String::new()), value.to_owned())));
        }
        for [name, set, clear] in LISTS {
            let key = |entry: &str| (name, entry.split('=').next().unwrap_or_default().to_owned());
            state.extend(values(set).map(|entry| (key(entry), entry.to_owned())));
            values(clear).for_each(|entry| drop(state.remove(&key(entry))));
        }
        if headers.contains_key("X-Trino-Clear-Transaction-Id") {
            state.insert(("X-Trino-Transaction-Id", String::new()), NO_TRANSACTION.to_owned());
        }
    }
}
