//! The configured providers, and how long what they say stays valid.

use std::path::Path;
use std::sync::Arc;

use landfall_connections::{Secret, SecretSource};
use landfall_model::time::Millis;
use landfall_store::{Provider, UserCheck};

use super::account::{Groups, Membership};
use super::config::{GroupRoles, Reader};
use super::ldap::{Directory, normalize_group};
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
    /// How long a user whom the provider refuses stays suspended before they are removed.
    pub(crate) remove_after: Millis,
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
        let remove_after = length("remove_after", config.remove_after, "7d")?;
        if check_every < Millis::seconds(1) || valid_for.0 / 2 < check_every.0 {
            return Err("check_every must be at least 1s, and valid_for at least twice that".into());
        }
        let oidc = config.oidc.map(|config| OidcProvider::new(config, &mut reader, public_url));
        let oidc = oidc.transpose()?.map(Arc::new);
        let ldap = config.ldap.map(|config| Directory::new(config, &mut reader));
        let ldap = ldap.transpose()?.map(Arc::new);
        Ok(Self { oidc, ldap, check_every, valid_for, remove_after, secrets: reader.secrets })
    }

    /// Each provider, with the roles of its groups.
    pub(crate) fn mappings(&self) -> impl Iterator<Item = (Provider, &GroupRoles)> {
        let oidc = self.oidc.iter().map(|oidc| (Provider::Oidc, &oidc.groups));
        oidc.chain(self.ldap.iter().map(|ldap| (Provider::Ldap, &ldap.groups)))
    }

    pub(crate) fn roles(&self, provider: Provider, groups: &Groups) -> Vec<String> {
        let groups = groups.names();
        let is_member = |mapped: &str| match provider {
            Provider::Oidc => groups.iter().any(|group| group == mapped),
            Provider::Ldap => {
                let mapped = normalize_group(mapped);
                groups.iter().any(|group| normalize_group(group) == mapped)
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
