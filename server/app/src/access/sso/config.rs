//! The file of `serve --sso`. It is not part of the project, since publishers can change that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use landfall_connections::{Secret, SecretSource};
use serde::{Deserialize, Deserializer};

use crate::access::roles::Role;
use crate::access::trust::Trust;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Config {
    pub oidc: Option<OidcConfig>,
    pub ldap: Option<LdapConfig>,
    pub check_every: Option<String>,
    pub valid_for: Option<String>,
    pub remove_after: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OidcConfig {
    pub label: Option<String>,
    pub issuer: String,
    pub client_id: String,
    pub client_secret: SecretReference,
    pub ca_file: Option<PathBuf>,
    pub scopes: Option<Vec<String>>,
    pub parameters: Option<BTreeMap<String, String>>,
    pub name_claim: Option<String>,
    pub groups_claim: Option<String>,
    pub groups: GroupRoles,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LdapConfig {
    pub url: String,
    pub ca_file: Option<PathBuf>,
    pub bind_dn: Option<String>,
    pub bind_password: Option<SecretReference>,
    pub user_base: String,
    pub user_filter: Option<String>,
    pub name_attribute: Option<String>,
    pub group_base: String,
    pub group_filter: Option<String>,
    pub groups: GroupRoles,
}

/// The roles of each group. The group `*` holds everyone whom the provider authenticates.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct GroupRoles(pub BTreeMap<String, Vec<Role>>);

impl GroupRoles {
    /// Returns the roles of the groups for which `is_member` holds, sorted.
    pub fn roles(&self, is_member: impl Fn(&str) -> bool) -> Vec<String> {
        let held = self.0.iter().filter(|(group, _)| *group == "*" || is_member(group));
        let mut roles: Vec<&Role> = held.flat_map(|(_, roles)| roles).collect();
        roles.sort();
        roles.dedup();
        roles.into_iter().map(Role::to_string).collect()
    }
}

pub(super) struct SecretReference(SecretSource);

/// serde's own error would quote a secret that was written in place.
impl<'de> Deserialize<'de> for SecretReference {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let source = serde_json::from_value(serde_json::Value::deserialize(deserializer)?);
        let advice = "write a secret as {env: NAME} or {file: PATH}";
        source.map(Self).map_err(|_| serde::de::Error::custom(advice))
    }
}

/// Reads the file and what it refers to, none of which may be in the project's folder.
pub(super) struct Reader<'a> {
    file: &'a Path,
    project_folder: &'a Path,
    /// The secrets read so far.
    pub secrets: Vec<(SecretSource, Secret)>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a Path, project_folder: &'a Path) -> Self {
        Self { file, project_folder, secrets: Vec::new() }
    }

    pub fn config(&self) -> Result<Config, String> {
        self.check_outside_project(self.file)?;
        let text = std::fs::read_to_string(self.file).map_err(|error| error.to_string())?;
        // A snippet could show a secret that was written in place.
        serde_saphyr::from_str(&text).map_err(|error| error.without_snippet().to_string())
    }

    pub fn secret(&mut self, key: &str, reference: SecretReference) -> Result<Secret, String> {
        let source = match reference.0 {
            SecretSource::File(path) => SecretSource::File(self.path(&path)?),
            variable => variable,
        };
        let secret = source.read(Path::new("")).map_err(|error| format!("{key}: {error}"))?;
        if secret.expose().is_empty() {
            return Err(format!("{key} is empty"));
        }
        self.secrets.push((source, secret.clone()));
        Ok(secret)
    }

    pub fn trust(&self, ca_file: Option<PathBuf>) -> Result<Option<Trust>, String> {
        ca_file.map(|path| Trust::ca_file(&self.path(&path)?)).transpose()
    }

    fn path(&self, written: &Path) -> Result<PathBuf, String> {
        let path = self.file.with_file_name("").join(written);
        self.check_outside_project(&path).map(|()| path)
    }

    /// Looks at every folder on the way, since a link in the project could be replaced too.
    fn check_outside_project(&self, path: &Path) -> Result<(), String> {
        let Ok(project) = self.project_folder.canonicalize() else { return Ok(()) };
        let absolute = std::path::absolute(path).map_err(|error| error.to_string())?;
        let is_inside =
            |path: &Path| path.canonicalize().is_ok_and(|real| real.starts_with(&project));
        let is_entry =
            |step: &Path| step.file_name().is_some() && step.parent().is_some_and(is_inside);
        match is_inside(&absolute) || absolute.ancestors().any(is_entry) {
            false => Ok(()),
            true => Err(format!(
                "{} is in the project's folder, where a publisher could change it; move it out",
                path.display()
            )),
        }
    }
}
