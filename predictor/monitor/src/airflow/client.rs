//! Requests to Airflow's REST API: which version it is, logging in, and paging.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt as _;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use landfall_connections::SecretSource;
use landfall_project::{Airflow, Login};
use reqwest::header::{COOKIE, DATE, HeaderValue};
use reqwest::{RequestBuilder, Response, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::wire;

const PATIENCE: Duration = Duration::from_secs(60);
/// Airflow cuts a larger limit to this, unless it is set to cut sooner.
const PAGE: usize = 100;
const REQUESTS_AT_ONCE: usize = 4;
const LONGEST_DETAIL: usize = 200;
/// The first version whose lists take `updated_at_gte`, on which every poll depends.
const OLDEST_VERSION: (u32, u32) = (2, 6);

pub type Result<T> = std::result::Result<T, Fault>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// Nothing can be read for now.
    #[error("{0}")]
    Away(String),
    /// This cannot be read, and the rest may be.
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
    login: Login,
    /// Where the path of a secret's file starts.
    folder: PathBuf,
    /// What Airflow 3 gave for the password.
    token: Mutex<Option<String>>,
}

impl Client {
    pub async fn connect(airflow: &Airflow, folder: PathBuf) -> Result<Self> {
        let url = Url::parse(&airflow.url)
            .map_err(|error| Fault::Away(format!("`url` is not an address: {error}")))?;
        let http = reqwest::Client::builder().redirect(redirect::Policy::none()).timeout(PATIENCE);
        let mut client = Self {
            version: Version::Three,
            http: http.build().map_err(unreachable)?,
            url,
            login: airflow.login.clone(),
            folder,
            token: Mutex::default(),
        };
        for version in [Version::Three, Version::Two] {
            client.version = version;
            // Airflow needs no login for this, but a proxy before it may.
            let request = client.as_declared(client.http.get(client.address(&["version"])))?;
            let response = request.send().await.map_err(unreachable)?;
            match read::<wire::About>(client.unless_cookie_is_refused(response)?).await {
                Ok(about) => return check_version(&about.version).map(|()| client),
                Err(away @ Fault::Away(_)) => return Err(away),
                _ => {}
            }
        }
        Err(Fault::Away(format!(
            "neither /api/v2 nor /api/v1 answers at {}; is that Airflow's address?",
            airflow.url
        )))
    }

