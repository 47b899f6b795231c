//! Logins and group checks against an LDAP directory, always over TLS.

use std::time::Duration;

use landfall_connections::Secret;
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, Scope, SearchEntry, ldap_escape};
use reqwest::Url;

use super::account::{Account, Groups, Membership, with_causes};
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

pub(crate) enum LdapLogin {
    Accepted(Account),
    WrongPassword,
    NoEntry,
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

    /// `name` is in lower case.
    pub async fn log_in(&self, name: &str, password: &str) -> Result<LdapLogin, String> {
        // A bind with no password is an anonymous one, which many directories accept for any name.
        if password.is_empty() {
            return Ok(LdapLogin::WrongPassword);
        }
        self.in_time(async {
            let mut ldap = self.connect().await?;
            let Some((dn, account)) = self.find(&mut ldap, name).await? else {
                return Ok(LdapLogin::NoEntry);
            };
            let bound = ldap.simple_bind(&dn, password).await.map_err(failed("the user's bind"))?;
            let _ = ldap.unbind().await;
            match bound.rc {
                0 => Ok(LdapLogin::Accepted(account)),
                code if SERVER_FAULTS.contains(&code) => Err(format!("the user's bind: {bound}")),
                _ => Ok(LdapLogin::WrongPassword),
            }
        })
        .await
    }

    pub(super) async fn membership(&self, name: &str, subject: &str) -> Result<Membership, String> {
        self.in_time(async {
            let mut ldap = self.connect().await?;
            let is_same = |(_, account): &(String, Account)| account.subject == subject;
            let mut found = self.find(&mut ldap, name).await?.filter(is_same);
            // A subject is a DN where the directory has no ids.
            let id = hex::decode(subject).ok();
            if found.is_none()
                && let Some(id) = &id
                && let Some(name) = self.current_name(&mut ldap, id).await?
            {
                found = self.find(&mut ldap, &name).await?.filter(is_same);
            }
            let _ = ldap.unbind().await;
            Ok(match (found, id) {
                (Some((_, account)), _) => Membership::Groups(account.groups),
                (None, Some(_)) => Membership::Refused(
                    "their entry is not under `user_base`, or fails `user_filter`",
                ),
                (None, None) => Membership::GoneWithoutId,
            })
        })
        .await
    }

    /// Finds a renamed entry, whose user each login would otherwise restore and each check suspend.
    async fn current_name(&self, ldap: &mut Ldap, id: &[u8]) -> Result<Option<String>, String> {
        let id: Vec<_> = id.iter().map(|byte| format!("\\{byte:02x}")).collect();
        let tests = ID_ATTRIBUTES.map(|attribute| format!("({attribute}={})", id.concat()));
        let (filter, attribute) = (format!("(|{})", tests.concat()), self.name_attribute.as_str());
        let users = search(ldap, &self.user_base, &filter, vec![attribute]).await;
        let users = users.map_err(failed("the search under `user_base`"))?;
        let name = users.first().and_then(|user| values(user, attribute).next());
        Ok(name.map(|name| name.to_lowercase()))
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
        let (name, groups) = (name.to_owned(), Groups::Listed(groups.cloned().collect()));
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

/// Names in a directory ignore case, and a DN also ignores spaces around the commas between its parts.
pub(super) fn normalize_group(group: &str) -> String {
    let group = group.to_lowercase();
    if !group.contains('=') {
        return group;
    }
    let mut is_escaped = false;
    let parts = group.split(|character: char| {
        let is_separator = character == ',' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_separator
    });
    parts.map(str::trim).collect::<Vec<_>>().join(",")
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
