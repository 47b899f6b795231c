//! A connection with its password and paths resolved.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::{Connection, Secret, System};

/// A system's address and credentials.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Target {
    /// The connection's name.
    pub name: String,
    pub url: String,
    pub password: Option<Secret>,
    /// The base directory for relative paths.
    pub base: PathBuf,
    pub settings: Connection,
    pub yarn: Option<Box<Target>>,
    pub staging: Option<Box<Target>>,
}

impl Target {
    /// Resolves a connection and reads its password, ignoring its `yarn` and `staging` links.
    pub fn of(
        name: &str,
        connection: &Connection,
        test_run: bool,
        base: &Path,
    ) -> Result<Self, String> {
        let endpoint = connection.endpoint(test_run).ok_or_else(|| {
            format!("connection `{name}` has no `test`, and a test never uses the real one")
        })?;
        let password = endpoint.read_password(base);
        Ok(Self {
            name: name.to_owned(),
            password: password.map_err(|error| format!("for connection `{name}`: {error}"))?,
            url: endpoint.url,
            base: std::path::absolute(base).map_err(|error| error.to_string())?,
            settings: connection.clone(),
            ..Self::default()
        })
    }

    /// Also resolves the `yarn` and `staging` links. A test run omits those that have no `test`.
    pub fn with_linked(
        name: &str,
        connections: &BTreeMap<String, Connection>,
        test_run: bool,
        base: &Path,
    ) -> Result<Self, String> {
        let find =
            |name: &str| connections.get(name).ok_or(format!("no connection named `{name}`"));
        let connection = find(name)?;
        let resolve_link = |name: &Option<String>| -> Result<_, String> {
            let Some(name) = name else { return Ok(None) };
            let other = Some(find(name)?).filter(|other| !test_run || other.test.is_some());
            other.map(|other| Self::of(name, other, test_run, base).map(Box::new)).transpose()
        };
        let (yarn, staging) = (resolve_link(&connection.yarn)?, resolve_link(&connection.staging)?);
        Ok(Self { yarn, staging, ..Self::of(name, connection, test_run, base)? })
    }

    /// This machine's files, for a path that has no connection.
    pub fn local_files(base: PathBuf) -> Self {
        Self { url: "file:".to_owned(), base, ..Self::default() }
    }

    pub fn scheme(&self) -> &str {
        self.url.split_once(':').map_or("", |(scheme, _)| scheme)
    }

    pub fn system(&self) -> Option<System> {
        System::from_scheme(self.scheme())
    }

    pub fn address(&self) -> Result<Url, String> {
        let unusable = |error| format!("the URL of `{}` cannot be used: {error}", self.name);
        Url::parse(self.url.trim()).map_err(unusable)
    }

    pub fn user(&self) -> Option<String> {
        let user = percent_decode_str(self.address().ok()?.username()).decode_utf8_lossy().into();
        Some(user).filter(|user: &String| !user.is_empty())
    }

    /// A value from the URL's query.
    pub fn option(&self, name: &str) -> Option<String> {
        let address = self.address().ok()?;
        address.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// The certificates under `ca_file`.
    pub fn certificates(&self) -> Result<Option<Vec<u8>>, String> {
        let Some(path) = &self.settings.ca_file else { return Ok(None) };
        let pem = crate::pem::read_pem(&self.base.join(path));
        pem.map(Some).map_err(|error| format!("cannot read {}: {error}", path.display()))
    }
}