    /// The time by Airflow's clock, to the second.
    pub async fn now(&self) -> Result<Timestamp> {
        let response = self.send(self.address(&["version"])).await?;
        let date = response.headers().get(DATE).map(|it| it.as_bytes());
        let date = date.and_then(|it| DateTimeParser::new().parse_timestamp(it).ok());
        read::<Value>(response).await?;
        Ok(date.unwrap_or_else(|| landfall_engine::now().timestamp()))
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> Result<T> {
        let mut url = self.address(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        read(self.send(url).await?).await
    }

    /// Up to `most` items of a list, whose pages have them under `key`.
    pub async fn list<T: DeserializeOwned>(
        &self,
        (path, key): (&[&str], &str),
        query: &[(&str, String)],
        most: usize,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        loop {
            let limit = PAGE.min(most - items.len());
            let paging = [("limit", limit.to_string()), ("offset", items.len().to_string())];
            let mut page: Value = self.get(path, &[query, &paging].concat()).await?;
            let total = page["total_entries"].as_u64().map_or(most, |it| most.min(it as usize));
            let found = page.get_mut(key).map(Value::take).unwrap_or_default();
            let found = Vec::<T>::deserialize(found).map_err(|error| {
                Fault::Unreadable(format!("Airflow's list of {key} cannot be read: {error}"))
            })?;
            let is_last = found.is_empty();
            items.extend(found);
            if is_last || items.len() >= total {
                return Ok(items);
            }
        }
    }

    fn address(&self, path: &[&str]) -> Url {
        let api = if self.version == Version::Two { "v1" } else { "v2" };
        self.under(&[&["api", api], path].concat())
    }

    fn under(&self, path: &[&str]) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is HTTP").pop_if_empty().extend(path);
        url
    }

    async fn send(&self, url: Url) -> Result<Response> {
        let request = || self.http.get(url.clone());
        if let (Version::Three, Login::Password { user, password }) = (self.version, &self.login) {
            let token = self.token(user, password, None).await?;
            let response = request().bearer_auth(&token).send().await.map_err(unreachable)?;
            if !is_denial(response.status()) {
                return Ok(response);
            }
            let token = self.token(user, password, Some(&token)).await?;
            return request().bearer_auth(token).send().await.map_err(unreachable);
        }
        let response = self.as_declared(request())?.send().await.map_err(unreachable)?;
        self.unless_cookie_is_refused(response)
    }

    /// Without a session, a managed Airflow may redirect to its login page.
    fn unless_cookie_is_refused(&self, response: Response) -> Result<Response> {
        let status = response.status();
        let is_refusal = is_denial(status) || status.is_redirection();
        if !is_refusal || !matches!(self.login, Login::Cookie(_)) {
            return Ok(response);
        }
        let message = format!(
            "Airflow did not accept the cookie (HTTP {status}) for {}; replace it if its session \
             has expired, and check that its user has the role Viewer",
            response.url().path()
        );
        // Airflow 2 answers 403 both without a session and for one DAG that the user may not read.
        let is_partial = status == StatusCode::FORBIDDEN;
        Err(if is_partial { Fault::Unreadable(message) } else { Fault::Away(message) })
    }

    fn as_declared(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        Ok(match &self.login {
            Login::None => request,
            Login::Password { user, password } => {
                request.basic_auth(user, Some(self.secret(password)?))
            }
            Login::Token(token) => request.bearer_auth(self.secret(token)?.trim()),
            Login::Cookie(cookie) => request.header(COOKIE, cookie_header(&self.secret(cookie)?)?),
        })
    }

    /// Logs in unless it holds a token other than the `refused` one.
    async fn token(
        &self,
        user: &str,
        password: &SecretSource,
        refused: Option<&str>,
    ) -> Result<String> {
        let mut held = self.token.lock().await;
        if let Some(token) = held.as_deref().filter(|&it| Some(it) != refused) {
            return Ok(token.to_owned());
        }
        let login = json!({"username": user, "password": self.secret(password)?});
        let request = self.http.post(self.under(&["auth", "token"])).json(&login);
        let response = request.send().await.map_err(unreachable)?;
        // The body of a refusal may repeat the password.
        let (status, reply) = (response.status(), response.json::<Value>().await);
        let token = reply.ok().and_then(|it| Some(it["access_token"].as_str()?.to_owned()));
        let token = token.ok_or_else(|| {
            Fault::Away(format!("Airflow did not let `{user}` log in: HTTP {status}"))
        })?;
        Ok(held.insert(token).clone())
    }

    fn secret(&self, source: &SecretSource) -> Result<String> {
        let secret = source.read(&self.folder).map_err(|error| Fault::Away(error.to_string()))?;
        Ok(secret.expose().to_owned())
    }
}

/// Awaits a few at a time, and gives up on the rest if Airflow is away.
pub async fn gather<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<Result<T>>> {
    let (mut replies, mut all) =
        (futures_util::stream::iter(requests).buffered(REQUESTS_AT_ONCE), Vec::new());
    while let Some(reply) = replies.next().await {
        match reply {
            Err(away @ Fault::Away(_)) => return Err(away),
            reply => all.push(reply),
        }
    }
    Ok(all)
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
    let (status, path) = (response.status(), response.url().path().to_owned());
    let body = response.bytes().await.map_err(unreachable)?;
    if status.is_success() {
        return serde_json::from_slice(&body).map_err(|error| {
            Fault::Unreadable(format!("the answer to {path} is not Airflow's: {error}"))
        });
    }
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    let detail = match (status.as_u16(), reply["detail"].as_str()) {
        (401, _) => "; check the login, and on Airflow 2 that `auth_backends` takes it".to_owned(),
        (403, _) => "; check the token, and that the login has the role Viewer".to_owned(),
        (300..=399, _) => "; give `url` as it is after any redirect".to_owned(),
        (_, Some(detail)) => {
            format!(": {}", String::from_iter(detail.chars().take(LONGEST_DETAIL)))
        }
        (_, None) => String::new(),
    };
    let message = format!("Airflow answered {path} with HTTP {status}{detail}");
    Err(match status.as_u16() {
        404 => Fault::NotFound(message),
        401 | 429 | 502..=504 | 300..=399 => Fault::Away(message),
        _ => Fault::Unreadable(message),
    })
}

/// A version that is not numbered in the usual way is given a try.
fn check_version(version: &str) -> Result<()> {
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    let found = numbers.next().flatten().zip(numbers.next().flatten());
    if found.is_some_and(|found| found < OLDEST_VERSION) {
        let (major, minor) = OLDEST_VERSION;
        return Err(Fault::Away(format!(
            "Airflow {version} is too old; Landfall reads Airflow {major}.{minor} and later"
        )));
    }
    Ok(())
}

fn cookie_header(cookie: &str) -> Result<HeaderValue> {
    let name = if cookie.contains('=') { "" } else { "session=" };
    let mut header = HeaderValue::try_from(format!("{name}{}", cookie.trim())).map_err(|_| {
        Fault::Away("`cookie` must be one line, such as `session=VALUE`".to_owned())
    })?;
    header.set_sensitive(true);
    Ok(header)
}

fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn unreachable(error: reqwest::Error) -> Fault {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    Fault::Away(format!("cannot reach Airflow: {cause}"))
}
