//! Logins and group checks against an LDAP directory, always over TLS.

use std::time::Duration;

use landfall_connections::Secret;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, ldap_escape};
use reqwest::Url;

use super::account::{Account, Membership, with_causes};
use super::config::{GroupRoles, LdapConfig, Reader};

/// For a whole login or check.
const TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_GROUP_FILTER: &str = "(|(member={dn})(uniqueMember={dn})(memberUid={name}))";
/// An entry's permanent id, in OpenLDAP and in Active Directory.
const ID_ATTRIBUTES: [&str; 2] = ["entryUUID", "objectGUID"];
/// The result codes `busy`, `unavailable` and `other`, which say nothing about a password.
const SERVER_FAULTS: [u32; 3] = [51, 52, 80];

pub(crate) struct Directory {
    url: Url,
    settings: LdapConnSettings,
    /// Without it, searches are anonymous.
    search_login: Option<(String, Secret)>,
    user_base: String,
    user_filter: String,
    name_attribute: String,
    group_base: String,
    group_filter: String,
    pub(super) groups: GroupRoles,
}

impl Directory {
    pub(super) fn new(config: LdapConfig, reader: &mut Reader) -> Result<Self, String> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "ldap" | "ldaps")
                && url.host_str().is_some_and(|host| !host.is_empty())
                && (url.username(), url.password()) == ("", None)
        };
        let url = Url::parse(&config.url).ok().filter(is_plain);
        let url = url.ok_or("ldap.url must be like ldaps://HOST, or ldap://HOST for StartTLS")?;
        let mut settings = LdapConnSettings::new().set_starttls(true);
        if let Some(trust) = reader.trust(config.ca_file)? {
            settings = settings.set_config(trust.into_config().into());
        }
        let search_login = match (config.bind_dn, config.bind_password) {
            (Some(dn), Some(password)) => {
                Some((dn, reader.secret("ldap.bind_password", password)?))
            }
            (None, None) => None,
            _ => return Err("ldap.bind_dn and ldap.bind_password go together".to_owned()),
        };
        let directory = Self {
            url,
            settings,
            search_login,
            user_base: config.user_base,
            user_filter: config.user_filter.unwrap_or("(objectClass=person)".to_owned()),
            name_attribute: config.name_attribute.unwrap_or("uid".to_owned()),
            group_base: config.group_base,
            group_filter: config.group_filter.unwrap_or(DEFAULT_GROUP_FILTER.to_owned()),
            groups: config.groups,
        };
        if ldap3::parse_filter(directory.filter_for_user("name")).is_err() {
            return Err("ldap.user_filter and ldap.name_attribute make no valid filter".to_owned());
        }
        // A filter that ignores the user would give everyone every group.
        let filter = directory.filter_for_groups("dn", "name");
        if filter == directory.group_filter || ldap3::parse_filter(filter).is_err() {
            return Err("ldap.group_filter must be a filter with {dn} or {name} in it".to_owned());
        }
        Ok(directory)
    }

    /// Returns `None` if the name or the password is wrong. `name` is in lower case.
    pub async fn log_in(&self, name: &str, password: &str) -> Result<Option<Account>, String> {
        // A bind with no password is an anonymous one, which many directories accept for any name.
        if password.is_empty() {
            return Ok(None);
        }
        self.in_time(async {
            let mut ldap = self.connect().await?;
            let Some((dn, account)) = self.find(&mut ldap, name).await? else { return Ok(None) };
            let bound = ldap.simple_bind(&dn, password).await.map_err(failed("the user's bind"))?;
            let _ = ldap.unbind().await;
            match bound.rc {
                0 => Ok(Some(account)),
                code if SERVER_FAULTS.contains(&code) => Err(format!("the user's bind: {bound}")),
                _ => Ok(None),
            }
        })
        .await
    }

    pub(super) async fn membership(&self, name: &str, subject: &str) -> Result<Membership, String> {
        self.in_time(async {
            let mut ldap = self.connect().await?;
            let found = self.find(&mut ldap, name).await?;
            let _ = ldap.unbind().await;
            Ok(match found {
                Some((_, account)) if account.subject == subject => {
                    Membership::Groups(account.groups)
                }
                _ => Membership::Gone,
            })
        })
        .await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        let result = tokio::time::timeout(TIMEOUT, work).await;
        let result = result.unwrap_or_else(|_| Err("it did not answer in time".to_owned()));
        result.map_err(|cause| format!("{}: {cause}", self.url))
    }

    async fn connect(&self) -> Result<Ldap, String> {
        let connected = LdapConnAsync::from_url_with_settings(self.settings.clone(), &self.url);
        let (connection, mut ldap) = connected.await.map_err(failed("connecting"))?;
        tokio::spawn(connection.drive());
        if let Some((dn, password)) = &self.search_login {
            let bound = ldap.simple_bind(dn, password.expose()).await;
            bound.and_then(|result| result.success()).map_err(failed("the bind as `bind_dn`"))?;
        }
        Ok(ldap)
    }

    /// Returns the user's DN and account. Each group is there by its DN and by its `cn`.
    async fn find(&self, ldap: &mut Ldap, name: &str) -> Result<Option<(String, Account)>, String> {
        let attributes = [&ID_ATTRIBUTES[..], &[self.name_attribute.as_str()]].concat();
        let users = search(ldap, &self.user_base, &self.filter_for_user(name), attributes).await;
        let mut users = users.map_err(failed("the search under `user_base`"))?;
        // A directory also matches other spellings, each of which would get its own password guesses.
        users.retain(|user| {
            values(user, &self.name_attribute).any(|value| value.to_lowercase() == name)
        });
        let user = match &users[..] {
            [] => return Ok(None),
            [user] => user,
            [user, other, ..] => {
                return Err(format!("{} and {} have the same name", user.dn, other.dn));
            }
        };
        let filter = self.filter_for_groups(&user.dn, name);
        let groups = search(ldap, &self.group_base, &filter, vec!["cn"]).await;
        let groups = groups.map_err(failed("the search under `group_base`"))?;
        let groups = groups.iter().flat_map(|group| values(group, "cn").chain([&group.dn]));
        let (name, groups) = (name.to_owned(), groups.cloned().collect());
        let account = Account { name, subject: subject(user), groups, refresh_token: None };
        Ok(Some((user.dn.clone(), account)))
    }

    fn filter_for_user(&self, name: &str) -> String {
        format!("(&({}={}){})", self.name_attribute, ldap_escape(name), self.user_filter)
    }

    /// Substitutes in one pass, so that a DN that holds `{name}` stays as it is.
    fn filter_for_groups(&self, dn: &str, name: &str) -> String {
        let parts = self.group_filter.split("{dn}");
        let parts: Vec<_> = parts.map(|part| part.replace("{name}", &ldap_escape(name))).collect();
        parts.join(&ldap_escape(dn))
    }
}

