//! A client for Airflow's REST API, with version detection, login and paging.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt as _;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use landfall_connections::SecretSource;
use landfall_project::{Airflow, AirflowLogin};
use reqwest::header::{COOKIE, DATE, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::wire;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// Airflow's default maximum page size.
const PAGE_SIZE: usize = 100;
const MAX_CONCURRENT_REQUESTS: usize = 4;
const MAX_DETAIL_CHARS: usize = 200;
/// The first version that supports the `updated_at_gte` filter, which polling needs.
const MIN_VERSION: (u32, u32) = (2, 6);

pub type Result<T> = std::result::Result<T, AirflowError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum AirflowError {
    /// Airflow is temporarily unavailable.
    #[error("{0}")]
    Unavailable(String),
    /// This resource cannot be read, but others may be.
    #[error("{0}")]
    Unreadable(String),
    #[error("{0}")]
    NotFound(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Two,
    Three,
}

pub struct Client {
    pub version: Version,
    http: reqwest::Client,
    url: Url,
    login: AirflowLogin,
    /// The base folder for relative secret paths.
    folder: PathBuf,
    /// The access token that Airflow 3 issued for the password.
    token: Mutex<Option<String>>,
}

impl Client {
    pub async fn connect(airflow: &Airflow, folder: PathBuf) -> Result<Self> {
        let url = Url::parse(&airflow.url).map_err(|error| {
            AirflowError::Unavailable(format!("`url` is not an address: {error}"))
        })?;
        let http =
            reqwest::Client::builder().redirect(redirect::Policy::none()).timeout(REQUEST_TIMEOUT);
        let mut client = Self {
            version: Version::Three,
            http: http.build().map_err(connection_error)?,
            url,
            login: airflow.login.clone(),
            folder,
            token: Mutex::default(),
        };
        for version in [Version::Three, Version::Two] {
            client.version = version;
            // This endpoint needs no login, but a proxy in front of it may.
            let request = client.authenticate(client.http.get(client.api_url(&["version"])))?;
            let response = request.send().await.map_err(connection_error)?;
            match read::<wire::About>(client.check_cookie(response)?).await {
                Ok(about) => return check_version(&about.version).map(|()| client),
                Err(unavailable @ AirflowError::Unavailable(_)) => return Err(unavailable),
                _ => {}
            }
        }
        Err(AirflowError::Unavailable(format!(
            "neither /api/v2 nor /api/v1 answers at {}; is that Airflow's address?",
            airflow.url
        )))
    }

    /// The time by Airflow's clock, to the second.
    pub async fn now(&self) -> Result<Timestamp> {
        let response = self.send(self.api_url(&["version"])).await?;
        let date = response.headers().get(DATE).map(|header| header.as_bytes());
        let date = date.and_then(|bytes| DateTimeParser::new().parse_timestamp(bytes).ok());
        read::<Value>(response).await?;
        Ok(date.unwrap_or_else(|| landfall_engine::now().timestamp()))
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> Result<T> {
        let mut url = self.api_url(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        read(self.send(url).await?).await
    }

    /// Fetches up to `max_items` of a paginated list, whose pages hold them under `key`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        (path, key): (&[&str], &str),
        query: &[(&str, String)],
        max_items: usize,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let limit = PAGE_SIZE.min(max_items - items.len());
            let paging = [("limit", limit.to_string()), ("offset", items.len().to_string())];
            let mut page: Value = self.get(path, &[query, &paging].concat()).await?;
            let total = page["total_entries"]
                .as_u64()
                .map_or(max_items, |total| max_items.min(total as usize));
            let page_items = page.get_mut(key).map(Value::take).unwrap_or_default();
            let page_items = Vec::<T>::deserialize(page_items).map_err(|error| {
                AirflowError::Unreadable(format!("Airflow's list of {key} cannot be read: {error}"))
            })?;
            let is_last = page_items.is_empty();
            items.extend(page_items);
            if is_last || items.len() >= total {
                return Ok(items);
            }
        }
    }

    fn api_url(&self, path: &[&str]) -> Url {
        let api = if self.version == Version::Two { "v1" } else { "v2" };
        self.url_for(&[&["api", api], path].concat())
    }

    fn url_for(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is HTTP").pop_if_empty().extend(path);
        url
    }

    async fn send(&self, url: Url) -> Result<Response> {
        let request = || self.http.get(url.clone());
        if let (Version::Three, AirflowLogin::Password { user, password }) =
            (self.version, &self.login)
        {
            let token = self.token(user, password, None).await?;
            let response = request().bearer_auth(&token).send().await.map_err(connection_error)?;
            if !is_auth_error(response.status()) {
                return Ok(response);
            }
            let token = self.token(user, password, Some(&token)).await?;
            return request().bearer_auth(token).send().await.map_err(connection_error);
        }
        let response = self.authenticate(request())?.send().await.map_err(connection_error)?;
        self.check_cookie(response)
    }

    /// Without a session, a managed Airflow may redirect to its login page.
    fn check_cookie(&self, response: Response) -> Result<Response> {
        let status = response.status();
        let is_rejected = is_auth_error(status) || status.is_redirection();
        if !is_rejected || !matches!(self.login, AirflowLogin::Cookie(_)) {
            return Ok(response);
        }
        let message = format!(
            "Airflow did not accept the cookie (HTTP {status}) for {}; replace it if its session \
             has expired, and check that its user has the role Viewer",
            response.url().path()
        );
        // Airflow 2 answers 403 both without a session and for one DAG that the user may not read.
        let is_partial = status == StatusCode::FORBIDDEN;
        Err(if is_partial {
            AirflowError::Unreadable(message)
        } else {
            AirflowError::Unavailable(message)
        })
    }

    fn authenticate(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        Ok(match &self.login {
            AirflowLogin::None => request,
            AirflowLogin::Password { user, password } => {
                request.basic_auth(user, Some(self.secret(password)?))
            }
            AirflowLogin::Token(token) => request.bearer_auth(self.secret(token)?.trim()),
            AirflowLogin::Cookie(cookie) => {
                request.header(COOKIE, cookie_header(&self.secret(cookie)?)?)
            }
        })
    }

    /// Returns the cached token, or logs in if there is none or it is the `rejected` one.
    async fn token(
        &self,
        user: &str,
        password: &SecretSource,
        rejected: Option<&str>,
    ) -> Result<String> {
        let mut cached = self.token.lock().await;
        if let Some(token) = cached.as_deref().filter(|&token| Some(token) != rejected) {
            return Ok(token.to_owned());
        }
        let login = json!({"username": user, "password": self.secret(password)?});
        let request = self.http.post(self.url_for(&["auth", "token"])).json(&login);
        let response = request.send().await.map_err(connection_error)?;
        // An error body may echo the password, so it is never reported.
        let (status, reply) = (response.status(), response.json::<Value>().await);
        let token = reply.ok().and_then(|body| Some(body["access_token"].as_str()?.to_owned()));
        let token = token.ok_or_else(|| {
            AirflowError::Unavailable(format!("Airflow did not let `{user}` log in: HTTP {status}"))
        })?;
        Ok(cached.insert(token).clone())
    }

    fn secret(&self, source: &SecretSource) -> Result<String> {
        let secret = source
            .read(&self.folder)
            .map_err(|error| AirflowError::Unavailable(error.to_string()))?;
        Ok(secret.expose().to_owned())
    }
}

/// Runs requests with limited concurrency, and stops if Airflow is unavailable.
pub async fn fetch_all<T>(
    requests: Vec<impl Future<Output = Result<T>>>,
) -> Result<Vec<Result<T>>> {
    let (mut replies, mut all) =
        (futures_util::stream::iter(requests).buffered(MAX_CONCURRENT_REQUESTS), Vec::new());
    while let Some(reply) = replies.next().await {
        match reply {
            Err(unavailable @ AirflowError::Unavailable(_)) => return Err(unavailable),
            reply => all.push(reply),
        }
    }
    Ok(all)
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
    let (status, path) = (response.status(), response.url().path().to_owned());
    let body = response.bytes().await.map_err(connection_error)?;
    if status.is_success() {
        return serde_json::from_slice(&body).map_err(|error| {
            AirflowError::Unreadable(format!("the answer to {path} is not Airflow's: {error}"))
        });
    }
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    let detail = match (status.as_u16(), reply["detail"].as_str()) {
        (401, _) => "; check the login, and on Airflow 2 that `auth_backends` takes it".to_owned(),
        (403, _) => "; check the token, and that the login has the role Viewer".to_owned(),
        (300..=399, _) => "; give `url` as it is after any redirect".to_owned(),
        (_, Some(detail)) => {
            format!(": {}", String::from_iter(detail.chars().take(MAX_DETAIL_CHARS)))
        }
        (_, None) => String::new(),
    };
    let message = format!("Airflow answered {path} with HTTP {status}{detail}");
    Err(match status.as_u16() {
        404 => AirflowError::NotFound(message),
        401 | 429 | 502..=504 | 300..=399 => AirflowError::Unavailable(message),
        _ => AirflowError::Unreadable(message),
    })
}

/// Rejects old versions. An unparseable version is accepted.
fn check_version(version: &str) -> Result<()> {
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    let found = numbers.next().flatten().zip(numbers.next().flatten());
    if found.is_some_and(|found| found < MIN_VERSION) {
        let (major, minor) = MIN_VERSION;
        return Err(AirflowError::Unavailable(format!(
            "Airflow {version} is too old; Landfall reads Airflow {major}.{minor} and later"
        )));
    }
    Ok(())
}

fn cookie_header(cookie: &str) -> Result<HeaderValue> {
    let name = if cookie.contains('=') { "" } else { "session=" };
    let mut header = HeaderValue::try_from(format!("{name}{}", cookie.trim())).map_err(|_| {
        AirflowError::Unavailable("`cookie` must be one line, such as `session=VALUE`".to_owned())
    })?;
    header.set_sensitive(true);
    Ok(header)
}

fn is_auth_error(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn connection_error(error: reqwest::Error) -> AirflowError {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    AirflowError::Unavailable(format!("cannot reach Airflow: {cause}"))
}
