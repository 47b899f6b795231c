//! OAuth 2.0's client credentials grant, for mail servers that take no password.

use std::net::IpAddr;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;

/// Exchange Online's status code for a rejected password login, and the hint to show.
pub const PASSWORD_LOGIN_DISABLED: (&str, &str) =
    ("5.7.30", "this server takes no password: set `oauth2`");

/// Logs in with an access token (XOAUTH2). The `password` is then the client's secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2 {
    /// Such as `https://login.microsoftonline.com/TENANT/oauth2/v2.0/token`.
    pub token_url: String,
    pub client_id: String,
    /// Such as `https://outlook.office365.com/.default`.
    pub scope: String,
}

#[derive(Default, Deserialize)]
struct TokenReply {
    access_token: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

impl OAuth2 {
    /// Whether the client's secret would travel encrypted, or stay on this machine.
    pub fn has_safe_url(&self) -> bool {
        Url::parse(&self.token_url).is_ok_and(|url| {
            let address = url.host_str().and_then(|host| host.parse::<IpAddr>().ok());
            url.scheme() == "https" || address.is_some_and(|address| address.is_loopback())
        })
    }

    /// Requests a token. The error may quote the provider, so the caller must mask the secret.
    pub async fn access_token(&self, client: &Client, secret: &str) -> Result<Secret, String> {
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_id", &self.client_id)
            .append_pair("client_secret", secret)
            .append_pair("scope", &self.scope)
            .finish();
        let request = client.post(&self.token_url).body(form);
        let sent = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").send().await;
        let response = sent.map_err(|error| format!("cannot ask for an access token: {error}"))?;
        let status = response.status();
        let reply: TokenReply = response.json().await.unwrap_or_default();
        reply.access_token.map(Secret::new).ok_or_else(|| {
            let cause = reply.error_description.or(reply.error).unwrap_or(status.to_string());
            format!("`token_url` gave no access token: {cause}")
        })
    }
}
