//! The configured providers, and how long what they say stays valid.

use std::path::Path;
use std::sync::Arc;

use landfall_connections::{Secret, SecretSource};
use landfall_model::time::Millis;
use landfall_store::{Provider, UserCheck};

use super::account::Membership;
use super::config::{GroupRoles, Reader};
use super::ldap::Directory;
use super::oidc::OidcProvider;
use crate::parse::duration;
use crate::public_url::PublicUrl;

/// The default has no provider.
#[derive(Clone, Default)]
pub struct SingleSignOn {
    pub(crate) oidc: Option<Arc<OidcProvider>>,
    pub(crate) ldap: Option<Arc<Directory>>,
    pub(crate) check_every: Millis,
    /// How long roles last after the provider last confirmed them.
    pub(crate) valid_for: Millis,
    /// The secrets that the file names, for the caller to mask and to keep from the project.
    pub secrets: Vec<(SecretSource, Secret)>,
}

impl SingleSignOn {
    /// Reads the file and its secrets. It asks no provider, so the service starts while one is down.
    pub fn load(
        file: &Path,
        project_folder: &Path,
        public_url: Option<&PublicUrl>,
    ) -> Result<Self, String> {
        let mut reader = Reader::new(file, project_folder);
        let config = reader.config()?;
        if config.oidc.is_none() && config.ldap.is_none() {
            return Err("it needs `oidc` or `ldap`".to_owned());
        }
        let length = |key, written: Option<String>, default| {
            duration(key, written.as_deref().unwrap_or(default)).map_err(|error| error.message)
        };
        let check_every = length("check_every", config.check_every, "5m")?;
        let valid_for = length("valid_for", config.valid_for, "1h")?;
        if check_every < Millis::seconds(1) || valid_for.0 / 2 < check_every.0 {
            return Err("check_every must be at least 1s, and valid_for at least twice that".into());
        }
        let oidc = config.oidc.map(|config| OidcProvider::new(config, &mut reader, public_url));
        let oidc = oidc.transpose()?.map(Arc::new);
        let ldap = config.ldap.map(|config| Directory::new(config, &mut reader));
        let ldap = ldap.transpose()?.map(Arc::new);
        Ok(Self { oidc, ldap, check_every, valid_for, secrets: reader.secrets })
    }

    /// Each provider, with the roles of its groups.
    pub(crate) fn mappings(&self) -> impl Iterator<Item = (Provider, &GroupRoles)> {
        let oidc = self.oidc.iter().map(|oidc| (Provider::Oidc, &oidc.groups));
        oidc.chain(self.ldap.iter().map(|ldap| (Provider::Ldap, &ldap.groups)))
    }

    pub(crate) fn roles(&self, provider: Provider, groups: &[String]) -> Vec<String> {
        let is_member = |mapped: &str| match provider {
            Provider::Oidc => groups.iter().any(|group| group == mapped),
            // Names in a directory ignore case.
            Provider::Ldap => {
                groups.iter().any(|group| group.to_lowercase() == mapped.to_lowercase())
            }
        };
        let mapping = self.mappings().find(|(kind, _)| *kind == provider);
        mapping.map(|(_, mapping)| mapping.roles(is_member)).unwrap_or_default()
    }

    /// Asks about a user again. Even if that fails, their refresh token may have been replaced.
    pub(super) async fn membership(
        &self,
        provider: Provider,
        user: &mut UserCheck,
    ) -> Result<Membership, String> {
        match (provider, &self.oidc, &self.ldap) {
            (Provider::Oidc, Some(oidc), _) => {
                oidc.membership(&user.subject, &mut user.refresh_token).await
            }
            (Provider::Ldap, _, Some(ldap)) => ldap.membership(&user.name, &user.subject).await,
            _ => Ok(Membership::Unknown),
        }
    }
}