/// Fails on a partial result, which could make a member look as if they had left.
async fn search(
    ldap: &mut Ldap,
    base: &str,
    filter: &str,
    attributes: Vec<&str>,
) -> Result<Vec<SearchEntry>, LdapError> {
    let (entries, _) = ldap.search(base, Scope::Subtree, filter, attributes).await?.success()?;
    Ok(entries.into_iter().map(SearchEntry::construct).collect())
}

fn values<'a>(entry: &'a SearchEntry, attribute: &'a str) -> impl Iterator<Item = &'a String> {
    let named = entry.attrs.iter().filter(move |(name, _)| name.eq_ignore_ascii_case(attribute));
    named.flat_map(|(_, values)| values)
}

/// Tells a new entry from a deleted one of the same name, where the directory has ids.
fn subject(user: &SearchEntry) -> String {
    let id = ID_ATTRIBUTES.into_iter().find_map(|attribute| {
        let binary = user.bin_attrs.get(attribute).and_then(|values| values.first());
        binary.map(hex::encode).or_else(|| values(user, attribute).next().map(hex::encode))
    });
    id.unwrap_or_else(|| user.dn.to_lowercase())
}

fn failed(step: &str) -> impl Fn(LdapError) -> String {
    move |error| format!("{step} failed: {}", with_causes(&error))
}
