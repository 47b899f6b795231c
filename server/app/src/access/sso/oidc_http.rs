//! The HTTP client through which `openidconnect` reaches the provider.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};
use reqwest::Url;

use super::account::with_causes;
use crate::access::trust::Trust;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

pub(super) struct Http(reqwest::Client);

/// Returns whether secrets and keys can travel to and from `url`.
pub(super) fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Http {
    pub fn new(issuer: &Url, trust: Option<Trust>) -> Result<Self, String> {
        let mut client =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if is_loopback(issuer) {
            client = client.no_proxy();
        }
        if let Some(trust) = trust {
            client = client.tls_backend_preconfigured(trust.into_config());
        }
        client.build().map(Self).map_err(|error| with_causes(&error))
    }

    async fn send(&self, request: HttpRequest) -> io::Result<HttpResponse> {
        let request = reqwest::Request::try_from(request).map_err(io::Error::other)?;
        if !is_secure(request.url()) {
            return Err(io::Error::other(format!("{} is not https", request.url())));
        }
        let mut reply = self.0.execute(request).await.map_err(io::Error::other)?;
        let mut response = HttpResponse::new(Vec::new());
        (*response.status_mut(), *response.headers_mut()) =
            (reply.status(), reply.headers().clone());
        while let Some(chunk) = reply.chunk().await.map_err(io::Error::other)? {
            response.body_mut().extend_from_slice(&chunk);
            if response.body().len() > MAX_REPLY_BYTES {
                return Err(io::Error::other("the reply is larger than 1 MiB"));
            }
        }
        Ok(response)
    }
}

impl<'c> AsyncHttpClient<'c> for Http {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(self.send(request))
    }
}
