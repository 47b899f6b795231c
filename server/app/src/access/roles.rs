//! Roles, and what each allows.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{AppError, Result};

const MAX_OWNER_CHARS: usize = 200;

/// Written `viewer`, `operator`, `operator:OWNER`, `publisher`, `publisher:OWNER` or `admin`.
/// Every role may view everything.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Role {
    Viewer,
    /// Runs and stops one owner's tasks, or everyone's.
    Operator(Option<String>),
    /// Changes one owner's definitions, or the whole project.
    Publisher(Option<String>),
    Admin,
}

/// The role that a use case requires before it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequiredRole {
    /// No token. A use case that changes anything checks a secret of its own.
    Nothing,
    Viewer,
    /// Operator for any owner. The use case checks the specific owner.
    Operator,
    /// Publisher for any owner. The use case checks the specific owner.
    Publisher,
    Admin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Roles(pub Vec<Role>);

impl Role {
    /// Returns whether this role allows everything that `other` allows.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Admin, _) | (_, Self::Viewer) => true,
            (Self::Operator(own), Self::Operator(other))
            | (Self::Publisher(own), Self::Publisher(other)) => own.is_none() || own == other,
            _ => false,
        }
    }
}

impl Roles {
    /// Parses stored roles, ignoring unknown ones.
    pub fn stored(names: &[String]) -> Self {
        Self(names.iter().filter_map(|word| word.parse().ok()).collect())
    }

    /// Validates the roles in a request.
    pub fn given(mut roles: Vec<Role>) -> Result<Self> {
        roles.sort();
        roles.dedup();
        match roles.len() {
            1..=100 => Ok(Self(roles)),
            _ => Err(AppError::invalid("roles: there must be from 1 to 100")),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(Role::to_string).collect()
    }

    pub fn allow(&self, wanted: &Role) -> bool {
        self.0.iter().any(|role| role.covers(wanted))
    }

    /// `purpose` completes the sentence "… needs the role".
    pub fn require(&self, wanted: &Role, purpose: &str) -> Result<()> {
        match self.allow(wanted) {
            true => Ok(()),
            false => Err(self.forbidden(purpose, wanted)),
        }
    }

    pub fn check(&self, need: RequiredRole) -> Result<()> {
        let is_enough = |role: &Role| {
            matches!(
                (role, need),
                (Role::Admin, _)
                    | (_, RequiredRole::Viewer)
                    | (Role::Operator(_), RequiredRole::Operator)
                    | (Role::Publisher(_), RequiredRole::Publisher)
            )
        };
        match need.role() {
            Some(role) if !self.0.iter().any(is_enough) => Err(self.forbidden("this", role)),
            _ => Ok(()),
        }
    }

    /// Returns the intersection of two sets of roles.
    pub fn intersection(&self, other: &Self) -> Self {
        let all = self.0.iter().chain(&other.0);
        let mut shared: Vec<_> =
            all.filter(|role| self.allow(role) && other.allow(role)).cloned().collect();
        shared.sort();
        shared.dedup();
        Self(if shared.is_empty() { vec![Role::Viewer] } else { shared })
    }

    fn forbidden(&self, purpose: &str, wanted: impl fmt::Display) -> AppError {
        let held = self.names().join(", ");
        AppError::forbidden(format!("{purpose} needs the role {wanted}, and you have {held}"))
    }
}

impl RequiredRole {
    pub fn role(self) -> Option<&'static str> {
        match self {
            Self::Nothing => None,
            Self::Viewer => Some("viewer"),
            Self::Operator => Some("operator"),
            Self::Publisher => Some("publisher"),
            Self::Admin => Some("admin"),
        }
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, owner) =
            text.split_once(':').map_or((text, None), |parts| (parts.0, Some(parts.1)));
        let is_name = |name: &str| {
            (1..=MAX_OWNER_CHARS).contains(&name.chars().count())
                && name.trim() == name
                && !name.contains(char::is_control)
        };
        match (kind, owner.map(str::to_owned)) {
            ("viewer", None) => Ok(Self::Viewer),
            ("operator", owner) if owner.as_deref().is_none_or(is_name) => {
                Ok(Self::Operator(owner))
            }
            ("publisher", owner) if owner.as_deref().is_none_or(is_name) => {
                Ok(Self::Publisher(owner))
            }
            ("admin", None) => Ok(Self::Admin),
            _ => Err(format!(
                "`{text}` is not a role; they are viewer, operator, operator:OWNER, publisher, \
                 publisher:OWNER and admin"
            )),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Viewer => write!(formatter, "viewer"),
            Self::Operator(None) => write!(formatter, "operator"),
            Self::Operator(Some(owner)) => write!(formatter, "operator:{owner}"),
            Self::Publisher(None) => write!(formatter, "publisher"),
            Self::Publisher(Some(owner)) => write!(formatter, "publisher:{owner}"),
            Self::Admin => write!(formatter, "admin"),
        }
    }
}

impl TryFrom<String> for Role {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Role> for String {
    fn from(role: Role) -> Self {
        role.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roles(text: &str) -> Roles {
        Roles(text.split(' ').map(|word| word.parse().unwrap()).collect())
    }

    #[test]
    fn the_intersection_allows_exactly_what_both_sets_allow() {
        let all = roles("viewer operator operator:a operator:b publisher publisher:a admin").0;
        let sets: Vec<Roles> = (1..1 << all.len())
            .map(|set: usize| {
                let members = all.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
                Roles(members.map(|(_, role)| role.clone()).collect())
            })
            .collect();
        for (one, other) in sets.iter().flat_map(|one| sets.iter().map(move |other| (one, other))) {
            let shared = one.intersection(other);
            for role in &all {
                assert_eq!(shared.allow(role), one.allow(role) && other.allow(role), "{role}");
            }
        }
    }

    #[test]
    fn a_role_for_one_owner_reaches_neither_others_nor_the_unowned() {
        let trade = roles("operator:trade");
        let allowed = ["viewer", "operator:trade", "operator:ads", "operator", "publisher:trade"]
            .map(|wanted| trade.allow(&wanted.parse().unwrap()));
        assert_eq!(allowed, [true, true, false, false, false]);
        for text in ["", "Admin", "operator:", "viewer:trade", "operator: trade"] {
            assert!(text.parse::<Role>().is_err(), "{text}");
        }
    }
}
