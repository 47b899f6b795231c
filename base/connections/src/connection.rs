//! A connection as `landfall.yaml` declares it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{OAuth2, Secret, SecretError, SecretSource, System};

/// A system that tasks may use by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    /// Such as `mysql://etl@db:3306/shop`, `postgres://etl@db/mart` or `sqlite:///data/mart.db`.
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretSource>,
    /// Only these owners' tasks may use it. Without the key, every task may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owners: Option<Vec<String>>,
    /// The endpoint that `landfall test` uses instead of the real one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<Endpoint>,
    /// For Hive and YARN: the keytab to log in with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kerberos: Option<Kerberos>,
    /// For Hive and YARN: the user on whose behalf jobs run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_user: Option<String>,
    /// For Hive and YARN: the YARN queue of its jobs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// For Hive: the name of the `yarn:` connection that its jobs run on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub yarn: Option<String>,
    /// For Hive: the name of a connection to a staging folder that Hive can load rows from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staging: Option<String>,
    /// For HTTP, ClickHouse, Trino, Elasticsearch, HBase, YARN and SMTP: a PEM file of further
    /// certificates to trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    /// For SMTP: the sender, such as `Reports <reports@example.com>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// For SMTP: log in with an access token. `password` is then the client's secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<OAuth2>,
}

/// A Kerberos login.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kerberos {
    /// Such as `etl@EXAMPLE.COM`.
    pub principal: String,
    /// A file on the machine that runs the task.
    pub keytab: PathBuf,
}

/// An address, and the password that goes with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<SecretSource>,
}

/// A problem with a connection's declaration. Never quotes the URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionProblem {
    /// The path of the key within the connection, such as `["test", "url"]`.
    pub key: Vec<String>,
    pub message: String,
    pub hint: Option<String>,
}

impl Connection {
    /// Whether a task of this owner may use the connection.
    pub fn allows(&self, owner: Option<&str>) -> bool {
        self.owners
            .as_ref()
            .is_none_or(|owners| owners.iter().any(|allowed| Some(&**allowed) == owner))
    }

    /// Returns the endpoint for a run. A test run never falls back to the real system.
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

    /// Returns every problem with the declaration, without reading secrets.
    pub fn validate(&self, all: &BTreeMap<String, Self>) -> Vec<ConnectionProblem> {
        let real = (&["url"][..], &self.url);
        let test = self.test.as_ref().map(|test| (&["test", "url"][..], &test.url));
        let problems = [real].into_iter().chain(test).filter_map(|(key, url)| {
            let (message, hint) = url_problem(url)?;
            let key = key.iter().map(|&part| part.to_owned()).collect();
            Some(ConnectionProblem {
                key,
                message: message.to_owned(),
                hint: Some(hint.to_owned()),
            })
        });
        problems.chain(self.key_problems(all)).collect()
    }

