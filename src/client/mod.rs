//! The command line's HTTP client for a running service.

pub mod output;

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use clap::Args;
use landfall_app::access::Trust;
use landfall_app::{ErrorReply, IDEMPOTENCY_HEADER, MAX_PAGE_SIZE, Page, new_idempotency_key};
use landfall_connections::Secret;
use reqwest::blocking::{self, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::output::Format;
use crate::failure::{BadInput as _, Failure};
use crate::node_file::NodeFile;

const CA_FILE: &str = "LANDFALL_CA_FILE";

/// Longer than the service waits for a leader, so that its own error arrives first.
const REQUEST_TIMEOUT: Duration = Duration::from_mins(5);
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];

/// The options of every command that talks to a service.
#[derive(Args)]
#[command(next_help_heading = "Service")]
pub struct Remote {
    /// The project folder of the local service [default: the enclosing project]
    #[arg(long = "dir", short = 'C', value_name = "DIR", global = true)]
    pub directory: Option<PathBuf>,
    /// The URL of a remote service. Its token is read from LANDFALL_TOKEN
    #[arg(long, env = "LANDFALL_URL", hide_env_values = true, global = true)]
    url: Option<String>,
    /// Trust the PEM certificates in this file, and not the system's, for a remote service
    #[arg(long, value_name = "FILE", env = CA_FILE, hide_env_values = true, global = true)]
    ca_file: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table, global = true)]
    pub format: Format,
}

pub struct Client {
    http: blocking::Client,
    base: Url,
    /// The authentication headers.
    pub credentials: HeaderMap,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "nothing was done, because the effects have changed since the preview; \
     if the new list is right, run the command again"
)]
pub struct PreviewOutdated;

impl Remote {
    /// Builds the options for a command that defines its own `--format` and project folder.
    pub fn new(directory: Option<PathBuf>, url: Option<String>) -> Self {
        let ca_file = env::var_os(CA_FILE).filter(|path| !path.is_empty()).map(PathBuf::from);
        Self { directory, url, ca_file, format: Format::Table }
    }

    /// Returns whether a service URL was given, or a local service is running.
    pub fn is_known(&self) -> Result<bool, Failure> {
        let is_named = self.url.as_deref().is_some_and(|url| !url.is_empty());
        // A service that was killed leaves its file behind.
        let is_alive = |file: NodeFile| Path::new(&format!("/proc/{}", file.pid)).exists();
        Ok(is_named || NodeFile::read(&self.project())?.is_some_and(is_alive))
    }

    pub fn connect(&self) -> Result<Client, Failure> {
        let (mut client, token) = self.locate()?;
        let token = token.context("set LANDFALL_TOKEN to a token of that service").bad_input()?;
        let header = HeaderValue::try_from(format!("Bearer {}", token.expose()));
        let mut header = header.context("LANDFALL_TOKEN is not a token").bad_input()?;
        header.set_sensitive(true);
        client.credentials.insert(AUTHORIZATION, header);
        Ok(client)
    }

    /// Returns an unauthenticated client, and the token available for it.
    pub fn locate(&self) -> Result<(Client, Option<Secret>), Failure> {
        let given = env::var_os("LANDFALL_TOKEN").filter(|token| !token.is_empty());
        let given = given.map(|token| Secret::new(token.to_string_lossy().trim()));
        let project = self.project();
        if let Some(url) = self.url.as_deref().filter(|url| !url.is_empty()) {
            // Send the local token only to the local service.
            let local = NodeFile::read(&project).ok().flatten();
            let local = local.filter(|file| file.url == url.trim_end_matches('/'));
            let client = self.client(url, local.as_ref())?;
            return Ok((client, given.or(local.map(|file| file.token))));
        }
        let file = NodeFile::read(&project)?.with_context(|| {
            format!(
                "no service is running for {}; start `landfall serve`, or give --dir or --url",
                project.display()
            )
        })?;
        Ok((self.client(&file.url, Some(&file))?, given.or(Some(file.token))))
    }

    fn client(&self, url: &str, local: Option<&NodeFile>) -> Result<Client, Failure> {
        let trust = match (&self.ca_file, local) {
            (_, Some(node)) => Some(Trust::pinned(node.certificates.clone())),
            (Some(path), None) => {
                Some(Trust::ca_file(path).map_err(anyhow::Error::msg).bad_input()?)
            }
            (None, None) => None,
        };
        Client::new(url, trust, local.is_some())
    }

