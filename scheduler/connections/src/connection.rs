//! A connection as `landfall.yaml` declares it.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Secret, SecretError, SecretSource};

/// A system that tasks may use by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    /// Such as `mysql://etl@db:3306/shop`, `postgres://etl@db/mart` or `sqlite:///data/mart.db`.
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretSource>,
    /// Only these owners' tasks may use it. Without the key, every task may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owners: Option<Vec<String>>,
    /// What `landfall test` uses in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<Endpoint>,
}

/// An address, and the password that goes with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretSource>,
}

/// Something wrong with a connection. It never quotes the URL, which might hold a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The keys that lead to it from the connection, such as `["test", "url"]`.
    pub key: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}

impl Connection {
    /// Whether a task of this owner may use the connection.
    pub fn allows(&self, owner: Option<&str>) -> bool {
        self.owners.as_ref().is_none_or(|owners| owners.iter().any(|it| Some(&**it) == owner))
    }

    /// Where a run connects. A test run never falls back to the real system.
    pub fn endpoint(&self, test_run: bool) -> Option<Endpoint> {
        if test_run {
            return self.test.clone();
        }
        Some(Endpoint { url: self.url.clone(), password: self.password.clone() })
    }

    /// The URL's scheme, such as `mysql`.
    pub fn scheme(&self) -> &str {
        scheme(&self.url)
    }

    /// Everything that is wrong with the declaration. Secrets are not read.
    pub fn validate(&self) -> Vec<Fault> {
        let real = (&["url"][..], &self.url);
        let test = self.test.as_ref().map(|test| (&["test", "url"][..], &test.url));
        let faults = [real].into_iter().chain(test).filter_map(|(key, url)| {
            let (message, hint) = url_fault(url)?;
            let key = key.iter().map(|&part| part.to_owned()).collect();
            Some(Fault { key, message: message.to_owned(), hint: Some(hint.to_owned()) })
        });
        faults.collect()
    }
}

impl Endpoint {
    /// The URL's scheme, such as `mysql`.
    pub fn scheme(&self) -> &str {
        scheme(&self.url)
    }

    /// The password, read now. A relative path starts at `base`.
    pub fn read_password(&self, base: &Path) -> Result<Option<Secret>, SecretError> {
        match &self.password {
            Some(source) => source.read(base).map(Some),
            None => Ok(self.inline_password().map(Secret::new)),
        }
    }

    /// A password written in the URL itself, decoded, so that it too can be masked.
    pub fn inline_password(&self) -> Option<String> {
        let encoded = inline_password(&self.url)?;
        Some(percent_encoding::percent_decode_str(encoded).decode_utf8_lossy().into_owned())
    }
}

fn scheme(url: &str) -> &str {
    url.split_once(':').map_or("", |(scheme, _)| scheme)
}

fn inline_password(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://").filter(|(scheme, _)| *scheme != "sqlite")?;
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let in_login = address.rsplit_once('@').and_then(|(login, _)| Some(login.split_once(':')?.1));
    let in_query = || query.split('&').find_map(|pair| pair.strip_prefix("password="));
    in_login.or_else(in_query).filter(|password| !password.is_empty())
}

fn url_fault(url: &str) -> Option<(&'static str, &'static str)> {
    let scheme = scheme(url);
    if scheme == "jdbc" {
        Some(("this is a JDBC URL", "leave out `jdbc:`, as in `mysql://etl@db:3306/shop`"))
    } else if scheme.is_empty() || (scheme != "sqlite" && !url.contains("://")) {
        Some(("this is not a URL", "write it like `mysql://etl@db:3306/shop`"))
    } else if inline_password(url).is_some() {
        Some((
            "the URL holds a password, which every release would keep and show",
            "move it to `password: {env: NAME}` or `password: {file: PATH}`",
        ))
    } else {
        None
    }
}
