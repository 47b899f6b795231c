//! A git repository's address, with its credentials set apart.

use std::fmt;

use landfall_connections::{Masker, Secret};
use percent_encoding::percent_decode_str;

/// Supplies git's credentials from the environment, which other users cannot read.
const CREDENTIAL_HELPER: &str = r#"!answer() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$LANDFALL_GIT_USER" "$LANDFALL_GIT_PASSWORD"; }; answer"#;

/// Displays without credentials.
#[derive(Clone, Debug)]
pub struct Remote {
    address: String,
    login: Option<Login>,
}

#[derive(Clone, Debug)]
struct Login {
    user: Secret,
    password: Secret,
}

impl Remote {
    /// Accepts any URL that `git clone` does.
    pub fn new(url: &str) -> Self {
        let url = url.trim();
        let plain = Self { address: url.to_owned(), login: None };
        let Some((scheme, rest)) = url.split_once("://") else { return plain };
        // The last `@` anywhere, since passwords get pasted with a `/` or an `@` left unescaped.
        let Some((login, address)) = rest.rsplit_once('@') else { return plain };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let is_http = scheme.to_lowercase().starts_with("http");
        if user.contains('/') || (!is_http && password.is_empty()) {
            return plain;
        }
        let decoded = |text| Secret::new(percent_decode_str(text).decode_utf8_lossy());
        Self {
            address: match is_http {
                true => format!("{scheme}://{address}"),
                false => format!("{scheme}://{user}@{address}"),
            },
            login: Some(Login { user: decoded(user), password: decoded(password) }),
        }
    }

    /// Returns the password or token, which may be in either half of the login.
    pub fn secret(&self) -> Option<&Secret> {
        let Login { user, password } = self.login.as_ref()?;
        Some(if matches!(password.expose(), "" | "x-oauth-basic") { user } else { password })
    }

    /// Returns a masker for git's output.
    pub(crate) fn masker(&self) -> Masker {
        let mut masker = Masker::default();
        self.secret().into_iter().for_each(|secret| masker.add(secret));
        masker
    }

    /// Passes the login to a git command, disabling any credential helper that would store it.
    pub(crate) fn log_in(&self, git: &mut tokio::process::Command) {
        let Some(Login { user, password }) = &self.login else { return };
        // Only for this server, and not for one that it redirects to.
        let server = self.address.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        let helper = format!("credential.{server}.helper={CREDENTIAL_HELPER}");
        git.args(["-c", "credential.helper=", "-c", &helper]);
        git.env("LANDFALL_GIT_USER", user.expose()).env("LANDFALL_GIT_PASSWORD", password.expose());
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_without_its_credentials() {
        for (url, shown) in [
            ("https://etl:s3cret@git.example/data.git", "https://git.example/data.git"),
            ("https://s3cret@git.example:8443/data", "https://git.example:8443/data"),
            ("https://s3cret:x-oauth-basic@git.example/data", "https://git.example/data"),
            ("HTTPS://me@corp:s3cret/+@@git.example/data", "HTTPS://git.example/data"),
            ("ssh://git:s3cret@git.example/data", "ssh://git@git.example/data"),
            ("ssh://git@git.example/data", "ssh://git@git.example/data"),
            ("git@git.example:team/data.git", "git@git.example:team/data.git"),
            ("https://git.example/@team/data", "https://git.example/@team/data"),
        ] {
            let remote = Remote::new(url);
            assert_eq!(remote.to_string(), shown);
            let elsewhere = format!("{remote:?} {}", remote.masker().mask(url));
            assert!(!elsewhere.contains("s3cret"), "{elsewhere}");
        }
    }
}