    fn key_problems(&self, all: &BTreeMap<String, Self>) -> Vec<ConnectionProblem> {
        use System::{ClickHouse, Elasticsearch, Files, HBase, Hive, Http, Smtp, Trino, Yarn};
        let mut problems = Vec::new();
        let mut report = |key: &str, message: String, hint: &str| {
            let hint = Some(hint.to_owned()).filter(|hint| !hint.is_empty());
            problems.push(ConnectionProblem { key: vec![key.to_owned()], message, hint });
        };
        let keys: [(_, _, &[System]); 8] = [
            ("kerberos", self.kerberos.is_some(), &[Hive, Yarn]),
            ("proxy_user", self.proxy_user.is_some(), &[Hive, Yarn]),
            ("queue", self.queue.is_some(), &[Hive, Yarn]),
            ("yarn", self.yarn.is_some(), &[Hive]),
            ("staging", self.staging.is_some(), &[Hive]),
            (
                "ca_file",
                self.ca_file.is_some(),
                &[Http, ClickHouse, Trino, Elasticsearch, HBase, Yarn, Smtp],
            ),
            ("from", self.from.is_some(), &[Smtp]),
            ("oauth2", self.oauth2.is_some(), &[Smtp]),
        ];
        let system = System::from_scheme(self.scheme());
        for (key, is_given, systems) in keys {
            if is_given && system.is_none_or(|system| !systems.contains(&system)) {
                report(
                    key,
                    format!("`{key}` does not apply to this kind of connection"),
                    "remove it",
                );
            }
        }
        for (key, name, expected) in [("yarn", &self.yarn, Yarn), ("staging", &self.staging, Files)]
        {
            let Some(name) = name else { continue };
            match all
                .get(name)
                .map(|other| System::require_one_of(&[expected], name, other.scheme()))
            {
                None => report(key, format!("no connection named `{name}`"), "declare it too"),
                Some(Err(message)) => report(key, message, ""),
                Some(Ok(_)) => {}
            }
        }
        let is_plain = |character: char| character.is_alphanumeric() || "._-@/".contains(character);
        for (key, name) in [("proxy_user", &self.proxy_user), ("queue", &self.queue)] {
            if name.as_ref().is_some_and(|name| name.is_empty() || !name.chars().all(is_plain)) {
                report(key, "this is not a name".to_owned(), "use letters, digits and `._-@/`");
            }
        }
        if self.oauth2.as_ref().is_some_and(|oauth2| !oauth2.has_safe_url()) {
            report("oauth2", "`token_url` is not an `https` address".to_owned(), "");
        }
        if self.oauth2.is_some() && self.password.is_none() {
            report("oauth2", "the client's secret is missing".to_owned(), "give it as `password`");
        }
        if system == Some(Hive) && self.kerberos.is_some() && !self.url.contains(";principal=") {
            let message = "with `kerberos`, the URL must name the server's principal".to_owned();
            report("url", message, "end it with `;principal=hive/_HOST@YOUR.REALM`");
        }
        problems
    }
}

impl Endpoint {
    /// The URL's scheme, such as `mysql`.
    pub fn scheme(&self) -> &str {
        scheme(&self.url)
    }

    /// Reads the password. Relative paths are resolved against `base`.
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

/// Returns the file that a `kubernetes:` URL names, unless it is `kubernetes:in-cluster`.
pub fn kubeconfig_path(url: &str) -> Option<&Path> {
    let path = url.strip_prefix("kubernetes://").or(url.strip_prefix("kubernetes:"))?;
    path.split('?').next().filter(|path| *path != "in-cluster").map(Path::new)
}

fn scheme(url: &str) -> &str {
    url.split_once(':').map_or("", |(scheme, _)| scheme)
}

fn is_path(scheme: &str) -> bool {
    matches!(scheme, "sqlite" | "file" | "kubernetes")
}

fn inline_password(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://").filter(|(scheme, _)| !is_path(scheme))?;
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    // Hive's settings follow a `;`, and may include a principal that contains `@`.
    let (address, settings) = match url.starts_with("hive2:") {
        true => address.split_once(';').unwrap_or((address, "")),
        false => (address, ""),
    };
    let in_login = address.rsplit_once('@').and_then(|(login, _)| Some(login.split_once(':')?.1));
    let mut pairs = query.split('&').chain(settings.split(';'));
    let in_query = || pairs.find_map(|pair| pair.strip_prefix("password="));
    in_login.or_else(in_query).filter(|password| !password.is_empty())
}

fn url_problem(url: &str) -> Option<(&'static str, &'static str)> {
    let scheme = scheme(url);
    if scheme == "jdbc" {
        Some(("this is a JDBC URL", "leave out `jdbc:`, as in `mysql://etl@db:3306/shop`"))
    } else if scheme.is_empty() || (!is_path(scheme) && !url.contains("://")) {
        Some(("this is not a URL", "write it like `mysql://etl@db:3306/shop`"))
    } else if kubeconfig_path(url).is_some_and(|path| path.as_os_str().is_empty()) {
        Some(("the URL names no kubeconfig", "write `kubernetes:PATH` or `kubernetes:in-cluster`"))
    } else if inline_password(url).is_some() {
        Some((
            "the URL holds a password, which would be stored and shown in every release",
            "move it to `password: {env: NAME}` or `password: {file: PATH}`",
        ))
    } else {
        None
    }
}