    /// Returns the given folder, or else the nearest enclosing one with a `landfall.yaml`.
    pub fn project(&self) -> PathBuf {
        self.directory.clone().unwrap_or_else(|| {
            let here = env::current_dir().unwrap_or_else(|_| ".".into());
            let is_project = |folder: &&Path| folder.join("landfall.yaml").is_file();
            here.ancestors().find(is_project).unwrap_or(&here).to_owned()
        })
    }
}

impl Client {
    fn new(url: &str, trust: Option<Trust>, is_local: bool) -> Result<Self, Failure> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && (url.username(), url.password(), url.query()) == ("", None, None)
        };
        let base = Url::parse(url).ok().filter(is_plain);
        let base = base
            .context("the URL must be like https://HOST, https://HOST/PATH or http://HOST:PORT");
        let base = base.bad_input()?;
        let mut http = blocking::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .timeout(None)
            .redirect(reqwest::redirect::Policy::none());
        if is_local {
            http = http.no_proxy();
        }
        if base.scheme() == "http" {
            // Keeps plaintext tokens from proxies, and works on a machine without CA certificates.
            http = http.no_proxy().tls_certs_only([]);
        } else if let Some(trust) = trust {
            http = http.tls_backend_preconfigured(trust.into_config());
        }
        Ok(Self { http: http.build()?, base, credentials: HeaderMap::new() })
    }

    /// Builds a request. `path` holds the unescaped segments after `/api/v1`.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        let mut parts = url.path_segments_mut().expect("an HTTP URL has a path");
        parts.pop_if_empty().extend(["api", "v1"]).extend(path);
        drop(parts);
        let is_change = !method.is_safe();
        let request = self.http.request(method, url).headers(self.credentials.clone());
        if is_change { request.header(IDEMPOTENCY_HEADER, new_idempotency_key()) } else { request }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        self.fetch(self.request(Method::GET, path))
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        self.fetch(self.request(Method::POST, path).json(body))
    }

    /// A `POST` with no body.
    pub fn post_empty<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Failure> {
        self.fetch(self.request(Method::POST, path))
    }

    /// Fetches a limited number of items across pages. `query` is a struct, or `&()`.
    pub fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        max_items: Option<u32>,
    ) -> Result<Page<T>, Failure> {
        let (max_items, mut all) =
            (max_items.unwrap_or(u32::MAX), Page { items: Vec::new(), next: None });
        loop {
            let limit = (max_items - all.items.len() as u32).min(MAX_PAGE_SIZE).to_string();
            let paging = [("limit", Some(limit)), ("cursor", all.next.take())];
            let request = self.request(Method::GET, path).query(query).query(&paging);
            let page: Page<T> = self.fetch(request)?;
            all.items.extend(page.items);
            all.next = page.next;
            if all.next.is_none() || all.items.len() >= max_items as usize {
                return Ok(all);
            }
        }
    }

    pub fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Failure> {
        let reply = self.send(request.timeout(REQUEST_TIMEOUT))?.json();
        Ok(reply.with_context(|| format!("the reply of {} cannot be read", self.base))?)
    }

    /// Retries a request whose connection breaks. Its idempotency key makes that safe.
    fn send_with_retries(&self, request: &RequestBuilder) -> anyhow::Result<Response> {
        let send = || request.try_clone().context("the request cannot be made");
        let mut error = match send()?.send() {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let caveat =
            if error.is_connect() { "" } else { ", which may still have applied the request" };
        for pause in RETRY_DELAYS.into_iter().filter(|_| !caveat.is_empty()) {
            if error.is_timeout() {
                break;
            }
            std::thread::sleep(pause);
            match send()?.send() {
                Ok(response) => return Ok(response),
                Err(later) => error = later,
            }
        }
        let error = anyhow::Error::from(error);
        let cause = error.root_cause().to_string();
        let advice = match cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
            true => "; to trust a private authority, give --ca-file or set LANDFALL_CA_FILE",
            false => "",
        };
        Err(anyhow!("no answer from the service at {}{caveat}: {cause}{advice}", self.base))
    }

    /// Sends a request, and fails on an error status. Reading the body has no timeout.
    pub fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = self.send_with_retries(&request)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let Ok(ErrorReply { error }) = response.json() else {
            return Err(
                anyhow!("{} answered {status}, but is not a Landfall service", self.base).into()
            );
        };
        let message = output::printable_lines(&error.message);
        Err(match status {
            _ if error.code == "needs_confirmation" => {
                Failure::Input(anyhow!("{message}; add --confirm"))
            }
            _ if error.code == "preview_outdated" => PreviewOutdated.into(),
            StatusCode::BAD_REQUEST
            | StatusCode::NOT_FOUND
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => Failure::Input(anyhow!(message)),
            _ => Failure::Work(anyhow!(message)),
        })
    }
}
